/* Keeps the error of a float sum from growing with its length. The loop is cut into short runs, and
 * after each run the total is carried into a second buffer:
 *
 *     for k in range(n):               carried = S[i]; S[i] = 0
 *         S[i] += A[i, k]      =>      for run in range(n / 32):
 *                                          for k in range(32): S[i] += A[i, run * 32 + k]
 *                                          carried += S[i]; S[i] = what that addition rounded off
 *                                      S[i] += carried
 *
 * This is Kahan's summation with one compensation for a whole run, so the inner loop stays as it
 * was. It runs after VectorizeLoop, where each lane is a sum of its own. */
#include "ir/graph.h"
#include "ir/traversal/equal.h"
#include "ir/traversal/walk.h"
#include "passes/graph/overlap.h"
#include "passes/lower/rewriting.h"
#include "passes/lower/sums.h"
#include "passes/lower/threads.h"
#include "passes/pass.h"
#include "support/integer.h"

/* The terms in a run. A plain sum waits for memory, so it can afford to carry often. A tile of a
 * matrix product cannot, and on a GPU its carried totals do not even fit in the registers. */
enum { SUM_RUN = 32, HALF_PRECISION_RUN = 8, TILE_RUN = 256, GPU_TILE_RUN = 1024 };
/* A sum of up to SHORT_RUNS runs is left alone, and one of up to FEW_RUNS needs no compensation. A
 * product of more than MANY_RUNS waits for memory too, and takes the runs of a plain sum. */
enum { SHORT_RUNS = 2, FEW_RUNS = 16, MANY_RUNS = 256 };
enum { MOST_GPU_TOTALS = 1024 };

typedef struct {
    const PassContext *pass;
    Arith *arith;
    bool may_overlap;    /* The function's buffers may share memory. */
    IrVector concurrent; /* The variables of the enclosing loops over threads. */
} Splitter;

/* The totals of one update. */
typedef struct {
    const SumUpdate *update;
    int cut;            /* The position in its path of the loop that is cut into runs. */
    int64_t iterations; /* Of that loop, in a run. */
    const IrNode *carried;
} Carry;

typedef struct {
    IrContext *ctx;
    Splitter *splitter;
    const Sum *sum;
    const IrFor *loop;
    IrList outer; /* The variables that the loop uses and does not define. */
    int64_t run;
    VECTOR(Carry) carries;
    IrVector buffers;
    const IrNode *is_long;
    bool compensates;
} Plan;

/* ---- The loops and conditions on the way to an update ---- */

/* Whether `step` is a loop that adds to the same total again, rather than moving to another. */
static bool repeats(IrContext *ctx, const SumUpdate *update, const IrNode *step) {
    return ir_as_for(step) && !ir_contains(ctx, update->total, IR_NODE(ir_as_for(step)->var));
}

static bool moves(IrContext *ctx, const SumUpdate *update, const IrNode *step) {
    return ir_as_for(step) && !repeats(ctx, update, step);
}

/* Whether `expression` has one value throughout the sum, or with `per_total` one for each total. */
static bool is_fixed(const Plan *plan, const SumUpdate *update, const IrNode *expression,
                     bool per_total) {
    IrContext *ctx = plan->ctx;
    IrList allowed = plan->outer;
    IR_EACH (IrNode, step, update->path)
        if (per_total && moves(ctx, update, step))
            allowed = ir_list_append(ctx, allowed, IR_NODE(ir_as_for(step)->var));
    return ir_is_pure(expression) && ir_uses_only(ctx, expression, allowed);
}

static int64_t most_iterations(const Plan *plan, const IrFor *loop) {
    return int_max(arith_bounds(plan->splitter->arith, loop->extent).max, 1);
}

/* Runs `statement` for each total that the update reaches from position `first` of its path. */
static const IrNode *over_totals(const Plan *plan, const SumUpdate *update, int first,
                                 const IrNode *statement) {
    IrContext *ctx = plan->ctx;
    for (int i = update->path.count - 1; i >= first; i--) {
        const IrNode *step = update->path.items[i];
        if (moves(ctx, update, step))
            statement = lower_with_body(ctx, step, statement);
        else if (!ir_as_for(step) && is_fixed(plan, update, step, true))
            statement = ir_if(ctx, step, statement, NULL);
    }
    return ir_clone(ctx, statement);
}

