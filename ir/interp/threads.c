/* Runs the threads of one GPU block when they work together.
 *
 * Each thread has a frame of its own, and the group moves through the program together: a step in
 * which they do not meet is run by one thread after another, and any other is taken apart. Threads
 * meet at barriers, shuffles and allreduces. Under T.launch_thread they also meet at each access to
 * shared memory, which gives a kernel its meaning before its barriers are placed. */
#include "ir/interp/program.h"

#include <string.h>

#include "ir/intrinsics/gpu.h"

typedef struct {
    Thread **items;
    int count;
} Group;

struct Thread {
    Frame frame;
    int64_t index[THREAD_AXIS_COUNT];  /* -1 along an axis that no loop has bound. */
    int64_t extent[THREAD_AXIS_COUNT]; /* 1 along such an axis. */
    int slot[THREAD_AXIS_COUNT];       /* Of the variable of the innermost loop along each. */
    bool is_in_lockstep;
    Flow flow;     /* Of a jump that is under way. */
    Thread **warp; /* At a shuffle: by lane, with NULL for those that are elsewhere. */
};

/* A thread's copy of a local buffer that was allocated around the threads. */
typedef struct {
    Pointer original, copy;
} Copy;
typedef VECTOR(Copy) Copies;

enum { THREAD_LIMIT = 1 << 16, UNCHANGED = 0xff };

static void run_group(Group group, const Step *step);

int interp_thread_axis(const Step *loop) {
    IrDimension dimension = ir_dimension_of(ir_as_for(loop->node)->thread);
    return dimension >= IR_THREAD_X && dimension <= IR_THREAD_Z ? (int)dimension - IR_THREAD_X : -1;
}

static bool is_launch(const Step *loop) {
    return ir_as_for(loop->node)->loop_kind == IR_LOOP_LAUNCH_THREAD;
}

bool interp_is_cooperative(const Step *loop) {
    return interp_thread_axis(loop) >= 0 &&
           (loop->has_barrier || loop->has_exchange || (loop->uses_shared && is_launch(loop)));
}

static Machine *machine_of(Group group) { return group.items[0]->frame.machine; }

/* An empty group with room for `count`, which lasts until the memories are released. */
static Group new_group(Machine *machine, int64_t count) {
    return (Group){interp_workspace(machine, sizeof(Thread *) * (size_t)count), 0};
}

static int64_t decide(Thread *thread, const Term *term) {
    thread->frame.machine->epoch++;
    return interp_decide(&thread->frame, term, 0);
}

static void require_agreement(Group group, const Step *step, const Term *term, bool agree) {
    if (!agree && step->has_barrier)
        ir_fail(machine_of(group)->ctx, term->span,
                "only some of the threads reach the barrier within this statement");
}

/* ---- Loops over threads ---- */

static void copy_local_memory(Frame *frame, int memory_count, Copies *copies) {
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
        if (copy)
            copies->items[copies->count++] = (Copy){old, copy};
    }
}

/* What a thread wrote to its copy is there for the next loop over threads. */
static void merge_local_memory(Machine *machine, Copies copies) {
    VECTOR_EACH (const Copy, pair, copies) {
        Memory *copy = interp_memory(machine, pair->copy),
               *original = interp_memory(machine, pair->original);
        for (int64_t i = 0; i < copy->size; i++)
            if (copy->data[i] == original->data[i] && copy->flaws[i] == original->flaws[i])
                copy->flaws[i] = UNCHANGED;
    }
    VECTOR_EACH (const Copy, pair, copies) {
        Memory *copy = interp_memory(machine, pair->copy),
               *original = interp_memory(machine, pair->original);
        for (int64_t i = 0; i < copy->size; i++)
            if (copy->flaws[i] != UNCHANGED) {
                original->data[i] = copy->data[i];
                original->flaws[i] = copy->flaws[i];
            }
    }
}

static void run_new_threads(Group group, const Step *loop, int64_t min, int64_t extent) {
    Machine *machine = machine_of(group);
    if (extent > THREAD_LIMIT / group.count)
        ir_fail(machine->ctx, loop->span, "a barrier cannot hold more than %d threads",
                THREAD_LIMIT);
    int memory_count = machine->memories.count, axis = interp_thread_axis(loop);
    size_t count = (size_t)(group.count * extent);
    const Program *program = group.items[0]->frame.program;
    Group team = new_group(machine, (int64_t)count);
    Thread *threads = interp_workspace(machine, sizeof(Thread) * count);
    Scalar *slots = interp_workspace(machine, sizeof(Scalar) * (size_t)program->slot_count * count);
    Copies copies = {
        interp_workspace(machine, sizeof(Copy) * count * (size_t)program->pointer_slots.count)};
    VECTOR_EACH (Thread *, parent, group) {
        for (int64_t index = 0; index < extent; index++, slots += program->slot_count) {
            Thread *thread = &threads[team.count];
            team.items[team.count++] = thread;
            *thread = **parent;
            thread->index[axis] = index;
            thread->extent[axis] = extent;
            thread->slot[axis] = loop->slot;
            thread->is_in_lockstep |= is_launch(loop);
            thread->frame.thread = thread;
            thread->frame.slots =
                memcpy(slots, thread->frame.slots, sizeof(Scalar) * (size_t)program->slot_count);
            slots[loop->slot] = scalar_integer(min + index);
            copy_local_memory(&thread->frame, memory_count, &copies);
        }
    }
    run_group(team, loop->body);
    merge_local_memory(machine, copies);
}

