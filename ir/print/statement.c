/* TensorIR statements and functions.
 *
 * A statement that opens a scope (a let, an allocation) is written flat, as `x = ...`, when its
 * body runs to the end of the suite, and as `with ... as x:` otherwise. The newer spelling lacks
 * most of those, so there `if True:` gives the statement a suite of its own. */
#include "ir/print/printer.h"

#include "ir/range.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"

enum { LONGEST_GRID = 16 };

static void print_rest(Printer *printer, const IrNode *node, bool is_last);

static void print_suite(Printer *printer, const IrNode *body) {
    int scope = print_open_suite(printer);
    print_rest(printer, body, true);
    print_close_suite(printer, scope);
}

/* ---- Statements whose body may be the rest of the suite ---- */

/* Starts the line of a statement that binds `name`, which may be NULL. */
static void open_scoped(Printer *printer, const char *name, bool is_last) {
    if (!is_last)
        print_text(printer, "with ");
    else if (name)
        text_format(&printer->line, "%s = ", name);
}

static void close_scoped(Printer *printer, const char *name, const IrNode *body, bool is_last) {
    print_text(printer, ")");
    if (is_last) {
        print_end_line(printer);
        print_rest(printer, body, true);
        return;
    }
    if (name)
        text_format(&printer->line, " as %s", name);
    print_suite(printer, body);
}

static void print_annotations(Printer *printer, IrList attributes) {
    if (!attributes.count)
        return;
    print_keyword(printer, "annotations");
    print_dictionary(printer, attributes);
}

static void print_let(Printer *printer, const IrLet *let, bool is_last) {
    const char *name = print_define(printer, &let->var->node);
    if (!is_last) {
        print_text(printer, "with T.LetStmt(");
        print_expression(printer, let->value);
        close_scoped(printer, name, let->body, false);
        return;
    }
    text_format(&printer->line, print_is_recent(printer) ? "%s: T.let[" : "%s: ", name);
    print_type(printer, &let->var->node.type->node);
    print_text(printer, print_is_recent(printer) ? "] = " : " = ");
    print_expression(printer, let->value);
    print_end_line(printer);
    print_rest(printer, let->body, true);
}

/* In the older spelling, a buffer that is declared over no data is allocated. */
static void print_allocate(Printer *printer, const IrAllocate *allocate, bool is_last) {
    const char *name = print_define_buffer(printer, allocate->buffer);
    open_scoped(printer, name, is_last);
    print_text(printer, print_is_recent(printer) ? "T.alloc_buffer(" : "T.decl_buffer(");
    print_buffer_arguments(printer, allocate->buffer, NULL);
    print_annotations(printer, allocate->attributes);
    close_scoped(printer, name, allocate->body, is_last);
}

static void print_declare(Printer *printer, const IrDeclare *declare, bool is_last) {
    const char *name = print_define(printer, &declare->buffer->node);
    open_scoped(printer, name, is_last);
    print_text(printer, "T.decl_buffer(");
    print_buffer_arguments(printer, declare->buffer, declare->buffer->data);
    close_scoped(printer, name, declare->body, is_last);
}

static void print_annotate(Printer *printer, const IrAnnotate *annotate, bool is_last) {
    open_scoped(printer, NULL, is_last);
    print_text(printer, "T.attr(");
    print_attribute(printer, annotate->subject);
    print_separator(printer);
    print_quoted(printer, annotate->key);
    print_separator(printer);
    print_attribute(printer, annotate->value);
    close_scoped(printer, NULL, annotate->body, is_last);
}

/* ---- Loops ---- */

static const char *define_loop(Printer *printer, const IrFor *loop) {
    map_put(printer->ctx->arena, &printer->loops, loop->var, loop);
    return print_define(printer, &loop->var->node);
}

static void print_launch(Printer *printer, const IrFor *loop, bool is_last) {
    const char *name = define_loop(printer, loop);
    open_scoped(printer, name, is_last);
    print_text(printer, "T.launch_thread(");
    print_quoted(printer, loop->thread);
    print_separator(printer);
    print_expression(printer, loop->extent);
    close_scoped(printer, name, loop->body, is_last);
}

static bool joins_grid(IrContext *ctx, const IrFor *loop, IrVector outer_vars) {
    if (!loop || loop->loop_kind != IR_LOOP_SERIAL || loop->attributes.count ||
        !ir_is_int(loop->min, 0) || outer_vars.count == LONGEST_GRID)
        return false;
    IR_EACH (IrNode, var, outer_vars)
        if (!ir_as_int(loop->extent) && ir_contains(ctx, loop->extent, var))
            return false;
    return true;
}

