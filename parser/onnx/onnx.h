/* Reads ONNX files into the IR that the TVMScript parser builds. */
#ifndef IRC_PARSER_ONNX_ONNX_H
#define IRC_PARSER_ONNX_ONNX_H

#include "ir/node.h"
#include "support/tensor_file.h"

typedef struct OnnxModel {
    /* Its function `main` takes the graph's inputs, and then the weights. It is not verified. */
    const IrModule *module;
    NamedTensors weights; /* Under the interned names of those parameters. */
    Words data_files;     /* Of external data, relative to the model's folder. */
    Map operator_counts;  /* From interned names to integers. */
} OnnxModel;

/* Whether a file is meant as an ONNX model: by its ending, or else by its first bytes. */
bool onnx_is_model(Arena *arena, File file);
/* Fails with an error that names the node. Nothing in the result points into `file`. External data
 * is mapped from the folder of `file.path`. */
OnnxModel onnx_read(IrContext *ctx, File file);

/* A line for each operator: its name, first opset, inputs and attributes, with tabs between. */
const char *onnx_list_operators(Arena *arena);

#endif