static bool is_in_bounds(const Plan *plan, const SumUpdate *update) {
    IrContext *ctx = plan->ctx;
    Arith *arith = plan->splitter->arith;
    const IrLoad *total = ir_as_load(update->total);
    int mark = arith_mark(arith);
    IR_EACH (IrNode, step, update->path)
        arith_enter(arith, step);
    bool is_inside = true;
    for (int i = 0; i < total->indices.count; i++) {
        const IrRamp *ramp = ir_as_ramp(total->indices.items[i]);
        const IrNode *first = ramp ? ramp->base : total->indices.items[i];
        const IrNode *last =
            ramp ? ir_add(ctx, first, ir_mul_int(ctx, ramp->stride, ramp->lanes - 1)) : first;
        IR_EACH (IrNode, end, IR_LIST(ctx, first, last))
            is_inside = is_inside && arith_prove(arith, ir_binary_int(ctx, IR_GE, end, 0)) &&
                        arith_prove(arith, ir_lt(ctx, end, total->buffer->shape.items[i]));
    }
    arith_restore(arith, mark);
    return is_inside;
}

/* A carry cannot test a condition that varies with the term, so it visits totals that the loop may
 * skip. They must exist, and must not be another thread's. */
static bool may_ignore(const Plan *plan, const SumUpdate *update, const IrNode *condition) {
    IrContext *ctx = plan->ctx;
    bool is_private = lower_is_private(update->store->buffer), guards_index = false;
    IR_EACH (IrNode, var, ir_collect(ctx, condition, IR_VAR)) {
        if (ir_contains(ctx, update->total, var))
            guards_index = true;
        else if (!is_private && ir_list_find(ir_finish(plan->splitter->concurrent), var) >= 0)
            return false;
    }
    return !guards_index || is_in_bounds(plan, update);
}

static const IrNode *cut_loop(const Carry *carry) { return carry->update->path.items[carry->cut]; }

static bool can_carry(const Plan *plan, const Carry *carry) {
    IrContext *ctx = plan->ctx;
    const SumUpdate *update = carry->update;
    for (int i = 0; i < update->path.count; i++) {
        const IrNode *step = update->path.items[i];
        const IrFor *loop = ir_as_for(step);
        if (!loop && !is_fixed(plan, update, step, true) && !may_ignore(plan, update, step))
            return false;
        /* Outside the cut loop, an init could come after a carry of the same total. */
        if (moves(ctx, update, step) && (!is_fixed(plan, update, loop->min, false) ||
                                         !is_fixed(plan, update, loop->extent, false) ||
                                         (i < carry->cut && plan->sum->has_init)))
            return false;
    }
    const IrFor *cut = ir_as_for(cut_loop(carry));
    return cut->loop_kind != IR_LOOP_PARALLEL && dtype_is_signed(ir_dtype(cut->min)) &&
           ir_dtype(cut->min).bits >= 32;
}

/* ---- Planning ---- */

/* Whether the totals share a term's operand, as those of a matrix product's tile do. */
static bool shares_operand(IrContext *ctx, const SumUpdate *update) {
    IR_EACH (IrNode, load, ir_collect(ctx, update->store->value, IR_LOAD)) {
        bool is_shared = false, is_fresh = lower_is_private(ir_as_load(load)->buffer);
        IR_EACH (IrNode, step, update->path) {
            bool is_used = ir_as_for(step) && ir_contains(ctx, load, IR_NODE(ir_as_for(step)->var));
            is_shared |= moves(ctx, update, step) && !is_used;
            is_fresh |= repeats(ctx, update, step) && is_used;
        }
        if (is_shared && is_fresh)
            return true;
    }
    return false;
}

static int64_t run_length(const Splitter *splitter, const SumUpdate *update) {
    const PassContext *pass = splitter->pass;
    if (shares_operand(pass->ctx, update))
        return pass->target->gpu ? GPU_TILE_RUN : TILE_RUN;
    return update->store->buffer->dtype.bits < 32 ? HALF_PRECISION_RUN : SUM_RUN;
}

/* The terms that one iteration of the update's innermost loop adds to its total. An unrolled loop
 * has left several updates of it. */
static int64_t terms_in_body(const Plan *plan, const SumUpdate *update) {
    int64_t terms = 0;
    VECTOR_EACH (const SumUpdate, other, plan->sum->updates)
        if (other->total == update->total && ir_list_same(other->path, update->path))
            terms += other->terms;
    return terms;
}

