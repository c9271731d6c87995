#include "core/backends/vulkan/texture_limit.h"

#include <bit>

#include "core/backends/vulkan/reader.h"
#include "core/check/rules/rules.h"

namespace ptescope::backends::vulkan {
namespace {

using Extents = std::array<std::int64_t, 3>;  ///< The width, height and depth of a 3D texture, in texels.

/// A texel holds four adjacent elements along `packed_dim`: 0 is width, 1 is height and 2 is channels.
Extents compute_texture_extents(const Tensor& tensor, int packed_dim) {
  const auto get_size_from_end = [&](std::size_t reverse_index) {
    return reverse_index < tensor.sizes.size() ? tensor.sizes.rbegin()[reverse_index] : 1;
  };
  Extents extents{get_size_from_end(0), get_size_from_end(1), get_size_from_end(2)};
  extents[packed_dim] = (extents[packed_dim] + 3) / 4;
  extents[2] *= get_size_from_end(3);
  return extents;
}

/// Returns the texture's extents if any of them exceeds its entry of `limits`. If ExecuTorch's Vulkan backend selects
/// the packed dimension at load time, returns nullopt unless every choice exceeds `limits`.
std::optional<Extents> find_oversized_extents(const Tensor& tensor, const Extents& limits) {
  const auto layout = std::bit_cast<GpuLayout>(tensor.backend_layout);
  // For `memory_layout` 0 to 2, the value is the `packed_dim` of `compute_texture_extents`. Buffers, and textures with
  // any other explicit layout, are not checked.
  if (layout.storage_type == GpuLayout::kBufferStorage ||
      (layout.memory_layout > 2 && layout.memory_layout != GpuLayout::kUnset))
    return std::nullopt;
  if (tensor.has_data() && layout.storage_type == GpuLayout::kUnset)
    return std::nullopt;  // The consuming operator repacks such a constant.
  std::optional<Extents> extents;
  for (int packed_dim = 0; packed_dim < 3; ++packed_dim) {
    if (layout.memory_layout != GpuLayout::kUnset && layout.memory_layout != packed_dim) continue;
    extents = compute_texture_extents(tensor, packed_dim);
    if (std::ranges::equal(*extents, limits, std::less_equal())) return std::nullopt;
  }
  return extents;
}

void check_texture_limit(const analysis::Analysis& analysis, const check::Target& target,
                         check::rules::Findings& findings) {
  // The default is the exporter's `DEFAULT_TEXTURE_LIMITS`.
  const Extents limits = target.texture_limits.value_or(Extents{16384, 16384, 2048});
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    check::Finding finding{
        .severity = target.texture_limits ? check::Severity::Error : check::Severity::Warning,
        .certainty = check::Certainty::TargetDependent,
        .method = method.method->name,
        .fix = "Pass the device's texture_limits to VulkanPartitioner, which then keeps such tensors in buffers."};
    for (const auto& [payload, call_index] : check::rules::get_called_payloads(method)) {
      const DelegateCall& call = *method.method->instructions[call_index].get_delegate_call();
      if (method.method->delegates[call.delegate].backend != kBackendId) continue;
      for (const analysis::Storage& storage : payload->dataflow.storages) {
        const Tensor* tensor = payload->method->get_tensor(storage.get_defining_value());
        const auto extents = tensor ? find_oversized_extents(*tensor, limits) : std::nullopt;
        if (!extents) continue;
        if (finding.locations.empty()) {
          finding.message =
              fmt::format("A {} in the delegate at #{} needs a texture of {}, and the limit is {}.",
                          describe_tensor(*tensor), call_index, fmt::join(*extents, " × "), fmt::join(limits, " × "));
        }
        finding.bytes += storage.bytes;
        finding.locations.push_back({call_index});
      }
    }
    if (finding.locations.size() > 1)
      finding.message +=
          fmt::format(" In total, {} exceed the limit.", format_count(finding.locations.size(), "texture"));
    if (!finding.locations.empty()) findings.push_back(std::move(finding));
  }
}

}  // namespace

std::vector<check::Rule> get_rules() {
  return {{"texture-limit", "A Vulkan texture is over the limit", check_texture_limit}};
}

}  // namespace ptescope::backends::vulkan
