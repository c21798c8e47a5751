#include "dense.h"

#include "expect.h"

static void allocate_results_either_way(void) {
    float elements[4];
    DLTensor x = MATRIX(counting, 2, 3), mine = MATRIX(elements, 2, 2), theirs = {0};
    EXPECT(dense_main(&x, &x, &mine) == 0 && mine.data == elements && holds_product(&mine));
    EXPECT(dense_main(&x, &x, &theirs) == 0 && holds_product(&theirs));
    EXPECT(theirs.dtype.code == kDLFloat && theirs.device.device_type == kDLCPU);
    dense_free(&theirs);
}

static void take_any_compact_tensor(void) {
    float padded[7] = {0, 1, 2, 3, 4, 5, 6};
    DLTensor weight = MATRIX(counting, 2, 3), x = MATRIX(padded, 2, 3), result = {0};
    x.byte_offset = sizeof(float);
    x.strides = (int64_t[]){3, 1};
    EXPECT(dense_main(&x, &weight, &result) == 0 && holds_product(&result));
    dense_free(&result);

    DLTensor row = MATRIX(counting, 1, 3), row_result = {0};
    row.strides = (int64_t[]){99, 1}; /* The stride of an extent of 1 means nothing. */
    EXPECT(dense_main(&row, &weight, &row_result) == 0 && ((float *)row_result.data)[1] == 32);
    dense_free(&row_result);

    DLTensor empty = MATRIX(NULL, 0, 3), empty_result = {0};
    EXPECT(dense_main(&empty, &weight, &empty_result) == 0 && empty_result.shape[0] == 0);
    dense_free(&empty_result);
}

static int is_refused(const DLTensor *x, DLTensor *result, const char *culprit) {
    DLTensor weight = MATRIX(counting, 2, 3);
    return dense_main(x, &weight, result) != 0 && strstr(dense_last_error(), culprit);
}

static void refuse_bad_arguments(void) {
    DLTensor good = MATRIX(counting, 2, 3), result = {0};
    DLTensor bad[] = {MATRIX(counting, 3, 2),
                      MATRIX(counting, -1, 3),
                      MATRIX(NULL, 2, 3),
                      good,
                      good,
                      good,
                      good};
    bad[3].ndim = 1;
    bad[4].dtype.code = kDLInt;
    bad[5].strides = (int64_t[]){1, 2};
    bad[6].device.device_type = (DLDeviceType)2;
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        EXPECT(is_refused(&bad[i], &result, "x") && !result.data);
    EXPECT(is_refused(NULL, &result, "x"));
    EXPECT(is_refused(&good, NULL, "out0"));

    float elements[3] = {0};
    EXPECT(is_refused(&good, &MATRIX(elements, 1, 2), "out0") && elements[0] == 0 &&
           elements[2] == 0);
}

static void prepare_once(void) {
    dense_weights *prepared = NULL;
    EXPECT(dense_main_prepare(&MATRIX(counting, 3, 2), &prepared) != 0 && !prepared);
    EXPECT(strstr(dense_last_error(), "weight"));
    EXPECT(dense_main_prepare(&MATRIX(counting, 2, 3), &prepared) == 0);
    for (int i = 0; i < 3; i++) {
        DLTensor result = {0};
        EXPECT(dense_main_run(prepared, &MATRIX(counting, 2, 3), &result) == 0 &&
               holds_product(&result));
        dense_free(&result);
        dense_free_workspace();
    }
    dense_free_weights(prepared);
}

int main(void) {
    allocate_results_either_way();
    take_any_compact_tensor();
    refuse_bad_arguments();
    prepare_once();
}
