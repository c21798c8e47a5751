/* Puts a barrier between two accesses that may touch one element of shared memory from different
 * threads, unless one already stands on every path between them:
 *     for k in range(8):              for k in range(8):
 *         S[tx] = A[k, tx]       =>       barrier; S[tx] = A[k, tx]
 *         x += S[31 - tx]                 barrier; x += S[31 - tx]
 * Inner statements are settled first, and a barrier goes as late as it can without entering a loop
 * or a branch. */
#include "passes/gpu/thread_sync.h"

#include <string.h>

#include "ir/analysis/access_walk.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"
#include "passes/gpu/converge.h"
#include "passes/gpu/hazard.h"
#include "passes/gpu/unify_thread_binding.h"
#include "passes/lower/rewriting.h"
#include "passes/pass.h"

static const char phase_key[] = "irc.phase";

typedef VECTOR(const GpuAccess *) Accesses;

/* A statement: its own accesses, and then the statements in it. */
typedef struct Part Part;
struct Part {
    const IrNode *node;
    Accesses head;
    VECTOR(Part *) children;
    const GpuLink *link; /* Where it stands; for a loop, the loop. */
    bool is_loop, is_branch;
    bool may_skip;   /* There is a path through none of the children. */
    bool is_barrier; /* One that was already there. */
    bool needs_barrier;

    /* Where the walk was when it entered the statement. */
    Part *parent;
    const IrAccessScope *scope;
    const GpuLink *outer_link;
    int arith_mark;
};

typedef struct {
    const GpuKernel *kernel;
    IrContext *ctx;
    const Map *own; /* NULL when shared memory is the subject. */
    Map written;    /* The `data` of the memories that need watching. */
    Map aliases;    /* From a pointer or a matched `data` to the buffer underneath. */
    IrAccessWalk walk;
    const GpuLink *link;
    Part *part; /* The statement that is being walked. */
} Sync;

const IrNode *gpu_mark_phase(IrContext *ctx, const IrNode *body) {
    return gpu_annotate(ctx, phase_key, 1, body);
}

/* ---- Turning uses into ranges of bytes ---- */

/* Returns NULL for a value that is not known. */
static const IrNode *resolve(Sync *sync, const IrNode *value) {
    if (!ir_is_pure(value))
        return NULL;
    value = ir_access_resolve(&sync->walk, value);
    return lower_varies(sync->ctx, &sync->walk.unknown, value) ? NULL : value;
}

static const IrVar *memory_behind(const Sync *sync, const IrVar *data) {
    const IrBuffer *source = map_get(&sync->aliases, data);
    return source ? memory_behind(sync, source->data) : data;
}

/* Narrows the access to the bytes in [first, end), where those are known. */
static void clip(Sync *sync, GpuAccess *access, const IrNode *first, const IrNode *end) {
    first = first ? resolve(sync, ir_mul_int(sync->ctx, first, access->element_size)) : NULL;
    end = resolve(sync, ir_mul_int(sync->ctx, end, access->element_size));
    int64_t min = first ? arith_bounds(sync->kernel->arith, first).min : INT64_MIN;
    int64_t max = end ? arith_bounds(sync->kernel->arith, end).max : INT64_MAX;
    access->bytes.min = min > access->bytes.min ? min : access->bytes.min;
    access->bytes.max = max <= access->bytes.max ? max - 1 : access->bytes.max;
}

/* Returns NULL if the memory is not watched, or where in it the access lies is not known. */
static GpuAccess *add_access(Sync *sync, const IrVar *data, DType dtype, bool is_write) {
    const IrVar *memory = memory_behind(sync, data);
    if (!map_has(&sync->written, memory))
        return NULL;
    GpuAccess *access = ARENA_NEW(sync->ctx->arena, GpuAccess);
    *access = (GpuAccess){.data = memory,
                          .link = sync->link,
                          .element_size = dtype_bytes(dtype),
                          .bytes = {0, INT64_MAX},
                          .is_write = is_write,
                          .is_matrix = sync->walk.site.matrix != IR_NO_MATRIX};
    VECTOR_PUSH(sync->ctx->arena, &sync->part->head, access);
    return memory == data ? access : NULL;
}

