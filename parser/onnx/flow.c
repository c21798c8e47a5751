/* Branches and loops.
 *
 * Relax has recursion and no loops. A loop becomes a function that runs a range of steps: one step,
 * or else each half of the range in turn. So calls nest no deeper than a count has bits, and the
 * rows that the steps give are joined in n log n time. */
#include "ir/traversal/walk.h"
#include "ir/types/relation.h"
#include "parser/onnx/importer.h"

/* ---- Values that cross scopes ----
 * Their *form* is a dtype and a shape in which VARYING stands for each dimension that must be found
 * anew. */

#define VARYING(ctx) ir_int64(ctx, -1)

typedef struct {
    DType dtype;
    IrList shape;
} Form;

static Form *forms_of(IrContext *ctx, IrList values) {
    Form *forms = ARENA_ARRAY(ctx->arena, Form, values.count + 1);
    for (int i = 0; i < values.count; i++)
        forms[i] = (Form){ir_dtype(values.items[i]), values.items[i]->type->shape};
    return forms;
}

/* Makes the forms fit the values too. Returns whether that changed any. */
static bool generalize(OnnxNode *node, Form *forms, IrList values, const char *kind) {
    IrContext *ctx = node->ctx;
    bool changes = false;
    for (int i = 0; i < values.count; i++) {
        const IrType *type = values.items[i]->type;
        Form *form = &forms[i];
        if (!dtype_equal(form->dtype, type->dtype) || form->shape.count != type->rank)
            onnx_fail(node, "%s %d may be %s of rank %d or %s of rank %d, and irc must know which",
                      kind, i + 1, dtype_name(ctx->arena, form->dtype), form->shape.count,
                      dtype_name(ctx->arena, type->dtype), type->rank);
        for (int axis = 0; axis < type->rank; axis++) {
            const IrNode *extent = form->shape.items[axis];
            if (extent == VARYING(ctx) ||
                onnx_prove(node, ir_eq(ctx, extent, type->shape.items[axis])))
                continue;
            form->shape = ir_list_with(ctx, form->shape, axis, VARYING(ctx));
            changes = true;
        }
    }
    return changes;
}

static const IrType *type_of(IrContext *ctx, Form form) {
    return ir_list_find(form.shape, VARYING(ctx)) < 0
               ? ir_tensor_type(ctx, form.dtype, form.shape)
               : ir_unshaped_tensor_type(ctx, form.dtype, form.shape.count);
}

static const IrType *tuple_type_of(IrContext *ctx, const Form *forms, int count) {
    IrVector types = {0};
    for (int i = 0; i < count; i++)
        ir_push(ctx, &types, IR_NODE(type_of(ctx, forms[i])));
    return ir_tuple_type(ctx, ir_finish(types));
}

static const IrNode *with_shape(OnnxNode *node, const IrNode *value, Form form) {
    IrContext *ctx = node->ctx;
    for (int axis; (axis = ir_list_find(form.shape, VARYING(ctx))) >= 0;)
        form.shape = ir_list_with(ctx, form.shape, axis, onnx_new_size(node));
    const IrType *type = ir_tensor_type(ctx, form.dtype, form.shape);
    return value->type == type ? value : onnx_emit_cast(node, value, type);
}

static IrList fields_of(OnnxNode *node, const IrNode *tuple, const Form *forms) {
    IrVector fields = {0};
    for (int i = 0; i < tuple->type->fields.count; i++) {
        const IrNode *field =
            ir_emit(onnx_builder(node), node->label, ir_field(node->ctx, tuple, i));
        ir_push(node->ctx, &fields, with_shape(node, field, forms[i]));
    }
    return ir_finish(fields);
}

static const IrScope *close_with(OnnxNode *node, IrList results) {
    return onnx_close_scope(node, ir_tuple(node->ctx, results));
}

static IrList results_of(const IrScope *scope) { return ir_as_tuple(scope->result)->fields; }

