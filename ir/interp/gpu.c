/* The intrinsics of a GPU. A fragment is kept whole, row by row, by every thread of its warp. */
#include "ir/interp/program.h"

#include <float.h>
#include <math.h>

#include "ir/analysis/allreduce.h"
#include "ir/interp/scalar.h"
#include "ir/intrinsics/gpu.h"

enum { LARGEST_FRAGMENT_SIDE = 32 };

static int64_t integer_at(Frame *frame, const Term *term, int position) {
    return interp_decide(frame, term->operands[position], 0);
}

static Scalar evaluate_nothing(Frame *frame, const Term *term, int lane) {
    (void)frame, (void)term, (void)lane;
    return (Scalar){.flaws = FLAW_UNWRITTEN};
}

static Scalar evaluate_power_of_two(Frame *frame, const Term *term, int lane) {
    Scalar power = interp_lane(frame, term->operands[1], lane);
    power = scalar_intrinsic(IR_INTRINSIC_EXP2, term->dtype, power, power);
    power.real = power.real < FLT_MIN ? 0 : power.real;
    return power;
}

static Scalar evaluate_larger(Frame *frame, const Term *term, int lane) {
    Scalar x = interp_lane(frame, term->operands[1], lane),
           y = interp_lane(frame, term->operands[2], lane);
    return (Scalar){.real = fmax(x.real, y.real), .flaws = x.flaws | y.flaws};
}

/* ---- Shuffles and allreduces ---- */

static Scalar evaluate_active_mask(Frame *frame, const Term *term, int lane) {
    int64_t mask = 0;
    for (lane = 0; lane < IR_WARP_SIZE; lane++)
        mask |= (int64_t)(interp_warp_neighbour(frame, lane) != NULL) << lane;
    return scalar_integer(dtype_wrap(term->dtype, mask));
}

/* A source outside the thread's segment of the warp stands for the thread itself. */
static int64_t source_lane(IrGpuOperation operation, int64_t own, int64_t given, int64_t width) {
    int64_t first = own / width * width;
    if (operation == IR_GPU_SHUFFLE)
        return first + (given & (width - 1));
    given &= IR_WARP_SIZE - 1;
    int64_t source = operation == IR_GPU_SHUFFLE_UP     ? own - given
                     : operation == IR_GPU_SHUFFLE_DOWN ? own + given
                                                        : own ^ given;
    return source >= first + width || (source < first && operation == IR_GPU_SHUFFLE_UP) ? own
                                                                                         : source;
}

static Scalar evaluate_shuffle(Frame *frame, const Term *term, int lane) {
    int64_t mask = integer_at(frame, term, 0), width = integer_at(frame, term, 3);
    if (width < 1 || width > IR_WARP_SIZE || (width & (width - 1)))
        ir_fail(frame->machine->ctx, term->span,
                "a shuffle's width must be a power of two up to %d", IR_WARP_SIZE);
    int own = interp_warp_lane(frame);
    int source = (int)source_lane((IrGpuOperation)term->constant.integer, own,
                                  integer_at(frame, term, 2), width);
    Frame *other = source == own ? frame : interp_warp_neighbour(frame, source);
    if (!other || !(mask >> source & 1))
        return (Scalar){.flaws = FLAW_UNWRITTEN};
    return interp_lane(other, term->operands[1], lane);
}

void interp_translate_allreduce(Translation *translation, Step *step, const IrNode *call) {
    IrContext *ctx = translation->machine->ctx;
    Arena *arena = translation->machine->scratch;
    IrSpan outer_span = ctx->span;
    ctx->span = translation->span;
    IrAllreduce read = ir_read_allreduce(ctx, translation->reducer, call);
    Allreduce *allreduce = ARENA_NEW(arena, Allreduce);
    *allreduce = (Allreduce){.count = read.values.count,
                             .left = ARENA_ARRAY(arena, int, read.values.count),
                             .right = ARENA_ARRAY(arena, int, read.values.count),
                             .thread_count = read.threads.count,
                             .threads = ARENA_ARRAY(arena, const Term *, read.threads.count + 1),
                             .periods = ARENA_ARRAY(arena, int64_t, read.threads.count + 1)};
    for (int i = 0; i < allreduce->count; i++) {
        allreduce->left[i] = interp_define(translation, read.left.items[i]);
        allreduce->right[i] = interp_define(translation, read.right.items[i]);
    }
    for (int i = 0; i < read.threads.count; i++)
        allreduce->threads[i] = interp_term(
            translation,
            IR_NODE(ir_allreduce_thread(ctx, read.threads.items[i], &allreduce->periods[i])));
    allreduce->combined = interp_terms(translation, read.combined);
    allreduce->identities = interp_terms(translation, read.identities);
    allreduce->values = interp_terms(translation, read.values);
    allreduce->results = interp_terms(translation, read.results);
    step->kind = STEP_ALLREDUCE;
    step->value = interp_term(translation, read.condition);
    step->allreduce = allreduce;
    step->has_exchange = true;
    ctx->span = outer_span;
}

