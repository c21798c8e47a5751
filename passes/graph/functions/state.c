/* A state that a concatenation extends gets that axis first. Its rows then stay where they are as
 * it grows, and attention reads the keys of all heads in one stream:
 *     present = R.concat((past, new), axis=2)
 * becomes
 *     rows = R.builtin.append(past, R.permute_dims(new, [2, 0, 1, 3]))
 *     present = R.permute_dims(rows, [1, 2, 0, 3])
 * The function stays pure. Only its C functions treat the pairs differently. */
#include "passes/graph/functions/state.h"

#include "ir/attribute.h"
#include "ir/ops/op.h"
#include "ir/print.h"
#include "ir/traversal/walk.h"
#include "ir/types/relation.h"
#include "ir/types/signature.h"
#include "passes/graph/function.h"
#include "passes/graph/uses.h"
#include "passes/graph/weights/weights.h"

typedef struct {
    const IrNode *given, *kept; /* The parameter as it was, and as the library stores it. */
    const IrNode *result;
    const IrBinding *extension; /* The concatenation that gives the result, or NULL. */
    int axis;
} State;
typedef VECTOR(State) States;

typedef struct {
    IrContext *ctx;
    const IrFunction *function;
    Map definitions; /* A variable to its binding. */
    IrScopeBuilder builder;
} Keeper;

/* Looks through aliases and checks of shapes. */
static const IrNode *origin(const Keeper *keeper, const IrNode *atom) {
    const IrBinding *binding = map_get(&keeper->definitions, atom);
    const IrCall *check = binding ? op_as_call(binding->value, "R.require_shape") : NULL;
    if (check)
        return origin(keeper, check->arguments.items[0]);
    return binding && ir_is_atom(binding->value) ? origin(keeper, binding->value) : atom;
}

static IrList parts_of(const Keeper *keeper, const IrBinding *binding) {
    const IrCall *call = binding ? op_as_call(binding->value, "R.concat") : NULL;
    const IrTuple *parts = call ? ir_as_tuple(origin(keeper, call->arguments.items[0])) : NULL;
    return parts ? parts->fields : IR_EMPTY;
}

static void find_extension(const Keeper *keeper, State *state) {
    const IrBinding *binding = map_get(&keeper->definitions, origin(keeper, state->result));
    IrList parts = parts_of(keeper, binding);
    int rank = state->given->type->rank;
    if (parts.count != 2 || origin(keeper, parts.items[0]) != state->given ||
        parts.items[1]->type->rank != rank)
        return;
    int64_t axis = ir_int_attribute(ir_as_call(binding->value)->attributes, "axis", 0);
    state->extension = binding;
    state->axis = (int)(axis < 0 ? axis + rank : axis);
}

/* Moves the axis at `from` to `to`, and converts. */
static const IrNode *rearranged(Keeper *keeper, const IrNode *tensor, int from, int to,
                                DType dtype) {
    IrContext *ctx = keeper->ctx;
    IrList axes = IR_EMPTY;
    for (int i = 0; i < tensor->type->rank; i++)
        axes = i == from ? axes : ir_list_append(ctx, axes, ir_int64(ctx, i));
    const IrNode *order = ir_array(ctx, ir_list_insert(ctx, axes, to, ir_int64(ctx, from)));
    if (!dtype_equal(ir_dtype(tensor), dtype))
        tensor = ir_emit(
            &keeper->builder, "converted",
            op_call(ctx, "R.astype",
                    IR_LIST(ctx, tensor, ir_string(ctx, dtype_name(ctx->arena, dtype))), IR_EMPTY));
    return from == to
               ? tensor
               : ir_emit(&keeper->builder, "moved",
                         op_call(ctx, "R.permute_dims", IR_LIST(ctx, tensor, order), IR_EMPTY));
}

