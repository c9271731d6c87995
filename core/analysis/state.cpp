#include "core/analysis/state.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "core/analysis/address_map.h"
#include "core/analysis/passes.h"
#include "core/ops/copy_rules.h"
#include "core/program/payload_summary.h"
#include "core/support/step_limit.h"

namespace ptescope::analysis {
namespace {

InitialValue get_initial_value(const Tensor& tensor) {
  if (tensor.source == DataSource::External) return InitialValue::External;
  return tensor.has_data() ? InitialValue::Saved : InitialValue::None;
}

/// Finds one method's state buffers and the bytes copied to update each.
class StateFinder {
 public:
  explicit StateFinder(const MethodAnalysis& analysis)
      : analysis_(analysis), method_(*analysis.method), dataflow_(analysis.dataflow) {}

  std::vector<StateBuffer> find_buffers() && {
    for (const StorageId id : dataflow_.storages.get_ids()) {
      if (dataflow_.storages[id].kind == StorageKind::State) add_method_state(id);
    }
    for (int output_index = std::ssize(method_.outputs) - 1; output_index >= 0; --output_index) {
      if (const auto storage = dataflow_.get_storage(method_.outputs[output_index]))
        output_indices_[*storage] = output_index;
    }
    for (int input_index = 0; input_index < std::ssize(method_.inputs); ++input_index) add_caller_state(input_index);
    add_delegate_state();
    return std::move(buffers_);
  }

 private:
  StateBuffer& add_buffer(StorageId id, StateOwner owner) {
    const Storage& storage = dataflow_.storages[id];
    const Tensor& tensor = *method_.get_tensor(storage.get_defining_value());
    StateBuffer& buffer = buffers_.emplace_back(StateBuffer{tensor.name, owner, tensor});
    buffer.storage = id;
    buffer.writers = storage.writers;
    for (const Access& access : storage.accesses) {
      const bool is_attention = get_operator_kind(access.instruction_index) == OperatorKind::Attention;
      const bool is_read = access.kind == AccessKind::Read || (access.kind == AccessKind::ReadWrite && is_attention);
      if (is_read && (buffer.readers.empty() || buffer.readers.back() != access.instruction_index)) {
        buffer.readers.push_back(access.instruction_index);
      }
    }
    // Returning the buffer counts as a read by the last instruction.
    if (storage.is_output && buffer.readers.empty() && owner != StateOwner::Caller && !method_.instructions.empty()) {
      buffer.readers.push_back(std::ssize(method_.instructions) - 1);
    }
    buffer.bytes_changed = 0;
    for (const int writer_index : storage.writers) measure_update(buffer, writer_index);
    return buffer;
  }

  OperatorKind get_operator_kind(int instruction_index) const {
    const KernelCall* call = method_.instructions[instruction_index].get_kernel_call();
    return call ? method_.operators[call->op].get_kind() : OperatorKind::Other;
  }

  /// If the instruction copies a storage of size `bytes`, possibly replacing some elements, returns that storage.
  std::optional<StorageId> find_copy_source(int instruction_index, std::uint64_t bytes) const {
    const KernelCall* call = method_.instructions[instruction_index].get_kernel_call();
    if (!call) return std::nullopt;

    const OperatorKind kind = get_operator_kind(instruction_index);
    if (kind != OperatorKind::Update && kind != OperatorKind::Layout) return std::nullopt;
    const ValueId source = method_.find_argument(*call, ops::get_source_parameter(ops::get_def(method_, *call)));
    const auto storage = dataflow_.get_storage(source);
    return storage && dataflow_.storages[*storage].bytes == bytes ? storage : std::nullopt;
  }

