/* Reading and writing tensor files, and refusing bad ones. */
#include <string.h>

#include "support/tensor_file.h"
#include "support/text.h"
#include "tests/test.h"

static File with_header(const char *magic, size_t magic_size, int length_bytes, const char *header,
                        const char *body, size_t body_size) {
    Text text = {.arena = ctx->arena};
    uint64_t length = strlen(header);
    text_append_bytes(&text, magic, magic_size);
    text_append_bytes(&text, &length, (size_t)length_bytes);
    text_append(&text, header);
    text_append_bytes(&text, body, body_size);
    return (File){NULL, text.data, text.length};
}

static File npy(const char *header, const char *body, size_t size) {
    return with_header("\x93NUMPY\1\0", 8, 2, header, body, size);
}

static File sample_safetensors(NamedTensors *tensors) {
    const DType dtypes[] = {DTYPE_BOOL, DTYPE_BFLOAT16, DTYPE_INT64, DTYPE_FLOAT32};
    const char *names[] = {"flag", "a \"quoted\" name", "größe", "empty"};
    for (int rank = 0; rank < COUNT_OF(dtypes); rank++) {
        Tensor *tensor = tensor_create(ctx->arena, dtypes[rank], rank, (int64_t[]){2, 3, 0});
        memset(tensor->data, 1, tensor_byte_count(tensor));
        VECTOR_PUSH(ctx->arena, tensors, (NamedTensor){names[rank], tensor});
    }
    File file;
    ck_assert_ptr_null(safetensors_encode(ctx->arena, *tensors, &file));
    return file;
}

START_TEST(safetensors_round_trip) {
    NamedTensors written = {0}, read = {0};
    ck_assert_ptr_null(safetensors_decode(ctx->arena, sample_safetensors(&written), &read));
    ck_assert_int_eq(read.count, written.count);
    for (int i = 0; i < read.count; i++) {
        ck_assert_str_eq(read.items[i].name, written.items[i].name);
        ck_assert(tensor_identical(read.items[i].tensor, written.items[i].tensor));
    }
}

START_TEST(bad_safetensors_entries_are_refused) {
    const char *cases[][2] = {
        {"'F32','shape':[3],'data_offsets':[0,8]", "needs 12 bytes, but it has 8"},
        {"'F32','shape':[-2],'data_offsets':[0,8]", "impossible"},
        {"'F32','shape':[0,4611686018427387904,4],'data_offsets':[0,0]", "impossible"},
        {"'F32','shape':['2'],'data_offsets':[0,8]", "impossible"},
        {"'F32','shape':[2],'data_offsets':[-8,0]", "outside"},
        {"'F32','shape':[2],'data_offsets':[4,12]", "outside"},
        {"'F32','shape':2,'data_offsets':[0,8]", "needs a dtype, a shape"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char *header = arena_format(ctx->arena, "{'x':{'dtype':%s}}", cases[i][0]);
        for (char *quote; (quote = strchr(header, '\''));)
            *quote = '"';
        const char *error = safetensors_decode(
            ctx->arena, with_header("", 0, 8, header, "12345678", 8), &(NamedTensors){0});
        ck_assert_msg(error && strstr(error, cases[i][1]), "%s: %s", header, error);
    }
}

START_TEST(npy_orders_are_undone) {
    const Tensor *tensor;
    File file = npy("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n",
                    "\0\1\0\4\0\2\0\5\0\3\1\6", 12);
    ck_assert_ptr_null(npy_decode(ctx->arena, file, &tensor));
    ck_assert_mem_eq(tensor->data, ((int16_t[]){1, 2, 3, 4, 5, 262}), 12);

    ck_assert_ptr_null(
        npy_decode(ctx->arena, npy("{'descr': '|b1', 'shape': ()}", "\7", 1), &tensor));
    ck_assert(tensor->rank == 0 && *(char *)tensor->data == 1);
    ck_assert_ptr_null(
        npy_decode(ctx->arena, npy("{'descr': '|O', 'shape': ()}", "\7", 1), &tensor));
    ck_assert_ptr_nonnull(tensor_file_fault(tensor));
}

static const char *decode(int format, File file) {
    const Tensor *tensor;
    return format ? npy_decode(ctx->arena, file, &tensor)
                  : safetensors_decode(ctx->arena, file, &(NamedTensors){0});
}

START_TEST(damaged_files_never_crash) {
    File files[] = {sample_safetensors(&(NamedTensors){0}),
                    npy("{'descr': '<f4', 'fortran_order': True, 'shape': (1, 2)}", "12345678", 8)};
    uint64_t seed = 0;
    for (int format = 0; format < COUNT_OF(files); format++) {
        File file = files[format];
        for (size_t size = 0; size < file.size; size++) {
            ck_assert_ptr_nonnull(decode(format, (File){NULL, file.data, size}));
            char *damaged = arena_copy(ctx->arena, file.data, file.size);
            damaged[size] = (char)test_random(&seed, 0, 255);
            decode(format, (File){NULL, damaged, file.size});
        }
    }
    ck_assert_ptr_nonnull(
        npz_decode(ctx->arena, (File){NULL, "PK\3\4 and no more", 16}, &(NamedTensors){0}));
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, safetensors_round_trip);
    tcase_add_test(tests, bad_safetensors_entries_are_refused);
    tcase_add_test(tests, npy_orders_are_undone);
    tcase_add_test(tests, damaged_files_never_crash);
}
