/* Replaces a costly function from one byte to another by a table, as between the quantisations
 * around an activation: out[i] = quantize(sigmoid(dequantize(x[i])))
 *     =>    table[level] = quantize(sigmoid(dequantize(level))); out[i] = table[x[i]]
 * The table has the same formula, so the results keep their bits. */
#include "ir/traversal/walk.h"
#include "passes/plan/cost/cost.h"
#include "passes/plan/steps.h"

enum { LEVELS = 256, FEWEST_USES = 8 * LEVELS };
/* In operations. Without wide vectors to hold the table, each lane loads its own entry. */
enum { COST_IN_REGISTERS = 12, COST_IN_MEMORY = 28 };

typedef struct {
    const Scheduler *scheduler;
    const Pipeline *pipeline;
    const Stage *stage;
    const IrNode *function, *argument;
} Search;

static bool is_byte(const IrNode *node) {
    return ir_is_scalar(node) && dtype_is_integer(ir_dtype(node)) && ir_dtype(node).bits == 8;
}

static bool is_written(const Pipeline *pipeline, const IrBuffer *buffer) {
    VECTOR_EACH (const Stage, stage, pipeline->stages)
        if (stage->output == buffer)
            return true;
    return false;
}

/* Whether `formula` has one value for the whole stage, and can be computed before all the others.
 */
static bool is_uniform(const Search *search, const IrNode *formula) {
    IrContext *ctx = search->scheduler->ctx;
    const Stage *stage = search->stage;
    IR_EACH (IrLoad, load, ir_collect(ctx, formula, IR_LOAD))
        if (size_estimate(ctx, load->buffer->shape) != 1 ||
            !ir_is_pure(ir_buffer_offset(ctx, load->buffer, load->indices)) ||
            is_written(search->pipeline, load->buffer))
            return false;
    return !axes_appear_in(ctx, formula, stage->spatial) &&
           !(stage->total && ir_contains(ctx, formula, stage->total));
}

/* Keeps the innermost byte that `search->function` is a function of. */
static IrWalkStep visit_argument(const IrNode *node, void *state) {
    Search *search = state;
    IrContext *ctx = search->scheduler->ctx;
    if (!is_byte(node) || node == search->function || is_uniform(search, node))
        return ir_as_load(node) ? IR_WALK_SKIP : IR_WALK_ENTER;
    const IrNode *level = IR_NODE(ir_var(ctx, "level", node->type));
    if (is_uniform(search, ir_substitute(ctx, search->function, node, level)))
        search->argument = node;
    return ir_as_load(node) ? IR_WALK_SKIP : IR_WALK_ENTER;
}

static IrWalkStep visit_function(const IrNode *node, void *state) {
    Search *search = state;
    IrContext *ctx = search->scheduler->ctx;
    if (ir_as_load(node) || (ir_as_select(node) && ir_as_select(node)->is_lazy))
        return IR_WALK_SKIP;
    if (!is_byte(node))
        return IR_WALK_ENTER;
    search->function = node;
    search->argument = NULL;
    ir_walk(ctx, node, visit_argument, search);
    if (!search->argument)
        return IR_WALK_ENTER;
    const IrNode *alone = ir_substitute(ctx, node, search->argument,
                                        IR_NODE(ir_var(ctx, "level", search->argument->type)));
    double lookup =
        target_permutes_tables(search->scheduler->target) ? COST_IN_REGISTERS : COST_IN_MEMORY;
    return cost_of_formula(ctx, alone) > 2 * lookup ? IR_WALK_STOP : IR_WALK_ENTER;
}

/* Makes the stage read a table, and returns the stage that fills that. Returns false if none pays.
 */
static bool use_table(Scheduler *scheduler, const Pipeline *pipeline, Stage *stage, Stage *table) {
    IrContext *ctx = scheduler->ctx;
    const IrNode **formula = stage->init ? &stage->finish : &stage->value;
    Search search = {scheduler, pipeline, stage};
    if (size_estimate(ctx, stage->spatial) < FEWEST_USES ||
        ir_walk(ctx, *formula, visit_function, &search) ||
        !plan_choose_flag(scheduler, stage, "choose_algorithm.table", true))
        return false;
    const IrAxis *level = axis_fixed(scheduler->arith, "level", LEVELS);
    const IrNode *byte = ir_cast(ctx, ir_dtype(search.argument), axis_var(level)),
                 *index = ir_cast(ctx, DTYPE_INT64, ir_cast(ctx, DTYPE_UINT8, search.argument));
    *table = stage_of(ctx, "table", ir_substitute(ctx, search.function, search.argument, byte),
                      IR_LIST(ctx, &level->node));
    *formula = ir_substitute(ctx, *formula, search.function,
                             ir_load(ctx, table->output, IR_LIST(ctx, index)));
    return true;
}

void plan_tables(Scheduler *scheduler, Pipeline *pipeline) {
    IrContext *ctx = scheduler->ctx;
    Stages all = {0};
    Stage table;
    VECTOR_EACH (Stage, stage, pipeline->stages)
        while (!scheduler->target->gpu && use_table(scheduler, pipeline, stage, &table)) {
            VECTOR_PUSH(ctx->arena, &all, table);
            pipeline->temporaries = ir_list_append(ctx, pipeline->temporaries, &table.output->node);
        }
    VECTOR_EACH (const Stage, stage, pipeline->stages)
        VECTOR_PUSH(ctx->arena, &all, *stage);
    pipeline->stages = all;
}
