/* The simulator's stand-in as libcuda.so.1, so that a library compiled with -t cuda runs unchanged.
 * The simulator cannot read PTX, and so compiles the kernels again from the library's source. */
#include <stdio.h>

#include "codegen/simulator/simulator.h"
#include "driver/build.h"

static Simulator *simulator;

static void compile_kernels(IrContext *ctx, void *path) {
    BuildSettings *settings = ARENA_NEW(ctx->arena, BuildSettings);
    *settings = (BuildSettings){.source.path = ir_intern(ctx, path), .target_text = "cuda-sim"};
    settings_choose_target(ctx, settings, 1);
    settings_add_passes(ctx, settings, words_split(ctx->arena, "default", " "), (Words){0}, true);
    Build *build = ARENA_NEW(ctx->arena, Build);
    *build = build_read(ctx, settings, "model");
    build_lower(ctx, build);
    CodegenOutput objects = build_generate(ctx, build, CODEGEN_OBJECT);
    simulator = jit_simulator(jit_load(ctx, &build->codegen, objects));
}

/* Starts a new GPU that has the kernels of this module. It lasts as long as the process, since a
 * library keeps the functions that it has looked up. */
bool stand_in_start(const char *path) {
    IrContext *ctx = ir_context_create();
    bool has_started = ir_try(ctx, compile_kernels, (void *)path);
    if (!has_started)
        fputs(ctx->error, stderr);
    return has_started;
}

JitFunction *stand_in_function(const char *symbol) {
    return simulator_driver_function(simulator, symbol);
}
