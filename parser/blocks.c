/* TensorIR blocks, and the T.* functions that fill in their headers. */
#include <string.h>

#include "ir/traversal/walk.h"
#include "parser/builtin.h"

OpenBlock *tir_header(Translator *self, const Call *call) {
    OpenBlock *block = self->tir.block;
    if (block->suite != self->tir.suite)
        ir_fail(self->ctx, call->span, "%s must stand directly in a 'with T.block(...)'",
                call->path);
    return block;
}

/* The header of a block that is written out, which the implicit root is not. */
static OpenBlock *written_header(Translator *self, const Call *call) {
    if (self->tir.suite == self->tir.outermost)
        ir_fail(self->ctx, call->span, "%s must stand directly in a 'with T.block(...)'",
                call->path);
    return tir_header(self, call);
}

static Value add_axis(Translator *self, const Call *call, const char *name, IrAxis axis) {
    IrContext *ctx = self->ctx;
    DType dtype = ir_promote(ctx, ir_promote(ctx, ir_dtype(axis.min), ir_dtype(axis.extent)),
                             ir_dtype(axis.value));
    axis.min = ir_cast(ctx, dtype, axis.min);
    axis.extent = ir_cast(ctx, dtype, axis.extent);
    axis.value = ir_cast(ctx, dtype, axis.value);
    axis.var = ir_scalar_var(ctx, name, dtype);
    ir_push(ctx, &written_header(self, call)->axes, ir_new_axis(ctx, call->span, axis));
    return VALUE_DEFINED(axis.var);
}

static Value axis(Translator *self, const Call *call) {
    ValueList domain = value_items(self->ctx, call->arguments[0]);
    if (domain.count != 1 && domain.count != 2)
        value_reject(self->ctx, call->arguments[0], "an extent, or a pair (begin, end)");
    const IrRange *range = convert_range(self, domain.count == 2 ? domain.items[0] : VALUE_NOTHING,
                                         domain.items[domain.count - 1]);
    return add_axis(self, call, call_target_name(call, "v"),
                    (IrAxis){.min = range->min,
                             .extent = range->extent,
                             .value = convert_dimension(self, call->arguments[1]),
                             .axis_kind = call->variant});
}

static Value remap(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    const char *kinds = value_string(ctx, call->arguments[0]);
    ValueList loops = value_items(ctx, call->arguments[1]), vars = {0};
    if (strlen(kinds) != (size_t)loops.count || kinds[strspn(kinds, "SR")])
        ir_fail(ctx, call->arguments[0].span,
                "expected an S or an R for each of the %d loops, but found \"%s\"", loops.count,
                kinds);
    for (int i = 0; i < loops.count; i++) {
        const IrRange *range = map_get(&self->tir.loops, value_node(loops.items[i]));
        if (!range)
            value_reject(ctx, loops.items[i], "the variable of an enclosing loop");
        IrAxis draft = {.min = range->min,
                        .extent = range->extent,
                        .value = loops.items[i].node,
                        .axis_kind = kinds[i] == 'R' ? IR_AXIS_REDUCE : IR_AXIS_SPATIAL};
        VECTOR_PUSH(ctx->arena, &vars,
                    add_axis(self, call, call_target_name_at(call, i, loops.count, "v"), draft));
        /* An inner block may remap this one's axes. */
        map_put(ctx->arena, &self->tir.loops, vars.items[i].node, range);
    }
    return vars.count == 1 ? vars.items[0] : value_of_list(ctx, call->span, vars);
}

static Value predicate(Translator *self, const Call *call) {
    IrBlock *block = &written_header(self, call)->draft;
    block->predicate =
        ir_and(self->ctx, block->predicate, convert_condition(self, call->arguments[0]));
    return VALUE_NOTHING;
}

static Value regions(Translator *self, const Call *call) {
    OpenBlock *block = tir_header(self, call);
    VECTOR_EACH (const Value, argument, call->rest) {
        ValueList parts = value_items(self->ctx, *argument);
        VECTOR_EACH (Value, part, parts)
            ir_push(self->ctx, call->variant ? &block->writes : &block->reads,
                    IR_NODE(access_region(self, *part)));
    }
    block->has_reads |= !call->variant;
    block->has_writes |= call->variant;
    return VALUE_NOTHING;
}

