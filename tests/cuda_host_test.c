/* Calls the host code of a module for CUDA through its C interface, over the stand-in driver. */
#include <pthread.h>
#include <string.h>

#include "codegen/dlpack.h"
#include "codegen/target.h"
#include "codegen/weights_file.h"
#include "ir/graph.h"
#include "support/words.h"
#include "tests/driver.h"
#include "tests/parse.h"
#include "tests/run.h"

enum { COUNT = 64, BYTES = COUNT * sizeof(float) };

/* (x * w + 1) * w, with vector accesses, a constant, a temporary and much shared memory. */
static const char source[] =
    "@I.ir_module\n"
    "class Module:\n"
    "    @T.prim_func(private=True)\n"
    "    def kernel(A: T.Buffer((64,), 'float32'), B: T.Buffer((64,), 'float32'),\n"
    "               C: T.Buffer((64,), 'float32')):\n"
    "        T.func_attr({'calling_conv': 2, 'tir.noalias': True})\n"
    "        i = T.launch_thread('threadIdx.x', 16)\n"
    "        tile = T.decl_buffer((16384,), 'float32', scope='shared.dyn')\n"
    "        tile[i * 1024 : i * 1024 + 4] = A[i * 4 : i * 4 + 4]\n"
    "        T.tvm_storage_sync('shared')\n"
    "        C[i * 4 : i * 4 + 4] = tile[i * 1024 : i * 1024 + 4] * B[i * 4 : i * 4 + 4]\n"
    "    @T.prim_func(private=True)\n"
    "    def times(A: T.Buffer((64,), 'float32'), B: T.Buffer((64,), 'float32'),\n"
    "              C: T.Buffer((64,), 'float32')):\n"
    "        Module.kernel(A.data, B.data, C.data)\n"
    "    @R.function\n"
    "    def main(x: R.Tensor((64,), 'float32'), w: R.Tensor((64,), 'float32')):\n"
    "        R.func_attr({'num_input': 1})\n"
    "        y = R.call_tir(Module.times, (x, w), R.Tensor((64,), 'float32'))\n"
    "        z = R.add(y, R.const([1.0], 'float32'))\n"
    "        return R.call_tir(Module.times, (z, w), R.Tensor((64,), 'float32'))\n";

static struct {
    int (*main)(const DLTensor *x, const DLTensor *w, DLTensor *out);
    int (*prepare)(const DLTensor *w, void **prepared);
    int (*run)(const void *prepared, const DLTensor *x, DLTensor *out);
    int (*load_weights)(const char *path, void **prepared);
    int (*set_stream)(void *stream);
    int (*synchronize)(void);
    const char *(*last_error)(void);
    int (*create_state)(void **state);
    void (*free_state)(void *state);
    void (*free)(DLTensor *result);
    void (*free_weights)(void *prepared);
    void (*free_workspace)(void);
} model;

static float numbers[COUNT];
static const int64_t shape[] = {COUNT};
static const DLTensor on_cpu = {numbers, DL_DEVICE_CPU, 0, 1, {DTYPE_CODE_FLOAT, 32, 1}, shape};

#define FIND(field, symbol) (*(JitFunction **)&model.field = jit_find(jit, "model_" symbol))

/* `file`, unless it is NULL, gets `numbers` as the weight of main. */
static Jit *load_with_file(const char *text, WeightsFile *file) {
    static const Tensor weight = {{DTYPE_CODE_FLOAT, 32, 1}, 1, shape, numbers};
    for (int i = 0; i < COUNT; i++)
        numbers[i] = (float)i;
    Target target = target_parse(ctx, "cuda-sim");
    CodegenOptions options = {.target = &target, .prefix = "model", .weights_file = file};
    const IrModule *module = test_apply_passes_for(&target, test_parse(text), "O0");
    if (file) {
        weights_file_add(ctx, file,
                         ir_as_function(ir_find_function(ctx, module, ir_intern(ctx, "main"))),
                         &(const Tensor *){&weight});
        weights_file_finish(ctx, file, module, options.prefix);
    }
    Jit *jit = jit_load(ctx, &options, codegen_compile(ctx, module, &options, CODEGEN_OBJECT));
    simulator = jit_simulator(jit);
    FIND(main, "main");
    FIND(set_stream, "set_stream");
    FIND(synchronize, "synchronize");
    FIND(last_error, "last_error");
    FIND(free, "free");
    FIND(free_workspace, "free_workspace");
    if (strstr(text, "num_input")) {
        FIND(prepare, "main_prepare");
        FIND(run, "main_run");
        FIND(free_weights, "free_weights");
    }
    return jit;
}

