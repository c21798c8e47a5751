/* Tensors that live from one call to the next. A call never overwrites what they hold: it writes
 * past the end of one, or into a spare block. So a call that fails leaves them as they were. */
#include "codegen/runtime/entry.h"

typedef struct {
    void *data;
    int64_t bytes;
} Block;

typedef struct {
    Value tensor;
    int64_t *shape;
    Block block, spare; /* The first holds the tensor, and may have room for more. */
    bool has_grown;     /* In this call. The spare may then be a block that it outgrew. */
} Slot;

struct State {
    const Entry *entry;
    bool has_started; /* A call has succeeded. Until then, the inputs of each give the sizes. */
    Slot *slots;
    int64_t count;
    void *context; /* Of a GPU. */
    uint64_t context_id;
    int64_t pinned_length;
    bool is_pinned, is_open;
};

static const Sides WITHIN = HAS_GPU ? WITHIN_GPU : WITHIN_HOST;

static void release(const State *state, Block *block) {
    if (block->data)
        irc_lasting_free(block->data, HAS_GPU, state->context);
    *block = (Block){0};
}

static void reserve(Worker *worker, Block *block, int64_t bytes) {
    if (block->data && block->bytes >= bytes)
        return;
    release(worker->state, block);
    *block = (Block){irc_lasting_allocate(worker, bytes ? bytes : 1, HAS_GPU), bytes};
}

static void swap_blocks(Slot *slot) {
    Block block = slot->block;
    slot->block = slot->spare;
    slot->spare = block;
    slot->tensor.data = slot->block.data;
}

static void clear(State *state) {
    for (Slot *slot = state->slots; slot < state->slots + state->count; slot++) {
        release(state, &slot->block);
        release(state, &slot->spare);
        free(slot->shape);
    }
    free(state->slots);
    state->slots = NULL;
    state->count = 0;
}

int irc_state_create(State **state) {
    if (!state)
        return irc_report("the place for the state is NULL");
    *state = calloc(1, sizeof **state);
    return *state ? 0 : irc_report("out of memory");
}

void irc_state_free(State *state) {
    if (state)
        clear(state);
    free(state);
}

void irc_state_pin(State *state, int64_t length) {
    state->is_pinned = true;
    state->pinned_length = length;
}

/* An input of too low a rank is left for the function to report. */
static int64_t first_size(const State *state, const StateDimension *from, void *const *inputs) {
    if (from->input < 0)
        return from->size < 0 ? state->pinned_length : from->size;
    const DLTensor *input = inputs[from->input];
    return from->axis < input->rank ? input->shape[from->axis] : 0;
}

static void start_slot(Worker *worker, Slot *slot, const StateTensor *tensor, void *const *inputs) {
    slot->shape = irc_zeroed_allocate(worker, (size_t)(tensor->rank + 1) * sizeof(int64_t));
    for (int64_t axis = 0; axis < tensor->rank; axis++)
        slot->shape[axis] = first_size(worker->state, &tensor->dimensions[axis], inputs);
    slot->tensor = (Value){VALUE_TENSOR, tensor->dtype, tensor->rank, .shape = slot->shape};
    int64_t bytes = irc_value_bytes(worker, &slot->tensor);
    reserve(worker, &slot->block, bytes);
    slot->tensor.data = slot->block.data;
    char *zeros = HAS_GPU ? irc_allocate(worker, bytes) : slot->block.data;
    __builtin_memset(zeros, 0, (size_t)bytes);
    if (HAS_GPU)
        irc_copy(worker, slot->block.data, zeros, bytes, TO_GPU);
}

static void start(Worker *worker, const Entry *entry, void *const *inputs) {
    State *state = worker->state;
    clear(state);
    state->context = worker->context;
    state->context_id = worker->context_id;
    state->slots = irc_zeroed_allocate(worker, (size_t)entry->state_count * sizeof(Slot));
    state->count = entry->state_count;
    for (int64_t i = 0; i < state->count; i++)
        start_slot(worker, &state->slots[i], &entry->states[i], inputs);
    state->entry = entry;
}

