#include "core/plan/share/match_state.h"

#include <algorithm>
#include <deque>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "core/plan/share/frozen_copies.h"
#include "core/support/error.h"
#include "core/support/hash.h"

namespace ptescope::plan {
namespace {

/// A StateCopy and its match keys, the `*_hash` members. Two copies agree on a key if its values are nonzero and equal.
struct MatchCandidate {
  StateCopy copy;
  const Tensor* tensor = nullptr;
  Hash64 type_hash = 0;  ///< Hashes its dtype, sizes and contiguity.
  Hash64 name_hash = 0;
  Hash64 range_hash = 0;       ///< Hashes its offset, if it is already in the shared arena.
  Hash64 weights_hash = 0;     ///< Hashes the nearest weights upstream of its last write.
  Hash64 cache_role_hash = 0;  ///< Hashes its KV cache content, layer and shard.
  Hash64 position_hash = 0;    ///< Hashes its index among the method's copies of the same type, and their count.
  bool may_be_state = true;    ///< False for a constant that only its name or an override can make state.
  bool is_matched = false;
};

struct MatchKey {
  Hash64 MatchCandidate::* key;
  MatchReason match_reason;
};
/// In descending order of reliability.
constexpr std::array kMatchKeys{
    MatchKey{&MatchCandidate::range_hash, MatchReason::SharedRange},
    MatchKey{&MatchCandidate::name_hash, MatchReason::Name},
    MatchKey{&MatchCandidate::weights_hash, MatchReason::Weights},
    MatchKey{&MatchCandidate::cache_role_hash, MatchReason::CacheRole},
    MatchKey{&MatchCandidate::position_hash, MatchReason::Position},
    MatchKey{&MatchCandidate::type_hash, MatchReason::Type},
};

Hash64 hash_tensor_type(const Tensor& tensor) {
  return hash_bytes(fmt::format("{} {} {}", int(tensor.dtype), fmt::join(tensor.sizes, ","), tensor.is_contiguous()));
}

/// Identifies an external constant by its name in the .ptd file, and any other constant by the address of its data.
Hash64 hash_constant_identity(const Tensor& constant) {
  return constant.source == DataSource::External
             ? hash_bytes(constant.name)
             : combine_hashes(reinterpret_cast<std::uintptr_t>(constant.data.data()));
}

/// Hashes the first matrix or delegate weights that a breadth-first search finds upstream of the last write to `state`.
/// Returns 0 if there are none.
Hash64 hash_nearest_weights(const analysis::MethodAnalysis& analysis, const analysis::StateBuffer& state) {
  constexpr std::size_t kMaxVisitCount = 64;
  const analysis::Dataflow& dataflow = analysis.dataflow;
  if (state.writers.empty()) return 0;
  // Each entry is an instruction index, and the result of that instruction through which the search reached it.
  std::vector<std::pair<int, ValueId>> queue{{state.writers.back(), kNoValue}};
  for (std::size_t queue_index = 0; queue_index < std::min(queue.size(), kMaxVisitCount); ++queue_index) {
    const auto [instruction_index, result] = queue[queue_index];
    const DelegateCall* call = analysis.method->instructions[instruction_index].get_delegate_call();
    if (call && !analysis.method->delegates[call->delegate].named_data_keys.empty()) {
      const std::string keys =
          fmt::format("{}", fmt::join(analysis.method->delegates[call->delegate].named_data_keys, " "));
      // The position of `result` among the arguments distinguishes the outputs of one delegate call.
      return combine_hashes(hash_bytes(keys), call->args.end() - std::ranges::find(call->args, result));
    }
    for (const analysis::Access& access : dataflow.get_accesses(instruction_index)) {
      const analysis::Storage& storage = dataflow.storages[access.storage];
      const Tensor* tensor = analysis.method->get_tensor(storage.get_defining_value());
      if (access.kind != AccessKind::Read || !tensor || !is_floating_point(tensor->dtype)) continue;
      const KernelCall* kernel_call = analysis.method->instructions[instruction_index].get_kernel_call();
      const OperatorKind kind =
          kernel_call ? analysis.method->operators[kernel_call->op].get_kind() : OperatorKind::Other;
      const auto writer_index = dataflow.find_previous_writer(access.storage, instruction_index);
      // A weight may be transposed before the matrix product reads it.
      const Tensor* source =
          is_contraction(kind) && writer_index && analysis.method->instructions[*writer_index].get_kernel_call()
              ? analysis.method->get_tensor(analysis.method->find_argument(
                    *analysis.method->instructions[*writer_index].get_kernel_call(), "self"))
              : tensor;
      if (is_contraction(kind) && source && source->is_constant() && source->sizes.size() > 1)
        return hash_constant_identity(*source);
      if (writer_index && storage.kind == analysis::StorageKind::Activation)
        queue.emplace_back(*writer_index, storage.get_defining_value());
    }
  }
  return 0;
}

class StateMatcher {
 public:
  explicit StateMatcher(const analysis::Analysis& analysis)
      : analysis_(analysis), candidates_(analysis.methods.size()) {
    for (int method_index = 0; method_index < std::ssize(candidates_); ++method_index) add_state(method_index);
    for (int method_index = 0; method_index < std::ssize(candidates_); ++method_index) add_constants(method_index);
    for (auto& candidates : candidates_) assign_position_hashes(candidates);
  }

