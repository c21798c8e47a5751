#include "codegen/weights_file.h"

#include <string.h>

#include "codegen/abi.h"
#include "ir/traversal/equal.h"
#include "passes/graph/weights/weights.h"

static int count_tensors(IrList types) {
    int count = 0;
    IR_EACH (IrType, type, types)
        count += type->type_kind == IR_TYPE_TUPLE ? count_tensors(type->fields) : 1;
    return count;
}

void weights_file_add(IrContext *ctx, WeightsFile *file, const IrFunction *function,
                      const Tensor *const *tensors) {
    int count = count_tensors(ir_types_of(ctx, graph_weights(function)));
    StoredWeight *weights = ARENA_ARRAY(ctx->arena, StoredWeight, count);
    for (int i = 0; i < count; i++) {
        const Constant *constant = constants_add(ctx->arena, &file->pool, tensors[i]);
        weights[i] = (StoredWeight){tensors[i], sizeof(WeightsHeader) + constant->offset};
    }
    map_put(ctx->arena, &file->weights, function->name, weights);
}

/* Renaming the function would break the programs that call it. */
static void refuse_name_clash(IrContext *ctx, const IrModule *module, const char *prefix) {
    const char *loader = abi_loader_symbol(ctx->arena, prefix);
    IR_EACH (IrNode, function, module->functions)
        if (ir_is_entry_point(function) &&
            strcmp(abi_symbol(ctx, module, prefix, function, ABI_CALL), loader) == 0)
            ir_fail(ctx, function->span,
                    "--emit=weights needs the C name '%s'; rename this function", loader);
}

void weights_file_finish(IrContext *ctx, WeightsFile *file, const IrModule *module,
                         const char *prefix) {
    refuse_name_clash(ctx, module, prefix);
    uint64_t build = hash_combine(ir_hash(ctx, &module->node), hash_bytes(prefix, strlen(prefix)));
    for (int i = 0; i < file->pool.all.count; i++) {
        const Tensor *tensor = file->pool.all.items[i]->tensor;
        build = hash_combine(build, hash_bytes(tensor->data, tensor_byte_count(tensor)));
    }
    file->header = (WeightsHeader){.magic = WEIGHTS_MAGIC,
                                   .build = (int64_t)build,
                                   .bytes = (int64_t)(sizeof(WeightsHeader) + file->pool.size)};
}

static bool write_pool(const void *pool, FILE *stream) {
    constants_write(pool, stream);
    return true;
}

File weights_file_output(const WeightsFile *file) {
    return (File){.data = (const char *)&file->header,
                  .size = sizeof file->header,
                  .produce = write_pool,
                  .state = &file->pool};
}
