/* A patience diff: lines that occur once on each side anchor the two texts, and the stretches
 * between anchors are compared in the same way. A pass that rewrites everything costs no more than
 * one that changes a line. */
#include "support/diff.h"

#include <stdlib.h>
#include <string.h>

#include "support/text.h"
#include "support/vector.h"

enum { BEFORE, AFTER, CONTEXT_LINES = 2, DEPTH_LIMIT = 32 };

typedef struct {
    const char *text;
    int length; /* With the newline. */
    int side, index;
    bool is_kept;
} Line;
typedef VECTOR(Line) Lines;

/* A line number on each side. */
typedef struct {
    int at[2];
} Position;

typedef struct {
    Arena *arena;
    Lines sides[2];
} Diff;

static Lines split_lines(Arena *arena, const char *text, int side) {
    Lines lines = {0};
    for (const char *end; (end = strchr(text, '\n')); text = end + 1)
        VECTOR_PUSH(arena, &lines, (Line){text, (int)(end + 1 - text), side, lines.count, false});
    return lines;
}

static int compare_text(const Line *a, const Line *b) {
    return a->length != b->length ? a->length - b->length
                                  : memcmp(a->text, b->text, (size_t)a->length);
}

static int compare_lines(const void *left, const void *right) {
    const Line *a = left, *b = right;
    int order = compare_text(a, b);
    return order ? order : a->side - b->side;
}

static bool keep_if_equal(Diff *diff, int before, int after) {
    Line *a = &diff->sides[BEFORE].items[before], *b = &diff->sides[AFTER].items[after];
    return a->is_kept = b->is_kept = compare_text(a, b) == 0;
}

/* For each line of the first side from `begin`, the one line that equals it, or -1. */
static int *find_partners(const Diff *diff, Position begin, Position end) {
    Lines sorted = {0};
    for (int side = BEFORE; side <= AFTER; side++)
        for (int i = begin.at[side]; i < end.at[side]; i++)
            VECTOR_PUSH(diff->arena, &sorted, diff->sides[side].items[i]);
    qsort(sorted.items, (size_t)sorted.count, sizeof(Line), compare_lines);
    size_t size = sizeof(int) * (size_t)(end.at[BEFORE] - begin.at[BEFORE]);
    int *partners = memset(arena_allocate(diff->arena, size), -1, size);
    for (int first = 0, next = 0; first < sorted.count; first = next) {
        const Line *group = &sorted.items[first];
        while (next < sorted.count && compare_text(group, &sorted.items[next]) == 0)
            next++;
        if (next - first == 2 && group[0].side != group[1].side)
            partners[group[0].index - begin.at[BEFORE]] = group[1].index;
    }
    return partners;
}

/* Finds the longest run of rising partners. Returns its last index, and links each to the one
 * before it in `previous`; -1 stands for none. */
static int longest_rising_run(Arena *arena, const int *partners, int count, int *previous) {
    int *tails = ARENA_ARRAY(arena, int, count), length = 0;
    for (int i = 0; i < count; i++) {
        if (partners[i] < 0)
            continue;
        int low = 0;
        for (int high = length; low < high;) {
            int middle = (low + high) / 2;
            if (partners[tails[middle]] < partners[i])
                low = middle + 1;
            else
                high = middle;
        }
        previous[i] = low ? tails[low - 1] : -1;
        tails[low] = i;
        length += low == length;
    }
    return length ? tails[length - 1] : -1;
}

static bool has_both_sides(Position begin, Position end) {
    return begin.at[BEFORE] < end.at[BEFORE] && begin.at[AFTER] < end.at[AFTER];
}

static void match(Diff *diff, Position begin, Position end, int depth) {
    while (has_both_sides(begin, end) && keep_if_equal(diff, begin.at[BEFORE], begin.at[AFTER]))
        begin = (Position){{begin.at[BEFORE] + 1, begin.at[AFTER] + 1}};
    while (has_both_sides(begin, end) && keep_if_equal(diff, end.at[BEFORE] - 1, end.at[AFTER] - 1))
        end = (Position){{end.at[BEFORE] - 1, end.at[AFTER] - 1}};
    if (!has_both_sides(begin, end) || depth == DEPTH_LIMIT)
        return;
    int count = end.at[BEFORE] - begin.at[BEFORE];
    int *partners = find_partners(diff, begin, end),
        *previous = ARENA_ARRAY(diff->arena, int, count);
    int last = longest_rising_run(diff->arena, partners, count, previous);
    for (int i = last; i >= 0; i = previous[i]) {
        Position anchor = {{begin.at[BEFORE] + i, partners[i]}};
        match(diff, anchor, end, depth + 1);
        end = anchor;
    }
    if (last >= 0)
        match(diff, begin, end, depth + 1);
}

typedef struct {
    char mark; /* ' ', '-' or '+'. */
    const Line *line;
    Position position;
} Row;
typedef VECTOR(Row) Rows;

/* Ends with a row that holds only the final position. */
static Rows interleave(const Diff *diff) {
    Rows rows = {0};
    const Lines *before = &diff->sides[BEFORE], *after = &diff->sides[AFTER];
    for (int i = 0, j = 0; i < before->count || j < after->count;) {
        Row row = {' ', NULL, {{i, j}}};
        if (i < before->count && !before->items[i].is_kept)
            row.mark = '-';
        else if (!after->items[j].is_kept)
            row.mark = '+';
        row.line = row.mark == '+' ? &after->items[j] : &before->items[i];
        i += row.mark != '+';
        j += row.mark != '-';
        VECTOR_PUSH(diff->arena, &rows, row);
    }
    VECTOR_PUSH(diff->arena, &rows, (Row){' ', NULL, {{before->count, after->count}}});
    return rows;
}

static bool is_shown(Rows rows, int index) {
    for (int i = index - CONTEXT_LINES; i <= index + CONTEXT_LINES; i++)
        if (i >= 0 && i < rows.count && rows.items[i].mark != ' ')
            return rows.items[index].line != NULL;
    return false;
}

static void write_hunk(Text *text, const Row *begin, const Row *end, bool in_colour) {
    text_append(text, in_colour ? "\033[36m@@" : "@@");
    for (int side = BEFORE; side <= AFTER; side++) {
        int first = begin->position.at[side], count = end->position.at[side] - first;
        text_format(text, " %c%d,%d", "-+"[side], first + (count > 0), count);
    }
    text_append(text, in_colour ? " @@\033[0m\n" : " @@\n");
    for (const Row *row = begin; row < end; row++) {
        const char *colour = !in_colour || row->mark == ' ' ? ""
                             : row->mark == '-'             ? "\033[31m"
                                                            : "\033[32m";
        text_format(text, "%s%c%.*s%s\n", colour, row->mark, row->line->length - 1, row->line->text,
                    *colour ? "\033[0m" : "");
    }
}

const char *diff_lines(Arena *arena, const char *before, const char *after, bool in_colour) {
    Arena *scratch = arena_create();
    Diff diff = {scratch,
                 {split_lines(scratch, before, BEFORE), split_lines(scratch, after, AFTER)}};
    match(&diff, (Position){{0, 0}},
          (Position){{diff.sides[BEFORE].count, diff.sides[AFTER].count}}, 0);
    Rows rows = interleave(&diff);
    Text text = {.arena = arena};
    for (int begin = 0, end = 0; begin < rows.count; begin = ++end) {
        while (is_shown(rows, end))
            end++;
        if (end > begin)
            write_hunk(&text, &rows.items[begin], &rows.items[end], in_colour);
    }
    arena_destroy(scratch);
    return text_string(&text);
}
