/* Replaces a tile's loops with the implementation of an intrinsic whose description they match:
 *     for i, j: C[y + i, x + j] = 0    =>    C_1 = T.match_buffer(C[y:y + 16, x:x + 16], ...)
 *                                            T.tvm_fill_fragment(C_1.data, ...)
 * That the implementation does what its description says is taken on trust.
 *
 * No analysis sees through a call, so one would stop later steps on the blocks around it. An
 * implementation with no loops or blocks for those steps to name therefore waits: the tile keeps
 * its loops, and only names its intrinsic until the schedule ends. */
#include "passes/schedule/primitives.h"

#include "ir/analysis/digit.h"
#include "ir/attribute.h"
#include "ir/graph.h"
#include "ir/intrinsics/gpu.h"
#include "ir/print.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/nest.h"
#include "passes/schedule/wmma.h"

#define WAITING_KEY "irc.waiting_intrinsic"

/* Loops around one store, which is written in their variables. Loops that run once are left out. */
typedef struct {
    IrList loops;
    const IrStore *store;
} Tile;

typedef struct {
    Schedule *schedule;
    const IrPrimFunc *description, *implementation;
    IrSpace space; /* The variables of the tile's loops vary. */
    Map regions;   /* From a buffer of the description to the IrRegion that it stands for. */
} Matching;

static bool read_tile(IrContext *ctx, const IrNode *node, Tile *out) {
    IrRewriter resolver = {.ctx = ctx};
    *out = (Tile){0};
    while (!ir_as_store(node)) {
        const IrFor *loop = ir_as_for(node);
        const IrBlock *block = ir_as_block(node);
        if (loop ? loop->thread || !ir_is_int(loop->min, 0) || !ir_as_int(loop->extent)
                 : !block || block->predicate || block->init || block->allocations.count ||
                       block->matches.count)
            return false;
        if (loop && ir_is_int(loop->extent, 1))
            ir_replace(&resolver, &loop->var->node, loop->min);
        else if (loop)
            out->loops = ir_list_append(ctx, out->loops, node);
        IR_EACH (IrAxis, axis, block ? block->axes : IR_EMPTY)
            ir_replace(
                &resolver, &axis->var->node,
                ir_cast(ctx, ir_dtype(&axis->var->node), ir_rewrite(&resolver, axis->value)));
        node = loop ? loop->body : block->body;
    }
    out->store = ir_as_store(ir_rewrite(&resolver, node));
    return !out->store->mask;
}

static bool have_same_parameters(const IrPrimFunc *a, const IrPrimFunc *b) {
    bool is_same = a->parameters.count == b->parameters.count;
    for (int i = 0; is_same && i < a->parameters.count; i++) {
        const IrBuffer *left = ir_as_buffer(a->parameters.items[i]),
                       *right = ir_as_buffer(b->parameters.items[i]);
        is_same = left && right && dtype_equal(left->dtype, right->dtype) &&
                  left->scope == right->scope && left->shape.count == right->shape.count;
        for (int j = 0; is_same && j < left->shape.count; j++)
            is_same = ir_int_or(left->shape.items[j], -1) == ir_int_or(right->shape.items[j], -2);
    }
    return is_same;
}

static const IrPrimFunc *find_part(IrContext *ctx, const IrModule *module, const char *name,
                                   const char *suffix) {
    const char *whole = arena_format(ctx->arena, "%s_%s", name, suffix);
    return module ? ir_as_prim_func(ir_find_function(ctx, module, whole)) : NULL;
}

static bool find_intrinsic(Matching *matching, const char *name) {
    Schedule *schedule = matching->schedule;
    IrContext *ctx = schedule->ctx;
    const IrModule *module = find_part(ctx, schedule->module, name, "desc")
                                 ? schedule->module
                                 : schedule_wmma_intrinsic(ctx, name);
    matching->description = find_part(ctx, module, name, "desc");
    matching->implementation = find_part(ctx, module, name, "impl");
    if (!matching->description || !matching->implementation)
        return schedule_refuse(schedule,
                               "'%s' is not built in, and the module lacks the PrimFuncs %s_desc "
                               "and %s_impl",
                               name, name, name);
    if (!have_same_parameters(matching->description, matching->implementation) ||
        ir_contains_kind(ctx, matching->implementation->body, IR_JUMP))
        return schedule_refuse(schedule,
                               "%s_desc and %s_impl must take the same buffers, of constant "
                               "shapes, and not jump",
                               name, name);
    return true;
}

