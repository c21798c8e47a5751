/* Gives every step one calling convention, with the parameters of TVM's. */
#include "passes/schedule/steps.h"

#include <math.h>
#include <string.h>

#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/annotate.h"
#include "passes/schedule/bind.h"
#include "passes/schedule/lookup.h"
#include "passes/schedule/operands.h"
#include "passes/schedule/primitives.h"
#include "passes/schedule/sample.h"
#include "support/words.h"

static const IrVar *loop_at(IrList arguments, int i) { return ir_as_var(arguments.items[i]); }
static const IrLambda *map_at(IrList arguments, int i) { return ir_as_lambda(arguments.items[i]); }
static int64_t int_at(IrList arguments, int i) { return ir_int_or(arguments.items[i], 0); }
static bool is_off(IrList arguments, int i) { return ir_is_int(arguments.items[i], 0); }
static bool is_given(IrList arguments, int i) { return arguments.items[i]->kind != IR_NONE; }
static const char *text_at(IrList arguments, int i) {
    return ir_as_string(arguments.items[i])->text;
}
static IrList list_at(IrList arguments, int i) {
    return ir_as_array(arguments.items[i]) ? ir_as_array(arguments.items[i])->items : IR_EMPTY;
}

static const IrNode *done(Schedule *schedule, bool succeeded) {
    return succeeded ? ir_none(schedule->ctx) : NULL;
}
static const IrNode *several(Schedule *schedule, IrList results) {
    return results.count ? ir_array(schedule->ctx, results) : NULL;
}
static const IrNode *block(Schedule *schedule, const char *name) {
    return name ? ir_string(schedule->ctx, name) : NULL;
}

static const IrNode *look_up(Schedule *schedule, IrKind kind, IrList arguments) {
    IrList found = schedule_named(schedule, kind, text_at(arguments, 0));
    int64_t index = int_at(arguments, 1);
    if (index >= 0 && index < found.count)
        return found.items[index];
    return done(schedule,
                schedule_refuse(schedule, "%s has %d %s named '%s'", schedule->function->name,
                                found.count, kind == IR_FOR ? "loops" : "buffers",
                                text_at(arguments, 0)));
}

static const IrNode *get_block(Schedule *schedule, IrList arguments) {
    return schedule_need_target(schedule, arguments.items[0]) ? arguments.items[0] : NULL;
}

static const IrNode *get_loops(Schedule *schedule, IrList arguments) {
    return get_block(schedule, arguments)
               ? ir_array(schedule->ctx, schedule_loops(schedule, text_at(arguments, 0)))
               : NULL;
}

static const IrNode *blocks_within(Schedule *schedule, const IrNode *target,
                                   IrList (*find)(const Schedule *, const IrNode *)) {
    const IrNode *statement = schedule_need_target(schedule, target);
    if (ir_as_block(statement) && !schedule_is_root(schedule, target))
        statement = ir_as_block(statement)->body;
    return statement ? ir_array(schedule->ctx, find(schedule, statement)) : NULL;
}

static const IrNode *blocks_beside(Schedule *schedule, const char *name,
                                   IrList (*find)(const Schedule *, const IrBlock *)) {
    const IrBlock *found = schedule_need_block(schedule, name);
    return found ? ir_array(schedule->ctx, find(schedule, found)) : NULL;
}

/* A buffer, its name, or ("read", index) or ("write", index) among those of `block`. */
static const IrBuffer *operand(Schedule *schedule, const IrNode *block, const IrNode *value) {
    IrList pair = ir_as_array(value) ? ir_as_array(value)->items : IR_EMPTY;
    if (pair.count == 2 && ir_as_string(pair.items[0]) && ir_as_int(pair.items[1]) &&
        words_contain("read write", text_at(pair, 0)) && ir_as_string(block))
        return schedule_need_operand(schedule, ir_as_string(block)->text,
                                     strcmp(text_at(pair, 0), "write") == 0, int_at(pair, 1));
    IrList named = ir_as_string(value)
                       ? schedule_named(schedule, IR_BUFFER, ir_as_string(value)->text)
                       : IR_LIST(schedule->ctx, value);
    if (named.count == 1 && ir_as_buffer(named.items[0]))
        return ir_as_buffer(named.items[0]);
    schedule_refuse(schedule, "expected a buffer, the name of just one, or (\"read\", index)");
    return NULL;
}

/* The buffer that follows the block at `at`. It may also be a position among those that the block
 * reads, or writes. */
static const IrBuffer *operand_at(Schedule *schedule, IrList arguments, int at, bool is_write) {
    return ir_as_int(arguments.items[at + 1])
               ? schedule_need_operand(schedule, text_at(arguments, at), is_write,
                                       int_at(arguments, at + 1))
               : operand(schedule, arguments.items[at], arguments.items[at + 1]);
}

