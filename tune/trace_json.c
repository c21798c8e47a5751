/* A trace is [instructions, decisions]. An instruction is [kind, inputs, attributes, outputs], and
 * a decision is [the position of its instruction, value]. */
#include "tune/trace_json.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "ir/attribute.h"
#include "ir/print.h"
#include "support/text.h"
#include "support/words.h"

enum { DEEPEST_INDEX = 64 };

/* In a row's call, $N is an input and #N an attribute. $N... is the inputs from that one on, &1 and
 * &0 an input and an attribute that hold an index map, and @N the attributes N and N + 1 as
 * ("read", index). A call that starts with a comma gives a list. */
// clang-format off
static const struct {
    const char *kinds, *call;
} instructions[] = {
    {"GetSBlock GetBlock", "get_block(#0)"},
    {"GetLoops", ",get_loops($0)"},
    {"GetChildBlocks", ",get_child_blocks($0)"},
    {"GetProducers", ",get_producers($0)"},
    {"GetConsumers", ",get_consumers($0)"},
    {"GetOutputBlocks", ",get_output_blocks($0)"},
    {"SampleCategorical", "sample_categorical(#0, probs=#1)"},
    {"SamplePerfectTile", ",sample_perfect_tile($0, n=#0, max_innermost_factor=#1)"},
    {"SamplePartitionedTile", ",sample_partitioned_tile($0, n=#0, partition_pos=#1, innerpart_factor=#2)"},
    {"SampleComputeLocation", "sample_compute_location($0)"},
    {"Split", ",split($0, [$1...])"},
    {"LoopPartition", ",loop_partition($0, [$1...])"},
    {"Fuse", "fuse($0...)"},
    {"Merge", "merge($0...)"},
    {"Reorder", "reorder($0...)"},
    {"AddUnitLoop", "add_unit_loop($0)"},
    {"Parallel", "parallel($0)"},
    {"Vectorize", "vectorize($0)"},
    {"Unroll", "unroll($0)"},
    {"Bind", "bind($0, #0)"},
    {"ComputeInline", "compute_inline($0)"},
    {"ReverseComputeInline", "reverse_compute_inline($0)"},
    {"ComputeAt", "compute_at($0, $1, preserve_unit_loops=#0, index=#1)"},
    {"ReverseComputeAt", "reverse_compute_at($0, $1, preserve_unit_loops=#0, index=#1)"},
    {"CacheRead", "cache_read($0, #0, #1, consumer_blocks=$1)"},
    {"CacheWrite", "cache_write($0, #0, #1, consumer_blocks=$1)"},
    {"ReadAt", "read_at($0, $1, #0, #1)"},
    {"WriteAt", "write_at($0, $1, #0, #1)"},
    {"ReIndex", "reindex($0, @0)"},
    {"DecomposeReduction", "decompose_reduction($0, $1)"},
    {"DecomposePadding", "decompose_padding($0, $1)"},
    {"RFactor", "rfactor($0, #0)"},
    {"PadEinsum", "pad_einsum($0, #0)"},
    {"RollingBuffer", "rolling_buffer($0, #0)"},
    {"TransformLayout", "transform_layout($0, @0, &1)"},
    {"TransformBlockLayout", "transform_block_layout($0, &0)"},
    {"SetScope", "set_scope($0, #0, #1)"},
    {"StorageAlign", "storage_align($0, #0, #1, #2, #3)"},
    {"Blockize", "blockize($0)"},
    {"Tensorize", "tensorize($0, #0)"},
    {"Annotate", "annotate($0, #0, $1)"},
    {"Unannotate", "unannotate($0, #0)"},
    {"EnterPostproc", "enter_postproc()"},
};
// clang-format on

typedef struct {
    IrContext *ctx;
    Text text;
    bool is_malformed;
} Printer;

static bool is_name(const char *text) {
    if (!isalpha((unsigned char)*text))
        return false;
    while (isalnum((unsigned char)*text))
        text++;
    return !*text;
}

static void print_string(Printer *printer, const char *text, size_t length) {
    IrContext *ctx = printer->ctx;
    text_append(&printer->text,
                ir_show(ctx, ir_string(ctx, arena_string(ctx->arena, text, length))));
}

static void print_items(Printer *printer, const json_t *array, size_t first, bool is_input);

/* Among the inputs, a string is the name of an earlier result, or else is in quotes of its own. */
static void print_value(Printer *printer, const json_t *value, bool is_input) {
    const char *text = json_string_value(value);
    if (json_is_array(value)) {
        text_append(&printer->text, "[");
        print_items(printer, value, 0, is_input);
        text_append(&printer->text, "]");
    } else if (text && is_input && is_name(text)) {
        text_append(&printer->text, text);
    } else if (text) {
        bool is_quoted = is_input && strlen(text) > 1 && *text == '"';
        print_string(printer, text + is_quoted, strlen(text) - 2 * (size_t)is_quoted);
    } else if (json_is_number(value) || json_is_boolean(value)) {
        text_format(&printer->text, "%.10g", json_is_true(value) ? 1 : json_number_value(value));
    } else {
        printer->is_malformed |= !json_is_null(value);
        text_append(&printer->text, "None");
    }
}

static void print_items(Printer *printer, const json_t *array, size_t first, bool is_input) {
    for (size_t i = first; i < json_array_size(array); i++) {
        text_append(&printer->text, i > first ? ", " : "");
        print_value(printer, json_array_get(array, i), is_input);
    }
}