  std::vector<StateMatch> find_matches(std::span<const std::string> overrides) {
    // If the last override for a label is `=none`, earlier overrides for that label are ignored.
    std::map<std::string, const std::string*> last_override_by_label;
    for (const std::string& override_text : overrides)
      last_override_by_label[override_text.substr(0, override_text.find('='))] = &override_text;
    for (const std::string& override_text : overrides) {
      if (last_override_by_label[override_text.substr(0, override_text.find('='))] == &override_text ||
          !last_override_by_label[override_text.substr(0, override_text.find('='))]->ends_with("=none"))
        apply_override(override_text);
    }
    // Match the method with the most state buffers first, so that the other methods can join its groups.
    std::vector<std::deque<MatchCandidate>*> methods;
    for (auto& candidates : candidates_) methods.push_back(&candidates);
    std::ranges::stable_sort(methods, std::greater(), [](const auto* candidates) {
      return std::ranges::count(*candidates, false,
                                [](const MatchCandidate& candidate) { return candidate.copy.is_frozen; });
    });
    for (const bool is_frozen : {false, true}) {
      for (auto* candidates : methods) match_method(*candidates, is_frozen);
    }
    std::vector<StateMatch> matches;
    for (const auto& group : groups_) {
      if (!group.empty()) matches.emplace_back();
      for (const MatchCandidate* candidate : group) matches.back().push_back(candidate->copy);
    }
    return matches;
  }

  std::vector<StateCopy> list_copies() const {
    return {std::from_range, candidates_ | std::views::join | std::views::transform(&MatchCandidate::copy)};
  }

  std::vector<StateCopy> list_frozen_candidates() const {
    const auto is_frozen_candidate = [](const MatchCandidate& candidate) {
      return candidate.copy.is_frozen && candidate.may_be_state;
    };
    return {std::from_range, candidates_ | std::views::join | std::views::filter(is_frozen_candidate) |
                                 std::views::transform(&MatchCandidate::copy)};
  }

 private:
  using Group = std::vector<MatchCandidate*>;

  /// `ordinal` is the number in the label of an unnamed tensor, as in "s0" or "c0".
  MatchCandidate& add_candidate(int method_index, ValueId value, bool is_frozen, int ordinal) {
    const Method& method = *analysis_.methods[method_index].method;
    const Tensor& tensor = *method.get_tensor(value);
    const std::string local_label =
        tensor.name.empty() ? fmt::format("{}{}", is_frozen ? 'c' : 's', ordinal) : tensor.name;
    return candidates_[method_index].emplace_back(
        MatchCandidate{{method_index, value, method.name + ':' + local_label, is_frozen},
                       &tensor,
                       hash_tensor_type(tensor),
                       tensor.name.empty() ? 0 : hash_bytes(tensor.name)});
  }

