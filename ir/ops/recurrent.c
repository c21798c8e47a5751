/* Recurrent layers, with ONNX's gates. They are irc's own operators.
 *
 * `inputs` is what each step's input and the biases add to the gates, with the axes (step, batch,
 * direction, gate and unit). `weight` is (direction, gate and unit, unit), and a state is
 * (direction, batch, unit). The results are the hidden states, (step, direction, batch, unit), and
 * the last states. A sequence gives zeros after its length.
 *
 * One kernel packs the weight into panels of units. The other takes a few sequences at a time
 * through all their steps, so that they share each load of a weight. */
#include <string.h>

#include "ir/ops/stage.h"
#include "support/integer.h"
#include "support/text.h"

enum { INPUTS, WEIGHT, LENGTHS, HIDDEN, CELL, RESET_BIAS = CELL, PEEPHOLES };
enum { RNN = 1, GRU = 3, LSTM = 4 }; /* The variants, which count the gates. */
/* A tile has a vector of sums for each of its sequences and panels: enough to keep the multipliers
 * busy, and few enough to stay in registers. */
enum { PANEL_UNITS = 16, TILE_VECTORS = 4 };

/* ---- Activations ---- */

enum {
    RELU,
    TANH,
    SIGMOID,
    AFFINE,
    LEAKY,
    THRESHOLDED,
    SCALED_TANH,
    HARD_SIGMOID,
    ELU,
    SOFTSIGN,
    SOFTPLUS
};
static const char *const activation_names[] = {
    "Relu",       "Tanh",        "Sigmoid", "Affine",   "LeakyRelu", "ThresholdedRelu",
    "ScaledTanh", "HardSigmoid", "Elu",     "Softsign", "Softplus"};

static int activations_per_direction(const Op *op) {
    return op->info->variant == RNN ? 1 : op->info->variant - 1;
}

static int direction_count(const Op *op) {
    return 1 + op_string_is(op, "direction", "bidirectional");
}

/* Returns the kind of the activation at that place in the attributes. */
static int activation_at(const Op *op, int place) {
    Words names = words_split(op->ctx->arena, op_string(op, "activations"), " ");
    int count = direction_count(op) * activations_per_direction(op);
    if (names.count != count || op_list(op, "alphas").count != count ||
        op_list(op, "betas").count != count)
        op_fail(op, "needs %d activations, each with an alpha and a beta", count);
    for (int kind = 0; kind < COUNT_OF(activation_names); kind++)
        if (strcmp(names.items[place], activation_names[kind]) == 0)
            return kind;
    op_fail(op, "there is no activation '%s'", names.items[place]);
}

static const IrNode *clipped(IrContext *ctx, const IrNode *x, double low, double high) {
    return op_combine(ctx, IR_MIN, op_combine(ctx, IR_MAX, x, op_number(ctx, x, low)),
                      op_number(ctx, x, high));
}

static const IrNode *activate(Op *op, int place, const IrNode *x) {
    IrContext *ctx = op->ctx;
    double alpha = ir_as_float(op_list(op, "alphas").items[place])->value;
    double beta = ir_as_float(op_list(op, "betas").items[place])->value;
    const IrNode *zero = op_number(ctx, x, 0), *scaled = op_with(ctx, IR_MUL, x, alpha);
    const IrNode *size = ir_math(ctx, IR_INTRINSIC_FABS, x),
                 *positive = op_combine(ctx, IR_MAX, x, zero);
    switch (activation_at(op, place)) {
    case RELU:
        return positive;
    case TANH:
        return ir_math(ctx, IR_INTRINSIC_TANH, x);
    case SIGMOID:
        return ir_math(ctx, IR_INTRINSIC_SIGMOID, x);
    case AFFINE:
        return op_with(ctx, IR_ADD, scaled, beta);
    case LEAKY:
        return ir_select(ctx, ir_lt(ctx, x, zero), scaled, x);
    case THRESHOLDED:
        return ir_select(ctx, op_with(ctx, IR_GT, x, alpha), x, zero);
    case SCALED_TANH:
        return op_with(ctx, IR_MUL, ir_math(ctx, IR_INTRINSIC_TANH, op_with(ctx, IR_MUL, x, beta)),
                       alpha);
    case HARD_SIGMOID:
        return clipped(ctx, op_with(ctx, IR_ADD, scaled, beta), 0, 1);
    case ELU:
        return ir_select(
            ctx, ir_lt(ctx, x, zero),
            op_with(ctx, IR_MUL, op_with(ctx, IR_SUB, ir_math(ctx, IR_INTRINSIC_EXP, x), 1), alpha),
            x);
    case SOFTSIGN:
        return ir_div(ctx, x, op_with(ctx, IR_ADD, size, 1));
    default:
        return ir_add(ctx, positive,
                      ir_math(ctx, IR_INTRINSIC_LOG1P,
                              ir_math(ctx, IR_INTRINSIC_EXP, ir_sub(ctx, zero, size))));
    }
}

