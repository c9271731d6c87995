#pragma once

#include <string_view>
#include <vector>

#include "core/format/payload_reader.h"
#include "core/program/backend_traits.h"

namespace ptescope::ops {
class OperatorTable;
}
namespace ptescope::plan {
struct Repartitioner;
}
namespace ptescope::partition {
struct PayloadWriter;
}
namespace ptescope::runtime {
struct Lowering;
}
namespace ptescope::check {
struct ExporterConstraints;
struct PayloadViolation;
struct Rule;
}  // namespace ptescope::check

/// Each backend is a subdirectory and a namespace that defines `kBackend`, and one line in registry.cpp. No other
/// directory includes headers from core/backends: each declares the lookup function that it needs, and registry.cpp
/// defines that function.
namespace ptescope::backends {

/// Every member is optional.
struct Backend {
  std::string_view id;            ///< As in the `BackendDelegate` table of a .pte file. Empty for a kernel library.
  std::string_view profile_json;  ///< The built-in partitioning profile.
  std::string_view variant_profile_json = {};  ///< A second profile, for hardware that supports other operators.
  BackendTraits traits = {};
  /// Defines the operators that occur only in the backend's graphs, or the kernels of a kernel library.
  void (*add_operators)(ops::OperatorTable& table) = nullptr;
  /// Returns the lowerings through which ptescope's runtime executes those operators.
  std::vector<runtime::Lowering> (*get_runtime_lowerings)() = nullptr;
  format::PayloadReader* read_payload = nullptr;
  const partition::PayloadWriter* writer = nullptr;  ///< Serializes a partition as a payload of this backend.
  /// Returns the `check` rules that validate the backend's payloads.
  std::vector<check::Rule> (*get_rules)() = nullptr;
  const plan::Repartitioner* repartitioner = nullptr;  ///< Rewrites the backend's calls and payloads for `replan`.
  /// Explains why the exporter's partitioner for this backend leaves a call undelegated.
  const check::ExporterConstraints* exporter_constraints = nullptr;
  /// Applies the checks of the backend's runtime to a call. Without it, `check` applies only the graph's shape rules.
  std::vector<check::PayloadViolation> (*validate_payload)(const Program&, const Method&,
                                                           const DelegateCall&) = nullptr;
};

}  // namespace ptescope::backends
