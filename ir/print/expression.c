/* Scalar and vector expressions.
 *
 * An operator is written infix only if reading it back would give the very same node; where that
 * would fold, its constructor is written instead: T.Add(x, 0). The shared parts of a large
 * expression are named with T.meta_var, which the parser substitutes without binding anything. */
#include "ir/print/printer.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/expression.h"
#include "ir/range.h"
#include "ir/traversal/walk.h"

/* Python's, from the loosest. */
typedef enum {
    PRECEDENCE_ANY,
    PRECEDENCE_OR,
    PRECEDENCE_AND,
    PRECEDENCE_NOT,
    PRECEDENCE_COMPARISON,
    PRECEDENCE_SUM,
    PRECEDENCE_PRODUCT,
    PRECEDENCE_CALL,
} Precedence;

/* The others are written as calls. */
static const Precedence infix_precedence[IR_OPERATOR_COUNT] = {
    [IR_OR] = PRECEDENCE_OR,
    [IR_AND] = PRECEDENCE_AND,
    [IR_EQ] = PRECEDENCE_COMPARISON,
    [IR_NE] = PRECEDENCE_COMPARISON,
    [IR_LT] = PRECEDENCE_COMPARISON,
    [IR_LE] = PRECEDENCE_COMPARISON,
    [IR_GT] = PRECEDENCE_COMPARISON,
    [IR_GE] = PRECEDENCE_COMPARISON,
    [IR_ADD] = PRECEDENCE_SUM,
    [IR_SUB] = PRECEDENCE_SUM,
    [IR_MUL] = PRECEDENCE_PRODUCT,
    [IR_DIV] = PRECEDENCE_PRODUCT,
    [IR_FLOOR_DIV] = PRECEDENCE_PRODUCT,
    [IR_FLOOR_MOD] = PRECEDENCE_PRODUCT,
};

/* A shared part with fewer nodes is repeated. */
enum { SMALLEST_NAMED_SIZE = 8 };

static void print_operand(Printer *printer, const IrNode *node, Precedence loosest);

/* ---- Literals ---- */

/* Writes the fewest digits that give the value back. */
static void print_float(Printer *printer, DType dtype, double value) {
    if (!isfinite(value)) {
        print_quoted(printer, isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
        return;
    }
    if (!dtype_is_computable(dtype))
        dtype = DTYPE_FLOAT64;
    char digits[40];
    /* TVM does not round a literal to its dtype, and refuses one past the limit. */
    for (int precision = fabs(value) == dtype_largest_float(dtype) ? 17 : 6; precision <= 17;
         precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, value);
        if (dtype_round(dtype, strtod(digits, NULL)) == value)
            break;
    }
    print_text(printer, digits);
    if (!strpbrk(digits, ".e"))
        print_text(printer, ".0");
}

void print_number(Printer *printer, const IrNode *literal) {
    DType dtype = ir_dtype(literal);
    if (ir_as_float(literal))
        print_float(printer, dtype, ir_as_float(literal)->value);
    else if (dtype_is_bool(dtype))
        print_text(printer, ir_as_int(literal)->value ? "True" : "False");
    else if (dtype_is_unsigned(dtype))
        text_format(&printer->line, "%" PRIu64, (uint64_t)ir_as_int(literal)->value);
    else
        text_format(&printer->line, "%" PRId64, ir_as_int(literal)->value);
}

static void print_literal(Printer *printer, const IrNode *literal) {
    DType dtype = ir_dtype(literal);
    if (printer->is_brief || (!printer->in_graph && dtype_equal(dtype, DTYPE_INT32))) {
        print_number(printer, literal);
        return;
    }
    text_format(&printer->line, "T.%s(", dtype_name(printer->ctx->arena, dtype));
    print_number(printer, literal);
    print_text(printer, ")");
}

/* ---- Operators ---- */

static void open_call(Printer *printer, const char *name) {
    print_text(printer, "T.");
    print_text(printer, name);
    print_text(printer, "(");
}

static void close_call(Printer *printer, IrList arguments) {
    IR_EACH (IrNode, argument, arguments) {
        print_separator(printer);
        print_expression(printer, argument);
    }
    print_text(printer, ")");
}

static void print_call(Printer *printer, const char *name, IrList arguments) {
    open_call(printer, name);
    close_call(printer, arguments);
}

/* Whether the converting and folding form of the operator gives this node. */
static bool survives_folding(const Printer *printer, const IrBinary *binary) {
    if (printer->is_brief)
        return true;
    bool divides = binary->op >= IR_DIV && binary->op <= IR_FLOOR_MOD;
    if (ir_as_int(binary->right) &&
        (ir_as_int(binary->left) || (divides && ir_is_int(binary->right, 0))))
        return false;
    return ir_binary(printer->ctx, binary->op, binary->left, binary->right) == &binary->node;
}

