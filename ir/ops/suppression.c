/* Non-maximum suppression: choose the box with the best score, drop those that overlap it, and
 * repeat. Of equal scores, the earlier box wins. The unused part of each result holds -1. */
#include "ir/ops/steps.h"

#define TENSOR(dtype, ...) IR_NODE(op_tensor_type(op, dtype, IR_LIST(op->ctx, __VA_ARGS__)))
#define TUPLE(...) ir_tuple_type(op->ctx, IR_LIST(op->ctx, __VA_ARGS__))
#define NUMBER(value) ir_int64(op->ctx, value)

/* Boxes with their scores, for each index of a stage. */
typedef struct {
    const OpTensor *boxes, *scores;
    const IrNode *count;
} BoxList;

typedef struct Selection Selection;
struct Selection {
    Op *op;
    OpStage *stage; /* Its first axis is the batch. */
    int first_coordinate;
    BoxList candidates, chosen;
    /* Whether `box` stays beside the chosen box `best`. It may lower `*score`. */
    const IrNode *(*survives)(const Selection *selection, const IrNode *best, const IrNode *box,
                              const IrNode **score);
};

static BoxList new_list(OpStage *stage) {
    Op *op = stage->op;
    IrList room = ir_list_slice(op->inputs[0].shape, 1, 2);
    return (BoxList){op_scratch(stage, "boxes", DTYPE_INT64, room),
                     op_scratch(stage, "scores", op_wide_dtype(op->inputs[0].dtype), room),
                     op_variable(stage, "count", DTYPE_INT64)};
}

static const IrNode *append(OpStage *stage, BoxList list, const IrNode *box, const IrNode *score) {
    IrContext *ctx = stage->op->ctx;
    return OP_STEPS(ctx, op_assign(ctx, OP_OWN(stage, list.scores, list.count), score),
                    op_assign(ctx, OP_OWN(stage, list.boxes, list.count), box),
                    op_increment(ctx, list.count));
}

/* One number of a box in the first operand. */
static const IrNode *box_item(const OpStage *stage, const IrNode *box, int64_t item) {
    Op *op = stage->op;
    return op_read_wide(op, &op->inputs[0],
                        IR_LIST(op->ctx, stage->index.items[0], box, NUMBER(item)));
}

/* The intersection over the union. A box is any two opposite corners. */
static const IrNode *overlap(const Selection *selection, const IrNode *a, const IrNode *b) {
    IrContext *ctx = selection->op->ctx;
    const IrNode *boxes[] = {a, b}, *areas[2] = {0}, *common = NULL;
    for (int axis = 0; axis < 2; axis++) {
        const IrNode *low[2], *high[2];
        for (int i = 0; i < 2; i++) {
            const IrNode *first =
                box_item(selection->stage, boxes[i], selection->first_coordinate + axis);
            const IrNode *second =
                box_item(selection->stage, boxes[i], selection->first_coordinate + axis + 2);
            low[i] = ir_min(ctx, first, second);
            high[i] = ir_max(ctx, first, second);
            const IrNode *side = ir_sub(ctx, high[i], low[i]);
            areas[i] = axis ? ir_mul(ctx, areas[i], side) : side;
        }
        const IrNode *side =
            op_with(ctx, IR_MAX,
                    ir_sub(ctx, ir_min(ctx, high[0], high[1]), ir_max(ctx, low[0], low[1])), 0);
        common = axis ? ir_mul(ctx, common, side) : side;
    }
    const IrNode *either = ir_sub(ctx, ir_add(ctx, areas[0], areas[1]), common);
    return ir_select(ctx, op_with(ctx, IR_GT, either, 0), ir_div(ctx, common, either),
                     op_number(ctx, either, 0));
}

