/* Puts random kernels through random lists of the lowering passes, against the interpreter. */
#include <stdlib.h>

#include "ir/interp/interp.h"
#include "ir/print.h"
#include "ir/traversal/walk.h"
#include "support/text.h"
#include "tests/parse.h"
#include "tests/run.h"

enum { KERNEL_COUNT = 150, ROWS = 5, COLUMNS = 43, TEMPORARIES = 3 };

#define REQUIRED \
    "LowerInitBlock,PlanAndUpdateBufferAllocationLocation,ConvertBlocksToOpaque," \
    "LowerMatchBuffer,LowerOpaqueBlock"
#define OPTIMIZING \
    "LowerInitBlock,PlanAndUpdateBufferAllocationLocation,ConvertBlocksToOpaque," \
    "CompactBufferAllocation,LowerMatchBuffer,LowerOpaqueBlock,FlattenBuffer,Simplify," \
    "VectorizeLoop,Simplify,UnrollLoop,RemoveNoOp"

/* Writes a kernel over A and B, of ROWS by COLUMNS, and V, whose length n is symbolic. */
typedef struct {
    Text text;
    uint64_t seed;
    int indent, names;
    VECTOR(const char *) vars; /* The integers in scope; none is negative. */
} Writer;

#define FORMAT(...) arena_format(ctx->arena, __VA_ARGS__)
#define PICK(writer, ...) \
    ((const char *[]){ \
        __VA_ARGS__})[number(writer, 0, COUNT_OF(((const char *[]){__VA_ARGS__})) - 1)]
#define LINE(writer, ...) line(writer, FORMAT(__VA_ARGS__))

static int number(Writer *writer, int low, int high) {
    return (int)test_random(&writer->seed, low, high);
}

/* A line that ends in a colon opens a suite. */
static void line(Writer *writer, const char *text) {
    text_format(&writer->text, "%*s%s\n", writer->indent * 4, "", text);
    writer->indent += writer->text.data[writer->text.length - 2] == ':';
}

static const char *new_var(Writer *writer) {
    const char *name = FORMAT("v%d", writer->names++);
    VECTOR_PUSH(ctx->arena, &writer->vars, name);
    return name;
}

static const char *open_loop(Writer *writer, const char *range) {
    const char *var = new_var(writer);
    LINE(writer, "for %s in %s:", var, range);
    return var;
}

/* Favours the innermost variable. */
static const char *any_var(Writer *writer) {
    int last = writer->vars.count - 1;
    return writer->vars.items[number(writer, 0, 1) ? last : number(writer, 0, last)];
}

static const char *any_index(Writer *writer, int extent) {
    const char *a = any_var(writer), *b = any_var(writer);
    int factor = number(writer, 1, 4), shift = number(writer, 0, 3);
    return PICK(writer, FORMAT("%s %% %d", a, extent),
                FORMAT("(%s * %d + %s + %d) %% %d", a, factor, b, shift, extent),
                FORMAT("T.min(%s // %d + %d, %d)", a, factor, shift, extent - 1),
                FORMAT("A[0, %s %% %d] %% %d", a, COLUMNS, extent));
}

static const char *any_condition(Writer *writer) {
    const char *a = any_var(writer), *b = any_var(writer);
    int bound = number(writer, 0, 12);
    return PICK(writer, FORMAT("%s < %d", a, bound), FORMAT("%s * 4 + %s < n", a, b),
                FORMAT("%d <= %s and %s < %d", bound / 4, a, b, bound), FORMAT("%s %% 3 != 1", a),
                FORMAT("%s >= %s", a, b), FORMAT("A[1, %s %% %d] > 1", a, COLUMNS));
}

static const char *any_value(Writer *writer, int depth) {
    const char *var = any_var(writer), *row = any_index(writer, ROWS);
    const char *load = FORMAT("A[%s, %s]", row, any_index(writer, COLUMNS));
    if (depth == 0)
        return PICK(writer, load, FORMAT("T.Cast(\"int32\", %s)", var), "3");
    const char *a = any_value(writer, depth - 1), *b = any_value(writer, depth - 1);
    const char *condition = any_condition(writer);
    return PICK(writer, FORMAT("(%s + %s)", a, b), FORMAT("(%s * 3 - %s)", a, b),
                FORMAT("T.max(%s, %s)", a, b),
                FORMAT("T.if_then_else(%s, %s, %s)", condition, a, b),
                FORMAT("T.if_then_else(%s != 1, 60 // (%s - 1), %s)", a, a, b),
                FORMAT("T.if_then_else(1 <= %s and %s <= n, V[%s - 1], %s)", var, var, var, a));
}

/* Folds `value` into an element so that both the values and their order show in the result. */
static void mix(Writer *writer, const char *element, const char *value) {
    LINE(writer, "%s = (%s * 3 + %s) %% 1009", element, element, value);
}

static void mix_anywhere(Writer *writer, const char *value) {
    const char *row = any_index(writer, ROWS);
    mix(writer, FORMAT("B[%s, %s]", row, any_index(writer, COLUMNS)), value);
}

typedef void Form(Writer *writer, int depth);

