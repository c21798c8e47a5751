#include "driver/elements.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "support/text.h"

enum { SHOWN_ELEMENTS = 8 };

static int64_t scalar_count(const Tensor *tensor) {
    return tensor_element_count(tensor) * tensor->dtype.lanes;
}

static const void *scalar_at(const Tensor *tensor, int64_t index) {
    return (const char *)tensor->data + index * dtype_bytes(dtype_element(tensor->dtype));
}

static double number_at(const Tensor *tensor, int64_t index) {
    DType dtype = dtype_element(tensor->dtype);
    if (dtype_is_float(dtype))
        return dtype_load_float(dtype, scalar_at(tensor, index));
    int64_t bits = dtype_load_int(dtype, scalar_at(tensor, index));
    return dtype_is_unsigned(dtype) ? (double)(uint64_t)bits : (double)bits;
}

static const char *show_scalar(Arena *arena, const Tensor *tensor, int64_t index) {
    DType dtype = dtype_element(tensor->dtype);
    if (dtype_is_float(dtype))
        return isnan(number_at(tensor, index))
                   ? "nan"
                   : arena_format(arena, "%.6g", number_at(tensor, index));
    int64_t bits = dtype_load_int(dtype, scalar_at(tensor, index));
    if (dtype_is_bool(dtype))
        return bits ? "True" : "False";
    return arena_format(arena, dtype_is_unsigned(dtype) ? "%" PRIu64 : "%" PRId64, bits);
}

static const char *show_numbers(Arena *arena, const int64_t *numbers, int count) {
    Text text = {.arena = arena};
    for (int i = 0; i < count; i++)
        text_format(&text, "%s%" PRId64, i ? ", " : "", numbers[i]);
    return text_string(&text);
}

static const char *show_type(Arena *arena, const Tensor *tensor) {
    return arena_format(arena, "%s (%s)", dtype_name(arena, tensor->dtype),
                        show_numbers(arena, tensor->shape, tensor->rank));
}

static void append_statistics(Text *text, const Tensor *tensor) {
    double least = NAN, greatest = NAN, sum = 0;
    int64_t count = scalar_count(tensor), nan_count = 0;
    for (int64_t i = 0; i < count; i++) {
        double number = number_at(tensor, i);
        least = fmin(least, number);
        greatest = fmax(greatest, number);
        sum += isnan(number) ? 0 : number;
        nan_count += isnan(number) != 0;
    }
    if (nan_count < count)
        text_format(text, " min %.6g, max %.6g, mean %.6g%s", least, greatest,
                    sum / (double)(count - nan_count), nan_count ? "," : "");
    if (nan_count)
        text_format(text, " %" PRId64 " NaN", nan_count);
}

const char *elements_summary(Arena *arena, const Tensor *tensor) {
    Text text = {.arena = arena};
    int64_t count = scalar_count(tensor);
    text_format(&text, "%s [", show_type(arena, tensor));
    for (int64_t i = 0; i < count && i < SHOWN_ELEMENTS; i++)
        text_format(&text, "%s%s", i ? ", " : "", show_scalar(arena, tensor, i));
    text_append(&text, count > SHOWN_ELEMENTS ? ", ...]" : "]");
    if (count > SHOWN_ELEMENTS)
        append_statistics(&text, tensor);
    return text_string(&text);
}

static double tolerance_of(DType dtype) {
    return dtype.bits == 64 ? 1e-8 : dtype.bits == 32 ? 1e-3 : 5e-2;
}

static double mean_magnitude(const Tensor *tensor) {
    double sum = 0;
    int64_t count = scalar_count(tensor);
    for (int64_t i = 0; i < count; i++)
        sum += isfinite(number_at(tensor, i)) ? fabs(number_at(tensor, i)) / (double)count : 0;
    return sum;
}

/* A sum that cancels keeps the rounding error of its terms, hence `typical`. */
static bool agree(const Tensor *actual, const Tensor *expected, int64_t index, double typical) {
    DType dtype = dtype_element(expected->dtype);
    if (!dtype_is_float(dtype))
        return memcmp(scalar_at(actual, index), scalar_at(expected, index),
                      (size_t)dtype_bytes(dtype)) == 0;
    double got = number_at(actual, index), wanted = number_at(expected, index);
    if (!isfinite(wanted))
        return got == wanted || (isnan(got) && isnan(wanted));
    return fabs(got - wanted) <= tolerance_of(dtype) * (fabs(wanted) + typical);
}

static const char *show_index(Arena *arena, const Tensor *tensor, int64_t position) {
    int64_t *index = ARENA_ARRAY(arena, int64_t, tensor->rank);
    position /= tensor->dtype.lanes;
    for (int axis = tensor->rank - 1; axis >= 0; position /= tensor->shape[axis--])
        index[axis] = position % tensor->shape[axis];
    return show_numbers(arena, index, tensor->rank);
}

const char *elements_difference(Arena *arena, const Tensor *actual, const Tensor *expected) {
    if (strcmp(show_type(arena, actual), show_type(arena, expected)) != 0)
        return arena_format(arena, " was %s and is now %s", show_type(arena, expected),
                            show_type(arena, actual));
    double typical = mean_magnitude(expected);
    int64_t count = scalar_count(expected), differing = 0, first = 0;
    for (int64_t i = 0; i < count; i++)
        if (!agree(actual, expected, i, typical) && differing++ == 0)
            first = i;
    if (!differing)
        return NULL;
    return arena_format(arena,
                        "[%s] was %s and is now %s (%" PRId64 " of %" PRId64 " elements differ)",
                        show_index(arena, expected, first), show_scalar(arena, expected, first),
                        show_scalar(arena, actual, first), differing, count);
}

const char *elements_error(Arena *arena, const Tensor *actual, const Tensor *expected) {
    if (strcmp(show_type(arena, actual), show_type(arena, expected)) != 0)
        return arena_format(arena, "is %s, not %s", show_type(arena, actual),
                            show_type(arena, expected));
    double errors = 0, magnitudes = 0, largest = 0;
    for (int64_t i = 0, count = scalar_count(actual); i < count; i++) {
        double value = number_at(actual, i), wanted = number_at(expected, i);
        double error =
            value == wanted || (isnan(value) && isnan(wanted)) ? 0 : fabs(value - wanted);
        error = isnan(error) ? INFINITY : error;
        errors += error;
        magnitudes += isfinite(wanted) ? fabs(wanted) : 0;
        largest = fmax(largest, error);
    }
    return arena_format(arena, "mean error %.3g%% of the mean magnitude, largest error %.3g",
                        errors == 0 ? 0 : 100 * errors / magnitudes, largest);
}
