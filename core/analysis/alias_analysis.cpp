#include <algorithm>
#include <map>

#include "core/analysis/address_map.h"
#include "core/analysis/dataflow.h"
#include "core/analysis/liveness.h"
#include "core/analysis/scratch_aliases.h"
#include "core/ops/delegate_arguments.h"
#include "core/ops/naming_conventions.h"
#include "core/program/operands.h"
#include "core/support/error.h"
#include "core/support/overloaded.h"
#include "core/support/step_limit.h"

namespace ptescope::analysis {
namespace {

/// Visits a method once, in program order, and assigns each value a storage. A value that is read before it is defined
/// is a view with no instruction, and aliases the storage that was last written at its address.
class AliasAnalysis {
 public:
  explicit AliasAnalysis(const Method& method)
      : method_(method),
        move_destinations_(method.values.size(), kNoValue),
        last_reference_indices_(method.values.size(), -1),
        is_listed_in_storage_(method.values.size()),
        is_storage_read_(method.values.size()),
        is_storage_overwritten_(method.values.size()) {
    dataflow_.value_storages.resize(method.values.size());
    dataflow_.delegate_input_counts.resize(method.instructions.size());
    // Three accesses per instruction is an estimate: two operands and a result.
    dataflow_.all_accesses.reserve(3 * method.instructions.size());
    dataflow_.storages.reserve(
        std::ranges::count_if(method.values, [](const Value& value) { return std::holds_alternative<Tensor>(value); }));
  }

  Dataflow compute_dataflow() && {
    scan_references();
    if (method_.graph_traits.has_vendor_placements) declare_vendor_tensors();
    declare_placeholders();
    for (const Instruction& instruction : method_.instructions) {
      dataflow_.access_offsets.push_back(dataflow_.all_accesses.size());
      std::visit([&](const auto& call) { visit(call); }, instruction.call);
      ++instruction_index_;
    }
    dataflow_.access_offsets.push_back(dataflow_.all_accesses.size());
    for (const ValueId output : method_.outputs) {
      visit_list_items(output, [&](ValueId item) {
        resolve_storage(item);
        for (const StorageId id : dataflow_.value_storages[item]) dataflow_.storages[id].is_output = true;
      });
    }
    classify_unreferenced_tensors();
    finalize_storages();
    compute_liveness(method_, move_destinations_, dataflow_);
    return std::move(dataflow_);
  }

 private:
  /// Counts `step_count` steps, and throws once `step_limit_` is exceeded. This bounds the running time on a malformed
  /// file, in which lists and aliases can multiply the accesses. No real export approaches the limit.
  void consume_steps(std::size_t step_count) {
    if (!step_limit_.try_consume(step_count)) {
      throw_error("alias analysis exceeded its limit of {} steps ({} values, {} instructions)",
                  step_limit_.get_max_steps(), method_.values.size(), method_.instructions.size());
    }
  }

  /// Calls `visit` on each item of the list `id`, or on `id` itself if it is not a list.
  template <class Visit>
  void visit_list_items(ValueId id, Visit visit) {
    for_each_list_item(method_, id, [&](ValueId item) {
      consume_steps(1);
      visit(item);
    });
  }

  bool is_defined(ValueId value) const { return !dataflow_.value_storages[value].empty(); }
  ByteRange get_storage_range(StorageId id) const { return get_range(dataflow_.storages[id]); }

  /// Records the last reference to each value, and creates storages for the scalars that instructions compute.
  void scan_references() {
    for (int index = 0; const Instruction& instruction : method_.instructions) {
      const auto record_reference = [&](ValueId id) {
        visit_list_items(id, [&](ValueId item) { last_reference_indices_[item] = index; });
      };
      if (const KernelCall* call = instruction.get_kernel_call()) {
        std::ranges::for_each(call->args, record_reference);
        const bool is_scalar =
            method_.operators[call->op].get_kind() == OperatorKind::Scalar && call->result != kNoValue;
        if (is_scalar && !is_defined(call->result)) create_storage(call->result, StorageKind::Activation);
      }
      if (const DelegateCall* call = instruction.get_delegate_call())
        std::ranges::for_each(call->args, record_reference);
      if (const auto* move = std::get_if<MoveCall>(&instruction.call)) record_reference(move->from);
      ++index;
    }
    for (const ValueId output : method_.outputs) {
      visit_list_items(output, [&](ValueId item) { last_reference_indices_[item] = std::ssize(method_.instructions); });
    }
  }

