#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>

namespace ptescope::check {

/// Optional limits. A check fails if one is violated.
struct Budgets {
  std::optional<std::uint64_t> max_arena_bytes;  ///< The total size of the arenas of any one method.
  std::optional<std::uint64_t> max_file_bytes;   ///< The total size of the program and its data files.
  std::optional<double> min_delegated_fraction;  ///< The fraction of the FLOPs that run in delegates, from 0 to 1.
  /// The total of arenas, delegate workspace, delegate state and repacked weights. Read-only weights are not counted.
  std::optional<std::uint64_t> max_ram_bytes;
};

/// The device and the build that a program must run on. An unset field is not checked, except that `kernels` and
/// `texture_limits` then have defaults.
struct Target {
  std::string name;
  /// The ExecuTorch kernels that the build links. An entry is an operator name, a name prefix followed by `*`, or one
  /// of the libraries "portable", "optimized", "quantized", "llm", "cortex-m" and "cadence".
  std::optional<std::set<std::string>> kernels;
  std::optional<std::set<std::string>> backends;  ///< The IDs of the backends that the build links.
  std::optional<std::set<std::string>> dtypes;    ///< The names of the dtypes that the kernels are built for.
  std::optional<std::array<std::int64_t, 3>> texture_limits;  ///< The maximum extents of a Vulkan 3D texture.
  Budgets budgets;
  std::optional<std::string> chip;  ///< The system on a chip, such as "SM8650".
  std::optional<std::string> npu;   ///< The NPU configuration, such as "ethos-u55-128".
  std::optional<std::string> os;    ///< A name and a version: "iOS 17.4".
  std::optional<std::string> gpu;   ///< A CUDA architecture: "sm_86".
  /// The ExecuTorch release that the runtime and its kernels are built from: "1.4.1".
  std::optional<std::string> runtime_version;
};

/// Whether the build has a kernel for the operator `name`, such as "aten::add.out". If `target.kernels` is unset, the
/// build is assumed to link ExecuTorch's stock kernel libraries.
bool has_kernel(const Target& target, std::string_view name);

/// Reads a target profile. An unknown key is an error, since a misspelled key would silently disable a check.
Target load_target(const std::filesystem::path& path);

}  // namespace ptescope::check
