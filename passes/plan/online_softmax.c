#include "passes/plan/online_softmax.h"

#include <math.h>

#include "ir/traversal/walk.h"

/* A running sum of more blocks than this is float64, so that its error does not grow with the keys.
 */
enum { FEW_BLOCKS = 32 };

typedef struct {
    IrContext *ctx;
    Arith *arith;
    QueryBlock queries;
    Stages before, steps, after;
    const IrAxis *block, *key; /* `block` is NULL if the keys are a single one. */
    const IrNode *key_count;
    /* Loads, in terms of the rows: the peak so far, the factor that scales the earlier blocks' sums
     * to it, and the factor that the finished sums need, which may be NULL. */
    const IrNode *peak, *rescaling, *correction;
} Builder;

/* Appends a stage that has a new buffer, and returns the load of its element. */
static const IrNode *add(Builder *builder, Stages *stages, Stage stage) {
    IrContext *ctx = builder->ctx;
    Pipeline *pipeline = &builder->queries.pipeline;
    pipeline->temporaries = ir_list_append(ctx, pipeline->temporaries, &stage.output->node);
    VECTOR_PUSH(ctx->arena, stages, stage);
    return stage_result(ctx, &stage);
}

/* `list`, which has an item for each of `axes`, with those of the rows last if vectors run along
 * them. */
static IrList in_lane_order(const Builder *builder, IrList list, IrList axes) {
    IR_EACH (IrNode, row,
             builder->queries.has_queries_in_lanes ? builder->queries.rows : IR_EMPTY) {
        int position = ir_list_find(axes, row);
        if (position >= 0) {
            list = axes_move_last(builder->ctx, list, position);
            axes = axes_move_last(builder->ctx, axes, position);
        }
    }
    return list;
}

/* Cuts the keys into blocks. A single block keeps a key even if all are hidden, to give their NaN.
 */
static void restrict_keys(Builder *builder) {
    IrContext *ctx = builder->ctx;
    QueryBlock *queries = &builder->queries;
    const IrNode *all = builder->key_count, *position;
    if (ir_int_or(all, INT64_MAX) <= queries->block_keys) {
        queries->block_keys = ir_int_or(all, 0);
        builder->key =
            axis_create(builder->arith, "key",
                        ir_min(ctx, ir_binary_int(ctx, IR_MAX, queries->visible.end, 1), all));
        position = axis_var(builder->key);
    } else {
        const IrNode *count = ir_binary_int(
            ctx, IR_MAX, ir_sub(ctx, queries->visible.end, queries->visible.begin), 0);
        Pieces pieces = axis_cut(builder->arith, count, queries->block_keys, "key_block", "key");
        builder->block = pieces.outer;
        builder->key = pieces.inner;
        position = ir_add(ctx, queries->visible.begin, pieces.position);
    }
    pipeline_restrict(ctx, &queries->pipeline, queries->softmax.keys, position, builder->key,
                      queries->block_keys);
}

/* Stores a term's elements in the order of its lanes. */
static void reorder_term(Builder *builder, Stage *term) {
    IrContext *ctx = builder->ctx;
    IrVector axes = {0};
    IR_EACH (IrNode, index, term->indices)
        ir_push(ctx, &axes, IR_NODE(axes_find(term->spatial, index)));
    const IrBuffer *whole = term->output;
    Storage storage = storage_of(ctx, whole);
    storage.indices = in_lane_order(builder, storage.indices, ir_finish(axes));
    storage.buffer = ir_buffer(ctx, whole->name, whole->dtype,
                               in_lane_order(builder, whole->shape, ir_finish(axes)), NULL);
    term->spatial = in_lane_order(builder, term->spatial, term->spatial);
    pipeline_relocate(ctx, &builder->queries.pipeline, storage);
}

/* A copy of `load`, which varies with the queries, that runs along them. It is transposed from a
 * copy of literal size, which whole vectors cover. */