static void statement(Writer *writer, int depth);

/* Statements that write only `element`, and so suit a loop of independent iterations. */
static void independent(Writer *writer, int depth, const char *element) {
    int indent = writer->indent, vars = writer->vars.count;
    const char *value = any_value(writer, 1);
    switch (depth ? number(writer, 0, 5) : 0) {
    case 1:
        LINE(writer,
             "if %s:", number(writer, 0, 3) ? any_condition(writer) : FORMAT("%s < 2", element));
        independent(writer, depth - 1, element);
        if (number(writer, 0, 1))
            break;
        writer->indent--;
        line(writer, "else:");
        independent(writer, depth - 1, element);
        break;
    case 2:
        open_loop(writer, PICK(writer, "range(2)", "T.unroll(2)", "range(A[0, 0])"));
        independent(writer, depth - 1, element);
        break;
    case 3:
        LINE(writer, "%s = %s %% 7", new_var(writer), value);
        /* fall through */
    case 4:
        independent(writer, depth - 1, element);
        independent(writer, depth - 1, element);
        break;
    default:
        mix(writer, element, value);
    }
    writer->indent = indent;
    writer->vars.count = vars;
}

static const char *any_bounds(Writer *writer) {
    return PICK(writer, FORMAT("%d", number(writer, 0, COLUMNS)), "8", "n", "n * 6", "n - 9",
                "3, 22", "A[0, 1], A[0, 2] + 9");
}

static void write_lanes(Writer *writer, int depth) {
    (void)depth;
    const char *row = any_index(writer, ROWS);
    if (number(writer, 0, 5) == 0) {
        const char *var = open_loop(writer, PICK(writer, "T.vectorized(5)", "T.parallel(5)",
                                                 "T.thread_binding(5, thread=\"vthread.x\")"));
        independent(writer, 2, FORMAT("B[%s, %s]", var, row));
        return;
    }
    const char *var = open_loop(writer, FORMAT("T.vectorized(%s)", any_bounds(writer)));
    independent(writer, 2,
                FORMAT("B[%s, %s]", row, PICK(writer, var, var, FORMAT("42 - %s", var))));
}

static void write_vector_reduction(Writer *writer, int depth) {
    (void)depth;
    const char *total = FORMAT("Total[%s]", any_index(writer, ROWS));
    const char *var =
        open_loop(writer, FORMAT("T.serial(%s, annotations={\"irc.vector_reduction\": 1})",
                                 any_bounds(writer)));
    if (number(writer, 0, 1))
        independent(writer, 1, FORMAT("B[2, %s]", var));
    if (number(writer, 0, 1))
        LINE(writer, "if %s:", any_condition(writer));
    const char *term = any_value(writer, 1);
    LINE(writer, "%s = %s", total,
         PICK(writer, FORMAT("%s + %s", total, term), FORMAT("T.max(%s, %s)", term, total)));
}

/* A producer and a consumer in one loop, which may or may not pass values between iterations. */
static void write_temporary(Writer *writer, int depth) {
    (void)depth;
    int which = number(writer, 0, TEMPORARIES - 1), step = number(writer, 0, 4);
    int width = number(writer, 1, 5), lag = number(writer, 0, 3) / 2;
    const char *tile = open_loop(writer, PICK(writer, "range(4)", "T.unroll(3)"));
    int indent = writer->indent, vars = writer->vars.count;
    const char *var =
        open_loop(writer, FORMAT("%s(%d)", PICK(writer, "range", "T.vectorized"), width));
    if (number(writer, 0, 2) == 0)
        LINE(writer, "if %s:",
             PICK(writer, FORMAT("%s == 0 or %s > 0", tile, var), FORMAT("%s == 0", tile),
                  FORMAT("%s * %d + %s < 9", tile, step, var)));
    LINE(writer, "X%d[1, %s * %d + %s] = %s", which, tile, step, var, any_value(writer, 1));
    writer->indent = indent;
    writer->vars.count = vars;
    var = open_loop(writer, FORMAT("range(%d)", number(writer, 1, width)));
    mix_anywhere(writer,
                 FORMAT("X%d[1, T.max(%s * %d + %s - %d, 0)]", which, tile, step, var, lag));
}

/* A sum whose reduce loop lies inside or outside its spatial loop. */
static void write_reduction_block(Writer *writer, int depth) {
    (void)depth;
    int which = number(writer, 0, TEMPORARIES - 1), is_reduce_first = number(writer, 0, 1);
    const char *outer = open_loop(writer, "range(3)"), *inner = open_loop(writer, "range(3)");
    const char *i = is_reduce_first ? inner : outer, *k = is_reduce_first ? outer : inner;
    const char *sum = FORMAT("X%d[0, %s]", which, PICK(writer, "vi", "vi", "0"));
    line(writer, "with T.block(\"sum\"):");
    LINE(writer, "vi, vk = T.axis.remap(\"SR\", [%s, %s])", i, k);
    line(writer, "with T.init():");
    LINE(writer, "%s = 1", sum);
    writer->indent--;
    LINE(writer, "%s = %s + A[vi, vk]", sum, sum);
    mix(writer, "B[vi, vk]", sum);
}

