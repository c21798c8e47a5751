/* The data that generated code shares with the runtime. The emitter includes this too, so every
 * field is 64 bits wide and lies at the same place on each target. */
#ifndef IRC_CODEGEN_RUNTIME_INTERFACE_H
#define IRC_CODEGEN_RUNTIME_INTERFACE_H

#include "support/cache_line.h"
#include "support/dtype.h"

/* The letters spell the structure of a signature: see `Entry`. */
typedef enum {
    VALUE_NONE = 'N',
    VALUE_TENSOR = 'T',
    VALUE_STRIDED = 'B', /* A tensor that need not be compact. */
    VALUE_SCALAR = 'P',
    VALUE_SHAPE = 'S',
    VALUE_TUPLE = '(',
    VALUE_CLOSURE = 'C',
    VALUE_STRING = 'X',
    /* Results whose types name a virtual device. */
    VALUE_ON_HOST = 'H',
    VALUE_ON_GPU = 'G',
} ValueKind;

/* A Relax value whose form is not known at compile time. */
typedef struct Value {
    int64_t kind;
    int64_t dtype; /* DLPack's code, bits and lanes, from the lowest byte up. */
    int64_t count; /* The dimensions of a tensor or a shape; the fields or the captures. */
    void *data;    /* Elements, or an array of `Value *`. */
    const int64_t *shape, *strides;
} Value;

static inline int64_t pack_dtype(DType dtype) {
    return dtype.code | dtype.bits << 8 | (int64_t)dtype.lanes << 16;
}
static inline DType unpack_dtype(int64_t bits) {
    return (DType){(uint8_t)bits, (uint8_t)(bits >> 8), (uint16_t)(bits >> 16)};
}

typedef struct Worker Worker;
/* A Relax function takes its arguments as one tuple. A closure holds it in place of a shape. */
typedef Value *Function(Worker *worker, Value *arguments);
/* Runs iterations [begin, end) of a parallel loop. */
typedef void Task(Worker *worker, void *captures, int64_t begin, int64_t end);

/* A type, as far as it is constant. A dtype of 0, and a count or a dimension of -1, match any. */
typedef struct {
    int64_t kind, dtype, count;
    const int64_t *shape;
    const char *subject, *text; /* For messages: "argument 'x'", and the type as it was written. */
} Expectation;

/* The start of a file of prepared weights. */
#define WEIGHTS_MAGIC 0x0A7374772E637269 /* "irc.wts\n" */
typedef struct {
    int64_t magic;
    int64_t build; /* A hash of the module and of its weights. */
    int64_t bytes; /* Of the whole file. */
    char padding[CACHE_LINE - 3 * sizeof(int64_t)];
} WeightsHeader;

/* A dimension of a new state, as in IrStateDimension. */
typedef struct {
    int64_t input, axis, size;
} StateDimension;
typedef struct {
    int64_t dtype, rank;
    const StateDimension *dimensions;
} StateTensor;

/* A public function. Its inputs, weights and results are each spelt as a tuple, such as "(T(TS))",
 * in which every letter stands for one DLTensor and has one of the `names`. */
typedef struct {
    Function *function;
    Function *transform; /* From a tuple of the weights to the function's last arguments. */
    const char *inputs, *weights, *results;
    const char *const *names;
    /* With a weights file: its header, and the function's last arguments, in which a tensor's data
     * is an offset in the file. Otherwise NULL. */
    const WeightsHeader *file;
    const Value *stored;
    /* The function takes these after its inputs, and gives them after its results. */
    const StateTensor *states;
    int64_t state_count;
} Entry;

/* When the host looks for the failure of a GPU kernel. */
typedef enum {
    CHECKS_NONE,
    CHECKS_DEFERRED, /* Of indices: at the next wait, or at a later call. */
    CHECKS_AWAITED,  /* Assertions: by the end of the call, which waits for that. */
} KernelChecks;

/* All that a module puts on a GPU. */
typedef struct {
    const char *name;
    int64_t shared_bytes, checks;
} ImageKernel;
typedef struct {
    const void *data;
    int64_t bytes, offset;
} ImageConstant;
/* The format takes the text, and then the numbers of a KernelFailure. */
typedef struct {
    const char *format, *text;
} ImageCheck;
typedef struct {
    const char *ptx;
    const ImageKernel *const *kernels;
    const ImageConstant *const *constants;
    const ImageCheck *const *checks;
    int64_t kernel_count, constant_count, constant_bytes;
} Image;

/* In a module that appends rows, this kernel copies a byte with each thread. */
enum { COPIER_KERNEL = 0, COPIER_THREADS = 256 };

/* The first parameter of a GPU kernel. The first thread to fail a check fills it in. */
enum { FAILURE_NUMBERS = 3 };
typedef struct {
    int64_t check; /* Counted from 1. */
    int64_t numbers[FAILURE_NUMBERS];
} KernelFailure;

/* An argument of a kernel, in code for a GPU. A scalar has only its bits, in `value`. */
typedef struct {
    void *value;
    int64_t bytes, alignment, is_written;
    void *original; /* Set once `value` points to a copy. */
} Operand;

enum { BLOCK_THREAD_LIMIT = 1024 };
static inline int64_t grid_limit(int axis) { return axis == 0 ? INT32_MAX : UINT16_MAX; }

/* The words in which a CPU tells its features: CPUID's leaf and register, or Linux's for ARM. */
typedef enum {
    CPUID_1_ECX,
    CPUID_7_EBX,
    CPUID_7_ECX,
    CPUID_7_EDX,
    CPUID_7_1_EAX,
    CPUID_EXTENDED_ECX,
    ARM_HWCAP,
    ARM_HWCAP2,
    FEATURE_WORDS
} FeatureWord;

#endif