  /// Follows the chain of copies from the instruction `writer_index` back to the old contents of `buffer`, and adds the
  /// bytes of each step to `buffer.bytes_copied` and `buffer.bytes_changed`.
  void measure_update(StateBuffer& buffer, int writer_index) {
    const std::uint64_t buffer_bytes = dataflow_.storages[buffer.storage].bytes;
    std::optional<std::uint64_t> changed_bytes = 0;
    for (std::optional instruction_index = writer_index; instruction_index;) {
      const KernelCall* call = method_.instructions[*instruction_index].get_kernel_call();
      const auto accesses = dataflow_.get_accesses(*instruction_index);
      const bool is_in_place =
          call && method_.operators[call->op].spec &&
          std::ranges::any_of(accesses, [](const Access& access) { return access.kind == AccessKind::ReadWrite; });
      const bool is_update = is_in_place || get_operator_kind(*instruction_index) == OperatorKind::Update;
      if (is_update) *changed_bytes += compute_updated_bytes(method_, *call);
      buffer.bytes_copied += is_in_place ? compute_updated_bytes(method_, *call) : buffer_bytes;
      const auto source = find_copy_source(*instruction_index, buffer_bytes);
      if (source == buffer.storage || (is_in_place && !source)) break;
      if (!source || !step_limit_.try_consume()) {
        changed_bytes = call && method_.operators[call->op].spec ? std::optional(buffer_bytes) : std::nullopt;
        break;
      }
      instruction_index = dataflow_.find_previous_writer(*source, *instruction_index);
      if (!instruction_index) changed_bytes = buffer_bytes;
    }
    buffer.bytes_changed = changed_bytes && buffer.bytes_changed
                               ? std::optional(std::min(buffer_bytes, *changed_bytes + *buffer.bytes_changed))
                               : std::nullopt;
  }

  void add_method_state(StorageId id) {
    if (!method_.get_tensor(dataflow_.storages[id].get_defining_value())) return;
    StateBuffer& buffer = add_buffer(id, StateOwner::Method);
    buffer.initial = get_initial_value(buffer.tensor);
  }

  /// Returns an output that is `input` with some elements replaced, or that holds the rows appended to `input`.
  std::optional<StorageId> find_returned_update(StorageId input) {
    // Each entry is `input` or a copy of it, and whether an Update operator has been applied on the way.
    std::vector<std::pair<StorageId, bool>> worklist{{input, false}};
    while (!worklist.empty()) {
      const auto [id, is_updated] = worklist.back();
      worklist.pop_back();
      if (is_updated && output_indices_.contains(id)) return id;
      for (const Access& access : dataflow_.storages[id].accesses) {
        const KernelCall* call = method_.instructions[access.instruction_index].get_kernel_call();
        if (!step_limit_.try_consume()) return std::nullopt;
        if (!call || access.kind != AccessKind::Read) continue;
        const auto out = dataflow_.get_storage(method_.find_argument(*call, "out"));
        // Ids are in creation order, so following only larger ids excludes cycles.
        if (!out || *out <= id) continue;
        if (find_copy_source(access.instruction_index, dataflow_.storages[*out].bytes) == id) {
          worklist.emplace_back(*out,
                                is_updated || get_operator_kind(access.instruction_index) == OperatorKind::Update);
        } else if (const auto appended = find_appended_output(*call, id, *out)) {
          return appended;
        }
      }
    }
    return std::nullopt;
  }

  /// If `call` is cat([past, rows]) and its result `concatenated` is used afterwards, for example by attention, returns
  /// whichever of `concatenated` and `rows` is a method output. `past` is the candidate cache from earlier calls, of
  /// rank 3 or more, and `rows` is the activation that this call appends to it.
  std::optional<StorageId> find_appended_output(const KernelCall& call, StorageId past, StorageId concatenated) const {
    const auto* concat_inputs = method_.get_if<TensorList>(method_.find_argument(call, "tensors"));
    if (!concat_inputs || concat_inputs->items.size() != 2 || dataflow_.get_storage(concat_inputs->items[0]) != past)
      return std::nullopt;
    const Tensor* tensor = method_.get_tensor(concat_inputs->items[0]);
    const auto rows = dataflow_.get_storage(concat_inputs->items[1]);
    if (!tensor || tensor->sizes.size() < 3 || !rows || dataflow_.storages[*rows].kind != StorageKind::Activation ||
        dataflow_.storages[concatenated].accesses.size() < 2) {
      return std::nullopt;
    }
    if (output_indices_.contains(concatenated)) return concatenated;
    return output_indices_.contains(*rows) ? rows : std::nullopt;
  }

