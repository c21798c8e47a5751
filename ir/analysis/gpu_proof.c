/* A CPU runs thread loops in order and gives them one memory, so it gets right some programs that a
 * GPU cannot. This looks for a value that one thread writes and another reads, with no way across.
 */
#include "ir/analysis/gpu_proof.h"

#include <string.h>

#include "ir/analysis/prover.h"
#include "ir/attribute.h"
#include "ir/intrinsics/gpu.h"
#include "ir/traversal/walk.h"

static bool is_local(const IrBuffer *buffer) { return strncmp(buffer->scope, "local", 5) == 0; }

static const IrFor *outermost_launch(const IrAccess *access) {
    IR_EACH (IrFor, loop, access->loops)
        if (ir_dimension_of(loop->thread) != IR_NO_DIMENSION)
            return loop;
    return NULL;
}

/* The position of the innermost loop along `dimension`, or -1. */
static int position_along(const IrAccess *access, IrDimension dimension) {
    int position = access->loops.count - 1;
    while (position >= 0 &&
           ir_dimension_of(ir_loop_at(access->loops, position)->thread) != dimension)
        position--;
    return position;
}

static const IrNode *iteration_of(IrContext *ctx, const IrFor *loop) {
    return ir_sub(ctx, &loop->var->node, loop->min);
}

/* What stands outside the threads' loops is left to the first thread. */
static PolyhedronValue thread_along(IrContext *ctx, int side, const IrAccess *access,
                                    IrDimension dimension) {
    int position = position_along(access, dimension);
    return (PolyhedronValue){side, position < 0
                                       ? ir_int64(ctx, 0)
                                       : iteration_of(ctx, ir_loop_at(access->loops, position))};
}

static bool has_in_indices(IrContext *ctx, const IrAccess *access, int position) {
    return ir_contains(ctx, ir_array(ctx, access->indices),
                       &ir_loop_at(access->loops, position)->var->node);
}

/* Whether the write, `pair.a`, is that of one thread along `dimension`. All get the total of a
 * reduction, and a loop over blocks that does not hold both accesses runs serially. */
static bool has_one_writer(IrContext *ctx, IrPair pair, IrDimension dimension) {
    int position = position_along(pair.a, dimension);
    if (position < 0 || dimension < IR_THREAD_X)
        return position >= 0 && position < pair.depth;
    return !ir_is_in_reduction(pair.a) || has_in_indices(ctx, pair.a, position);
}

/* The instances of both accesses in which all loops along one dimension name the same thread. */
static Polyhedron *pair_threads(const Prover *prover, IrPair pair) {
    IrContext *ctx = prover->ctx;
    Polyhedron *set = polyhedron_create(ctx, prover->arith, pair.a, pair.b);
    for (int side = 0; side < 2; side++) {
        const IrAccess *access = side ? pair.b : pair.a;
        IR_EACH (IrFor, loop, access->loops)
            if (ir_dimension_of(loop->thread) != IR_NO_DIMENSION)
                polyhedron_require(set, (PolyhedronValue){side, iteration_of(ctx, loop)}, IR_EQ,
                                   thread_along(ctx, side, access, ir_dimension_of(loop->thread)));
    }
    return set;
}

static void require_equal(Polyhedron *set, IrList first, IrList second) {
    for (int i = 0; i < first.count; i++)
        polyhedron_require(set, (PolyhedronValue){0, first.items[i]}, IR_EQ,
                           (PolyhedronValue){1, second.items[i]});
}

/* Whether the thread that makes `read` may also write its element, or for a `dimension` of blocks,
 * whether its block may. The first `count` values of the witness say which instance is meant. */
static bool may_write_own(const Prover *prover, const IrAccess *read, IrDimension dimension,
                          const Witness *witness, int count) {
    IrDimension end = dimension < IR_THREAD_X ? IR_THREAD_X : IR_NO_DIMENSION;
    IrContext *ctx = prover->ctx;
    VECTOR_EACH (const IrAccess, write, prover->accesses) {
        if (!write->is_write || write->buffer->data != read->buffer->data ||
            outermost_launch(write) != outermost_launch(read))
            continue;
        if (write->buffer != read->buffer)
            return true;
        IrPair pair = {write, read, ir_common_depth(write, read), 0};
        Polyhedron *set = pair_threads(prover, pair);
        require_equal(set, write->indices, read->indices);
        for (int i = 0; i < count; i++)
            polyhedron_require(set, witness->values.items[i], IR_EQ,
                               (PolyhedronValue){1, ir_int64(ctx, witness->results[i])});
        for (IrDimension along = IR_BLOCK_X; along < end; along++)
            if (has_one_writer(ctx, pair, along))
                polyhedron_require(set, thread_along(ctx, 0, write, along), IR_EQ,
                                   thread_along(ctx, 1, read, along));
        if (!polyhedron_is_empty(set))
            return true;
    }
    return false;
}

