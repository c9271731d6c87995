#include <algorithm>

#include "core/analysis/address_map.h"
#include "core/analysis/dataflow.h"
#include "core/analysis/liveness.h"
#include "core/analysis/scratch_aliases.h"
#include "core/ops/naming_conventions.h"

namespace ptescope::analysis {
namespace {

/// Whether `op` is known to compute a wrong result when `output` overlaps `input`. Other overlaps are assumed to be
/// intentional.
bool is_overlap_unsafe(const Operator& op, const Tensor& input, const Tensor& output) {
  switch (ops::get_def(op).constraints.forbidden_overlap) {
    case ops::ForbiddenOverlap::Partial:
      return input.placement != output.placement || get_element_count(input.sizes) != get_element_count(output.sizes) ||
             input.get_size_bytes() < output.get_size_bytes();
    case ops::ForbiddenOverlap::Any:
      return true;
    case ops::ForbiddenOverlap::Unknown:
      return false;
  }
  std::unreachable();
}

/// Simulates the writes of a method in instruction order, and finds those that overwrite another storage's live bytes.
class HazardFinder {
 public:
  HazardFinder(const Method& method, const Dataflow& dataflow)
      : method_(method),
        dataflow_(dataflow),
        is_straight_line_(!has_jumps(method)),
        is_reported_(dataflow.storages.size()) {}

  std::vector<Hazard> find_all() && {
    // Each event is an instruction index and a storage that becomes live there without a write.
    std::vector<std::pair<int, StorageId>> live_in_events;
    for (const StorageId id : dataflow_.storages.get_ids()) {
      const Storage& storage = dataflow_.storages[id];
      if (!storage.placement) continue;
      const bool is_live_on_entry = storage.kind == StorageKind::State || storage.kind == StorageKind::Input;
      if (is_live_on_entry) record_write(/*instruction_index=*/-1, id, get_range(storage), kNoValue);
      // After a jump, a storage can be live again without having been written.
      for (const Interval& interval : storage.live_intervals) {
        if (!std::ranges::binary_search(storage.writers, interval.first) &&
            !(is_live_on_entry && interval.first == 0)) {
          live_in_events.emplace_back(interval.first, id);
        }
      }
    }
    std::ranges::sort(live_in_events);
    auto next_event = live_in_events.begin();
    for (int instruction_index = 0; instruction_index < std::ssize(method_.instructions); ++instruction_index) {
      for (; next_event != live_in_events.end() && next_event->first == instruction_index; ++next_event) {
        owners_.assign(get_range(dataflow_.storages[next_event->second]), next_event->second);
      }
      for (const Access& access : dataflow_.get_accesses(instruction_index)) {
        if (access.is_write())
          record_write(instruction_index, access.storage, get_accessed_range(access), access.value);
      }
    }
    return std::move(hazards_);
  }

 private:
  /// Returns the part of its storage that `access` covers.
  ByteRange get_accessed_range(const Access& access) const {
    const ByteRange storage_range = get_range(dataflow_.storages[access.storage]);
    const Tensor* tensor = method_.get_tensor(access.value);
    return tensor && tensor->placement && storage_range.contains(get_range(*tensor)) ? get_range(*tensor)
                                                                                     : storage_range;
  }

  /// Whether the bytes of `clobbered` in `range` may be read after the instruction, or in a later call.
  bool is_read_after(int instruction_index, const Storage& clobbered, const ByteRange& range) const {
    if (clobbered.kind == StorageKind::State) return true;
    if (!is_straight_line_)
      return clobbered.is_live(instruction_index + 1) ||
             (clobbered.is_output && instruction_index + 1 == std::ssize(method_.instructions));
    // Accesses through a tensor that spans several storages are ignored: such a tensor reads only those bytes of
    // `clobbered` that have not been overwritten.
    const auto reads_range = [&](const Access& access) {
      return dataflow_.get_storages(access.value).size() == 1 && get_accessed_range(access).overlaps(range);
    };
    const auto next_access =
        std::ranges::upper_bound(clobbered.accesses, instruction_index, {}, &Access::instruction_index);
    if (std::any_of(next_access, clobbered.accesses.end(), [&](const Access& access) {
          return access.is_read() && access.kind != AccessKind::ShapeOnly && reads_range(access);
        })) {
      return true;
    }
    return clobbered.is_output && std::ranges::any_of(method_.outputs, [&](ValueId output) {
             const auto storage = dataflow_.get_storage(output);
             return storage && &dataflow_.storages[*storage] == &clobbered &&
                    reads_range({instruction_index, output, *storage});
           });
  }

