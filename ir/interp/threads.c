/* Runs the threads of one GPU block when they meet at barriers.
 *
 * Each thread has a frame of its own, and the group moves through the program together: a step that
 * holds no barrier is run by one thread after another, and any other is taken apart. So every
 * thread has finished what stands before a barrier when the first one passes it. */
#include "ir/interp/program.h"

#include <string.h>

typedef struct {
    Frame frame;
    int64_t index[THREAD_AXIS_COUNT]; /* -1 along an axis that no loop has bound. */
    bool has_returned;
} Thread;

typedef struct {
    Thread *items;
    int count;
} Group;

enum { THREAD_LIMIT = 1 << 16 };

static void run_group(Group group, const Step *step);

int interp_thread_axis(const Step *loop) {
    static const char *const tags[] = {"threadIdx.x", "threadIdx.y", "threadIdx.z"};
    const char *tag = ir_as_for(loop->node)->thread;
    for (int axis = 0; tag && axis < THREAD_AXIS_COUNT; axis++)
        if (strcmp(tag, tags[axis]) == 0)
            return axis;
    return -1;
}

static Machine *machine_of(Group group) { return group.items[0].frame.machine; }

/* The value of a term on which all the threads must agree, or some would miss a barrier. */
static int64_t decide_together(Group group, const Term *term) {
    int64_t value = 0;
    for (int i = 0; i < group.count; i++) {
        machine_of(group)->epoch++;
        int64_t own = interp_decide(&group.items[i].frame, term, 0);
        if (i && own != value)
            ir_fail(machine_of(group)->ctx, term->span,
                    "only some of the threads reach the barrier within this statement");
        value = own;
    }
    return value;
}

/* Gives a new thread its own copy of each local buffer that was allocated around the threads. */
static void copy_local_memory(Frame *frame, int memory_count) {
    Machine *machine = frame->machine;
    for (int i = frame->first_memory; i < memory_count; i++) {
        Pointer old = (Pointer)(i + 1) << POINTER_OFFSET_BITS, copy = 0;
        if (!interp_memory(machine, old)->is_per_thread)
            continue;
        VECTOR_EACH (int, slot, frame->program->pointer_slots) {
            Pointer *pointer = &frame->slots[*slot].integer;
            if (*pointer - pointer_offset(*pointer) != old)
                continue;
            copy = copy ? copy : interp_copy(machine, old);
            *pointer += copy - old;
        }
    }
}

static void run_new_threads(Group group, const Step *loop, int64_t min, int64_t extent) {
    Machine *machine = machine_of(group);
    if (extent > THREAD_LIMIT / group.count)
        ir_fail(machine->ctx, loop->span, "a barrier cannot hold more than %d threads",
                THREAD_LIMIT);
    int memory_count = machine->memories.count;
    Group team = {interp_workspace(machine, sizeof(Thread) * (size_t)(group.count * extent)), 0};
    for (int64_t index = 0; index < extent; index++) {
        VECTOR_EACH (Thread, parent, group) {
            size_t size = sizeof(Scalar) * (size_t)parent->frame.program->slot_count;
            Thread *thread = &team.items[team.count++];
            *thread = *parent;
            thread->index[interp_thread_axis(loop)] = index;
            thread->frame.slots =
                memcpy(interp_workspace(machine, size), parent->frame.slots, size);
            thread->frame.slots[loop->slot] = scalar_integer(min + index);
            copy_local_memory(&thread->frame, memory_count);
        }
    }
    run_group(team, loop->body);
    interp_release(machine, memory_count);
}

/* A loop over an axis that is already bound only names each thread's index again. */
static void run_loop(Group group, const Step *loop) {
    int axis = interp_thread_axis(loop);
    int64_t min = decide_together(group, loop->value), extent = decide_together(group, loop->other);
    if (extent <= 0)
        return;
    if (axis >= 0 && group.items[0].index[axis] < 0) {
        run_new_threads(group, loop, min, extent);
        return;
    }
    for (int64_t i = 0; i < (axis < 0 ? extent : 1); i++) {
        interp_spend(machine_of(group), group.count);
        VECTOR_EACH (Thread, thread, group)
            thread->frame.slots[loop->slot].integer = min + (axis < 0 ? i : thread->index[axis]);
        run_group(group, loop->body);
    }
}

static void allocate_shared(Group group, const Step *step) {
    const View *view = step->view;
    const Scalar *slots = group.items[0].frame.slots;
    interp_execute(&group.items[0].frame, step);
    for (int i = 1; i < group.count; i++) {
        Scalar *own = group.items[i].frame.slots;
        own[view->data_slot] = slots[view->data_slot];
        memcpy(own + view->slot, slots + view->slot, sizeof *own * (size_t)(1 + 2 * view->rank));
    }
}

static void run_one_by_one(Group group, const Step *step) {
    VECTOR_EACH (Thread, thread, group) {
        Flow flow = thread->has_returned ? FLOW_RETURN : interp_execute(&thread->frame, step);
        thread->has_returned = flow == FLOW_RETURN;
        if (flow == FLOW_BREAK || flow == FLOW_CONTINUE)
            ir_fail(thread->frame.machine->ctx, step->span,
                    "the interpreter cannot jump within a loop that holds a barrier");
    }
}

static void run_group(Group group, const Step *step) {
    Machine *machine = machine_of(group);
    if (step->kind == STEP_ALLOCATE && strncmp(step->view->buffer->scope, "shared", 6) == 0) {
        allocate_shared(group, step);
    } else if (!step->has_barrier) {
        run_one_by_one(group, step);
    } else if (step->kind == STEP_SEQUENCE) {
        int memory_count = machine->memories.count;
        VECTOR_EACH (const Step *, part, step->steps)
            run_group(group, *part);
        interp_release(machine, memory_count);
    } else if (step->kind == STEP_FOR) {
        run_loop(group, step);
    } else if (step->kind == STEP_WHILE) {
        for (; decide_together(group, step->value); interp_spend(machine, group.count))
            run_group(group, step->body);
    } else if (step->kind == STEP_IF) {
        const Step *arm = decide_together(group, step->value) ? step->body : step->otherwise;
        if (arm)
            run_group(group, arm);
    }
}

void interp_run_threads(Frame *frame, const Step *loop) {
    Thread first = {.frame = *frame, .index = {-1, -1, -1}};
    run_loop((Group){&first, 1}, loop);
}
