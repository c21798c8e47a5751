/* Steps that renumber iterations and keep their order: split, fuse, loop_partition and
 * add_unit_loop.
 *     for i in range(10): S(i)   =>   for i_0, i_1 in grid(3, 4): S(i_0 * 4 + i_1) if that is < 10
 * The new indices are left as built, which is the form that ir/analysis/sweep.h undoes. */
#include "passes/schedule/primitives.h"

#include "ir/attribute.h"
#include "ir/print.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/lookup.h"
#include "passes/schedule/nest.h"
#include "support/text.h"

/* As in TVM, the new loops are serial, whatever kind the old one had. */
static const IrFor *need_plain_loop(Schedule *schedule, const IrVar *var) {
    const IrFor *loop = schedule_need_loop(schedule, var);
    if (!loop)
        return NULL;
    const char *fault = NULL;
    if (loop->thread || loop->attributes.count)
        fault = "is already bound or annotated";
    else if (!ir_is_known_index(loop->min) || !ir_is_known_index(loop->extent))
        fault = "has bounds that read memory or are not signed indices";
    else if (ir_contains_kind(schedule->ctx, loop->body, IR_JUMP))
        fault = "holds a break, a continue or a return";
    if (fault)
        schedule_refuse(schedule, "loop '%s' %s", var->name, fault);
    return fault ? NULL : loop;
}

static const IrVar *numbered_var(IrContext *ctx, const IrVar *var, int number, DType dtype) {
    return ir_scalar_var(ctx, arena_format(ctx->arena, "%s_%d", var->name, number), dtype);
}

static bool is_harmless(const IrNode *bound) {
    return bound->kind == IR_INT || bound->kind == IR_VAR;
}

/* Runs `statement` only if `condition` holds. The test goes into the predicates of blocks where it
 * can, so that the loops stay directly nested. */
static const IrNode *guard(IrContext *ctx, const IrNode *condition, const IrNode *statement) {
    const IrFor *loop = ir_as_for(statement);
    const IrBlock *block = ir_as_block(statement);
    const IrAllocate *allocate = ir_as_allocate(statement);
    if (loop && ir_is_pure(loop->min) && ir_is_pure(loop->extent))
        return schedule_wrap(ctx, IR_LIST(ctx, statement), guard(ctx, condition, loop->body));
    if (block && (!block->predicate || ir_is_pure(block->predicate))) {
        IrBlock guarded = *block;
        guarded.predicate = ir_and(ctx, block->predicate, condition);
        return ir_commit(ctx, &guarded.node);
    }
    bool is_transparent = allocate != NULL;
    IR_EACH (IrNode, dimension, allocate ? allocate->buffer->shape : IR_EMPTY)
        is_transparent &= is_harmless(dimension);
    if (is_transparent) {
        IrAllocate guarded = *allocate;
        guarded.body = guard(ctx, condition, allocate->body);
        return ir_commit(ctx, &guarded.node);
    }
    if (statement->kind != IR_SEQUENCE)
        return ir_if(ctx, condition, statement, NULL);
    IrVector parts = {0};
    IR_EACH (IrNode, part, ir_as_sequence(statement)->statements)
        ir_push(ctx, &parts, guard(ctx, condition, part));
    return ir_sequence(ctx, ir_finish(parts));
}

/* Checks that each size is IrNone, at most once, or an index that is at least `least`. */
static bool check_sizes(Schedule *schedule, Arith *arith, IrList sizes, int least) {
    IrContext *ctx = schedule->ctx;
    int inferred = 0;
    IR_EACH (IrNode, size, sizes) {
        if (size->kind == IR_NONE)
            inferred++;
        else if (!ir_is_scalar(size) || !ir_is_known_index(size) ||
                 !arith_prove(arith, ir_le(ctx, ir_int64(ctx, least), size)))
            return schedule_refuse(schedule, "%s is not known to be an integer of at least %d",
                                   ir_show(ctx, size), least);
    }
    return (sizes.count > 0 && inferred <= 1) ||
           schedule_refuse(schedule, "expected a list of sizes with at most one None");
}

/* The dtype of `var`, or int64 if that could not count to `total`. */
static DType counter_dtype(Arith *arith, const IrVar *var, const IrNode *total) {
    return arith_bounds(arith, total).max > INT32_MAX ? DTYPE_INT64 : ir_dtype(&var->node);
}

/* Returns the int64 extents of the new loops. */
static IrList infer_factors(Schedule *schedule, Arith *arith, const IrFor *loop, IrList factors) {
    IrContext *ctx = schedule->ctx;
    int inferred = ir_list_find(factors, ir_none(ctx));
    IrList given = inferred < 0 ? factors : ir_list_without(ctx, factors, inferred);
    int64_t size = 1;
    IR_EACH (IrNode, factor, given)
        if (__builtin_mul_overflow(size, ir_int_or(factor, 1), &size) || size > INT64_MAX / 2) {
            schedule_refuse(schedule, "the factors of '%s' are too large", loop->var->name);
            return IR_EMPTY;
        }
    const IrNode *product = ir_product(ctx, given);
    if (inferred >= 0)
        return ir_list_with(ctx, factors, inferred,
                            arith_simplify(arith, ir_ceil_div(ctx, loop->extent, product)));
    if (arith_prove(arith, ir_le(ctx, loop->extent, product)))
        return factors;
    schedule_refuse(schedule, "the factors multiply to %s, which may not cover the extent %s",
                    ir_show(ctx, product), ir_show(ctx, loop->extent));
    return IR_EMPTY;
}

