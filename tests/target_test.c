/* Reading target strings. */
#include <string.h>

#include "codegen/target.h"
#include "tests/test.h"

#define X86 "llvm -mtriple=x86_64-linux-gnu "

START_TEST(vectors_follow_the_cpu_and_its_features) {
    const struct {
        const char *text, *cpu;
        int bytes, registers;
    } cases[] = {
        {X86, "x86-64", 16, 16},
        {X86 "-mcpu=haswell -num-cores 4 -fast-math", "haswell", 32, 16},
        {X86 "-mattr=+avx512f", "x86-64", 64, 32},
        {X86 "-mcpu=skylake-avx512 -mattr=-avx512f", "skylake-avx512", 32, 16},
        {X86 "-mcpu=skylake-avx512 -mattr=-avx", "skylake-avx512", 16, 16},
        {"llvm -mtriple=aarch64-linux-gnu", "generic", 16, 32},
        {"{\"kind\": \"llvm\", \"keys\": [\"cpu\"], \"mtriple\": \"x86_64-linux-gnu\", \"mattr\": "
         "[\"+fma\", \"+avx2\"]}",
         "x86-64", 32, 16},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Target target = target_parse(ctx, cases[i].text);
        ck_assert_str_eq(target.cpu, cases[i].cpu);
        ck_assert_int_eq(target.vector_bytes, cases[i].bytes);
        ck_assert_int_eq(target.vector_registers, cases[i].registers);
    }
    Target host = target_parse(ctx, "llvm");
    ck_assert(target_has_host_architecture(ctx, &host) && host.level2_bytes > host.level1_bytes);
}

START_TEST(each_spelling_of_a_gpu_names_its_architecture) {
    const struct {
        const char *text;
        int architecture;
        bool is_simulated;
    } cases[] = {
        {"cuda", TARGET_USUAL_GPU},
        {"cuda -arch=sm_90", 90},
        {"cuda -arch=sm_120a", 120},
        {"nvidia/nvidia-b200", 100},
        {"cuda-sim -arch=sm_75", 75, true},
        {"nvptx -mcpu=sm_86 -mtriple=nvptx64-nvidia-cuda", 86},
        {"{\"kind\": \"cuda\", \"arch\": \"sm_89\"}", 89},
        {"nvidia/nvidia-h100", 90},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const Gpu *gpu = target_parse(ctx, cases[i].text).gpu;
        ck_assert_int_eq(gpu->architecture, cases[i].architecture);
        ck_assert_int_eq(gpu->is_simulated, cases[i].is_simulated);
    }
}

static void parse(IrContext *context, void *text) { target_parse(context, text); }

START_TEST(bad_targets_are_refused) {
    const char *cases[][2] = {
        {" ", "names no kind"},
        {"{\"kind\": 1}", "names no kind"},
        {"{\"kind\"", "not valid JSON"},
        {"metal", "unknown target 'metal'"},
        {"cuda -arch=sm_60", "not for 'sm_60'"},
        {"nvidia/abacus", "unknown GPU 'nvidia/abacus'"},
        {"llvm haswell", "expected -KEY=VALUE"},
        {"llvm -mtriple=riscv64-linux-gnu", "not for 'riscv64-linux-gnu'"},
        {X86 "-mcpu=haswel", "did you mean 'haswell'"},
        {X86 "-mattr=avx2", "must start with + or -"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        ck_assert(!ir_try(ctx, parse, (void *)cases[i][0]));
        ck_assert_msg(strstr(ctx->error, cases[i][1]), "%s", ctx->error);
    }
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, vectors_follow_the_cpu_and_its_features);
    tcase_add_test(tests, each_spelling_of_a_gpu_names_its_architecture);
    tcase_add_test(tests, bad_targets_are_refused);
}
