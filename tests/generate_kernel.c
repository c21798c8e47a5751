/* A kernel is a series of stages, each of which fills a buffer from those before it. Floats hold
 * small integers or halves of the inputs, and integers stay far from overflow. */
#include "tests/generator.h"

enum { MOST_AXES = 3 };

typedef struct {
    const char *name;
    int rank;
    const char *shape[MOST_AXES];
} Buffer;

typedef struct {
    const char *name, *extent;
} Index;

typedef struct {
    Writer writer;
    const char *dtype;
    VECTOR(Buffer) buffers; /* Those that are filled. */
    VECTOR(Index) indices;  /* Those in scope. */
    VECTOR(const char *) lets;
} Generator;

static void open_suite(Generator *g, const char *text) {
    LINE(g, FORMAT("%s:", text));
    g->writer.indent++;
}

static const char *random_extent(Generator *g) {
    return ir_intern(ctx, PICK(g, "1", "2", "3", "4", "5", "8", "16", "19", "n"));
}

static const char *joined(const char *const *items, int count) {
    Text text = {.arena = ctx->arena};
    for (int i = 0; i < count; i++)
        text_format(&text, "%s, ", items[i]);
    return FORMAT("(%s)", text_string(&text));
}

static Buffer new_buffer(Generator *g, const char *stem) {
    Buffer buffer = {.name = NEW_NAME(g, stem), .rank = BELOW(g, 8) ? 1 + BELOW(g, MOST_AXES) : 0};
    if (g->buffers.count && BELOW(g, 2)) {
        const char *name = buffer.name;
        buffer = g->buffers.items[g->buffers.count - 1];
        buffer.name = name;
        return buffer;
    }
    for (int i = 0; i < buffer.rank; i++)
        buffer.shape[i] = random_extent(g);
    return buffer;
}

/* ---- Expressions ---- */

/* Any integer, negative ones included. */
static const char *integer(Generator *g, int depth) {
    if (!depth || !BELOW(g, 3))
        return g->indices.count && BELOW(g, 4) ? g->indices.items[BELOW(g, g->indices.count)].name
                                               : FORMAT("T.int32(%d)", BELOW(g, 9) - 3);
    const char *left = integer(g, depth - 1);
    if (BELOW(g, 2))
        return FORMAT(PICK(g, "(%s * %d)", "(%s // %d)", "(%s %% %d)", "T.truncdiv(%s, %d)",
                           "T.truncmod(%s, %d)", "(%s // -%d)"),
                      left, 1 + BELOW(g, 5));
    return FORMAT(PICK(g, "(%s + %s)", "(%s + %s)", "(%s - %s)", "T.min(%s, %s)", "T.max(%s, %s)"),
                  left, integer(g, depth - 1));
}

static const char *condition(Generator *g) {
    const char *left = integer(g, 2), *op = PICK(g, "<", "<=", "==", "!=", ">");
    const char *test = FORMAT("%s %s %s", left, op, integer(g, 1));
    return BELOW(g, 4) ? test
                       : FORMAT(PICK(g, "(%s and %s)", "(%s or not %s)"), test, condition(g));
}

/* Adds to `guard` what the index needs to be in [0, extent). */
static const char *index_within(Generator *g, const char *extent, Text *guard) {
    for (int tries = 0; tries < 4 && g->indices.count; tries++) {
        Index index = g->indices.items[BELOW(g, g->indices.count)];
        if (index.extent == extent)
            return BELOW(g, 5) ? index.name : FORMAT("%s - 1 - %s", extent, index.name);
    }
    const char *value = integer(g, 2);
    if (BELOW(g, 3))
        return FORMAT(BELOW(g, 2) ? "%s %% %s" : "T.max(0, T.min(%s, %s - 1))", value, extent);
    text_format(guard, "%s0 <= %s and %s < %s", guard->length ? " and " : "", value, value, extent);
    return value;
}

static const char *literal(Generator *g) { return FORMAT("T.%s(%d)", g->dtype, BELOW(g, 5) - 2); }

static const char *load(Generator *g) {
    int count = g->buffers.count;
    Buffer buffer = g->buffers.items[BELOW(g, 2) ? count - 1 : BELOW(g, count)];
    Text guard = {.arena = ctx->arena};
    const char *indices[MOST_AXES] = {0};
    for (int i = 0; i < buffer.rank; i++)
        indices[i] = index_within(g, buffer.shape[i], &guard);
    const char *element = FORMAT("%s[%s]", buffer.name, joined(indices, buffer.rank));
    return guard.length
               ? FORMAT("T.if_then_else(%s, %s, %s)", text_string(&guard), element, literal(g))
               : element;
}