/* A bare integer is converted to the dtype of the other operand, if that is no narrower. */
static void print_side(Printer *printer, const IrNode *side, Precedence loosest) {
    if (ir_as_int(side) && dtype_is_signed(ir_dtype(side)) &&
        ir_dtype(side).bits >= (printer->in_graph ? 64 : 32))
        print_number(printer, side);
    else
        print_operand(printer, side, loosest);
}

static void print_binary(Printer *printer, const IrBinary *binary, Precedence loosest) {
    const IrOperatorInfo *info = ir_operator_info(binary->op);
    Precedence precedence = infix_precedence[binary->op];
    bool is_integer_division = binary->op == IR_DIV && !dtype_is_float(ir_dtype(binary->left));
    if (!survives_folding(printer, binary) || is_integer_division) {
        print_call(printer, info->constructor ? info->constructor : info->function,
                   IR_LIST(printer->ctx, binary->left, binary->right));
    } else if (precedence == PRECEDENCE_ANY) {
        /* TVM does not widen the operands of a bit operation. */
        void (*print)(Printer *, const IrNode *, Precedence) =
            binary->op >= IR_BIT_AND ? print_operand : print_side;
        open_call(printer, info->function);
        print(printer, binary->left, PRECEDENCE_ANY);
        print_text(printer, ", ");
        print(printer, binary->right, PRECEDENCE_ANY);
        print_text(printer, ")");
    } else {
        print_text(printer, precedence < loosest ? "(" : "");
        print_side(printer, binary->left, precedence + ir_is_comparison(binary->op));
        text_format(&printer->line, " %s ", info->infix);
        print_side(printer, binary->right, precedence + 1);
        print_text(printer, precedence < loosest ? ")" : "");
    }
}

static void print_not(Printer *printer, const IrNot *negation, Precedence loosest) {
    if (ir_not(printer->ctx, negation->value) != &negation->node) {
        print_call(printer, "Not", IR_LIST(printer->ctx, negation->value));
        return;
    }
    print_text(printer, PRECEDENCE_NOT < loosest ? "(not " : "not ");
    print_operand(printer, negation->value, PRECEDENCE_NOT);
    print_text(printer, PRECEDENCE_NOT < loosest ? ")" : "");
}

static void print_intrinsic(Printer *printer, const IrIntrinsic *call) {
    DType dtype = ir_dtype(&call->node);
    open_call(printer, call->name);
    if (call->intrinsic == IR_INTRINSIC_REINTERPRET ||
        call->intrinsic == IR_INTRINSIC_CALL_EXTERN ||
        call->intrinsic == IR_INTRINSIC_CALL_PURE_EXTERN)
        print_dtype(printer, dtype);
    close_call(printer, call->arguments);
}

/* ---- Memory ---- */

void print_subscript(Printer *printer, const IrBuffer *buffer, IrList indices, PrintFn *print) {
    print_name(printer, &buffer->node);
    if (indices.count)
        print_list(printer, "[]", indices, print);
    else
        print_text(printer, "[()]");
}

static void print_load(Printer *printer, const IrLoad *load) {
    if (!load->mask) {
        print_subscript(printer, load->buffer, load->indices, print_expression);
        return;
    }
    print_name(printer, &load->buffer->node);
    print_text(printer, ".vload(");
    print_list(printer, "[]", load->indices, print_expression);
    print_keyword(printer, "predicate");
    print_expression(printer, load->mask);
    print_text(printer, ")");
}

static void print_range(Printer *printer, const IrRange *range) {
    print_expression(printer, range->min);
    if (ir_is_int(range->extent, 1))
        return;
    print_text(printer, ":");
    print_expression(printer, ir_range_end(printer->ctx, range->min, range->extent));
}

/* ---- Any expression ---- */

static void print_with_lanes(Printer *printer, const char *name, IrList operands, int lanes) {
    open_call(printer, name);
    print_items(printer, operands, print_expression);
    text_format(&printer->line, ", %d)", lanes);
}

