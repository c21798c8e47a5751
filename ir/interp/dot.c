/* A shortcut through the loops in which a network spends nearly all its time:
 *
 *     for c, y, x in T.grid(64, 3, 3): out[i] = out[i] + A[c, i + y, x] * B[c, y, x]
 *
 * The indices are affine in those loops, so checking the corners of the nest checks every access,
 * and the addresses then advance by strides. The order and the rounding of the sum stay as written.
 */
#include "ir/interp/program.h"

#include <string.h>

enum { FACTOR_COUNT = 2 };

typedef struct {
    const Step *loops[DOT_MOST_LOOPS];
    int count;
    const Step *body, *store;
} Nest;

static Nest nest_of(const Step *loop, int count) {
    Nest nest = {.body = loop};
    for (; nest.count < count; nest.body = nest.body->body)
        nest.loops[nest.count++] = nest.body;
    bool has_init = nest.body->kind == STEP_SEQUENCE && nest.body->steps.count == 2;
    nest.store = has_init ? nest.body->steps.items[1] : nest.body;
    return nest;
}

static const Term *factor(const Nest *nest, int index) {
    return nest->store->value->operands[1]->operands[index];
}

/* ---- Recognising a nest ---- */

typedef enum { INVARIANT, AFFINE, OTHER } Dependence;

static Dependence dependence(const Nest *nest, const Term *term) {
    for (int i = 0; !term->evaluate && i < nest->count; i++)
        if (term->slot == nest->loops[i]->slot)
            return AFFINE;
    if (!ir_is_pure(term->node) || term->node->size > LARGE_TERM_SIZE)
        return OTHER;
    int total = 0;
    for (int i = 0; i < term->count; i++) {
        Dependence part = dependence(nest, term->operands[i]);
        if (part == OTHER)
            return OTHER;
        total += part == AFFINE;
    }
    bool is_linear = ir_as_operation(term->node, IR_ADD) || ir_as_operation(term->node, IR_SUB) ||
                     (ir_as_operation(term->node, IR_MUL) && total == 1);
    return !total ? INVARIANT : is_linear ? AFFINE : OTHER;
}

static bool is_element(const Nest *nest, const Term *term, Dependence most) {
    if (!ir_as_load(term->node) || ir_as_load(term->node)->mask)
        return false;
    for (int i = 0; i < term->view->rank; i++)
        if (dependence(nest, term->operands[i]) > most)
            return false;
    return true;
}

static bool adds_product(const Nest *nest) {
    const Step *store = nest->store;
    if (store->kind != STEP_STORE || store->value->node->size > LARGE_TERM_SIZE)
        return false;
    const IrBinary *sum = ir_as_operation(store->value->node, IR_ADD);
    return sum && dtype_equal(ir_dtype(&sum->node), DTYPE_FLOAT32) &&
           sum->left == store->other->node && ir_as_operation(sum->right, IR_MUL) &&
           is_element(nest, store->other, INVARIANT) && is_element(nest, factor(nest, 0), AFFINE) &&
           is_element(nest, factor(nest, 1), AFFINE);
}

/* Whether `init` is a block's, and one store that runs only in the first iteration of `loop`. */
static bool runs_only_first(const Step *init, const Step *loop) {
    const IrBlock *block = ir_as_block(init->node);
    if (!block || !ir_as_store(block->init) || !ir_is_pure(ir_as_store(block->init)->value))
        return false;
    for (; init->kind == STEP_IF && !init->otherwise; init = init->body) {
        const Term *test = init->value;
        if (ir_as_operation(test->node, IR_EQ) && test->count == 2 &&
            !test->operands[0]->evaluate && test->operands[0]->slot == loop->slot &&
            test->operands[1]->node == loop->value->node)
            return true;
    }
    return false;
}

int interp_dot_depth(const Step *loop) {
    int count = 1 + (loop->body->kind == STEP_FOR ? loop->body->dot_depth : 0);
    if (count > DOT_MOST_LOOPS)
        return 0;
    Nest nest = nest_of(loop, count);
    if (!adds_product(&nest))
        return 0;
    for (int i = 0; i < count; i++) {
        const Step *part = nest.loops[i];
        if (!ir_is_int(part->value->node, 0) || dependence(&nest, part->other) != INVARIANT ||
            (nest.body != nest.store && !runs_only_first(nest.body->steps.items[0], part)))
            return 0;
    }
    return count;
}

