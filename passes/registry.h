/* Finds passes by name, and reads and writes lists of them. */
#ifndef IRC_PASSES_REGISTRY_H
#define IRC_PASSES_REGISTRY_H

#include "passes/pass.h"

/* One run of a pass. */
typedef struct {
    const PassInfo *info;
    IrList options;
} PassStep;
typedef VECTOR(PassStep) PassList;

/* The passes of passes/list.h, in its order. Returns NULL after the last. */
const PassInfo *pass_at(int index);
/* The pass with that name or alias. Fails, with a suggestion, if there is none. */
const PassInfo *pass_named(IrContext *ctx, const char *name);

/* Reads "A,B(option=value,other=[1,2]),pipeline". A value is a number, True, False, None, a word, a
 * quoted string, a [list] or a {key: value} dictionary. Fails for anything else. */
PassList pass_list_parse(IrContext *ctx, const char *text);
/* The same, with pipelines as they are for `target` and not for a CPU. */
PassList pass_list_parse_for(IrContext *ctx, const char *text, const Target *target);
/* Text that `pass_list_parse` reads back as this step. */
const char *pass_step_text(IrContext *ctx, PassStep step);

#endif
