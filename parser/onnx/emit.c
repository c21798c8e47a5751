/* Adds bindings to the current scope. Calls on small constants are computed instead, and every
 * tensor gets a full shape. */
#include "ir/interp/interp.h"
#include "ir/traversal/walk.h"
#include "ir/types/relation.h"
#include "parser/onnx/importer.h"

IrScopeBuilder *onnx_builder(const OnnxNode *node) { return &node->importer->scope->builder; }

void onnx_open_scope(OnnxNode *node) {
    OnnxImporter *importer = node->importer;
    OnnxScope scope = {
        .outer = importer->scope,
        .builder = {.ctx = node->ctx, .module = &importer->editor, .in_dataflow = true},
        .facts = arith_mark(importer->elements.arith)};
    importer->scope = arena_copy(node->ctx->arena, &scope, sizeof scope);
}

typedef struct {
    IrContext *ctx;
    Map vars;
} Uses;

static IrWalkStep note_use(const IrNode *node, void *state) {
    Uses *uses = state;
    if (ir_as_var(node))
        map_add(uses->ctx->arena, &uses->vars, node);
    return IR_WALK_ENTER;
}

/* A cast is also needed for the sizes that it binds. */
static bool is_needed(const Uses *uses, const IrBinding *binding) {
    if (binding->is_cast)
        IR_EACH (IrNode, symbol, ir_symbols_bound_by(uses->ctx, &binding->var->node))
            if (map_has(&uses->vars, symbol))
                return true;
    return map_has(&uses->vars, binding->var) || op_as_call(binding->value, "R.require");
}

/* Most of what computed shapes is unused by now, since the shapes are written out. */
static IrVector needed_bindings(IrContext *ctx, IrVector bindings, const IrNode *result) {
    Uses uses = {ctx};
    ir_walk(ctx, result, note_use, &uses);
    IrVector reversed = {0}, needed = {0};
    for (int i = bindings.count - 1; i >= 0; i--)
        if (is_needed(&uses, ir_as_binding(bindings.items[i]))) {
            ir_walk(ctx, bindings.items[i], note_use, &uses);
            ir_push(ctx, &reversed, bindings.items[i]);
        }
    for (int i = reversed.count - 1; i >= 0; i--)
        ir_push(ctx, &needed, reversed.items[i]);
    return needed;
}

const IrScope *onnx_close_scope(OnnxNode *node, const IrNode *result) {
    OnnxScope *scope = node->importer->scope;
    node->importer->scope = scope->outer;
    arith_restore(node->importer->elements.arith, scope->facts);
    scope->builder.bindings = needed_bindings(node->ctx, scope->builder.bindings, result);
    return ir_finish_scope(&scope->builder, result);
}

const IrNode *onnx_recall(const OnnxNode *node, const IrNode *key) {
    for (const OnnxScope *scope = node->importer->scope; scope; scope = scope->outer)
        if (map_has(&scope->learned, key))
            return map_get(&scope->learned, key);
    return NULL;
}

void onnx_learn(OnnxNode *node, const IrNode *key, const IrNode *value) {
    map_put(node->ctx->arena, &node->importer->scope->learned, key, value);
}

const IrNode *onnx_new_size(OnnxNode *node) {
    const char *name = onnx_unique_identifier(node->importer, "size");
    return IR_NODE(ir_scalar_var(node->ctx, name, DTYPE_INT64));
}

const IrNode *onnx_emit_cast(OnnxNode *node, const IrNode *value, const IrType *type) {
    arith_assume_shape(node->importer->elements.arith, type->shape);
    return ir_emit_cast(onnx_builder(node), node->label, value, type);
}

static bool mentions_any(IrContext *ctx, const IrNode *expression, IrList vars) {
    IR_EACH (IrNode, var, vars)
        if (ir_contains(ctx, expression, var))
            return true;
    return false;
}

/* The type of `value`, with a new size for each dimension that only running can tell. */
static const IrType *named_type(OnnxNode *node, const IrNode *value) {
    IrContext *ctx = node->ctx;
    const IrCall *call = ir_as_call(value);
    IrList unknowns = IR_EMPTY;
    const IrType *type = call && call->op ? op_partial_type(ctx, call, &unknowns) : value->type;
    IrVector shape = {0};
    for (int axis = 0; axis < type->rank; axis++) {
        bool is_known = type->has_shape && !mentions_any(ctx, type->shape.items[axis], unknowns);
        ir_push(ctx, &shape, is_known ? type->shape.items[axis] : onnx_new_size(node));
    }
    return ir_tensor_type(ctx, type->dtype, ir_finish(shape));
}

