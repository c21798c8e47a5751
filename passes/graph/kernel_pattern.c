/* Kernels are judged as sequences of nests: perfect loops around one store. */
#include "passes/graph/kernel_pattern.h"

#include "ir/analysis/reduction.h"
#include "ir/arith/arith.h"
#include "ir/rewrite.h"
#include "ir/statement.h"
#include "ir/walk.h"

typedef struct {
    Arith *arith;         /* Knows the ranges of the loops. */
    IrVector loops;       /* Without those that run once. */
    const IrStore *store; /* In terms of those loops. */
    bool has_init;
} Nest;

static bool is_plain_block(const IrBlock *block) {
    IR_EACH (IrAxis, axis, block->axes)
        if (!ir_is_pure(axis->value))
            return false;
    return !block->predicate && block->allocations.count == 0 && block->matches.count == 0;
}

static bool read_nest(IrContext *ctx, const IrPrimFunc *kernel, const IrNode *node, Nest *nest) {
    *nest = (Nest){.arith = arith_create(ctx)};
    arith_enter(nest->arith, &kernel->node);
    IrRewriter values = {.ctx = ctx};
    for (const IrFor *loop; (loop = ir_as_for(node)); node = loop->body) {
        if (loop->loop_kind != IR_LOOP_SERIAL || !ir_is_int(loop->min, 0) ||
            !ir_is_pure(loop->extent))
            return false;
        arith_enter(nest->arith, node);
        if (ir_is_int(loop->extent, 1))
            ir_replace(&values, &loop->var->node, loop->min);
        else
            ir_push(ctx, &nest->loops, node);
    }
    const IrBlock *block = ir_as_block(node);
    if (block) {
        if (!is_plain_block(block))
            return false;
        IR_EACH (IrAxis, axis, block->axes)
            ir_replace(&values, &axis->var->node,
                       ir_cast(ctx, ir_dtype(&axis->var->node), ir_rewrite(&values, axis->value)));
        nest->has_init = block->init != NULL;
        node = block->body;
    }
    for (const IrLet *let; (let = ir_as_let(node)); node = let->body)
        ir_replace(&values, &let->var->node, ir_rewrite(&values, let->value));
    const IrStore *store = ir_as_store(node);
    if (!store || store->mask || store->value->effects & IR_HAS_EFFECT ||
        ir_dtype(store->value).lanes != 1)
        return false;
    nest->store = ir_as_store(ir_rewrite(&values, node));
    return true;
}

static bool all_equal(Arith *arith, IrContext *ctx, IrList a, IrList b) {
    for (int i = 0; i < a.count && a.count == b.count; i++)
        if (!arith_prove_equal(arith, ir_cast(ctx, DTYPE_INT64, a.items[i]),
                               ir_cast(ctx, DTYPE_INT64, b.items[i])))
            return false;
    return a.count == b.count;
}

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

/* A kernel with one reduction keeps its pattern if only an epilogue of the same shape follows. */
/* A reduction that may be empty comes after an `if` that fills its output with a literal. */
static bool is_empty_guard(IrContext *ctx, const IrPrimFunc *kernel, const IrIf *guard) {
    Nest nest;
    return guard && !guard->otherwise && read_nest(ctx, kernel, guard->then, &nest) &&
           nest.store->value->size == 1;
}

KernelPattern kernel_pattern(IrContext *ctx, const IrPrimFunc *kernel) {
    KernelPattern pattern = KERNEL_ELEMENTWISE;
    const IrBuffer *reduced = NULL;
    IR_EACH (IrNode, statement, ir_open_body(ctx, kernel->body).statements) {
        Nest nest;
        if (is_empty_guard(ctx, kernel, ir_as_if(statement)))
            continue;
        if (!read_nest(ctx, kernel, statement, &nest))
            return KERNEL_OPAQUE;
        KernelPattern own = nest_pattern(ctx, &nest);
        if (reduced && (own > KERNEL_INJECTIVE ||
                        !all_equal(nest.arith, ctx, reduced->shape, nest.store->buffer->shape)))
            return KERNEL_OPAQUE;
        if (own > KERNEL_INJECTIVE)
            reduced = nest.store->buffer;
        pattern = looser(pattern, own);
    }
    return pattern;
}

static bool is_compact(const IrBuffer *buffer) {
    return buffer && buffer->strides.count == 0 && !buffer->offset;
}

/* Whether each loop sweeps one axis of the buffer, so that every element is written once. */
static bool fills_buffer(IrContext *ctx, const Nest *nest) {
    IrVector vars = {0}, extents = {0}, swept = {0};
    IR_EACH (IrFor, loop, nest->loops) {
        ir_push(ctx, &vars, &loop->var->node);
        ir_push(ctx, &extents, loop->extent);
    }
    Map seen = {0};
    IR_EACH (IrNode, index, nest->store->indices) {
        int position = ir_list_find(ir_finish(vars), index);
        if (position < 0 ? !ir_is_int(index, 0) : !map_add(ctx->arena, &seen, index))
            return false;
        ir_push(ctx, &swept, position < 0 ? ir_int64(ctx, 1) : extents.items[position]);
    }
    return !nest->has_init && seen.count == vars.count && is_compact(nest->store->buffer) &&
           all_equal(nest->arith, ctx, ir_finish(swept), nest->store->buffer->shape);
}

static bool copies_in_order(IrContext *ctx, const Nest *nest, const IrBuffer *source) {
    const IrLoad *load = ir_as_load(nest->store->value);
    const IrBuffer *target = nest->store->buffer;
    if (!load || load->buffer != source || load->mask || target == source ||
        !fills_buffer(ctx, nest))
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
    if (buffers.count != 2 || !is_compact(ir_as_buffer(buffers.items[0])))
        return false;
    const IrBuffer *source = ir_as_buffer(buffers.items[0]);
    IR_EACH (IrNode, statement, ir_open_body(ctx, kernel->body).statements) {
        Nest nest;
        if (!read_nest(ctx, kernel, statement, &nest) || !copies_in_order(ctx, &nest, source))
            return false;
        source = nest.store->buffer;
    }
    return &source->node == buffers.items[1];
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
    IrList statements = ir_open_body(ctx, kernel->body).statements;
    int contractions = 0;
    IR_EACH (IrNode, statement, statements) {
        Nest nest;
        if (!read_nest(ctx, kernel, statement, &nest))
            continue;
        if (statements.count == 1)
            return nest_role(ctx, &nest);
        contractions += nest.has_init && nest_pattern(ctx, &nest) == KERNEL_CONTRACTION;
    }
    return contractions > 1 ? KERNEL_CHAIN : KERNEL_ORDINARY;
}

bool kernel_can_overwrite(IrContext *ctx, const IrPrimFunc *kernel, const IrBuffer *input,
                          const IrBuffer *output) {
    IrList statements = ir_open_body(ctx, kernel->body).statements;
    Nest nest;
    if (statements.count != 1 || !read_nest(ctx, kernel, statements.items[0], &nest) ||
        nest.store->buffer != output || !fills_buffer(ctx, &nest) || !is_compact(input) ||
        !dtype_equal(input->dtype, output->dtype) ||
        !all_equal(nest.arith, ctx, input->shape, output->shape) ||
        ir_list_find(ir_free_variables(ctx, nest.store->value), &input->data->node) >= 0)
        return false;
    IR_EACH (IrLoad, load, ir_collect(ctx, &nest.store->node, IR_LOAD))
        if (load->buffer == output ||
            (load->buffer == input &&
             !all_equal(nest.arith, ctx, load->indices, nest.store->indices)))
            return false;
    return true;
}