  /// For a graph whose placements come from a vendor's compiler: creates one storage for all placed tensors with the
  /// same arena and name. The one with the highest value id is the whole tensor, and the others are its slices.
  void declare_vendor_tensors() {
    std::map<std::pair<std::uint32_t, std::string_view>, StorageId> storages_by_name;
    for (int index = std::ssize(method_.values) - 1; index >= 0; --index) {
      const auto value = static_cast<ValueId>(index);
      const Tensor* tensor = method_.get_tensor(value);
      if (!tensor || !tensor->placement) continue;
      const auto [entry, is_new] = storages_by_name.try_emplace({tensor->placement->arena, tensor->name});
      if (is_new) {
        entry->second = create_storage(value, tensor->has_data() ? StorageKind::State : StorageKind::Activation);
      } else {
        add_alias(value, {entry->second});
      }
    }
    for (const ValueId input : method_.inputs) {
      if (const auto id = dataflow_.get_storage(input)) dataflow_.storages[*id].kind = StorageKind::Input;
    }
  }

  /// Creates the storages that exist before the first instruction: those of the inputs and of the mutable buffers.
  void declare_placeholders() {
    for (const ValueId input : method_.inputs) {
      visit_list_items(input, [&](ValueId item) {
        if (!is_defined(item) && !method_.get_if<Null>(item)) create_storage(item, StorageKind::Input);
      });
    }
    const ValueId placeholders_end = method_.get_placeholders_end();
    for (const ValueId id : method_.values.get_ids()) {
      const Tensor* tensor = method_.get_tensor(id);
      if (!tensor || is_defined(id) || tensor->is_constant() || method_.graph_traits.has_device_tensors) continue;
      const bool is_buffer = tensor->placement && (id < placeholders_end || tensor->has_data());
      if (!is_buffer || tensor->get_size_bytes() == 0) continue;
      if (const auto state = find_state_at(get_range(*tensor))) {
        add_alias(id, {*state});
      } else {
        create_storage(id, StorageKind::State);
      }
    }
  }

  std::optional<StorageId> find_state_at(const ByteRange& range) const {
    const auto entry = state_by_range_.find(range);
    return entry == state_by_range_.end() ? std::nullopt : std::optional(entry->second);
  }

  StorageId add_storage(Storage storage) {
    const ByteRange range = get_range(storage);
    storage.alias_set = static_cast<StorageId>(dataflow_.storages.size());
    if (storage.kind == StorageKind::State && range.bytes > 0) state_by_range_.emplace(range, storage.alias_set);
    if (storage.kind != StorageKind::Unused) last_written_storages_.assign(range, storage.alias_set);
    return dataflow_.storages.add(std::move(storage));
  }

  StorageId create_storage(ValueId value, StorageKind kind) {
    const Tensor* tensor = method_.get_tensor(value);
    const StorageId id =
        tensor ? add_storage({kind, /*is_output=*/false, tensor->placement, tensor->get_size_bytes(), {value}})
               : add_storage({StorageKind::Scalar, /*is_output=*/false, std::nullopt, /*bytes=*/0, {value}});
    is_listed_in_storage_[to_index(value)] = true;
    if (!is_defined(value)) dataflow_.value_storages[value] = {id};
    return id;
  }

  /// Makes `value` an alias of `storages`. If the planned range of `value` does not overlap the first of `storages`,
  /// `value` is not added to `Storage::values`, and that range later gets an Unused storage.
  void add_alias(ValueId value, const std::vector<StorageId>& storages) {
    std::vector<StorageId>& storage_ids = dataflow_.value_storages[value];
    consume_steps(storages.size() * (storage_ids.size() + 1));
    const std::size_t previous_count = storage_ids.size();
    for (const StorageId id : storages) {
      if (std::count(storage_ids.begin(), storage_ids.begin() + previous_count, id) == 0) storage_ids.push_back(id);
    }
    const Tensor* tensor = method_.get_tensor(value);
    if (storages.empty() || !tensor || is_listed_in_storage_[to_index(value)]) return;
    Storage& first_storage = dataflow_.storages[storages.front()];
    if (tensor->placement == first_storage.placement || get_range(*tensor).overlaps(get_range(first_storage))) {
      first_storage.values.push_back(value);
      is_listed_in_storage_[to_index(value)] = true;
    }
  }

