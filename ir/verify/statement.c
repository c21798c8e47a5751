/* The scopes of TensorIR statements. */
#include "ir/verify/verifier.h"

static void check_statement(Verifier *verifier, const IrNode *node);

static void define_owner(Verifier *verifier, const IrBuffer *buffer) {
    verify_layout(verifier, buffer);
    verify_define(verifier, &buffer->node);
    verify_define(verifier, &buffer->data->node);
}

static void check_block(Verifier *verifier, const IrBlock *block) {
    verify_operand(verifier, block->predicate);
    IR_EACH (IrAxis, axis, block->axes) {
        verify_operand(verifier, axis->min);
        verify_operand(verifier, axis->extent);
        verify_operand(verifier, axis->value);
        verify_define(verifier, &axis->var->node);
    }
    IR_EACH (IrBuffer, buffer, block->allocations)
        define_owner(verifier, buffer);
    IR_EACH (IrMatch, match, block->matches) {
        verify_operand(verifier, &match->source->node);
        verify_define_symbols(verifier, &match->buffer->node);
        define_owner(verifier, match->buffer);
    }
    verify_operands(verifier, block->reads);
    verify_operands(verifier, block->writes);
    check_statement(verifier, block->init);
    check_statement(verifier, block->body);
}

static void check_loop_body(Verifier *verifier, const IrNode *body) {
    verifier->loop_depth++;
    check_statement(verifier, body);
    verifier->loop_depth--;
}

static void check_store(Verifier *verifier, const IrStore *store) {
    verify_operand(verifier, store->value);
    verify_operand(verifier, &store->buffer->node);
    verify_operands(verifier, store->indices);
    verify_operand(verifier, store->mask);
}

static void check_jump(Verifier *verifier, const IrJump *jump) {
    verify_operand(verifier, jump->value);
    if (jump->jump_kind != IR_JUMP_RETURN && !verifier->loop_depth)
        VERIFY_FAIL(verifier, "'%s' must stand inside a loop",
                    jump->jump_kind == IR_JUMP_BREAK ? "break" : "continue");
}

static void check_parts(Verifier *verifier, const IrNode *node) {
    switch (node->kind) {
    case IR_STORE:
        check_store(verifier, ir_as_store(node));
        break;
    case IR_EVALUATE:
        verify_operand(verifier, ir_as_evaluate(node)->value);
        break;
    case IR_SEQUENCE:
        IR_EACH (IrNode, statement, ir_as_sequence(node)->statements)
            check_statement(verifier, statement);
        break;
    case IR_FOR:
        verify_operand(verifier, ir_as_for(node)->min);
        verify_operand(verifier, ir_as_for(node)->extent);
        verify_define(verifier, &ir_as_for(node)->var->node);
        check_loop_body(verifier, ir_as_for(node)->body);
        break;
    case IR_WHILE:
        verify_operand(verifier, ir_as_while(node)->condition);
        check_loop_body(verifier, ir_as_while(node)->body);
        break;
    case IR_IF:
        verify_operand(verifier, ir_as_if(node)->condition);
        check_statement(verifier, ir_as_if(node)->then);
        check_statement(verifier, ir_as_if(node)->otherwise);
        break;
    case IR_LET:
        verify_operand(verifier, ir_as_let(node)->value);
        verify_define(verifier, &ir_as_let(node)->var->node);
        check_statement(verifier, ir_as_let(node)->body);
        break;
    case IR_ALLOCATE:
        define_owner(verifier, ir_as_allocate(node)->buffer);
        check_statement(verifier, ir_as_allocate(node)->body);
        break;
    case IR_DECLARE:
        verify_operand(verifier, &ir_as_declare(node)->buffer->data->node);
        verify_layout(verifier, ir_as_declare(node)->buffer);
        verify_define(verifier, &ir_as_declare(node)->buffer->node);
        check_statement(verifier, ir_as_declare(node)->body);
        break;
    case IR_ANNOTATE:
        check_statement(verifier, ir_as_annotate(node)->body);
        break;
    case IR_ASSERT_STATEMENT:
        verify_operand(verifier, ir_as_assert(node)->condition);
        break;
    case IR_JUMP:
        check_jump(verifier, ir_as_jump(node));
        break;
    case IR_BLOCK:
        check_block(verifier, ir_as_block(node));
        break;
    default:
        VERIFY_FAIL(verifier, "an expression stands where a statement belongs");
    }
}

static void check_statement(Verifier *verifier, const IrNode *node) {
    if (!node)
        return;
    IrSpan outer_span = verifier->ctx->span;
    int scope = verify_enter_scope(verifier);
    verify_locate(verifier, node);
    check_parts(verifier, node);
    verify_leave_scope(verifier, scope);
    verifier->ctx->span = outer_span;
}

void verify_prim_func(Verifier *verifier, const IrPrimFunc *function) {
    verifier->function = &function->node;
    verify_parameters(verifier, function->parameters);
    verify_locate(verifier, &function->node);
    check_statement(verifier, function->body);
}
