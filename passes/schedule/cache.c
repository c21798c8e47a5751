/* Steps that give a block a copy of a buffer to work on: cache_read, cache_write, cache_inplace,
 * read_at and write_at.
 *     B[i] = A[i] * 2    =>    A_local[i] = A[i];  B[i] = A_local[i] * 2
 * The copy has the buffer's whole shape, and is made as far out as is safe. compute_at and
 * reverse_compute_at then bring it into a loop, and lowering shrinks it. */
#include "passes/schedule/primitives.h"

#include "ir/attribute.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/lookup.h"
#include "passes/schedule/nest.h"

typedef struct {
    Schedule *schedule;
    ScheduleNest nest;
    const IrBuffer *buffer, *cache;
    const IrNode *top; /* The statement that the copy is put beside. */
} Caching;

static bool has_other_user(Caching *caching, const IrNode *statement, bool is_write) {
    IrContext *ctx = caching->schedule->ctx;
    IrFootprint others =
        ir_footprint_except(ctx, statement, IR_LIST(ctx, &caching->nest.block->node));
    return others.has_effect || (is_write ? ir_touches(&others, caching->buffer->data)
                                          : map_has(&others.writes, caching->buffer->data));
}

/* The outermost loop around the block that has the buffer in scope and no conflicting use of it. */
static const IrNode *find_top(Caching *caching, bool is_write) {
    IrList path = caching->nest.path;
    const IrNode *top = &caching->nest.block->node;
    for (int i = path.count - 2; i >= 0; i--) {
        const IrNode *node = path.items[i];
        if (node->kind == IR_FOR && !has_other_user(caching, node, is_write))
            top = node;
        else if (node->kind == IR_ALLOCATE ? ir_as_allocate(node)->buffer == caching->buffer
                                           : node->kind != IR_SEQUENCE)
            break;
    }
    return top;
}

static bool begin_caching(Caching *caching, const char *block, const char *scope, bool is_write) {
    Schedule *schedule = caching->schedule;
    IrContext *ctx = schedule->ctx;
    const IrBuffer *buffer = caching->buffer;
    if (!schedule_find_nest(schedule, block, &caching->nest) ||
        !schedule_need_scope(schedule, scope))
        return false;
    const IrNode *node = &caching->nest.block->node;
    IrFootprint own = ir_footprint(ctx, node);
    if (ir_list_find(ir_free_variables(ctx, node), &buffer->node) < 0 ||
        map_has(&own.writes, buffer->data) != is_write)
        return schedule_refuse(schedule, "'%s' does not %s '%s'", block,
                               is_write ? "write" : "only read", buffer->name);
    IrFootprint all = ir_footprint(ctx, schedule->function->body);
    if (map_has(&all.aliased, buffer->data))
        return schedule_refuse(schedule, "'%s' has another view", buffer->name);
    const char *name = arena_format(ctx->arena, "%s_%s", buffer->name, scope);
    caching->cache = ir_buffer(ctx, name, buffer->dtype, buffer->shape, scope);
    caching->top = find_top(caching, is_write);
    return true;
}

/* A stage that copies the elements in `box`, if `condition` holds. */
static const IrNode *copy_stage(IrContext *ctx, const char *name, const IrBuffer *to,
                                const IrBuffer *from, IrList box, const IrNode *condition) {
    IrVector axes = {0}, indices = {0};
    IR_EACH (IrRange, range, box) {
        const IrNode *extent =
            schedule_narrow(ctx, ir_dtype(from->shape.items[axes.count]), range->extent);
        const IrAxis *axis = ir_stage_axis(ctx, arena_format(ctx->arena, "v%d", axes.count),
                                           IR_AXIS_SPATIAL, extent);
        ir_push(ctx, &axes, &axis->node);
        ir_push(ctx, &indices,
                ir_add(ctx, schedule_narrow(ctx, ir_dtype(extent), range->min), &axis->var->node));
    }
    const IrNode *copy =
        ir_store(ctx, to, ir_finish(indices), ir_load(ctx, from, ir_finish(indices)));
    return ir_stage(ctx, name, ir_finish(axes), NULL, ir_if(ctx, condition, copy, NULL));
}

static IrList whole_box(IrContext *ctx, const IrBuffer *buffer) {
    IrVector box = {0};
    IR_EACH (IrNode, extent, buffer->shape)
        ir_push(ctx, &box, &ir_range(ctx, ir_int(ctx, ir_dtype(extent), 0), extent)->node);
    return ir_finish(box);
}

static const IrNode *redirected(const Caching *caching, const IrNode *block) {
    return ir_substitute(caching->schedule->ctx, block, &caching->buffer->node,
                         &caching->cache->node);
}

