/* The entry points of the interpreter, which turn flat tensors into values and back. */
#include "ir/interp/interp.h"

#include <string.h>

#include "ir/interp/value.h"
#include "ir/types/signature.h"
#include "support/integer.h"

typedef struct {
    Machine machine;
    const IrNode *subject; /* The function to run, or the value to evaluate. */
    const Tensor *const *arguments;
    int next_argument;
    int64_t state_length;
    VECTOR(const Tensor *) results;
    const IrNode *value;
} Run;

/* Returns false, with the diagnostic in ctx->error, if the action failed. */
static bool attempt(IrContext *ctx, const IrModule *module, Run *run,
                    void (*action)(IrContext *, void *)) {
    IrSpan outer_span = ctx->span;
    const IrModule *empty = ir_as_module(ir_new_module(ctx, IR_NO_SPAN, (IrModule){0}));
    run->machine.ctx = ctx;
    run->machine.module = module;
    run->machine.lowerings = ir_edit_module(ctx, empty);
    run->machine.scratch = arena_create();
    if (run->subject->span.end)
        ctx->span = run->subject->span;
    bool has_succeeded = ir_try(ctx, action, run);
    arena_destroy(run->machine.scratch);
    ctx->span = outer_span;
    return has_succeeded;
}

/* ---- Running a function ---- */

static const IrNode *import_scalar(Machine *machine, const IrType *type, const Tensor *tensor,
                                   const char *name) {
    if (tensor->rank != 0 || !dtype_equal(tensor->dtype, type->dtype))
        INTERP_FAIL(machine, "'%s' must be a scalar of %s, but it has rank %d and dtype %s", name,
                    dtype_name(machine->scratch, type->dtype), tensor->rank,
                    dtype_name(machine->scratch, tensor->dtype));
    return interp_element_literal(machine, tensor, 0);
}

/* Builds a value of `type` from the next tensors. Returns NULL for a buffer that was left out. */
static const IrNode *import_value(Run *run, const IrType *type, const char *name) {
    Machine *machine = &run->machine;
    if (type->type_kind == IR_TYPE_TUPLE) {
        IrVector fields = {0};
        IR_EACH (IrType, field, type->fields)
            ir_push(machine->ctx, &fields, import_value(run, field, name));
        return ir_tuple(machine->ctx, ir_finish(fields));
    }
    const Tensor *tensor = run->arguments[run->next_argument++];
    if (!tensor && !ir_as_prim_func(run->subject))
        INTERP_FAIL(machine, "no tensor was given for '%s'", name);
    if (!tensor)
        return NULL;
    if (type->type_kind == IR_TYPE_SHAPE)
        return interp_to_shape(machine, tensor);
    if (type->type_kind == IR_TYPE_SCALAR && !dtype_is_handle(type->dtype))
        return import_scalar(machine, type, tensor, name);
    return interp_import(machine, tensor);
}

static IrList import_values(Run *run, IrList types, IrSlots slots) {
    IrVector values = {0};
    int first = run->next_argument;
    IR_EACH (IrType, type, types) {
        int slot = run->next_argument - first;
        ir_push(run->machine.ctx, &values,
                import_value(run, type, slot < slots.count ? slots.items[slot].name : ""));
    }
    return ir_finish(values);
}

static void export_results(Run *run, const IrNode *value) {
    IrContext *ctx = run->machine.ctx;
    if (ir_as_tuple(value)) {
        IR_EACH (IrNode, field, ir_as_tuple(value)->fields)
            export_results(run, field);
        return;
    }
    const char *name = arena_format(ctx->arena, "result %d", run->results.count);
    const Tensor *tensor = interp_export(&run->machine, value, name);
    VECTOR_PUSH(ctx->arena, &run->results, tensor);
}

static const IrNode *zeros(Machine *machine, const IrType *type) {
    const IrNode *tensor = interp_new_tensor(machine, type);
    Memory *memory = interp_memory(machine, interp_pointer(machine, tensor));
    memset(memory->data, 0, (size_t)memory->size);
    memset(memory->flaws, 0, (size_t)memory->size);
    return tensor;
}

static const IrNode *new_state(Run *run, const IrState *state) {
    IrContext *ctx = run->machine.ctx;
    IrVector shape = {0};
    for (const IrStateDimension *from = state->dimensions; shape.count < state->type->rank;
         from++) {
        const Tensor *input = from->input < 0 ? NULL : run->arguments[from->input];
        ir_push(ctx, &shape,
                ir_int64(ctx, input && from->axis < input->rank   ? input->shape[from->axis]
                              : from->size < 0 && from->input < 0 ? run->state_length
                                                                  : int_max(from->size, 0)));
    }
    return zeros(&run->machine, ir_tensor_type(ctx, state->type->dtype, ir_finish(shape)));
}