/* Binds the variable to the state's rows, in the form that the function was written for. */
static void emit_view(Keeper *keeper, const State *state, const IrVar *var, const IrNode *rows) {
    const IrNode *view = rearranged(keeper, rows, 0, state->axis, ir_dtype(state->given));
    if (ir_type_fit(keeper->ctx, view->type, var->node.type) != IR_FIT_ALWAYS)
        view = ir_emit_cast(&keeper->builder, var->name, view, var->node.type);
    ir_emit_as(&keeper->builder, var, view);
}

static void emit_extension(Keeper *keeper, State *state) {
    IrContext *ctx = keeper->ctx;
    const IrNode *more = rearranged(keeper, parts_of(keeper, state->extension).items[1],
                                    state->axis, 0, ir_dtype(state->kept));
    state->result =
        ir_emit(&keeper->builder, "rows",
                op_call(ctx, "R.builtin.append", IR_LIST(ctx, state->kept, more), IR_EMPTY));
    emit_view(keeper, state, state->extension->var, state->result);
}

static void emit_body(Keeper *keeper, States states) {
    IrList bindings = keeper->function->body->bindings;
    Map extended = {0};
    keeper->builder.in_dataflow = bindings.count && ir_as_binding(bindings.items[0])->in_dataflow;
    VECTOR_EACH (State, state, states)
        if (state->extension) {
            emit_view(keeper, state, ir_as_var(state->given), state->kept);
            map_put(keeper->ctx->arena, &extended, state->extension, state);
        }
    IR_EACH (IrBinding, binding, bindings) {
        keeper->ctx->span = binding->node.span;
        keeper->builder.in_dataflow = binding->in_dataflow;
        if (map_has(&extended, binding))
            emit_extension(keeper, map_get(&extended, binding));
        else
            ir_push(keeper->ctx, &keeper->builder.bindings, &binding->node);
    }
}

static IrList result_fields(Keeper *keeper) {
    IrContext *ctx = keeper->ctx;
    const IrNode *result = keeper->function->body->result, *tuple = origin(keeper, result);
    if (result->type->type_kind != IR_TYPE_TUPLE)
        return IR_LIST(ctx, result);
    if (!ir_as_tuple(tuple))
        ir_fail(ctx, keeper->function->node.span,
                "--state needs a function that lists its results in a tuple");
    return ir_as_tuple(tuple)->fields;
}

static State read_state(Keeper *keeper, const IrNode *given, const IrNode *result, bool in_half) {
    IrContext *ctx = keeper->ctx;
    IrType type = *given->type;
    if (type.type_kind != IR_TYPE_TENSOR || !type.has_shape || dtype_is_void(type.dtype))
        ir_fail(ctx, given->span, "the state '%s' must be a tensor of known rank and dtype",
                ir_name(given));
    IrType any = {.type_kind = IR_TYPE_TENSOR, .dtype = type.dtype, .rank = type.rank};
    bool may_fit = ir_type_fit(ctx, result->type, ir_type(ctx, any)) != IR_FIT_NEVER;
    for (int i = 0; may_fit && i < result->type->shape.count; i++)
        may_fit = !ir_as_int(type.shape.items[i]) ||
                  ir_int_or(result->type->shape.items[i], -1) < 0 ||
                  result->type->shape.items[i] == type.shape.items[i];
    if (!may_fit)
        ir_fail(ctx, given->span, "the state '%s' is %s, but its result is %s", ir_name(given),
                ir_show(ctx, IR_NODE(given->type)), ir_show(ctx, IR_NODE(result->type)));
    State state = {given, given, result};
    find_extension(keeper, &state);
    if (!state.extension)
        return state;
    type.shape = ir_list_insert(ctx, ir_list_without(ctx, type.shape, state.axis), 0,
                                type.shape.items[state.axis]);
    type.dtype = in_half && dtype_equal(type.dtype, DTYPE_FLOAT32) ? DTYPE_FLOAT16 : type.dtype;
    state.kept = IR_NODE(ir_var(ctx, ir_name(given), ir_type(ctx, type)));
    return state;
}

