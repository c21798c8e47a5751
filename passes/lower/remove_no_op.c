/* Removes the statements that change nothing: empty loops and branches, definitions that nothing
 * uses, A[i] = A[i], and stores to a temporary that is never read. */
#include "ir/analysis/access.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/lower/rewriting.h"
#include "passes/lower/temporaries.h"
#include "passes/pass.h"

typedef struct {
    IrContext *ctx;
    Map unread;      /* Buffers. */
    IrVector around; /* The pure lets, and the conditions, that the statement at hand is within. */
    Map used;        /* The variables and buffers in the statements kept so far. */
} Remover;

/* These look at a statement's own expressions, since those within have had their turn. */
static IrWalkStep note_use(const IrNode *node, void *state) {
    Remover *remover = state;
    if (node->kind == IR_VAR || node->kind == IR_BUFFER)
        map_add(remover->ctx->arena, &remover->used, node);
    if (node->kind == IR_BUFFER)
        map_add(remover->ctx->arena, &remover->used, ir_as_buffer(node)->data);
    return ir_is_statement(node) ? IR_WALK_SKIP : IR_WALK_ENTER;
}

static IrWalkStep stop_at_effect(const IrNode *node, void *state) {
    (void)state;
    return !ir_is_statement(node) && (node->effects & IR_HAS_EFFECT) ? IR_WALK_STOP : IR_WALK_SKIP;
}

static bool are_one_element(const Remover *remover, IrList indices, IrList others) {
    IrContext *ctx = remover->ctx;
    Arith *arith = arith_create(ctx);
    IrRewriter lets = {.ctx = ctx};
    IR_EACH (IrNode, fact, remover->around)
        if (ir_as_let(fact))
            ir_replace(&lets, &ir_as_let(fact)->var->node,
                       ir_rewrite(&lets, ir_as_let(fact)->value));
        else
            arith_assume(arith, ir_rewrite(&lets, fact));
    for (int i = 0; i < indices.count; i++)
        if (indices.items[i] != others.items[i] &&
            !(ir_is_known_index(indices.items[i]) && ir_is_known_index(others.items[i]) &&
              arith_prove_equal(arith, ir_rewrite(&lets, indices.items[i]),
                                ir_rewrite(&lets, others.items[i]))))
            return false;
    return true;
}

static bool is_idle_store(const Remover *remover, const IrStore *store) {
    const IrLoad *load = ir_as_load(store->value);
    return map_has(&remover->unread, store->buffer) ||
           (load && load->buffer == store->buffer && load->mask == store->mask &&
            are_one_element(remover, load->indices, store->indices));
}

static const IrNode *reduce_if(IrContext *ctx, const IrIf *branch) {
    if (!branch->otherwise || ir_is_nothing(branch->otherwise))
        return ir_is_nothing(branch->then) ? branch->then
                                           : ir_if(ctx, branch->condition, branch->then, NULL);
    if (ir_is_nothing(branch->then))
        return ir_if(ctx, ir_not(ctx, branch->condition), branch->otherwise, NULL);
    return &branch->node;
}

/* What a statement whose own expressions have no effect comes down to. */
static const IrNode *reduce(const Remover *remover, const IrNode *node) {
    const IrNode *nothing = ir_nothing(remover->ctx);
    const IrFor *loop = ir_as_for(node);
    const IrLet *let = ir_as_let(node);
    const IrAllocate *allocate = ir_as_allocate(node);
    const IrDeclare *declare = ir_as_declare(node);
    const IrBlock *block = ir_as_block(node);
    switch (node->kind) {
    case IR_EVALUATE:
        return nothing;
    case IR_STORE:
        return is_idle_store(remover, ir_as_store(node)) ? nothing : node;
    case IR_FOR:
        return ir_is_nothing(loop->body) || ir_int_or(loop->extent, 1) <= 0 ? nothing : node;
    case IR_IF:
        return reduce_if(remover->ctx, ir_as_if(node));
    case IR_LET:
        return map_has(&remover->used, let->var) ? node : let->body;
    case IR_ALLOCATE:
        return map_has(&remover->used, allocate->buffer->data) ? node : allocate->body;
    case IR_DECLARE:
        return map_has(&remover->used, declare->buffer) ? node : declare->body;
    case IR_ANNOTATE:
        return ir_is_nothing(ir_as_annotate(node)->body) ? nothing : node;
    case IR_BLOCK:
        return ir_is_nothing(block->body) && (!block->init || ir_is_nothing(block->init)) ? nothing
                                                                                          : node;
    default:
        return node;
    }
}

static const IrNode *rewrite_given(IrRewriter *rewriter, const IrNode *fact, const IrNode *node) {
    Remover *remover = rewriter->state;
    ir_push(rewriter->ctx, &remover->around, fact);
    node = ir_rewrite(rewriter, node);
    remover->around.count--;
    return node;
}

static const IrNode *rewrite_within(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    if (ir_as_let(node) && ir_is_known_index(ir_as_let(node)->value)) {
        const IrNode *body = rewrite_given(rewriter, node, ir_as_let(node)->body);
        return body == ir_as_let(node)->body ? node : lower_with_body(ctx, node, body);
    }
    if (!ir_as_if(node))
        return ir_rewrite_children(rewriter, node);
    IrIf branch = *ir_as_if(node);
    branch.then = rewrite_given(rewriter, branch.condition, branch.then);
    if (branch.otherwise)
        branch.otherwise = rewrite_given(rewriter, ir_not(ctx, branch.condition), branch.otherwise);
    return branch.then == ir_as_if(node)->then && branch.otherwise == ir_as_if(node)->otherwise
               ? node
               : ir_commit(ctx, &branch.node);
}

static const IrNode *rewrite_statement(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    node = rewrite_within(rewriter, node);
    if (ir_walk_children(ctx, node, stop_at_effect, NULL))
        node = reduce(rewriter->state, node);
    ir_walk_children(ctx, node, note_use, rewriter->state);
    return node;
}

static bool is_read(const LowerTemporary *temporary) {
    VECTOR_EACH (const LowerAccess, access, temporary->accesses)
        if (!access->is_write)
            return true;
    return temporary->escapes;
}

static const IrNode *remove_no_ops(const PassContext *pass, const IrPrimFunc *function) {
    Remover remover = {.ctx = pass->ctx};
    LowerTemporaries temporaries = lower_find_temporaries(pass->ctx, function);
    VECTOR_EACH (LowerTemporary *, temporary, temporaries.all)
        if (!is_read(*temporary))
            map_add(pass->ctx->arena, &remover.unread, (*temporary)->buffer);
    IrRewriter rewriter = {.ctx = pass->ctx, .state = &remover};
    for (IrKind kind = IR_BINARY; kind <= IR_INTRINSIC; kind++)
        rewriter.on[kind] = ir_keep;
    for (IrKind kind = IR_STORE; kind <= IR_BLOCK; kind++)
        rewriter.on[kind] = rewrite_statement;
    return ir_rewrite(&rewriter, &temporaries.function->node);
}

const PassInfo pass_remove_no_op = {
    .name = "RemoveNoOp",
    .summary = "Removes statements that change nothing, and definitions that nothing uses.",
    .on_prim_func = remove_no_ops,
};
