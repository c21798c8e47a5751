/* What the tuner sends a worker to compile: a module, passes and settings. */
#ifndef IRC_TUNE_RECIPE_H
#define IRC_TUNE_RECIPE_H

#include "driver/build.h"
#include "passes/plan/choices.h"
#include "tune/json.h"
#include "tune/outline.h"

/* A module as the first of `passes` would find it, and how to compile it. */
typedef struct {
    const char *text, *passes;
    const json_t *settings; /* From `recipe_settings`. */
    const char *space;      /* The schedule file that decisions are for; "" if for the rules. */
    const char *function;   /* The Relax function that they are for; "" if for the one kernel. */
} Recipe;

/* The part of `settings` that a worker needs. The tensor files are left out unless `with_inputs`.
 * `model` is a file to take the weights from, or NULL. */
json_t *recipe_settings(const BuildSettings *settings, bool with_inputs, const char *model);
/* The passes from that position on, as `Recipe.passes` holds them. */
const char *recipe_passes(IrContext *ctx, PassList passes, int first);
Recipe recipe_copy(Arena *arena, const Recipe *recipe);
/* A text that is the same for equal recipes. */
const char *recipe_key(IrContext *ctx, const Recipe *recipe);

/* Parses the recipe in `ctx`, with which the result lives. */
Build recipe_read(IrContext *ctx, const Recipe *recipe);
/* The same, but fails unless the module has a function to run, and something to decide about. */
Build recipe_read_task(IrContext *ctx, const Recipe *recipe);
const IrNode *recipe_entry(IrContext *ctx, const Recipe *recipe, const IrModule *module);
/* Tensors for the entry: from the files that the recipe names, or else random. */
const Tensor *const *recipe_arguments(IrContext *ctx, const Build *build,
                                      const IrEntryPoint *entry);
/* The build of the task, under the decisions. */
Build recipe_decide(IrContext *ctx, const Recipe *recipe, Decisions decisions);

typedef struct {
    Decisions made;      /* All that the rules or the space make for the recipe's kernel. */
    TuneOutline outline; /* Known only for a space on a CPU. */
} RecipePlan;
RecipePlan recipe_plan(IrContext *ctx, const Recipe *recipe, Decisions wanted);

#endif