/* Puts the copies, either of which may be NULL, around the block's loops. */
static void finish_caching(Caching *caching, const IrNode *copy_in, const IrNode *copy_out) {
    IrContext *ctx = caching->schedule->ctx;
    const IrNode *block = &caching->nest.block->node;
    const IrNode *top = ir_substitute(ctx, caching->top, block, redirected(caching, block));
    IrList statements = IR_LIST(ctx, copy_in ? copy_in : ir_nothing(ctx), top,
                                copy_out ? copy_out : ir_nothing(ctx));
    schedule_splice(caching->schedule, caching->top, ir_sequence(ctx, statements), caching->cache);
}

/* If the block's loops are bound to threads, each fills only its part of a copy of its own. */
static void doubt_reach(const Caching *caching, const char *step) {
    IrContext *ctx = caching->schedule->ctx;
    if (caching->cache->scope == ir_intern(ctx, "local"))
        VECTOR_PUSH(
            ctx->arena, &caching->schedule->doubts,
            (ScheduleDoubt){caching->cache->data, step, ctx->span, .may_span_launches = true});
}

/* Has more blocks read the cache, which holds all of the buffer once the block `copy` has run. */
static bool share_cache(Caching *caching, const char *copy, IrList readers) {
    Schedule *schedule = caching->schedule;
    IrContext *ctx = schedule->ctx;
    IR_EACH (IrString, name, readers) {
        const IrBlock *reader = schedule_need_block(schedule, name->text);
        ScheduleNest nest;
        if (!reader || !schedule_find_nest(schedule, copy, &nest))
            return false;
        if (reader->name == caching->nest.block->name)
            continue;
        int position =
            schedule_position_on_path(nest.siblings, schedule_path(schedule, &reader->node));
        IrFootprint since = ir_footprint_of_list(
            ctx, ir_list_slice(nest.siblings, nest.position + 1,
                               (position > nest.position ? position : nest.position) + 1));
        if (position <= nest.position || since.has_effect ||
            map_has(&since.writes, caching->buffer->data))
            return schedule_refuse(schedule, "'%s' may not find '%s' as the cache holds it",
                                   reader->name, caching->buffer->name);
        schedule_replace(schedule, &reader->node, redirected(caching, &reader->node));
    }
    return true;
}

/* Whether a loop around the copy runs its iterations at once, so that one of them could be writing
 * what another copies. */
static bool is_in_concurrent_loop(const Caching *caching) {
    IrList path = caching->nest.path;
    IR_EACH (IrNode, node, ir_list_slice(path, 0, ir_list_find(path, caching->top))) {
        const IrFor *loop = ir_as_for(node);
        if (!loop || loop->loop_kind == IR_LOOP_SERIAL || loop->loop_kind == IR_LOOP_UNROLLED)
            continue;
        if (ir_list_find(ir_free_variables(caching->schedule->ctx, node), &caching->buffer->node) >=
            0)
            return true;
    }
    return false;
}

static bool check_alone(Caching *caching) {
    return !is_in_concurrent_loop(caching) ||
           schedule_refuse(caching->schedule, "other iterations may write '%s' while it is copied",
                           caching->buffer->name);
}

static const char *first_reader(const Schedule *schedule, const char *block, IrList readers) {
    IR_EACH (IrBlock, reader, readers.count ? schedule_blocks(schedule) : IR_EMPTY)
        if (ir_list_find(readers, ir_string(schedule->ctx, reader->name)) >= 0)
            return reader->name;
    return block;
}

static const char *cache_for_readers(Schedule *schedule, const char *block, const IrBuffer *buffer,
                                     const char *scope, IrList readers) {
    IrContext *ctx = schedule->ctx;
    Caching caching = {.schedule = schedule, .buffer = buffer};
    if (!begin_caching(&caching, first_reader(schedule, block, readers), scope, false) ||
        !check_alone(&caching))
        return NULL;
    const char *name = schedule_fresh_name(schedule, caching.cache->name);
    finish_caching(
        &caching, copy_stage(ctx, name, caching.cache, buffer, whole_box(ctx, buffer), NULL), NULL);
    return share_cache(&caching, name, readers) ? name : NULL;
}

/* The block, and each other reader with the same parent that can share a copy with those so far. */
static IrList find_readers(const Schedule *schedule, const char *block, const IrBuffer *buffer,
                           const char *scope) {
    IrContext *ctx = schedule->ctx;
    IrList readers = IR_LIST(ctx, ir_string(ctx, block));
    IR_EACH (IrBlock, other, schedule_blocks_beside(schedule, schedule_block(schedule, block))) {
        IrFootprint footprint = ir_footprint(ctx, &other->node);
        IrList more = ir_list_append(ctx, readers, ir_string(ctx, other->name));
        Schedule trial = *schedule;
        if (map_has(&footprint.reads, buffer->data) && !map_has(&footprint.writes, buffer->data) &&
            cache_for_readers(&trial, block, buffer, scope, more))
            readers = more;
    }
    return readers;
}

