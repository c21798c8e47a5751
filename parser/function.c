/* What Relax functions and PrimFuncs share: decorators, parameters and attributes. */
#include <string.h>

#include "ir/types/relation.h"
#include "parser/builtin.h"

bool function_is_filler(const Syntax *statement) {
    return statement->kind == SYNTAX_PASS ||
           (statement->kind == SYNTAX_EXPRESSION && statement->left->kind == SYNTAX_STRING);
}

Decoration function_decoration(Translator *self, const Syntax *definition) {
    IrContext *ctx = self->ctx;
    const Syntax *decorator = definition->extra;
    if (!decorator)
        ir_fail(ctx, definition->span, "'%s' needs the decorator @R.function or @T.prim_func",
                definition->text);
    Value path = evaluate(self, decorator->kind == SYNTAX_CALL ? decorator->left : decorator);
    if (path.kind != VALUE_PATH || !words_contain("R.function T.prim_func", path.text))
        value_reject(ctx, path, "the decorator R.function or T.prim_func");
    bool is_relax = *path.text == 'R';
    const Call *call = call_match(self, decorator, path.text,
                                  is_relax ? "private? pure? check_well_formed?"
                                           : "private? s_tir? check_well_formed? persistent?");
    return (Decoration){.level = is_relax ? LEVEL_RELAX : LEVEL_TIR,
                        .is_private = value_flag(ctx, call->arguments[0], false),
                        .is_pure = is_relax && value_flag(ctx, call->arguments[1], true)};
}

/* Declares `name` as a symbol if `type` is written as an integer dtype, such as T.int32. */
static void declare_symbol(Translator *self, const char *name, const Syntax *type) {
    DType dtype;
    if (type && type->kind == SYNTAX_ATTRIBUTE && dtype_parse(type->text, &dtype) &&
        dtype_is_integer(dtype))
        names_symbol(self, name, dtype);
}

/* Finds the declarations in `n = T.int32()` and `m, n = T.int32(), T.int32()`. */
static void declare_assigned(Translator *self, const Syntax *target, const Syntax *value) {
    if (target->items.count != value->items.count)
        return;
    if (target->kind == SYNTAX_NAME && value->kind == SYNTAX_CALL)
        declare_symbol(self, target->text, value->left);
    if (target->kind == SYNTAX_TUPLE && value->kind == SYNTAX_TUPLE)
        for (int i = 0; i < target->items.count; i++)
            declare_assigned(self, target->items.items[i], value->items.items[i]);
}

/* A signature may mention a symbol whose dtype only a later parameter or the body states. */
static void declare_symbols(Translator *self, const Syntax *definition) {
    if (definition->right)
        SYNTAX_EACH (generic, definition->right->items)
            names_symbol(self, generic->text, DTYPE_INT64);
    SYNTAX_EACH (parameter, definition->items)
        declare_symbol(self, parameter->text, parameter->left);
    SYNTAX_EACH (statement, definition->body)
        if (statement->kind == SYNTAX_ASSIGN && statement->right)
            declare_assigned(self, statement->left, statement->right);
}

static const IrNode *translate_parameter(Translator *self, const Syntax *parameter) {
    IrContext *ctx = self->ctx;
    if (!parameter->left)
        ir_fail(ctx, parameter->span, "the parameter '%s' needs a type", parameter->text);
    Value annotation = evaluate_for(self, parameter->left, parameter);
    const IrNode *node = value_node(annotation);
    if (ir_as_buffer(node) && self->level == LEVEL_TIR)
        return node;
    const IrType *type = ir_as_var(node) ? node->type : type_expected(self, annotation);
    if (self->level == LEVEL_TIR && type->type_kind != IR_TYPE_SCALAR)
        value_reject(ctx, annotation, "T.Buffer(...), T.handle or a scalar type");
    /* A scalar parameter is the symbol of its name, unless that belongs to an outer function. */
    const IrNode *var = map_get(&self->symbols, parameter->text);
    if (!var || var->type != type || map_has(&self->relax.bound, var))
        var = IR_NODE(ir_var(ctx, parameter->text, type));
    if (ir_is_scalar(var) && !words_contain("T R", parameter->text))
        names_bind(self, parameter->text, VALUE_OF(var));
    return var;
}

