#define _GNU_SOURCE /* dlinfo */
#include "codegen/link.h"

#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/constants_object.h"
#include "codegen/target.h"
#include "support/process.h"
#include "support/words.h"

/* One run of the tools, in a scratch folder. Once there is an error, further steps do nothing. */
typedef struct {
    Arena *arena;
    const char *folder, *error;
    const char *tools; /* What a wheel brings in place of LLVM and a C compiler, or NULL. */
} Linker;

static const char *scratch_path(const Linker *linker, const char *name) {
    return arena_format(linker->arena, "%s/%s", linker->folder, name);
}

static const char *tool_path(const Linker *linker, const char *name) {
    return arena_format(linker->arena, "%s/%s", linker->tools ? linker->tools : IRC_LLVM_BIN, name);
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

static void add_input(Linker *linker, Words *paths, File file) {
    if (!linker->error)
        linker->error = file_write(linker->arena, file);
    VECTOR_PUSH(linker->arena, paths, file.path);
}

static const char *merge_parts(Linker *linker, const CodegenOptions *options,
                               CodegenOutput objects) {
    Words paths = {0};
    for (int i = 0; i < objects.count; i++) {
        const char *path = scratch_path(linker, arena_format(linker->arena, "part%d.o", i));
        add_input(linker, &paths, (File){path, objects.parts[i].data, objects.parts[i].size});
    }
    if (objects.constants.all.count)
        add_input(linker, &paths,
                  constants_object(linker->arena, scratch_path(linker, "constants.o"), options,
                                   &objects.constants));
    const char *merged = scratch_path(linker, "module.o");
    run_tool(linker, tool_path(linker, "ld.lld"), "-r -o", merged, paths, NULL);
    return merged;
}

/* Only a C compiler knows where the target's libraries are. */
static const char *c_compiler(IrContext *ctx, const Target *target) {
    if (target_has_host_architecture(ctx, target))
        return "cc";
    return arena_format(ctx->arena, "%.*s-linux-gnu-gcc", (int)strcspn(target->triple, "-"),
                        target->triple);
}

/* The file that this process has for a library. */
static const char *loaded_path(Linker *linker, const char *name) {
    void *library = dlopen(name, RTLD_LAZY);
    struct link_map *map;
    if (library && dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) == 0)
        return map->l_name;
    linker->error = arena_format(linker->arena, "%s", dlerror());
    return name;
}

/* Unloading OpenMP under its idle threads crashes, so a library that uses it stays. */
static void link_shared(IrContext *ctx, Linker *linker, const Target *target, Words inputs,
                        const char *library) {
    bool has_threads = target->threads != 1;
    if (!linker->tools || !target_has_host_architecture(ctx, target)) {
        run_tool(linker, c_compiler(ctx, target), "-shared -o", library, inputs,
                 has_threads ? "-fopenmp -lm -Wl,-z,nodelete" : "-lm");
        return;
    }
    /* start.o is what a C compiler adds to every library. */
    const char *all[] = {inputs.items[0], tool_path(linker, "start.o"),
                         tool_path(linker, "libgomp.so.1"), loaded_path(linker, "libm.so.6"),
                         loaded_path(linker, "libc.so.6")};
    run_tool(linker, tool_path(linker, "ld.lld"), "-shared --as-needed -o", library,
             (Words){all, COUNT_OF(all)}, has_threads ? "-z nodelete" : NULL);
}

static const char *make_file(IrContext *ctx, Linker *linker, const CodegenOptions *options,
                             CodegenOutput objects, LinkKind kind) {
    const char *object = merge_parts(linker, options, objects),
               *library = scratch_path(linker, "library");
    Words inputs = {&object, 1, 1};
    if (kind == LINK_STATIC)
        run_tool(linker, tool_path(linker, "llvm-ar"), "rcsD", library, inputs, NULL);
    if (kind == LINK_SHARED)
        link_shared(ctx, linker, options->target, inputs, library);
    return kind == LINK_OBJECT ? object : library;
}

File link_parts(IrContext *ctx, const CodegenOptions *options, CodegenOutput objects,
                LinkKind kind) {
    if (kind == LINK_OBJECT && objects.count == 1 && !objects.constants.all.count)
        return (File){.data = objects.parts[0].data, .size = objects.parts[0].size};
    /* An interrupt waits until the scratch folder is gone. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    Linker linker = {.arena = arena_create(), .tools = getenv("IRC_TOOLS")};
    linker.error = file_make_scratch_folder(linker.arena, &linker.folder);
    const char *made = linker.error ? NULL : make_file(ctx, &linker, options, objects, kind);
    File file = {0};
    const char *error =
        linker.error ? ir_intern(ctx, linker.error) : file_open_copy(ctx->arena, made, &file);
    arena_destroy(linker.arena);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (error)
        ir_fail(ctx, IR_NO_SPAN, "%s", error);
    return file;
}