/* Returns the tuple that the chosen arm gives. */
static const IrNode *emit_branch(OnnxNode *node, const IrNode *condition, const IrScope *then,
                                 const IrScope *otherwise, const Form *forms) {
    IrBranch branch = {.condition = condition, .then = then, .otherwise = otherwise};
    branch.node.type = tuple_type_of(node->ctx, forms, then->result->type->fields.count);
    return onnx_emit(node, ir_new_branch(node->ctx, node->span, branch));
}

/* A bool expression if the tensor's one element is known, and otherwise a tensor of rank 0. */
static const IrNode *truth_of(OnnxNode *node, const IrNode *tensor) {
    IrList elements;
    if (!dtype_is_bool(ir_dtype(tensor)))
        onnx_fail(node, "the condition must be a bool");
    if (tensor->type->rank)
        tensor = ONNX(node, "R.reshape($, [])", tensor);
    return onnx_known(node, tensor, &elements) ? onnx_simplify(node, elements.items[0]) : tensor;
}

IrList onnx_branch(OnnxNode *node, const IrNode *condition, const char *then,
                   const char *otherwise) {
    IrContext *ctx = node->ctx;
    const char *names[] = {then, otherwise};
    condition = truth_of(node, condition);
    if (ir_as_int(condition))
        return onnx_import_graph(node, names[ir_is_int(condition, false)], IR_EMPTY);
    const IrScope *arms[2];
    for (int i = 0; i < 2; i++) {
        onnx_open_scope(node);
        arms[i] = close_with(node, onnx_import_graph(node, names[i], IR_EMPTY));
    }
    if (results_of(arms[0]).count != results_of(arms[1]).count)
        onnx_fail(node, "the branches must have as many outputs");
    Form *forms = forms_of(ctx, results_of(arms[0]));
    generalize(node, forms, results_of(arms[1]), "output");
    return fields_of(node, emit_branch(node, condition, arms[0], arms[1], forms), forms);
}

/* ---- Loops ---- */

/* A *state* is whether to go on, the carried values, and the stacked rows of the steps so far. */
typedef struct {
    OnnxNode *node;
    const OnnxLoop *loop;
    int carried, count; /* The carried values, and all the values of a state. */
    Form *forms;        /* Of a state. */
    bool may_stop;
    const IrNode *first, *steps; /* The function's range. */
    const IrNode *function;
} Recursion;

static IrList carried_in(const Recursion *recursion, IrList state) {
    return ir_list_slice(state, 1, 1 + recursion->carried);
}

static bool is_local(const Recursion *recursion, const IrNode *extent) {
    IR_EACH (IrNode, var, ir_collect(recursion->node->ctx, extent, IR_VAR))
        if (var->id >= recursion->first->id)
            return true;
    return false;
}

static const IrScope *import_step(Recursion *recursion, IrList parameters, const Form *forms) {
    OnnxNode *node = recursion->node;
    IrContext *ctx = node->ctx;
    onnx_open_scope(node);
    IrVector carried = {0}, state = {0};
    IR_EACH (IrNode, parameter, parameters)
        ir_push(ctx, &carried, with_shape(node, parameter, forms[carried.count]));
    IrList results = recursion->loop->step(node, recursion->first, ir_finish(carried));
    if (results.count <= recursion->carried)
        onnx_fail(node, "the body has too few outputs");
    const IrNode *goes_on = truth_of(node, results.items[0]);
    recursion->may_stop = !ir_is_int(goes_on, true);
    ir_push(ctx, &state,
            ir_is_tensor(goes_on) ? goes_on : ONNX(node, "R.full([], $, 'bool')", goes_on));
    ir_push_all(ctx, &state, carried_in(recursion, results));
    IR_EACH (IrNode, row, ir_list_slice(results, state.count, results.count))
        ir_push(ctx, &state, ONNX(node, "R.expand_dims($, 0)", row));
    return close_with(node, ir_finish(state));
}

