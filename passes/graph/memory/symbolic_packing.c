/* Packing at sample sizes decides which block lies above which. Each block then rests on those
 * below it: its offset is the maximum of their ends. Of the orders that a few samples give, the one
 * that wastes least at all of them is kept. */
#include "passes/graph/memory/symbolic_packing.h"

#include <math.h>
#include <stdlib.h>

#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/graph/memory/interval_packing.h"

/* The values that every symbolic dimension is given in turn. */
static const int samples[] = {4, 16, 48, 100, 200, 500, 2000};
enum { SAMPLE_COUNT = COUNT_OF(samples), MOST_SUMS = 6 };

/* A count of each unit. */
typedef struct {
    int64_t of[PACKING_MOST_UNITS];
} Sum;

/* The maximum of a few sums, of which none covers another. With none it is zero. */
typedef struct {
    Sum sums[MOST_SUMS];
    int count;
} Height;

typedef struct {
    int64_t units[PACKING_MOST_UNITS];
    PackedBlock *blocks;
    int64_t total;
} Sample;

static Sum upper_bound(Sum a, const Sum *b) {
    for (int i = 0; i < PACKING_MOST_UNITS; i++)
        a.of[i] = a.of[i] > b->of[i] ? a.of[i] : b->of[i];
    return a;
}

static bool covers(const Sum *a, const Sum *b) {
    for (int i = 0; i < PACKING_MOST_UNITS; i++)
        if (a->of[i] < b->of[i])
            return false;
    return true;
}

static void raise_to_sum(Height *height, Sum sum) {
    for (int i = 0; i < height->count; i++)
        if (covers(&height->sums[i], &sum))
            return;
    for (int i = height->count - 1; i >= 0; i--)
        if (covers(&sum, &height->sums[i]))
            height->sums[i] = height->sums[--height->count];
    if (height->count < MOST_SUMS)
        height->sums[height->count++] = sum;
    else
        height->sums[MOST_SUMS - 1] = upper_bound(sum, &height->sums[MOST_SUMS - 1]);
}

static void raise_to(Height *height, const Height *other) {
    for (int i = 0; i < other->count; i++)
        raise_to_sum(height, other->sums[i]);
}

static const IrNode *expression_of(IrContext *ctx, Arith *arith, IrList units,
                                   const Height *height) {
    const IrNode *maximum = ir_int64(ctx, 0);
    for (int i = 0; i < height->count; i++) {
        const IrNode *sum = ir_int64(ctx, 0);
        for (int unit = 0; unit < units.count; unit++)
            sum = ir_add(ctx, sum, ir_mul_int(ctx, units.items[unit], height->sums[i].of[unit]));
        maximum = i == 0 ? sum : ir_max(ctx, maximum, sum);
    }
    return arith_simplify(arith, maximum);
}

static int by_offset(const void *a, const void *b) {
    const PackedBlock *x = *(PackedBlock *const *)a, *y = *(PackedBlock *const *)b;
    return x->offset != y->offset ? (x->offset < y->offset ? -1 : 1) : (x > y) - (x < y);
}

static Sample pack_sample(IrContext *ctx, IrList units, const SymbolicBlock *blocks, int count,
                          int dimension) {
    Sample sample = {.blocks = ARENA_ARRAY(ctx->arena, PackedBlock, count)};
    for (int unit = 0; unit < units.count; unit++) {
        IrRewriter values = {.ctx = ctx};
        IR_EACH (IrNode, var, ir_free_variables(ctx, units.items[unit]))
            ir_replace(&values, var, ir_int(ctx, ir_dtype(var), dimension));
        int64_t value = ir_int_or(ir_rewrite(&values, units.items[unit]), dimension);
        sample.units[unit] = value > 0 && units.count > 1 ? value : 1;
    }
    for (int i = 0; i < count; i++) {
        int64_t unit = sample.units[blocks[i].unit];
        bool fits = blocks[i].count <= PACKING_LARGEST_COUNT / unit;
        sample.blocks[i] = (PackedBlock){.first = blocks[i].first, .last = blocks[i].last};
        sample.blocks[i].size = fits ? blocks[i].count * unit : PACKING_LARGEST_COUNT;
    }
    sample.total =
        (units.count > 1 ? pack_largest_first : pack_intervals)(ctx->arena, sample.blocks, count);
    return sample;
}

