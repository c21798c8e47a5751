/* Writes the tensor-core intrinsics, under TVM's names, in the form that a user's own would have:
 *     wmma_fill_16x16x16_f32                  wmma_load_16x16x16_f16_b_trans_shared
 *     wmma_sync_16x16x16_f16f16f32_trans      wmma_store_16x16x16_f32_global */
#include "passes/schedule/wmma.h"

#include <string.h>

#include "parser/parser.h"
#include "support/text.h"

typedef struct {
    const char *word, *meaning;
} Spelling;

static const Spelling inputs[] = {{"f16", "float16"}, {"bf16", "bfloat16"}, {"s8", "int8"}};
static const Spelling accumulators[] = {{"f32", "float32"}, {"f16", "float16"}, {"s32", "int32"}};
static const Spelling memories[] = {
    {"shared_dyn", "shared.dyn"}, {"shared", "shared"}, {"global", "global"}};
static const Spelling operands[] = {{"_a", "wmma.matrix_a"}, {"_b", "wmma.matrix_b"}};
static const struct {
    const char *word, *input, *accumulator;
} products[] = {{"f16f16f32", "float16", "float32"},
                {"f16f16f16", "float16", "float16"},
                {"bf16bf16f32", "bfloat16", "float32"},
                {"s8s8s32", "int8", "int32"}};

typedef struct {
    const char *name, *dtype, *scope;
} Parameter;

typedef struct {
    Parameter parameters[3];
    bool reduces;
    const char *element, *call; /* The statement of the description, and of the implementation. */
} Intrinsic;

/* Steps past `word` if the name goes on with it. */
static bool take(const char **name, const char *word) {
    bool is_next = strncmp(*name, word, strlen(word)) == 0;
    *name += is_next ? strlen(word) : 0;
    return is_next;
}

#define TAKE_ONE(name, table) take_one(name, table, COUNT_OF(table))
static const char *take_one(const char **name, const Spelling *table, int count) {
    for (int i = 0; i < count; i++)
        if (take(name, table[i].word))
            return table[i].meaning;
    return NULL;
}

#define FRAGMENT(X) \
    #X ".elem_offset // " #X ".strides[0] // 16 * (" #X ".strides[0] // 16) + " #X \
       ".elem_offset %% " #X ".strides[0] // 16"
#define POINTER(X, access) \
    "T.tvm_access_ptr(T.type_annotation('%s'), " #X ".data, " #X ".elem_offset, " #X \
    ".strides[0] * 16, " #access "), " #X ".strides[0]"

static bool read_fill(Arena *arena, const char **name, Intrinsic *out) {
    const char *dtype = TAKE_ONE(name, accumulators);
    if (!dtype)
        return false;
    *out = (Intrinsic){
        {{"C", dtype, "wmma.accumulator"}},
        .element = arena_format(arena, "C[i, j] = T.%s(0)", dtype),
        .call = arena_format(
            arena, "T.tvm_fill_fragment(C.data, 16, 16, 16, " FRAGMENT(C) ", T.%s(0))", dtype)};
    return true;
}

static bool read_load(Arena *arena, const char **name, Intrinsic *out) {
    const char *dtype = TAKE_ONE(name, inputs), *fragment = TAKE_ONE(name, operands);
    const char *layout = take(name, "_trans") ? "col_major" : "row_major";
    const char *memory = take(name, "_") ? TAKE_ONE(name, memories) : NULL;
    if (!dtype || !fragment || !memory)
        return false;
    *out = (Intrinsic){{{"A", dtype, memory}, {"C", dtype, fragment}},
                       .element = "C[i, j] = A[i, j]",
                       .call = arena_format(arena,
                                            "T.tvm_load_matrix_sync(C.data, 16, 16, 16, " FRAGMENT(
                                                C) ", " POINTER(A, 1) ", '%s')",
                                            dtype, layout)};
    return true;
}

