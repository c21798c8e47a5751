/* The list of all operators. */
#include <string.h>

#include "ir/ops/define.h"

#define FAMILIES(X) \
    X(unary) \
    X(quantize) \
    X(recurrent) \
    X(binary) \
    X(reshape) \
    X(algebra) \
    X(convolution) \
    X(pooling) \
    X(normalization) \
    X(attention) \
    X(reduce) \
    X(slice) \
    X(padding) \
    X(index) \
    X(create) \
    X(sort) \
    X(distinct) X(image) X(regions) X(suppression) X(numeric) X(builtin) X(collective) X(unlowered)

#define DECLARE_FAMILY(name) extern OP_FAMILY(name);
#define NAME_FAMILY(name) op_family_##name,
FAMILIES(DECLARE_FAMILY)
static const OpInfo *const families[] = {FAMILIES(NAME_FAMILY)};

#define EACH_OPERATOR(op) \
    for (int family = 0; family < COUNT_OF(families); family++) \
        for (const OpInfo *op = families[family]; op->name; op++)

static bool is_named(const OpInfo *op, const char *name) {
    return strcmp(op->name, name) == 0 || (op->alias && strcmp(op->alias, name) == 0);
}

const OpInfo *op_find(const char *name) {
    EACH_OPERATOR(op) {
        if (is_named(op, name))
            return op;
    }
    return NULL;
}

int op_count(void) {
    int count = 0;
    EACH_OPERATOR(op) { count++; }
    return count;
}

const OpInfo *op_at(int index) {
    EACH_OPERATOR(op) {
        if (index-- == 0)
            return op;
    }
    IR_UNREACHABLE();
}

const char *op_name(const OpInfo *op) { return op->name; }
bool op_is_builtin(const OpInfo *op) { return op->traits & OP_BUILTIN; }

const char *op_signature(const OpInfo *op) { return op->signature; }
bool op_has_lowering(const OpInfo *op) {
    return op->map || op->element || op->kernel || op->expand;
}
bool op_can_run(const OpInfo *op) { return op_has_lowering(op) || (op->traits & OP_BUILTIN); }
bool op_is_pure(const OpInfo *op) { return !(op->traits & OP_IMPURE); }
bool op_is_collective(const OpInfo *op) { return op->traits & OP_COLLECTIVE; }
bool op_is_elementwise(const OpInfo *op) { return op->map != NULL; }

const IrCall *op_as_call(const IrNode *node, const char *name) {
    const IrCall *call = ir_as_call(node);
    return call && call->op && is_named(call->op, name) ? call : NULL;
}

bool op_is_any(const IrNode *node, const char *const *names) {
    while (*names && !op_as_call(node, *names))
        names++;
    return *names != NULL;
}
