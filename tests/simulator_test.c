/* Launches hand-written NVPTX kernels through the stand-in driver, rightly and wrongly, and
 * takes barriers out of a lowered kernel. testdata/simulator has the other reports. */
#include <signal.h>
#include <string.h>

#include "codegen/program.h"
#include "codegen/target.h"
#include "ir/graph.h"
#include "ir/print.h"
#include "tests/driver.h"
#include "tests/parse.h"
#include "tests/run.h"

#define THREAD "  %i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()\n"
#define TILE "llvm.nvvm.wmma.m16n16k16"

static const char kernels[] =
    "@irc_shared = external addrspace(3) global [0 x i8]\n"
    /* Adds one to four integers. */
    "define ptx_kernel void @step(ptr %failure, ptr %a) {\n"
    "  %old = load <4 x i32>, ptr %a, align 16\n"
    "  %new = add <4 x i32> %old, splat (i32 1)\n"
    "  store <4 x i32> %new, ptr %a, align 16\n"
    "  ret void }\n"
    /* Each thread stores its position in the grid, which it gets from its mirror image. */
    "define ptx_kernel void @number(ptr %failure, ptr %a) \"nvvm.reqntid\"=\"64\" {\n" THREAD
    "  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()\n"
    "  %first = mul i32 %block, 64\n"
    "  %own = add i32 %first, %i\n"
    "  %other = xor i32 %own, 63\n"
    "  %j = xor i32 %i, 63\n"
    "  %to = getelementptr i32, ptr addrspacecast (ptr addrspace(3) @irc_shared to ptr), i32 %j\n"
    "  store i32 %other, ptr %to\n"
    "  call void @llvm.nvvm.barrier0()\n"
    "  %from = getelementptr i32, ptr addrspace(3) @irc_shared, i32 %i\n"
    "  %value = load i32, ptr addrspace(3) %from\n"
    "  %place = getelementptr i32, ptr %a, i32 %own\n"
    "  store i32 %value, ptr %place\n"
    "  ret void }\n"
    /* Each lane gives the first register of its part of an accumulator. */
    "define ptx_kernel void @tile(ptr %failure, ptr %a, i32 %stride)\n"
    "    \"nvvm.maxntid\"=\"32\" {\n" THREAD
    "  %all = call {i32, i32, i32, i32, i32, i32, i32, i32}\n"
    "      @" TILE ".load.c.row.stride.s32.p0(ptr %a, i32 %stride)\n"
    "  %one = extractvalue {i32, i32, i32, i32, i32, i32, i32, i32} %all, 0\n"
    "  %place = getelementptr i32, ptr %a, i32 %i\n"
    "  store i32 %one, ptr %place\n"
    "  ret void }\n";

static void *context, *module;

static void load(bool is_checked) {
    Target target = target_parse(ctx, "cuda-sim -arch=sm_75");
    target.threads = 2;
    CodegenOptions options = {.target = &target, .prefix = "test", .check_bounds = is_checked};
    simulator = jit_simulator(
        jit_load(ctx, &options, (CodegenOutput){.device = {kernels, strlen(kernels)}}));
    ck_assert_int_eq(DRIVER("cuCtxGetCurrent", &context), RESULT_NOT_INITIALIZED);
    context = create_gpu_context(0);
    MUST("cuModuleLoadData", &module, "");
}

typedef struct {
    const char *kernel;
    unsigned blocks[3], threads[3], shared_bytes;
    int stride;
    void *memory, *stream;
} Request;

static void *find(const char *name) {
    void *function;
    MUST("cuModuleGetFunction", &function, module, name);
    return function;
}

static int launch(Request request) {
    const unsigned *blocks = request.blocks, *threads = request.threads;
    void *arguments[] = {&(void *){NULL}, &request.memory, &request.stride};
    return DRIVER("cuLaunchKernel", find(request.kernel), blocks[0], blocks[1], blocks[2],
                  threads[0], threads[1], threads[2], request.shared_bytes, request.stream,
                  arguments, NULL);
}

static int step(void *memory, void *stream) {
    return launch((Request){"step", {1, 1, 1}, {1, 1, 1}, .memory = memory, .stream = stream});
}

static void assert_refused(int result, const char *words) {
    const char *text;
    MUST("cuGetErrorString", result, &text);
    ck_assert_msg(result && strstr(text, words), "%d: %s", result, text);
}

START_TEST(each_block_has_its_own_shared_memory_on_any_core) {
    enum { BLOCKS = 2000, COUNT = BLOCKS * 64 };
    load(_i);
    int32_t *numbers = ARENA_ARRAY(ctx->arena, int32_t, COUNT);
    char *memory = upload(NULL, COUNT * sizeof *numbers);
    ck_assert(!launch((Request){"number", {BLOCKS, 1, 1}, {64, 1, 1}, 256, .memory = memory}));
    download(numbers, memory, COUNT * sizeof *numbers, NULL);
    int right = 0;
    while (right < COUNT && numbers[right] == right)
        right++;
    ck_assert_int_eq(right, COUNT);
}

