/* The way from a file to code that compile, run and bench share. */
#ifndef IRC_CMD_BUILD_H
#define IRC_CMD_BUILD_H

#include "cmd/options.h"
#include "codegen/program.h"

typedef struct {
    const Options *options;
    CodegenOptions codegen;
    const IrModule *module;      /* As it was read, and after `build_lower` as it is compiled. */
    const IrModule *unscheduled; /* As the automatic rules found it, if they ran. */
    bool stores_weights;         /* They go to `codegen.weights_file`, and are not embedded. */
} Build;

/* A build that has no module yet. */
Build build_start(const Options *options, const char *prefix);
/* Reads the module, and marks the weights of --params in it. */
Build build_read(IrContext *ctx, const Options *options, const char *prefix);
/* Runs the pipeline and prepares the weights. */
void build_lower(IrContext *ctx, Build *build);
CodegenOutput build_generate(IrContext *ctx, const Build *build, CodegenFormat format);
/* After `build_lower`: a schedule file that gives the same code. */
const char *build_schedule_file(IrContext *ctx, const Build *build);
/* Lowers and compiles the module, and loads the function of that name into this process. */
Program *build_load(IrContext *ctx, Build *build, const char *name);

#endif
