#include "passes/rules/outline.h"

#include <string.h>

#include "ir/print.h"
#include "ir/traversal/walk.h"
#include "support/text.h"

enum { MOST_LINES = 40, LONGEST_EXTENT = 24, WIDTH = 100 };

/* What a loop's body holds, outside any further loop. */
typedef struct {
    IrContext *ctx;
    IrVector loops;
    Map written; /* The names of buffers. */
} Level;

static IrWalkStep note_statement(const IrNode *node, void *state) {
    Level *level = state;
    if (ir_as_for(node))
        ir_push(level->ctx, &level->loops, node);
    else if (ir_as_store(node))
        map_add(level->ctx->arena, &level->written, ir_as_store(node)->buffer->name);
    else
        return IR_WALK_ENTER;
    return IR_WALK_SKIP;
}

static Level level_of(IrContext *ctx, const IrNode *body) {
    Level level = {ctx};
    ir_walk(ctx, body, note_statement, &level);
    return level;
}

static const char *show_loop(IrContext *ctx, const IrFor *loop) {
    const char *kind = loop->thread                            ? loop->thread
                       : loop->loop_kind == IR_LOOP_PARALLEL   ? "parallel"
                       : loop->loop_kind == IR_LOOP_VECTORIZED ? "vectorized"
                       : loop->loop_kind == IR_LOOP_UNROLLED   ? "unrolled"
                                                               : "";
    const char *extent =
        ir_as_int(loop->extent)
            ? arena_format(ctx->arena, "%lld", (long long)ir_int_or(loop->extent, 0))
            : ir_show(ctx, loop->extent);
    return arena_format(ctx->arena, "%s%s%s < %s", kind, *kind ? " " : "", loop->var->name,
                        strlen(extent) <= LONGEST_EXTENT ? extent : "...");
}

typedef struct {
    IrContext *ctx;
    Text text;
    int lines;
} Outline;

/* Loops that hold nothing but the next share a line. */
static void add_nest(Outline *outline, const IrFor *loop, int depth) {
    IrContext *ctx = outline->ctx;
    if (++outline->lines > MOST_LINES)
        return;
    Text line = {.arena = ctx->arena};
    text_format(&line, "# %*s%s", 2 * depth, "", show_loop(ctx, loop));
    Level level = level_of(ctx, loop->body);
    while (level.loops.count == 1 && !level.written.count && line.length < WIDTH - 30) {
        loop = ir_as_for(level.loops.items[0]);
        text_format(&line, ", %s", show_loop(ctx, loop));
        level = level_of(ctx, loop->body);
    }
    const char *separator = ": ";
    VECTOR_EACH (MapEntry, entry, level.written) {
        text_format(&line, "%s%s", separator, (const char *)entry->key);
        separator = ", ";
    }
    /* A name may hold a line break, which would end the comment. */
    const char *shown = text_string(&line);
    text_format(&outline->text, "%.*s\n", (int)strcspn(shown, "\r\n"), shown);
    IR_EACH (IrFor, inner, level.loops)
        add_nest(outline, inner, depth + 1);
}

const char *outline_loops(IrContext *ctx, const IrPrimFunc *kernel) {
    Outline outline = {ctx, {.arena = ctx->arena}};
    IrVector nests = level_of(ctx, kernel->body).loops;
    if (nests.count)
        text_format(&outline.text, "# The loops that these steps give, and what each writes:\n");
    IR_EACH (IrFor, loop, nests)
        add_nest(&outline, loop, 1);
    if (outline.lines > MOST_LINES)
        text_format(&outline.text, "#   ...\n");
    return text_string(&outline.text);
}