/* ---- Types ---- */

static const IrNode *unit_count(const Op *op) { return op->inputs[WEIGHT].shape.items[2]; }

static const IrType *recurrent_type(Op *op) {
    IrContext *ctx = op->ctx;
    op_require_rank(op, INPUTS, 4);
    op_require_rank(op, WEIGHT, 3);
    for (int i = 0; i < direction_count(op) * activations_per_direction(op); i++)
        activation_at(op, i);
    const IrNode *steps = op->inputs[INPUTS].shape.items[0],
                 *batch = op->inputs[INPUTS].shape.items[1];
    const IrNode *directions = ir_int64(ctx, direction_count(op)), *units = unit_count(op);
    const IrNode *gates = ir_mul_int(ctx, units, op->info->variant);
    IrList state = IR_LIST(ctx, directions, batch, units);
    IrList shapes[] = {
        [INPUTS] = IR_LIST(ctx, steps, batch, directions, gates),
        [WEIGHT] = IR_LIST(ctx, directions, gates, units),
        [LENGTHS] = IR_LIST(ctx, batch),
        [HIDDEN] = state,
        [CELL] = op->info->variant == LSTM ? state : IR_LIST(ctx, directions, units),
        [PEEPHOLES] = IR_LIST(ctx, directions, ir_mul_int(ctx, units, 3)),
    };
    for (int i = 0; i < op->input_count; i++)
        op_require_shape(op, i, shapes[i]);
    op_require_integers(op, LENGTHS);
    const IrNode *last = IR_NODE(op_with_shape(op, state));
    IrList results = IR_LIST(
        ctx, IR_NODE(op_with_shape(op, IR_LIST(ctx, steps, directions, batch, units))), last, last);
    return ir_tuple_type(ctx, ir_list_slice(results, 0, op->info->variant == LSTM ? 3 : 2));
}

/* ---- Packing ---- */

/* The panels that a lone sequence takes at once: the fewest that need no more turns than the most.
 */
static int panels_at_once(const Op *op) {
    int64_t units = int_max(ir_int_or(unit_count(op), TILE_VECTORS * PANEL_UNITS), 1);
    int64_t panels = (units - 1) / PANEL_UNITS + 1, turns = (panels - 1) / TILE_VECTORS + 1;
    return (int)((panels - 1) / turns + 1);
}

/* Of one gate. */
static const IrNode *panel_count(const Op *op) {
    IrContext *ctx = op->ctx;
    int group = panels_at_once(op);
    return ir_mul_int(
        ctx, ir_ceil_div(ctx, unit_count(op), ir_int64(ctx, (int64_t)group * PANEL_UNITS)), group);
}

/* (direction, gate and panel, unit that is read, unit within the panel). Copies of the last unit
 * fill the last panels. */
static void pack_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    OpStage *stage = op_output_stage(op, 0);
    const IrNode *const *at = stage->index.items, *units = unit_count(op);
    const IrNode *gate = ir_floor_div(ctx, at[1], panel_count(op)),
                 *panel = ir_floor_mod(ctx, at[1], panel_count(op));
    const IrNode *unit = ir_add(ctx, ir_mul_int(ctx, panel, PANEL_UNITS), at[3]);
    const IrNode *row =
        ir_add(ctx, ir_mul(ctx, gate, units), ir_min(ctx, unit, ir_add_int(ctx, units, -1)));
    op_compute(stage, op_read(op, &op->inputs[WEIGHT], IR_LIST(ctx, at[0], row, at[2])));
}

/* ---- Steps ---- */

/* One direction of up to TILE_VECTORS sequences. */
typedef struct {
    Op *op;
    DType dtype;
    const OpTensor *panels;
    const IrNode *direction, *first, *rows, *step;
    const IrBuffer *hidden, *cell, *sums; /* A GRU keeps its reset state in `cell`. */
} Task;

/* One unit of one of the task's sequences, at the task's step. */
typedef struct {
    const Task *task;
    const IrNode *row, *unit, *sequence, *length, *position;
} Place;

