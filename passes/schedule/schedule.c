#include "passes/schedule/schedule.h"

#include "ir/traversal/layout.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"

static const char *numbered(IrContext *ctx, const Map *taken, const char *base) {
    const char *name = ir_intern(ctx, base);
    for (int number = 1; map_has(taken, name); number++)
        name = ir_intern(ctx, arena_format(ctx->arena, "%s_%d", base, number));
    return name;
}

static Map block_names(const Schedule *schedule) {
    Map names = {0};
    IR_EACH (IrBlock, block, schedule_blocks(schedule))
        map_add(schedule->ctx->arena, &names, block->name);
    return names;
}

typedef struct {
    Map taken, seen;
} Naming;

static const IrNode *name_block(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    Naming *naming = rewriter->state;
    const char *name = ir_name(node);
    if (!name || !map_add(ctx->arena, &naming->seen, name)) {
        name = numbered(ctx, &naming->taken, name ? name : "block");
        map_add(ctx->arena, &naming->taken, name);
    }
    node = ir_rewrite_children(rewriter, node);
    IrBlock block = *ir_as_block(node);
    block.name = name;
    return name == ir_name(node) ? node : ir_commit(ctx, &block.node);
}

Schedule schedule_create(IrContext *ctx, const IrPrimFunc *function) {
    Schedule schedule = {.ctx = ctx, .function = function};
    Naming naming = {.taken = block_names(&schedule)};
    IrRewriter rewriter = {
        .ctx = ctx, .state = &naming, .on = {[IR_BLOCK] = name_block, [IR_STORE] = ir_keep}};
    schedule.function = ir_as_prim_func(ir_rewrite(&rewriter, &function->node));
    return schedule;
}

IrList schedule_blocks(const Schedule *schedule) {
    return ir_collect(schedule->ctx, schedule->function->body, IR_BLOCK);
}

/* Appends the statements from `node` down to the one that `key` names: a statement, a loop's
 * variable or a block's name. Returns false, appending nothing, if it is not there. */
static bool descend(IrContext *ctx, const IrNode *node, const void *key, IrVector *path) {
    ir_push(ctx, path, node);
    if (node == key || (ir_as_for(node) && ir_as_for(node)->var == key) ||
        (ir_as_block(node) && ir_name(node) == key))
        return true;
    IR_EACH_FIELD (field, node)
        IR_EACH (IrNode, child, ir_field_nodes(node, field))
            if (ir_is_statement(child) && descend(ctx, child, key, path))
                return true;
    path->count--;
    return false;
}

static IrList find_path(const Schedule *schedule, const void *key) {
    IrVector path = {0};
    descend(schedule->ctx, schedule->function->body, key, &path);
    return ir_finish(path);
}

const IrBlock *schedule_block(const Schedule *schedule, const char *name) {
    IrList path = find_path(schedule, ir_intern(schedule->ctx, name));
    return path.count ? ir_as_block(ir_list_last(path)) : NULL;
}

const IrFor *schedule_loop(const Schedule *schedule, const IrVar *loop) {
    IrList path = find_path(schedule, loop);
    return path.count ? ir_as_for(ir_list_last(path)) : NULL;
}

IrList schedule_loops(const Schedule *schedule, const char *block) {
    IrList path = find_path(schedule, ir_intern(schedule->ctx, block));
    IrVector loops = {0};
    for (int i = 0; i < path.count - 1; i++)
        if (ir_as_block(path.items[i]))
            loops.count = 0;
        else if (ir_as_for(path.items[i]))
            ir_push(schedule->ctx, &loops, IR_NODE(ir_as_for(path.items[i])->var));
    return ir_finish(loops);
}

IrList schedule_path(const Schedule *schedule, const IrNode *statement) {
    return find_path(schedule, statement);
}

Arith *schedule_facts(const Schedule *schedule, const IrNode *statement) {
    Arith *arith = arith_create(schedule->ctx);
    arith_enter(arith, &schedule->function->node);
    IrList path = schedule_path(schedule, statement);
    for (int i = 0; i < path.count - 1; i++) {
        const IrIf *branch = ir_as_if(path.items[i]);
        if (branch)
            arith_assume(arith, path.items[i + 1] == branch->then
                                    ? branch->condition
                                    : ir_not(schedule->ctx, branch->condition));
        arith_enter(arith, path.items[i]);
    }
    return arith;
}

static const IrNode *rebuild_path(IrRewriter *rewriter, const IrNode *node) {
    return ir_list_find(*(IrList *)rewriter->state, node) < 0 ? node
                                                              : ir_rewrite_children(rewriter, node);
}

void schedule_replace(Schedule *schedule, const IrNode *statement, const IrNode *replacement) {
    IrList path = schedule_path(schedule, statement);
    IR_ASSERT(path.count);
    IrRewriter rewriter = {.ctx = schedule->ctx, .state = &path};
    for (IrKind kind = IR_STORE; kind <= IR_BLOCK; kind++)
        rewriter.on[kind] = rebuild_path;
    ir_replace(&rewriter, statement, replacement);
    schedule_set_body(schedule, ir_rewrite(&rewriter, schedule->function->body));
}

void schedule_set_body(Schedule *schedule, const IrNode *body) {
    IrPrimFunc function = *schedule->function;
    function.body = body;
    schedule->function = ir_as_prim_func(ir_commit(schedule->ctx, &function.node));
}

const char *schedule_fresh_name(const Schedule *schedule, const char *name) {
    Map taken = block_names(schedule);
    return numbered(schedule->ctx, &taken, name);
}

const char *schedule_derived_name(const Schedule *schedule, const char *name, const char *suffix) {
    return schedule_fresh_name(schedule, arena_format(schedule->ctx->arena, "%s_%s", name, suffix));
}

bool schedule_refuse(Schedule *schedule, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    schedule->refusal = arena_vformat(schedule->ctx->arena, format, arguments);
    va_end(arguments);
    return false;
}
