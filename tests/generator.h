/* What the generators of modules share. The macros take any struct that has a `writer`. */
#ifndef IRC_TESTS_GENERATOR_H
#define IRC_TESTS_GENERATOR_H

#include "support/text.h"
#include "tests/generate.h"
#include "tests/test.h"

typedef struct {
    uint64_t seed;
    Text body;
    int indent, name_count;
} Writer;

#define FORMAT(...) arena_format(ctx->arena, __VA_ARGS__)
#define BELOW(g, limit) writer_below(&(g)->writer, limit)
#define PICK(g, ...) \
    ((const char *[]){__VA_ARGS__})[BELOW(g, COUNT_OF(((const char *[]){__VA_ARGS__})))]
#define NEW_NAME(g, stem) writer_new_name(&(g)->writer, stem)
#define LINE(g, text) writer_line(&(g)->writer, text)

static inline int writer_below(Writer *writer, int limit) {
    return (int)test_random(&writer->seed, 0, limit - 1);
}

static inline const char *writer_new_name(Writer *writer, const char *stem) {
    return FORMAT("%s%d", stem, writer->name_count++);
}

static inline void writer_line(Writer *writer, const char *text) {
    text_format(&writer->body, "%*s%s\n", 4 * writer->indent, "", text);
}

#endif