const char *schedule_cache_read(Schedule *schedule, const char *block, const IrBuffer *buffer,
                                const char *scope, IrList readers) {
    Caching own = {.schedule = schedule, .buffer = buffer};
    if (!readers.count && !begin_caching(&own, block, scope, false))
        return NULL;
    return cache_for_readers(schedule, block, buffer, scope,
                             readers.count ? readers
                                           : find_readers(schedule, block, buffer, scope));
}

/* Otherwise the first copy could read memory that holds nothing yet. */
static bool check_reads_first(const Caching *caching) {
    IrContext *ctx = caching->schedule->ctx;
    const IrBlock *block = caching->nest.block;
    IrFootprint own = ir_footprint(ctx, &block->node);
    return (map_has(&own.reads, caching->buffer->data) &&
            !ir_contains(ctx, block->init, &caching->buffer->node)) ||
           schedule_refuse(caching->schedule, "'%s' does not read what '%s' held; use cache_write",
                           block->name, caching->buffer->name);
}

IrList schedule_cache_inplace(Schedule *schedule, const char *block, const IrBuffer *buffer,
                              const char *scope) {
    IrContext *ctx = schedule->ctx;
    Caching caching = {.schedule = schedule, .buffer = buffer};
    if (!begin_caching(&caching, block, scope, true) || !check_alone(&caching) ||
        !check_reads_first(&caching))
        return IR_EMPTY;
    doubt_reach(&caching, "cache_inplace");
    const IrBuffer *cache = caching.cache;
    const char *in = schedule_fresh_name(schedule, cache->name),
               *out = schedule_fresh_name(schedule, arena_format(ctx->arena, "%s_back", in));
    finish_caching(&caching, copy_stage(ctx, in, cache, buffer, whole_box(ctx, buffer), NULL),
                   copy_stage(ctx, out, buffer, cache, whole_box(ctx, buffer), NULL));
    return IR_LIST(ctx, ir_string(ctx, in), ir_string(ctx, out));
}

/* Whether `access`, in the body of a block that holds others, stays within the tile that `start`
 * has written in that block's init. */
static bool is_in_tile(const Caching *caching, const IrAccess *start, const IrAccess *access) {
    IrContext *ctx = caching->schedule->ctx;
    Arith *arith = schedule_facts(caching->schedule, &caching->nest.block->node);
    int depth = ir_common_depth(start, access);
    IrSweep tile;
    if (!start->is_init || access->is_init ||
        !ir_sweep(ctx, arith, ir_list_slice(start->loops, depth, start->loops.count),
                  start->indices, IR_EMPTY, &tile))
        return false;
    IR_EACH (IrNode, index, access->indices) {
        ArithInterval used = ir_index_interval(ctx, arith, access, index, ir_first_loops(depth));
        const IrRange *range = ir_as_range(tile.box.items[0]);
        if (!used.min || !used.max || schedule_clamp(ctx, arith, NULL, used.min, range) ||
            schedule_clamp(ctx, arith, NULL, used.max, range))
            return false;
        tile.box = ir_list_slice(tile.box, 1, tile.box.count);
    }
    return true;
}

/* The block's first access to the buffer, if that is a write and every other one is to an element
 * that it has written. Then nothing that the buffer held before is read. */
static const IrAccess *first_write(Caching *caching, const IrAccesses *accesses) {
    const IrAccess *first = NULL;
    VECTOR_EACH (const IrAccess, access, *accesses) {
        if (access->buffer != caching->buffer)
            continue;
        first = first ? first : access;
        bool is_same = ir_list_same(access->indices, first->indices) &&
                       ir_list_same(access->loops, first->loops);
        if (first->is_read || !first->is_certain ||
            !(is_same || is_in_tile(caching, first, access)))
            return NULL;
    }
    return first;
}

/* Whether `statement` is one store, or a tile of it as blockize makes: loops and a block around it,
 * with no condition. */
static bool always_stores(const IrNode *statement) {
    const IrBlock *block = ir_as_block(statement);
    if (block)
        return !block->predicate && !block->init && always_stores(block->body);
    return ir_as_for(statement) ? always_stores(ir_as_for(statement)->body)
                                : statement->kind == IR_STORE;
}