/* Finds the region in which `pattern`, an element of the description, is `element`. */
static bool match_element(Matching *matching, const IrLoad *pattern, const IrLoad *element) {
    IrContext *ctx = matching->schedule->ctx;
    const IrBuffer *buffer = pattern->buffer;
    if (!dtype_equal(buffer->dtype, element->buffer->dtype) ||
        buffer->scope != element->buffer->scope)
        return schedule_refuse(
            matching->schedule, "'%s' is %s in %s memory, and not %s in %s", element->buffer->name,
            dtype_name(ctx->arena, element->buffer->dtype), element->buffer->scope,
            dtype_name(ctx->arena, buffer->dtype), buffer->scope);
    int dropped = element->indices.count - pattern->indices.count;
    bool fits = dropped >= 0;
    IrVector ranges = {0};
    for (int i = 0; fits && i < element->indices.count; i++) {
        const IrNode *index = element->indices.items[i];
        const IrNode *own = i < dropped ? ir_int64(ctx, 0) : pattern->indices.items[i - dropped];
        if (!(fits = ir_is_known_index(index) && ir_is_known_index(own)))
            break;
        const IrNode *min = ir_index_math(&matching->space, IR_SUB, index, own);
        fits = !ir_varies(&matching->space, min);
        min = schedule_narrow(ctx, ir_dtype(index), min);
        int64_t extent = i < dropped ? 1 : ir_int_or(buffer->shape.items[i - dropped], 0);
        ir_push(ctx, &ranges, &ir_range(ctx, min, ir_int(ctx, ir_dtype(min), extent))->node);
    }
    const IrNode *region =
        fits ? ir_new_region(ctx, IR_NO_SPAN,
                             (IrRegion){.buffer = element->buffer, .ranges = ir_finish(ranges)})
             : NULL;
    if (!region ||
        (map_has(&matching->regions, buffer) && map_get(&matching->regions, buffer) != region))
        return schedule_refuse(matching->schedule, "%s does not run as the intrinsic's %s does",
                               ir_show(ctx, &element->node), ir_show(ctx, &pattern->node));
    map_put(ctx->arena, &matching->regions, buffer, region);
    return true;
}

static IrList tile_extents(IrContext *ctx, Tile tile) {
    IrVector extents = {0};
    IR_EACH (IrFor, loop, tile.loops)
        ir_push(ctx, &extents, ir_cast(ctx, DTYPE_INT64, loop->extent));
    return ir_finish(extents);
}

/* The element that is written and the value, as one node. */
static const IrNode *assignment(IrContext *ctx, const IrStore *store) {
    return ir_array(ctx, IR_LIST(ctx, ir_load(ctx, store->buffer, store->indices), store->value));
}