static void run_graph(Run *run, const IrEntryPoint *entry) {
    Machine *machine = &run->machine;
    IrContext *ctx = machine->ctx;
    IrList inputs = import_values(run, entry->input_types, entry->inputs);
    VECTOR_EACH (const IrState, state, entry->states)
        inputs = ir_list_append(ctx, inputs, new_state(run, state));
    IrList weights = import_values(run, entry->weight_types, entry->weights);
    if (entry->transform) {
        const IrNode *prepared =
            interp_call(machine, &entry->transform->node, IR_LIST(ctx, ir_tuple(ctx, weights)));
        weights = ir_as_tuple(prepared) ? ir_as_tuple(prepared)->fields : IR_LIST(ctx, prepared);
    }
    export_results(run,
                   interp_call(machine, entry->function, ir_list_concat(ctx, inputs, weights)));
    run->results.count -= entry->states.count;
    if (run->results.count != entry->results.count)
        INTERP_FAIL(machine, "the function returned %d tensors, but its type shows %d",
                    run->results.count, entry->results.count);
}

static void run_kernel(Run *run, const IrEntryPoint *entry) {
    Machine *machine = &run->machine;
    IrVector given = {0}, arguments = {0};
    VECTOR_EACH (IrSlot, slot, entry->inputs)
        ir_push(machine->ctx, &given, import_value(run, slot->type, slot->name));
    IrList types = interp_parameter_types(machine, ir_as_prim_func(entry->function)->parameters,
                                          ir_finish(given));
    for (int i = 0; i < given.count; i++)
        ir_push(machine->ctx, &arguments,
                given.items[i] ? given.items[i] : zeros(machine, ir_as_type(types.items[i])));
    const IrNode *returned = interp_call(machine, entry->function, ir_finish(arguments));
    for (int i = 0; i < arguments.count; i++)
        if (entry->inputs.items[i].is_written)
            export_results(run, arguments.items[i]);
    if (entry->results.count)
        export_results(run, returned);
}

static void run_entry_point(IrContext *ctx, void *state) {
    Run *run = state;
    IrEntryPoint entry = ir_entry_point(ctx, run->machine.module, run->subject);
    (ir_as_prim_func(run->subject) ? run_kernel : run_graph)(run, &entry);
}

const Tensor *const *interp_run(IrContext *ctx, const IrModule *module, const IrNode *function,
                                const Tensor *const *arguments) {
    return interp_run_with_state(ctx, module, function, arguments, 0);
}

const Tensor *const *interp_run_with_state(IrContext *ctx, const IrModule *module,
                                           const IrNode *function, const Tensor *const *arguments,
                                           int64_t state_length) {
    /* Shorter sums keep their written order, and so give the same bits as --strict-float. */
    enum { LONGEST_SUM = 8192 };
    Run run = {.machine = {.steps_left = INT64_MAX, .longest_sum = LONGEST_SUM},
               .state_length = state_length,
               .subject = function,
               .arguments = arguments};
    if (!attempt(ctx, module, &run, run_entry_point))
        ir_throw(ctx, ctx->error);
    return run.results.items;
}

/* ---- Evaluating a constant ---- */

static const IrNode *to_constant(Machine *machine, const IrNode *value) {
    IrContext *ctx = machine->ctx;
    if (ir_as_tuple(value)) {
        IrVector fields = {0};
        IR_EACH (IrNode, field, ir_as_tuple(value)->fields)
            ir_push(ctx, &fields, to_constant(machine, field));
        return ir_tuple(ctx, ir_finish(fields));
    }
    if (ir_as_shape(value) || ir_as_int(value) || ir_as_float(value))
        return value;
    return ir_constant(ctx, interp_export(machine, value, "the value"));
}

static void evaluate_constant(IrContext *ctx, void *state) {
    (void)ctx;
    Run *run = state;
    run->value = to_constant(&run->machine, interp_closed_value(&run->machine, run->subject));
}

const IrNode *interp_evaluate(IrContext *ctx, const IrModule *module, const IrNode *value,
                              int64_t step_limit, int longest_sum) {
    Run run = {
        .machine = {.steps_left = step_limit, .longest_sum = longest_sum, .forbids_effects = true},
        .subject = value};
    attempt(ctx, module, &run, evaluate_constant);
    ctx->error = NULL;
    return run.value;
}
