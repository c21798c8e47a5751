/* Axes, strides, estimates and loop nests, for the rules. */
#include "passes/autoschedule/rules.h"

#include <math.h>

#include "ir/attribute.h"
#include "ir/rewrite.h"
#include "ir/walk.h"

/* Starting threads costs about as much as this many operations on single elements. */
#define THREAD_WORK 6e4
/* Outer axes are fused until a parallel loop has this many iterations. */
enum { ENOUGH_TASKS = 96, ASSUMED_THREADS = 4, FUNCTION_COST = 16 };

int64_t rule_choose(const Scheduler *scheduler, const Stage *stage, const char *name,
                    int64_t preferred, Candidates candidates) {
    return choices_ask(scheduler->section == scheduler->ahead ? NULL : scheduler->choices,
                       stage->name, name, preferred, candidates);
}

bool rule_choose_flag(const Scheduler *scheduler, const Stage *stage, const char *name,
                      bool preferred) {
    return rule_choose(scheduler, stage, name, preferred, CANDIDATES(0, 1));
}

const IrAxis *rule_axis(Scheduler *scheduler, const char *name, const IrNode *extent) {
    return stage_axis(scheduler->ctx, scheduler->arith, name, extent);
}

const IrAxis *rule_fixed_axis(Scheduler *scheduler, const char *name, int64_t extent) {
    return rule_axis(scheduler, name, ir_int64(scheduler->ctx, extent));
}

const IrBuffer *rule_buffer(Scheduler *scheduler, const char *name, DType dtype,
                            const int64_t *extents) {
    IrVector shape = {0};
    for (; *extents; extents++)
        ir_push(scheduler->ctx, &shape, ir_int64(scheduler->ctx, *extents));
    return ir_buffer(scheduler->ctx, name, dtype, ir_finish(shape), "local");
}

const IrNode *rule_count(Scheduler *scheduler, IrList axes) {
    const IrNode *count = ir_int64(scheduler->ctx, 1);
    IR_EACH (IrAxis, axis, axes)
        count = ir_mul(scheduler->ctx, count, axis->extent);
    return count;
}

IrList rule_digits(Scheduler *scheduler, IrList axes, const IrNode *position) {
    IrContext *ctx = scheduler->ctx;
    IrList digits = IR_EMPTY;
    for (int i = axes.count - 1; i >= 0; i--) {
        const IrNode *extent = ir_as_axis(axes.items[i])->extent;
        digits = ir_list_insert(ctx, digits, 0, i ? ir_floor_mod(ctx, position, extent) : position);
        position = ir_floor_div(ctx, position, extent);
    }
    return digits;
}

const IrNode *rule_position(Scheduler *scheduler, IrList axes) {
    IrContext *ctx = scheduler->ctx;
    const IrNode *position = ir_int64(ctx, 0);
    IR_EACH (IrAxis, axis, axes)
        position = ir_add(ctx, ir_mul(ctx, position, axis->extent), axis_var(axis));
    return position;
}

const IrNode *rule_at(Scheduler *scheduler, const IrNode *node, IrList axes,
                      const IrNode *position) {
    return ir_substitute_all(scheduler->ctx, node, ir_axis_vars(scheduler->ctx, axes),
                             rule_digits(scheduler, axes, position));
}

const IrNode *rule_stride(Scheduler *scheduler, const IrLoad *load, const IrAxis *axis) {
    const IrNode *stride, *rest;
    const IrNode *offset = ir_buffer_offset(scheduler->ctx, load->buffer, load->indices);
    return arith_split_linear(scheduler->arith, offset, axis->var, &stride, &rest) ? stride : NULL;
}

bool rule_runs_along(Scheduler *scheduler, const IrLoad *load, const IrAxis *axis) {
    const IrNode *stride = rule_stride(scheduler, load, axis);
    return stride ? ir_is_int(stride, 1)
                  : load->indices.count &&
                        ir_contains(scheduler->ctx, ir_list_last(load->indices), axis_var(axis));
}

typedef struct {
    Scheduler *scheduler;
    const IrAxis *outer, *inner;
} Merge;

