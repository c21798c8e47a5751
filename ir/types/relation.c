/* How types relate. A tuple type may share its fields many times over, so each traversal
 * remembers the tuples that it has seen. */
#include "ir/types/relation.h"

#include "ir/arith/arith.h"
#include "ir/expression.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"

static const IrType *field_type(const IrType *type, int index) {
    return ir_as_type(type->fields.items[index]);
}

/* The variable that a dimension is, seen through the widening of an int32 size. */
static const IrNode *lone_symbol(const IrNode *dimension) {
    if (ir_as_cast(dimension))
        dimension = ir_as_cast(dimension)->value;
    return ir_as_var(dimension) ? dimension : NULL;
}

/* ---- Symbolic variables ---- */

typedef struct {
    IrContext *ctx;
    bool only_lone;
    Map seen;
    IrVector symbols;
} SymbolSearch;

static void add_symbol(SymbolSearch *search, const IrNode *symbol) {
    if (map_add(search->ctx->arena, &search->seen, symbol))
        ir_push(search->ctx, &search->symbols, symbol);
}

static void search_dimension(SymbolSearch *search, const IrNode *dimension) {
    if (!dimension || ir_as_int(dimension))
        return;
    if (lone_symbol(dimension))
        add_symbol(search, lone_symbol(dimension));
    else if (!search->only_lone)
        IR_EACH (IrNode, symbol, ir_collect(search->ctx, dimension, IR_VAR))
            add_symbol(search, symbol);
}

static void search_dimensions(SymbolSearch *search, IrList dimensions) {
    IR_EACH (IrNode, dimension, dimensions)
        search_dimension(search, dimension);
}

static void search_type(SymbolSearch *search, const IrType *type);

static void search_fields(SymbolSearch *search, const IrType *type) {
    IR_EACH (IrType, field, type->fields)
        search_type(search, field);
}

/* Returns a search that has seen just the variables that a callable's parameters bind. */
static SymbolSearch search_parameters(IrContext *ctx, const IrType *callable) {
    SymbolSearch search = {.ctx = ctx, .only_lone = true};
    search_fields(&search, callable);
    return search;
}

static void search_captures(SymbolSearch *search, const IrType *callable) {
    SymbolSearch own = search_parameters(search->ctx, callable), all = {.ctx = search->ctx};
    search_fields(&all, callable);
    search_type(&all, callable->result);
    IR_EACH (IrNode, symbol, all.symbols)
        if (!map_has(&own.seen, symbol))
            add_symbol(search, symbol);
}

static void search_type(SymbolSearch *search, const IrType *type) {
    if (!type)
        return;
    search_dimensions(search, type->shape);
    search_dimension(search, type->value);
    if (type->type_kind == IR_TYPE_TUPLE && map_add(search->ctx->arena, &search->seen, type))
        search_fields(search, type);
    if (type->type_kind == IR_TYPE_CALLABLE && !search->only_lone)
        search_captures(search, type);
}

static IrList find_symbols(IrContext *ctx, const IrNode *node, bool only_lone) {
    SymbolSearch search = {.ctx = ctx, .only_lone = only_lone};
    const IrBuffer *buffer = ir_as_buffer(node);
    if (buffer) {
        search_dimensions(&search, buffer->shape);
        search_dimensions(&search, buffer->strides);
        search_dimension(&search, buffer->offset);
    } else {
        search_type(&search, ir_as_type(node) ? ir_as_type(node) : node->type);
    }
    return ir_finish(search.symbols);
}

IrList ir_symbols_bound_by(IrContext *ctx, const IrNode *node) {
    return find_symbols(ctx, node, true);
}

IrList ir_symbols_used_by(IrContext *ctx, const IrNode *node) {
    return find_symbols(ctx, node, false);
}

/* ---- Moving a type to another scope ---- */