static bool match_tile(Matching *matching, const IrBlock *block) {
    Schedule *schedule = matching->schedule;
    IrContext *ctx = schedule->ctx;
    Tile tile, pattern;
    if (!read_tile(ctx, matching->description->body, &pattern))
        return schedule_refuse(schedule, "%s is not constant loops around one store",
                               matching->description->name);
    if (block->matches.count || !read_tile(ctx, block->body, &tile))
        return schedule_refuse(schedule, "'%s' is not constant loops around one store",
                               block->name);
    if (!ir_list_same(tile_extents(ctx, tile), tile_extents(ctx, pattern)))
        return schedule_refuse(schedule, "the loops have the extents %s, and the intrinsic's %s",
                               ir_show_list(ctx, tile_extents(ctx, tile)),
                               ir_show_list(ctx, tile_extents(ctx, pattern)));
    IR_EACH (IrFor, loop, tile.loops) {
        map_add(ctx->arena, &matching->space.varying, loop->var);
        arith_enter(matching->space.arith, &loop->node);
    }
    const IrNode *actual = assignment(ctx, tile.store);
    const IrNode *wanted =
        ir_substitute_all(ctx, assignment(ctx, pattern.store), ir_loop_vars(ctx, pattern.loops),
                          ir_loop_vars(ctx, tile.loops));
    IrList elements = ir_collect(ctx, actual, IR_LOAD), patterns = ir_collect(ctx, wanted, IR_LOAD);
    bool is_alike = elements.count == patterns.count;
    for (int i = 0; is_alike && i < elements.count; i++)
        if (!match_element(matching, ir_as_load(patterns.items[i]), ir_as_load(elements.items[i])))
            return false;
    if (!is_alike || ir_substitute_all(ctx, wanted, patterns, elements) != actual)
        return schedule_refuse(schedule, "the tile computes %s, and the intrinsic %s",
                               ir_show(ctx, tile.store->value), ir_show(ctx, pattern.store->value));
    VECTOR_EACH (MapEntry, entry, matching->regions)
        if (entry->key != pattern.store->buffer &&
            ir_as_region(entry->value)->buffer->data == tile.store->buffer->data)
            return schedule_refuse(schedule, "'%s' would be two of the intrinsic's buffers",
                                   tile.store->buffer->name);
    return true;
}

static bool is_multiple(Matching *matching, const IrNode *value, int64_t factor) {
    IrContext *ctx = matching->schedule->ctx;
    return factor <= 1 || ir_exact_quotient(&matching->space, value, ir_int64(ctx, factor));
}

/* Checks what `view` assumes of the strides and the offset of `region`. */
static bool check_layout(Matching *matching, const IrBuffer *view, const IrRegion *region) {
    IrContext *ctx = matching->schedule->ctx;
    const IrBuffer *buffer = region->buffer;
    IrVector origin = {0};
    IR_EACH (IrRange, range, region->ranges)
        ir_push(ctx, &origin, range->min);
    bool fits = !buffer->strides.count &&
                is_multiple(matching, ir_buffer_offset(ctx, buffer, ir_finish(origin)),
                            view->offset_factor);
    for (int i = 0; fits && i < view->shape.count; i++) {
        int dimension = buffer->shape.count - view->shape.count + i;
        const IrNode *stride =
            ir_product(ctx, ir_list_slice(buffer->shape, dimension + 1, buffer->shape.count));
        const IrNode *assumed =
            view->strides.count
                ? view->strides.items[i]
                : ir_product(ctx, ir_list_slice(view->shape, i + 1, view->shape.count));
        fits = ir_as_var(assumed) || arith_prove_equal(matching->space.arith, stride, assumed);
        /* Fragments lie on a grid. */
        if (ir_is_fragment(view))
            fits &= is_multiple(matching, origin.items[dimension], SCHEDULE_WMMA_SIZE) &&
                    is_multiple(matching, buffer->shape.items[dimension], SCHEDULE_WMMA_SIZE);
    }
    return fits || schedule_refuse(matching->schedule,
                                   "the tile of '%s' may lack the strides or the alignment that "
                                   "the intrinsic assumes of '%s'",
                                   buffer->name, view->name);
}

/* A copy of the implementation, whose symbolic strides and offsets are its own too. */
static const IrPrimFunc *instantiate(IrContext *ctx, const IrPrimFunc *function) {
    IrRewriter rewriter = {.ctx = ctx, .renews_definitions = true};
    IR_EACH (IrNode, symbol, ir_free_variables(ctx, &function->node))
        if (ir_as_var(symbol))
            ir_replace(&rewriter, symbol, &ir_var(ctx, ir_name(symbol), symbol->type)->node);
    return ir_as_prim_func(ir_rewrite(&rewriter, &function->node));
}