/* Returns false, having written nothing, unless `loop` starts a grid of several. */
static bool print_grid(Printer *printer, const IrFor *loop) {
    IrContext *ctx = printer->ctx;
    IrVector vars = {0}, extents = {0};
    const IrNode *body = &loop->node;
    for (; joins_grid(ctx, ir_as_for(body), vars); body = ir_as_for(body)->body) {
        ir_push(ctx, &vars, &ir_as_for(body)->var->node);
        ir_push(ctx, &extents, ir_as_for(body)->extent);
    }
    if (vars.count < 2)
        return false;
    for (; IR_NODE(loop) != body; loop = (const IrFor *)loop->body)
        define_loop(printer, loop);
    print_text(printer, "for ");
    print_items(printer, ir_finish(vars), print_name);
    print_text(printer, " in T.grid(");
    print_items(printer, ir_finish(extents), print_expression);
    print_text(printer, ")");
    print_suite(printer, body);
    return true;
}

/* Writes "extent", or "min, end" for a range that does not start at zero. */
static void print_bounds(Printer *printer, const IrNode *min, const IrNode *extent) {
    if (ir_is_int(min, 0)) {
        print_expression(printer, extent);
        return;
    }
    print_expression(printer, min);
    print_text(printer, ", ");
    print_expression(printer, ir_range_end(printer->ctx, min, extent));
}

static void print_for(Printer *printer, const IrFor *loop) {
    static const char *const functions[] = {
        [IR_LOOP_SERIAL] = "T.serial",
        [IR_LOOP_PARALLEL] = "T.parallel",
        [IR_LOOP_VECTORIZED] = "T.vectorized",
        [IR_LOOP_UNROLLED] = "T.unroll",
        [IR_LOOP_THREAD_BINDING] = "T.thread_binding",
    };
    if (print_grid(printer, loop))
        return;
    bool is_plain = loop->loop_kind == IR_LOOP_SERIAL && !loop->attributes.count;
    text_format(&printer->line, "for %s in %s(", define_loop(printer, loop),
                is_plain ? "range" : functions[loop->loop_kind]);
    print_bounds(printer, loop->min, loop->extent);
    if (loop->loop_kind == IR_LOOP_THREAD_BINDING) {
        print_keyword(printer, "thread");
        print_quoted(printer, loop->thread);
    }
    print_annotations(printer, loop->attributes);
    print_text(printer, ")");
    print_suite(printer, loop->body);
}

/* ---- Blocks ---- */

static void print_axis(Printer *printer, const IrAxis *axis) {
    static const char *const kinds[] = {[IR_AXIS_SPATIAL] = "spatial",
                                        [IR_AXIS_REDUCE] = "reduce",
                                        [IR_AXIS_SCAN] = "scan",
                                        [IR_AXIS_OPAQUE] = "opaque"};
    bool has_min = !ir_is_int(axis->min, 0);
    text_format(&printer->line, "%s = T.axis.%s(%s", print_define(printer, &axis->var->node),
                kinds[axis->axis_kind], has_min ? "(" : "");
    print_bounds(printer, axis->min, axis->extent);
    print_text(printer, has_min ? "), " : ", ");
    print_expression(printer, axis->value);
    print_line(printer, ")");
}

/* Whether the axis is just a loop's variable, over that loop's range. */
static bool is_remapped(const Printer *printer, const IrAxis *axis) {
    const IrFor *loop = map_get(&printer->loops, axis->value);
    return loop && loop->loop_kind != IR_LOOP_LAUNCH_THREAD && loop->min == axis->min &&
           loop->extent == axis->extent && axis->axis_kind <= IR_AXIS_REDUCE;
}

static void print_axis_definition(Printer *printer, const IrNode *node) {
    print_text(printer, print_define(printer, &ir_as_axis(node)->var->node));
}

static void print_axis_value(Printer *printer, const IrNode *node) {
    print_name(printer, ir_as_axis(node)->value);
}

static void print_remap(Printer *printer, IrList axes) {
    print_items(printer, axes, print_axis_definition);
    print_text(printer, " = T.axis.remap(\"");
    IR_EACH (IrAxis, axis, axes)
        print_text(printer, axis->axis_kind == IR_AXIS_REDUCE ? "R" : "S");
    print_text(printer, "\", ");
    print_list(printer, "[]", axes, print_axis_value);
    print_line(printer, ")");
}

