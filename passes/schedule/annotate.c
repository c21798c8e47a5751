#include "passes/schedule/annotate.h"

#include <string.h>

#include "ir/attribute.h"
#include "passes/schedule/lookup.h"
#include "support/words.h"

#define ROOT_KEY "irc.root_annotations"

static const IrPrimFunc *with_root(IrContext *ctx, const IrPrimFunc *function, IrList annotations,
                                   const IrNode *body) {
    IrPrimFunc draft = *function;
    draft.attributes = ir_with_attribute(ctx, function->attributes, ROOT_KEY,
                                         annotations.count ? ir_array(ctx, annotations) : NULL);
    draft.body = body;
    return ir_as_prim_func(ir_commit(ctx, &draft.node));
}

const IrPrimFunc *schedule_open_root(IrContext *ctx, const IrPrimFunc *function) {
    const IrBlock *root = ir_as_block(function->body);
    if (!root || strcmp(root->name, SCHEDULE_ROOT) != 0 || root->axes.count ||
        root->matches.count || root->predicate || root->init)
        return function;
    IrKernelBody body = {root->allocations, IR_LIST(ctx, root->body)};
    return with_root(ctx, function, root->attributes, ir_close_body(ctx, body));
}

const IrPrimFunc *schedule_close_root(IrContext *ctx, const IrPrimFunc *function) {
    IrList annotations = ir_list_attribute(function->attributes, ROOT_KEY);
    if (!annotations.count)
        return function;
    IrKernelBody body = ir_open_body(ctx, function->body);
    IrBlock root = {.name = SCHEDULE_ROOT,
                    .allocations = body.buffers,
                    .attributes = annotations,
                    .body = ir_sequence(ctx, body.statements)};
    return with_root(ctx, function, IR_EMPTY, ir_new_block(ctx, function->node.span, root));
}

static IrList annotations_of(Schedule *schedule, const IrNode *target) {
    if (schedule_is_root(schedule, target))
        return ir_list_attribute(schedule->function->attributes, ROOT_KEY);
    const IrNode *statement = schedule_need_target(schedule, target);
    return ir_as_for(statement) ? ir_as_for(statement)->attributes
                                : ir_as_block(statement)->attributes;
}

const IrNode *schedule_annotation(Schedule *schedule, const IrNode *target, const char *key) {
    return ir_attribute(annotations_of(schedule, target), key);
}

static const IrNode *with_annotations(IrContext *ctx, const IrNode *statement, IrList annotations) {
    if (ir_as_for(statement)) {
        IrFor loop = *ir_as_for(statement);
        loop.attributes = annotations;
        return ir_commit(ctx, &loop.node);
    }
    IrBlock block = *ir_as_block(statement);
    block.attributes = annotations;
    return ir_commit(ctx, &block.node);
}

bool schedule_annotate(Schedule *schedule, const IrNode *target, const char *key,
                       const IrNode *value) {
    IrContext *ctx = schedule->ctx;
    const IrNode *statement = schedule_need_target(schedule, target);
    if (!statement)
        return false;
    if (words_has_prefix(key, "irc."))
        return schedule_refuse(schedule, "'%s' records a proof, so only irc may set it", key);
    if (!value && !schedule_annotation(schedule, target, key))
        return schedule_refuse(schedule, "there is no annotation '%s'", key);
    IrList annotations = ir_with_attribute(ctx, annotations_of(schedule, target), key, value);
    if (schedule_is_root(schedule, target))
        schedule->function = with_root(ctx, schedule->function, annotations, statement);
    else
        schedule_replace(schedule, statement, with_annotations(ctx, statement, annotations));
    return true;
}
