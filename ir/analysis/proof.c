/* Proves accesses out of bounds and loops racy. The quick tests clear almost every access; isl sees
 * the rest, within a budget for each function. */
#include "ir/analysis/proof.h"

#include <string.h>

#include "ir/analysis/prover.h"
#include "ir/print.h"
#include "ir/traversal/walk.h"

/* The search for races is quadratic in the accesses of one loop nest. */
enum { RACE_ACCESS_LIMIT = 300 };

/* Fails if the index in `dimension` compares with `limit` as `op` says. */
static void refuse_stray(Prover *prover, const IrAccess *access, int dimension, IrOperator op,
                         const IrNode *limit) {
    IrContext *ctx = prover->ctx;
    Polyhedron *set = polyhedron_create(ctx, prover->arith, access, NULL);
    polyhedron_begin_claim(set);
    polyhedron_require(set, (PolyhedronValue){0, access->indices.items[dimension]}, op,
                       (PolyhedronValue){0, limit});
    Witness witness = {0};
    witness_ask(ctx, &witness, 0, IR_LIST(ctx, access->indices.items[dimension]));
    IrList vars = ir_list_concat(ctx, ir_loop_vars(ctx, access->loops), polyhedron_parameters(set));
    witness_ask(ctx, &witness, 0, vars);
    if (!prover_prove(prover, set, &witness))
        return;
    ir_fail(ctx, access->span, "%s is out of bounds: index %d is %s%s%s, but '%s' has shape %s",
            ir_show_access(ctx, access), dimension, witness_show(ctx, &witness, 0, 1, false),
            vars.count ? " when " : "", witness_show(ctx, &witness, 1, vars.count, true),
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

/* By the `data` of a temporary, an access cut to the loops around all uses. */
static Map find_shared_loops(const Prover *prover, const IrPrimFunc *function) {
    Map shared_loops = {0};
    Arena *arena = prover->ctx->arena;
    VECTOR_EACH (const IrAccess, access, prover->accesses) {
        IrAccess *shared = map_get(&shared_loops, access->buffer->data);
        if (shared)
            shared->loops.count = ir_common_depth(shared, access);
        else
            map_put(arena, &shared_loops, access->buffer->data,
                    arena_copy(arena, access, sizeof *access));
    }
    IR_EACH (IrNode, parameter, function->parameters)
        map_put(arena, &shared_loops,
                parameter->kind == IR_BUFFER ? IR_NODE(ir_as_buffer(parameter)->data) : parameter,
                NULL);
    return shared_loops;
}

/* Whether lowering may give each iteration a copy: a temporary that is used only within the loop,
 * or a GPU's memory that is not global. */
static bool may_become_private(const Map *shared_loops, const IrAccess *access, int position) {
    const IrAccess *shared = map_get(shared_loops, access->buffer->data);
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
    return ir_is_in_reduction(access) || prover->accesses.is_incomplete;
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

static bool is_excused(const Prover *prover, const Map *shared_loops, IrPair pair, int position) {
    const IrVar *var = ir_loop_at(pair.a->loops, position)->var;
    return pair.a->buffer != pair.b->buffer || may_become_private(shared_loops, pair.a, position) ||
           may_cooperate(prover, pair.a, position) || may_cooperate(prover, pair.b, position) ||
           (is_uniform(prover->ctx, pair.a, var) && is_uniform(prover->ctx, pair.b, var) &&
            !(pair.a != pair.b && pair.a->is_write && pair.b->is_write));
}

static void check_races(Prover *prover, const Map *shared_loops, const IrAccesses *nest) {
    IrPairs pairs = ir_conflicting_pairs(prover->ctx, prover->arith, nest);
    VECTOR_EACH (IrPair, pair, pairs)
        for (int i = 0; i < pair->depth; i++) {
            if (ir_has_loop(pair->agreed, i) || !is_concurrent(ir_loop_at(pair->a->loops, i)) ||
                is_excused(prover, shared_loops, *pair, i))
                continue;
            prover_refuse_race(prover, *pair, i, ir_first_loops(i));
            if (pair->a != pair->b)
                prover_refuse_race(prover, ir_flip_pair(*pair), i, ir_first_loops(i));
        }
}

static const IrFor *outermost_concurrent_loop(const IrAccess *access) {
    IR_EACH (IrFor, loop, access->loops)
        if (is_concurrent(loop))
            return loop;
    return NULL;
}

static bool is_shared_between_threads(const Map *shared_loops, const IrAccess *access) {
    for (int i = access->private_depth; i < access->loops.count; i++)
        if (is_concurrent(ir_loop_at(access->loops, i)) &&
            !may_become_private(shared_loops, access, i))
            return access->is_certain;
    return false;
}

static void check_all_races(Prover *prover, const IrPrimFunc *function) {
    Map shared_loops = find_shared_loops(prover, function);
    const IrAccess *access = prover->accesses.items, *end = access + prover->accesses.count;
    while (access < end && !prover->budget.is_spent) {
        const IrFor *loop = outermost_concurrent_loop(access);
        IrAccesses nest = {0};
        for (; access < end && outermost_concurrent_loop(access) == loop; access++)
            if (is_shared_between_threads(&shared_loops, access))
                VECTOR_PUSH(prover->ctx->arena, &nest, *access);
        if (nest.count <= RACE_ACCESS_LIMIT)
            check_races(prover, &shared_loops, &nest);
    }
}

static void check_all_bounds(Prover *prover, const IrPrimFunc *function) {
    (void)function;
    VECTOR_EACH (const IrAccess, access, prover->accesses)
        if (access->is_certain && !prover->budget.is_spent)
            check_bounds(prover, access);
}

void ir_refuse_provable_faults(IrContext *ctx, const IrModule *module) {
    prover_check_module(ctx, module, (ProverCheck *[]){check_all_bounds, check_all_races, NULL});
}
