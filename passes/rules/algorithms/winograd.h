/* The formulas of Winograd's convolution, which the rules of each target put in loops. */
#ifndef IRC_PASSES_RULES_ALGORITHMS_WINOGRAD_H
#define IRC_PASSES_RULES_ALGORITHMS_WINOGRAD_H

#include "passes/rules/rules.h"

enum { WINDOW = 3, LARGEST = 6, WINOGRAD_ALGORITHMS = 2 };

/* Interpolation at 0, 1, -1, (2, -2) and infinity. */
typedef struct {
    int results, points;
    double input[LARGEST][LARGEST], weight[LARGEST][WINDOW], output[LARGEST][LARGEST];
} Algorithm;

extern const Algorithm winograd_algorithms[WINOGRAD_ALGORITHMS];

typedef struct {
    Scheduler *scheduler;
    Stage stage;
    Contraction contraction;
    const IrAxis *sides[2], *offsets[2], *channel, *filter; /* Results, windows, inputs, outputs. */
    int64_t dilations[2];
    const Algorithm *algorithm;
    IrList tile_axes; /* The batch, and then the tiles down and across. */
    int64_t block_tiles;
    bool has_blocks;
    const IrNode *tile_count;          /* Of the block at hand, or NULL if every block is full. */
    const IrNode *input;               /* At the position `sides`, with `offsets` at zero. */
    const IrBuffer *spread, *products; /* By point down, point across, tile and channel. */
    const IrBuffer *pixel_peaks, *weight_peak;
} Winograd;

/* Given the scheduler and the stage, finds the axes and the input of a 3x3 convolution. */
bool winograd_match(Winograd *winograd);
IrList winograd_tile_axes(Winograd *winograd, const Algorithm *algorithm);

/* Where a pixel of the tile that `tile_axes` name lies in the image, down and across. */
IrList winograd_position(const Winograd *winograd, const IrAxis *down, const IrAxis *across);
/* `node`, a part of the stage, for the result at that position. */
const IrNode *winograd_at(const Winograd *winograd, const IrNode *node, IrList position);
const IrNode *winograd_has_result(const Winograd *winograd, IrList position);
/* The input at that position, or zero past its edge. */
const IrNode *winograd_pixel(const Winograd *winograd, IrList position);

/* One pass of a transform: reads `source` at each value of `point`, and runs `store` for each row
 * of the matrix, with `point` as the row and `result` as its value. */
typedef struct {
    const IrNode *point, *result, *source, *store;
} Pass;
const IrNode *winograd_transform(const Winograd *winograd, bool is_input, Pass pass);

/* The variables of one side's transform: a tile's points, and the channel. */
typedef struct {
    const IrAxis *tile, *down, *across, *channel;
    const IrNode *result;
} Point;

/* What a transform reads and stores at a point of the tile that `tile_axes` name. Rows for which
 * `has_row` fails must be skipped. */
typedef struct {
    Point point;
    bool is_input;
    const IrNode *source, *store, *has_row;
} WinogradSide;

/* The three steps, once the algorithm and the buffers are chosen. */
WinogradSide winograd_input_side(Winograd *winograd);
Stage winograd_products(Winograd *winograd, Contraction *out);
WinogradSide winograd_output_side(Winograd *winograd);

/* winograd_guard.c */
/* Emits, by `rule`, the stages whose results the guard reads. */
typedef void StageRule(Scheduler *scheduler, Stage stage);
void winograd_measure(Winograd *winograd, StageRule *rule);
/* Runs `transform` if the algorithm is accurate for the tile, and else `direct`. */
const IrNode *winograd_guard(const Winograd *winograd, const IrNode *transform,
                             const IrNode *direct);

#endif
