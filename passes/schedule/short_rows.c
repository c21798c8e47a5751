#include "passes/schedule/short_rows.h"

#include "ir/analysis/access.h"

/* Half of the widest vector of float32. A loop of a multiple of this needs no mask on any CPU. */
enum { HALF_VECTOR = 8, NOT_LINEAR = -1 };

static int64_t step_of(Arith *arith, const IrNode *index, const IrFor *loop) {
    const IrNode *step, *rest;
    return arith_split_linear(arith, index, loop->var, &step, &rest) ? ir_int_or(step, NOT_LINEAR)
                                                                     : NOT_LINEAR;
}

/* Whether the operand is one number for the whole tile, or one run of memory for each row. */
static bool is_read_in_runs(Arith *arith, const IrAccess *load, const IrFor *rows,
                            const IrFor *row) {
    const IrNode *offset = ir_buffer_offset(arith_context(arith), load->buffer, load->indices);
    int64_t along = step_of(arith, offset, row), down = step_of(arith, offset, rows);
    return along == 1 ? down >= 0 : along == 0 && down == 0;
}

/* Lowering shrinks a temporary to what is used within the loops around all its accesses. */
static const IrNode *stored_width(const Schedule *schedule, Arith *arith, IrAccesses accesses,
                                  const IrAccess *update) {
    IrContext *ctx = schedule->ctx;
    if (ir_list_find(schedule->function->parameters, &update->buffer->node) >= 0)
        return ir_list_last(update->shape);
    int depth = update->loops.count;
    VECTOR_EACH (const IrAccess, other, accesses)
        if (other->buffer == update->buffer && ir_common_depth(update, other) < depth)
            depth = ir_common_depth(update, other);
    ArithInterval used =
        ir_index_interval(ctx, arith, update, ir_list_last(update->indices), ir_first_loops(depth));
    return used.min && used.max
               ? arith_simplify(arith, ir_add_int(ctx, ir_sub(ctx, used.max, used.min), 1))
               : ir_list_last(update->shape);
}

static bool has_adjacent_rows(const Schedule *schedule, Arith *arith, IrAccesses accesses,
                              const IrAccess *update, const IrFor *rows, const IrFor *row) {
    int rank = update->indices.count;
    for (int i = 0; i < rank; i++)
        if (step_of(arith, update->indices.items[i], rows) != (i == rank - 2) ||
            step_of(arith, update->indices.items[i], row) != (i == rank - 1))
            return false;
    return rank >= 2 && update->loops.count < IR_LOOP_SET_LIMIT &&
           ir_is_int(stored_width(schedule, arith, accesses, update), ir_int_or(row->extent, 0));
}

bool schedule_joins_rows(const Schedule *schedule, const IrBlock *block, const IrFor *rows,
                         const IrFor *row) {
    int64_t width = ir_int_or(row->extent, 0);
    if (width < 1 || HALF_VECTOR % width || width * ir_int_or(rows->extent, 0) % HALF_VECTOR)
        return false;
    Arith *arith = arith_create(schedule->ctx);
    IrAccesses accesses = ir_accesses(schedule->ctx, schedule->function->body);
    bool has_totals = false;
    VECTOR_EACH (const IrAccess, access, accesses) {
        if (access->block != block || access->is_init)
            continue;
        has_totals |= access->is_update;
        if (access->conditions.count ||
            !(access->is_write ? has_adjacent_rows(schedule, arith, accesses, access, rows, row)
                               : is_read_in_runs(arith, access, rows, row)))
            return false;
    }
    return has_totals && !accesses.is_incomplete;
}
