/* Types. They are interned, so == compares them; symbolic dimensions compare as text.
 *
 *   OBJECT     anything
 *   SCALAR     `dtype`, maybe a vector. R.Prim(value=...) has `value`. A typed pointer has the
 *              dtype handle, its element in `result` and its scope in `device`
 *   TENSOR     `dtype` (void if unknown), `rank`, `shape` of int64 expressions, `device`
 *   SHAPE      `rank`, `shape`
 *   TUPLE      `fields`; the empty tuple is the type of a call that returns nothing
 *   CALLABLE   parameters in `fields` (`rank` is -1 if they are unknown), `result`, `is_pure` */
#ifndef IRC_IR_TYPES_TYPE_H
#define IRC_IR_TYPES_TYPE_H

#include "ir/node.h"

const IrType *ir_type(IrContext *ctx, IrType draft);
const IrType *ir_object_type(IrContext *ctx);
const IrType *ir_scalar_type(IrContext *ctx, DType dtype);
const IrType *ir_pointer_type(IrContext *ctx, DType element, const char *scope);
/* Dimensions of another integer type are converted to int64. */
const IrType *ir_tensor_type(IrContext *ctx, DType dtype, IrList shape);
/* A tensor whose dimensions, and for -1 whose rank, are unknown. */
const IrType *ir_unshaped_tensor_type(IrContext *ctx, DType dtype, int rank);
const IrType *ir_shape_type(IrContext *ctx, IrList dimensions);
const IrType *ir_tuple_type(IrContext *ctx, IrList field_types);

static inline DType ir_dtype(const IrNode *value) { return value->type->dtype; }
static inline bool ir_is_tensor(const IrNode *value) {
    return value->type && value->type->type_kind == IR_TYPE_TENSOR;
}
static inline bool ir_is_scalar(const IrNode *value) {
    return value->type && value->type->type_kind == IR_TYPE_SCALAR;
}

/* The types of the values in `values`. */
IrList ir_types_of(IrContext *ctx, IrList values);
/* A tuple's fields, or else the type alone: the outputs of a kernel call. */
IrList ir_output_types(IrContext *ctx, const IrType *type);

#endif