/* With no `indices`, any element of the buffer. */
static void add_element(Sync *sync, const IrBuffer *buffer, const IrList *indices, bool is_write) {
    IrContext *ctx = sync->ctx;
    GpuAccess *access = add_access(sync, buffer->data, buffer->dtype, is_write);
    if (!access)
        return;
    clip(sync, access, buffer->offset, ir_buffer_span(ctx, buffer));
    const IrNode *offset = indices ? resolve(sync, ir_buffer_offset(ctx, buffer, *indices)) : NULL;
    offset = offset ? arith_simplify(sync->kernel->arith, offset) : NULL;
    const IrRamp *ramp = ir_as_ramp(offset);
    int lanes = ramp && ir_is_int(ramp->stride, 1) ? ramp->lanes : 1;
    offset = lanes > 1 ? ramp->base : offset;
    if (!offset || ir_dtype(offset).lanes > 1)
        return;
    clip(sync, access, offset, ir_add_int(ctx, offset, lanes));
    access->address = ir_mul_int(ctx, offset, access->element_size);
    access->size = lanes * access->element_size;
}

/* `arguments` are those of T.tvm_access_ptr: a type, the memory, an offset and an extent. */
static void add_pointer(Sync *sync, IrList arguments, bool is_write) {
    const IrNode *offset = arguments.items[2], *extent = arguments.items[3];
    bool is_typed =
        ir_is_scalar(arguments.items[0]) && ir_is_scalar(offset) && ir_is_scalar(extent);
    GpuAccess *access = add_access(sync, ir_as_var(arguments.items[1]),
                                   is_typed ? ir_dtype(arguments.items[0]) : DTYPE_UINT8, is_write);
    if (access && is_typed)
        clip(sync, access, offset, ir_add(sync->ctx, offset, extent));
}

static void note_use(IrAccessWalk *walk, const IrUse *use) {
    Sync *sync = walk->state;
    Arena *arena = sync->ctx->arena;
    /* A pointer that is only given a name has not been used yet. */
    const IrLet *let = ir_as_let(sync->part->node);
    if (let && dtype_is_handle(ir_dtype(let->value)))
        return;
    switch (use->kind) {
    case IR_USE_LOAD:
    case IR_USE_STORE:
    case IR_USE_RESULT:
    case IR_USE_PREFETCH:
        add_element(sync, use->buffer, &use->indices, use->is_write);
        break;
    case IR_USE_ADDRESS:
        add_element(sync, use->buffer, NULL, use->is_write);
        break;
    case IR_USE_POINTER:
        if (ir_as_intrinsic(use->node))
            add_pointer(sync, ir_as_intrinsic(use->node)->arguments, use->is_write);
        else
            add_access(sync, use->data, DTYPE_UINT8, true);
        break;
    case IR_USE_MATCH:
        map_put(arena, &sync->aliases, ir_as_match(use->node)->buffer->data, use->buffer);
        break;
    case IR_USE_VIEW:
    case IR_USE_ALLOCATE:
        break;
    }
}

/* ---- Building the tree of parts ---- */

static void push_link(Sync *sync, GpuLink link) {
    link.parent = sync->link;
    sync->link = arena_copy(sync->ctx->arena, &link, sizeof link);
}

static void push_condition(Sync *sync, const IrNode *condition) {
    IrVector parts = {0};
    ir_split_conjunction(sync->ctx, condition, &parts);
    IR_EACH (IrNode, part, parts)
        if (ir_dtype(part).lanes == 1)
            push_link(sync, (GpuLink){.condition = resolve(sync, part)});
}

static void enter_loop(Sync *sync, Part *part, const IrFor *loop) {
    Arith *arith = sync->kernel->arith;
    const IrNode *min = resolve(sync, loop->min), *extent = resolve(sync, loop->extent);
    if (min && extent)
        arith_bind_range(arith, loop->var, min, extent);
    push_link(sync, (GpuLink){.var = loop->var, .bounds = arith_bounds(arith, &loop->var->node)});
    part->link = sync->link;
    part->is_loop = true;
    part->may_skip =
        !extent || arith_bounds(arith, extent).min < 1 || lower_has_loop_jump(sync->ctx, loop);
    if (min && extent && !(ir_as_int(min) && ir_as_int(extent))) {
        const IrNode *var = &loop->var->node;
        push_condition(sync, ir_le(sync->ctx, min, var));
        push_condition(sync, ir_lt(sync->ctx, var, ir_add(sync->ctx, min, extent)));
    }
}

