/* Shrinks each temporary to the box of elements that is used while it lives:
 *     for i in range(8):                       for i in range(8):
 *         T = alloc(8, 64)              =>         T = alloc(1, 4)
 *         for j in range(4): T[i, j] = 0           for j in range(4): T[0, j] = 0
 * It gains most once PlanAndUpdateBufferAllocationLocation has moved allocations into loops.
 * A block's attribute buffer_dim_align pads the strides of what it writes.
 *
 * Conditions around the accesses narrow the box. With `whole_tiles` they do not, since a schedule
 * gives even a partly used tile the size that keeps its vectors aligned. */
#include "ir/analysis/footprint.h"
#include "ir/attribute.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/lower/rewriting.h"
#include "passes/lower/temporaries.h"
#include "passes/lower/threads.h"
#include "passes/pass.h"

enum { MOST_SPARE_COLUMNS = 8 };

typedef struct {
    const IrBuffer *buffer;
    IrList origin; /* Of the smaller buffer within the original; NULL where all is at 0. */
} Compacted;

typedef struct {
    Arith *arith;
    bool keeps_whole_tiles;
    Map by_data;
    Map alignments; /* From a `data` to an array of [write, axis, factor, offset]. */
    Map unchanging; /* The parameters whose elements stay as they are. */
} Compactor;

/* The length of these rows decides which banks of shared memory their elements lie in. */
static bool is_shared_row(const IrBuffer *buffer, int dimension) {
    return ir_is_shared(buffer) && dimension > 0 && dimension == buffer->shape.count - 1;
}

static const IrRange *used_range(IrContext *ctx, const Compactor *compactor,
                                 const LowerTemporary *temporary, int dimension) {
    Arith *arith = compactor->arith;
    const IrRange *range = lower_touched_range(ctx, arith, temporary, temporary->scope, dimension);
    if (!range || compactor->keeps_whole_tiles || is_shared_row(temporary->buffer, dimension))
        return range;
    const IrRange *guarded = lower_guarded_range(ctx, arith, temporary, dimension);
    return guarded &&
                   arith_bounds(arith, guarded->extent).max < arith_bounds(arith, range->extent).max
               ? guarded
               : range;
}

/* The part of a dimension to keep, or NULL for all of it. A literal extent is preferred to a
 * tighter symbolic one, since it lets the buffer live on the stack. */
static const IrRange *kept_range(IrContext *ctx, const Compactor *compactor,
                                 const LowerTemporary *temporary, int dimension) {
    Arith *arith = compactor->arith;
    const IrNode *whole = temporary->buffer->shape.items[dimension];
    const IrRange *range = used_range(ctx, compactor, temporary, dimension);
    if (!range || !dtype_is_signed(ir_dtype(range->min)))
        return NULL;
    int64_t most = arith_bounds(arith, range->extent).max;
    int64_t limit = ir_int_or(whole, INT16_MAX);
    if (most >= 1 && most < limit)
        return ir_range(ctx, range->min, ir_int(ctx, ir_dtype(range->min), most));
    if (ir_as_int(whole) || !arith_prove(arith, ir_lt(ctx, range->extent, whole)))
        return NULL;
    return ir_range(ctx, range->min,
                    arith_simplify(arith, ir_binary_int(ctx, IR_MAX, range->extent, 0)));
}

/* A thread can only read back what it wrote, however differently the reads spell that index. */
static bool has_one_written_index(IrContext *ctx, Arith *arith, const LowerTemporary *temporary,
                                  int dimension) {
    LowerTemporary writes = {.buffer = temporary->buffer};
    VECTOR_EACH (const LowerAccess, access, temporary->accesses)
        if (access->is_write)
            VECTOR_PUSH(ctx->arena, &writes.accesses, *access);
    const IrRange *range = lower_touched_range(ctx, arith, &writes, temporary->scope, dimension);
    return range && ir_is_int(range->extent, 1);
}

/* The temporary's one store, or NULL if it has none or more. */
static const LowerAccess *only_write(const LowerTemporary *temporary) {
    const LowerAccess *write = NULL;
    VECTOR_EACH (const LowerAccess, access, temporary->accesses) {
        if (access->is_write && write)
            return NULL;
        write = access->is_write ? access : write;
    }
    return temporary->has_hidden_writes ? NULL : write;
}

static bool runs_at_most_once(const LowerAccess *access, const IrAccessScope *scope) {
    for (const IrAccessScope *link = access->scope; link != scope; link = link->parent)
        if (!link->guard && !(link->range && ir_is_int(link->range->extent, 1)))
            return false;
    return true;
}

/* Whether `index` has one value during a run of `scope`, although it may read memory. */
static bool is_steady(IrContext *ctx, const Compactor *compactor, const IrNode *index,
                      const LowerAccess *access, const IrAccessScope *scope) {
    IR_EACH (IrLoad, load, ir_collect(ctx, index, IR_LOAD))
        if (!map_has(&compactor->unchanging, load->buffer))
            return false;
    IR_EACH (IrNode, var, ir_collect(ctx, index, IR_VAR))
        if (ir_varies_within(ctx, var, access->scope, scope))
            return false;
    return true;
}

