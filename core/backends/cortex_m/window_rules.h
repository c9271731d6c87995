#pragma once

#include "core/ops/operator_def.h"

/// The window rules of the Cortex-M operators; see core/ops/window_rules.h. They allow only tiles that the exporter
/// could have emitted as calls, and for which CMSIS-NN 8.1 requires the scratch size of the untiled call on every
/// processor. A build with CORTEX_M_ENABLE_RUNTIME_CHECKS rejects any other size, even a larger one.
namespace ptescope::backends::cortex_m {

/// For a convolution that is not transposed. Its weight may be packed or depthwise.
ops::WindowRule map_filter_window;
/// For the elementwise operators, quantization and dequantization, `pad` and `transpose`, respectively.
ops::WindowRule map_pointwise_window, map_quantization_window, map_pad_window, map_transpose_window;

}  // namespace ptescope::backends::cortex_m
