/* Proves accesses out of bounds and loops racy. The quick tests clear almost every access; isl sees
 * the rest, within a budget for each function. */
#include "ir/analysis/proof.h"

#include <inttypes.h>
#include <string.h>

#include "ir/analysis/dependence.h"
#include "ir/attribute.h"
#include "ir/gpu.h"
#include "ir/print.h"
#include "ir/walk.h"
#include "support/text.h"

/* The search for races is quadratic in the accesses of one loop nest. */
enum { RACE_ACCESS_LIMIT = 300 };
/* isl's operations for one search. Each search that runs out halves the budget of those after it,
 * since a module of tiled and unrolled kernels would use it all in every one. */
enum { FIRST_BUDGET = 160000, LEAST_BUDGET = 10000 };

typedef struct {
    IrContext *ctx;
    Arith *arith; /* What holds throughout the function. */
    IrAccesses accesses;
    Map shared_loops; /* By the `data` of a temporary, an access cut to the loops around all uses.
                       */
    PolyhedronBudget budget;
} Prover;

/* The values to show in a message, and after a proof what they are. */
typedef struct {
    VECTOR(PolyhedronValue) values;
    int64_t *results;
} Witness;

/* Returns the position of the first. */
static int ask(IrContext *ctx, Witness *witness, int side, IrList expressions) {
    int first = witness->values.count;
    IR_EACH (IrNode, expression, expressions)
        VECTOR_PUSH(ctx->arena, &witness->values, (PolyhedronValue){side, expression});
    return first;
}

static bool prove(Prover *prover, Polyhedron *set, Witness *witness) {
    witness->results = ARENA_ARRAY(prover->ctx->arena, int64_t, witness->values.count + 1);
    return polyhedron_prove(set, &prover->budget, witness->values.items, witness->values.count,
                            witness->results);
}

/* "i = 1, j = 0" for variables, and else "1, 0". */
static const char *show(IrContext *ctx, const Witness *witness, int first, int count,
                        bool are_vars) {
    Text text = {.arena = ctx->arena};
    for (int i = first; i < first + count; i++) {
        text_append(&text, i > first ? ", " : "");
        if (are_vars)
            text_format(&text, "%s = ", ir_name(witness->values.items[i].expression));
        text_format(&text, "%" PRId64, witness->results[i]);
    }
    return text_string(&text);
}

/* Fails if the index in `dimension` compares with `limit` as `op` says. */
static void refuse_stray(Prover *prover, const IrAccess *access, int dimension, IrOperator op,
                         const IrNode *limit) {
    IrContext *ctx = prover->ctx;
    Polyhedron *set = polyhedron_create(ctx, prover->arith, access, NULL);
    polyhedron_begin_claim(set);
    polyhedron_require(set, (PolyhedronValue){0, access->indices.items[dimension]}, op,
                       (PolyhedronValue){0, limit});
    Witness witness = {0};
    ask(ctx, &witness, 0, IR_LIST(ctx, access->indices.items[dimension]));
    IrList vars = ir_list_concat(ctx, ir_loop_vars(ctx, access->loops), polyhedron_parameters(set));
    ask(ctx, &witness, 0, vars);
    if (!prove(prover, set, &witness))
        return;
    ir_fail(ctx, access->span, "%s is out of bounds: index %d is %s%s%s, but '%s' has shape %s",
            ir_show_access(ctx, access), dimension, show(ctx, &witness, 0, 1, false),
            vars.count ? " when " : "", show(ctx, &witness, 1, vars.count, true),
            access->buffer->name, ir_show_list(ctx, access->shape));
}

