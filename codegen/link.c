#include "codegen/link.h"

#include <signal.h>
#include <string.h>

#include "codegen/target.h"
#include "support/file.h"
#include "support/process.h"
#include "support/words.h"

/* One run of the tools, in a scratch folder. Once there is an error, further steps do nothing. */
typedef struct {
    Arena *arena;
    const char *folder, *error;
} Linker;

static const char *scratch_path(const Linker *linker, const char *name) {
    return arena_format(linker->arena, "%s/%s", linker->folder, name);
}

/* Runs: program flags... output inputs... libraries... */
static void run_tool(Linker *linker, const char *program, const char *flags, const char *output,
                     Words inputs, const char *libraries) {
    Arena *arena = linker->arena;
    Words groups[] = {{&program, 1, 1},
                      words_split(arena, flags, " "),
                      {&output, 1, 1},
                      inputs,
                      words_split(arena, libraries, " ")};
    Words command = {0};
    for (int i = 0; i < COUNT_OF(groups); i++)
        VECTOR_EACH (const char *, word, groups[i])
            VECTOR_PUSH(arena, &command, *word);
    VECTOR_PUSH(arena, &command, NULL);
    if (!linker->error)
        linker->error = process_require(arena, command.items);
}

static const char *merge_parts(Linker *linker, CodegenOutput objects) {
    Words paths = {0};
    for (int i = 0; i < objects.count && !linker->error; i++) {
        const char *path = scratch_path(linker, arena_format(linker->arena, "part%d.o", i));
        linker->error =
            file_write(linker->arena, (File){path, objects.parts[i].data, objects.parts[i].size});
        VECTOR_PUSH(linker->arena, &paths, path);
    }
    const char *merged = scratch_path(linker, "module.o");
    run_tool(linker, IRC_LLVM_BIN "/ld.lld", "-r -o", merged, paths, NULL);
    return merged;
}

/* Only a C compiler knows where the target's libraries are. */
static const char *c_compiler(IrContext *ctx, const Target *target) {
    if (target_has_host_architecture(ctx, target))
        return "cc";
    return arena_format(ctx->arena, "%.*s-linux-gnu-gcc", (int)strcspn(target->triple, "-"),
                        target->triple);
}

static const char *make_file(IrContext *ctx, Linker *linker, const Target *target,
                             CodegenOutput objects, LinkKind kind) {
    const char *object = merge_parts(linker, objects), *library = scratch_path(linker, "library");
    Words inputs = {&object, 1, 1};
    if (kind == LINK_STATIC)
        run_tool(linker, IRC_LLVM_BIN "/llvm-ar", "rcsD", library, inputs, NULL);
    /* Unloading OpenMP under its idle threads crashes, so a library that uses it stays. */
    if (kind == LINK_SHARED)
        run_tool(linker, c_compiler(ctx, target), "-shared -o", library, inputs,
                 target->threads == 1 ? "-lm" : "-fopenmp -lm -Wl,-z,nodelete");
    return kind == LINK_OBJECT ? object : library;
}

CodegenBytes link_parts(IrContext *ctx, const CodegenOptions *options, CodegenOutput objects,
                        LinkKind kind) {
    if (kind == LINK_OBJECT && objects.count == 1)
        return objects.parts[0];
    /* An interrupt waits until the scratch folder is gone. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    Linker linker = {.arena = arena_create()};
    linker.error = file_make_scratch_folder(linker.arena, &linker.folder);
    File file = {.path =
                     linker.error ? NULL : make_file(ctx, &linker, options->target, objects, kind)};
    const char *error = linker.error ? ir_intern(ctx, linker.error) : file_read(ctx->arena, &file);
    arena_destroy(linker.arena);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (error)
        ir_fail(ctx, IR_NO_SPAN, "%s", error);
    return (CodegenBytes){file.data, file.size};
}
