#include "passes/stage/scan.h"

#include "ir/analysis/access.h"
#include "ir/attribute.h"
#include "ir/traversal/walk.h"

/* Whether the loops cover a box that starts at zero. */
static bool form_box(IrContext *ctx, IrList loops) {
    IR_EACH (IrFor, loop, loops) {
        if (loop->loop_kind != IR_LOOP_SERIAL || loop->attributes.count ||
            loop->min != ir_int64(ctx, 0) || !ir_is_pure(loop->extent))
            return false;
        IR_EACH (IrFor, other, loops)
            if (ir_contains(ctx, loop->extent, &other->var->node))
                return false;
    }
    return true;
}

/* The block's stores, in terms of the variables of its loops. */
static IrList stores_of(IrContext *ctx, const IrBlock *block) {
    if (block->init || block->predicate || block->allocations.count || block->matches.count)
        return IR_EMPTY;
    const IrNode *body = block->body;
    IR_EACH (IrAxis, axis, block->axes) {
        if (!ir_is_pure(axis->value))
            return IR_EMPTY;
        body = ir_substitute(ctx, body, axis_var(axis), axis->value);
    }
    return ir_read_stores(ctx, body);
}

/* Whether it stores one element for each value of `vars`, in a buffer whose elements lie apart. */
static bool is_indexed_by(const IrStore *store, IrList vars) {
    IR_EACH (IrNode, var, vars)
        if (ir_list_find(store->indices, var) < 0)
            return false;
    return store->indices.count == vars.count && !store->mask && !store->buffer->strides.count &&
           store->buffer->dtype.lanes == 1;
}

/* Whether the formulas read neither the output nor the total of another line. */
static bool has_independent_lines(IrContext *ctx, const Stage *stage) {
    const IrVar *totals = ir_as_load(stage->init)->buffer->data;
    const IrNode *formulas = ir_array(ctx, IR_LIST(ctx, stage->value, stage->finish));
    IR_EACH (IrLoad, load, ir_collect(ctx, formulas, IR_LOAD))
        if (load->buffer->data == totals || load->buffer->data == stage->output->data)
            return false;
    return totals != stage->output->data;
}

/* Gives the stage axes in place of the loops, in the order of the output's dimensions. */
static void read_axes(Arith *arith, IrList loops, Stage *stage) {
    IrContext *ctx = arith_context(arith);
    IrList vars = stage->indices, own = IR_EMPTY, loop_vars = ir_loop_vars(ctx, loops);
    IR_EACH (IrVar, var, vars) {
        int position = ir_list_find(loop_vars, &var->node);
        IrList *axes = position == loops.count - 1 ? &stage->reduce : &stage->spatial;
        own = ir_list_append(
            ctx, own, axes_add(arith, axes, var->name, ir_as_for(loops.items[position])->extent));
    }
    stage_substitute(ctx, stage, vars, own);
}

static bool read_steps(Arith *arith, IrList loops, const IrStore *advance, const IrStore *record,
                       Stage *stage) {
    IrContext *ctx = arith_context(arith);
    IrList vars = ir_loop_vars(ctx, loops);
    if (!is_indexed_by(advance, ir_list_slice(vars, 0, vars.count - 1)) ||
        !is_indexed_by(record, vars) || !ir_match_reduction(ctx, advance, &stage->reduction))
        return false;
    stage->span = record->node.span;
    stage->output = record->buffer;
    stage->indices = record->indices;
    stage->value = stage->reduction.term;
    stage->init = ir_load(ctx, advance->buffer, advance->indices);
    stage->total = IR_NODE(ir_scalar_var(ctx, "total", advance->buffer->dtype));
    stage->finish = ir_substitute(ctx, record->value, stage->init, stage->total);
    if (!has_independent_lines(ctx, stage))
        return false;
    read_axes(arith, loops, stage);
    return stage->reduce.count == 1;
}

bool scan_read(Arith *arith, const IrNode *statement, Scan *out) {
    IrContext *ctx = arith_context(arith);
    IrList loops = IR_EMPTY;
    for (; ir_as_for(statement); statement = ir_as_for(statement)->body)
        loops = ir_list_append(ctx, loops, statement);
    const IrBlock *block = ir_as_block(statement);
    IrList stores = block && loops.count && form_box(ctx, loops) ? stores_of(ctx, block) : IR_EMPTY;
    for (int advance = 0; stores.count == 2 && advance < 2; advance++) {
        *out = (Scan){{.name = block->name}, .is_exclusive = advance == 1};
        if (read_steps(arith, loops, ir_as_store(stores.items[advance]),
                       ir_as_store(stores.items[!advance]), &out->stage))
            return true;
    }
    return false;
}