static const IrNode *copy_to_lanes(Builder *builder, const IrLoad *load, IrList axes) {
    IrContext *ctx = builder->ctx;
    const IrNode *value = &load->node, *key = axis_var(builder->key);
    const IrAxis *whole = axis_fixed(builder->arith, "key", builder->queries.block_keys);
    axes = operand_order_axes(ctx, load, axes_used_by(ctx, value, axes));
    int position = ir_list_find(axes, &builder->key->node);
    Stages *stages = position < 0 ? &builder->before : &builder->steps;
    if (position >= 0) {
        value = ir_if_then_else(ctx, ir_lt(ctx, key, builder->key->extent), value,
                                ir_int(ctx, ir_dtype(value), 0));
        value = arith_simplify(builder->arith, ir_substitute(ctx, value, key, axis_var(whole)));
        axes = ir_list_with(ctx, axes, position, &whole->node);
    }
    if (!pipeline_is_temporary(&builder->queries.pipeline, load->buffer))
        value = add(builder, stages, stage_of(ctx, "gathered", value, axes));
    value = add(builder, stages,
                stage_of(ctx, "transposed", value, in_lane_order(builder, axes, axes)));
    return ir_substitute(ctx, value, axis_var(whole), key);
}

static void copy_operands_to_lanes(Builder *builder, Stage *scores) {
    IrContext *ctx = builder->ctx;
    const IrAxis *query = axes_last(builder->queries.rows);
    IR_EACH (IrLoad, load, operand_sure_loads(ctx, stage_formulas(ctx, scores)))
        if (ir_contains(ctx, &load->node, axis_var(query)))
            stage_substitute(ctx, scores, IR_LIST(ctx, &load->node),
                             IR_LIST(ctx, copy_to_lanes(builder, load, stage_axes(ctx, scores))));
}

/* A peak of -inf would make the weights NaN, though a later block may still raise it. */
static const IrNode *finite(IrContext *ctx, const IrNode *peak) {
    return ir_max(ctx, ir_lowest(ctx, ir_dtype(peak)), peak);
}

/* The element of a running total, as `step` stores it, after that many blocks. */
static const IrNode *after_blocks(IrContext *ctx, const Stage *step, const IrNode *count) {
    return ir_load(ctx, step->output,
                   ir_list_with(ctx, step->indices, 0, ir_binary_int(ctx, IR_FLOOR_MOD, count, 2)));
}

/* Makes `step` add its block to a running total of `dtype`, and appends the stage that starts that.
 */
static void carry(Builder *builder, Stage *step, DType dtype) {
    IrContext *ctx = builder->ctx;
    const IrNode *block = axis_var(builder->block), *two = ir_int64(ctx, 2);
    Stage start = stage_of(ctx, step->name, ir_cast(ctx, dtype, step->init), step->spatial);
    start.output =
        ir_buffer(ctx, step->name, dtype, ir_list_insert(ctx, start.output->shape, 0, two), NULL);
    start.indices = ir_list_insert(ctx, start.indices, 0, builder->block->min);
    start.name = "start";
    add(builder, &builder->before, start);
    const IrNode *old = after_blocks(ctx, &start, block), *total = ir_cast(ctx, dtype, step->total);
    step->finish =
        step->reduction.combiner == IR_MAX
            ? ir_combine(ctx, step->reduction, old, total)
            : ir_add(ctx, ir_mul(ctx, old, ir_cast(ctx, dtype, builder->rescaling)), total);
    step->output = start.output;
    step->indices = ir_as_load(after_blocks(ctx, &start, ir_add_int(ctx, block, 1)))->indices;
    VECTOR_PUSH(ctx->arena, &builder->steps, *step);
}

/* Appends the stages that the sums need from the peak, which `step` has just stored. */
static void follow_peak(Builder *builder, const Stage *step, const IrNode *last) {
    IrContext *ctx = builder->ctx;
    DType dtype = ir_dtype(last);
    const IrNode *rise = ir_sub(ctx, finite(ctx, after_blocks(ctx, step, axis_var(builder->block))),
                                finite(ctx, builder->peak));
    builder->rescaling =
        add(builder, &builder->steps,
            stage_of(ctx, "rescaling", ir_math(ctx, IR_INTRINSIC_EXP, rise), step->spatial));
    if (builder->queries.softmax.has_finite_peak)
        return;
    const IrNode *is_hidden = ir_and(ctx, ir_binary_int(ctx, IR_GT, builder->key_count, 0),
                                     ir_eq(ctx, last, ir_float(ctx, dtype, -INFINITY)));
    builder->correction =
        add(builder, &builder->after,
            stage_of(ctx, "correction",
                     ir_select(ctx, is_hidden, ir_float(ctx, dtype, NAN), ir_float(ctx, dtype, 1)),
                     step->spatial));
}

