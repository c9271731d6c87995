#include "core/plan/share/saved_matches.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "core/plan/share/match_state.h"
#include "core/support/error.h"
#include "core/support/hash.h"

namespace ptescope::plan {
namespace {

/// Hashes the dataflow graph around a storage, to a fixed depth in each direction.
class NeighborhoodHasher {
 public:
  explicit NeighborhoodHasher(const analysis::MethodAnalysis& analysis)
      : method_(*analysis.method), dataflow_(analysis.dataflow) {
    // The tags 1, 2 and 3 distinguish the hashes of inputs, outputs and weights.
    for (const auto& [index, input] : std::views::zip(std::views::iota(0), method_.inputs))
      add_to_seed(input, combine_hashes(1, index));
    for (const auto& [index, output] : std::views::zip(std::views::iota(0), method_.outputs))
      add_to_seed(output, combine_hashes(2, index));
    std::map<Shape, int> constant_counts;
    for (const analysis::Storage& storage : dataflow_.storages) {
      const Tensor* tensor = method_.get_tensor(storage.get_defining_value());
      if (!tensor || storage.kind != analysis::StorageKind::Constant) continue;
      // A zero-dimensional constant is a literal in the model's source, so it is identified by its bytes. A weight is
      // identified by its index among the constants of the same shape.
      add_to_seed(storage.get_defining_value(), tensor->sizes.empty()
                                                    ? hash_bytes(tensor->data.as_string_view())
                                                    : combine_hashes(3, constant_counts[tensor->sizes]++));
    }
  }

  Hash64 hash_neighborhood(analysis::StorageId id) {
    constexpr int kDepth = 5;
    return combine_hashes(hash_storage(id, kDepth, /*is_upstream=*/true),
                          hash_storage(id, kDepth, /*is_upstream=*/false));
  }

 private:
  void add_to_seed(ValueId value, Hash64 hash) {
    if (const auto id = dataflow_.get_storage(value)) seeds_[*id] = combine_hashes(seeds_[*id], hash);
  }

  Hash64 hash_storage(analysis::StorageId id, int depth, bool is_upstream) {
    if (depth == 0) return seeds_[id];
    const auto [entry, is_new] = hashes_.try_emplace({id, depth, is_upstream}, seeds_[id]);
    if (!is_new) return entry->second;
    for (const analysis::Access& access : dataflow_.storages[id].accesses) {
      if (is_upstream ? !access.is_write() : !access.is_read()) continue;
      Hash64 hash = hash_bytes(get_instruction_name(method_, method_.instructions[access.instruction_index]));
      for (const analysis::Access& operand : dataflow_.get_accesses(access.instruction_index)) {
        const bool is_followed = operand.storage != id && (is_upstream ? operand.is_read() : operand.is_write());
        hash = combine_hashes(hash, operand.storage == id,
                              hash_storage(operand.storage, is_followed ? depth - 1 : 0, is_upstream));
      }
      entry->second = combine_hashes(entry->second, hash);
    }
    return entry->second;
  }

