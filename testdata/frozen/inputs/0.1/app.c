#include "model.h"

static int finish(DLTensor *y) {
    int is_right = y->ndim == 2 && y->shape[0] == 2 && ((float *)y->data)[3] == 40.5f;
    model_free(y);
    return is_right;
}

int main(void) {
    float elements[] = {1, 2, 3, 4, 5, 6};
    DLTensor x = {elements, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, (int64_t[]){2, 3}}, y = {0};
    model_weights *prepared;
    if (model_main(&x, &x, &y) || !finish(&y) || model_main_prepare(&x, &prepared) ||
        model_main_run(prepared, &x, &y) || !finish(&y))
        return 1;
    model_free_weights(prepared);
    model_free_workspace();
    return model_main(0, &x, &y) == 0 || !*model_last_error();
}