/* Returns NULL unless the operands and the result are small constants. */
static const IrNode *interpreted(OnnxNode *node, const IrCall *call) {
    enum { STEP_LIMIT = 1 << 14 };
    if (ir_small_count(call->node.type) < 0)
        return NULL;
    IR_EACH (IrNode, operand, call->arguments) {
        if (ir_contains_kind(node->ctx, operand, IR_VAR))
            return NULL;
    }
    return interp_evaluate(node->ctx, node->importer->editor.original, &call->node, STEP_LIMIT, 0);
}

/* Such a call stays, so that the weight does too. */
static bool comes_from_weight(const OnnxNode *node, const IrNode *call, IrList elements) {
    return dtype_is_float(ir_dtype(call)) && elements.count > 1 &&
           ir_contains_kind(node->ctx, call, IR_VAR);
}

static void check_result(const OnnxNode *node, const IrNode *value) {
    if (ir_is_tensor(value) && value->type->rank < 0)
        onnx_fail(node, "the rank of the result depends on data, and irc must know it");
    if (ir_is_tensor(value) && value->type->rank > ONNX_RANK_LIMIT)
        onnx_fail(node, "the result has rank %d, and the limit is %d", value->type->rank,
                  ONNX_RANK_LIMIT);
}

static const IrNode *bind(OnnxNode *node, const IrNode *value) {
    IrContext *ctx = node->ctx;
    OnnxImporter *importer = node->importer;
    check_result(node, value);
    const IrNode *moved = ir_as_call(value) ? onnx_emit_narrow(node, ir_as_call(value)) : NULL;
    if (moved)
        return moved;
    IrList elements;
    bool is_known = false;
    if (ir_as_call(value) && ir_as_call(value)->op) {
        value = onnx_align_operands(node, ir_as_call(value));
        is_known = ir_elements_of(&importer->elements, value, &elements);
        bool stays = is_known && comes_from_weight(node, value, elements);
        const IrNode *constant =
            is_known && !stays ? ir_elements_constant(ctx, value->type, elements) : NULL;
        if (constant || (constant = interpreted(node, ir_as_call(value))))
            return constant;
    }
    IrScopeBuilder *builder = onnx_builder(node);
    builder->in_dataflow = !ir_as_branch(value) && !ir_as_function(value);
    const IrNode *var = ir_emit(builder, node->label, value);
    builder->in_dataflow = true;
    map_put(ctx->arena, &importer->definitions, var, value);
    if (is_known)
        ir_elements_set(&importer->elements, var, elements);
    if (ir_is_tensor(var) && !var->type->has_shape)
        return onnx_emit_cast(node, var, named_type(node, value));
    if (ir_is_tensor(var))
        arith_assume_shape(importer->elements.arith, var->type->shape);
    return var;
}

/* A node that is the same for equal operands. Constants have identity, so they go by content. */
static const IrNode *operand_key(OnnxNode *node, const IrNode *operand) {
    IrContext *ctx = node->ctx;
    IrList items;
    if (ir_as_constant(operand) && ir_elements_of(&node->importer->elements, operand, &items))
        return ir_array(ctx, ir_list_append(ctx, items, IR_NODE(operand->type)));
    if (!ir_as_tuple(operand))
        return operand;
    IrVector keys = {0};
    IR_EACH (IrNode, field, ir_as_tuple(operand)->fields)
        ir_push(ctx, &keys, operand_key(node, field));
    return ir_array(ctx, ir_finish(keys));
}

/* Exports repeat calls, such as a NonZero of one mask. Emitted once, they share their sizes. */
const IrNode *onnx_emit(OnnxNode *node, const IrNode *value) {
    IrContext *ctx = node->ctx;
    const IrCall *call = ir_as_call(value);
    if (ir_is_atom(value))
        return value;
    if (!ir_as_field(value) && !(call && call->op && op_is_pure(call->op)))
        return bind(node, value);
    IrVector parts = {0};
    ir_push(ctx, &parts, call ? ir_string(ctx, op_name(call->op)) : value);
    IR_EACH (IrNode, part, call ? ir_list_concat(ctx, call->arguments, call->attributes) : IR_EMPTY)
        ir_push(ctx, &parts, operand_key(node, part));
    const IrNode *key = ir_array(ctx, ir_finish(parts));
    if (!onnx_recall(node, key))
        onnx_learn(node, key, bind(node, value));
    return onnx_recall(node, key);
}
