#include "passes/schedule/index_map.h"

#include "ir/analysis/digit.h"
#include "ir/attribute.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "support/integer.h"

bool index_map_image(IrContext *ctx, Arith *arith, IndexMap map, IrList *box) {
    IrVector loops = {0};
    IR_EACH (IrVar, var, map.vars) {
        const IrRange *range = ir_as_range(map.domain.items[loops.count]);
        IrFor loop = {.min = ir_cast(ctx, ir_dtype(&var->node), range->min),
                      .extent = ir_cast(ctx, ir_dtype(&var->node), range->extent),
                      .var = var,
                      .body = ir_nothing(ctx)};
        ir_push(ctx, &loops, ir_new_for(ctx, ctx->span, loop));
    }
    IrSweep sweep;
    if (!ir_sweep(ctx, arith, ir_finish(loops), map.indices, IR_EMPTY, &sweep) ||
        sweep.used != ir_first_loops(loops.count))
        return false;
    *box = sweep.box;
    return true;
}

/* The least common multiple of the literals at which the indices cut `var` into digits. */
static int64_t tile_size(const IrSpace *space, IrList indices, const IrNode *var) {
    int64_t size = 1;
    IR_EACH (IrNode, part, ir_collect(space->ctx, ir_array(space->ctx, indices), IR_BINARY)) {
        if (!ir_is_known_index(part))
            continue;
        IrDigit digit = ir_digit(space, part);
        int64_t cut = ir_int_or(digit.upper ? digit.upper : digit.lower, 1);
        if (digit.base == var && cut > 1 && cut <= INT32_MAX / size)
            size *= cut / int_gcd(size, cut);
    }
    return size;
}

IndexMap index_map_on_whole_tiles(IrContext *ctx, Arith *arith, IndexMap map) {
    IrSpace space = {ctx, arith, {0}};
    IR_EACH (IrNode, var, map.vars)
        map_add(ctx->arena, &space.varying, var);
    for (int i = 0; i < map.vars.count; i++) {
        const IrRange *range = ir_as_range(map.domain.items[i]);
        int64_t extent = ir_int_or(range->extent, 0);
        if (extent < 1 || extent > INT32_MAX)
            continue;
        extent = int_round_up(extent, tile_size(&space, map.indices, map.vars.items[i]));
        const IrNode *rounded = ir_int(ctx, ir_dtype(range->extent), extent);
        if (extent <= INT32_MAX)
            map.domain =
                ir_list_with(ctx, map.domain, i, &ir_range(ctx, range->min, rounded)->node);
    }
    return map;
}

typedef struct {
    IrSpace space;
    Map ranges; /* Of the variables. */
    Map parts;  /* From a variable, or a sum that is cut into digits, to what is known of it. */
} Inverter;

/* Records that `term`, whose stride in its index is `stride`, is a digit of `offset`. That is how
 * far the index lies from its least value. */
static bool solve(Inverter *inverter, const IrNode *term, const IrNode *stride,
                  const IrNode *offset) {
    const IrSpace *space = &inverter->space;
    IrContext *ctx = space->ctx;
    term = ir_without_index_casts(term);
    if (!ir_varies(space, term))
        return true;
    const IrBinary *binary = ir_as_binary(term);
    if (binary && (binary->op == IR_ADD || binary->op == IR_SUB))
        return solve(inverter, binary->left, stride, offset) &&
               solve(inverter, binary->right, stride, offset);
    if (binary && binary->op == IR_MUL) {
        bool is_left = ir_varies(space, binary->left);
        return solve(inverter, is_left ? binary->left : binary->right,
                     ir_mul(ctx, stride, is_left ? binary->right : binary->left), offset);
    }
    ArithInterval values = arith_interval(space->arith, term, &inverter->ranges);
    IrDigit digit = ir_digit(space, term);
    if (!values.min || !values.max || (digit.base == term && !ir_as_var(term)))
        return false;
    const IrNode *count = ir_add_int(ctx, ir_index_math(space, IR_SUB, values.max, values.min), 1);
    const IrNode *part =
        ir_mul(ctx, ir_floor_mod(ctx, ir_floor_div(ctx, offset, stride), count), digit.lower);
    const IrNode *known = map_get(&inverter->parts, digit.base);
    map_put(ctx->arena, &inverter->parts, digit.base, known ? ir_add(ctx, known, part) : part);
    return true;
}

/* Solves the sums that were cut into digits, from the outside in. */
static bool solve_sums(Inverter *inverter) {
    for (;;) {
        const IrNode *largest = NULL;
        VECTOR_EACH (MapEntry, entry, inverter->parts) {
            const IrNode *base = entry->key;
            if (entry->value && !ir_as_var(base) && (!largest || base->size > largest->size))
                largest = base;
        }
        if (!largest)
            return true;
        const IrNode *offset = map_get(&inverter->parts, largest);
        map_put(inverter->space.ctx->arena, &inverter->parts, largest, NULL);
        if (!solve(inverter, largest, ir_int64(inverter->space.ctx, 1), offset))
            return false;
    }
}

bool index_map_invert(IrContext *ctx, Arith *arith, IndexMap map, IrList point, IrList *values) {
    Inverter inverter = {.space = {ctx, arith, {0}}};
    IrList box, indices = map.indices;
    if (!index_map_image(ctx, arith, map, &box))
        return false;
    for (int i = 0; i < map.vars.count; i++) {
        const IrRange *range = ir_as_range(map.domain.items[i]);
        if (ir_is_int(range->extent, 1))
            indices = ir_substitute_in_list(ctx, indices, IR_LIST(ctx, map.vars.items[i]),
                                            IR_LIST(ctx, range->min));
        map_add(ctx->arena, &inverter.space.varying, map.vars.items[i]);
        map_put(ctx->arena, &inverter.ranges, map.vars.items[i], range);
    }
    for (int i = 0; i < indices.count; i++) {
        const IrNode *offset = ir_sub(ctx, point.items[i], ir_as_range(box.items[i])->min);
        const IrNode *index = ir_without_index_casts(indices.items[i]);
        /* A plain variable needs no remainder, which a symbolic extent would not let cancel. */
        if (ir_as_var(index))
            map_put(ctx->arena, &inverter.parts, index, offset);
        else if (!solve(&inverter, index, ir_int64(ctx, 1), offset))
            return false;
    }
    if (!solve_sums(&inverter))
        return false;
    IrVector solved = {0};
    IR_EACH (IrNode, var, map.vars) {
        const IrNode *min = ir_as_range(map.domain.items[solved.count])->min;
        const IrNode *offset = map_get(&inverter.parts, var);
        ir_push(ctx, &solved, ir_cast(ctx, DTYPE_INT64, offset ? ir_add(ctx, min, offset) : min));
    }
    *values = ir_finish(solved);
    return true;
}
