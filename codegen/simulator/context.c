/* The stand-in's devices and contexts. Each thread has a stack of current contexts. */
#include "codegen/simulator/driver.h"

static ContextStack *stack_of_thread(Driver *driver) {
    const void *thread = (const void *)pthread_self();
    ContextStack *stack = map_get(&driver->stacks, thread);
    if (!stack) {
        stack = ARENA_NEW(driver->arena, ContextStack);
        map_put(driver->arena, &driver->stacks, thread, stack);
    }
    return stack;
}

Context *context_current(Driver *driver) {
    const ContextStack *stack = stack_of_thread(driver);
    return stack->count ? stack->items[stack->count - 1] : NULL;
}

static Result check_device(Driver *driver, int device) {
    if (device < 0 || device >= DEVICE_COUNT)
        return driver_refuse(driver, RESULT_INVALID_DEVICE, "there is no device %d", device);
    return RESULT_SUCCESS;
}

Result context_get_device_at(Driver *driver, int *device, int ordinal) {
    *device = ordinal;
    return check_device(driver, ordinal);
}

Result context_get_current(Driver *driver, Context **context) {
    *context = context_current(driver);
    return RESULT_SUCCESS;
}

Result context_get_id(Driver *driver, Context *context, unsigned long long *id) {
    context = context ? context : context_current(driver);
    DRIVER_TRY(driver_check(driver, context, OBJECT_CONTEXT, NULL));
    *id = context->id;
    return RESULT_SUCCESS;
}

Result context_get_device(Driver *driver, int *device) {
    *device = context_current(driver)->device;
    return RESULT_SUCCESS;
}

/* The driver reuses the handles of contexts, so this takes that of the last one to be destroyed. */
static Context *open_context(Driver *driver, int device) {
    Context *context = NULL;
    VECTOR_EACH (const MapEntry, entry, driver->handles) {
        Object *object = (Object *)entry->key;
        if (object->kind == OBJECT_CONTEXT && object->is_destroyed)
            context = (Context *)object;
    }
    if (context)
        VECTOR_PUSH(driver->arena, &driver->living, &context->object);
    else
        context = driver_create(driver, OBJECT_CONTEXT, sizeof *context, NULL);
    *context = (Context){{OBJECT_CONTEXT, context}, .device = device, .id = ++driver->last_id};
    context->default_stream = driver_create(driver, OBJECT_STREAM, sizeof(Stream), context);
    context->default_stream->object.is_implicit = true;
    return context;
}

static void close_context(Driver *driver, Context *context) {
    stream_finish_all(driver, context);
    for (int i = driver->living.count - 1; i >= 0; i--)
        if (driver->living.items[i]->context == context)
            driver_destroy(driver, driver->living.items[i]);
}

Result context_retain_primary(Driver *driver, Context **context, int device) {
    DRIVER_TRY(check_device(driver, device));
    if (!driver->primaries[device])
        driver->primaries[device] = open_context(driver, device);
    *context = driver->primaries[device];
    (*context)->object.is_implicit = true;
    return RESULT_SUCCESS;
}

Result context_create(Driver *driver, Context **context, unsigned flags, int device) {
    (void)flags;
    DRIVER_TRY(check_device(driver, device));
    *context = open_context(driver, device);
    return context_push(driver, *context);
}

Result context_destroy(Driver *driver, Context *context) {
    DRIVER_TRY(driver_check(driver, context, OBJECT_CONTEXT, NULL));
    if (context->object.is_implicit)
        return driver_refuse(driver, RESULT_INVALID_CONTEXT,
                             "a primary context cannot be destroyed");
    close_context(driver, context);
    return context == context_current(driver) ? context_pop(driver, NULL) : RESULT_SUCCESS;
}

Result context_push(Driver *driver, Context *context) {
    DRIVER_TRY(driver_check(driver, context, OBJECT_CONTEXT, NULL));
    ContextStack *stack = stack_of_thread(driver);
    VECTOR_PUSH(driver->arena, stack, context);
    return RESULT_SUCCESS;
}

Result context_pop(Driver *driver, Context **context) {
    if (!context_current(driver))
        return driver_refuse(driver, RESULT_INVALID_CONTEXT, "no context is current");
    if (context)
        *context = context_current(driver);
    stack_of_thread(driver)->count--;
    return RESULT_SUCCESS;
}

Result context_synchronize(Driver *driver) {
    const Context *context = context_current(driver);
    DRIVER_TRY(capture_forbid(driver, NULL, "waiting for its context"));
    stream_finish_all(driver, context);
    return context->fault;
}
