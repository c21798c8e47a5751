/* Whole networks through the graph passes: random ones that join, cut and turn their tensors keep
 * their results, and the planned storage of typical ones stays near the least possible. */
#include "ir/graph.h"
#include "ir/ops/op.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/graph/memory/lifetime.h"
#include "support/text.h"
#include "tests/parse.h"
#include "tests/run.h"

enum { MOST_TENSORS = 128 };
/* The random networks after these get random decisions about their groups and layouts. */
enum { UNDECIDED_NETWORKS = 45 };

/* Tensor i is named ti. All are images of one batch and one size, and differ in their channels. */
typedef struct {
    uint64_t seed;
    const char *batch;
    int side;
    int channels[MOST_TENSORS], count, weight_count;
    Text weights, body;
} Network;

#define FORMAT(...) arena_format(ctx->arena, __VA_ARGS__)
#define BIND(network, channels, ...) add_tensor(network, channels, FORMAT(__VA_ARGS__))

static Network new_network(const char *batch, int side, int channels) {
    return (Network){.batch = batch,
                     .side = side,
                     .channels = {channels},
                     .count = 1,
                     .weights = {.arena = ctx->arena},
                     .body = {.arena = ctx->arena}};
}

static int add_tensor(Network *network, int channels, const char *value) {
    text_format(&network->body, "    t%d = %s\n", network->count, value);
    network->channels[network->count] = channels;
    return network->count++;
}

static const char *weight(Network *network, const char *shape) {
    text_format(&network->weights, ", w%d: R.Tensor((%s), \"float32\")", network->weight_count,
                shape);
    return FORMAT("w%d", network->weight_count++);
}

static const IrModule *finish(const Network *network, const char *result) {
    return test_parse(FORMAT(
        "@R.function\ndef main(t0: R.Tensor((%s, %d, %d, %d), \"float32\")%s):\n"
        "    n = T.int64()\n    R.func_attr({\"num_input\": 1})\n"
        "%s    return %s\n",
        *network->batch == 'n' ? "\"n\"" : network->batch, network->channels[0], network->side,
        network->side, text_string(&network->weights), text_string(&network->body), result));
}

static int convolve(Network *network, int x, int filters, int size) {
    return BIND(
        network, filters, "R.tanh(R.nn.conv2d(t%d, %s, padding=%d))", x,
        weight(network, FORMAT("%d, %d, %d, %d", filters, network->channels[x], size, size)),
        size / 2);
}

static int join(Network *network, const int *parts, int count) {
    Text names = {.arena = ctx->arena};
    int channels = 0;
    for (int i = 0; i < count; i++) {
        text_format(&names, "t%d, ", parts[i]);
        channels += network->channels[parts[i]];
    }
    return BIND(network, channels, "R.concat((%s), axis=1)", text_string(&names));
}

static int scale(Network *network, int x) {
    return BIND(network, network->channels[x], "R.multiply(t%d, %s)", x,
                weight(network, FORMAT("%d, 1, 1", network->channels[x])));
}

static int attend(Network *network, int x, int heads, int width) {
    const char *batch = network->batch, *parts[3];
    int side = network->side, channels = network->channels[x];
    text_format(&network->body,
                "    tokens = R.permute_dims(R.reshape(t%d, (%s, %d, %d)), [0, 2, 1])\n", x, batch,
                channels, side * side);
    for (int i = 0; i < 3; i++) {
        const char *part = FORMAT("R.matmul(tokens, %s)",
                                  weight(network, FORMAT("%d, %d", channels, heads * width)));
        if (test_random(&network->seed, 0, 2))
            part = FORMAT("R.add(%s, %s)", part, weight(network, FORMAT("%d,", heads * width)));
        parts[i] =
            FORMAT("R.reshape(%s, (%s, %d, %d, %d))", part, batch, side * side, heads, width);
    }
    text_format(&network->body, "    mixed = R.nn.attention(%s, %s, %s)\n", parts[0], parts[1],
                parts[2]);
    return BIND(network, heads * width,
                "R.reshape(R.permute_dims(R.reshape(mixed, (%s, %d, %d)), [0, 2, 1]), "
                "(%s, %d, %d, %d))",
                batch, side * side, heads * width, batch, heads * width, side, side);
}

/* ---- Random networks ---- */

