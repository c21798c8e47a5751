#include "passes/schedule/sample.h"

#include <inttypes.h>

#include "ir/attribute.h"
#include "ir/print.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/nest.h"

enum { USUAL_LAST_FACTOR = 16, MOST_FACTORS = 64 };

const IrNode *schedule_sample_categorical(Schedule *schedule, IrList candidates, int64_t decision) {
    if (decision >= 0 && decision < candidates.count)
        return candidates.items[decision];
    schedule_refuse(schedule, "the decision is a position among the %d candidates, from 0",
                    candidates.count);
    return NULL;
}

static IrList usual_factors(IrContext *ctx, const IrNode *extent, int64_t count, int64_t last) {
    int64_t known = ir_int_or(extent, 0);
    if (known > 0 && last > known)
        last = known;
    while (known % last)
        last--;
    IrVector factors = {0};
    for (int64_t i = 0; i < count; i++)
        ir_push(ctx, &factors,
                ir_int64(ctx, i == 0           ? known / (count > 1 ? last : 1)
                              : i == count - 1 ? last
                                               : 1));
    return ir_finish(factors);
}

/* Whether the factors after the first are positive, and all together make a literal `extent`. */
static bool is_perfect(IrList factors, const IrNode *extent) {
    int64_t rest = ir_int_or(extent, 0);
    IR_EACH (IrNode, factor, ir_list_slice(factors, 1, factors.count)) {
        int64_t value = ir_int_or(factor, 0);
        if (value < 1 || rest % value)
            return false;
        rest /= value;
    }
    return !ir_as_int(extent) || ir_is_int(factors.items[0], rest);
}

const IrNode *schedule_sample_perfect_tile(Schedule *schedule, const IrVar *loop, int64_t count,
                                           int64_t largest_last, IrList decision) {
    IrContext *ctx = schedule->ctx;
    const IrFor *found = schedule_need_loop(schedule, loop);
    if (!found)
        return NULL;
    if (count < 1 || count > MOST_FACTORS) {
        schedule_refuse(schedule, "n must be from 1 to %d", MOST_FACTORS);
        return NULL;
    }
    if (!decision.count)
        decision = usual_factors(ctx, found->extent, count,
                                 largest_last > 0 ? largest_last : USUAL_LAST_FACTOR);
    if (decision.count != count || !is_perfect(decision, found->extent)) {
        schedule_refuse(schedule, "the decision must be %" PRId64 " factors whose product is %s",
                        count, ir_show(ctx, found->extent));
        return NULL;
    }
    if (count > 1 && largest_last > 0 && ir_int_or(ir_list_last(decision), 0) > largest_last) {
        schedule_refuse(schedule, "the last factor is larger than max_innermost_factor");
        return NULL;
    }
    return ir_array(ctx, ir_as_int(found->extent) ? decision
                                                  : ir_list_with(ctx, decision, 0, ir_none(ctx)));
}

static bool reads_from(IrContext *ctx, const IrBlock *reader, const IrBlock *writer) {
    IR_EACH (IrStore, store, ir_collect(ctx, writer->body, IR_STORE))
        IR_EACH (IrLoad, load, ir_collect(ctx, reader->body, IR_LOAD))
            if (load->buffer->data == store->buffer->data)
                return true;
    return false;
}

const IrNode *schedule_sample_compute_location(Schedule *schedule, const char *block,
                                               int64_t decision) {
    const IrBlock *writer = schedule_need_block(schedule, block);
    if (!writer)
        return NULL;
    IrList blocks = schedule_blocks(schedule);
    IR_EACH (IrBlock, reader,
             ir_list_slice(blocks, ir_list_find(blocks, &writer->node) + 1, blocks.count))
        if (reads_from(schedule->ctx, reader, writer))
            return schedule_sample_categorical(schedule, schedule_loops(schedule, reader->name),
                                               decision);
    schedule_refuse(schedule, "no later block reads what '%s' writes", block);
    return NULL;
}