/* An index map is a graph of nodes, whose fields are the positions of other nodes. */
static const json_t *node_at(const json_t *nodes, const json_t *position) {
    return json_is_integer(position) ? json_array_get(nodes, (size_t)json_integer_value(position))
                                     : NULL;
}

static const json_t *field_of(const json_t *node, const char *name) {
    return json_object_get(json_object_get(node, "data"), name);
}

static void print_index(Printer *printer, const json_t *nodes, const json_t *position, int depth) {
    static const char *const operators[][2] = {
        {".Add", "+"}, {".Sub", "-"}, {".Mul", "*"}, {".FloorDiv", "//"}, {".FloorMod", "%"}};
    const json_t *node = depth < DEEPEST_INDEX ? node_at(nodes, position) : NULL;
    const char *type = tune_json_text(node, "type");
    if (words_has_suffix(type, ".Var")) {
        text_format(&printer->text, "i%lld", json_integer_value(position));
        return;
    }
    if (words_has_suffix(type, ".IntImm")) {
        print_value(printer, json_object_get(node_at(nodes, field_of(node, "value")), "data"),
                    false);
        return;
    }
    if (words_has_suffix(type, ".Cast")) {
        print_index(printer, nodes, field_of(node, "value"), depth + 1);
        return;
    }
    for (int i = 0; i < COUNT_OF(operators) && printer->text.length < (1 << 20); i++)
        if (words_has_suffix(type, operators[i][0])) {
            text_append(&printer->text, depth ? "(" : "");
            print_index(printer, nodes, field_of(node, "a"), depth + 1);
            text_format(&printer->text, " %s ", operators[i][1]);
            print_index(printer, nodes, field_of(node, "b"), depth + 1);
            text_append(&printer->text, depth ? ")" : "");
            return;
        }
    printer->is_malformed = true;
}

static void print_indices(Printer *printer, const json_t *nodes, const json_t *position) {
    const json_t *items = json_object_get(node_at(nodes, position), "data");
    printer->is_malformed |= !json_is_array(items);
    for (size_t i = 0; i < json_array_size(items); i++) {
        text_append(&printer->text, i ? ", " : "");
        print_index(printer, nodes, json_array_get(items, i), 0);
    }
}

static void print_index_map(Printer *printer, const json_t *saved) {
    const char *text = json_string_value(saved);
    const json_t *graph = tune_json_own(printer->ctx->arena, json_loads(text ? text : "", 0, NULL));
    const json_t *nodes = json_object_get(graph, "nodes");
    const json_t *map = node_at(nodes, json_object_get(graph, "root_index"));
    text_append(&printer->text, "lambda ");
    print_indices(printer, nodes, field_of(map, "initial_indices"));
    text_append(&printer->text, ": [");
    print_indices(printer, nodes, field_of(map, "final_indices"));
    text_append(&printer->text, "]");
}

/* Prints a call but for its closing bracket. */
static void print_call(Printer *printer, const char *call, const json_t *inputs,
                       const json_t *attributes) {
    for (const char *at = call; at[1]; at++) {
        if (!strchr("$#&@", *at)) {
            text_append_bytes(&printer->text, at, 1);
            continue;
        }
        char mark = *at++;
        size_t position = (size_t)(*at - '0');
        if (strncmp(at + 1, "...", 3) == 0) {
            print_items(printer, inputs, position, true);
            at += 3;
        } else if (mark == '&') {
            print_index_map(printer, json_array_get(position ? inputs : attributes, position));
        } else if (mark == '@') {
            text_format(&printer->text, "(\"%s\", %lld)",
                        json_integer_value(json_array_get(attributes, position + 1)) ? "write"
                                                                                     : "read",
                        json_integer_value(json_array_get(attributes, position)));
        } else {
            print_value(printer, json_array_get(mark == '$' ? inputs : attributes, position),
                        mark == '$');
        }
    }
}

static void print_instruction(Printer *printer, const json_t *instruction, const json_t *decision) {
    const char *kind = json_string_value(json_array_get(instruction, 0)), *call = NULL;
    for (int i = 0; kind && i < COUNT_OF(instructions); i++)
        if (words_contain(instructions[i].kinds, kind))
            call = instructions[i].call;
    printer->is_malformed |= !call;
    if (!call)
        return;
    const json_t *outputs = json_array_get(instruction, 3);
    bool gives_list = *call == ',';
    text_append(&printer->text, "    ");
    print_items(printer, outputs, 0, true);
    if (json_array_size(outputs))
        text_append(&printer->text, gives_list && json_array_size(outputs) == 1 ? ", = " : " = ");
    text_append(&printer->text, "sch.");
    print_call(printer, call + gives_list, json_array_get(instruction, 1),
               json_array_get(instruction, 2));
    if (decision) {
        text_append(&printer->text, ", decision=");
        print_value(printer, decision, false);
    }
    text_append(&printer->text, ")\n");
}

static const json_t *decision_for(const json_t *decisions, size_t position) {
    for (size_t i = 0; i < json_array_size(decisions); i++) {
        const json_t *pair = json_array_get(decisions, i);
        if (json_integer_value(json_array_get(pair, 0)) == (json_int_t)position)
            return json_array_get(pair, 1);
    }
    return NULL;
}

const char *tune_trace_steps(IrContext *ctx, const json_t *trace) {
    const json_t *steps = json_array_get(trace, 0);
    Printer printer = {ctx, {.arena = ctx->arena}, !json_array_size(steps)};
    for (size_t i = 0; i < json_array_size(steps); i++)
        print_instruction(&printer, json_array_get(steps, i),
                          decision_for(json_array_get(trace, 1), i));
    return printer.is_malformed ? NULL : text_string(&printer.text);
}
