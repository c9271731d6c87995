#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/analysis/analysis.h"

/// Text formatting shared by the CLI, the GUI and the reports. Names from the file are not escaped.
namespace ptescope::analysis {

/// "%3 float32[2]", or "[2, %4, 8]". A scalar that an instruction computes is shown by its value id ("%4"), because the
/// file holds only a placeholder for it.
std::string describe_operand(const MethodAnalysis& analysis, ValueId id);
/// "add(self = %3 float32[2], other = %4 float32[2], alpha = 1, out = %5 float32[2])". A view or scalar operator has no
/// `out` argument, so its result is appended: "→ %6".
std::string describe_instruction(const MethodAnalysis& analysis, const Instruction& instruction);
/// "direct, 45.0 MiB, owned by the method; 30 layers, 1,024 positions"
std::string describe_kv_cache(const KvCache& cache);
/// Formats `spec.value` as text if it is printable and at most 4096 bytes long. Otherwise formats it as an unsigned
/// integer if it is at most eight bytes long, or else returns its size.
std::string describe_compile_spec(const CompileSpec& spec);
/// "1.20 M". If `is_complete` is false: "at least 1.20 M", or "unknown" if `flop_count` is 0.
std::string describe_flop_count(double flop_count, bool is_complete);
/// "4.00 KiB". If the item's accuracy is unknown: "at least 4.00 KiB", or "unknown" if no bytes are known.
std::string describe_memory_size(const MemoryItem& item);
/// "arena 1", or the name that a payload gives the arena. `arena_id` may be out of range.
std::string describe_arena(const Method& method, std::uint32_t arena_id);
/// "cpu" or "cuda:0".
std::string describe_device(Device device);
/// "embedding, layer × 30 (norm, attention, norm, MLP), head"; empty if nothing repeats.
std::string describe_outline(const Outline& outline);
/// A storage's name or tensor type, and its producer: "float32[8] from add #12".
std::string describe_storage(const MethodAnalysis& analysis, StorageId storage);

/// "int64[1, 8], 3 × float32[4]": consecutive equal values are counted, and a long list is truncated.
std::string describe_values(const Method& method, const std::vector<ValueId>& values);
/// "a, b, c and 4 more".
std::string format_truncated_list(const std::vector<std::string>& items, std::size_t max_item_count = 3);

std::string_view get_initial_value_name(InitialValue initial);
/// Like the name of `storage.kind`, such as "activation" or "state", but "output" for an activation that is returned.
std::string_view get_storage_role_name(const Storage& storage);
/// Returns the innermost stack frame that is not in PyTorch itself, or null if there is none.
const SourceFrame* find_model_frame(const Instruction& instruction);
/// "model.py:12" for `find_model_frame`, or else for the innermost stack frame. Empty if there is no frame.
std::string format_source_line(const Instruction& instruction);

/// State buffers of one method with the same owner, kind of initial value, dtype, shape, arena and kind of access.
struct StateGroup {
  const StateBuffer* first_buffer = nullptr;
  int buffer_count = 0;
};
std::vector<StateGroup> group_state_buffers(const MethodAnalysis& analysis);
/// "60 × float32[1, 8]", or the name and type of a single buffer.
std::string describe_state_group(const StateGroup& group);
/// The size of `buffer_count` buffers like `buffer`: "4 KiB". For `StateOwner::Runner`: "4 KiB at 128 B per token", or
/// "128 B per token" if the total size is unknown.
std::string describe_state_size(const StateBuffer& buffer, std::uint64_t buffer_count);
/// "private in arena 1", "caller-owned".
std::string describe_buffer_location(const StateBuffer& buffer);
/// "read and written", "read-only".
std::string describe_buffer_access(const StateBuffer& buffer);

/// Counts items by name, and sums a sort weight per name, so that a message can list only the names with the highest
/// total. The weight is any measure that the caller chooses, such as a byte count.
class WeightedCounter {
 public:
  void add(const std::string& name, std::uint64_t weight = 1);
  bool empty() const { return totals_.empty(); }
  /// "60 × float32[1, 8], cursor and 3 more"
  std::string format_summary(std::size_t max_item_count = 3) const;

 private:
  struct Total {
    std::uint64_t count = 0;
    std::uint64_t weight = 0;
  };
  std::map<std::string, Total> totals_;
};

std::uint64_t get_total_arena_bytes(const Method& method);
/// Returns the size in bytes of the program file plus its data files.
std::uint64_t get_total_file_size(const Program& program);
/// Returns the total input and output bytes of a method's delegate calls.
std::uint64_t get_boundary_bytes(const MethodAnalysis& analysis);

}  // namespace ptescope::analysis
