/* Random steps, legal or not, on samples and generated kernels. Whatever is accepted must keep the
 * results, lowered too, be found faultless, and print as a file that replays it.
 * IRC_RANDOM_SCHEDULES sets the number of seeds, and IRC_FIRST_SEED the first; it also shows the
 * steps. */
#include <stdlib.h>
#include <string.h>

#include "ir/analysis/proof.h"
#include "ir/attribute.h"
#include "ir/equal.h"
#include "ir/graph.h"
#include "ir/walk.h"
#include "passes/schedule/file.h"
#include "passes/schedule/steps.h"
#include "tests/generate.h"
#include "tests/parse.h"
#include "tests/run.h"
#include "tests/schedule_samples.h"
#include "tests/test.h"

enum { ATTEMPTS = 60, MOST_STEPS = 10 };

typedef struct {
    uint64_t seed;
    Schedule schedule;
} Chooser;

static int below(Chooser *chooser, int count) {
    return (int)test_random(&chooser->seed, 0, count - 1);
}

static const IrNode *pick(Chooser *chooser, IrList nodes) {
    return nodes.count ? nodes.items[below(chooser, nodes.count)] : NULL;
}

static const IrNode *pick_kind(Chooser *chooser, IrKind kind) {
    return pick(chooser, ir_collect(ctx, &chooser->schedule.function->node, kind));
}

/* Up to three directly nested loops, at times shuffled. */
static IrList random_band(Chooser *chooser, bool shuffles) {
    IrList band = IR_EMPTY;
    int length = 2 + below(chooser, 2);
    for (const IrFor *loop = ir_as_for(pick_kind(chooser, IR_FOR)); loop && band.count < length;
         loop = ir_as_for(loop->body))
        band = ir_list_insert(ctx, band, shuffles ? below(chooser, band.count + 1) : band.count,
                              &loop->var->node);
    return band;
}

static const IrNode *random_index_map(Chooser *chooser, const IrBuffer *buffer) {
    IrList parameters = IR_EMPTY, indices = IR_EMPTY;
    for (int i = 0; i < buffer->shape.count; i++) {
        const IrNode *var =
            &ir_scalar_var(ctx, arena_format(ctx->arena, "d%d", i), DTYPE_INT64)->node;
        parameters = ir_list_append(ctx, parameters, var);
        IrList parts =
            below(chooser, 3)
                ? IR_LIST(ctx, ir_add_int(ctx, var, below(chooser, 2)))
                : IR_LIST(ctx, ir_binary_int(ctx, IR_FLOOR_DIV, var, 2 + below(chooser, 2)),
                          ir_binary_int(ctx, IR_FLOOR_MOD, var, 2 + below(chooser, 2)));
        IR_EACH (IrNode, part, parts)
            indices = ir_list_insert(ctx, indices, below(chooser, indices.count + 1), part);
    }
    return ir_new_lambda(ctx, IR_NO_SPAN,
                         (IrLambda){.parameters = parameters, .body = ir_array(ctx, indices)});
}

static const IrNode *random_argument(Chooser *chooser, StepValueKind kind, IrList earlier) {
    const IrNode *node;
    switch (kind) {
    case STEP_LOOP:
    case STEP_LOOPS:
        node = pick_kind(chooser, IR_FOR);
        return node ? &ir_as_for(node)->var->node : NULL;
    case STEP_BLOCK:
        node = pick_kind(chooser, IR_BLOCK);
        return node ? ir_string(ctx, ir_name(node)) : NULL;
    case STEP_BUFFER:
    case STEP_ANY:
        return pick_kind(chooser, IR_BUFFER);
    case STEP_SIZES:
        node = ir_int64(ctx, 1 + below(chooser, 4));
        return ir_array(ctx,
                        ir_list_insert(ctx, IR_LIST(ctx, node), below(chooser, 2), ir_none(ctx)));
    case STEP_INTEGER:
        return ir_int64(ctx, below(chooser, 3) - 1);
    case STEP_TEXT:
        return ir_string(ctx, "local");
    case STEP_INDEX_MAP:
        return random_index_map(chooser, ir_as_buffer(earlier.items[0]));
    }
    return NULL;
}