/* Whether a single position is written while the temporary lives, at an index that comes from
 * memory. That position is then the only one that can be read. An index with an effect, such as a
 * check, must stay. */
static bool has_one_gathered_index(IrContext *ctx, const Compactor *compactor,
                                   const LowerTemporary *temporary, int dimension) {
    const LowerAccess *write = only_write(temporary);
    if (!write || ir_is_shared(temporary->buffer) || ir_is_pure(write->indices.items[dimension]))
        return false;
    VECTOR_EACH (const LowerAccess, access, temporary->accesses)
        if (access->indices.items[dimension]->effects & IR_HAS_EFFECT)
            return false;
    return runs_at_most_once(write, temporary->scope) ||
           is_steady(ctx, compactor, write->indices.items[dimension], write, temporary->scope);
}

static bool needs_one_position(IrContext *ctx, const Compactor *compactor,
                               const LowerTemporary *temporary, int dimension) {
    const IrBuffer *buffer = temporary->buffer;
    if (ir_is_int(buffer->shape.items[dimension], 1) || ir_is_fragment(buffer))
        return false;
    return (lower_is_private(buffer) &&
            has_one_written_index(ctx, compactor->arith, temporary, dimension)) ||
           has_one_gathered_index(ctx, compactor, temporary, dimension);
}

/* Without "tir.noalias", a store to one parameter may change another. */
static void find_unchanging(IrContext *ctx, Compactor *compactor, const IrPrimFunc *function) {
    if (!ir_int_attribute(function->attributes, IR_KEY_NOALIAS, 0))
        return;
    IrFootprint footprint = ir_footprint(ctx, function->body);
    IR_EACH (IrNode, parameter, function->parameters)
        if (ir_as_buffer(parameter) && !map_has(&footprint.writes, ir_as_buffer(parameter)->data))
            map_add(ctx->arena, &compactor->unchanging, parameter);
}

static void find_alignments(IrContext *ctx, Compactor *compactor, const IrNode *body) {
    IR_EACH (IrBlock, block, ir_collect(ctx, body, IR_BLOCK)) {
        IrList requests = ir_list_attribute(block->attributes, "buffer_dim_align");
        if (!requests.count)
            continue;
        IrVector written = {0};
        IR_EACH (IrStore, store, ir_collect(ctx, block->body, IR_STORE))
            if (ir_list_find(ir_finish(written), &store->buffer->data->node) < 0)
                ir_push(ctx, &written, &store->buffer->data->node);
        IR_EACH (IrNode, request, requests) {
            IrList fields = ir_as_array(request) ? ir_as_array(request)->items : IR_EMPTY;
            int64_t write = fields.count == 4 ? ir_int_or(fields.items[0], -1) : -1;
            if (write < 0 || write >= written.count)
                continue;
            const IrArray *known = map_get(&compactor->alignments, written.items[write]);
            map_put(ctx->arena, &compactor->alignments, written.items[write],
                    ir_array(ctx, ir_list_append(ctx, known ? known->items : IR_EMPTY, request)));
        }
    }
}

/* The least strides that leave the requested remainders. */
static IrList aligned_strides(IrContext *ctx, IrList shape, IrList requests) {
    IrList strides = IR_EMPTY;
    const IrNode *stride = ir_int64(ctx, 1);
    for (int i = shape.count - 1; i >= 0; i--) {
        IR_EACH (IrArray, request, requests) {
            int64_t factor = ir_int_or(request->items.items[2], 0);
            const IrNode *offset = ir_int64(ctx, ir_int_or(request->items.items[3], 0));
            if (ir_is_int(request->items.items[1], i) && factor > 0 && factor <= INT16_MAX)
                stride =
                    ir_add(ctx, stride,
                           ir_binary_int(ctx, IR_FLOOR_MOD, ir_sub(ctx, offset, stride), factor));
        }
        strides = ir_list_insert(ctx, strides, 0, stride);
        stride = ir_mul(ctx, stride, shape.items[i]);
    }
    return strides;
}

/* A few spare columns of shared memory are there to put its rows in different banks. */
static bool leaves_only_padding(const IrBuffer *buffer, int dimension, const IrRange *used) {
    int64_t spare =
        ir_int_or(buffer->shape.items[dimension], INT32_MAX) - ir_int_or(used->extent, 0);
    return is_shared_row(buffer, dimension) && ir_is_int(used->min, 0) &&
           spare <= MOST_SPARE_COLUMNS;
}

