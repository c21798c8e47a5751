/* Random steps, legal or not, on samples and generated kernels. Whatever is accepted must keep the
 * results, lowered too and on the simulated GPU, be found faultless, and print as a file that
 * replays it. IRC_RANDOM_SCHEDULES sets the number of seeds, and IRC_FIRST_SEED the first; it also
 * shows the steps and their result. IRC_SCHEDULE_MODULES lists files, whose kernels then take half
 * of the seeds. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/target.h"
#include "ir/analysis/gpu_proof.h"
#include "ir/analysis/proof.h"
#include "ir/attribute.h"
#include "ir/graph.h"
#include "ir/intrinsics/gpu.h"
#include "ir/print.h"
#include "ir/traversal/equal.h"
#include "ir/traversal/walk.h"
#include "passes/plan/cost/work.h"
#include "passes/schedule/file.h"
#include "passes/schedule/steps.h"
#include "support/file.h"
#include "support/integer.h"
#include "support/words.h"
#include "tests/generate.h"
#include "tests/parse.h"
#include "tests/run.h"
#include "tests/schedule_samples.h"
#include "tests/test.h"

enum { ATTEMPTS = 70, MOST_STEPS = 10, MOST_WORK = 20000000 };

#define TILE_OF_TWO(name, body) \
    "    @T.prim_func\n" \
    "    def " name "(a: T.handle, b: T.handle, c: T.handle):\n" \
    "        A = T.match_buffer(a, (2,), offset_factor=1)\n" \
    "        B = T.match_buffer(b, (2, 1), strides=('row', 1), offset_factor=1)\n" \
    "        C = T.match_buffer(c, (), offset_factor=1)\n" body
// clang-format off
static const char intrinsics[] =
    "@I.ir_module\nclass Module:\n"
    TILE_OF_TWO("dot_desc", "        for k in range(2):\n"
                            "            C[()] = C[()] + A[k] * B[k, 0]\n")
    TILE_OF_TWO("dot_impl", "        C[()] = C[()] + (A[0] * B[0, 0] + A[1] * B[1, 0])\n");
// clang-format on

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

static const char *random_word(Chooser *chooser, const char *list) {
    Words words = words_split(ctx->arena, list, " ");
    return words.items[below(chooser, words.count)];
}

/* For the parameters of which a value of the right kind is not enough; NULL for the others. */
static const IrNode *random_special(Chooser *chooser, const char *name, IrList earlier) {
    static const struct {
        const char *name, *words;
    } texts[] = {{"storage_scope", "local local shared global"},
                 {"thread_axis", "blockIdx.x blockIdx.y threadIdx.x threadIdx.y vthread.x"},
                 {"tensor_intrin", "dot"}};
    for (int i = 0; i < COUNT_OF(texts); i++)
        if (strcmp(texts[i].name, name) == 0)
            return ir_string(ctx, random_word(chooser, texts[i].words));
    if (words_contain("factor offset", name))
        return ir_int64(ctx, 1 + below(chooser, 4));
    if (strcmp(name, "padding") != 0)
        return NULL;
    IrVector multiples = {0};
    const IrBlock *block = schedule_block(&chooser->schedule, ir_as_string(earlier.items[0])->text);
    while (multiples.count < block->axes.count)
        ir_push(ctx, &multiples, ir_int64(ctx, 1 + below(chooser, 4)));
    return ir_array(ctx, ir_finish(multiples));
}

static const IrNode *random_argument(Chooser *chooser, const StepParameter *parameter,
                                     IrList earlier) {
    const IrNode *node = random_special(chooser, parameter->name, earlier);
    if (node)
        return node;
    switch (parameter->kind != STEP_ANY ? parameter->kind
            : earlier.count             ? STEP_BUFFER
                                        : STEP_LOOP) {
    case STEP_LOOP:
    case STEP_LOOPS:
        node = pick_kind(chooser, IR_FOR);
        return node ? &ir_as_for(node)->var->node : NULL;
    case STEP_BLOCK:
        node = pick_kind(chooser, IR_BLOCK);
        return node ? ir_string(ctx, ir_name(node)) : NULL;
    case STEP_BUFFER:
        return pick_kind(chooser, IR_BUFFER);
    case STEP_SIZES:
        node = ir_int64(ctx, 1 + below(chooser, 4));
        return ir_array(ctx,
                        ir_list_insert(ctx, IR_LIST(ctx, node), below(chooser, 2), ir_none(ctx)));
    case STEP_INTEGER:
        return ir_int64(ctx, below(chooser, 3) - 1);
    case STEP_INDEX_MAP:
        return random_index_map(chooser, ir_as_buffer(earlier.items[0]));
    default:
        return NULL;
    }
}