/* Adds the links and facts of the scopes that `parent` has opened, down to `scope`. */
static void enter_scopes(Sync *sync, Part *parent, const IrAccessScope *scope) {
    if (scope == parent->scope)
        return;
    enter_scopes(sync, parent, scope->parent);
    if (ir_as_for(scope->statement)) {
        enter_loop(sync, parent, ir_as_for(scope->statement));
    } else if (ir_as_while(scope->statement)) {
        push_link(sync, (GpuLink){0});
        parent->link = sync->link;
        parent->is_loop = parent->may_skip = true;
    } else if (scope->guard) {
        push_condition(sync, scope->guard);
    }
}

static bool is_block_barrier(const IrNode *node) {
    const IrNode *call = ir_as_evaluate(node) ? ir_as_evaluate(node)->value : NULL;
    if (ir_gpu_operation(call) != IR_GPU_BARRIER)
        return false;
    IrList arguments = ir_as_intrinsic(call)->arguments;
    const IrString *scope = arguments.count ? ir_as_string(arguments.items[0]) : NULL;
    return scope && strcmp(scope->text, "warp") != 0;
}

static Part *add_part(Sync *sync, Part *parent, const IrNode *node) {
    Part *part = ARENA_NEW(sync->ctx->arena, Part);
    const IrIf *branch = ir_as_if(node);
    *part = (Part){
        .node = node,
        .parent = parent,
        .scope = sync->walk.site.scope,
        .link = sync->link,
        .is_branch = branch != NULL,
        .may_skip =
            (branch && !branch->otherwise) || (ir_as_block(node) && ir_as_block(node)->predicate),
        .is_barrier = is_block_barrier(node),
    };
    VECTOR_PUSH(sync->ctx->arena, &parent->children, part);
    return part;
}

/* Walks the init as the first statement of the body, so that a barrier can follow it. */
static void walk_with_init_folded(Sync *sync, const IrBlock *block) {
    IrBlock draft = lower_without_regions(block);
    lower_fold_init(sync->ctx, &draft);
    ir_access_walk(&sync->walk, ir_commit(sync->ctx, &draft.node));
    sync->part->children.items[sync->part->children.count - 1]->node = &block->node;
}

static void note_alias(Sync *sync, const IrLet *let) {
    IrList loads = dtype_is_handle(ir_dtype(let->value))
                       ? ir_collect(sync->ctx, let->value, IR_LOAD)
                       : IR_EMPTY;
    if (loads.count)
        map_put(sync->ctx->arena, &sync->aliases, let->var, ir_as_load(loads.items[0])->buffer);
}

static IrWalkStep enter(IrAccessWalk *walk, const IrNode *node) {
    Sync *sync = walk->state;
    if (!ir_is_statement(node))
        return IR_WALK_ENTER;
    if (ir_as_block(node) && ir_as_block(node)->init) {
        walk_with_init_folded(sync, ir_as_block(node));
        return IR_WALK_SKIP;
    }
    if (ir_as_let(node))
        note_alias(sync, ir_as_let(node));
    int mark = arith_mark(sync->kernel->arith);
    const GpuLink *outer_link = sync->link;
    enter_scopes(sync, sync->part, walk->site.scope);
    sync->part = add_part(sync, sync->part, node);
    sync->part->arith_mark = mark;
    sync->part->outer_link = outer_link;
    return IR_WALK_ENTER;
}

/* An empty last statement stands for the next test of a while loop's condition. */
static void add_next_test(Sync *sync, Part *loop) {
    Arena *arena = sync->ctx->arena;
    Part *test = add_part(sync, loop, ir_nothing(sync->ctx));
    test->link = loop->link;
    VECTOR_EACH (const GpuAccess *, first, loop->head) {
        GpuAccess *again = arena_copy(arena, *first, sizeof **first);
        again->link = loop->link;
        VECTOR_PUSH(arena, &test->head, again);
    }
}

static void leave(IrAccessWalk *walk, const IrNode *statement) {
    Sync *sync = walk->state;
    Part *part = sync->part;
    if (ir_as_while(statement))
        add_next_test(sync, part);
    arith_restore(sync->kernel->arith, part->arith_mark);
    sync->link = part->outer_link;
    sync->part = part->parent;
}

/* ---- Placing barriers ---- */

