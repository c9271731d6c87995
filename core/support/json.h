#pragma once

#include <filesystem>
#include <string>

#include <nlohmann/json.hpp>

namespace ptescope::inline support {

/// Preserves key insertion order. Lookup is linear, so parse large objects as `nlohmann::json`.
using Json = nlohmann::ordered_json;

/// On a syntax error, throws an Error that names `path` and the line and column.
Json read_json(const std::filesystem::path& path);

/// Returns the message of `error` without the library's "[json.exception...]" prefix.
std::string format_json_error(const Json::exception& error);

/// Returns indented ASCII with a final newline. Bytes that are not valid UTF-8 become U+FFFD.
std::string serialize_json(const Json& json);

}  // namespace ptescope::inline support