/* Finds the innermost loop that adds more than a run of terms. Returns false if there is none. */
static bool find_cut(const Plan *plan, Carry *carry) {
    const SumUpdate *update = carry->update;
    int64_t terms = terms_in_body(plan, update);
    for (carry->cut = update->path.count - 1; carry->cut >= 0; carry->cut--) {
        const IrNode *step = update->path.items[carry->cut];
        if (!repeats(plan->ctx, update, step))
            continue;
        carry->iterations = int_max(plan->run / terms, 1);
        if (most_iterations(plan, ir_as_for(step)) > carry->iterations)
            return true;
        terms *= most_iterations(plan, ir_as_for(step));
    }
    return false;
}

/* Whether the update adds more than `runs` runs of terms to a total, as far as can be told before
 * the loop starts. */
static const IrNode *is_longer(const Plan *plan, const SumUpdate *update, int64_t runs) {
    IrContext *ctx = plan->ctx;
    int64_t most = runs * plan->run;
    const IrNode *terms = ir_int64(ctx, terms_in_body(plan, update));
    IR_EACH (IrNode, step, update->path) {
        if (!repeats(ctx, update, step))
            continue;
        const IrFor *loop = ir_as_for(step);
        const IrNode *extent = is_fixed(plan, update, loop->extent, false)
                                   ? ir_cast(ctx, DTYPE_INT64, loop->extent)
                                   : ir_int64(ctx, int_min(most_iterations(plan, loop), most + 1));
        terms = ir_mul(ctx, terms, extent);
    }
    return arith_simplify(plan->splitter->arith, ir_binary_int(ctx, IR_GT, terms, most));
}

/* Gives the carry an element for each of its totals. Returns false if a thread has no room. */
static bool allocate_carried(Plan *plan, Carry *carry) {
    IrContext *ctx = plan->ctx;
    const SumUpdate *update = carry->update;
    const IrNode *count = ir_int64(ctx, 1), *position = ir_int64(ctx, 0);
    IR_EACH (IrNode, step, update->path) {
        if (!moves(ctx, update, step))
            continue;
        const IrFor *loop = ir_as_for(step);
        int64_t most = most_iterations(plan, loop);
        const IrNode *extent =
            most <= MOST_GPU_TOTALS ? ir_int64(ctx, most) : ir_cast(ctx, DTYPE_INT64, loop->extent);
        count = ir_mul(ctx, count, ir_binary_int(ctx, IR_MAX, extent, 0));
        position =
            ir_add(ctx, ir_mul(ctx, position, extent), ir_sub(ctx, IR_NODE(loop->var), loop->min));
    }
    DType dtype = ir_dtype(update->total);
    count = ir_mul_int(ctx, count, dtype.lanes);
    if (dtype.lanes > 1)
        position =
            ir_ramp(ctx, ir_mul_int(ctx, position, dtype.lanes), ir_int64(ctx, 1), dtype.lanes);
    const char *name = arena_format(ctx->arena, "%s_carried", update->store->buffer->name);
    const IrBuffer *buffer =
        ir_buffer(ctx, name, dtype_element(dtype), IR_LIST(ctx, count), "local");
    ir_push(ctx, &plan->buffers, &buffer->node);
    carry->carried = ir_load(ctx, buffer, IR_LIST(ctx, position));
    return !plan->splitter->pass->target->gpu || ir_int_or(count, INT64_MAX) <= MOST_GPU_TOTALS;
}

static bool has_same_totals(const Plan *plan, const Carry *a, const Carry *b) {
    IrContext *ctx = plan->ctx;
    const IrNode *nests[] = {over_totals(plan, a->update, 0, ir_evaluate(ctx, a->update->total)),
                             over_totals(plan, b->update, 0, ir_evaluate(ctx, b->update->total))};
    return cut_loop(a) == cut_loop(b) && ir_equal(ctx, nests[0], nests[1]) &&
           ir_list_same(ir_free_variables(ctx, nests[0]), ir_free_variables(ctx, nests[1]));
}

static bool add_carry(Plan *plan, Carry carry) {
    VECTOR_EACH (const Carry, other, plan->carries)
        if (has_same_totals(plan, other, &carry))
            return true;
    IrContext *ctx = plan->ctx;
    if (!can_carry(plan, &carry) || !allocate_carried(plan, &carry))
        return false;
    plan->is_long = ir_or(ctx, plan->is_long, is_longer(plan, carry.update, SHORT_RUNS));
    plan->compensates |= !ir_is_int(is_longer(plan, carry.update, FEW_RUNS), false);
    VECTOR_PUSH(ctx->arena, &plan->carries, carry);
    return true;
}

