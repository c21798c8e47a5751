/* Blocks and their tiles are small, and their indices are full of remainders that defeat algebra.
 * So this lists the elements that each thread touches, after cancelling what the addresses have in
 * common. What it cannot list is a hazard. */
#include "passes/gpu/hazard.h"

#include "ir/interp/scalar.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"

enum { MOST_POINTS = 1 << 17, MOST_COUNTERS = 24, LONGEST_PERIOD = 4, SEVERAL = -1 };

typedef enum { APART, MEET, UNKNOWN } Verdict;

typedef struct {
    const IrNode *var;
    ArithBounds bounds;
    int64_t value;
} Counter;

/* The runs of one access. The threads are the first counters. */
typedef struct {
    const GpuAccess *access;
    const IrNode *address;
    Counter counters[MOST_COUNTERS];
    int count, thread_count, iteration; /* The last is the counter of `around`, or -1. */
    bool has_hidden_threads;            /* Those that no counter tells apart. */
    IrVector conditions;
} Side;

typedef struct {
    int64_t thread, iteration;
} Toucher;

typedef struct {
    IrContext *ctx;
    Arith *arith;
    Arena *scratch;
    Map touchers; /* By address, in units. */
    int unit;
    bool needs_other_iteration;
} Search;

static const Counter *find_counter(const Side *side, const IrNode *var) {
    for (int i = 0; i < side->count; i++)
        if (side->counters[i].var == var)
            return &side->counters[i];
    return NULL;
}

/* Stops at what `evaluate` cannot compute. */
static IrWalkStep stop_at_unknown(const IrNode *node, void *side) {
    bool is_known = node->kind == IR_INT || node->kind == IR_BINARY || node->kind == IR_NOT ||
                    node->kind == IR_CAST || node->kind == IR_SELECT || find_counter(side, node);
    return is_known && !dtype_is_float(ir_dtype(node)) ? IR_WALK_ENTER : IR_WALK_STOP;
}

static bool is_computable(IrContext *ctx, const Side *side, const IrNode *node) {
    return node->size <= 1024 && ir_walk(ctx, node, stop_at_unknown, (void *)side);
}

static int64_t evaluate(const Side *side, const IrNode *node) {
    const IrBinary *binary = ir_as_binary(node);
    const IrSelect *select = ir_as_select(node);
    if (binary)
        return scalar_binary(binary->op, ir_dtype(binary->left),
                             scalar_integer(evaluate(side, binary->left)),
                             scalar_integer(evaluate(side, binary->right)))
            .integer;
    if (select)
        return evaluate(side,
                        evaluate(side, select->condition) ? select->if_true : select->if_false);
    if (ir_as_not(node))
        return !evaluate(side, ir_as_not(node)->value);
    if (ir_as_cast(node))
        return dtype_wrap(ir_dtype(node), evaluate(side, ir_as_cast(node)->value));
    return ir_as_int(node) ? ir_as_int(node)->value : find_counter(side, node)->value;
}

static bool is_in_condition(IrContext *ctx, const GpuLink *link, const IrNode *var) {
    for (; link; link = link->parent)
        if (link->condition && ir_contains(ctx, link->condition, var))
            return true;
    return false;
}

/* Returns false if the variable has too many values. */
static bool add_counter(Side *side, const IrNode *var, ArithBounds bounds, double *points) {
    *points *= (double)bounds.max - (double)bounds.min + 1;
    if (*points > MOST_POINTS || bounds.max < bounds.min || side->count == MOST_COUNTERS)
        return false;
    side->counters[side->count++] = (Counter){var, bounds, bounds.min};
    return true;
}

/* The loops from `outside` outward stand still, and `carrier` is a loop that counts or NULL. */
static bool open_side(const GpuKernel *kernel, Side *side, const GpuLink *outside,
                      const GpuLink *carrier) {
    IrContext *ctx = kernel->ctx;
    const GpuLink *innermost = side->access->link;
    double points = 1;
    for (IrDimension dimension = IR_THREAD_X; dimension <= IR_THREAD_Z; dimension++) {
        const IrNode *var = gpu_index(kernel, dimension);
        if (ir_is_int(gpu_extent(kernel, dimension), 1))
            continue;
        if (!ir_contains(ctx, side->address, var) && !is_in_condition(ctx, innermost, var))
            side->has_hidden_threads = true;
        else if (!add_counter(side, var, arith_bounds(kernel->arith, var), &points))
            return false;
    }
    side->thread_count = side->count;
    side->iteration = -1;
    for (const GpuLink *link = innermost; link != outside; link = link->parent) {
        if (!link->var || !ir_contains(ctx, side->address, &link->var->node))
            continue;
        side->iteration = link == carrier ? side->count : side->iteration;
        if (!add_counter(side, &link->var->node, link->bounds, &points))
            return false;
    }
    for (const GpuLink *link = innermost; link; link = link->parent)
        if (link->condition && is_computable(ctx, side, link->condition))
            ir_push(ctx, &side->conditions, link->condition);
    return true;
}

static bool advance(Side *side) {
    for (int i = 0; i < side->count; i++) {
        Counter *counter = &side->counters[i];
        if (counter->value++ < counter->bounds.max)
            return true;
        counter->value = counter->bounds.min;
    }
    return false;
}

static Toucher current_toucher(const Side *side) {
    Toucher toucher = {0, SEVERAL};
    for (int i = 0; i < side->thread_count; i++)
        toucher.thread = toucher.thread * MOST_POINTS + side->counters[i].value;
    if (side->has_hidden_threads)
        toucher.thread = SEVERAL;
    if (side->iteration >= 0)
        toucher.iteration =
            side->counters[side->iteration].value - side->counters[side->iteration].bounds.min;
    return toucher;
}

