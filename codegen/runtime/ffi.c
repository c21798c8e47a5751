/* TVM-FFI's view of the C functions, which a shared library exports as well. Its values become the
 * DLTensors of a C call, and the tensors that the call allocates become its result. */
#include "codegen/runtime/ffi.h"

typedef struct {
    FfiObject object;
    void *pointer; /* To prepared weights or to a state, as the deleter tells. */
} FfiHandle;

/* The framework's tensors of bytes, in which the results on a GPU lie. */
typedef struct {
    Lender lender;
    FfiTensor **owners; /* For each result, or NULL. */
} Loans;

typedef struct {
    const FfiFunction *function;
    const FfiValue *values;
    int64_t value_count;
    FfiValue *result;
    const char *error_kind; /* Python's exception, should the step that is under way fail. */
    Worker *worker;
    void **tensors; /* Those of the parameters, as far as `taken`. */
    int64_t taken;
    Loans loans;
} Call;

static const FfiParameter *next_parameter(const Call *call) {
    return call->taken < call->function->parameter_count ? &call->function->parameters[call->taken]
                                                         : NULL;
}

/* Arguments past the last parameter are only counted. */
static void take(Call *call, void *tensor) {
    if (next_parameter(call))
        call->tensors[call->taken] = tensor;
    call->taken++;
}

/* A scalar if `length` is NULL, and otherwise a vector. */
static void take_numbers(Call *call, const void *data, DType dtype, const int64_t *length) {
    DLTensor *tensor = irc_allocate(call->worker, sizeof *tensor);
    *tensor = (DLTensor){.data = (void *)data,
                         .device_type = DL_DEVICE_CPU,
                         .rank = length != NULL,
                         .dtype = dtype,
                         .shape = length};
    take(call, tensor);
}

/* The C function narrows integers itself, but not floats. */
static void take_number(Call *call, const FfiValue *value, DType wanted) {
    double real = value->type == FFI_FLOAT ? value->real : (double)value->integer;
    bool is_double = dtype_is_float(wanted) && wanted.bits == 64;
    void *number = irc_allocate(call->worker, sizeof real);
    if (value->type != FFI_FLOAT && !dtype_is_float(wanted)) {
        take_numbers(call, &value->integer, DTYPE_INT64, NULL);
    } else if (is_double) {
        *(double *)number = real;
        take_numbers(call, number, wanted, NULL);
    } else {
        *(float *)number = (float)real;
        take_numbers(call, number, DTYPE_FLOAT32, NULL);
    }
}

/* Returns false if the array holds anything but integers. */
static bool take_as_shape(Call *call, const FfiSequence *array) {
    const FfiValue *items = array->items;
    int64_t *shape = irc_allocate(call->worker, array->count * (int64_t)sizeof *shape);
    for (int64_t i = 0; i < array->count; i++) {
        if (items[i].type != FFI_INT)
            return false;
        shape[i] = items[i].integer;
    }
    take_numbers(call, shape, DTYPE_INT64, &array->count);
    return true;
}

static void take_value(Call *call, const FfiValue *value) {
    const FfiParameter *parameter = next_parameter(call);
    int64_t kind = parameter ? parameter->kind : VALUE_NONE;
    const FfiSequence *sequence = value->pointer;
    if (value->type == FFI_ARRAY) {
        if (kind != VALUE_SHAPE || !take_as_shape(call, sequence))
            for (int64_t i = 0; i < sequence->count; i++)
                take_value(call, (const FfiValue *)sequence->items + i);
    } else if (value->type == FFI_DLTENSOR || !parameter) {
        take(call, value->pointer);
    } else if (value->type == FFI_TENSOR) {
        take(call, &((FfiTensor *)value->pointer)->tensor);
    } else if (kind == VALUE_SHAPE && value->type == FFI_SHAPE) {
        take_numbers(call, sequence->items, DTYPE_INT64, &sequence->count);
    } else if (kind == VALUE_SCALAR && value->type >= FFI_INT && value->type <= FFI_FLOAT) {
        take_number(call, value, unpack_dtype(parameter->dtype));
    } else {
        irc_fail(call->worker, "argument '%s' must be a %s", parameter->name,
                 kind == VALUE_SHAPE    ? "tuple of integers"
                 : kind == VALUE_SCALAR ? "number"
                                        : "tensor");
    }
}

static void take_arguments(Call *call, int64_t first) {
    for (int64_t i = first; i < call->value_count; i++)
        take_value(call, &call->values[i]);
    if (call->taken != call->function->parameter_count)
        irc_fail(call->worker, "the function takes %ld arguments%s, but was given %ld",
                 call->function->parameter_count, first ? " after its weights or state" : "",
                 call->taken);
}

typedef void Deleter(void *object, int flags);

static void delete_weights(void *object, int flags) {
    if (flags & FFI_DESTROY_CONTENTS)
        irc_free_weights(((FfiHandle *)object)->pointer);
    if (flags & FFI_FREE_MEMORY)
        free(object);
}

