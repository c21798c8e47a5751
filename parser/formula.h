/* Evaluates short pieces of TVMScript that are part of irc, such as the meaning of an ONNX
 * operator: "t = R.exp(x); t / (1 + t)". */
#ifndef IRC_PARSER_FORMULA_H
#define IRC_PARSER_FORMULA_H

#include "ir/graph.h"

typedef struct ParserFormulas {
    IrContext *ctx;
    /* Binds a call or a field, and returns the atom that stands for it. */
    const IrNode *(*emit)(void *state, const IrNode *value);
    void *state;
    void *tables; /* What the translator has looked up so far; NULL at first. */
} ParserFormulas;

/* Runs assignments and expressions, and returns the value of the last one. Errors point into
 * `place`, which must be as long as the text.
 *
 * `names` maps interned names to values, and receives the assignments. Values are Relax atoms or
 * plain values, as for op_apply. A string that names an operator can be called. */
const IrNode *parser_evaluate(ParserFormulas *formulas, IrScopeBuilder *builder, Map *names,
                              const char *text, IrSpan place);

#endif