/* Moves the best candidate to the chosen boxes, and keeps the candidates that survive it. */
static const IrNode *choose_one(const Selection *selection) {
    Op *op = selection->op;
    IrContext *ctx = op->ctx;
    OpStage *stage = selection->stage;
    BoxList old = selection->candidates,
            kept = {old.boxes, old.scores, op_variable(stage, "kept", DTYPE_INT64)};
    const IrNode *place = op_variable(stage, "place", DTYPE_INT64),
                 *best = op_variable(stage, "best", DTYPE_INT64);
    const IrNode *i = op_counter(ctx, "i"), *j = op_counter(ctx, "j");
    const IrNode *is_better =
        ir_lt(ctx, OP_OWN(stage, old.scores, place), OP_OWN(stage, old.scores, i));
    const IrNode *box = OP_OWN(stage, old.boxes, j), *score = OP_OWN(stage, old.scores, j);
    const IrNode *stays =
        ir_and(ctx, ir_ne(ctx, j, place), selection->survives(selection, best, box, &score));
    return OP_STEPS(
        ctx, op_assign(ctx, place, NUMBER(0)),
        op_for(ctx, i, old.count, ir_if(ctx, is_better, op_assign(ctx, place, i), NULL)),
        op_assign(ctx, best, OP_OWN(stage, old.boxes, place)),
        append(stage, selection->chosen, best, OP_OWN(stage, old.scores, place)),
        op_assign(ctx, kept.count, NUMBER(0)),
        op_for(ctx, j, old.count, ir_if(ctx, stays, append(stage, kept, box, score), NULL)),
        op_assign(ctx, old.count, kept.count));
}

/* `gather` appends the candidates. At most `limit` of them are chosen. */
static const IrNode *choose_all(const Selection *selection, const IrNode *gather,
                                const IrNode *limit) {
    Op *op = selection->op;
    IrContext *ctx = op->ctx;
    const IrNode *left = selection->candidates.count;
    const IrNode *rounds = ir_max(ctx, ir_min(ctx, limit, op->inputs[0].shape.items[1]), NUMBER(0));
    return OP_STEPS(ctx, op_assign(ctx, left, NUMBER(0)),
                    op_assign(ctx, selection->chosen.count, NUMBER(0)), gather,
                    op_for(ctx, op_counter(ctx, "turn"), rounds,
                           ir_if(ctx, ir_lt(ctx, NUMBER(0), left), choose_one(selection), NULL)));
}

static void fill_outputs(Op *op) {
    for (int i = 0; i < ir_output_types(op->ctx, op->result).count; i++)
        op_compute(op_output_stage(op, i), NUMBER(-1));
}

/* The extents of an operand of rank 3. */
static const IrNode *const *boxes_shape(Op *op, int input) {
    op_require_rank(op, input, 3);
    return op->inputs[input].shape.items;
}

/* ---- R.vision.all_class_non_max_suppression, which treats each class apart ---- */

enum { SCORES = 1, MOST_PER_CLASS, MOST_OVERLAP, SCORE_THRESHOLD };

static const IrType *all_class_type(Op *op) {
    const IrNode *const *scores = boxes_shape(op, SCORES);
    op_require_shape(op, 0, IR_LIST(op->ctx, scores[0], scores[2], NUMBER(4)));
    op_common_dtype(op, 0, SCORES + 1);
    for (int i = MOST_PER_CLASS; i < op->input_count; i++)
        if (!op_may_equal(op, ir_product(op->ctx, op->inputs[i].shape), NUMBER(1)))
            op_fail(op, "operand %d must be one number", i + 1);
    const IrNode *candidates = ir_mul(op->ctx, scores[1], scores[2]);
    if (op_string_is(op, "output_format", "onnx"))
        return TUPLE(TENSOR(DTYPE_INT64, ir_mul(op->ctx, scores[0], candidates), NUMBER(3)),
                     TENSOR(DTYPE_INT64, NUMBER(1)));
    return TUPLE(TENSOR(DTYPE_INT64, scores[0], candidates, NUMBER(2)),
                 TENSOR(DTYPE_FLOAT32, scores[0], candidates), TENSOR(DTYPE_INT64, scores[0]));
}

static const IrNode *setting(Op *op, int input, DType dtype) {
    IrList first = op_repeat(op->ctx, NUMBER(0), op->inputs[input].shape.count);
    return ir_cast(op->ctx, dtype, op_read(op, &op->inputs[input], first));
}

static const IrNode *survives_class(const Selection *selection, const IrNode *best,
                                    const IrNode *box, const IrNode **score) {
    Op *op = selection->op;
    return ir_not(op->ctx, ir_lt(op->ctx, setting(op, MOST_OVERLAP, ir_dtype(*score)),
                                 overlap(selection, best, box)));
}

