/* Named lists of passes, which can stand wherever a pass can. */
#ifndef IRC_PASSES_PIPELINES_H
#define IRC_PASSES_PIPELINES_H

#include <stdbool.h>

typedef struct {
    const char *name, *summary;
    const char *passes;     /* As `pass_list_parse` reads them. */
    const char *gpu_passes; /* What runs instead for a GPU, if that differs. */
    bool only_required;     /* Keep only the passes that code generation depends on. */
} PassPipeline;

/* Ends with a row that has no name. */
extern const PassPipeline pass_pipelines[];

/* Returns NULL if there is none. */
const PassPipeline *pass_find_pipeline(const char *name);

#endif
