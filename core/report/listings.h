#pragma once

#include <string>

#include "core/analysis/analysis.h"

/// Exports a method in the formats of other tools.
namespace ptescope::report {

/// Returns a header and one CSV row per `analysis::Storage`, except for scalars.
std::string format_tensors_csv(const analysis::MethodAnalysis& analysis);
/// Returns arena 1 as a CSV packing problem for MiniMalloc or `ptescope pack`, with one row per
/// `analysis::AliasSetExtent`, which is a group of storages that must move together. Lifetimes are half-open ranges of
/// instruction indices, and sizes are rounded up to a multiple of 16 bytes.
std::string format_lifetimes_csv(const analysis::MethodAnalysis& analysis);
/// Returns the dataflow graph in Graphviz DOT format.
std::string format_graph_dot(const analysis::MethodAnalysis& analysis);

}  // namespace ptescope::report
