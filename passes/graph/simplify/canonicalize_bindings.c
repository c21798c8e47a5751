/* Looks through bindings that compute nothing:
 *     t = (a, b); c = t[0]; d = R.match_cast(c, <a's type>); e = R.exp(d)    =>    e = R.exp(a)
 * A tuple that is rebuilt from all the fields of another becomes that other. */
#include "passes/graph/rewriter.h"

#include "ir/types/relation.h"

/* The tuple whose fields, in order, make up `tuple`; or NULL. */
static const IrNode *source_of_fields(GraphRewriter *rewriter, const IrTuple *tuple) {
    const IrNode *source = NULL;
    for (int i = 0; i < tuple->fields.count; i++) {
        const IrField *field = ir_as_field(graph_resolve(rewriter, tuple->fields.items[i]));
        if (!field || field->index != i || (source && field->tuple != source))
            return NULL;
        source = field->tuple;
    }
    return source && source->type == tuple->node.type ? source : NULL;
}

static const IrNode *canonicalize(GraphRewriter *rewriter, const IrBinding *binding) {
    const IrNode *value = binding->value;
    const IrField *field = ir_as_field(value);
    const IrTuple *tuple = field ? ir_as_tuple(graph_resolve(rewriter, field->tuple)) : NULL;
    if (tuple)
        value = tuple->fields.items[field->index];
    else if (ir_as_tuple(value) && source_of_fields(rewriter, ir_as_tuple(value)))
        value = source_of_fields(rewriter, ir_as_tuple(value));
    if (!ir_is_atom(value) || !value->type)
        return NULL;
    return ir_type_fit(rewriter->ctx, value->type, binding->var->node.type) == IR_FIT_ALWAYS ? value
                                                                                             : NULL;
}

static const IrModule *canonicalize_bindings(const PassContext *pass, const IrModule *module) {
    return graph_rewrite(pass, module, (GraphRules){.rule = canonicalize});
}

const PassInfo pass_canonicalize_bindings = {
    .name = "CanonicalizeBindings",
    .summary = "Replaces aliases, fields of known tuples and needless casts with their values.",
    .on_module = canonicalize_bindings,
};