Value *irc_state_open(Worker *worker, const Entry *entry, State *state, void *const *inputs) {
    if (!state)
        irc_fail(worker, "the state is NULL");
    if (__atomic_exchange_n(&state->is_open, true, __ATOMIC_ACQUIRE))
        irc_fail(worker, "another call is using the state");
    worker->state = state;
    if (!state->has_started)
        start(worker, entry, inputs);
    else if (state->entry != entry)
        irc_fail(worker, "the state belongs to another function");
    if (state->context_id != worker->context_id)
        irc_fail(worker, "the state was made in another CUDA context");
    Value **fields = irc_allocate(worker, state->count * (int64_t)sizeof(Value *));
    for (int64_t i = 0; i < state->count; i++) {
        const Value *tensor = &state->slots[i].tensor;
        fields[i] = irc_box(worker, VALUE_TENSOR, tensor->dtype, tensor->count, tensor->data,
                            tensor->shape);
    }
    return irc_box(worker, VALUE_TUPLE, 0, state->count, (void *)fields, NULL);
}

/* The slot that holds just `rows`, if no other rows have been added to it. Or else NULL. */
static Slot *growable_slot(Worker *worker, const Value *rows, int64_t bytes) {
    State *state = worker->state;
    for (int64_t i = 0; state && i < state->count; i++) {
        Slot *slot = &state->slots[i];
        if (slot->tensor.data == rows->data && !slot->has_grown &&
            irc_value_bytes(worker, &slot->tensor) == bytes)
            return slot;
    }
    return NULL;
}

Value *irc_append(Worker *worker, const Value *rows, const Value *more) {
    bool fits = rows->count && more->count == rows->count && more->dtype == rows->dtype;
    for (int64_t axis = 1; fits && axis < rows->count; axis++)
        fits = more->shape[axis] == rows->shape[axis];
    if (!fits)
        irc_fail(worker, "the rows that are appended do not match the earlier ones");
    int64_t old_bytes = irc_value_bytes(worker, rows),
            bytes = old_bytes + irc_value_bytes(worker, more);
    Slot *slot = growable_slot(worker, rows, old_bytes);
    /* Doubling keeps the copies to a constant for each row. */
    if (slot && slot->block.bytes < bytes) {
        reserve(worker, &slot->spare, bytes > 2 * old_bytes ? bytes : 2 * old_bytes);
        irc_copy(worker, slot->spare.data, rows->data, old_bytes, WITHIN);
        swap_blocks(slot);
    }
    char *data = slot ? slot->block.data : irc_allocate_elements(worker, bytes);
    if (slot)
        slot->has_grown = true;
    else
        irc_copy(worker, data, rows->data, old_bytes, WITHIN);
    if (HAS_GPU)
        irc_gpu_append(worker, data + old_bytes, more->data, bytes - old_bytes);
    else
        irc_copy(worker, data + old_bytes, more->data, bytes - old_bytes, WITHIN);
    Value *all = irc_box(worker, VALUE_TENSOR, rows->dtype, rows->count, data, rows->shape);
    *(int64_t *)all->shape += more->shape[0];
    return all;
}

void irc_state_stage(Worker *worker, Value *const *results) {
    const State *state = worker->state;
    for (int64_t i = 0; i < state->count; i++) {
        Slot *slot = &state->slots[i];
        irc_expect(worker, results[i],
                   &(Expectation){VALUE_TENSOR, slot->tensor.dtype, slot->tensor.count,
                                  .subject = "the result for a state",
                                  .text = "a tensor of its dtype and rank"});
        if (results[i]->data == slot->block.data)
            continue;
        if (slot->has_grown)
            irc_fail(worker, "a state that is appended to must be returned whole");
        int64_t bytes = irc_value_bytes(worker, results[i]);
        reserve(worker, &slot->spare, bytes);
        irc_copy(worker, slot->spare.data, results[i]->data, bytes, WITHIN);
    }
    /* A kernel's failure must be known before the state changes. */
    if (HAS_GPU)
        irc_gpu_wait(worker);
}

void irc_state_commit(Worker *worker, Value *const *results) {
    State *state = worker->state;
    for (int64_t i = 0; i < state->count && !state->is_pinned; i++) {
        Slot *slot = &state->slots[i];
        memmove(slot->shape, results[i]->shape, (size_t)slot->tensor.count * sizeof(int64_t));
        if (results[i]->data != slot->block.data)
            swap_blocks(slot);
    }
    state->has_started = true;
}

void irc_state_close(Worker *worker) {
    State *state = worker->state;
    for (Slot *slot = state->slots; slot < state->slots + state->count; slot++) {
        if (slot->has_grown)
            release(state, &slot->spare);
        slot->has_grown = false;
    }
    worker->state = NULL;
    __atomic_store_n(&state->is_open, false, __ATOMIC_RELEASE);
}
