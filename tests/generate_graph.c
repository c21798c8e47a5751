/* Writes random Relax modules. See generate.h. */
#include "tests/generator.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_AXES = 4, MOST_ELEMENTS = 3000 };

/* Dimensions are interned text. */
typedef struct {
    const char *name;
    int rank;
    const char *shape[MOST_AXES];
} Value;

typedef struct {
    Writer writer;
    Text parameters, weights, functions;
    int input_count;
    VECTOR(Value) values;
    bool in_dataflow;
} Generator;

static const char *number(int value) { return ir_intern(ctx, FORMAT("%d", value)); }
static int size_of(const char *dimension) {
    return *dimension >= '0' && *dimension <= '9' && !strchr(dimension, ' ') ? atoi(dimension) : -1;
}

static const char *shape_text(Value value, bool is_quoted) {
    Text text = {.arena = ctx->arena};
    for (int i = 0; i < value.rank; i++)
        text_format(&text, is_quoted && size_of(value.shape[i]) < 0 ? "\"%s\", " : "%s, ",
                    value.shape[i]);
    return FORMAT("(%s)", text_string(&text));
}

static const char *type_text(Value value, bool is_quoted) {
    return FORMAT("R.Tensor(%s, \"float32\")", shape_text(value, is_quoted));
}

static const char *random_dimension(Generator *g) {
    return ir_intern(
        ctx, BELOW(g, 40) ? PICK(g, "1", "2", "3", "4", "4", "6", "9", "17", "33", "n", "m") : "0");
}

static bool is_static(Value value) {
    for (int i = 0; i < value.rank; i++)
        if (size_of(value.shape[i]) < 0)
            return false;
    return true;
}

static bool is_empty(Value value) {
    for (int i = 0; i < value.rank; i++)
        if (size_of(value.shape[i]) == 0)
            return true;
    return false;
}

/* Adds an input or a weight. */
static Value new_parameter(Generator *g, Value value) {
    bool is_weight = is_static(value) && BELOW(g, 2);
    value.name = NEW_NAME(g, is_weight ? "w" : "x");
    text_format(is_weight ? &g->weights : &g->parameters, "%s: %s, ", value.name,
                type_text(value, true));
    g->input_count += !is_weight;
    return value;
}

static Value emit(Generator *g, Value shape, const char *expression) {
    shape.name = NEW_NAME(g, "v");
    LINE(g, FORMAT("%s = %s", shape.name, expression));
    VECTOR_PUSH(ctx->arena, &g->values, shape);
    return shape;
}

/* Recent values are likelier, which makes chains. */
static Value any_value(Generator *g) {
    int count = g->values.count;
    return g->values.items[count - 1 - BELOW(g, BELOW(g, 3) && count > 2 ? 2 : count)];
}

static bool same_shape(Value a, Value b) {
    return a.rank == b.rank && memcmp(a.shape, b.shape, sizeof *a.shape * (size_t)a.rank) == 0;
}

static Value value_shaped(Generator *g, Value shape) {
    for (int tries = 0; tries < 6; tries++) {
        Value value = any_value(g);
        if (same_shape(value, shape))
            return value;
    }
    if (BELOW(g, 5))
        return new_parameter(g, shape);
    return emit(g, shape,
                FORMAT("R.full(%s, R.const(0.5, \"float32\"))", shape_text(shape, false)));
}

static Value without_axis(Value value, int axis) {
    memmove(value.shape + axis, value.shape + axis + 1,
            sizeof *value.shape * (size_t)(--value.rank - axis));
    return value;
}

/* ---- Each rule binds something made from `x`, or declines ---- */

typedef void Rule(Generator *g, Value x);
static void add_bindings(Generator *g, int count);

static void unary(Generator *g, Value x) {
    emit(g, x,
         FORMAT("R.%s(%s)", PICK(g, "negative", "abs", "nn.relu", "tanh", "sigmoid", "nn.gelu"),
                x.name));
}

static void binary(Generator *g, Value x) {
    Value shape = x;
    while (shape.rank && !BELOW(g, 3))
        shape = without_axis(shape, 0);
    for (int i = 0; i < shape.rank; i++)
        shape.shape[i] = BELOW(g, 5) ? shape.shape[i] : number(1);
    const char *other = BELOW(g, 5)
                            ? value_shaped(g, shape).name
                            : FORMAT("R.const(%s, \"float32\")", PICK(g, "0", "1", "-1", "0.5"));
    bool is_swapped = BELOW(g, 2);
    emit(g, x,
         FORMAT("R.%s(%s, %s)", PICK(g, "add", "add", "subtract", "multiply", "maximum"),
                is_swapped ? other : x.name, is_swapped ? x.name : other));
}

