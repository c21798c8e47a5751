/* Writes constraints in isl's notation. Each variable, quotient, minimum or choice is a dimension
 * with a constraint that defines it everywhere, so it may be used under a negation too. */
#include "ir/analysis/polyhedron.h"

#include <inttypes.h>
#include <isl/ctx.h>
#include <isl/options.h>
#include <isl/point.h>
#include <isl/set.h>
#include <isl/val.h>

#include "support/text.h"

enum { OPERATION_LIMIT = 50000, DIMENSION_LIMIT = 64, SPLIT_LIMIT = 6 };

struct Polyhedron {
    IrContext *ctx;
    Arith *arith;
    Map names[2]; /* For each side, the text of the expressions translated so far. */
    IrVector parameters;
    int dimension_count;
    int split_count; /* Alternatives, each of which may double the pieces of the set. */
    Text premise, claim, *current;
    bool is_exact;
};

static const char *const comparisons[IR_OPERATOR_COUNT] = {
    [IR_EQ] = "=", [IR_NE] = "!=", [IR_LT] = "<", [IR_LE] = "<=", [IR_GT] = ">", [IR_GE] = ">="};

#define FORMAT(set, ...) arena_format((set)->ctx->arena, __VA_ARGS__)

static const char *affine(Polyhedron *set, int side, const IrNode *node);

static const char *new_dimension(Polyhedron *set) {
    return FORMAT(set, "x%d", set->dimension_count++);
}

static const char *unknown(Polyhedron *set) {
    set->is_exact = false;
    return new_dimension(set);
}

static const char *parameter(Polyhedron *set, const IrNode *var) {
    const char *name = FORMAT(set, "p%d", set->parameters.count);
    ir_push(set->ctx, &set->parameters, var);
    for (int side = 0; side < 2; side++)
        map_put(set->ctx->arena, &set->names[side], var, name);
    ArithBounds bounds = arith_bounds(set->arith, var);
    if (bounds.min > INT32_MIN)
        text_format(&set->premise, " and %s >= %" PRId64, name, bounds.min);
    if (bounds.max < INT32_MAX)
        text_format(&set->premise, " and %s <= %" PRId64, name, bounds.max);
    return name;
}

static const char *formula(Polyhedron *set, int side, const IrNode *node) {
    const IrBinary *binary = ir_as_binary(node);
    const IrIntrinsic *call = ir_as_intrinsic(node);
    set->split_count +=
        node->kind == IR_NOT || ir_as_operation(node, IR_OR) || ir_as_operation(node, IR_NE);
    if (node->kind == IR_INT)
        return ir_is_int(node, 0) ? "0 = 1" : "0 = 0";
    if (node->kind == IR_NOT)
        return FORMAT(set, "not (%s)", formula(set, side, ir_as_not(node)->value));
    if (call && call->intrinsic == IR_INTRINSIC_LIKELY)
        return formula(set, side, call->arguments.items[0]);
    if (!binary || (binary->op != IR_AND && binary->op != IR_OR && !comparisons[binary->op]))
        return FORMAT(set, "%s = 0", unknown(set));
    if (comparisons[binary->op]) {
        const char *left = affine(set, side, binary->left);
        return FORMAT(set, "%s %s %s", left, comparisons[binary->op],
                      affine(set, side, binary->right));
    }
    const char *left = formula(set, side, binary->left);
    return FORMAT(set, "(%s) %s (%s)", left, binary->op == IR_AND ? "and" : "or",
                  formula(set, side, binary->right));
}

static const char *choice(Polyhedron *set, const char *condition, const char *if_true,
                          const char *if_false) {
    const char *name = new_dimension(set);
    set->split_count++;
    text_format(&set->premise, " and (((%s) and %s = %s) or ((not (%s)) and %s = %s))", condition,
                name, if_true, condition, name, if_false);
    return name;
}

static const char *scaled(Polyhedron *set, int64_t factor, const char *value) {
    return FORMAT(set, "(%" PRId64 " * (%s))", factor, value);
}

static const char *floor_quotient(Polyhedron *set, const char *value, int64_t divisor) {
    const char *name = new_dimension(set);
    text_format(&set->premise, " and 0 <= %s - %s < %" PRId64, value, scaled(set, divisor, name),
                divisor);
    return name;
}