/* Imports the step again for as long as it changes a carried dimension that was taken as fixed. */
static const IrScope *settle_step(Recursion *recursion, IrVector *parameters) {
    OnnxNode *node = recursion->node;
    IrContext *ctx = node->ctx;
    Form *carried = forms_of(ctx, recursion->loop->initial);
    const IrScope *step;
    do {
        *parameters = (IrVector){0};
        for (int i = 0; i < recursion->carried; i++)
            ir_push(ctx, parameters, IR_NODE(ir_var(ctx, "carried", type_of(ctx, carried[i]))));
        step = import_step(recursion, ir_finish(*parameters), carried);
    } while (generalize(node, carried, carried_in(recursion, results_of(step)), "carried value"));
    recursion->count = results_of(step).count;
    recursion->forms = forms_of(ctx, results_of(step));
    for (int i = 1; i < recursion->count; i++) {
        Form *form = &recursion->forms[i];
        if (i <= recursion->carried)
            *form = carried[i - 1];
        for (int axis = 0; i > recursion->carried && axis < form->shape.count; axis++)
            if (axis == 0 || is_local(recursion, form->shape.items[axis]))
                form->shape = ir_list_with(ctx, form->shape, axis, VARYING(ctx));
    }
    return step;
}

/* Returns the state as a tuple. */
static const IrNode *run_steps(const Recursion *recursion, const IrNode *first, const IrNode *steps,
                               IrList carried) {
    IrContext *ctx = recursion->node->ctx;
    const IrNode *range = ir_shape(ctx, IR_LIST(ctx, first, steps));
    IrCall call = {.node.type = recursion->function->type->result,
                   .callee = recursion->function,
                   .arguments = ir_list_concat(ctx, IR_LIST(ctx, range), carried)};
    return onnx_emit(recursion->node, ir_new_call(ctx, recursion->node->span, call));
}

static IrList run_second_half(const Recursion *recursion, const IrNode *half, IrList before) {
    OnnxNode *node = recursion->node;
    IrContext *ctx = node->ctx;
    const IrNode *after =
        run_steps(recursion, ir_add(ctx, recursion->first, half),
                  ir_sub(ctx, recursion->steps, half), carried_in(recursion, before));
    IrList state = fields_of(node, after, recursion->forms);
    for (int i = 1 + recursion->carried; i < state.count; i++) {
        /* The rows of all the steps must have one shape. */
        IrList shape = ir_list_with(ctx, before.items[i]->type->shape, 0,
                                    state.items[i]->type->shape.items[0]);
        const IrNode *rows =
            with_shape(node, state.items[i], (Form){ir_dtype(state.items[i]), shape});
        state = ir_list_with(ctx, state, i, ONNX(node, "R.concat([$, $])", before.items[i], rows));
    }
    return state;
}

static const IrScope *run_halves(const Recursion *recursion, IrList carried) {
    OnnxNode *node = recursion->node;
    const IrNode *half = ir_binary_int(node->ctx, IR_FLOOR_DIV, recursion->steps, 2);
    onnx_open_scope(node);
    IrList before =
        fields_of(node, run_steps(recursion, recursion->first, half, carried), recursion->forms);
    if (!recursion->may_stop)
        return close_with(node, run_second_half(recursion, half, before));
    onnx_open_scope(node);
    const IrScope *rest = close_with(node, run_second_half(recursion, half, before));
    onnx_open_scope(node);
    const IrScope *stop = close_with(node, before);
    return onnx_close_scope(node, emit_branch(node, before.items[0], rest, stop, recursion->forms));
}

