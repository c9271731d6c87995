#pragma once

#include "core/format/ptd.h"

namespace ptescope::backends::xnnpack {

/// Serializes a graph of `xnnpack::` operators to an XnnpackBackend payload, in which every constant is named data.
/// A constant or a list of scales that has a key keeps it without its data being read, unless `named_data` has other
/// memory under that key. Any other is added to `named_data`, keyed by content hash so that payloads share it. An input
/// or output that is not a tensor stands for an argument that the graph does not use. Throws TransformRejected if the
/// format cannot express `graph`.
Blob serialize_graph(const Method& graph, format::NamedDataMap& named_data);

}  // namespace ptescope::backends::xnnpack