typedef struct {
    IrContext *ctx;
    const Map *values;  /* Variables to replace; may be NULL. */
    const Map *symbols; /* The variables that are lost, or with `keeps_symbols` all that are not. */
    bool keeps_symbols;
    IrList own; /* Bound by the callables around the type at hand, and so never lost. */
    Map memo;
} Move;

static IrWalkStep stop_at_lost(const IrNode *node, void *state) {
    const Move *move = state;
    if (!ir_as_var(node) || (move->values && map_has(move->values, node)))
        return IR_WALK_ENTER;
    bool is_kept = map_has(move->symbols, node) == move->keeps_symbols;
    return is_kept || ir_list_find(move->own, node) >= 0 ? IR_WALK_ENTER : IR_WALK_STOP;
}

/* Returns NULL for a dimension that is lost. */
static const IrNode *move_dimension(Move *move, const IrNode *dimension) {
    if (!dimension || ir_as_int(dimension))
        return dimension;
    if (!ir_walk(move->ctx, dimension, stop_at_lost, move))
        return NULL;
    if (!move->values)
        return dimension;
    IrRewriter rewriter = {.ctx = move->ctx, .replacements = *move->values};
    const IrNode *moved = ir_rewrite(&rewriter, dimension);
    if (moved == dimension || ir_as_int(moved) || ir_as_var(moved))
        return moved;
    return arith_simplify(arith_create(move->ctx), moved);
}

static const IrType *move_type(Move *move, const IrType *type);

static const IrType *move_parts(Move *move, const IrType *type) {
    IrType draft = *type;
    IrVector shape = {0}, fields = {0};
    IR_EACH (IrNode, dimension, type->shape) {
        const IrNode *moved = move_dimension(move, dimension);
        draft.has_shape &= moved != NULL;
        ir_push(move->ctx, &shape, moved);
    }
    IR_EACH (IrType, field, type->fields)
        ir_push(move->ctx, &fields, IR_NODE(move_type(move, field)));
    draft.shape = draft.has_shape ? ir_finish(shape) : IR_EMPTY;
    draft.fields = ir_finish(fields);
    draft.value = move_dimension(move, type->value);
    draft.result = type->result ? move_type(move, type->result) : NULL;
    return ir_type(move->ctx, draft);
}

static const IrType *move_type(Move *move, const IrType *type) {
    if (type->type_kind == IR_TYPE_CALLABLE) {
        Move inner = *move;
        IrList own = ir_finish(search_parameters(move->ctx, type).symbols);
        inner.own = ir_list_concat(move->ctx, move->own, own);
        inner.memo = (Map){0};
        return move_parts(&inner, type);
    }
    if (type->type_kind != IR_TYPE_TUPLE)
        return move_parts(move, type);
    if (!map_has(&move->memo, type))
        map_put(move->ctx->arena, &move->memo, type, move_parts(move, type));
    return map_get(&move->memo, type);
}

const IrType *ir_type_within(IrContext *ctx, const IrType *type, const Map *visible) {
    return move_type(&(Move){.ctx = ctx, .symbols = visible, .keeps_symbols = true}, type);
}

const IrType *ir_type_without(IrContext *ctx, const IrType *type, IrList vars) {
    Map lost = {0};
    IR_EACH (IrNode, var, vars)
        map_add(ctx->arena, &lost, var);
    return lost.count ? move_type(&(Move){.ctx = ctx, .symbols = &lost}, type) : type;
}

static Move move_to_caller(IrContext *ctx, const IrInstance *instance) {
    return (Move){.ctx = ctx, .values = &instance->values, .symbols = &instance->symbols};
}

const IrType *ir_instantiate(IrContext *ctx, const IrInstance *instance, const IrType *type) {
    Move move = move_to_caller(ctx, instance);
    return instance->symbols.count ? move_type(&move, type) : type;
}

