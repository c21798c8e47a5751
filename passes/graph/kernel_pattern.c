/* Kernels are judged as sequences of nests: perfect loops around one store. */
#include "passes/graph/kernel_pattern.h"

#include "ir/analysis/reduction.h"
#include "ir/statement.h"
#include "ir/walk.h"
#include "passes/graph/kernel_nest.h"

static const IrNode *without_cast(const IrNode *node) {
    return ir_as_cast(node) ? without_cast(ir_as_cast(node)->value) : node;
}

/* The indices that are not literals. */
static IrList moving_indices(IrContext *ctx, IrList indices) {
    IrVector moving = {0};
    IR_EACH (IrNode, index, indices)
        if (index->kind != IR_INT)
            ir_push(ctx, &moving, index);
    return ir_finish(moving);
}

static bool is_subsequence(IrList part, IrList whole) {
    int found = 0;
    IR_EACH (IrNode, item, whole)
        found += found < part.count && part.items[found] == item;
    return found == part.count;
}

static bool all_variables(IrList indices) {
    IR_EACH (IrNode, index, indices)
        if (index->kind != IR_VAR)
            return false;
    return true;
}

static KernelPattern looser(KernelPattern a, KernelPattern b) { return a > b ? a : b; }

static KernelPattern map_pattern(IrContext *ctx, const IrStore *store) {
    IrList written = moving_indices(ctx, store->indices);
    KernelPattern pattern = all_variables(written) ? KERNEL_ELEMENTWISE : KERNEL_INJECTIVE;
    bool has_whole_input = false, has_partial_input = false;
    IR_EACH (IrLoad, load, ir_collect(ctx, store->value, IR_LOAD)) {
        IrList read = moving_indices(ctx, load->indices);
        if (load->buffer->data == store->buffer->data)
            return KERNEL_OPAQUE;
        if (ir_list_same(read, written))
            has_whole_input = true;
        else if (is_subsequence(read, written))
            has_partial_input = true;
        else
            pattern = KERNEL_INJECTIVE;
    }
    return has_partial_input && !has_whole_input ? looser(pattern, KERNEL_BROADCAST) : pattern;
}

static bool is_kept_loop(IrContext *ctx, const Nest *nest, const IrFor *loop) {
    IR_EACH (IrNode, index, nest->store->indices)
        if (ir_contains(ctx, index, &loop->var->node))
            return true;
    return false;
}

/* Whether an index mixes a loop of the output with a loop of the reduction, as a window does. */
static bool slides(IrContext *ctx, const Nest *nest, const IrNode *term) {
    IR_EACH (IrLoad, load, ir_collect(ctx, term, IR_LOAD))
        IR_EACH (IrNode, index, load->indices) {
            bool has_kept = false, has_reduced = false;
            IR_EACH (IrFor, loop, nest->loops)
                if (ir_contains(ctx, index, &loop->var->node))
                    *(is_kept_loop(ctx, nest, loop) ? &has_kept : &has_reduced) = true;
            if (has_kept && has_reduced)
                return true;
        }
    return false;
}

/* Whether the term multiplies two different values that come from memory. */
static bool is_product(const IrNode *term) {
    const IrBinary *product = ir_as_operation(without_cast(term), IR_MUL);
    return product && product->left != product->right && !ir_is_pure(product->left) &&
           !ir_is_pure(product->right);
}

static KernelPattern nest_pattern(IrContext *ctx, const Nest *nest) {
    IR_EACH (IrNode, index, nest->store->indices)
        if (!ir_is_pure(index))
            return KERNEL_OPAQUE;
    if (!nest->has_init)
        return map_pattern(ctx, nest->store);
    IrReduction reduction;
    if (!ir_match_reduction(ctx, nest->store, &reduction))
        return KERNEL_OPAQUE;
    bool is_contraction = reduction.combiner == IR_ADD && is_product(reduction.term);
    return is_contraction || slides(ctx, nest, reduction.term) ? KERNEL_CONTRACTION
                                                               : KERNEL_REDUCTION;
}

/* A reduction that may be empty comes after an `if` that fills its output with a literal. */
static bool is_empty_guard(IrContext *ctx, const IrPrimFunc *kernel, const IrIf *guard) {
    Nest nest;
    return guard && !guard->otherwise && nest_read(ctx, kernel, guard->then, &nest) &&
           nest.store->value->size == 1;
}

