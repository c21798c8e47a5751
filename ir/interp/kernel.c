/* Calls of PrimFuncs. */
#include "ir/interp/program.h"

#include "ir/interp/scalar.h"
#include "ir/print.h"

static Frame open_frame(Machine *machine, const Program *program) {
    Frame frame = {.machine = machine, .program = program, .first_memory = machine->memories.count};
    frame.slots = interp_workspace(machine, sizeof(Scalar) * (size_t)program->slot_count);
    frame.result.flaws = FLAW_UNWRITTEN;
    machine->epoch++;
    return frame;
}

static const IrType *tensor_type(KernelArgument argument) {
    return argument.type->type_kind == IR_TYPE_TENSOR ? argument.type : NULL;
}

static void pass_argument(Frame *frame, int position, KernelArgument argument) {
    const IrPrimFunc *function = frame->program->function;
    const IrNode *parameter = function->parameters.items[position];
    Parameter place = frame->program->parameters[position];
    bool is_pointer = tensor_type(argument) || dtype_is_handle(argument.type->dtype);
    if (is_pointer != (place.view || dtype_is_handle(ir_dtype(parameter))))
        INTERP_FAIL(frame->machine, "parameter '%s' of '%s' cannot take %s", ir_name(parameter),
                    function->name, ir_show(frame->machine->ctx, &argument.type->node));
    if (place.view)
        interp_bind_parameter(frame, place.view, argument.value.integer, tensor_type(argument));
    else if (is_pointer)
        frame->slots[place.slot] = argument.value;
    else
        frame->slots[place.slot] = scalar_cast(dtype_element(ir_dtype(parameter)),
                                               dtype_element(argument.type->dtype), argument.value);
}

Scalar interp_call_kernel(Machine *machine, const IrPrimFunc *function,
                          const KernelArgument *arguments) {
    const Program *program = interp_program(machine, function);
    interp_enter_call(machine);
    Frame frame = open_frame(machine, program);
    for (int i = 0; i < function->parameters.count; i++)
        pass_argument(&frame, i, arguments[i]);
    for (int i = 0; i < function->parameters.count; i++)
        if (program->parameters[i].view)
            interp_check_parameter(&frame, program->parameters[i].view, tensor_type(arguments[i]));
    interp_execute(&frame, program->body);
    interp_release(machine, frame.first_memory);
    interp_leave_call(machine);
    return frame.result;
}

const IrNode *interp_fold(Machine *machine, const IrNode *expression) {
    if (ir_as_int(expression) || ir_as_float(expression))
        return expression;
    Program program = {0};
    Translation translation = {.machine = machine, .program = &program, .span = machine->ctx->span};
    const Term *term = interp_term(&translation, expression);
    Frame frame = open_frame(machine, &program);
    Scalar value = interp_lane(&frame, term, 0);
    if (value.flaws)
        interp_fail_flawed(&frame, term, value.flaws);
    interp_release(machine, frame.first_memory);
    return scalar_to_literal(machine->ctx, term->dtype, value);
}
