/* Places the tensors that do not outlive their scope in one storage, where they share memory:
 *     a = R.builtin.alloc_tensor(R.shape([4]), "float32", 0)
 * =>  storage = R.memory.alloc_storage(R.shape([128]), 0, "global", "uint8")
 *     a = R.memory.alloc_tensor(storage, 64, R.shape([4]), "float32")
 * Runs after CallTIRRewrite.
 *
 * A size is a count of some unit: a byte, or an expression such as n * m. One that needs a variable
 * bound after the storage was allocated starts a new storage. */
#include "passes/pass.h"

#include "ir/arith/arith.h"
#include "ir/attribute.h"
#include "ir/ops/op.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "ir/types/relation.h"
#include "passes/graph/memory/lifetime.h"
#include "passes/graph/memory/symbolic_packing.h"
#include "support/integer.h"

enum { ALIGNMENT = 64 };

typedef struct {
    int first; /* It is allocated just before this binding. */
    IrVector units;
    VECTOR(SymbolicBlock) blocks;
    const IrNode *var;
} Storage;

typedef struct {
    Storage *storage; /* NULL for a binding that stays as it is. */
    int block;
} Placement;

typedef struct {
    IrContext *ctx;
    Arith *arith;
    const Map *known; /* The symbolic variables that the function's parameters bind. */
    Map bound_after;  /* Any other variable, to the first time at which it has a value. */
    Storage *first, *latest;
} Planner;

/* Splits an aligned size in bytes into count * unit. Returns false if it is too large. */
static bool measure(Planner *planner, const IrType *type, int64_t *count, const IrNode **unit) {
    IrContext *ctx = planner->ctx;
    *count = dtype_bytes(type->dtype);
    *unit = ir_int64(ctx, 1);
    IR_EACH (IrNode, dimension, arith_simplify_list(planner->arith, type->shape)) {
        int64_t factor = ir_int_or(dimension, 1);
        const IrBinary *product = ir_as_operation(dimension, IR_MUL);
        if (product && ir_int_or(product->right, 0) > 0) {
            factor = ir_int_or(product->right, 0);
            *unit = ir_mul(ctx, *unit, product->left);
        } else if (dimension->kind != IR_INT) {
            *unit = ir_mul(ctx, *unit, dimension);
        }
        if (factor < 0 || (factor > 0 && *count > PACKING_LARGEST_COUNT / factor))
            return false;
        *count *= factor;
    }
    if (ir_is_int(*unit, 1)) {
        *count = int_round_up(*count, ALIGNMENT);
        return true;
    }
    /* A negative dimension is an error where its tensor is made. It must not misplace others. */
    if (!arith_prove(planner->arith, ir_binary_int(ctx, IR_GE, *unit, 0)))
        *unit = ir_binary_int(ctx, IR_MAX, *unit, 0);
    if (*count % ALIGNMENT != 0) {
        *unit = ir_ceil_div(ctx, ir_mul_int(ctx, *unit, *count), ir_int64(ctx, ALIGNMENT));
        *count = ALIGNMENT;
    }
    *unit = arith_simplify(planner->arith, *unit);
    return true;
}

static bool is_known_at(const Planner *planner, const IrNode *expression, int time) {
    IR_EACH (IrNode, var, ir_free_variables(planner->ctx, expression))
        if (map_get_int(&planner->bound_after, var) > time)
            return false;
    return true;
}

static Storage *storage_for(Planner *planner, const IrNode *unit, int time) {
    if (planner->first && is_known_at(planner, unit, planner->first->first))
        return planner->first;
    if (!planner->latest || !is_known_at(planner, unit, planner->latest->first)) {
        planner->latest = ARENA_NEW(planner->ctx->arena, Storage);
        planner->latest->first = time;
    }
    planner->first = planner->first ? planner->first : planner->latest;
    return planner->latest;
}

static Placement place(Planner *planner, const IrType *type, const Lifetime *lifetime) {
    Arena *arena = planner->ctx->arena;
    SymbolicBlock block = {.first = lifetime->first, .last = lifetime->last};
    const IrNode *unit;
    if (!measure(planner, type, &block.count, &unit))
        return (Placement){0};
    Storage *storage = storage_for(planner, unit, block.first);
    if (ir_list_find(ir_finish(storage->units), unit) < 0) {
        if (storage->units.count == PACKING_MOST_UNITS)
            return (Placement){0};
        ir_push(planner->ctx, &storage->units, unit);
    }
    block.unit = ir_list_find(ir_finish(storage->units), unit);
    VECTOR_PUSH(arena, &storage->blocks, block);
    return (Placement){storage, storage->blocks.count - 1};
}

