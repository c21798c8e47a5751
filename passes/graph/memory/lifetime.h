/* Which values of one scope share memory, and until which binding each is needed. */
#ifndef IRC_PASSES_GRAPH_MEMORY_LIFETIME_H
#define IRC_PASSES_GRAPH_MEMORY_LIFETIME_H

#include "ir/node.h"

/* One value, under all its names: aliases, casts, R.reshape views and fields read back from a tuple
 * have the lifetime of their source. Times are indexes into the scope's bindings; the scope's
 * result stands at their count. */
typedef struct Lifetime Lifetime;
struct Lifetime {
    int first;     /* The binding that makes it, or -1 if it comes from outside the scope. */
    int last;      /* Its last use, directly or through a holder. */
    int last_held; /* The last use of a value that may hold its memory, or -1. */
    bool is_fresh; /* Its binding made new memory for it. */
    bool is_tuple; /* `held` is exactly its fields. */
    VECTOR(Lifetime *) held; /* The values whose memory it may refer to. */
};

typedef struct {
    IrContext *ctx;
    int end; /* The time of the scope's result. */
    Map by_variable;
    VECTOR(Lifetime *) all; /* Holders come after what they hold. */
} Lifetimes;

Lifetimes lifetimes_of_scope(IrContext *ctx, const IrScope *scope);
/* NULL for anything but a variable that the scope binds or uses. */
const Lifetime *lifetime_of(const Lifetimes *lifetimes, const IrNode *value);
/* Whether the memory may be needed after the scope ends. */
static inline bool lifetime_escapes(const Lifetimes *lifetimes, const Lifetime *lifetime) {
    return lifetime->last == lifetimes->end;
}
/* Whether the call at `time` may overwrite `arguments[index]`: the scope made it, nothing needs it
 * afterwards, and no other argument may share its memory. */
bool lifetime_allows_overwrite(const Lifetimes *lifetimes, int time, IrList arguments, int index);

#endif