static void matmul(Generator *g, Value x) {
    if (!x.rank)
        return;
    const char *inner = x.shape[x.rank - 1], *columns = random_dimension(g);
    bool is_transposed = BELOW(g, 2);
    Value weight = value_shaped(g, is_transposed ? (Value){NULL, 2, {columns, inner}}
                                                 : (Value){NULL, 2, {inner, columns}});
    x.shape[x.rank - 1] = columns;
    x = emit(g, x,
             FORMAT(is_transposed ? "R.matmul(%s, R.permute_dims(%s))" : "R.matmul(%s, %s)", x.name,
                    weight.name));
    if (BELOW(g, 2))
        emit(g, x, FORMAT("R.tanh(%s)", x.name));
}

/* Attention, with or without its softmax. */
static void batched_matmul(Generator *g, Value x) {
    if (x.rank < 2 || is_empty(x))
        return;
    Value keys = x, scores = x, order = x;
    keys.shape[x.rank - 2] = scores.shape[x.rank - 1] =
        ir_intern(ctx, PICK(g, "1", "5", "18", "m"));
    for (int i = 0; i < x.rank; i++)
        order.shape[i] = number(i < x.rank - 2 ? i : 2 * x.rank - 3 - i);
    keys = value_shaped(g, keys);
    scores = emit(g, scores,
                  FORMAT("R.matmul(%s, R.permute_dims(%s, axes=%s))", x.name, keys.name,
                         shape_text(order, false)));
    if (BELOW(g, 2))
        scores = emit(g, scores, FORMAT("R.nn.softmax(R.tanh(%s))", scores.name));
    emit(g, x, FORMAT("R.matmul(%s, %s)", scores.name, value_shaped(g, keys).name));
}

static Value vector_of(Generator *g, const char *length) {
    return new_parameter(g, (Value){NULL, 1, {length}});
}

/* What follows a convolution in a network. */
static void finish_layer(Generator *g, Value x) {
    const char *channels = x.shape[1];
    if (BELOW(g, 2))
        x = emit(g, x,
                 FORMAT("R.add(%s, R.reshape(%s, (1, %s, 1, 1)))", x.name,
                        vector_of(g, channels).name, channels));
    if (!BELOW(g, 3)) {
        const char *scale = vector_of(g, channels).name, *shift = vector_of(g, channels).name;
        x = emit(g, x,
                 FORMAT("R.nn.batch_norm(%s, %s, %s, %s, R.exp(%s), axis=1, training=False)[0]",
                        x.name, scale, shift, scale, shift));
    }
    if (BELOW(g, 2))
        emit(g, x, FORMAT("R.nn.relu(%s)", x.name));
}

static void convolve(Generator *g, Value x) {
    if (x.rank != 4 || !is_static(without_axis(x, 0)) || is_empty(x)) {
        x = (Value){NULL,
                    4,
                    {ir_intern(ctx, PICK(g, "1", "1", "2", "n")),
                     ir_intern(ctx, PICK(g, "1", "3", "4", "16"))}};
        for (int i = 2; i < 4; i++)
            x.shape[i] = number(1 + BELOW(g, 9));
        x = new_parameter(g, x);
    }
    int window = 1 + 2 * BELOW(g, 2), stride = 1 + !BELOW(g, 3), dilation = 1 + !BELOW(g, 5);
    Value y = x;
    for (int i = 2; i < 4; i++)
        y.shape[i] = number((size_of(x.shape[i]) - 1) / stride + 1);
    if (!BELOW(g, 4)) {
        emit(g, y,
             FORMAT("R.nn.%s_pool2d(%s, pool_size=%d, strides=%d, padding=%d)",
                    PICK(g, "max", "avg"), x.name, window, stride, window / 2));
        return;
    }
    int channels = size_of(x.shape[1]), groups = BELOW(g, 3)                   ? 1
                                                 : channels % 2 || BELOW(g, 2) ? channels
                                                                               : 2;
    y.shape[1] =
        number(groups * (groups > 2 ? 1 + !BELOW(g, 4) : atoi(PICK(g, "1", "3", "8", "16", "17"))));
    Value kernel = new_parameter(
        g,
        (Value){NULL, 4, {y.shape[1], number(channels / groups), number(window), number(window)}});
    finish_layer(
        g, emit(g, y,
                FORMAT("R.nn.conv2d(%s, %s, strides=%d, padding=%d, dilation=%d, groups=%d)",
                       x.name, kernel.name, stride, window / 2 * dilation, dilation, groups)));
    if (!BELOW(g, 3))
        convolve(g, g->values.items[g->values.count - 1]);
}

