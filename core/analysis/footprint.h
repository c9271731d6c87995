#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/program/program.h"

/// The deployment footprint of a program: file size, RAM, and the kernels and backends to link.
namespace ptescope::analysis {

/// The enumerators are in alphabetical order of their display names. File parts of equal size are sorted by this order.
enum class FilePartKind {
  Constants,
  DelegatePayloads,
  DelegateWeights,
  InitialState,
  NamedData,
  Padding,
  Program,
  TestCases
};
std::string_view get_file_part_name(FilePartKind kind);
/// Returns the kind of the bytes of `tensor`, which must have data.
FilePartKind get_file_part_kind(const Tensor& tensor, bool is_in_payload);

/// Bytes of the file with one purpose, owner and dtype.
struct FilePart {
  FilePartKind kind{};
  std::string owner;  ///< The name of the first method that uses the bytes, or the backend id. May be empty.
  std::string dtype;  ///< The stored element type. Empty if the bytes are not tensor data.
  std::uint64_t bytes = 0;
};

/// Returns parts whose sizes sum to the file size, largest first.
std::vector<FilePart> compute_file_parts(const Program& program);

/// How reliable a size is, from most to least accurate.
enum class Accuracy { Exact, Estimated, Unknown };
std::string_view get_accuracy_name(Accuracy accuracy);

/// One category of memory use.
struct MemoryItem {
  enum class Kind {
    Activations,
    State,
    Weights,
    CallerTensors,
    BackendWeights,
    BackendWorkspace,
    OpaquePayloads,
    BackendIndirection,
    BackendOverhead,
    MethodMetadata
  };
  Kind kind{};
  std::uint64_t bytes = 0;  ///< A lower bound if `accuracy` is `Unknown`.
  Accuracy accuracy = Accuracy::Exact;
  std::string note;  ///< A phrase that explains the item to the user.
  /// The id of the backend that owns the memory, "runner" for a KV cache that the runner owns, or else empty. `State`
  /// and `Weights` items occur both with and without it.
  std::string backend = {};
  /// For packed weights, their size if the backend is built with its weights cache, which keeps one copy of each.
  std::optional<std::uint64_t> bytes_with_weights_cache = std::nullopt;

  /// For example "activations", or the backend's ID followed by " weights".
  std::string get_name() const;
  /// Whether the bytes can stay in flash or be mapped from the file, and so need no RAM.
  bool is_read_only() const { return kind == Kind::Weights; }
};

/// The memory use with every method loaded.
struct MemoryBudget {
  std::vector<MemoryItem> items;
  std::uint64_t get_total_bytes() const;
  std::uint64_t get_ram_bytes() const;  ///< The total without the read-only items.
  /// Like `get_ram_bytes`, with each item's `bytes_with_weights_cache` where it has one.
  std::uint64_t get_ram_bytes_with_weights_cache() const;
  Accuracy get_accuracy() const;  ///< The accuracy of the least accurate item.
};

/// What a build must link to run the program.
struct BuildManifest {
  struct Kernel {
    std::string name;  ///< "aten::add.out"
    std::uint64_t call_count = 0;
    std::set<DType> dtypes;  ///< The dtypes of the tensor arguments of its calls.
  };
  std::vector<Kernel> kernels;  ///< Sorted by name.
  std::set<std::string> backends;
  std::set<DType> dtypes;  ///< The union of the `dtypes` of `kernels`.
};

BuildManifest compute_build_manifest(const Program& program);
/// Returns a value for `EXECUTORCH_SELECT_OPS_LIST`: the kernel names joined by commas, without the primitive operators
/// that every ExecuTorch build includes.
std::string format_selective_build_list(const BuildManifest& manifest);

}  // namespace ptescope::analysis