/* A total becomes a step that reduces one block, and a map that finishes it after the last. */
static void add_total(Builder *builder, Stage total, bool is_peak) {
    IrContext *ctx = builder->ctx;
    DType dtype = ir_dtype(total.total);
    Stage step = total;
    step.spatial = in_lane_order(builder, total.spatial, total.spatial);
    step.finish = step.total;
    const IrNode *last;
    if (builder->block) {
        bool is_long = arith_bounds(builder->arith, builder->block->extent).max > FEW_BLOCKS;
        carry(builder, &step, is_long && !is_peak ? DTYPE_FLOAT64 : dtype);
        last = ir_cast(ctx, dtype, after_blocks(ctx, &step, builder->block->extent));
    } else {
        stage_add_output(ctx, &step);
        last = add(builder, &builder->steps, step);
    }
    if (is_peak)
        builder->peak = stage_result(ctx, &step);
    if (is_peak && builder->block)
        follow_peak(builder, &step, last);
    if (axes_last(step.spatial) != axes_last(total.spatial))
        last = add(builder, &builder->after, stage_of(ctx, "transposed", last, total.spatial));
    if (!is_peak && builder->correction)
        last = ir_mul(ctx, last, builder->correction);
    Stage finish = {arena_format(ctx->arena, "%s_finish", total.name),
                    total.span,
                    total.output,
                    total.indices,
                    total.spatial,
                    .value = ir_substitute(ctx, total.finish, total.total, last)};
    VECTOR_PUSH(ctx->arena, &builder->after, finish);
}

static void add_weights(Builder *builder, Stage weights, const IrBuffer *peaks) {
    IrContext *ctx = builder->ctx;
    bool needs_limit = builder->block && !builder->queries.softmax.has_finite_peak;
    weights.value = ir_substitute(ctx, weights.value, stage_loads(ctx, &weights, peaks).items[0],
                                  needs_limit ? finite(ctx, builder->peak) : builder->peak);
    VECTOR_PUSH(ctx->arena, &builder->steps, weights);
}

static void add_stage(Builder *builder, int position) {
    const Softmax *softmax = &builder->queries.softmax;
    Stage *stages = builder->queries.pipeline.stages.items, *stage = &stages[position];
    SoftmaxRole role = softmax->roles[position];
    if (role == SOFTMAX_TERM)
        reorder_term(builder, stage);
    if (position == softmax->scores && builder->queries.has_queries_in_lanes)
        copy_operands_to_lanes(builder, stage);
    if (role == SOFTMAX_TOTAL)
        add_total(builder, *stage, position == softmax->peak);
    else if (position == softmax->weights)
        add_weights(builder, *stage, stages[softmax->peak].output);
    else
        VECTOR_PUSH(builder->ctx->arena,
                    role == SOFTMAX_BEFORE ? &builder->before
                    : role == SOFTMAX_TERM ? &builder->steps
                                           : &builder->after,
                    *stage);
}

OnlineSoftmax plan_online_softmax(Arith *arith, QueryBlock queries) {
    IrContext *ctx = arith_context(arith);
    Builder builder = {ctx, arith, queries,
                       .key_count =
                           ir_as_axis(queries.softmax.keys.items[queries.softmax.scores])->extent};
    restrict_keys(&builder);
    for (int i = 0; i < queries.pipeline.stages.count; i++)
        add_stage(&builder, i);
    OnlineSoftmax online = {{builder.queries.pipeline.temporaries, builder.before},
                            builder.block ? builder.block : axis_fixed(arith, "key_block", 1),
                            builder.before.count,
                            builder.before.count + builder.steps.count};
    VECTOR_EACH (const Stage, stage, builder.steps)
        VECTOR_PUSH(ctx->arena, &online.pipeline.stages, *stage);
    VECTOR_EACH (const Stage, stage, builder.after)
        VECTOR_PUSH(ctx->arena, &online.pipeline.stages, *stage);
    return online;
}