static void print_axes(Printer *printer, IrList axes) {
    for (int begin = 0, end = 0; begin < axes.count; begin = end) {
        while (end < axes.count && is_remapped(printer, ir_as_axis(axes.items[end])))
            end++;
        if (end - begin > 1) {
            print_remap(printer, ir_list_slice(axes, begin, end));
        } else {
            print_axis(printer, ir_as_axis(axes.items[begin]));
            end = begin + 1;
        }
    }
}

static void print_call_line(Printer *printer, const char *function, IrList arguments) {
    text_format(&printer->line, "%s(", function);
    print_items(printer, arguments, print_expression);
    print_line(printer, ")");
}

static void print_block_allocation(Printer *printer, const IrBuffer *buffer) {
    text_format(&printer->line, "%s = T.%salloc_buffer(", print_define_buffer(printer, buffer),
                print_is_recent(printer) ? "sblock_" : "");
    print_buffer_arguments(printer, buffer, NULL);
    print_line(printer, ")");
}

static void print_match(Printer *printer, const IrMatch *match) {
    text_format(&printer->line, "%s = T.match_buffer(",
                print_define_buffer(printer, match->buffer));
    print_expression(printer, &match->source->node);
    print_buffer_arguments(printer, match->buffer, NULL);
    print_line(printer, ")");
}

static void print_block(Printer *printer, const IrBlock *block) {
    print_text(printer, print_is_recent(printer) ? "with T.sblock(" : "with T.block(");
    print_quoted(printer, block->name ? block->name : "");
    print_text(printer, ")");
    int scope = print_open_suite(printer);
    print_axes(printer, block->axes);
    if (block->predicate)
        print_call_line(printer, "T.where", IR_LIST(printer->ctx, block->predicate));
    IR_EACH (IrBuffer, buffer, block->allocations)
        print_block_allocation(printer, buffer);
    IR_EACH (IrMatch, match, block->matches)
        print_match(printer, match);
    if (block->has_regions) {
        print_call_line(printer, "T.reads", block->reads);
        print_call_line(printer, "T.writes", block->writes);
    }
    print_attribute_line(printer, print_is_recent(printer) ? "T.sblock_attr" : "T.block_attr",
                         block->attributes);
    if (block->init) {
        print_text(printer, "with T.init()");
        print_suite(printer, block->init);
    }
    print_rest(printer, block->body, true);
    print_close_suite(printer, scope);
}

/* ---- Other statements ---- */

static void print_store(Printer *printer, const IrStore *store) {
    if (!store->mask) {
        print_subscript(printer, store->buffer, store->indices, print_expression);
        print_text(printer, " = ");
        print_expression(printer, store->value);
        print_end_line(printer);
        return;
    }
    print_name(printer, &store->buffer->node);
    print_text(printer, ".vstore(");
    print_list(printer, "[]", store->indices, print_expression);
    print_separator(printer);
    print_expression(printer, store->value);
    print_keyword(printer, "predicate");
    print_expression(printer, store->mask);
    print_line(printer, ")");
}

static void print_evaluate(Printer *printer, const IrNode *value) {
    bool stands_alone = ir_as_call(value) || (ir_as_intrinsic(value) && !ir_is_pure(value));
    print_text(printer, stands_alone ? "" : "T.evaluate(");
    print_expression(printer, value);
    print_line(printer, stands_alone ? "" : ")");
}

static void print_if(Printer *printer, const IrIf *branch, const char *keyword) {
    print_text(printer, keyword);
    print_expression(printer, branch->condition);
    print_suite(printer, branch->then);
    const IrIf *next = ir_as_if(branch->otherwise);
    /* A large condition may need lines before it, which cannot stand before `elif`. */
    if (next && next->condition->size <= PRINT_LARGE_SIZE) {
        print_if(printer, next, "elif ");
    } else if (branch->otherwise) {
        print_text(printer, "else");
        print_suite(printer, branch->otherwise);
    }
}

static void print_assert(Printer *printer, const IrAssert *assertion) {
    print_text(printer, "assert ");
    print_expression(printer, assertion->condition);
    print_text(printer, ", ");
    print_quoted(printer, assertion->message ? assertion->message : "");
    print_end_line(printer);
}

