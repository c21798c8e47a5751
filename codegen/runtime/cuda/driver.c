#include "codegen/runtime/cuda/driver.h"

void *dlopen(const char *name, int flags);
void *dlsym(void *library, const char *symbol);
int atexit(void (*handler)(void));

enum { BIND_NOW = 2, DEVICE_LIMIT = 256 };

#define DRIVER_SYMBOL(field, symbol, parameters) symbol,
static const char *const symbols[] = {DRIVER_FUNCTIONS(DRIVER_SYMBOL)};
enum { SYMBOL_COUNT = sizeof symbols / sizeof *symbols };

static Mutex mutex;
static union {
    Driver named;
    void *listed[SYMBOL_COUNT];
} functions;
static bool is_loaded;
static Context *primary_contexts[DEVICE_LIMIT];

const Driver *irc_driver(void) {
    return __atomic_load_n(&is_loaded, __ATOMIC_ACQUIRE) ? &functions.named : NULL;
}

void irc_require(Worker *worker, int status, const char *action) {
    const char *text = NULL;
    if (!status)
        return;
    functions.named.describe_error(status, &text);
    irc_fail(worker, "the GPU could not %s: %s (CUDA error %d)", action,
             text ? text : "unknown error", status);
}

/* Returns the first symbol that is missing, or NULL. */
static const char *find_functions(void *library) {
    for (int i = 0; i < SYMBOL_COUNT; i++) {
        if (!functions.listed[i])
            functions.listed[i] = dlsym(library, symbols[i]);
        if (!functions.listed[i])
            return symbols[i];
    }
    return NULL;
}

/* At an exit, this runs before the driver's own handlers, and so before the library's destructor,
 * which then leaves the GPU alone. When the library is unloaded, that destructor runs first. */
static void forget_driver(void) { __atomic_store_n(&is_loaded, false, __ATOMIC_RELEASE); }

void irc_load_driver(Worker *worker) {
    if (irc_driver())
        return;
    void *library = dlopen("libcuda.so.1", BIND_NOW);
    if (!library)
        irc_fail(worker, "this code needs an NVIDIA GPU and its driver, but libcuda.so.1 could not "
                         "be loaded");
    pthread_mutex_lock(&mutex);
    const char *missing = find_functions(library);
    pthread_mutex_unlock(&mutex);
    if (missing)
        irc_fail(worker, "the NVIDIA driver has no %s; CUDA 12.0 or later is needed", missing);
    irc_require(worker, functions.named.initialise(0), "start");
    atexit(forget_driver);
    __atomic_store_n(&is_loaded, true, __ATOMIC_RELEASE);
}

Context *irc_primary_context(Worker *worker, int device) {
    if (device < 0 || device >= DEVICE_LIMIT)
        irc_fail(worker, "there is no GPU %d", device);
    pthread_mutex_lock(&mutex);
    Context *context = primary_contexts[device];
    int status = context ? 0 : functions.named.retain_primary_context(&context, device);
    primary_contexts[device] = status ? NULL : context;
    pthread_mutex_unlock(&mutex);
    irc_require(worker, status, "create a context");
    return context;
}

bool irc_context_exists(const Context *context) {
    Context *current = NULL;
    bool exists = functions.named.current_context(&current) == 0 && current == context;
    pthread_mutex_lock(&mutex);
    for (int device = 0; device < DEVICE_LIMIT; device++)
        exists |= primary_contexts[device] == context;
    pthread_mutex_unlock(&mutex);
    return exists;
}
