#include "net.h"

#include "expect.h"

static void call_both(const net_weights *weights) {
    DLTensor x = MATRIX(counting, 2, 3), y = {0}, number = {0}, form = {0};
    EXPECT(net_main_run(weights, &x, &y) == 0 && holds_product(&y));
    net_free(&y);
    EXPECT(net_scaled_run(weights, &x, &y, &number, &form) == 0);
    EXPECT(memcmp(y.data, (float[]){11, 24, 39, 26, 45, 66}, sizeof counting) == 0);
    EXPECT(*(int64_t *)number.data == 7);
    EXPECT(form.shape[0] == 2 && memcmp(form.data, (int64_t[]){4, 5}, 2 * sizeof(int64_t)) == 0);
    net_free(&y);
    net_free(&number);
    net_free(&form);
}

static int is_refused(const char *path, const char *message) {
    net_weights *weights = (net_weights *)counting;
    return net_load_weights(path, &weights) != 0 && !weights && strstr(net_last_error(), message);
}

static void refuse_bad_files(void) {
    EXPECT(is_refused("absent", "cannot read 'absent': No such file"));
    EXPECT(is_refused(".", "cannot read '.': Is a directory"));
    EXPECT(is_refused("good.safetensors", "is not a file of prepared weights"));
    EXPECT(is_refused("empty.weights", "is not a file of prepared weights"));
    EXPECT(is_refused("other.weights", "'other.weights' is from another build"));
    EXPECT(is_refused("short.weights", "'short.weights' is truncated"));
    EXPECT(is_refused("shorter.weights", "is truncated: it has 12 bytes"));
    EXPECT(is_refused("long.weights", "'long.weights' is too long"));
    EXPECT(is_refused(NULL, "the path of the weights is NULL"));
    EXPECT(net_load_weights("net.weights", NULL) != 0);
}

/* Weights that are prepared at run time still serve only their own function. */
static void prepare_one(void) {
    net_weights *weights;
    DLTensor x = MATRIX(counting, 2, 3), y = {0};
    EXPECT(net_main_prepare(&x, &weights) == 0);
    EXPECT(net_scaled_run(weights, &x, &y, &y, &y) != 0);
    EXPECT(strstr(net_last_error(), "not prepared for this function"));
    EXPECT(net_main_run(weights, &x, &y) == 0 && holds_product(&y));
    net_free(&y);
    net_free_weights(weights);
}

int main(int count, char **arguments) {
    (void)arguments;
    net_weights *weights;
    EXPECT(net_load_weights("net.weights", &weights) == 0);
    call_both(weights);
    if (count == 1)
        refuse_bad_files();
    prepare_one();
    call_both(weights);
    net_free_weights(weights);
}
