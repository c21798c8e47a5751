/* Steps that remove a temporary, by merging the block that writes it with those that read it.
 *     T[i] = A[i] * 2;  B[i] = T[i] + 1    =>    B[i] = A[i] * 2 + 1
 * compute_inline keeps the readers' loops, and reverse_compute_inline the writer's. */
#include "passes/schedule/primitives.h"

#include "ir/attribute.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/index_map.h"
#include "passes/schedule/nest.h"

static const IrStore *need_map(Schedule *schedule, const ScheduleNest *nest) {
    const IrBlock *block = nest->block;
    bool is_map = !block->init;
    IR_EACH (IrAxis, axis, block->axes)
        is_map &= axis->axis_kind == IR_AXIS_SPATIAL;
    if (is_map)
        return schedule_need_store(schedule, block);
    schedule_refuse(schedule, "'%s' has an init or an axis that is not spatial", block->name);
    return NULL;
}

/* Checks that `map`, from the block's axes to an element of `buffer`, has an inverse, and finds
 * the box of those elements. */
static bool check_indices(Schedule *schedule, Arith *arith, const IrBlock *block, IndexMap map,
                          const IrBuffer *buffer, IrList *image) {
    IrList values;
    return (index_map_image(schedule->ctx, arith, map, image) &&
            index_map_invert(schedule->ctx, arith, map, map.indices, &values)) ||
           schedule_refuse(schedule, "'%s' does not index a box of '%s' by its axes, once each",
                           block->name, buffer->name);
}

/* Makes `rewriter` give the axes the values at which the map's indices are `point`. */
static void bind_axes(IrRewriter *rewriter, Arith *arith, IndexMap map, IrList point) {
    IrContext *ctx = rewriter->ctx;
    IrList values = IR_EMPTY;
    index_map_invert(ctx, arith, map, point, &values);
    for (int i = 0; i < values.count; i++) {
        const IrNode *var = map.vars.items[i];
        int dimension = ir_list_find(map.indices, var);
        const IrNode *value =
            dimension >= 0
                ? point.items[dimension]
                : schedule_narrow(ctx, ir_dtype(var), arith_simplify(arith, values.items[i]));
        ir_replace(rewriter, var, ir_cast(ctx, ir_dtype(var), value));
    }
}

typedef struct {
    const IrStore *store;
    IndexMap map;
    Arith *arith;
    bool met_vector;
} Inliner;

static const IrNode *inline_load(IrRewriter *rewriter, const IrNode *node) {
    Inliner *inliner = rewriter->state;
    const IrLoad *load = ir_as_load(ir_rewrite_children(rewriter, node));
    if (load->buffer != inliner->store->buffer)
        return &load->node;
    if (load->mask || !dtype_equal(ir_dtype(node), load->buffer->dtype)) {
        inliner->met_vector = true;
        return node;
    }
    /* Chains of reshapes and transposes compose into indices that mostly cancel. */
    IrRewriter instance = {
        .ctx = rewriter->ctx, .state = inliner->arith, .on = {[IR_LOAD] = schedule_tidy_access}};
    bind_axes(&instance, inliner->arith, inliner->map, load->indices);
    return ir_rewrite(&instance, inliner->store->value);
}

static const IrNode *inline_in_scope(IrRewriter *rewriter, const IrNode *node) {
    Inliner *inliner = rewriter->state;
    if (!ir_contains(rewriter->ctx, node, &inliner->store->buffer->node))
        return node;
    int mark = arith_mark(inliner->arith);
    arith_enter(inliner->arith, node);
    node = ir_rewrite_children(rewriter, node);
    arith_restore(inliner->arith, mark);
    return node;
}

/* Returns the siblings after the nest, up to the last that reads `buffer`. */
static IrList find_readers(IrContext *ctx, const ScheduleNest *nest, const IrBuffer *buffer) {
    int end = nest->siblings.count;
    while (end > nest->position + 1 &&
           !ir_contains(ctx, nest->siblings.items[end - 1], &buffer->node))
        end--;
    return ir_list_slice(nest->siblings, nest->position + 1, end);
}

