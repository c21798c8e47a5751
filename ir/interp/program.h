/* A PrimFunc made ready to run: a tree of the same shape in which each variable is a numbered slot.
 *
 * A vector is computed one lane at a time, so masks and lazy selects need nothing special. Blocks
 * and scopes become plain sequences of steps. */
#ifndef IRC_IR_INTERP_PROGRAM_H
#define IRC_IR_INTERP_PROGRAM_H

#include "ir/interp/machine.h"

typedef struct Program Program;
typedef struct Term Term;
typedef struct Step Step;
typedef struct Thread Thread;

enum { THREAD_AXIS_COUNT = 3, DOT_MOST_LOOPS = 4 };
/* A larger expression is evaluated once for each statement, however often it is shared. */
enum { LARGE_TERM_SIZE = 256 };

/* One call of a program, or one GPU thread within it. */
typedef struct {
    Machine *machine;
    const Program *program;
    Scalar *slots;
    Scalar result;
    int first_memory;     /* The memories from here on belong to this call. */
    const Thread *thread; /* NULL unless it is one of a group that advances together. */
} Frame;

/* A buffer in scope. Its slots hold the first element's address, the shape and then the strides. */
typedef struct {
    const IrBuffer *buffer;
    int rank, slot, data_slot, element_size;
    /* The shape, any strides and any offset, and whether each is a symbol that this view binds. */
    const Term **sizes;
    bool *binds;
} View;

/* An expression. One with no function is the variable at `slot`, with a slot for each lane. */
struct Term {
    Scalar (*evaluate)(Frame *frame, const Term *term, int lane);
    int slot, lanes;
    DType dtype; /* Of one lane. */
    const IrNode *node;
    IrSpan span;
    const Term **operands;
    int count;
    const View *view; /* Of a load, whose operands are its indices and then its mask or NULL. */
    Scalar constant;
};

typedef enum {
    STEP_SEQUENCE, /* Frees what its steps allocate. */
    STEP_FOR,
    STEP_WHILE,
    STEP_IF,
    STEP_LET,
    STEP_ALLOCATE,
    STEP_DECLARE,
    STEP_MATCH,
    STEP_STORE,
    STEP_EVALUATE,
    STEP_ALLREDUCE,
    STEP_ASSERT,
    STEP_JUMP,
} StepKind;

/* The terms of an allreduce. `left` and `right` are the first slots of the reducer's operands. */
typedef struct {
    int count, *left, *right;
    const Term **combined, **identities, **values, **results;
    int thread_count;
    const Term **threads; /* Their variables; NULL for a literal. */
    int64_t *periods;     /* As `ir_allreduce_thread` gives them. */
} Allreduce;

struct Step {
    StepKind kind;
    const IrNode *node;
    IrSpan span;
    const Term *value; /* Or the condition, or a loop's start. */
    const Term *other; /* A loop's extent, the element that is stored, or a region's first one. */
    const Term **extents; /* Of a matched region. */
    const View *view;
    int slot; /* Receives `value`. */
    const Step *body, *otherwise;
    VECTOR(const Step *) steps;
    const Allreduce *allreduce;
    bool has_barrier;   /* Every thread of the block must reach it. */
    bool has_exchange;  /* It shuffles or reduces across the threads that reach it. */
    bool uses_shared;   /* Under T.launch_thread, that makes the threads advance together. */
    bool holds_threads; /* It is or holds a loop over threads. */
    int dot_depth;      /* The loops from this one inward that only sum products, or 0. */
};

typedef struct {
    const View *view; /* NULL for a scalar, which has `slot`. */
    int slot;
} Parameter;

struct Program {
    const IrPrimFunc *function;
    Parameter *parameters;
    const Step *body;
    int slot_count;
    VECTOR(int) pointer_slots;
};

typedef struct {
    Machine *machine;
    Program *program;
    IrSpan span;
    Map slots; /* A variable in scope to its slot plus one. */
    Map views; /* By buffer. */
    const IrForm *reducer;
    Step *step; /* The one whose terms are being made, or NULL. */
    Map terms;  /* The large expressions of the statement at hand. */
} Translation;

/* ---- term.c ---- */

int interp_new_slots(Translation *translation, int count);
/* Gives the variable slots of its own, and returns the first. */
int interp_define(Translation *translation, const IrNode *var);
/* Keeps NULL. */
const Term *interp_term(Translation *translation, const IrNode *node);
const Term **interp_terms(Translation *translation, IrList nodes);

