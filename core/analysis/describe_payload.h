#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/program/payload_summary.h"
#include "core/program/program.h"

/// Formats a `PayloadSummary` for the CLI, the GUI and the reports. Text from the file is not escaped.
namespace ptescope::analysis {

/// The name of the property that holds `PayloadSummary::target`.
inline constexpr std::string_view kTargetPropertyName = "Target";

/// Returns the hardware or OS that the payload was compiled for, or an empty string.
std::string get_payload_target(const Delegate& delegate);

/// Returns the target and the other properties of the summary, then its totals, such as the workspace size.
std::vector<PayloadProperty> describe_payload(const Delegate& delegate);

/// Merges `describe_payload` over the delegates of `method`, by backend. A property lists each distinct value once.
std::map<std::string, std::vector<PayloadProperty>> describe_payloads_by_backend(const Method& method);

/// A tensor that a payload without a graph declares.
struct DeclaredTensor {
  std::string_view role;  ///< "input", "output", "state" or "weight".
  const Tensor* tensor = nullptr;
};
/// Returns the tensors that the summary of `delegate` declares. The inputs and outputs are those of the first
/// signature, which is the one that a delegate call runs. The result points into `delegate.summary`, and is empty if
/// `delegate` has a graph or no summary.
std::vector<DeclaredTensor> list_declared_tensors(const Delegate& delegate);

/// "8 bits, per tensor, scale 0.25, zero point 128", or an empty string if `tensor` is not quantized.
std::string describe_quantization(const Tensor& tensor);

}  // namespace ptescope::analysis
