#include "passes/lower/sums.h"

#include <limits.h>

#include "ir/analysis/access_walk.h"
#include "ir/analysis/polyhedron.h"
#include "ir/attribute.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"

/* Substituting lets copies their values, so it is kept to bodies of this many nodes. */
enum { SIZE_LIMIT = 500 };

typedef struct {
    IrContext *ctx;
    Arith *arith;
    const IrFor *loop;
    IrAccessWalk walk;
    Map sums;            /* By the buffer's `data`. */
    const IrNode *total; /* Of the update whose terms are being walked, or NULL. */
} Finder;

const IrNode *lower_destination(IrContext *ctx, const IrStore *store) {
    return ir_new_load(
        ctx, IR_NO_SPAN,
        (IrLoad){.buffer = store->buffer, .indices = store->indices, .mask = store->mask});
}

/* The number of terms that `value` adds to `total`, or -1 if it is not such a sum. */
static int count_terms(IrContext *ctx, const IrNode *value, const IrNode *total) {
    const IrBinary *binary = ir_as_binary(value);
    const IrSelect *select = ir_as_select(value);
    const IrIntrinsic *call = ir_as_intrinsic(value);
    const IrNode *sum = NULL, *term = NULL;
    if (value == total)
        return 0;
    if (select && !ir_contains(ctx, select->condition, total)) {
        int then = count_terms(ctx, select->if_true, total),
            otherwise = count_terms(ctx, select->if_false, total);
        return then < 0 || otherwise < 0 ? -1 : then + otherwise;
    }
    if (binary && (binary->op == IR_ADD || binary->op == IR_SUB)) {
        bool swaps = binary->op == IR_ADD && ir_contains(ctx, binary->right, total);
        sum = swaps ? binary->right : binary->left;
        term = swaps ? binary->left : binary->right;
    } else if (call && call->intrinsic == IR_INTRINSIC_FMA) {
        sum = call->arguments.items[2];
        term = ir_array(ctx, ir_list_slice(call->arguments, 0, 2));
    }
    int count = sum && !ir_contains(ctx, term, total) ? count_terms(ctx, sum, total) : -1;
    return count < 0 ? -1 : count + 1;
}

static Sum *sum_of(Finder *finder, const IrNode *data) {
    if (!map_has(&finder->sums, data))
        map_put(finder->ctx->arena, &finder->sums, data, ARENA_NEW(finder->ctx->arena, Sum));
    return map_get(&finder->sums, data);
}

static IrWalkStep stop_at_unknown(const IrNode *node, void *unknown) {
    return map_has(unknown, node) ? IR_WALK_STOP : IR_WALK_ENTER;
}

/* Whether every iteration of the outermost loop addresses the same elements. */
static bool stays_put(Finder *finder, const IrNode *total) {
    IrContext *ctx = finder->ctx;
    const IrLoad *load = ir_as_load(total);
    IR_EACH (IrNode, part, ir_list_append(ctx, load->indices, load->mask))
        if (!ir_is_pure(part))
            return false;
    return ir_walk(ctx, total, stop_at_unknown, &finder->walk.unknown) &&
           !ir_contains(ctx, total, IR_NODE(finder->loop->var));
}

static void append_path(IrContext *ctx, const IrAccessScope *scope, IrVector *path) {
    if (!scope)
        return;
    append_path(ctx, scope->parent, path);
    if (scope->statement)
        ir_push(ctx, path, scope->statement);
    else if (scope->guard)
        ir_split_conjunction(ctx, scope->guard, path);
}

/* The loops and conditions around the current statement, as SumUpdate has them. */
static IrList current_path(const Finder *finder) {
    IrVector path = {0};
    append_path(finder->ctx, finder->walk.site.scope, &path);
    return ir_finish(path);
}

/* Whether the conditions on `path` fail in all but the loop's first iteration. */
static bool runs_only_first(const Finder *finder, IrList path, const IrFor *loop) {
    IrContext *ctx = finder->ctx;
    IrAccess access = {0};
    IR_EACH (IrNode, step, path) {
        IrList *list = ir_as_for(step) ? &access.loops : &access.conditions;
        *list = ir_list_append(ctx, *list, step);
    }
    if (!access.conditions.count)
        return false;
    int mark = arith_mark(finder->arith);
    IR_EACH (IrNode, enclosing, access.loops)
        arith_enter(finder->arith, enclosing);
    Polyhedron *later = polyhedron_create(ctx, finder->arith, &access, NULL);
    polyhedron_require(later, (PolyhedronValue){0, IR_NODE(loop->var)}, IR_GT,
                       (PolyhedronValue){0, loop->min});
    bool is_empty = polyhedron_is_empty(later);
    arith_restore(finder->arith, mark);
    return is_empty;
}