/* The position of the innermost loop over blocks or threads. */
static int innermost_launch(const IrAccess *access) {
    int position = access->loops.count - 1;
    while (ir_dimension_of(ir_loop_at(access->loops, position)->thread) == IR_NO_DIMENSION)
        position--;
    return position;
}

/* The variables of the loops between whose iterations a value may pass, or has no meaning: those
 * around the allocation or the launch, and for the threads of a block in global memory, those
 * around the barrier that ends the threads' loop. */
static IrList ordering_vars(IrContext *ctx, const IrAccess *read, IrDimension dimension) {
    int end = dimension >= IR_THREAD_X && !is_local(read->buffer)
                  ? innermost_launch(read)
                  : ir_list_find(read->loops, &outermost_launch(read)->node);
    IrVector vars = {0};
    for (int i = 0; i < read->loops.count; i++) {
        const IrFor *loop = ir_loop_at(read->loops, i);
        IrDimension along = ir_dimension_of(loop->thread);
        if (i < read->private_depth ||
            (i < end && (along < IR_THREAD_X || along == IR_NO_DIMENSION)))
            ir_push(ctx, &vars, &loop->var->node);
    }
    return ir_finish(vars);
}

/* Fails if `pair.b` reads an element that its thread never writes, and that `pair.a` writes in a
 * thread whose index compares with the reader's as `op` says. */
static void refuse_handover(Prover *prover, IrPair pair, IrDimension dimension, IrOperator op) {
    IrContext *ctx = prover->ctx;
    PolyhedronValue writer = thread_along(ctx, 0, pair.a, dimension),
                    reader = thread_along(ctx, 1, pair.b, dimension);
    Polyhedron *set = pair_threads(prover, pair);
    IrList outer = ordering_vars(ctx, pair.b, dimension);
    require_equal(set, outer, outer);
    polyhedron_require(set, writer, op, reader);
    polyhedron_begin_claim(set);
    require_equal(set, pair.a->indices, pair.b->indices);
    Witness witness = {0};
    witness_ask(ctx, &witness, 1, ir_loop_vars(ctx, pair.b->loops));
    witness_ask(ctx, &witness, 1, polyhedron_parameters(set));
    int element = witness_ask(ctx, &witness, 1, pair.b->indices);
    int threads = witness_ask(ctx, &witness, 1, IR_LIST(ctx, reader.expression));
    witness_ask(ctx, &witness, 0, IR_LIST(ctx, writer.expression));
    if (!prover_prove(prover, set, &witness) ||
        may_write_own(prover, pair.b, dimension, &witness, element))
        return;
    ir_fail(ctx, pair.b->span, "%s = %s reads %s[%s], which %s = %s writes, but %s",
            ir_dimension_tag(dimension), witness_show(ctx, &witness, threads, 1, false),
            pair.b->buffer->name,
            threads > element ? witness_show(ctx, &witness, element, threads - element, false)
                              : "()",
            ir_dimension_tag(dimension), witness_show(ctx, &witness, threads + 1, 1, false),
            dimension < IR_THREAD_X    ? "blocks cannot wait for each other"
            : is_local(pair.b->buffer) ? "each thread has a local buffer of its own"
                                       : "no barrier stands between them");
}

/* Whether both stand in the same innermost loop over threads, and that has no barrier, nor a callee
 * that may have one. */
static bool are_in_one_phase(IrContext *ctx, IrPair pair) {
    int position = innermost_launch(pair.a);
    const IrNode *body = ir_loop_at(pair.a->loops, position)->body;
    if (position != innermost_launch(pair.b) || position >= pair.depth ||
        ir_contains_kind(ctx, body, IR_CALL))
        return false;
    IR_EACH (IrNode, call, ir_collect(ctx, body, IR_INTRINSIC))
        if (ir_gpu_operation(call) == IR_GPU_BARRIER || ir_gpu_operation(call) == IR_GPU_ALLREDUCE)
            return false;
    return true;
}

