/* Builds TensorIR buffers and statements in their common forms. The span is ctx->span. */
#ifndef IRC_IR_STATEMENT_H
#define IRC_IR_STATEMENT_H

#include "ir/expression.h"

/* Returns a new compact buffer with a `data` of its own. A NULL scope is "global". */
const IrBuffer *ir_buffer(IrContext *ctx, const char *name, DType dtype, IrList shape,
                          const char *scope);
/* The int64 distance, in elements, from the buffer's `data` to the element at `indices`. */
const IrNode *ir_buffer_offset(IrContext *ctx, const IrBuffer *buffer, IrList indices);
/* The int64 count of elements from `data` to the end of the buffer. */
const IrNode *ir_buffer_span(IrContext *ctx, const IrBuffer *buffer);
/* For a buffer its `data`, which all views of that memory share. Any other node stands for itself.
 */
static inline const IrNode *ir_identity_of(const IrNode *node) {
    return ir_as_buffer(node) ? IR_NODE(ir_as_buffer(node)->data) : node;
}
/* Whether a let in `body` holds a pointer, which may then alias any buffer. */
bool ir_copies_pointer(IrContext *ctx, const IrNode *body);
const IrRange *ir_range(IrContext *ctx, const IrNode *min, const IrNode *extent);

/* What a load or a store addresses. With these, one handler serves both kinds. */
typedef struct {
    const IrBuffer *buffer;
    IrList indices;
} IrPlace;
IrPlace ir_place_of(const IrNode *access);
const IrNode *ir_with_place(IrContext *ctx, const IrNode *access, IrPlace place);

/* Converts `value` to the buffer's dtype. */
const IrNode *ir_store(IrContext *ctx, const IrBuffer *buffer, IrList indices, const IrNode *value);
/* Flattens nested sequences, and returns a lone statement as itself. */
const IrNode *ir_sequence(IrContext *ctx, IrList statements);
/* The statements of a sequence, or else the statement alone. */
IrList ir_statements(IrContext *ctx, const IrNode *statement);
const IrNode *ir_nothing(IrContext *ctx);
bool ir_is_nothing(const IrNode *statement);
/* A loop from zero, with `extent` converted to the variable's dtype. */
const IrNode *ir_loop(IrContext *ctx, IrLoopKind kind, const IrVar *var, const IrNode *extent,
                      const IrNode *body);
/* Picks the arm for a literal condition. A NULL condition is true; `otherwise` may be NULL. */
const IrNode *ir_if(IrContext *ctx, const IrNode *condition, const IrNode *then,
                    const IrNode *otherwise);
const IrNode *ir_let(IrContext *ctx, const IrVar *var, const IrNode *value, const IrNode *body);
const IrNode *ir_allocate(IrContext *ctx, const IrBuffer *buffer, const IrNode *body);
const IrNode *ir_evaluate(IrContext *ctx, const IrNode *value);

/* An axis over [0, extent) with a new variable, for `ir_stage` to bind. */
const IrAxis *ir_stage_axis(IrContext *ctx, const char *name, IrAxisKind kind,
                            const IrNode *extent);
/* The variables of a list of axes. */
IrList ir_axis_vars(IrContext *ctx, IrList axes);
/* A stage: one serial loop for each axis, around a block bound to them. `init` may be NULL. */
const IrNode *ir_stage(IrContext *ctx, const char *name, IrList axes, const IrNode *init,
                       const IrNode *body);

/* A kernel's body, as the buffers allocated around all of it and the statements within. */
typedef struct {
    IrList buffers, statements;
} IrKernelBody;
IrKernelBody ir_open_body(IrContext *ctx, const IrNode *body);
const IrNode *ir_close_body(IrContext *ctx, IrKernelBody body);

#endif