static void rearrange(Generator *g, Value x) {
    int last = x.rank - 1, size = x.rank ? size_of(x.shape[last]) : -1;
    Value y = x;
    if (x.rank < MOST_AXES && BELOW(g, 2)) {
        memmove(y.shape + 1, y.shape, sizeof *y.shape * (size_t)y.rank++);
        y.shape[0] = ir_intern(ctx, PICK(g, "2", "3", "n"));
        emit(g, y, FORMAT("R.broadcast_to(%s, %s)", x.name, shape_text(y, false)));
    } else if (size > 0 && BELOW(g, 2)) {
        y.shape[last] = number(3);
        emit(g, y,
             FORMAT("R.take(%s, R.const([%d, 0, %d], \"int64\"), axis=-1)", x.name, size - 1,
                    size / 2));
    } else if (size > 0 && size < 20) {
        y.shape[last] = number(2 * size);
        emit(g, y, FORMAT(BELOW(g, 2) ? "R.repeat(%s, 2, axis=-1)" : "R.tile(%s, [2])", x.name));
    }
}

/* The large epsilon keeps a row of nearly equal values from magnifying their rounding. */
static void normalize(Generator *g, Value x) {
    if (!x.rank || is_empty(x))
        return;
    const char *scale = vector_of(g, x.shape[x.rank - 1]).name;
    emit(g, x,
         BELOW(g, 2)
             ? FORMAT("R.nn.layer_norm(%s, %s, %s, axes=[-1], epsilon=0.5)", x.name, scale, scale)
             : FORMAT("R.nn.rms_norm(%s, %s, axes=[-1], epsilon=0.5)", x.name, scale));
}

static void permute(Generator *g, Value x) {
    int axes[MOST_AXES] = {0};
    for (int i = 0; i < x.rank; i++) {
        int other = BELOW(g, i + 1);
        axes[i] = axes[other];
        axes[other] = i;
    }
    Value y = x, order = x;
    for (int i = 0; i < x.rank; i++) {
        y.shape[i] = x.shape[axes[i]];
        order.shape[i] = number(axes[i]);
    }
    if (x.rank)
        emit(g, y, FORMAT("R.permute_dims(%s, axes=%s)", x.name, shape_text(order, false)));
}

static void reshape(Generator *g, Value x) {
    Value y = x;
    int axis = x.rank ? BELOW(g, x.rank) : 0, size = x.rank ? size_of(x.shape[axis]) : -1;
    if (is_empty(x))
        return;
    if (axis + 1 < x.rank && size > 0 && size_of(x.shape[axis + 1]) > 0 && BELOW(g, 2)) {
        y = without_axis(x, axis);
        y.shape[axis] = number(size * size_of(x.shape[axis + 1]));
    } else if (x.rank < MOST_AXES) {
        int factor = size > 0 && size % 2 == 0 ? 2 : 1;
        memmove(y.shape + axis + 1, y.shape + axis, sizeof *y.shape * (size_t)(y.rank++ - axis));
        y.shape[axis] = number(factor);
        if (factor > 1)
            y.shape[axis + 1] = number(size / factor);
    }
    emit(g, y, FORMAT("R.reshape(%s, R.shape(%s))", x.name, shape_text(y, false)));
}

static void reduce(Generator *g, Value x) {
    if (!x.rank || is_empty(x))
        return;
    int axis = BELOW(g, x.rank);
    bool keeps = BELOW(g, 2);
    Value y = keeps ? x : without_axis(x, axis);
    if (keeps)
        y.shape[axis] = number(1);
    if (BELOW(g, 4))
        emit(g, y,
             FORMAT("R.%s(%s, axis=%d, keepdims=%s)", PICK(g, "sum", "max", "mean"), x.name, axis,
                    keeps ? "True" : "False"));
    else
        emit(g, x,
             FORMAT(PICK(g, "R.nn.softmax(R.tanh(%s), axis=%d)", "R.cumsum(%s, axis=%d)",
                         "R.flip(%s, axis=%d)"),
                    x.name, axis));
}

