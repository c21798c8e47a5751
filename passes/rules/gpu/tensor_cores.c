/* Multiplies slabs of half-precision numbers on the tensor cores. See tiler.h.
 *
 * Each warp keeps its part of the tile in fragments of 16 by 16, and runs its whole loop as one. It
 * finishes a strip of 16 rows at a time, through shared memory of its own. */
#include "ir/attribute.h"
#include "passes/rules/gpu/tiler.h"

enum { READS = 1, WRITES = 2 };

typedef struct {
    Tiler *tiler;
    const IrAxis *warp, *fragments[2];
    const IrNode *starts[2]; /* Where the warp's part lies in the tile. */
    const IrBuffer *totals;
    const IrNode *index; /* Of the fragment of `totals`. */
} WarpTile;

static const IrNode *int32(IrContext *ctx, const IrNode *value) {
    return ir_cast(ctx, DTYPE_INT32, value);
}

/* Calls an intrinsic on the fragment of `buffer` at `index`. */
static const IrNode *on_fragment(IrContext *ctx, IrGpuOperation operation, const IrBuffer *buffer,
                                 const IrNode *index, IrList rest) {
    const IrNode *side = ir_int(ctx, DTYPE_INT32, FRAGMENT);
    IrList arguments = IR_LIST(ctx, IR_NODE(buffer->data), side, side, side, int32(ctx, index));
    return ir_evaluate(ctx, ir_gpu_call(ctx, operation, ir_list_concat(ctx, arguments, rest)));
}

/* The arguments that name 16 rows of a matrix in shared memory, from `corner`. */
static IrList matrix_at(IrContext *ctx, const IrBuffer *buffer, IrList corner, int access,
                        const char *layout) {
    const IrNode *stride = int32(ctx, ir_list_last(buffer->shape));
    IrIntrinsic type = {.node.type = ir_scalar_type(ctx, buffer->dtype),
                        .intrinsic = IR_INTRINSIC_OTHER,
                        .name = "type_annotation",
                        .arguments =
                            IR_LIST(ctx, ir_string(ctx, dtype_name(ctx->arena, buffer->dtype)))};
    IrList pointer = IR_LIST(ctx, ir_new_intrinsic(ctx, ctx->span, type), IR_NODE(buffer->data),
                             ir_buffer_offset(ctx, buffer, corner),
                             ir_add_int(ctx, ir_mul_int(ctx, stride, FRAGMENT - 1), FRAGMENT),
                             ir_int(ctx, DTYPE_INT32, access));
    return IR_LIST(ctx, ir_gpu_call(ctx, IR_GPU_POINTER, pointer), stride, ir_string(ctx, layout));
}

static const IrBuffer *fragments(IrContext *ctx, const char *name, DType dtype, const IrNode *count,
                                 const char *scope) {
    const IrNode *side = ir_int64(ctx, FRAGMENT);
    return ir_buffer(ctx, name, dtype, IR_LIST(ctx, count, side, side), scope);
}

static const IrNode *over_fragments(const WarpTile *tile, const IrNode *statement) {
    Scheduler *scheduler = tile->tiler->launch->scheduler;
    return rule_nest(
        scheduler, IR_LOOP_UNROLLED,
        IR_LIST(scheduler->ctx, &tile->fragments[ROWS]->node, &tile->fragments[COLUMNS]->node),
        statement);
}

static const IrNode *multiply(const WarpTile *tile) {
    const Tiler *tiler = tile->tiler;
    Scheduler *scheduler = tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrAxis *step = axis_fixed(scheduler->arith, "step", tiler->shape.depth / FRAGMENT);
    const IrNode *term = ir_mul_int(ctx, axis_var(step), FRAGMENT);
    IrList total = IR_LIST(ctx, IR_NODE(tile->totals->data), int32(ctx, tile->index)),
           arguments = total;
    Section section = {0};
    for (int i = ROWS; i <= COLUMNS; i++) {
        const Operand *operand = &tiler->operands[i];
        const IrAxis *fragment = tile->fragments[i];
        const IrBuffer *own =
            fragments(ctx, i == ROWS ? "rows" : "columns", operand->slab->dtype, fragment->extent,
                      i == ROWS ? "wmma.matrix_a" : "wmma.matrix_b");
        const IrNode *place = gpu_within(ctx, axis_var(fragment), FRAGMENT, tile->starts[i]);
        IrList source =
            matrix_at(ctx, operand->slab, tiler_slab_index(tiler, i, place, term), READS,
                      operand->runs_deep == (i == ROWS) ? "row_major" : "col_major");
        ir_push(ctx, &section.buffers, &own->node);
        ir_push(ctx, &section.statements,
                rule_loop(scheduler, IR_LOOP_UNROLLED, fragment,
                          on_fragment(ctx, IR_GPU_LOAD_MATRIX, own, axis_var(fragment), source)));
        arguments = ir_list_concat(
            ctx, arguments, IR_LIST(ctx, IR_NODE(own->data), int32(ctx, axis_var(fragment))));
    }
    const IrNode *product =
        ir_gpu_call(ctx, IR_GPU_MULTIPLY, ir_list_concat(ctx, arguments, total));
    ir_push(ctx, &section.statements, over_fragments(tile, ir_evaluate(ctx, product)));
    return rule_loop(scheduler, IR_LOOP_UNROLLED, step, rule_close(ctx, section));
}