static const IrNode *new_index(IrContext *ctx, const char *name) {
    return IR_NODE(ir_scalar_var(ctx, name, DTYPE_INT64));
}

static const IrNode *repeat(IrContext *ctx, const IrNode *index, const IrNode *extent,
                            const IrNode *body) {
    return ir_loop(ctx, IR_LOOP_SERIAL, ir_as_var(index), extent, body);
}

/* The statements of a tile, in the order in which they run. */
typedef struct {
    IrVector totals, clears, terms, stores;
    const IrNode *k; /* The unit that is read. */
} Tile;

static void add_vector(const Task *task, Tile *tile, const IrBuffer *source, const IrNode *row,
                       const IrNode *panel) {
    IrContext *ctx = task->op->ctx;
    const IrNode *lanes = ir_int64(ctx, PANEL_UNITS), *zero = ir_float(ctx, task->dtype, 0);
    const IrBuffer *total = ir_buffer(ctx, "total", task->dtype, IR_LIST(ctx, lanes), NULL);
    ir_push(ctx, &tile->totals, IR_NODE(total));

    const IrNode *j = new_index(ctx, "j");
    ir_push(ctx, &tile->clears, repeat(ctx, j, lanes, ir_store(ctx, total, IR_LIST(ctx, j), zero)));

    j = new_index(ctx, "j");
    const IrNode *weight =
        op_read_wide(task->op, task->panels, IR_LIST(ctx, task->direction, panel, tile->k, j));
    const IrNode *term = ir_mul(ctx, ir_load(ctx, source, IR_LIST(ctx, row, tile->k)), weight);
    const IrNode *sum = ir_add(ctx, ir_load(ctx, total, IR_LIST(ctx, j)), term);
    ir_push(ctx, &tile->terms, repeat(ctx, j, lanes, ir_store(ctx, total, IR_LIST(ctx, j), sum)));

    j = new_index(ctx, "j");
    IrList place = IR_LIST(ctx, row, ir_add(ctx, ir_mul(ctx, panel, lanes), j));
    ir_push(ctx, &tile->stores,
            repeat(ctx, j, lanes,
                   ir_store(ctx, task->sums, place, ir_load(ctx, total, IR_LIST(ctx, j)))));
}

/* The product of a state with the weights of some gates. */
typedef struct {
    const IrBuffer *source;
    int first_gate, gates;
} Product;

/* Every other step goes through the panels backwards, and so starts with those that are cached. */
static const IrNode *multiply_rows(const Task *task, Product product, const IrNode *row, int rows,
                                   int panels) {
    IrContext *ctx = task->op->ctx;
    const IrNode *turn = new_index(ctx, "turn"), *per_gate = panel_count(task->op);
    const IrNode *turns =
        op_simplify(task->op, ir_binary_int(ctx, IR_FLOOR_DIV,
                                            ir_mul_int(ctx, per_gate, product.gates), panels));
    const IrNode *is_odd =
        ir_binary_int(ctx, IR_EQ, ir_binary_int(ctx, IR_FLOOR_MOD, task->step, 2), 1);
    const IrNode *group =
        ir_select(ctx, is_odd, ir_sub(ctx, ir_add_int(ctx, turns, -1), turn), turn);
    const IrNode *panel = new_index(ctx, "panel");
    Tile tile = {.k = new_index(ctx, "k")};
    for (int i = 0; i < rows * panels; i++)
        add_vector(task, &tile, product.source, ir_add_int(ctx, row, i / panels),
                   ir_add_int(ctx, panel, i % panels));
    IrVector statements = tile.clears;
    ir_push(ctx, &statements,
            repeat(ctx, tile.k, unit_count(task->op), ir_sequence(ctx, ir_finish(tile.terms))));
    ir_push_all(ctx, &statements, ir_finish(tile.stores));
    const IrNode *body =
        ir_close_body(ctx, (IrKernelBody){ir_finish(tile.totals), ir_finish(statements)});
    const IrNode *first =
        ir_add(ctx, ir_mul_int(ctx, per_gate, product.first_gate), ir_mul_int(ctx, group, panels));
    return repeat(ctx, turn, turns, ir_let(ctx, ir_as_var(panel), first, body));
}

