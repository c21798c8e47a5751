/* Runs the bodies of loops with one range in one loop.
 *     for i: A(i)
 *     for j: B(j)    =>    for i_m: A(i_m); B(i_m)
 * The loops around them, up to the sequence that holds them all, merge too. */
#include "passes/schedule/primitives.h"

#include "ir/analysis/dependence.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/nest.h"

/* The loops that hold nothing but `loop`, and then `loop`. */
static IrList chain_to(const Schedule *schedule, const IrFor *loop, const IrSequence **parent) {
    IrList path = schedule_path(schedule, &loop->node);
    int top = path.count - 1;
    while (top > 0 && path.items[top - 1]->kind == IR_FOR)
        top--;
    *parent = top > 0 ? ir_as_sequence(path.items[top - 1]) : NULL;
    return ir_list_slice(path, top, path.count);
}

static bool is_like(Arith *arith, IrList chain, IrList model) {
    bool is_alike = chain.count == model.count;
    for (int i = 0; is_alike && i < chain.count; i++) {
        const IrFor *loop = ir_loop_at(chain, i), *other = ir_loop_at(model, i);
        is_alike = loop->loop_kind == IR_LOOP_SERIAL && !loop->attributes.count &&
                   ir_is_pure(loop->extent) && ir_is_int(loop->min, 0) &&
                   arith_prove_equal(arith, loop->extent, other->extent);
    }
    return is_alike;
}

/* Checks that nothing in `later` meets `earlier` in a later iteration of `loops`. */
static bool check_order(Schedule *schedule, Arith *arith, IrList loops, const IrNode *earlier,
                        const IrNode *later) {
    IrContext *ctx = schedule->ctx;
    int count = ir_accesses(ctx, schedule_wrap(ctx, loops, earlier)).count;
    IrAccesses accesses =
        ir_accesses(ctx, schedule_wrap(ctx, loops, ir_sequence(ctx, IR_LIST(ctx, earlier, later))));
    IrPairs pairs = ir_conflicting_pairs(ctx, arith, &accesses);
    VECTOR_EACH (IrPair, pair, pairs) {
        bool joins_them = pair->a - accesses.items < count && pair->b - accesses.items >= count;
        for (int i = 0; joins_them && i < loops.count; i++)
            if (ir_may_meet(ctx, arith, ir_flip_pair(*pair),
                            (IrDirection){ir_first_loops(i), i, -1}))
                return schedule_refuse(schedule, "merging may reverse a dependence between %s",
                                       ir_show_pair(ctx, *pair));
    }
    return true;
}

static IrList merged_headers(IrContext *ctx, IrList chain) {
    IrVector loops = {0};
    IR_EACH (IrFor, loop, chain) {
        const IrVar *var = ir_scalar_var(ctx, arena_format(ctx->arena, "%s_m", loop->var->name),
                                         ir_dtype(&loop->var->node));
        ir_push(ctx, &loops, ir_loop(ctx, IR_LOOP_SERIAL, var, loop->extent, ir_nothing(ctx)));
    }
    return ir_finish(loops);
}

/* Maps the outermost loop of each chain to its innermost. Returns their sequence, or NULL. */
static const IrSequence *find_chains(Schedule *schedule, IrList vars, Map *chains, IrList *model) {
    const IrSequence *common = NULL;
    IR_EACH (IrVar, var, vars) {
        const IrFor *loop = schedule_need_loop(schedule, var);
        const IrSequence *parent;
        IrAccesses accesses;
        if (!loop)
            return NULL;
        IrList chain = chain_to(schedule, loop, &parent);
        if (!schedule_need_accesses(schedule, chain.items[0], &accesses))
            return NULL;
        *model = common ? *model : chain;
        if (!parent || (common && parent != common) || map_has(chains, chain.items[0]) ||
            !is_like(schedule_facts(schedule, chain.items[0]), chain, *model))
            break;
        common = parent;
        map_put(schedule->ctx->arena, chains, chain.items[0], loop);
    }
    if (vars.count > 1 && chains->count == vars.count)
        return common;
    schedule_refuse(schedule, "expected two or more serial loops with the same ranges, at the same "
                              "depth of nests that stand side by side");
    return NULL;
}

const IrVar *schedule_merge(Schedule *schedule, IrList vars) {
    IrContext *ctx = schedule->ctx;
    Map chains = {0};
    IrList model = IR_EMPTY;
    const IrSequence *parent = find_chains(schedule, vars, &chains, &model);
    if (!parent)
        return NULL;
    Arith *arith = schedule_facts(schedule, &parent->node);
    IrList loops = merged_headers(ctx, model), before = IR_EMPTY, after = IR_EMPTY;
    const IrNode *body = NULL;
    IR_EACH (IrNode, statement, parent->statements) {
        const IrFor *loop = map_get(&chains, statement);
        if (!loop) {
            *(body ? &after : &before) = ir_list_append(ctx, body ? after : before, statement);
            continue;
        }
        const IrSequence *unused;
        const IrNode *part =
            ir_substitute_all(ctx, loop->body, ir_loop_vars(ctx, chain_to(schedule, loop, &unused)),
                              ir_loop_vars(ctx, loops));
        IrFootprint own = ir_footprint(ctx, statement), passed = ir_footprint_of_list(ctx, after);
        if (!schedule_check_commuting(schedule, loop->var->name, &own, &passed) ||
            (body && !check_order(schedule, arith, loops, body, part)))
            return NULL;
        body = body ? ir_sequence(ctx, IR_LIST(ctx, body, part)) : part;
    }
    before = ir_list_append(ctx, before, schedule_wrap(ctx, loops, body));
    schedule_replace(schedule, &parent->node, ir_sequence(ctx, ir_list_concat(ctx, before, after)));
    return ir_as_for(ir_list_last(loops))->var;
}