static void load_text(const char *text) { load_with_file(text, NULL); }
static void load(void) { load_text(source); }

#define SUCCEEDS(call) ck_assert_msg((call) == 0, "%s", model.last_error())
#define FAILS(call, words) \
    ck_assert_msg((call) != 0 && strstr(model.last_error(), words), "%s", model.last_error())

/* `numbers` in the current context, `offset` bytes into an allocation. */
static DLTensor on_gpu(int device, size_t offset) {
    char padded[2 * BYTES] = {0};
    memcpy(padded + offset, numbers, BYTES);
    DLTensor tensor = on_cpu;
    tensor.data = upload(padded, offset + BYTES);
    tensor.byte_offset = offset;
    tensor.device_type = DL_DEVICE_CUDA;
    tensor.device_id = device;
    return tensor;
}

static void assert_result(const DLTensor *result, int device_type, void *stream) {
    float values[COUNT];
    const char *data = (const char *)result->data + result->byte_offset;
    ck_assert_int_eq(result->device_type, device_type);
    ck_assert(result->shape == shape || result->strides[0] == 1);
    if (device_type == DL_DEVICE_CPU)
        memcpy(values, data, BYTES);
    else
        download(values, data, BYTES, stream);
    for (int i = 0; i < COUNT; i++)
        if (values[i] != (float)((i * i + 1) * i))
            ck_abort_msg("element %d is %g", i, values[i]);
}

static void *current_context(void) {
    void *context;
    MUST("cuCtxGetCurrent", &context);
    return context;
}

static void assert_no_leak(void) {
    model.free_workspace();
    ck_assert_msg(!simulator_leak(simulator), "a leaked %s", simulator_leak(simulator));
}

START_TEST(without_a_driver_a_call_says_so) {
    load();
    DLTensor out = {0};
    simulator_trouble(simulator)->has_no_driver = true;
    FAILS(model.main(&on_cpu, &on_cpu, &out), "libcuda.so.1 could not be loaded");
    simulator_trouble(simulator)->has_no_driver = false;
    SUCCEEDS(model.main(&on_cpu, &on_cpu, &out));
    assert_result(&out, DL_DEVICE_CPU, NULL);
    model.free(&out);
    ck_assert_ptr_null(current_context());
    assert_no_leak();
}

/* The result is only right if the call's work follows the caller's, in the same stream. */
START_TEST(a_call_uses_the_callers_context_and_stream) {
    load();
    void *context = create_gpu_context(0), *stream = create_stream();
    SUCCEEDS(model.set_stream(stream));
    for (size_t offset = 0; offset <= 16; offset += sizeof(float)) {
        DLTensor x = on_gpu(0, 0), w = on_gpu(0, offset), out = on_gpu(0, offset);
        MUST("cuMemsetD8Async", x.data, 0, (size_t)BYTES, stream);
        MUST("cuStreamSynchronize", stream);
        MUST("cuMemcpyHtoDAsync_v2", x.data, numbers, (size_t)BYTES, stream);
        SUCCEEDS(model.main(&x, &w, &out));
        ck_assert_ptr_eq(current_context(), context);
        assert_result(&out, DL_DEVICE_CUDA, stream);
    }
}

START_TEST(calls_on_two_streams_do_not_share_a_workspace_at_once) {
    load();
    create_gpu_context(0);
    void *streams[] = {create_stream(), create_stream()};
    DLTensor x = on_gpu(0, 0), zeros = on_gpu(0, 0), outs[] = {on_gpu(0, 0), on_gpu(0, 0)};
    MUST("cuMemsetD8Async", zeros.data, 0, (size_t)BYTES, NULL);
    SUCCEEDS(model.main(&x, &x, &outs[0]));
    MUST("cuStreamSynchronize", NULL);
    for (int i = 0; i < 2; i++) {
        SUCCEEDS(model.set_stream(streams[i]));
        SUCCEEDS(model.main(i ? &zeros : &x, &x, &outs[i]));
    }
    assert_result(&outs[0], DL_DEVICE_CUDA, streams[0]);
}

