/* The stand-in's graphs. Each is a chain, so it is only a list of work, which a launch copies to a
 * stream. */
#include "codegen/simulator/driver.h"

#include <stdlib.h>
#include <string.h>

enum { CAPTURE_IS_ACTIVE = 1, CAPTURE_MODE_RELAXED = 2 };

Result graph_create(Driver *driver, Graph **graph, unsigned flags) {
    if (flags)
        return driver_refuse(driver, RESULT_INVALID_VALUE, "the flags must be 0");
    *graph = driver_create(driver, OBJECT_GRAPH, sizeof **graph, context_current(driver));
    return RESULT_SUCCESS;
}

static Work *keep(Driver *driver, Work *work) {
    Work *kept = arena_copy(driver->arena, work, work->bytes);
    free(work);
    return kept;
}

void graph_append(Driver *driver, Graph *graph, Work *work) {
    work = keep(driver, work);
    VECTOR_PUSH(driver->arena, &graph->nodes, work);
}

/* A node's handle is its work as it was first given. */
Result graph_add_kernel(Driver *driver, Work **node, Graph *graph, Work *const *dependencies,
                        size_t count, const KernelNode *kernel) {
    DRIVER_TRY(driver_check(driver, graph, OBJECT_GRAPH, context_current(driver)));
    int earlier = graph->nodes.count;
    if (count != (earlier > 0) || (count && *dependencies != graph->nodes.items[earlier - 1]))
        return driver_refuse(driver, RESULT_INVALID_VALUE, "a node must follow the one before");
    Work *work;
    DRIVER_TRY(module_prepare_launch(driver, kernel, &work));
    graph_append(driver, graph, work);
    *node = graph->nodes.items[earlier];
    return RESULT_SUCCESS;
}

Result graph_instantiate(Driver *driver, Graph **ready, Graph *graph, uint64_t flags) {
    DRIVER_TRY(driver_check(driver, graph, OBJECT_GRAPH, context_current(driver)));
    DRIVER_TRY(graph_create(driver, ready, flags != 0));
    (*ready)->object.kind = OBJECT_READY_GRAPH;
    (*ready)->origin = graph;
    VECTOR_EACH (Work *, node, graph->nodes)
        VECTOR_PUSH(driver->arena, &(*ready)->nodes, *node);
    return RESULT_SUCCESS;
}

Result graph_change_kernel(Driver *driver, Graph *ready, const Work *node,
                           const KernelNode *kernel) {
    DRIVER_TRY(driver_check(driver, ready, OBJECT_READY_GRAPH, context_current(driver)));
    DRIVER_TRY(driver_check(driver, ready->origin, OBJECT_GRAPH, NULL));
    for (int i = 0; i < ready->nodes.count; i++) {
        if (ready->origin->nodes.items[i] != node)
            continue;
        Work *work;
        DRIVER_TRY(module_prepare_launch(driver, kernel, &work));
        ready->nodes.items[i] = keep(driver, work);
        return RESULT_SUCCESS;
    }
    return driver_refuse(driver, RESULT_INVALID_VALUE, "the graph has no such node");
}

Result graph_launch(Driver *driver, Graph *ready, Stream *stream) {
    DRIVER_TRY(driver_check(driver, ready, OBJECT_READY_GRAPH, context_current(driver)));
    VECTOR_EACH (Work *, node, ready->nodes) {
        Work *work = malloc((*node)->bytes);
        DRIVER_TRY(stream_add(driver, stream, work ? memcpy(work, *node, (*node)->bytes) : NULL));
    }
    return RESULT_SUCCESS;
}

static Result destroy(Driver *driver, Graph *graph, ObjectKind kind) {
    DRIVER_TRY(driver_check(driver, graph, kind, NULL));
    driver_destroy(driver, &graph->object);
    return RESULT_SUCCESS;
}

Result graph_destroy(Driver *driver, Graph *graph) { return destroy(driver, graph, OBJECT_GRAPH); }

Result graph_destroy_ready(Driver *driver, Graph *ready) {
    return destroy(driver, ready, OBJECT_READY_GRAPH);
}

/* ---- Capture ---- */

Result capture_begin(Driver *driver, Stream *stream, int mode) {
    (void)mode;
    DRIVER_TRY(driver_check(driver, stream, OBJECT_STREAM, context_current(driver)));
    DRIVER_TRY(capture_forbid(driver, NULL, "starting another"));
    DRIVER_TRY(graph_create(driver, &stream->capture, 0));
    stream->capture->id = ++driver->last_id;
    driver->capturing = stream;
    return RESULT_SUCCESS;
}

Result capture_end(Driver *driver, Stream *stream, Graph **graph) {
    if (!stream || stream != driver->capturing)
        return driver_refuse(driver, RESULT_INVALID_VALUE, "the stream is not being captured");
    *graph = stream->capture;
    stream->capture = NULL;
    driver->capturing = NULL;
    return (*graph)->is_spoiled
               ? driver_refuse(driver, RESULT_STREAM_CAPTURE_UNSUPPORTED, "the capture was spoiled")
               : RESULT_SUCCESS;
}

Result capture_describe(Driver *driver, Stream *stream, int *status, uint64_t *id) {
    DRIVER_TRY(stream_resolve(driver, &stream));
    *status = stream->capture ? CAPTURE_IS_ACTIVE : 0;
    if (stream->capture)
        *id = stream->capture->id;
    return RESULT_SUCCESS;
}

Result capture_exchange_mode(Driver *driver, int *mode) {
    int old = driver->capture_mode;
    driver->capture_mode = *mode;
    *mode = old;
    return RESULT_SUCCESS;
}

Result capture_forbid(Driver *driver, const Stream *stream, const char *action) {
    if (!driver->capturing || (stream && stream != driver->capturing))
        return RESULT_SUCCESS;
    driver->capturing->capture->is_spoiled = true;
    return driver_refuse(driver, RESULT_STREAM_CAPTURE_UNSUPPORTED, "a capture does not allow %s",
                         action);
}

Result capture_allow_allocation(Driver *driver) {
    return driver->capture_mode == CAPTURE_MODE_RELAXED
               ? RESULT_SUCCESS
               : capture_forbid(driver, NULL, "allocating");
}