  /// The find operation of union-find, with path halving.
  StorageId find_alias_set(StorageId id) {
    while (dataflow_.storages[id].alias_set != id) {
      StorageId& parent = dataflow_.storages[id].alias_set;
      id = parent = dataflow_.storages[parent].alias_set;
    }
    return id;
  }

  void merge_alias_sets(StorageId lhs, StorageId rhs) {
    const auto [first, second] = std::minmax({find_alias_set(lhs), find_alias_set(rhs)});
    dataflow_.storages[second].alias_set = first;
  }

  /// Returns the storage that has exactly the byte range of `tensor`, and of which `tensor` is therefore a view.
  std::optional<StorageId> find_view_base(const Tensor& tensor) {
    const ByteRange range = get_range(tensor);
    if (const auto state = find_state_at(range)) return state;
    const std::vector<StorageId> overlapping_ids = last_written_storages_.find_overlapping(range);
    consume_steps(overlapping_ids.size());
    const auto base = std::ranges::find(overlapping_ids, range, [&](StorageId id) { return get_storage_range(id); });
    if (base == overlapping_ids.end()) return std::nullopt;
    // If another member of the base's alias set has overwritten a part of the range, `tensor` spans several storages
    // and has no single base.
    const auto is_in_same_alias_set = [&](StorageId id) {
      return id != *base && find_alias_set(id) == find_alias_set(*base);
    };
    return std::ranges::any_of(overlapping_ids, is_in_same_alias_set) ? std::nullopt : std::optional(*base);
  }

  bool is_referenced_later(StorageId id) {
    const Storage& storage = dataflow_.storages[id];
    consume_steps(storage.values.size());
    return std::ranges::any_of(storage.values,
                               [&](ValueId value) { return last_reference_indices_[value] > instruction_index_; });
  }

  /// Whether the storage is state, or an instruction after the current one or a method output references it.
  bool is_needed_later(StorageId id) {
    return dataflow_.storages[id].kind == StorageKind::State || is_referenced_later(id);
  }

  bool was_read(StorageId id) const {
    const ValueId value = dataflow_.storages[id].get_defining_value();
    return value != kNoValue && is_storage_read_[to_index(value)];
  }

  /// Gives `value`, which is about to be read, a storage if it has none: an existing one that it aliases, or a new one.
  void resolve_storage(ValueId value) {
    const Tensor* tensor = method_.get_tensor(value);
    if (!tensor || is_defined(value)) return;
    if (tensor->is_constant()) return resolve_constant(value, *tensor);
    if (tensor->get_size_bytes() == 0) {
      create_storage(value, StorageKind::Activation);
    } else if (const auto base = find_view_base(*tensor)) {
      add_alias(value, {*base});
    } else if (auto overlapping_ids = last_written_storages_.find_overlapping(get_range(*tensor));
               !overlapping_ids.empty()) {
      overlapping_ids.erase(std::unique(overlapping_ids.begin(), overlapping_ids.end()), overlapping_ids.end());
      for (const StorageId overlapping_id : overlapping_ids) merge_alias_sets(overlapping_ids.front(), overlapping_id);
      add_alias(value, overlapping_ids);
    } else {
      // The value is read, but nothing has written its bytes in this call, so it holds data from an earlier call.
      create_storage(value, StorageKind::State);
    }
  }

  void resolve_constant(ValueId value, const Tensor& tensor) {
    // In a graph with device tensors, constants with equal data do not share a storage, because one may be written.
    if (tensor.data.empty() || method_.graph_traits.has_device_tensors) {
      create_storage(value, StorageKind::Constant);
    } else if (const auto [entry, is_new] = constant_by_data_.try_emplace({tensor.data.data(), tensor.data.size()});
               is_new) {
      entry->second = create_storage(value, StorageKind::Constant);
    } else {
      add_alias(value, {entry->second});
    }
  }