/* The steps that are seldom legal get more tries. */
static const StepInfo *random_step(Chooser *chooser) {
    return schedule_find_step(random_word(
        chooser,
        below(chooser, 3)
            ? "split split split fuse fuse reorder reorder reorder loop_partition parallel "
              "vectorize vectorize_reduction compute_inline reverse_compute_inline "
              "cache_read cache_write cache_write decompose_reduction decompose_reduction "
              "rfactor rfactor transform_layout bind bind set_scope storage_align reindex "
              "pad_einsum pad_einsum blockize tensorize tensorize tensorize"
            : "compute_at reverse_compute_at"));
}

/* Hardly any loop has the intrinsic's extent by chance, so this splits one off the innermost. */
static const IrNode *inner_pair(Chooser *chooser, const IrNode *var) {
    const IrFor *loop = schedule_loop(&chooser->schedule, ir_as_var(var));
    while (ir_as_for(loop->body))
        loop = ir_as_for(loop->body);
    const IrNode *factors = ir_array(ctx, IR_LIST(ctx, ir_none(ctx), ir_int64(ctx, 2)));
    const IrNode *halves = schedule_apply_step(&chooser->schedule, schedule_find_step("split"),
                                               IR_LIST(ctx, &loop->var->node, factors));
    return halves ? ir_list_last(ir_as_array(halves)->items) : var;
}

static double work_of(const IrPrimFunc *kernel) {
    return work_of_statement(ctx, ir_sequence(ctx, ir_open_body(ctx, kernel->body).statements));
}

