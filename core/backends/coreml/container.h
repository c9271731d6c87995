#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/format/payload_reader.h"

namespace ptescope::backends::coreml {

/// The directory that the exporter flattened into a payload, and the model function that the delegate calls.
struct Container {
  std::map<std::string, Blob, std::less<>> files;  ///< Keyed by path, such as "model.mlpackage/Manifest.json".
  std::string function_name = "main";
  /// The function's inputs and outputs, in the order of the call's arguments.
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;

  /// Throws if there is no file at `path`.
  const Blob& get_file(std::string_view path) const;
};

/// Reads the file index and `metadata.json`. If the payload is a `CMJR` reference to a model that methods share, adds
/// its key to `contents.named_data_keys` and reads that model.
Container read_container(const format::PayloadSource& source, format::PayloadContents& contents);

}  // namespace ptescope::backends::coreml
