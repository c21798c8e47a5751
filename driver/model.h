/* Reads a module and its weights from files, and finds the function to run. */
#ifndef IRC_DRIVER_MODEL_H
#define IRC_DRIVER_MODEL_H

#include "ir/node.h"
#include "support/map.h"
#include "support/words.h"

typedef struct {
    const char *path;        /* "-" is standard input. */
    const char *module_name; /* Picks one of several modules in the file. May be NULL. */
    Words weight_files;      /* Each is FILE or NAME=FILE.npy. */
} ModelSource;

typedef struct {
    const IrModule *module;
    const Map *weights; /* From interned names to tensors. NULL if the model came without any. */
    const struct OnnxModel *onnx; /* NULL for TVMScript. */
} Model;

/* Every command reads its module here, from TVMScript or ONNX. The module is verified. */
Model model_read(IrContext *ctx, const ModelSource *source);
/* Writes the module as text; a NULL path is standard output. The weights of an ONNX model go to
 * NAME.safetensors beside a file NAME.ir. */
void model_write(IrContext *ctx, Model model, const char *path);
/* The public function called `wanted`. For NULL, it is main, or else the only public function. */
const IrNode *model_find_entry(IrContext *ctx, const IrModule *module, const char *wanted);

#endif
