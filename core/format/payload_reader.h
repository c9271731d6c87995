#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/program/payload_summary.h"
#include "core/program/program.h"

namespace ptescope::format {

class DataStore;
class ReadLimit;

/// A delegate payload, with the context that is needed to resolve its named data.
struct PayloadSource {
  Blob bytes;
  std::string method_name;  ///< The method that has the delegate.
  ReadLimit& read_limit;
  DataStore& store;
  std::span<const CompileSpec> compile_specs = {};
};

/// What a reader decoded: a graph, a summary, or both.
struct PayloadContents {
  std::optional<Method> graph = std::nullopt;  ///< The reader need not validate its indices: the loader does.
  std::optional<PayloadSummary> summary = std::nullopt;
  std::vector<std::string> named_data_keys = {};  ///< The keys of the named data that the payload references.
};

/// Decodes a payload. Throws an Error if it is corrupt or has an unknown version; the payload then stays opaque.
using PayloadReader = PayloadContents(const PayloadSource& source);

/// Returns null if the backend has no reader. Defined by the backend registry.
PayloadReader* find_payload_reader(std::string_view backend_id);

/// Infers maximum sizes for the unbounded tensors in the graph of each delegate of `caller`, from the maximum sizes of
/// the arguments of the delegate's first call. A graph is changed only if that bounds all of its tensors.
/// Defined by the backend registry, because it needs shape inference.
void infer_payload_bounds(Method& caller, ReadLimit& read_limit);

/// Reads and validates the methods of a .ptn file from its entry `program.ptg`. Defined by the backend registry.
std::vector<Method> read_package_methods(const PayloadSource& source);

}  // namespace ptescope::format