static void push_all(IrContext *ctx, Accesses *all, Accesses more) {
    VECTOR_EACH (const GpuAccess *, access, more)
        VECTOR_PUSH(ctx->arena, all, *access);
}

/* Adds the accesses that no barrier parts from the start of `part`, or else from its end. Returns
 * whether every path through it has a barrier. */
static bool expose(IrContext *ctx, const Part *part, bool from_start, Accesses *exposed) {
    if (part->is_barrier || (from_start && part->needs_barrier))
        return true;
    bool is_closed = part->is_branch;
    for (int i = 0; i < part->children.count && (part->is_branch || !is_closed); i++) {
        const Part *child = part->children.items[from_start ? i : part->children.count - 1 - i];
        bool has_barrier = expose(ctx, child, from_start, exposed);
        is_closed = has_barrier && (is_closed || !part->is_branch);
    }
    is_closed &= !part->may_skip;
    if (from_start || !is_closed)
        push_all(ctx, exposed, part->head);
    return is_closed || part->needs_barrier;
}

/* Earlier accesses that no barrier has yet closed off. */
typedef struct {
    Accesses accesses;
    const GpuLink *around;
    GpuDistance distance;
} Pending;

static bool has_hazard(const Sync *sync, const Pending *pending, Accesses later) {
    VECTOR_EACH (const GpuAccess *, first, pending->accesses)
        VECTOR_EACH (const GpuAccess *, second, later)
            if (gpu_is_hazard(sync->kernel, *first, *second, pending->around, pending->distance))
                return true;
    return false;
}

/* Makes `part` safe to run after the pending accesses. Returns whether it always has a barrier. */
static bool protect(const Sync *sync, Part *part, const Pending *pending) {
    if (part->is_barrier || part->needs_barrier || !pending->accesses.count)
        return true;
    bool is_straight = !part->is_loop && !part->is_branch && !part->may_skip &&
                       !gpu_is_annotated(part->node, phase_key);
    Accesses exposed = is_straight ? part->head : (Accesses){0};
    bool is_closed = !is_straight && expose(sync->ctx, part, true, &exposed);
    part->needs_barrier = has_hazard(sync, pending, exposed);
    is_closed |= part->needs_barrier;
    for (int i = 0; is_straight && !is_closed && i < part->children.count; i++)
        is_closed = protect(sync, part->children.items[i], pending);
    return is_closed;
}

static void protect_from_earlier_iterations(const Sync *sync, Part *loop) {
    if (ir_as_for(loop->node) && loop->link->bounds.min >= loop->link->bounds.max)
        return;
    Part body = {.children = loop->children};
    Pending pending = {.around = loop->link};
    bool is_closed = expose(sync->ctx, &body, false, &pending.accesses);
    pending.distance = is_closed ? GPU_PREVIOUS_ITERATION : GPU_ANY_ITERATION;
    for (int i = 0; i < loop->children.count && !protect(sync, loop->children.items[i], &pending);)
        i++;
}

static void settle(const Sync *sync, Part *part) {
    if (gpu_is_annotated(part->node, phase_key))
        return;
    Pending pending = {.around = part->is_loop ? part->link->parent : part->link};
    push_all(sync->ctx, &pending.accesses, part->head);
    VECTOR_EACH (Part *, child, part->children) {
        settle(sync, *child);
        protect(sync, *child, &pending);
        Accesses last = {0};
        if (part->is_branch)
            continue;
        if (expose(sync->ctx, *child, false, &last))
            pending.accesses = (Accesses){0};
        push_all(sync->ctx, &pending.accesses, last);
    }
    if (part->is_loop)
        protect_from_earlier_iterations(sync, part);
}

