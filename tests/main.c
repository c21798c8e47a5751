/* The entry of every unit test. See test.h. */
#include "tests/test.h"

#include <stdlib.h>

#include "support/map.h"

IrContext *ctx;

static void create_context(void) { ctx = ir_context_create(); }
static void destroy_context(void) { ir_context_destroy(ctx); }

int64_t test_random(uint64_t *seed, int64_t low, int64_t high) {
    *seed += 1;
    return low + (int64_t)(hash_combine(*seed, 0) % (uint64_t)(high - low + 1));
}

int test_setting(const char *name, int fallback) {
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : fallback;
}

int main(int count, char **arguments) {
    TCase *tests = tcase_create("all");
    tcase_add_checked_fixture(tests, create_context, destroy_context);
    tcase_set_timeout(tests, 300);
    add_tests(tests);
    Suite *suite = suite_create(count > 0 ? arguments[0] : "irc");
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failures = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failures != 0;
}