static bool may_differ(int64_t a, int64_t b) { return a != b || a == SEVERAL; }

/* Records a touch by the first access, or returns whether one by the second meets another. */
static bool touch(Search *search, int64_t unit, Toucher toucher, bool is_first) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address is only ever a key.
    const void *key = (const void *)((uintptr_t)unit * 2 + 1);
    Toucher *known = map_get(&search->touchers, key);
    if (!is_first)
        return known && may_differ(known->thread, toucher.thread) &&
               (!search->needs_other_iteration || may_differ(known->iteration, toucher.iteration));
    if (!known)
        map_put(search->scratch, &search->touchers, key,
                arena_copy(search->scratch, &toucher, sizeof toucher));
    else
        *known = (Toucher){known->thread == toucher.thread ? toucher.thread : SEVERAL,
                           known->iteration == toucher.iteration ? toucher.iteration : SEVERAL};
    return false;
}

static bool sweep(Search *search, Side side, bool is_first) {
    do {
        bool runs = true;
        IR_EACH (IrNode, condition, side.conditions)
            runs = runs && evaluate(&side, condition);
        int64_t start = runs ? evaluate(&side, side.address) : 0;
        for (int byte = 0; runs && byte < side.access->size; byte += search->unit)
            if (touch(search, (start + byte) / search->unit, current_toucher(&side), is_first))
                return true;
    } while (advance(&side));
    return false;
}

static Side substitute(Search *search, Side side, const IrNode *var, const IrNode *value) {
    side.address = ir_substitute(search->ctx, side.address, var, value);
    side.address = arith_simplify(search->arith, side.address);
    return side;
}

/* Takes from both addresses the part of the first that no counter changes. */
static void cancel_base(Search *search, Side sides[2]) {
    IrContext *ctx = search->ctx;
    IrRewriter at_zero = {.ctx = ctx};
    for (int i = 0; i < sides[0].count; i++) {
        const IrNode *var = sides[0].counters[i].var;
        ir_replace(&at_zero, var, ir_int(ctx, ir_dtype(var), 0));
    }
    const IrNode *base = ir_rewrite(&at_zero, sides[0].address);
    for (int i = 0; i < 2; i++)
        sides[i].address = arith_simplify(search->arith, ir_sub(ctx, sides[i].address, base));
}

static Verdict compare(Search *search, Side first, Side second, bool may_split);

/* Tries each phase of a variable in which both addresses are periodic, as in a double buffer. */
static Verdict compare_by_phase(Search *search, Side first, Side second, const IrNode *var) {
    IrContext *ctx = search->ctx;
    for (int period = 2; period <= LONGEST_PERIOD; period++) {
        const IrNode *later = ir_add_int(ctx, var, period);
        if (!arith_prove_equal(search->arith, first.address,
                               substitute(search, first, var, later).address) ||
            !arith_prove_equal(search->arith, second.address,
                               substitute(search, second, var, later).address))
            continue;
        Verdict verdict = APART;
        for (int phase = 0; phase < period && verdict == APART; phase++)
            verdict = compare(search, substitute(search, first, var, ir_int64(ctx, phase)),
                              substitute(search, second, var, ir_int64(ctx, phase)), false);
        return verdict;
    }
    return UNKNOWN;
}

static Verdict compare(Search *search, Side first, Side second, bool may_split) {
    IrContext *ctx = search->ctx;
    Side sides[] = {first, second};
    if (!is_computable(ctx, &first, first.address) || !is_computable(ctx, &second, second.address))
        cancel_base(search, sides);
    for (int i = 0; i < 2; i++) {
        if (is_computable(ctx, &sides[i], sides[i].address))
            continue;
        IR_EACH (IrNode, var, ir_collect(ctx, sides[i].address, IR_VAR))
            if (may_split && !find_counter(&sides[i], var) && dtype_is_signed(ir_dtype(var)))
                return compare_by_phase(search, sides[0], sides[1], var);
        return UNKNOWN;
    }
    search->scratch = arena_create();
    search->touchers = (Map){0};
    sweep(search, sides[0], true);
    bool meet = sweep(search, sides[1], false);
    arena_destroy(search->scratch);
    return meet ? MEET : APART;
}

bool gpu_is_hazard(const GpuKernel *kernel, const GpuAccess *first, const GpuAccess *second,
                   const GpuLink *around, GpuDistance distance) {
    if (first->data != second->data || (!first->is_write && !second->is_write) ||
        first->bytes.max < second->bytes.min || second->bytes.max < first->bytes.min)
        return false;
    /* Without proof to the contrary, the runs of one store are taken to fill different elements. */
    bool is_one_store = first->is_write && second->is_write &&
                        (first == second || (first->is_matrix && second->is_matrix));
    if (!first->address || !second->address)
        return !is_one_store;
    int sizes = first->element_size | second->element_size;
    Search search = {.ctx = kernel->ctx,
                     .arith = kernel->arith,
                     .unit = sizes & -sizes,
                     .needs_other_iteration = distance == GPU_ANY_ITERATION};
    Side sides[] = {{.access = first, .address = first->address},
                    {.access = second, .address = second->address}};
    if (distance == GPU_PREVIOUS_ITERATION && around->var) {
        const IrNode *var = &around->var->node;
        sides[0].address =
            ir_substitute(kernel->ctx, first->address, var, ir_add_int(kernel->ctx, var, -1));
    }
    const GpuLink *carrier = distance == GPU_ANY_ITERATION ? around : NULL;
    for (int i = 0; i < 2; i++)
        if (!open_side(kernel, &sides[i], carrier ? around->parent : around, carrier))
            return !is_one_store;
    Verdict verdict = compare(&search, sides[0], sides[1], true);
    return verdict == MEET || (verdict == UNKNOWN && !is_one_store);
}