/* Evaluates all the terms in `source`, and then puts them in the given slots of `target`. */
static void transfer(Frame *source, const Term **terms, int count, Frame *target,
                     const int *slots) {
    int lanes = 1;
    for (int i = 0; i < count; i++)
        lanes = terms[i]->lanes > lanes ? terms[i]->lanes : lanes;
    Scalar values[count + 1][lanes];
    source->machine->epoch++;
    for (int i = 0; i < count; i++)
        for (int lane = 0; lane < terms[i]->lanes; lane++)
            values[i][lane] = interp_lane(source, terms[i], lane);
    for (int i = 0; i < count; i++)
        memcpy(target->slots + slots[i], values[i], sizeof(Scalar) * (size_t)terms[i]->lanes);
}

void interp_allreduce(Frame *const *frames, int count, const Step *step) {
    const Allreduce *allreduce = step->allreduce;
    Frame *first = frames[0];
    for (int i = 0; i < count; i++) {
        first->machine->epoch++;
        const Term **terms =
            interp_decide(frames[i], step->value, 0) ? allreduce->values : allreduce->identities;
        transfer(frames[i], terms, allreduce->count, first, i ? allreduce->right : allreduce->left);
        if (i)
            transfer(first, allreduce->combined, allreduce->count, first, allreduce->left);
    }
    for (int i = 0; i < count; i++) {
        first->machine->epoch++;
        for (int result = 0; result < allreduce->count; result++)
            interp_store(frames[i], allreduce->results[result],
                         first->slots + allreduce->left[result]);
    }
}

/* ---- Tensor cores ---- */

typedef struct {
    Pointer start;
    DType dtype;
    int64_t rows, columns, stride;
    bool is_by_columns;
} Matrix;

/* The operand names a buffer's `data`, whose `view` tells what it holds. */
static const IrBuffer *fragment_buffer(const Term *operand) { return operand->view->buffer; }

/* The sizes are m, n and k. */
static Matrix fragment_at(Frame *frame, const Term *operand, int64_t index,
                          const int64_t sizes[3]) {
    const IrBuffer *buffer = fragment_buffer(operand);
    Matrix matrix = {.dtype = buffer->dtype,
                     .rows = sizes[strcmp(buffer->scope, "wmma.matrix_b") == 0 ? 2 : 0],
                     .columns = sizes[strcmp(buffer->scope, "wmma.matrix_a") == 0 ? 2 : 1]};
    matrix.stride = matrix.columns;
    matrix.start = (Pointer)((uint64_t)interp_decide(frame, operand, 0) +
                             (uint64_t)index * (uint64_t)(matrix.rows * matrix.columns *
                                                          dtype_bytes(matrix.dtype)));
    return matrix;
}

static Pointer element_of(Frame *frame, const Term *term, const Matrix *matrix, int64_t row,
                          int64_t column) {
    uint64_t stride = (uint64_t)matrix->stride;
    uint64_t offset = matrix->is_by_columns ? (uint64_t)column * stride + (uint64_t)row
                                            : (uint64_t)row * stride + (uint64_t)column;
    Pointer pointer =
        (Pointer)((uint64_t)matrix->start + offset * (uint64_t)dtype_bytes(matrix->dtype));
    if ((pointer ^ matrix->start) >> POINTER_OFFSET_BITS ||
        !interp_holds(frame->machine, pointer, dtype_bytes(matrix->dtype)))
        ir_fail(frame->machine->ctx, term->span, "a matrix of T.%s lies outside its memory",
                ir_as_intrinsic(term->node)->name);
    return pointer;
}

static Scalar read_element(Frame *frame, const Term *term, const Matrix *matrix, int64_t row,
                           int64_t column) {
    return interp_read(frame->machine, element_of(frame, term, matrix, row, column), matrix->dtype);
}