  void record_access(ValueId value, AccessKind access_kind) {
    consume_steps(dataflow_.value_storages[value].size());
    for (const StorageId id : dataflow_.value_storages[value]) {
      const Tensor* tensor = method_.get_tensor(value);
      // A write to a part of a storage preserves the rest, so it also counts as a read. The exception is a graph with
      // vendor placements, where each slice is an independent value.
      const bool is_partial = access_kind == AccessKind::Write && !method_.graph_traits.has_vendor_placements &&
                              tensor && tensor->get_size_bytes() < dataflow_.storages[id].bytes;
      dataflow_.all_accesses.push_back(
          {instruction_index_, value, id, is_partial ? AccessKind::ReadWrite : access_kind});
      if (const ValueId defining_value = dataflow_.storages[id].get_defining_value();
          defining_value != kNoValue && access_kind != AccessKind::ShapeOnly)
        (access_kind == AccessKind::Read ? is_storage_read_ : is_storage_overwritten_)[to_index(defining_value)] = true;
    }
  }

  void record_read(ValueId value, AccessKind access_kind = AccessKind::Read) {
    resolve_storage(value);
    record_access(value, access_kind);
  }

  /// Returns the reads by the current instruction, so far, that overlap `range`.
  std::vector<Access> find_overlapping_reads(const ByteRange& range) {
    std::vector<Access> overlapping_reads;
    // The scan is cheap, so 256 accesses count as one step.
    consume_steps((dataflow_.all_accesses.size() - dataflow_.access_offsets.back()) / 256);
    for (const Access& access : std::span(dataflow_.all_accesses).subspan(dataflow_.access_offsets.back())) {
      if (access.kind == AccessKind::Read && get_storage_range(access.storage).overlaps(range))
        overlapping_reads.push_back(access);
    }
    return overlapping_reads;
  }

  /// Records a write to `value` by an operator of kind `kind`. If `value` has no storage yet, it becomes an alias of
  /// the state or input that it updates in place, or else gets a new storage.
  void record_write(ValueId value, OperatorKind kind) {
    const Tensor* tensor = method_.get_tensor(value);
    if (method_.get_if<Null>(value)) return;
    if (tensor && tensor->is_constant()) resolve_storage(value);
    if (is_defined(value)) {
      const auto& storages = dataflow_.value_storages[value];
      if (tensor && storages.size() == 1 && move_destinations_[value] == kNoValue)
        last_written_storages_.assign(get_range(*tensor), storages[0]);
      return record_access(value, AccessKind::Write);
    }
    const ByteRange range = tensor ? get_range(*tensor) : ByteRange{};
    const std::vector<Access> overlapping_reads = find_overlapping_reads(range);
    // An in-place update of a state buffer, or of an input that is also returned, reuses that storage.
    for (const Access& access : overlapping_reads) {
      const Storage& source = dataflow_.storages[access.storage];
      const bool is_persistent =
          source.kind == StorageKind::State ||
          (source.kind == StorageKind::Input &&
           last_reference_indices_[source.get_defining_value()] == std::ssize(method_.instructions));
      if (is_persistent && get_range(source).contains(range) && method_.get_tensor(access.value) &&
          get_range(*method_.get_tensor(access.value)) == range &&
          (kind == OperatorKind::Update || kind == OperatorKind::Elementwise)) {
        add_alias(value, {access.storage});
        return record_access(value, kind == OperatorKind::Update ? AccessKind::ReadWrite : AccessKind::Write);
      }
    }
    // After a replan, a state buffer's new value may be computed in place, after the last use of its old value.
    if (const auto state = find_state_at(range);
        state && overlapping_reads.empty() &&
        !is_storage_overwritten_[to_index(dataflow_.storages[*state].get_defining_value())] &&
        !is_referenced_later(*state)) {
      add_alias(value, {*state});
      return record_access(value, AccessKind::Write);
    }
    const StorageId id = create_storage(value, StorageKind::Activation);
    for (const Access& access : overlapping_reads) merge_alias_sets(id, access.storage);
    record_access(value, AccessKind::Write);
  }