/* Whether the statement that makes `read` stores to memory that others see. Else it may be
 * computing on padding. */
static bool is_published(const Prover *prover, const IrAccess *read) {
    const IrAccess *end = prover->accesses.items + prover->accesses.count;
    while (read < end && !read->is_write)
        read++;
    return read < end && !is_local(read->buffer);
}

static void check_handovers(Prover *prover, IrPair pair) {
    IrContext *ctx = prover->ctx;
    for (IrDimension along = IR_BLOCK_X; along < IR_NO_DIMENSION; along++) {
        int position = position_along(pair.a, along);
        if (position < pair.a->private_depth || !has_one_writer(ctx, pair, along) ||
            !(has_in_indices(ctx, pair.a, position) || is_published(prover, pair.b)) ||
            (along >= IR_THREAD_X && !is_local(pair.a->buffer) && !are_in_one_phase(ctx, pair)))
            continue;
        refuse_handover(prover, pair, along, IR_LT);
        refuse_handover(prover, pair, along, IR_GT);
    }
}

/* No barrier can part the threads that run one statement. */
static void check_shared_update(Prover *prover, const IrAccess *update) {
    IrPair pair = {update, update, update->loops.count, 0};
    for (IrDimension along = IR_THREAD_X; along <= IR_THREAD_Z; along++) {
        int position = position_along(update, along);
        if (position >= 0 && !has_in_indices(prover->ctx, update, position))
            prover_refuse_race(prover, pair, position,
                               ir_first_loops(pair.depth) & ~ir_only_loop(position));
    }
}

/* The `data` of the buffers that calls may write unseen, or that a shuffle reads, since it may
 * use only some lanes' values. */
static Map find_passed_memory(IrContext *ctx, const IrNode *body) {
    Map passed = {0};
    IR_EACH (IrEvaluate, evaluate, ir_collect(ctx, body, IR_EVALUATE))
        IR_EACH (IrNode, used, ir_free_variables(ctx, evaluate->value))
            map_add(ctx->arena, &passed,
                    ir_as_buffer(used) ? IR_NODE(ir_as_buffer(used)->data) : used);
    IR_EACH (IrIntrinsic, call, ir_collect(ctx, body, IR_INTRINSIC)) {
        IrGpuOperation operation = ir_gpu_operation(&call->node);
        if (call->intrinsic == IR_INTRINSIC_ADDRESS_OF ||
            (operation >= IR_GPU_SHUFFLE && operation <= IR_GPU_WARP_PRODUCT))
            IR_EACH (IrLoad, load, ir_collect(ctx, &call->node, IR_LOAD))
                map_add(ctx->arena, &passed, load->buffer->data);
    }
    return passed;
}

static void check_threads(Prover *prover, const IrPrimFunc *function) {
    Map passed = find_passed_memory(prover->ctx, function->body), views = {0};
    /* A view may lie elsewhere in each thread. */
    IR_EACH (IrDeclare, declare, ir_collect(prover->ctx, function->body, IR_DECLARE))
        map_add(prover->ctx->arena, &views, declare->buffer);
    VECTOR_EACH (const IrAccess, write, prover->accesses) {
        const IrFor *launch = outermost_launch(write);
        if (!launch || !write->is_write || !write->is_certain || map_has(&views, write->buffer))
            continue;
        if (ir_is_shared(write->buffer) && write->is_update && !ir_is_in_reduction(write))
            check_shared_update(prover, write);
        if (ir_is_shared(write->buffer) || ir_is_fragment(write->buffer) ||
            map_has(&passed, write->buffer->data))
            continue;
        VECTOR_EACH (const IrAccess, read, prover->accesses)
            if (!read->is_write && read->is_certain && read->buffer == write->buffer &&
                outermost_launch(read) == launch && !prover->budget.is_spent)
                check_handovers(prover, (IrPair){write, read, ir_common_depth(write, read), 0});
    }
}

void ir_refuse_provable_gpu_faults(IrContext *ctx, const IrModule *module) {
    prover_check_module(ctx, module, (ProverCheck *[]){check_threads, NULL});
}