/* The block may be left out, since a buffer can be named alone. The arguments that were given by
 * position then stand one place early. */
static IrList with_block_first(IrContext *ctx, IrList arguments) {
    if (!is_given(arguments, 1))
        return ir_list_with(ctx, arguments, 1, arguments.items[0]);
    if (!map_at(arguments, 1))
        return arguments;
    return IR_LIST(ctx, ir_none(ctx), arguments.items[0], arguments.items[1],
                   arguments.items[is_given(arguments, 2) ? 2 : 3]);
}

static const IrNode *transform_layout(Schedule *schedule, IrList arguments) {
    arguments = with_block_first(schedule->ctx, arguments);
    const IrBuffer *buffer = operand(schedule, arguments.items[0], arguments.items[1]);
    if (!buffer)
        return NULL;
    if (!map_at(arguments, 2))
        return done(schedule, schedule_refuse(schedule, "expected a lambda as the index_map"));
    if (ir_list_find(schedule->function->parameters, &buffer->node) >= 0)
        return done(schedule, schedule_refuse(
                                  schedule, "'%s' is a parameter, whose layout its callers choose",
                                  buffer->name));
    return IR_NODE(is_given(arguments, 3)
                       ? schedule_transform_padded_layout(schedule, buffer, map_at(arguments, 2),
                                                          arguments.items[3])
                       : schedule_transform_layout(schedule, buffer, map_at(arguments, 2)));
}

static const IrNode *reindex(Schedule *schedule, IrList arguments) {
    const IrBuffer *buffer = operand(schedule, arguments.items[0], arguments.items[1]);
    return buffer ? block(schedule, schedule_reindex(schedule, text_at(arguments, 0), buffer))
                  : NULL;
}

static const IrNode *reindex_cache(Schedule *schedule, IrList arguments, bool is_write) {
    const IrBuffer *buffer = operand_at(schedule, arguments, 0, is_write);
    return buffer ? block(schedule,
                          schedule_reindex_cache(schedule, text_at(arguments, 0), buffer,
                                                 text_at(arguments, 2), map_at(arguments, 3)))
                  : NULL;
}

static const IrNode *cache(Schedule *schedule, IrList arguments, bool is_write) {
    const IrBuffer *buffer = operand_at(schedule, arguments, 0, is_write);
    return buffer ? block(schedule, (is_write ? schedule_cache_write : schedule_cache_read)(
                                        schedule, text_at(arguments, 0), buffer,
                                        text_at(arguments, 2), list_at(arguments, 3)))
                  : NULL;
}

static const IrNode *cache_inplace(Schedule *schedule, IrList arguments) {
    const IrBuffer *buffer = operand_at(schedule, arguments, 0, false);
    return buffer ? several(schedule, schedule_cache_inplace(schedule, text_at(arguments, 0),
                                                             buffer, text_at(arguments, 2)))
                  : NULL;
}

static const IrNode *cache_at(Schedule *schedule, IrList arguments, bool is_write) {
    const IrBuffer *buffer = operand_at(schedule, arguments, 1, is_write);
    return buffer ? block(schedule, (is_write ? schedule_write_at : schedule_read_at)(
                                        schedule, loop_at(arguments, 0), text_at(arguments, 1),
                                        buffer, text_at(arguments, 3)))
                  : NULL;
}

static const IrNode *move_block(Schedule *schedule, IrList arguments, bool is_consumer) {
    const char *name = text_at(arguments, 0);
    if (ir_is_int(arguments.items[1], SCHEDULE_IN_PLACE))
        return done(schedule, schedule_need_block(schedule, name));
    if (ir_is_int(arguments.items[1], SCHEDULE_INLINED))
        return done(schedule, (is_consumer ? schedule_reverse_compute_inline
                                           : schedule_compute_inline)(schedule, name));
    SchedulePlacement placement = {int_at(arguments, 2),
                                   ir_int_or(arguments.items[3], SCHEDULE_LATEST)};
    return done(schedule, (is_consumer ? schedule_reverse_compute_at : schedule_compute_at)(
                              schedule, name, loop_at(arguments, 1), placement));
}

/* preserve_unit_iters=False takes the new loops that run once out of the indices. */
static const IrNode *new_loops(Schedule *schedule, const IrNode *result, bool forgets_unit_loops) {
    if (result && forgets_unit_loops)
        schedule_forget_unit_loops(schedule, ir_as_array(result) ? ir_as_array(result)->items
                                                                 : IR_LIST(schedule->ctx, result));
    return result;
}