static const char *value(Generator *g, int depth) {
    int choice = BELOW(g, depth ? 12 : 6);
    if (choice < 4)
        return g->lets.count && !choice ? g->lets.items[BELOW(g, g->lets.count)] : load(g);
    if (choice < 6)
        return choice == 4 ? literal(g)
                           : FORMAT("T.Cast(\"%s\", %s %% 7)", g->dtype, integer(g, 2));
    const char *left = value(g, depth - 1), *right = value(g, depth - 1);
    if (choice == 6)
        return FORMAT("T.%s(%s, %s, %s)", PICK(g, "Select", "if_then_else"), condition(g), left,
                      right);
    if (choice == 7)
        return FORMAT("T.max(T.min(%s * %s, T.%s(3)), T.%s(-3))", load(g), load(g), g->dtype,
                      g->dtype);
    return FORMAT(PICK(g, "(%s + %s)", "(%s - %s)", "T.max(%s, %s)", "T.min(%s, %s)"), left, right);
}

/* ---- Stages ---- */

/* Opens loops over [0, extent), and returns the index. A split adds what it needs to `guard`. */
static const char *open_loops(Generator *g, const char *extent, bool is_free, bool is_innermost,
                              Text *guard) {
    const char *name = NEW_NAME(g, "i");
    const char *kind =
        !is_free ? "range" : PICK(g, "range", "range", "range", "T.parallel", "T.unroll");
    if (is_free && is_innermost && !BELOW(g, 3))
        kind = "T.vectorized";
    if (!BELOW(g, 8)) {
        open_suite(g, FORMAT("for %s in %s(2, %s + 2)", name, kind, extent));
        return FORMAT("(%s - 2)", name);
    }
    if (BELOW(g, 4)) {
        open_suite(g, FORMAT("for %s in %s(%s)", name, kind, extent));
        return name;
    }
    int factor = 2 + BELOW(g, 3);
    open_suite(g,
               FORMAT("for %s_outer in range((%s + %d) // %d)", name, extent, factor - 1, factor));
    open_suite(g, FORMAT("for %s in %s(%d)", name, kind, factor));
    const char *index = FORMAT("(%s_outer * %d + %s)", name, factor, name);
    text_format(guard, "%s%s < %s", guard->length ? " and " : "", index, extent);
    return index;
}

/* Opens a nest, and perhaps a block, whose last `reduced` axes are reductions. */
static bool open_nest(Generator *g, const char *const *extents, int count, int reduced,
                      bool is_free) {
    Text guard = {.arena = ctx->arena};
    for (int i = 0; i < count; i++) {
        const char *name =
            open_loops(g, extents[i], is_free && i < count - reduced, i == count - 1, &guard);
        VECTOR_PUSH(ctx->arena, &g->indices, (Index){name, extents[i]});
    }
    if (!BELOW(g, 3)) {
        if (guard.length)
            open_suite(g, FORMAT("if %s", text_string(&guard)));
        return false;
    }
    open_suite(g, FORMAT("with T.block(\"%s\")", NEW_NAME(g, "block")));
    for (int i = 0; i < count; i++) {
        const char *name = NEW_NAME(g, "v");
        LINE(g, FORMAT("%s = T.axis.%s(%s, %s)", name, i < count - reduced ? "spatial" : "reduce",
                       extents[i], g->indices.items[i].name));
        g->indices.items[i].name = name;
    }
    if (guard.length)
        LINE(g, FORMAT("T.where(%s)", text_string(&guard)));
    return true;
}

static const char *own_element(Generator *g, Buffer buffer, const char *last) {
    const char *indices[MOST_AXES] = {0};
    for (int i = 0; i < buffer.rank; i++)
        indices[i] = last && i == buffer.rank - 1 ? FORMAT(last, g->indices.items[i].name)
                                                  : g->indices.items[i].name;
    return FORMAT("%s[%s]", buffer.name, joined(indices, buffer.rank));
}