static bool implement(Matching *matching, const IrBlock *block) {
    Schedule *schedule = matching->schedule;
    IrContext *ctx = schedule->ctx;
    const IrPrimFunc *instance = instantiate(ctx, matching->implementation);
    IrBlock result = *block;
    result.attributes = ir_with_attribute(ctx, block->attributes, WAITING_KEY, NULL);
    for (int i = 0; i < instance->parameters.count; i++) {
        IrBuffer view = *ir_as_buffer(instance->parameters.items[i]);
        const IrRegion *region =
            map_get(&matching->regions, matching->description->parameters.items[i]);
        if (!region)
            return schedule_refuse(schedule, "%s does not use '%s'", matching->description->name,
                                   view.name);
        if (!check_layout(matching, &view, region))
            return false;
        IrMatch match = {.source = region, .buffer = ir_as_buffer(instance->parameters.items[i])};
        result.matches = ir_list_append(ctx, result.matches, ir_new_match(ctx, ctx->span, match));
    }
    result.body = instance->body;
    result.has_regions = false;
    result.reads = result.writes = IR_EMPTY;
    /* The block within goes, but its annotations still hold. */
    IR_EACH (IrBlock, inner, ir_collect(ctx, block->body, IR_BLOCK))
        IR_EACH (IrEntry, entry, inner->attributes)
            result.attributes = ir_with_attribute(ctx, result.attributes, entry->key, entry->value);
    schedule_replace(schedule, &block->node, ir_commit(ctx, &result.node));
    schedule->function = schedule_create(ctx, schedule->function).function;
    return true;
}

static bool tensorize_block(Matching *matching, const char *name) {
    Schedule *schedule = matching->schedule;
    const IrBlock *block = schedule_need_block(schedule, name);
    if (!block)
        return false;
    IrAccesses accesses;
    matching->space = (IrSpace){schedule->ctx, schedule_facts(schedule, block->body), {0}};
    return match_tile(matching, block) &&
           schedule_need_accesses(schedule, &block->node, &accesses) && implement(matching, block);
}

static bool can_wait(IrContext *ctx, const IrPrimFunc *implementation) {
    return !ir_contains_kind(ctx, implementation->body, IR_FOR) &&
           !ir_contains_kind(ctx, implementation->body, IR_BLOCK);
}

static bool is_waiting(const IrNode *statement) {
    return ir_as_block(statement) && ir_attribute(ir_as_block(statement)->attributes, WAITING_KEY);
}

/* schedule_apply_step then checks that the tile matches, as it does after every later step. */
static bool make_wait(Schedule *schedule, const char *name, const char *intrinsic) {
    IrContext *ctx = schedule->ctx;
    const IrBlock *block = schedule_need_block(schedule, name);
    if (!block)
        return false;
    IrBlock draft = *block;
    draft.attributes =
        ir_with_attribute(ctx, block->attributes, WAITING_KEY, ir_string(ctx, intrinsic));
    schedule_replace(schedule, &block->node, ir_commit(ctx, &draft.node));
    return true;
}

bool schedule_tensorize(Schedule *schedule, const IrNode *target, const char *intrinsic) {
    Matching matching = {.schedule = schedule};
    if (!find_intrinsic(&matching, intrinsic))
        return false;
    const char *name = ir_as_var(target) ? schedule_blockize(schedule, ir_as_var(target))
                                         : ir_as_string(target)->text;
    const IrBlock *block = name ? schedule_need_block(schedule, name) : NULL;
    if (!block)
        return false;
    IR_EACH (IrNode, statement,
             ir_list_concat(schedule->ctx, schedule_path(schedule, &block->node),
                            ir_collect(schedule->ctx, block->body, IR_BLOCK)))
        if (is_waiting(statement))
            return schedule_refuse(schedule, "'%s' already has an intrinsic", ir_name(statement));
    return can_wait(schedule->ctx, matching.implementation) ? make_wait(schedule, name, intrinsic)
                                                            : tensorize_block(&matching, name);
}

bool schedule_implement_intrinsics(Schedule *schedule) {
    IR_EACH (IrBlock, block, schedule_blocks(schedule)) {
        const IrString *intrinsic = ir_as_string(ir_attribute(block->attributes, WAITING_KEY));
        Matching matching = {.schedule = schedule};
        if (intrinsic && !(find_intrinsic(&matching, intrinsic->text) &&
                           tensorize_block(&matching, block->name)))
            return false;
    }
    return true;
}

bool schedule_check_intrinsics(Schedule *schedule) {
    Schedule trial = *schedule;
    return schedule_implement_intrinsics(&trial) || schedule_refuse(schedule, "%s", trial.refusal);
}
