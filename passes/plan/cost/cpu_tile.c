#include "passes/plan/cost/cpu_tile.h"

#include <math.h>

#include "support/integer.h"

/* A second kind of tile must save one part in this many. */
enum { EDGE_SHARE = 32 };

int cpu_tile_most_rows(const Target *target, int vectors) {
    int rows = (target->vector_registers - 1) / vectors - 1;
    return rows > 1 ? rows : 1;
}

static double step_cycles(const Target *target, int height, int vectors) {
    double rate = target_multipliers(target);
    double loads = height + vectors + fmax(height - cpu_rates.address_registers, 0);
    /* Loads that keep up with the multiplications still cost a little. */
    return fmax(fmax(height * vectors, loads) / rate, cpu_rates.multiply_latency) +
           0.2 * (loads + vectors) / rate;
}

int cpu_tile_edge_vectors(int64_t total_vectors, int vectors) {
    int rest = (int)(total_vectors % vectors);
    return rest && total_vectors > vectors && (vectors - rest) * EDGE_SHARE >= total_vectors
               ? rest
               : vectors;
}

CpuTile cpu_tile_best(const Target *target, DType dtype, double rows, double columns, int fewest,
                      int most) {
    CpuTile best = {1, fewest, INFINITY};
    int64_t total = (int64_t)ceil(fmin(columns, INT32_MAX) / target_lanes(target, dtype));
    /* Of equals the widest is kept, since it reads fewer rows at once. */
    for (int vectors = most; vectors >= fewest; vectors--)
        for (int height = 1; height <= cpu_tile_most_rows(target, vectors); height++) {
            int edge = cpu_tile_edge_vectors(total, vectors);
            double cycles =
                (double)(int_ceil_div(total, vectors) - 1) * step_cycles(target, height, vectors) +
                step_cycles(target, height, edge);
            /* Between near equals, one kind of tile is better than two. */
            cycles *= ceil(rows / height) * (edge < vectors ? 1 + 1.0 / EDGE_SHARE : 1);
            if (cycles < best.cycles)
                best = (CpuTile){height, vectors, cycles};
        }
    return best;
}

double cpu_tile_cycles(const Target *target, DType dtype, double rows, double columns) {
    return cpu_tile_best(target, dtype, rows, columns, 1, CPU_TILE_MOST_VECTORS).cycles;
}