static bool loads_any(IrContext *ctx, const Nest *nest, const Map *buffers) {
    IR_EACH (IrLoad, load, ir_collect(ctx, nest->store->value, IR_LOAD))
        if (map_has(buffers, load->buffer))
            return true;
    return false;
}

/* A kernel with one reduction keeps its pattern if only maps of the same shape use the result. */
KernelPattern kernel_pattern(IrContext *ctx, const IrPrimFunc *kernel) {
    KernelPattern pattern = KERNEL_ELEMENTWISE;
    const IrBuffer *reduced = NULL;
    Map results = {0};
    IR_EACH (IrNode, statement, ir_open_body(ctx, kernel->body).statements) {
        Nest nest;
        if (is_empty_guard(ctx, kernel, ir_as_if(statement)))
            continue;
        if (!nest_read(ctx, kernel, statement, &nest))
            return KERNEL_OPAQUE;
        KernelPattern own = nest_pattern(ctx, &nest);
        const IrBuffer *written = nest.store->buffer;
        bool is_epilogue = reduced && loads_any(ctx, &nest, &results);
        if ((reduced && own > KERNEL_INJECTIVE) ||
            (is_epilogue && !nest_lists_equal(ctx, &nest, reduced->shape, written->shape)))
            return KERNEL_OPAQUE;
        if (own > KERNEL_INJECTIVE)
            reduced = written;
        if (own > KERNEL_INJECTIVE || is_epilogue)
            map_add(ctx->arena, &results, written);
        pattern = looser(pattern, own);
    }
    return pattern;
}

static bool copies_in_order(IrContext *ctx, const Nest *nest, const IrBuffer *source) {
    const IrLoad *load = ir_as_load(nest->store->value);
    const IrBuffer *target = nest->store->buffer;
    if (!load || load->buffer != source || load->mask || target == source ||
        !nest_fills_buffer(ctx, nest))
        return false;
    IR_EACH (IrNode, index, load->indices)
        if (!ir_is_pure(index))
            return false;
    return arith_prove_equal(nest->arith, ir_product(ctx, source->shape),
                             ir_product(ctx, target->shape)) &&
           arith_prove_equal(nest->arith, ir_buffer_offset(ctx, source, load->indices),
                             ir_buffer_offset(ctx, target, nest->store->indices));
}

static IrList buffer_parameters(IrContext *ctx, const IrPrimFunc *kernel) {
    IrVector buffers = {0};
    IR_EACH (IrNode, parameter, kernel->parameters)
        if (parameter->kind == IR_BUFFER)
            ir_push(ctx, &buffers, parameter);
    return ir_finish(buffers);
}

bool kernel_is_reshape(IrContext *ctx, const IrPrimFunc *kernel) {
    IrList buffers = buffer_parameters(ctx, kernel);
    if (buffers.count != 2 || !kernel_is_compact(ir_as_buffer(buffers.items[0])))
        return false;
    const IrBuffer *source = ir_as_buffer(buffers.items[0]);
    IR_EACH (IrNode, statement, ir_open_body(ctx, kernel->body).statements) {
        Nest nest;
        if (!nest_read(ctx, kernel, statement, &nest) || !copies_in_order(ctx, &nest, source))
            return false;
        source = nest.store->buffer;
    }
    return &source->node == buffers.items[1];
}

/* Whether the nest copies `part` to where its output has `start` along `axis`. */
static bool copies_part(IrContext *ctx, const Nest *nest, const IrBuffer *part, int axis,
                        const IrNode *start) {
    const IrStore *store = nest->store;
    if (!kernel_is_compact(part) || part->shape.count != store->indices.count ||
        !nest_lists_equal(ctx, nest, ir_list_without(ctx, part->shape, axis),
                          ir_list_without(ctx, store->buffer->shape, axis)))
        return false;
    const IrNode *position = store->indices.items[axis];
    int mark = arith_mark(nest->arith);
    arith_assume(nest->arith, ir_le(ctx, start, position));
    arith_assume(nest->arith, ir_lt(ctx, position, ir_add(ctx, start, part->shape.items[axis])));
    const IrLoad *load = ir_as_load(arith_simplify(nest->arith, store->value));
    bool copies =
        load && load->buffer == part && !load->mask &&
        nest_lists_equal(ctx, nest, load->indices,
                         ir_list_with(ctx, store->indices, axis, ir_sub(ctx, position, start)));
    arith_restore(nest->arith, mark);
    return copies;
}