static IrWalkStep stop_at_uneven_use(const IrNode *node, void *state) {
    const Merge *merge = state;
    if (!ir_as_load(node))
        return node == axis_var(merge->outer) || node == axis_var(merge->inner) ? IR_WALK_STOP
                                                                                : IR_WALK_ENTER;
    Scheduler *scheduler = merge->scheduler;
    const IrNode *outer = rule_stride(scheduler, ir_as_load(node), merge->outer),
                 *inner = rule_stride(scheduler, ir_as_load(node), merge->inner);
    bool is_even = outer && inner &&
                   arith_prove_equal(scheduler->arith, outer,
                                     ir_mul(scheduler->ctx, inner, merge->inner->extent));
    return is_even ? IR_WALK_SKIP : IR_WALK_STOP;
}

IrList rule_merge_axes(Scheduler *scheduler, Stage *stage, IrList axes) {
    IrContext *ctx = scheduler->ctx;
    for (int i = axes.count - 2; i >= 0; i--) {
        IrList pair = ir_list_slice(axes, i, i + 2);
        Merge merge = {scheduler, ir_as_axis(pair.items[0]), ir_as_axis(pair.items[1])};
        if (!ir_walk(ctx, stage_formulas(ctx, stage), stop_at_uneven_use, &merge) ||
            !ir_walk(ctx, ir_load(ctx, stage->output, stage->indices), stop_at_uneven_use, &merge))
            continue;
        const IrAxis *both =
            rule_axis(scheduler, merge.outer->var->name, rule_count(scheduler, pair));
        stage_substitute(ctx, stage, ir_axis_vars(ctx, pair),
                         rule_digits(scheduler, pair, axis_var(both)));
        axes = ir_list_with(ctx, ir_list_without(ctx, axes, i), i, &both->node);
    }
    return axes;
}

/* The last dimension of `load` that `axis` indexes, or -1. */
static int dimension_of(IrContext *ctx, const IrLoad *load, const IrNode *axis) {
    int dimension = load->indices.count - 1;
    while (dimension >= 0 &&
           !ir_contains(ctx, load->indices.items[dimension], axis_var(ir_as_axis(axis))))
        dimension--;
    return dimension;
}

IrList rule_order_axes(Scheduler *scheduler, IrList axes, const IrLoad *load) {
    IrContext *ctx = scheduler->ctx;
    if (!load || scheduler->strict_float)
        return axes;
    IrVector ordered = {0};
    for (int dimension = -1; dimension < load->indices.count; dimension++)
        IR_EACH (IrNode, axis, axes)
            if (dimension_of(ctx, load, axis) == dimension)
                ir_push(ctx, &ordered, axis);
    return ir_finish(ordered);
}

const IrLoad *rule_largest_load(IrContext *ctx, const IrNode *node) {
    const IrLoad *largest = NULL;
    IR_EACH (IrLoad, load, ir_collect(ctx, node, IR_LOAD))
        if (!largest ||
            stage_estimate(load->buffer->shape) > stage_estimate(largest->buffer->shape))
            largest = load;
    return largest;
}

const IrLoad *rule_main_operand(IrContext *ctx, const Stage *stage) {
    IrVector busiest = {0};
    double most = 0;
    IR_EACH (IrNode, load, ir_collect(ctx, stage->value, IR_LOAD)) {
        double steps = 1;
        IR_EACH (IrAxis, axis, ir_list_concat(ctx, stage->spatial, stage->reduce))
            if (ir_contains(ctx, load, axis_var(axis)))
                steps *= stage_estimate(IR_LIST(ctx, axis->extent));
        if (steps > most)
            busiest = (IrVector){0};
        most = fmax(most, steps);
        if (steps == most)
            ir_push(ctx, &busiest, load);
    }
    return rule_largest_load(ctx, ir_array(ctx, ir_finish(busiest)));
}

bool rule_find_crossing(Scheduler *scheduler, const Stage *stage, int lanes, Crossing *out) {
    const IrLoad *load = rule_largest_load(scheduler->ctx, stage->value);
    const IrAxis *along = stage_last(stage->spatial);
    /* A load under a condition may not be made for every element. */
    if (!load || load->buffer->strides.count ||
        ir_contains_kind(scheduler->ctx, stage->value, IR_SELECT))
        return false;
    const IrNode *stride = rule_stride(scheduler, load, along);
    if (!stride || ir_int_or(stride, INT32_MAX) <= 2 || ir_int_or(along->extent, 0) < lanes)
        return false;
    IR_EACH (IrAxis, axis, stage->spatial)
        if (ir_is_int(rule_stride(scheduler, load, axis), 1) &&
            ir_int_or(axis->extent, 0) >= lanes) {
            *out = (Crossing){load, axis, along, lanes};
            return true;
        }
    return false;
}