static const Compacted *compact(IrContext *ctx, const Compactor *compactor,
                                const LowerTemporary *temporary) {
    const IrArray *alignments = map_get(&compactor->alignments, temporary->buffer->data);
    IrBuffer draft = *temporary->buffer;
    if (temporary->escapes || draft.strides.count || draft.offset)
        return NULL;
    IrVector origin = {0}, shape = {0};
    bool shrinks = false;
    for (int i = 0; i < draft.shape.count; i++) {
        const IrNode *whole = draft.shape.items[i];
        const IrRange *range = kept_range(ctx, compactor, temporary, i);
        if (range && !shrinks && leaves_only_padding(&draft, i, range))
            range = NULL;
        if (!range && needs_one_position(ctx, compactor, temporary, i)) {
            ir_push(ctx, &origin, NULL);
            ir_push(ctx, &shape, ir_int(ctx, ir_dtype(whole), 1));
            shrinks = true;
            continue;
        }
        ir_push(ctx, &origin, range ? range->min : ir_int(ctx, DTYPE_INT32, 0));
        ir_push(ctx, &shape, range ? ir_cast(ctx, ir_dtype(whole), range->extent) : whole);
        shrinks |= range != NULL;
    }
    if (!shrinks && !alignments)
        return NULL;
    draft.shape = ir_finish(shape);
    if (alignments)
        draft.strides = aligned_strides(ctx, draft.shape, alignments->items);
    Compacted compacted = {ir_as_buffer(ir_commit(ctx, &draft.node)), ir_finish(origin)};
    return arena_copy(ctx->arena, &compacted, sizeof compacted);
}

static IrList shift(IrRewriter *rewriter, const IrBuffer *buffer, IrList indices) {
    const Compactor *compactor = rewriter->state;
    const Compacted *compacted = map_get(&compactor->by_data, buffer->data);
    if (!compacted)
        return indices;
    IrVector result = {0};
    for (int i = 0; i < indices.count; i++) {
        const IrNode *origin = compacted->origin.items[i];
        const IrNode *index = origin ? ir_sub(rewriter->ctx, indices.items[i], origin)
                                     : ir_int(rewriter->ctx, ir_dtype(indices.items[i]), 0);
        ir_push(rewriter->ctx, &result, arith_simplify(compactor->arith, index));
    }
    return ir_finish(result);
}

static const IrNode *rewrite_access(IrRewriter *rewriter, const IrNode *node) {
    node = ir_rewrite_children(rewriter, node);
    IrPlace place = ir_place_of(node);
    place.indices = shift(rewriter, place.buffer, place.indices);
    return ir_with_place(rewriter->ctx, node, place);
}

static const IrNode *rewrite_region(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    IrRegion region = *ir_as_region(ir_rewrite_children(rewriter, node));
    IrVector starts = {0}, ranges = {0};
    IR_EACH (IrRange, range, region.ranges)
        ir_push(ctx, &starts, range->min);
    IR_EACH (IrNode, start, shift(rewriter, region.buffer, ir_finish(starts))) {
        const IrNode *extent = ir_as_range(region.ranges.items[ranges.count])->extent;
        ir_push(ctx, &ranges, &ir_range(ctx, ir_cast(ctx, ir_dtype(extent), start), extent)->node);
    }
    region.ranges = ir_finish(ranges);
    return ir_commit(ctx, &region.node);
}

static const IrNode *compact_buffers(const PassContext *pass, const IrPrimFunc *function) {
    IrContext *ctx = pass->ctx;
    Arith *arith = arith_create(ctx);
    Compactor compactor = {
        .arith = arith, .keeps_whole_tiles = ir_int_attribute(pass->options, "whole_tiles", false)};
    IrRewriter rewriter = {.ctx = ctx,
                           .state = &compactor,
                           .on = {[IR_LOAD] = rewrite_access,
                                  [IR_STORE] = rewrite_access,
                                  [IR_REGION] = rewrite_region,
                                  [IR_BLOCK] = lower_rewrite_without_regions}};
    LowerTemporaries temporaries = compactor.keeps_whole_tiles
                                       ? lower_find_temporaries(ctx, function)
                                       : lower_find_guarded_temporaries(ctx, function);
    if (!temporaries.all.count)
        return &function->node;
    find_alignments(ctx, &compactor, temporaries.function->body);
    find_unchanging(ctx, &compactor, temporaries.function);
    VECTOR_EACH (LowerTemporary *, temporary, temporaries.all) {
        int mark = arith_mark(arith);
        ir_scope_enter(arith, (*temporary)->scope, NULL);
        const Compacted *compacted = compact(ctx, &compactor, *temporary);
        arith_restore(arith, mark);
        if (!compacted)
            continue;
        map_put(ctx->arena, &compactor.by_data, compacted->buffer->data, compacted);
        ir_replace(&rewriter, &(*temporary)->buffer->node, &compacted->buffer->node);
    }
    return compactor.by_data.count ? ir_rewrite(&rewriter, &temporaries.function->node)
                                   : &function->node;
}

const PassInfo pass_compact_buffer_allocation = {
    .name = "CompactBufferAllocation",
    .summary = "Shrinks each temporary to the elements that are used while it lives.",
    .options = "whole_tiles",
    .is_required_for_gpu = true,
    .on_prim_func = compact_buffers,
};