/* Returns false if the sum is short, or cannot be split. */
static bool make_plan(Plan *plan) {
    plan->is_long = ir_bool(plan->ctx, false);
    VECTOR_EACH (const SumUpdate, update, plan->sum->updates)
        plan->run = int_max(plan->run, run_length(plan->splitter, update));
    VECTOR_EACH (const SumUpdate, update, plan->sum->updates) {
        Carry carry = {update};
        if (find_cut(plan, &carry) && !add_carry(plan, carry))
            return false;
    }
    plan->is_long = arith_simplify(plan->splitter->arith, plan->is_long);
    return !ir_is_int(plan->is_long, false);
}

/* ---- Writing the loops ---- */

static const IrNode *assign(IrContext *ctx, const IrNode *element, const IrNode *value) {
    const IrLoad *load = ir_as_load(element);
    return ir_new_store(
        ctx, ctx->span,
        (IrStore){
            .value = value, .buffer = load->buffer, .indices = load->indices, .mask = load->mask});
}

static const IrNode *zero_like(IrContext *ctx, const IrNode *value) {
    return ir_float(ctx, ir_dtype(value), 0);
}

static const IrNode *start_step(const Plan *plan, const IrNode *total, const IrNode *carried) {
    IrContext *ctx = plan->ctx;
    if (plan->sum->has_init)
        return assign(ctx, carried, zero_like(ctx, total));
    return ir_sequence(
        ctx, IR_LIST(ctx, assign(ctx, carried, total), assign(ctx, total, zero_like(ctx, total))));
}

static const IrNode *carry_step(const Plan *plan, const IrNode *total, const IrNode *carried) {
    IrContext *ctx = plan->ctx;
    const IrVar *var = ir_var(ctx, "sum", total->type);
    const IrNode *sum = &var->node, *rest = zero_like(ctx, total);
    /* Subtracting an infinite sum would turn it into NaN. */
    if (plan->compensates)
        rest = ir_select(ctx, ir_math(ctx, IR_INTRINSIC_ISFINITE, sum),
                         ir_sub(ctx, total, ir_sub(ctx, sum, carried)), rest);
    IrList stores = IR_LIST(ctx, assign(ctx, total, rest), assign(ctx, carried, sum));
    return ir_let(ctx, var, ir_add(ctx, carried, total), ir_sequence(ctx, stores));
}

static const IrNode *finish_step(const Plan *plan, const IrNode *total, const IrNode *carried) {
    return assign(plan->ctx, total, ir_add(plan->ctx, carried, total));
}

typedef const IrNode *Step(const Plan *plan, const IrNode *total, const IrNode *carried);

/* Takes a step for the totals that are carried in the loop `cut`, or for NULL all of them. */
static const IrNode *for_each_total(const Plan *plan, const IrNode *cut, Step *step) {
    IrVector nests = {0};
    VECTOR_EACH (const Carry, carry, plan->carries)
        if (!cut || cut_loop(carry) == cut)
            ir_push(plan->ctx, &nests,
                    over_totals(plan, carry->update, cut ? carry->cut : 0,
                                step(plan, carry->update->total, carry->carried)));
    return ir_if(plan->ctx, plan->is_long, ir_sequence(plan->ctx, ir_finish(nests)), NULL);
}

/* Cuts `loop` into runs of at most `size` iterations, each followed by `carry`. */
static const IrNode *in_runs(IrContext *ctx, IrFor loop, const IrNode *size, const IrNode *carry) {
    if (ir_is_int(size, 1))
        return lower_with_body(ctx, ir_commit(ctx, &loop.node),
                               ir_sequence(ctx, IR_LIST(ctx, loop.body, carry)));
    const IrNode *bound = ir_is_pure(loop.min) ? loop.extent : loop.min;
    /* A bound that reads memory is read once, before the first run. */
    if (!ir_is_pure(bound)) {
        const IrVar *var = ir_var(ctx, "bound", bound->type);
        *(bound == loop.min ? &loop.min : &loop.extent) = &var->node;
        return ir_let(ctx, var, bound, in_runs(ctx, loop, size, carry));
    }
    const IrVar *run = ir_scalar_var(ctx, "run", DTYPE_INT64);
    const IrNode *extent = ir_cast(ctx, DTYPE_INT64, loop.extent),
                 *runs = ir_ceil_div(ctx, extent, size);
    if (ir_as_int(runs))
        size = ir_ceil_div(ctx, extent, runs);
    const IrNode *start = ir_mul(ctx, &run->node, size);
    DType dtype = ir_dtype(loop.extent);
    loop.min = ir_add(ctx, loop.min, ir_cast(ctx, dtype, start));
    loop.extent = ir_cast(ctx, dtype, size);
    if (!ir_is_int(ir_floor_mod(ctx, extent, size), 0))
        loop.extent = ir_min(ctx, ir_cast(ctx, dtype, ir_sub(ctx, extent, start)), loop.extent);
    return ir_loop(ctx, IR_LOOP_SERIAL, run, runs,
                   ir_sequence(ctx, IR_LIST(ctx, ir_commit(ctx, &loop.node), carry)));
}

