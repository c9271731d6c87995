#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/program/array.h"
#include "core/program/program.h"

/// The calls that `run_program` executes, and the sources that they are read from.
namespace ptescope::runtime {

struct MethodCall {
  int method = 0;  ///< Index into `Program::methods`.
  std::vector<HostValue> inputs;
  std::optional<std::vector<HostValue>> expected = std::nullopt;  ///< The expected outputs of a bundled test case.
};

/// Each of `arguments` is a .npy path for a tensor input, and a literal for any other input.
MethodCall parse_call_arguments(const Program& program, int method_index, std::span<const std::string> arguments);
/// Reads a JSON array of {"method": ..., "inputs": [...]}. Its .npy paths are relative to the directory of `path`.
std::vector<MethodCall> read_calls_file(const Program& program, const std::filesystem::path& path);
/// Returns one call per test case that is bundled with `program`, with its expected outputs if it has any.
std::vector<MethodCall> get_bundled_calls(const Program& program);

}  // namespace ptescope::runtime
