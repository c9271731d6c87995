#include "core/analysis/describe_payload.h"

#include <set>
#include <utility>

#include <fmt/format.h>

#include "core/analysis/describe.h"
#include "core/support/text.h"

namespace ptescope::analysis {
namespace {

const char* get_scheme_label(Quantization::Scheme scheme) {
  switch (scheme) {
    case Quantization::Scheme::PerTensor:
      return "per tensor";
    case Quantization::Scheme::PerChannel:
      return "per channel";
    case Quantization::Scheme::PerGroup:
      return "per group";
    case Quantization::Scheme::PerToken:
      return "per token, at run time";
  }
  std::unreachable();
}

/// Appends the members of `summary` that apply only to a payload without a graph.
void append_declared_totals(const PayloadSummary& summary, std::vector<PayloadProperty>& properties) {
  if (summary.weight_bytes) {
    properties.push_back(
        {"Weights", format_bytes(*summary.weight_bytes) +
                        (summary.weights.empty() ? "" : " in " + format_count(summary.weights.size(), "tensor"))});
  }
  if (!summary.state.empty()) {
    std::uint64_t state_bytes = 0;
    for (const Tensor& buffer : summary.state) state_bytes += buffer.get_size_bytes();
    properties.push_back({"State", format_bytes(state_bytes) + " in " + format_count(summary.state.size(), "buffer")});
  }
  for (const GraphSignature& signature : summary.signatures) {
    properties.push_back({"Graph " + signature.name, format_count(signature.inputs.size(), "input") + ", " +
                                                         format_count(signature.outputs.size(), "output")});
  }
}

}  // namespace

std::string get_payload_target(const Delegate& delegate) { return delegate.summary ? delegate.summary->target : ""; }

std::vector<PayloadProperty> describe_payload(const Delegate& delegate) {
  if (!delegate.summary) return {};
  const PayloadSummary& summary = *delegate.summary;
  std::vector<PayloadProperty> properties;
  if (!summary.target.empty()) properties.push_back({std::string(kTargetPropertyName), summary.target});
  properties.append_range(summary.properties);
  if (summary.workspace_bytes) properties.push_back({"Workspace", format_bytes(*summary.workspace_bytes)});
  if (!delegate.graph) append_declared_totals(summary, properties);
  return properties;
}

std::map<std::string, std::vector<PayloadProperty>> describe_payloads_by_backend(const Method& method) {
  struct MergedProperty {
    std::size_t index = 0;  ///< The property's index in its backend's entry of `properties_by_backend`.
    std::set<std::string> values;
  };
  std::map<std::string, std::vector<PayloadProperty>> properties_by_backend;
  std::map<std::pair<std::string, std::string>, MergedProperty> merged_properties;  // By backend and name.
  std::set<const PayloadSummary*> visited_summaries;
  for (const Delegate& delegate : method.delegates) {
    if (!visited_summaries.insert(delegate.summary.get()).second) continue;
    for (const PayloadProperty& property : describe_payload(delegate)) {
      std::vector<PayloadProperty>& properties = properties_by_backend[delegate.backend];
      const auto [entry, is_new] =
          merged_properties.try_emplace({delegate.backend, property.name}, MergedProperty{properties.size(), {}});
      if (is_new) properties.push_back({property.name, {}});
      entry->second.values.insert(property.value);
    }
  }
  for (const auto& [key, merged] : merged_properties) {
    properties_by_backend[key.first][merged.index].value =
        format_truncated_list({merged.values.begin(), merged.values.end()});
  }
  return properties_by_backend;
}

std::vector<DeclaredTensor> list_declared_tensors(const Delegate& delegate) {
  if (!delegate.summary || delegate.graph) return {};
  std::vector<DeclaredTensor> declared_tensors;
  const auto add_tensors = [&](std::string_view role, const std::vector<Tensor>& tensors) {
    for (const Tensor& tensor : tensors) declared_tensors.push_back({role, &tensor});
  };
  if (!delegate.summary->signatures.empty()) {
    add_tensors("input", delegate.summary->signatures.front().inputs);
    add_tensors("output", delegate.summary->signatures.front().outputs);
  }
  add_tensors("state", delegate.summary->state);
  add_tensors("weight", delegate.summary->weights);
  return declared_tensors;
}

std::string describe_quantization(const Tensor& tensor) {
  if (!tensor.quantization) return {};
  const Quantization& quantization = *tensor.quantization;
  std::string text = fmt::format("{} bits, {}", quantization.bits, get_scheme_label(quantization.scheme));
  if (quantization.scheme == Quantization::Scheme::PerGroup) text += fmt::format(" of {}", quantization.group_size);
  if (quantization.scheme == Quantization::Scheme::PerTensor)
    text += fmt::format(", scale {:g}, zero point {}", quantization.scale, quantization.zero_point);
  return text;
}

}  // namespace ptescope::analysis
