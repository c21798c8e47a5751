/* Translates and evaluates expressions, other than loads. */
#include "ir/interp/program.h"

#include <string.h>

#include "ir/interp/scalar.h"
#include "ir/intrinsics/index_check.h"
#include "ir/print.h"
#include "support/integer.h"
#include "support/words.h"

typedef Scalar Evaluator(Frame *frame, const Term *term, int lane);

static inline Scalar operand(Frame *frame, const Term *term, int index, int lane) {
    return interp_lane(frame, term->operands[index], lane);
}

void interp_fail_flawed(const Frame *frame, const Term *term, uint8_t flaws) {
    IrContext *ctx = frame->machine->ctx;
    ir_fail(ctx, term->span, "'%s' depends on %s", ir_show(ctx, term->node),
            interp_flaw_name(flaws));
}

static Scalar evaluate_constant(Frame *frame, const Term *term, int lane) {
    (void)frame, (void)lane;
    return term->constant;
}

static Scalar evaluate_binary(Frame *frame, const Term *term, int lane) {
    Scalar left = operand(frame, term, 0, lane), right = operand(frame, term, 1, lane);
    return scalar_binary(ir_as_binary(term->node)->op, term->operands[0]->dtype, left, right);
}

/* The operators that inner loops are made of, each with its dtype and its operation inline. */
#define DEFINE_COMMON_BINARY(name, member, result) \
    static Scalar name(Frame *frame, const Term *term, int lane) { \
        Scalar left = operand(frame, term, 0, lane), right = operand(frame, term, 1, lane); \
        return (Scalar){.member = (result), .flaws = left.flaws | right.flaws}; \
    }
DEFINE_COMMON_BINARY(add_indices, integer,
                     (int64_t)((uint64_t)left.integer + (uint64_t)right.integer))
DEFINE_COMMON_BINARY(multiply_indices, integer,
                     (int64_t)((uint64_t)left.integer *(uint64_t)right.integer))
DEFINE_COMMON_BINARY(compare_indices, integer, left.integer == right.integer)
DEFINE_COMMON_BINARY(add_singles, real, (float)(left.real + right.real))
DEFINE_COMMON_BINARY(multiply_singles, real, (float)(left.real *right.real))

static Evaluator *binary_evaluator(const IrBinary *binary) {
    static Evaluator *const on_indices[IR_OPERATOR_COUNT] = {
        [IR_ADD] = add_indices, [IR_MUL] = multiply_indices, [IR_EQ] = compare_indices};
    static Evaluator *const on_singles[IR_OPERATOR_COUNT] = {
        [IR_ADD] = add_singles, [IR_MUL] = multiply_singles};
    DType dtype = dtype_element(ir_dtype(binary->left));
    Evaluator *common = dtype_equal(dtype, DTYPE_INT64)     ? on_indices[binary->op]
                        : dtype_equal(dtype, DTYPE_FLOAT32) ? on_singles[binary->op]
                                                            : NULL;
    return common ? common : evaluate_binary;
}

static Scalar evaluate_not(Frame *frame, const Term *term, int lane) {
    Scalar value = operand(frame, term, 0, lane);
    value.integer = !value.integer;
    return value;
}

static Scalar evaluate_cast(Frame *frame, const Term *term, int lane) {
    return scalar_cast(term->dtype, term->operands[0]->dtype, operand(frame, term, 0, lane));
}

/* T.Select may evaluate both arms, but need not, and TVM guards loads with it. */
static Scalar evaluate_select(Frame *frame, const Term *term, int lane) {
    Scalar condition = operand(frame, term, 0, lane);
    if (condition.flaws)
        return (Scalar){.flaws = condition.flaws};
    return operand(frame, term, condition.integer ? 1 : 2, lane);
}

static Scalar evaluate_ramp(Frame *frame, const Term *term, int lane) {
    int width = term->operands[0]->lanes;
    Scalar steps = scalar_cast(term->dtype, DTYPE_INT64, scalar_integer(lane / width));
    Scalar distance =
        scalar_binary(IR_MUL, term->dtype, operand(frame, term, 1, lane % width), steps);
    return scalar_binary(IR_ADD, term->dtype, operand(frame, term, 0, lane % width), distance);
}

static Scalar evaluate_broadcast(Frame *frame, const Term *term, int lane) {
    return operand(frame, term, 0, lane % term->operands[0]->lanes);
}

static Scalar evaluate_shuffle(Frame *frame, const Term *term, int lane) {
    int64_t index = ir_int_or(ir_as_shuffle(term->node)->indices.items[lane], -1);
    for (int i = 0; i < term->count && index >= 0; index -= term->operands[i++]->lanes)
        if (index < term->operands[i]->lanes)
            return operand(frame, term, i, (int)index);
    return (Scalar){.flaws = FLAW_UNWRITTEN};
}

