#pragma once

#include "core/backends/coreml/container.h"
#include "core/backends/coreml/mil_function.h"

namespace ptescope::backends::coreml {

/// Converts `function` to a graph whose inputs and outputs are those that `container` names. Dynamic axes have the size
/// `kPendingBound`. A `const`, a known `constexpr_*` operation and a `read_state` whose result can alias the state
/// become values instead of instructions.
Method import_function(const MilFunction& function, const Container& container, const Blob& weight_file,
                       format::ReadLimit& read_limit);

}  // namespace ptescope::backends::coreml
