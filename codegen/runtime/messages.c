/* Values as text: for errors, R.assert_op and R.print. */
#include "codegen/runtime/runtime.h"

/* Text goes to the worker's message, or with no worker to standard output. */
typedef struct {
    Worker *worker;
    int length;
} Sink;

static void put_list(Sink *sink, const char *format, va_list arguments) {
    if (!sink->worker)
        vprintf(format, arguments);
    else if (sink->length < MESSAGE_BYTES)
        sink->length += vsnprintf(sink->worker->message + sink->length,
                                  (size_t)(MESSAGE_BYTES - sink->length), format, arguments);
}

__attribute__((noinline)) static void put(Sink *sink, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    put_list(sink, format, arguments);
    va_end(arguments);
}

static _Noreturn void give_up(Worker *worker) {
    worker->has_failed = true;
    _longjmp(&worker->landing, 1);
}

void irc_fail(Worker *worker, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    put_list(&(Sink){worker, 0}, format, arguments);
    va_end(arguments);
    give_up(worker);
}

static void put_shape(Sink *sink, int64_t rank, const int64_t *shape) {
    put(sink, "(");
    for (int64_t i = 0; i < rank; i++)
        put(sink, i ? ", %ld" : "%ld", shape[i]);
    put(sink, rank == 1 ? ",)" : ")");
}

static void put_dtype(Sink *sink, DType dtype) {
    static const char families[][8] = {"int", "uint", "float", "handle", "bfloat", "complex"};
    if (dtype.code > DTYPE_CODE_BOOL)
        put(sink, "dtype %d", dtype.code);
    else if (dtype_is_bool(dtype))
        put(sink, "bool");
    else
        put(sink, "%s%d", families[dtype.code], dtype.bits);
    if (dtype.lanes != 1)
        put(sink, "x%d", dtype.lanes);
}

static void put_type(Sink *sink, const Value *value) {
    if (value->kind == VALUE_TENSOR || value->kind == VALUE_SCALAR) {
        put_dtype(sink, unpack_dtype(value->dtype));
        put(sink, value->kind == VALUE_TENSOR ? " with shape " : "");
    }
    if (value->kind == VALUE_SHAPE)
        put(sink, "the shape ");
    if (value->kind == VALUE_TENSOR || value->kind == VALUE_SHAPE)
        put_shape(sink, value->count, value->shape);
    else if (value->kind == VALUE_TUPLE)
        put(sink, "a tuple of %ld", value->count);
    else if (value->kind != VALUE_SCALAR)
        put(sink, value->kind == VALUE_CLOSURE ? "a function"
                  : value->kind == VALUE_NONE  ? "None"
                                               : "an object");
}

void irc_mismatch(Worker *worker, const Value *value, const Expectation *expected,
                  const int64_t *shape) {
    Sink sink = {worker, 0};
    put(&sink, "%s is ", expected->subject);
    put_type(&sink, value);
    put(&sink, ", but must be %s", expected->text);
    if (shape) {
        put(&sink, ", which here is ");
        put_shape(&sink, expected->count, shape);
    }
    give_up(worker);
}

void irc_mismatch_result(Worker *worker, const Value *given, const Value *result,
                         const char *name) {
    Sink sink = {worker, 0};
    put(&sink, "%s is ", name);
    put_type(&sink, given);
    put(&sink, ", but must be ");
    put_type(&sink, result);
    give_up(worker);
}

static double read_float(const Value *value, int64_t index) {
    DType dtype = unpack_dtype(value->dtype);
    union {
        uint32_t bits;
        float single;
    } number = {(uint32_t)irc_read_int(value, index)};
    if (dtype.bits == 64)
        return ((const double *)value->data)[index];
    if (dtype.code == DTYPE_CODE_BFLOAT)
        number.bits <<= 16;
    if (dtype.code != DTYPE_CODE_FLOAT || dtype.bits != 16)
        return number.single;
    /* A half's bits, moved into a float's places, are too small by the difference of the biases. */
    bool is_special = (number.bits & 0x7C00) == 0x7C00;
    number.bits =
        (number.bits & 0x8000) << 16 | (number.bits & 0x7FFF) << 13 | (is_special ? 0x7F800000 : 0);
    return number.single * 0x1p112;
}

/* Writes the part of a tensor below `axis`, and returns the index of the element after it. */
static int64_t put_elements(Sink *sink, const Value *value, int64_t axis, int64_t index) {
    DType dtype = unpack_dtype(value->dtype);
    if (axis < value->count) {
        put(sink, "[");
        for (int64_t i = 0; i < value->shape[axis]; i++) {
            put(sink, i ? ", " : "");
            index = put_elements(sink, value, axis + 1, index);
        }
        put(sink, "]");
        return index;
    }
    if (dtype_is_float(dtype))
        put(sink, "%g", read_float(value, index));
    else if (dtype_is_bool(dtype))
        put(sink, irc_read_int(value, index) ? "True" : "False");
    else
        put(sink, dtype_is_signed(dtype) ? "%ld" : "%lu", irc_read_int(value, index));
    return index + 1;
}

static void put_value(Sink *sink, const Value *value) {
    if (value->kind == VALUE_TENSOR || value->kind == VALUE_SCALAR) {
        put_elements(sink, value, 0, 0);
    } else if (value->kind == VALUE_SHAPE) {
        put_shape(sink, value->count, value->shape);
    } else if (value->kind == VALUE_STRING) {
        put(sink, "%s", value->data);
    } else if (value->kind == VALUE_TUPLE) {
        put(sink, "(");
        for (int64_t i = 0; i < value->count; i++) {
            put(sink, i ? ", " : "");
            put_value(sink, fields_of(value)[i]);
        }
        put(sink, value->count == 1 ? ",)" : ")");
    } else {
        put_type(sink, value);
    }
}

/* Each {} takes the next value. Those left over follow, with spaces between. */
static void put_formatted(Sink *sink, const char *format, const Value *values) {
    int64_t next = 0;
    for (const char *at = format; *at; at++)
        if (at[0] == '{' && at[1] == '}' && next < values->count) {
            put_value(sink, fields_of(values)[next++]);
            at++;
        } else {
            put(sink, "%c", *at);
        }
    for (; next < values->count; next++) {
        put(sink, next || *format ? " " : "");
        put_value(sink, fields_of(values)[next]);
    }
}

void irc_print(Worker *worker, const char *format, const Value *values) {
    (void)worker;
    put_formatted(&(Sink){0}, format, values);
    put(&(Sink){0}, "\n");
}

_Noreturn void irc_fail_assertion(Worker *worker, const char *opening, const char *format,
                                  const Value *values) {
    Sink sink = {worker, 0};
    put(&sink, *format || values->count ? "%s: " : "%s", opening);
    put_formatted(&sink, format, values);
    give_up(worker);
}