/* A loop over an axis that is already bound only names each thread's index again. */
static void run_thread_loop(Group group, const Step *loop) {
    int axis = interp_thread_axis(loop);
    int64_t min = decide(group.items[0], loop->value), extent = decide(group.items[0], loop->other);
    if (extent <= 0)
        return;
    if (group.items[0]->index[axis] < 0) {
        run_new_threads(group, loop, min, extent);
        return;
    }
    int outer_slot = group.items[0]->slot[axis];
    VECTOR_EACH (Thread *, thread, group) {
        (*thread)->frame.slots[loop->slot] = scalar_integer(min + (*thread)->index[axis]);
        (*thread)->slot[axis] = loop->slot;
    }
    run_group(group, loop->body);
    VECTOR_EACH (Thread *, thread, group)
        (*thread)->slot[axis] = outer_slot;
}

/* ---- Control flow ---- */

static void run_loop(Group group, const Step *loop) {
    Machine *machine = machine_of(group);
    bool is_while = loop->kind == STEP_WHILE;
    int64_t *ranges = interp_workspace(machine, 2 * sizeof(int64_t) * (size_t)group.count);
    for (ptrdiff_t i = 0; i < group.count; i++) {
        ranges[2 * i] = is_while ? 0 : decide(group.items[i], loop->value);
        ranges[2 * i + 1] = is_while ? INT64_MAX : decide(group.items[i], loop->other);
    }
    Group active = new_group(machine, group.count);
    for (int64_t iteration = 0;; iteration++) {
        int alive = active.count = 0;
        for (ptrdiff_t i = 0; i < group.count; i++) {
            Thread *thread = group.items[i];
            if (thread->flow == FLOW_RETURN)
                continue;
            alive++;
            if (thread->flow == FLOW_BREAK ||
                (is_while && ranges[2 * i + 1] && !decide(thread, loop->value)))
                ranges[2 * i + 1] = 0;
            thread->flow = FLOW_NEXT;
            if (iteration >= ranges[2 * i + 1])
                continue;
            active.items[active.count++] = thread;
            if (!is_while)
                thread->frame.slots[loop->slot] = scalar_integer(ranges[2 * i] + iteration);
        }
        if (!active.count)
            return;
        require_agreement(group, loop, loop->value, active.count == alive);
        interp_spend(machine, active.count);
        run_group(active, loop->body);
    }
}

static void run_branch(Group group, const Step *step) {
    Group then = new_group(machine_of(group), group.count),
          otherwise = new_group(machine_of(group), group.count);
    VECTOR_EACH (Thread *, thread, group) {
        Group *arm = decide(*thread, step->value) ? &then : &otherwise;
        arm->items[arm->count++] = *thread;
    }
    require_agreement(group, step, step->value, !then.count || !otherwise.count);
    run_group(then, step->body);
    if (step->otherwise)
        run_group(otherwise, step->otherwise);
}

static void run_sequence(Group group, const Step *sequence) {
    Group active = new_group(machine_of(group), group.count);
    VECTOR_EACH (const Step *, step, sequence->steps) {
        active.count = 0;
        VECTOR_EACH (Thread *, thread, group)
            if ((*thread)->flow == FLOW_NEXT)
                active.items[active.count++] = *thread;
        run_group(active, *step);
    }
}

/* ---- Steps ---- */

static void allocate_shared(Group group, const Step *step) {
    const View *view = step->view;
    const Scalar *slots = group.items[0]->frame.slots;
    interp_execute(&group.items[0]->frame, step);
    for (int i = 1; i < group.count; i++) {
        Scalar *own = group.items[i]->frame.slots;
        own[view->data_slot] = slots[view->data_slot];
        memcpy(own + view->slot, slots + view->slot, sizeof *own * (size_t)(1 + 2 * view->rank));
    }
}

/* A thread's number in its block. */
static int64_t number_of(const Thread *thread) {
    int64_t number = 0;
    for (int axis = THREAD_AXIS_COUNT - 1; axis >= 0; axis--)
        number =
            number * thread->extent[axis] + (thread->index[axis] < 0 ? 0 : thread->index[axis]);
    return number;
}