IrList rule_guards(IrContext *ctx, const IrNode *node) {
    IrVector parts = {0};
    IR_EACH (IrSelect, select, ir_collect(ctx, node, IR_SELECT))
        if (!parts.count && select->is_lazy && ir_is_pure(select->condition))
            ir_split_conjunction(ctx, select->condition, &parts);
    return ir_finish(parts);
}

const IrNode *rule_unswitch(IrContext *ctx, const IrNode *loops, IrList guards, IrList axes) {
    const IrNode *all = NULL, *holding = loops;
    IR_EACH (IrNode, guard, guards) {
        bool is_outer = true;
        IR_EACH (IrAxis, axis, axes)
            is_outer = is_outer && !ir_contains(ctx, guard, axis_var(axis));
        if (is_outer) {
            all = ir_and(ctx, all, guard);
            holding = ir_substitute(ctx, holding, guard, ir_bool(ctx, true));
        }
    }
    return ir_if(ctx, all, holding, loops);
}

bool rule_reads_only_weights(const Scheduler *scheduler, const IrNode *node) {
    IR_EACH (IrLoad, load, ir_collect(scheduler->ctx, node, IR_LOAD))
        if (!map_has(scheduler->weights, load->buffer))
            return false;
    return true;
}

const IrNode *rule_narrow_value(const IrNode *node) {
    const IrCast *cast = ir_as_cast(node);
    return cast && ir_dtype(cast->value).bits < ir_dtype(node).bits ? cast->value : node;
}

static IrWalkStep add_cost(const IrNode *node, void *total) {
    bool is_slow =
        ir_as_intrinsic(node) ? ir_as_intrinsic(node)->intrinsic < IR_INTRINSIC_COPYSIGN : false;
    *(double *)total += is_slow                         ? FUNCTION_COST
                        : ir_as_operation(node, IR_DIV) ? 4
                                                        : node->size > 1;
    return ir_as_load(node) ? IR_WALK_SKIP : IR_WALK_ENTER;
}

double rule_cost(IrContext *ctx, const IrNode *node) {
    double total = 0;
    ir_walk(ctx, node, add_cost, &total);
    return total;
}

double rule_work(IrContext *ctx, const Stage *stage) {
    return stage_estimate(stage->spatial) *
           (2 + rule_cost(ctx, stage->finish) +
            stage_estimate(stage->reduce) * rule_cost(ctx, stage->value));
}

double rule_statement_work(IrContext *ctx, const IrNode *statement) {
    const IrFor *loop = ir_as_for(statement);
    const IrBlock *block = ir_as_block(statement);
    if (loop || block)
        return loop ? stage_estimate(IR_LIST(ctx, loop->extent)) *
                          rule_statement_work(ctx, loop->body)
                    : rule_statement_work(ctx, block->body);
    double work = 0;
    if (ir_as_sequence(statement))
        IR_EACH (IrNode, part, ir_as_sequence(statement)->statements)
            work += rule_statement_work(ctx, part);
    return work + (ir_as_sequence(statement) ? 0 : statement->size);
}

bool rule_is_worth_threads(const Scheduler *scheduler, double work) {
    return !scheduler->is_in_parallel && scheduler->target->threads != 1 && work >= THREAD_WORK;
}

int rule_threads(const Scheduler *scheduler) {
    return scheduler->is_in_parallel    ? 1
           : scheduler->target->threads ? scheduler->target->threads
                                        : ASSUMED_THREADS;
}

const IrNode *rule_loop(Scheduler *scheduler, IrLoopKind kind, const IrAxis *axis,
                        const IrNode *body) {
    IrContext *ctx = scheduler->ctx;
    if (ir_is_int(axis->extent, 1))
        return ir_substitute(ctx, body, axis_var(axis), axis->min);
    return ir_loop(ctx, kind, axis->var, axis->extent, body);
}

const IrNode *rule_nest(Scheduler *scheduler, IrLoopKind kind, IrList axes, const IrNode *body) {
    for (int i = axes.count - 1; i >= 0; i--)
        body = rule_loop(scheduler, kind, ir_as_axis(axes.items[i]), body);
    return body;
}