const IrType *ir_instance_expectation(IrContext *ctx, const IrInstance *instance,
                                      const IrType *pattern) {
    IR_EACH (IrNode, symbol, ir_symbols_used_by(ctx, IR_NODE(pattern)))
        if (map_has(&instance->symbols, symbol) && !map_has(&instance->values, symbol))
            return pattern;
    return ir_instantiate(ctx, instance, pattern);
}

static void match_dimension(IrContext *ctx, IrInstance *instance, const IrNode *pattern,
                            const IrNode *actual) {
    const IrNode *symbol = lone_symbol(pattern);
    if (symbol && actual && !map_has(&instance->values, symbol))
        map_put(ctx->arena, &instance->values, symbol, ir_cast(ctx, ir_dtype(symbol), actual));
}

static void match_type(IrContext *ctx, IrInstance *instance, const IrType *pattern,
                       const IrType *actual, Map *seen) {
    if (pattern->type_kind != actual->type_kind)
        return;
    if (dtype_is_integer(actual->dtype))
        match_dimension(ctx, instance, pattern->value, actual->value);
    if (pattern->shape.count == actual->shape.count)
        for (int i = 0; i < pattern->shape.count; i++)
            match_dimension(ctx, instance, pattern->shape.items[i], actual->shape.items[i]);
    if (pattern->type_kind != IR_TYPE_TUPLE || pattern->fields.count != actual->fields.count ||
        map_get(seen, pattern) == actual)
        return;
    map_put(ctx->arena, seen, pattern, actual);
    for (int i = 0; i < pattern->fields.count; i++)
        match_type(ctx, instance, field_type(pattern, i), field_type(actual, i), seen);
}

void ir_instance_match(IrContext *ctx, IrInstance *instance, const IrType *pattern,
                       const IrType *actual) {
    IrList symbols = ir_symbols_bound_by(ctx, IR_NODE(pattern));
    IR_EACH (IrNode, symbol, symbols)
        map_add(ctx->arena, &instance->symbols, symbol);
    if (symbols.count)
        match_type(ctx, instance, pattern, actual, &(Map){0});
}

/* ---- Fitting ---- */

typedef struct {
    IrContext *ctx;
    Move *move; /* Brings the expected dimensions into the actual type's scope; may be NULL. */
    Map seen;   /* An expected tuple to the last actual one, whose fit is already counted. */
} Fitting;

static IrFit least(IrFit a, IrFit b) { return a < b ? a : b; }

static IrFit fit_dimension(IrContext *ctx, const IrNode *actual, const IrNode *expected) {
    if (!actual || !expected)
        return IR_FIT_MAYBE;
    if (actual == expected)
        return IR_FIT_ALWAYS;
    if (!dtype_is_integer(ir_dtype(actual)) || !dtype_is_integer(ir_dtype(expected)))
        return IR_FIT_MAYBE;
    if (ir_as_int(actual) && ir_as_int(expected))
        return ir_is_int(actual, ir_as_int(expected)->value) ? IR_FIT_ALWAYS : IR_FIT_NEVER;
    int64_t difference;
    if (!ir_get_int(arith_simplify(arith_create(ctx), ir_sub(ctx, actual, expected)), &difference))
        return IR_FIT_MAYBE;
    return difference ? IR_FIT_NEVER : IR_FIT_ALWAYS;
}

static IrFit fit_expected(Fitting *fitting, const IrNode *actual, const IrNode *expected) {
    return fit_dimension(fitting->ctx, actual,
                         fitting->move ? move_dimension(fitting->move, expected) : expected);
}

static IrFit fit_shape(Fitting *fitting, const IrType *actual, const IrType *expected) {
    if (expected->rank < 0)
        return IR_FIT_ALWAYS;
    if (actual->rank != expected->rank)
        return actual->rank < 0 ? IR_FIT_MAYBE : IR_FIT_NEVER;
    if (!actual->has_shape)
        return expected->shape.count ? IR_FIT_MAYBE : IR_FIT_ALWAYS;
    IrFit fit = IR_FIT_ALWAYS;
    for (int i = 0; i < expected->shape.count; i++)
        fit = least(fit, fit_expected(fitting, actual->shape.items[i], expected->shape.items[i]));
    return fit;
}

