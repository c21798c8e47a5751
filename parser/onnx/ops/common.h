/* What several families of operators share: padding, sliding windows, and axes that only running
 * can tell. */
#ifndef IRC_PARSER_ONNX_OPS_COMMON_H
#define IRC_PARSER_ONNX_OPS_COMMON_H

#include "parser/onnx/converter.h"

/* In the order of ONNX's names for them: "constant reflect edge wrap". */
typedef enum { ONNX_PAD_CONSTANT, ONNX_PAD_REFLECT, ONNX_PAD_EDGE, ONNX_PAD_WRAP } OnnxPadMode;

/* Gives the last axes of `tensor` the sizes `extents`, with `before` new elements at the start of
 * each. A negative width, at either end, cuts elements off. `fill` is a scalar, or NULL for 0. */
const IrNode *onnx_pad(OnnxNode *node, const IrNode *tensor, IrList before, IrList extents,
                       OnnxPadMode mode, const IrNode *fill);

/* A window that slides over the spatial axes. Each list has an item for each of those. */
typedef struct {
    int rank;
    IrList image, kernel, strides, dilations;
    IrList before, after; /* The padding. "auto_pad" may make it symbolic. */
    IrList counts;        /* How many places the window takes. */
    bool rounds_up;
} OnnxWindow;

/* In the order of ONNX's names for them. */
typedef enum { ONNX_NOTSET, ONNX_VALID, ONNX_SAME_UPPER, ONNX_SAME_LOWER } OnnxAutoPad;
OnnxAutoPad onnx_auto_pad(OnnxNode *node);

/* The dimensions after the batch and the channels. */
IrList onnx_spatial_shape(OnnxNode *node, const char *name);
/* An attribute of `count` integers that are at least `least`, which is also their default. */
IrList onnx_window_attribute(OnnxNode *node, const char *name, int count, int least);
/* Those of the input `w`, which "kernel_shape" must agree with. */
IrList onnx_kernel_shape(OnnxNode *node);
/* Reads "strides", "dilations" and "pads". */
OnnxWindow onnx_read_window(OnnxNode *node, IrList image, IrList kernel);
/* The same, and then applies "auto_pad" and "ceil_mode", and counts the places. */
OnnxWindow onnx_slide_window(OnnxNode *node, IrList image, IrList kernel);
/* The distance from the first tap to just past the last. */
const IrNode *onnx_window_span(OnnxNode *node, const OnnxWindow *window, int axis);
/* The padding as a Relax attribute. If it is symbolic, that is zero and the result is false. */
bool onnx_literal_padding(OnnxNode *node, const OnnxWindow *window, IrList *padding);
/* `tensor` with all the padding that the window reads. */
const IrNode *onnx_pad_for_window(OnnxNode *node, const OnnxWindow *window, const IrNode *tensor,
                                  const IrNode *fill);
/* An int64 tensor of shape (taps, places): where along `axis` each tap reads at each place. */
const IrNode *onnx_tap_coordinates(OnnxNode *node, const OnnxWindow *window, int axis);
/* The same as positions in the flattened image. A tap in the padding gets the image's size. */
const IrNode *onnx_tap_positions(OnnxNode *node, const OnnxWindow *window);
/* Fails for more than three spatial axes. */
void onnx_limit_rank(OnnxNode *node, const OnnxWindow *window);
/* The Relax operator for the window's rank: "conv" and "_transpose" give R.nn.conv2d_transpose. */
const char *onnx_window_operator(OnnxNode *node, const OnnxWindow *window, const char *stem,
                                 const char *suffix);

/* The attributes of Conv, which its relatives share. */
#define ONNX_WINDOW "dilations = None, pads = None, strides = None"
#define ONNX_KERNEL ONNX_WINDOW ", group = 1, kernel_shape = None"
#define ONNX_CONVOLUTION ONNX_KERNEL ", auto_pad = 'NOTSET'"
/* Conv, of the inputs `x`, `w` and `bias`. A void `result` is the dtype of those. */
const IrNode *onnx_convolve(OnnxNode *node, DType result);

/* `vector` along `axis` of a tensor of that rank, whose other dimensions are 1. */
const IrNode *onnx_along(OnnxNode *node, const IrNode *vector, int axis, int rank);
/* The item of `values` for the one of `axes` that is `axis`, or else `fallback`. */
const IrNode *onnx_item_for(OnnxNode *node, IrList axes, int axis, IrList values,
                            const IrNode *fallback);
/* The elements before an axis, along it and after it, as a shape. The axis may be symbolic. */
IrList onnx_around_axis(OnnxNode *node, IrList shape, const IrNode *axis);
/* An input or an attribute that holds one integer. */
const IrNode *onnx_one_integer(OnnxNode *node, const char *name);
/* A reshape, or `tensor` itself if it has that shape already. */
const IrNode *onnx_as_shape(OnnxNode *node, const IrNode *tensor, IrList shape);

#endif
