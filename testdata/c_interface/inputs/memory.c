#include "dense.h"

#include "expect.h"

void *__real_malloc(size_t size), *__real_calloc(size_t count, size_t size);
int __real_posix_memalign(void **memory, size_t alignment, size_t size);
void __real_free(void *memory);

static long live, until_failure = -1;

static int is_granted(void) { return until_failure-- != 0 && ++live; }
void *__wrap_malloc(size_t size) { return is_granted() ? __real_malloc(size) : NULL; }
void *__wrap_calloc(size_t count, size_t size) {
    return is_granted() ? __real_calloc(count, size) : NULL;
}
int __wrap_posix_memalign(void **memory, size_t alignment, size_t size) {
    return is_granted() ? __real_posix_memalign(memory, alignment, size) : 1;
}
void __wrap_free(void *memory) {
    live -= memory != NULL;
    __real_free(memory);
}

/* Goes through every function of the header, and frees all that it gets. */
static int use_model(void) {
    DLTensor x = MATRIX(counting, 2, 3), first = {0}, second = {0};
    dense_weights *prepared = NULL;
    int status = dense_main(&x, &x, &first) || dense_main_prepare(&x, &prepared) ||
                 dense_main_run(prepared, &x, &second);
    EXPECT(status ? !second.data : holds_product(&first) && holds_product(&second));
    dense_free(&first);
    dense_free(&second);
    dense_free_weights(prepared);
    return status;
}

static void fail_each_allocation(void) {
    for (long granted = 0;; granted++) {
        until_failure = granted;
        int status = use_model();
        if (until_failure >= 0) {
            EXPECT(status == 0 && granted > 4);
            until_failure = -1;
            return;
        }
        EXPECT(status != 0 && strstr(dense_last_error(), "out of memory"));
        EXPECT(use_model() == 0);
        dense_free_workspace();
        EXPECT(live == 0);
    }
}

/* Sizes vary, and some calls fail. */
static void call_many_times(void) {
    enum { CALLS = 100000, MOST_ROWS = 50 };
    static float rows[MOST_ROWS * 3];
    long settled = 0;
    for (int i = 0; i < CALLS; i++) {
        int is_wrong = i % 7 == 0;
        DLTensor x = MATRIX(rows, i % MOST_ROWS, 3 - is_wrong), result = {0};
        EXPECT((dense_main(&x, &MATRIX(counting, 2, 3), &result) != 0) == is_wrong);
        dense_free(&result);
        settled = i == 2 * MOST_ROWS ? live : settled;
    }
    EXPECT(live == settled);
    dense_free_workspace();
    EXPECT(live == 0);
}

int main(void) {
    fail_each_allocation();
    call_many_times();
}
