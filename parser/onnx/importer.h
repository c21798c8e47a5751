/* The state of one import, shared by the files of this folder. Operators need only converter.h. */
#ifndef IRC_PARSER_ONNX_IMPORTER_H
#define IRC_PARSER_ONNX_IMPORTER_H

#include "ir/analysis/elements.h"
#include "parser/formula.h"
#include "parser/onnx/converter.h"
#include "parser/onnx/onnx.pb-c.h"
#include "support/file.h"

enum {
    ONNX_DEPTH_LIMIT = 64,    /* Of subgraphs and calls of functions, one within another. */
    ONNX_NODE_LIMIT = 200000, /* With the nodes of a function counted at each call. */
    ONNX_RANK_LIMIT = 32,
    ONNX_SPARSE_LIMIT = 1 << 30, /* The bytes of all sparse tensors, once they are dense. */
    ONNX_FORMULA_LIMIT = 4096,   /* In bytes, which is the length of a node's span. */
};

/* Declares `item` as each message in a repeated field. */
#define ONNX_EACH(Type, item, message, field) \
    for (const Type *const *item##_at = (const Type *const *)(message)->field, *item; \
         item##_at && item##_at < (const Type *const *)(message)->field + (message)->n_##field && \
         (item = *item##_at, true); \
         item##_at++)

/* What names mean in a graph or in the body of a function. */
typedef struct OnnxNames {
    const struct OnnxNames *outer;  /* The graph that a subgraph stands in. */
    Map values;                     /* By interned name. */
    const Onnx__Function *function; /* The one whose body this is or lies in, or NULL. */
    const Map *attributes;          /* Of the call of that function: names to OnnxAttribute. */
    int depth;
} OnnxNames;

/* An attribute, with the names that a graph in it sees. */
typedef struct {
    const Onnx__Attribute *message;
    const OnnxNames *names;
} OnnxAttribute;

/* A Relax scope that is being filled. What it has learned holds only within it. */
typedef struct OnnxScope {
    struct OnnxScope *outer;
    IrScopeBuilder builder;
    Map learned; /* The integers of tensors, the sizes that formulas are, the results of calls... */
    int facts;   /* The mark of the arithmetic when the scope was opened. */
} OnnxScope;

typedef struct OnnxImporter {
    IrContext *ctx;
    const char *path;
    const Onnx__Model *model;
    IrModuleEditor editor;
    OnnxScope *scope;
    ParserFormulas formulas;
    IrElements elements;
    Map operators, functions; /* By interned name, with the domain before it. */
    Map definitions;          /* Each variable to the call that it is bound to. */
    Map weights;              /* Each parameter that is a weight to its Tensor. */
    Map stored;               /* Each message of a tensor to its value, which calls share. */
    Map files;                /* The location of each file of external data to its File. */
    Map taken_names;          /* The printed names of the parameters and their dimensions. */
    Map data_sizes;           /* The symbolic variables that were read from a tensor. */
    Map narrow;               /* Each stand-in for a narrow tensor to what holds its elements. */
    Map operator_counts;
    bool holds_constants; /* The weights are among the inputs, so initializers are constants. */
    int node_count;
    size_t sparse_bytes;
} OnnxImporter;

/* file.c */

/* Fails for a file that is no whole ONNX model. */
const Onnx__Model *onnx_decode(IrContext *ctx, File file);

/* registry.c */

/* "Add", or "com.microsoft.Gelu"; interned. */
const char *onnx_full_name(IrContext *ctx, const char *domain, const char *name);
void onnx_index_operators(OnnxImporter *importer);
/* The version of a domain within `function`, which may be NULL; 0 if none is imported. */
int onnx_opset(const OnnxImporter *importer, const Onnx__Function *function, const char *domain);
/* A node calls an operator that irc has, or else a function of the model. Each may give NULL. */
const OnnxOperator *onnx_find_operator(const OnnxImporter *importer, const char *name, int opset);
const Onnx__Function *onnx_find_function(const OnnxImporter *importer, const Onnx__Node *node);
/* Fails with a list of all the operators that are neither. */
void onnx_check_operators(OnnxImporter *importer);

/* tensor.c */

/* The dtype for one of ONNX's element types. Fails, speaking of `subject`, if irc has none. */
DType onnx_element_type(IrContext *ctx, int64_t code, const char *subject);
/* These speak of the tensor as `subject` in an error. */
const Tensor *onnx_read_tensor(OnnxImporter *importer, const Onnx__Tensor *message,
                               const char *subject);
const Tensor *onnx_read_sparse_tensor(OnnxImporter *importer, const Onnx__SparseTensor *message,
                                      const char *subject);

/* names.c */

/* A name from the file, made safe and short enough for a message. */
const char *onnx_shown(IrContext *ctx, const char *name);
/* "/layer.0/Add_output_0" becomes "layer_0_Add". */
const char *onnx_identifier(IrContext *ctx, const char *name);
/* The same, with a number after it if it would not otherwise be printed as it is. */
const char *onnx_unique_identifier(OnnxImporter *importer, const char *name);

/* graph.c */

void onnx_define(OnnxImporter *importer, OnnxNames *names, const char *name, const IrNode *value);
/* Imports a graph whose inputs are in `names`, and returns its outputs. */
IrList onnx_import_body(OnnxImporter *importer, OnnxNames *names, const Onnx__Graph *graph);

/* node.c */

/* Matches the inputs, and the attributes in `given`, with the names in the node's row. */
void onnx_bind(OnnxNode *node, IrList inputs, const Map *given);
/* Evaluates the row's formula, or calls its function. */
const IrNode *onnx_convert(OnnxNode *node);

/* emit.c */

/* What the innermost scope that knows of `key` has learned, or NULL. */
const IrNode *onnx_recall(const OnnxNode *node, const IrNode *key);
void onnx_learn(OnnxNode *node, const IrNode *key, const IrNode *value);
/* A symbolic variable that a match_cast is about to bind. */
const IrNode *onnx_new_size(OnnxNode *node);
/* R.match_cast(value, type). */
const IrNode *onnx_emit_cast(OnnxNode *node, const IrNode *value, const IrType *type);

/* values.c */

/* A symbolic variable that holds `extent`, which must not be negative. */
const IrNode *onnx_name_size(OnnxNode *node, const IrNode *extent);

/* narrow.c */

/* The bytes that hold a narrow tensor, as a tensor of uint8. */
Tensor onnx_narrow_bytes(IrContext *ctx, Tensor tensor);
/* The stand-in for a narrow tensor that the file stores, given a value with those bytes. */
const IrNode *onnx_stored_narrow(OnnxImporter *importer, const Tensor *tensor, const IrNode *bytes);
/* Emits a call that moves the elements of narrow tensors. Fails for one that computes with them,
 * and returns NULL for one that has none. */
const IrNode *onnx_emit_narrow(OnnxNode *node, const IrCall *call);
/* An output of a graph as a real value, which a stand-in is not. */
const IrNode *onnx_output_value(OnnxImporter *importer, const char *name, const IrNode *value);

/* broadcast.c */

/* For a call whose operands broadcast along symbolic dimensions that differ, returns one whose
 * operands have the same dimensions. Returns any other call as it is. */
const IrNode *onnx_align_operands(OnnxNode *node, const IrCall *call);

#endif