static void map_stage(Generator *g, Buffer out) {
    bool is_block = open_nest(g, out.shape, out.rank, 0, true);
    const char *element = own_element(g, out, NULL);
    if (is_block && !BELOW(g, 6)) {
        const char *cell = NEW_NAME(g, "cell");
        LINE(g, FORMAT("%s = T.match_buffer(%s, (), \"%s\", offset_factor=1)", cell, element,
                       g->dtype));
        element = FORMAT("%s[()]", cell);
    }
    if (!BELOW(g, 6)) {
        const char *scratch = NEW_NAME(g, "scratch"), *k = NEW_NAME(g, "k");
        LINE(g, FORMAT("%s = T.decl_buffer((3,), \"%s\", scope=\"local\")", scratch, g->dtype));
        LINE(g, FORMAT("for %s in range(3): %s[%s] = %s + %s", k, scratch, k, value(g, 1), k));
        VECTOR_PUSH(ctx->arena, &g->lets, FORMAT("%s[%d]", scratch, BELOW(g, 3)));
    }
    if (!BELOW(g, 4)) {
        const char *name = NEW_NAME(g, "let");
        LINE(g, FORMAT("%s: T.%s = %s", name, g->dtype, value(g, 1)));
        VECTOR_PUSH(ctx->arena, &g->lets, name);
    }
    LINE(g, FORMAT("%s = %s", element, value(g, 2)));
    if (!BELOW(g, 5)) {
        open_suite(g, FORMAT("if %s", condition(g)));
        LINE(g, FORMAT("%s = %s + %s", element, element, value(g, 1)));
    }
}

static void reduction_stage(Generator *g, Buffer out) {
    const char *extents[MOST_AXES + 1];
    for (int i = 0; i <= out.rank; i++)
        extents[i] = i < out.rank ? out.shape[i] : random_extent(g);
    bool is_block = open_nest(g, extents, out.rank + 1, 1, true);
    const char *element = own_element(g, out, NULL);
    open_suite(g,
               is_block ? "with T.init()" : FORMAT("if %s == 0", g->indices.items[out.rank].name));
    LINE(g, FORMAT("%s = %s", element, literal(g)));
    g->writer.indent--;
    const char *left = load(g);
    bool is_product = g->buffers.count < 4 && BELOW(g, 2);
    const char *term = is_product ? FORMAT("%s * %s", left, load(g)) : value(g, 1);
    LINE(g, FORMAT(BELOW(g, 4) ? "%s = %s + %s" : "%s = T.max(%s, %s)", element, element, term));
}

/* Each element depends on the one before it, whatever the block says of its axes. */
static void recurrence_stage(Generator *g, Buffer out) {
    open_nest(g, out.shape, out.rank, 0, false);
    const char *last = out.rank ? g->indices.items[out.rank - 1].name : "0";
    LINE(g, FORMAT("%s = T.if_then_else(%s > T.int32(0), %s, %s) + %s", own_element(g, out, NULL),
                   last, own_element(g, out, "%s - 1"), literal(g), value(g, 1)));
}

static void add_stage(Generator *g, Buffer out) {
    int choice = BELOW(g, 8);
    (choice < 4 || (choice == 7 && !out.rank) ? map_stage
     : choice < 7                             ? reduction_stage
                                              : recurrence_stage)(g, out);
    g->writer.indent = 1;
    g->indices.count = g->lets.count = 0;
    VECTOR_PUSH(ctx->arena, &g->buffers, out);
}

const char *test_generate_kernel(uint64_t seed) {
    Text parameters = {.arena = ctx->arena}, head = parameters;
    Generator g = {.writer = {seed << 20, parameters, 1}};
    g.dtype = PICK(&g, "float32", "float32", "int32", "int64", "float64");
    int inputs = 2, count = inputs + 1 + BELOW(&g, 4);
    for (int i = 0; i < count; i++) {
        bool is_parameter = i < inputs || i == count - 1 || !BELOW(&g, 4);
        Buffer buffer = new_buffer(&g, is_parameter ? "A" : "temporary");
        if (i == 0)
            buffer = (Buffer){buffer.name, 2, {ir_intern(ctx, "n"), random_extent(&g)}};
        const char *layout = FORMAT("%s, \"%s\"", joined(buffer.shape, buffer.rank), g.dtype);
        if (is_parameter) {
            text_format(&parameters, "handle%d: T.handle, ", i);
            text_format(&head, "    %s = T.match_buffer(handle%d, %s)\n", buffer.name, i, layout);
        } else {
            text_format(&head, "    %s = T.alloc_buffer(%s)\n", buffer.name, layout);
        }
        if (i < inputs)
            VECTOR_PUSH(ctx->arena, &g.buffers, buffer);
        else
            add_stage(&g, buffer);
    }
    return FORMAT(
        "@T.prim_func\ndef main(%s):\n    T.func_attr({\"tir.noalias\": %s})\n    n = T.%s()\n%s%s",
        text_string(&parameters), PICK(&g, "True", "True", "False"), PICK(&g, "int32", "int64"),
        text_string(&head), text_string(&g.writer.body));
}
