/* A product may prefer its matrix transposed, while another kernel reads the same weight as it
 * lies: a lookup in a tied table, or the product of another entry function. The copy would double
 * the weight's memory for little gain, since products read either order in whole vectors. So such
 * a matrix is read like an input. */
#include "passes/rules/gpu/shared_weights.h"

#include "ir/attribute.h"
#include "ir/graph.h"
#include "ir/traversal/walk.h"
#include "passes/rules/gpu/launch.h"
#include "passes/rules/gpu/loops.h"

/* A parameter of a kernel, and the argument that one call passes to it. */
typedef struct {
    const IrFunction *caller;
    const IrNode *argument;
    const char *kernel;
    int position;
} Reader;
typedef VECTOR(Reader) Readers;

/* A function that has no inputs prepares weights, and so keeps none of its arguments alive. */
static bool runs_at_each_call(const IrFunction *function) {
    return function && ir_int_attribute(function->attributes, IR_KEY_NUM_INPUT, 1) != 0;
}

static Readers find_readers(IrContext *ctx, const IrModule *module) {
    Readers readers = {0};
    IR_EACH (IrNode, function, module->functions) {
        const IrFunction *caller = ir_as_function(function);
        if (!runs_at_each_call(caller))
            continue;
        IR_EACH (IrKernelCall, call, ir_collect(ctx, function, IR_KERNEL_CALL))
            for (int i = 0; i < call->arguments.count; i++)
                VECTOR_PUSH(ctx->arena, &readers,
                            (Reader){caller, call->arguments.items[i], call->kernel->name, i});
    }
    return readers;
}

/* Between functions, only its name tells that a weight is the same. */
static bool reads_same_tensor(const Reader *first, const Reader *second) {
    return first->argument == second->argument ||
           (first->caller != second->caller && ir_as_var(first->argument) &&
            ir_as_var(second->argument) && ir_name(first->argument) == ir_name(second->argument) &&
            first->argument->type == second->argument->type);
}

static bool loads_from(IrContext *ctx, const Section *section, const IrNode *buffer) {
    IR_EACH (IrLoad, load, ir_collect(ctx, rule_close(ctx, *section), IR_LOAD))
        if (&load->buffer->node == buffer)
            return true;
    return false;
}

/* Only the rules know what they pack, so this runs them and drops the result. */
static bool reads_in_place(const AutoScheduler *automatic, const Target *target,
                           const Reader *reader) {
    IrContext *ctx = automatic->pass->ctx;
    const IrPrimFunc *kernel =
        ir_as_prim_func(ir_find_function(ctx, automatic->pass->module, reader->kernel));
    const IrNode *buffer = kernel && reader->position < kernel->parameters.count
                               ? kernel->parameters.items[reader->position]
                               : NULL;
    if (!buffer || !map_has(&automatic->weights, buffer) ||
        map_has(&automatic->overlapping, kernel))
        return true;
    kernel = gpu_with_global_temporaries(ctx, kernel);
    Scheduler scheduler = auto_schedule_begin(automatic, kernel, target, NULL);
    scheduler.weights = &automatic->weights;
    Pipeline pipeline;
    if (!pipeline_read(ctx, scheduler.arith, kernel, &pipeline))
        return true;
    gpu_schedule_stages(&scheduler, pipeline, kernel->body);
    return loads_from(ctx, scheduler.section, buffer);
}

static bool is_kept_for_another(const AutoScheduler *automatic, const Target *target,
                                const IrPrimFunc *kernel, int position) {
    IrContext *ctx = automatic->pass->ctx;
    Readers readers = find_readers(ctx, automatic->pass->module);
    Map tried = {0}; /* Each layer of a network calls the same kernels. */
    VECTOR_EACH (const Reader, own, readers) {
        if (own->kernel != kernel->name || own->position != position)
            continue;
        VECTOR_EACH (const Reader, other, readers)
            if (other->kernel != own->kernel && reads_same_tensor(own, other) &&
                map_add(ctx->arena, &tried, other->kernel) &&
                reads_in_place(automatic, target, other))
                return true;
    }
    return false;
}

/* Narrow weights and rows that are not whole vectors gain too much from packing to go without. */
static bool has_rows_of_vectors(const IrBuffer *buffer) {
    return buffer->shape.count == 2 && dtype_is_float(buffer->dtype) && buffer->dtype.bits >= 16 &&
           ir_int_or(buffer->shape.items[1], 1) * dtype_bytes(buffer->dtype) % GPU_VECTOR_BYTES ==
               0;
}

static bool is_load_of(const IrNode *factor, const IrBuffer *buffer) {
    const IrLoad *load = ir_as_load(operand_narrow(factor));
    return load && load->buffer == buffer;
}

static bool is_plain_factor(const Pipeline *pipeline, const IrBuffer *buffer) {
    VECTOR_EACH (const Stage, stage, pipeline->stages) {
        const IrBinary *product = contraction_product(stage, stage->value);
        if (product && (is_load_of(product->left, buffer) || is_load_of(product->right, buffer)))
            return true;
    }
    return false;
}

const Map *gpu_weights_to_pack(const AutoScheduler *automatic, const Target *target,
                               const IrPrimFunc *kernel, const Pipeline *pipeline) {
    Arena *arena = automatic->pass->ctx->arena;
    Map *weights = ARENA_ARRAY(arena, Map, 1);
    for (int i = 0; i < kernel->parameters.count; i++) {
        const IrBuffer *buffer = ir_as_buffer(kernel->parameters.items[i]);
        if (buffer && map_has(&automatic->weights, buffer) &&
            !(has_rows_of_vectors(buffer) && is_plain_factor(pipeline, buffer) &&
              is_kept_for_another(automatic, target, kernel, i)))
            map_add(arena, weights, buffer);
    }
    return weights;
}
