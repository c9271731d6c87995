#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/analysis/cache.h"
#include "core/analysis/cost.h"
#include "core/analysis/dataflow.h"
#include "core/analysis/footprint.h"
#include "core/analysis/repeated_blocks.h"
#include "core/analysis/state.h"

namespace ptescope::inline program {
struct PayloadMemory;
}

namespace ptescope::analysis {

struct DecoderStructure;

/// The inputs and outputs of one delegate call.
struct DelegateBoundary {
  int instruction_index = 0;
  DelegateId delegate{};
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::uint64_t input_bytes = 0;
  std::uint64_t output_bytes = 0;
  /// True if the payload does not state its input count, so `inputs` and `outputs` are split heuristically.
  bool is_io_split_inferred = false;
  /// The scratch memory that the call needs outside the arenas. Nullopt if it is unknown.
  std::optional<std::uint64_t> workspace_bytes = std::nullopt;
};

/// Floating-point operation counts inside and outside delegates.
struct FlopCounts {
  double delegated = 0;
  double undelegated = 0;
  bool is_complete = true;  ///< False if the FLOPs of an opaque delegate or operator are missing from the counts.

  /// Returns `delegated / (delegated + undelegated)`, 0 if both are 0, or nullopt if `is_complete` is false.
  std::optional<double> get_delegated_fraction() const;
};

struct MethodAnalysis {
  const Method* method = nullptr;
  Dataflow dataflow;
  std::vector<ArenaUsage> arenas;
  std::vector<Hazard> hazards;
  std::vector<StateBuffer> state;
  std::vector<InstructionCost> costs;  ///< Indexed by instruction.
  FlopCounts flops;
  std::vector<DelegateBoundary> delegate_boundaries;
  Outline outline;  ///< The repeated blocks, such as decoder layers, and the sections around them.
  /// The analysis of each delegate's graph; null for an opaque delegate.
  IdVector<DelegateId, std::shared_ptr<const MethodAnalysis>> payloads;
  /// The RAM of each delegate; null if it is opaque or its backend has no `BackendTraits::estimate_payload_memory`.
  IdVector<DelegateId, std::shared_ptr<const PayloadMemory>> payload_memory;

  /// If `buffer`, an element of `state`, is inside a delegate's graph, returns the same buffer in the analysis of that
  /// graph, where its readers and writers are the graph's instructions. Returns null for any other buffer.
  const StateBuffer* find_payload_buffer(const StateBuffer& buffer) const;
  /// Whether the method calls a delegate whose payload is opaque or has an instruction of unknown cost.
  bool has_opaque_delegate() const;
  /// Whether the method, outside its delegates, calls an operator whose FLOP count is unknown.
  bool has_opaque_kernel() const;
};

/// Returns `analysis.flops.undelegated` without the FLOPs of fused attention kernels, which are meant to run on the
/// CPU.
double count_delegable_cpu_flops(const MethodAnalysis& analysis);

/// The results of all analyses of a program. Immutable, so it is safe to share between threads.
struct Analysis {
  std::shared_ptr<const Program> program;
  std::vector<MethodAnalysis> methods;  ///< In the program's order.
  std::optional<KvCache> cache;         ///< Nullopt if no KV cache was detected.
  /// The bytes of the file, grouped by purpose, owner and dtype.
  std::vector<FilePart> file_parts;
  MemoryBudget memory;
  BuildManifest manifest;
  FlopCounts flops;
  /// The layers of a decoder and their state; see decoder_structure.h. Null if the program is not a decoder.
  std::shared_ptr<const DecoderStructure> decoder = nullptr;

  /// Returns the index of the default method: `forward`, or else the method with the most instructions.
  int get_main_method_index() const;
  /// Whether the `MethodAnalysis` function of the same name is true for any method.
  bool has_opaque_delegate() const;
  bool has_opaque_kernel() const;
};

/// Runs every analysis on each method of `program`, and on the delegate graphs that it contains.
Analysis analyse(std::shared_ptr<const Program> program);
std::shared_ptr<const Analysis> make_shared_analysis(Program program);

}  // namespace ptescope::analysis

// The public API, in the top-level namespace.
namespace ptescope {
using analysis::analyse;
}  // namespace ptescope