  const Method& method_;
  const analysis::Dataflow& dataflow_;
  std::map<analysis::StorageId, Hash64> seeds_;  ///< Hashes at depth 0. Only inputs, outputs and constants have one.
  std::map<std::tuple<analysis::StorageId, int, bool>, Hash64> hashes_;  ///< Memoizes `hash_storage`.
};

/// Returns the copies whose labels could be confused with that of `copy`: those in the same method with the same dtype,
/// sizes and `is_frozen`. The result includes `copy`.
std::vector<const StateCopy*> list_same_type_copies(const analysis::Analysis& analysis,
                                                    const std::vector<StateCopy>& copies, const StateCopy& copy) {
  const Method& method = *analysis.methods[copy.method_index].method;
  const Tensor& tensor = *method.get_tensor(copy.value);
  std::vector<const StateCopy*> result;
  for (const StateCopy& other : copies) {
    if (other.method_index == copy.method_index && other.is_frozen == copy.is_frozen &&
        method.get_tensor(other.value)->dtype == tensor.dtype && method.get_tensor(other.value)->sizes == tensor.sizes)
      result.push_back(&other);
  }
  return result;
}

bool has_tensor_name(const analysis::Analysis& analysis, const StateCopy& copy) {
  return !analysis.methods[copy.method_index].method->get_tensor(copy.value)->name.empty();
}

template <class... Args>
[[noreturn]] void reject_recipe(fmt::format_string<Args...> reason, Args&&... args) {
  throw_rejected(
      "the recipe does not match this export: {}; confirm the matches again with --share-state, and save a new recipe",
      fmt::format(reason, std::forward<Args>(args)...));
}

/// For a label with no signature: requires that `labels` includes every buffer that the label could have named.
void require_unambiguous_label(const analysis::Analysis& analysis, const std::vector<StateCopy>& copies,
                               const StateCopy& copy, const std::set<std::string>& labels,
                               const std::vector<StateMatch>& proposals) {
  for (const StateCopy* other : list_same_type_copies(analysis, copies, copy)) {
    const bool may_be_state =
        !other->is_frozen || std::ranges::contains(proposals | std::views::join, other->label, &StateCopy::label);
    if (may_be_state && !labels.contains(other->label) && !has_tensor_name(analysis, *other))
      reject_recipe("it stores no signature for {}, and does not mention {}, which has the same type", copy.label,
                    other->label);
  }
}

/// For a label with no signature: requires that `matches` agrees with the weights from which `copy` is computed.
void require_agreement_with_weights(const std::vector<StateMatch>& proposals, const std::vector<StateMatch>& matches,
                                    const StateCopy& copy) {
  const auto find_match = [&](const std::vector<StateMatch>& list) {
    const auto iterator = std::ranges::find_if(
        list, [&](const StateMatch& match) { return std::ranges::contains(match, copy.label, &StateCopy::label); });
    return iterator == list.end() ? StateMatch() : *iterator;
  };
  const StateMatch proposal = find_match(proposals), match = find_match(matches);
  const auto proposed_copy = std::ranges::find(proposal, copy.label, &StateCopy::label);
  if (proposed_copy == proposal.end() || proposed_copy->match_reason != MatchReason::Weights) return;
  const auto saved_copy = std::ranges::find(match, proposal[0].method_index, &StateCopy::method_index);
  if (saved_copy != match.end() && saved_copy->label != proposal[0].label)
    reject_recipe("it matches {} with {}, but the same weights are used to compute {}", copy.label, saved_copy->label,
                  proposal[0].label);
}

}  // namespace

StateSignatures compute_state_signatures(const analysis::Analysis& analysis, std::span<const std::string> overrides) {
  const std::set<std::string> labels = list_labels(overrides);
  const std::vector<StateCopy> copies = list_state_copies(analysis);
  std::map<int, NeighborhoodHasher> hashers;
  StateSignatures signatures;
  for (const StateCopy& copy : copies) {
    if (!labels.contains(copy.label)) continue;
    const analysis::MethodAnalysis& method_analysis = analysis.methods[copy.method_index];
    // Returns the index of the first instruction that accesses `other`, or -1 if none does.
    const auto get_first_access_index = [&](const StateCopy* other) {
      const auto id = method_analysis.dataflow.get_storage(other->value);
      return id && !method_analysis.dataflow.storages[*id].accesses.empty()
                 ? method_analysis.dataflow.storages[*id].accesses.front().instruction_index
                 : -1;
    };
    const Tensor& tensor = *method_analysis.method->get_tensor(copy.value);
    Hash64 hash = combine_hashes(tensor.dtype, tensor.sizes.size());
    if (!has_tensor_name(analysis, copy)) {
      const std::vector<const StateCopy*> same_type = list_same_type_copies(analysis, copies, copy);
      const auto access_rank = std::ranges::count_if(same_type, [&](const StateCopy* other) {
        return get_first_access_index(other) < get_first_access_index(&copy);
      });
      const auto storage = method_analysis.dataflow.get_storage(copy.value);
      hash = combine_hashes(
          hash, same_type.size(), access_rank,
          storage ? hashers.try_emplace(copy.method_index, method_analysis).first->second.hash_neighborhood(*storage)
                  : 0);
    }
    signatures[copy.label] = fmt::format("{:016x}", hash);
  }
  // The override "METHOD:unmatched=none" stays valid while the method's counts of constants, instructions and delegate
  // calls are unchanged.
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    if (const std::string label = get_unmatched_label(*method.method); labels.contains(label)) {
      const auto constant_count =
          std::ranges::count(method.dataflow.storages, analysis::StorageKind::Constant, &analysis::Storage::kind);
      signatures.try_emplace(label,
                             fmt::format("{:016x}", combine_hashes(constant_count, method.method->instructions.size(),
                                                                   method.delegate_boundaries.size())));
    }
  }
  return signatures;
}

void require_current_labels(const analysis::Analysis& analysis, std::span<const std::string> overrides,
                            const StateSignatures& saved) {
  if (saved.empty()) return;
  const StateSignatures current_signatures = compute_state_signatures(analysis, overrides);
  bool has_label_without_signature = false;
  for (const auto& [label, signature] : saved) {
    if (!current_signatures.contains(label)) reject_recipe("the label {} does not exist", label);
    if (!signature.empty() && signature != current_signatures.at(label))
      reject_recipe("the type or the uses of {} have changed, so the label may name a different buffer", label);
    has_label_without_signature |= signature.empty();
  }
  if (!has_label_without_signature) return;
  const std::set<std::string> labels = list_labels(overrides);
  const std::vector<StateCopy> copies = list_state_copies(analysis);
  const std::vector<StateMatch> matches = match_state(analysis, overrides);
  std::vector<std::string> exclusions;
  std::ranges::copy_if(overrides, std::back_inserter(exclusions),
                       [](const std::string& override_text) { return override_text.ends_with("=none"); });
  const std::vector<StateMatch> proposals = match_state(analysis, exclusions);
  for (const StateCopy& copy : copies) {
    const auto entry = saved.find(copy.label);
    if (entry == saved.end() || !entry->second.empty() || has_tensor_name(analysis, copy)) continue;
    require_unambiguous_label(analysis, copies, copy, labels, proposals);
    require_agreement_with_weights(proposals, matches, copy);
  }
}

}  // namespace ptescope::plan
