/* Brings a contraction's operands into shared memory, and its results out. See tiler.h. */
#include "ir/traversal/walk.h"
#include "passes/rules/gpu/tiler.h"

/* Terms that neighbouring threads read from one row. With 16 such rows to a warp, and 4 spare
 * elements in each row of the slab, transposing them meets no bank twice. */
enum { SHORT_RUN = 8, MOST_LANES = 8 };

void tiler_add_slabs(Tiler *tiler) {
    const GpuTile *shape = &tiler->shape;
    /* A block that runs other stages too has no room for a second copy. */
    int copies = tiler->launch->is_whole && !ir_is_int(tiler->step->extent, 1) ? 2 : 1;
    for (int i = ROWS; i <= COLUMNS; i++) {
        Operand *operand = &tiler->operands[i];
        int64_t spare = operand->runs_deep ? QUAD : 0;
        operand->slab =
            gpu_shared(tiler->launch, i == ROWS ? "left" : "right", ir_dtype(tiler->stage.total),
                       (int64_t[]){copies, shape->depth, shape->sizes[i] + spare, 0});
    }
}

IrList tiler_slab_index(const Tiler *tiler, int side, const IrNode *place, const IrNode *term) {
    IrContext *ctx = tiler->launch->scheduler->ctx;
    const IrNode *copies = tiler->operands[side].slab->shape.items[0];
    return IR_LIST(ctx, ir_floor_mod(ctx, axis_var(tiler->step), copies), term, place);
}

/* The axes in whose order the threads take a slab's vectors, and each vector's place and term. The
 * one along which the operand runs counts vectors. */
typedef struct {
    IrList axes;
    const IrNode *place, *term;
} SlabOrder;

/* Takes runs of `width` along one direction, first at each position of the other. */
static SlabOrder in_runs(Scheduler *scheduler, bool along_terms, int length, int width,
                         int others) {
    IrContext *ctx = scheduler->ctx;
    const IrNode *run = &axis_fixed(scheduler->arith, "run", length / width)->node,
                 *within = &axis_fixed(scheduler->arith, "within", width)->node;
    const IrAxis *other = axis_fixed(scheduler->arith, "other", others);
    const IrNode *position = axes_position(ctx, IR_LIST(ctx, run, within));
    return (SlabOrder){IR_LIST(ctx, run, &other->node, within),
                       along_terms ? axis_var(other) : position,
                       along_terms ? position : axis_var(other)};
}

static SlabOrder slab_order(const Tiler *tiler, int side, int lanes) {
    Scheduler *scheduler = tiler->launch->scheduler;
    const Operand *operand = &tiler->operands[side];
    int size = tiler->shape.sizes[side], depth = tiler->shape.depth;
    if (operand->runs_deep)
        return in_runs(scheduler, true, depth / lanes, SHORT_RUN / lanes, size);
    /* Where each term takes divisions to find, a thread rather has one term and several places. */
    bool has_costly_terms = lanes == 1 && operand->depth.count > 1 &&
                            ir_int_or(axes_last(operand->depth)->extent, 1) % depth;
    int width = GPU_THREADS / depth > SHORT_RUN ? GPU_THREADS / depth : SHORT_RUN;
    return in_runs(scheduler, false, size / lanes,
                   has_costly_terms && width < size ? width : size / lanes, depth);
}

/* The operand's element in the slab numbered `slab`, with `lane` along the way that it runs. */
static const IrNode *element(const Tiler *tiler, int side, const IrAxis *lane, const IrNode *slab,
                             const IrNode *place, const IrNode *term) {
    Scheduler *scheduler = tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    Operand operand = tiler->operands[side];
    int64_t lanes = ir_int_or(lane->extent, 1);
    const IrNode *value = gpu_in_vectors(scheduler, operand.value,
                                         operand.runs_deep ? &operand.depth : &operand.side, lane);
    place = gpu_within(ctx, axis_var(tiler->tiles[side]),
                       tiler->shape.sizes[side] / (operand.runs_deep ? 1 : lanes), place);
    const IrNode *last = ir_add_int(ctx, axes_count(ctx, operand.side), -1);
    if (!arith_prove(scheduler->arith, ir_le(ctx, place, last)))
        place = ir_min(ctx, place, last);
    term = gpu_within(ctx, slab, tiler->shape.depth / (operand.runs_deep ? lanes : 1), term);
    value = axes_at(ctx, axes_at(ctx, value, operand.side, place), operand.depth, term);
    const IrNode *exists = ir_lt(ctx, term, axes_count(ctx, operand.depth));
    return arith_prove(scheduler->arith, exists)
               ? value
               : ir_if_then_else(ctx, exists, value, ir_int(ctx, ir_dtype(value), 0));
}