static bool read_store(Arena *arena, const char **name, Intrinsic *out) {
    const char *dtype = TAKE_ONE(name, accumulators);
    const char *memory = take(name, "_") ? TAKE_ONE(name, memories) : NULL;
    if (!dtype || !memory)
        return false;
    *out = (Intrinsic){{{"A", dtype, "wmma.accumulator"}, {"C", dtype, memory}},
                       .element = "C[i, j] = A[i, j]",
                       .call = arena_format(arena,
                                            "T.tvm_store_matrix_sync(A.data, 16, 16, 16, " FRAGMENT(
                                                A) ", " POINTER(C, 2) ", 'row_major')",
                                            dtype)};
    return true;
}

static bool read_product(Arena *arena, const char **name, Intrinsic *out) {
    for (int i = 0; i < COUNT_OF(products); i++) {
        if (!take(name, products[i].word))
            continue;
        const char *input = products[i].input, *total = products[i].accumulator;
        const char *cast = strcmp(input, total) ? arena_format(arena, "T.Cast('%s', ", total) : "(";
        *out =
            (Intrinsic){{{"A", input, "wmma.matrix_a"},
                         {"B", input, "wmma.matrix_b"},
                         {"C", total, "wmma.accumulator"}},
                        .reduces = true,
                        .element = arena_format(arena, "C[i, j] = C[i, j] + %sA[i, k]) * %sB[%s])",
                                                cast, cast, take(name, "_trans") ? "j, k" : "k, j"),
                        .call = arena_format(
                            arena, "T.tvm_mma_sync(C.data, " FRAGMENT(C) ", A.data, " FRAGMENT(
                                       A) ", B.data, " FRAGMENT(B) ", C.data, " FRAGMENT(C) ")")};
        return true;
    }
    return false;
}

static void write_header(Text *text, const Intrinsic *intrinsic, const char *name,
                         const char *suffix) {
    const Parameter *end = intrinsic->parameters;
    text_format(text, "    @T.prim_func\n    def %s_%s(", name, suffix);
    for (; end < intrinsic->parameters + COUNT_OF(intrinsic->parameters) && end->name; end++)
        text_format(text, "%s_handle: T.handle, ", end->name);
    text_append(text, "):\n");
    for (const Parameter *at = intrinsic->parameters; at < end; at++)
        text_format(text,
                    "        %s = T.match_buffer(%s_handle, (16, 16), '%s', scope='%s', "
                    "strides=('%s_s0', '%s_s1'), offset_factor=16)\n",
                    at->name, at->name, at->dtype, at->scope, at->name, at->name);
}

const IrModule *schedule_wmma_intrinsic(IrContext *ctx, const char *name) {
    static const struct {
        const char *prefix;
        bool (*read)(Arena *arena, const char **name, Intrinsic *out);
    } kinds[] = {{"wmma_fill_16x16x16_", read_fill},
                 {"wmma_load_16x16x16_", read_load},
                 {"wmma_sync_16x16x16_", read_product},
                 {"wmma_store_16x16x16_", read_store}};
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        const char *rest = name;
        Intrinsic intrinsic;
        if (!take(&rest, kinds[i].prefix) || !kinds[i].read(ctx->arena, &rest, &intrinsic) || *rest)
            continue;
        Text text = {.arena = ctx->arena};
        text_append(&text, "@I.ir_module\nclass Module:\n");
        write_header(&text, &intrinsic, name, "desc");
        text_format(&text, "        for %s:\n            %s\n",
                    intrinsic.reduces ? "i, j, k in T.grid(16, 16, 16)" : "i, j in T.grid(16, 16)",
                    intrinsic.element);
        write_header(&text, &intrinsic, name, "impl");
        text_format(&text, "        %s\n", intrinsic.call);
        return parser_read(ctx, ir_intern(ctx, name), text_string(&text), text.length, NULL);
    }
    return NULL;
}
