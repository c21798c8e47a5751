/* The tiles of a contraction on a GPU, and an estimate of their cycles. Large tiles do the most
 * work for each load, but a small product needs small ones to fill the GPU. */
#ifndef IRC_PASSES_PLAN_COST_GPU_TILE_H
#define IRC_PASSES_PLAN_COST_GPU_TILE_H

#include "passes/plan/cost/cost.h"

enum { ROWS, COLUMNS };
enum { QUAD = 4, FRAGMENT = 16, GPU_TILE_COUNT = 21, GPU_MOST_PARTS = 32 };

typedef struct {
    int sizes[2], depth; /* The rows and columns of a tile, and the terms of a slab. */
    int parts[2];        /* The rows and columns of a thread, or of a warp with tensor cores. */
    /* With tensor cores, the slabs of each operand that are in flight or in use; else 0. `depth`
     * then counts terms of 16 bits. */
    int stages;
    /* Registers are rationed, so that one block computes while another waits at its barrier. */
    bool is_paired;
} GpuTile;

/* Databases name a tile by its position here, and schedule files by its sizes. */
extern const GpuTile gpu_tiles[GPU_TILE_COUNT];

typedef struct {
    double batch, sides[2], depth, processors;
    int bytes;      /* Of a total. */
    int term_bytes; /* Of an operand's element, with tensor cores. */
    int shared_bytes;
    bool is_whole, has_tensor_cores, may_reorder, may_split;
    /* It needs few registers: its sizes are literal and its operands plain, or with tensor cores
     * both operands are copied asynchronously. */
    bool is_plain;
} GpuProduct;

typedef struct {
    int shape;
    int parts; /* The blocks that share the terms of each tile. */
    double cycles;
} GpuTiling;

bool gpu_tile_is_possible(const GpuProduct *product, const GpuTile *shape);
GpuTiling gpu_tile_best(const GpuProduct *product);
/* An estimate for float32 products of these sizes, on the whole GPU. */
double gpu_tile_cycles(const Target *target, double batch, double rows, double columns,
                       double depth);

#endif