/* Lists the boxes that each class chose: in one list for "onnx", and otherwise in one per image. */
static void list_chosen(Op *op, BoxList chosen) {
    IrContext *ctx = op->ctx;
    bool is_onnx = op_string_is(op, "output_format", "onnx");
    fill_outputs(op);
    const OpTensor *totals = op_compute(op_output_stage(op, is_onnx ? 1 : 2), NUMBER(0));
    OpStage *stage = op_stage(op, "list", IR_EMPTY);
    IrList line = op_ordered_axes(stage, ir_list_slice(op->inputs[SCORES].shape, 0, 2));
    const IrNode *i = op_counter(ctx, "i"),
                 *total = op_read(op, totals, IR_LIST(ctx, is_onnx ? NUMBER(0) : line.items[0]));
    IrList entry = ir_list_append(ctx, line, i),
           row = is_onnx ? IR_LIST(ctx, total) : IR_LIST(ctx, line.items[0], total);
    IrVector steps = {0};
    IR_EACH (
        IrNode, item,
        ir_list_append(ctx, ir_list_slice(line, !is_onnx, 2), op_read(op, chosen.boxes, entry)))
        ir_push(ctx, &steps,
                op_write(op, &op->outputs[0], ir_list_append(ctx, row, NUMBER(steps.count)), item));
    if (!is_onnx)
        ir_push(ctx, &steps, op_write(op, &op->outputs[1], row, op_read(op, chosen.scores, entry)));
    ir_push(ctx, &steps, op_increment(ctx, total));
    op_run(stage, op_for(ctx, i, ir_load(ctx, ir_place_of(chosen.count).buffer, line),
                         ir_sequence(ctx, ir_finish(steps))));
}

static void all_class_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    IrList shape = op->inputs[SCORES].shape;
    OpStage *stage = op_stage(op, "choose", ir_list_slice(shape, 0, 2));
    Selection selection = {op, stage, 0, new_list(stage), new_list(stage), survives_class};
    const IrNode *box = op_counter(ctx, "box"),
                 *score = op_widen(ctx, OP_OWN(stage, &op->inputs[SCORES], box));
    const IrNode *counts = op->input_count > SCORE_THRESHOLD
                               ? ir_lt(ctx, setting(op, SCORE_THRESHOLD, ir_dtype(score)), score)
                               : NULL;
    const IrNode *gather =
        op_for(ctx, box, shape.items[2],
               ir_if(ctx, counts, append(stage, selection.candidates, box, score), NULL));
    op_run(stage, choose_all(&selection, gather, setting(op, MOST_PER_CLASS, DTYPE_INT64)));
    list_chosen(op, selection.chosen);
}

/* ---- Operators on rows that each hold a box, its score and its class ---- */

/* Requires the `count` items from the attribute `key` on to lie within a row. */
static void require_items(Op *op, const char *key, int count) {
    int64_t first = op_int(op, key);
    if (first < 0 || first > INT16_MAX ||
        !op_may_hold(op, ir_le(op->ctx, NUMBER(first + count), boxes_shape(op, 0)[2])))
        op_fail(op, "'%s' lies outside the rows of %s", key,
                op_show_shape(op, op->inputs[0].shape));
}

static void require_score_and_class(Op *op) {
    require_items(op, "score_index", 1);
    if (op_int(op, "id_index") >= 0)
        require_items(op, "id_index", 1);
}

static const IrNode *score_of(const OpStage *stage, const IrNode *box) {
    return box_item(stage, box, op_int(stage->op, "score_index"));
}

static const IrNode *copy_row(OpStage *stage, const OpTensor *target, const IrNode *row,
                              const IrNode *box) {
    Op *op = stage->op;
    const IrNode *item = op_counter(op->ctx, "item");
    return op_for(op->ctx, item, target->shape.items[2],
                  op_assign(op->ctx, OP_OWN(stage, target, row, item),
                            OP_OWN(stage, &op->inputs[0], box, item)));
}

static const IrType *valid_counts_type(Op *op) {
    const IrNode *const *boxes = boxes_shape(op, 0);
    require_score_and_class(op);
    return TUPLE(TENSOR(DTYPE_INT32, boxes[0]), IR_NODE(op_same_type(op)),
                 TENSOR(DTYPE_INT32, boxes[0], boxes[1]));
}

