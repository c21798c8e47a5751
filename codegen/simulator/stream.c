/* The stand-in's streams and events. Work runs as late as it may, and streams take turns one piece
 * at a time, so work that is not ordered by an event does overlap. No stream waits for the default
 * stream, as with CU_STREAM_NON_BLOCKING. */
#include "codegen/simulator/driver.h"

#include <stdlib.h>

/* The handles up to CU_STREAM_PER_THREAD are default streams. */
enum { LAST_DEFAULT_STREAM = 2, QUEUE_LIMIT = 1024, ALL_EVENT_FLAGS = 7 };

Result stream_resolve(Driver *driver, Stream **stream) {
    Context *context = context_current(driver);
    if ((uintptr_t)*stream <= LAST_DEFAULT_STREAM)
        *stream = context->default_stream;
    return driver_check(driver, *stream, OBJECT_STREAM, context);
}

static void step(Driver *driver, Stream *stream) {
    Work *work = stream->first;
    if (!work || (work->after.stream && work->after.stream->done < work->after.count))
        return;
    Context *context = stream->object.context;
    if (work->run && !context->fault)
        context->fault = work->run(driver, work);
    stream->first = work->next;
    stream->done++;
    free(work);
}

/* Work waits only for earlier work, so each round does some. */
static void finish(Driver *driver, const Stream *stream) {
    while (stream->first)
        VECTOR_EACH (Object *, object, driver->living)
            if ((*object)->kind == OBJECT_STREAM)
                step(driver, (Stream *)*object);
}

void stream_finish_all(Driver *driver, const Context *context) {
    VECTOR_EACH (Object *, object, driver->living)
        if ((*object)->kind == OBJECT_STREAM && (!context || (*object)->context == context))
            finish(driver, (Stream *)*object);
}

Result stream_require_idle(Driver *driver) {
    VECTOR_EACH (Object *, object, driver->living)
        if ((*object)->kind == OBJECT_STREAM && (*object)->context == context_current(driver) &&
            ((Stream *)*object)->first)
            return driver_refuse(driver, RESULT_INVALID_VALUE,
                                 "work that nothing has waited for may still use this memory");
    return RESULT_SUCCESS;
}

Result stream_add(Driver *driver, Stream *stream, Work *work) {
    if (!work)
        return driver_refuse(driver, RESULT_OUT_OF_MEMORY, "out of memory");
    Result result = stream_resolve(driver, &stream);
    if (result) {
        free(work);
        return result;
    }
    if (stream->capture) {
        graph_append(driver, stream->capture, work);
        return RESULT_SUCCESS;
    }
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->last = work;
    if (++stream->queued - stream->done > QUEUE_LIMIT)
        finish(driver, stream);
    return RESULT_SUCCESS;
}

Result stream_create(Driver *driver, Stream **stream, unsigned flags) {
    if (flags != 1)
        return driver_refuse(driver, RESULT_INVALID_VALUE, "a simulated stream is non-blocking");
    *stream = driver_create(driver, OBJECT_STREAM, sizeof **stream, context_current(driver));
    return RESULT_SUCCESS;
}

Result stream_destroy(Driver *driver, Stream *stream) {
    DRIVER_TRY(driver_check(driver, stream, OBJECT_STREAM, NULL));
    finish(driver, stream);
    driver_destroy(driver, &stream->object);
    return RESULT_SUCCESS;
}

Result stream_synchronize(Driver *driver, Stream *stream) {
    DRIVER_TRY(stream_resolve(driver, &stream));
    DRIVER_TRY(capture_forbid(driver, stream, "waiting for its stream"));
    finish(driver, stream);
    return stream->object.context->fault;
}

/* The event may be of another context. */
Result stream_wait(Driver *driver, Stream *stream, Event *event, unsigned flags) {
    DRIVER_TRY(driver_check(driver, event, OBJECT_EVENT, NULL));
    DRIVER_TRY(stream_resolve(driver, &stream));
    DRIVER_TRY(capture_forbid(driver, stream, "waiting for an event from outside it"));
    if (flags)
        return driver_refuse(driver, RESULT_INVALID_VALUE, "the flags must be 0");
    Work *work = calloc(1, sizeof *work);
    if (work)
        work->after = event->mark;
    return stream_add(driver, stream, work);
}

Result event_create(Driver *driver, Event **event, unsigned flags) {
    if (flags > ALL_EVENT_FLAGS)
        return driver_refuse(driver, RESULT_INVALID_VALUE, "an event has no flags %#x", flags);
    *event = driver_create(driver, OBJECT_EVENT, sizeof **event, context_current(driver));
    return RESULT_SUCCESS;
}

Result event_record(Driver *driver, Event *event, Stream *stream) {
    DRIVER_TRY(stream_resolve(driver, &stream));
    DRIVER_TRY(driver_check(driver, event, OBJECT_EVENT, stream->object.context));
    DRIVER_TRY(capture_forbid(driver, stream, "an event that is used after it"));
    event->mark = (Mark){stream, stream->queued};
    return RESULT_SUCCESS;
}

Result event_destroy(Driver *driver, Event *event) {
    DRIVER_TRY(driver_check(driver, event, OBJECT_EVENT, NULL));
    driver_destroy(driver, &event->object);
    return RESULT_SUCCESS;
}
