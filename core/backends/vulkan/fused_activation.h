#pragma once

#include "core/runtime/lowering/call.h"

namespace ptescope::backends::vulkan::lowerings {

/// Applies the call's `activation`, an operator that the Vulkan exporter fused into it. The arguments `activation_a`
/// and `activation_b` are the minimum and maximum of "clamp". For "leaky_relu", `activation_a` is the negative slope.
inline runtime::LazyTensor apply_fused_activation(const runtime::Call& call, const runtime::LazyTensor& x) {
  const std::string_view name = call.get_string("activation");
  if (name.empty() || name == "none") return x;
  return map_elements(x, [&](const runtime::Expr& value) {
    if (name == "relu") return maximum(value, 0);
    if (name == "clamp") return clamp(value, call.get_double("activation_a"), call.get_double("activation_b"));
    if (name == "leaky_relu") return select(value > 0, value, value * call.get_double("activation_a"));
    throw_error("activation must be none, relu, clamp or leaky_relu, got \"{}\"", name);
  });
}

}  // namespace ptescope::backends::vulkan::lowerings