  /// Whether a write to `range` destroys live contents of `clobbered`. An `instruction_index` of -1 is method entry.
  bool is_clobbered(int instruction_index, StorageId clobbered, const ByteRange& range, ValueId written_value) const {
    const Storage& storage = dataflow_.storages[clobbered];
    if (instruction_index < 0) return true;
    if (!storage.is_live(instruction_index)) return false;
    const KernelCall* call = method_.instructions[instruction_index].get_kernel_call();
    const Tensor* output_tensor = method_.get_tensor(written_value);
    for (const Access& access :
         std::ranges::equal_range(storage.accesses, instruction_index, {}, &Access::instruction_index)) {
      const Tensor* input_tensor = method_.get_tensor(access.value);
      if (!call || !input_tensor || !output_tensor || access.kind != AccessKind::Read ||
          !get_accessed_range(access).overlaps(range))
        continue;
      const Operator& op = method_.operators[call->op];
      if (ops::is_planned_no_op(op)) return false;
      if (is_overlap_unsafe(op, *input_tensor, *output_tensor)) return true;
    }
    return is_read_after(instruction_index, storage, range);
  }

  /// If `writer` is the scratch storage of a delegate call, returns the call's outputs that the exporter intentionally
  /// placed inside it. Otherwise returns none.
  std::vector<StorageId> find_outputs_in_scratch(int instruction_index, StorageId writer) const {
    if (instruction_index < 0) return {};
    std::vector<StorageId> aliases = find_scratch_aliases(method_, dataflow_, instruction_index, writer);
    std::erase_if(aliases, [&](StorageId id) {
      return !std::ranges::binary_search(dataflow_.storages[id].writers, instruction_index);
    });
    return aliases;
  }

  /// Makes `writer` the owner of `range`, and reports a hazard for each live storage that the write overwrites, unless
  /// that storage already has one. `written_value` is the value through which the instruction writes. At method entry,
  /// `instruction_index` is -1 and `written_value` is `kNoValue`.
  void record_write(int instruction_index, StorageId writer, const ByteRange& range, ValueId written_value) {
    const std::vector<StorageId> scratch_outputs = find_outputs_in_scratch(instruction_index, writer);
    for (const StorageId clobbered : owners_.find_overlapping(range)) {
      if (clobbered == writer || std::ranges::contains(scratch_outputs, clobbered) ||
          is_reported_[to_index(clobbered)] || !is_clobbered(instruction_index, clobbered, range, written_value))
        continue;
      is_reported_[to_index(clobbered)] = true;
      hazards_.push_back({std::max(instruction_index, 0), writer, clobbered});
    }
    owners_.assign(range, writer);
    for (const StorageId output : scratch_outputs) owners_.assign(get_range(dataflow_.storages[output]), output);
  }

  const Method& method_;
  const Dataflow& dataflow_;
  bool is_straight_line_;          ///< Whether the method has no jumps.
  std::vector<bool> is_reported_;  ///< Indexed by storage: whether it is already the `clobbered` of a hazard.
  AddressMap owners_;              ///< The storage whose contents each byte currently holds.
  std::vector<Hazard> hazards_;
};

}  // namespace

std::vector<Hazard> find_hazards(const Method& method, const Dataflow& dataflow) {
  // Tensors that a vendor's compiler placed may have overlapping byte ranges without sharing any element. Their
  // dataflow was also derived from those addresses, so it cannot be used to check them.
  if (method.graph_traits.has_vendor_placements) return {};
  return HazardFinder(method, dataflow).find_all();
}

}  // namespace ptescope::analysis