/* ---- Intrinsics and calls ---- */

/* The intrinsic is in `constant`, since a function of the C library may stand for it. */
static Scalar evaluate_lanewise(Frame *frame, const Term *term, int lane) {
    DType dtype = term->operands[0]->dtype;
    Scalar first = operand(frame, term, 0, lane);
    Scalar second = term->count > 1 ? operand(frame, term, 1, lane) : first;
    if (term->constant.integer == IR_INTRINSIC_FMA)
        return scalar_multiply_add(dtype, first, second, operand(frame, term, 2, lane));
    return scalar_intrinsic((IrIntrinsicKind)term->constant.integer, dtype, first, second);
}

static Scalar evaluate_reduction(Frame *frame, const Term *term, int lane) {
    Scalar total = operand(frame, term, 0, 0);
    for (lane = 1; lane < term->operands[0]->lanes; lane++)
        total = scalar_reduce(ir_as_intrinsic(term->node)->intrinsic, term->dtype, total,
                              operand(frame, term, 0, lane));
    return total;
}

static Scalar evaluate_dot(Frame *frame, const Term *term, int lane) {
    int members = term->operands[0]->lanes / term->lanes;
    Scalar total = operand(frame, term, 2, lane);
    int64_t sum = 0;
    for (int i = lane * members; i < (lane + 1) * members; i++) {
        Scalar left = operand(frame, term, 0, i), right = operand(frame, term, 1, i);
        sum += left.integer * right.integer;
        total.flaws |= left.flaws | right.flaws;
    }
    if (term->dtype.bits == 16)
        sum = int_min(int_max(sum, INT16_MIN), INT16_MAX);
    total.integer = dtype_wrap(term->dtype, total.integer + sum);
    return total;
}

static Scalar evaluate_reinterpret(Frame *frame, const Term *term, int lane) {
    DType from = term->operands[0]->dtype;
    int from_size = from.bits / 8, size = term->dtype.bits / 8, begin = lane * size;
    uint8_t bytes[sizeof(int64_t)], flaws = 0;
    for (int done = 0; done < size; done += from_size) {
        Scalar part = operand(frame, term, 0, (begin + done) / from_size);
        scalar_store(from, bytes + done, part);
        flaws |= part.flaws;
    }
    Scalar value = scalar_load(term->dtype, bytes + begin % from_size);
    value.flaws = flaws;
    return value;
}

/* The message gives the place only once, unless a pass has moved the check to another. */
static _Noreturn void fail_check(IrContext *ctx, IrSpan span, const char *subject, int64_t index,
                                 int64_t extent) {
    const char *place = ir_index_subject(ctx, span, "");
    subject += words_has_prefix(subject, place) ? strlen(place) : 0;
    ir_fail(ctx, span, "%s" IR_INDEX_FAILURE, subject, index, extent);
}

static Scalar evaluate_checked_index(Frame *frame, const Term *term, int lane) {
    int64_t index = interp_decide(frame, term->operands[0], lane),
            extent = interp_decide(frame, term->operands[1], 0);
    IrIndexCheck check;
    ir_match_index_check(term->node, &check);
    int64_t position = check.wraps && index < 0 && extent > 0 ? index + extent : index;
    if (position < 0 || position >= extent)
        fail_check(frame->machine->ctx, term->span, check.subject, index, extent);
    return scalar_integer(position);
}

static Scalar evaluate_address(Frame *frame, const Term *term, int lane) {
    return scalar_integer(interp_address(frame, term->operands[0], lane));
}

static Scalar evaluate_unsupported(Frame *frame, const Term *term, int lane) {
    (void)lane;
    IrContext *ctx = frame->machine->ctx;
    ir_fail(ctx, term->span, "the interpreter cannot evaluate '%s'", ir_show(ctx, term->node));
}

static const IrPrimFunc *find_callee(Machine *machine, const IrCall *call) {
    const IrGlobal *global = ir_as_global(call->callee);
    return global ? ir_as_prim_func(ir_find_function(machine->ctx, machine->module, global->name))
                  : NULL;
}

static Scalar evaluate_call(Frame *frame, const Term *term, int lane) {
    Machine *machine = frame->machine;
    KernelArgument arguments[term->count + 1];
    for (int i = 0; i < term->count; i++)
        arguments[i] =
            (KernelArgument){operand(frame, term, i, lane), term->operands[i]->node->type};
    IrSpan outer_span = machine->ctx->span;
    machine->ctx->span = term->span;
    Scalar result =
        interp_call_kernel(machine, find_callee(machine, ir_as_call(term->node)), arguments);
    machine->ctx->span = outer_span;
    machine->epoch++;
    return result;
}