  /// Adds a buffer for the input `input_index` if the method writes it in place or returns an update of it.
  void add_caller_state(int input_index) {
    const auto id = dataflow_.get_storage(method_.inputs[input_index]);
    if (!id || dataflow_.storages[*id].kind != StorageKind::Input) return;
    const auto new_value_storage = dataflow_.storages[*id].is_written() ? id : find_returned_update(*id);
    if (!new_value_storage) return;
    StateBuffer& buffer = add_buffer(*id, StateOwner::Caller);
    buffer.initial = InitialValue::Caller;
    buffer.input_index = input_index;
    if (output_indices_.contains(*new_value_storage)) buffer.output_index = output_indices_.at(*new_value_storage);
    if (new_value_storage == id || !dataflow_.storages[*new_value_storage].is_written()) return;
    buffer.writers = dataflow_.storages[*new_value_storage].writers;
    if (dataflow_.storages[*new_value_storage].bytes == dataflow_.storages[*id].bytes)
      return measure_update(buffer, buffer.writers.back());
    buffer.bytes_copied = dataflow_.storages[*new_value_storage].bytes;
    buffer.bytes_changed = std::nullopt;
  }

  /// Adds the buffers in the summary of a delegate without a graph. Each delegate call in `call_indices` is assumed to
  /// read and write each buffer.
  void add_opaque_delegate_state(DelegateId delegate, const std::vector<int>& call_indices) {
    const PayloadSummary* summary = method_.delegates[delegate].summary.get();
    if (!summary) return;
    for (const Tensor& tensor : summary->state) {
      if (!step_limit_.try_consume()) return;
      buffers_.push_back({.name = tensor.name,
                          .owner = StateOwner::Delegate,
                          .tensor = tensor,
                          .initial = get_initial_value(tensor),
                          .delegate = delegate,
                          .readers = call_indices,
                          .writers = call_indices});
    }
  }

  void add_delegate_state() {
    std::map<DelegateId, std::vector<int>> call_indices_by_delegate;
    for (const DelegateBoundary& boundary : analysis_.delegate_boundaries)
      call_indices_by_delegate[boundary.delegate].push_back(boundary.instruction_index);
    for (const auto& [delegate, call_indices] : call_indices_by_delegate) {
      if (!analysis_.payloads[delegate]) {
        add_opaque_delegate_state(delegate, call_indices);
        continue;
      }
      for (const StateBuffer& payload_buffer : analysis_.payloads[delegate]->state) {
        if ((payload_buffer.owner != StateOwner::Method && payload_buffer.owner != StateOwner::Runner) ||
            !step_limit_.try_consume())
          continue;
        StateBuffer& buffer = buffers_.emplace_back(payload_buffer);
        if (buffer.owner == StateOwner::Method) buffer.owner = StateOwner::Delegate;
        buffer.delegate = delegate;
        if (!buffer.readers.empty()) buffer.readers = call_indices;
        if (!buffer.writers.empty()) buffer.writers = call_indices;
      }
    }
  }