static void check_bounds(Prover *prover, const IrAccess *access) {
    IrContext *ctx = prover->ctx;
    int mark = arith_mark(prover->arith);
    IR_EACH (IrNode, loop, access->loops)
        arith_enter(prover->arith, loop);
    IR_EACH (IrNode, condition, access->conditions)
        arith_assume(prover->arith, condition);
    VECTOR(int) too_low = {0}, too_high = {0};
    for (int i = 0; i < access->indices.count; i++) {
        const IrNode *index = access->indices.items[i], *extent = access->shape.items[i];
        if (!ir_is_known_index(index))
            continue;
        ArithBounds bounds = arith_bounds(prover->arith, index);
        if (bounds.min < 0 && !arith_prove(prover->arith, ir_binary_int(ctx, IR_GE, index, 0)))
            VECTOR_PUSH(ctx->arena, &too_low, i);
        if (bounds.max >= ir_int_or(extent, 0) &&
            !arith_prove(prover->arith, ir_lt(ctx, index, extent)))
            VECTOR_PUSH(ctx->arena, &too_high, i);
    }
    arith_restore(prover->arith, mark);
    VECTOR_EACH (int, dimension, too_low)
        refuse_stray(prover, access, *dimension, IR_LT, ir_int64(ctx, 0));
    VECTOR_EACH (int, dimension, too_high)
        refuse_stray(prover, access, *dimension, IR_GE, access->shape.items[*dimension]);
}

static bool has_tag(const IrFor *loop, const char *prefix) {
    return loop->thread && strncmp(loop->thread, prefix, strlen(prefix)) == 0;
}

static bool is_concurrent(const IrFor *loop) {
    return loop->loop_kind == IR_LOOP_PARALLEL || has_tag(loop, "blockIdx") ||
           has_tag(loop, "threadIdx");
}

static void find_shared_loops(Prover *prover, const IrPrimFunc *function) {
    Arena *arena = prover->ctx->arena;
    VECTOR_EACH (const IrAccess, access, prover->accesses) {
        IrAccess *shared = map_get(&prover->shared_loops, access->buffer->data);
        if (shared)
            shared->loops.count = ir_common_depth(shared, access);
        else
            map_put(arena, &prover->shared_loops, access->buffer->data,
                    arena_copy(arena, access, sizeof *access));
    }
    IR_EACH (IrNode, parameter, function->parameters)
        map_put(arena, &prover->shared_loops,
                parameter->kind == IR_BUFFER ? IR_NODE(ir_as_buffer(parameter)->data) : parameter,
                NULL);
}

/* Whether lowering may give each iteration a copy: a temporary that is used only within the loop,
 * or a GPU's memory that is not global. */
static bool may_become_private(const Prover *prover, const IrAccess *access, int position) {
    const IrAccess *shared = map_get(&prover->shared_loops, access->buffer->data);
    return (shared && shared->loops.count > position) ||
           (ir_loop_at(access->loops, position)->thread &&
            strcmp(access->buffer->scope, "global") != 0);
}

static bool is_in_reduction(const IrAccess *access) {
    IR_EACH (IrAxis, axis, access->block ? access->block->axes : IR_EMPTY)
        if (axis->axis_kind == IR_AXIS_REDUCE)
            return true;
    return false;
}

/* Whether threads of one block may be working together: on a reduction, around a barrier, or in an
 * inner loop that is bound to the same threads. */
static bool may_cooperate(const Prover *prover, const IrAccess *access, int position) {
    const IrFor *loop = ir_loop_at(access->loops, position);
    IR_EACH (IrFor, other, access->loops)
        if (loop->thread && other != loop && other->thread == loop->thread)
            return true;
    if (!has_tag(loop, "threadIdx"))
        return false;
    return is_in_reduction(access) || prover->accesses.is_incomplete;
}

/* Whether every iteration that does this stores the same value in the same place, if it stores. */
static bool is_uniform(IrContext *ctx, const IrAccess *access, const IrVar *var) {
    if (!access->is_write)
        return true;
    IR_EACH (IrNode, part, ir_list_append(ctx, access->indices, access->value))
        if (ir_contains(ctx, part, &var->node) || ir_contains(ctx, part, &access->buffer->node))
            return false;
    return true;
}

static bool is_excused(const Prover *prover, IrPair pair, int position) {
    const IrVar *var = ir_loop_at(pair.a->loops, position)->var;
    return pair.a->buffer != pair.b->buffer || may_become_private(prover, pair.a, position) ||
           may_cooperate(prover, pair.a, position) || may_cooperate(prover, pair.b, position) ||
           (is_uniform(prover->ctx, pair.a, var) && is_uniform(prover->ctx, pair.b, var) &&
            !(pair.a != pair.b && pair.a->is_write && pair.b->is_write));
}