  /// Records the write to `value` by an in-place operator such as `copy_`. If `value` has no storage yet, it is a
  /// loop-carried value, which aliases the storage at its address, or state that the method only writes.
  void record_in_place_write(ValueId value) {
    const Tensor* tensor = method_.get_tensor(value);
    if (tensor && !is_defined(value) && !tensor->is_constant()) {
      const ByteRange range = get_range(*tensor);
      const std::vector<StorageId> overlapping_ids = last_written_storages_.find_overlapping(range);
      if (overlapping_ids.size() == 1 && get_storage_range(overlapping_ids[0]).contains(range) &&
          is_needed_later(overlapping_ids[0])) {
        add_alias(value, overlapping_ids);
      } else if (overlapping_ids.empty() && tensor->get_size_bytes() > 0 &&
                 (last_reference_indices_[value] == instruction_index_ || !tensor->name.empty())) {
        create_storage(value, StorageKind::State);
      }
    }
    record_write(value, OperatorKind::Layout);
  }

  void visit(const KernelCall& call) {
    const Operator& op = method_.operators[call.op];
    if (!op.spec) return visit_opaque_kernel(call);
    const auto for_each_argument = [&](AccessKind access_kind, auto action) {
      for (std::size_t i = 0; i < call.args.size(); ++i) {
        if (op.spec->parameters[i].access == access_kind) visit_list_items(call.args[i], action);
      }
    };
    if (op.spec->kind == OperatorKind::View) {
      record_read(call.args[0], AccessKind::ShapeOnly);
      visit_list_items(call.args[1], [&](ValueId item) { record_read(item); });
      return forward_alias(call.args[0], call.result);
    }
    const bool updates_first_argument = ops::is_in_place(op);
    for_each_argument(AccessKind::Read, [&](ValueId item) { record_read(item); });
    for_each_argument(AccessKind::ShapeOnly, [&](ValueId item) { record_read(item, AccessKind::ShapeOnly); });
    for_each_argument(AccessKind::ReadWrite, [&](ValueId item) {
      const bool starts_stacked_output =
          ops::get_def(op).has(ops::Trait::StacksLoopOutput) && !is_defined(item) && method_.get_tensor(item);
      if (starts_stacked_output) create_storage(item, StorageKind::Activation);
      record_read(item, AccessKind::ReadWrite);
    });
    for (std::size_t i = 0; i < call.args.size(); ++i) {
      const Tensor* tensor = method_.get_tensor(call.args[i]);
      if (ops::is_scratch(op.spec->parameters[i]) && tensor && !tensor->is_constant() && !is_defined(call.args[i]))
        create_storage(call.args[i], StorageKind::Scratch);
    }
    for_each_argument(AccessKind::Write, [&](ValueId item) {
      updates_first_argument ? record_in_place_write(item) : record_write(item, op.spec->kind);
    });
    if (op.spec->kind == OperatorKind::Scalar && call.result != kNoValue) record_write(call.result, op.spec->kind);
    if (updates_first_argument) forward_alias(call.args[0], call.result);
  }

  /// Makes `to` an alias of the storages of `from`.
  void forward_alias(ValueId from, ValueId to) {
    if (to == kNoValue || to == from || !method_.get_tensor(to)) return;
    add_alias(to, std::vector(dataflow_.value_storages[from]));
    move_destinations_[to] = move_destinations_[from];
  }

