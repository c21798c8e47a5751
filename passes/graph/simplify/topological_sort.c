/* Reorders pure bindings, depth first or breadth first, from the inputs or from the outputs. No
 * binding crosses an effect, a match_cast, a branch or the edge of a dataflow block. */
#include <string.h>

#include "ir/attribute.h"
#include "ir/graph.h"
#include "passes/graph/simplify/runs.h"
#include "passes/graph/uses.h"

typedef struct {
    bool is_breadth_first, from_outputs;
} Order;

typedef struct Vertex Vertex;
struct Vertex {
    const IrNode *binding;
    VECTOR(Vertex *) followers;
    int waits_for;
};

/* The bindings as a graph. From the outputs, both its edges and its vertices are reversed. */
static Vertex *build_graph(IrContext *ctx, IrList run, bool from_outputs) {
    Vertex *vertices = ARENA_ARRAY(ctx->arena, Vertex, run.count);
    Map defined = {0};
    for (int i = 0; i < run.count; i++) {
        Vertex *user = &vertices[from_outputs ? run.count - 1 - i : i];
        user->binding = run.items[i];
        Map uses = graph_count_uses(ctx, user->binding);
        VECTOR_EACH (MapEntry, use, uses) {
            Vertex *used = map_get(&defined, use->key);
            if (!used)
                continue;
            Vertex *leader = from_outputs ? user : used, *follower = from_outputs ? used : user;
            VECTOR_PUSH(ctx->arena, &leader->followers, follower);
            follower->waits_for++;
        }
        map_put(ctx->arena, &defined, ir_as_binding(user->binding)->var, user);
    }
    return vertices;
}

static IrList sort(IrContext *ctx, IrList run, const void *state) {
    const Order *order = state;
    Vertex *vertices = build_graph(ctx, run, order->from_outputs);
    /* A queue in [first, last) for breadth first, and a stack for depth first. */
    Vertex **ready = ARENA_ARRAY(ctx->arena, Vertex *, run.count);
    int first = 0, last = 0;
    for (int i = 0; i < run.count; i++) {
        Vertex *vertex = &vertices[order->is_breadth_first ? i : run.count - 1 - i];
        if (!vertex->waits_for)
            ready[last++] = vertex;
    }
    const IrNode **sorted = ARENA_ARRAY(ctx->arena, const IrNode *, run.count);
    for (int done = 0; done < run.count; done++) {
        Vertex *vertex = order->is_breadth_first ? ready[first++] : ready[--last];
        sorted[order->from_outputs ? run.count - 1 - done : done] = vertex->binding;
        bool is_reversed = order->is_breadth_first == order->from_outputs;
        for (int i = 0, count = vertex->followers.count; i < count; i++) {
            Vertex *follower = vertex->followers.items[is_reversed ? count - 1 - i : i];
            if (--follower->waits_for == 0)
                ready[last++] = follower;
        }
    }
    return (IrList){sorted, run.count};
}

/* Whether an option has the value `other`, and not `usual`. */
static bool choose(const PassContext *pass, const char *key, const char *usual, const char *other) {
    if (!ir_attribute(pass->options, key))
        return false;
    const char *value = ir_string_attribute(pass->options, key);
    if (!value || (strcmp(value, usual) != 0 && strcmp(value, other) != 0))
        ir_fail(pass->ctx, IR_NO_SPAN, "option '%s' of TopologicalSort must be %s or %s", key,
                usual, other);
    return !strcmp(value, other);
}

static const IrModule *sort_topologically(const PassContext *pass, const IrModule *module) {
    Order order = {choose(pass, "order", "depth-first", "breadth-first"),
                   choose(pass, "direction", "from-inputs", "from-outputs")};
    const IrModule *sorted =
        graph_rewrite_runs(pass->ctx, module, (GraphRunRules){.rewrite = sort, .state = &order});
    if (!ir_int_attribute(pass->options, "only_transforms", false))
        return sorted;
    IrModuleEditor editor = ir_edit_module(pass->ctx, module);
    IR_EACH (IrNode, function, sorted->functions)
        if (ir_int_attribute(ir_function_attributes(function), IR_KEY_NUM_INPUT, -1) == 0)
            ir_editor_put(&editor, function);
    return ir_editor_finish(&editor);
}

const PassInfo pass_topological_sort = {
    .name = "TopologicalSort",
    .summary = "Reorders pure bindings, depth first or breadth first.",
    .options = "order direction only_transforms",
    .on_module = sort_topologically,
};