static const IrNode *multiply(const Task *task, Product product) {
    IrContext *ctx = task->op->ctx;
    const IrNode *row = new_index(ctx, "row"),
                 *is_full = ir_binary_int(ctx, IR_EQ, task->rows, TILE_VECTORS);
    return ir_if(ctx, is_full, multiply_rows(task, product, ir_int64(ctx, 0), TILE_VECTORS, 1),
                 repeat(ctx, row, task->rows,
                        multiply_rows(task, product, row, 1, panels_at_once(task->op))));
}

/* Runs a statement at each place. `position` is that of the step within the tensors. */
static const IrNode *at_each_place(const Task *task, const IrNode *(*active)(Place),
                                   const IrNode *(*ended)(Place)) {
    Op *op = task->op;
    IrContext *ctx = op->ctx;
    Place place = {task, new_index(ctx, "row"), new_index(ctx, "unit"),
                   .length = new_index(ctx, "length")};
    place.sequence = ir_add(ctx, task->first, place.row);
    const IrNode *is_reversed = direction_count(op) == 2
                                    ? ir_binary_int(ctx, IR_EQ, task->direction, 1)
                                    : ir_bool(ctx, op_string_is(op, "direction", "reverse"));
    if (task->step)
        place.position =
            ir_select(ctx, is_reversed, ir_sub(ctx, ir_add_int(ctx, place.length, -1), task->step),
                      task->step);
    const IrNode *body = repeat(ctx, place.unit, unit_count(op), active(place));
    place.unit = new_index(ctx, "unit");
    if (task->step)
        body = ir_if(ctx, ir_lt(ctx, task->step, place.length), body,
                     ended ? repeat(ctx, place.unit, unit_count(op), ended(place)) : NULL);
    const IrNode *length =
        op_checked(op, op_read(op, &op->inputs[LENGTHS], IR_LIST(ctx, place.sequence)),
                   ir_add_int(ctx, op->inputs[INPUTS].shape.items[0], 1), false);
    return repeat(ctx, place.row, task->rows, ir_let(ctx, ir_as_var(place.length), length, body));
}

static const IrNode *get(Place at, const IrBuffer *state) {
    IrContext *ctx = at.task->op->ctx;
    return ir_load(ctx, state, IR_LIST(ctx, at.row, at.unit));
}

static const IrNode *put(Place at, const IrBuffer *state, const IrNode *value) {
    IrContext *ctx = at.task->op->ctx;
    return ir_store(ctx, state, IR_LIST(ctx, at.row, at.unit), value);
}

/* The element for one gate of an operand whose last axis holds all of them. */
static const IrNode *gate_element(Place at, int input, IrList outer, int gate) {
    Op *op = at.task->op;
    IrContext *ctx = op->ctx;
    const IrNode *column = ir_add(ctx, ir_mul_int(ctx, unit_count(op), gate), at.unit);
    IrList index = ir_list_concat(ctx, outer, IR_LIST(ctx, at.task->direction, column));
    return ir_cast(ctx, at.task->dtype, op_read(op, &op->inputs[input], index));
}

static const IrNode *sum_of(Place at, int gate) {
    IrContext *ctx = at.task->op->ctx;
    const IrNode *first = ir_mul_int(ctx, panel_count(at.task->op), (int64_t)gate * PANEL_UNITS);
    return ir_load(ctx, at.task->sums, IR_LIST(ctx, at.row, ir_add(ctx, first, at.unit)));
}

/* The activation of that number, for the task's direction. */
static const IrNode *activated(Place at, int number, const IrNode *x) {
    Op *op = at.task->op;
    const IrNode *forward = activate(op, number, x);
    const IrNode *backward = direction_count(op) == 2
                                 ? activate(op, activations_per_direction(op) + number, x)
                                 : forward;
    return forward == backward
               ? forward
               : ir_select(op->ctx, ir_binary_int(op->ctx, IR_EQ, at.task->direction, 0), forward,
                           backward);
}

static const IrNode *gate_value(Place at, int gate, int activation, const IrNode *recurrent) {
    Op *op = at.task->op;
    IrContext *ctx = op->ctx;
    const IrNode *x = ir_add(
        ctx, gate_element(at, INPUTS, IR_LIST(ctx, at.position, at.sequence), gate), recurrent);
    if (op_has(op, "clip"))
        x = clipped(ctx, x, -op_float(op, "clip"), op_float(op, "clip"));
    return activated(at, activation, x);
}

static const IrNode *write_step(Place at, const IrNode *position, const IrNode *value) {
    Op *op = at.task->op;
    return op_write(op, &op->outputs[0],
                    IR_LIST(op->ctx, position, at.task->direction, at.sequence, at.unit), value);
}