  const MethodAnalysis& analysis_;
  const Method& method_;
  const Dataflow& dataflow_;
  std::map<StorageId, int> output_indices_;  ///< For each returned storage, its first index in the outputs.
  std::vector<StateBuffer> buffers_;
  StepLimit step_limit_{100'000 + 16 * std::ssize(dataflow_.all_accesses)};
};

/// Whether `buffer` is in `kSharedArena` on the CPU and is still owned by its method, that is, not yet marked `Shared`.
bool is_in_shared_arena(const StateBuffer& buffer) {
  return buffer.owner == StateOwner::Method && buffer.tensor.placement &&
         buffer.tensor.placement->arena == kSharedArena && buffer.tensor.device == Device{};
}

/// Whether the methods share the state in `kSharedArena`; a custom memory plan may use that arena without sharing it.
/// The arena counts as shared if it has the same size in all methods with state there, at least two of them have a
/// buffer at the same range, and no activation of any method overlaps that state.
bool has_shared_state(const std::vector<MethodAnalysis>& methods) {
  std::map<ByteRange, int> use_counts;
  std::set<std::uint64_t> arena_sizes;
  AddressMap state_ranges;
  for (const MethodAnalysis& analysis : methods) {
    for (const StateBuffer& buffer : analysis.state) {
      if (!is_in_shared_arena(buffer) || analysis.arenas.size() < kSharedArena) continue;
      ++use_counts[get_range(buffer.tensor)];
      arena_sizes.insert(analysis.arenas[kSharedArena - 1].bytes);
      state_ranges.assign(get_range(buffer.tensor), buffer.storage);
    }
  }
  const auto overlaps_state = [&](const Storage& storage) {
    return storage.kind != StorageKind::State && storage.kind != StorageKind::Unused &&
           !state_ranges.find_overlapping(get_range(storage)).empty();
  };
  return arena_sizes.size() == 1 &&
         std::ranges::any_of(use_counts, [](const auto& range_and_count) { return range_and_count.second > 1; }) &&
         std::ranges::none_of(methods, [&](const MethodAnalysis& analysis) {
           return std::ranges::any_of(analysis.dataflow.storages, overlaps_state);
         });
}

/// Marks as Shared the buffers that have the same name in several methods of a .ptn package. Only the methods that
/// write such a buffer store its initial value, so `initial` is copied to the others.
void mark_shared_package_state(std::vector<MethodAnalysis>& methods) {
  std::map<std::string_view, std::vector<StateBuffer*>> buffers_by_name;
  for (MethodAnalysis& analysis : methods) {
    if (!analysis.method->graph_traits.is_backend_graph) continue;
    for (StateBuffer& buffer : analysis.state) {
      if (buffer.owner == StateOwner::Method && !buffer.name.empty()) buffers_by_name[buffer.name].push_back(&buffer);
    }
  }
  for (const auto& [name, buffers] : buffers_by_name) {
    if (buffers.size() < 2) continue;
    const InitialValue initial = std::ranges::max(buffers, {}, &StateBuffer::initial)->initial;
    for (StateBuffer* buffer : buffers) {
      buffer->owner = StateOwner::Shared;
      buffer->initial = initial;
    }
  }
}

}  // namespace

std::string_view get_owner_name(StateOwner owner) {
  switch (owner) {
    case StateOwner::Method:
      return "method";
    case StateOwner::Shared:
      return "shared";
    case StateOwner::Caller:
      return "caller";
    case StateOwner::Delegate:
      return "delegate";
    case StateOwner::Runner:
      return "runner";
  }
  std::unreachable();
}

std::vector<StateBuffer> find_state_buffers(const MethodAnalysis& analysis) {
  return StateFinder(analysis).find_buffers();
}

void link_state_buffers(std::vector<MethodAnalysis>& methods) {
  mark_shared_package_state(methods);
  const bool is_shared = has_shared_state(methods);
  std::map<std::string, int> ids_by_name;
  std::map<ByteRange, int> ids_by_range;
  int id_count = 0;
  const auto get_or_assign_id = [&](auto& ids, const auto& key) {
    const auto [entry, is_new] = ids.try_emplace(key, id_count);
    if (is_new) ++id_count;
    return entry->second;
  };
  for (MethodAnalysis& analysis : methods) {
    for (StateBuffer& buffer : analysis.state) {
      if (is_shared && is_in_shared_arena(buffer)) buffer.owner = StateOwner::Shared;
      const Method* graph =
          buffer.delegate ? analysis.method->delegates[*buffer.delegate].graph.get() : analysis.method;
      if (buffer.initial == InitialValue::None && graph && graph->graph_traits.is_backend_graph)
        buffer.initial = InitialValue::Zeros;
      buffer.id = !buffer.name.empty()                 ? get_or_assign_id(ids_by_name, buffer.name)
                  : buffer.owner == StateOwner::Shared ? get_or_assign_id(ids_by_range, get_range(buffer.tensor))
                                                       : id_count++;
    }
  }
}

}  // namespace ptescope::analysis
