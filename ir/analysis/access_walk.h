/* The one walk that finds which memory a statement uses, and under which loops and conditions.
 *
 * It knows the order of evaluation, what each statement binds, and every way in which the IR can
 * name memory. A client gets each use in turn, and keeps what it needs: access.h makes the list
 * that dependence tests read, and passes find temporaries, sums and hazards between threads. */
#ifndef IRC_IR_ANALYSIS_ACCESS_WALK_H
#define IRC_IR_ANALYSIS_ACCESS_WALK_H

#include "ir/analysis/access_scope.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"

/* The comments say what the use's `node` is. */
typedef enum {
    IR_USE_LOAD,     /* The IrLoad. */
    IR_USE_STORE,    /* The IrStore. */
    IR_USE_RESULT,   /* An IrLoad that T.tvm_thread_allreduce may store to. It is also a load. */
    IR_USE_PREFETCH, /* The IrLoad that T.prefetch takes. */
    IR_USE_ADDRESS,  /* The IrLoad that T.address_of takes. */
    IR_USE_POINTER, /* A handle variable, or the T.tvm_access_ptr around one. It has no `buffer`. */
    IR_USE_VIEW,    /* A buffer that is declared, or named without indices. */
    IR_USE_MATCH,   /* The IrMatch; `buffer` is its source. */
    IR_USE_ALLOCATE, /* The buffer. */
} IrUseKind;

typedef struct {
    IrUseKind kind;
    const IrNode *node;
    const IrVar *data; /* The memory. */
    const IrBuffer *buffer;
    IrList indices; /* Of a load or a store, as they are written; see `ir_access_resolve`. */
    const IrNode *mask;
    bool is_write; /* It writes the memory, or gives an address to code that may. */
} IrUse;

/* A warp's T.tvm_load_matrix_sync or T.tvm_store_matrix_sync. */
typedef enum { IR_NO_MATRIX, IR_MATRIX_LOAD, IR_MATRIX_STORE } IrMatrixTransfer;

/* Where the walk is. */
typedef struct {
    const IrAccessScope *scope; /* NULL outside any. A client may start with one of its own. */
    const IrBlock *block;       /* The innermost one, or NULL. */
    bool is_init;
    IrMatrixTransfer matrix; /* The one whose argument this is. */
    IrSpan span;             /* Of the innermost statement that has one. */
} IrAccessSite;

/* An expression with more nodes than this is too large to reason about. */
enum { IR_ACCESS_SIZE_LIMIT = 1000 };
/* The usual `largest_value`. It keeps a chain of lets from growing exponentially. */
enum { IR_ACCESS_SMALL_VALUE = 256 };

typedef struct IrAccessWalk IrAccessWalk;
struct IrAccessWalk {
    IrContext *ctx;
    void *state; /* The client's own data. */
    /* Gets each use, after those in its operands. */
    void (*use)(IrAccessWalk *walk, const IrUse *use);
    /* Sees each statement and expression first, and may skip it or stop the walk. May be NULL. */
    IrWalkStep (*enter)(IrAccessWalk *walk, const IrNode *node);
    /* Follows each statement that was entered. May be NULL. */
    void (*leave)(IrAccessWalk *walk, const IrNode *statement);

    /* A let or a block axis is replaced by its value if that is a pure integer of at most this many
     * nodes. Any other gets a link in the scope, and is added to `unknown`. */
    int largest_value;
    bool replaces_any_number; /* Pure bools and floats count too. */
    /* Instead, replace all of them. An index that depends on memory is then impure. */
    bool replaces_all;
    bool selects_are_branches; /* Give each arm of a select a link. */
    bool only_lazy_selects;    /* But not those of a T.Select, which evaluates both. */

    IrAccessSite site;
    Map unknown;
    bool has_stopped;

    /* Private. */
    IrRewriter values;
    Map *loads_seen; /* Set within an expression that is too large. */
};

/* Walks `node`, which may be NULL. `enter` may call it too, to walk another node in place of one
 * that it skips. Returns false if the walk was stopped. */
bool ir_access_walk(IrAccessWalk *walk, const IrNode *node);
/* Replaces the lets and axes around the current site by their values. Keeps NULL. */
const IrNode *ir_access_resolve(IrAccessWalk *walk, const IrNode *expression);
IrList ir_access_resolve_list(IrAccessWalk *walk, IrList expressions);

#endif
