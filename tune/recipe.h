/* What the tuner sends a worker to compile: a module, passes and settings. */
#ifndef IRC_TUNE_RECIPE_H
#define IRC_TUNE_RECIPE_H

#include "driver/build.h"
#include "passes/plan/choices.h"
#include "tune/json.h"
#include "tune/outline.h"

/* A module as AutoSchedule would find it, and how to compile it. */
typedef struct {
    const char *text, *passes;
    const json_t *settings; /* From `recipe_settings`. */
    const char *space;      /* The schedule file that decisions are for; "" if for the rules. */
} Recipe;

/* The part of `settings` that a worker needs. The tensor files are left out unless `with_inputs`.
 */
json_t *recipe_settings(const BuildSettings *settings, bool with_inputs);
Recipe recipe_copy(Arena *arena, const Recipe *recipe);
/* A text that is the same for equal recipes. */
const char *recipe_key(IrContext *ctx, const Recipe *recipe);

/* Parses the recipe in `ctx`, with which the result lives. */
Build recipe_read(IrContext *ctx, const Recipe *recipe);
/* The same, but fails unless the module has a kernel and a function that calls it. */
Build recipe_read_task(IrContext *ctx, const Recipe *recipe);
/* The build of the task, with its kernel scheduled by the decisions. */
Build recipe_decide(IrContext *ctx, const Recipe *recipe, Decisions decisions);

typedef struct {
    Decisions made;      /* All that the rules or the space make for the recipe's kernel. */
    TuneOutline outline; /* Known only for a space on a CPU. */
} RecipePlan;
RecipePlan recipe_plan(IrContext *ctx, const Recipe *recipe, Decisions wanted);

#endif