IrList schedule_split(Schedule *schedule, const IrVar *var, IrList factors, bool may_guard) {
    IrContext *ctx = schedule->ctx;
    const IrFor *loop = need_plain_loop(schedule, var);
    Arith *arith = loop ? schedule_facts(schedule, &loop->node) : NULL;
    if (!loop || !check_sizes(schedule, arith, factors, 1))
        return IR_EMPTY;
    IrList extents = infer_factors(schedule, arith, loop, factors);
    if (!extents.count)
        return IR_EMPTY;
    const IrNode *total = ir_product(ctx, extents);
    DType dtype = counter_dtype(arith, var, total);
    IrVector vars = {0};
    const IrNode *index = ir_int(ctx, dtype, 0);
    IR_EACH (IrNode, extent, extents) {
        const IrNode *part = &numbered_var(ctx, var, vars.count, dtype)->node;
        index = ir_add(ctx, ir_mul(ctx, index, ir_cast(ctx, dtype, extent)), part);
        ir_push(ctx, &vars, part);
    }
    const IrNode *body = ir_substitute(ctx, loop->body, &var->node, ir_add(ctx, loop->min, index));
    if (!arith_prove_equal(arith, total, ir_cast(ctx, DTYPE_INT64, loop->extent))) {
        if (!may_guard) {
            schedule_refuse(schedule,
                            "the factors may overshoot the extent %s, which needs a guard",
                            ir_show(ctx, loop->extent));
            return IR_EMPTY;
        }
        body = guard(ctx, ir_lt(ctx, index, loop->extent), body);
    }
    for (int i = vars.count - 1; i >= 0; i--)
        body = ir_loop(ctx, IR_LOOP_SERIAL, ir_as_var(vars.items[i]), extents.items[i], body);
    schedule_replace(schedule, &loop->node, body);
    return ir_finish(vars);
}

/* Returns the loops of `vars`, if each is the body of the last and has bounds that use none. */
static IrList need_rectangle(Schedule *schedule, IrList vars) {
    IrContext *ctx = schedule->ctx;
    IrVector loops = {0};
    IR_EACH (IrVar, var, vars) {
        const IrFor *loop = need_plain_loop(schedule, var);
        if (!loop)
            return IR_EMPTY;
        if (loops.count && ir_as_for(loops.items[loops.count - 1])->body != &loop->node) {
            schedule_refuse(schedule, "loop '%s' is not the whole body of the one before it",
                            var->name);
            return IR_EMPTY;
        }
        IR_EACH (IrFor, outer, loops)
            if (ir_contains(ctx, loop->extent, &outer->var->node) ||
                ir_contains(ctx, loop->min, &outer->var->node)) {
                schedule_refuse(schedule, "the bounds of loop '%s' depend on '%s'", var->name,
                                outer->var->name);
                return IR_EMPTY;
            }
        ir_push(ctx, &loops, &loop->node);
    }
    if (!loops.count)
        schedule_refuse(schedule, "expected at least one loop");
    return ir_finish(loops);
}

/* The value of each loop's variable, as a digit of `fused`. */
static IrList fused_values(IrContext *ctx, IrList loops, const IrVar *fused) {
    const IrNode **values = ARENA_ARRAY(ctx->arena, const IrNode *, loops.count);
    int outermost = 0;
    while (outermost < loops.count - 1 && ir_is_int(ir_loop_at(loops, outermost)->extent, 1))
        outermost++;
    const IrNode *rest = &fused->node;
    for (int i = loops.count - 1; i >= 0; i--) {
        const IrFor *loop = ir_loop_at(loops, i);
        values[i] = loop->min;
        if (i == outermost) {
            values[i] = ir_add(ctx, loop->min, rest);
        } else if (ir_int_or(loop->extent, 2) > 1) {
            values[i] = ir_add(ctx, loop->min, ir_floor_mod(ctx, rest, loop->extent));
            rest = ir_floor_div(ctx, rest, loop->extent);
        }
    }
    return (IrList){values, loops.count};
}

