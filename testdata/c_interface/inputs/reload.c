#include "dense.h"

#include "expect.h"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    for (long i = 0; i <= sysconf(_SC_THREAD_KEYS_MAX); i++) {
        void *library = dlopen("./dense.so", RTLD_NOW);
        EXPECT(library);
        __typeof__(dense_main) *call = dlsym(library, "dense_main");
        __typeof__(dense_last_error) *last_error = dlsym(library, "dense_last_error");
        EXPECT(call(&MATRIX(counting, 1, 5), &MATRIX(counting, 2, 3), &(DLTensor){0}) != 0);
        EXPECT(strstr(last_error(), "argument 'x'"));
        dlclose(library);
    }
    if (fork() == 0)
        return 0;
    int status;
    EXPECT(wait(&status) > 0 && status == 0);
}