/* The threads by their numbers, in whole warps, with NULL for those that are not in the group. */
static Group order_by_number(Group group) {
    const int64_t *extent = group.items[0]->extent;
    int count = (int)(extent[0] * extent[1] * extent[2]);
    Group block = {new_group(machine_of(group), count + IR_WARP_SIZE).items, count};
    VECTOR_EACH (Thread *, thread, group) {
        int64_t number = number_of(*thread);
        block.items[number] = *thread;
        (*thread)->warp = block.items + number / IR_WARP_SIZE * IR_WARP_SIZE;
    }
    return block;
}

int interp_warp_lane(const Frame *frame) {
    return frame->thread ? (int)(number_of(frame->thread) % IR_WARP_SIZE) : 0;
}

Frame *interp_warp_neighbour(const Frame *frame, int lane) {
    Thread *other = frame->thread && frame->thread->warp ? frame->thread->warp[lane] : NULL;
    return other ? &other->frame : NULL;
}

/* The lowest number among the threads that reduce together with this one. */
static int64_t leader_of(const Thread *thread, const Step *step) {
    const Allreduce *allreduce = step->allreduce;
    Thread leader = *thread;
    for (int i = 0; i < allreduce->thread_count; i++) {
        int64_t period = allreduce->periods[i];
        for (int axis = 0; allreduce->threads[i] && axis < THREAD_AXIS_COUNT; axis++)
            if (thread->index[axis] >= 0 && thread->slot[axis] == allreduce->threads[i]->slot)
                leader.index[axis] = period ? thread->index[axis] / period * period : 0;
    }
    return number_of(&leader);
}

static void run_allreduce(Group group, const Step *step) {
    Group block = order_by_number(group);
    Frame **frames = interp_workspace(machine_of(group), sizeof(Frame *) * (size_t)block.count);
    int64_t *leaders = interp_workspace(machine_of(group), sizeof(int64_t) * (size_t)block.count);
    for (int i = 0; i < block.count; i++)
        leaders[i] = block.items[i] ? leader_of(block.items[i], step) : -1;
    for (int first = 0; first < block.count; first++) {
        int count = 0;
        int64_t leader = leaders[first];
        for (int i = first; leader >= 0 && i < block.count; i++)
            if (leaders[i] == leader) {
                frames[count++] = &block.items[i]->frame;
                leaders[i] = -1;
            }
        if (count)
            interp_allreduce(frames, count, step);
    }
}

/* No thread stores before all have read each other's values. */
static void run_shuffle(Group group, const Step *step) {
    order_by_number(group);
    Step read = *step;
    read.kind = step->kind == STEP_STORE ? STEP_LET : step->kind;
    VECTOR_EACH (Thread *, thread, group)
        (*thread)->flow = interp_execute(&(*thread)->frame, &read);
    VECTOR_EACH (Thread *, thread, group) {
        Frame *frame = &(*thread)->frame;
        frame->machine->epoch++;
        if (step->kind == STEP_STORE)
            interp_store(frame, step->other, frame->slots + step->slot);
        (*thread)->warp = NULL;
    }
}

static void run_together(Group group, const Step *step) {
    if (step->kind == STEP_SEQUENCE)
        run_sequence(group, step);
    else if (step->kind == STEP_FOR && interp_thread_axis(step) >= 0)
        run_thread_loop(group, step);
    else if (step->kind == STEP_FOR || step->kind == STEP_WHILE)
        run_loop(group, step);
    else if (step->kind == STEP_IF)
        run_branch(group, step);
    else if (step->kind == STEP_ALLREDUCE)
        run_allreduce(group, step);
    else
        run_shuffle(group, step);
}

static void run_group(Group group, const Step *step) {
    if (!group.count)
        return;
    bool has_parts = step->kind <= STEP_IF;
    bool they_meet =
        step->has_exchange ||
        (has_parts && (step->has_barrier || (step->uses_shared && group.items[0]->is_in_lockstep)));
    if (step->kind == STEP_ALLOCATE && step->uses_shared) {
        allocate_shared(group, step);
    } else if (they_meet) {
        int memory_count = machine_of(group)->memories.count;
        run_together(group, step);
        interp_release(machine_of(group), memory_count);
    } else {
        VECTOR_EACH (Thread *, thread, group)
            (*thread)->flow = interp_execute(&(*thread)->frame, step);
    }
}

void interp_run_threads(Frame *frame, const Step *loop) {
    Thread first = {.frame = *frame, .index = {-1, -1, -1}, .extent = {1, 1, 1}}, *only = &first;
    int memory_count = frame->machine->memories.count;
    run_thread_loop((Group){&only, 1}, loop);
    interp_release(frame->machine, memory_count);
}