static const IrNode *run_iterations(const Plan *plan, const Carry *carry) {
    IrContext *ctx = plan->ctx;
    const IrNode *usual = ir_int64(ctx, carry->iterations);
    if (plan->run <= SUM_RUN || carry->iterations == 1)
        return usual;
    return ir_select(ctx, is_longer(plan, carry->update, MANY_RUNS),
                     ir_int64(ctx, int_max(carry->iterations * SUM_RUN / plan->run, 1)), usual);
}

static const IrNode *cut_into_runs(IrRewriter *rewriter, const IrNode *node) {
    const Plan *plan = rewriter->state;
    const Carry *shortest = NULL;
    VECTOR_EACH (const Carry, carry, plan->carries)
        if (cut_loop(carry) == node && (!shortest || carry->iterations < shortest->iterations))
            shortest = carry;
    const IrNode *loop = ir_rewrite_children(rewriter, node);
    return shortest ? in_runs(plan->ctx, *ir_as_for(loop), run_iterations(plan, shortest),
                              for_each_total(plan, node, carry_step))
                    : loop;
}

static const IrNode *write_plan(Plan *plan) {
    IrContext *ctx = plan->ctx;
    IrRewriter cutter = {.ctx = ctx, .state = plan, .on = {[IR_FOR] = cut_into_runs}};
    IrList steps =
        IR_LIST(ctx, for_each_total(plan, NULL, start_step), ir_rewrite(&cutter, &plan->loop->node),
                for_each_total(plan, NULL, finish_step));
    return ir_close_body(ctx, (IrKernelBody){ir_finish(plan->buffers), steps});
}

/* The loop with the first of its long sums split, or NULL if it has none. */
static const IrNode *split_one_sum(Splitter *splitter, const IrFor *loop) {
    IrContext *ctx = splitter->pass->ctx;
    Sums sums = lower_find_sums(ctx, splitter->arith, loop);
    VECTOR_EACH (const Sum, sum, sums) {
        Plan plan = {ctx, splitter, sum, loop, ir_free_variables(ctx, &loop->node)};
        if ((!splitter->may_overlap || lower_is_private(sum->updates.items[0].store->buffer)) &&
            make_plan(&plan))
            return write_plan(&plan);
    }
    return NULL;
}

/* Outer loops go first, so that one buffer carries a sum over several axes. */
static const IrNode *rewrite_for(IrRewriter *rewriter, const IrNode *node) {
    Splitter *splitter = rewriter->state;
    const IrFor *loop = ir_as_for(node);
    const IrNode *split = split_one_sum(splitter, loop);
    if (split)
        return ir_rewrite(rewriter, split);
    int count = splitter->concurrent.count;
    if (loop->thread || loop->loop_kind == IR_LOOP_PARALLEL)
        ir_push(rewriter->ctx, &splitter->concurrent, IR_NODE(loop->var));
    node = lower_rewrite_inside(rewriter, splitter->arith, node);
    splitter->concurrent.count = count;
    return node;
}

static const IrModule *run(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    if (pass->strict_float)
        return module;
    Map overlapping = find_overlapping_kernels(ctx, module);
    IrModuleEditor editor = ir_edit_module(ctx, module);
    IR_EACH (IrNode, function, module->functions) {
        if (!ir_as_prim_func(function) || ir_copies_pointer(ctx, ir_as_prim_func(function)->body))
            continue;
        Splitter splitter = {pass, arith_create(ctx), map_has(&overlapping, function)};
        IrRewriter rewriter = {.ctx = ctx, .state = &splitter, .on = {[IR_FOR] = rewrite_for}};
        ir_editor_put(&editor, lower_rewrite_inside(&rewriter, splitter.arith, function));
    }
    return ir_editor_finish(&editor);
}

const PassInfo pass_split_long_sums = {
    .name = "SplitLongSums",
    .summary = "Adds long float sums in short runs, so that their error does not grow.",
    .is_required = true,
    .on_module = run,
};
