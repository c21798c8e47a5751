#include "dense.h"
#include "embedded.h"

#include "expect.h"

#include <pthread.h>

enum { THREADS = 4, CALLS = 200 };

static dense_weights *prepared;

/* Each thread fails in a way of its own, and must read its own message. */
static void *call_both_models(void *argument) {
    int columns = 1000 + (int)(intptr_t)argument;
    char wrong_size[16];
    snprintf(wrong_size, sizeof wrong_size, "%d", columns);
    for (int i = 0; i < CALLS; i++) {
        DLTensor x = MATRIX(counting, 2, 3), first = {0}, second = {0};
        EXPECT(dense_main_run(prepared, &MATRIX(counting, 1, columns), &first) != 0);
        EXPECT(embedded_main(&x, &second) == 0 && holds_product(&second));
        EXPECT(strstr(dense_last_error(), wrong_size));
        EXPECT(dense_main_run(prepared, &x, &first) == 0 && holds_product(&first));
        dense_free(&first);
        embedded_free(&second);
    }
    return NULL;
}

int main(void) {
    EXPECT(dense_main_prepare(&MATRIX(counting, 2, 3), &prepared) == 0);
    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < THREADS; i++)
        EXPECT(pthread_create(&threads[i], NULL, call_both_models, (void *)i) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    dense_free_weights(prepared);
}
