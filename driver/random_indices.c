#include "driver/random_indices.h"

#include "ir/expression.h"
#include "ir/intrinsics/index_check.h"
#include "passes/manager.h"
#include "support/integer.h"

/* Axes of symbolic or zero extent do not count. */
static int64_t shortest_checked_axis(IrContext *ctx, const IrModule *module) {
    PassManager manager = {.ctx = ctx};
    IrSpan span = ctx->span;
    module = pass_manager_run(&manager, pass_list_parse(ctx, "CheckIndices,LegalizeOps"), module);
    ctx->span = span;
    int64_t shortest = INT64_MAX;
    IrIndexCheck check;
    IR_EACH (IrNode, function, module->functions)
        IR_EACH (IrNode, node, ir_index_checks(ctx, function))
            if (ir_match_index_check(node, &check) && ir_int_or(check.extent, 0) > 0)
                shortest = int_min(shortest, ir_int_or(check.extent, 0));
    return shortest;
}

void random_indices_limit(IrContext *ctx, const IrEntryPoint *entry, const Tensor *const *made) {
    IrSlots slots = ir_entry_arguments(ctx, entry);
    int64_t extent = 0;
    for (int i = 0; i < slots.count; i++) {
        const Tensor *tensor = made[i];
        if (!tensor || slots.items[i].type->type_kind != IR_TYPE_TENSOR ||
            !dtype_is_integer(tensor->dtype))
            continue;
        extent = extent ? extent : shortest_checked_axis(ctx, entry->module);
        DType dtype = dtype_element(tensor->dtype);
        for (size_t at = 0; at < tensor_byte_count(tensor); at += (size_t)dtype_bytes(dtype)) {
            char *element = (char *)tensor->data + at;
            if (dtype_load_int(dtype, element) >= extent)
                dtype_store_int(dtype, element, extent - 1);
        }
    }
}