static const struct {
    Request request;
    const char *words;
} bad_launches[] = {
    {{"step", {0, 1, 1}, {1, 1, 1}}, "is empty"},
    {{"step", {1, 65536, 1}, {1, 1, 1}}, "too many blocks"},
    {{"step", {1U << 31, 1, 1}, {1, 1, 1}}, "too many blocks"},
    {{"step", {1, 1, 1}, {1, 1, 65}}, "too many threads"},
    {{"step", {1, 1, 1}, {33, 32, 1}}, "too many threads"},
    {{"number", {1, 1, 1}, {32, 2, 1}}, "reqntid"},
    {{"tile", {1, 1, 1}, {32, 2, 1}}, "maxntid"},
    {{"step", {1, 1, 1}, {1, 1, 1}, (48 << 10) + 1}, "but may have 49152"},
    {{"step", {1, 1, 1}, {1, 1, 1}, .memory = &module}, "not an address on the device"},
    {{"step", {1, 1, 1}, {1, 1, 1}, .stream = &module}, "not of any stream"},
};

START_TEST(a_launch_past_a_limit_is_refused) {
    load(false);
    for (int i = 0; i < COUNT_OF(bad_launches); i++)
        assert_refused(launch(bad_launches[i].request), bad_launches[i].words);
    assert_refused(DRIVER("cuFuncSetAttribute", find("step"), 8, (64 << 10) + 1), "on sm_75");
    MUST("cuFuncSetAttribute", find("step"), 8, 64 << 10);
    ck_assert(
        !launch((Request){"step", {1, 1, 1}, {1, 1, 1}, 64 << 10, .memory = upload(NULL, 16)}));
    MUST("cuStreamSynchronize", NULL);
}

static const struct {
    Request request;
    int offset;
    bool is_checked;
    const char *words;
} bad_kernels[] = {
    {{"step", {1, 1, 1}, {1, 1, 1}}, 4, false, "misaligned vector access"},
    {{"step", {1, 1, 1}, {1, 1, 1}}, 4, true, "reads a buffer at a misaligned address"},
    {{"step", {1, 1, 1}, {1, 1, 1}}, 2048, true, "reads a buffer out of bounds"},
    {{"number", {1, 1, 1}, {64, 1, 1}, 252}, 0, true, "writes a buffer out of bounds"},
    {{"tile", {1, 1, 1}, {32, 1, 1}, .stride = 16}, 16, false, "not a multiple of 32"},
    {{"tile", {1, 1, 1}, {32, 1, 1}, .stride = 20}, 0, false, "a stride that is not a multiple"},
    {{"tile", {1, 1, 1}, {31, 1, 1}, .stride = 16}, 0, false, "lane 31, which never comes"},
    {{"tile", {1, 1, 1}, {32, 1, 1}, .stride = 64}, 0, true, "out of bounds"},
};

START_TEST(a_fault_shows_later_and_ruins_the_context) {
    load(bad_kernels[_i].is_checked);
    Request request = bad_kernels[_i].request;
    request.memory = upload((char[2048]){0}, 2048) + bad_kernels[_i].offset;
    ck_assert(!launch(request));
    assert_refused(DRIVER("cuStreamSynchronize", NULL), bad_kernels[_i].words);
    assert_refused(DRIVER("cuMemAlloc_v2", &request.memory, (size_t)1), bad_kernels[_i].words);
}

START_TEST(a_fragment_is_spread_over_the_lanes) {
    load(false);
    int32_t numbers[256];
    for (int i = 0; i < COUNT_OF(numbers); i++)
        numbers[i] = i;
    char *memory = upload(numbers, sizeof numbers);
    ck_assert(!launch((Request){"tile", {1, 1, 1}, {32, 1, 1}, .stride = 16, .memory = memory}));
    download(numbers, memory, sizeof numbers, NULL);
    for (int lane = 0; lane < 32; lane++)
        ck_assert_int_eq(numbers[lane], lane * 8);
}

START_TEST(copies_stay_within_allocations) {
    load(false);
    char host[32] = {0}, *memory = upload(host, 16);
    assert_refused(DRIVER("cuMemcpyHtoDAsync_v2", memory + 1, host, (size_t)16, NULL),
                   "not within");
    assert_refused(DRIVER("cuMemcpyDtoHAsync_v2", host, host + 16, (size_t)16, NULL), "not within");
    assert_refused(DRIVER("cuMemcpyDtoHAsync_v2", memory, memory, (size_t)1, NULL), "on the host");
    assert_refused(DRIVER("cuMemcpyDtoDAsync_v2", memory, memory + 4, (size_t)8, NULL), "overlap");
    assert_refused(DRIVER("cuMemFree_v2", memory + 4), "no allocation starts");
    assert_refused(DRIVER("cuMemAlloc_v2", &(void *){0}, SIZE_MAX), "out of memory");
    MUST("cuMemFree_v2", memory);
    assert_refused(DRIVER("cuMemsetD8Async", memory, 0, (size_t)1, NULL), "not within");
}

