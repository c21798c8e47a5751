#include "dense.h"

#include "expect.h"

#include <sys/wait.h>
#include <unistd.h>

enum { ROWS = 262144, PATIENCE_SECONDS = 60 }; /* So many rows are worth threads. */

static void call(void) {
    static float rows[ROWS][3];
    memcpy(rows[ROWS - 2], counting, sizeof counting);
    DLTensor y = {0};
    EXPECT(dense_main(&MATRIX(rows, ROWS, 3), &MATRIX(counting, 2, 3), &y) == 0);
    EXPECT(holds_product(&MATRIX((float *)y.data + 2 * (size_t)(ROWS - 2), 2, 2)));
    dense_free(&y);
}

int main(void) {
    call();
    if (fork() == 0) {
        alarm(PATIENCE_SECONDS);
        call();
        return 0;
    }
    int status;
    EXPECT(wait(&status) > 0 && status == 0);
}
