#include "ir/analysis/elements.h"

#include "ir/graph.h"
#include "ir/ops/apply.h"
#include "ir/ops/stage.h"
#include "ir/traversal/rewrite.h"

/* In nodes. A chain of operators could otherwise double an expression at each step. */
enum { LARGEST_ELEMENT = 256 };

int ir_small_count(const IrType *type) {
    if (!type || type->type_kind != IR_TYPE_TENSOR || !type->has_shape ||
        !dtype_is_computable(type->dtype) || type->dtype.lanes != 1 || dtype_is_handle(type->dtype))
        return -1;
    int64_t count = 1, extent;
    IR_EACH (IrNode, dimension, type->shape)
        if (!ir_get_int(dimension, &extent) || extent < 0 || extent > IR_MOST_KNOWN_ELEMENTS ||
            (count *= extent) > IR_MOST_KNOWN_ELEMENTS)
            return -1;
    return (int)count;
}

static IrList stored_elements(IrContext *ctx, const Tensor *tensor) {
    IrVector items = {0};
    DType dtype = tensor->dtype;
    for (size_t at = 0; at < tensor_byte_count(tensor); at += (size_t)dtype_bytes(dtype)) {
        const char *address = (const char *)tensor->data + at;
        ir_push(ctx, &items,
                dtype_is_float(dtype) ? ir_float(ctx, dtype, dtype_load_float(dtype, address))
                                      : ir_int(ctx, dtype, dtype_load_int(dtype, address)));
    }
    return ir_finish(items);
}

const IrNode *ir_elements_constant(IrContext *ctx, const IrType *type, IrList items) {
    IR_EACH (IrNode, item, items)
        if (!ir_as_int(item) && !ir_as_float(item))
            return NULL;
    int64_t *shape = ARENA_ARRAY(ctx->arena, int64_t, type->rank);
    for (int axis = 0; axis < type->rank; axis++)
        shape[axis] = ir_int_or(type->shape.items[axis], 0);
    Tensor *tensor = tensor_create(ctx->arena, type->dtype, type->rank, shape);
    char *address = tensor->data;
    IR_EACH (IrNode, item, items) {
        const IrNode *literal = ir_cast(ctx, type->dtype, item);
        if (ir_as_float(literal))
            dtype_store_float(type->dtype, address, ir_as_float(literal)->value);
        else
            dtype_store_int(type->dtype, address, ir_int_or(literal, 0));
        address += dtype_bytes(type->dtype);
    }
    return ir_constant(ctx, tensor);
}

void ir_elements_set(IrElements *elements, const IrNode *var, IrList items) {
    map_put(elements->ctx->arena, &elements->known, var, ir_array(elements->ctx, items));
}

/* One call, whose tensor operands stand in buffers. */
typedef struct {
    IrElements *elements;
    Map contents; /* Each buffer to an IrArray of its elements. */
} Reading;

/* A load that is out of bounds stays, as in an arm of a concatenation that is not chosen. */
static const IrNode *read_element(IrRewriter *rewriter, const IrNode *node) {
    const Reading *reading = rewriter->state;
    const IrLoad *load = ir_as_load(node);
    const IrArray *contents = ir_as_array(map_get(&reading->contents, load->buffer));
    int64_t position = 0;
    for (int axis = 0; axis < load->indices.count; axis++) {
        const IrNode *index = ir_rewrite(rewriter, load->indices.items[axis]);
        int64_t at = ir_int_or(arith_simplify(reading->elements->arith, index), -1);
        int64_t extent = ir_int_or(load->buffer->shape.items[axis], 0);
        if (at < 0 || at >= extent)
            return node;
        position = position * extent + at;
    }
    return contents ? contents->items.items[position] : node;
}

static bool describe_operands(Reading *reading, Op *op) {
    IrContext *ctx = op->ctx;
    IrVector operands = {0};
    IR_EACH (IrNode, operand, op->arguments) {
        bool is_spread = op_is_spread(operand);
        if (!ir_as_tuple(operand) && operand->type && operand->type->type_kind == IR_TYPE_TUPLE)
            return false;
        ir_push_all(ctx, &operands,
                    is_spread ? ir_as_tuple(operand)->fields : IR_LIST(ctx, operand));
    }
    op->inputs = ARENA_ARRAY(ctx->arena, OpTensor, operands.count);
    IR_EACH (IrNode, operand, operands) {
        IrList items = IR_EMPTY;
        if (ir_is_tensor(operand)
                ? !ir_elements_of(reading->elements, operand, &items)
                : operand->type->type_kind == IR_TYPE_SHAPE && !operand->type->has_shape)
            return false;
        OpTensor *input = &op->inputs[op->input_count++];
        *input = op_describe(op, operand);
        if (ir_is_tensor(operand)) {
            input->buffer = ir_buffer(ctx, "x", input->dtype, input->shape, NULL);
            map_put(ctx->arena, &reading->contents, input->buffer, ir_array(ctx, items));
        }
    }
    return true;
}

