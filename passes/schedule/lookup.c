#include "passes/schedule/lookup.h"

#include <string.h>

#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/nest.h"
#include "support/words.h"

bool schedule_is_root(const Schedule *schedule, const IrNode *target) {
    return target == ir_string(schedule->ctx, SCHEDULE_ROOT) &&
           !schedule_block(schedule, SCHEDULE_ROOT);
}

const char *schedule_own_name(const Schedule *schedule, const char *block) {
    static const char suffix[] = "_update";
    const char *renamed = strstr(block, suffix);
    if (!renamed || schedule_block(schedule, block))
        return block;
    const char *name = arena_format(schedule->ctx->arena, "%.*s%s", (int)(renamed - block), block,
                                    renamed + strlen(suffix));
    const IrBlock *update = schedule_block(schedule, name);
    return update && !update->init ? update->name : block;
}

const IrNode *schedule_need_target(Schedule *schedule, const IrNode *target) {
    if (schedule_is_root(schedule, target))
        return schedule->function->body;
    return ir_as_var(target) ? IR_NODE(schedule_need_loop(schedule, ir_as_var(target)))
                             : IR_NODE(schedule_need_block(schedule, ir_as_string(target)->text));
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

typedef struct {
    IrContext *ctx;
    IrVector blocks;
} Children;

static IrWalkStep add_child(const IrNode *node, void *state) {
    Children *children = state;
    if (node->kind == IR_BLOCK)
        ir_push(children->ctx, &children->blocks, node);
    return node->kind != IR_BLOCK && ir_is_statement(node) ? IR_WALK_ENTER : IR_WALK_SKIP;
}

static IrList children_of(IrContext *ctx, const IrNode *statement) {
    Children children = {.ctx = ctx};
    ir_walk(ctx, statement, add_child, &children);
    return ir_finish(children.blocks);
}

static IrList names_of(IrContext *ctx, IrList blocks) {
    IrVector names = {0};
    IR_EACH (IrBlock, block, blocks)
        ir_push(ctx, &names, ir_string(ctx, block->name));
    return ir_finish(names);
}

IrList schedule_child_blocks(const Schedule *schedule, const IrNode *statement) {
    return names_of(schedule->ctx, children_of(schedule->ctx, statement));
}

/* The body of the block's parent. */
static const IrNode *scope_of(const Schedule *schedule, const IrBlock *block) {
    IrList path = schedule_path(schedule, &block->node);
    int start = path.count - 1;
    while (start > 0 && path.items[start - 1]->kind != IR_BLOCK)
        start--;
    return path.items[start];
}

IrList schedule_blocks_beside(const Schedule *schedule, const IrBlock *block) {
    IrList blocks = children_of(schedule->ctx, scope_of(schedule, block));
    return ir_list_without(schedule->ctx, blocks, ir_list_find(blocks, &block->node));
}

IrList schedule_output_blocks(const Schedule *schedule, const IrNode *statement) {
    IrContext *ctx = schedule->ctx;
    IrVector outputs = {0};
    IR_EACH (IrBlock, block, ir_collect(ctx, statement, IR_BLOCK)) {
        IrFootprint footprint = ir_footprint(ctx, &block->node);
        bool is_output = false;
        IR_EACH (IrNode, outer, ir_free_variables(ctx, scope_of(schedule, block)))
            is_output |= map_has(&footprint.writes, ir_identity_of(outer));
        if (is_output)
            ir_push(ctx, &outputs, &block->node);
    }
    return names_of(ctx, ir_finish(outputs));
}

/* TVM lists producers in the order of the buffers that the block reads, and then writes. */
IrList schedule_producers(const Schedule *schedule, const IrBlock *block) {
    IrContext *ctx = schedule->ctx;
    IrList blocks = children_of(ctx, scope_of(schedule, block)), found = IR_EMPTY;
    IrList accesses = ir_list_concat(ctx, ir_collect(ctx, &block->node, IR_LOAD),
                                     ir_collect(ctx, &block->node, IR_STORE));
    IR_EACH (IrNode, access, accesses)
        IR_EACH (IrNode, earlier, ir_list_slice(blocks, 0, ir_list_find(blocks, &block->node))) {
            IrFootprint footprint = ir_footprint(ctx, earlier);
            if (map_has(&footprint.writes, ir_place_of(access).buffer->data) &&
                ir_list_find(found, earlier) < 0)
                found = ir_list_append(ctx, found, earlier);
        }
    return names_of(ctx, found);
}

IrList schedule_consumers(const Schedule *schedule, const IrBlock *block) {
    IrContext *ctx = schedule->ctx;
    IrList blocks = children_of(ctx, scope_of(schedule, block));
    IrFootprint own = ir_footprint(ctx, &block->node);
    IrVector found = {0};
    IR_EACH (IrNode, later,
             ir_list_slice(blocks, ir_list_find(blocks, &block->node) + 1, blocks.count)) {
        IrFootprint footprint = ir_footprint(ctx, later);
        if (ir_common_memory(&own.writes, &footprint.reads) ||
            ir_common_memory(&own.writes, &footprint.writes))
            ir_push(ctx, &found, later);
    }
    return names_of(ctx, ir_finish(found));
}

bool schedule_drives(IrContext *ctx, const IrVar *loop, const IrBlock *block, IrAxisKind kind) {
    IR_EACH (IrAxis, axis, block->axes)
        if (axis->axis_kind == kind && ir_contains(ctx, axis->value, &loop->node))
            return true;
    return false;
}

const IrBlock *schedule_driven_block(IrContext *ctx, const IrFor *loop, IrAxisKind kind) {
    IR_EACH (IrBlock, block, ir_collect(ctx, loop->body, IR_BLOCK))
        if (schedule_drives(ctx, loop->var, block, kind))
            return block;
    return NULL;
}
