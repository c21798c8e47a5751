#include "ir/context.h"

#include <stdlib.h>
#include <string.h>

#include "support/text.h"

/* A longer source line is shown as a window of this many bytes around the fault. */
enum { SHOWN_BYTES = 160 };

IrContext *ir_context_create(void) {
    Arena *arena = arena_create();
    IrContext *ctx = ARENA_NEW(arena, IrContext);
    ctx->arena = arena;
    return ctx;
}

void ir_context_destroy(IrContext *ctx) { arena_destroy(ctx->arena); }

uint32_t ir_add_source(IrContext *ctx, const char *name, const char *text, size_t length) {
    const IrSource *last = ctx->sources.count ? &ctx->sources.items[ctx->sources.count - 1] : NULL;
    /* Position 0 means unknown, and the end of each source has a position of its own. */
    uint32_t base = last ? last->base + last->length + 1 : 1;
    if (length >= UINT32_MAX - base)
        ir_fail(ctx, IR_NO_SPAN, "%s is larger than the 4 GiB that irc reads", name);
    VECTOR_PUSH(ctx->arena, &ctx->sources, (IrSource){name, text, base, (uint32_t)length});
    return base;
}

IrSpan ir_add_place(IrContext *ctx, const char *name, const char *detail, uint32_t length) {
    uint32_t base = ir_add_source(ctx, name, detail, length);
    ctx->sources.items[ctx->sources.count - 1].is_place = true;
    return (IrSpan){base, base + length};
}

typedef struct {
    const IrSource *source;
    const char *line_begin, *at, *line_end;
    int line;
} Place;

static void index_lines(IrContext *ctx, IrSource *source) {
    const char *line = source->text, *end = line + source->length;
    bool has_byte_order_mark = source->length >= 3 && memcmp(line, "\xEF\xBB\xBF", 3) == 0;
    VECTOR_PUSH(ctx->arena, &source->lines, line + (has_byte_order_mark ? 3 : 0));
    while ((line = memchr(line, '\n', (size_t)(end - line))))
        VECTOR_PUSH(ctx->arena, &source->lines, ++line);
}

static int compare_with_source(const void *position, const void *item) {
    const IrSource *source = item;
    uint32_t at = *(const uint32_t *)position;
    return at < source->base ? -1 : at - source->base > source->length;
}

static bool find_place(IrContext *ctx, IrSpan span, Place *place) {
    IrSource *source = ctx->sources.count
                           ? bsearch(&span.begin, ctx->sources.items, (size_t)ctx->sources.count,
                                     sizeof(IrSource), compare_with_source)
                           : NULL;
    *place = (Place){source};
    if (!source || source->is_place)
        return source != NULL;
    if (!source->lines.count)
        index_lines(ctx, source);
    const char *at = source->text + (span.begin - source->base), *end = at;
    int low = 0;
    for (int high = source->lines.count; high - low > 1;) {
        int middle = (low + high) / 2;
        *(source->lines.items[middle] <= at ? &low : &high) = middle;
    }
    while (end < source->text + source->length && *end != '\n' && *end != '\r')
        end++;
    *place = (Place){source, source->lines.items[low], at, end, low + 1};
    return true;
}

static bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

static const char *format_place(IrContext *ctx, const Place *place) {
    if (place->source->is_place)
        return place->source->name;
    int column = 1;
    for (const char *byte = place->line_begin; byte < place->at; byte++)
        column += starts_character(*byte);
    return arena_format(ctx->arena, "%s:%d:%d", place->source->name, place->line, column);
}

const char *ir_location(IrContext *ctx, IrSpan span) {
    Place place;
    return find_place(ctx, span, &place) ? format_place(ctx, &place) : NULL;
}

static void append_excerpt(Text *text, const Place *place, IrSpan span) {
    const char *begin = place->line_begin, *end = place->line_end;
    if (end - begin > SHOWN_BYTES && place->at - begin > SHOWN_BYTES / 2)
        begin = place->at - SHOWN_BYTES / 2;
    if (end - begin > SHOWN_BYTES)
        end = begin + SHOWN_BYTES;
    while (begin < place->at && !starts_character(*begin))
        begin++;
    while (end > place->at && end < place->line_end && !starts_character(*end))
        end--;
    bool is_cut = begin > place->line_begin;
    text_append(text, is_cut ? "..." : "");
    /* Control characters in a user's file must not reach the terminal. */
    for (const char *byte = begin; byte < end; byte++)
        text_append_bytes(text, (unsigned char)*byte < ' ' && *byte != '\t' ? "?" : byte, 1);
    text_format(text, "%s\n%s", end < place->line_end ? "..." : "", is_cut ? "   " : "");
    for (const char *byte = begin; byte < place->at; byte++)
        if (starts_character(*byte))
            text_append(text, *byte == '\t' ? "\t" : " ");
    text_append(text, "^");
    for (uint32_t i = 1; span.begin + i < span.end && place->at + i < end; i++)
        if (starts_character(place->at[i]))
            text_append(text, "~");
    text_append(text, "\n");
}

const char *ir_diagnostic(IrContext *ctx, IrSpan span, const char *severity, const char *message) {
    if (!span.begin)
        span = ctx->span;
    Place place;
    if (!find_place(ctx, span, &place))
        return arena_format(ctx->arena, "irc: %s: %s\n", severity, message);
    Text text = {.arena = ctx->arena};
    text_format(&text, "%s: %s: %s\n", format_place(ctx, &place), severity, message);
    if (!place.source->is_place)
        append_excerpt(&text, &place, span);
    else if (*place.source->text)
        text_format(&text, "    %s\n", place.source->text);
    return text_string(&text);
}

void ir_throw(IrContext *ctx, const char *diagnostic) {
    ctx->error = diagnostic;
    if (ctx->landing)
        longjmp(*ctx->landing, 1);
    fputs(diagnostic, stderr);
    ir_assertion_failed("an error has an ir_try to land in", __FILE__, __LINE__);
}

void ir_fail(IrContext *ctx, IrSpan span, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_vformat(ctx->arena, format, arguments);
    va_end(arguments);
    ir_throw(ctx, ir_diagnostic(ctx, span, "error", message));
}

void ir_report(IrContext *ctx, IrSpan span, const char *severity, const char *format, ...) {
    if (!ctx->messages)
        return;
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_vformat(ctx->arena, format, arguments);
    va_end(arguments);
    fputs(ir_diagnostic(ctx, span, severity, message), ctx->messages);
}

void ir_open_scratch(IrContext *ctx) { VECTOR_PUSH(ctx->arena, &ctx->scratches, arena_create()); }

void ir_close_scratch(IrContext *ctx) {
    arena_destroy(ctx->scratches.items[--ctx->scratches.count]);
}

Arena *ir_scratch(const IrContext *ctx) {
    return ctx->scratches.count ? ctx->scratches.items[ctx->scratches.count - 1] : ctx->arena;
}

bool ir_try(IrContext *ctx, void (*action)(IrContext *, void *), void *state) {
    jmp_buf landing, *outer = ctx->landing;
    IrSpan span = ctx->span;
    int open = ctx->scratches.count;
    ctx->landing = &landing;
    if (setjmp(landing) == 0) {
        action(ctx, state);
        ctx->error = NULL; /* An inner failure may have been caught. */
    }
    while (ctx->scratches.count > open)
        ir_close_scratch(ctx);
    ctx->landing = outer;
    ctx->span = span;
    return ctx->error == NULL;
}

void ir_assertion_failed(const char *condition, const char *file, int line) {
    fprintf(stderr, "irc: internal error: %s:%d: expected %s\n", file, line, condition);
    abort();
}
