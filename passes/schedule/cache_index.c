/* Computes a block's costly indices ahead, in tables.
 *     B[i, j] = A[i // 4 + j // 4]
 *         =>    index[i, j] = i // 4 + j // 4; B[i, j] = A[index[i, j]] */
#include "passes/schedule/primitives.h"

#include "ir/attribute.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/operands.h"

static int occurrences(const IrNode *index, const IrNode *part) {
    const IrBinary *binary = ir_as_binary(index);
    if (index == part || !binary)
        return index == part;
    return occurrences(binary->left, part) + occurrences(binary->right, part);
}

/* Appends the largest parts of `index` that compute something and occur often enough in `all`. */
static void find_repeated(IrContext *ctx, const IrNode *index, IrList all, int64_t least,
                          IrList *found) {
    const IrBinary *binary = ir_as_binary(index);
    if (!binary || !ir_is_known_index(index))
        return;
    int count = 0;
    IR_EACH (IrNode, other, all)
        count += occurrences(other, index);
    if (count < least) {
        find_repeated(ctx, binary->left, all, least, found);
        find_repeated(ctx, binary->right, all, least, found);
    } else if (ir_list_find(*found, index) < 0) {
        *found = ir_list_append(ctx, *found, index);
    }
}

/* A division that a condition guards would fail if it were computed everywhere. */
static bool is_total(IrContext *ctx, const IrNode *index) {
    IR_EACH (IrBinary, binary, ir_collect(ctx, index, IR_BINARY))
        if (binary->op >= IR_DIV && binary->op <= IR_FLOOR_MOD && ir_int_or(binary->right, 0) <= 0)
            return false;
    return true;
}

const IrNode *schedule_cache_index(Schedule *schedule, const char *name, const char *scope,
                                   int64_t threshold) {
    IrContext *ctx = schedule->ctx;
    ScheduleFormula formula;
    if (!schedule_need_scope(schedule, scope) || !schedule_read_formula(schedule, name, &formula))
        return NULL;
    IrList all = IR_EMPTY, chosen = IR_EMPTY;
    IR_EACH (IrLoad, load, ir_collect(ctx, formula.store->value, IR_LOAD))
        if (load->buffer != formula.store->buffer)
            all = ir_list_concat(ctx, all, load->indices);
    IR_EACH (IrNode, index, all)
        find_repeated(ctx, index, all, threshold, &chosen);
    IrKernelBody body = {0};
    IrVector names = {0};
    IrRewriter to_tables = {.ctx = ctx};
    IR_EACH (IrNode, index, chosen) {
        IrList shape, axes = schedule_axes_in(schedule, &formula, index, &shape);
        if (!axes.count || !is_total(ctx, index) ||
            ir_contains(ctx, ir_array(ctx, formula.store->indices), index))
            continue;
        const IrBuffer *table =
            ir_buffer(ctx, arena_format(ctx->arena, "index_var_%d", names.count), ir_dtype(index),
                      shape, scope);
        const char *block =
            schedule_fresh_name(schedule, arena_format(ctx->arena, "index_%d", names.count));
        const IrNode *store = ir_store(ctx, table, ir_axis_vars(ctx, axes), index);
        body.buffers = ir_list_append(ctx, body.buffers, &table->node);
        body.statements = ir_list_append(
            ctx, body.statements, schedule_copy_nest(schedule, &formula, block, axes, store));
        ir_replace(&to_tables, index, ir_load(ctx, table, ir_axis_vars(ctx, axes)));
        ir_push(ctx, &names, ir_string(ctx, block));
    }
    IrBlock block = *formula.nest.block;
    block.body = ir_rewrite(&to_tables, &formula.store->node);
    block.has_regions = false;
    block.reads = block.writes = IR_EMPTY;
    body.statements = ir_list_append(
        ctx, body.statements, schedule_wrap(ctx, formula.nest.loops, ir_commit(ctx, &block.node)));
    if (names.count)
        schedule_splice_all(schedule, formula.nest.top, body);
    return ir_array(ctx, ir_finish(names));
}
