/* Gives a block a copy of an operand that its axes index directly, as a matrix product's are.
 *     B[i] += A[i + k] * W[k]    =>    A_reindex[i, k] = A[i + k];  B[i] += A_reindex[i, k] * W[k]
 */
#include "passes/schedule/primitives.h"

#include "ir/attribute.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/operands.h"

/* The block's one load of `buffer`, if every instance makes it. */
static const IrLoad *need_load(Schedule *schedule, const ScheduleFormula *formula,
                               const IrBuffer *buffer) {
    IrContext *ctx = schedule->ctx;
    const IrBlock *block = formula->nest.block;
    const IrLoad *found = NULL;
    bool is_plain = !ir_contains(ctx, block->init, &buffer->node);
    IR_EACH (IrLoad, load, ir_collect(ctx, formula->store->value, IR_LOAD))
        if (load->buffer == buffer) {
            is_plain &= !found && !load->mask;
            found = load;
        }
    IR_EACH (IrNode, index, found ? found->indices : IR_EMPTY)
        is_plain &= ir_is_known_index(index);
    IR_EACH (IrSelect, select, ir_collect(ctx, formula->store->value, IR_SELECT))
        is_plain &= !select->is_lazy || !ir_contains(ctx, &select->node, &buffer->node);
    if (found && is_plain)
        return found;
    schedule_refuse(schedule, "'%s' does not read '%s' at one index of its axes, unconditionally",
                    block->name, buffer->name);
    return NULL;
}

/* The block's nest, with `copied` in place of the element `original`. */
static const IrNode *redirect(IrContext *ctx, const ScheduleFormula *formula,
                              const IrLoad *original, const IrLoad *copied) {
    IrBlock block = *formula->nest.block;
    const IrStore *store = formula->store;
    const IrLoad *target = store->buffer == original->buffer ? copied : NULL;
    block.body = ir_store(ctx, target ? target->buffer : store->buffer,
                          target ? target->indices : store->indices,
                          ir_substitute(ctx, store->value, &original->node, &copied->node));
    if (target && block.init)
        block.init = ir_store(ctx, target->buffer, target->indices, ir_as_store(block.init)->value);
    block.has_regions = false;
    block.reads = block.writes = IR_EMPTY;
    return schedule_wrap(ctx, formula->nest.loops, ir_commit(ctx, &block.node));
}

/* Returns the copy, which is named like the block that fills it or writes it back; or NULL. */
static const IrBuffer *reindex(Schedule *schedule, const char *block, const IrBuffer *buffer,
                               const char *suffix, const char *scope) {
    IrContext *ctx = schedule->ctx;
    ScheduleFormula formula;
    if (!schedule_read_formula(schedule, block, &formula))
        return NULL;
    bool is_write = formula.store->buffer == buffer;
    const IrLoad *original = is_write ? ir_as_load(ir_load(ctx, buffer, formula.store->indices))
                                      : need_load(schedule, &formula, buffer);
    if (!original)
        return NULL;
    IrList shape, axes = schedule_axes_in(schedule, &formula, &original->node, &shape);
    const char *name =
        schedule_fresh_name(schedule, arena_format(ctx->arena, "%s_%s", buffer->name, suffix));
    const IrBuffer *copy = ir_buffer(ctx, name, buffer->dtype, shape, scope);
    const IrLoad *copied = ir_as_load(ir_load(ctx, copy, ir_axis_vars(ctx, axes)));
    const IrLoad *to = is_write ? original : copied, *from = is_write ? copied : original;
    const IrNode *copying = schedule_copy_nest(schedule, &formula, name, axes,
                                               ir_store(ctx, to->buffer, to->indices, &from->node));
    IrList nests = IR_LIST(ctx, redirect(ctx, &formula, original, copied));
    schedule_splice(schedule, formula.nest.top,
                    ir_sequence(ctx, ir_list_insert(ctx, nests, is_write, copying)), copy);
    return copy;
}

const char *schedule_reindex(Schedule *schedule, const char *block, const IrBuffer *buffer) {
    const IrBuffer *copy = reindex(schedule, block, buffer, "reindex", buffer->scope);
    return copy ? copy->name : NULL;
}

const char *schedule_reindex_cache(Schedule *schedule, const char *name, const IrBuffer *buffer,
                                   const char *scope, const IrLambda *map) {
    IrContext *ctx = schedule->ctx;
    const IrBuffer *copy =
        schedule_need_scope(schedule, scope) ? reindex(schedule, name, buffer, scope, scope) : NULL;
    const IrBlock *block = schedule_block(schedule, name);
    IrList indices, used = IR_EMPTY, parameters = IR_EMPTY;
    if (!copy || !schedule_map_axes(schedule, block, map, &indices))
        return NULL;
    IR_EACH (IrNode, access,
             ir_list_append(ctx, ir_collect(ctx, block->body, IR_LOAD), block->body))
        if (ir_place_of(access).buffer == copy)
            used = ir_place_of(access).indices;
    for (int i = 0; i < block->axes.count; i++) {
        const IrVar *var = ir_as_axis(block->axes.items[i])->var;
        if (ir_list_find(used, &var->node) >= 0) {
            parameters = ir_list_append(ctx, parameters, map->parameters.items[i]);
        } else if (ir_contains(ctx, map->body, map->parameters.items[i])) {
            schedule_refuse(schedule, "the index map uses '%s', which does not index '%s'",
                            var->name, buffer->name);
            return NULL;
        }
    }
    IrLambda layout = {.parameters = parameters, .body = map->body};
    return schedule_transform_layout(schedule, copy,
                                     ir_as_lambda(ir_new_lambda(ctx, ctx->span, layout)))
               ? copy->name
               : NULL;
}