static void write_element(Frame *frame, const Term *term, const Matrix *matrix, int64_t row,
                          int64_t column, Scalar value) {
    interp_write(frame->machine, element_of(frame, term, matrix, row, column), matrix->dtype,
                 value);
}

/* Fills, loads or stores a fragment. A product has no sizes of its own, so the memory keeps them.
 */
static Scalar evaluate_fragment(Frame *frame, const Term *term, int lane) {
    IrGpuOperation operation = (IrGpuOperation)term->constant.integer;
    int64_t sizes[3] = {integer_at(frame, term, 1), integer_at(frame, term, 2),
                        integer_at(frame, term, 3)};
    Matrix fragment = fragment_at(frame, term->operands[0], integer_at(frame, term, 4), sizes),
           outside = fragment;
    element_of(frame, term, &fragment, 0, 0);
    for (int i = 0; i < 3; i++)
        interp_memory(frame->machine, fragment.start)->fragment_sizes[i] = (uint8_t)sizes[i];
    Scalar filler = {0};
    if (operation == IR_GPU_FILL_FRAGMENT) {
        filler = scalar_cast(fragment.dtype, term->operands[5]->dtype,
                             interp_lane(frame, term->operands[5], 0));
    } else {
        const IrString *layout = ir_as_string(ir_list_last(ir_as_intrinsic(term->node)->arguments));
        outside.start = integer_at(frame, term, 5);
        outside.stride = integer_at(frame, term, 6);
        outside.is_by_columns = layout && strcmp(layout->text, "col_major") == 0;
    }
    const Matrix *from = operation == IR_GPU_STORE_MATRIX ? &fragment : &outside;
    const Matrix *to = operation == IR_GPU_STORE_MATRIX ? &outside : &fragment;
    for (int64_t row = 0; row < fragment.rows; row++)
        for (int64_t column = 0; column < fragment.columns; column++)
            write_element(frame, term, to, row, column,
                          operation == IR_GPU_FILL_FRAGMENT
                              ? filler
                              : read_element(frame, term, from, row, column));
    return evaluate_nothing(frame, term, lane);
}

static Scalar evaluate_product(Frame *frame, const Term *term, int lane) {
    Pointer left = integer_at(frame, term, 2);
    const uint8_t *kept = interp_holds(frame->machine, left, 1)
                              ? interp_memory(frame->machine, left)->fragment_sizes
                              : NULL;
    if (!kept || !kept[0])
        ir_fail(frame->machine->ctx, term->span,
                "T.tvm_mma_sync reads a fragment that was never loaded");
    int64_t sizes[3] = {kept[0], kept[1], kept[2]};
    Matrix matrices[4]; /* d = a * b + c */
    for (int i = 0, at = 0; i < 4; i++, at += 2)
        matrices[i] =
            fragment_at(frame, term->operands[at], integer_at(frame, term, at + 1), sizes);
    DType dtype = dtype_is_float(matrices[0].dtype) ? DTYPE_FLOAT32 : matrices[0].dtype;
    Scalar factors[2][LARGEST_FRAGMENT_SIDE][LARGEST_FRAGMENT_SIDE];
    for (int i = 0; i < 2; i++)
        for (int64_t row = 0; row < matrices[i + 1].rows; row++)
            for (int64_t column = 0; column < matrices[i + 1].columns; column++)
                factors[i][row][column] =
                    scalar_cast(dtype, matrices[i + 1].dtype,
                                read_element(frame, term, &matrices[i + 1], row, column));
    for (int64_t row = 0; row < sizes[0]; row++)
        for (int64_t column = 0; column < sizes[1]; column++) {
            Scalar sum = scalar_cast(dtype, matrices[3].dtype,
                                     read_element(frame, term, &matrices[3], row, column));
            for (int64_t k = 0; k < sizes[2]; k++)
                sum = scalar_binary(
                    IR_ADD, dtype, sum,
                    scalar_binary(IR_MUL, dtype, factors[0][row][k], factors[1][k][column]));
            write_element(frame, term, &matrices[0], row, column,
                          scalar_cast(matrices[0].dtype, dtype, sum));
        }
    return evaluate_nothing(frame, term, lane);
}

static Scalar evaluate_pointer(Frame *frame, const Term *term, int lane) {
    (void)lane;
    uint64_t size = (uint64_t)dtype_bytes(ir_dtype(term->operands[0]->node));
    return scalar_integer((Pointer)((uint64_t)integer_at(frame, term, 1) +
                                    (uint64_t)integer_at(frame, term, 2) * size));
}

