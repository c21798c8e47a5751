/* The bodies of Relax functions: bindings, dataflow blocks and branches. */
#include "ir/print/printer.h"

#include "ir/traversal/walk.h"

/* ---- Which variables are used, and which leave their dataflow block ---- */

typedef struct {
    Printer *printer;
    Map closed; /* The variables of the dataflow blocks that have ended. */
} UseSearch;

static const IrBinding *binding_at(const IrScope *scope, int index) {
    return ir_as_binding(scope->bindings.items[index]);
}

/* The end of the run of bindings from `begin` that are all inside, or all outside, dataflow. */
static int run_end(const IrScope *scope, int begin) {
    int end = begin + 1;
    while (end < scope->bindings.count &&
           binding_at(scope, end)->in_dataflow == binding_at(scope, begin)->in_dataflow)
        end++;
    return end;
}

static IrWalkStep note_uses(const IrNode *node, void *state) {
    UseSearch *search = state;
    IrContext *ctx = search->printer->ctx;
    if (ir_as_var(node)) {
        map_add(ctx->arena, &search->printer->used, node);
        if (map_has(&search->closed, node))
            map_add(ctx->arena, &search->printer->outputs, node);
    }
    const IrScope *scope = ir_as_scope(node);
    if (!scope)
        return IR_WALK_ENTER;
    for (int begin = 0, end = 0; begin < scope->bindings.count; begin = end) {
        end = run_end(scope, begin);
        IrList run = ir_list_slice(scope->bindings, begin, end);
        IR_EACH (IrBinding, binding, run) {
            ir_walk(ctx, &binding->var->node.type->node, note_uses, search);
            ir_walk(ctx, binding->value, note_uses, search);
        }
        IR_EACH (IrBinding, binding, run)
            if (binding->in_dataflow)
                map_add(ctx->arena, &search->closed, binding->var);
    }
    ir_walk(ctx, scope->result, note_uses, search);
    return IR_WALK_SKIP;
}

void print_find_uses(Printer *printer, const IrNode *root) {
    printer->used = printer->outputs = (Map){0};
    ir_walk(printer->ctx, root, note_uses, &(UseSearch){.printer = printer});
}

/* ---- Bindings ---- */

static void print_bindings(Printer *printer, const IrScope *scope);
static void print_named(Printer *printer, const IrBinding *binding, const char *name);

static void print_target(Printer *printer, const char *name, const IrType *type,
                         const IrNode *value) {
    print_text(printer, name);
    /* A large type that the value gives anyway is left out, or a tuple that is wrapped again and
     * again would be written out each time. */
    if (type && (type != value->type || type->node.size <= PRINT_LARGE_SIZE)) {
        print_text(printer, ": ");
        print_type(printer, &type->node);
    }
    print_text(printer, " = ");
}

/* An arm of an `if` gives its result by binding the `if`'s own name last. */
static void print_arm(Printer *printer, const IrScope *arm, const char *name) {
    int scope = print_open_suite(printer);
    const IrBinding *last = arm->bindings.count ? binding_at(arm, arm->bindings.count - 1) : NULL;
    bool ends_in_result = last && IR_NODE(last->var) == arm->result && !last->in_dataflow &&
                          !ir_as_function(last->value);
    IrScope rest = *arm;
    rest.bindings.count -= ends_in_result;
    print_bindings(printer, &rest);
    if (ends_in_result) {
        print_named(printer, last, name);
    } else {
        print_target(printer, name, arm->result->type, arm->result);
        print_value(printer, arm->result);
        print_end_line(printer);
    }
    print_close_suite(printer, scope);
}

static void print_named(Printer *printer, const IrBinding *binding, const char *name) {
    const IrBranch *branch = ir_as_branch(binding->value);
    const IrType *type = binding->var->node.type;
    if (branch) {
        print_text(printer, "if ");
        print_value(printer, branch->condition);
        print_arm(printer, branch->then, name);
        print_text(printer, "else");
        print_arm(printer, branch->otherwise, name);
    } else if (ir_as_function(binding->value)) {
        print_nested_function(printer, ir_as_function(binding->value), name);
    } else {
        print_target(printer, name, type, binding->value);
        print_text(printer, binding->is_cast ? "R.match_cast(" : "");
        print_value(printer, binding->value);
        if (binding->is_cast) {
            print_separator(printer);
            print_type(printer, &type->node);
        }
        print_line(printer, binding->is_cast ? ")" : "");
    }
}

/* Whether the binding is a call that is there only for its effect. */
static bool is_bare_call(const Printer *printer, const IrBinding *binding) {
    const IrType *type = binding->var->node.type;
    return ir_as_call(binding->value) && !binding->is_cast && !binding->in_dataflow &&
           type == binding->value->type && type->type_kind == IR_TYPE_TUPLE &&
           !type->fields.count && !map_has(&printer->used, binding->var);
}

void print_binding(Printer *printer, const IrBinding *binding) {
    if (is_bare_call(printer, binding)) {
        print_value(printer, binding->value);
        print_end_line(printer);
    } else {
        print_named(printer, binding, print_define(printer, &binding->var->node));
    }
}

/* The block's names stay taken after it, though its shared expressions do not stay named. */
static void print_dataflow(Printer *printer, IrList bindings) {
    IrVector outputs = {0};
    IR_EACH (IrBinding, binding, bindings) {
        print_define(printer, &binding->var->node);
        if (map_has(&printer->outputs, binding->var))
            ir_push(printer->ctx, &outputs, &binding->var->node);
    }
    print_text(printer, "with R.dataflow()");
    int scope = print_open_suite(printer);
    IR_EACH (IrBinding, binding, bindings)
        print_named(printer, binding, map_get(&printer->names, binding->var));
    print_text(printer, "R.output(");
    print_items(printer, ir_finish(outputs), print_name);
    print_line(printer, ")");
    print_close_suite(printer, scope);
}

static void print_bindings(Printer *printer, const IrScope *scope) {
    for (int begin = 0, end = 0; begin < scope->bindings.count; begin = end) {
        end = run_end(scope, begin);
        IrList run = ir_list_slice(scope->bindings, begin, end);
        if (binding_at(scope, begin)->in_dataflow)
            print_dataflow(printer, run);
        else
            IR_EACH (IrBinding, binding, run)
                print_binding(printer, binding);
    }
}

void print_scope(Printer *printer, const IrScope *scope) {
    print_bindings(printer, scope);
    print_text(printer, "return ");
    print_value(printer, scope->result);
    print_end_line(printer);
}