/* Finds the elements that the block writes, and the condition under which it writes any. */
static bool find_written(Caching *caching, const IrAccess *write, IrList *box,
                         const IrNode **condition) {
    IrContext *ctx = caching->schedule->ctx;
    const IrBlock *block = caching->nest.block;
    if (!always_stores(block->init ? block->init : block->body) ||
        write->is_init != (block->init != NULL))
        return false;
    Arith *arith = schedule_facts(caching->schedule, caching->top);
    IrVector values = {0}, starts = {0};
    ir_push_all(ctx, &values, write->indices);
    IR_EACH (IrAxis, axis, block->init ? block->axes : IR_EMPTY)
        if (axis->axis_kind == IR_AXIS_REDUCE) {
            ir_push(ctx, &values, axis->value);
            ir_push(ctx, &starts, axis->min);
        }
    IrSweep sweep;
    if (!schedule_sweep(ctx, arith, write->loops, ir_finish(values),
                        schedule_conjuncts(ctx, block->predicate), &sweep) ||
        sweep.other.count || sweep.used != ir_first_loops(write->loops.count))
        return false;
    *box = ir_list_slice(sweep.box, 0, write->indices.count);
    *condition = schedule_conjunction(ctx, sweep.fixed);
    for (int i = 0; i < starts.count; i++) {
        const IrRange *range = ir_as_range(sweep.box.items[box->count + i]);
        if (!arith_prove(arith, ir_eq(ctx, range->min, starts.items[i])))
            return false;
        *condition = schedule_clamp(ctx, arith, *condition, range->min, range);
    }
    return true;
}

static bool is_whole(Caching *caching, IrList box) {
    IrContext *ctx = caching->schedule->ctx;
    Arith *arith = schedule_facts(caching->schedule, caching->top);
    IrList whole = whole_box(ctx, caching->buffer);
    for (int i = 0; i < box.count; i++)
        if (!schedule_covers(ctx, arith, ir_as_range(box.items[i]), ir_as_range(whole.items[i])))
            return false;
    return true;
}

const char *schedule_cache_write(Schedule *schedule, const char *block, const IrBuffer *buffer,
                                 const char *scope, IrList readers) {
    IrContext *ctx = schedule->ctx;
    Caching caching = {.schedule = schedule, .buffer = buffer};
    IrAccesses accesses;
    if (!begin_caching(&caching, block, scope, true) ||
        !schedule_need_accesses(schedule, caching.top, &accesses))
        return NULL;
    const IrAccess *write = first_write(&caching, &accesses);
    IrList box;
    const IrNode *condition;
    if (!write || !find_written(&caching, write, &box, &condition) ||
        (readers.count && (condition || !is_whole(&caching, box)))) {
        schedule_refuse(schedule, "'%s' does not write %s of '%s' before it reads from it", block,
                        readers.count ? "all" : "a whole box", buffer->name);
        return NULL;
    }
    const char *name = schedule_fresh_name(schedule, caching.cache->name);
    doubt_reach(&caching, "cache_write");
    finish_caching(&caching, NULL, copy_stage(ctx, name, buffer, caching.cache, box, condition));
    return share_cache(&caching, name, readers) ? name : NULL;
}

/* Moves the loops of the copy, which has just been put into a loop of another block, into it. */
static const char *enclose_loops(Schedule *schedule, const char *copy) {
    IrContext *ctx = schedule->ctx;
    ScheduleNest nest;
    if (!schedule_find_nest(schedule, copy, &nest))
        return NULL;
    IrRewriter to_loops = {.ctx = ctx};
    IR_EACH (IrAxis, axis, nest.block->axes)
        ir_replace(&to_loops, &axis->var->node,
                   ir_cast(ctx, ir_dtype(&axis->var->node), axis->value));
    const IrNode *body =
        ir_if(ctx, nest.block->predicate, ir_rewrite(&to_loops, nest.block->body), NULL);
    IrBlock whole = {.name = copy, .body = schedule_wrap(ctx, nest.loops, body)};
    schedule_replace(schedule, nest.top, ir_new_block(ctx, nest.block->node.span, whole));
    return copy;
}

const char *schedule_read_at(Schedule *schedule, const IrVar *loop, const char *block,
                             const IrBuffer *buffer, const char *scope) {
    const char *copy = cache_for_readers(schedule, block, buffer, scope, IR_EMPTY);
    return copy && schedule_compute_at(schedule, copy, loop, SCHEDULE_USUAL_PLACEMENT)
               ? enclose_loops(schedule, copy)
               : NULL;
}

const char *schedule_write_at(Schedule *schedule, const IrVar *loop, const char *block,
                              const IrBuffer *buffer, const char *scope) {
    const char *copy = schedule_cache_write(schedule, block, buffer, scope, IR_EMPTY);
    return copy && schedule_reverse_compute_at(schedule, copy, loop, SCHEDULE_USUAL_PLACEMENT)
               ? enclose_loops(schedule, copy)
               : NULL;
}
