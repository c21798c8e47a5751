/* What a pass is. A pass is total: on any well-formed module it transforms what it can and leaves
 * the rest alone. It never fails for the order it is in, and running it twice is safe. */
#ifndef IRC_PASSES_PASS_H
#define IRC_PASSES_PASS_H

#include "ir/node.h"
#include "passes/target/target.h"

typedef struct {
    IrContext *ctx;
    const Target *target;
    bool strict_float;      /* Keep the written order of float operations. */
    IrList options;         /* This run's options, as entries: Pass(name=value). */
    const IrModule *module; /* The module as the pass found it. */
} PassContext;

/* Each pass defines one `const PassInfo pass_<name>`, and has a row in passes/list.h. */
typedef struct {
    const char *name;         /* TVM's, where TVM has the pass. */
    const char *aliases;      /* Separated by spaces; may be NULL. */
    const char *summary;      /* One sentence. */
    const char *options;      /* Their names, separated by spaces; "*" takes any; may be NULL. */
    bool is_required;         /* Right code depends on it, so `compile` cannot leave it out. */
    bool is_required_for_gpu; /* The same, for those targets only. */
    /* One of these is set. The last two run on each function of their kind. */
    const IrModule *(*on_module)(const PassContext *pass, const IrModule *module);
    const IrNode *(*on_function)(const PassContext *pass, const IrFunction *function);
    const IrNode *(*on_prim_func)(const PassContext *pass, const IrPrimFunc *function);
} PassInfo;

#define PASS(name) extern const PassInfo pass_##name;
#include "passes/list.h"
#undef PASS

#endif