static const char *verb(const IrAccess *access) {
    return access->is_update ? "updates" : access->is_write ? "writes" : "reads";
}

/* Looks at different iterations of the loop at `position`, in the same one of the loops in `same`.
 */
static void refuse_race(Prover *prover, IrPair pair, int position, IrLoopSet same) {
    IrContext *ctx = prover->ctx;
    IrDirection direction = {same, position, -1};
    if (prover->budget.is_spent || ir_quickly_apart(ctx, prover->arith, pair, direction))
        return;
    Polyhedron *set = ir_meetings(ctx, prover->arith, pair, direction);
    Witness witness = {0};
    IrList parameters = polyhedron_parameters(set);
    ask(ctx, &witness, 0, pair.a->indices);
    int first = ask(ctx, &witness, 0, ir_loop_vars(ctx, pair.a->loops));
    int second = ask(ctx, &witness, 1, ir_loop_vars(ctx, pair.b->loops));
    int third = ask(ctx, &witness, 0, parameters);
    if (!prove(prover, set, &witness))
        return;
    const IrFor *loop = ir_loop_at(pair.a->loops, position);
    ir_fail(ctx, pair.b->span,
            "%s loop '%s' races on %s[%s]: iteration %s %s it, and iteration %s %s it%s%s",
            loop->thread ? loop->thread : "parallel", loop->var->name, pair.a->buffer->name,
            first ? show(ctx, &witness, 0, first, false) : "()",
            show(ctx, &witness, first, second - first, true), verb(pair.a),
            show(ctx, &witness, second, third - second, true), verb(pair.b),
            parameters.count ? ", when " : "", show(ctx, &witness, third, parameters.count, true));
}

static void check_races(Prover *prover, const IrAccesses *nest) {
    IrPairs pairs = ir_conflicting_pairs(prover->ctx, prover->arith, nest);
    VECTOR_EACH (IrPair, pair, pairs)
        for (int i = 0; i < pair->depth; i++) {
            if (ir_has_loop(pair->agreed, i) || !is_concurrent(ir_loop_at(pair->a->loops, i)) ||
                is_excused(prover, *pair, i))
                continue;
            refuse_race(prover, *pair, i, ir_first_loops(i));
            if (pair->a != pair->b)
                refuse_race(prover, ir_flip_pair(*pair), i, ir_first_loops(i));
        }
}

static const IrFor *outermost_concurrent_loop(const IrAccess *access) {
    IR_EACH (IrFor, loop, access->loops)
        if (is_concurrent(loop))
            return loop;
    return NULL;
}

static bool is_shared_between_threads(const Prover *prover, const IrAccess *access) {
    for (int i = access->private_depth; i < access->loops.count; i++)
        if (is_concurrent(ir_loop_at(access->loops, i)) && !may_become_private(prover, access, i))
            return access->is_certain;
    return false;
}

static void check_concurrent_nests(Prover *prover) {
    const IrAccess *access = prover->accesses.items, *end = access + prover->accesses.count;
    while (access < end && !prover->budget.is_spent) {
        const IrFor *loop = outermost_concurrent_loop(access);
        IrAccesses nest = {0};
        for (; access < end && outermost_concurrent_loop(access) == loop; access++)
            if (is_shared_between_threads(prover, access))
                VECTOR_PUSH(prover->ctx->arena, &nest, *access);
        if (nest.count <= RACE_ACCESS_LIMIT)
            check_races(prover, &nest);
    }
}

/* ---- What is wrong only on a GPU, whose threads do not run in order ---- */

static bool is_local(const IrBuffer *buffer) { return strncmp(buffer->scope, "local", 5) == 0; }

static const IrFor *outermost_launch(const IrAccess *access) {
    IR_EACH (IrFor, loop, access->loops)
        if (ir_dimension_of(loop->thread) != IR_NO_DIMENSION)
            return loop;
    return NULL;
}

