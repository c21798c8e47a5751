/* What can be done with a schedule file without running it. */
#include "passes/schedule/file.h"

#include <stdlib.h>
#include <string.h>

#include "ir/attribute.h"
#include "ir/graph.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/sample.h"
#include "passes/schedule/steps.h"
#include "support/text.h"
#include "support/words.h"

File schedule_file_read(IrContext *ctx, const char *path) {
    VECTOR_EACH (const IrSource, source, ctx->sources)
        if (strcmp(source->name, path) == 0)
            return (File){source->name, source->text, source->length};
    File file = {.path = path};
    const char *error = file_read(ctx->arena, &file);
    if (error)
        ir_fail(ctx, IR_NO_SPAN, "%s", error);
    file.data = token_without_colours(ctx->arena, file.data, &file.size);
    return file;
}

/* The position of the file's first byte. */
static uint32_t base_of(IrContext *ctx, File file) {
    VECTOR_EACH (const IrSource, source, ctx->sources)
        if (source->text == file.data)
            return source->base;
    return ir_add_source(ctx, file.path, file.data, file.size);
}

SyntaxList schedule_file_parse(IrContext *ctx, File file) {
    TokenList scanned = token_scan(ctx, file.data, file.size, base_of(ctx, file));
    const Token *tokens = scanned.tokens.items;
    return scanned.tokens.count > 1 ? syntax_parse(ctx, tokens, tokens + scanned.tokens.count)
                                    : (SyntaxList){0};
}

typedef struct {
    IrContext *ctx;
    IrModuleEditor editor;
    const char *function; /* The one at hand, or NULL. */
} Reserver;

static void note_function(Reserver *reserver, const Syntax *argument) {
    const Syntax *text = argument->kind == SYNTAX_KEYWORD ? argument->left : argument;
    if (text->kind != SYNTAX_STRING || text->items.count != 1)
        return;
    const char *name = token_string_value(reserver->ctx, text->items.items[0]->token);
    if (strcmp(name, "main") != 0 || ir_as_prim_func(ir_editor_find(&reserver->editor, name)))
        reserver->function = name;
}

static void note_call(Reserver *reserver, const Syntax *call) {
    IrContext *ctx = reserver->ctx;
    const char *step = call->left->text;
    for (int i = 0; i < call->items.count; i++) {
        const Syntax *item = call->items.items[i];
        if (strcmp(step, "work_on") == 0 ||
            (words_contain("get_block get_sblock", step) &&
             (item->kind == SYNTAX_KEYWORD ? strcmp(item->text, "func_name") == 0 : i == 1)))
            note_function(reserver, item);
    }
    const IrNode *function =
        reserver->function ? ir_editor_find(&reserver->editor, reserver->function) : NULL;
    if (ir_as_prim_func(function) && schedule_find_step(step) &&
        strcmp(step, "sample_categorical") != 0)
        ir_editor_put(
            &reserver->editor,
            ir_function_with_attribute(ctx, function, IR_KEY_IS_SCHEDULED, ir_bool(ctx, true)));
}

static void reserve_for(Reserver *reserver, const Syntax *syntax) {
    if (!syntax)
        return;
    reserve_for(reserver, syntax->left);
    reserve_for(reserver, syntax->right);
    SYNTAX_EACH (item, syntax->items)
        reserve_for(reserver, item);
    SYNTAX_EACH (statement, syntax->body)
        reserve_for(reserver, statement);
    if (syntax->kind == SYNTAX_CALL && syntax->left->kind == SYNTAX_ATTRIBUTE)
        note_call(reserver, syntax);
}

const IrModule *schedule_file_reserve(IrContext *ctx, const IrModule *module, File file) {
    IrList kernels = ir_collect(ctx, &module->node, IR_PRIM_FUNC);
    Reserver reserver = {ctx, ir_edit_module(ctx, module),
                         kernels.count == 1 ? ir_name(kernels.items[0]) : NULL};
    SyntaxList statements = schedule_file_parse(ctx, file);
    SYNTAX_EACH (statement, statements)
        reserve_for(&reserver, statement);
    return ir_editor_finish(&reserver.editor);
}

typedef struct {
    IrSpan span;
    const char *text;
} Edit;
typedef VECTOR(Edit) Edits;

static int earlier_first(const void *left, const void *right) {
    uint32_t a = ((const Edit *)left)->span.begin, b = ((const Edit *)right)->span.begin;
    return (a > b) - (a < b);
}

static const char *show_decision(IrContext *ctx, const IrNode *decision) {
    if (!ir_as_array(decision))
        return arena_format(ctx->arena, "%lld", (long long)ir_int_or(decision, 0));
    Text text = {.arena = ctx->arena};
    IR_EACH (IrNode, factor, ir_as_array(decision)->items)
        text_format(&text, "%s%s", text.length ? ", " : "", show_decision(ctx, factor));
    return arena_format(ctx->arena, "[%s]", text_string(&text));
}

/* Where a statement's line starts, or the comments that stand just above it. */
static uint32_t start_of(File file, uint32_t base, const Syntax *statement) {
    uint32_t start = statement->span.begin - base;
    while (start > 0 && file.data[start - 1] != '\n')
        start--;
    for (uint32_t above = start; above > 0; start = above) {
        for (above--; above > 0 && file.data[above - 1] != '\n';)
            above--;
        if (file.data[above] != '#')
            break;
    }
    return base + start;
}

static void drop_other_sketches(IrContext *ctx, File file, int kept, Edits *edits) {
    SyntaxList statements = schedule_file_parse(ctx, file);
    uint32_t base = base_of(ctx, file);
    for (int i = 0, position = 0; i < statements.count; i++) {
        if (statements.items[i]->kind != SYNTAX_DEF || position++ == kept)
            continue;
        IrSpan span = {start_of(file, base, statements.items[i]),
                       i + 1 < statements.count ? start_of(file, base, statements.items[i + 1])
                                                : base + (uint32_t)file.size};
        VECTOR_PUSH(ctx->arena, edits, (Edit){span, ""});
    }
}

/* What gives a call its decision, just before the parenthesis at `end`. A comment may stand between
 * that and a comma, so this looks at tokens. */
static const char *new_keyword(const TokenList *scanned, uint32_t end) {
    const Token *last = scanned->tokens.items;
    while (last[1].span.begin < end)
        last++;
    return last->kind == ',' ? "decision=" : ", decision=";
}

const char *schedule_file_decided(IrContext *ctx, File file, const ScheduleSampler *sampler) {
    Edits edits = {0};
    drop_other_sketches(ctx, file, sampler->sketch, &edits);
    TokenList scanned = token_scan(ctx, file.data, file.size, base_of(ctx, file));
    VECTOR_EACH (const ScheduleSample, sample, sampler->samples) {
        const char *keyword =
            sample->span.begin == sample->span.end ? new_keyword(&scanned, sample->span.end) : "";
        VECTOR_PUSH(ctx->arena, &edits,
                    (Edit){sample->span, arena_format(ctx->arena, "%s%s", keyword,
                                                      show_decision(ctx, sample->decision))});
    }
    if (edits.count)
        qsort(edits.items, (size_t)edits.count, sizeof(Edit), earlier_first);
    Text text = {.arena = ctx->arena};
    size_t copied = 0, base = base_of(ctx, file);
    VECTOR_EACH (const Edit, edit, edits) {
        text_append_bytes(&text, file.data + copied, edit->span.begin - base - copied);
        text_append(&text, edit->text);
        copied = edit->span.end - base;
    }
    text_append_bytes(&text, file.data + copied, file.size - copied);
    return text_string(&text);
}