/* ---- Running it ---- */

typedef struct {
    int64_t extents[DOT_MOST_LOOPS];
    int64_t strides[FACTOR_COUNT][DOT_MOST_LOOPS]; /* In bytes. */
    const Memory *memories[FACTOR_COUNT];
    int64_t starts[FACTOR_COUNT];
} Walk;

/* Moves to the corner at which the loops in the set `far` are in their last iteration. */
static void move_to_corner(Frame *frame, const Nest *nest, const Walk *walk, int far) {
    for (int i = 0; i < nest->count; i++)
        frame->slots[nest->loops[i]->slot].integer = far >> i & 1 ? walk->extents[i] - 1 : 0;
}

/* Checks every access of one factor. Returns false if the shortcut could give another result. */
static bool measure(Frame *frame, const Nest *nest, Walk *walk, int index, Pointer sum) {
    int single = 0;
    for (int i = 0; i < nest->count; i++)
        single |= (walk->extents[i] == 1) << i;
    Pointer start = 0;
    for (int far = 0; far < 1 << nest->count; far++) {
        if (far & single)
            continue;
        move_to_corner(frame, nest, walk, far);
        Pointer corner = interp_checked_address(frame, factor(nest, index));
        Pointer expected = start = far ? start : corner;
        for (int i = 0; i < nest->count; i++) {
            if (far == 1 << i)
                walk->strides[index][i] = (corner - start) / (walk->extents[i] - 1);
            expected += far >> i & 1 ? walk->strides[index][i] * (walk->extents[i] - 1) : 0;
        }
        if (corner != expected)
            return false; /* An index has wrapped. */
    }
    walk->memories[index] = interp_memory(frame->machine, start);
    walk->starts[index] = pointer_offset(start);
    return walk->memories[index] != interp_memory(frame->machine, sum);
}

static inline float read_factor(const Memory *memory, int64_t offset, uint32_t *flaws) {
    uint32_t own = 0;
    float value;
    if (memory->flaws)
        memcpy(&own, memory->flaws + offset, sizeof own);
    *flaws |= own;
    memcpy(&value, memory->data + offset, sizeof value);
    return value;
}

/* Adds the products of all iterations but the first, counting through them like an odometer. */
static Scalar add_rest(const Walk *walk, int count, Scalar first) {
    int64_t positions[DOT_MOST_LOOPS] = {0}, left = walk->starts[0], right = walk->starts[1];
    float sum = (float)first.real;
    uint32_t flaws = 0;
    for (int level = count - 1; level >= 0;) {
        if (++positions[level] == walk->extents[level]) {
            left -= walk->strides[0][level] * (walk->extents[level] - 1);
            right -= walk->strides[1][level] * (walk->extents[level] - 1);
            positions[level--] = 0;
            continue;
        }
        left += walk->strides[0][level];
        right += walk->strides[1][level];
        float product = read_factor(walk->memories[0], left, &flaws) *
                        read_factor(walk->memories[1], right, &flaws);
        sum += product;
        level = count - 1;
    }
    return (Scalar){.real = sum, .flaws = first.flaws | ((flaws | flaws >> 24) & 0xff)};
}

bool interp_run_dot(Frame *frame, const Step *loop) {
    Nest nest = nest_of(loop, loop->dot_depth);
    Walk walk = {0};
    int64_t steps = 1;
    for (int i = 0; i < nest.count; i++) {
        walk.extents[i] = interp_decide(frame, nest.loops[i]->other, 0);
        if (walk.extents[i] <= 0 || __builtin_mul_overflow(steps, walk.extents[i], &steps))
            return false;
    }
    Pointer sum = interp_checked_address(frame, nest.store->other);
    if (!measure(frame, &nest, &walk, 0, sum) || !measure(frame, &nest, &walk, 1, sum))
        return false;
    interp_spend(frame->machine, steps);
    move_to_corner(frame, &nest, &walk, 0);
    interp_execute(frame, nest.body);
    while (nest.count && walk.extents[nest.count - 1] == 1)
        nest.count--;
    Scalar first = interp_read(frame->machine, sum, DTYPE_FLOAT32);
    interp_write(frame->machine, sum, DTYPE_FLOAT32, add_rest(&walk, nest.count, first));
    return true;
}
