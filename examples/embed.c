/* Prints MiniLM's embedding of a sentence, which it takes as token numbers.
 *
 *     python3 export.py minilm && irc compile model.ir --params weights.safetensors
 *     cc -I. embed.c model.o -fopenmp -lm -o embed && ./embed 101 7592 2088 102 */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

enum { MOST_TOKENS = 512 };

int main(int count, char **words) {
    int64_t tokens[MOST_TOKENS], length = count - 1;
    if (length < 1 || length > MOST_TOKENS) {
        fputs("usage: embed TOKEN..., with at most 512 tokens\n", stderr);
        return 2;
    }
    for (int i = 0; i < length; i++)
        tokens[i] = atoi(words[i + 1]);
    DLTensor sentence = {tokens, {kDLCPU, 0}, 2, {kDLInt, 64, 1}, (int64_t[]){1, length}};
    DLTensor embedding = {0}; /* The call allocates it. */
    if (model_main(&sentence, &embedding) != 0) {
        fprintf(stderr, "error: %s\n", model_last_error());
        return 1;
    }
    for (int64_t i = 0; i < embedding.shape[1]; i++)
        printf("%.7g\n", ((const float *)embedding.data)[i]);
    model_free(&embedding);
    return 0;
}