static bool check_inlinable(Schedule *schedule, const ScheduleNest *nest, const IrBuffer *buffer,
                            IrList readers) {
    IrContext *ctx = schedule->ctx;
    const char *name = nest->block->name;
    IrFootprint during = ir_footprint_of_list(ctx, readers);
    IrFootprint outside =
        ir_footprint_except(ctx, schedule->function->body, ir_list_append(ctx, readers, nest->top));
    if (!schedule_check_temporary(schedule, nest, buffer, &outside) ||
        !schedule_check_temporary(schedule, nest, buffer, &during))
        return false;
    if (ir_touches(&outside, buffer->data) || map_has(&nest->footprint.reads, buffer->data))
        return schedule_refuse(schedule, "'%s' is read elsewhere than after '%s'", buffer->name,
                               name);
    const IrVar *changed = ir_common_memory(&nest->footprint.reads, &during.writes);
    if (changed || during.has_effect)
        return schedule_refuse(schedule, "%s may change between '%s' and its readers",
                               changed ? changed->name : "memory", name);
    return true;
}

bool schedule_compute_inline(Schedule *schedule, const char *block) {
    IrContext *ctx = schedule->ctx;
    ScheduleNest nest;
    const IrStore *store =
        schedule_find_nest(schedule, block, &nest) ? need_map(schedule, &nest) : NULL;
    if (!store)
        return false;
    IrList readers = find_readers(ctx, &nest, store->buffer);
    Arith *arith = schedule_facts(schedule, nest.top);
    IrSweep sweep;
    if (!check_inlinable(schedule, &nest, store->buffer, readers) ||
        !schedule_sweep_nest(schedule, arith, &nest, &sweep))
        return false;
    Inliner inliner = {
        store, {ir_axis_vars(ctx, nest.block->axes), sweep.box, store->indices}, arith};
    IrList image;
    if (!check_indices(schedule, arith, nest.block, inliner.map, store->buffer, &image))
        return false;
    IrRewriter rewriter = {
        .ctx = ctx,
        .state = &inliner,
        .on = {[IR_LOAD] = inline_load, [IR_FOR] = inline_in_scope, [IR_BLOCK] = inline_in_scope}};
    IrList inlined = ir_rewrite_list(&rewriter, readers);
    if (inliner.met_vector)
        return schedule_refuse(schedule, "'%s' is read in vectors", store->buffer->name);
    schedule_edit(schedule, ir_list_append(ctx, readers, nest.top),
                  ir_list_append(ctx, inlined, ir_nothing(ctx)),
                  IR_LIST(ctx, &store->buffer->node));
    return true;
}

/* The store that a consumer is merged into. */
typedef struct {
    int position; /* Of the sibling that holds it. */
    const IrStore *store;
    const IrLoad *load; /* The consumer's one way of reading the temporary. */
} Producer;

/* Finds the last store before the consumer whose buffer it reads. */
static bool find_producer(Schedule *schedule, const ScheduleNest *nest, const IrStore *consumer,
                          Producer *out) {
    IrContext *ctx = schedule->ctx;
    *out = (Producer){.position = nest->position};
    while (!out->store && --out->position >= 0)
        IR_EACH (IrStore, store, ir_collect(ctx, nest->siblings.items[out->position], IR_STORE))
            if (map_has(&nest->footprint.reads, store->buffer->data))
                out->store = store;
    if (!out->store)
        return schedule_refuse(schedule, "'%s' has no producer beside it", nest->block->name);
    const IrBuffer *buffer = out->store->buffer;
    int count = 0;
    IR_EACH (IrLoad, load, ir_collect(ctx, &consumer->node, IR_LOAD))
        if (load->buffer == buffer) {
            out->load = load;
            count++;
        }
    return (count == 1 && !out->load->mask && !out->store->mask) ||
           schedule_refuse(schedule, "'%s' does not read exactly one element of '%s'",
                           nest->block->name, buffer->name);
}

static bool check_mergeable(Schedule *schedule, const ScheduleNest *nest, Producer producer) {
    IrContext *ctx = schedule->ctx;
    const IrBuffer *buffer = producer.store->buffer;
    IrFootprint outside = ir_footprint_except(ctx, schedule->function->body,
                                              IR_LIST(ctx, &producer.store->node, nest->top));
    IrFootprint stored = ir_footprint(ctx, &producer.store->node);
    if (ir_touches(&outside, buffer->data) || map_has(&stored.reads, buffer->data) ||
        map_has(&nest->footprint.writes, buffer->data))
        return schedule_refuse(schedule, "'%s' does not pass from a single store to '%s' alone",
                               buffer->name, nest->block->name);
    IrFootprint passed =
        ir_footprint_of_list(ctx, ir_list_slice(nest->siblings, producer.position, nest->position));
    map_put(ctx->arena, &passed.writes, buffer->data, NULL);
    return schedule_check_temporary(schedule, nest, buffer, &outside) &&
           schedule_check_passing(schedule, nest, &passed);
}