/* Gives the operand a view of its fragments. Returns false unless they have this scope, or any. */
static bool find_fragments(Translation *translation, const Term **operand, const char *scope) {
    VECTOR_EACH (const MapEntry, entry, translation->views) {
        const IrBuffer *buffer = entry->key;
        if (&buffer->data->node != (*operand)->node || !ir_is_fragment(buffer) ||
            buffer->dtype.lanes > 1 || (scope && strcmp(buffer->scope, scope) != 0))
            continue;
        Term *copy = arena_copy(translation->machine->scratch, *operand, sizeof(Term));
        copy->view = entry->value;
        *operand = copy;
        return true;
    }
    return false;
}

static bool is_well_formed(Translation *translation, Term *term, IrGpuOperation operation,
                           IrList arguments) {
    static const char *const scopes[] = {"wmma.accumulator", "wmma.matrix_a", "wmma.matrix_b",
                                         "wmma.accumulator"};
    bool is_sound = true;
    for (int i = 0, at = 0; operation == IR_GPU_MULTIPLY && i < COUNT_OF(scopes); i++, at += 2)
        is_sound &= find_fragments(translation, &term->operands[at], scopes[i]);
    if (operation == IR_GPU_LOAD_MATRICES || operation == IR_GPU_WARP_PRODUCT)
        return ir_fits_warp_operation(ir_as_intrinsic(term->node));
    if (operation >= IR_GPU_POWER_OF_TWO)
        return ir_is_on_float32(ir_as_intrinsic(term->node));
    if (operation == IR_GPU_POINTER)
        return ir_is_scalar(arguments.items[0]);
    if (operation < IR_GPU_FILL_FRAGMENT || operation > IR_GPU_STORE_MATRIX)
        return is_sound;
    for (int i = 1; i <= 3; i++)
        is_sound &= ir_int_or(arguments.items[i], 0) > 0 &&
                    ir_int_or(arguments.items[i], 0) <= LARGEST_FRAGMENT_SIDE;
    return is_sound && find_fragments(translation, &term->operands[0], NULL);
}

void interp_translate_gpu(Translation *translation, Term *term, const IrIntrinsic *call) {
    static Scalar (*const evaluators[IR_GPU_NONE + 1])(Frame *, const Term *, int) = {
        [IR_GPU_BARRIER] = evaluate_nothing,
        [IR_GPU_SHUFFLE] = evaluate_shuffle,
        [IR_GPU_SHUFFLE_UP] = evaluate_shuffle,
        [IR_GPU_SHUFFLE_DOWN] = evaluate_shuffle,
        [IR_GPU_SHUFFLE_XOR] = evaluate_shuffle,
        [IR_GPU_ACTIVE_MASK] = evaluate_active_mask,
        [IR_GPU_FILL_FRAGMENT] = evaluate_fragment,
        [IR_GPU_LOAD_MATRIX] = evaluate_fragment,
        [IR_GPU_STORE_MATRIX] = evaluate_fragment,
        [IR_GPU_MULTIPLY] = evaluate_product,
        [IR_GPU_POINTER] = evaluate_pointer,
        [IR_GPU_LOAD_MATRICES] = interp_load_matrices,
        [IR_GPU_WARP_PRODUCT] = interp_warp_product,
        [IR_GPU_COMMIT_COPIES] = evaluate_nothing,
        [IR_GPU_AWAIT_COPIES] = evaluate_nothing,
        [IR_GPU_POWER_OF_TWO] = evaluate_power_of_two,
        [IR_GPU_LARGER] = evaluate_larger};
    IrGpuOperation operation = ir_gpu_operation(&call->node);
    if (!evaluators[operation])
        return;
    term->operands = interp_terms(translation, call->arguments);
    term->count = call->arguments.count;
    term->constant.integer = operation;
    if (is_well_formed(translation, term, operation, call->arguments))
        term->evaluate = evaluators[operation];
    Step *step = translation->step;
    if (!step)
        return;
    const IrString *scope = call->arguments.count ? ir_as_string(call->arguments.items[0]) : NULL;
    bool is_block_barrier =
        operation == IR_GPU_BARRIER && !(scope && strcmp(scope->text, "warp") == 0);
    step->has_barrier |= is_block_barrier;
    step->has_exchange |= operation <= IR_GPU_ACTIVE_MASK && !is_block_barrier;
    step->uses_shared |= operation == IR_GPU_LOAD_MATRIX || operation == IR_GPU_STORE_MATRIX;
}