/* Moving a block is seldom legal, so those steps get more tries; the easy ones get fewer. */
static const StepInfo *random_step(Chooser *chooser) {
    static const char *const names[] = {"split",
                                        "split",
                                        "fuse",
                                        "fuse",
                                        "reorder",
                                        "reorder",
                                        "reorder",
                                        "loop_partition",
                                        "parallel",
                                        "vectorize",
                                        "vectorize_reduction",
                                        "compute_inline",
                                        "reverse_compute_inline",
                                        "cache_read",
                                        "cache_write",
                                        "cache_write",
                                        "decompose_reduction",
                                        "decompose_reduction",
                                        "rfactor",
                                        "rfactor",
                                        "transform_layout"};
    int choice = below(chooser, 2 * COUNT_OF(names));
    return schedule_find_step(choice < COUNT_OF(names) ? names[choice]
                              : choice % 2             ? "compute_at"
                                                       : "reverse_compute_at");
}

static void try_step(Chooser *chooser) {
    const StepInfo *step = random_step(chooser);
    IrList arguments = IR_EMPTY;
    for (const StepParameter *parameter = step->parameters; parameter->name; parameter++) {
        const IrNode *argument = random_argument(chooser, parameter->kind, arguments);
        if (!argument)
            return;
        arguments = parameter->kind == STEP_LOOPS
                        ? random_band(chooser, strcmp(step->name, "reorder") == 0)
                        : ir_list_append(ctx, arguments, argument);
    }
    Schedule before = chooser->schedule;
    if (step->apply(&chooser->schedule, arguments))
        return;
    ck_assert_msg(chooser->schedule.function == before.function &&
                      chooser->schedule.steps.count == before.steps.count,
                  "%s was refused, but changed the schedule", step->name);
    ck_assert_msg(chooser->schedule.refusal != before.refusal, "%s gave no reason", step->name);
}

typedef struct {
    const IrModule *module;
    const char *text;
} Replay;

static void replay(IrContext *context, void *state) {
    Replay *job = state;
    job->module =
        schedule_file_apply(context, job->module, "steps.py", job->text, strlen(job->text), false);
    ir_refuse_provable_faults(context, job->module);
}

START_TEST(random_schedule_keeps_results) {
    Chooser chooser = {.seed = (uint64_t)_i << 20};
    const IrModule *module = _i % 4
                                 ? test_sample(test_sample_name(below(&chooser, test_sample_count)))
                                 : test_parse(test_generate_kernel((uint64_t)_i));
    const IrPrimFunc *function = ir_as_prim_func(module->functions.items[0]);
    chooser.schedule = schedule_create(ctx, function);
    for (int i = 0; i < ATTEMPTS && chooser.schedule.steps.count < MOST_STEPS; i++)
        try_step(&chooser);
    Replay job = {module, schedule_file_print(&chooser.schedule, function)};
    if (getenv("IRC_FIRST_SEED"))
        fprintf(stderr, "# seed %d\n%s", _i, job.text);
    ck_assert_msg(ir_try(ctx, replay, &job), "%.1000s\n%.2000s", ctx->error, job.text);
    const IrPrimFunc *replayed = ir_as_prim_func(job.module->functions.items[0]);
    ck_assert_msg(ir_equal(ctx, replayed->body, chooser.schedule.function->body),
                  "the replay differs:\n%.2000s", job.text);
    test_assert_schedule_holds(module, job.module);
    test_assert_schedule_holds(module, test_apply_passes(job.module, "lower"));
}
END_TEST

static int setting(const char *name, int fallback) {
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : fallback;
}

void add_tests(TCase *tests) {
    int first = setting("IRC_FIRST_SEED", 0);
    tcase_add_loop_test(tests, random_schedule_keeps_results, first,
                        first + setting("IRC_RANDOM_SCHEDULES", 200));
}