static IrFit fit_tensor(Fitting *fitting, const IrType *actual, const IrType *expected) {
    IrFit fit = fit_shape(fitting, actual, expected);
    if (!dtype_is_void(expected->dtype) && !dtype_equal(actual->dtype, expected->dtype))
        fit = least(fit, dtype_is_void(actual->dtype) ? IR_FIT_MAYBE : IR_FIT_NEVER);
    /* One device has several spellings, so a difference proves nothing. */
    if (expected->device && actual->device != expected->device)
        fit = least(fit, IR_FIT_MAYBE);
    return fit;
}

static IrFit fit_type(Fitting *fitting, const IrType *actual, const IrType *expected);

static IrFit fit_tuple(Fitting *fitting, const IrType *actual, const IrType *expected) {
    if (actual->fields.count != expected->fields.count)
        return IR_FIT_NEVER;
    IrFit fit = IR_FIT_ALWAYS;
    if (map_get(&fitting->seen, expected) == actual)
        return fit;
    map_put(fitting->ctx->arena, &fitting->seen, expected, actual);
    for (int i = 0; i < expected->fields.count; i++)
        fit = least(fit, fit_type(fitting, field_type(actual, i), field_type(expected, i)));
    return fit;
}

/* The actual function must take the expected parameters, and then give the expected result. */
static IrFit fit_callable(Fitting *fitting, const IrType *actual, const IrType *expected) {
    IrContext *ctx = fitting->ctx;
    if (fitting->move)
        expected = move_type(fitting->move, expected);
    if (expected->is_pure && !actual->is_pure)
        return IR_FIT_NEVER;
    IrInstance instance = {0};
    IrFit fit = expected->rank >= 0 && actual->rank < 0 ? IR_FIT_MAYBE : IR_FIT_ALWAYS;
    if (expected->rank >= 0 && actual->rank >= 0) {
        if (actual->fields.count != expected->fields.count)
            return IR_FIT_NEVER;
        for (int i = 0; i < actual->fields.count; i++)
            ir_instance_match(ctx, &instance, field_type(actual, i), field_type(expected, i));
        for (int i = 0; i < actual->fields.count; i++)
            fit = least(fit, ir_instance_fit(ctx, &instance, field_type(expected, i),
                                             field_type(actual, i)));
    }
    if (!expected->result)
        return fit;
    const IrType *result = actual->result ? actual->result : ir_object_type(ctx);
    return least(fit, ir_type_fit(ctx, ir_instantiate(ctx, &instance, result), expected->result));
}

static IrFit fit_type(Fitting *fitting, const IrType *actual, const IrType *expected) {
    if (expected->type_kind == IR_TYPE_OBJECT || (actual == expected && !fitting->move))
        return IR_FIT_ALWAYS;
    if (actual->type_kind != expected->type_kind)
        return actual->type_kind == IR_TYPE_OBJECT ? IR_FIT_MAYBE : IR_FIT_NEVER;
    switch (expected->type_kind) {
    case IR_TYPE_OBJECT:
        return IR_FIT_ALWAYS;
    case IR_TYPE_SCALAR:
        if (!dtype_equal(actual->dtype, expected->dtype))
            return IR_FIT_NEVER;
        return expected->value ? fit_expected(fitting, actual->value, expected->value)
                               : IR_FIT_ALWAYS;
    case IR_TYPE_TENSOR:
        return fit_tensor(fitting, actual, expected);
    case IR_TYPE_SHAPE:
        return fit_shape(fitting, actual, expected);
    case IR_TYPE_TUPLE:
        return fit_tuple(fitting, actual, expected);
    case IR_TYPE_CALLABLE:
        return fit_callable(fitting, actual, expected);
    }
    IR_UNREACHABLE();
}