static void join_or_cut(Generator *g, Value x) {
    int axis = x.rank ? BELOW(g, x.rank) : 0, size = x.rank ? size_of(x.shape[axis]) : -1;
    Value y = x;
    if (size < 0)
        return;
    if (size > 0 && size % 2 == 0 && BELOW(g, 2)) {
        y.shape[axis] = number(size / 2);
        const char *parts = NEW_NAME(g, "parts");
        LINE(g, FORMAT("%s = R.split(%s, 2, axis=%d)", parts, x.name, axis));
        for (int i = BELOW(g, 2); i < 2; i++)
            emit(g, y, FORMAT("%s[%d]", parts, i));
    } else if (size > 1 && BELOW(g, 2)) {
        y.shape[axis] = number(size - 1);
        emit(g, y,
             FORMAT("R.strided_slice(%s, axes=[%d], begin=[1], end=[%d])", x.name, axis, size));
    } else if (size < 20) {
        y.shape[axis] = number(2 * size);
        emit(g, y, FORMAT("R.concat((%s, %s), axis=%d)", x.name, value_shaped(g, x).name, axis));
    }
}

static void pass_on(Generator *g, Value x) {
    const char *tuple = NEW_NAME(g, "t");
    switch (BELOW(g, 4)) {
    case 0:
        emit(g, x, x.name);
        break;
    case 1:
        LINE(g, FORMAT("%s = (%s, (%s, %s))", tuple, any_value(g).name, x.name, x.name));
        emit(g, x, FORMAT("%s[1][%d]", tuple, BELOW(g, 2)));
        break;
    case 2:
        LINE(g, FORMAT("%s = R.match_cast(%s, R.Tensor(dtype=\"float32\", ndim=%d))", tuple, x.name,
                       x.rank));
        emit(g, x, FORMAT("R.match_cast(R.abs(%s), %s)", tuple, type_text(x, false)));
        break;
    default:
        emit(g, x, FORMAT("R.builtin.stop_lift_params(%s)", x.name));
    }
}

static void call_function(Generator *g, Value x) {
    const char *name = NEW_NAME(g, "helper"), *type = type_text(x, true);
    text_format(&g->functions,
                "    @R.function(private=True)\n    def %s(a: %s, b: %s, unused: %s):\n"
                "        return (R.subtract(a, b), R.abs(b))\n\n",
                name, type, type, type);
    emit(g, x,
         FORMAT("cls.%s(%s, %s, %s)[%d]", name, x.name, value_shaped(g, x).name, x.name,
                BELOW(g, 2)));
}

/* The kernel sums each row from its start, so its loop carries a dependence. */
static void call_kernel(Generator *g, Value x) {
    if (x.rank != 2)
        return;
    const char *name = NEW_NAME(g, "kernel"), *shape = shape_text(x, false);
    text_format(&g->functions,
                "    @T.prim_func(private=True)\n    def %s(a: T.handle, b: T.handle):\n"
                "        n, m = T.int64(), T.int64()\n"
                "        A = T.match_buffer(a, %s)\n        B = T.match_buffer(b, %s)\n"
                "        for i, j in T.grid(%s, %s):\n            with T.block(\"B\"):\n"
                "                vi, vj = T.axis.remap(\"SS\", [i, j])\n"
                "                B[vi, vj] = A[vi, vj] * 0.5 + %s\n\n",
                name, shape, shape, x.shape[0], x.shape[1],
                PICK(g, "A[0, vj]", "1.0", "T.if_then_else(vj > 0, B[vi, vj - 1] * 0.5, 0.0)"));
    emit(g, x,
         FORMAT("R.call_tir(cls.%s, (%s,), out_sinfo=%s)", name, x.name, type_text(x, false)));
}

/* Adds bindings whose names end with the suite, and returns a value of the shape of `x`. */
static const char *nested_bindings(Generator *g, Value x) {
    int count = g->values.count;
    VECTOR_PUSH(ctx->arena, &g->values, x);
    add_bindings(g, BELOW(g, 4));
    const char *result = FORMAT("R.add(%s, %s)", value_shaped(g, x).name, x.name);
    g->values.count = count;
    return BELOW(g, 6) ? result : x.name;
}

