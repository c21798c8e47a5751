/* Proves accesses out of bounds and loops racy. The quick tests clear almost every access; isl sees
 * the rest, within a budget for each function. */
#include "ir/analysis/proof.h"

#include <inttypes.h>
#include <string.h>

#include "ir/analysis/dependence.h"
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

/* Whether threads of one block may be working together: on a reduction, around a barrier, or in an
 * inner loop that is bound to the same threads. */
static bool may_cooperate(const Prover *prover, const IrAccess *access, int position) {
    const IrFor *loop = ir_loop_at(access->loops, position);
    IR_EACH (IrFor, other, access->loops)
        if (loop->thread && other != loop && other->thread == loop->thread)
            return true;
    if (!has_tag(loop, "threadIdx"))
        return false;
    IR_EACH (IrAxis, axis, access->block ? access->block->axes : IR_EMPTY)
        if (axis->axis_kind == IR_AXIS_REDUCE)
            return true;
    return prover->accesses.is_incomplete;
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

static void refuse_race(Prover *prover, IrPair pair, int position) {
    IrContext *ctx = prover->ctx;
    IrDirection direction = {ir_first_loops(position), position, -1};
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
            refuse_race(prover, *pair, i);
            if (pair->a != pair->b)
                refuse_race(prover, ir_flip_pair(*pair), i);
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

static void renew_budget(Prover *prover, unsigned long *operations) {
    if (prover->budget.is_spent && *operations > LEAST_BUDGET)
        *operations /= 2;
    prover->budget = (PolyhedronBudget){.operations = *operations};
}

static void check_function(IrContext *ctx, const IrPrimFunc *function, unsigned long *operations) {
    Prover prover = {
        .ctx = ctx, .arith = arith_create(ctx), .accesses = ir_accesses(ctx, function->body)};
    if (!prover.accesses.count || ir_contains_kind(ctx, function->body, IR_JUMP))
        return;
    arith_enter(prover.arith, &function->node);
    renew_budget(&prover, operations);
    VECTOR_EACH (const IrAccess, access, prover.accesses)
        if (access->is_certain && !prover.budget.is_spent)
            check_bounds(&prover, access);
    renew_budget(&prover, operations);
    find_shared_loops(&prover, function);
    check_concurrent_nests(&prover);
    renew_budget(&prover, operations);
}

void ir_refuse_provable_faults(IrContext *ctx, const IrModule *module) {
    unsigned long operations = FIRST_BUDGET;
    IR_EACH (IrNode, function, module->functions)
        if (function->kind == IR_PRIM_FUNC)
            check_function(ctx, ir_as_prim_func(function), &operations);
}
