/* The automatic CPU rules, which turn stages into loops, and what they share. */
#ifndef IRC_PASSES_RULES_RULES_H
#define IRC_PASSES_RULES_RULES_H

#include "passes/plan/choices.h"
#include "passes/stage/contraction.h"
#include "passes/target/target.h"
#include "support/integer.h"

/* Statements, and the buffers that must live around them. */
typedef struct {
    IrVector buffers, statements;
    bool is_in_parallel; /* Set only for work that is ahead of one loop, and inside another. */
} Section;

typedef struct {
    IrContext *ctx;
    Arith *arith;
    const Target *target;
    bool strict_float;
    bool leads_to_jump; /* A sum of the kernel does; see passes/graph/jumps.h. */
    const Map *weights; /* The set of buffers that are known before the inputs are. */
    bool is_in_parallel;
    Section *ahead;   /* Work on weights alone, which opens the kernel. */
    Section *section; /* Where a rule puts its result. */
    Choices *choices; /* May be NULL. */
} Scheduler;

/* Appends loops that cover the stage to scheduler->section, or returns false and appends nothing.
 * `tiled` is the stage's contraction if the tiler would take it, or else NULL. */
typedef bool Rule(Scheduler *scheduler, Stage stage, const Contraction *tiled);
#define RULE(name) Rule rule_##name;
#include "passes/rules/list.h"
#undef RULE

/* rules.c */
/* Applies the first rule that takes the stage. */
void rule_stage(Scheduler *scheduler, Stage stage);
/* Makes groups a batch of products, unless they are so small that one vector should hold several.
 * Those run as a depthwise convolution does, with each input repeated for its group's filters. */
void rule_split_groups(Scheduler *scheduler, Stage *stage);

/* The parts of rules that other rules use. Each appends to scheduler->section too. */

/* map.c: vectors along the last axis, with transposed operands turned in registers. */
void rule_map(Scheduler *scheduler, Stage stage);
/* Copies `buffer` with `dimension` moved last, and returns `node` loading from that copy. */
const IrNode *rule_turn_buffer(Scheduler *scheduler, const IrNode *node, const IrBuffer *buffer,
                               int dimension);
/* Computes `weight`, a part of the stage's value, ahead of time, laid out as `axes` are ordered. */
void rule_copy_ahead(Scheduler *scheduler, Stage *stage, const IrNode *weight, IrList axes);
/* window.c: a small tile of results. With fewer columns than this, scalar code is faster. */
enum { FEWEST_COLUMNS = 4 };
void rule_window(Scheduler *scheduler, Stage *stage);
/* Whether it runs as fast with this padding computed in place of its loads. */
bool rule_window_absorbs(Scheduler *scheduler, const Stage *stage, const Stage *padding);
/* tiler.c: packed register tiles. */
bool rule_tile_applies(Scheduler *scheduler, const Stage *stage, Contraction *out);
void rule_tile(Scheduler *scheduler, Stage stage, Contraction contraction);
/* The cycles that the tiler's tiles take for each step of a reduction, edges included. */
double rule_tile_cycles(const Target *target, DType dtype, double rows, double columns);
/* winograd.c. Returns false, doing nothing, unless the stage is a 3x3 convolution that gains from
 * it. `padding`, which may be NULL, computes its input. */
bool rule_winograd(Scheduler *scheduler, const Stage *stage, const Stage *padding);
/* look_ahead.c. Returns false, doing nothing, unless `map` should fetch while it computes. It and
 * `last`, the end of its pipeline, run for one `row` at a time, which may be NULL. */
bool rule_look_ahead(Scheduler *scheduler, const Stage *map, const Stage *last, const IrAxis *row);
/* masked_tail.c. Bounds the stages of a block of rows, over which `row` runs, by their mask. */
void rule_skip_masked_tail(Scheduler *scheduler, Pipeline *pipeline, const IrAxis *row);
/* pipeline.c: epilogues, and stages that share their outer loops. */
void rule_pipeline(Scheduler *scheduler, Pipeline pipeline);

/* fusion.c */
/* Gives each reduction the map that alone reads it. An epilogue that transposes turns the
 * reduction's last axis against its operands. */
void rule_fuse_epilogues(Scheduler *scheduler, Pipeline *pipeline, bool may_transpose);
/* Lets reductions read through their padding, where `absorbs` agrees or is NULL. */
typedef bool RuleAbsorbs(Scheduler *scheduler, const Stage *reduction, const Stage *padding);
void rule_absorb_paddings(Scheduler *scheduler, Pipeline *pipeline, RuleAbsorbs *absorbs);
/* Finds, for every stage, the axis that runs in step with `axis` of the last one. */
bool rule_find_shared_axes(Scheduler *scheduler, const Pipeline *pipeline, const IrAxis *axis,
                           const IrAxis **axes);
/* Allocates the temporaries that are read and never written. */
void rule_keep_unwritten(Scheduler *scheduler, const Pipeline *pipeline);

/* loops.c */
const IrAxis *rule_axis(Scheduler *scheduler, const char *name, const IrNode *extent);
const IrAxis *rule_fixed_axis(Scheduler *scheduler, const char *name, int64_t extent);
/* An extent in pieces: `inner` runs within piece `outer`, and is shorter in the last. */
typedef struct {
    const IrAxis *outer, *inner;
    const IrNode *position;
} Pieces;
Pieces rule_cut(Scheduler *scheduler, const IrNode *extent, int64_t size, const char *outer_name,
                const char *inner_name);