  void add_state(int method_index) {
    const analysis::MethodAnalysis& analysis = analysis_.methods[method_index];
    std::map<int, Hash64> cache_role_hashes;
    for (const analysis::CacheBuffer& buffer :
         analysis_.cache ? analysis_.cache->buffers : std::vector<analysis::CacheBuffer>()) {
      if (buffer.method_index == method_index)
        cache_role_hashes[buffer.state_index] =
            combine_hashes(buffer.content, buffer.layer_index.value_or(-1), buffer.shard_index.value_or(-1));
    }
    for (int state_index = 0; state_index < std::ssize(analysis.state); ++state_index) {
      const analysis::StateBuffer& state = analysis.state[state_index];
      if (state.delegate || state.input_index || !state.tensor.placement) continue;
      MatchCandidate& candidate =
          add_candidate(method_index, analysis.dataflow.storages[state.storage].get_defining_value(),
                        /*is_frozen=*/false, candidates_[method_index].size());
      if (state.owner == analysis::StateOwner::Shared)
        candidate.range_hash = combine_hashes(state.tensor.placement->offset);
      if (const Hash64 weights_hash = hash_nearest_weights(analysis, state))
        candidate.weights_hash = combine_hashes(candidate.type_hash, weights_hash);
      if (cache_role_hashes.contains(state_index))
        candidate.cache_role_hash = combine_hashes(candidate.type_hash, cache_role_hashes[state_index]);
      state_by_type_[candidate.type_hash].push_back(&candidate);
    }
    if (candidates_[method_index].empty()) return;
    for (const Value& value : analysis.method->values) {
      const auto* tensor = std::get_if<Tensor>(&value);
      if (tensor && tensor->is_constant()) stateful_method_constants_.insert(hash_constant_identity(*tensor));
    }
  }

  /// Whether a state buffer of the same type in another method could have held the bytes of `constant` at export time.
  bool may_be_frozen_state(const MatchCandidate& constant) const {
    const std::string_view bytes = constant.tensor->data.as_string_view();
    const auto same_type_state = state_by_type_.find(constant.type_hash);
    if (same_type_state == state_by_type_.end()) return false;
    const bool is_zero = bytes.find_first_not_of('\0') == std::string_view::npos;
    const bool is_method_specific = get_element_count(constant.tensor->sizes) > 1 &&
                                    !stateful_method_constants_.contains(hash_constant_identity(*constant.tensor));
    return std::ranges::any_of(same_type_state->second, [&](const MatchCandidate* state) {
      if (state->copy.method_index == constant.copy.method_index) return false;
      return state->tensor->has_data() ? state->tensor->data.as_string_view() == bytes : is_zero || is_method_specific;
    });
  }

  /// Adds the method's constants as candidates. If one of them is a weight that appears in no stateful method, the
  /// method is treated as a separate model, and `may_be_state` is cleared for all of its constants.
  void add_constants(int method_index) {
    const Method& method = *analysis_.methods[method_index].method;
    const analysis::Dataflow& dataflow = analysis_.methods[method_index].dataflow;
    const std::size_t first_constant_index = candidates_[method_index].size();
    std::set<Hash64> non_weight_constants = stateful_method_constants_;
    for (const ValueId value : method.values.get_ids()) {
      const Tensor* tensor = method.get_tensor(value);
      if (!tensor || !tensor->is_constant() || method.is_constant()) continue;
      if (!method.inputs.empty() && value > method.get_placeholders_end()) break;
      MatchCandidate& candidate = add_candidate(method_index, value, /*is_frozen=*/true,
                                                candidates_[method_index].size() - first_constant_index);
      candidate.may_be_state = may_be_frozen_state(candidate);
      if (candidate.may_be_state || get_element_count(tensor->sizes) <= 1 || !dataflow.get_storage(value))
        non_weight_constants.insert(hash_constant_identity(*tensor));
    }
    const auto constants = candidates_[method_index] | std::views::drop(first_constant_index);
    if (std::ranges::all_of(constants, [&](const MatchCandidate& constant) {
          return non_weight_constants.contains(hash_constant_identity(*constant.tensor));
        }))
      return;
    for (MatchCandidate& constant : constants) constant.may_be_state = false;
  }

  static void assign_position_hashes(std::deque<MatchCandidate>& candidates) {
    std::map<Hash64, std::vector<MatchCandidate*>> candidates_by_type;
    for (MatchCandidate& candidate : candidates) {
      if (candidate.may_be_state) candidates_by_type[candidate.type_hash].push_back(&candidate);
    }
    for (auto& [type_hash, same_type] : candidates_by_type) {
      std::ranges::sort(same_type, {}, [](const MatchCandidate* candidate) { return candidate->copy.value; });
      for (std::size_t i = 0; same_type.size() > 1 && i < same_type.size(); ++i)
        same_type[i]->position_hash = combine_hashes(type_hash, i, same_type.size());
    }
  }