/* Stacks the blocks in the order of a sample. Returns the offset of each, and then the total.
 *
 * Two blocks are alive together if one is alive when the other is born, so it is enough to keep the
 * height of what has been placed at each birth. */
static const Height *stack(Arena *arena, const SymbolicBlock *blocks, int count,
                           const Sample *sample) {
    const PackedBlock **order = ARENA_ARRAY(arena, const PackedBlock *, count);
    for (int i = 0; i < count; i++)
        order[i] = &sample->blocks[i];
    qsort((void *)order, (size_t)count, sizeof *order, by_offset);
    const Height **skyline = ARENA_ARRAY(arena, const Height *, count);
    Height *offsets = ARENA_ARRAY(arena, Height, count + 1);
    for (int i = 0; i < count; i++) {
        int index = (int)(order[i] - sample->blocks);
        Height *end = ARENA_NEW(arena, Height);
        const Height *previous = NULL;
        for (int born = index; born < count && blocks[born].first <= blocks[index].last; born++) {
            if (skyline[born] && skyline[born] != previous)
                raise_to(&offsets[index], skyline[born]);
            previous = skyline[born];
            skyline[born] = end;
        }
        *end = offsets[index];
        end->count = end->count ? end->count : 1;
        for (int j = 0; j < end->count; j++)
            end->sums[j].of[blocks[index].unit] += blocks[index].count;
        raise_to(&offsets[count], end);
    }
    return offsets;
}

/* The largest ratio of `total` to what a sample needs when it is packed on its own. */
static double worst_ratio(const Height *total, const Sample *packed) {
    double worst = 0;
    for (const Sample *sample = packed; sample < packed + SAMPLE_COUNT; sample++)
        for (int i = 0; i < total->count; i++) {
            double size = 0;
            for (int unit = 0; unit < PACKING_MOST_UNITS; unit++)
                size += (double)total->sums[i].of[unit] * (double)sample->units[unit];
            worst = fmax(worst, size / (double)(sample->total + 1));
        }
    return worst;
}

static const IrNode *pack_one_unit(IrContext *ctx, Arith *arith, IrList units,
                                   SymbolicBlock *blocks, int count) {
    Sample sample = pack_sample(ctx, units, blocks, count, 1);
    for (int i = 0; i < count; i++)
        blocks[i].offset =
            arith_simplify(arith, ir_mul_int(ctx, units.items[0], sample.blocks[i].offset));
    return arith_simplify(arith, ir_mul_int(ctx, units.items[0], sample.total));
}

const IrNode *pack_symbolic(IrContext *ctx, Arith *arith, IrList units, SymbolicBlock *blocks,
                            int count) {
    if (units.count == 1)
        return pack_one_unit(ctx, arith, units, blocks, count);
    Sample packed[SAMPLE_COUNT];
    for (int i = 0; i < SAMPLE_COUNT; i++)
        packed[i] = pack_sample(ctx, units, blocks, count, samples[i]);
    const Height *best = stack(ctx->arena, blocks, count, &packed[0]);
    for (int i = 1; i < SAMPLE_COUNT; i++) {
        const Height *offsets = stack(ctx->arena, blocks, count, &packed[i]);
        if (worst_ratio(&offsets[count], packed) < worst_ratio(&best[count], packed))
            best = offsets;
    }
    for (int i = 0; i < count; i++)
        blocks[i].offset = expression_of(ctx, arith, units, &best[i]);
    return expression_of(ctx, arith, units, &best[count]);
}
