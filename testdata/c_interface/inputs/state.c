/* Several states at once give what passing the cache by hand gives, whatever calls fail between. */
#include "kept.h"
#include "plain.h"

#include "expect.h"

#include <math.h>
#include <pthread.h>

enum { BATCH = 2, STEPS = 70, PROMPT = 5, THREADS = 3, TABLE = 10 * 8 * 16 };
static float table_data[TABLE];

#define TENSOR(data, code, bits, rank, ...) \
    ((DLTensor){data, {kDLCPU, 0}, rank, {code, bits, 1}, (int64_t[]){__VA_ARGS__}, NULL, 0})

static void expect_close(const DLTensor *actual, const DLTensor *expected) {
    EXPECT(actual->ndim == 4 && memcmp(actual->shape, expected->shape, 4 * sizeof(int64_t)) == 0);
    for (int64_t i = 0; i < BATCH * actual->shape[1] * 4 * 16; i++)
        EXPECT(fabsf(((float *)actual->data)[i] - ((float *)expected->data)[i]) < 1e-4F);
}

static void expect_failures(kept_state *state, const DLTensor *table, int64_t bad_batch) {
    int64_t nines[3 * 40];
    for (int i = 0; i < 3 * 40; i++)
        nines[i] = 9;
    DLTensor result = {0};
    EXPECT(kept_main(state, &TENSOR(nines, kDLInt, 64, 2, BATCH, 40), table, &result));
    EXPECT(strstr(kept_last_error(), "out of bounds"));
    EXPECT(kept_main(state, &TENSOR(nines, kDLInt, 64, 2, bad_batch, 1), table, &result));
}

static void *generate(void *seed) {
    DLTensor table = TENSOR(table_data, kDLFloat, 32, 3, 10, 8, 16);
    float zeros[BATCH * 16] = {0};
    DLTensor cache[] = {TENSOR(zeros, kDLFloat, 32, 4, BATCH, 2, 0, 16),
                        TENSOR(zeros, kDLFloat, 32, 4, BATCH, 2, 0, 16),
                        TENSOR(zeros, kDLFloat, 32, 4, BATCH, 1, 1, 16)};
    kept_state *state;
    EXPECT(kept_state_create(&state) == 0);
    for (int step = 0; step < STEPS; step++) {
        if (step % 16 == 0)
            expect_failures(state, &table, BATCH + 1);
        int64_t ids[BATCH * PROMPT];
        for (int i = 0; i < BATCH * PROMPT; i++)
            ids[i] = (7 * step + 5 * i + *(int *)seed) % 9;
        DLTensor tokens = TENSOR(ids, kDLInt, 64, 2, BATCH, step % 30 ? 1 : PROMPT);
        DLTensor actual = {0}, expected = {0}, next[3] = {0};
        EXPECT(kept_main(state, &tokens, &table, &actual) == 0);
        EXPECT(plain_main(&tokens, &cache[0], &cache[2], &cache[1], &table, &expected, &next[0],
                          &next[1], &next[2]) == 0);
        expect_close(&actual, &expected);
        kept_free(&actual);
        plain_free(&expected);
        for (int i = 0; i < 3 && step; i++)
            plain_free(&cache[i]);
        memcpy(cache, next, sizeof next);
    }
    for (int i = 0; i < 3; i++)
        plain_free(&cache[i]);
    kept_state_free(state);
    return NULL;
}

int main(void) {
    for (int i = 0; i < TABLE; i++)
        table_data[i] = sinf((float)i * 1.7F);
    pthread_t threads[THREADS];
    int seeds[THREADS] = {0, 1, 2};
    for (int i = 0; i < THREADS; i++)
        EXPECT(pthread_create(&threads[i], NULL, generate, &seeds[i]) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    EXPECT(kept_main(NULL, NULL, NULL, NULL) && kept_state_create(NULL));
    kept_state_free(NULL);
    return 0;
}
