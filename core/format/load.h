#pragma once

#include <filesystem>
#include <vector>

#include "core/program/program.h"

namespace ptescope::format {

struct LoadOptions {
  /// The .ptd files to use. If empty, uses each .ptd file in the program's directory that contains a required key.
  std::vector<std::filesystem::path> data_files = {};
  std::filesystem::path etrecord = {};  ///< An ETRecord that supplies source locations and names. May be empty.
  std::filesystem::path etdump = {};    ///< An ETDump that supplies instruction timings. May be empty.
  /// Accepts a file that ends inside a segment, and records the truncation in `Program::missing_data`.
  bool allow_truncated = false;
  /// The frequency of the clock that timed `etdump`, which the file does not record. The default is for nanoseconds.
  double ticks_per_second = 1e9;
};

/// Maps, verifies and parses a .pte, .bpte or .ptn file without reading its weights. Throws an Error that names the
/// file and the cause.
Program load_program(const std::filesystem::path& path, const LoadOptions& options = {});

/// Parses the payloads of the delegates that were added to `method` after loading, and sets their graphs and summaries.
/// Throws if one cannot be parsed.
void import_payloads(Method& method, Program& program);

/// Like `load_program`, for bytes in memory. `file.path` is used in messages and, if it names a regular file, to find
/// the .ptd files in its directory.
Program read_program(const SourceFile& file, const LoadOptions& options = {});

}  // namespace ptescope::format

// The public API, in the top-level namespace.
namespace ptescope {
using format::load_program;
using format::LoadOptions;
}  // namespace ptescope
