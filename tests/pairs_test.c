/* Products whose tiles take their terms in pairs, against float64. The target is told that it has
 * spare adders, so these run on any CPU. */
#include <math.h>
#include <string.h>

#include "codegen/target.h"
#include "ir/print.h"
#include "tests/parse.h"
#include "tests/run.h"

typedef struct {
    int rows, depth, columns, threads;
    bool is_symbolic;
} Shape;

/* Depths of each remainder, edges of rows and columns, K-blocks, and bands for any thread count. */
static const Shape shapes[] = {
    {50, 192, 200, 1},       {13, 250, 144, 2},      {301, 149, 333, 0},       {25, 5000, 100, 0},
    {31, 200, 192, 3, true}, {1, 300, 150, 0, true}, {290, 196, 210, 0, true},
};

typedef struct {
    Shape shape;
    const IrModule *module, *lowered;
    Target target;
    const Tensor *inputs[2];
    float *x, *w;
    uint64_t seed;
} Product;

static Product compile(Shape shape) {
    const char *rows = shape.is_symbolic ? "\"n\"" : arena_format(ctx->arena, "%d", shape.rows);
    Product product = {
        shape,
        test_parse(arena_format(ctx->arena,
                                "@R.function\ndef main(x: R.Tensor((%s, %d), \"float32\"), "
                                "w: R.Tensor((%d, %d), \"float32\")):\n"
                                "    R.func_attr({\"num_input\": 1})\n    return R.matmul(x, w)\n",
                                rows, shape.depth, shape.depth, shape.columns)),
        .target = target_parse(ctx, "llvm"), .seed = 1};
    product.target.has_spare_adders = true;
    product.target.threads = shape.threads;
    product.lowered = test_apply_passes_for(&product.target, product.module, "default");
    ck_assert(strstr(ir_print_module(ctx, product.lowered), "row_units"));
    const int64_t extents[] = {shape.rows, shape.depth, shape.columns};
    for (int i = 0; i < 2; i++)
        product.inputs[i] = tensor_create(ctx->arena, DTYPE_FLOAT32, 2, extents + i);
    product.x = product.inputs[0]->data;
    product.w = product.inputs[1]->data;
    return product;
}

static float uniform(Product *product) {
    return (float)test_random(&product->seed, -(1 << 23), 1 << 23) / (1 << 23);
}

static float power(Product *product, int most) {
    return ldexpf(1.3f, (int)test_random(&product->seed, -most, most));
}

/* The inputs are positive, as after a ReLU. */
static void fill(Product *product) {
    Shape shape = product->shape;
    for (int i = 0; i < shape.rows * shape.depth; i++)
        product->x[i] = fabsf(uniform(product));
    for (int i = 0; i < shape.depth * shape.columns; i++)
        product->w[i] = uniform(product);
}

static void scale(float *first, int count, int stride, float factor) {
    for (int64_t i = 0; i < count; i++)
        first[i * stride] *= factor;
}

/* Each error must be small beside the root of the sum of the squares of the result's own terms. */
static void check(const Product *product, const char *data, double tolerance) {
    Shape shape = product->shape;
    CodegenOptions options = {.target = &product->target, .prefix = "pairs"};
    const float *results =
        test_run_compiled(product->module, product->lowered, &options, product->inputs)
            .items[0]
            ->data;
    for (int i = 0; i < shape.rows * shape.columns; i++) {
        double sum = 0, squares = 0;
        for (int k = 0; k < shape.depth; k++) {
            double term = (double)product->x[i / shape.columns * shape.depth + k] *
                          product->w[k * shape.columns + i % shape.columns];
            sum += term;
            squares += term * term;
        }
        bool is_right = isnan(sum)   ? isnan(results[i])
                        : isinf(sum) ? results[i] == sum
                        : squares    ? fabs(results[i] - sum) <= tolerance * sqrt(squares)
                                     : results[i] == 0 && !signbit(results[i]);
        if (!is_right)
            ck_abort_msg("%s: element %d is %g, and not %g", data, i, results[i], sum);
    }
}

static void check_scales(Product *product) {
    Shape shape = product->shape;
    fill(product);
    for (int64_t i = 0; i < shape.rows; i++)
        scale(product->x + i * shape.depth, shape.depth, 1, power(product, 40));
    for (int j = 0; j < shape.columns; j++)
        scale(product->w + j, shape.depth, shape.columns, power(product, 25));
    for (int64_t k = 0; k < shape.depth; k++) {
        float unit = power(product, 20);
        scale(product->x + k, shape.rows, shape.depth, unit);
        scale(product->w + k * shape.columns, shape.columns, 1, 1 / unit);
    }
    check(product, "rows, columns and terms of any size", 1e-5);
}

static void check_zeros_and_infinities(Product *product) {
    Shape shape = product->shape;
    fill(product);
    scale(product->w + 5, shape.depth, shape.columns, 0);
    scale(product->w + 7L * shape.columns, shape.columns, 1, 0);
    product->x[7] = 1e30f;
    scale(product->x + (int64_t)(shape.rows / 2) * shape.depth, shape.depth, 1, 0);
    check(product, "zeros", 1e-5);
    product->x[(shape.rows - 1) * shape.depth + 1] = INFINITY;
    product->x[(shape.rows - 1) * shape.depth + 1 + (shape.depth + 2) / 3] = INFINITY;
    product->x[shape.rows / 3 * shape.depth + shape.depth - 1] = NAN;
    check(product, "infinite inputs", 1e-5);
    product->w[shape.columns + 9] = -INFINITY;
    check(product, "an infinite weight", 1e-5);
}

/* As a bank of filters on a spectrum: a loud input must not spoil the results that ignore it. */
static void check_band(Product *product) {
    Shape shape = product->shape;
    for (int i = 0; i < shape.rows * shape.depth; i++)
        product->x[i] = power(product, 30);
    for (int i = 0; i < shape.depth * shape.columns; i++)
        product->w[i] = (i / shape.columns + i % shape.columns) % 50 < 2 ? uniform(product) : 0;
    check(product, "banded weights", 2e-6);
}

/* Features that dwarf the others, and that one column gives no weight. */
static void check_masked_features(Product *product, int count) {
    Shape shape = product->shape;
    fill(product);
    for (int64_t k = 0; k < count; k++) {
        for (int64_t i = 0; i < shape.rows; i++)
            product->x[i * shape.depth + 9 * k] += 1e6f;
        product->w[9 * k * shape.columns + 3] = 0;
    }
    check(product, "masked features", 1e-5);
}

static void check_outliers(Product *product) {
    Shape shape = product->shape;
    fill(product);
    product->w[7 * shape.columns + 3] = 1e4f;
    scale(product->x + 7, shape.rows, shape.depth, 0);
    check(product, "a large weight whose input is zero", 1e-5);
    fill(product);
    for (int i = 0; i < shape.rows * shape.depth; i++)
        product->x[i] = (float)(i % shape.depth == i / shape.depth % shape.depth);
    check(product, "one-hot rows", 0);
}

START_TEST(pairs_are_accurate) {
    Product product = compile(shapes[_i]);
    check_scales(&product);
    check_zeros_and_infinities(&product);
    check_band(&product);
    check_masked_features(&product, 2);
    check_masked_features(&product, 5);
    check_outliers(&product);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, pairs_are_accurate, 0, COUNT_OF(shapes));
}
