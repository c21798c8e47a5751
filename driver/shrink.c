#include "driver/shrink.h"

#include "ir/graph.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/graph/function.h"
#include "passes/graph/uses.h"

typedef struct {
    ShrinkRequest *request;
    bool takes_last; /* Of several operands or arms, keep the last and not the first. */
    Map dropped;     /* The variables whose bindings are gone. */
} Shrinker;

/* Counts a site. Handlers rewrite their children first, so that a choice renumbers no other site.
 */
static bool is_chosen(const IrRewriter *rewriter) {
    ShrinkRequest *request = ((Shrinker *)rewriter->state)->request;
    int site = request->site_count++;
    return site >= request->begin && site < request->end;
}

static bool takes_last(const IrRewriter *rewriter) {
    return ((Shrinker *)rewriter->state)->takes_last;
}

/* The items that are not chosen. Those in the set `needed` are no sites. */
static IrList drop_items(IrRewriter *rewriter, IrList items, const Map *needed) {
    IrVector kept = {0};
    IR_EACH (IrNode, item, items)
        if ((needed && map_has(needed, item)) || !is_chosen(rewriter))
            ir_push(rewriter->ctx, &kept, item);
    return ir_finish(kept);
}

/* The operand that can stand for a value of `type`, or NULL. */
static const IrNode *pick_operand(const IrRewriter *rewriter, IrList operands, const IrType *type) {
    const IrNode *picked = NULL;
    IR_EACH (IrNode, operand, operands)
        if (operand->type == type && (!picked || takes_last(rewriter)))
            picked = operand;
    return picked;
}

static const IrNode *drop_functions(IrRewriter *rewriter, const IrNode *node) {
    IrModule module = *ir_as_module(node);
    module.functions = drop_items(rewriter, module.functions, NULL);
    return module.functions.count ? ir_commit(rewriter->ctx, &module.node) : node;
}

static const IrNode *return_early(IrRewriter *rewriter, const IrNode *node) {
    IrFunction function = *ir_as_function(node);
    IrList bindings = function.body->bindings;
    int length = 0;
    for (int i = 0; i < bindings.count; i++)
        if (is_chosen(rewriter) && !length)
            length = i + 1;
    if (!length)
        return node;
    IrScopeBuilder builder = {.ctx = rewriter->ctx};
    ir_push_all(rewriter->ctx, &builder.bindings, ir_list_slice(bindings, 0, length));
    function.body =
        ir_finish_scope(&builder, IR_NODE(ir_as_binding(bindings.items[length - 1])->var));
    return &graph_infer_function(rewriter->ctx, function)->node;
}

static const IrNode *drop_bindings(IrRewriter *rewriter, const IrNode *node) {
    IrScope scope = *ir_as_scope(ir_rewrite_children(rewriter, node));
    IrVector kept = {0};
    IR_EACH (IrBinding, binding, scope.bindings) {
        if (is_chosen(rewriter))
            map_add(rewriter->ctx->arena, &((Shrinker *)rewriter->state)->dropped, binding->var);
        else
            ir_push(rewriter->ctx, &kept, &binding->node);
    }
    scope.bindings = ir_finish(kept);
    return ir_commit(rewriter->ctx, &scope.node);
}

/* What is still used of the dropped bindings becomes a parameter. */
static const IrNode *take_dropped(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    IrFunction function = *ir_as_function(ir_rewrite_children(rewriter, node));
    IrVector parameters = {0};
    ir_push_all(ctx, &parameters, function.parameters);
    IR_EACH (IrNode, var, ir_free_variables(ctx, &function.body->node))
        if (map_has(&((Shrinker *)rewriter->state)->dropped, var))
            ir_push(ctx, &parameters, var);
    function.parameters = ir_finish(parameters);
    return ir_commit(ctx, &function.node);
}

/* Lets an operand, or one arm of a branch, stand for a binding. */
static const IrNode *bypass_bindings(IrRewriter *rewriter, const IrNode *node) {
    IrScopeBuilder builder = {.ctx = rewriter->ctx};
    IR_EACH (IrNode, original, ir_as_scope(node)->bindings) {
        const IrBinding *binding = ir_as_binding(ir_rewrite(rewriter, original));
        const IrBranch *branch = ir_as_branch(binding->value);
        const IrScope *arm = !branch                ? NULL
                             : takes_last(rewriter) ? branch->otherwise
                                                    : branch->then;
        const IrNode *stand_in =
            arm ? arm->result
                : pick_operand(rewriter, graph_operands(rewriter->ctx, binding->value),
                               binding->var->node.type);
        if (stand_in && is_chosen(rewriter)) {
            ir_push_all(rewriter->ctx, &builder.bindings, arm ? arm->bindings : IR_EMPTY);
            ir_replace(rewriter, IR_NODE(ir_as_binding(original)->var), stand_in);
        } else {
            ir_push(rewriter->ctx, &builder.bindings, &binding->node);
        }
    }
    return &ir_finish_scope(&builder, ir_rewrite(rewriter, ir_as_scope(node)->result))->node;
}

/* Drops unused parameters, and attributes. */
static void trim_head(IrRewriter *rewriter, const IrNode *body, IrList *parameters,
                      IrList *attributes) {
    Map used = {0};
    IR_EACH (IrNode, var, ir_free_variables(rewriter->ctx, body))
        map_add(rewriter->ctx->arena, &used, var);
    *parameters = drop_items(rewriter, *parameters, &used);
    *attributes = drop_items(rewriter, *attributes, NULL);
}

