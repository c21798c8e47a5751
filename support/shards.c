/* Tensors that are saved in several files. Hugging Face writes a folder of safetensors files, and
 * an index whose "weight_map" gives the file of each tensor. */
#include <dirent.h>
#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "support/tensor_file.h"

typedef struct {
    Words files;
    const char *index; /* Its path, or NULL. */
    json_t *places;    /* From each tensor's name to its file's; NULL without an index. */
} Shards;

static void free_json(void *json) { json_decref(json); }

static void add_once(Arena *arena, Words *words, const char *word) {
    VECTOR_EACH (const char *, earlier, *words)
        if (strcmp(*earlier, word) == 0)
            return;
    VECTOR_PUSH(arena, words, word);
}

static const char *read_index(Arena *arena, const char *path, Shards *shards) {
    File file = {.path = path};
    const char *error = file_read(arena, &file);
    if (error)
        return error;
    if (file_is_pointer(file))
        return arena_format(arena, "'%s' " FILE_IS_POINTER, path);
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    size_t start = file_starts_with(file, byte_order_mark) ? strlen(byte_order_mark) : 0;
    json_error_t fault;
    json_t *index =
        json_loadb(file.data + start, file.size - start, JSON_REJECT_DUPLICATES, &fault);
    if (!index)
        return arena_format(arena, "cannot read '%s' as JSON in UTF-8: line %d: %s", path,
                            fault.line, fault.text);
    arena_defer(arena, free_json, index);
    *shards = (Shards){.index = path, .places = json_object_get(index, "weight_map")};
    if (!json_is_object(shards->places))
        return arena_format(arena, "'%s' is no index of shards: it has no \"weight_map\"", path);
    const char *name;
    json_t *place;
    json_object_foreach(shards->places, name, place) {
        const char *shard = json_string_value(place);
        /* A downloaded index must not make irc embed the user's other files. */
        if (!shard || strchr(shard, '/'))
            return arena_format(
                arena, "'%s' must place the tensor '%s' in a file of its own folder", path, name);
        add_once(arena, &shards->files,
                 arena_format(arena, "%.*s%s", (int)(file_base_name(path) - path), path, shard));
    }
    return NULL;
}

/* Hidden files are left out, since macOS leaves a "._" file beside each one that it copies. */
static const char *read_folder(Arena *arena, const char *path, Shards *shards) {
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, alphasort);
    if (count < 0)
        return arena_format(arena, "cannot read '%s': %s", path, strerror(errno));
    Words indexes = {0};
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        Words *kind = words_has_suffix(name, ".safetensors.index.json") ? &indexes
                      : words_has_suffix(name, ".safetensors")          ? &shards->files
                                                                        : NULL;
        if (kind && *name != '.')
            VECTOR_PUSH(
                arena, kind,
                arena_format(arena, "%s%s%s", path, words_has_suffix(path, "/") ? "" : "/", name));
        free(entries[i]);
    }
    free((void *)entries);
    if (indexes.count > 1)
        return arena_format(arena, "the folder has both '%s' and '%s'; name one of them",
                            indexes.items[0], indexes.items[1]);
    if (indexes.count)
        return read_index(arena, indexes.items[0], shards);
    return shards->files.count
               ? NULL
               : arena_format(arena, "the folder '%s' has no .safetensors file", path);
}

/* Finds no files for a path that stands for itself. */
static const char *find_shards(Arena *arena, const char *path, Shards *shards) {
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return read_folder(arena, path, shards);
    return strcmp(file_ending(arena, path), "json") == 0 ? read_index(arena, path, shards) : NULL;
}

/* With an index, a tensor counts only in the file that it names. Without one, each tensor's file is
 * noted in `seen`, so that two copies of a model in one folder are not mixed. */
static const char *read_shard(Arena *arena, const Shards *shards, const char *path, json_t *seen,
                              NamedTensors *tensors) {
    NamedTensors found = {0};
    const char *error = tensor_file_read_whole(arena, path, &found);
    for (int i = 0; !error && i < found.count; i++) {
        const char *name = found.items[i].name;
        if (!name)
            return arena_format(arena, "the shard '%s' does not name its tensor", path);
        const char *place = json_string_value(json_object_get(shards->places, name));
        const char *earlier = json_string_value(json_object_get(seen, name));
        if (shards->index && (!place || strcmp(place, file_base_name(path)) != 0))
            continue;
        if (earlier)
            return arena_format(arena, "both '%s' and '%s' have the tensor '%s'; name one of them",
                                earlier, path, name);
        json_object_set_new(seen, name, json_string_nocheck(path));
        VECTOR_PUSH(arena, tensors, found.items[i]);
    }
    return error;
}

const char *tensor_file_read(Arena *arena, const char *path, NamedTensors *tensors) {
    Shards shards = {0};
    const char *error = find_shards(arena, path, &shards);
    if (!error && !shards.files.count && !shards.index)
        return tensor_file_read_whole(arena, path, tensors);
    json_t *seen = json_object();
    for (int i = 0; !error && i < shards.files.count; i++)
        error = read_shard(arena, &shards, shards.files.items[i], seen, tensors);
    json_decref(seen);
    return error;
}

void tensor_file_parts(Arena *arena, const char *path, Words *parts) {
    Shards shards = {0};
    find_shards(arena, path, &shards);
    if (shards.index || !shards.files.count)
        VECTOR_PUSH(arena, parts, shards.index ? shards.index : path);
    VECTOR_EACH (const char *, file, shards.files)
        VECTOR_PUSH(arena, parts, *file);
}
