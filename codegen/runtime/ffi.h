/* The C ABI of TVM-FFI 0.1, as far as a shared library needs it. */
#ifndef IRC_CODEGEN_RUNTIME_FFI_H
#define IRC_CODEGEN_RUNTIME_FFI_H

#include "codegen/runtime/runtime.h"

/* From FFI_OBJECT up, a value points to a counted object. */
enum {
    FFI_NONE = 0,
    FFI_INT = 1,
    FFI_BOOL = 2,
    FFI_FLOAT = 3,
    FFI_DLTENSOR = 7,
    FFI_OBJECT = 64,
    FFI_SHAPE = 69,
    FFI_TENSOR = 70,
    FFI_ARRAY = 71,
};

typedef struct {
    int32_t type, padding;
    union {
        int64_t integer;
        double real;
        void *pointer;
    };
} FfiValue;

/* A new object has one strong and one weak reference. Its deleter is told what to do. */
#define FFI_NEW_COUNTS ((uint64_t)1 << 32 | 1)
enum { FFI_DESTROY_CONTENTS = 1, FFI_FREE_MEMORY = 2 };
typedef struct {
    uint64_t counts;
    int32_t type, padding;
    void (*deleter)(void *object, int flags);
} FfiObject;

typedef struct {
    FfiObject object;
    DLTensor tensor;
} FfiTensor;

/* A shape's items are int64, and an array's FfiValue. */
typedef struct {
    FfiObject object;
    const void *items;
    int64_t count;
} FfiSequence;

typedef struct {
    const char *data;
    size_t size;
} FfiBytes;

/* DLPack's DLManagedTensorVersioned. */
typedef struct ManagedTensor {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct ManagedTensor *self);
    uint64_t flags;
    DLTensor tensor;
} ManagedTensor;

/* What the emitter tells of each export. The results follow the parameters in the list. */
typedef struct {
    int64_t kind, dtype;
    const char *name;
} FfiParameter;
typedef struct {
    const Entry *entry;
    int64_t parameter_count, result_count;
    const FfiParameter *parameters;
} FfiFunction;

/* Weak, so that the library also loads into a program that has no TVM-FFI. */
#define FFI_IMPORT __attribute__((weak))
FFI_IMPORT void TVMFFIErrorSetRaisedFromCStr(const char *kind, const char *message);
FFI_IMPORT int TVMFFITensorFromDLPackVersioned(ManagedTensor *tensor, int32_t alignment,
                                               int32_t must_be_compact, void **object);
FFI_IMPORT int TVMFFIFunctionGetGlobal(const FfiBytes *name, void **function);
FFI_IMPORT int TVMFFIFunctionCall(void *function, FfiValue *arguments, int32_t count,
                                  FfiValue *result);
FFI_IMPORT int TVMFFIObjectDecRef(void *object);
FFI_IMPORT void *TVMFFIEnvGetDLPackManagedTensorAllocator(void);
FFI_IMPORT int TVMFFIEnvTensorAlloc(DLTensor *prototype, void **object);
FFI_IMPORT void *TVMFFIEnvGetStream(int32_t device_type, int32_t device_id);

#endif
