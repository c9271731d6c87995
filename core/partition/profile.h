#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/program/operators.h"

namespace ptescope::partition {

struct PayloadWriter;

/// The constraints that a backend places on the calls of one operator.
struct OperatorSupport {
  std::optional<std::set<std::string>> dtypes = {};   ///< Overrides the profile's dtypes.
  std::vector<std::string> constant_parameters = {};  ///< Parameters that must be constants.
  /// Maps a parameter name to its accepted literals, formatted as in the instruction listing.
  std::map<std::string, std::set<std::string>> allowed_literals = {};
  bool beyond_exporter = false;  ///< ptescope can delegate the operator, but the ExecuTorch partitioner does not.
  bool is_forced = false;        ///< The user allowed the operator, so its arguments are not checked.
};

/// The operators, dtypes and shapes that a backend supports. docs/partition.md describes the file format.
struct BackendProfile {
  std::string name;
  std::string backend;          ///< The backend id of its delegates.
  std::string checked_against;  ///< What the profile was validated against; empty if it was not validated.
  std::string partitioner;      ///< The Python expression that constructs the backend's partitioner.
  std::set<std::string> dtypes;
  std::size_t max_rank = 16;  ///< The highest supported tensor rank. The default is ExecuTorch's own limit.
  bool supports_dynamic_shapes = true;
  /// The backend computes only in integers, so a floating-point operator must be between a dequantize and a quantize.
  bool requires_quantization = false;
  bool can_own_state = false;     ///< A mutable buffer may move into a delegate and keep its contents between calls.
  bool can_mutate_state = false;  ///< Operators may update such a buffer in place.
  /// Keyed by name, such as "aten::add", or by name and overload.
  std::map<std::string, OperatorSupport, std::less<>> operators;
  /// User overrides, which take precedence over `operators`.
  std::set<std::string> allowed_operators, denied_operators;

  /// Whether ptescope can write payloads for `backend`.
  bool has_own_writer() const;
  /// Returns the backend's own writer, or else the writer of nested programs.
  const PayloadWriter& get_writer() const;
  /// Whether ptescope delegates an operator that the ExecuTorch partitioner does not.
  bool exceeds_exporter() const;

  /// Returns null if the backend does not support `op`.
  const OperatorSupport* find_support(const Operator& op) const;
  /// `name` is "aten::add", "aten::add.out" or "add". These throw if the operator table has no such operator.
  void allow_operator(const std::string& name);
  void deny_operator(const std::string& name);
  /// Makes the operator `name` supported or unsupported: removes it from `denied_operators` or `allowed_operators`,
  /// respectively, if it is there; otherwise calls `allow_operator` or `deny_operator`.
  void set_supported(const std::string& name, bool supported);
};

/// Returns the JSON text of each built-in profile. Defined by the backend registry.
std::vector<std::string_view> get_builtin_profile_sources();
const std::vector<BackendProfile>& get_builtin_profiles();

/// Returns the built-in profile named `name_or_path`, or else parses the file at that path.
BackendProfile find_profile(const std::string& name_or_path);
/// Parses the profile `json`, and throws if it is invalid. `base_sources` holds the JSON text of the profiles that an
/// `extends` key may name.
BackendProfile parse_profile(std::string_view json,
                             std::vector<std::string_view> base_sources = get_builtin_profile_sources());

}  // namespace ptescope::partition