START_TEST(the_host_cannot_read_the_device) {
    load(false);
    signal(SIGSEGV, SIG_DFL); /* A sanitizer has its own handler. */
    ck_assert(*(volatile char *)upload(NULL, 1));
}

/* Without the event, the copy overtakes the second step. */
START_TEST(only_an_event_orders_two_streams) {
    load(false);
    int32_t numbers[4] = {0};
    void *memory = upload(numbers, sizeof numbers), *first = create_stream(),
         *second = create_stream(), *event;
    MUST("cuEventCreate", &event, 2);
    ck_assert(!step(memory, first) && !step(memory, first));
    MUST("cuEventRecord", event, first);
    if (_i)
        MUST("cuStreamWaitEvent", second, event, 0);
    MUST("cuMemcpyDtoHAsync_v2", numbers, memory, sizeof numbers, second);
    ck_assert_int_eq(numbers[0], 0);
    MUST("cuStreamSynchronize", second);
    ck_assert_int_eq(numbers[0], _i ? 2 : 1);
}

START_TEST(handles_belong_to_a_context) {
    load(false);
    void *memory = upload(NULL, 16), *stream = create_stream(), *first_module = module;
    void *other = create_gpu_context(0);
    assert_refused(DRIVER("cuModuleUnload", module), "module belongs to another context");
    assert_refused(DRIVER("cuStreamSynchronize", stream), "stream belongs to another context");
    MUST("cuModuleLoadData", &module, "");
    assert_refused(step(memory, NULL), "argument 1 of 'step' belongs to another context");
    MUST("cuCtxDestroy_v2", other);
    assert_refused(DRIVER("cuCtxPushCurrent_v2", other), "has been destroyed");

    ck_assert_str_eq(simulator_leak(simulator), "stream");
    MUST("cuStreamDestroy_v2", stream);
    ck_assert_str_eq(simulator_leak(simulator), "allocation");
    MUST("cuMemFree_v2", memory);
    MUST("cuModuleUnload", first_module);
    MUST("cuCtxDestroy_v2", context);
    ck_assert_ptr_null(simulator_leak(simulator));
    assert_refused(DRIVER("cuMemAlloc_v2", &memory, (size_t)1), "no context is current");
}

static const char tiled_product[] =
    "@T.prim_func\n"
    "def main(A: T.Buffer((8, 16), 'float32'), B: T.Buffer((8, 8), 'float32')):\n"
    "    y = T.launch_thread('threadIdx.y', 8)\n"
    "    x = T.launch_thread('threadIdx.x', 8)\n"
    "    tile = T.decl_buffer((8, 8), 'float32', scope='shared')\n"
    "    for step in range(2):\n"
    "        tile[y, x] = A[y, step * 8 + x]\n"
    "        for k in range(8):\n"
    "            B[y, x] = B[y, x] + tile[y, k] * tile[x, k]\n";

/* No pass runs, so nothing puts a barrier back. */
static void run_as_written(IrContext *own, void *text) {
    Target target = target_parse(own, "cuda-sim");
    const IrModule *module = test_parse(text);
    Program *program =
        program_load(own, module, ir_find_function(own, module, "main"),
                     &(CodegenOptions){.target = &target, .prefix = "test", .check_bounds = true});
    program_bind(program, test_inputs(module, "main"));
    program_run(program);
}

START_TEST(a_removed_barrier_is_a_race) {
    static const char barrier[] = "T.tvm_storage_sync(\"shared\")";
    Target target = target_parse(ctx, "cuda-sim");
    const char *text =
        ir_print_module(ctx, test_apply_passes_for(&target, test_parse(tiled_product), "O0"));
    ck_assert_msg(ir_try(ctx, run_as_written, (void *)text), "%s", ctx->error);
    int count = 0;
    for (const char *at = text; (at = strstr(at, barrier)); at++, count++) {
        char *broken =
            arena_format(ctx->arena, "%.*spass%s", (int)(at - text), text, at + strlen(barrier));
        ck_assert(!ir_try(ctx, run_as_written, broken));
        ck_assert_msg(strstr(ctx->error, "error: data race") && strstr(ctx->error, "of 'tile"),
                      "%s", ctx->error);
    }
    ck_assert_int_eq(count, 2);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_removed_barrier_is_a_race);
    tcase_add_loop_test(tests, each_block_has_its_own_shared_memory_on_any_core, 0, 2);
    tcase_add_test(tests, a_launch_past_a_limit_is_refused);
    tcase_add_loop_test(tests, a_fault_shows_later_and_ruins_the_context, 0, COUNT_OF(bad_kernels));
    tcase_add_test(tests, a_fragment_is_spread_over_the_lanes);
    tcase_add_test(tests, copies_stay_within_allocations);
    tcase_add_test_raise_signal(tests, the_host_cannot_read_the_device, SIGSEGV);
    tcase_add_loop_test(tests, only_an_event_orders_two_streams, 0, 2);
    tcase_add_test(tests, handles_belong_to_a_context);
}