const IrVar *schedule_fuse(Schedule *schedule, IrList vars) {
    IrContext *ctx = schedule->ctx;
    IrList loops = need_rectangle(schedule, vars);
    if (!loops.count)
        return NULL;
    Arith *arith = schedule_facts(schedule, loops.items[0]);
    Text name = {.arena = ctx->arena};
    const IrNode *zero = ir_int64(ctx, 0), *total = ir_int64(ctx, 1);
    const IrVar *widest = ir_as_var(vars.items[0]);
    IR_EACH (IrFor, loop, loops) {
        text_format(&name, "%s_", loop->var->name);
        /* Two negative extents must not make a positive one. */
        bool is_size = arith_prove(arith, ir_le(ctx, zero, loop->extent));
        total = ir_mul(ctx, total, is_size ? loop->extent : ir_max(ctx, loop->extent, zero));
        if (ir_dtype(&loop->var->node).bits == 64)
            widest = loop->var;
    }
    text_append(&name, "fused");
    const IrVar *fused =
        ir_scalar_var(ctx, text_string(&name), counter_dtype(arith, widest, total));
    const IrNode *body = ir_substitute_all(ctx, ir_as_for(ir_list_last(loops))->body, vars,
                                           fused_values(ctx, loops, fused));
    schedule_replace(schedule, loops.items[0], ir_loop(ctx, IR_LOOP_SERIAL, fused, total, body));
    return fused;
}

typedef struct {
    const Schedule *schedule;
    int number;
} Part;

static const IrNode *rename_block(IrRewriter *rewriter, const IrNode *node) {
    const Part *part = rewriter->state;
    IrBlock block = *ir_as_block(ir_rewrite_children(rewriter, node));
    block.name = schedule_fresh_name(
        part->schedule, arena_format(rewriter->ctx->arena, "%s_part%d", block.name, part->number));
    return ir_commit(rewriter->ctx, &block.node);
}

/* The first part keeps the blocks and the inner loops; the others get copies. */
static const IrNode *part_body(const Schedule *schedule, const IrFor *loop, int number) {
    Part part = {schedule, number};
    IrRewriter copier = {.ctx = schedule->ctx,
                         .state = &part,
                         .on = {[IR_BLOCK] = rename_block},
                         .renews_definitions = true};
    return number ? ir_rewrite(&copier, loop->body) : loop->body;
}

IrList schedule_loop_partition(Schedule *schedule, const IrVar *var, IrList extents) {
    IrContext *ctx = schedule->ctx;
    const IrFor *loop = need_plain_loop(schedule, var);
    Arith *arith = loop ? schedule_facts(schedule, &loop->node) : NULL;
    if (!loop || !check_sizes(schedule, arith, extents, 0))
        return IR_EMPTY;
    IrVector vars = {0}, parts = {0};
    const IrNode *done = ir_int(ctx, ir_dtype(loop->extent), 0);
    IR_EACH (IrNode, given, extents) {
        const IrNode *left = arith_simplify(arith, ir_sub(ctx, loop->extent, done));
        const IrNode *extent = given->kind == IR_NONE ? left : given;
        bool is_last = vars.count == extents.count - 1;
        if (!arith_prove(arith, ir_binary(ctx, is_last ? IR_EQ : IR_LE, extent, left))) {
            schedule_refuse(schedule, "the parts are not known to add up to the extent %s",
                            ir_show(ctx, loop->extent));
            return IR_EMPTY;
        }
        const IrVar *part = numbered_var(ctx, var, vars.count, ir_dtype(&var->node));
        const IrNode *index = ir_add(ctx, &part->node, ir_add(ctx, loop->min, done));
        const IrNode *body =
            ir_substitute(ctx, part_body(schedule, loop, vars.count), &var->node, index);
        ir_push(ctx, &parts, ir_loop(ctx, IR_LOOP_SERIAL, part, extent, body));
        ir_push(ctx, &vars, &part->node);
        done = arith_simplify(arith, ir_add(ctx, done, extent));
    }
    schedule_replace(schedule, &loop->node, ir_sequence(ctx, ir_finish(parts)));
    return ir_finish(vars);
}

const IrVar *schedule_add_unit_loop(Schedule *schedule, const IrNode *target) {
    IrContext *ctx = schedule->ctx;
    const IrNode *statement = schedule_need_target(schedule, target);
    if (!statement)
        return NULL;
    if (ir_contains_kind(ctx, statement, IR_JUMP)) {
        schedule_refuse(schedule, "a break, a continue or a return is in the way");
        return NULL;
    }
    const IrVar *var = ir_scalar_var(ctx, "u", DTYPE_INT32);
    schedule_replace(schedule, statement,
                     ir_loop(ctx, IR_LOOP_SERIAL, var, ir_int64(ctx, 1), statement));
    return var;
}

void schedule_forget_unit_loops(Schedule *schedule, IrList vars) {
    IrContext *ctx = schedule->ctx;
    IR_EACH (IrVar, var, vars) {
        const IrFor *loop = schedule_loop(schedule, var);
        if (ir_is_int(loop->extent, 1) && ir_is_pure(loop->min))
            schedule_replace(schedule, &loop->node,
                             schedule_wrap(ctx, IR_LIST(ctx, &loop->node),
                                           ir_substitute(ctx, loop->body, &var->node, loop->min)));
    }
}