IrFit ir_type_fit(IrContext *ctx, const IrType *actual, const IrType *expected) {
    return fit_type(&(Fitting){.ctx = ctx}, actual, expected);
}

IrFit ir_instance_fit(IrContext *ctx, const IrInstance *instance, const IrType *actual,
                      const IrType *pattern) {
    Move move = move_to_caller(ctx, instance);
    Fitting fitting = {.ctx = ctx, .move = instance->symbols.count ? &move : NULL};
    return fit_type(&fitting, actual, pattern);
}

/* ---- Joining ---- */

static const IrType *join_types(IrContext *ctx, const IrType *a, const IrType *b, Map *memo);

static const IrType *join_tuples(IrContext *ctx, const IrType *a, const IrType *b, Map *memo) {
    if (a->fields.count != b->fields.count)
        return ir_object_type(ctx);
    const IrType *pair = ir_tuple_type(ctx, IR_LIST(ctx, IR_NODE(a), IR_NODE(b)));
    if (!map_has(memo, pair)) {
        IrVector fields = {0};
        for (int i = 0; i < a->fields.count; i++)
            ir_push(ctx, &fields,
                    IR_NODE(join_types(ctx, field_type(a, i), field_type(b, i), memo)));
        map_put(ctx->arena, memo, pair, ir_tuple_type(ctx, ir_finish(fields)));
    }
    return map_get(memo, pair);
}

static const IrType *join_callables(IrContext *ctx, const IrType *a, const IrType *b) {
    if (ir_type_fit(ctx, b, a) == IR_FIT_ALWAYS)
        return a;
    if (ir_type_fit(ctx, a, b) == IR_FIT_ALWAYS)
        return b;
    IrType draft = *a;
    draft.is_pure = a->is_pure && b->is_pure;
    if (a->rank == b->rank && ir_list_same(a->fields, b->fields) && a->result && b->result) {
        draft.result = ir_type_join(ctx, a->result, b->result);
    } else {
        draft.rank = -1;
        draft.fields = IR_EMPTY;
        draft.result = ir_object_type(ctx);
    }
    return ir_type(ctx, draft);
}

static const IrType *join_shaped(IrContext *ctx, const IrType *a, const IrType *b) {
    IrType draft = *a;
    if (!dtype_equal(a->dtype, b->dtype))
        draft.dtype = DTYPE_VOID;
    if (a->device != b->device)
        draft.device = NULL;
    if (a->rank != b->rank)
        draft.rank = -1;
    if (fit_shape(&(Fitting){.ctx = ctx}, b, a) != IR_FIT_ALWAYS) {
        draft.has_shape = false;
        draft.shape = IR_EMPTY;
    }
    return ir_type(ctx, draft);
}

static const IrType *join_types(IrContext *ctx, const IrType *a, const IrType *b, Map *memo) {
    if (a == b || a->type_kind != b->type_kind)
        return a == b ? a : ir_object_type(ctx);
    switch (a->type_kind) {
    case IR_TYPE_OBJECT:
        return a;
    case IR_TYPE_SCALAR:
        if (!dtype_equal(a->dtype, b->dtype))
            return ir_object_type(ctx);
        return fit_dimension(ctx, a->value, b->value) == IR_FIT_ALWAYS
                   ? a
                   : ir_scalar_type(ctx, a->dtype);
    case IR_TYPE_TENSOR:
    case IR_TYPE_SHAPE:
        return join_shaped(ctx, a, b);
    case IR_TYPE_TUPLE:
        return join_tuples(ctx, a, b, memo);
    case IR_TYPE_CALLABLE:
        return join_callables(ctx, a, b);
    }
    IR_UNREACHABLE();
}

const IrType *ir_type_join(IrContext *ctx, const IrType *a, const IrType *b) {
    return join_types(ctx, a, b, &(Map){0});
}