  /// For a kernel with no schema, the result values are written, and any state argument is assumed to be written too.
  void visit_opaque_kernel(const KernelCall& call) {
    const bool updates_first_argument = ops::is_in_place(method_.operators[call.op]) && !call.args.empty();
    std::vector<ValueId> results = method_.get_list_items(updates_first_argument ? kNoValue : call.result);
    std::vector<ValueId> sorted_results = results;
    std::ranges::sort(sorted_results);
    consume_steps(results.size());
    std::vector<ValueId> scratch_values;
    for (const ValueId arg : call.args) {
      visit_list_items(arg, [&](ValueId item) {
        const Tensor* tensor = method_.get_tensor(item);
        if (!is_defined(item) && std::ranges::binary_search(sorted_results, item)) return;
        // Some kernel libraries take their scratch memory as an argument that no other instruction references. In a
        // method without inputs, such a tensor may instead be state, unless its bytes were already written.
        if (tensor && tensor->placement && !is_defined(item) && last_reference_indices_[item] == instruction_index_ &&
            !find_view_base(*tensor) &&
            (!method_.inputs.empty() || !last_written_storages_.find_overlapping(get_range(*tensor)).empty())) {
          return scratch_values.push_back(item);
        }
        resolve_storage(item);
        const auto storage = dataflow_.get_storage(item);
        const bool may_write = (updates_first_argument && item == call.args[0]) ||
                               (storage && dataflow_.storages[*storage].kind == StorageKind::State);
        record_access(item, may_write ? AccessKind::ReadWrite : AccessKind::Read);
      });
    }
    for (const ValueId item : scratch_values) {
      if (!is_defined(item)) create_storage(item, StorageKind::Scratch);
      record_access(item, AccessKind::Write);
    }
    for (const ValueId item : results) record_write(item, OperatorKind::Other);
    if (updates_first_argument) forward_alias(call.args[0], call.result);
  }

  /// Returns the number of leading arguments that are inputs of an opaque delegate. The outputs are the trailing
  /// arguments that have no storage yet and whose value ids are consecutive. The last input may be a view that has no
  /// storage yet either, so a gap in the ids also ends the outputs.
  int infer_input_count(const DelegateCall& call) {
    int input_count = std::ssize(call.args);
    for (; input_count > 0; --input_count) {
      const ValueId value = call.args[input_count - 1];
      const Tensor* tensor = method_.get_tensor(value);
      if (is_defined(value) || (tensor && tensor->has_data())) break;
      if (input_count == std::ssize(call.args)) continue;
      if (to_index(value) + 1 != to_index(call.args[input_count])) break;
      // If `value` has the byte range of an existing storage, it is an input that views that storage. The exception is
      // a storage that is dead, whose bytes the memory plan may reuse for an output.
      const auto base = tensor ? find_view_base(*tensor) : std::nullopt;
      if (base && (is_needed_later(*base) || !was_read(*base) ||
                   std::ranges::contains(call.args, dataflow_.storages[*base].get_defining_value()))) {
        break;
      }
    }
    return input_count;
  }

  void visit(const DelegateCall& call) {
    const std::optional<int> declared_input_count = method_.delegates[call.delegate].get_input_count();
    const int input_count =
        declared_input_count ? std::min<int>(*declared_input_count, call.args.size()) : infer_input_count(call);
    dataflow_.delegate_input_counts[instruction_index_] = input_count;
    for (const ValueId arg : std::span(call.args).first(input_count))
      visit_list_items(arg, [&](ValueId item) { record_read(item); });
    if (const Method* graph = method_.delegates[call.delegate].graph.get()) {
      const auto [entry, is_new] = updated_inputs_by_graph_.try_emplace(graph);
      if (is_new) entry->second = ops::find_updated_inputs(*graph);
      for (const std::size_t index : entry->second) {
        if (index >= call.args.size()) break;
        record_access(call.args[index], AccessKind::ReadWrite);
      }
    }
    for (const ValueId arg : std::span(call.args).subspan(input_count)) {
      visit_list_items(arg, [&](ValueId item) { record_write(item, OperatorKind::Other); });
    }
    for (const ScratchBuffer& scratch : call.scratch) {
      const StorageId id = add_storage({StorageKind::Scratch, /*is_output=*/false, scratch.placement, scratch.bytes});
      dataflow_.all_accesses.push_back({instruction_index_, kNoValue, id, AccessKind::Write});
      for (const StorageId alias : find_scratch_aliases(method_, dataflow_, instruction_index_, id)) {
        merge_alias_sets(id, alias);
        // `find_scratch_aliases` lists the call's outputs last, so they replace inputs at the same address.
        last_written_storages_.assign(get_storage_range(alias), alias);
      }
    }
  }