/* Checks that the producer writes, once, each element that the consumer reads. Adds to `guard` what
 * leaves out the others. */
static bool check_coverage(Schedule *schedule, Arith *arith, const ScheduleNest *nest, IrList image,
                           Producer producer, const IrNode **guard) {
    IrContext *ctx = schedule->ctx;
    const IrBuffer *buffer = producer.store->buffer;
    IrAccesses accesses;
    if (!schedule_need_accesses(schedule, nest->siblings.items[producer.position], &accesses))
        return false;
    const IrAccess *write = accesses.items;
    while (write->buffer != buffer)
        write++;
    IrSweep written;
    bool covers = write->is_certain &&
                  ir_sweep(ctx, arith, write->loops, write->indices, write->conditions, &written) &&
                  written.used == ir_first_loops(write->loops.count) && !written.other.count &&
                  !written.fixed.count &&
                  dtype_equal(ir_dtype(producer.store->value), buffer->dtype);
    for (int i = 0; covers && i < write->indices.count; i++) {
        const IrRange *have = ir_as_range(written.box.items[i]);
        const IrRange *need = ir_as_range(image.items[i]);
        covers = schedule_covers(ctx, arith, have, need);
        if (!schedule_covers(ctx, arith, need, have))
            *guard = schedule_clamp(ctx, schedule_facts(schedule, &producer.store->node), *guard,
                                    producer.store->indices.items[i], need);
    }
    return covers || schedule_refuse(schedule,
                                     "the elements of '%s' that '%s' reads are not known "
                                     "to be written once each",
                                     buffer->name, nest->block->name);
}

bool schedule_reverse_compute_inline(Schedule *schedule, const char *block) {
    IrContext *ctx = schedule->ctx;
    ScheduleNest nest;
    const IrStore *store =
        schedule_find_nest(schedule, block, &nest) ? need_map(schedule, &nest) : NULL;
    Producer producer;
    if (!store || !find_producer(schedule, &nest, store, &producer) ||
        !check_mergeable(schedule, &nest, producer))
        return false;
    const IrBuffer *buffer = producer.store->buffer;
    Arith *arith = schedule_facts(schedule, nest.top);
    IrSweep sweep;
    if (!schedule_sweep_nest(schedule, arith, &nest, &sweep))
        return false;
    IndexMap map = {ir_axis_vars(ctx, nest.block->axes), sweep.box, producer.load->indices};
    IrList image;
    /* A consumer that cuts padding off a tiled buffer ends within a tile. */
    if (!index_map_image(ctx, arith, map, &image))
        map = index_map_on_whole_tiles(ctx, arith, map);
    if (!check_indices(schedule, arith, nest.block, map, buffer, &image))
        return false;
    const IrNode *guard = schedule_conjunction(ctx, sweep.fixed);
    if (!check_coverage(schedule, arith, &nest, image, producer, &guard))
        return false;
    IrRewriter merger = {.ctx = ctx};
    Arith *inside = schedule_facts(schedule, &producer.store->node);
    if (guard)
        arith_assume(inside, guard);
    bind_axes(&merger, inside, map, producer.store->indices);
    for (int i = 0; i < map.vars.count; i++)
        if (map.domain.items[i] != sweep.box.items[i])
            guard = schedule_clamp(ctx, inside, guard, ir_rewrite(&merger, map.vars.items[i]),
                                   ir_as_range(sweep.box.items[i]));
    ir_replace(&merger, &producer.load->node, producer.store->value);
    const IrNode *merged = ir_if(ctx, guard, ir_rewrite(&merger, &store->node), NULL);
    schedule_edit(schedule, IR_LIST(ctx, &producer.store->node, nest.top),
                  IR_LIST(ctx, merged, ir_nothing(ctx)), IR_LIST(ctx, &buffer->node));
    return true;
}