/* The position of the innermost loop along `dimension`, or -1. */
static int position_along(const IrAccess *access, IrDimension dimension) {
    int position = access->loops.count - 1;
    while (position >= 0 &&
           ir_dimension_of(ir_loop_at(access->loops, position)->thread) != dimension)
        position--;
    return position;
}

static const IrNode *iteration_of(IrContext *ctx, const IrFor *loop) {
    return ir_sub(ctx, &loop->var->node, loop->min);
}

/* What stands outside the threads' loops is left to the first thread. */
static PolyhedronValue thread_along(IrContext *ctx, int side, const IrAccess *access,
                                    IrDimension dimension) {
    int position = position_along(access, dimension);
    return (PolyhedronValue){side, position < 0
                                       ? ir_int64(ctx, 0)
                                       : iteration_of(ctx, ir_loop_at(access->loops, position))};
}

static bool has_in_indices(IrContext *ctx, const IrAccess *access, int position) {
    return ir_contains(ctx, ir_array(ctx, access->indices),
                       &ir_loop_at(access->loops, position)->var->node);
}

/* Whether the write, `pair.a`, is that of one thread along `dimension`. All get the total of a
 * reduction, and a loop over blocks that does not hold both accesses runs serially. */
static bool has_one_writer(IrContext *ctx, IrPair pair, IrDimension dimension) {
    int position = position_along(pair.a, dimension);
    if (position < 0 || dimension < IR_THREAD_X)
        return position >= 0 && position < pair.depth;
    return !is_in_reduction(pair.a) || has_in_indices(ctx, pair.a, position);
}

/* The instances of both accesses in which all loops along one dimension name the same thread. */
static Polyhedron *pair_threads(const Prover *prover, IrPair pair) {
    IrContext *ctx = prover->ctx;
    Polyhedron *set = polyhedron_create(ctx, prover->arith, pair.a, pair.b);
    for (int side = 0; side < 2; side++) {
        const IrAccess *access = side ? pair.b : pair.a;
        IR_EACH (IrFor, loop, access->loops)
            if (ir_dimension_of(loop->thread) != IR_NO_DIMENSION)
                polyhedron_require(set, (PolyhedronValue){side, iteration_of(ctx, loop)}, IR_EQ,
                                   thread_along(ctx, side, access, ir_dimension_of(loop->thread)));
    }
    return set;
}

static void require_equal(Polyhedron *set, IrList first, IrList second) {
    for (int i = 0; i < first.count; i++)
        polyhedron_require(set, (PolyhedronValue){0, first.items[i]}, IR_EQ,
                           (PolyhedronValue){1, second.items[i]});
}

/* Whether the thread that makes `read` may also write its element. The first `count` values of the
 * witness say which instance of it is meant. */
static bool may_write_own(const Prover *prover, const IrAccess *read, const Witness *witness,
                          int count) {
    IrContext *ctx = prover->ctx;
    VECTOR_EACH (const IrAccess, write, prover->accesses) {
        if (!write->is_write || write->buffer->data != read->buffer->data ||
            outermost_launch(write) != outermost_launch(read))
            continue;
        if (write->buffer != read->buffer)
            return true;
        IrPair pair = {write, read, ir_common_depth(write, read), 0};
        Polyhedron *set = pair_threads(prover, pair);
        require_equal(set, write->indices, read->indices);
        for (int i = 0; i < count; i++)
            polyhedron_require(set, witness->values.items[i], IR_EQ,
                               (PolyhedronValue){1, ir_int64(ctx, witness->results[i])});
        for (IrDimension along = IR_BLOCK_X; along < IR_NO_DIMENSION; along++)
            if (has_one_writer(ctx, pair, along))
                polyhedron_require(set, thread_along(ctx, 0, write, along), IR_EQ,
                                   thread_along(ctx, 1, read, along));
        if (!polyhedron_is_empty(set))
            return true;
    }
    return false;
}

/* Fails if `pair.b` reads an element that its thread never writes, and that `pair.a` writes in a
 * thread whose index compares with the reader's as `op` says. */
