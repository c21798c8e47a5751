/* Assignments in a PrimFunc: stores, lets, and the mutable scalars of TVM 0.25 and later.
 *
 * A scalar that is assigned only once is a let in either spelling. One that is overwritten becomes
 * a local buffer of one element. */
#include <string.h>

#include "ir/traversal/walk.h"
#include "parser/builtin.h"

typedef struct {
    Translator *translator;
    Map declarations; /* Name to the target that declared it, for those in scope. */
    VECTOR(const char *) in_order;
} AssignmentSearch;

static void note_target(AssignmentSearch *search, const Syntax *target) {
    Arena *arena = search->translator->ctx->arena;
    if (target->kind == SYNTAX_TUPLE)
        SYNTAX_EACH (item, target->items)
            note_target(search, item);
    if (target->kind != SYNTAX_NAME)
        return;
    const Syntax *declaration = map_get(&search->declarations, target->text);
    if (declaration) {
        map_add(arena, &search->translator->tir.reassigned, declaration);
        return;
    }
    map_put(arena, &search->declarations, target->text, target);
    VECTOR_PUSH(arena, &search->in_order, target->text);
}

static void search_suite(AssignmentSearch *search, SyntaxList statements) {
    int mark = search->in_order.count;
    SYNTAX_EACH (statement, statements) {
        if (statement->kind == SYNTAX_ASSIGN)
            note_target(search, statement->left);
        search_suite(search, statement->body);
        if (statement->kind == SYNTAX_IF)
            search_suite(search, statement->items);
    }
    while (search->in_order.count > mark)
        map_put(search->translator->ctx->arena, &search->declarations,
                search->in_order.items[--search->in_order.count], NULL);
}

void tir_find_reassigned(Translator *self, SyntaxList body) {
    search_suite(&(AssignmentSearch){.translator = self}, body);
}

/* Gives `value` the dtype of `type`, which may be NULL. */
static const IrNode *typed_scalar(Translator *self, Value value, const IrType *type) {
    if (!type)
        return convert_scalar(self, value);
    if (type->type_kind != IR_TYPE_SCALAR)
        value_reject(self->ctx, VALUE_OF(type), "a scalar type");
    return ir_cast(self->ctx, type->dtype, convert_scalar_for(self, value, type->dtype));
}

static const IrNode *add_let(Translator *self, const char *name, Value value, const IrType *type) {
    const IrNode *scalar = typed_scalar(self, value, type);
    const IrVar *var = ir_var(self->ctx, name, type ? type : scalar->type);
    TIR_OPEN(self, IR_LET, IrLet, .var = var, .value = scalar);
    return IR_NODE(var);
}

Value tir_bind(Translator *self, const Call *call) {
    Value given = call->arguments[value_is_given(call->arguments[1]) ? 1 : 2];
    const IrVar *var = ir_as_var(value_node(given));
    if (!var)
        return VALUE_DEFINED(add_let(self, call_target_name(call, "v"), call->arguments[0],
                                     value_is_given(given) ? type_expected(self, given) : NULL));
    TIR_OPEN(self, IR_LET, IrLet, .var = var,
             .value = typed_scalar(self, call->arguments[0], var->node.type));
    return VALUE_DEFINED(var);
}

static void add_store(Translator *self, const IrBuffer *buffer, IrList indices, Value value) {
    tir_add(self,
            ir_store(self->ctx, buffer, indices, convert_scalar_for(self, value, buffer->dtype)));
}

static void overwrite(Translator *self, const Name *name, Value value) {
    IrContext *ctx = self->ctx;
    add_store(self, ir_as_buffer(name->value.node), IR_LIST(ctx, ir_int(ctx, DTYPE_INT32, 0)),
              value);
}

static const Name *declare_mutable(Translator *self, const char *text, DType dtype) {
    IrContext *ctx = self->ctx;
    const IrBuffer *buffer =
        ir_buffer(ctx, text, dtype, IR_LIST(ctx, ir_int(ctx, DTYPE_INT32, 1)), "local");
    TIR_OPEN(self, IR_ALLOCATE, IrAllocate, .buffer = buffer);
    Name *name = names_bind(self, text, VALUE_OF(buffer));
    name->is_mutable = true;
    return name;
}