static void note_variables(Planner *planner, const IrBinding *binding, int time) {
    IrContext *ctx = planner->ctx;
    const IrNode *var = &binding->var->node;
    if (ir_is_scalar(var))
        map_put_int(ctx->arena, &planner->bound_after, var, time + 1);
    if (binding->is_cast)
        IR_EACH (IrNode, symbol, ir_symbols_bound_by(ctx, var))
            if (!map_has(planner->known, symbol) && !map_has(&planner->bound_after, symbol))
                map_put_int(ctx->arena, &planner->bound_after, symbol, time + 1);
}

static bool is_plain_allocation(IrContext *ctx, const IrNode *value) {
    const IrCall *call = op_as_call(value, "R.builtin.alloc_tensor");
    if (!call || !value->type->has_shape || dtype_is_void(value->type->dtype))
        return false;
    /* Memory of another device or scope is not interchangeable with the storage's. */
    IR_EACH (IrNode, argument, ir_list_slice(call->arguments, 2, call->arguments.count))
        if (!ir_is_int(argument, 0) && argument != ir_string(ctx, "global"))
            return false;
    return true;
}

static const IrNode *storage_allocation(Planner *planner, const Storage *storage) {
    IrContext *ctx = planner->ctx;
    const IrNode *size = pack_symbolic(ctx, planner->arith, ir_finish(storage->units),
                                       storage->blocks.items, storage->blocks.count);
    IrList arguments = IR_LIST(ctx, ir_shape(ctx, IR_LIST(ctx, size)), ir_int64(ctx, 0),
                               ir_string(ctx, "global"), ir_string(ctx, "uint8"));
    return op_call(ctx, "R.memory.alloc_storage", arguments, IR_EMPTY);
}

static const IrNode *placed_tensor(Planner *planner, const IrType *type, Placement placement) {
    IrContext *ctx = planner->ctx;
    const IrNode *offset = placement.storage->blocks.items[placement.block].offset;
    IrList arguments = IR_LIST(ctx, placement.storage->var, offset, ir_shape(ctx, type->shape),
                               ir_string(ctx, dtype_name(ctx->arena, type->dtype)));
    IrCall call = *ir_as_call(op_call(ctx, "R.memory.alloc_tensor", arguments, IR_EMPTY));
    call.node.type = type; /* Keeps the virtual device. */
    return ir_commit(ctx, &call.node);
}

static const IrNode *apply(Planner *planner, const IrScope *scope, const Placement *placements) {
    IrContext *ctx = planner->ctx;
    IrScopeBuilder builder = {.ctx = ctx};
    for (int time = 0; time < scope->bindings.count; time++) {
        IrBinding binding = *ir_as_binding(scope->bindings.items[time]);
        Storage *storage = placements[time].storage;
        ctx->span = binding.node.span;
        if (storage && storage->first == time)
            storage->var = ir_emit(&builder, "storage", storage_allocation(planner, storage));
        if (storage)
            binding.value = placed_tensor(planner, binding.value->type, placements[time]);
        ir_push(ctx, &builder.bindings, ir_commit(ctx, &binding.node));
    }
    return IR_NODE(ir_finish_scope(&builder, scope->result));
}

static const IrNode *rewrite_scope(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const IrScope *scope = ir_as_scope(ir_rewrite_children(rewriter, node));
    Planner planner = *(Planner *)rewriter->state;
    Lifetimes lifetimes = lifetimes_of_scope(ctx, scope);
    Placement *placements = ARENA_ARRAY(ctx->arena, Placement, scope->bindings.count);
    for (int time = 0; time < scope->bindings.count; time++) {
        const IrBinding *binding = ir_as_binding(scope->bindings.items[time]);
        const Lifetime *lifetime = lifetime_of(&lifetimes, &binding->var->node);
        if (is_plain_allocation(ctx, binding->value) && !binding->in_dataflow &&
            !lifetime_escapes(&lifetimes, lifetime))
            placements[time] = place(&planner, binding->value->type, lifetime);
        note_variables(&planner, binding, time);
    }
    return planner.first ? apply(&planner, scope, placements) : &scope->node;
}

static const IrNode *run(const PassContext *pass, const IrFunction *function) {
    IrContext *ctx = pass->ctx;
    Map known = {0};
    IR_EACH (IrNode, parameter, function->parameters)
        IR_EACH (IrNode, symbol, ir_symbols_bound_by(ctx, parameter))
            map_add(ctx->arena, &known, symbol);
    Planner planner = {.ctx = ctx, .arith = arith_create(ctx), .known = &known};
    arith_enter(planner.arith, &function->node);
    IrRewriter rewriter = {.ctx = ctx, .state = &planner, .on = {[IR_SCOPE] = rewrite_scope}};
    return ir_rewrite(&rewriter, &function->node);
}

const PassInfo pass_static_plan_block_memory = {
    .name = "StaticPlanBlockMemory",
    .summary = "Packs the temporary tensors of each scope into one storage, by their lifetimes.",
    .on_function = run,
};
