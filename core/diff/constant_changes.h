#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/diff/match.h"

namespace ptescope::diff {

enum class ConstantProperty { DataType, Sizes, Values };
/// "dtype", "shape" or "values".
std::string_view get_property_name(ConstantProperty property);

/// A constant, an initial value of state, or an opaque payload that differs. Its IDs refer to the new program.
struct ChangedConstant {
  std::string method;                   ///< The method name.
  std::vector<int> delegate_calls;      ///< The instruction index of each enclosing delegate call, outermost first.
  ValueId value = kNoValue;             ///< kNoValue for an opaque payload.
  std::string name;                     ///< The tensor name, the named data key or "BACKEND payload". May be empty.
  ConstantProperty changed_property{};  ///< The first property that differs.
  std::string old_type;                 ///< The dtype and shape, or the size of an opaque payload, such as "64 bytes".
  std::string new_type;
  std::uint64_t bytes = 0;  ///< The size in the new program.
};

struct ConstantChanges {
  /// In method order. Data that several tensors refer to is listed once.
  std::vector<ChangedConstant> changed;
  std::size_t missing_count = 0;  ///< Pairs that were not compared because their data is missing.
};

/// Compares the corresponding constants of each pair of `methods`, including those in payloads and in data files. It
/// reads all of their data, so the time is proportional to the size of the weights.
ConstantChanges find_constant_changes(const analysis::Analysis& before, const analysis::Analysis& after,
                                      const std::vector<MethodMatch>& methods);

/// Returns, for example, "%3 (float32[8, 8]) in #2" for an unnamed constant inside the delegate call at instruction 2,
/// or "fc.weight (from float32[8] to float16[8])".
std::string describe_constant_change(const ChangedConstant& constant);

}  // namespace ptescope::diff
