/* Prepared weights in a file of their own: a WeightsHeader, and then a pool of constants. The file
 * has no table. The code knows where each weight lies, and so takes only the file that was made
 * with it. */
#ifndef IRC_CODEGEN_WEIGHTS_FILE_H
#define IRC_CODEGEN_WEIGHTS_FILE_H

#include "codegen/codegen.h"
#include "codegen/runtime/interface.h"
#include "support/file.h"

typedef struct {
    const Tensor *tensor;
    size_t offset; /* From the start of the file. */
} StoredWeight;

struct WeightsFile {
    ConstantPool pool;
    Map weights; /* A function's name to a StoredWeight for each of its flattened weights. */
    WeightsHeader header;
};

void weights_file_add(IrContext *ctx, WeightsFile *file, const IrFunction *function,
                      const Tensor *const *tensors);
/* After the last function: fills in the header, which ties the file to this module. */
void weights_file_finish(IrContext *ctx, WeightsFile *file, const IrModule *module,
                         const char *prefix);
/* The file to write, still without a path. */
File weights_file_output(const WeightsFile *file);

#endif