static bool is_scalar_value(Value value) {
    const IrNode *node = value_node(value);
    if (!ir_as_region(node))
        return value_is_number(value) || (node && ir_is_scalar(node));
    IrList ranges = ir_as_region(node)->ranges;
    for (int i = 0; i < ranges.count; i++)
        if (ir_int_or(ir_as_range(ranges.items[i])->extent, INT64_MAX) >
            (i == ranges.count - 1 ? UINT16_MAX : 1))
            return false;
    return true;
}

/* Where assignments bind, `s = s + x` in a loop looks like a sum but accumulates nothing. */
static void warn_of_lost_update(Translator *self, const Syntax *target, const Name *existing,
                                Value value) {
    const IrNode *old = existing ? value_node(existing->value) : NULL;
    if (ir_as_var(old) && existing->suite && existing->suite != self->tir.suite &&
        ir_contains(self->ctx, value_node(value), old))
        ir_report(self->ctx, target->span, "warning",
                  "this makes a new '%s', and the outer one keeps its value; to update it, keep it "
                  "in a buffer%s",
                  target->text,
                  self->module->has_mutable_scalars ? "" : " or write @T.prim_func(s_tir=True)");
}

static void assign_name(Translator *self, const Syntax *target, Value value, const IrType *type) {
    const Name *existing = names_find(self, target->text);
    if (value.is_definition || (!type && !is_scalar_value(value))) {
        names_alias(self, target, value);
    } else if (existing && existing->is_mutable && !type) {
        overwrite(self, existing, value);
    } else if (map_has(&self->tir.reassigned, target) || (existing && existing->is_mutable)) {
        const IrNode *scalar = typed_scalar(self, value, type);
        overwrite(self, declare_mutable(self, target->text, ir_dtype(scalar)), VALUE_OF(scalar));
    } else {
        warn_of_lost_update(self, target, existing, value);
        names_bind(self, target->text, VALUE_OF(add_let(self, target->text, value, type)));
    }
}

static void assign_untyped(Translator *self, const Syntax *target, Value value) {
    assign_name(self, target, value, NULL);
}

/* Whether the annotation is T.let or T.let[...]. */
static bool is_let(const Syntax *annotation) {
    const Syntax *head = annotation->kind == SYNTAX_SUBSCRIPT ? annotation->left : annotation;
    return head->kind == SYNTAX_ATTRIBUTE && strcmp(head->text, "let") == 0;
}

static void assign_annotated(Translator *self, const Syntax *syntax, Value value) {
    const Syntax *target = syntax->left, *annotation = syntax->extra;
    if (target->kind != SYNTAX_NAME)
        ir_fail(self->ctx, target->span, "only a name can have an annotation");
    bool has_type = !is_let(annotation) || annotation->kind == SYNTAX_SUBSCRIPT;
    const IrType *type = has_type ? type_expected(self, evaluate(self, annotation)) : NULL;
    if (is_let(annotation))
        names_bind(self, target->text, VALUE_OF(add_let(self, target->text, value, type)));
    else if (syntax->right)
        assign_name(self, target, value, type);
    else if (self->module->has_mutable_scalars)
        declare_mutable(self, target->text, type->dtype);
    else
        names_bind(self, target->text, VALUE_OF(ir_var(self->ctx, target->text, type)));
}

static void assign_element(Translator *self, const Syntax *target, Value value) {
    Value place = evaluate(self, target);
    const IrNode *node = value_node(place);
    const IrLoad *element =
        ir_as_load(ir_as_region(node) ? access_region_load(self, ir_as_region(node)) : node);
    if (!element)
        value_reject(self->ctx, place, "an element of a buffer to store to");
    add_store(self, element->buffer, element->indices, value);
}

void tir_assign(Translator *self, const Syntax *syntax) {
    const Syntax *target = syntax->left;
    Value value = evaluate_for(self, syntax->right, target);
    if (syntax->extra) {
        assign_annotated(self, syntax, value);
    } else if (target->kind == SYNTAX_SUBSCRIPT) {
        assign_element(self, target, value);
    } else {
        /* In `a, b = b, a`, everything is read before anything is overwritten. */
        if (self->tir.reassigned.count && syntax->right->kind == SYNTAX_TUPLE)
            VECTOR_EACH (Value, item, value.items)
                if (is_scalar_value(*item) && value_node(*item) && !ir_is_pure(item->node))
                    item->node = add_let(self, "value", *item, NULL);
        names_destructure(self, target, value, assign_untyped);
    }
}
