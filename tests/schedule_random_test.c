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
#include "passes/gpu/unify_thread_binding.h"
#include "passes/plan/cost/work.h"
#include "passes/schedule/file.h"
#include "passes/schedule/lookup.h"
#include "passes/schedule/primitives.h"
#include "passes/schedule/steps.h"
#include "support/file.h"
#include "support/integer.h"
#include "support/words.h"
#include "tests/generate.h"
#include "tests/parse.h"
#include "tests/run.h"
#include "tests/schedule_samples.h"
#include "tests/test.h"

enum { ATTEMPTS = 100, MOST_STEPS = 10, MOST_WORK = 20000000 };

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

/* Splits, shifts, fuses and permutes that many indices. */
static const IrNode *random_index_map(Chooser *chooser, int count) {
    IrList parameters = IR_EMPTY, indices = IR_EMPTY;
    for (int i = 0; i < count; i++) {
        const IrNode *var =
            &ir_scalar_var(ctx, arena_format(ctx->arena, "d%d", i), DTYPE_INT64)->node;
        parameters = ir_list_append(ctx, parameters, var);
        int divisor = 2 + below(chooser, 2);
        IrList parts =
            below(chooser, 3)
                ? IR_LIST(ctx, ir_add_int(ctx, var, !below(chooser, 8)))
                : IR_LIST(ctx, ir_binary_int(ctx, IR_FLOOR_DIV, var, divisor),
                          ir_binary_int(ctx, IR_FLOOR_MOD, var, divisor + !below(chooser, 8)));
        if (parts.count == 2 && indices.count && !below(chooser, 3)) {
            const IrNode *outer = ir_mul_int(ctx, indices.items[0], divisor);
            indices = ir_list_with(ctx, indices, 0, ir_add(ctx, outer, parts.items[1]));
            parts.count = 1;
        }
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

static const IrNode *random_block(Chooser *chooser) {
    const IrNode *block = pick_kind(chooser, IR_BLOCK);
    return block ? ir_string(ctx, ir_name(block)) : NULL;
}

static int axis_count(Chooser *chooser, const IrNode *block) {
    return schedule_block(&chooser->schedule, ir_as_string(block)->text)->axes.count;
}

/* One number for each axis of a block: the positions shuffled, or small sizes. */
static const IrNode *random_per_axis(Chooser *chooser, const IrNode *block, bool shuffles) {
    IrList numbers = IR_EMPTY;
    while (numbers.count < axis_count(chooser, block))
        numbers = ir_list_insert(ctx, numbers, below(chooser, numbers.count + 1),
                                 ir_int64(ctx, shuffles ? numbers.count : 1 + below(chooser, 4)));
    return ir_array(ctx, numbers);
}

/* For the parameters of which a value of the right kind is not enough; NULL for the others. */
static const IrNode *random_special(Chooser *chooser, const StepParameter *parameter,
                                    IrList earlier) {
    static const struct {
        const char *name, *words;
    } texts[] = {{"storage_scope", "local local shared global"},
                 {"thread_axis", "blockIdx.x blockIdx.y threadIdx.x threadIdx.y vthread.x"},
                 {"tensor_intrin", "dot"},
                 {"ann_key", "pragma_auto_unroll_max_step note"}};
    const char *name = parameter->name;
    for (int i = 0; i < COUNT_OF(texts); i++)
        if (strcmp(texts[i].name, name) == 0)
            return ir_string(ctx, random_word(chooser, texts[i].words));
    if (words_contain("factor offset ann_val pad_value", name))
        return ir_int64(ctx, 1 + below(chooser, 4));
    if (words_contain("padding new_order", name))
        return random_per_axis(chooser, earlier.items[0], strcmp(name, "new_order") == 0);
    if (strcmp(name, "index_map") == 0)
        return random_index_map(chooser, parameter->kind == STEP_ANY
                                             ? ir_as_buffer(earlier.items[1])->shape.count
                                             : axis_count(chooser, earlier.items[0]));
    if (strcmp(name, "buffer") == 0)
        return parameter->alias && below(chooser, 2) ? ir_int64(ctx, below(chooser, 2))
                                                     : pick_kind(chooser, IR_BUFFER);
    return strcmp(name, "write_buffer_index") == 0 ? ir_int64(ctx, 0) : NULL;
}

static const IrNode *random_loop(Chooser *chooser) {
    const IrNode *loop = pick_kind(chooser, IR_FOR);
    return loop ? &ir_as_for(loop)->var->node : NULL;
}

/* A loop with several blocks is no tile, so it stands for the list of those. */
static const IrNode *random_loop_or_blocks(Chooser *chooser) {
    const IrFor *loop = ir_as_for(pick_kind(chooser, IR_FOR));
    IrList blocks = loop ? schedule_child_blocks(&chooser->schedule, &loop->node) : IR_EMPTY;
    return blocks.count > 1 ? ir_array(ctx, blocks) : loop ? &loop->var->node : NULL;
}

static const IrNode *random_loops(Chooser *chooser, const char *step) {
    const IrNode *first = random_loop(chooser);
    return !first ? NULL
           : strcmp(step, "merge") == 0
               ? ir_array(ctx, IR_LIST(ctx, first, random_loop(chooser)))
               : ir_array(ctx, random_band(chooser, strcmp(step, "reorder") == 0));
}

static const IrNode *random_argument(Chooser *chooser, const StepInfo *step, IrList earlier) {
    const StepParameter *parameter = &step->parameters[earlier.count];
    if (parameter->is_optional && !words_contain("buffer index_map", parameter->name) &&
        (below(chooser, 3) || !earlier.count))
        return ir_none(ctx);
    const IrNode *node = random_special(chooser, parameter, earlier);
    if (node)
        return node;
    switch (parameter->kind) {
    case STEP_TARGET:
        return below(chooser, 4) ? random_loop(chooser) : random_block(chooser);
    case STEP_LOOP_OR_BLOCKS:
        return random_loop_or_blocks(chooser);
    case STEP_LOOP:
    case STEP_LOCATION:
        return random_loop(chooser);
    case STEP_LOOPS:
        return random_loops(chooser, step->name);
    case STEP_BLOCK:
        return random_block(chooser);
    case STEP_BLOCKS:
        return ir_array(ctx, IR_LIST(ctx, random_block(chooser), random_block(chooser)));
    case STEP_VALUES:
    case STEP_SIZES:
        node = ir_int64(ctx, 1 + below(chooser, 4));
        return ir_array(ctx,
                        ir_list_insert(ctx, IR_LIST(ctx, node), below(chooser, 2), ir_none(ctx)));
    case STEP_INTEGER:
        return ir_int64(ctx, below(chooser, 4) - 2 + !parameter->is_optional);
    case STEP_FLAG:
        return ir_bool(ctx, below(chooser, 2));
    default:
        return NULL;
    }
}

/* The steps that are seldom legal get more tries. */
static const StepInfo *random_step(Chooser *chooser) {
    static const char *const groups[] = {
        "split split split fuse fuse reorder reorder reorder loop_partition parallel vectorize "
        "vectorize_reduction compute_inline reverse_compute_inline cache_read cache_write "
        "cache_write decompose_reduction decompose_reduction rfactor rfactor",
        "transform_layout bind bind set_scope storage_align reindex pad_einsum pad_einsum blockize "
        "tensorize tensorize tensorize add_unit_loop annotate reorder_block_iter_var cache_inplace",
        "merge merge merge transform_block_layout transform_block_layout reindex_cache_read "
        "reindex_cache_write cache_index read_at write_at decompose_padding decompose_padding "
        "rolling_buffer rolling_buffer fuse_reduction_epilogue fuse_reduction_epilogue",
        "compute_at reverse_compute_at"};
    return schedule_find_step(random_word(chooser, groups[below(chooser, COUNT_OF(groups))]));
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

static bool is_within_reach(Schedule schedule) {
    VECTOR_EACH (const ScheduleDoubt, doubt, schedule.doubts)
        if (!schedule_check_reach(&schedule, doubt))
            return false;
    return true;
}

static void try_step(Chooser *chooser) {
    const StepInfo *step = random_step(chooser);
    IrList arguments = IR_EMPTY;
    while (step->parameters[arguments.count].name) {
        const IrNode *argument = random_argument(chooser, step, arguments);
        if (!argument)
            return;
        arguments = ir_list_append(ctx, arguments, argument);
    }
    if (strcmp(step->name, "tensorize") == 0 && ir_as_var(arguments.items[0]) && !below(chooser, 3))
        arguments = ir_list_with(ctx, arguments, 0, inner_pair(chooser, arguments.items[0]));
    Schedule before = chooser->schedule;
    if (schedule_apply_step(&chooser->schedule, step, arguments)) {
        /* A stage that is recomputed deep in a nest would keep the interpreter for minutes. */
        if (work_of(chooser->schedule.function) >
                fmax(10.0 * MOST_WORK, work_of(before.function)) ||
            !is_within_reach(chooser->schedule))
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

static void check_extents(IrContext *context, void *module) {
    IR_EACH (IrFor, loop,
             ir_collect(context, ((const IrModule *)module)->functions.items[0], IR_FOR))
        if (loop->thread)
            gpu_refuse_disagreement(context, arith_create(context), &loop->node);
}

/* The loops of one launch must agree on the number of its threads. */
static bool has_clashing_extents(const IrModule *module) {
    return !ir_try(ctx, check_extents, (void *)module) &&
           strstr(ctx->error, "earlier in the same kernel");
}

/* Leaves out what `irc compile` refuses as beyond a GPU. */
static void check_on_gpu(const IrModule *module, const IrModule *scheduled) {
    Target target = target_parse(ctx, "cuda-sim");
    if (has_too_many_threads(scheduled, &target) || has_clashing_extents(scheduled) ||
        !ir_try(ctx, prove_for_gpu, (void *)scheduled))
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
    ck_assert(schedule_implement_intrinsics(&chooser.schedule));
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