static void branch(Generator *g, Value x) {
    if (g->in_dataflow || g->writer.indent > 3)
        return;
    Value result = x;
    result.name = NEW_NAME(g, "r");
    LINE(g, FORMAT("if %s:", PICK(g, "flag", "R.logical_not(flag)", "R.prim_value(n > m)",
                                  "R.const(False, \"bool\")")));
    for (int arm = 0; arm < 2; arm++) {
        if (arm)
            LINE(g, "else:");
        g->writer.indent++;
        LINE(g, FORMAT("%s = %s", result.name, nested_bindings(g, x)));
        g->writer.indent--;
    }
    VECTOR_PUSH(ctx->arena, &g->values, result);
}

static void closure(Generator *g, Value x) {
    if (g->in_dataflow || g->writer.indent > 3)
        return;
    const char *name = NEW_NAME(g, "inner"), *type = type_text(x, false);
    Value parameter = x;
    parameter.name = NEW_NAME(g, "p");
    LINE(g, "@R.function");
    LINE(g, FORMAT("def %s(%s: %s) -> %s:", name, parameter.name, type, type));
    g->writer.indent++;
    LINE(g, FORMAT("return %s", nested_bindings(g, parameter)));
    g->writer.indent--;
    for (int calls = 1 + BELOW(g, 2); calls; calls--)
        x = emit(g, x, FORMAT("%s(%s)", name, x.name));
}

static void dataflow(Generator *g, Value x) {
    (void)x;
    if (g->in_dataflow)
        return;
    int kept = g->values.count;
    LINE(g, "with R.dataflow():");
    g->writer.indent++;
    g->in_dataflow = true;
    add_bindings(g, 1 + BELOW(g, 8));
    Text outputs = {.arena = ctx->arena};
    for (int i = kept; i < g->values.count; i++) {
        if (i + 1 < g->values.count && BELOW(g, 4))
            continue;
        text_format(&outputs, "%s, ", g->values.items[i].name);
        g->values.items[kept++] = g->values.items[i];
    }
    g->values.count = kept;
    LINE(g, FORMAT("R.output(%s)", text_string(&outputs)));
    g->in_dataflow = false;
    g->writer.indent--;
}

static int64_t element_count(Value value) {
    int64_t count = 1;
    for (int i = 0; i < value.rank; i++)
        count *= size_of(value.shape[i]) < 0 ? 7 : size_of(value.shape[i]);
    return count;
}

static void add_bindings(Generator *g, int count) {
    static Rule *const rules[] = {
        unary,    unary,         binary,      binary,    binary,  matmul,   matmul,  batched_matmul,
        convolve, convolve,      rearrange,   normalize, permute, reshape,  reduce,  join_or_cut,
        pass_on,  call_function, call_kernel, branch,    closure, dataflow, dataflow};
    while (count--) {
        Value x = any_value(g);
        (element_count(x) > MOST_ELEMENTS ? reduce : rules[BELOW(g, COUNT_OF(rules))])(g, x);
    }
}

const char *test_generate_graph(uint64_t seed) {
    Text empty = {.arena = ctx->arena};
    Generator g = {{seed << 20, empty, 2}, empty, empty, empty, .input_count = 2};
    for (int i = 0; i < 2; i++) {
        Value value = {.rank = BELOW(&g, MOST_AXES)};
        for (int axis = 0; axis < value.rank; axis++)
            value.shape[axis] = random_dimension(&g);
        value = new_parameter(&g, value);
        VECTOR_PUSH(ctx->arena, &g.values, value);
    }
    if (BELOW(&g, 2))
        dataflow(&g, any_value(&g));
    add_bindings(&g, 1 + BELOW(&g, 7));
    const char *last = g.values.items[g.values.count - 1].name;
    LINE(&g, BELOW(&g, 2) ? FORMAT("return %s", last)
                          : FORMAT("return (%s, %s)", any_value(&g).name, last));
    const char *attribute =
        BELOW(&g, 2) ? FORMAT("R.func_attr({\"num_input\": %d})", g.input_count) : "";
    return FORMAT(
        "@I.ir_module\nclass Module:\n%s    @R.function\n"
        "    def main(sizes: R.Shape([\"n\", \"m\"]), flag: R.Tensor((), \"bool\"), %s%s):\n"
        "        n, m = T.int64(), T.int64()\n        %s\n        cls = Module\n%s",
        text_string(&g.functions), text_string(&g.parameters), text_string(&g.weights), attribute,
        text_string(&g.writer.body));
}