static void valid_counts_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    fill_outputs(op);
    OpStage *stage = op_output_stage(op, 0);
    const IrNode *box = op_counter(ctx, "box"), *count = op_own(stage, &op->outputs[0], IR_EMPTY),
                 *row = ir_cast(ctx, DTYPE_INT64, count);
    const IrNode *is_valid =
        op_with(ctx, IR_GT, score_of(stage, box), op_float(op, "score_threshold"));
    if (op_int(op, "id_index") >= 0)
        is_valid = ir_and(ctx, is_valid,
                          op_with(ctx, IR_GE, box_item(stage, box, op_int(op, "id_index")), 0));
    const IrNode *keep = OP_STEPS(ctx, copy_row(stage, &op->outputs[1], row, box),
                                  op_assign(ctx, OP_OWN(stage, &op->outputs[2], row), box),
                                  op_increment(ctx, count));
    op_run(stage, OP_STEPS(ctx, op_assign(ctx, count, NUMBER(0)),
                           op_for(ctx, box, op->inputs[0].shape.items[1],
                                  ir_if(ctx, is_valid, keep, NULL))));
}

enum { VALID_COUNT = 1, INDICES };

static bool is_soft(const Op *op) { return op_float(op, "soft_nms_sigma") > 0; }

static const IrType *suppression_type(Op *op) {
    const IrNode *const *boxes = boxes_shape(op, 0);
    require_score_and_class(op);
    require_items(op, "coord_start", 4);
    op_require_shape(op, VALID_COUNT, IR_LIST(op->ctx, boxes[0]));
    op_require_shape(op, INDICES, IR_LIST(op->ctx, boxes[0], boxes[1]));
    if (!op_int(op, "return_indices"))
        return op_same_type(op);
    const IrNode *indices = TENSOR(DTYPE_INT32, boxes[0], boxes[1]);
    const IrNode *counts = TENSOR(DTYPE_INT32, boxes[0], NUMBER(1));
    return is_soft(op) ? TUPLE(IR_NODE(op_same_type(op)), indices, counts) : TUPLE(indices, counts);
}

static const IrNode *is_high_enough(Op *op, const IrNode *score) {
    return op_with(op->ctx, IR_GT, score, is_soft(op) ? op_float(op, "score_threshold") : 0);
}

/* Soft suppression also lowers the score of a box that overlaps too little to be dropped. */
static const IrNode *survives_row(const Selection *selection, const IrNode *best, const IrNode *box,
                                  const IrNode **score) {
    Op *op = selection->op;
    IrContext *ctx = op->ctx;
    int64_t class = op_int(op, "force_suppress") ? -1 : op_int(op, "id_index");
    const IrNode *competes = class < 0 ? ir_bool(ctx, true)
                                       : ir_eq(ctx, box_item(selection->stage, best, class),
                                               box_item(selection->stage, box, class));
    const IrNode *share = overlap(selection, best, box);
    if (is_soft(op)) {
        const IrNode *exponent =
            op_with(ctx, IR_MUL, ir_mul(ctx, share, share), -0.5 / op_float(op, "soft_nms_sigma"));
        *score = ir_select(ctx, competes,
                           ir_mul(ctx, *score, ir_math(ctx, IR_INTRINSIC_EXP, exponent)), *score);
    }
    const IrNode *is_covered =
        ir_and(ctx, competes, op_with(ctx, IR_GE, share, op_float(op, "iou_threshold")));
    return ir_and(ctx, ir_not(ctx, is_covered), is_high_enough(op, *score));
}

static const IrNode *valid_count(OpStage *stage) {
    Op *op = stage->op;
    const IrNode *given =
        ir_cast(op->ctx, DTYPE_INT64, op_own(stage, &op->inputs[VALID_COUNT], IR_EMPTY));
    return ir_max(op->ctx, ir_min(op->ctx, given, op->inputs[0].shape.items[1]), NUMBER(0));
}

/* Sets `rank` to the number of valid boxes that come before `box` in the order of the scores. */
static const IrNode *find_rank(OpStage *stage, const IrNode *rank, const IrNode *box) {
    IrContext *ctx = stage->op->ctx;
    const IrNode *other = op_counter(ctx, "other"), *own = score_of(stage, box),
                 *its = score_of(stage, other);
    const IrNode *precedes =
        ir_or(ctx, ir_lt(ctx, own, its), ir_and(ctx, ir_eq(ctx, own, its), ir_lt(ctx, other, box)));
    return OP_STEPS(ctx, op_assign(ctx, rank, ir_int64(ctx, 0)),
                    op_for(ctx, other, valid_count(stage),
                           ir_if(ctx, precedes, op_increment(ctx, rank), NULL)));
}