START_TEST(each_context_gets_its_own_kernels_and_memory) {
    load();
    void *contexts[] = {create_gpu_context(0), create_gpu_context(0)}, *prepared;
    SUCCEEDS(model.prepare(&on_cpu, &prepared));
    for (int round = 0; round < 4; round++) {
        MUST("cuCtxPushCurrent_v2", contexts[round % 2]);
        DLTensor x = on_gpu(0, 0), out = {0};
        if (round % 2 == 0)
            FAILS(model.run(prepared, &x, &out), "prepared in another CUDA context");
        SUCCEEDS(round % 2 ? model.run(prepared, &x, &out) : model.main(&x, &x, &out));
        assert_result(&out, DL_DEVICE_CUDA, NULL);
        MUST("cuCtxPopCurrent_v2", NULL);
        model.free(&out);
    }
    model.free_weights(prepared);
    /* A new context takes the handle of a destroyed one. */
    MUST("cuCtxDestroy_v2", contexts[1]);
    ck_assert_ptr_eq(create_gpu_context(0), contexts[1]);
    DLTensor out = {0};
    SUCCEEDS(model.main(&on_cpu, &on_cpu, &out));
    assert_result(&out, DL_DEVICE_CPU, NULL);
    model.free(&out);
    for (int i = 1; i >= 0; i--) {
        model.free_workspace();
        MUST("cuCtxDestroy_v2", contexts[i]);
    }
    assert_no_leak();
}

START_TEST(a_call_runs_where_its_tensors_are) {
    load();
    void *own = create_gpu_context(0), *primary;
    DLTensor here = on_gpu(0, 0), out = {0};
    MUST("cuDevicePrimaryCtxRetain", &primary, 1);
    MUST("cuCtxPushCurrent_v2", primary);
    DLTensor there = on_gpu(1, 0);
    MUST("cuCtxPopCurrent_v2", NULL);
    FAILS(model.main(&there, &here, &out), "is on GPU 0, but the call runs on GPU 1");
    SUCCEEDS(model.main(&there, &on_cpu, &out));
    ck_assert_ptr_eq(current_context(), own);
    ck_assert_int_eq(out.device_id, 1);
    MUST("cuCtxPushCurrent_v2", primary);
    assert_result(&out, DL_DEVICE_CUDA, NULL);
    MUST("cuCtxPopCurrent_v2", NULL);
    model.free(&out);
    there.device_id = 2;
    FAILS(model.main(&there, &on_cpu, &out), "there is no device 2");
}

static void *call_often(void *prepared) {
    for (int i = 0; i < 20; i++) {
        DLTensor out = {0};
        SUCCEEDS(model.run(prepared, &on_cpu, &out));
        assert_result(&out, DL_DEVICE_CPU, NULL);
        model.free(&out);
    }
    return NULL;
}

