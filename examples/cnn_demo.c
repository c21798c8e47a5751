/* Runs the compiled cnn.ir, and checks it against the same network written as plain loops.
 *
 *     irc compile cnn.ir && cc cnn_demo.c cnn.o -fopenmp -lm && ./a.out */
#include <math.h>
#include <stdio.h>

#include "cnn.h"

enum { BATCH = 3, SIDE = 16, COLOURS = 3, HIDDEN = 16, FEATURES = 32, CLASSES = 10 };

static float images[BATCH][COLOURS * SIDE * SIDE];
static float filters1[HIDDEN * COLOURS * 9], bias1[HIDDEN];
static float filters2[FEATURES * HIDDEN * 9], bias2[FEATURES];
static float classes[CLASSES * FEATURES];

static DLTensor describe(float *data, int rank, int64_t *shape) {
    return (DLTensor){.data = data,
                      .device = {kDLCPU, 0},
                      .ndim = rank,
                      .dtype = {kDLFloat, 32, 1},
                      .shape = shape};
}

static DLTensor random_tensor(float *data, float scale, int rank, int64_t *shape) {
    static uint32_t state = 1;
    int64_t count = 1;
    for (int axis = 0; axis < rank; axis++)
        count *= shape[axis];
    for (int64_t i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        data[i] = scale * ((float)(state >> 8) * 0x1p-23f - 1);
    }
    return describe(data, rank, shape);
}

/* One output of a padded 3x3 convolution, with its bias and relu. */
static float convolve(const float *image, int channels, int side, const float *filter, float bias,
                      int y, int x) {
    float sum = bias;
    for (int tap = 0; tap < channels * 9; tap++) {
        int row = y + tap % 9 / 3 - 1, column = x + tap % 3 - 1;
        if (row >= 0 && row < side && column >= 0 && column < side)
            sum += filter[tap] * image[(tap / 9 * side + row) * side + column];
    }
    return fmaxf(sum, 0);
}

static void classify_plainly(const float *image, float *scores) {
    enum { HALF = SIDE / 2 };
    float pooled[HIDDEN * HALF * HALF] = {0}, features[FEATURES] = {0}, total = 0;
    for (int i = 0; i < HIDDEN * SIDE * SIDE; i++) {
        int channel = i / (SIDE * SIDE), y = i / SIDE % SIDE, x = i % SIDE;
        float *largest = &pooled[(channel * HALF + y / 2) * HALF + x / 2];
        *largest = fmaxf(*largest, convolve(image, COLOURS, SIDE, &filters1[channel * COLOURS * 9],
                                            bias1[channel], y, x));
    }
    for (int i = 0; i < FEATURES * HALF * HALF; i++) {
        int channel = i / (HALF * HALF), y = i / HALF % HALF, x = i % HALF;
        features[channel] +=
            convolve(pooled, HIDDEN, HALF, &filters2[channel * HIDDEN * 9], bias2[channel], y, x);
    }
    for (int label = 0; label < CLASSES; label++) {
        float logit = 0;
        for (int i = 0; i < FEATURES; i++)
            logit += classes[label * FEATURES + i] * features[i] / (HALF * HALF);
        total += scores[label] = expf(logit);
    }
    for (int label = 0; label < CLASSES; label++)
        scores[label] /= total;
}

/* Returns the number of scores that differ from those of the plain loops. */
static int report(int image, const float *scores) {
    float expected[CLASSES];
    classify_plainly(images[image], expected);
    int best = 0, wrong = 0;
    for (int label = 0; label < CLASSES; label++) {
        best = scores[label] > scores[best] ? label : best;
        wrong += !(fabsf(scores[label] - expected[label]) < 1e-5f);
    }
    printf("image %d: class %d, score %.4f (plain C: %.4f)\n", image, best, scores[best],
           expected[best]);
    return wrong;
}

int main(void) {
    DLTensor weights[] = {
        random_tensor(filters1, 0.5f, 4, (int64_t[]){HIDDEN, COLOURS, 3, 3}),
        random_tensor(bias1, 0.1f, 1, (int64_t[]){HIDDEN}),
        random_tensor(filters2, 0.2f, 4, (int64_t[]){FEATURES, HIDDEN, 3, 3}),
        random_tensor(bias2, 0.1f, 1, (int64_t[]){FEATURES}),
        random_tensor(classes, 0.5f, 2, (int64_t[]){CLASSES, FEATURES}),
    };
    DLTensor input = random_tensor((float *)images, 1, 4, (int64_t[]){BATCH, COLOURS, SIDE, SIDE});
    float scores[BATCH][CLASSES];
    DLTensor output = describe((float *)scores, 2, (int64_t[]){BATCH, CLASSES});

    cnn_weights *prepared;
    if (cnn_main_prepare(&weights[0], &weights[1], &weights[2], &weights[3], &weights[4],
                         &prepared) != 0 ||
        cnn_main_run(prepared, &input, &output) != 0) {
        fprintf(stderr, "error: %s\n", cnn_last_error());
        return 1;
    }
    cnn_free_weights(prepared);

    int wrong = 0;
    for (int image = 0; image < BATCH; image++)
        wrong += report(image, scores[image]);
    printf("%d of %d scores match\n", BATCH * CLASSES - wrong, BATCH * CLASSES);
    return wrong != 0;
}