static const IrNode *write_zero(Place at) {
    return write_step(at, at.task->step, ir_float(at.task->op->ctx, at.task->dtype, 0));
}

static const IrNode *write_hidden(Place at) {
    return write_step(at, at.position, get(at, at.task->hidden));
}

static const IrNode *update_rnn(Place at) {
    return put(at, at.task->hidden, gate_value(at, 0, 0, sum_of(at, 0)));
}

enum { UPDATE_GATE, RESET_GATE, NEW_GATE };

static bool resets_sums(const Op *op) { return op->arguments.count > RESET_BIAS; }

static const IrNode *reset_gru(Place at) {
    const IrNode *reset = gate_value(at, RESET_GATE, 0, sum_of(at, RESET_GATE));
    return put(at, at.task->cell, ir_mul(at.task->op->ctx, reset, get(at, at.task->hidden)));
}

static const IrNode *update_gru(Place at) {
    IrContext *ctx = at.task->op->ctx;
    const IrNode *kept = gate_value(at, UPDATE_GATE, 0, sum_of(at, UPDATE_GATE)),
                 *sum = sum_of(at, NEW_GATE);
    if (resets_sums(at.task->op))
        sum = ir_mul(ctx, gate_value(at, RESET_GATE, 0, sum_of(at, RESET_GATE)),
                     ir_add(ctx, sum, gate_element(at, RESET_BIAS, IR_EMPTY, 0)));
    const IrNode *fresh =
        ir_mul(ctx, ir_sub(ctx, op_number(ctx, kept, 1), kept), gate_value(at, NEW_GATE, 1, sum));
    return put(at, at.task->hidden,
               ir_add(ctx, fresh, ir_mul(ctx, kept, get(at, at.task->hidden))));
}

enum { INPUT_GATE, OUTPUT_GATE, FORGET_GATE, CELL_GATE };

static const IrNode *peeping_gate(Place at, int gate) {
    Op *op = at.task->op;
    const IrNode *sum = sum_of(at, gate);
    if (op->arguments.count > PEEPHOLES)
        sum = ir_add(
            op->ctx, sum,
            ir_mul(op->ctx, gate_element(at, PEEPHOLES, IR_EMPTY, gate), get(at, at.task->cell)));
    return gate_value(at, gate, 0, sum);
}

static const IrNode *update_cell(Place at) {
    IrContext *ctx = at.task->op->ctx;
    const IrNode *input = peeping_gate(at, INPUT_GATE);
    const IrNode *kept = op_int(at.task->op, "input_forget")
                             ? ir_sub(ctx, op_number(ctx, input, 1), input)
                             : peeping_gate(at, FORGET_GATE);
    const IrNode *fresh = ir_mul(ctx, input, gate_value(at, CELL_GATE, 1, sum_of(at, CELL_GATE)));
    return put(at, at.task->cell, ir_add(ctx, ir_mul(ctx, kept, get(at, at.task->cell)), fresh));
}

static const IrNode *update_lstm(Place at) {
    const IrNode *shown = activated(at, 2, get(at, at.task->cell));
    return put(at, at.task->hidden, ir_mul(at.task->op->ctx, peeping_gate(at, OUTPUT_GATE), shown));
}

static const IrNode *run_step(const Task *task) {
    IrContext *ctx = task->op->ctx;
    int gates = task->op->info->variant;
    bool resets_state = gates == GRU && !resets_sums(task->op);
    IrVector parts = {0};
    ir_push(ctx, &parts, multiply(task, (Product){task->hidden, 0, gates - resets_state}));
    if (resets_state) {
        ir_push(ctx, &parts, at_each_place(task, reset_gru, NULL));
        ir_push(ctx, &parts, multiply(task, (Product){task->cell, NEW_GATE, 1}));
    }
    if (gates == LSTM)
        ir_push(ctx, &parts, at_each_place(task, update_cell, NULL));
    ir_push(ctx, &parts,
            at_each_place(task,
                          gates == LSTM  ? update_lstm
                          : gates == GRU ? update_gru
                                         : update_rnn,
                          NULL));
    ir_push(ctx, &parts, at_each_place(task, write_hidden, write_zero));
    return ir_sequence(ctx, ir_finish(parts));
}

static IrList state_index(Place at) {
    return IR_LIST(at.task->op->ctx, at.task->direction, at.sequence, at.unit);
}