static void delete_state(void *object, int flags) {
    if (flags & FFI_DESTROY_CONTENTS)
        irc_state_free(((FfiHandle *)object)->pointer);
    if (flags & FFI_FREE_MEMORY)
        free(object);
}

static void *given_handle(const Call *call, int position, Deleter *deleter) {
    const FfiHandle *handle =
        position < call->value_count && call->values[position].type == FFI_OBJECT
            ? call->values[position].pointer
            : NULL;
    if (!handle || handle->object.deleter != deleter)
        irc_fail(call->worker, "the %s argument must be %s", position ? "second" : "first",
                 deleter == delete_state ? "a state that this library made"
                                         : "weights that this library prepared");
    return handle->pointer;
}

/* Takes over `pointer`. */
static void return_handle(Call *call, void *pointer, Deleter *deleter) {
    FfiHandle made = {{FFI_NEW_COUNTS, FFI_OBJECT, .deleter = deleter}, pointer},
              *handle = malloc(sizeof *handle);
    if (!handle) {
        deleter(&made, FFI_DESTROY_CONTENTS);
        irc_fail(call->worker, "out of memory");
    }
    *handle = made;
    *call->result = (FfiValue){FFI_OBJECT, .pointer = handle};
}

static void *lend(Lender *lender, Worker *worker, int64_t result, int64_t bytes) {
    FfiTensor **owner = &((Loans *)lender)->owners[result];
    int64_t size = bytes ? bytes : 1;
    DLTensor prototype = {NULL, DL_DEVICE_CUDA, worker->gpu_id, 1, DTYPE_UINT8, &size};
    if (TVMFFIEnvTensorAlloc(&prototype, (void **)owner))
        irc_fail(worker, "out of memory: %ld bytes were needed", bytes);
    return (char *)(*owner)->tensor.data + (*owner)->tensor.byte_offset;
}

static bool can_borrow(const Call *call) {
    return call->loans.owners && TVMFFIEnvTensorAlloc && TVMFFIEnvGetDLPackManagedTensorAllocator &&
           TVMFFIEnvGetDLPackManagedTensorAllocator();
}

/* On a GPU, the work joins the caller's stream. */
static void call_c(Call *call, int (*action)(const Entry *, void **), void **arguments) {
    call->error_kind = "ValueError";
    int32_t device = 0;
    for (int64_t i = call->taken; i--;)
        if (call->tensors[i] && irc_is_on_gpu(call->tensors[i]))
            device = ((const DLTensor *)call->tensors[i])->device_id;
    bool has_failed =
        (HAS_GPU && (irc_set_stream(TVMFFIEnvGetStream(DL_DEVICE_CUDA, device)) ||
                     irc_set_lender(can_borrow(call) ? &call->loans.lender : NULL))) ||
        action(call->function->entry, arguments);
    if (HAS_GPU) {
        irc_set_stream(NULL);
        irc_set_lender(NULL);
    }
    for (int64_t i = 0; has_failed && call->loans.owners && i < call->function->result_count; i++)
        if (call->loans.owners[i])
            TVMFFIObjectDecRef(call->loans.owners[i]);
    if (has_failed)
        irc_fail(call->worker, "%s", irc_last_error());
    call->error_kind = "MemoryError";
}

static void free_result(DLTensor *result, void *owner) {
    if (owner) {
        TVMFFIObjectDecRef(owner);
        result->data = NULL;
    }
    irc_free(result);
}

static void delete_tensor(ManagedTensor *managed) {
    free_result(&managed->tensor, managed->context);
    free(managed);
}

/* Leaves `value` as it is for a float of 16 bits, which stays a tensor. */
static void read_number(const DLTensor *scalar, FfiValue *value) {
    DType dtype = scalar->dtype;
    if (!dtype_is_float(dtype))
        *value = (FfiValue){
            dtype_is_bool(dtype) ? FFI_BOOL : FFI_INT,
            .integer = irc_read_int(&(Value){.dtype = pack_dtype(dtype), .data = scalar->data}, 0)};
    else if (dtype.bits >= 32)
        *value = (FfiValue){FFI_FLOAT, .real = dtype.bits == 64 ? *(double *)scalar->data
                                                                : *(float *)scalar->data};
}

/* Takes over `result` and its owner. Returns None if there is no memory. */
static FfiValue wrap(DLTensor *result, void *owner, bool is_scalar) {
    FfiValue value = {FFI_NONE};
    if (is_scalar)
        read_number(result, &value);
    ManagedTensor *managed = value.type == FFI_NONE ? malloc(sizeof *managed) : NULL;
    if (managed) {
        *managed = (ManagedTensor){1, 1, owner, delete_tensor, .tensor = *result};
        if (TVMFFITensorFromDLPackVersioned(managed, 0, 0, &value.pointer) == 0)
            return (FfiValue){FFI_TENSOR, .pointer = value.pointer};
        free(managed);
    }
    free_result(result, owner);
    return value;
}