static const IrNode *finish(const WarpTile *tile) {
    Tiler *tiler = tile->tiler;
    Scheduler *scheduler = tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    int width = tiler->shape.parts[COLUMNS];
    const IrBuffer *strips =
        gpu_shared(tiler->launch, "strips", tile->totals->dtype,
                   (int64_t[]){GPU_THREADS / IR_WARP_SIZE, FRAGMENT, width + QUAD, 0});
    IrList corner = IR_LIST(ctx, axis_var(tile->warp), ir_int64(ctx, 0),
                            ir_mul_int(ctx, axis_var(tile->fragments[COLUMNS]), FRAGMENT));
    const IrNode *keep = on_fragment(ctx, IR_GPU_STORE_MATRIX, tile->totals, tile->index,
                                     matrix_at(ctx, strips, corner, WRITES, "row_major"));
    const IrAxis *row = axis_fixed(scheduler->arith, "row", FRAGMENT),
                 *quad = axis_fixed(scheduler->arith, "quad", width / QUAD),
                 *lane = axis_fixed(scheduler->arith, "lane", QUAD),
                 *member = axis_fixed(scheduler->arith, "member", IR_WARP_SIZE),
                 *turn =
                     axis_fixed(scheduler->arith, "turn", FRAGMENT * width / QUAD / IR_WARP_SIZE);
    const IrNode *total = ir_load(ctx, strips,
                                  IR_LIST(ctx, axis_var(tile->warp), axis_var(row),
                                          gpu_within(ctx, axis_var(quad), QUAD, axis_var(lane))));
    const IrNode *store = tiler_store_quad(
        tiler,
        gpu_within(ctx, axis_var(tile->fragments[ROWS]), FRAGMENT,
                   ir_add(ctx, tile->starts[ROWS], axis_var(row))),
        ir_add(ctx, ir_binary_int(ctx, IR_FLOOR_DIV, tile->starts[COLUMNS], QUAD), axis_var(quad)),
        lane, total);
    store = axes_at(ctx, store, IR_LIST(ctx, &row->node, &quad->node),
                    gpu_within(ctx, axis_var(turn), IR_WARP_SIZE, axis_var(member)));
    IrList steps = IR_LIST(
        ctx, rule_loop(scheduler, IR_LOOP_UNROLLED, tile->fragments[COLUMNS], keep),
        gpu_bind(ctx, IR_THREAD_X, member, rule_loop(scheduler, IR_LOOP_SERIAL, turn, store)));
    return rule_loop(scheduler, IR_LOOP_UNROLLED, tile->fragments[ROWS], ir_sequence(ctx, steps));
}

const IrNode *tiler_on_tensor_cores(Tiler *tiler) {
    Scheduler *scheduler = tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const GpuTile *shape = &tiler->shape;
    tiler->launch->has_warps = true;
    WarpTile tile = {tiler, axis_fixed(scheduler->arith, "warp", GPU_THREADS / IR_WARP_SIZE)};
    for (int i = ROWS; i <= COLUMNS; i++) {
        tile.fragments[i] = axis_fixed(scheduler->arith, "fragment", shape->parts[i] / FRAGMENT);
        const IrNode *place =
            ir_binary_int(ctx, i == ROWS ? IR_FLOOR_DIV : IR_FLOOR_MOD, axis_var(tile.warp),
                          shape->sizes[COLUMNS] / shape->parts[COLUMNS]);
        tile.starts[i] = ir_mul_int(ctx, place, shape->parts[i]);
    }
    IrList both = IR_LIST(ctx, &tile.fragments[ROWS]->node, &tile.fragments[COLUMNS]->node);
    tile.index = axes_position(ctx, both);
    tile.totals = fragments(ctx, "totals", ir_dtype(tiler->stage.total), axes_count(ctx, both),
                            "wmma.accumulator");
    const IrNode *start = on_fragment(ctx, IR_GPU_FILL_FRAGMENT, tile.totals, tile.index,
                                      IR_LIST(ctx, tiler->stage.init));
    const IrNode *loop = tiler_over_slabs(tiler, multiply(&tile));
    IrList steps = IR_LIST(ctx, over_fragments(&tile, start), loop, finish(&tile));
    return gpu_bind(ctx, IR_THREAD_Y, tile.warp,
                    ir_allocate(ctx, tile.totals, ir_sequence(ctx, steps)));
}
