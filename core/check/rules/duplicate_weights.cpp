#include <functional>

#include "core/analysis/weights.h"
#include "core/check/rules/rules.h"

namespace ptescope::check::rules {
namespace {

constexpr std::uint64_t kMinDuplicateBytes = 16 * kKiB;

void report_duplicates(const std::vector<analysis::Weight>& weights, Findings& findings) {
  Finding finding{
      .certainty = Certainty::Proved, .subject = "duplicates", .fix = "`ptescope replan` merges equal constants."};
  analysis::WeightedCounter copies;
  for (const auto& [original, copy] : analysis::find_duplicate_weights(weights, kMinDuplicateBytes)) {
    finding.bytes += copy->tensor->get_size_bytes();
    if (original->get_owner_name() != copy->get_owner_name()) {
      finding.fix =
          "A tied weight is stored once only if all of its users are in one backend: keep the output projection on "
          "the CPU. Quantizing either copy also helps.";
    }
    copies.add(fmt::format("{} in {} and in {}", describe_tensor(*copy->tensor), original->get_owner_name(),
                           copy->get_owner_name()),
               copy->tensor->get_size_bytes());
  }
  finding.message =
      fmt::format("{} of weights are stored twice: {}.", format_bytes(finding.bytes), copies.format_summary());
  if (!copies.empty()) findings.push_back(std::move(finding));
}

/// Returns a finding for the weights of at least `kMinOutlierBytes` that satisfy `is_outlier`. Returns nullopt if there
/// are none, or if the weights that satisfy `is_typical` hold at most a quarter of all elements. That threshold is low
/// because one embedding table, itself an outlier, can be half of a model.
/// The finding's message is only a size and a list, which the caller embeds in a sentence.
template <class IsTypical, class IsOutlier>
std::optional<Finding> find_outlier_weights(const std::vector<analysis::Weight>& weights, IsTypical is_typical,
                                            IsOutlier is_outlier) {
  constexpr std::uint64_t kMinOutlierBytes = 256 * kKiB;
  std::uint64_t typical_element_count = 0, total_element_count = 0;
  Finding finding{.severity = Severity::Note};
  analysis::WeightedCounter outliers;
  for (const analysis::Weight& weight : weights) {
    const Tensor& tensor = *weight.tensor;
    total_element_count += get_element_count(tensor.sizes);
    typical_element_count += is_typical(tensor) ? get_element_count(tensor.sizes) : 0;
    if (!is_outlier(tensor) || tensor.get_size_bytes() < kMinOutlierBytes) continue;
    outliers.add(describe_tensor(tensor), tensor.get_size_bytes());
    finding.bytes += tensor.get_size_bytes();
  }
  if (typical_element_count * 4 <= total_element_count || outliers.empty()) return std::nullopt;
  finding.message = fmt::format("{} ({})", format_bytes(finding.bytes), outliers.format_summary());
  return finding;
}

}  // namespace

void check_duplicate_weights(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  const std::vector<analysis::Weight> weights = analysis::collect_weights(*analysis.program);
  report_duplicates(weights, findings);
  const auto is_8bit_integer = [](const Tensor& tensor) {
    return is_integer(tensor.dtype) && get_element_bytes(tensor.dtype) == 1;
  };
  const auto is_full_precision = [](const Tensor& tensor) {
    return !tensor.encoding && is_floating_point(tensor.dtype) && get_element_bytes(tensor.dtype) >= 4;
  };
  if (auto finding = find_outlier_weights(weights, is_8bit_integer, is_full_precision)) {
    finding->subject = "wide";
    finding->message = fmt::format("The model is quantized, but {} of its weights are not.", finding->message);
    finding->fix =
        "Quantize them too, unless accuracy requires full precision. For an embedding, use embedding_quantize.";
    findings.push_back(*finding);
  }
  const auto is_external = [](const Tensor& tensor) { return tensor.source == DataSource::External; };
  if (auto finding = find_outlier_weights(weights, is_external, std::not_fn(is_external))) {
    finding->subject = "inside";
    finding->message = fmt::format("The weights are in a .ptd, but {} are still in the program.", finding->message);
    finding->fix = "Tag them as external too, before lowering.";
    findings.push_back(*finding);
  }
}

}  // namespace ptescope::check::rules