static inline Scalar interp_lane(Frame *frame, const Term *term, int lane) {
    lane = term->lanes > 1 ? lane : 0;
    return term->evaluate ? term->evaluate(frame, term, lane) : frame->slots[term->slot + lane];
}

_Noreturn void interp_fail_flawed(const Frame *frame, const Term *term, uint8_t flaws);
/* A value that decides something, and so must be sound. */
static inline int64_t interp_decide(Frame *frame, const Term *term, int lane) {
    Scalar value = interp_lane(frame, term, lane);
    if (value.flaws)
        interp_fail_flawed(frame, term, value.flaws);
    return value.integer;
}

/* ---- view.c ---- */

/* With `binds`, the symbols that stand alone in the buffer and are not in scope are its to bind.
 * `interp_finish_view` must follow, once all that the buffer's sizes use is defined. */
View *interp_start_view(Translation *translation, const IrBuffer *buffer, bool binds);
const View *interp_finish_view(Translation *translation, View *view);
/* The term that loads from, or that names, an element. */
const Term *interp_element(Translation *translation, const IrLoad *load);

/* The address of one lane of an element, unchecked. */
Pointer interp_address(Frame *frame, const Term *element, int lane);
/* The same for a scalar element with no mask; fails if accessing it would. */
Pointer interp_checked_address(Frame *frame, const Term *element);
/* Stores the lanes that the element's mask allows. */
void interp_store(Frame *frame, const Term *element, const Scalar *lanes);

/* These give a view its memory. */
void interp_declare(Frame *frame, const Step *step);
void interp_allocate_view(Frame *frame, const Step *step);
void interp_match(Frame *frame, const Step *step);
/* A parameter first binds its symbols, and is checked once all parameters have. `tensor` has a
 * literal shape, or is NULL for a bare pointer. */
void interp_bind_parameter(Frame *frame, const View *view, Pointer data, const IrType *tensor);
void interp_check_parameter(Frame *frame, const View *view, const IrType *tensor);

/* ---- translate.c, step.c, threads.c and dot.c ---- */

const Program *interp_program(Machine *machine, const IrPrimFunc *function);

typedef enum { FLOW_NEXT, FLOW_BREAK, FLOW_CONTINUE, FLOW_RETURN } Flow;
Flow interp_execute(Frame *frame, const Step *step);
/* Which of threadIdx.x, .y and .z a loop is bound to, or -1. */
int interp_thread_axis(const Step *loop);
/* Whether `loop` is over threads that work together, and so cannot run one after another. */
bool interp_is_cooperative(const Step *loop);
void interp_run_threads(Frame *frame, const Step *loop);
/* The frame of another lane of the same warp; NULL if that lane is not at the same step. */
Frame *interp_warp_neighbour(const Frame *frame, int lane);
int interp_warp_lane(const Frame *frame);
int interp_dot_depth(const Step *loop);
/* Runs a loop that has a `dot_depth`. Returns false, having changed nothing, if it cannot. */
bool interp_run_dot(Frame *frame, const Step *loop);

/* ---- gpu.c ---- */

/* Makes `term` evaluate a GPU's intrinsic, if the interpreter knows it. */
void interp_translate_gpu(Translation *translation, Term *term, const IrIntrinsic *call);
void interp_translate_allreduce(Translation *translation, Step *step, const IrNode *call);
/* Runs an allreduce over the frames of one group, in order. */
void interp_allreduce(Frame *const *frames, int count, const Step *step);

/* ---- warp_matrices.c ---- */

Scalar interp_load_matrices(Frame *frame, const Term *term, int lane);
Scalar interp_warp_product(Frame *frame, const Term *term, int lane);

/* ---- kernel.c ---- */

typedef struct {
    Scalar value;       /* A number, or the address of a tensor. */
    const IrType *type; /* A scalar's, or a tensor's with a literal shape. */
} KernelArgument;

/* Takes one argument for each parameter. */
Scalar interp_call_kernel(Machine *machine, const IrPrimFunc *function,
                          const KernelArgument *arguments);
/* The literal that an expression with no variables comes to. */
const IrNode *interp_fold(Machine *machine, const IrNode *expression);

#endif
