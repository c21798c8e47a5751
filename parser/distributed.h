/* Reads what R.DTensor has beyond R.Tensor. */
#ifndef IRC_PARSER_DISTRIBUTED_H
#define IRC_PARSER_DISTRIBUTED_H

#include "parser/translator.h"

const IrType *distributed_type(IrContext *ctx, const IrType *tensor, Value mesh, Value placement);

#endif
