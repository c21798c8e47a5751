#include "ir/analysis/access_walk.h"

#include "ir/analysis/reduction.h"
#include "ir/intrinsics/gpu.h"
#include "ir/types/relation.h"

/* The bit of T.tvm_access_ptr's last argument that allows writing. */
enum { POINTER_WRITES = 2 };

static IrVisitFn visit;

bool ir_access_walk(IrAccessWalk *walk, const IrNode *node) {
    walk->values.ctx = walk->ctx;
    if (!walk->has_stopped)
        ir_walk(walk->ctx, node, visit, walk);
    return !walk->has_stopped;
}

static void walk_list(IrAccessWalk *walk, IrList nodes) {
    IR_EACH (IrNode, node, nodes)
        ir_access_walk(walk, node);
}

const IrNode *ir_access_resolve(IrAccessWalk *walk, const IrNode *expression) {
    return ir_rewrite(&walk->values, expression);
}

IrList ir_access_resolve_list(IrAccessWalk *walk, IrList expressions) {
    return ir_rewrite_list(&walk->values, expressions);
}

/* ---- Scopes ---- */

static void push_link(IrAccessWalk *walk, IrAccessScope link) {
    walk->site.scope = ir_scope_push(walk->ctx, walk->site.scope, link);
}

/* A statement that stands in two places binds its variable twice, so an earlier value must go. */
static void forget_value(IrAccessWalk *walk, const IrVar *var) {
    if (map_get(&walk->values.replacements, var))
        ir_replace(&walk->values, &var->node, NULL);
}

static void push_unknown(IrAccessWalk *walk, const IrVar *var) {
    forget_value(walk, var);
    map_add(walk->ctx->arena, &walk->unknown, var);
    push_link(walk, (IrAccessScope){.var = var});
}

static void push_branch(IrAccessWalk *walk, const IrNode *condition) {
    const IrNode *guard = ir_access_resolve(walk, condition);
    bool is_known = ir_is_pure(guard) && ir_dtype(guard).lanes == 1;
    push_link(walk, (IrAccessScope){.guard = guard, .condition = is_known ? guard : NULL});
}

static void push_loop(IrAccessWalk *walk, const IrFor *loop) {
    const IrNode *min = ir_access_resolve(walk, loop->min);
    const IrNode *extent = ir_access_resolve(walk, loop->extent);
    IrAccessScope link = {.statement = &loop->node, .var = loop->var};
    if (ir_is_pure(min) && ir_is_pure(extent))
        link.range = ir_range(walk->ctx, min, extent);
    forget_value(walk, loop->var);
    push_link(walk, link);
}

static void bind_value(IrAccessWalk *walk, const IrVar *var, const IrNode *value) {
    DType dtype = ir_dtype(&var->node);
    bool has_right_type =
        walk->replaces_any_number ? !dtype_is_handle(dtype) : dtype_is_integer(dtype);
    if (walk->replaces_all || (walk->largest_value && ir_is_pure(value) && has_right_type)) {
        value = ir_cast(walk->ctx, dtype, ir_access_resolve(walk, value));
        if (walk->replaces_all || (int64_t)value->size <= walk->largest_value) {
            ir_replace(&walk->values, &var->node, value);
            return;
        }
    }
    push_unknown(walk, var);
}

/* `condition` is NULL for a body that always runs. */
static void walk_under(IrAccessWalk *walk, const IrNode *condition, const IrNode *body) {
    const IrAccessScope *outer = walk->site.scope;
    if (condition)
        push_branch(walk, condition);
    ir_access_walk(walk, body);
    walk->site.scope = outer;
}

static void walk_arms(IrAccessWalk *walk, const IrNode *condition, const IrNode *if_true,
                      const IrNode *if_false) {
    ir_access_walk(walk, condition);
    walk_under(walk, condition, if_true);
    if (if_false)
        walk_under(walk, ir_not(walk->ctx, condition), if_false);
}

/* ---- Uses ---- */

static void report(IrAccessWalk *walk, IrUse use) {
    if (use.buffer)
        use.data = use.buffer->data;
    if (!walk->has_stopped)
        walk->use(walk, &use);
}

static void walk_element(IrAccessWalk *walk, IrUse use) {
    walk_list(walk, use.indices);
    ir_access_walk(walk, use.mask);
    report(walk, use);
}

static IrUse use_of_load(IrUseKind kind, const IrLoad *load, bool is_write) {
    return (IrUse){kind, &load->node, NULL, load->buffer, load->indices, load->mask, is_write};
}

static void walk_layout(IrAccessWalk *walk, const IrBuffer *buffer) {
    walk_list(walk, buffer->shape);
    walk_list(walk, buffer->strides);
    ir_access_walk(walk, buffer->offset);
}