  MatchCandidate& get_candidate(std::string_view label) {
    for (auto& candidates : candidates_) {
      const auto iterator = std::ranges::find(
          candidates, label, [](const MatchCandidate& entry) -> const std::string& { return entry.copy.label; });
      if (iterator != candidates.end()) return *iterator;
    }
    throw_error("there is no state or constant \"{}\"; --share-state without --match lists the labels", label);
  }

  Group& get_or_create_group(MatchCandidate& candidate) {
    const auto contains_candidate = [&](const Group& group) { return std::ranges::contains(group, &candidate); };
    const auto iterator = candidate.is_matched ? std::ranges::find_if(groups_, contains_candidate) : groups_.end();
    candidate.is_matched = true;
    return iterator == groups_.end() ? groups_.emplace_back(1, &candidate) : *iterator;
  }

  void apply_override(const std::string& override_text) {
    const std::size_t separator_index = override_text.find('=');
    if (separator_index == std::string::npos)
      throw_error("invalid match \"{}\": expected LABEL=LABEL or LABEL=none", override_text);
    const auto is_unmatched_override = [&](const analysis::MethodAnalysis& method_analysis) {
      return override_text == get_unmatched_label(*method_analysis.method) + "=none";
    };
    if (std::ranges::any_of(analysis_.methods, is_unmatched_override)) return;
    MatchCandidate* copy = &get_candidate(override_text.substr(0, separator_index));
    if (override_text.substr(separator_index + 1) == "none") {
      // A key of 0 never matches.
      copy->name_hash = copy->range_hash = copy->weights_hash = copy->cache_role_hash = copy->position_hash =
          copy->type_hash = 0;
      return;
    }
    MatchCandidate* target = &get_candidate(override_text.substr(separator_index + 1));
    if (target->copy.is_frozen || (copy->is_matched && !target->is_matched)) std::swap(copy, target);
    if (target->copy.is_frozen && !target->is_matched)
      throw_error("\"{}\" matches two constants, and one side must be state", override_text);
    Group& group = get_or_create_group(*target);
    if (std::ranges::contains(group, copy)) return;
    for (MatchCandidate* member : copy->is_matched ? std::exchange(get_or_create_group(*copy), {}) : Group{copy}) {
      add_to_group(group, *member, MatchReason::Override, /*is_proposed=*/false);
      member->copy.is_confirmed = true;
    }
  }

  static bool has_copy_in(const Group& group, int method_index) {
    return std::ranges::any_of(group,
                               [&](const MatchCandidate* member) { return member->copy.method_index == method_index; });
  }

  static void add_to_group(Group& group, MatchCandidate& candidate, MatchReason match_reason, bool is_proposed) {
    const MatchCandidate& first = *group[0];
    if (has_copy_in(group, candidate.copy.method_index))
      throw_rejected("{} cannot share a buffer with another tensor of the same method", candidate.copy.label);
    if (candidate.tensor->dtype != first.tensor->dtype ||
        candidate.tensor->get_size_bytes() != first.tensor->get_size_bytes()) {
      throw_rejected("{} is {} and {} is {}, so they cannot share a buffer; --match {}=none keeps them separate",
                     first.copy.label, describe_tensor(*first.tensor), candidate.copy.label,
                     describe_tensor(*candidate.tensor), candidate.copy.label);
    }
    candidate.copy.match_reason = match_reason;
    candidate.copy.is_proposed = is_proposed;
    candidate.is_matched = true;
    group.push_back(&candidate);
  }

