/* Continues a prompt with a language model's likeliest tokens, and prints their numbers.
 *
 *     python3 export_decoder.py
 *     irc compile decoder.onnx --quantize=int8 --state 'past.*=present.*'
 *     cc -I. generate.c decoder.o -fopenmp -lm -o generate && ./generate 2 6403 1980 253 655 */
#include <stdio.h>
#include <stdlib.h>

#include "decoder.h"

enum { MOST_GIVEN = 4096, MOST_GENERATED = 200 };

static int64_t likeliest(const DLTensor *scores) {
    const float *score = scores->data;
    int64_t best = 0;
    for (int64_t i = 1; i < scores->shape[1]; i++)
        if (score[i] > score[best])
            best = i;
    return best;
}

/* The state remembers what it was given, so each call after the first takes one token. */
static int generate(decoder_state *state, int64_t *tokens, int64_t length, int64_t end) {
    DLTensor scores = {0}; /* The first call allocates it, and the others write to it. */
    int status = 0;
    for (int i = 0; i < MOST_GENERATED; i++) {
        DLTensor fresh = {tokens, {kDLCPU, 0}, 2, {kDLInt, 64, 1}, (int64_t[]){1, length}};
        status = decoder_main(state, &fresh, &scores);
        if (status != 0)
            break;
        tokens[0] = likeliest(&scores);
        length = 1;
        if (tokens[0] == end)
            break;
        printf("%lld\n", (long long)tokens[0]);
    }
    decoder_free(&scores);
    return status;
}

int main(int count, char **words) {
    int64_t tokens[MOST_GIVEN], length = count - 2;
    if (length < 1 || length > MOST_GIVEN) {
        fputs("usage: generate END-TOKEN TOKEN..., with at most 4096 tokens\n", stderr);
        return 2;
    }
    for (int i = 0; i < length; i++)
        tokens[i] = atoi(words[i + 2]);
    decoder_state *state = NULL;
    int failed = decoder_state_create(&state) || generate(state, tokens, length, atoi(words[1]));
    if (failed)
        fprintf(stderr, "error: %s\n", decoder_last_error());
    decoder_state_free(state);
    return failed;
}
