#include "core/plan/share/share_state.h"

#include <algorithm>
#include <ranges>

#include "core/plan/buffer_graph/memory_plan.h"
#include "core/plan/share/unshared_copies.h"
#include "core/plan/share/verify_sharing.h"
#include "core/plan/verify/verify.h"
#include "core/program/backend_traits.h"
#include "core/support/error.h"
#include "core/support/text.h"

namespace ptescope::plan {
namespace {

/// Returns the highest end offset of any non-state tensor in arena 2, over all methods. Throws TransformRejected if
/// state or arena 2 is on a device other than the CPU.
std::uint64_t get_non_state_end_offset(const analysis::Analysis& analysis) {
  std::uint64_t end_offset = 0;
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    for (const analysis::Storage& storage : method.dataflow.storages) {
      if (!storage.placement) continue;
      require_arena(*method.method, *storage.placement);
      const bool is_state = storage.kind == analysis::StorageKind::State;
      if (method.method->arenas[storage.placement->arena - 1].device != Device{} &&
          (is_state || storage.placement->arena == analysis::kSharedArena)) {
        throw_rejected("{} stores {} on a device, and hosts cannot share device arenas", method.method->name,
                       is_state ? "state" : "arena 2");
      }
      const bool keeps_placement = method.dataflow.storages[storage.alias_set].kind != analysis::StorageKind::State;
      if (keeps_placement && storage.placement->arena == analysis::kSharedArena)
        end_offset = std::max(end_offset, storage.placement->offset + storage.bytes);
    }
  }
  return end_offset;
}

class StateSharingPass {
 public:
  StateSharingPass(const analysis::Analysis& analysis, std::vector<std::string>& notes)
      : analysis_(analysis), notes_(notes), result_(*analysis.program), witnesses_(analysis.methods.size()) {}

  Program run(const std::vector<StateMatch>& matches) && {
    const std::uint64_t alignment = infer_plan_constraints(analysis_).alignment;
    std::uint64_t end_offset = get_non_state_end_offset(analysis_);
    for (const StateCopy& copy : matches | std::views::join) matched_.emplace(copy.method_index, copy.value);
    for (const StateMatch& match : matches) {
      const Placement target{analysis::kSharedArena, align_up(end_offset, alignment)};
      check_initial_values(match);
      for (const StateCopy& copy : match)
        copy.is_frozen ? promote_constant_to_state(copy, target) : relocate_state(copy, target);
      end_offset = target.offset + get_original_tensor(match[0]).get_size_bytes();
    }
    std::uint64_t tail_padding = 0;
    for (const Method& method : result_.methods) tail_padding = std::max(tail_padding, get_overread_bytes(method));
    end_offset += tail_padding;
    for (std::size_t method_index = 0; method_index < witnesses_.size(); ++method_index)
      finalize_method(method_index, align_up(end_offset, alignment));

    notes_.emplace_back(
        "The host must pass the same arena 2 to all methods: in C++, construct Module with share_memory_arenas = true; "
        "in "
        "Python, use Runtime.load_program. A default Module allocates a separate arena for each method.");
    if (has_initial_values_) {
      notes_.emplace_back("Loading a method writes its initial values, so load every method before running any.");
    }
    return std::move(result_);
  }

 private:
  const Tensor& get_original_tensor(const StateCopy& copy) const {
    return *analysis_.methods[copy.method_index].method->get_tensor(copy.value);
  }
  Tensor& get_result_tensor(const StateCopy& copy, ValueId value) {
    return std::get<Tensor>(result_.methods[copy.method_index].values[value]);
  }

  /// Throws TransformRejected if the copies of `match` have different initial values. Updates `has_initial_values_`,
  /// and adds a note for each constant copy whose nonzero values are lost because no state copy has an initial value.
  void check_initial_values(const StateMatch& match) {
    const auto initialized_copy = std::ranges::find_if(
        match, [&](const StateCopy& copy) { return !copy.is_frozen && get_original_tensor(copy).has_data(); });
    has_initial_values_ |= initialized_copy != match.end();
    for (const StateCopy& copy : match) {
      const std::string_view bytes = get_original_tensor(copy).data.as_string_view();
      if (initialized_copy != match.end() && !bytes.empty() &&
          bytes != get_original_tensor(*initialized_copy).data.as_string_view()) {
        throw_rejected("{} and {} have different initial values, so they cannot share a buffer",
                       initialized_copy->label, copy.label);
      }
      if (initialized_copy == match.end() && bytes.find_first_not_of('\0') != std::string_view::npos) {
        notes_.push_back(
            fmt::format("{} had nonzero values, but {} has no initial value, so the shared buffer has none.",
                        copy.label, match[0].label));
      }
    }
  }