static int pick(Network *network, int low, int high) {
    return (int)test_random(&network->seed, low, high);
}

static int recent(Network *network) {
    return network->count - 1 - pick(network, 0, network->count > 3 ? 2 : network->count - 1);
}

static void add_convolution(Network *network) {
    int x = recent(network), filters = pick(network, 1, 9);
    convolve(network, x, filters, pick(network, 0, 2) ? 1 : 3);
}

static void add_join(Network *network) {
    int parts[3], count = pick(network, 2, 3);
    for (int i = 0; i < count; i++)
        parts[i] = recent(network);
    join(network, parts, count);
}

static void add_dense_block(Network *network) {
    int x = recent(network), parts[3] = {convolve(network, x, pick(network, 4, 8), 1)};
    parts[1] = convolve(network, parts[0], pick(network, 1, 5), 1);
    int both = join(network, parts, 2);
    parts[2] = convolve(network, pick(network, 0, 1) ? both : scale(network, both), 4, 1);
    if (pick(network, 0, 1))
        join(network, parts, 3);
    else
        join(network, (int[]){parts[2], both}, 2);
}

static void add_split(Network *network) {
    int x = recent(network), channels = network->channels[x];
    if (channels < 2)
        return;
    int point = pick(network, 1, channels - 1);
    text_format(&network->body, "    parts = R.split(t%d, [%d], axis=1)\n", x, point);
    BIND(network, point, "parts[0]");
    BIND(network, channels - point, "parts[1]");
}

/* Joins two images along the batch or a side, and cuts one out of the middle. */
static void add_seam(Network *network) {
    int axis = pick(network, *network->batch == 'n' ? 2 : 0, 3), filters = pick(network, 4, 6);
    int first = convolve(network, recent(network), filters, 1);
    int second = convolve(network, first, filters, 1);
    const char *extent =
        axis == 0 ? network->batch : FORMAT("%d", axis == 1 ? filters : network->side);
    BIND(network, filters, "R.strided_slice(R.concat((t%d, t%d), axis=%d), [%d], [1], [1 + %s])",
         first, second, axis, axis, extent);
}

static void add_map(Network *network) {
    static const char *const maps[][2] = {{"R.nn.relu", ""},
                                          {"R.permute_dims", "[0, 1, 3, 2]"},
                                          {"R.nn.max_pool2d", "pool_size=3, padding=1"},
                                          {"R.nn.softmax", "axis=1"}};
    const char *const *map = maps[pick(network, 0, COUNT_OF(maps) - 1)];
    int x = recent(network);
    BIND(network, network->channels[x], "%s(t%d, %s)", map[0], x, map[1]);
}

static void add_attention(Network *network) {
    int x = recent(network), heads = pick(network, 1, 2);
    attend(network, x, heads, pick(network, 1, 4));
}

START_TEST(random_networks_keep_their_results) {
    static void (*const layers[])(Network *) = {
        add_convolution, add_join, add_dense_block, add_split, add_seam, add_map, add_attention};
    static const char *const batches[] = {"1", "2", "n"};
    Network network = new_network(batches[_i % COUNT_OF(batches)], 2 + _i % 2, 3);
    network.seed = (uint64_t)_i << 20;
    convolve(&network, 0, pick(&network, 4, 8), 3);
    for (int i = 0; i < 4; i++)
        layers[pick(&network, 0, COUNT_OF(layers) - 1)](&network);
    const IrModule *module =
        finish(&network, FORMAT("(R.mean(t%d, axis=[2]), t%d)", network.count - 1,
                                pick(&network, 0, 1) ? 0 : recent(&network)));
    const IrModule *decided =
        _i < UNDECIDED_NETWORKS ? module : test_decide_at_random(module, &network.seed);
    test_assert_same_results(module, test_apply_passes(decided, "rewrite, fuse, schedule, plan"),
                             "main");
}
END_TEST

/* ---- Workspace ---- */

static int bottlenecks(Network *network, int x) {
    for (int i = 0; i < 3; i++) {
        int narrow = convolve(network, convolve(network, x, 8, 1), 8, 5);
        x = BIND(network, 32, "R.add(t%d, t%d)", x, convolve(network, narrow, 32, 1));
    }
    return x;
}

