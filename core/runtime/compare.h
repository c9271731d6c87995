#pragma once

#include <optional>
#include <string>

#include "core/format/etdump.h"
#include "core/runtime/runtime.h"

namespace ptescope::runtime {

/// Floats match if |actual - expected| <= absolute + relative * |expected|. Other values must be equal.
struct Tolerance {
  double relative = 1e-3;
  double absolute = 1e-4;
};

/// Describes how `actual` differs from `expected`, or returns nullopt if they match. NaN matches NaN.
std::optional<std::string> find_value_difference(const HostValue& actual, const HostValue& expected,
                                                 const Tolerance& tolerance);

/// The first instruction whose result differs from an ETDump.
struct Divergence {
  int instruction = 0;       ///< The index of the instruction in its method.
  ValueId value = kNoValue;  ///< The differing tensor, or kNoValue if the two runs took different branches.
  std::string description;
};

/// Steps through one call and finds the first tensor logged in `traced_run` that differs from the value that `runtime`
/// computes. `debug_buffer` holds the tensor data that the ETDump refers to. The call continues after a divergence.
std::optional<Divergence> find_first_divergence(Runtime& runtime, const analysis::MethodAnalysis& method,
                                                std::span<const HostValue> inputs, const format::TracedRun& traced_run,
                                                const Blob& debug_buffer, const Tolerance& tolerance);

}  // namespace ptescope::runtime
