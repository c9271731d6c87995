#pragma once

#include <compare>
#include <functional>

#include "core/backends/vgf/spirv_module.h"

namespace ptescope::backends::vgf {

/// Identifies a Vulkan descriptor by its descriptor set number and its binding number in that set.
struct DescriptorBinding {
  std::uint32_t set = 0;
  std::uint32_t binding = 0;
  auto operator<=>(const DescriptorBinding&) const = default;
};

/// How a graph module accesses the resources and constants of its segment.
struct SegmentInterface {
  std::function<ValueId(DescriptorBinding)> read_resource;
  std::function<void(DescriptorBinding, ValueId)> write_resource;
  std::function<ValueId(std::uint32_t graph_constant_id)> get_or_add_constant;
};

/// Adds the operators of the graph `entry_point` to `builder`.
void import_spirv_graph(const SpirvModule& module, std::string_view entry_point, const SegmentInterface& segment,
                        tosa::GraphBuilder& builder);

}  // namespace ptescope::backends::vgf