static int dense_layers(Network *network, int x) {
    int parts[5] = {x};
    for (int i = 1; i < COUNT_OF(parts); i++) {
        parts[i] = convolve(network, convolve(network, scale(network, x), 24, 1), 8, 3);
        x = join(network, parts, i + 1);
    }
    return x;
}

static int encoder_layers(Network *network, int x) {
    for (int i = 0; i < 2; i++) {
        x = BIND(network, 32, "R.add(t%d, t%d)", x, attend(network, x, 4, 8));
        int wide = convolve(network, x, 128, 1);
        x = BIND(network, 32, "R.add(t%d, t%d)", x, convolve(network, wide, 32, 1));
    }
    return x;
}

static int64_t value_at(const IrNode *expression, int64_t size) {
    IR_EACH (IrNode, symbol, ir_free_variables(ctx, expression))
        expression = ir_substitute(ctx, expression, symbol, ir_int64(ctx, size));
    ck_assert(ir_as_int(expression));
    return ir_int_or(expression, 0);
}

/* The buffers that the kernel of a direct call keeps for all of its run. */
static int64_t own_bytes(const IrModule *module, const IrNode *value, int64_t size) {
    const IrCall *call = ir_as_call(value);
    int64_t bytes = 0;
    if (!call || !call->callee)
        return 0;
    const IrNode *kernel = ir_find_function(ctx, module, ir_name(call->callee));
    IR_EACH (IrBuffer, buffer, ir_open_body(ctx, ir_as_prim_func(kernel)->body).buffers)
        bytes += dtype_bytes(buffer->dtype) * value_at(ir_product(ctx, buffer->shape), size);
    return bytes;
}

static int64_t live_bytes(const IrScope *scope, const Lifetimes *lifetimes, int time,
                          int64_t size) {
    int64_t bytes = 0;
    IR_EACH (IrBinding, binding, ir_list_slice(scope->bindings, 0, time + 1)) {
        const IrType *type = binding->value->type;
        if (op_as_call(binding->value, "R.memory.alloc_tensor") &&
            lifetime_of(lifetimes, &binding->var->node)->last >= time)
            bytes += dtype_bytes(type->dtype) * value_at(ir_product(ctx, type->shape), size);
    }
    return bytes;
}

static void check_workspace(const IrModule *module, int64_t size) {
    const IrScope *scope = ir_as_function(ir_find_function(ctx, module, "main"))->body;
    Lifetimes lifetimes = lifetimes_of_scope(ctx, scope);
    int64_t storage = 0, scratch = 0, largest = 0;
    int unplanned = 0;
    for (int time = 0; time < scope->bindings.count; time++) {
        const IrNode *value = ir_as_binding(scope->bindings.items[time])->value;
        const IrCall *allocation = op_as_call(value, "R.memory.alloc_storage");
        if (allocation)
            storage += value_at(allocation->arguments.items[0]->type->shape.items[0], size);
        unplanned += op_as_call(value, "R.builtin.alloc_tensor") != NULL;
        int64_t own = own_bytes(module, value, size),
                live = own + live_bytes(scope, &lifetimes, time, size);
        scratch = own > scratch ? own : scratch;
        largest = live > largest ? live : largest;
    }
    ck_assert_int_eq(unplanned, 1); /* The result. */
    ck_assert_int_ge(storage + scratch, largest);
    ck_assert_int_le(4 * (storage + scratch), 5 * largest);
}

START_TEST(the_workspace_is_within_a_quarter_of_what_is_alive) {
    static int (*const bodies[])(Network *, int) = {bottlenecks, dense_layers, encoder_layers};
    Network network = new_network(_i % 2 ? "n" : "1", 24, 3);
    int x = bodies[_i / 2](&network, convolve(&network, 0, 32, 7));
    const IrModule *module = test_apply_passes(
        finish(&network, FORMAT("R.mean(t%d, axis=[2, 3])", x)), "rewrite, fuse, schedule, plan");
    for (int64_t size = 1; size < 1000; size *= 7)
        check_workspace(module, size);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, random_networks_keep_their_results, 0,
                        UNDECIDED_NETWORKS + test_setting("IRC_TEST_CASES", 9));
    tcase_add_loop_test(tests, the_workspace_is_within_a_quarter_of_what_is_alive, 0, 6);
}