/* The slots hold, for each lane, the value and the epoch that it was computed in. */
static Scalar evaluate_remembered(Frame *frame, const Term *term, int lane) {
    Scalar *memory = frame->slots + term->slot + 2 * lane;
    if ((uint64_t)memory[1].integer != frame->machine->epoch) {
        memory[0] = operand(frame, term, 0, lane);
        memory[1].integer = (int64_t)frame->machine->epoch;
    }
    return memory[0];
}

/* ---- Translation ---- */

int interp_new_slots(Translation *translation, int count) {
    translation->program->slot_count += count;
    return translation->program->slot_count - count;
}

int interp_define(Translation *translation, const IrNode *var) {
    Arena *arena = translation->machine->scratch;
    int slot = interp_new_slots(translation, ir_dtype(var).lanes > 1 ? ir_dtype(var).lanes : 1);
    map_put_int(arena, &translation->slots, var, slot + 1);
    if (dtype_is_handle(ir_dtype(var)))
        VECTOR_PUSH(arena, &translation->program->pointer_slots, slot);
    return slot;
}

const Term **interp_terms(Translation *translation, IrList nodes) {
    const Term **terms = ARENA_ARRAY(translation->machine->scratch, const Term *, nodes.count + 1);
    for (int i = 0; i < nodes.count; i++)
        terms[i] = interp_term(translation, nodes.items[i]);
    return terms;
}

static void apply(Translation *translation, Term *term, Evaluator *evaluate, IrList operands) {
    term->evaluate = evaluate;
    term->operands = interp_terms(translation, operands);
    term->count = operands.count;
}

/* The intrinsic that a call of the C library's function, such as "expf", comes to. */
static IrIntrinsicKind library_intrinsic(IrContext *ctx, const IrIntrinsic *call) {
    const IrString *name = call->arguments.count ? ir_as_string(call->arguments.items[0]) : NULL;
    DType dtype = ir_dtype(&call->node);
    size_t length = name ? strlen(name->text) : 0;
    bool is_single = dtype_equal(dtype, DTYPE_FLOAT32) && length && name->text[length - 1] == 'f';
    if (!name || (!is_single && !dtype_equal(dtype, DTYPE_FLOAT64)))
        return IR_INTRINSIC_OTHER;
    IrIntrinsicKind intrinsic =
        ir_find_intrinsic(ir_intern_bytes(ctx, name->text, length - is_single));
    const IrIntrinsicInfo *info = ir_intrinsic_info(intrinsic);
    /* C's round differs from TensorIR's at a tie. */
    bool fits = info->signature == IR_SIGNATURE_FLOAT && intrinsic != IR_INTRINSIC_ROUND &&
                info->arity == call->arguments.count - 1;
    for (int i = 1; fits && i < call->arguments.count; i++)
        fits = call->arguments.items[i]->type == call->node.type;
    return fits ? intrinsic : IR_INTRINSIC_OTHER;
}

/* Hints do nothing. */
static bool is_inert(const IrIntrinsic *call) {
    return call->intrinsic == IR_INTRINSIC_PREFETCH || strcmp(call->name, "assume") == 0 ||
           strcmp(call->name, "undef") == 0;
}

static void translate_intrinsic(Translation *translation, Term *term, const IrIntrinsic *call) {
    IrIntrinsicKind intrinsic = call->intrinsic;
    IrList arguments = call->arguments;
    if (intrinsic == IR_INTRINSIC_CALL_EXTERN || intrinsic == IR_INTRINSIC_CALL_PURE_EXTERN) {
        intrinsic = library_intrinsic(translation->machine->ctx, call);
        if (intrinsic != IR_INTRINSIC_OTHER)
            arguments = ir_list_slice(arguments, 1, arguments.count);
    }
    term->constant.integer = intrinsic;
    if (is_inert(call)) {
        term->evaluate = evaluate_constant;
        term->constant = (Scalar){.flaws = FLAW_UNWRITTEN};
    } else if (intrinsic == IR_INTRINSIC_THREAD_COUNT) {
        term->evaluate = evaluate_constant;
        term->constant = (Scalar){.integer = 1};
    } else if (call->intrinsic == IR_INTRINSIC_OTHER) {
        interp_translate_gpu(translation, term, call);
    } else if (intrinsic == IR_INTRINSIC_DOT) {
        apply(translation, term, evaluate_dot, arguments);
    } else if (intrinsic == IR_INTRINSIC_REINTERPRET) {
        apply(translation, term, evaluate_reinterpret, arguments);
    } else if (intrinsic == IR_INTRINSIC_CHECKED_INDEX) {
        apply(translation, term, evaluate_checked_index, ir_list_slice(arguments, 0, 2));
    } else if (intrinsic == IR_INTRINSIC_ADDRESS_OF && ir_as_load(arguments.items[0])) {
        apply(translation, term, evaluate_address, arguments);
    } else if (ir_intrinsic_info(intrinsic)->signature == IR_SIGNATURE_REDUCTION) {
        apply(translation, term, evaluate_reduction, arguments);
    } else if (ir_intrinsic_info(intrinsic)->signature != IR_SIGNATURE_GIVEN) {
        apply(translation, term, evaluate_lanewise, arguments);
    }
}

