#include "ir/analysis/allreduce.h"

#include <string.h>

#include "ir/attribute.h"
#include "ir/intrinsics/gpu.h"
#include "ir/print.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"

static const char reducer_key[] = "reduce_scope", reducer_name[] = "T.comm_reducer";

const IrForm *ir_reducer_of(const IrNode *node) {
    const IrAnnotate *annotate = ir_as_annotate(node);
    const IrForm *form = annotate ? ir_as_form(annotate->subject) : NULL;
    bool is_reducer = form && strcmp(annotate->key, reducer_key) == 0 &&
                      form->arguments.count == 2 && ir_as_lambda(form->arguments.items[0]) &&
                      ir_as_array(form->arguments.items[1]);
    return is_reducer ? form : NULL;
}

static bool has_types_of(IrList values, IrList identities) {
    for (int i = 0; values.count == identities.count && i < values.count; i++)
        if (!ir_is_scalar(values.items[i]) ||
            !dtype_equal(ir_dtype(values.items[i]), ir_dtype(identities.items[i])))
            return false;
    return values.count == identities.count;
}

IrAllreduce ir_read_allreduce(IrContext *ctx, const IrForm *reducer, const IrNode *call) {
    if (!reducer)
        ir_fail(ctx, ctx->span, "T.tvm_thread_allreduce must stand under T.attr(%s(...), \"%s\")",
                reducer_name, reducer_key);
    const IrLambda *step = ir_as_lambda(reducer->arguments.items[0]);
    IrList arguments = ir_as_intrinsic(call)->arguments;
    IrAllreduce read = {.identities = ir_as_array(reducer->arguments.items[1])->items};
    int count = read.identities.count;
    bool fits = step->parameters.count == 2 * count && arguments.count >= 2 * count + 2 &&
                ir_is_int(arguments.items[0], count);
    if (fits) {
        read.left = ir_list_slice(step->parameters, 0, count);
        read.right = ir_list_slice(step->parameters, count, 2 * count);
        read.combined =
            ir_as_array(step->body) ? ir_as_array(step->body)->items : IR_LIST(ctx, step->body);
        read.values = ir_list_slice(arguments, 1, count + 1);
        read.condition = arguments.items[count + 1];
        read.results = ir_list_slice(arguments, count + 2, 2 * count + 2);
        read.threads = ir_list_slice(arguments, 2 * count + 2, arguments.count);
        fits = has_types_of(read.combined, read.identities) &&
               has_types_of(read.values, read.identities) &&
               has_types_of(read.results, read.identities) && ir_is_scalar(read.condition) &&
               dtype_equal(ir_dtype(read.condition), DTYPE_BOOL);
    }
    IR_EACH (IrNode, result, read.results)
        fits &= result->kind == IR_LOAD;
    if (!fits)
        ir_fail(ctx, ctx->span,
                "with this reducer, T.tvm_thread_allreduce takes %d, that many values of the "
                "identities' dtypes, a condition, an element for each result, and the threads",
                count);
    return read;
}

const IrNode *ir_allreduce_statement(IrContext *ctx, IrAllreduce allreduce) {
    IrList combined = allreduce.combined;
    IrLambda step = {.parameters = ir_list_concat(ctx, allreduce.left, allreduce.right),
                     .body = combined.count == 1 ? combined.items[0] : ir_array(ctx, combined)};
    IrForm reducer = {.name = reducer_name,
                      .arguments = IR_LIST(ctx, ir_new_lambda(ctx, ctx->span, step),
                                           ir_array(ctx, allreduce.identities))};
    IrVector arguments = {0};
    ir_push(ctx, &arguments, ir_int(ctx, (DType){DTYPE_CODE_UINT, 32, 1}, combined.count));
    ir_push_all(ctx, &arguments, allreduce.values);
    ir_push(ctx, &arguments, allreduce.condition ? allreduce.condition : ir_bool(ctx, true));
    ir_push_all(ctx, &arguments, allreduce.results);
    ir_push_all(ctx, &arguments, allreduce.threads);
    const IrNode *call = ir_gpu_call(ctx, IR_GPU_ALLREDUCE, ir_finish(arguments));
    return ir_new_annotate(ctx, ctx->span,
                           (IrAnnotate){.subject = ir_new_form(ctx, ctx->span, reducer),
                                        .key = reducer_key,
                                        .value = ir_int(ctx, DTYPE_INT32, 0),
                                        .body = ir_evaluate(ctx, call)});
}

IrList ir_allreduce_step(IrContext *ctx, const IrAllreduce *allreduce, IrList left, IrList right) {
    return ir_substitute_in_list(ctx, allreduce->combined,
                                 ir_list_concat(ctx, allreduce->left, allreduce->right),
                                 ir_list_concat(ctx, left, right));
}

static const IrNode *without_casts(const IrNode *node) {
    return ir_as_cast(node) ? without_casts(ir_as_cast(node)->value) : node;
}

const IrVar *ir_allreduce_thread(IrContext *ctx, const IrNode *thread, int64_t *period) {
    const IrBinary *remainder = ir_as_operation(without_casts(thread), IR_FLOOR_MOD);
    *period = remainder ? ir_int_or(remainder->right, -1) : 0;
    const IrVar *var = ir_as_var(without_casts(remainder ? remainder->left : thread));
    if ((!var && !ir_as_int(thread)) || (remainder && *period <= 0))
        ir_fail(ctx, ctx->span, "cannot reduce across '%s', which is not a thread's index",
                ir_show(ctx, thread));
    return var;
}