static void walk_definition(IrAccessWalk *walk, IrUseKind kind, const IrBuffer *buffer) {
    walk_layout(walk, buffer);
    report(walk, (IrUse){kind, &buffer->node, .buffer = buffer});
}

/* The arguments are a type, the memory, an offset, an extent and a mode. */
static void walk_pointer(IrAccessWalk *walk, const IrIntrinsic *call) {
    IrList arguments = call->arguments;
    walk_list(walk, ir_list_slice(arguments, 2, arguments.count));
    bool is_write = walk->site.matrix == IR_NO_MATRIX
                        ? ir_int_or(arguments.items[4], POINTER_WRITES) & POINTER_WRITES
                        : walk->site.matrix == IR_MATRIX_STORE;
    report(walk, (IrUse){IR_USE_POINTER, &call->node, ir_as_var(arguments.items[1]),
                         .is_write = is_write});
}

/* Returns false for an intrinsic that only evaluates its arguments. */
static bool walk_intrinsic(IrAccessWalk *walk, const IrIntrinsic *call) {
    IrGpuOperation operation = ir_gpu_operation(&call->node);
    const IrLoad *element = call->arguments.count ? ir_as_load(call->arguments.items[0]) : NULL;
    if (element && call->intrinsic == IR_INTRINSIC_ADDRESS_OF) {
        walk_element(walk,
                     use_of_load(IR_USE_ADDRESS, element, walk->site.matrix != IR_MATRIX_LOAD));
    } else if (element && call->intrinsic == IR_INTRINSIC_PREFETCH) {
        walk_element(walk, use_of_load(IR_USE_PREFETCH, element, false));
    } else if (operation == IR_GPU_POINTER && ir_as_var(call->arguments.items[1])) {
        walk_pointer(walk, call);
    } else if (operation == IR_GPU_ALLREDUCE) {
        walk_list(walk, call->arguments);
        IR_EACH (IrNode, argument, call->arguments)
            if (ir_as_load(argument))
                report(walk, use_of_load(IR_USE_RESULT, ir_as_load(argument), true));
    } else if (operation == IR_GPU_LOAD_MATRIX || operation == IR_GPU_STORE_MATRIX) {
        IrMatrixTransfer outer = walk->site.matrix;
        walk->site.matrix = operation == IR_GPU_LOAD_MATRIX ? IR_MATRIX_LOAD : IR_MATRIX_STORE;
        walk_list(walk, call->arguments);
        walk->site.matrix = outer;
    } else {
        return false;
    }
    return true;
}

/* Returns false for an expression that needs only its children walked. */
static bool walk_expression(IrAccessWalk *walk, const IrNode *node) {
    const IrSelect *select = ir_as_select(node);
    switch (node->kind) {
    case IR_LOAD:
        if (!walk->loads_seen || map_add(walk->ctx->arena, walk->loads_seen, node))
            walk_element(walk, use_of_load(IR_USE_LOAD, ir_as_load(node), false));
        return true;
    case IR_VAR:
        if (dtype_is_handle(ir_dtype(node)))
            report(walk, (IrUse){IR_USE_POINTER, node, ir_as_var(node), .is_write = true});
        return true;
    case IR_BUFFER:
        report(walk, (IrUse){IR_USE_VIEW, node, .buffer = ir_as_buffer(node)});
        return true;
    case IR_INTRINSIC:
        return walk_intrinsic(walk, ir_as_intrinsic(node));
    case IR_SELECT:
        if (!walk->selects_are_branches || walk->loads_seen ||
            (walk->only_lazy_selects && !select->is_lazy))
            return false;
        walk_arms(walk, select->condition, select->if_true, select->if_false);
        return true;
    default:
        return false;
    }
}

/* A subexpression that the arms of nested selects share would be walked once for each path to it.
 * So in a large expression each load is reported once, under one link that stands for all the
 * selects. */
static void walk_large_expression(IrAccessWalk *walk, const IrNode *node) {
    const IrAccessScope *outer = walk->site.scope;
    Map loads_seen = {0};
    walk->loads_seen = &loads_seen;
    push_link(walk, (IrAccessScope){0});
    if (!walk_expression(walk, node))
        ir_walk_children(walk->ctx, node, visit, walk);
    walk->loads_seen = NULL;
    walk->site.scope = outer;
}

/* ---- Statements ---- */

