#include "passes/lower/sums.h"

#include "ir/analysis/polyhedron.h"
#include "ir/attribute.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"

/* Substituting lets copies their values, so it is kept to bodies of this many nodes. */
enum { SIZE_LIMIT = 500 };

typedef struct {
    IrContext *ctx;
    Arith *arith;
    Map sums;        /* By the buffer's `data`. */
    Map unusable;    /* The buffers and the impure lets that are defined within the loop. */
    IrRewriter lets; /* Substitutes the pure ones. */
    IrVector path;
    const IrNode *total; /* Of the update whose terms are being visited. */
    bool has_failed;
} Finder;

const IrNode *lower_destination(IrContext *ctx, const IrStore *store) {
    return ir_new_load(
        ctx, IR_NO_SPAN,
        (IrLoad){.buffer = store->buffer, .indices = store->indices, .mask = store->mask});
}

IrList lower_read_stores(IrContext *ctx, const IrNode *body) {
    for (const IrLet *let; (let = ir_as_let(body));) {
        if (let->value->effects & IR_HAS_EFFECT || body->size > SIZE_LIMIT)
            return IR_EMPTY;
        body = ir_substitute(ctx, let->body, &let->var->node, let->value);
    }
    IR_EACH (IrNode, statement, ir_statements(ctx, body))
        if (!ir_as_store(statement) || ir_as_store(statement)->value->effects & IR_HAS_EFFECT)
            return IR_EMPTY;
    return ir_statements(ctx, body);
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

static IrWalkStep stop_at_unusable(const IrNode *node, void *unusable) {
    return map_has(unusable, node) ? IR_WALK_STOP : IR_WALK_ENTER;
}

/* Whether every iteration of the outermost loop addresses the same elements. */
static bool stays_put(const Finder *finder, const IrNode *total) {
    IrContext *ctx = finder->ctx;
    const IrLoad *load = ir_as_load(total);
    IR_EACH (IrNode, part, ir_list_append(ctx, load->indices, load->mask))
        if (!ir_is_pure(part))
            return false;
    return ir_walk(ctx, total, stop_at_unusable, (void *)&finder->unusable) &&
           !ir_contains(ctx, total, IR_NODE(ir_as_for(finder->path.items[0])->var));
}

/* Whether the conditions around the current statement fail in all but the loop's first iteration.
 */
static bool runs_only_first(const Finder *finder, const IrFor *loop) {
    IrContext *ctx = finder->ctx;
    IrAccess access = {0};
    IR_EACH (IrNode, step, finder->path) {
        IrList *list = ir_as_for(step) ? &access.loops : &access.conditions;
        *list = ir_list_append(ctx, *list, step);
    }
    if (!access.conditions.count)
        return false;
    Polyhedron *later = polyhedron_create(ctx, finder->arith, &access, NULL);
    polyhedron_require(later, (PolyhedronValue){0, IR_NODE(loop->var)}, IR_GT,
                       (PolyhedronValue){0, loop->min});
    return polyhedron_is_empty(later);
}

/* Whether the current statement runs before any loop adds to `total` for a second time. */
static bool is_init(const Finder *finder, const IrNode *total) {
    IR_EACH (IrNode, step, finder->path) {
        const IrFor *loop = ir_as_for(step);
        if (loop && !ir_contains(finder->ctx, total, IR_NODE(loop->var)) &&
            !runs_only_first(finder, loop))
            return false;
    }
    return true;
}

static IrWalkStep visit(const IrNode *node, void *state);

static void visit_store(Finder *finder, const IrStore *store) {
    IrContext *ctx = finder->ctx;
    Sum *sum = sum_of(finder, IR_NODE(store->buffer->data));
    const IrNode *written = lower_destination(ctx, store),
                 *total = ir_rewrite(&finder->lets, written);
    bool is_total = dtype_is_float(store->buffer->dtype) && stays_put(finder, total);
    int terms = is_total ? count_terms(ctx, store->value, written) : -1;
    if (terms > 0) {
        IrList path = ir_list(ctx, finder->path.items, finder->path.count);
        VECTOR_PUSH(ctx->arena, &sum->updates, ((SumUpdate){store, total, terms, path}));
        finder->total = written;
    } else if (is_total && !sum->updates.count && is_init(finder, total)) {
        sum->has_init = true;
    } else {
        sum->is_rejected = true;
    }
    ir_walk(ctx, store->value, visit, finder);
    finder->total = NULL;
    ir_walk(ctx, ir_array(ctx, store->indices), visit, finder);
    ir_walk(ctx, store->mask, visit, finder);
}

static void visit_arm(Finder *finder, const IrNode *condition, const IrNode *arm) {
    int length = finder->path.count;
    ir_split_conjunction(finder->ctx, ir_rewrite(&finder->lets, condition), &finder->path);
    ir_walk(finder->ctx, arm, visit, finder);
    finder->path.count = length;
}

static void visit_loop(Finder *finder, const IrFor *loop) {
    int mark = arith_mark(finder->arith);
    finder->has_failed |= loop->thread != NULL;
    arith_enter(finder->arith, &loop->node);
    ir_push(finder->ctx, &finder->path, &loop->node);
    ir_walk_children(finder->ctx, &loop->node, visit, finder);
    finder->path.count--;
    arith_restore(finder->arith, mark);
}

static void note_definition(Finder *finder, const IrNode *node) {
    Arena *arena = finder->ctx->arena;
    const IrLet *let = ir_as_let(node);
    const IrNode *value = let ? ir_rewrite(&finder->lets, let->value) : NULL;
    if (let && ir_is_pure(value) && dtype_is_integer(ir_dtype(value)))
        ir_replace(&finder->lets, IR_NODE(let->var), value);
    else if (let)
        map_add(arena, &finder->unusable, let->var);
    else if (ir_as_allocate(node))
        map_add(arena, &finder->unusable, ir_as_allocate(node)->buffer);
    else if (ir_as_declare(node))
        map_add(arena, &finder->unusable, ir_as_declare(node)->buffer);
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
    return lower_read_stores(ctx, node);
}

static IrWalkStep visit(const IrNode *node, void *state) {
    Finder *finder = state;
    const IrIf *branch = ir_as_if(node);
    if (node == finder->total)
        return IR_WALK_SKIP;
    IrList updates = updates_through_lets(finder->ctx, node);
    if (updates.count) {
        IR_EACH (IrStore, update, updates)
            visit_store(finder, update);
    } else if (ir_as_store(node)) {
        visit_store(finder, ir_as_store(node));
    } else if (ir_as_for(node)) {
        visit_loop(finder, ir_as_for(node));
    } else if (branch) {
        ir_walk(finder->ctx, branch->condition, visit, finder);
        visit_arm(finder, branch->condition, branch->then);
        visit_arm(finder, ir_not(finder->ctx, branch->condition), branch->otherwise);
    } else if (ir_as_buffer(node) || (ir_as_var(node) && dtype_is_handle(ir_dtype(node)))) {
        sum_of(finder, ir_identity_of(node))->is_rejected = true;
    } else {
        finder->has_failed |=
            node->kind == IR_BLOCK || node->kind == IR_WHILE || node->kind == IR_JUMP;
        note_definition(finder, node);
        return IR_WALK_ENTER;
    }
    return IR_WALK_SKIP;
}

Sums lower_find_sums(IrContext *ctx, Arith *arith, const IrFor *loop) {
    Finder finder = {.ctx = ctx, .arith = arith, .lets = {.ctx = ctx}};
    Sums sums = {0};
    if (loop->loop_kind != IR_LOOP_SERIAL && loop->loop_kind != IR_LOOP_UNROLLED)
        return sums;
    visit_loop(&finder, loop);
    VECTOR_EACH (const MapEntry, entry, finder.sums) {
        const Sum *sum = entry->value;
        if (sum->updates.count && !sum->is_rejected && !finder.has_failed)
            VECTOR_PUSH(ctx->arena, &sums, *sum);
    }
    return sums;
}