static Value attributes(Translator *self, const Call *call) {
    IrBlock *block = &self->tir.block->draft;
    block->attributes = convert_entries(self, block->attributes, call->arguments[0]);
    return VALUE_NOTHING;
}

/* The root block stays implicit unless its header says more than which buffers it allocates. */
static bool is_plain_root(const OpenBlock *block) {
    const IrBlock *draft = &block->draft;
    return block->is_root && !block->axes.count && !block->matches.count && !draft->predicate &&
           !draft->init && !draft->attributes.count;
}

/* TVM's regions may use a buffer of the block itself, which it then declares just before them. */
static bool names_inner_buffer(IrContext *ctx, const OpenBlock *block, const IrNode *body) {
    IrList regions = ir_list_concat(ctx, ir_finish(block->reads), ir_finish(block->writes));
    IR_EACH (IrNode, buffer, ir_open_body(ctx, body).buffers)
        if (ir_contains(ctx, ir_array(ctx, regions), buffer))
            return true;
    return false;
}

const IrNode *tir_block(Translator *self, OpenBlock *block, SyntaxList statements) {
    IrContext *ctx = self->ctx;
    OpenBlock *outer = self->tir.block;
    TirSuite suite;
    tir_open_suite(self, &suite);
    block->suite = self->tir.suite;
    self->tir.block = block;
    if (!outer)
        self->tir.outermost = block->suite;
    tir_statements(self, statements);
    const IrNode *body = tir_close_suite(self, &suite, "its block has ended");
    self->tir.block = outer;
    if (is_plain_root(block))
        return ir_close_body(ctx,
                             (IrKernelBody){ir_finish(block->allocations), IR_LIST(ctx, body)});
    IrBlock draft = block->draft;
    draft.axes = ir_finish(block->axes);
    draft.allocations = ir_finish(block->allocations);
    draft.matches = ir_finish(block->matches);
    /* With only one of the two, the other would be printed as empty. */
    draft.has_regions =
        block->has_reads && block->has_writes && !names_inner_buffer(ctx, block, body);
    draft.reads = draft.has_regions ? ir_finish(block->reads) : IR_EMPTY;
    draft.writes = draft.has_regions ? ir_finish(block->writes) : IR_EMPTY;
    draft.body = body;
    return ir_new_block(ctx, ctx->span, draft);
}

/* These two are given the body of their `with`. */
static Value block(Translator *self, const Call *call) {
    OpenBlock *open = ARENA_NEW(self->ctx->arena, OpenBlock);
    open->draft.name =
        value_is_given(call->arguments[0]) ? value_string(self->ctx, call->arguments[0]) : "";
    open->is_root = self->tir.suite == self->tir.outermost && strcmp(open->draft.name, "root") == 0;
    tir_add(self, tir_block(self, open, *call->body));
    return VALUE_NOTHING;
}

static Value initializer(Translator *self, const Call *call) {
    IrBlock *draft = &written_header(self, call)->draft;
    if (draft->init)
        ir_fail(self->ctx, call->span, "this block already has a T.init()");
    draft->init = tir_suite(self, *call->body, "its T.init() has ended");
    return VALUE_NOTHING;
}

const Builtin block_builtins[] = {
    {"T.block T.sblock", "name? no_realize?", block, IN_WITH},
    {"T.init", "", initializer, IN_WITH},
    {"T.axis.spatial T.axis.S", "dom binding dtype?", axis, IN_TIR, IR_AXIS_SPATIAL},
    {"T.axis.reduce T.axis.R", "dom binding dtype?", axis, IN_TIR, IR_AXIS_REDUCE},
    {"T.axis.scan", "dom binding dtype?", axis, IN_TIR, IR_AXIS_SCAN},
    {"T.axis.opaque", "dom binding dtype?", axis, IN_TIR, IR_AXIS_OPAQUE},
    {"T.axis.remap", "kinds bindings dtype?", remap, IN_TIR},
    {"T.where", "predicate", predicate, IN_TIR},
    {"T.reads", "*", regions, IN_TIR, false},
    {"T.writes", "*", regions, IN_TIR, true},
    {"T.block_attr T.sblock_attr", "attrs", attributes, IN_TIR},
    {0},
};
