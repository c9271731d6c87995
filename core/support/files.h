#pragma once

#include <filesystem>
#include <span>
#include <string_view>

#include "core/support/blob.h"

namespace ptescope::inline support {

/// Memory-maps the file at `path`, page-aligned and paged in on demand. If another process truncates the file, the
/// truncated pages read as zeros. A pipe is read into memory instead, and "-" is standard input.
Blob map_file(const std::filesystem::path& path);

/// Whether a page of the mapping that contains `bytes` was accessed after truncation removed it from the file.
bool has_truncated_pages(const Blob& bytes);

/// Throws TransformRejected if the file that contains `bytes` was modified after it was mapped. A file that was
/// replaced by a rename keeps its contents, and so does not count as modified.
void require_unchanged_file(const Blob& bytes);

/// Starts recording the files that `map_file` maps, for `require_unchanged_inputs` and `require_not_input`. Intended
/// for a process that runs one command.
void enable_input_tracking();
/// Like `require_unchanged_file`, for every file that is mapped or was unmapped since `enable_input_tracking`. Does
/// nothing unless tracking is enabled. `write_file` calls it.
void require_unchanged_inputs();
/// Throws if writing `output` would replace a file that was mapped since `enable_input_tracking`.
void require_not_input(const std::filesystem::path& output);

/// Throws if `input` and `output` refer to the same file, even through different paths.
void require_distinct_files(const std::filesystem::path& input, const std::filesystem::path& output);

/// If `output` names standard output, reserves that stream for `write_file` and redirects all printed text to standard
/// error. Throws if standard output is already reserved.
void reserve_standard_output(const std::filesystem::path& output);

/// Follows symbolic links to the file that writing `path` would create or replace.
std::filesystem::path resolve_output_path(const std::filesystem::path& path);

/// Atomically writes the concatenation of `chunks` to `path`. Throws, and writes nothing, if one of the mapped `inputs`
/// was modified. A device, a pipe or an open file descriptor, such as /dev/stdout or "-", is written in place instead.
void write_file(const std::filesystem::path& path, std::span<const Blob> chunks, std::span<const Blob> inputs = {});
void write_file(const std::filesystem::path& path, std::string_view text, std::span<const Blob> inputs = {});

}  // namespace ptescope::inline support