IrVector function_parameters(Translator *self, const Syntax *definition) {
    IrVector parameters = {0};
    Map seen = {0};
    declare_symbols(self, definition);
    SYNTAX_EACH (parameter, definition->items) {
        if (!map_add(self->ctx->arena, &seen, parameter->text))
            ir_fail(self->ctx, parameter->span, "there is already a parameter named '%s'",
                    parameter->text);
        IrSpan outer = translator_enter(self, parameter->span);
        ir_push(self->ctx, &parameters, translate_parameter(self, parameter));
        translator_leave(self, outer);
    }
    return parameters;
}

void function_bind_parameters(Translator *self, IrList parameters) {
    IR_EACH (IrNode, parameter, parameters)
        names_bind(self, ir_name(parameter), VALUE_OF(parameter));
}

IrList function_attributes(Translator *self, const Syntax *definition) {
    const char *symbol = ir_string_attribute(self->attributes, "global_symbol");
    if (symbol && strcmp(symbol, definition->text) == 0)
        return ir_with_attribute(self->ctx, self->attributes, "global_symbol", NULL);
    return self->attributes;
}

static const IrNode *translate_member(Translator *self, Member *member) {
    const Syntax *syntax = member->syntax;
    if (syntax->kind == SYNTAX_ASSIGN) {
        Value value = evaluate_for(self, syntax->right, syntax->left);
        if (!ir_as_extern(value_node(value)))
            value_reject(self->ctx, value, "R.ExternFunc(...)");
        return value.node;
    }
    Decoration decoration = function_decoration(self, syntax);
    self->level = decoration.level;
    return (self->level == LEVEL_TIR ? tir_function : relax_function)(self, syntax, decoration,
                                                                      member);
}

const Member *function_member(Translator *self, const char *name, IrSpan span) {
    IrContext *ctx = self->ctx;
    Member *member = map_get(&self->module->members, name);
    if (member->is_started && !member->type)
        ir_fail(ctx, span, "the signature of '%s' depends on itself", name);
    member->is_recursive |= member->is_started && !member->function;
    if (member->is_started)
        return member;
    member->is_started = true;
    Translator *own = ARENA_NEW(ctx->arena, Translator);
    *own = (Translator){.ctx = ctx, .module = self->module, .place = member->place};
    IrSpan outer = translator_enter(own, member->syntax->span);
    member->function = translate_member(own, member);
    member->type = ir_function_type(ctx, member->function);
    translator_leave(own, outer);
    return member;
}

static Value function_attribute(Translator *self, const Call *call) {
    if (self->level == LEVEL_MODULE)
        ir_fail(self->ctx, call->span, "%s can only stand in a function", call->path);
    self->attributes = convert_entries(self, self->attributes, call->arguments[0]);
    return VALUE_NOTHING;
}

static Value module_entries(Translator *self, const Call *call) {
    IrList *entries = call->variant ? &self->module->global_infos : &self->module->attributes;
    *entries = convert_entries(self, *entries, call->arguments[0]);
    return VALUE_NOTHING;
}

static Value target(Translator *self, const Call *call) {
    Call renamed = *call;
    renamed.path = "T.target";
    return call_keep_as_written(self, &renamed);
}

const Builtin module_builtins[] = {
    {"T.func_attr R.func_attr", "attrs", function_attribute},
    {"I.module_attrs", "attrs allow_overwrite?", module_entries, IN_MODULE, false},
    {"I.module_global_infos", "global_infos", module_entries, IN_MODULE, true},
    {"I.vdevice I.dummy_global_info R.device_mesh R.dist.device_mesh", "* **",
     call_keep_as_written},
    {"T.target tvm.target.Target", "* **", target},

    {"I.load_json", "json", constant_table},
    {0},
};
