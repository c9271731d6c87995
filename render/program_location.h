#pragma once

#include <QString>
#include <optional>
#include <vector>

#include "core/analysis/analysis.h"

namespace ptescope::render {

/// Something in a program that can be selected or linked to: a method, an instruction, or a tensor at an instruction.
struct ProgramLocation {
  int method = 0;  ///< The index of the method in the program.
  /// The instruction indices of the delegate calls, outermost first, that lead from the method to the graph that
  /// contains `instruction` and `storage`. It is empty if that graph is the method itself.
  std::vector<int> call_path = {};
  std::optional<int> instruction = std::nullopt;  ///< The index of an instruction in that graph.
  std::optional<analysis::StorageId> storage = std::nullopt;

  bool operator==(const ProgramLocation&) const = default;
  bool is_in_same_graph(const ProgramLocation& other) const {
    return method == other.method && call_path == other.call_path;
  }

  /// `with_instruction` and `with_storage` return a location in the same graph that selects only their argument.
  ProgramLocation with_instruction(int instruction_index) const {
    return {method, call_path, instruction_index, std::nullopt};
  }
  ProgramLocation with_storage(analysis::StorageId storage_id) const {
    return {method, call_path, std::nullopt, storage_id};
  }
  /// Returns the location of the payload graph of the delegate call at instruction `call_instruction_index`.
  ProgramLocation enter_delegate(int call_instruction_index) const;
  /// Returns the index, in the graph at `graph_location`, of this location's instruction or of the delegate call that
  /// contains this location. Returns nullopt if this location is outside that graph, or is in it with no instruction.
  std::optional<int> get_instruction_in(const ProgramLocation& graph_location) const;
};

/// Returns true if `location` exists in `analysis`. A reload can invalidate a location.
bool is_valid_location(const analysis::Analysis& analysis, const ProgramLocation& location);
/// Returns the analysis of the method or delegate payload graph that contains `location`, which must be valid.
const analysis::MethodAnalysis& get_graph_at(const analysis::Analysis& analysis, const ProgramLocation& location);
/// Returns the graph inside a delegate call, or null for an opaque delegate or any other instruction.
const analysis::MethodAnalysis* get_payload_graph(const analysis::MethodAnalysis& graph, int instruction_index);
/// Returns the location of the storage of `buffer`. Delegate-owned state is located in the payload graph of the first
/// call that reads it (or writes it, if no call reads it). If that location is invalid, returns the call itself, and if
/// there is no call, the method.
ProgramLocation get_state_location(const analysis::Analysis& analysis, int method_index,
                                   const analysis::StateBuffer& buffer);

/// Returns the instruction's index and name, such as "#12 add".
QString format_instruction_label(const analysis::MethodAnalysis& graph, int instruction_index);
/// Returns the tensor's name in the file, or else a description: "input 0", "add #12", "constant %7 of linear".
QString format_storage_label(const analysis::MethodAnalysis& graph, analysis::StorageId storage);
/// Returns the dtype and shape, such as "float32[1, 8]", or an empty string if the storage is not a tensor's.
QString format_storage_type(const analysis::MethodAnalysis& graph, analysis::StorageId storage);
/// Returns "1.20 M", "at least 1.20 M" or "unknown", or an empty string if the FLOP count is known to be 0.
QString format_flops_label(const analysis::InstructionCost& cost);
/// Returns the arena and byte offset, as "arena 1 + 4,096" or "scratch + 4,096", or "" if there is no `placement`.
QString format_address_label(const Method& method, const std::optional<Placement>& placement);
/// Returns "1×8×64", "[8]" or "scalar", prefixed by the stored type unless it is plain float32. The upper bound of a
/// dynamic shape is prefixed by "≤".
QString format_shape_label(const Tensor& tensor);
/// Returns a range of instruction indices as "#3–17", or as "#3" if it has one instruction.
QString format_interval_label(analysis::Interval instructions);

/// Returns a few lines of plain text. The first line names the location.
QString describe_location(const analysis::Analysis& analysis, const ProgramLocation& location);

}  // namespace ptescope::render