/* A dimension that no input gives starts at 0, which makes sense only if calls change it. */
static void check_sizes(IrContext *ctx, const IrModule *module, const IrNode *function,
                        States states) {
    IrEntryPoint entry = ir_entry_point(ctx, module, function);
    for (int i = 0; i < states.count; i++) {
        IrList shape = states.items[i].kept->type->shape,
               next = states.items[i].result->type->shape;
        for (int axis = 0; axis < next.count; axis++)
            if (entry.states.items[i].dimensions[axis].size < 0 &&
                shape.items[axis] == next.items[axis])
                ir_fail(
                    ctx, states.items[i].given->span,
                    "the size '%s' of the state '%s' does not grow, and no other input gives it",
                    ir_show(ctx, shape.items[axis]), ir_name(states.items[i].given));
    }
}

/* The items that are not taken. */
static IrList others(IrContext *ctx, IrList items, const bool *is_taken) {
    IrVector rest = {0};
    for (int i = 0; i < items.count; i++)
        if (!is_taken[i])
            ir_push(ctx, &rest, items.items[i]);
    return ir_finish(rest);
}

static IrList with_state_attributes(IrContext *ctx, IrList attributes, int count,
                                    const bool *is_state_result, int result_count) {
    IrList names = ir_list_attribute(attributes, IR_KEY_OUTPUT_NAMES);
    attributes = ir_with_attribute(
        ctx, attributes, IR_KEY_OUTPUT_NAMES,
        names.count == result_count ? ir_array(ctx, others(ctx, names, is_state_result)) : NULL);
    return ir_with_attribute(ctx, attributes, IR_KEY_STATE, ir_int64(ctx, count));
}

const IrModule *graph_keep_state(IrContext *ctx, const IrModule *module, const IrFunction *function,
                                 StatePairs pairs, bool in_half) {
    Keeper keeper = {ctx, function, .builder = {.ctx = ctx}};
    IR_EACH (IrBinding, binding, function->body->bindings)
        map_put(ctx->arena, &keeper.definitions, binding->var, binding);
    IrList inputs = graph_inputs(function), results = result_fields(&keeper);
    bool *is_state_input = ARENA_ARRAY(ctx->arena, bool, inputs.count),
         *is_state_result = ARENA_ARRAY(ctx->arena, bool, results.count);
    Map overwritten = graph_find_overwritten(ctx, module);
    States states = {0};
    VECTOR_EACH (const StatePair, pair, pairs) {
        const IrNode *given = inputs.items[pair->parameter];
        if (map_has(&overwritten, given))
            ir_fail(
                ctx, given->span,
                "'%s' may be written in place, which a failed call could not undo; pass it as an "
                "argument, without --state",
                ir_name(given));
        is_state_input[pair->parameter] = is_state_result[pair->result] = true;
        VECTOR_PUSH(ctx->arena, &states,
                    read_state(&keeper, given, results.items[pair->result], in_half));
    }
    emit_body(&keeper, states);

    IrFunction draft = *function;
    draft.attributes =
        with_state_attributes(ctx, draft.attributes, states.count, is_state_result, results.count);
    inputs = others(ctx, inputs, is_state_input);
    results = others(ctx, results, is_state_result);
    VECTOR_EACH (const State, state, states) {
        inputs = ir_list_append(ctx, inputs, state->kept);
        results = ir_list_append(ctx, results, state->result);
    }
    draft.parameters = ir_list_concat(ctx, inputs, graph_weights(function));
    draft.body = ir_finish_scope(&keeper.builder, ir_tuple(ctx, results));
    const IrNode *kept = IR_NODE(
        graph_remove_dead(ctx, module, &overwritten, &(Map){0}, graph_infer_function(ctx, draft)));
    check_sizes(ctx, module, kept, states);
    IrModuleEditor editor = ir_edit_module(ctx, module);
    ir_editor_put(&editor, kept);
    return ir_editor_finish(&editor);
}