static int preferred_task_axes(const Scheduler *scheduler, IrList axes, double work) {
    if (!rule_is_worth_threads(scheduler, work))
        return 0;
    /* A symbolic extent may well be 1, so it does not count. */
    int count = 0;
    for (int64_t tasks = 1; count < axes.count && tasks < ENOUGH_TASKS; count++)
        tasks *= ir_int_or(ir_as_axis(axes.items[count])->extent, 1);
    return count;
}

/* A nest whose first `count` axes are fused into one parallel loop. */
static const IrNode *task_nest(Scheduler *scheduler, IrList axes, int count, const IrNode *body) {
    if (!count)
        return rule_nest(scheduler, IR_LOOP_SERIAL, axes, body);
    IrList shared = ir_list_slice(axes, 0, count);
    const IrAxis *task = rule_axis(scheduler, "task", rule_count(scheduler, shared));
    body = rule_nest(scheduler, IR_LOOP_SERIAL, ir_list_slice(axes, count, axes.count), body);
    return rule_loop(scheduler, IR_LOOP_PARALLEL, task,
                     rule_at(scheduler, body, shared, axis_var(task)));
}

const IrNode *rule_parallel_nest(Scheduler *scheduler, IrList axes, double work,
                                 const IrNode *body) {
    return task_nest(scheduler, axes, preferred_task_axes(scheduler, axes, work), body);
}

const IrNode *rule_task_nest(Scheduler *scheduler, const Stage *stage, IrList axes, double work,
                             const IrNode *body) {
    int64_t count = preferred_task_axes(scheduler, axes, work);
    if (rule_is_worth_threads(scheduler, 16 * work) && !ir_is_int(rule_count(scheduler, axes), 1))
        count = rule_choose(scheduler, stage, "use_threads.axes", count,
                            candidates_between(scheduler->ctx, 0, axes.count));
    return task_nest(scheduler, axes, (int)count, body);
}

const IrNode *rule_step_start(IrContext *ctx, const IrNode *index, int64_t width, int64_t extent) {
    const IrNode *start = ir_mul_int(ctx, index, width);
    return extent % width ? ir_binary_int(ctx, IR_MIN, start, extent - width) : start;
}

const IrNode *rule_finish(Scheduler *scheduler, const Stage *stage, const IrNode *total) {
    IrContext *ctx = scheduler->ctx;
    return ir_store(ctx, stage->output, stage->indices,
                    ir_substitute(ctx, stage->finish, stage->total, total));
}

/* Rules reuse an axis in several loops, and each loop needs a variable of its own. */
void rule_emit(Scheduler *scheduler, const IrNode *statement) {
    ir_push(scheduler->ctx, &scheduler->section->statements, ir_clone(scheduler->ctx, statement));
}

Scheduler rule_enter(const Scheduler *scheduler, Section *section, bool is_parallel) {
    Scheduler inner = *scheduler;
    inner.section = section;
    inner.is_in_parallel = is_parallel;
    return inner;
}

const IrNode *rule_close(IrContext *ctx, Section section) {
    return ir_close_body(ctx,
                         (IrKernelBody){ir_finish(section.buffers), ir_finish(section.statements)});
}

void rule_append(Scheduler *scheduler, Section section, const IrNode *is_written,
                 const IrNode *original) {
    IrContext *ctx = scheduler->ctx;
    if (!ir_is_int(is_written, 1)) {
        const IrNode *choice =
            ir_if(ctx, is_written, rule_close(ctx, section), ir_clone(ctx, original));
        ir_push(ctx, &scheduler->section->statements, choice);
        return;
    }
    ir_push_all(ctx, &scheduler->section->buffers, ir_finish(section.buffers));
    ir_push_all(ctx, &scheduler->section->statements, ir_finish(section.statements));
}

const IrNode *rule_close_kernel(const Scheduler *scheduler, const IrPrimFunc *kernel) {
    IrContext *ctx = scheduler->ctx;
    Section ahead = *scheduler->ahead, rest = *scheduler->section;
    ir_push_all(ctx, &ahead.buffers, ir_finish(rest.buffers));
    ir_push_all(ctx, &ahead.statements, ir_finish(rest.statements));
    IrPrimFunc result = *kernel;
    result.body = rule_close(ctx, ahead);
    result.attributes =
        ir_with_attribute(ctx, kernel->attributes, IR_KEY_IS_SCHEDULED, ir_bool(ctx, true));
    return ir_commit(ctx, &result.node);
}
