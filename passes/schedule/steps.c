/* Gives every step one calling convention, and adds those that only look things up. */
#include "passes/schedule/steps.h"
#include "passes/schedule/bind.h"

#include <math.h>
#include <string.h>

#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/operands.h"
#include "passes/schedule/primitives.h"
#include "passes/schedule/sample.h"
#include "support/words.h"

static const IrVar *loop_at(IrList arguments, int i) { return ir_as_var(arguments.items[i]); }
static const char *text_at(IrList arguments, int i) {
    return ir_as_string(arguments.items[i])->text;
}
static IrList list_at(IrList arguments, int i) { return ir_as_array(arguments.items[i])->items; }
static const IrBuffer *buffer_at(IrList arguments, int i) {
    return ir_as_buffer(arguments.items[i]);
}

static const IrNode *done(Schedule *schedule, bool succeeded) {
    return succeeded ? ir_none(schedule->ctx) : NULL;
}
static const IrNode *loops(Schedule *schedule, IrList vars) {
    return vars.count ? ir_array(schedule->ctx, vars) : NULL;
}
static const IrNode *block(Schedule *schedule, const char *name) {
    return name ? ir_string(schedule->ctx, name) : NULL;
}

IrList schedule_named(const Schedule *schedule, IrKind kind, const char *name) {
    IrVector found = {0};
    IR_EACH (IrNode, node, ir_collect(schedule->ctx, &schedule->function->node, kind)) {
        const IrNode *named = kind == IR_FOR ? &ir_as_for(node)->var->node : node;
        if (strcmp(ir_name(named), name) == 0)
            ir_push(schedule->ctx, &found, named);
    }
    return ir_finish(found);
}

static const IrNode *look_up(Schedule *schedule, IrKind kind, IrList arguments) {
    IrList found = schedule_named(schedule, kind, text_at(arguments, 0));
    int64_t index = ir_int_or(arguments.items[1], 0);
    if (index >= 0 && index < found.count)
        return found.items[index];
    schedule_refuse(schedule, "%s has %d %s named '%s'", schedule->function->name, found.count,
                    kind == IR_FOR ? "loops" : "buffers", text_at(arguments, 0));
    return NULL;
}

static const IrNode *get_loop(Schedule *schedule, IrList arguments) {
    return look_up(schedule, IR_FOR, arguments);
}

static const IrNode *get_buffer(Schedule *schedule, IrList arguments) {
    return look_up(schedule, IR_BUFFER, arguments);
}

static const IrNode *get_block(Schedule *schedule, IrList arguments) {
    return schedule_need_block(schedule, text_at(arguments, 0)) ? arguments.items[0] : NULL;
}

static const IrNode *get_loops(Schedule *schedule, IrList arguments) {
    return get_block(schedule, arguments)
               ? ir_array(schedule->ctx, schedule_loops(schedule, text_at(arguments, 0)))
               : NULL;
}

static const IrNode *transform_layout(Schedule *schedule, IrList arguments) {
    if (ir_list_find(schedule->function->parameters, arguments.items[0]) < 0)
        return IR_NODE(schedule_transform_layout(schedule, buffer_at(arguments, 0),
                                                 ir_as_lambda(arguments.items[1])));
    schedule_refuse(schedule, "'%s' is a parameter, whose layout its callers choose",
                    ir_name(arguments.items[0]));
    return NULL;
}

static int64_t int_at(IrList arguments, int i) { return ir_int_or(arguments.items[i], 0); }

/* A buffer, its name, or as TVM's traces have it, ("read", index) or ("write", index). */
static const IrBuffer *operand(Schedule *schedule, const char *block, const IrNode *value) {
    IrList pair = ir_as_array(value) ? ir_as_array(value)->items : IR_EMPTY;
    if (pair.count == 2 && ir_as_string(pair.items[0]) && ir_as_int(pair.items[1]) &&
        words_contain("read write", text_at(pair, 0)))
        return schedule_need_operand(schedule, block, strcmp(text_at(pair, 0), "write") == 0,
                                     int_at(pair, 1));
    IrList named = ir_as_string(value)
                       ? schedule_named(schedule, IR_BUFFER, ir_as_string(value)->text)
                       : IR_LIST(schedule->ctx, value);
    if (named.count == 1 && ir_as_buffer(named.items[0]))
        return buffer_at(named, 0);
    schedule_refuse(schedule, "expected a buffer, the name of just one, or (\"read\", index)");
    return NULL;
}

