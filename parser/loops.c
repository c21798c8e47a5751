/* Loops and threads. Each function opens its loops in the current suite, and gives the variables.
 */
#include "parser/builtin.h"

static Value open_loop(Translator *self, const char *name, const IrRange *range, IrFor loop) {
    IrContext *ctx = self->ctx;
    loop.node = (IrNode){.kind = IR_FOR, .span = ctx->span};
    loop.min = range->min;
    loop.extent = range->extent;
    loop.var = ir_scalar_var(ctx, name, ir_dtype(range->min));
    map_put(ctx->arena, &self->tir.loops, loop.var, range);
    tir_add(self, arena_copy(ctx->arena, &loop, sizeof loop));
    return VALUE_DEFINED(loop.var);
}

/* A loop with a step counts from zero, and its name stands for `start + count * step`. */
static Value open_stepped_loop(Translator *self, const char *name, const IrRange *range, Value step,
                               IrFor loop) {
    IrContext *ctx = self->ctx;
    DType dtype = ir_dtype(range->min);
    const IrNode *start = range->min, *distance = range->extent;
    const IrNode *stride = ir_cast(ctx, dtype, convert_dimension(self, step));
    if (ir_is_int(stride, 0))
        ir_fail(ctx, step.span, "the step of a loop cannot be zero");
    if (!ir_is_pure(start))
        start = tir_let(self, "start", start);
    if (!ir_is_pure(stride))
        stride = tir_let(self, "step", stride);
    const IrNode *count = ir_int_or(stride, 1) > 0 ? ir_ceil_div(ctx, distance, stride)
                                                   : ir_ceil_div(ctx, ir_mul_int(ctx, distance, -1),
                                                                 ir_mul_int(ctx, stride, -1));
    Value counter = open_loop(self, name, ir_range(ctx, ir_int(ctx, dtype, 0), count), loop);
    return VALUE_DEFINED(ir_add(ctx, ir_mul(ctx, counter.node, stride), start));
}

/* A bound loop takes its thread third and its step last; the others a step and `unroll`. */
enum { START, STOP, THIRD, ANNOTATIONS, LAST };

static Value loop(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    const Value *given = call->arguments;
    Value start = given[START], stop = given[STOP], step = given[THIRD];
    IrFor draft = {.loop_kind = call->variant};
    if (draft.loop_kind == IR_LOOP_THREAD_BINDING) {
        Value thread = given[THIRD];
        if (stop.kind == VALUE_STRING && !value_is_given(thread))
            thread = stop, stop = VALUE_NOTHING;
        draft.thread = value_string(ctx, thread);
        step = given[LAST];
    } else if (value_flag(ctx, given[LAST], false)) {
        draft.loop_kind = IR_LOOP_UNROLLED;
    }
    draft.attributes = convert_entries(self, IR_EMPTY, given[ANNOTATIONS]);
    const IrRange *range = value_is_given(stop) ? convert_range(self, start, stop)
                                                : convert_range(self, VALUE_NOTHING, start);
    const char *name = call_target_name(call, "i");
    if (value_is_given(step) && !ir_is_int(convert_dimension(self, step), 1))
        return open_stepped_loop(self, name, range, step, draft);
    return open_loop(self, name, range, draft);
}

static Value grid(Translator *self, const Call *call) {
    ValueList vars = {0};
    VECTOR_EACH (const Value, extent, call->rest) {
        bool is_pair = extent->kind == VALUE_LIST && extent->items.count == 2;
        const IrRange *range =
            is_pair ? convert_range(self, extent->items.items[0], extent->items.items[1])
                    : convert_range(self, VALUE_NOTHING, *extent);
        const char *name = call_target_name_at(call, vars.count, call->rest.count, "i");
        VECTOR_PUSH(self->ctx->arena, &vars, open_loop(self, name, range, (IrFor){0}));
    }
    return vars.count == 1 ? vars.items[0] : value_of_list(self->ctx, call->span, vars);
}

static Value declare_thread(Translator *self, const Call *call) {
    const char *tag = value_string(self->ctx, call->arguments[0]);
    return (Value){.kind = VALUE_THREAD, .text = tag};
}

/* Each launch of a declared thread has a variable of its own, which takes over the name. */
static Value launch_thread(Translator *self, const Call *call) {
    Value thread = call->arguments[0];
    const Syntax *first = call->syntax->items.items[0];
    bool is_declared = thread.kind == VALUE_THREAD && first->kind == SYNTAX_NAME;
    const char *tag = is_declared ? thread.text : value_string(self->ctx, thread);
    Value var = open_loop(self, call_target_name(call, is_declared ? first->text : "thread"),
                          convert_range(self, VALUE_NOTHING, call->arguments[1]),
                          (IrFor){.loop_kind = IR_LOOP_LAUNCH_THREAD, .thread = tag});
    var.kind = VALUE_THREAD;
    var.text = tag;
    if (is_declared)
        names_bind(self, first->text, var);
    return var;
}

#define BOUNDS "start stop? step? annotations? unroll?"

const Builtin loop_builtins[] = {
    {"range T.serial", BOUNDS, loop, IN_FOR, IR_LOOP_SERIAL},
    {"T.parallel", BOUNDS, loop, IN_FOR, IR_LOOP_PARALLEL},
    {"T.vectorized", BOUNDS, loop, IN_FOR, IR_LOOP_VECTORIZED},
    {"T.unroll", BOUNDS, loop, IN_FOR, IR_LOOP_UNROLLED},
    {"T.thread_binding", "start stop? thread? annotations? step?", loop, IN_FOR,
     IR_LOOP_THREAD_BINDING},
    {"T.grid", "*", grid, IN_FOR},
    {"T.env_thread", "thread_tag dtype?", declare_thread, IN_TIR},
    {"T.launch_thread", "thread extent", launch_thread, IN_TIR},
    {0},
};