static void print_operand(Printer *printer, const IrNode *node, Precedence loosest) {
    IrContext *ctx = printer->ctx;
    if (map_has(&printer->names, node) || ir_as_var(node) || ir_as_buffer(node)) {
        print_name(printer, node);
        return;
    }
    if (print_is_cut_short(printer))
        return;
    switch (node->kind) {
    case IR_INT:
    case IR_FLOAT:
        print_literal(printer, node);
        break;
    case IR_BINARY:
        print_binary(printer, ir_as_binary(node), loosest);
        break;
    case IR_NOT:
        print_not(printer, ir_as_not(node), loosest);
        break;
    case IR_CAST:
        open_call(printer, "Cast");
        print_dtype(printer, ir_dtype(node));
        close_call(printer, IR_LIST(ctx, ir_as_cast(node)->value));
        break;
    case IR_SELECT: {
        const IrSelect *select = ir_as_select(node);
        print_call(printer, select->is_lazy ? "if_then_else" : "Select",
                   IR_LIST(ctx, select->condition, select->if_true, select->if_false));
        break;
    }
    case IR_RAMP: {
        const IrRamp *ramp = ir_as_ramp(node);
        print_with_lanes(printer, "Ramp", IR_LIST(ctx, ramp->base, ramp->stride), ramp->lanes);
        break;
    }
    case IR_BROADCAST:
        print_with_lanes(printer, "Broadcast", IR_LIST(ctx, ir_as_broadcast(node)->value),
                         ir_as_broadcast(node)->lanes);
        break;
    case IR_SHUFFLE:
        open_call(printer, "Shuffle");
        print_list(printer, "[]", ir_as_shuffle(node)->vectors, print_expression);
        print_text(printer, ", ");
        print_list(printer, "[]", ir_as_shuffle(node)->indices, print_expression);
        print_text(printer, ")");
        break;
    case IR_LOAD:
        print_load(printer, ir_as_load(node));
        break;
    case IR_INTRINSIC:
        print_intrinsic(printer, ir_as_intrinsic(node));
        break;
    case IR_RANGE:
        print_range(printer, ir_as_range(node));
        break;
    case IR_REGION:
        print_subscript(printer, ir_as_region(node)->buffer, ir_as_region(node)->ranges,
                        print_expression);
        break;
    case IR_CALL:
        print_value(printer, ir_as_call(node)->callee);
        print_text(printer, "(");
        close_call(printer, ir_as_call(node)->arguments);
        break;
    default:
        print_attribute(printer, node);
    }
}

/* ---- Shared parts ---- */

typedef struct {
    Printer *printer;
    Map uses;
    IrVector parts; /* Each after its own parts. */
} Sharing;

static IrWalkStep count_uses(const IrNode *node, void *state) {
    Sharing *sharing = state;
    IrContext *ctx = sharing->printer->ctx;
    bool is_compound = node->kind >= IR_BINARY && node->kind <= IR_INTRINSIC;
    if (!is_compound)
        return ir_as_lambda(node) ? IR_WALK_SKIP : IR_WALK_ENTER;
    if (node->size < SMALLEST_NAMED_SIZE || map_has(&sharing->printer->names, node))
        return IR_WALK_SKIP;
    intptr_t uses = map_get_int(&sharing->uses, node);
    map_put_int(ctx->arena, &sharing->uses, node, uses + 1);
    if (!uses) {
        ir_walk_children(ctx, node, count_uses, sharing);
        ir_push(ctx, &sharing->parts, node);
    }
    return IR_WALK_SKIP;
}

/* A walk may meet a part only once for each parent, so `x * x` is counted here. */
static bool repeats_operand(const IrNode *node) {
    return ir_as_binary(node) && ir_as_binary(node)->left == ir_as_binary(node)->right;
}

static void name_shared_parts(Printer *printer, const IrNode *root) {
    Sharing sharing = {.printer = printer};
    ir_walk(printer->ctx, root, count_uses, &sharing);
    IR_EACH (IrNode, part, sharing.parts)
        if (repeats_operand(part))
            map_put_int(printer->ctx->arena, &sharing.uses, ir_as_binary(part)->left, 2);
    Text line = printer->line;
    printer->line = (Text){.arena = line.arena};
    IR_EACH (IrNode, part, sharing.parts) {
        if (map_get_int(&sharing.uses, part) < 2)
            continue;
        const char *name = print_new_name(printer, "shared");
        text_format(&printer->line, "%s = T.meta_var(", name);
        print_operand(printer, part, PRECEDENCE_ANY);
        print_line(printer, ")");
        print_alias(printer, part, name);
    }
    printer->line = line;
}

void print_expression(Printer *printer, const IrNode *node) {
    bool is_inner = printer->in_expression;
    printer->in_expression = true;
    if (!is_inner && node->size > PRINT_LARGE_SIZE && !printer->is_brief && !printer->in_signature)
        name_shared_parts(printer, node);
    print_operand(printer, node, PRECEDENCE_ANY);
    printer->in_expression = is_inner;
}
