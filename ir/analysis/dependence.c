/* Pairs up accesses, and decides in which iterations a pair can touch the same element. */
#include "ir/analysis/dependence.h"

#include "ir/analysis/agreement.h"
#include "ir/analysis/sweep.h"
#include "ir/print.h"
#include "ir/traversal/walk.h"
#include "support/text.h"

typedef VECTOR(const IrAccess *) AccessGroup;

static bool are_plainly_apart(const IrAccess *a, const IrAccess *b) {
    for (int i = 0; a->buffer == b->buffer && i < a->indices.count; i++) {
        int64_t left, right;
        if (ir_get_int(a->indices.items[i], &left) && ir_get_int(b->indices.items[i], &right) &&
            left != right)
            return true;
    }
    return false;
}

static void add_pair(IrContext *ctx, Arith *arith, IrPairs *pairs, const IrAccess *a,
                     const IrAccess *b) {
    if ((!a->is_write && !b->is_write) || are_plainly_apart(a, b))
        return;
    IrLoopSet agreed = ir_agreeing_loops(ctx, arith, a, b, ir_first_loops(a->private_depth));
    VECTOR_PUSH(ctx->arena, pairs, (IrPair){a, b, ir_common_depth(a, b), agreed});
}

IrPairs ir_conflicting_pairs(IrContext *ctx, Arith *arith, const IrAccesses *accesses) {
    Map groups = {0};
    VECTOR_EACH (const IrAccess, access, *accesses)
        if (access->is_write && !map_has(&groups, access->buffer->data))
            map_put(ctx->arena, &groups, access->buffer->data, ARENA_NEW(ctx->arena, AccessGroup));
    IrPairs pairs = {0};
    VECTOR_EACH (const IrAccess, access, *accesses) {
        AccessGroup *group = map_get(&groups, access->buffer->data);
        if (!group)
            continue;
        VECTOR_PUSH(ctx->arena, group, access);
        for (int i = 0; i < group->count; i++)
            add_pair(ctx, arith, &pairs, group->items[i], access);
    }
    return pairs;
}

/* The loops that are in their first iteration whenever `access` happens, as for an init. */
static IrLoopSet starting_loops(IrContext *ctx, Arith *arith, const IrAccess *access) {
    IrVector values = {0}, targets = {0};
    IR_EACH (IrNode, condition, access->conditions) {
        const IrBinary *equality = ir_as_operation(condition, IR_EQ);
        if (equality && equality->right->kind == IR_INT) {
            ir_push(ctx, &values, equality->left);
            ir_push(ctx, &targets, equality->right);
        }
    }
    IrSweep sweep;
    if (!values.count ||
        !ir_sweep(ctx, arith, access->loops, ir_finish(values), access->conditions, &sweep))
        return 0;
    for (int i = 0; i < values.count; i++)
        if (!arith_prove(arith, ir_le(ctx, targets.items[i], ir_as_range(sweep.box.items[i])->min)))
            return 0;
    return sweep.used;
}

static void compare_iterations(Polyhedron *set, IrPair pair, int position, IrOperator op) {
    const IrNode *var = &ir_loop_at(pair.a->loops, position)->var->node;
    polyhedron_require(set, (PolyhedronValue){0, var}, op, (PolyhedronValue){1, var});
}

Polyhedron *ir_meetings(IrContext *ctx, Arith *arith, IrPair pair, IrDirection direction) {
    Polyhedron *set = polyhedron_create(ctx, arith, pair.a, pair.b);
    for (int i = 0; i < pair.depth; i++)
        if (ir_has_loop(direction.same | pair.agreed, i))
            compare_iterations(set, pair, i, IR_EQ);
    compare_iterations(set, pair, direction.earlier, IR_LT);
    if (direction.later >= 0)
        compare_iterations(set, pair, direction.later, IR_GT);
    polyhedron_begin_claim(set);
    for (int i = 0; pair.a->buffer == pair.b->buffer && i < pair.a->indices.count; i++)
        polyhedron_require(set, (PolyhedronValue){0, pair.a->indices.items[i]}, IR_EQ,
                           (PolyhedronValue){1, pair.b->indices.items[i]});
    return set;
}

/* Whether nothing about `access` depends on the loop at `position`. */
static bool ignores_loop(IrContext *ctx, const IrAccess *access, int position) {
    const IrNode *var = &ir_loop_at(access->loops, position)->var->node;
    IR_EACH (IrNode, part, ir_list_concat(ctx, access->indices, access->conditions))
        if (ir_contains(ctx, part, var))
            return false;
    return true;
}

/* The usual reason for a refusal, which is not worth a call to isl. */
static bool plainly_repeats(IrContext *ctx, IrPair pair, IrDirection direction) {
    return pair.a == pair.b && direction.later < 0 &&
           ignores_loop(ctx, pair.a, direction.earlier) &&
           ir_int_or(ir_loop_at(pair.a->loops, direction.earlier)->extent, 0) > 1;
}

bool ir_quickly_apart(IrContext *ctx, Arith *arith, IrPair pair, IrDirection direction) {
    IrLoopSet later = direction.later >= 0 ? ir_only_loop(direction.later) : 0;
    IrLoopSet differing = ir_only_loop(direction.earlier) | later;
    IrLoopSet agreed = pair.agreed | direction.same;
    if (agreed != pair.agreed && !(differing & agreed))
        agreed = ir_agreeing_loops(ctx, arith, pair.a, pair.b, agreed);
    return (differing & agreed) ||
           ir_has_loop(starting_loops(ctx, arith, pair.b), direction.earlier) ||
           (later && (later & starting_loops(ctx, arith, pair.a)));
}

bool ir_may_meet(IrContext *ctx, Arith *arith, IrPair pair, IrDirection direction) {
    return !ir_quickly_apart(ctx, arith, pair, direction) &&
           (plainly_repeats(ctx, pair, direction) ||
            !polyhedron_is_empty(ir_meetings(ctx, arith, pair, direction)));
}

bool ir_may_differ(IrContext *ctx, Arith *arith, IrPair pair, IrLoopSet same, int position) {
    IrDirection direction = {same, position, -1};
    return ir_may_meet(ctx, arith, pair, direction) ||
           (pair.a != pair.b && ir_may_meet(ctx, arith, ir_flip_pair(pair), direction));
}

bool ir_updates_commute(IrPair pair) {
    const IrAccess *a = pair.a, *b = pair.b;
    return a->is_update && b->is_update && a->buffer == b->buffer &&
           a->reduction.combiner == b->reduction.combiner &&
           a->reduction.keeps_nan == b->reduction.keeps_nan;
}

const char *ir_show_access(IrContext *ctx, const IrAccess *access) {
    Text text = {.arena = ctx->arena};
    const char *role = access->is_update ? "update" : access->is_write ? "write" : "read";
    text_format(&text, "the %s of %s[", role, access->buffer->name);
    for (int i = 0; i < access->indices.count; i++)
        text_format(&text, "%s%s", i ? ", " : "", ir_show(ctx, access->indices.items[i]));
    text_append(&text, access->indices.count ? "]" : "()]");
    return text_string(&text);
}

const char *ir_show_pair(IrContext *ctx, IrPair pair) {
    return arena_format(ctx->arena, "%s and %s", ir_show_access(ctx, pair.a),
                        pair.a == pair.b ? "itself" : ir_show_access(ctx, pair.b));
}
