#include "core/plan/share/unshared_copies.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "core/analysis/weights.h"
#include "core/program/constant_data.h"
#include "core/program/payload_summary.h"
#include "core/program/tensor_encoding.h"
#include "core/support/error.h"

namespace ptescope::plan {
namespace {

/// A constant that a method reads, or a buffer that one of its delegates owns.
struct UnplannedTensor {
  const Tensor* tensor = nullptr;
  ValueId value{};                                   ///< kNoValue for a buffer that an opaque payload declares.
  const analysis::DelegateBoundary* call = nullptr;  ///< The outermost enclosing delegate call; null if there is none.
  bool is_state = false;                             ///< True for a buffer that a delegate owns; false for a constant.
};

/// A state buffer of which an unplanned tensor may be a copy, and the methods in which it is mutable.
struct SourceState {
  std::string description;
  const Tensor* tensor = nullptr;
  std::map<int, ValueId> values;  ///< The buffer's value ID, by method index; kNoValue if a delegate owns the buffer.
};

/// Returns the constants that `method` uses and the buffers that its delegates own, including those in nested payloads.
std::vector<UnplannedTensor> list_unplanned_tensors(const analysis::MethodAnalysis& method) {
  std::vector<UnplannedTensor> tensors;
  std::set<const void*> visited;  // The addresses of the visited `MethodAnalysis` and `PayloadSummary` objects.
  const auto visit = [&](this const auto& self, const analysis::MethodAnalysis& graph,
                         const analysis::DelegateBoundary* call) -> void {
    if (!visited.insert(&graph).second) return;
    for (const analysis::Storage& storage : graph.dataflow.storages) {
      const Tensor* tensor = graph.method->get_tensor(storage.get_defining_value());
      const bool is_constant =
          storage.kind == analysis::StorageKind::Constant && (storage.is_output || !storage.accesses.empty());
      if (tensor && tensor->get_size_bytes() > 0 && is_constant)
        tensors.push_back({tensor, storage.get_defining_value(), call});
    }
    for (const analysis::StateBuffer& buffer : graph.state) {
      if (call && buffer.owner == analysis::StateOwner::Method && buffer.tensor.get_size_bytes() > 0)
        tensors.push_back(
            {&buffer.tensor, graph.dataflow.storages[buffer.storage].get_defining_value(), call, /*is_state=*/true});
    }
    for (const analysis::DelegateBoundary& boundary : graph.delegate_boundaries) {
      const analysis::DelegateBoundary* outermost_call = call ? call : &boundary;
      const PayloadSummary* summary = graph.method->delegates[boundary.delegate].summary.get();
      if (const auto& payload = graph.payloads[boundary.delegate]) {
        self(*payload, outermost_call);
      } else if (summary && visited.insert(summary).second) {
        for (const Tensor& buffer : summary->state)
          tensors.push_back({&buffer, kNoValue, outermost_call, /*is_state=*/true});
      }
    }
  };
  visit(method, /*call=*/nullptr);
  return tensors;
}

bool has_same_dtype_and_count(const Tensor& first, const Tensor& second) {
  return first.dtype == second.dtype && get_element_count(first.sizes) == get_element_count(second.sizes);
}

/// Whether a backend could have converted one tensor to the other, as from float32 to float16 or from int64 to int32.
bool is_convertible(const Tensor& first, const Tensor& second) {
  const auto is_index_dtype = [](const Tensor& tensor) {
    return is_integer(tensor.dtype) && get_element_bytes(tensor.dtype) >= 4;
  };
  return get_element_count(first.sizes) == get_element_count(second.sizes) &&
         (first.dtype == second.dtype || (is_floating_point(first.dtype) && is_floating_point(second.dtype)) ||
          (is_index_dtype(first) && is_index_dtype(second)));
}

bool is_all_zero(const Tensor& tensor) {
  return std::ranges::all_of(decode_tensor_if_possible(tensor).data.as_string_view(), std::logical_not());
}

/// Whether two convertible tensors have the same elements in any order, within the rounding error of bfloat16 (1/128).
/// NaN elements are ignored. Returns false if the data of either tensor cannot be read.
bool has_close_elements(const Tensor& first, const Tensor& second) {
  const auto read_sorted_elements = [](const Tensor& tensor) {
    const Tensor decoded = decode_tensor_if_possible(tensor);
    std::vector<double> elements;
    if (decoded.encoding || !decoded.has_data() || decoded.is_data_missing()) return elements;
    const Array array = read_tensor_values(decoded);
    for (std::uint64_t index = 0; index < get_element_count(array.sizes); ++index) {
      if (const double element = array.get_element(index); !std::isnan(element)) elements.push_back(element);
    }
    std::ranges::sort(elements);
    return elements;
  };
  const std::vector<double> first_elements = read_sorted_elements(first);
  return !first_elements.empty() &&
         std::ranges::equal(first_elements, read_sorted_elements(second), [](double a, double b) {
           return a == b || std::abs(a - b) <= std::min(std::abs(a), std::abs(b)) / 128 + 1e-7;
         });
}

/// Whether `candidate` has the element count of `state` and a dtype that a copy of `state` could have. The dtypes may
/// differ only if `candidate` is inside a payload, since only a backend converts a tensor to another dtype.
bool has_compatible_type(const UnplannedTensor& candidate, const Tensor& state) {
  return candidate.call ? is_convertible(*candidate.tensor, state) : has_same_dtype_and_count(*candidate.tensor, state);
}

class UnsharedCopySearch {
 public:
  UnsharedCopySearch(const analysis::Analysis& original, const analysis::Analysis& shared,
                     const std::vector<StateMatch>& matches, std::span<const std::string> overrides)
      : shared_(shared), overrides_(overrides) {
    for (const analysis::MethodAnalysis& method : shared.methods) tensors_.push_back(list_unplanned_tensors(method));
    for (const StateCopy& copy : list_state_copies(original)) labels_[{copy.method_index, copy.value}] = copy.label;
    for (const StateMatch& match : matches) {
      if (match.size() == 1 && is_exempt(match[0].label)) continue;
      SourceState& source = sources_.emplace_back(match[0].label);
      for (const StateCopy& copy : match) {
        if (copy.is_frozen) continue;
        const Tensor* tensor = original.methods[copy.method_index].method->get_tensor(copy.value);
        if (!source.tensor || tensor->has_data()) source.tensor = tensor;
        source.values[copy.method_index] = copy.value;
      }
    }
    for (int method_index = 0; method_index < std::ssize(tensors_); ++method_index) {
      for (const UnplannedTensor& unplanned : tensors_[method_index]) {
        if (unplanned.is_state && !is_method_exempt(method_index))
          sources_.push_back(
              {describe_location(method_index, unplanned), unplanned.tensor, {{method_index, kNoValue}}});
      }
    }
    std::set<int> stateful_methods;
    for (const SourceState& source : sources_) stateful_methods.insert_range(std::views::keys(source.values));
    for (const int method_index : stateful_methods) {
      for (const UnplannedTensor& weight : tensors_[method_index]) stateful_weights_.insert(weight.tensor->data.data());
    }
  }