static const IrNode *blockize(Schedule *schedule, IrList arguments) {
    const IrNode *outer = block(
        schedule, loop_at(arguments, 0) ? schedule_blockize(schedule, loop_at(arguments, 0))
                                        : schedule_group_blocks(schedule, list_at(arguments, 0)));
    if (outer && is_off(arguments, 1))
        schedule_forget_unit_loops(schedule, schedule_loops(schedule, ir_as_string(outer)->text));
    return outer;
}

static const IrNode *annotate(Schedule *schedule, IrList arguments) {
    const IrNode *value = arguments.items[2];
    if (value->kind == IR_NONE || ir_contains_kind(schedule->ctx, value, IR_VAR) ||
        ir_contains_kind(schedule->ctx, value, IR_BUFFER))
        return done(schedule, schedule_refuse(
                                  schedule, "expected a number, a string, a list or a dictionary"));
    return done(schedule, schedule_annotate(schedule, arguments.items[0], text_at(arguments, 1),
                                            schedule_narrow_literals(schedule->ctx, value)));
}

/* The weights may be left out, so a second argument that is an integer is the decision. */
static const IrNode *sample_categorical(Schedule *schedule, IrList arguments) {
    return schedule_sample_categorical(schedule, list_at(arguments, 0), list_at(arguments, 1),
                                       arguments.items[is_given(arguments, 2) ? 2 : 1]);
}

static const IrNode *declare_region(Schedule *schedule, IrList arguments) {
    (void)arguments;
    return done(schedule, schedule_refuse(schedule, "irc finds what a block touches from its "
                                                    "loads and stores, and trusts no declaration"));
}

// clang-format off
#define STEP(name, result) static const IrNode *name(Schedule *s, IrList a) { return result; }
STEP(get_loop, look_up(s, IR_FOR, a))
STEP(get_buffer, look_up(s, IR_BUFFER, a))
STEP(get_child_blocks, blocks_within(s, a.items[0], schedule_child_blocks))
STEP(get_output_blocks, blocks_within(s, a.items[0], schedule_output_blocks))
STEP(get_producers, blocks_beside(s, text_at(a, 0), schedule_producers))
STEP(get_consumers, blocks_beside(s, text_at(a, 0), schedule_consumers))
STEP(sample_perfect_tile, schedule_sample_tile(s, loop_at(a, 0), (ScheduleTiling){int_at(a, 1), int_at(a, 2), 0, 1}, list_at(a, 3)))
STEP(sample_partitioned_tile, schedule_sample_tile(s, loop_at(a, 0), (ScheduleTiling){int_at(a, 1), 0, int_at(a, 2), ir_int_or(a.items[3], 1)}, list_at(a, 4)))
STEP(sample_compute_location, schedule_sample_compute_location(s, text_at(a, 0), int_at(a, 1)))
STEP(split, new_loops(s, several(s, schedule_split(s, loop_at(a, 0), list_at(a, 1), !int_at(a, 3))), is_off(a, 2)))
STEP(loop_partition, new_loops(s, several(s, schedule_loop_partition(s, loop_at(a, 0), list_at(a, 1))), is_off(a, 2)))
STEP(fuse, new_loops(s, IR_NODE(schedule_fuse(s, list_at(a, 0))), is_off(a, 1)))
STEP(merge, IR_NODE(schedule_merge(s, list_at(a, 0))))
STEP(reorder, done(s, schedule_reorder(s, list_at(a, 0))))
STEP(reorder_block_iter_var, done(s, schedule_reorder_axes(s, text_at(a, 0), list_at(a, 1))))
STEP(add_unit_loop, IR_NODE(schedule_add_unit_loop(s, a.items[0])))
STEP(parallel, done(s, schedule_parallel(s, loop_at(a, 0))))
STEP(vectorize, done(s, schedule_vectorize(s, loop_at(a, 0))))
STEP(vectorize_reduction, done(s, schedule_vectorize_reduction(s, loop_at(a, 0))))
STEP(unroll, done(s, schedule_unroll(s, loop_at(a, 0))))
STEP(bind, done(s, schedule_bind(s, loop_at(a, 0), text_at(a, 1))))
STEP(compute_inline, done(s, schedule_compute_inline(s, text_at(a, 0))))
STEP(reverse_compute_inline, done(s, schedule_reverse_compute_inline(s, text_at(a, 0))))
STEP(compute_at, move_block(s, a, false))
STEP(reverse_compute_at, move_block(s, a, true))
STEP(fuse_reduction_epilogue, done(s, schedule_fuse_epilogue(s, text_at(a, 0), text_at(a, 1))))
STEP(cache_read, cache(s, a, false))
STEP(cache_write, cache(s, a, true))
STEP(reindex_cache_read, reindex_cache(s, a, false))
STEP(reindex_cache_write, reindex_cache(s, a, true))
STEP(read_at, cache_at(s, a, false))
STEP(write_at, cache_at(s, a, true))
STEP(cache_index, schedule_cache_index(s, text_at(a, 0), text_at(a, 1), int_at(a, 2)))
STEP(decompose_reduction, block(s, schedule_decompose_reduction(s, text_at(a, 0), loop_at(a, 1))))
STEP(decompose_padding, block(s, schedule_decompose_padding(s, text_at(a, 0), loop_at(a, 1))))
STEP(can_decompose_padding, ir_bool(s->ctx, decompose_padding((Schedule[]){*s}, a)))
STEP(rfactor, block(s, schedule_rfactor(s, loop_at(a, 0), (int)int_at(a, 1))))
STEP(transform_block_layout, done(s, schedule_transform_block_layout(s, text_at(a, 0), map_at(a, 1))))
STEP(rolling_buffer, done(s, schedule_rolling_buffer(s, text_at(a, 0), int_at(a, 1))))
STEP(set_scope, done(s, schedule_set_scope(s, text_at(a, 0), int_at(a, 1), text_at(a, 2))))
STEP(unsafe_set_dtype, done(s, schedule_set_dtype(s, text_at(a, 0), int_at(a, 1), text_at(a, 2))))
STEP(storage_align, done(s, schedule_storage_align(s, text_at(a, 0), int_at(a, 1), int_at(a, 2), int_at(a, 3), int_at(a, 4))))
STEP(pad_einsum, done(s, schedule_pad_einsum(s, text_at(a, 0), list_at(a, 1))))
STEP(tensorize, done(s, schedule_tensorize(s, a.items[0], text_at(a, 1))))
STEP(unannotate, done(s, schedule_annotate(s, a.items[0], text_at(a, 1), NULL)))
STEP(enter_postproc, ((void)a, done(s, true)))

