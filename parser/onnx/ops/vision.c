/* Sampling at the points of a grid, pooling of regions, and non-maximum suppression. */
#include "parser/onnx/ops/common.h"

/* ONNX's grid has the coordinates last. A line is sampled as an image of one row. */
static const IrNode *grid_sample(OnnxNode *node) {
    static const char *const methods[] = {"nearest", "bilinear", "bicubic"};
    int rank = onnx_spatial_shape(node, "x").count;
    if (rank > 3 || onnx_shape(node, "grid").count != rank + 2)
        onnx_fail(node, "the input and the grid must have one rank, from 3 to 5");
    int method = onnx_choice(node, "mode", "nearest linear cubic nearest bilinear bicubic") %
                 COUNT_OF(methods);
    DType dtype = ir_dtype(onnx_get(node, "x"));
    if (!dtype_is_float(dtype))
        ONNX(node, "x = R.astype(x, $)", dtype.bits < 32 ? DTYPE_FLOAT32 : DTYPE_FLOAT64);
    if (rank == 1)
        ONNX(node, "x = R.expand_dims(x, 2)\n"
                   "grid = R.expand_dims(R.concat([grid, R.zeros_like(grid)], 2), 1)");
    ONNX(node,
         "y = R.image.grid_sample(x, R.permute_dims(grid, [0, -1] + $), $, $, padding_mode, "
         "align_corners)",
         onnx_range(node, 1, rank == 3 ? 4 : 3), methods[method], rank == 3 ? "NCDHW" : "NCHW");
    return onnx_cast(node, ONNX(node, rank == 1 ? "R.squeeze(y, 2)" : "y"), dtype);
}

static const IrNode *affine_grid(OnnxNode *node) {
    IrList size = onnx_integers(node, "size");
    if (size.count != 4 && size.count != 5)
        onnx_fail(node, "'size' must have 4 or 5 items");
    return ONNX(node, "R.permute_dims(R.image.affine_grid(theta, $, align_corners), [0] + $ + [1])",
                onnx_sizes(node, ir_list_slice(size, 2, size.count)),
                onnx_range(node, 2, size.count));
}

static const IrNode *align_regions(OnnxNode *node) {
    bool is_shifted =
        onnx_get(node, "coordinate_transformation_mode") &&
        onnx_choice(node, "coordinate_transformation_mode", "output_half_pixel half_pixel");
    return ONNX(node,
                "aligned = $; rois = rois * spatial_scale - (0.5 if aligned else 0)\n"
                "rois = R.concat([R.expand_dims(R.astype(images, rois.dtype), 1), rois], 1)\n"
                "R.vision.roi_align(x, rois, [output_height, output_width], 1, sampling_ratio, "
                "aligned, mode=$)",
                is_shifted, onnx_choice(node, "mode", "avg max") ? "max_term" : "avg");
}

/* An empty tensor stands for an operand that is left out. */
static const IrNode *setting(OnnxNode *node, const char *name, const IrNode *fallback) {
    bool is_given =
        onnx_get(node, name) && !ir_is_int(ir_product(node->ctx, onnx_shape(node, name)), 0);
    return is_given ? onnx_get(node, name) : fallback;
}

static const IrNode *suppress(OnnxNode *node) {
    if (onnx_int(node, "center_point_box"))
        ONNX(node, "parts = R.split(boxes, 2, 2); center = parts[0]; half = parts[1] / 2\n"
                   "boxes = R.concat([center - half, center + half], 2)");
    const IrNode *zero = ir_int64(node->ctx, 0);
    ONNX(node, "found = R.vision.all_class_non_max_suppression(boxes, scores, $, $, $)",
         setting(node, "most", zero), setting(node, "overlap", zero),
         setting(node, "threshold", NULL));
    const IrNode *count = onnx_size(node, onnx_integers_of(node, ONNX(node, "found[1]")).items[0]);
    return ONNX(node, "R.strided_slice(found[0], [0], [0], [$], assume_inbound=True)", count);
}

#define REGIONS \
    "x, rois, images", "mode = 'avg', output_height = 1, output_width = 1, sampling_ratio = 0, " \
                       "spatial_scale = 1.0"

ONNX_FAMILY(vision) = {
    {"GridSample", "x, grid", "align_corners = 0, mode = 'linear', padding_mode = 'zeros'",
     .convert = grid_sample},
    {"AffineGrid", "theta, size", "align_corners = 0", .convert = affine_grid},
    {"RoiAlign", REGIONS, .convert = align_regions, .traits = ONNX_WIDENS},
    {"RoiAlign", REGIONS ", coordinate_transformation_mode = 'half_pixel'",
     .convert = align_regions, .since = 16, .traits = ONNX_WIDENS},
    {"MaxRoiPool", "x, rois", "pooled_shape, spatial_scale = 1.0",
     "R.vision.roi_pool(x, rois, pooled_shape, spatial_scale)"},
    {"NonMaxSuppression", "boxes, scores, most = None, overlap = None, threshold = None",
     "center_point_box = 0", .convert = suppress},
    {0},
};
