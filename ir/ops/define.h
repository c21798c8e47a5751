/* How to define an operator: a row of a family's table, with its type rule and its lowering beside
 * it. ir/ops/signature.h describes the signatures, and ir/ops/stage.h builds the loops.
 *
 * A rule may take every rank and shape as known. A dimension that is not appears as a new variable,
 * which is forgotten in the result and bound by a match_cast before lowering. */
#ifndef IRC_IR_OPS_DEFINE_H
#define IRC_IR_OPS_DEFINE_H

#include "ir/arith/arith.h"
#include "ir/attribute.h"
#include "ir/ops/op.h"

/* An operand, a result or a temporary. A shape, or a tuple of scalars, has only `shape`. */
typedef struct {
    DType dtype;
    IrList shape;
    const IrNode *scalar;   /* Of a scalar operand or a constant of rank 0; else NULL. */
    const IrNode *value;    /* The Relax value of an operand, while it is being lowered. */
    const IrBuffer *buffer; /* While a kernel is being built, unless there is a `scalar`. */
} OpTensor;

/* One call, while it is typed or lowered. */
typedef struct {
    IrContext *ctx;
    const OpInfo *info;
    IrSpan span;
    IrList arguments, attributes;
    /* The operands, with a tuple of tensors spread out. */
    OpTensor *inputs;
    int input_count;
    IrVector unknowns; /* The variables that stand for unknown dimensions. */
    Arith *arith;
    /* The rest is set only for lowering. */
    IrScopeBuilder *builder;
    OpLowering lowering;
    const IrType *result;
    OpTensor *outputs;
    IrVector checks, temporaries, statements;
    Map stage_names;
} Op;

typedef const IrType *OpTypeRule(Op *op);
typedef const IrNode *OpElementRule(Op *op, IrList index);
typedef void OpKernelRule(Op *op);

enum {
    OP_IMPURE = 1,
    /* The rule reads `arguments` itself, whatever their types; `inputs` is not set for it. */
    OP_RAW = 2,
    OP_FLOATS = 4,   /* The first operand must hold floats. */
    OP_INTEGERS = 8, /* The first operand must hold integers or bools. */
    OP_BUILTIN = 16, /* Code generation or a pass gives it its meaning. */
    /* The second operand is the result's shape, whatever the rank of the first. */
    OP_SHAPED_BY_OPERAND = 32,
    OP_CALLS_OPERAND = 64, /* It is only a way to write a call of its first operand. */
    OP_COLLECTIVE = 128,   /* See `op_is_collective`. */
};

struct OpInfo {
    const char *name, *signature;
    OpTypeRule *type;
    /* At most one of these four lowers it. */
    /* The output element, given those of the operands after broadcasting. */
    const IrNode *(*map)(Op *op, const IrNode *const *operands);
    OpElementRule *element; /* The output element at an index. */
    OpKernelRule *kernel;   /* Adds the stages that write every output. */
    /* Emits any bindings and returns the value, for what one kernel cannot do. */
    const IrNode *(*expand)(Op *op);
    /* Rewrites `info`, `arguments` or `attributes` to their one form, before they are typed. */
    void (*normalize)(Op *op);
    /* Emits any bindings that an operand needs before the operands are described. */
    void (*prepare)(Op *op);
    const char *alias;
    int traits;
    int variant; /* Tells apart the operators that share a rule; for a window, its rank. */
};

bool op_has_lowering(const OpInfo *op);

/* A family is a table that ends with a zeroed row, and has a line in ir/ops/registry.c. */
#define OP_FAMILY(name) const OpInfo op_family_##name[]

/* Fails at the call, with the operator's name before the message. */
_Noreturn void op_fail(const Op *op, const char *format, ...) __attribute__((format(printf, 2, 3)));
const char *op_show_shape(const Op *op, IrList shape);
const char *op_show_dtype(const Op *op, DType dtype);

/* Attributes, which the signature has already checked. */
bool op_has(const Op *op, const char *key); /* Whether it is other than None. */
int64_t op_int(const Op *op, const char *key);
double op_float(const Op *op, const char *key);
const char *op_string(const Op *op, const char *key);
bool op_string_is(const Op *op, const char *key, const char *text);
IrList op_list(const Op *op, const char *key);
int64_t op_int_at(const Op *op, const char *key, int position);
DType op_dtype(const Op *op, const char *key, DType if_void);
/* Fails unless the integer is at least 1. */
int64_t op_positive(const Op *op, const char *key);
/* The value of an integer or float literal. */
bool op_get_number(const IrNode *node, double *value);

/* An axis in [0, rank), from one that may count from the end. */
int op_wrap_axis(const Op *op, int64_t axis, int rank);
int op_axis(const Op *op, const char *key, int rank);
/* Flags for each of `rank` axes: those that the list names, each once, or all of them for None. */
const bool *op_axis_set(const Op *op, const char *key, int rank);

void op_require_rank(const Op *op, int input, int rank);
void op_require_min_rank(const Op *op, int input, int rank);
void op_require_integers(const Op *op, int input);
/* The dtype that the operands in [begin, end) must share. */
DType op_common_dtype(const Op *op, int begin, int end);
/* The dtype of a product of the first two operands: "out_dtype", or else the one they share. */
DType op_product_dtype(const Op *op);

/* An analyser that knows that the operands' dimensions are not negative. */
Arith *op_arith(Op *op);
const IrNode *op_simplify(Op *op, const IrNode *expression);
bool op_prove(Op *op, const IrNode *condition);
bool op_prove_equal(Op *op, const IrNode *a, const IrNode *b);
/* Returns false if `condition` cannot hold. If only running can tell, the kernel checks it. */
bool op_may_hold(Op *op, const IrNode *condition);
bool op_may_equal(Op *op, const IrNode *a, const IrNode *b);
bool op_shapes_may_equal(Op *op, IrList a, IrList b);
void op_require_shape(Op *op, int input, IrList shape);
/* A dimension that only running can tell. */
const IrNode *op_unknown(Op *op);

/* The shape that NumPy broadcasts two shapes to. */
IrList op_broadcast(Op *op, IrList a, IrList b);
void op_require_broadcast(Op *op, IrList from, IrList to);
/* A tensor type with simplified dimensions, none of which may be negative. */
const IrType *op_tensor_type(Op *op, DType dtype, IrList shape);
/* The same, with the dtype of the first operand. */
const IrType *op_with_shape(Op *op, IrList shape);
/* The type rule of an operator whose result is like its first operand. */
const IrType *op_same_type(Op *op);

/* While lowering, binds a call of another operator, lowered too, and returns the variable. */
const IrNode *op_emit_lowered(Op *op, const char *name, IrList arguments);

IrList op_repeat(IrContext *ctx, const IrNode *item, int count);
/* The items whose flag is `wanted`. */
IrList op_pick(IrContext *ctx, IrList items, const bool *flags, bool wanted);
/* The reverse: items from `flagged` where the flag is set, and from `others` elsewhere. */
IrList op_interleave(IrContext *ctx, const bool *flags, IrList flagged, IrList others);

#endif