static const IrNode *load_states(Place at) {
    Op *op = at.task->op;
    const IrNode *hidden = op_read(op, &op->inputs[HIDDEN], state_index(at));
    const IrNode *cell =
        op->info->variant == LSTM ? op_read(op, &op->inputs[CELL], state_index(at)) : hidden;
    return ir_sequence(
        op->ctx, IR_LIST(op->ctx, put(at, at.task->hidden, hidden), put(at, at.task->cell, cell)));
}

static const IrNode *store_states(Place at) {
    Op *op = at.task->op;
    IrContext *ctx = op->ctx;
    IrVector stores = {0};
    for (int i = 1; i < op->result->fields.count; i++) {
        const IrNode *state = get(at, i == 1 ? at.task->hidden : at.task->cell);
        state = ir_select(ctx, ir_binary_int(ctx, IR_GT, at.length, 0), state,
                          op_number(ctx, state, 0));
        ir_push(ctx, &stores, op_write(op, &op->outputs[i], state_index(at), state));
    }
    return ir_sequence(ctx, ir_finish(stores));
}

static void recurrent_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    IrList shape = op->inputs[INPUTS].shape;
    const IrNode *index = new_index(ctx, "task"), *rows = ir_int64(ctx, TILE_VECTORS),
                 *batch = shape.items[1];
    const IrNode *tasks = ir_mul_int(ctx, ir_ceil_div(ctx, batch, rows), direction_count(op));
    Task task = {
        op, op_wide_dtype(op->inputs[INPUTS].dtype), &op->inputs[op->input_count - 1],
        .direction = ir_binary_int(ctx, IR_FLOOR_MOD, index, direction_count(op)),
        .first = ir_mul(ctx, ir_binary_int(ctx, IR_FLOOR_DIV, index, direction_count(op)), rows)};
    task.rows = ir_int_or(batch, INT64_MAX) <= TILE_VECTORS
                    ? batch
                    : ir_min(ctx, ir_sub(ctx, batch, task.first), rows);
    task.hidden = ir_buffer(ctx, "hidden", task.dtype, IR_LIST(ctx, rows, unit_count(op)), NULL);
    task.cell = ir_buffer(ctx, "cell", task.dtype, task.hidden->shape, NULL);
    const IrNode *columns = ir_mul_int(ctx, task.panels->shape.items[1], PANEL_UNITS);
    task.sums = ir_buffer(ctx, "sums", task.dtype, IR_LIST(ctx, rows, columns), NULL);
    const IrNode *start = at_each_place(&task, load_states, NULL),
                 *end = at_each_place(&task, store_states, NULL);
    task.step = new_index(ctx, "step");
    IrKernelBody body = {
        IR_LIST(ctx, IR_NODE(task.hidden), IR_NODE(task.cell), IR_NODE(task.sums)),
        IR_LIST(ctx, start, repeat(ctx, task.step, shape.items[0], run_step(&task)), end)};
    ir_push(ctx, &op->statements, repeat(ctx, index, tasks, ir_close_body(ctx, body)));
}

static const IrNode *recurrent_expand(Op *op) {
    IrContext *ctx = op->ctx;
    IrList panels = IR_LIST(ctx, ir_int64(ctx, direction_count(op)),
                            ir_mul_int(ctx, panel_count(op), op->info->variant), unit_count(op),
                            ir_int64(ctx, PANEL_UNITS));
    op_add_input(op, "panels",
                 op_kernel_call(op, "pack", op_tensor_type(op, op->inputs[WEIGHT].dtype, panels),
                                pack_kernel));
    return op_kernel_call(op, strrchr(op->info->name, '.') + 1, op->result, recurrent_kernel);
}

#define RECURRENT(kind, operands, attributes) \
    "inputs, weight, lengths, hidden, " operands \
    "activations: str = '', alphas: floats = [], betas: floats = [], " \
    "direction: forward|reverse|bidirectional = 'forward', clip: float = None" attributes, \
        recurrent_type, .expand = recurrent_expand, .traits = OP_FLOATS, .variant = kind

OP_FAMILY(recurrent) = {
    {"R.nn.rnn", RECURRENT(RNN, "", "")},
    /* With `reset_bias`, the reset gate scales the product and that bias, and not the state. */
    {"R.nn.gru", RECURRENT(GRU, "reset_bias = None, ", "")},
    {"R.nn.lstm", RECURRENT(LSTM, "cell, peepholes = None, ", ", input_forget: bool = False")},
    {0},
};