  void visit(const MoveCall& call) {
    record_read(call.from, AccessKind::ShapeOnly);
    if (!is_defined(call.from) && !is_defined(call.to)) return record_write(call.to, OperatorKind::Scalar);
    // The arms of a branch may put their results at one address, so sources of `call.to` that overlap are intentional
    // aliases.
    for (const StorageId source : dataflow_.value_storages[call.from]) {
      consume_steps(dataflow_.value_storages[call.to].size());
      for (const StorageId other : dataflow_.value_storages[call.to]) {
        if (get_storage_range(source).overlaps(get_storage_range(other))) merge_alias_sets(source, other);
      }
    }
    add_alias(call.to, std::vector(dataflow_.value_storages[call.from]));
    move_destinations_[call.to] = call.to;
  }

  void visit(const JumpFalseCall& call) { record_read(call.condition); }
  void visit(const FreeCall&) {}

  /// Gives a storage to each placed tensor that no storage lists: an existing State storage with the same range, or
  /// else a new Unused one. In a method without inputs it is unknown which values are buffers, so a tensor that
  /// overlaps no other gets a new State storage.
  void classify_unreferenced_tensors() {
    for (const ValueId id : method_.values.get_ids()) {
      const Tensor* tensor = method_.get_tensor(id);
      if (!tensor || !tensor->placement || is_listed_in_storage_[to_index(id)]) continue;
      const ByteRange range = get_range(*tensor);
      const auto state = find_state_at(range);
      if (state && !is_defined(id)) {
        add_alias(id, {*state});
        continue;
      }
      const bool is_state = method_.inputs.empty() && !is_defined(id) && !method_.graph_traits.has_device_tensors &&
                            range.bytes > 0 && last_written_storages_.find_overlapping(range).empty();
      create_storage(id, is_state ? StorageKind::State : StorageKind::Unused);
    }
  }

  void finalize_storages() {
    IdVector<StorageId, int> access_counts(dataflow_.storages.size());
    for (const Access& access : dataflow_.all_accesses) ++access_counts[access.storage];
    for (const StorageId id : dataflow_.storages.get_ids()) dataflow_.storages[id].accesses.reserve(access_counts[id]);

    for (const Access& access : dataflow_.all_accesses) {
      Storage& storage = dataflow_.storages[access.storage];
      storage.accesses.push_back(access);
      if (access.is_write() && (storage.writers.empty() || storage.writers.back() != access.instruction_index)) {
        storage.writers.push_back(access.instruction_index);
      }
    }
    for (const StorageId id : dataflow_.storages.get_ids()) {
      Storage& storage = dataflow_.storages[id];
      storage.alias_set = find_alias_set(id);
      const Tensor* tensor = method_.get_tensor(storage.get_defining_value());
      if (!tensor || !tensor->has_data()) continue;
      if (method_.graph_traits.has_device_tensors && storage.is_written()) storage.kind = StorageKind::State;
      if (tensor->device != Device{} && !storage.is_written()) storage.kind = StorageKind::Constant;
    }
  }

  const Method& method_;
  Dataflow dataflow_;
  IdVector<ValueId, ValueId> move_destinations_;  ///< See `compute_liveness`.
  /// The index of the last instruction that references each value: -1 if none, the instruction count for an output.
  IdVector<ValueId, int> last_reference_indices_;
  std::vector<bool> is_listed_in_storage_;  ///< Whether a value is in the `values` of some storage.
  /// Whether each storage has been read, and written, so far. Both are indexed by the storage's defining value.
  std::vector<bool> is_storage_read_;
  std::vector<bool> is_storage_overwritten_;
  AddressMap last_written_storages_;
  std::map<ByteRange, StorageId> state_by_range_;
  std::map<std::pair<const std::byte*, std::uint64_t>, StorageId> constant_by_data_;
  /// Per delegate graph: the indices of the inputs that it updates in place.
  std::map<const Method*, std::vector<std::size_t>> updated_inputs_by_graph_;
  int instruction_index_ = 0;
  StepLimit step_limit_{2'000'000 + 64 * (std::ssize(method_.values) + std::ssize(method_.instructions))};
};

}  // namespace

Dataflow analyze_aliases(const Method& method) { return AliasAnalysis(method).compute_dataflow(); }

}  // namespace ptescope::analysis
