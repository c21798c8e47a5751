/* Shows and compares the elements of tensors. */
#ifndef IRC_DRIVER_ELEMENTS_H
#define IRC_DRIVER_ELEMENTS_H

#include "support/tensor.h"

/* One line: the dtype, the shape, the first elements, and the range of many. */
const char *elements_summary(Arena *arena, const Tensor *tensor);
/* Says where `actual` differs from `expected` by more than reordered float arithmetic explains.
 * Returns NULL if it does not. */
const char *elements_difference(Arena *arena, const Tensor *actual, const Tensor *expected);
/* How far `actual` is from `expected`, on average and at most. */
const char *elements_error(Arena *arena, const Tensor *actual, const Tensor *expected);

#endif