static void print_jump(Printer *printer, const IrJump *jump) {
    static const char *const keywords[] = {
        [IR_JUMP_RETURN] = "return", [IR_JUMP_BREAK] = "break", [IR_JUMP_CONTINUE] = "continue"};
    print_text(printer, keywords[jump->jump_kind]);
    if (jump->value) {
        print_text(printer, " ");
        print_expression(printer, jump->value);
    }
    print_end_line(printer);
}

static void print_sequence(Printer *printer, IrList statements, bool is_last) {
    if (!statements.count)
        print_line(printer, "T.evaluate(0)");
    for (int i = 0; i < statements.count; i++)
        print_rest(printer, statements.items[i], is_last && i == statements.count - 1);
}

/* TVM takes the suite of `if True:` for a part of the one around it. */
static void keep_names_taken(Printer *printer, const IrNode *node) {
    if (ir_as_let(node)) {
        print_new_name(printer, ir_as_let(node)->var->name);
        keep_names_taken(printer, ir_as_let(node)->body);
    } else if (ir_as_allocate(node)) {
        print_new_name(printer, ir_as_allocate(node)->buffer->name);
        keep_names_taken(printer, ir_as_allocate(node)->body);
    } else if (ir_as_declare(node)) {
        print_new_name(printer, ir_as_declare(node)->buffer->name);
        keep_names_taken(printer, ir_as_declare(node)->body);
    } else if (ir_as_sequence(node)) {
        IR_EACH (IrNode, statement, ir_as_sequence(node)->statements)
            keep_names_taken(printer, statement);
    }
}

/* With `is_last`, nothing follows `node` in its suite. */
static void print_rest(Printer *printer, const IrNode *node, bool is_last) {
    if (!is_last && print_is_recent(printer) &&
        (ir_as_let(node) || ir_as_allocate(node) || ir_as_declare(node))) {
        print_text(printer, "if True");
        print_suite(printer, node);
        keep_names_taken(printer, node);
        return;
    }
    int scope = print_enter_scope(printer);
    switch (node->kind) {
    case IR_STORE:
        print_store(printer, ir_as_store(node));
        break;
    case IR_EVALUATE:
        print_evaluate(printer, ir_as_evaluate(node)->value);
        break;
    case IR_SEQUENCE:
        print_sequence(printer, ir_as_sequence(node)->statements, is_last);
        break;
    case IR_FOR:
        if (ir_as_for(node)->loop_kind == IR_LOOP_LAUNCH_THREAD)
            print_launch(printer, ir_as_for(node), is_last);
        else
            print_for(printer, ir_as_for(node));
        break;
    case IR_WHILE:
        print_text(printer, "while ");
        print_expression(printer, ir_as_while(node)->condition);
        print_suite(printer, ir_as_while(node)->body);
        break;
    case IR_IF:
        print_if(printer, ir_as_if(node), "if ");
        break;
    case IR_LET:
        print_let(printer, ir_as_let(node), is_last);
        break;
    case IR_ALLOCATE:
        print_allocate(printer, ir_as_allocate(node), is_last);
        break;
    case IR_DECLARE:
        print_declare(printer, ir_as_declare(node), is_last);
        break;
    case IR_ANNOTATE:
        print_annotate(printer, ir_as_annotate(node), is_last);
        break;
    case IR_ASSERT_STATEMENT:
        print_assert(printer, ir_as_assert(node));
        break;
    case IR_JUMP:
        print_jump(printer, ir_as_jump(node));
        break;
    case IR_BLOCK:
        print_block(printer, ir_as_block(node));
        break;
    case IR_AXIS:
        print_axis(printer, ir_as_axis(node));
        break;
    case IR_MATCH:
        print_match(printer, ir_as_match(node));
        break;
    default:
        IR_UNREACHABLE();
    }
    print_leave_scope(printer, scope);
}

void print_statement(Printer *printer, const IrNode *node) { print_rest(printer, node, true); }

void print_kernel_body(Printer *printer, const IrNode *body) {
    /* The buffers around blocks belong to the root block, which stays implicit. */
    if (ir_as_allocate(body) && ir_contains_kind(printer->ctx, body, IR_BLOCK))
        for (const IrAllocate *root; (root = ir_as_allocate(body)) && !root->attributes.count;
             body = root->body)
            print_block_allocation(printer, root->buffer);
    print_statement(printer, body);
}
