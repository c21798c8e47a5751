/* How to give an ONNX operator its meaning: a row of a family's table under parser/onnx/ops/.
 *
 *     {"HardSigmoid", "x", "alpha = 0.2, beta = 0.5", "R.clip(alpha * x + beta, 0, 1)"},
 *     {"Gemm", "a, b, c = None", "alpha = 1.0, transA = 0", .convert = gemm},
 *
 * The meaning is a *formula*: TVMScript over the names in the row. Where one formula cannot say it,
 * a function chooses among several, and evaluates each with ONNX().
 *
 * Every tensor that a converter meets has a known dtype and shape, and every symbolic variable is a
 * size, so it is never negative. Where an operator leaves a dimension unknown, the importer gives
 * it a new variable through R.match_cast. Calls on small constants are computed at once. */
#ifndef IRC_PARSER_ONNX_CONVERTER_H
#define IRC_PARSER_ONNX_CONVERTER_H

#include "ir/attribute.h"
#include "ir/ops/op.h"

typedef struct OnnxNode OnnxNode;

enum {
    /* Floats of 16 bits become float32 first, and float32 results go back to the first one's dtype.
     */
    ONNX_WIDENS = 1,
    /* The output, or the first input, is no tensor but an IrArray that describes a sequence. */
    ONNX_GIVES_SEQUENCE = 2,
    ONNX_TAKES_SEQUENCE = 4,
};

typedef struct {
    const char *name; /* With its domain, unless that is the standard one: "com.microsoft.Gelu". */
    /* "x, bias = None, *rest". The names are free to choose, but R and T would hide TVMScript's. */
    const char *inputs;
    /* "to, axis = -1, mode = 'constant', pads = None". A default holds no ", ". A node may have no
     * other attribute. One that is named like an input stands for it, as in the older opsets. */
    const char *attributes;
    /* The last expression is the output, or a list of the outputs. For each input or attribute x
     * that may be None, `has_x` tells whether it is given. */
    const char *formula;
    const IrNode *(*convert)(OnnxNode *node); /* Instead of a formula. */
    int since; /* Of several rows with one name, the latest that the opset reaches is used. */
    int traits;
    const char *variant; /* For rows that share a function, such as the Relax operator to call. */
} OnnxOperator;

/* A family is a table that ends with a zeroed row, and has a line in parser/onnx/families.h. */
#define ONNX_FAMILY(name) const OnnxOperator onnx_family_##name[]

struct OnnxNode {
    IrContext *ctx;
    const OnnxOperator *op;
    int opset;        /* Of the operator's domain. */
    int output_count; /* Up to the last output that has a name. */
    /* The rest belongs to the importer. */
    struct OnnxImporter *importer;
    const struct OnnxNames *outer;
    Map names, graphs;
    const char *label; /* New variables are named after it. */
    IrSpan span;
};

/* ---- Formulas ---- */

/* Evaluates a formula, and emits its calls. Each `$` stands for the next of at most 12 arguments:
 *
 *     ONNX(node, "total = $(x, axis=$, keepdims=$); x / total", "R.sum", axes, true)
 *
 * An argument is a node (NULL is None), an IrList, a DType, a string or a number. An assigned name
 * lasts for the rest of the node. A list comes back as an IrArray, and a number as a literal. */
#define ONNX(node, ...) ONNX_WITH(node, __VA_ARGS__, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)

/* The meaning that another operator has in `opset`. It reads this node's names, and takes its own
 * defaults for those that are None. */
const IrNode *onnx_apply(OnnxNode *node, const char *name, int opset);
enum { ONNX_NEWEST = INT32_MAX };

/* The integers in [begin, end), as for a list of axes. */
IrList onnx_range(const OnnxNode *node, int begin, int end);

