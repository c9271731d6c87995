#include <cmath>
#include <cstring>

#include "core/analysis/inlined_graph.h"
#include "core/check/rules/rules.h"

namespace ptescope::check::rules {
namespace {

/// Counts the elements of `bytes` that are not finite, other than those whose bits equal `ignored_bits`.
/// `exponent_mask` has the bits of the exponent set.
template <class Bits>
std::uint64_t count_non_finite_bit_patterns(std::string_view bytes, Bits exponent_mask, Bits ignored_bits) {
  // A counter as narrow as the elements keeps the vectorized loop short. A block has at most 32,768 elements.
  Bits count = 0;
  const auto count_element = [&](std::size_t index) {
    Bits bits = 0;
    std::memcpy(&bits, &bytes[index * sizeof(Bits)], sizeof(Bits));
    count += static_cast<Bits>((bits & exponent_mask) == exponent_mask) & static_cast<Bits>(bits != ignored_bits);
  };
  // At -O2, GCC vectorizes the inner loop only because its trip count is a constant.
  constexpr std::size_t kChunkLength = 256;
  const std::size_t element_count = bytes.size() / sizeof(Bits);
  std::size_t index = 0;
  for (; index + kChunkLength <= element_count; index += kChunkLength) {
    for (std::size_t offset = 0; offset < kChunkLength; ++offset) count_element(index + offset);
  }
  for (; index < element_count; ++index) count_element(index);
  return count;
}

constexpr std::uint64_t kScanBlockBytes = 64 * kKiB;

/// Counts the NaNs and infinities in `bytes`, which has at most `kScanBlockBytes`. If `may_be_mask` is true, negative
/// infinity is not counted, since it is the usual value of an attention mask.
std::uint64_t count_non_finite_elements(DType dtype, std::string_view bytes, bool may_be_mask) {
  const auto count = [&]<class Bits>(Bits exponent_mask) {
    constexpr Bits kSignBit = Bits{1} << (8 * sizeof(Bits) - 1);
    return count_non_finite_bit_patterns<Bits>(bytes, exponent_mask, may_be_mask ? kSignBit | exponent_mask : 0);
  };
  switch (dtype) {
    case DType::Float16:
      return count(std::uint16_t{0x7C00});
    case DType::BFloat16:
      return count(std::uint16_t{0x7F80});
    case DType::Float32:
      return count(std::uint32_t{0x7F80'0000});
    case DType::Float64:
      return count(std::uint64_t{0x7FF0'0000'0000'0000});
    default:
      return 0;
  }
}

/// Floating-point data of the file: a constant, the initial value of a buffer, or the scales of a quantized tensor.
struct FloatData {
  const Tensor* tensor = nullptr;
  const analysis::MethodAnalysis* method = nullptr;  ///< The program's method that contains `tensor`.
  bool is_scales = false;

  const Blob& get_bytes() const { return is_scales ? tensor->quantization->scales : tensor->data; }
  DType get_dtype() const { return is_scales ? tensor->quantization->scale_dtype : tensor->dtype; }
};

/// Appends the data of `graph` and of its payloads to `items`. Skips each graph and blob that is in `visited`.
void collect_float_data(const Method& graph, const analysis::MethodAnalysis& method, std::set<const void*>& visited,
                        std::vector<FloatData>& items) {
  if (!visited.insert(&graph).second) return;
  for (const Value& value : graph.values) {
    const auto* tensor = std::get_if<Tensor>(&value);
    // The bytes of an encoded tensor are not an array of elements.
    if (!tensor || tensor->encoding) continue;
    const FloatData item{tensor, &method, /*is_scales=*/tensor->quantization != nullptr};
    if (is_floating_point(item.get_dtype()) && !item.get_bytes().empty() &&
        visited.insert(item.get_bytes().data()).second)
      items.push_back(item);
  }
  for (const Delegate& delegate : graph.delegates) {
    if (delegate.graph) collect_float_data(*delegate.graph, method, visited, items);
  }
}

/// Returns the address of the data of each constant that is a weight or a bias in `method`: an operand of a matmul, a
/// convolution or a normalization, directly or after operators that read only constants.
std::set<const std::byte*> find_layer_parameters(const analysis::MethodAnalysis& method) {
  const analysis::InlinedGraph graph(method);
  const auto source_constants = analysis::find_source_constants(graph);
  std::set<const std::byte*> addresses;
  for (const analysis::InlinedOperation& operation : graph.operations) {
    if (!is_contraction(operation.def->kind) && operation.def->kind != OperatorKind::Norm) continue;
    for (const analysis::DefinitionUse& use : operation.uses) {
      // `baddbmm` and `addmm` may add a mask, which unlike a bias has several axes.
      const Tensor* tensor = operation.get_tensor(use.value);
      const bool is_factor =
          use.value == find_weight_operand(operation) || use.value == find_activation_operand(operation);
      if (const auto constant = source_constants[use.definition];
          constant && tensor && (is_factor || tensor->sizes.size() <= 1))
        addresses.insert(graph.definitions[*constant].tensor->data.data());
    }
  }
  return addresses;
}

}  // namespace

void check_non_finite_weights(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  constexpr std::uint64_t kMaxScannedBytes = kKiB * kKiB * kKiB;
  std::vector<FloatData> items;
  std::set<const void*> visited;
  for (const analysis::MethodAnalysis& method : analysis.methods)
    collect_float_data(*method.method, method, visited, items);
  std::uint64_t total_bytes = 0;
  for (const FloatData& item : items) total_bytes += item.get_bytes().size();
  // Larger models are sampled: the first `kScanBlockBytes` of every `stride_bytes` of each tensor are scanned.
  const std::uint64_t stride_bytes = kScanBlockBytes * (1 + total_bytes / kMaxScannedBytes);
  const auto count_elements = [&](const FloatData& item, bool may_be_mask) {
    std::uint64_t count = 0;
    for (std::uint64_t offset = 0; offset < item.get_bytes().size(); offset += stride_bytes) {
      count += count_non_finite_elements(
          item.get_dtype(), item.get_bytes().as_string_view().substr(offset, kScanBlockBytes), may_be_mask);
    }
    return count;
  };

  Finding finding{.certainty = Certainty::Inferred,
                  .subject = "weights",
                  .fix = "Check the checkpoint for divergence, and any cast to half precision for overflow."};
  analysis::WeightedCounter affected_weights;
  std::map<const analysis::MethodAnalysis*, std::set<const std::byte*>> parameters_by_method;
  std::uint64_t non_finite_count = 0;
  for (const FloatData& item : items) {
    std::uint64_t count = count_elements(item, /*may_be_mask=*/false);
    if (count == 0) continue;
    const Tensor& tensor = *item.tensor;
    if (!parameters_by_method.contains(item.method))
      parameters_by_method[item.method] = find_layer_parameters(*item.method);
    if (!item.is_scales && !parameters_by_method[item.method].contains(tensor.data.data())) {
      // Any other one-element tensor is a literal, such as the fill value of a `where`. Infinity is also the usual
      // initial value of a running minimum or maximum.
      const bool may_be_intended = get_element_count(tensor.sizes) <= 1 ||
                                   (tensor.placement && !std::isnan(read_element(tensor.dtype, tensor.data.data())) &&
                                    count == get_element_count(tensor.sizes));
      count = may_be_intended ? 0 : count_elements(item, /*may_be_mask=*/true);
    }
    if (count == 0) continue;
    non_finite_count += count;
    affected_weights.add(
        (item.is_scales ? "the scales of " : "") + (tensor.name.empty() ? describe_tensor(tensor) : tensor.name),
        tensor.get_size_bytes());
    finding.bytes += tensor.get_size_bytes();
  }
  if (non_finite_count == 0) return;
  finding.message =
      fmt::format("{}{} NaN or infinite, in {}.", stride_bytes > kScanBlockBytes ? "At least " : "",
                  format_count(non_finite_count, "weight is", "weights are"), affected_weights.format_summary());
  findings.push_back(std::move(finding));
}

}  // namespace ptescope::check::rules
