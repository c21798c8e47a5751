#include "support/words.h"

#include <ctype.h>
#include <string.h>

#include "support/text.h"

Words words_split(Arena *arena, const char *list, const char *separators) {
    Words words = {0};
    while (list && *(list += strspn(list, separators))) {
        size_t length = strcspn(list, separators);
        VECTOR_PUSH(arena, &words, arena_string(arena, list, length));
        list += length;
    }
    return words;
}

bool words_contain(const char *list, const char *word) {
    while (list && *(list += strspn(list, " "))) {
        size_t length = strcspn(list, " ");
        if (strncmp(list, word, length) == 0 && !word[length])
            return true;
        list += length;
    }
    return false;
}

const char *words_closer(Arena *arena, const char *word, const char *best, const char *list) {
    Words candidates = words_split(arena, list, " ");
    VECTOR_EACH (const char *, candidate, candidates)
        best = text_closer(word, best, *candidate);
    return best;
}

const char *words_suggestion(Arena *arena, const char *closest) {
    return closest ? arena_format(arena, "; did you mean '%s'?", closest) : "";
}

bool words_has_prefix(const char *word, const char *prefix) {
    return word && strncmp(word, prefix, strlen(prefix)) == 0;
}

bool words_has_suffix(const char *word, const char *suffix) {
    size_t length = strlen(word), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(word + length - suffix_length, suffix) == 0;
}

const char *words_shell_quote(Arena *arena, const char *word) {
    bool is_plain = *word;
    Text quoted = {.arena = arena};
    for (const char *at = word; *at; at++) {
        is_plain &= isalnum((unsigned char)*at) || strchr("_-+=/.,:@%", *at);
        if (*at == '\'')
            text_append(&quoted, "'\\''");
        else
            text_append_bytes(&quoted, at, 1);
    }
    return is_plain ? word : arena_format(arena, "'%s'", text_string(&quoted));
}
