/* One sweep forward records what each value may hold; one sweep back extends every value's life to
 * that of its holders. A value that is not understood may hold everything that it was made from. */
#include "passes/graph/memory/lifetime.h"

#include "ir/ops/op.h"
#include "ir/traversal/walk.h"

static int later(int a, int b) { return a > b ? a : b; }

static Lifetime *new_lifetime(Lifetimes *lifetimes, int time) {
    Lifetime *lifetime = ARENA_NEW(lifetimes->ctx->arena, Lifetime);
    *lifetime = (Lifetime){.first = time, .last = time, .last_held = -1};
    return lifetime;
}

static Lifetime *record(Lifetimes *lifetimes, Lifetime *lifetime) {
    VECTOR_PUSH(lifetimes->ctx->arena, &lifetimes->all, lifetime);
    return lifetime;
}

static Lifetime *of_variable(Lifetimes *lifetimes, const IrNode *var) {
    Lifetime *lifetime = map_get(&lifetimes->by_variable, var);
    if (!lifetime) {
        lifetime = record(lifetimes, new_lifetime(lifetimes, -1));
        map_put(lifetimes->ctx->arena, &lifetimes->by_variable, var, lifetime);
    }
    return lifetime;
}

static Lifetime *use(Lifetime *lifetime, int time) {
    lifetime->last = later(lifetime->last, time);
    return lifetime;
}

static Lifetime *fresh_outputs(Lifetimes *lifetimes, const IrType *type, int time) {
    Lifetime *result = new_lifetime(lifetimes, time);
    result->is_tuple = type->type_kind == IR_TYPE_TUPLE;
    result->is_fresh = !result->is_tuple;
    if (result->is_tuple)
        IR_EACH (IrType, field, type->fields)
            VECTOR_PUSH(lifetimes->ctx->arena, &result->held,
                        fresh_outputs(lifetimes, field, time));
    return record(lifetimes, result);
}

static bool may_hold_memory(const IrNode *value) {
    const IrType *type = value->type;
    if (!type) /* A nested function, which holds what it captures. */
        return true;
    if (type->type_kind == IR_TYPE_SCALAR)
        return dtype_is_handle(type->dtype);
    return type->type_kind == IR_TYPE_TUPLE ? type->fields.count > 0
                                            : type->type_kind != IR_TYPE_SHAPE;
}

static Lifetime *of_other_value(Lifetimes *lifetimes, const IrNode *value, int time) {
    IrContext *ctx = lifetimes->ctx;
    bool is_fresh = value->kind == IR_KERNEL_CALL || op_as_call(value, "R.builtin.alloc_tensor");
    const OpInfo *op = ir_as_call(value) ? ir_as_call(value)->op : NULL;
    bool holds = !is_fresh && !(op && op_is_elementwise(op)) && may_hold_memory(value);
    Lifetime *result = new_lifetime(lifetimes, time);
    IR_EACH (IrNode, var, ir_free_variables(ctx, value)) {
        Lifetime *operand = use(of_variable(lifetimes, var), time);
        if (holds)
            VECTOR_PUSH(ctx->arena, &result->held, operand);
    }
    return is_fresh ? fresh_outputs(lifetimes, value->type, time) : record(lifetimes, result);
}

static Lifetime *of_value(Lifetimes *lifetimes, const IrNode *value, int time) {
    if (value->kind == IR_VAR)
        return use(of_variable(lifetimes, value), time);
    const IrCall *view = op_as_call(value, "R.reshape");
    if (view)
        return of_value(lifetimes, view->arguments.items[0], time);
    const IrCall *append = op_as_call(value, "R.builtin.append");
    if (append) {
        of_value(lifetimes, append->arguments.items[1], time);
        return of_other_value(lifetimes, append->arguments.items[0], time);
    }
    const IrField *field = ir_as_field(value);
    if (field && field->tuple->kind == IR_VAR) {
        Lifetime *tuple = of_variable(lifetimes, field->tuple);
        bool is_known = tuple->is_tuple && field->index < tuple->held.count;
        return use(is_known ? tuple->held.items[field->index] : tuple, time);
    }
    const IrTuple *tuple = ir_as_tuple(value);
    if (!tuple)
        return of_other_value(lifetimes, value, time);
    Lifetime *result = new_lifetime(lifetimes, time);
    result->is_tuple = true;
    IR_EACH (IrNode, item, tuple->fields)
        VECTOR_PUSH(lifetimes->ctx->arena, &result->held, of_value(lifetimes, item, time));
    return record(lifetimes, result);
}

Lifetimes lifetimes_of_scope(IrContext *ctx, const IrScope *scope) {
    Lifetimes lifetimes = {.ctx = ctx, .end = scope->bindings.count};
    for (int time = 0; time < scope->bindings.count; time++) {
        const IrBinding *binding = ir_as_binding(scope->bindings.items[time]);
        Lifetime *lifetime = of_value(&lifetimes, binding->value, time);
        map_put(ctx->arena, &lifetimes.by_variable, binding->var, lifetime);
    }
    of_value(&lifetimes, scope->result, lifetimes.end);
    for (int i = lifetimes.all.count - 1; i >= 0; i--) {
        const Lifetime *holder = lifetimes.all.items[i];
        VECTOR_EACH (Lifetime *, held, holder->held) {
            use(*held, holder->last);
            (*held)->last_held = later((*held)->last_held, holder->last);
        }
    }
    return lifetimes;
}

const Lifetime *lifetime_of(const Lifetimes *lifetimes, const IrNode *value) {
    return map_get(&lifetimes->by_variable, value);
}

bool lifetime_allows_overwrite(const Lifetimes *lifetimes, int time, IrList arguments, int index) {
    const Lifetime *lifetime = lifetime_of(lifetimes, arguments.items[index]);
    if (!lifetime || !lifetime->is_fresh || lifetime->last > time || lifetime->last_held >= time)
        return false;
    for (int i = 0; i < arguments.count; i++)
        if (i != index && lifetime_of(lifetimes, arguments.items[i]) == lifetime)
            return false;
    return true;
}