/* Writes the results for the chosen box at `place`. Without "invalid_to_bottom", hard suppression
 * leaves a row where sorting put it. */
static const IrNode *write_chosen(OpStage *stage, BoxList chosen, const IrNode *place) {
    Op *op = stage->op;
    IrContext *ctx = op->ctx;
    const IrNode *box = OP_OWN(stage, chosen.boxes, place), *row = place;
    IrVector steps = {0};
    if (op_int(op, "return_indices"))
        ir_push(ctx, &steps,
                op_assign(ctx, OP_OWN(stage, &op->outputs[is_soft(op)], place),
                          OP_OWN(stage, &op->inputs[INDICES], box)));
    if (op_int(op, "return_indices") && !is_soft(op))
        return steps.items[0];
    if (!is_soft(op) && !op_int(op, "invalid_to_bottom")) {
        row = op_variable(stage, "row", DTYPE_INT64);
        ir_push(ctx, &steps, find_rank(stage, row, box));
    }
    ir_push(ctx, &steps, copy_row(stage, &op->outputs[0], row, box));
    ir_push(ctx, &steps,
            op_assign(ctx, OP_OWN(stage, &op->outputs[0], row, NUMBER(op_int(op, "score_index"))),
                      OP_OWN(stage, chosen.scores, place)));
    return ir_sequence(ctx, ir_finish(steps));
}

static void suppression_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    fill_outputs(op);
    OpStage *stage = op_stage(op, "choose", op->inputs[VALID_COUNT].shape);
    Selection selection = {
        op, stage, (int)op_int(op, "coord_start"), new_list(stage), new_list(stage), survives_row};
    const IrNode *box = op_counter(ctx, "box"), *place = op_counter(ctx, "place"),
                 *score = score_of(stage, box);
    const IrNode *admit = append(stage, selection.candidates, box, score);
    if (op_int(op, "top_k") > 0) {
        const IrNode *rank = op_variable(stage, "rank", DTYPE_INT64);
        admit = OP_STEPS(ctx, find_rank(stage, rank, box),
                         ir_if(ctx, ir_lt(ctx, rank, NUMBER(op_int(op, "top_k"))), admit, NULL));
    }
    const IrNode *gather =
        op_for(ctx, box, valid_count(stage), ir_if(ctx, is_high_enough(op, score), admit, NULL));
    int64_t limit = op_int(op, "max_output_size");
    bool is_limited = limit > 0 || (limit == 0 && is_soft(op));
    IrList steps = IR_LIST(
        ctx, choose_all(&selection, gather, NUMBER(is_limited ? limit : INT64_MAX)),
        op_for(ctx, place, selection.chosen.count, write_chosen(stage, selection.chosen, place)));
    if (op_int(op, "return_indices"))
        steps =
            ir_list_append(ctx, steps,
                           op_assign(ctx, OP_OWN(stage, &op->outputs[1 + is_soft(op)], NUMBER(0)),
                                     selection.chosen.count));
    op_run(stage, ir_sequence(ctx, steps));
}

OP_FAMILY(suppression) = {
    {"R.vision.get_valid_counts",
     "data, score_threshold: float = 0.0, id_index: int = 0, score_index: int = 1",
     valid_counts_type, .kernel = valid_counts_kernel, .traits = OP_FLOATS},
    {"R.vision.non_max_suppression",
     "data, valid_count, indices, max_output_size: int = -1, iou_threshold: float = 0.5, "
     "force_suppress: bool = False, top_k: int = -1, coord_start: int = 2, score_index: int = 1, "
     "id_index: int = 0, return_indices: bool = True, invalid_to_bottom: bool = False, "
     "soft_nms_sigma: float = 0.0, score_threshold: float = 0.0",
     suppression_type, .kernel = suppression_kernel, .traits = OP_FLOATS},
    {"R.vision.all_class_non_max_suppression",
     "boxes, scores, max_output_boxes_per_class: operand, iou_threshold: operand, "
     "score_threshold: operand = None, output_format: onnx|tensorflow = 'onnx'",
     all_class_type, .kernel = all_class_kernel, .traits = OP_FLOATS},
    {0},
};