  void run(std::vector<std::string>& notes) {
    for (int method_index = 0; method_index < std::ssize(tensors_); ++method_index) {
      if (sources_.empty() || is_method_exempt(method_index)) continue;
      // An accessor is a method with no weights of its own, such as a getter or a setter of state.
      const bool is_accessor = !has_distinct_weights(method_index);
      for (const UnplannedTensor& candidate : tensors_[method_index]) {
        if (!candidate.call && is_exempt(labels_[{method_index, candidate.value}])) continue;
        for (const SourceState& source : sources_) {
          if (may_be_copy(method_index, candidate, source, is_accessor)) reject_copy(method_index, candidate, source);
        }
      }
      add_opaque_payload_note(method_index, notes);
    }
  }

 private:
  const std::string& get_method_name(int method_index) const { return shared_.methods[method_index].method->name; }
  bool is_exempt(const std::string& label) const { return std::ranges::contains(overrides_, label + "=none"); }
  bool is_method_exempt(int method_index) const {
    return is_exempt(get_unmatched_label(*shared_.methods[method_index].method));
  }

  /// Whether the method has a weight of its own: an unplanned tensor of several elements whose type is compatible with
  /// no state buffer. If the method has no state, a tensor that it shares with a stateful method does not count.
  bool has_distinct_weights(int method_index) const {
    const auto is_mutable_in_method = [&](const SourceState& source) { return source.values.contains(method_index); };
    const bool is_stateful = std::ranges::any_of(sources_, is_mutable_in_method);
    return std::ranges::any_of(tensors_[method_index], [&](const UnplannedTensor& weight) {
      return get_element_count(weight.tensor->sizes) > 1 &&
             (is_stateful || !stateful_weights_.contains(weight.tensor->data.data())) &&
             std::ranges::none_of(
                 sources_, [&](const SourceState& source) { return has_compatible_type(weight, *source.tensor); });
    });
  }

