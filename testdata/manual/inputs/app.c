/* Calls model.ir, with or without embedded weights. The call is refused for its NULL argument. */
#include <string.h>

#include "model.h"

int main(void) {
    int (*call)(void *, void *, void *) = (int (*)(void *, void *, void *))model_main;
    return call(0, 0, 0) == 0 || !strstr(model_last_error(), "'x' is NULL");
}