static const IrNode *reindex(Schedule *schedule, IrList arguments) {
    const IrBuffer *buffer = operand(schedule, text_at(arguments, 0), arguments.items[1]);
    return buffer ? block(schedule, schedule_reindex(schedule, text_at(arguments, 0), buffer))
                  : NULL;
}

/* The buffer may also be its position among those that the block reads, or writes. */
static const IrNode *cache(Schedule *schedule, IrList arguments, bool is_write) {
    const char *name = text_at(arguments, 0), *scope = text_at(arguments, 2);
    const IrBuffer *buffer =
        ir_as_int(arguments.items[1])
            ? schedule_need_operand(schedule, name, is_write, int_at(arguments, 1))
            : operand(schedule, name, arguments.items[1]);
    if (!buffer)
        return NULL;
    return block(schedule, (is_write ? schedule_cache_write : schedule_cache_read)(schedule, name,
                                                                                   buffer, scope));
}

static const IrNode *tensorize(Schedule *schedule, IrList arguments) {
    const IrNode *target = arguments.items[0];
    return done(schedule, ir_as_var(target) || ir_as_string(target)
                              ? schedule_tensorize(schedule, target, text_at(arguments, 1))
                              : schedule_refuse(schedule, "expected a block or a loop"));
}

// clang-format off
#define STEP(name, result) static const IrNode *name(Schedule *s, IrList a) { return result; }
STEP(split, loops(s, schedule_split(s, loop_at(a, 0), list_at(a, 1))))
STEP(loop_partition, loops(s, schedule_loop_partition(s, loop_at(a, 0), list_at(a, 1))))
STEP(fuse, IR_NODE(schedule_fuse(s, a)))
STEP(reorder, done(s, schedule_reorder(s, a)))
STEP(parallel, done(s, schedule_parallel(s, loop_at(a, 0))))
STEP(vectorize, done(s, schedule_vectorize(s, loop_at(a, 0))))
STEP(vectorize_reduction, done(s, schedule_vectorize_reduction(s, loop_at(a, 0))))
STEP(unroll, done(s, schedule_unroll(s, loop_at(a, 0))))
STEP(compute_inline, done(s, schedule_compute_inline(s, text_at(a, 0))))
STEP(reverse_compute_inline, done(s, schedule_reverse_compute_inline(s, text_at(a, 0))))
STEP(compute_at, done(s, schedule_compute_at(s, text_at(a, 0), loop_at(a, 1))))
STEP(reverse_compute_at, done(s, schedule_reverse_compute_at(s, text_at(a, 0), loop_at(a, 1))))
STEP(cache_read, cache(s, a, false))
STEP(cache_write, cache(s, a, true))
STEP(decompose_reduction, block(s, schedule_decompose_reduction(s, text_at(a, 0), loop_at(a, 1))))
STEP(rfactor, block(s, schedule_rfactor(s, loop_at(a, 0), (int)ir_int_or(a.items[1], 0))))
STEP(bind, done(s, schedule_bind(s, loop_at(a, 0), text_at(a, 1))))
STEP(set_scope, done(s, schedule_set_scope(s, text_at(a, 0), int_at(a, 1), text_at(a, 2))))
STEP(storage_align, done(s, schedule_storage_align(s, text_at(a, 0), int_at(a, 1), int_at(a, 2), int_at(a, 3), int_at(a, 4))))
STEP(pad_einsum, done(s, schedule_pad_einsum(s, text_at(a, 0), list_at(a, 1))))
STEP(blockize, block(s, schedule_blockize(s, loop_at(a, 0))))
STEP(sample_categorical, schedule_sample_categorical(s, list_at(a, 0), int_at(a, 1)))
STEP(sample_perfect_tile,
     schedule_sample_perfect_tile(s, loop_at(a, 0), int_at(a, 1), int_at(a, 2), list_at(a, 3)))
STEP(sample_compute_location, schedule_sample_compute_location(s, text_at(a, 0), int_at(a, 1)))