static const IrNode *trim_function(IrRewriter *rewriter, const IrNode *node) {
    IrFunction function = *ir_as_function(node);
    trim_head(rewriter, &function.body->node, &function.parameters, &function.attributes);
    return ir_commit(rewriter->ctx, &function.node);
}

static const IrNode *trim_kernel(IrRewriter *rewriter, const IrNode *node) {
    IrPrimFunc kernel = *ir_as_prim_func(node);
    trim_head(rewriter, kernel.body, &kernel.parameters, &kernel.attributes);
    return ir_commit(rewriter->ctx, &kernel.node);
}

static const IrNode *drop_statements(IrRewriter *rewriter, const IrNode *node) {
    IrList statements = ir_rewrite_list(rewriter, ir_as_sequence(node)->statements);
    return ir_sequence(rewriter->ctx, drop_items(rewriter, statements, NULL));
}

static const IrNode *block_contents(IrContext *ctx, const IrBlock *block) {
    const IrNode *body = block->body;
    IR_EACH (IrAxis, axis, block->axes)
        body = ir_substitute(ctx, body, IR_NODE(axis->var), axis->value);
    return body;
}

static const IrNode *statement_contents(const IrRewriter *rewriter, const IrNode *node) {
    const IrFor *loop = ir_as_for(node);
    const IrLet *let = ir_as_let(node);
    const IrIf *branch = ir_as_if(node);
    switch (node->kind) {
    case IR_FOR:
        return ir_substitute(rewriter->ctx, loop->body, IR_NODE(loop->var), loop->min);
    case IR_LET:
        return ir_substitute(rewriter->ctx, let->body, IR_NODE(let->var), let->value);
    case IR_IF:
        return takes_last(rewriter) && branch->otherwise ? branch->otherwise : branch->then;
    case IR_BLOCK:
        return block_contents(rewriter->ctx, ir_as_block(node));
    case IR_WHILE:
        return ir_as_while(node)->body;
    case IR_ALLOCATE:
        return ir_as_allocate(node)->body;
    case IR_DECLARE:
        return ir_as_declare(node)->body;
    case IR_ANNOTATE:
        return ir_as_annotate(node)->body;
    default:
        return node;
    }
}

static const IrNode *unwrap_statement(IrRewriter *rewriter, const IrNode *node) {
    node = ir_rewrite_children(rewriter, node);
    return is_chosen(rewriter) ? statement_contents(rewriter, node) : node;
}

static IrList operands_of(IrContext *ctx, const IrNode *node) {
    const IrBinary *binary = ir_as_binary(node);
    const IrSelect *select = ir_as_select(node);
    if (binary)
        return IR_LIST(ctx, binary->left, binary->right);
    if (select)
        return IR_LIST(ctx, select->if_true, select->if_false);
    return ir_as_intrinsic(node) ? ir_as_intrinsic(node)->arguments : IR_EMPTY;
}

/* Replaces an expression with an operand, or else with 1. */
static const IrNode *simplify_expression(IrRewriter *rewriter, const IrNode *node) {
    node = ir_rewrite_children(rewriter, node);
    DType dtype = ir_dtype(node);
    if (!is_chosen(rewriter) || dtype_is_void(dtype) || dtype_is_handle(dtype))
        return node;
    const IrNode *operand = pick_operand(rewriter, operands_of(rewriter->ctx, node), node->type);
    return operand ? operand : ir_int(rewriter->ctx, dtype, 1);
}

typedef struct {
    IrRewriteFn *on[IR_KIND_COUNT];
    bool takes_last;
} Way;

#define ON_EXPRESSIONS(handler) \
    {[IR_BINARY] = handler, \
     [IR_SELECT] = handler, \
     [IR_INTRINSIC] = handler, \
     [IR_CAST] = handler, \
     [IR_LOAD] = handler}

static const Way ways[] = {
    {.on = {[IR_MODULE] = drop_functions}},
    {.on = {[IR_FUNCTION] = return_early}},
    {.on = {[IR_SCOPE] = drop_bindings, [IR_FUNCTION] = take_dropped}},
    {.on = {[IR_SCOPE] = bypass_bindings}},
    {.on = {[IR_SCOPE] = bypass_bindings, [IR_IF] = unwrap_statement}, .takes_last = true},
    {.on = {[IR_SEQUENCE] = drop_statements}},
    {.on = {[IR_FOR] = unwrap_statement,
            [IR_LET] = unwrap_statement,
            [IR_IF] = unwrap_statement,
            [IR_BLOCK] = unwrap_statement,
            [IR_WHILE] = unwrap_statement,
            [IR_ALLOCATE] = unwrap_statement,
            [IR_DECLARE] = unwrap_statement,
            [IR_ANNOTATE] = unwrap_statement}},
    {.on = ON_EXPRESSIONS(simplify_expression)},
    {.on = ON_EXPRESSIONS(simplify_expression), .takes_last = true},
    {.on = {[IR_FUNCTION] = trim_function, [IR_PRIM_FUNC] = trim_kernel}},
};

int shrink_way_count(void) { return COUNT_OF(ways); }

const IrModule *shrink_module(IrContext *ctx, const IrModule *module, ShrinkRequest *request) {
    Shrinker shrinker = {.request = request, .takes_last = ways[request->way].takes_last};
    IrRewriter rewriter = {.ctx = ctx, .state = &shrinker};
    for (int kind = 0; kind < IR_KIND_COUNT; kind++)
        rewriter.on[kind] = ways[request->way].on[kind];
    request->site_count = 0;
    return ir_as_module(ir_rewrite(&rewriter, &module->node));
}