static void refuse_handover(Prover *prover, IrPair pair, IrDimension dimension, IrOperator op) {
    IrContext *ctx = prover->ctx;
    PolyhedronValue writer = thread_along(ctx, 0, pair.a, dimension),
                    reader = thread_along(ctx, 1, pair.b, dimension);
    Polyhedron *set = pair_threads(prover, pair);
    IrList outer = ir_loop_vars(ctx, ir_list_slice(pair.b->loops, 0, pair.b->private_depth));
    require_equal(set, outer, outer);
    polyhedron_require(set, writer, op, reader);
    polyhedron_begin_claim(set);
    require_equal(set, pair.a->indices, pair.b->indices);
    Witness witness = {0};
    ask(ctx, &witness, 1, ir_loop_vars(ctx, pair.b->loops));
    ask(ctx, &witness, 1, polyhedron_parameters(set));
    int element = ask(ctx, &witness, 1, pair.b->indices);
    int threads = ask(ctx, &witness, 1, IR_LIST(ctx, reader.expression));
    ask(ctx, &witness, 0, IR_LIST(ctx, writer.expression));
    if (!prove(prover, set, &witness) || may_write_own(prover, pair.b, &witness, element))
        return;
    ir_fail(ctx, pair.b->span, "%s = %s reads %s[%s], which %s = %s writes, but %s",
            ir_dimension_tag(dimension), show(ctx, &witness, threads, 1, false),
            pair.b->buffer->name,
            threads > element ? show(ctx, &witness, element, threads - element, false) : "()",
            ir_dimension_tag(dimension), show(ctx, &witness, threads + 1, 1, false),
            dimension < IR_THREAD_X    ? "blocks cannot wait for each other"
            : is_local(pair.b->buffer) ? "each thread has a local buffer of its own"
                                       : "no barrier stands between them");
}

/* Whether both stand in the same innermost loop over threads, and that has no barrier. */
static bool are_in_one_phase(IrContext *ctx, IrPair pair) {
    int innermost = -1;
    for (IrDimension along = IR_BLOCK_X; along < IR_NO_DIMENSION; along++) {
        int position = position_along(pair.a, along);
        if (position != position_along(pair.b, along) || position >= pair.depth)
            return false;
        innermost = position > innermost ? position : innermost;
    }
    IR_EACH (IrNode, call,
             ir_collect(ctx, ir_loop_at(pair.a->loops, innermost)->body, IR_INTRINSIC))
        if (ir_gpu_operation(call) == IR_GPU_BARRIER || ir_gpu_operation(call) == IR_GPU_ALLREDUCE)
            return false;
    return true;
}

/* Whether the statement that makes `read` stores to memory that others see. Else it may be
 * computing on padding. */
static bool is_published(const Prover *prover, const IrAccess *read) {
    const IrAccess *end = prover->accesses.items + prover->accesses.count;
    while (read < end && !read->is_write)
        read++;
    return read < end && !is_local(read->buffer);
}

static void check_handovers(Prover *prover, IrPair pair) {
    IrContext *ctx = prover->ctx;
    for (IrDimension along = IR_BLOCK_X; along < IR_NO_DIMENSION; along++) {
        int position = position_along(pair.a, along);
        if (position < pair.a->private_depth || !has_one_writer(ctx, pair, along) ||
            !(has_in_indices(ctx, pair.a, position) || is_published(prover, pair.b)) ||
            (along >= IR_THREAD_X && !is_local(pair.a->buffer) && !are_in_one_phase(ctx, pair)))
            continue;
        refuse_handover(prover, pair, along, IR_LT);
        refuse_handover(prover, pair, along, IR_GT);
    }
}

/* No barrier can part the threads that run one statement. */
static void check_shared_update(Prover *prover, const IrAccess *update) {
    IrPair pair = {update, update, update->loops.count, 0};
    for (IrDimension along = IR_THREAD_X; along <= IR_THREAD_Z; along++) {
        int position = position_along(update, along);
        if (position >= 0 && !has_in_indices(prover->ctx, update, position))
            refuse_race(prover, pair, position,
                        ir_first_loops(pair.depth) & ~ir_only_loop(position));
    }
}