static bool compute(IrElements *elements, const IrCall *call, IrVector *items) {
    IrContext *ctx = elements->ctx;
    Reading reading = {elements};
    Op op = op_of_call(ctx, call);
    if (!describe_operands(&reading, &op))
        return false;
    op.result = op_run_type_rule(&op);
    if (ir_small_count(op.result) != ir_small_count(call->node.type))
        return false;
    int count = ir_small_count(op.result);
    IrVector axes = {0};
    while (axes.count < op.result->rank)
        ir_push(ctx, &axes, IR_NODE(ir_scalar_var(ctx, "i", DTYPE_INT64)));
    const IrNode *element = count ? op_element(&op, op.result->shape, ir_finish(axes)) : NULL;
    IrRewriter reader = {.ctx = ctx, .state = &reading, .on = {[IR_LOAD] = read_element}};
    for (int i = 0; i < count; i++) {
        IrList index = op_unflatten_index(ctx, op.result->shape, ir_int64(ctx, i));
        ir_push(ctx, items,
                ir_rewrite(&reader, ir_substitute_all(ctx, element, ir_finish(axes), index)));
    }
    return true;
}

static const struct {
    const char *name;
    IrOperator combiner;
} reductions[] = {{"R.sum", IR_ADD}, {"R.prod", IR_MUL}, {"R.min", IR_MIN}, {"R.max", IR_MAX}};

/* Only integers, whose result does not depend on the order. */
static bool reduce_all(IrElements *elements, const IrCall *call, IrVector *items) {
    IrList terms;
    if (ir_small_count(call->node.type) != 1 || !dtype_is_integer(ir_dtype(&call->node)))
        return false;
    for (int i = 0; i < COUNT_OF(reductions); i++) {
        if (!op_as_call(&call->node, reductions[i].name) ||
            !ir_elements_of(elements, call->arguments.items[0], &terms) || !terms.count)
            continue;
        const IrNode *total = terms.items[0];
        IR_EACH (IrNode, term, ir_list_slice(terms, 1, terms.count))
            total = ir_binary(elements->ctx, reductions[i].combiner, total, term);
        ir_push(elements->ctx, items, total);
    }
    return items->count > 0;
}

static bool read_call(IrElements *elements, const IrCall *call, IrVector *items) {
    IrContext *ctx = elements->ctx;
    const IrType *operand = call->arguments.count ? call->arguments.items[0]->type : NULL;
    bool is_size = op_as_call(&call->node, "R.size");
    if (operand && (is_size || op_as_call(&call->node, "R.shape_to_tensor"))) {
        ir_push_all(ctx, items,
                    is_size ? IR_LIST(ctx, ir_product(ctx, operand->shape)) : operand->shape);
        return operand->has_shape;
    }
    return call->op->map || call->op->element ? compute(elements, call, items)
                                              : reduce_all(elements, call, items);
}

static bool call_elements(IrElements *elements, const IrCall *call, IrList *result) {
    IrContext *ctx = elements->ctx;
    IrVector items = {0};
    if (!call->op || !read_call(elements, call, &items))
        return false;
    VECTOR_EACH (const IrNode *, item, items) {
        *item = arith_simplify(elements->arith, ir_cast(ctx, ir_dtype(&call->node), *item));
        if (!ir_is_pure(*item) || (*item)->size > LARGEST_ELEMENT)
            return false;
    }
    *result = ir_finish(items);
    return true;
}

bool ir_elements_of(IrElements *elements, const IrNode *value, IrList *result) {
    if (ir_small_count(value->type) < 0)
        return false;
    if (ir_as_call(value))
        return call_elements(elements, ir_as_call(value), result);
    const IrConstant *constant = ir_as_constant(value);
    const IrArray *known = ir_as_array(map_get(&elements->known, value));
    if (!known && !(constant && constant->tensor->data))
        return false;
    *result = known ? known->items : stored_elements(elements->ctx, constant->tensor);
    return true;
}