static void define_function(Recursion *recursion) {
    OnnxNode *node = recursion->node;
    IrContext *ctx = node->ctx;
    IrList range = IR_LIST(ctx, recursion->first, recursion->steps);
    const IrType *range_type = ir_type_without(ctx, ir_shape_type(ctx, range), range);
    const IrNode *given = IR_NODE(ir_var(ctx, "span", range_type));
    onnx_open_scope(node);
    onnx_emit_cast(node, given, ir_shape_type(ctx, range));
    IrVector carried;
    const IrScope *step = settle_step(recursion, &carried);
    IrFunction function = {.name = "loop",
                           .parameters =
                               ir_list_concat(ctx, IR_LIST(ctx, given), ir_finish(carried)),
                           .result = tuple_type_of(ctx, recursion->forms, recursion->count),
                           .is_private = true,
                           .is_pure = true};
    const IrVar *var = ir_var(ctx, function.name,
                              ir_type(ctx, (IrType){.type_kind = IR_TYPE_CALLABLE,
                                                    .rank = function.parameters.count,
                                                    .fields = ir_types_of(ctx, function.parameters),
                                                    .result = function.result,
                                                    .is_pure = true}));
    recursion->function = &var->node;
    const IrScope *halves = run_halves(recursion, ir_finish(carried));
    const IrNode *is_one = ir_binary_int(ctx, IR_EQ, recursion->steps, 1);
    function.body =
        onnx_close_scope(node, emit_branch(node, is_one, step, halves, recursion->forms));
    IrScopeBuilder *builder = onnx_builder(node);
    builder->in_dataflow = false;
    ir_emit_as(builder, var, ir_new_function(ctx, node->span, function));
    builder->in_dataflow = true;
}

static IrList state_before_steps(const Recursion *recursion) {
    OnnxNode *node = recursion->node;
    IrContext *ctx = node->ctx;
    IrList state =
        ir_list_concat(ctx, IR_LIST(ctx, ONNX(node, "R.const(False)")), recursion->loop->initial);
    for (int i = state.count; i < recursion->count; i++) {
        IrList shape = recursion->forms[i].shape;
        for (int axis; (axis = ir_list_find(shape, VARYING(ctx))) >= 0;)
            shape = ir_list_with(ctx, shape, axis, ir_int64(ctx, 0));
        state = ir_list_append(ctx, state,
                               ONNX(node, "R.zeros($, $)", shape, recursion->forms[i].dtype));
    }
    return state;
}

IrList onnx_loop(OnnxNode *node, OnnxLoop loop) {
    IrContext *ctx = node->ctx;
    IR_EACH (IrNode, value, loop.initial)
        if (!ir_is_tensor(value) || onnx_is_narrow(ir_dtype(value)))
            onnx_fail(node, "each carried value must be a tensor that irc can compute with");
    const IrNode *starts = onnx_simplify(node, ir_binary_int(ctx, IR_GT, loop.steps, 0));
    bool has_condition = loop.condition && !ir_is_int(truth_of(node, loop.condition), true);
    if (has_condition)
        starts = truth_of(node, ONNX(node, "$ and R.full([], $, 'bool')", loop.condition, starts));
    Recursion recursion = {node, &loop, loop.initial.count, .first = onnx_new_size(node)};
    recursion.steps = onnx_new_size(node);
    define_function(&recursion);

    const IrNode *state;
    if (ir_is_int(starts, true)) {
        state = run_steps(&recursion, ir_int64(ctx, 0), loop.steps, loop.initial);
    } else {
        onnx_open_scope(node);
        const IrScope *some = onnx_close_scope(
            node, run_steps(&recursion, ir_int64(ctx, 0), loop.steps, loop.initial));
        onnx_open_scope(node);
        state = emit_branch(node, starts, some, close_with(node, state_before_steps(&recursion)),
                            recursion.forms);
    }
    for (int i = 1 + recursion.carried;
         i < recursion.count && !has_condition && !recursion.may_stop; i++)
        recursion.forms[i].shape = ir_list_with(ctx, recursion.forms[i].shape, 0, loop.steps);
    return ir_list_slice(fields_of(node, state, recursion.forms), 1, recursion.count);
}