  std::uint64_t get_element_hash(const Tensor& tensor) {
    const auto [entry, is_new] = element_hashes_.try_emplace(&tensor);
    if (is_new) entry->second = analysis::hash_elements(tensor);
    return entry->second;
  }

  bool has_same_elements(const Tensor& first, const Tensor& second) {
    if (!is_convertible(first, second)) return false;
    if (first.dtype != second.dtype || first.encoding || second.encoding) return has_close_elements(first, second);
    return get_element_hash(first) == get_element_hash(second);
  }

  /// Whether a method in which `source` is mutable has an unplanned tensor with the elements of `constant`.
  bool is_weight_of_source(const Tensor& constant, const SourceState& source) {
    return std::ranges::any_of(std::views::keys(source.values), [&](int method_index) {
      return std::ranges::any_of(tensors_[method_index], [&](const UnplannedTensor& weight) {
        return has_same_elements(constant, *weight.tensor);
      });
    });
  }

  bool is_delegate_argument(int method_index, ValueId state) const {
    const analysis::MethodAnalysis& analysis = shared_.methods[method_index];
    const auto storage = analysis.dataflow.get_storage(state);
    return storage &&
           std::ranges::any_of(analysis.dataflow.storages[*storage].accesses, [&](const analysis::Access& access) {
             return analysis.method->instructions[access.instruction_index].get_delegate_call() != nullptr;
           });
  }

  /// Whether `candidate`, in the method at `method_index`, may be a copy of `source`. `is_accessor` means that the
  /// method has no weights of its own.
  bool may_be_copy(int method_index, const UnplannedTensor& candidate, const SourceState& source, bool is_accessor) {
    const Tensor &tensor = *candidate.tensor, &state = *source.tensor;
    if (!has_compatible_type(candidate, state) || shared_.methods[method_index].method->is_constant()) return false;
    const bool has_same_sizes = tensor.sizes == state.sizes;
    const auto mutable_copy = source.values.find(method_index);
    const bool has_mutable_copy = mutable_copy != source.values.end();
    if (candidate.is_state) return !has_mutable_copy && has_same_sizes;
    const bool is_scalar = get_element_count(tensor.sizes) == 1;
    // In a method with weights of its own, a scalar constant is more likely a literal, such as 0, than state.
    if (is_scalar && !is_accessor && !candidate.call) return false;
    if (has_mutable_copy) {
      // ExecuTorch's exporter, up to 1.4, stored a buffer as a payload constant although the method updated it.
      if (!candidate.call || !has_same_sizes || is_scalar || mutable_copy->second == kNoValue ||
          is_delegate_argument(method_index, mutable_copy->second))
        return false;
    } else if (!std::ranges::is_permutation(tensor.sizes, state.sizes) && (!is_accessor || is_scalar)) {
      return false;
    }
    if (tensor.is_data_missing() || state.is_data_missing()) return !has_mutable_copy;
    if (state.has_data()) return has_same_elements(tensor, state);
    if (is_all_zero(tensor)) return true;
    // The exporter drops the initial value of state by default, so a frozen copy may hold any values.
    return !has_mutable_copy && !is_scalar && (is_accessor || (candidate.call && has_same_sizes)) &&
           !is_weight_of_source(tensor, source);
  }

