#include "ir/intrinsics/intrinsic.h"

#include <string.h>

#include "ir/node.h"

#define ROW(KIND, name, arity, signature, effects) {name, arity, IR_SIGNATURE_##signature, effects},
static const IrIntrinsicInfo intrinsics[] = {IR_INTRINSICS(ROW)};

const IrIntrinsicInfo *ir_intrinsic_info(IrIntrinsicKind intrinsic) {
    return &intrinsics[intrinsic];
}

IrIntrinsicKind ir_find_intrinsic(const char *name) {
    IrIntrinsicKind intrinsic = IR_INTRINSIC_EXP;
    while (intrinsic < IR_INTRINSIC_OTHER && strcmp(intrinsics[intrinsic].name, name) != 0)
        intrinsic++;
    return intrinsic;
}
