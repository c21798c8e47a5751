#include "ir/analysis/prover.h"

#include <inttypes.h>

#include "ir/traversal/walk.h"
#include "support/text.h"

/* isl's operations for one search. Each search that runs out halves the budget of those after it,
 * since a module of tiled and unrolled kernels would use it all in every one. */
enum { FIRST_BUDGET = 160000, LEAST_BUDGET = 10000 };

int witness_ask(IrContext *ctx, Witness *witness, int side, IrList expressions) {
    int first = witness->values.count;
    IR_EACH (IrNode, expression, expressions)
        VECTOR_PUSH(ctx->arena, &witness->values, (PolyhedronValue){side, expression});
    return first;
}

bool prover_prove(Prover *prover, Polyhedron *set, Witness *witness) {
    witness->results = ARENA_ARRAY(prover->ctx->arena, int64_t, witness->values.count + 1);
    return polyhedron_prove(set, &prover->budget, witness->values.items, witness->values.count,
                            witness->results);
}

const char *witness_show(IrContext *ctx, const Witness *witness, int first, int count,
                         bool are_vars) {
    Text text = {.arena = ctx->arena};
    for (int i = first; i < first + count; i++) {
        text_append(&text, i > first ? ", " : "");
        if (are_vars)
            text_format(&text, "%s = ", ir_name(witness->values.items[i].expression));
        text_format(&text, "%" PRId64, witness->results[i]);
    }
    return text_string(&text);
}

static const char *verb(const IrAccess *access) {
    return access->is_update ? "updates" : access->is_write ? "writes" : "reads";
}

void prover_refuse_race(Prover *prover, IrPair pair, int position, IrLoopSet same) {
    IrContext *ctx = prover->ctx;
    IrDirection direction = {same, position, -1};
    if (prover->budget.is_spent || ir_quickly_apart(ctx, prover->arith, pair, direction))
        return;
    Polyhedron *set = ir_meetings(ctx, prover->arith, pair, direction);
    Witness witness = {0};
    IrList parameters = polyhedron_parameters(set);
    witness_ask(ctx, &witness, 0, pair.a->indices);
    int first = witness_ask(ctx, &witness, 0, ir_loop_vars(ctx, pair.a->loops));
    int second = witness_ask(ctx, &witness, 1, ir_loop_vars(ctx, pair.b->loops));
    int third = witness_ask(ctx, &witness, 0, parameters);
    if (!prover_prove(prover, set, &witness))
        return;
    const IrFor *loop = ir_loop_at(pair.a->loops, position);
    ir_fail(ctx, pair.b->span,
            "%s loop '%s' races on %s[%s]: iteration %s %s it, and iteration %s %s it%s%s",
            loop->thread ? loop->thread : "parallel", loop->var->name, pair.a->buffer->name,
            first ? witness_show(ctx, &witness, 0, first, false) : "()",
            witness_show(ctx, &witness, first, second - first, true), verb(pair.a),
            witness_show(ctx, &witness, second, third - second, true), verb(pair.b),
            parameters.count ? ", when " : "",
            witness_show(ctx, &witness, third, parameters.count, true));
}

static void renew_budget(Prover *prover, unsigned long *operations) {
    if (prover->budget.is_spent && *operations > LEAST_BUDGET)
        *operations /= 2;
    prover->budget = (PolyhedronBudget){.operations = *operations};
}

void prover_check_module(IrContext *ctx, const IrModule *module, ProverCheck *const *checks) {
    unsigned long operations = FIRST_BUDGET;
    IR_EACH (IrNode, node, module->functions) {
        const IrPrimFunc *function = ir_as_prim_func(node);
        if (!function || ir_contains_kind(ctx, function->body, IR_JUMP))
            continue;
        Prover prover = {
            .ctx = ctx, .arith = arith_create(ctx), .accesses = ir_accesses(ctx, function->body)};
        arith_enter(prover.arith, node);
        renew_budget(&prover, &operations);
        for (ProverCheck *const *check = checks; *check && prover.accesses.count; check++) {
            (*check)(&prover, function);
            renew_budget(&prover, &operations);
        }
    }
}