START_TEST(threads_share_prepared_weights) {
    load();
    void *prepared;
    SUCCEEDS(model.prepare(&on_cpu, &prepared));
    pthread_t threads[3];
    for (int i = 0; i < COUNT_OF(threads); i++)
        ck_assert(pthread_create(&threads[i], NULL, call_often, prepared) == 0);
    for (int i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    model.free_weights(prepared);
    assert_no_leak();
}

START_TEST(a_weights_file_is_copied_to_the_gpu) {
    WeightsFile weights = {0};
    Jit *jit = load_with_file(source, &weights);
    FIND(load_weights, "load_weights");
    const char *folder;
    ck_assert_ptr_null(file_make_scratch_folder(ctx->arena, &folder));
    File file = weights_file_output(&weights);
    file.path = arena_format(ctx->arena, "%s/model.weights", folder);
    ck_assert_ptr_null(file_write(ctx->arena, file));
    void *prepared;
    DLTensor out = {0};
    SUCCEEDS(model.load_weights(file.path, &prepared));
    SUCCEEDS(model.run(prepared, &on_cpu, &out));
    assert_result(&out, DL_DEVICE_CPU, NULL);
    model.free(&out);
    model.free_weights(prepared);
    assert_no_leak();
}

static int count_driver_calls(const DLTensor *x, DLTensor *out) {
    int before = simulator_trouble(simulator)->calls;
    SUCCEEDS(model.main(x, x, out));
    return simulator_trouble(simulator)->calls - before;
}

/* No call waits, so each graph is changed while its last launch is still to run. */
START_TEST(launches_are_replayed_as_a_graph_with_each_calls_tensors) {
    load();
    create_gpu_context(0);
    DLTensor x = on_gpu(0, 0), outs[5];
    for (int i = 0; i < COUNT_OF(outs); i++)
        outs[i] = on_gpu(0, 0);
    for (int i = 0; i < COUNT_OF(outs) - 1; i++)
        SUCCEEDS(model.main(&x, &x, &outs[i]));
    int with_one_change = count_driver_calls(&x, &outs[4]);
    ck_assert_int_eq(count_driver_calls(&x, &outs[4]), with_one_change - 1);
    for (int i = 0; i < COUNT_OF(outs); i++)
        assert_result(&outs[i], DL_DEVICE_CUDA, NULL);
}

static void *end_capture(void *stream) {
    void *graph, *ready;
    MUST("cuStreamEndCapture", stream, &graph);
    MUST("cuGraphInstantiateWithFlags", &ready, graph, (uint64_t)0);
    return ready;
}

/* The graph and the later call run at once, in two streams. */
START_TEST(a_call_can_be_captured_in_the_callers_graph) {
    load();
    create_gpu_context(0);
    void *stream = create_stream();
    DLTensor x = on_gpu(0, 0), zeros = on_gpu(0, 0), out = {0}, other = on_gpu(0, 0);
    MUST("cuMemsetD8Async", zeros.data, 0, (size_t)BYTES, NULL);
    SUCCEEDS(model.main(&x, &x, &other));
    MUST("cuStreamSynchronize", NULL);
    SUCCEEDS(model.set_stream(stream));
    MUST("cuStreamBeginCapture_v2", stream, 0);
    FAILS(model.main(&on_cpu, &x, &other), "cannot be captured");
    SUCCEEDS(model.main(&x, &x, &out));
    void *graph = end_capture(stream);
    SUCCEEDS(model.set_stream(NULL));
    for (int round = 0; round < 2; round++) {
        MUST("cuMemsetD8Async", out.data, 0, (size_t)BYTES, stream);
        MUST("cuGraphLaunch", graph, stream);
        SUCCEEDS(model.main(&zeros, &x, &other));
        assert_result(&out, DL_DEVICE_CUDA, stream);
    }
    model.free(&out);
}

/* Returns false if the calls were too few for one to fail. */
static bool survive_failing_call(int call) {
    SimulatorTrouble *trouble = simulator_trouble(simulator);
    *trouble = (SimulatorTrouble){.failing_call = call};
    void *prepared = NULL;
    DLTensor outs[] = {{0}, {.device_type = DL_DEVICE_CUDA}};
    int failures = model.main(&on_cpu, &on_cpu, &outs[0]) != 0;
    if (failures)
        ck_assert_ptr_null(outs[0].data);
    else
        assert_result(&outs[0], DL_DEVICE_CPU, NULL);
    failures += model.prepare(&on_cpu, &prepared) || model.run(prepared, &on_cpu, &outs[1]);
    const char *failed = trouble->failed;
    ck_assert_int_le(failures, failed != NULL);
    if (failures)
        ck_assert_msg(strstr(model.last_error(), "told to fail"), "%s", model.last_error());
    else if (failed) /* These only tidy up, once the results are there. */
        ck_assert_msg(words_contain("cuCtxPopCurrent_v2 cuCtxSynchronize cuMemFree_v2", failed),
                      "%s", failed);
    trouble->failing_call = 0;
    model.free(&outs[0]);
    model.free(&outs[1]);
    model.free_weights(prepared);
    assert_no_leak();
    return failed != NULL;
}

START_TEST(a_failing_driver_call_gives_an_error_and_no_leak) {
    load();
    /* cuInit is the first call only once. */
    survive_failing_call(1);
    ck_assert_str_eq(simulator_trouble(simulator)->failed, "cuInit");
    int call = 1;
    while (survive_failing_call(call))
        call++;
    ck_assert_int_gt(call, 40);
}

/* Scatters to the positions w + 1, of which the last is out of bounds for `numbers`. */
static const char scatter_source[] =
    "@I.ir_module\n"
    "class Module:\n"
    "    @R.function\n"
    "    def main(x: R.Tensor((64,), 'float32'), w: R.Tensor((64,), 'float32')):\n"
    "        R.func_attr({'num_input': 1})\n"
    "        at = R.astype(R.add(w, R.const(1, 'float32')), 'int32')\n"
    "        return R.scatter_elements(x, at, w)\n";
#define BAD_INDEX \
    "test.ir:7:16: R.scatter_elements: index 64 is out of bounds for an axis of extent 64"

START_TEST(a_bad_index_is_reported_by_the_next_wait_or_call) {
    load_text(scatter_source);
    create_gpu_context(0);
    DLTensor x = on_gpu(0, 0), zeros = on_gpu(0, 0), out = on_gpu(0, 0), on_host = {0};
    MUST("cuMemsetD8Async", zeros.data, 0, (size_t)BYTES, NULL);
    /* No call waits, so the stand-in has run none of these when the next one starts. */
    SUCCEEDS(model.main(&x, &zeros, &out));
    SUCCEEDS(model.main(&x, &x, &out));
    SUCCEEDS(model.main(&x, &zeros, &out));
    FAILS(model.synchronize(), BAD_INDEX " (perhaps in an earlier call)");
    SUCCEEDS(model.synchronize());

    SUCCEEDS(model.main(&x, &x, &out));
    float values[COUNT];
    download(values, out.data, BYTES, NULL);
    ck_assert_msg(values[0] == 0 && values[1] == 0 && values[63] == 62, "a stray store");
    FAILS(model.main(&x, &zeros, &out), BAD_INDEX);
    SUCCEEDS(model.main(&x, &zeros, &out));
    SUCCEEDS(model.synchronize());

    on_host.device_type = DL_DEVICE_CPU;
    FAILS(model.main(&x, &x, &on_host), BAD_INDEX);
    SUCCEEDS(model.synchronize());
}

START_TEST(a_bad_index_in_a_captured_call_is_reported_by_a_wait) {
    load_text(scatter_source);
    create_gpu_context(0);
    void *stream = create_stream();
    DLTensor x = on_gpu(0, 0), out = on_gpu(0, 0);
    SUCCEEDS(model.synchronize());
    SUCCEEDS(model.set_stream(stream));
    MUST("cuStreamBeginCapture_v2", stream, 0);
    SUCCEEDS(model.main(&x, &x, &out));
    void *graph = end_capture(stream);
    MUST("cuGraphLaunch", graph, stream);
    FAILS(model.synchronize(), BAD_INDEX);
    MUST("cuMemsetD8Async", x.data, 0, (size_t)BYTES, stream);
    MUST("cuGraphLaunch", graph, stream);
    SUCCEEDS(model.synchronize());
}

/* One state collects rows, and the other their running sums. */
static const char state_source[] =
    "@R.function\n"
    "def main(x: R.Tensor((64,), 'float32'), at: R.Tensor((1,), 'int64'),\n"
    "         a: R.Tensor(('m', 64), 'float32'), b: R.Tensor(('m', 64), 'float32')):\n"
    "    R.func_attr({'irc.state': 2})\n"
    "    more_a = R.builtin.append(a, R.reshape(x * R.take(x, at), (1, 64)))\n"
    "    more_b = R.builtin.append(b, R.sum(more_a, axis=0, keepdims=True))\n"
    "    return R.sum(more_b, axis=0), more_a, more_b\n";

START_TEST(a_state_grows_on_the_gpu_and_outlives_failed_calls) {
    Jit *jit = load_with_file(state_source, NULL);
    int (*step)(void *state, const DLTensor *x, const DLTensor *at, DLTensor *out);
    *(JitFunction **)&step = jit_find(jit, "model_main");
    FIND(create_state, "state_create");
    FIND(free_state, "state_free");
    void *state;
    SUCCEEDS(model.create_state(&state));
    int64_t index, one = 1;
    DLTensor at = {&index, DL_DEVICE_CPU, 0, 1, {DTYPE_CODE_INT, 64, 1}, &one};
    for (int rows = 1; rows <= 20; rows++) {
        DLTensor out = {0};
        index = COUNT;
        FAILS(step(state, &on_cpu, &at, &out), "out of bounds");
        index = 2;
        SUCCEEDS(step(state, &on_cpu, &at, &out));
        for (int i = 0; i < COUNT; i++)
            ck_assert_float_eq(((float *)out.data)[i], (float)(i * rows * (rows + 1)));
        model.free(&out);
    }
    model.free_state(state);
    assert_no_leak();
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, launches_are_replayed_as_a_graph_with_each_calls_tensors);
    tcase_add_test(tests, a_state_grows_on_the_gpu_and_outlives_failed_calls);
    tcase_add_test(tests, a_call_can_be_captured_in_the_callers_graph);
    tcase_add_test(tests, a_bad_index_in_a_captured_call_is_reported_by_a_wait);
    tcase_add_test(tests, without_a_driver_a_call_says_so);
    tcase_add_test(tests, a_call_uses_the_callers_context_and_stream);
    tcase_add_test(tests, calls_on_two_streams_do_not_share_a_workspace_at_once);
    tcase_add_test(tests, each_context_gets_its_own_kernels_and_memory);
    tcase_add_test(tests, a_call_runs_where_its_tensors_are);
    tcase_add_test(tests, threads_share_prepared_weights);
    tcase_add_test(tests, a_weights_file_is_copied_to_the_gpu);
    tcase_add_test(tests, a_bad_index_is_reported_by_the_next_wait_or_call);
    tcase_add_test(tests, a_failing_driver_call_gives_an_error_and_no_leak);
}