#define LOOP {"loop", STEP_LOOP, false}
#define LOOPS {"loops", STEP_LOOPS, false}
#define BLOCK {"block", STEP_BLOCK, false}
#define BUFFER {"buffer", STEP_BUFFER, false}
#define OPERAND(alias) {"buffer", STEP_ANY, false, alias}
#define FACTORS {"factors", STEP_SIZES, false}
#define NAME {"name", STEP_TEXT, false}
#define SCOPE {"storage_scope", STEP_TEXT, false}
#define INDEX {"index", STEP_INTEGER, true}
#define INTEGER(name) {name, STEP_INTEGER, false}
#define DECISION {"decision", STEP_INTEGER, true}
const StepInfo schedule_step_table[] = {
    {"get_block", {NAME}, get_block, false},
    {"get_sblock", {NAME}, get_block, false},
    {"get_loops", {BLOCK}, get_loops, true},
    {"get_loop", {NAME, INDEX}, get_loop, false},
    {"get_buffer", {NAME, INDEX}, get_buffer, false},
    {"sample_categorical", {{"candidates", STEP_SIZES, false}, DECISION}, sample_categorical, false},
    {"sample_perfect_tile",
     {LOOP, INTEGER("n"), {"max_innermost_factor", STEP_INTEGER, true},
      {"decision", STEP_SIZES, true}},
     sample_perfect_tile, true},
    {"sample_compute_location", {BLOCK, DECISION}, sample_compute_location, false},
    {"split", {LOOP, FACTORS}, split, true},
    {"loop_partition", {LOOP, FACTORS}, loop_partition, true},
    {"fuse", {LOOPS}, fuse, false},
    {"reorder", {LOOPS}, reorder, false},
    {"parallel", {LOOP}, parallel, false},
    {"vectorize", {LOOP}, vectorize, false},
    {"vectorize_reduction", {LOOP}, vectorize_reduction, false},
    {"unroll", {LOOP}, unroll, false},
    {"compute_inline", {BLOCK}, compute_inline, false},
    {"reverse_compute_inline", {BLOCK}, reverse_compute_inline, false},
    {"compute_at", {BLOCK, LOOP}, compute_at, false},
    {"reverse_compute_at", {BLOCK, LOOP}, reverse_compute_at, false},
    {"cache_read", {BLOCK, OPERAND("read_buffer_index"), SCOPE}, cache_read, false},
    {"cache_write", {BLOCK, OPERAND("write_buffer_index"), SCOPE}, cache_write, false},
    {"decompose_reduction", {BLOCK, LOOP}, decompose_reduction, false},
    {"rfactor", {LOOP, {"factor_axis", STEP_INTEGER, false}}, rfactor, false},
    {"transform_layout", {BUFFER, {"index_map", STEP_INDEX_MAP, false}}, transform_layout, false},
    {"bind", {LOOP, {"thread_axis", STEP_TEXT, false}}, bind, false},
    {"set_scope", {BLOCK, INTEGER("buffer_index"), SCOPE}, set_scope, false},
    {"storage_align", {BLOCK, INTEGER("buffer_index"), INTEGER("axis"), INTEGER("factor"), INTEGER("offset")}, storage_align, false},
    {"reindex", {BLOCK, OPERAND(NULL)}, reindex, false},
    {"pad_einsum", {BLOCK, {"padding", STEP_SIZES, false}}, pad_einsum, false},
    {"blockize", {{"target", STEP_LOOP, false}}, blockize, false},
    {"tensorize", {{"block_or_loop", STEP_ANY, false}, {"tensor_intrin", STEP_TEXT, false}}, tensorize, false},
    {0},
};
// clang-format on

const StepInfo *schedule_find_step(const char *name) {
    for (const StepInfo *step = schedule_step_table; step->name; step++)
        if (strcmp(step->name, name) == 0)
            return step;
    return NULL;
}

/* Padding and partial results can make a temporary of any size. */
static bool check_sizes(Schedule *schedule, const IrPrimFunc *before) {
    const double largest_bytes = 0x1p48;
    IrContext *ctx = schedule->ctx;
    IR_EACH (IrBuffer, buffer, ir_collect(ctx, schedule->function->body, IR_BUFFER)) {
        double bytes = dtype_bytes(buffer->dtype);
        IR_EACH (IrNode, extent, buffer->shape)
            bytes *= fmax(1, (double)ir_int_or(extent, 1));
        if (bytes > largest_bytes && !ir_contains(ctx, &before->node, &buffer->node))
            return schedule_refuse(schedule, "'%s' would take %.3g bytes", buffer->name, bytes);
    }
    return true;
}

const IrNode *schedule_apply_step(Schedule *schedule, const StepInfo *step, IrList arguments) {
    Schedule before = *schedule;
    const IrNode *result = step->apply(schedule, arguments);
    if (!result || schedule->function == before.function)
        return result;
    /* A function that came with threads of its own making may never have passed their check. */
    if (check_sizes(schedule, before.function) &&
        (schedule_check_threads(schedule) || !schedule_check_threads(&before)))
        return result;
    schedule->function = before.function;
    schedule->steps = before.steps;
    return NULL;
}