static void try_step(Chooser *chooser) {
    const StepInfo *step = random_step(chooser);
    IrList arguments = IR_EMPTY;
    for (const StepParameter *parameter = step->parameters; parameter->name; parameter++) {
        const IrNode *argument = random_argument(chooser, parameter, arguments);
        if (!argument)
            return;
        arguments = parameter->kind == STEP_LOOPS
                        ? random_band(chooser, strcmp(step->name, "reorder") == 0)
                        : ir_list_append(ctx, arguments, argument);
    }
    if (strcmp(step->name, "tensorize") == 0 && !below(chooser, 3))
        arguments = ir_list_with(ctx, arguments, 0, inner_pair(chooser, arguments.items[0]));
    Schedule before = chooser->schedule;
    if (schedule_apply_step(&chooser->schedule, step, arguments)) {
        /* A stage that is recomputed deep in a nest would keep the interpreter for minutes. */
        if (work_of(chooser->schedule.function) > fmax(10.0 * MOST_WORK, work_of(before.function)))
            chooser->schedule = before;
        return;
    }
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

/* A kernel of one of the listed files, or NULL if it is too large to interpret or calls another. */
static const IrNode *listed_kernel(Chooser *chooser, Words paths) {
    File file = {.path = paths.items[below(chooser, paths.count)]};
    const char *error = file_read(ctx->arena, &file);
    ck_assert_msg(!error, "%s", error);
    const IrModule *module =
        test_apply_passes(test_parse(file.data), below(chooser, 2) ? "LegalizeOps" : "zero");
    const IrNode *kernel = pick(chooser, ir_collect(ctx, &module->node, IR_PRIM_FUNC));
    if (!kernel || ir_contains_kind(ctx, kernel, IR_CALL))
        return NULL;
    return work_of(ir_as_prim_func(kernel)) < MOST_WORK ? kernel : NULL;
}

/* A module that has the kernel first, and then the intrinsics. */
static const IrModule *choose_module(Chooser *chooser, int seed) {
    Words paths = words_split(ctx->arena, getenv("IRC_SCHEDULE_MODULES"), " \n");
    const IrNode *kernel = NULL;
    for (int i = 0; i < ATTEMPTS && !kernel && paths.count && seed % 8 >= 4; i++)
        kernel = listed_kernel(chooser, paths);
    if (!kernel)
        kernel = (seed % 4 ? test_sample(test_sample_name(below(chooser, test_sample_count)))
                           : test_parse(test_generate_kernel((uint64_t)seed)))
                     ->functions.items[0];
    IrPrimFunc entry = *ir_as_prim_func(kernel);
    entry.name = "main";
    entry.is_private = false;
    IrModule module = *test_parse(intrinsics);
    module.functions = ir_list_insert(ctx, module.functions, 0, ir_commit(ctx, &entry.node));
    return ir_as_module(ir_commit(ctx, &module.node));
}

static void prove_for_gpu(IrContext *context, void *module) {
    ir_refuse_provable_gpu_faults(context, module);
}

/* Asking VerifyGPUCode instead would let a wrong refusal of its own pass unseen. */
static bool has_too_many_threads(const IrModule *module, const Target *target) {
    int64_t most[IR_NO_DIMENSION + 1] = {0}, threads = 1;
    IR_EACH (IrFor, loop, ir_collect(ctx, module->functions.items[0], IR_FOR)) {
        IrDimension along = ir_dimension_of(loop->thread);
        most[along] = int_max(most[along], ir_int_or(loop->extent, 1));
    }
    for (IrDimension along = IR_THREAD_X; along <= IR_THREAD_Z; along++)
        threads *= int_max(most[along], 1);
    return threads > target->gpu->threads_per_block;
}

/* Leaves out what `irc compile` refuses as beyond a GPU. */
static void check_on_gpu(const IrModule *module, const IrModule *scheduled) {
    Target target = target_parse(ctx, "cuda-sim");
    if (has_too_many_threads(scheduled, &target) || !ir_try(ctx, prove_for_gpu, (void *)scheduled))
        return;
    CodegenOptions options = {.target = &target, .prefix = "bound", .check_bounds = true};
    const Tensor *const *inputs = test_inputs(module, "main");
    const IrModule *lowered = test_apply_passes_for(&target, scheduled, "O0");
    test_assert_close(test_run_compiled(module, lowered, &options, inputs),
                      test_run(module, "main", inputs));
}

static bool binds_threads(const Schedule *schedule) {
    VECTOR_EACH (const ScheduleStep, step, schedule->steps)
        if (strcmp(step->name, "bind") == 0)
            return true;
    return false;
}

START_TEST(random_schedule_keeps_results) {
    Chooser chooser = {.seed = (uint64_t)_i << 20};
    const IrModule *module = choose_module(&chooser, _i);
    const IrPrimFunc *function = ir_as_prim_func(module->functions.items[0]);
    chooser.schedule = schedule_create(ctx, function);
    chooser.schedule.module = module;
    for (int i = 0; i < ATTEMPTS && chooser.schedule.steps.count < MOST_STEPS; i++)
        try_step(&chooser);
    Replay job = {module, schedule_file_print(&chooser.schedule, function)};
    if (getenv("IRC_FIRST_SEED"))
        fprintf(stderr, "# seed %d\n%s\n%s\n", _i, job.text,
                ir_show(ctx, &chooser.schedule.function->node));
    ck_assert_msg(ir_try(ctx, replay, &job), "%.1000s\n%.2000s", ctx->error, job.text);
    const IrPrimFunc *replayed = ir_as_prim_func(job.module->functions.items[0]);
    ck_assert_msg(ir_equal(ctx, replayed->body, chooser.schedule.function->body),
                  "the replay differs:\n%.2000s", job.text);
    test_assert_schedule_holds(module, job.module);
    test_assert_schedule_holds(module, test_apply_passes(job.module, "lower"));
    if (binds_threads(&chooser.schedule))
        check_on_gpu(module, job.module);
}
END_TEST

void add_tests(TCase *tests) {
    int first = test_setting("IRC_FIRST_SEED", 0);
    tcase_add_loop_test(tests, random_schedule_keeps_results, first,
                        first + test_setting("IRC_RANDOM_SCHEDULES", 150));
}
