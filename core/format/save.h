#pragma once

#include <filesystem>
#include <vector>

#include "core/program/program.h"

namespace ptescope::format {

/// Throws TransformRejected if `program` is a .ptn.
void require_pte(const Program& program);

/// Serializes `program` to a .pte that the ExecuTorch runtime loads, as chunks to concatenate. Weights are not copied.
/// Data that several tensors share, in whole or as slices, is stored once. External data stays external. Unused values,
/// operators and delegates are written too. Rejects a program with unknown fields or missing data.
std::vector<Blob> serialize_program(const Program& program);

/// Throws if `output` is one of the files that `program` was loaded from.
void require_not_source(const Program& program, const std::filesystem::path& output);

/// Returns the mapped bytes of the files that `program` was loaded from, which `write_file` checks for changes.
std::vector<Blob> list_source_bytes(const Program& program);

/// Writes `program` to `path`. Never overwrites its source files, and writes nothing if one changed after loading.
void save_program(const Program& program, const std::filesystem::path& path);

/// Returns the chunks of `serialize_program` concatenated.
Blob serialize_to_blob(const Program& program);

}  // namespace ptescope::format

// The public API, in the top-level namespace.
namespace ptescope {
using format::save_program;
}  // namespace ptescope