#define NEEDED(name, kind) {name, STEP_##kind, false}
#define OPTION(name, kind) {name, STEP_##kind, true}
#define LOOP NEEDED("loop", LOOP)
#define BLOCK NEEDED("block", BLOCK)
#define TARGET NEEDED("block_or_loop", TARGET)
#define OPERAND(alias) {"buffer", STEP_ANY, false, alias}
#define READ OPERAND("read_buffer_index")
#define WRITTEN OPERAND("write_buffer_index")
#define BUFFER_INDEX NEEDED("buffer_index", INTEGER)
#define FACTORS NEEDED("factors", SIZES)
#define SCOPE NEEDED("storage_scope", TEXT)
#define INDEX OPTION("index", INTEGER)
#define INDEX_MAP NEEDED("index_map", INDEX_MAP)
#define UNIT_ITERS OPTION("preserve_unit_iters", FLAG)
#define PLACEMENT BLOCK, NEEDED("loop", LOCATION), OPTION("preserve_unit_loops", FLAG), INDEX
#define ROW(name, ...) {#name, name, {__VA_ARGS__}}
const StepInfo schedule_step_table[] = {
    ROW(get_block, NEEDED("name", BLOCK), OPTION("func_name", TEXT)),
    {"get_sblock", get_block, {NEEDED("name", BLOCK), OPTION("func_name", TEXT)}},
    ROW(get_loops, BLOCK),
    ROW(get_loop, NEEDED("name", TEXT), INDEX),
    ROW(get_buffer, NEEDED("name", TEXT), INDEX),
    ROW(get_child_blocks, TARGET),
    ROW(get_producers, BLOCK),
    ROW(get_consumers, BLOCK),
    ROW(get_output_blocks, {"scope_block", STEP_BLOCK, false, "block"}),
    ROW(sample_categorical, NEEDED("candidates", VALUES), OPTION("probs", ANY), OPTION("decision", INTEGER)),
    ROW(sample_perfect_tile, LOOP, NEEDED("n", INTEGER), OPTION("max_innermost_factor", INTEGER), OPTION("decision", SIZES)),
    ROW(sample_partitioned_tile, LOOP, NEEDED("n", INTEGER), OPTION("partition_pos", INTEGER), OPTION("innerpart_factor", INTEGER), OPTION("decision", SIZES)),
    ROW(sample_compute_location, BLOCK, OPTION("decision", INTEGER)),
    ROW(split, LOOP, FACTORS, UNIT_ITERS, OPTION("disable_predication", FLAG)),
    ROW(loop_partition, LOOP, FACTORS, UNIT_ITERS),
    ROW(fuse, NEEDED("loops", LOOPS), UNIT_ITERS),
    ROW(merge, NEEDED("loops", LOOPS)),
    ROW(reorder, NEEDED("loops", LOOPS)),
    ROW(reorder_block_iter_var, BLOCK, NEEDED("new_order", SIZES)),
    ROW(add_unit_loop, TARGET),
    ROW(parallel, LOOP),
    ROW(vectorize, LOOP),
    ROW(vectorize_reduction, LOOP),
    ROW(unroll, LOOP),
    ROW(bind, LOOP, NEEDED("thread_axis", TEXT)),
    ROW(compute_inline, BLOCK),
    ROW(reverse_compute_inline, BLOCK),
    ROW(compute_at, PLACEMENT),
    ROW(reverse_compute_at, PLACEMENT),
    ROW(fuse_reduction_epilogue, NEEDED("reduction_block", BLOCK), NEEDED("epilogue_block", BLOCK)),
    ROW(cache_read, BLOCK, READ, SCOPE, OPTION("consumer_blocks", BLOCKS)),
    ROW(cache_write, BLOCK, WRITTEN, SCOPE, OPTION("consumer_blocks", BLOCKS)),
    ROW(reindex_cache_read, BLOCK, READ, SCOPE, INDEX_MAP),
    ROW(reindex_cache_write, BLOCK, WRITTEN, SCOPE, INDEX_MAP),
    ROW(cache_inplace, BLOCK, READ, SCOPE),
    ROW(cache_index, BLOCK, SCOPE, OPTION("cse_thresh", INTEGER)),
    ROW(read_at, LOOP, BLOCK, READ, SCOPE),
    ROW(write_at, LOOP, BLOCK, WRITTEN, SCOPE),
    ROW(reindex, BLOCK, OPERAND(NULL)),
    ROW(decompose_reduction, BLOCK, LOOP),
    ROW(decompose_padding, BLOCK, LOOP),
    ROW(can_decompose_padding, BLOCK, LOOP),
    ROW(rfactor, LOOP, NEEDED("factor_axis", INTEGER)),
    ROW(transform_layout, OPTION("block", ANY), OPTION("buffer", ANY), OPTION("index_map", ANY), OPTION("pad_value", ANY), OPTION("assume_injective_transform", FLAG)),
    ROW(transform_block_layout, BLOCK, INDEX_MAP),
    ROW(rolling_buffer, BLOCK, NEEDED("write_buffer_index", INTEGER)),
    ROW(set_scope, BLOCK, BUFFER_INDEX, SCOPE),
    ROW(unsafe_set_dtype, BLOCK, BUFFER_INDEX, NEEDED("dtype", TEXT)),
    ROW(storage_align, BLOCK, BUFFER_INDEX, NEEDED("axis", INTEGER), NEEDED("factor", INTEGER), NEEDED("offset", INTEGER)),
    ROW(pad_einsum, BLOCK, NEEDED("padding", SIZES)),
    ROW(blockize, NEEDED("target", LOOP_OR_BLOCKS), UNIT_ITERS),
    ROW(tensorize, TARGET, NEEDED("tensor_intrin", TEXT), UNIT_ITERS),
    ROW(annotate, TARGET, NEEDED("ann_key", TEXT), NEEDED("ann_val", ANY)),
    ROW(unannotate, TARGET, NEEDED("ann_key", TEXT)),
    ROW(enter_postproc, {0}),
    {"annotate_buffer_access", declare_region, {BLOCK, BUFFER_INDEX, NEEDED("buf_type", TEXT), NEEDED("gen_new_ranges", ANY)}},
    {"unsafe_hide_buffer_access", declare_region, {BLOCK, NEEDED("buf_type", TEXT), NEEDED("buf_index_array", SIZES)}},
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
    IrContext *ctx = schedule->ctx;
    Schedule before = *schedule;
    while (step->parameters[arguments.count].name)
        arguments = ir_list_append(ctx, arguments, ir_none(ctx));
    const IrNode *result = step->apply(schedule, arguments);
    if (result && schedule->function == before.function)
        return result;
    /* A function that came with threads of its own making may never have passed their check. */
    if (!result || !check_sizes(schedule, before.function) ||
        !schedule_check_intrinsics(schedule) ||
        (!schedule_check_threads(schedule) && schedule_check_threads(&before))) {
        schedule->function = before.function;
        schedule->doubts = before.doubts;
        return NULL;
    }
    VECTOR_PUSH(ctx->arena, &schedule->steps,
                (ScheduleStep){step->name, arguments, result, schedule->function});
    return result;
}
