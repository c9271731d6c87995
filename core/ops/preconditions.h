#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/ops/conditions.h"
#include "core/ops/operator_def.h"

/// The notation of `Requires`, which states the preconditions of an operator's kernel as of ExecuTorch 1.7:
///
///     "self out: floating 2d contiguous; alpha: Scalar; same_dtype(self, out); size(self, 1) % groups == 0"
///
/// Clauses are separated by semicolons. A clause without a colon is a condition; see conditions.h. A clause with a
/// colon is a declaration: parameter names, then words that list what those parameters accept. A name may start or end
/// with the wildcard `*`, and a name that the operator lacks is ignored. The words of one category are alternatives,
/// and replace an earlier declaration's words of that category:
///
/// - types: `Tensor`, `Int`, `Double`, `Bool`, `Scalar` (any of those three), `String`, `Int[]`, `Double[]`, `Bool[]`,
///   `Tensor[]` and `Tensor?[]`. The suffix `?` also accepts None. A parameter that no clause gives a type has the
///   usual type for its name. The name `return` declares the type of a scalar operator's result;
/// - dtypes: a name such as `int64`, or `integer`, `floating`, `real` (both), `complex` or `any_dtype`;
/// - ranks: `0d`, `1d` and so on;
/// - strings: `'floor'`;
/// - dim orders: `contiguous`, `channels_last`, `nhwc` (see `DimOrderSet`) and `any_order`. With `same_order`, all
///   tensors that have this word must be contiguous, or all channels-last. `portable_same_order` is the same check, for
///   an operator whose optimized kernel omits it.
///
/// Dtypes, ranks and dim orders apply to a tensor, and to each tensor of a list.
namespace ptescope::ops {

/// A set of value types. Bit N stands for alternative N of `Value`; the next bit for a list of optional tensors.
using ValueTypeSet = std::uint16_t;

ValueTypeSet get_value_type(const Value& value);
/// "a Tensor", or "an Int or None".
std::string describe_value_types(ValueTypeSet types);

struct DimOrderSet {
  bool has_contiguous = false;
  bool has_channels_last = false;
  /// The rank-4 tensors that are channels-last, or have one channel, or have one pixel.
  bool has_nhwc = false;

  bool empty() const { return !has_contiguous && !has_channels_last && !has_nhwc; }
};

/// What one parameter accepts. A set that is empty accepts anything.
struct ParameterConstraint {
  ValueTypeSet types = 0;
  std::uint32_t dtypes = 0;  ///< Bit N stands for the dtype with code N.
  std::uint32_t ranks = 0;   ///< Bit N stands for rank N.
  std::vector<std::string_view> strings = {};
  DimOrderSet dim_orders = {};
  /// The kernels that check `same_order` for this parameter, if any does.
  std::optional<Enforcement> same_order = std::nullopt;
};

struct Preconditions {
  std::vector<ParameterConstraint> parameters;  ///< In the order of `OperatorSpec::parameters`.
  /// For a scalar operator. If empty, the result has the highest type (Bool, Int, Double) among the arguments.
  ValueTypeSet result_types = 0;
  std::vector<Condition> conditions;
};

/// Parses `def.preconditions`. Throws an Error if the notation is invalid.
Preconditions parse_preconditions(const OperatorDef& def);
/// Returns the cached result of `parse_preconditions` for an entry of the operator table, or null if `def` is not such
/// an entry or states no preconditions.
const Preconditions* find_preconditions(const OperatorDef& def);

}  // namespace ptescope::ops