/* A variable in a matched buffer's shape takes the region's extent. */
static void bind_match_shape(IrAccessWalk *walk, const IrMatch *match) {
    IrList shape = match->buffer->shape, ranges = match->source->ranges;
    for (int i = 1; i <= shape.count && i <= ranges.count; i++) {
        const IrVar *var = ir_as_var(shape.items[shape.count - i]);
        if (var && !map_has(&walk->values.replacements, var))
            bind_value(walk, var, ir_as_range(ranges.items[ranges.count - i])->extent);
    }
}

static void walk_matches(IrAccessWalk *walk, IrList matches) {
    IR_EACH (IrMatch, match, matches) {
        walk_list(walk, match->source->ranges);
        report(walk, (IrUse){IR_USE_MATCH, &match->node, .buffer = match->source->buffer});
        walk_layout(walk, match->buffer);
        if (walk->replaces_all)
            bind_match_shape(walk, match);
    }
    IR_EACH (IrMatch, match, matches)
        IR_EACH (IrVar, symbol, ir_symbols_bound_by(walk->ctx, &match->buffer->node))
            if (!map_get(&walk->values.replacements, symbol) &&
                !ir_varies_within(walk->ctx, &symbol->node, walk->site.scope, NULL))
                push_unknown(walk, symbol);
}

/* A block's declared regions are never trusted, so they are left out. */
static void walk_block(IrAccessWalk *walk, const IrBlock *block) {
    ir_access_walk(walk, block->predicate);
    if (block->predicate)
        push_branch(walk, block->predicate);
    walk->site.block = block;
    IR_EACH (IrAxis, axis, block->axes) {
        ir_access_walk(walk, axis->min);
        ir_access_walk(walk, axis->extent);
        ir_access_walk(walk, axis->value);
        bind_value(walk, axis->var, axis->value);
    }
    IR_EACH (IrBuffer, buffer, block->allocations)
        walk_definition(walk, IR_USE_ALLOCATE, buffer);
    walk_matches(walk, block->matches);
    walk_list(walk, block->attributes);
    if (block->init) {
        bool was_init = walk->site.is_init;
        walk->site.is_init = true;
        walk_under(walk, ir_init_condition(walk->ctx, block), block->init);
        walk->site.is_init = was_init;
    }
    ir_access_walk(walk, block->body);
}

static void walk_statement(IrAccessWalk *walk, const IrNode *node) {
    const IrStore *store = ir_as_store(node);
    const IrFor *loop = ir_as_for(node);
    const IrIf *branch = ir_as_if(node);
    const IrLet *let = ir_as_let(node);
    if (store) {
        ir_access_walk(walk, store->value);
        walk_element(walk, (IrUse){IR_USE_STORE, node, NULL, store->buffer, store->indices,
                                   store->mask, true});
    } else if (loop) {
        ir_access_walk(walk, loop->min);
        ir_access_walk(walk, loop->extent);
        walk_list(walk, loop->attributes);
        push_loop(walk, loop);
        ir_access_walk(walk, loop->body);
    } else if (branch) {
        walk_arms(walk, branch->condition, branch->then, branch->otherwise);
    } else if (let) {
        ir_access_walk(walk, let->value);
        bind_value(walk, let->var, let->value);
        ir_access_walk(walk, let->body);
    } else if (ir_as_allocate(node)) {
        walk_definition(walk, IR_USE_ALLOCATE, ir_as_allocate(node)->buffer);
        ir_access_walk(walk, ir_as_allocate(node)->body);
    } else if (ir_as_declare(node)) {
        walk_definition(walk, IR_USE_VIEW, ir_as_declare(node)->buffer);
        ir_access_walk(walk, ir_as_declare(node)->body);
    } else if (ir_as_block(node)) {
        walk_block(walk, ir_as_block(node));
    } else {
        if (ir_as_while(node))
            push_link(walk, (IrAccessScope){.statement = node});
        ir_walk_children(walk->ctx, node, visit, walk);
    }
}

static IrWalkStep visit(const IrNode *node, void *state) {
    IrAccessWalk *walk = state;
    IrWalkStep step = walk->enter ? walk->enter(walk, node) : IR_WALK_ENTER;
    walk->has_stopped |= step == IR_WALK_STOP;
    if (step != IR_WALK_ENTER)
        return step;
    if (ir_is_statement(node)) {
        IrAccessSite outer = walk->site;
        if (node->span.end)
            walk->site.span = node->span;
        walk_statement(walk, node);
        walk->site = outer;
        if (walk->leave)
            walk->leave(walk, node);
    } else if (walk->selects_are_branches && !walk->loads_seen &&
               node->size > IR_ACCESS_SIZE_LIMIT) {
        walk_large_expression(walk, node);
    } else if (!walk_expression(walk, node)) {
        return IR_WALK_ENTER;
    }
    return walk->has_stopped ? IR_WALK_STOP : IR_WALK_SKIP;
}
