#pragma once

#include "core/ops/shape_rules.h"

/// The shape rules of the MIL operations whose arguments differ from those of the ATen operators.
namespace ptescope::backends::coreml {

ops::ShapeRule infer_mil_reshape, infer_mil_expand_dims, infer_mil_tile, infer_mil_shape, infer_mil_fill,
    infer_mil_range;
ops::ShapeRule infer_mil_slice_by_index, infer_mil_slice_by_size, infer_mil_crop, infer_mil_gather, infer_mil_gather_nd;
ops::ShapeRule infer_mil_matmul, infer_mil_conv, infer_mil_pool;

}  // namespace ptescope::backends::coreml