static void write_match(Writer *writer, int depth) {
    const char *row = any_index(writer, ROWS), *name = FORMAT("M%d", writer->names++);
    line(writer, "with T.block(\"match\"):");
    if (number(writer, 0, 1))
        LINE(writer, "T.where(%s)", any_condition(writer));
    LINE(writer, "%s = T.match_buffer(B[%s, 2:22], (20,), \"int32\", offset_factor=1)", name, row);
    statement(writer, depth - 1);
    const char *var = open_loop(writer, PICK(writer, "range(3)", "T.vectorized(20)"));
    independent(writer, 1, FORMAT("%s[%s]", name, var));
}

static void write_loop(Writer *writer, int depth) {
    open_loop(writer, PICK(writer, "range(1)", "range(3)", "range(2, 4)", "range(T.int64(2))",
                           "T.unroll(2)", "range(n // 3)"));
    statement(writer, depth - 1);
    if (number(writer, 0, 7) == 0) {
        LINE(writer, "if %s:", any_condition(writer));
        line(writer, PICK(writer, "break", "continue"));
        writer->indent--;
    }
    if (number(writer, 0, 1))
        statement(writer, depth - 1);
}

static void write_branch(Writer *writer, int depth) {
    LINE(writer, "if %s:", any_condition(writer));
    statement(writer, depth - 1);
}

static void statement(Writer *writer, int depth) {
    static Form *const forms[] = {
        write_lanes,     write_lanes,     write_vector_reduction,
        write_temporary, write_temporary, write_reduction_block, /* Those that nest: */
        write_match,     write_loop,      write_loop,
        write_branch};
    int indent = writer->indent, vars = writer->vars.count;
    forms[number(writer, 0, depth ? COUNT_OF(forms) - 1 : 5)](writer, depth);
    writer->indent = indent;
    writer->vars.count = vars;
}

static const char *write_kernel(Writer *writer) {
    line(writer, "@T.prim_func");
    const char *matrix = FORMAT("T.Buffer((%d, %d), \"int32\")", ROWS, COLUMNS);
    LINE(writer, "def main(A: %s, v: T.handle, B: %s, Total: T.Buffer((%d,), \"int32\")):", matrix,
         matrix, ROWS);
    line(writer, "n = T.int32()");
    line(writer, "V = T.match_buffer(v, (n,), \"int32\")");
    for (int i = 0; i < TEMPORARIES; i++)
        LINE(writer, "X%d = T.alloc_buffer((2, 20), \"int32\")", i);
    VECTOR_PUSH(ctx->arena, &writer->vars, "n");
    line(writer, "B[0, 0] = B[0, 0] + 1");
    line(writer, "Total[0] = Total[0] + 1");
    for (int count = number(writer, 1, 3); count > 0; count--)
        statement(writer, 2);
    return text_string(&writer->text);
}

static const char *any_passes(Writer *writer) {
    Text list = {.arena = ctx->arena};
    for (int count = number(writer, 1, 8); count > 0; count--)
        text_format(&list, "%s%s",
                    PICK(writer, (REQUIRED), "LowerInitBlock",
                         "PlanAndUpdateBufferAllocationLocation", "ConvertBlocksToOpaque",
                         "CompactBufferAllocation", "LowerMatchBuffer", "LowerOpaqueBlock",
                         "FlattenBuffer", "Simplify", "VectorizeLoop", "VectorizeLoop",
                         "UnrollLoop", "RemoveNoOp", "NarrowDataType", "LoopPartition",
                         "InjectVirtualThread", "StorageRewrite", "CommonSubexprElimTIR"),
                    count > 1 ? "," : "");
    return text_string(&list);
}

static void run_module(IrContext *context, void *state) {
    const IrModule *module = state;
    interp_run(context, module, module->functions.items[0], test_inputs(module, NULL));
}

START_TEST(passes_keep_results) {
    Writer writer;
    const IrModule *module;
    const char *text;
    uint64_t seed = (uint64_t)_i + 1;
    do { /* Some kernels read elements that they never wrote. */
        writer = (Writer){.text = {.arena = ctx->arena}, .seed = seed};
        module = test_parse(text = write_kernel(&writer));
        seed = writer.seed;
    } while (!ir_try(ctx, run_module, (void *)module));
    const char *passes = any_passes(&writer);
    if (getenv("IRC_TEST_VERBOSE"))
        fprintf(stderr, "# %d: %s\n%s", _i, passes, text);

    const IrModule *lowered = test_apply_passes(module, OPTIMIZING);
    ck_assert(!ir_contains_kind(ctx, &lowered->node, IR_BLOCK));
    test_assert_same_results(module, lowered, NULL);

    const IrModule *shuffled = test_apply_passes(module, passes);
    test_assert_same_results(module, shuffled, NULL);
    const IrModule *reread = test_parse(ir_print_module(ctx, shuffled));
    test_assert_same_results(module, test_apply_passes(reread, OPTIMIZING), NULL);
}
END_TEST

void add_tests(TCase *tests) { tcase_add_loop_test(tests, passes_keep_results, 0, KERNEL_COUNT); }
