/* Prints the likeliest ImageNet classes of a 224x224 image in binary PPM, with their logits.
 *
 *     python3 export.py resnet18 && irc compile model.ir --params weights.safetensors
 *     cc -I. classify.c model.o -fopenmp -lm -o classify && ./classify 5 < cat.ppm */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

enum { SIDE = 224, CLASSES = 1000 };

int main(int count, char **words) {
    static uint8_t pixels[SIDE][SIDE][3];
    int heading_length = 0;
    if (count != 2 || scanf("P6 224 224 255%*c%n", &heading_length) != 0 || !heading_length ||
        fread(pixels, sizeof pixels, 1, stdin) != 1) {
        fputs("usage: classify COUNT < IMAGE.ppm, for an image of 224x224\n", stderr);
        return 2;
    }
    float logits[CLASSES];
    DLTensor image = {pixels, {kDLCPU, 0}, 4, {kDLUInt, 8, 1}, (int64_t[]){1, SIDE, SIDE, 3}};
    DLTensor result = {logits, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, (int64_t[]){1, CLASSES}};
    if (model_main(&image, &result) != 0) {
        fprintf(stderr, "error: %s\n", model_last_error());
        return 1;
    }
    for (int place = 0; place < atoi(words[1]) && place < CLASSES; place++) {
        int best = 0;
        for (int label = 0; label < CLASSES; label++)
            best = logits[label] > logits[best] ? label : best;
        printf("%d %.7g\n", best, logits[best]);
        logits[best] = -INFINITY;
    }
    return 0;
}
