#pragma once

#include "core/runtime/lowering/common.h"

/// The parts of the resampling lowerings that backends use for their own operators.
namespace ptescope::runtime {

/// One dimension of an image that is being resized.
struct ResizeAxis {
  std::function<Expr(const Expr&)> read;  ///< Returns the input pixel at an index along this axis.
  std::int64_t input_size = 0;
  double ratio = 1;             ///< Input pixels per output pixel.
  bool aligns_corners = false;  ///< PyTorch's `align_corners`: the centers of the corner pixels coincide.
};

/// Returns the value of output pixel `i` along one axis.
using ResizeSampler = std::function<Expr(const ResizeAxis& axis, const Expr& i)>;

Expr sample_linear(const ResizeAxis& axis, const Expr& i);
/// Resizes `x`, which is [N, C, H, W], to the call's output size or by its scale factors.
LazyTensor resize_image(const Call& call, LazyTensor x, const ResizeSampler& sample);

}  // namespace ptescope::runtime
