#include "support/text.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* Makes room for `size` more bytes and a terminator. */
static void reserve(Text *text, size_t size) {
    if (text->length + size < text->capacity)
        return;
    text->capacity = 2 * (text->length + size) + 32;
    char *larger = arena_allocate(text->arena, text->capacity);
    text->data = text->length ? memcpy(larger, text->data, text->length) : larger;
}

void text_append_bytes(Text *text, const void *data, size_t size) {
    reserve(text, size);
    if (size)
        memcpy(text->data + text->length, data, size);
    text->length += size;
    text->data[text->length] = '\0';
}

void text_append(Text *text, const char *string) {
    text_append_bytes(text, string, strlen(string));
}

void text_format(Text *text, const char *format, ...) {
    for (size_t size = 0;;) {
        reserve(text, size);
        va_list arguments;
        va_start(arguments, format);
        size_t room = text->capacity - text->length;
        size = (size_t)vsnprintf(text->data + text->length, room, format, arguments);
        va_end(arguments);
        if (size < room) {
            text->length += size;
            return;
        }
    }
}

const char *text_string(const Text *text) {
    if (!text->data)
        return "";
    text->data[text->length] = '\0';
    return text->data;
}

enum { LONGEST_WORD = 64, FAR = 1000 };

static int smaller(int a, int b) { return a < b ? a : b; }

/* Edits cost 2, and a change of case 1. Swapping two neighbours is one edit. */
static int edit_distance(const char *a, const char *b) {
    size_t rows = strlen(a), columns = strlen(b);
    if (rows > LONGEST_WORD || columns > LONGEST_WORD)
        return FAR;
    int cost[LONGEST_WORD + 1][LONGEST_WORD + 1];
    for (size_t i = 0; i <= rows; i++)
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = 2 * (int)(i + j);
                continue;
            }
            unsigned char left = (unsigned char)a[i - 1], right = (unsigned char)b[j - 1];
            int change = (left != right) + (tolower(left) != tolower(right));
            int best =
                smaller(cost[i - 1][j - 1] + change, 2 + smaller(cost[i - 1][j], cost[i][j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = smaller(best, cost[i - 2][j - 2] + 2);
            cost[i][j] = best;
        }
    return cost[rows][columns];
}

const char *text_closer(const char *word, const char *best, const char *candidate) {
    int distance = edit_distance(word, candidate);
    int length = (int)strlen(word);
    bool is_close = distance <= 2 * ((length + 2) / 3) && distance < 2 * length;
    return is_close && (!best || distance < edit_distance(word, best)) ? candidate : best;
}