int kernel_concatenation_axis(IrContext *ctx, const IrPrimFunc *kernel) {
    enum { MOST_PARTS = 100 };
    IrList buffers = buffer_parameters(ctx, kernel);
    Nest nest;
    if (buffers.count < 3 || buffers.count > MOST_PARTS + 1 ||
        !nest_read(ctx, kernel, kernel->body, &nest) || !ir_as_select(nest.store->value) ||
        &nest.store->buffer->node != ir_list_last(buffers) || !nest_fills_buffer(ctx, &nest))
        return -1;
    IrList whole = nest.store->buffer->shape, first = ir_as_buffer(buffers.items[0])->shape;
    int axis = 0;
    while (axis < whole.count && axis < first.count && whole.items[axis] == first.items[axis])
        axis++;
    if (axis == whole.count)
        return -1;
    const IrNode *start = ir_int64(ctx, 0);
    IR_EACH (IrBuffer, part, ir_list_slice(buffers, 0, buffers.count - 1)) {
        if (!copies_part(ctx, &nest, part, axis, start))
            return -1;
        start = ir_add(ctx, start, part->shape.items[axis]);
    }
    return nest_lists_equal(ctx, &nest, IR_LIST(ctx, start), IR_LIST(ctx, whole.items[axis])) ? axis
                                                                                              : -1;
}

static KernelRole nest_role(IrContext *ctx, const Nest *nest) {
    const IrLoad *load = ir_as_load(nest->store->value);
    if (!load || nest->has_init)
        return KERNEL_ORDINARY;
    IrList read = moving_indices(ctx, load->indices),
           written = moving_indices(ctx, nest->store->indices);
    if (!read.count || read.count != written.count || !all_variables(read) ||
        !all_variables(written))
        return KERNEL_ORDINARY;
    return ir_list_last(read) == ir_list_last(written) ? KERNEL_MOVES_ROWS : KERNEL_TRANSPOSES;
}

KernelRole kernel_role(IrContext *ctx, const IrPrimFunc *kernel) {
    if (kernel_is_reshape(ctx, kernel))
        return KERNEL_RESHAPE;
    if (kernel_concatenation_axis(ctx, kernel) >= 0)
        return KERNEL_CONCATENATES;
    IrList statements = ir_open_body(ctx, kernel->body).statements;
    IrList buffers = buffer_parameters(ctx, kernel);
    int contractions = 0, copies = 0;
    IR_EACH (IrNode, statement, statements) {
        Nest nest;
        if (!nest_read(ctx, kernel, statement, &nest))
            continue;
        if (statements.count == 1)
            return nest_role(ctx, &nest);
        contractions += nest.has_init && nest_pattern(ctx, &nest) == KERNEL_CONTRACTION;
        const IrLoad *load = ir_as_load(nest.store->value);
        copies += load && ir_list_find(buffers, &load->buffer->node) == 0;
    }
    if (copies > 1 && copies == statements.count && copies == buffers.count - 1)
        return KERNEL_SPLITS;
    return contractions > 1 ? KERNEL_CHAIN : KERNEL_ORDINARY;
}

bool kernel_can_overwrite(IrContext *ctx, const IrPrimFunc *kernel, const IrBuffer *input,
                          const IrBuffer *output) {
    IrList statements = ir_open_body(ctx, kernel->body).statements;
    Nest nest;
    if (statements.count != 1 || !nest_read(ctx, kernel, statements.items[0], &nest) ||
        nest.store->buffer != output || !nest_fills_buffer(ctx, &nest) ||
        !kernel_is_compact(input) || !dtype_equal(input->dtype, output->dtype) ||
        !nest_lists_equal(ctx, &nest, input->shape, output->shape) ||
        ir_list_find(ir_free_variables(ctx, nest.store->value), &input->data->node) >= 0)
        return false;
    IR_EACH (IrLoad, load, ir_collect(ctx, &nest.store->node, IR_LOAD))
        if (load->buffer == output ||
            (load->buffer == input &&
             !nest_lists_equal(ctx, &nest, load->indices, nest.store->indices)))
            return false;
    return true;
}
