/* Brings a contraction's operands into shared memory, and its results out. See tiler.h. */
#include "ir/traversal/walk.h"
#include "passes/rules/gpu/tiler.h"

/* Terms that neighbouring threads read from one row. With 16 such rows to a warp, and 4 spare
 * elements in each row of the slab, transposing them meets no bank twice. */
enum { SHORT_RUN = 8, MOST_LANES = 8 };

static const IrNode *pack(Tiler *tiler, Operand *operand) {
    Scheduler *scheduler = tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrNode *count = axes_count(ctx, operand->side);
    const IrAxis *term = axis_create(scheduler->arith, "term", axes_count(ctx, operand->depth)),
                 *place = axis_create(
                     scheduler->arith, "place",
                     ir_mul_int(ctx, gpu_pieces(scheduler, "place", count, MOST_LANES)->extent,
                                MOST_LANES));
    const IrNode *value = axes_at(ctx, operand->value, operand->depth, axis_var(term));
    value = ir_if_then_else(
        ctx, arith_simplify(scheduler->arith, ir_lt(ctx, axis_var(place), count)),
        axes_at(ctx, value, operand->side, axis_var(place)), ir_int(ctx, ir_dtype(value), 0));
    operand->depth = IR_LIST(ctx, &term->node);
    operand->side = IR_LIST(ctx, &place->node);
    return rule_pack(scheduler, "packed", value,
                     ir_list_concat(ctx, tiler->batch, IR_LIST(ctx, &term->node, &place->node)));
}

Operand tiler_operand(Tiler *tiler, const IrNode *value, IrList side) {
    Scheduler *scheduler = tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    /* A narrow operand stays narrow until it is stored, so that nothing waits for its load. */
    Operand operand = {.value = operand_narrow(value), .side = side, .depth = tiler->stage.reduce};
    if (plan_reads_only_weights(scheduler, value) &&
        (!ir_as_load(operand.value) || gpu_lanes(scheduler, operand.value, side, QUAD) < QUAD))
        operand.value = pack(tiler, &operand);
    const IrLoad *load = operand_largest(ctx, operand.value);
    int64_t stride =
        ir_int_or(operand_stride(scheduler->arith, load, axes_last(operand.side)), INT32_MAX);
    operand.runs_deep =
        stride > 2 &&
        ir_is_int(operand_stride(scheduler->arith, load, axes_last(operand.depth)), 1);
    return operand;
}

static bool is_stored_deep(const Tiler *tiler, const Operand *operand) {
    return tiler->shape.on_tensor_cores && operand->runs_deep;
}

void tiler_add_slabs(Tiler *tiler) {
    Scheduler *scheduler = tiler->launch->scheduler;
    const GpuTile *shape = &tiler->shape;
    tiler->step = gpu_pieces(scheduler, "step", axes_count(scheduler->ctx, tiler->stage.reduce),
                             shape->depth * ir_int_or(tiler->part->extent, 1));
    /* A block that runs other stages too has no room for a second copy. */
    int copies = tiler->launch->is_whole && !ir_is_int(tiler->step->extent, 1) ? 2 : 1;
    for (int i = ROWS; i <= COLUMNS; i++) {
        Operand *operand = &tiler->operands[i];
        DType dtype = ir_dtype(shape->on_tensor_cores ? operand->value : tiler->stage.total);
        int64_t spare = shape->on_tensor_cores ? MOST_LANES : operand->runs_deep ? QUAD : 0;
        operand->tile = gpu_pieces(scheduler, i == ROWS ? "row_tile" : "column_tile",
                                   gpu_count(scheduler, tiler->sides[i]), shape->sizes[i]);
        operand->slab =
            gpu_shared(tiler->launch, i == ROWS ? "left" : "right", dtype,
                       is_stored_deep(tiler, operand)
                           ? (int64_t[]){copies, shape->sizes[i], shape->depth + spare, 0}
                           : (int64_t[]){copies, shape->depth, shape->sizes[i] + spare, 0});
    }
}

IrList tiler_slab_index(const Tiler *tiler, int side, const IrNode *place, const IrNode *term) {
    IrContext *ctx = tiler->launch->scheduler->ctx;
    const Operand *operand = &tiler->operands[side];
    const IrNode *copy = ir_floor_mod(ctx, axis_var(tiler->step), operand->slab->shape.items[0]);
    return is_stored_deep(tiler, operand) ? IR_LIST(ctx, copy, place, term)
                                          : IR_LIST(ctx, copy, term, place);
}

/* What a thread does to move its share of an operand. */
typedef struct {
    const IrNode *fetch, *keep;
} Transfer;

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
        return in_runs(scheduler, true, depth / lanes,
                       (tiler->shape.on_tensor_cores ? depth : SHORT_RUN) / lanes, size);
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
    place = gpu_within(ctx, axis_var(operand.tile),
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
    bool is_deep = is_stored_deep(tiler, operand);
    const IrNode *keep = ir_store(ctx, operand->slab, tiler_slab_index(tiler, side, place, term),
                                  ir_load(ctx, next, own));
    const IrNode *position = gpu_within(ctx, axis_var(turn), GPU_THREADS, axis_var(launch->thread));
    fetch = rule_loop(scheduler, IR_LOOP_VECTORIZED, lane, fetch);
    keep =
        rule_loop(scheduler, is_deep == operand->runs_deep ? IR_LOOP_VECTORIZED : IR_LOOP_UNROLLED,
                  lane, keep);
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

static const IrNode *if_inside(Scheduler *scheduler, const IrNode *statement, IrList axes,
                               const IrNode *position) {
    const IrNode *is_inside = ir_lt(scheduler->ctx, position, axes_count(scheduler->ctx, axes));
    return ir_if(scheduler->ctx, arith_prove(scheduler->arith, is_inside) ? NULL : is_inside,
                 axes_at(scheduler->ctx, statement, axes, position), NULL);
}

const IrNode *tiler_store_quad(const Tiler *tiler, const IrNode *row, const IrNode *quad,
                               const IrAxis *lane, const IrNode *total) {
    Scheduler *scheduler = tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    IrList columns = tiler->sides[COLUMNS];
    const IrNode *store = rule_finish(scheduler, &tiler->stage, total);
    quad = gpu_within(ctx, axis_var(tiler->operands[COLUMNS].tile),
                      tiler->shape.sizes[COLUMNS] / QUAD, quad);
    if (gpu_lanes(scheduler, store, columns, QUAD) == QUAD) {
        store = gpu_in_vectors(scheduler, store, &columns, lane);
        store = if_inside(scheduler, rule_loop(scheduler, IR_LOOP_VECTORIZED, lane, store), columns,
                          quad);
    } else {
        store = if_inside(scheduler, store, columns, gpu_within(ctx, quad, QUAD, axis_var(lane)));
        store = rule_loop(scheduler, IR_LOOP_UNROLLED, lane, store);
    }
    return if_inside(
        scheduler, store, tiler->sides[ROWS],
        gpu_within(ctx, axis_var(tiler->operands[ROWS].tile), tiler->shape.sizes[ROWS], row));
}