/* Fails at the node. The message needs no word of the node, its operator or its inputs' types. */
_Noreturn void onnx_fail(const OnnxNode *node, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* ---- Inputs and attributes, by their names in the row ---- */

/* A tensor, a literal, an IrString or an IrArray; NULL for None. */
const IrNode *onnx_get(const OnnxNode *node, const char *name);
void onnx_set(OnnxNode *node, const char *name, const IrNode *value);
/* The items of `*name` or of an attribute that is a list; none for None. An input that is left out
 * is an IrNone. */
IrList onnx_list(const OnnxNode *node, const char *name);
IrList onnx_shape(const OnnxNode *node, const char *name);
/* One number that must be known now: an attribute, or an input that is constant. */
int64_t onnx_int(OnnxNode *node, const char *name);
double onnx_float(OnnxNode *node, const char *name);
/* Such an integer as an axis in [0, rank). It may count from the end. */
int onnx_axis(OnnxNode *node, const char *name, int rank);
const char *onnx_string(const OnnxNode *node, const char *name);
/* The position of a string among `choices`, which spaces separate. Fails for any other string. */
int onnx_choice(const OnnxNode *node, const char *name, const char *choices);
/* An attribute that holds one of ONNX's numbers for element types, or `fallback` for None. */
DType onnx_dtype(OnnxNode *node, const char *name, DType fallback);

/* ---- Values that decide shapes ---- */

/* Whether the elements of a small tensor, a list or a number are known now. They are literals, or
 * formulas of symbolic dimensions. NULL has no elements. */
bool onnx_known(OnnxNode *node, const IrNode *value, IrList *elements);
/* The same, but only for literals. */
bool onnx_literals(OnnxNode *node, const IrNode *value, IrList *elements);
/* The integers of an input or an attribute, as int64 expressions; none for None. Those that depend
 * on data are read when the model runs, and are formulas of new symbolic variables. */
IrList onnx_integers(OnnxNode *node, const char *name);
/* The same for any value. */
IrList onnx_integers_of(OnnxNode *node, const IrNode *value);
/* Such integers as axes in [0, rank), which may count from the end. A bad one fails, now or when
 * the model runs. */
IrList onnx_axes(OnnxNode *node, const char *name, int rank);
/* Whether `axis` is among `axes`, as a bool expression. */
const IrNode *onnx_has_axis(OnnxNode *node, IrList axes, int axis);
/* A dimension, simplified. One that depends on data gets a variable of its own, so that later
 * shapes stay short. */
const IrNode *onnx_size(OnnxNode *node, const IrNode *extent);
IrList onnx_sizes(OnnxNode *node, IrList extents);
/* A shape without the axes that `onnx_axes` gave, or with a 1 at each of them. */
IrList onnx_without_axes(OnnxNode *node, IrList shape, IrList axes);
IrList onnx_with_axes(OnnxNode *node, IrList old, IrList axes);
/* The shape that two broadcast to. It does not check that they do. */
IrList onnx_broadcast_shapes(OnnxNode *node, IrList a, IrList b);
/* R.broadcast_to, for such a shape. */
const IrNode *onnx_expand(OnnxNode *node, const IrNode *tensor, IrList shape);
const IrNode *onnx_simplify(OnnxNode *node, const IrNode *expression);
bool onnx_prove(OnnxNode *node, const IrNode *condition);
/* Fails with `message` if a condition on shapes and such integers does not hold: now, or when the
 * model runs. */
void onnx_require(OnnxNode *node, const IrNode *condition, const char *message);
/* The data of a constant or a weight, of any size; otherwise NULL. */
const Tensor *onnx_tensor(const OnnxNode *node, const IrNode *value);
/* A value that holds `tensor`: a constant if it is small, or else a new weight. */
const IrNode *onnx_constant(OnnxNode *node, const Tensor *tensor);

/* ---- Narrow element types: float8, float4, int4 and int2 ---- */

/* Formulas may move the elements of a narrow tensor, and only these functions convert them. */
static inline bool onnx_is_narrow(DType dtype) {
    return !dtype_is_void(dtype) && !dtype_is_computable(dtype);
}
/* The same numbers as float32, int8 or uint8. Any other tensor, or NULL, is returned as it is. */
const IrNode *onnx_widened(OnnxNode *node, const IrNode *tensor);
/* Cast, for any two dtypes; `tensor` itself if it has that one already. It obeys the node's
 * `saturate` and `round_mode`, if it has them. */
const IrNode *onnx_cast(OnnxNode *node, const IrNode *tensor, DType dtype);

/* ---- Control flow, and IR that no formula gives ---- */

/* Binds a call, a kernel call, a field or a branch, and returns the atom that stands for it. */
const IrNode *onnx_emit(OnnxNode *node, const IrNode *value);
/* That of the current scope. Its `module` takes new functions. */
IrScopeBuilder *onnx_builder(const OnnxNode *node);
/* Between these two, bindings go to a nested scope: an arm of a branch, or a function's body. */
void onnx_open_scope(OnnxNode *node);
const IrScope *onnx_close_scope(OnnxNode *node, const IrNode *result);
/* Imports the graph in an attribute into the current scope, and returns its outputs. */
IrList onnx_import_graph(OnnxNode *node, const char *name, IrList inputs);

/* The outputs of one of two graphs. If the condition is known, only that graph is imported. */
IrList onnx_branch(OnnxNode *node, const IrNode *condition, const char *then,
                   const char *otherwise);
typedef struct {
    const IrNode *steps;     /* The most that run, as a size. */
    const IrNode *condition; /* A tensor that tells whether any does, or NULL. */
    IrList initial;          /* The carried values, whose dimensions a step may change. */
    /* Emits the step of that index, and may be called several times. Returns a tensor that tells
     * whether to go on, the carried values, and any rows. */
    IrList (*step)(OnnxNode *node, const IrNode *index, IrList carried);
} OnnxLoop;
/* Returns the last carried values, and then each row of all the steps, stacked along a new axis 0.
 */
IrList onnx_loop(OnnxNode *node, OnnxLoop loop);

/* ---- What ONNX() is made of ---- */

const IrNode *onnx_evaluate(OnnxNode *node, const char *formula, const IrNode *const *arguments);
const IrNode *onnx_node_argument(IrContext *ctx, const IrNode *value);
const IrNode *onnx_real_argument(IrContext *ctx, double value);
const IrNode *onnx_dtype_argument(IrContext *ctx, DType dtype);
// clang-format off
#define ONNX_ARGUMENT(node, x) _Generic(x, \
    const IrNode *: onnx_node_argument, void *: onnx_node_argument, IrList: ir_array, \
    DType: onnx_dtype_argument, const char *: ir_string, char *: ir_string, bool: ir_bool, \
    int: ir_int64, int64_t: ir_int64, double: onnx_real_argument)((node)->ctx, x)
#define ONNX_FOUR(node, a, b, c, d) \
    ONNX_ARGUMENT(node, a), ONNX_ARGUMENT(node, b), ONNX_ARGUMENT(node, c), ONNX_ARGUMENT(node, d)
#define ONNX_WITH(node, formula, a, b, c, d, e, f, g, h, i, j, k, l, ...) \
    onnx_evaluate(node, formula, (const IrNode *[]){ONNX_FOUR(node, a, b, c, d), \
                  ONNX_FOUR(node, e, f, g, h), ONNX_FOUR(node, i, j, k, l)})
// clang-format on

#endif
