/* What to build, and how. */
#ifndef IRC_DRIVER_SETTINGS_H
#define IRC_DRIVER_SETTINGS_H

#include "driver/inputs.h"
#include "driver/model.h"
#include "passes/manager.h"

enum { SETTINGS_MOST_THREADS = 1000000 };

/* Follows a build, for dumps and timings. */
typedef struct {
    void (*start_passes)(void *state, PassList passes, const IrModule *module);
    void (*before_pass)(void *state, const PassManager *manager);
    void (*after_pass)(void *state, const PassManager *manager, const IrModule *output,
                       double seconds);
    void (*finish_passes)(void *state);
    /* Around a step that is not a pass, such as code generation. */
    void (*before_step)(void *state, const char *name);
    void (*after_step)(void *state, double seconds);
    void *state;
} BuildObserver;

/* The functions of tune/ that turn the winners in a database into attributes. */
typedef struct {
    const void *(*open)(const PassContext *pass, const char *path);
    const IrModule *(*decide_functions)(const PassContext *pass, const void *database);
    const IrModule *(*decide_kernels)(const PassContext *pass, const void *database);
} DatabaseReader;

/* A pointer is NULL where it does not apply. */
typedef struct {
    ModelSource source;
    const char *entry;
    InputSettings inputs;

    const char *target_text; /* What `target` was parsed from. NULL is this machine's CPU. */
    Target target;
    PassList passes;
    const char *schedule;     /* The path of the schedule file that `passes` applies. */
    const char *quantization; /* The format that `passes` narrows weights to. */
    Words states;             /* IN=OUT patterns. */
    bool strict_float, check_bounds, check_each;

    const char *database; /* The path of a tuning database. */
    const DatabaseReader *database_reader;
    const BuildObserver *observer;
} BuildSettings;

/* Parses `target_text` into `target`, and gives `ctx` the dimensions as size hints. */
void settings_choose_target(IrContext *ctx, BuildSettings *settings, int threads);
/* Appends the passes of each list, except the disabled ones. If code is to be generated, fails for
 * a disabled pass that it depends on. */
void settings_add_passes(IrContext *ctx, BuildSettings *settings, Words lists, Words disabled,
                         bool generates_code);
/* Inserts the pass that applies `schedule`: before the automatic rules, or else before lowering. */
void settings_add_schedule(IrContext *ctx, BuildSettings *settings);
/* Inserts QuantizeWeights, before any pass that would lift or legalize the products. */
void settings_add_quantization(IrContext *ctx, BuildSettings *settings);
/* The position of `pass` among the passes, or their count if it does not run. */
int settings_pass_position(const BuildSettings *settings, const PassInfo *pass);
/* The same for the first pass that takes decisions: FuseOps, ChooseLayouts or the rules. */
int settings_planning_position(const BuildSettings *settings);
/* Whether one of `names`, which are passes or their aliases, names `pass`. */
bool settings_name_pass(IrContext *ctx, Words names, const PassInfo *pass);
/* The pass that runs the automatic rules for the target. */
const PassInfo *settings_rules(const BuildSettings *settings);

#endif