/* Returns the statement with its new barriers, or NULL if it is as it was. */
static const IrNode *rebuild(IrContext *ctx, const Part *part) {
    IrVector children = {0};
    bool has_changed = gpu_is_annotated(part->node, phase_key);
    VECTOR_EACH (Part *, child, part->children) {
        const IrNode *rebuilt = rebuild(ctx, *child);
        has_changed |= rebuilt != NULL;
        ir_push(ctx, &children, rebuilt ? rebuilt : (*child)->node);
    }
    const IrNode *node = part->node;
    if (has_changed && part->is_branch) {
        IrIf branch = *ir_as_if(node);
        branch.then = children.items[0];
        branch.otherwise = branch.otherwise ? children.items[1] : NULL;
        node = ir_commit(ctx, &branch.node);
    } else if (has_changed && ir_as_block(node)) {
        IrBlock block = lower_without_regions(ir_as_block(node));
        block.init = NULL;
        block.body = children.items[0];
        node = ir_commit(ctx, &block.node);
    } else if (has_changed) {
        const IrNode *body = ir_sequence(ctx, ir_finish(children));
        bool goes = ir_as_sequence(node) || gpu_is_annotated(node, phase_key);
        node = goes ? body : lower_with_body(ctx, node, body);
    }
    if (part->needs_barrier)
        return ir_sequence(ctx, IR_LIST(ctx, gpu_together(ctx, gpu_barrier(ctx)), node));
    return has_changed ? node : NULL;
}

static bool is_watched(const Sync *sync, const IrBuffer *buffer) {
    if (!sync->own)
        return ir_is_shared(buffer);
    return !ir_is_shared(buffer) && !lower_is_private(buffer) && !map_has(sync->own, buffer->data);
}

/* Most global memory is only read. */
static IrWalkStep find_written(const IrNode *node, void *state) {
    Sync *sync = state;
    const IrBuffer *buffer = ir_as_store(node)   ? ir_as_store(node)->buffer
                             : ir_as_match(node) ? ir_as_match(node)->source->buffer
                             : sync->own         ? NULL
                                                 : ir_as_buffer(node);
    if (buffer && is_watched(sync, buffer))
        map_add(sync->ctx->arena, &sync->written, buffer->data);
    IR_EACH (IrNode, argument,
             sync->own && ir_as_call(node) ? ir_as_call(node)->arguments : IR_EMPTY) {
        IrList buffers = ir_collect(sync->ctx, argument, IR_BUFFER);
        if (buffers.count)
            argument = IR_NODE(ir_as_buffer(buffers.items[0])->data);
        if (dtype_is_handle(ir_dtype(argument)) && !map_has(sync->own, argument))
            map_add(sync->ctx->arena, &sync->written, argument);
    }
    return node->kind == IR_LOAD ? IR_WALK_SKIP : IR_WALK_ENTER;
}

static const IrNode *insert_barriers(const GpuKernel *kernel, const Map *own) {
    IrContext *ctx = kernel->ctx;
    Part outside = {0};
    Sync sync = {
        .kernel = kernel,
        .ctx = ctx,
        .own = own,
        .walk = {ctx, &sync, note_use, enter, leave, .largest_value = IR_ACCESS_SMALL_VALUE,
                 .replaces_any_number = true},
        .part = &outside,
    };
    for (IrDimension dimension = IR_THREAD_X; dimension <= IR_THREAD_Z; dimension++)
        if (!ir_is_int(gpu_extent(kernel, dimension), 1))
            ir_walk(ctx, kernel->body, find_written, &sync);
    if (!own && !sync.written.count)
        return kernel->body;
    ir_access_walk(&sync.walk, kernel->body);
    Part *root = outside.children.items[0];
    settle(&sync, root);
    GpuKernel changed = *kernel;
    changed.body = rebuild(ctx, root);
    return changed.body ? gpu_converge(&changed) : kernel->body;
}

const IrNode *gpu_sync_phases(const GpuKernel *kernel, const Map *own) {
    return insert_barriers(kernel, own);
}

const IrNode *gpu_sync_shared_memory(const GpuKernel *kernel) {
    return insert_barriers(kernel, NULL);
}

static const IrNode *sync_kernel(const GpuKernel *kernel, void *state) {
    (void)state;
    return gpu_close_kernel(kernel, gpu_sync_shared_memory(kernel));
}

const IrPrimFunc *gpu_sync_kernels(IrContext *ctx, const IrPrimFunc *function) {
    return gpu_rewrite_kernels(ctx, function, sync_kernel, NULL);
}

static const IrNode *sync_threads(const PassContext *pass, const IrPrimFunc *function) {
    return &gpu_sync_kernels(pass->ctx, gpu_unify_thread_binding(pass, function))->node;
}

const PassInfo pass_thread_sync = {
    .name = "ThreadSync",
    .summary = "Puts barriers between the accesses to shared memory that different threads make.",
    .is_required_for_gpu = true,
    .on_prim_func = sync_threads,
};
