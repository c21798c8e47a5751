/* Starts a sum from the bias that would be added to it:
 *     T[i] = 0; T[i] += A[i, k];  C[i] = T[i] + B[i]    =>    C[i] = B[i]; C[i] += A[i, k]
 * TVM also moves a ReLU or a clamp into each step of the sum. That changes the result, so it is
 * refused. */
#include "passes/schedule/primitives.h"

#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/operands.h"

/* What `epilogue` adds to the element of `sum`, or NULL. */
static const IrNode *find_bias(IrContext *ctx, const IrStore *sum, const IrStore *epilogue) {
    const IrBinary *addition = ir_as_operation(epilogue->value, IR_ADD);
    const IrNode *total = ir_load(ctx, sum->buffer, sum->indices);
    if (!addition || (addition->left != total && addition->right != total))
        return NULL;
    const IrNode *bias = addition->left == total ? addition->right : addition->left;
    return ir_contains(ctx, bias, &sum->buffer->node) ? NULL : bias;
}

/* The epilogue's store over the spatial axes of the sum, if they have the same domains; or NULL. */
static const IrStore *over_same_axes(Schedule *schedule, const ScheduleFormula *sum,
                                     const ScheduleFormula *epilogue) {
    IrContext *ctx = schedule->ctx;
    Arith *arith = schedule_facts(schedule, sum->nest.top);
    IrList own = epilogue->nest.block->axes, vars = IR_EMPTY;
    bool is_same = !sum->is_run && !epilogue->is_run && !epilogue->nest.block->init;
    IR_EACH (IrAxis, axis, sum->nest.block->axes) {
        const IrAxis *twin = vars.count < own.count ? ir_as_axis(own.items[vars.count]) : NULL;
        if (axis->axis_kind != IR_AXIS_SPATIAL) {
            is_same &= arith_prove(arith, ir_binary_int(ctx, IR_GT, axis->extent, 0));
            continue;
        }
        is_same &= twin && twin->axis_kind == IR_AXIS_SPATIAL &&
                   arith_prove_equal(arith, twin->extent, axis->extent);
        vars = ir_list_append(ctx, vars, &axis->var->node);
    }
    return is_same && vars.count == own.count
               ? ir_as_store(
                     ir_substitute_all(ctx, &epilogue->store->node, ir_axis_vars(ctx, own), vars))
               : NULL;
}

static bool check_handover(Schedule *schedule, const ScheduleFormula *sum,
                           const ScheduleFormula *epilogue) {
    IrContext *ctx = schedule->ctx;
    const IrBuffer *buffer = sum->store->buffer;
    IrList siblings = epilogue->nest.siblings;
    int first = ir_list_find(siblings, sum->nest.top);
    IrFootprint outside = ir_footprint_except(ctx, schedule->function->body,
                                              IR_LIST(ctx, sum->nest.top, epilogue->nest.top));
    if (first < 0 || first >= epilogue->nest.position || ir_touches(&outside, buffer->data))
        return schedule_refuse(schedule, "'%s' does not pass from '%s' to '%s' alone", buffer->name,
                               sum->nest.block->name, epilogue->nest.block->name);
    IrFootprint passed =
        ir_footprint_of_list(ctx, ir_list_slice(siblings, first, epilogue->nest.position));
    map_put(ctx->arena, &passed.writes, buffer->data, NULL);
    return schedule_check_temporary(schedule, &sum->nest, buffer, &outside) &&
           schedule_check_passing(schedule, &epilogue->nest, &passed);
}

bool schedule_fuse_epilogue(Schedule *schedule, const char *reduction, const char *map) {
    IrContext *ctx = schedule->ctx;
    ScheduleFormula sum, epilogue;
    if (!schedule_read_formula(schedule, reduction, &sum) ||
        !schedule_read_formula(schedule, map, &epilogue) ||
        !check_handover(schedule, &sum, &epilogue))
        return false;
    const IrStore *store = over_same_axes(schedule, &sum, &epilogue);
    const IrNode *bias = store ? find_bias(ctx, sum.store, store) : NULL;
    IrBlock block = *sum.nest.block;
    IrReduction update;
    if (!bias || !block.init || !ir_match_reduction(ctx, sum.store, &update) ||
        update.combiner != IR_ADD || !dtype_equal(store->buffer->dtype, sum.store->buffer->dtype))
        return schedule_refuse(schedule, "'%s' does not just add to each sum of '%s'", map,
                               reduction);
    if (schedule->strict_float && dtype_is_float(store->buffer->dtype))
        return schedule_refuse(schedule, "it would reorder a float reduction");
    const IrNode *start = ir_as_store(block.init)->value;
    const IrNode *total = ir_load(ctx, store->buffer, store->indices);
    block.init =
        ir_store(ctx, store->buffer, store->indices,
                 start == ir_int(ctx, ir_dtype(start), 0) ? bias : ir_add(ctx, start, bias));
    block.body =
        ir_store(ctx, store->buffer, store->indices, ir_combine(ctx, update, total, update.term));
    block.has_regions = false;
    block.reads = block.writes = IR_EMPTY;
    schedule_edit(schedule, IR_LIST(ctx, &sum.nest.block->node, epilogue.nest.top),
                  IR_LIST(ctx, ir_commit(ctx, &block.node), ir_nothing(ctx)),
                  IR_LIST(ctx, &sum.store->buffer->node));
    return true;
}
