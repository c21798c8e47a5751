/* Runs steps, in the order in which they are written. */
#include "ir/interp/program.h"

#include "ir/interp/scalar.h"

static Flow execute_sequence(Frame *frame, const Step *sequence) {
    int memory_count = frame->machine->memories.count;
    Flow flow = FLOW_NEXT;
    for (int i = 0; i < sequence->steps.count && flow == FLOW_NEXT; i++)
        flow = interp_execute(frame, sequence->steps.items[i]);
    if (frame->machine->memories.count > memory_count)
        interp_release(frame->machine, memory_count);
    return flow;
}

static Flow execute_for(Frame *frame, const Step *loop) {
    if (loop->holds_threads && interp_is_cooperative(loop)) {
        interp_run_threads(frame, loop);
        return FLOW_NEXT;
    }
    if (loop->dot_depth && interp_run_dot(frame, loop))
        return FLOW_NEXT;
    uint64_t min = (uint64_t)interp_decide(frame, loop->value, 0);
    int64_t extent = interp_decide(frame, loop->other, 0);
    for (int64_t i = 0; i < extent; i++) {
        interp_spend(frame->machine, 1);
        frame->slots[loop->slot].integer = (int64_t)(min + (uint64_t)i);
        Flow flow = interp_execute(frame, loop->body);
        if (flow == FLOW_BREAK || flow == FLOW_RETURN)
            return flow == FLOW_RETURN ? flow : FLOW_NEXT;
    }
    return FLOW_NEXT;
}

static Flow execute_while(Frame *frame, const Step *loop) {
    for (; interp_decide(frame, loop->value, 0); frame->machine->epoch++) {
        interp_spend(frame->machine, 1);
        Flow flow = interp_execute(frame, loop->body);
        if (flow == FLOW_BREAK || flow == FLOW_RETURN)
            return flow == FLOW_RETURN ? flow : FLOW_NEXT;
    }
    return FLOW_NEXT;
}

static Flow execute_jump(Frame *frame, const Step *step) {
    IrJumpKind kind = ir_as_jump(step->node)->jump_kind;
    const IrType *result = frame->program->function->result;
    if (step->value && result && result->type_kind == IR_TYPE_SCALAR)
        frame->result =
            scalar_cast(result->dtype, step->value->dtype, interp_lane(frame, step->value, 0));
    return kind == IR_JUMP_RETURN  ? FLOW_RETURN
           : kind == IR_JUMP_BREAK ? FLOW_BREAK
                                   : FLOW_CONTINUE;
}

static void check_assertion(Frame *frame, const Step *step) {
    const char *message = ir_as_assert(step->node)->message;
    if (!interp_decide(frame, step->value, 0))
        ir_fail(frame->machine->ctx, step->span, "assertion failed: %s", message ? message : "");
}

static void fill_slots(Frame *frame, const Step *step, int lanes) {
    for (int lane = 0; lane < lanes; lane++)
        frame->slots[step->slot + lane] = interp_lane(frame, step->value, lane);
}

Flow interp_execute(Frame *frame, const Step *step) {
    frame->machine->epoch++;
    switch (step->kind) {
    case STEP_SEQUENCE:
        return execute_sequence(frame, step);
    case STEP_FOR:
        return execute_for(frame, step);
    case STEP_WHILE:
        return execute_while(frame, step);
    case STEP_IF: {
        const Step *arm = interp_decide(frame, step->value, 0) ? step->body : step->otherwise;
        return arm ? interp_execute(frame, arm) : FLOW_NEXT;
    }
    case STEP_JUMP:
        return execute_jump(frame, step);
    case STEP_LET:
        fill_slots(frame, step, step->value->lanes);
        break;
    case STEP_STORE:
        fill_slots(frame, step, step->other->lanes);
        interp_store(frame, step->other, frame->slots + step->slot);
        break;
    case STEP_ALLOCATE:
        interp_allocate_view(frame, step);
        break;
    case STEP_DECLARE:
        interp_declare(frame, step);
        break;
    case STEP_MATCH:
        interp_match(frame, step);
        break;
    case STEP_EVALUATE:
        interp_lane(frame, step->value, 0);
        break;
    case STEP_ALLREDUCE:
        interp_allreduce(&frame, 1, step);
        break;
    case STEP_ASSERT:
        check_assertion(frame, step);
        break;
    }
    return FLOW_NEXT;
}