  std::string describe_location(int method_index, const UnplannedTensor& unplanned) const {
    const std::string name = unplanned.call && !unplanned.tensor->name.empty()
                                 ? unplanned.tensor->name
                                 : fmt::format("%{}", static_cast<int>(unplanned.value));
    const std::string description = fmt::format("the {} {} ({})", unplanned.is_state ? "buffer" : "constant", name,
                                                describe_tensor(*unplanned.tensor));
    if (!unplanned.call) return fmt::format("{} of {}", description, get_method_name(method_index));
    return fmt::format("{} in the {} payload at instruction {} of {}", description,
                       shared_.methods[method_index].method->delegates[unplanned.call->delegate].backend,
                       unplanned.call->instruction_index, get_method_name(method_index));
  }

  [[noreturn]] void reject_copy(int method_index, const UnplannedTensor& candidate, const SourceState& source) {
    const std::string label = candidate.call ? "" : labels_[{method_index, candidate.value}];
    const bool is_planned_source = source.values.begin()->second != kNoValue;
    const bool can_match = !label.empty() && is_planned_source && candidate.tensor->sizes == source.tensor->sizes;
    throw_rejected(
        "{} may be a copy of {}, and would stay unshared; {}, or declare that it is not state with --match {}=none",
        describe_location(method_index, candidate), source.description,
        can_match ? fmt::format("share it with --match {}={}", label, source.description)
        : candidate.is_state || !is_planned_source ? "export it as a buffer of the method and not of the delegate"
                                                   : "share the state before partitioning or replanning",
        can_match ? label : get_unmatched_label(*shared_.methods[method_index].method));
  }

  void add_opaque_payload_note(int method_index, std::vector<std::string>& notes) const {
    const analysis::MethodAnalysis& analysis = shared_.methods[method_index];
    const auto opaque_call =
        std::ranges::find_if(analysis.delegate_boundaries,
                             [&](const analysis::DelegateBoundary& call) { return !analysis.payloads[call.delegate]; });
    if (opaque_call == analysis.delegate_boundaries.end()) return;
    notes.push_back(fmt::format(
        "The {} payload at instruction {} of {} is opaque. A copy of the state inside it would not be shared.",
        analysis.method->delegates[opaque_call->delegate].backend, opaque_call->instruction_index,
        analysis.method->name));
  }

  const analysis::Analysis& shared_;
  std::span<const std::string> overrides_;
  std::vector<std::vector<UnplannedTensor>> tensors_;      ///< Per method.
  std::map<std::pair<int, ValueId>, std::string> labels_;  ///< The `--match` label, by method index and value ID.
  std::vector<SourceState> sources_;
  std::set<const std::byte*> stateful_weights_;  ///< Data addresses of the unplanned tensors of methods with state.
  std::map<const Tensor*, std::uint64_t> element_hashes_;
};

}  // namespace

void require_no_unshared_copy(const analysis::Analysis& original, const analysis::Analysis& shared,
                              const std::vector<StateMatch>& matches, std::span<const std::string> overrides,
                              std::vector<std::string>& notes) {
  UnsharedCopySearch(original, shared, matches, overrides).run(notes);
}

}  // namespace ptescope::plan
