/* The formulas of Winograd's convolution, which the rules of each target put in loops. */
#ifndef IRC_PASSES_RULES_ALGORITHMS_WINOGRAD_H
#define IRC_PASSES_RULES_ALGORITHMS_WINOGRAD_H

#include "passes/rules/rules.h"

typedef struct {
    Scheduler *scheduler;
    Stage stage;
    Convolution convolution;
    const Interpolation *sides;
    IrList tile_axes;
    const IrNode *pieces[2]; /* The number of the piece at hand, along each side. */
    /* The products sum over `term`, which counts through these parts and then the channels. */
    IrList parts;
    const IrAxis *term;
    const IrNode *tile_count; /* Of the block at hand, or NULL if every block is full. */
    const IrBuffer *transformed,
        *products; /* By point down, point across, tile, and term or filter. */
    const IrBuffer *pixel_peaks, *weight_peak;
} Winograd;

/* The rule then adds the buffers. */
Winograd winograd_start(Scheduler *scheduler, const Group *group);

/* That of the transformed input, or else of the products. */
DType winograd_dtype(const Winograd *winograd, bool is_input);

/* The pixels that a tile's windows cover along a side. */
int64_t winograd_span(const Winograd *winograd, int side);
/* Where a pixel of the tile that `tile_axes` name lies, as values of the contraction's rows. */
IrList winograd_position(const Winograd *winograd, const IrNode *down, const IrNode *across);
/* `node`, a part of the stage, for the result at that position. */
const IrNode *winograd_at(const Winograd *winograd, const IrNode *node, IrList position);
const IrNode *winograd_has_result(const Winograd *winograd, IrList position);
/* The input at that position, or zero past its edge. */
const IrNode *winograd_pixel(const Winograd *winograd, IrList position);

/* One pass of a transform: reads `source` at each value of `point`, and runs `store` for each row
 * of the matrix, with `point` as the row and `result` as its value. */
typedef struct {
    int side;
    const IrNode *point, *result, *source, *store;
} Pass;
const IrNode *winograd_transform(const Winograd *winograd, bool is_input, Pass pass);

/* The variables of one side's transform: a tile's points, and the channel. */
typedef struct {
    const IrAxis *tile, *down, *across, *channel;
    const IrNode *result;
} Point;

/* What a transform reads and stores at a point of the tile that `tile_axes` name. Rows for which
 * `has_row` fails must be skipped. The input's must run for each of the `parts`. */
typedef struct {
    Point point;
    bool is_input;
    const IrNode *source, *store, *has_row;
} WinogradSide;

/* The three steps, once there are buffers. */
WinogradSide winograd_input_side(Winograd *winograd);
Group winograd_products(Winograd *winograd);
WinogradSide winograd_output_side(Winograd *winograd);

/* winograd_guard.c */
/* Emits the stages whose results the guard reads. */
void winograd_measure(Winograd *winograd);
/* Runs `transform` if the algorithm is accurate for the tile, and else `direct`. */
const IrNode *winograd_guard(const Winograd *winograd, const IrNode *transform,
                             const IrNode *direct);

#endif