/* Whether the current statement runs before any loop adds to `total` for a second time. */
static bool is_init(const Finder *finder, const IrNode *total) {
    IrList path = current_path(finder);
    IR_EACH (IrNode, step, path) {
        const IrFor *loop = ir_as_for(step);
        if (loop && !ir_contains(finder->ctx, total, IR_NODE(loop->var)) &&
            !runs_only_first(finder, path, loop))
            return false;
    }
    return true;
}

/* Decides whether the store is an update, an init or neither. */
static void classify_store(Finder *finder, const IrStore *store) {
    IrContext *ctx = finder->ctx;
    Sum *sum = sum_of(finder, IR_NODE(store->buffer->data));
    if (sum->is_rejected)
        return; /* That saves the proof of an init, which is slow. */
    const IrNode *written = lower_destination(ctx, store),
                 *total = ir_access_resolve(&finder->walk, written);
    bool is_total = dtype_is_float(store->buffer->dtype) && stays_put(finder, total);
    int terms = is_total ? count_terms(ctx, store->value, written) : -1;
    if (terms > 0) {
        VECTOR_PUSH(ctx->arena, &sum->updates,
                    ((SumUpdate){store, total, terms, current_path(finder)}));
        finder->total = written;
    } else if (is_total && !sum->updates.count && is_init(finder, total)) {
        sum->has_init = true;
    } else {
        sum->is_rejected = true;
    }
}

/* The stores of `a = S[0] + x; b = Q[0] + y; S[0] = a; Q[0] = b`, which is how TVM prints a
 * reduction with several totals, as updates. None for other statements. */
static IrList updates_through_lets(IrContext *ctx, const IrNode *node) {
    const IrNode *body = node;
    if (!ir_as_let(node) || node->size > SIZE_LIMIT)
        return IR_EMPTY;
    while (ir_as_let(body))
        body = ir_as_let(body)->body;
    IR_EACH (IrNode, statement, ir_statements(ctx, body))
        if (!ir_as_store(statement) || !ir_as_var(ir_as_store(statement)->value))
            return IR_EMPTY;
    return ir_read_stores(ctx, node);
}

static IrWalkStep enter(IrAccessWalk *walk, const IrNode *node) {
    Finder *finder = walk->state;
    if (!ir_is_statement(node))
        return IR_WALK_ENTER;
    if (node->kind == IR_BLOCK || node->kind == IR_WHILE || node->kind == IR_JUMP ||
        (ir_as_for(node) && ir_as_for(node)->thread))
        return IR_WALK_STOP;
    finder->total = NULL;
    if (ir_as_store(node))
        classify_store(finder, ir_as_store(node));
    IrList updates = updates_through_lets(finder->ctx, node);
    IR_EACH (IrNode, update, updates)
        ir_access_walk(walk, update);
    return updates.count ? IR_WALK_SKIP : IR_WALK_ENTER;
}

/* Memory is no sum if anything but its own updates reads it or names it. */
static void note_use(IrAccessWalk *walk, const IrUse *use) {
    Finder *finder = walk->state;
    if (use->kind != IR_USE_STORE && use->node != finder->total)
        sum_of(finder, IR_NODE(use->data))->is_rejected = true;
}

Sums lower_find_sums(IrContext *ctx, Arith *arith, const IrFor *loop) {
    Finder finder = {ctx, arith, loop, {ctx, &finder, note_use, enter, .largest_value = INT_MAX}};
    Sums sums = {0};
    if ((loop->loop_kind != IR_LOOP_SERIAL && loop->loop_kind != IR_LOOP_UNROLLED) ||
        !ir_access_walk(&finder.walk, &loop->node))
        return sums;
    VECTOR_EACH (const MapEntry, entry, finder.sums) {
        const Sum *sum = entry->value;
        if (sum->updates.count && !sum->is_rejected)
            VECTOR_PUSH(ctx->arena, &sums, *sum);
    }
    return sums;
}
