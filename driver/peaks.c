#include "driver/peaks.h"

#include <math.h>
#include <string.h>

#include "codegen/program.h"
#include "parser/parser.h"
#include "passes/manager.h"
#include "support/clock.h"

/* The chains are enough to hide the latency of every FMA unit, and few enough for registers. */
enum { CHAINS = 12, TASKS = 768, ARITHMETIC_STEPS = 512, MEMORY_BYTES = 256 << 20 };
static const double measured_seconds = 0.3;

/* Each task updates its chains `steps` times. */
static const char *kernel_text(Arena *arena, int rows, int lanes, int steps, const char *update) {
    const char *each = arena_format(arena,
                                    "for c in T.unroll(%d):\n"
                                    "                for l in T.vectorized(%d):",
                                    CHAINS, lanes);
    return arena_format(arena,
                        "@T.prim_func\n"
                        "def main(A: T.Buffer((%d, %d, %d, %d), 'float32')):\n"
                        "    for task in T.parallel(%d):\n"
                        "        S = T.decl_buffer((%d, %d), 'float32', scope='local')\n"
                        "        for once in range(1):\n"
                        "            %s S[c, l] = A[task, 0, c, l]\n"
                        "        for step in range(%d):\n"
                        "            %s S[c, l] = %s\n"
                        "        for once in range(1):\n"
                        "            %s A[task, 0, c, l] = S[c, l]\n",
                        TASKS, rows, CHAINS, lanes, TASKS, CHAINS, lanes, each, steps, each, update,
                        each);
}

/* Returns the elements that the kernel updates in a second, at best. */
static double measure(IrContext *ctx, const Target *target, int rows, int steps,
                      const char *update) {
    int lanes = target_lanes(target, DTYPE_FLOAT32);
    const char *text = kernel_text(ctx->arena, rows, lanes, steps, update);
    const IrModule *module = pass_manager_run(&(PassManager){.ctx = ctx, .target = target},
                                              pass_list_parse(ctx, "lower"),
                                              parser_read(ctx, "peak", text, strlen(text), NULL));
    Program *program = program_load(ctx, module, module->functions.items[0],
                                    &(CodegenOptions){.target = target, .prefix = "peak"});
    const Tensor *zeros =
        tensor_create(ctx->arena, DTYPE_FLOAT32, 4, (int64_t[]){TASKS, rows, CHAINS, lanes});
    program_bind(program, &zeros);
    double best = INFINITY, started = clock_seconds();
    for (double deadline = started + measured_seconds; started < deadline;
         started = clock_seconds()) {
        program_run(program);
        best = fmin(best, clock_seconds() - started);
    }
    return (double)TASKS * steps * CHAINS * lanes / best;
}

Peaks peaks_measure(IrContext *ctx, const Target *target) {
    int rows = MEMORY_BYTES / (TASKS * CHAINS * target->vector_bytes);
    return (Peaks){
        .operations = 2 * measure(ctx, target, 1, ARITHMETIC_STEPS, "S[c, l] * 0.5 + 1.0"),
        .bytes = sizeof(float) * measure(ctx, target, rows, rows, "S[c, l] + A[task, step, c, l]"),
    };
}