static const char *division(Polyhedron *set, IrOperator op, const char *value, int64_t divisor) {
    const char *quotient = floor_quotient(set, value, divisor);
    if (op == IR_DIV || op == IR_MOD) {
        const char *raised = FORMAT(set, "(%s + %" PRId64 ")", value, divisor - 1);
        const char *ceiling = floor_quotient(set, raised, divisor);
        quotient = choice(set, FORMAT(set, "%s >= 0", value), quotient, ceiling);
    }
    if (op == IR_DIV || op == IR_FLOOR_DIV)
        return quotient;
    return FORMAT(set, "(%s - %s)", value, scaled(set, divisor, quotient));
}

static const char *operation(Polyhedron *set, int side, const IrBinary *binary) {
    const char *left = affine(set, side, binary->left);
    const char *right = affine(set, side, binary->right);
    int64_t literal = ir_int_or(binary->right, -1);
    bool is_shift = literal >= 0 && literal < 31;
    switch (binary->op) {
    case IR_ADD:
        return FORMAT(set, "(%s + %s)", left, right);
    case IR_SUB:
        return FORMAT(set, "(%s - %s)", left, right);
    case IR_MUL:
        if (ir_get_int(binary->right, &literal))
            return scaled(set, literal, left);
        return ir_get_int(binary->left, &literal) ? scaled(set, literal, right) : unknown(set);
    case IR_DIV:
    case IR_MOD:
    case IR_FLOOR_DIV:
    case IR_FLOOR_MOD:
        return literal > 0 ? division(set, binary->op, left, literal) : unknown(set);
    case IR_SHIFT_LEFT:
        return is_shift ? scaled(set, 1 << literal, left) : unknown(set);
    case IR_SHIFT_RIGHT:
        return is_shift ? floor_quotient(set, left, 1 << literal) : unknown(set);
    case IR_MIN:
        return choice(set, FORMAT(set, "%s < %s", left, right), left, right);
    case IR_MAX:
        return choice(set, FORMAT(set, "%s > %s", left, right), left, right);
    default:
        return unknown(set);
    }
}

static const char *translate(Polyhedron *set, int side, const IrNode *node) {
    const IrSelect *select = ir_as_select(node);
    if (select) {
        const char *condition = formula(set, side, select->condition);
        const char *if_true = affine(set, side, select->if_true);
        return choice(set, condition, if_true, affine(set, side, select->if_false));
    }
    switch (node->kind) {
    case IR_INT:
        return FORMAT(set, "(%" PRId64 ")", ir_as_int(node)->value);
    case IR_VAR:
        return parameter(set, node);
    case IR_CAST:
        return affine(set, side, ir_as_cast(node)->value);
    case IR_BINARY:
        return operation(set, side, ir_as_binary(node));
    default:
        return unknown(set);
    }
}

static const char *affine(Polyhedron *set, int side, const IrNode *node) {
    if (!ir_is_known_index(node))
        return unknown(set);
    const char *text = map_get(&set->names[side], node);
    if (!text) {
        text = translate(set, side, node);
        map_put(set->ctx->arena, &set->names[side], node, text);
    }
    return text;
}

static void add_instances(Polyhedron *set, int side, const IrAccess *access) {
    set->is_exact &= access->is_certain;
    IR_EACH (IrFor, loop, access->loops) {
        const char *min = affine(set, side, loop->min);
        const char *extent = affine(set, side, loop->extent);
        const char *name = new_dimension(set);
        map_put(set->ctx->arena, &set->names[side], loop->var, name);
        text_format(&set->premise, " and %s <= %s < %s + %s", min, name, min, extent);
    }
    IR_EACH (IrNode, condition, access->conditions) {
        const char *text = formula(set, side, condition);
        text_format(&set->premise, " and (%s)", text);
    }
}

Polyhedron *polyhedron_create(IrContext *ctx, Arith *arith, const IrAccess *first,
                              const IrAccess *second) {
    Polyhedron *set = ARENA_NEW(ctx->arena, Polyhedron);
    *set = (Polyhedron){.ctx = ctx, .arith = arith, .current = &set->premise, .is_exact = true};
    set->premise.arena = set->claim.arena = ctx->arena;
    add_instances(set, 0, first);
    if (second)
        add_instances(set, 1, second);
    return set;
}

void polyhedron_require(Polyhedron *set, PolyhedronValue left, IrOperator op,
                        PolyhedronValue right) {
    const char *left_text = affine(set, left.side, left.expression);
    const char *right_text = affine(set, right.side, right.expression);
    text_format(set->current, " and %s %s %s", left_text, comparisons[op], right_text);
}

void polyhedron_begin_claim(Polyhedron *set) { set->current = &set->claim; }