static bool make_array(FfiValue *items, int64_t count, FfiValue *array) {
    static const char name[] = "ffi.Array";
    void *constructor = NULL;
    if (TVMFFIFunctionGetGlobal(&(FfiBytes){name, sizeof name - 1}, &constructor) || !constructor)
        return false;
    int status = TVMFFIFunctionCall(constructor, items, (int32_t)count, array);
    TVMFFIObjectDecRef(constructor);
    return status == 0;
}

/* One result is returned by itself, and several as an array. */
static void call_for_results(Call *call, int (*action)(const Entry *, void **), void **arguments) {
    int64_t count = call->function->result_count;
    DLTensor *results = irc_allocate(call->worker, count * (int64_t)sizeof *results);
    FfiValue *values = irc_allocate(call->worker, count * (int64_t)sizeof *values);
    call->loans = (Loans){{lend}, irc_allocate(call->worker, count * (int64_t)sizeof(void *))};
    for (int64_t i = 0; i < count; i++) {
        call->loans.owners[i] = NULL;
        results[i] = (DLTensor){0};
        call->tensors[call->taken + i] = &results[i];
    }
    call_c(call, action, arguments);
    bool is_whole = true;
    for (int64_t i = 0; i < count; i++) {
        values[i] = wrap(&results[i], call->loans.owners[i],
                         call->function->parameters[call->taken + i].kind == VALUE_SCALAR);
        is_whole &= values[i].type != FFI_NONE;
    }
    if (is_whole && count <= 1) {
        *call->result = count ? values[0] : (FfiValue){FFI_NONE};
        return;
    }
    is_whole = is_whole && make_array(values, count, call->result);
    for (int64_t i = 0; i < count; i++)
        if (values[i].type >= FFI_OBJECT)
            TVMFFIObjectDecRef(values[i].pointer);
    if (!is_whole)
        irc_fail(call->worker, "out of memory");
}

/* Leaves places for the prepared weights and a state around the tensors. */
static Call *begin(Worker *worker, void **state) {
    Call *call = *state;
    int64_t count = call->function->parameter_count + call->function->result_count + 3;
    call->worker = worker;
    call->tensors = (void **)irc_allocate(worker, count * (int64_t)sizeof(void *)) + 2;
    call->error_kind = "TypeError";
    return call;
}

static void call_with_weights(Worker *worker, const Entry *entry, void **state) {
    Call *call = begin(worker, state);
    int handles = entry->state_count > 0;
    if (handles)
        call->tensors[-1] = given_handle(call, 0, delete_state);
    take_arguments(call, handles);
    call_for_results(call, irc_call, call->tensors - handles);
}

static void call_prepared(Worker *worker, const Entry *entry, void **state) {
    Call *call = begin(worker, state);
    int handles = 1 + (entry->state_count > 0);
    call->tensors[-handles] = given_handle(call, 0, delete_weights);
    if (entry->state_count)
        call->tensors[-1] = given_handle(call, 1, delete_state);
    take_arguments(call, handles);
    call_for_results(call, irc_run, call->tensors - handles);
}

static void create_state(Worker *worker, const Entry *entry, void **state) {
    (void)entry;
    Call *call = begin(worker, state);
    take_arguments(call, 0);
    State *made;
    call->error_kind = "MemoryError";
    if (irc_state_create(&made))
        irc_fail(worker, "out of memory");
    return_handle(call, made, delete_state);
}

static void prepare_weights(Worker *worker, const Entry *entry, void **state) {
    (void)entry;
    Call *call = begin(worker, state);
    take_arguments(call, 0);
    Prepared *prepared = NULL;
    call->tensors[call->taken] = &prepared;
    call_c(call, irc_prepare, call->tensors);
    return_handle(call, prepared, delete_weights);
}

static int serve(void (*action)(Worker *, const Entry *, void **), Call call) {
    if (!TVMFFIErrorSetRaisedFromCStr)
        return -1;
    call.error_kind = "RuntimeError";
    if (irc_with_worker(action, call.function->entry, &(void *){&call}) == 0)
        return 0;
    TVMFFIErrorSetRaisedFromCStr(call.error_kind, irc_last_error());
    return -1;
}

int irc_ffi_call(const FfiFunction *function, const FfiValue *values, int count, FfiValue *result) {
    return serve(call_with_weights, (Call){function, values, count, result});
}
int irc_ffi_prepare(const FfiFunction *function, const FfiValue *values, int count,
                    FfiValue *result) {
    return serve(prepare_weights, (Call){function, values, count, result});
}
int irc_ffi_run(const FfiFunction *function, const FfiValue *values, int count, FfiValue *result) {
    return serve(call_prepared, (Call){function, values, count, result});
}
int irc_ffi_state_create(const FfiFunction *function, const FfiValue *values, int count,
                         FfiValue *result) {
    return serve(create_state, (Call){function, values, count, result});
}