static Transfer transfer(Tiler *tiler, int side, const IrNode *slab) {
    Launch *launch = tiler->launch;
    Scheduler *scheduler = launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const Operand *operand = &tiler->operands[side];
    int elements = tiler->shape.sizes[side] * tiler->shape.depth,
        most = GPU_VECTOR_BYTES / dtype_bytes(operand->slab->dtype);
    int lanes =
        gpu_lanes(scheduler, operand->value, operand->runs_deep ? operand->depth : operand->side,
                  most < MOST_LANES ? most : MOST_LANES);
    const IrAxis *lane = axis_fixed(scheduler->arith, "lane", lanes),
                 *turn = axis_fixed(scheduler->arith, "turn",
                                    int_ceil_div(elements / lanes, GPU_THREADS));
    const IrBuffer *next = gpu_registers(launch, "next", ir_dtype(operand->value),
                                         (int64_t[]){ir_int_or(turn->extent, 1), lanes, 0});
    IrList own = gpu_own(launch, IR_LIST(ctx, axis_var(turn), axis_var(lane)));
    SlabOrder order = slab_order(tiler, side, lanes);
    const IrNode *place = order.place, *term = order.term;
    const IrNode *fetch = ir_store(ctx, next, own, element(tiler, side, lane, slab, place, term));
    const IrNode **running = operand->runs_deep ? &term : &place;
    *running = gpu_within(ctx, *running, lanes, axis_var(lane));
    const IrNode *keep = ir_store(ctx, operand->slab, tiler_slab_index(tiler, side, place, term),
                                  ir_load(ctx, next, own));
    const IrNode *position = gpu_within(ctx, axis_var(turn), GPU_THREADS, axis_var(launch->thread));
    fetch = rule_loop(scheduler, IR_LOOP_VECTORIZED, lane, fetch);
    keep = rule_loop(scheduler, operand->runs_deep ? IR_LOOP_UNROLLED : IR_LOOP_VECTORIZED, lane,
                     keep);
    return (Transfer){rule_loop(scheduler, IR_LOOP_UNROLLED, turn,
                                gpu_at(scheduler, fetch, order.axes, position)),
                      rule_loop(scheduler, IR_LOOP_UNROLLED, turn,
                                gpu_at(scheduler, keep, order.axes, position))};
}

const IrNode *tiler_over_slabs(Tiler *tiler, const IrNode *multiply) {
    Launch *launch = tiler->launch;
    Scheduler *scheduler = launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrAxis *step = tiler->step;
    const IrNode *slab = axes_position(ctx, IR_LIST(ctx, &tiler->part->node, &step->node));
    Transfer left = transfer(tiler, ROWS, slab), right = transfer(tiler, COLUMNS, slab);
    const IrNode *fetch =
                     gpu_phase(launch, ir_sequence(ctx, IR_LIST(ctx, left.fetch, right.fetch))),
                 *keep = gpu_phase(launch, ir_sequence(ctx, IR_LIST(ctx, left.keep, right.keep)));
    const IrNode *exists = ir_lt(ctx, axis_var(step), step->extent), *var = axis_var(step),
                 *following = ir_add_int(ctx, var, 1);
    fetch = ir_if(ctx, exists, fetch, NULL);
    keep = ir_if(ctx, exists, keep, NULL);
    IrList body = IR_LIST(ctx, ir_substitute(ctx, fetch, var, following), multiply,
                          ir_substitute(ctx, keep, var, following));
    return ir_sequence(ctx,
                       IR_LIST(ctx, ir_substitute(ctx, fetch, var, step->min),
                               ir_substitute(ctx, keep, var, step->min),
                               rule_loop(scheduler, IR_LOOP_SERIAL, step, ir_sequence(ctx, body))));
}

const IrNode *tiler_store_quad(const Tiler *tiler, const IrNode *row, const IrNode *quad,
                               const IrAxis *lane, const IrNode *total) {
    Scheduler *scheduler = tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const int *sizes = tiler->shape.sizes;
    return gpu_store_quad(
        scheduler, rule_finish(scheduler, &tiler->stage, total), tiler->sides,
        gpu_within(ctx, axis_var(tiler->tiles[ROWS]), sizes[ROWS], row),
        gpu_within(ctx, axis_var(tiler->tiles[COLUMNS]), sizes[COLUMNS] / QUAD, quad), lane);
}