IrList polyhedron_parameters(const Polyhedron *set) { return ir_finish(set->parameters); }

static void append_names(Text *text, char letter, int count) {
    for (int i = 0; i < count; i++)
        text_format(text, "%s%c%d", i ? ", " : "", letter, i);
}

/* isl's functions pass a NULL on, so giving up needs no test until the end. */
static isl_set *read_set(const Polyhedron *set, isl_ctx *isl, const char *claim) {
    if (set->dimension_count > DIMENSION_LIMIT || set->split_count > SPLIT_LIMIT)
        return NULL;
    Text text = {.arena = set->ctx->arena};
    text_append(&text, "[");
    append_names(&text, 'p', set->parameters.count);
    text_append(&text, "] -> { [");
    append_names(&text, 'x', set->dimension_count);
    text_format(&text, "] : 0 = 0%s%s }", text_string(&set->premise), claim);
    /* isl's reader would print a syntax error on reaching the cap. Its work still counts. */
    unsigned long cap = isl_ctx_get_max_operations(isl);
    isl_ctx_set_max_operations(isl, 0);
    isl_set *points = isl_set_read_from_str(isl, text_string(&text));
    isl_ctx_set_max_operations(isl, cap);
    return points;
}

static isl_ctx *open_isl(unsigned long operations) {
    isl_ctx *isl = isl_ctx_alloc();
    isl_options_set_on_error(isl, ISL_ON_ERROR_CONTINUE);
    isl_ctx_set_max_operations(isl, operations);
    return isl;
}

static void close_isl(void *isl) { isl_ctx_free(isl); }

bool polyhedron_is_empty(Polyhedron *set) {
    isl_ctx *isl = open_isl(OPERATION_LIMIT);
    isl_set *points = read_set(set, isl, text_string(&set->claim));
    bool is_empty = isl_set_is_empty(points) == isl_bool_true;
    isl_set_free(points);
    close_isl(isl);
    return is_empty;
}

static bool holds_for_all_parameters(const Polyhedron *set, isl_ctx *isl, isl_set *points) {
    if (isl_set_is_empty(points) != isl_bool_false)
        return false;
    if (set->parameters.count == 0)
        return true;
    isl_set *possible = isl_set_params(read_set(set, isl, ""));
    isl_set *claimed = isl_set_params(isl_set_copy(points));
    bool holds = isl_set_is_subset(possible, claimed) == isl_bool_true;
    isl_set_free(possible);
    isl_set_free(claimed);
    return holds;
}

/* Reads the last `count` coordinates of the earliest point, at some choice of the parameters. */
static bool read_witness(const Polyhedron *set, isl_set *points, int count, int64_t *results) {
    isl_point *parameters = isl_set_sample_point(isl_set_params(isl_set_copy(points)));
    isl_set *chosen =
        isl_set_intersect_params(isl_set_copy(points), isl_set_from_point(parameters));
    isl_point *point = isl_set_sample_point(isl_set_lexmin(chosen));
    bool is_found = isl_point_is_void(point) == isl_bool_false;
    for (int i = 0; is_found && i < count; i++) {
        int position = set->dimension_count - count + i;
        isl_val *value = isl_point_get_coordinate_val(point, isl_dim_set, position);
        results[i] = isl_val_get_num_si(value);
        is_found = value != NULL;
        isl_val_free(value);
    }
    isl_point_free(point);
    return is_found;
}

bool polyhedron_prove(Polyhedron *set, PolyhedronBudget *budget, const PolyhedronValue *values,
                      int count, int64_t *results) {
    for (int i = 0; i < count; i++)
        affine(set, values[i].side, values[i].expression);
    if (!set->is_exact)
        return false;
    for (int i = 0; i < count; i++) {
        const char *value = affine(set, values[i].side, values[i].expression);
        text_format(&set->premise, " and %s = %s", new_dimension(set), value);
    }
    if (!budget->isl) {
        budget->isl = open_isl(budget->operations);
        arena_defer(set->ctx->arena, close_isl, budget->isl);
    }
    isl_set *points = read_set(set, budget->isl, text_string(&set->claim));
    bool is_proven = holds_for_all_parameters(set, budget->isl, points) &&
                     read_witness(set, points, count, results);
    isl_set_free(points);
    /* Once the cap is reached, even an allocation fails. */
    isl_val *probe = isl_val_zero(budget->isl);
    budget->is_spent = !probe;
    isl_val_free(probe);
    return is_proven;
}
