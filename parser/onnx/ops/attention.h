/* The steps that all the attention operators share. They work on the node's `q`, `k` and `v`, once
 * those have the axes (batch, head, position, feature), and on its `scale`. */
#ifndef IRC_PARSER_ONNX_OPS_ATTENTION_H
#define IRC_PARSER_ONNX_OPS_ATTENTION_H

#include "parser/onnx/converter.h"

enum { BATCH, HEAD, POSITION, FEATURE };
/* The points at which an operator can also give the scores. */
enum { NO_SCORES = -1, PRODUCTS, CAPPED, MASKED, WEIGHTS };

#define SWAP(tensor) "R.permute_dims(" tensor ", [0, 2, 1, 3])"
#define MINUS_INFINITY(like) "R.const(-float('inf'), " like ".dtype)"

#define ROTARY "interleaved = 0, num_heads = 0, rotary_embedding_dim = 0"

static inline int rank_of(OnnxNode *node, const char *name) { return onnx_shape(node, name).count; }

static inline void require_rank(OnnxNode *node, const char *name, int rank) {
    if (rank_of(node, name) != rank)
        onnx_fail(node, "'%s' must have rank %d", name, rank);
}

static inline const IrNode *extent_of(OnnxNode *node, const char *name, int axis) {
    return onnx_shape(node, name).items[axis];
}

typedef struct {
    const IrNode *visible, *bias; /* Bools and floats that broadcast to the scores, or NULL. */
    const char *causal;           /* As R.nn.attention has it, or NULL. */
    const IrNode *sink;           /* A further score for each head, which weighs no value. */
    double cap;
    int scores;
    bool is_double; /* Whether the softmax must be in float64. */
} Attention;

int64_t attention_head_count(OnnxNode *node, const char *name);
/* Takes the heads out of the last of three axes. A tensor of rank 4 has them already. */
void attention_split_heads(OnnxNode *node, const char *name, const char *heads);
const IrNode *attention_joined_heads(OnnxNode *node, const IrNode *tensor);
void attention_hide_unless(OnnxNode *node, Attention *attention, const IrNode *visible);
void attention_add_bias(OnnxNode *node, Attention *attention, const IrNode *bias);
/* Sets `keys`, the position of each key, and `behind`, how far each lies before each query. The
 * first query is at `start`: a size, or a vector with one for each sequence. */
void attention_place_queries(OnnxNode *node, const IrNode *start);
/* Hides the keys after each query. */
void attention_make_causal(OnnxNode *node, Attention *attention, const IrNode *start);
/* Returns the mixed values, and sets `scores`. */
const IrNode *attention_mix(OnnxNode *node, Attention attention);
bool attention_has_past(OnnxNode *node);
/* Puts any past before the keys and the values, and returns its length. */
const IrNode *attention_prepend_past(OnnxNode *node);
/* Turns pairs of the first features of each head. The tables are (batch, position, pair). */
const IrNode *attention_rotated(OnnxNode *node, const IrNode *x, const IrNode *cosines,
                                const IrNode *sines, const IrNode *pairs, bool interleaves);
void attention_look_up_angles(OnnxNode *node, const IrNode *positions);
const IrNode *attention_rotate_input(OnnxNode *node);
/* A mask or a bias that ends before the keys do hides the rest. */
const IrNode *attention_for_all_keys(OnnxNode *node, const IrNode *mask);
void attention_limit_window(OnnxNode *node, Attention *attention, const char *name,
                            const char *formula);

#endif
