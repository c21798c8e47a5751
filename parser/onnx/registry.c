/* Finds what a node calls: a row of a family's table, or a function of the model. */
#include <string.h>

#include "parser/onnx/importer.h"
#include "parser/onnx/onnx.h"
#include "support/text.h"

#define FAMILY(name) extern ONNX_FAMILY(name);
#include "parser/onnx/families.h"
#undef FAMILY

static const OnnxOperator *const families[] = {
#define FAMILY(name) onnx_family_##name,
#include "parser/onnx/families.h"
};

typedef VECTOR(const OnnxOperator *) Rows;

static const char *plain_domain(const char *domain) {
    return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

const char *onnx_full_name(IrContext *ctx, const char *domain, const char *name) {
    return ir_intern(ctx, *plain_domain(domain) ? arena_format(ctx->arena, "%s.%s", domain, name)
                                                : name);
}

static const char *function_key(IrContext *ctx, const char *domain, const char *name,
                                const char *overload) {
    return ir_intern(
        ctx, arena_format(ctx->arena, "%s:%s", onnx_full_name(ctx, domain, name), overload));
}

void onnx_index_operators(OnnxImporter *importer) {
    IrContext *ctx = importer->ctx;
    for (int family = 0; family < COUNT_OF(families); family++)
        for (const OnnxOperator *op = families[family]; op->name; op++) {
            const char *name = ir_intern(ctx, op->name);
            if (!map_has(&importer->operators, name))
                map_put(ctx->arena, &importer->operators, name, ARENA_NEW(ctx->arena, Rows));
            Rows *rows = map_get(&importer->operators, name);
            VECTOR_PUSH(ctx->arena, rows, op);
        }
    ONNX_EACH (Onnx__Function, function, importer->model, functions)
        map_put(ctx->arena, &importer->functions,
                function_key(ctx, function->domain, function->name, function->overload), function);
}

static int version_of(const Onnx__Opset *opset, const char *domain) {
    if (strcmp(plain_domain(opset->domain), plain_domain(domain)) != 0 || opset->version < 0)
        return 0;
    return opset->version < INT32_MAX ? (int)opset->version : INT32_MAX;
}

int onnx_opset(const OnnxImporter *importer, const Onnx__Function *function, const char *domain) {
    if (function)
        ONNX_EACH (Onnx__Opset, opset, function, opsets)
            if (version_of(opset, domain))
                return version_of(opset, domain);
    ONNX_EACH (Onnx__Opset, opset, importer->model, opsets)
        if (version_of(opset, domain))
            return version_of(opset, domain);
    return 0;
}

const OnnxOperator *onnx_find_operator(const OnnxImporter *importer, const char *name, int opset) {
    const Rows *rows = map_get(&importer->operators, ir_intern(importer->ctx, name));
    const OnnxOperator *found = NULL;
    for (int i = 0; rows && i < rows->count; i++)
        if (rows->items[i]->since <= opset && (!found || rows->items[i]->since > found->since))
            found = rows->items[i];
    return found;
}

const Onnx__Function *onnx_find_function(const OnnxImporter *importer, const Onnx__Node *node) {
    return map_get(&importer->functions,
                   function_key(importer->ctx, node->domain, node->op_type, node->overload));
}

/* ---- Operators that irc lacks ---- */

typedef struct {
    const Onnx__Node *first;
    int opset, count;
} Missing;

typedef struct {
    OnnxImporter *importer;
    Map missing;   /* By full name. */
    Map functions; /* Those that are called. It grows while it is being read, as a work list. */
} Survey;

static void survey_node(Survey *survey, const Onnx__Function *within, const Onnx__Node *node) {
    IrContext *ctx = survey->importer->ctx;
    ONNX_EACH (Onnx__Attribute, attribute, node, attributes)
        if (attribute->graph)
            ONNX_EACH (Onnx__Node, inner, attribute->graph, nodes)
                survey_node(survey, within, inner);
    int opset = onnx_opset(survey->importer, within, node->domain);
    const char *name = onnx_full_name(ctx, node->domain, node->op_type);
    if (onnx_find_operator(survey->importer, name, opset))
        return;
    const Onnx__Function *function = onnx_find_function(survey->importer, node);
    if (function) {
        map_add(ctx->arena, &survey->functions, function);
        return;
    }
    if (!map_has(&survey->missing, name))
        map_put(ctx->arena, &survey->missing, name,
                arena_copy(ctx->arena, &(Missing){node, opset}, sizeof(Missing)));
    ((Missing *)map_get(&survey->missing, name))->count++;
}

/* The kinds of operator that irc leaves out on purpose, by a part of their names. */
static const struct {
    const char *parts, *reason;
} refusals[] = {
    {"ai.onnx.ml.", "irc has no classical machine learning"},
    {".training.", "irc does not train"},
    {"String Regex TfIdf", "irc has no tensors of strings"},
    {"Sequence", "irc has no sequences"},
    {"Optional", "irc has no optional values"},
};

static const char *reason_for(Arena *arena, const char *name) {
    for (int i = 0; i < COUNT_OF(refusals); i++) {
        Words parts = words_split(arena, refusals[i].parts, " ");
        VECTOR_EACH (const char *, part, parts)
            if (strstr(name, *part))
                return arena_format(arena, "; %s", refusals[i].reason);
    }
    return "";
}

void onnx_check_operators(OnnxImporter *importer) {
    IrContext *ctx = importer->ctx;
    Survey survey = {importer};
    ONNX_EACH (Onnx__Node, node, importer->model->graph, nodes)
        survey_node(&survey, NULL, node);
    for (int i = 0; i < survey.functions.count; i++) {
        const Onnx__Function *function = survey.functions.items[i].key;
        ONNX_EACH (Onnx__Node, node, function, nodes)
            survey_node(&survey, function, node);
    }
    Text list = {.arena = ctx->arena};
    VECTOR_EACH (const MapEntry, entry, survey.missing) {
        const Missing *missing = entry->value;
        const Onnx__Node *first = missing->first;
        const char *name = *first->name || !first->n_outputs ? first->name : first->outputs[0];
        text_format(&list, "\n    %s (opset %d), in node '%s'", onnx_shown(ctx, entry->key),
                    missing->opset, onnx_shown(ctx, name));
        if (missing->count > 1)
            text_format(&list, " and %d more", missing->count - 1);
        text_append(&list, reason_for(ctx->arena, entry->key));
    }
    if (survey.missing.count)
        ir_fail(ctx, IR_NO_SPAN, "irc does not support %d operator%s of this model:%s",
                survey.missing.count, survey.missing.count == 1 ? "" : "s", text_string(&list));
}

const char *onnx_list_operators(Arena *arena) {
    Text text = {.arena = arena};
    for (int family = 0; family < COUNT_OF(families); family++)
        for (const OnnxOperator *op = families[family]; op->name; op++)
            text_format(&text, "%s\t%d\t%s\t%s\n", op->name, op->since, op->inputs,
                        op->attributes ? op->attributes : "");
    return text_string(&text);
}