  /// Adds one method's unmatched state (or constants, if `is_frozen`) to existing groups, trying each key in order.
  /// State that matches no group starts a new one.
  void match_method(std::deque<MatchCandidate>& candidates, bool is_frozen) {
    auto unmatched = candidates | std::views::filter([&](const MatchCandidate& entry) {
                       return !entry.is_matched && entry.copy.is_frozen == is_frozen;
                     });
    for (const auto& [key, match_reason] : kMatchKeys) {
      std::map<Hash64, std::vector<Group*>> groups_by_key;
      for (Group& group : groups_) {
        if (candidates.empty() || has_copy_in(group, candidates[0].copy.method_index)) continue;
        for (const MatchCandidate* member : group) {
          if (member->*key != 0 && !std::ranges::contains(groups_by_key[member->*key], &group))
            groups_by_key[member->*key].push_back(&group);
        }
      }
      for (MatchCandidate& candidate : unmatched) {
        if (candidate.is_matched || (!candidate.may_be_state && key != &MatchCandidate::name_hash)) continue;
        const std::vector<Group*>& matching_groups = groups_by_key[candidate.*key];
        const auto group = std::ranges::find_if(matching_groups, [&](const Group* other_group) {
          const auto has_different_name = [&](const MatchCandidate* other) {
            return other->name_hash != 0 && other->name_hash != candidate.name_hash;
          };
          return !has_copy_in(*other_group, candidate.copy.method_index) &&
                 (candidate.name_hash == 0 || std::ranges::none_of(*other_group, has_different_name));
        });
        if (group != matching_groups.end())
          add_to_group(**group, candidate, match_reason, /*is_proposed=*/key != &MatchCandidate::range_hash);
      }
    }
    for (MatchCandidate& candidate : candidates) {
      if (!candidate.is_matched && !candidate.copy.is_frozen) get_or_create_group(candidate);
    }
  }

  const analysis::Analysis& analysis_;
  std::deque<std::deque<MatchCandidate>> candidates_;                   ///< Per method: its state, then its constants.
  std::map<Hash64, std::vector<const MatchCandidate*>> state_by_type_;  ///< Keyed by `type_hash`.
  std::set<Hash64> stateful_method_constants_;  ///< `hash_constant_identity` of each constant of a method with state.
  std::deque<Group> groups_;
};

std::string_view get_reason_phrase(MatchReason reason) {
  switch (reason) {
    case MatchReason::None:
      return "";
    case MatchReason::Override:
      return "matched by the user";
    case MatchReason::SharedRange:
      return "already shared";
    case MatchReason::Name:
      return "same name";
    case MatchReason::Weights:
      return "same type, and computed from the same weights";
    case MatchReason::CacheRole:
      return "same type, and same KV cache content in the same layer";
    case MatchReason::Position:
      return "same type, and same index among the buffers of that type";
    case MatchReason::Type:
      return "same type only";
  }
  std::unreachable();
}

}  // namespace

std::string describe_match_reason(const StateCopy& copy) {
  const bool is_matched_constant = copy.is_frozen && copy.match_reason != MatchReason::None;
  return std::string(get_reason_phrase(copy.match_reason)) + (is_matched_constant ? "; a constant in this method" : "");
}

std::vector<StateMatch> match_state(const analysis::Analysis& analysis, std::span<const std::string> overrides) {
  return StateMatcher(analysis).find_matches(overrides);
}

std::vector<StateCopy> list_state_copies(const analysis::Analysis& analysis) {
  return StateMatcher(analysis).list_copies();
}

std::vector<StateCopy> list_frozen_candidates(const analysis::Analysis& analysis) {
  return StateMatcher(analysis).list_frozen_candidates();
}

std::string get_unmatched_label(const Method& method) { return method.name + ":unmatched"; }

std::set<std::string> list_labels(std::span<const std::string> overrides) {
  std::set<std::string> labels;
  for (const std::string& override_text : overrides) {
    const std::size_t separator_index = override_text.find('=');
    labels.insert(override_text.substr(0, separator_index));
    if (separator_index != std::string::npos && !override_text.ends_with("=none"))
      labels.insert(override_text.substr(separator_index + 1));
  }
  return labels;
}

std::vector<StateMatch> accept_proposals(std::vector<StateMatch> matches) {
  for (StateCopy& copy : matches | std::views::join) copy.is_confirmed |= std::exchange(copy.is_proposed, false);
  return matches;
}

int count_proposed_matches(const std::vector<StateMatch>& matches) {
  return std::ranges::count(matches | std::views::join, true, &StateCopy::is_proposed);
}

std::vector<std::string> make_confirmation_overrides(const std::vector<StateMatch>& matches) {
  std::vector<std::string> overrides;
  for (const StateMatch& match : matches) {
    for (const StateCopy& copy : match) {
      if (copy.is_proposed) overrides.push_back(copy.label + '=' + match[0].label);
    }
  }
  return overrides;
}

}  // namespace ptescope::plan
