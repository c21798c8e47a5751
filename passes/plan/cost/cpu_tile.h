/* The cost model of the tiler's register tile: rows of the left factor by vectors of the right. */
#ifndef IRC_PASSES_PLAN_COST_CPU_TILE_H
#define IRC_PASSES_PLAN_COST_CPU_TILE_H

#include "passes/target/target.h"

enum { CPU_TILE_MOST_VECTORS = 8 };

typedef struct {
    int rows, vectors;
    double cycles; /* Of all the tiles, for one step of the reduction. */
} CpuTile;

/* The most rows that leave a register for each vector, and one for a row's number. */
int cpu_tile_most_rows(const Target *target, int vectors);
/* The vectors of the last panel's tiles. They are narrower only if that repays their code. */
int cpu_tile_edge_vectors(int64_t total_vectors, int vectors);
/* The fastest tile of `fewest` to `most` vectors. */
CpuTile cpu_tile_best(const Target *target, DType dtype, double rows, double columns, int fewest,
                      int most);
/* The cycles of that tile, of any number of vectors. */
double cpu_tile_cycles(const Target *target, DType dtype, double rows, double columns);

#endif