/* A buffer of literal extents, which end with a 0. */
const IrBuffer *rule_buffer(Scheduler *scheduler, const char *name, DType dtype,
                            const int64_t *extents);
/* The product of the extents of `axes`. */
const IrNode *rule_count(Scheduler *scheduler, IrList axes);
/* The values of `axes` at one position in their row-major order. */
IrList rule_digits(Scheduler *scheduler, IrList axes, const IrNode *position);
/* The reverse: the position that their variables give. */
const IrNode *rule_position(Scheduler *scheduler, IrList axes);
/* `node` with the axes at that position. */
const IrNode *rule_at(Scheduler *scheduler, const IrNode *node, IrList axes,
                      const IrNode *position);
/* The pure conditions under which the first lazy choice in `node` takes its first arm. */
IrList rule_guards(IrContext *ctx, const IrNode *node);
/* Tests once, ahead of `loops`, those of the guards that depend on none of their `axes`. */
const IrNode *rule_unswitch(IrContext *ctx, const IrNode *loops, IrList guards, IrList axes);
const IrNode *rule_loop(Scheduler *scheduler, IrLoopKind kind, const IrAxis *axis,
                        const IrNode *body);
const IrNode *rule_nest(Scheduler *scheduler, IrLoopKind kind, IrList axes, const IrNode *body);
/* The same, with the outer axes shared among threads if `work` repays that. */
const IrNode *rule_parallel_nest(Scheduler *scheduler, IrList axes, double work,
                                 const IrNode *body);
/* The same, with the number of those axes as a choice of `stage`. */
const IrNode *rule_task_nest(Scheduler *scheduler, const Stage *stage, IrList axes, double work,
                             const IrNode *body);
/* The start of step `index` of `width` along a literal `extent`. The last moves back to fit. */
const IrNode *rule_step_start(IrContext *ctx, const IrNode *index, int64_t width, int64_t extent);
/* Stores the stage's element, given the total of its reduction. */
const IrNode *rule_finish(Scheduler *scheduler, const Stage *stage, const IrNode *total);

/* operands.c */
/* How far a load moves for one step of `axis`, or NULL if that varies. */
const IrNode *rule_stride(Scheduler *scheduler, const IrLoad *load, const IrAxis *axis);
/* Whether that is one element, or varies but is within the last dimension. */
bool rule_runs_along(Scheduler *scheduler, const IrLoad *load, const IrAxis *axis);
/* Merges neighbours among the stage's `axes` wherever every access stays evenly strided. */
IrList rule_merge_axes(Scheduler *scheduler, Stage *stage, IrList axes);
/* Sorts axes so that `load` moves least along the last. */
IrList rule_order_axes(Scheduler *scheduler, IrList axes, const IrLoad *load);
/* The load in `node` of the largest buffer, or NULL. */
const IrLoad *rule_largest_load(IrContext *ctx, const IrNode *node);
/* The load that moves with most of the stage's steps, and of several the largest. May be NULL. */
const IrLoad *rule_main_operand(IrContext *ctx, const Stage *stage);
/* A load that runs along `across`, in a stage whose output runs along `along`. */
typedef struct {
    const IrLoad *load;
    const IrAxis *across, *along;
    int lanes;
} Crossing;
/* Finds one whose two axes each have at least `lanes` elements. */
bool rule_find_crossing(Scheduler *scheduler, const Stage *stage, int lanes, Crossing *out);
bool rule_reads_only_weights(const Scheduler *scheduler, const IrNode *node);
/* `node` without a cast that widens it, since a narrow operand should stay narrow in memory. */
const IrNode *rule_narrow_value(const IrNode *node);

/* work.c */
/* A rough count of the operations in one evaluation of `node`, and in all of a stage. */
double rule_cost(IrContext *ctx, const IrNode *node);
double rule_work(IrContext *ctx, const Stage *stage);
/* The work to decide on threads by. A symbolic size may be large, so it always counts as enough;
 * the generated code decides again when it knows the size. */
double rule_thread_work(const Scheduler *scheduler, const Stage *stage);
double rule_statement_work(IrContext *ctx, const IrNode *statement);
bool rule_is_worth_threads(const Scheduler *scheduler, double work);
/* The threads to balance work among. */
int rule_threads(const Scheduler *scheduler);

/* scheduler.c */
/* `choices_ask` for a stage: see choices.h. Work on weights alone takes the preferred value. */
int64_t rule_choose(const Scheduler *scheduler, const Stage *stage, const char *name,
                    int64_t preferred, Candidates candidates);
bool rule_choose_flag(const Scheduler *scheduler, const Stage *stage, const char *name,
                      bool preferred);
/* Asks for the line of `element`, a load, to be brought into the cache. */
const IrNode *rule_fetch(IrContext *ctx, const IrNode *element);
void rule_emit(Scheduler *scheduler, const IrNode *statement);
/* A scheduler for the body of a loop over independent work, which collects into `section`. */
Scheduler rule_enter(const Scheduler *scheduler, Section *section, bool is_parallel);
const IrNode *rule_close(IrContext *ctx, Section section);
/* Appends `section`, which stands for `original` where `is_written` holds. */
void rule_append(Scheduler *scheduler, Section section, const IrNode *is_written,
                 const IrNode *original);
/* The kernel with all that the rules wrote as its body, marked as scheduled. */
const IrNode *rule_close_kernel(const Scheduler *scheduler, const IrPrimFunc *kernel);

static inline const IrNode *axis_var(const IrAxis *axis) { return IR_NODE(axis->var); }
static inline int64_t ceil_div(int64_t a, int64_t b) { return int_ceil_div(a, b); }

#endif