  void relocate_state(const StateCopy& copy, const Placement& target) {
    const analysis::Dataflow& dataflow = analysis_.methods[copy.method_index].dataflow;
    const analysis::Storage& state = dataflow.storages[*dataflow.get_storage(copy.value)];
    for (const analysis::Storage& storage : dataflow.storages) {
      if (storage.alias_set != state.alias_set) continue;
      for (const ValueId value : storage.values) {
        auto& placement = get_result_tensor(copy, value).placement;
        if (placement) placement = {target.arena, target.offset + placement->offset - state.placement->offset};
      }
    }
  }

  /// Turns the constant `copy` and its views into memory-planned tensors at `target`, without data. Throws
  /// TransformRejected if there are views and another placeholder of the method shares the data of `copy`: the exporter
  /// deduplicates equal constants, so the base of those views is then unknown.
  void promote_constant_to_state(const StateCopy& copy, const Placement& target) {
    const analysis::MethodAnalysis& analysis = analysis_.methods[copy.method_index];
    const Tensor& constant = get_original_tensor(copy);
    std::vector<ValueId> views;
    int placeholder_count = 0;
    for (const ValueId value : analysis.method->values.get_ids()) {
      const Tensor* tensor = analysis.method->get_tensor(value);
      if (!tensor || !tensor->is_constant() || tensor->data.data() != constant.data.data() ||
          tensor->name != constant.name)
        continue;
      const bool is_placeholder =
          matched_.contains({copy.method_index, value}) || value < analysis.method->get_placeholders_end();
      if (is_placeholder) ++placeholder_count;
      if (!is_placeholder && tensor->sizes != constant.sizes) views.push_back(value);
    }
    if (placeholder_count > 1 && !views.empty())
      throw_rejected("a view in {} is ambiguous: its base may be {} or an equal constant", analysis.method->name,
                     copy.label);
    views.push_back(copy.value);
    for (const ValueId value : views) {
      Tensor& tensor = get_result_tensor(copy, value);
      tensor.placement = target;
      tensor.source = DataSource::None;
      tensor.data = {};
    }
    witnesses_[copy.method_index].state.emplace_back(copy.value, copy.value);
  }

  /// Resizes the method's shared arena to `state_end_offset` bytes, and verifies the method against the original.
  void finalize_method(std::size_t method_index, std::uint64_t state_end_offset) {
    Method& method = result_.methods[method_index];
    if (method.is_constant()) return;
    method.arenas.resize(std::max<std::size_t>(method.arenas.size(), analysis::kSharedArena));
    method.arenas[analysis::kSharedArena - 1].bytes = state_end_offset;
    const analysis::MethodAnalysis& analysis = analysis_.methods[method_index];
    TransformWitness& witness = witnesses_[method_index];
    for (int instruction_index = 0; instruction_index < std::ssize(method.instructions); ++instruction_index)
      witness.origins.push_back({instruction_index});
    for (const ValueId state : get_persistent_values(analysis)) witness.state.emplace_back(state, state);
    if (const auto difference = find_semantic_difference(analysis, *analysis.method, method, witness)) {
      throw_rejected("the state of {} cannot be shared, since the verifier found that {}", method.name, *difference);
    }
  }

  const analysis::Analysis& analysis_;
  std::vector<std::string>& notes_;
  Program result_;
  std::vector<TransformWitness> witnesses_;
  std::set<std::pair<int, ValueId>> matched_;  ///< The method index and value of every copy in a match.
  bool has_initial_values_ = false;            ///< Whether a non-frozen copy in some match has an initial value.
};

}  // namespace

void require_confirmed(const std::vector<StateMatch>& matches) {
  if (const int proposed_count = count_proposed_matches(matches); proposed_count > 0) {
    throw_rejected(
        "{} unconfirmed, since the file does not prove that the copies are the same buffer; use --accept-matches to "
        "confirm the proposals, or --match to change them",
        format_count(proposed_count, "state match is", "state matches are"));
  }
}

std::shared_ptr<const analysis::Analysis> share_state(const analysis::Analysis& analysis,
                                                      const std::vector<StateMatch>& matches,
                                                      std::span<const std::string> overrides,
                                                      std::vector<std::string>& notes) {
  require_confirmed(matches);
  if (matches.empty()) notes.emplace_back("No method has planned state, so there was nothing to share.");
  auto shared_analysis = analysis::make_shared_analysis(
      matches.empty() ? *analysis.program : StateSharingPass(analysis, notes).run(matches));
  if (const auto violation = find_sharing_violation(analysis, *shared_analysis, matches))
    throw_rejected("the state cannot be shared, since the verifier found that {}", *violation);
  require_no_unshared_copy(analysis, *shared_analysis, matches, overrides, notes);
  return shared_analysis;
}

}  // namespace ptescope::plan
