/* Line diffs: their hunks, and that applying one gives the second text. */
#include <stdlib.h>
#include <string.h>

#include "support/diff.h"
#include "support/text.h"
#include "support/words.h"
#include "tests/test.h"

START_TEST(hunks_hold_changes_and_context) {
    ck_assert_str_eq(diff_lines(ctx->arena, "a\nb\n", "a\nb\n", false), "");
    ck_assert_str_eq(diff_lines(ctx->arena, "a\nb\nc\nd\ne\nf\ng\nh\ni\n",
                                "A\nb\nc\nd\ne\nf\ng\nh\ni\nj\n", false),
                     "@@ -1,3 +1,3 @@\n-a\n+A\n b\n c\n@@ -8,2 +8,3 @@\n h\n i\n+j\n");
}

static const char *random_lines(uint64_t *seed) {
    Text text = {.arena = ctx->arena};
    for (int64_t i = 0, count = test_random(seed, 0, 30); i < count; i++)
        text_format(&text, "%d\n", (int)(test_random(seed, 0, 3) ? i : test_random(seed, 0, 30)));
    return text_string(&text);
}

static const char *patch(const char *before, const char *hunks) {
    Words lines = words_split(ctx->arena, before, "\n"),
          rows = words_split(ctx->arena, hunks, "\n");
    Text after = {.arena = ctx->arena};
    int next = 0;
    VECTOR_EACH (const char *, row, rows) {
        while (**row == '@' && next < atoi(*row + 4) - 1)
            text_format(&after, "%s\n", lines.items[next++]);
        if (strchr(" -", **row))
            ck_assert_str_eq(*row + 1, lines.items[next++]);
        if (strchr(" +", **row))
            text_format(&after, "%s\n", *row + 1);
    }
    while (next < lines.count)
        text_format(&after, "%s\n", lines.items[next++]);
    return text_string(&after);
}

START_TEST(a_diff_turns_one_text_into_the_other) {
    uint64_t seed = 0;
    for (int i = 0; i < 300; i++) {
        const char *before = random_lines(&seed), *after = random_lines(&seed);
        ck_assert_str_eq(patch(before, diff_lines(ctx->arena, before, after, false)), after);
    }
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, hunks_hold_changes_and_context);
    tcase_add_test(tests, a_diff_turns_one_text_into_the_other);
}
