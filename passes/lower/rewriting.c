#include "passes/lower/rewriting.h"

#include "ir/analysis/reduction.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"

const IrNode *lower_rewrite_body(IrRewriter *rewriter, const IrPrimFunc *function) {
    IrPrimFunc draft = *function;
    draft.body = ir_rewrite(rewriter, function->body);
    return draft.body == function->body ? &function->node : ir_commit(rewriter->ctx, &draft.node);
}

const IrNode *lower_rewrite_inside(IrRewriter *rewriter, Arith *arith, const IrNode *node) {
    int mark = arith_mark(arith);
    arith_enter(arith, node);
    node = ir_rewrite_children(rewriter, node);
    arith_restore(arith, mark);
    return node;
}

const IrNode *lower_rewrite_assuming(IrRewriter *rewriter, Arith *arith, const IrNode *condition,
                                     const IrNode *statement) {
    int mark = arith_mark(arith);
    arith_assume(arith, condition);
    statement = ir_rewrite(rewriter, statement);
    arith_restore(arith, mark);
    return statement;
}

#define KINDS_WITH_BODY(X) \
    X(IrFor, for) \
    X(IrWhile, while) \
    X(IrLet, let) \
    X(IrAllocate, allocate) X(IrDeclare, declare) X(IrAnnotate, annotate) X(IrBlock, block)

const IrNode *lower_body_of(const IrNode *node) {
#define READ_BODY(Type, name) \
    if (ir_as_##name(node)) \
        return ir_as_##name(node)->body;
    KINDS_WITH_BODY(READ_BODY)
    return NULL;
}

const IrNode *lower_with_body(IrContext *ctx, const IrNode *node, const IrNode *body) {
#define WRITE_BODY(Type, name) \
    if (ir_as_##name(node) && ir_as_##name(node)->body != body) { \
        Type draft = *ir_as_##name(node); \
        draft.body = body; \
        return ir_commit(ctx, &draft.node); \
    }
    KINDS_WITH_BODY(WRITE_BODY)
    return node;
}

IrBlock lower_without_regions(const IrBlock *block) {
    IrBlock draft = *block;
    draft.has_regions = false;
    draft.reads = draft.writes = IR_EMPTY;
    return draft;
}

const IrNode *lower_rewrite_without_regions(IrRewriter *rewriter, const IrNode *node) {
    IrBlock draft = lower_without_regions(ir_as_block(node));
    return ir_rewrite_children(rewriter, ir_commit(rewriter->ctx, &draft.node));
}

void lower_fold_init(IrContext *ctx, IrBlock *draft) {
    if (!draft->init)
        return;
    const IrNode *init = ir_if(ctx, ir_init_condition(ctx, draft), draft->init, NULL);
    draft->body = ir_sequence(ctx, IR_LIST(ctx, init, draft->body));
    draft->init = NULL;
}

static IrWalkStep stop_at_loop_jump(const IrNode *node, void *state) {
    (void)state;
    if (ir_as_jump(node) && ir_as_jump(node)->jump_kind != IR_JUMP_RETURN)
        return IR_WALK_STOP;
    bool is_loop = node->kind == IR_FOR || node->kind == IR_WHILE;
    return ir_is_statement(node) && !is_loop ? IR_WALK_ENTER : IR_WALK_SKIP;
}

bool lower_has_loop_jump(IrContext *ctx, const IrFor *loop) {
    return !ir_walk(ctx, loop->body, stop_at_loop_jump, NULL);
}