static void translate(Translation *translation, Term *term, const IrNode *node) {
    const IrBinary *binary = ir_as_binary(node);
    const IrSelect *select = ir_as_select(node);
    const IrRamp *ramp = ir_as_ramp(node);
#define OPERANDS(...) \
    (IrList) { (const IrNode *[]){__VA_ARGS__}, COUNT_OF(((const IrNode *[]){__VA_ARGS__})) }
    if (ir_as_var(node) && map_has(&translation->slots, node)) {
        term->evaluate = NULL;
        term->slot = (int)map_get_int(&translation->slots, node) - 1;
    } else if (ir_as_int(node) || ir_as_float(node)) {
        term->evaluate = evaluate_constant;
        term->constant = scalar_from_literal(node);
    } else if (binary) {
        apply(translation, term, binary_evaluator(binary), OPERANDS(binary->left, binary->right));
    } else if (ir_as_not(node)) {
        apply(translation, term, evaluate_not, OPERANDS(ir_as_not(node)->value));
    } else if (ir_as_cast(node)) {
        apply(translation, term, evaluate_cast, OPERANDS(ir_as_cast(node)->value));
    } else if (select) {
        apply(translation, term, evaluate_select,
              OPERANDS(select->condition, select->if_true, select->if_false));
    } else if (ramp) {
        apply(translation, term, evaluate_ramp, OPERANDS(ramp->base, ramp->stride));
    } else if (ir_as_broadcast(node)) {
        apply(translation, term, evaluate_broadcast, OPERANDS(ir_as_broadcast(node)->value));
    } else if (ir_as_shuffle(node)) {
        apply(translation, term, evaluate_shuffle, ir_as_shuffle(node)->vectors);
    } else if (ir_as_intrinsic(node)) {
        translate_intrinsic(translation, term, ir_as_intrinsic(node));
    } else if (ir_as_call(node) && find_callee(translation->machine, ir_as_call(node))) {
        apply(translation, term, evaluate_call, ir_as_call(node)->arguments);
    }
#undef OPERANDS
}

static const Term *new_term(Translation *translation, const IrNode *node) {
    const IrLoad *load = ir_as_load(node);
    DType dtype = ir_is_scalar(node) ? ir_dtype(node) : DTYPE_VOID;
    bool is_computable = dtype_is_void(dtype) || dtype_is_computable(dtype_element(dtype));
    if (load && is_computable)
        return interp_element(translation, load);
    Term *term = ARENA_NEW(translation->machine->scratch, Term);
    *term = (Term){.evaluate = evaluate_unsupported,
                   .node = node,
                   .span = translation->span,
                   .dtype = dtype_element(dtype),
                   .lanes = dtype.lanes ? dtype.lanes : 1};
    if (is_computable)
        translate(translation, term, node);
    return term;
}

static const Term *remembering(Translation *translation, const Term *inner) {
    Arena *arena = translation->machine->scratch;
    Term *term = arena_copy(arena, inner, sizeof *inner);
    term->evaluate = evaluate_remembered;
    term->operands = arena_copy(arena, &inner, sizeof inner);
    term->slot = interp_new_slots(translation, 2 * term->lanes);
    return term;
}

const Term *interp_term(Translation *translation, const IrNode *node) {
    if (!node)
        return NULL;
    if (node->size <= LARGE_TERM_SIZE)
        return new_term(translation, node);
    if (!map_has(&translation->terms, node)) {
        const Term *term = new_term(translation, node);
        if (term->evaluate && !ir_as_load(node) && !(node->effects & IR_HAS_EFFECT))
            term = remembering(translation, term);
        map_put(translation->machine->scratch, &translation->terms, node, term);
    }
    return map_get(&translation->terms, node);
}