/* The `data` of the buffers that calls may write unseen. */
static Map find_passed_memory(IrContext *ctx, const IrNode *body) {
    Map passed = {0};
    IR_EACH (IrEvaluate, evaluate, ir_collect(ctx, body, IR_EVALUATE))
        IR_EACH (IrNode, used, ir_free_variables(ctx, evaluate->value))
            map_add(ctx->arena, &passed,
                    ir_as_buffer(used) ? IR_NODE(ir_as_buffer(used)->data) : used);
    IR_EACH (IrIntrinsic, call, ir_collect(ctx, body, IR_INTRINSIC))
        if (call->intrinsic == IR_INTRINSIC_ADDRESS_OF && ir_as_load(call->arguments.items[0]))
            map_add(ctx->arena, &passed, ir_as_load(call->arguments.items[0])->buffer->data);
    return passed;
}

static void check_threads(Prover *prover, const IrPrimFunc *function) {
    Map passed = find_passed_memory(prover->ctx, function->body), views = {0};
    /* A view may lie elsewhere in each thread. */
    IR_EACH (IrDeclare, declare, ir_collect(prover->ctx, function->body, IR_DECLARE))
        map_add(prover->ctx->arena, &views, declare->buffer);
    VECTOR_EACH (const IrAccess, write, prover->accesses) {
        const IrFor *launch = outermost_launch(write);
        if (!launch || !write->is_write || !write->is_certain || map_has(&views, write->buffer))
            continue;
        if (ir_is_shared(write->buffer) && write->is_update && !is_in_reduction(write))
            check_shared_update(prover, write);
        if (ir_is_shared(write->buffer) || ir_is_fragment(write->buffer) ||
            map_has(&passed, write->buffer->data))
            continue;
        VECTOR_EACH (const IrAccess, read, prover->accesses)
            if (!read->is_write && read->is_certain && read->buffer == write->buffer &&
                outermost_launch(read) == launch && !prover->budget.is_spent)
                check_handovers(prover, (IrPair){write, read, ir_common_depth(write, read), 0});
    }
}

/* ---- Modules ---- */

static void renew_budget(Prover *prover, unsigned long *operations) {
    if (prover->budget.is_spent && *operations > LEAST_BUDGET)
        *operations /= 2;
    prover->budget = (PolyhedronBudget){.operations = *operations};
}

typedef void Check(Prover *prover, const IrPrimFunc *function);

static void check_all_bounds(Prover *prover, const IrPrimFunc *function) {
    (void)function;
    VECTOR_EACH (const IrAccess, access, prover->accesses)
        if (access->is_certain && !prover->budget.is_spent)
            check_bounds(prover, access);
}

static void check_all_races(Prover *prover, const IrPrimFunc *function) {
    find_shared_loops(prover, function);
    check_concurrent_nests(prover);
}

/* `checks` ends with NULL. */
static void check_module(IrContext *ctx, const IrModule *module, Check *const *checks) {
    unsigned long operations = FIRST_BUDGET;
    IR_EACH (IrNode, node, module->functions) {
        const IrPrimFunc *function = ir_as_prim_func(node);
        if (!function || ir_contains_kind(ctx, function->body, IR_JUMP))
            continue;
        Prover prover = {
            .ctx = ctx, .arith = arith_create(ctx), .accesses = ir_accesses(ctx, function->body)};
        arith_enter(prover.arith, node);
        renew_budget(&prover, &operations);
        for (Check *const *check = checks; *check && prover.accesses.count; check++) {
            (*check)(&prover, function);
            renew_budget(&prover, &operations);
        }
    }
}

void ir_refuse_provable_faults(IrContext *ctx, const IrModule *module) {
    check_module(ctx, module, (Check *[]){check_all_bounds, check_all_races, NULL});
}

void ir_refuse_provable_gpu_faults(IrContext *ctx, const IrModule *module) {
    check_module(ctx, module, (Check *[]){check_threads, NULL});
}
