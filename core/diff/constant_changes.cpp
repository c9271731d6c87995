#include "core/diff/constant_changes.h"

#include <algorithm>
#include <bit>
#include <map>
#include <ranges>
#include <set>
#include <tuple>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/analysis/weights.h"
#include "core/program/tensor_encoding.h"
#include "core/support/hash.h"

namespace ptescope::diff {
namespace {

/// Whether storage `id` is a constant, or state with an initial value.
bool has_stored_data(const analysis::MethodAnalysis& graph, analysis::StorageId id) {
  const Tensor* tensor = graph.method->get_tensor(graph.dataflow.storages[id].get_defining_value());
  return tensor && tensor->has_data();
}

const Tensor& get_stored_tensor(const analysis::MethodAnalysis& graph, analysis::StorageId id) {
  return *graph.method->get_tensor(graph.dataflow.storages[id].get_defining_value());
}

bool has_equal_quantization(const Quantization* first, const Quantization* second) {
  if (!first || !second) return first == second;
  const auto get_fields = [](const Quantization& quantization) {
    return std::tuple(quantization.scheme, quantization.bits, quantization.scale, quantization.zero_point,
                      quantization.scales.as_string_view(), quantization.scale_dtype, quantization.channel_dim,
                      quantization.group_size);
  };
  return get_fields(*first) == get_fields(*second);
}

/// Whether both graphs run the same operators on the same storage IDs, as exports that differ only in weights do.
bool has_same_structure(const analysis::MethodAnalysis& before, const analysis::MethodAnalysis& after) {
  const auto is_same_access = [](const analysis::Access& a, const analysis::Access& b) {
    return a.instruction_index == b.instruction_index && a.storage == b.storage && a.kind == b.kind;
  };
  const auto is_same_operator = [&](const Instruction& a, const Instruction& b) {
    return get_instruction_name(*before.method, a) == get_instruction_name(*after.method, b);
  };
  return std::ranges::equal(before.dataflow.storages, after.dataflow.storages, {}, &analysis::Storage::kind,
                            &analysis::Storage::kind) &&
         std::ranges::equal(before.dataflow.all_accesses, after.dataflow.all_accesses, is_same_access) &&
         std::ranges::equal(before.method->instructions, after.method->instructions, is_same_operator);
}

/// Tests whether a program has a constant with given elements, in any order. Hashes are computed lazily, and only for
/// constants that have the queried size in bytes.
class ContentIndex {
 public:
  explicit ContentIndex(const Program& program) {
    for (const analysis::Weight& weight : analysis::collect_weights(program))
      buckets_[weight.tensor->get_size_bytes()].tensors.push_back(weight.tensor);
  }

  bool contains_equal_elements(const Tensor& tensor) {
    if (tensor.is_data_missing()) return false;
    Bucket& bucket = buckets_[tensor.get_size_bytes()];
    const auto has_hash = [&](std::set<Hash64>& hashes, std::uint64_t (*hash_data)(const Tensor&)) {
      const auto compute_hash = [&](const Tensor* candidate) {
        const Quantization* quantization = candidate->quantization.get();
        return combine_hashes(candidate->dtype, hash_data(decode_tensor_if_possible(*candidate)),
                              quantization ? hash_bytes(quantization->scales.as_string_view()) : 0,
                              quantization ? std::bit_cast<std::uint32_t>(quantization->scale) : 0);
      };
      if (hashes.empty()) hashes.insert_range(std::views::transform(bucket.tensors, compute_hash));
      return !hashes.empty() && hashes.contains(compute_hash(&tensor));
    };
    return has_hash(bucket.byte_hashes,
                    [](const Tensor& candidate) { return hash_bytes(candidate.data.as_string_view()); }) ||
           has_hash(bucket.element_hashes, analysis::hash_elements);
  }

 private:
  struct Bucket {
    std::vector<const Tensor*> tensors;
    std::set<Hash64> byte_hashes;  ///< Hashes of the data of `tensors` that depend on the element order.
    /// Hashes that are independent of the element order. They are slower, so they are computed only after a miss in
    /// `byte_hashes`.
    std::set<Hash64> element_hashes;
  };
  std::map<std::uint64_t, Bucket> buckets_;  ///< By size in bytes.
};

/// Pairs the constants of two graphs. The result maps a new storage to an old one.
class ConstantPairing {
 public:
  ConstantPairing(const analysis::MethodAnalysis& before, const analysis::MethodAnalysis& after)
      : before_(before), after_(after) {
    for (const analysis::StorageId id : before.dataflow.storages.get_ids()) {
      if (has_stored_data(before, id)) unpaired_old_.insert(id);
    }
    for (const analysis::StorageId id : after.dataflow.storages.get_ids()) {
      if (has_stored_data(after, id)) unpaired_new_.insert(id);
    }
  }

  std::map<analysis::StorageId, analysis::StorageId> pair_by_storage_id() && {
    for (const analysis::StorageId id : std::set(unpaired_new_)) add_pair(id, id);
    return std::move(pairs_);
  }

  /// Pairs the constants by name, then by their storages' counterparts in `match`, and then by dtype and shape. After
  /// the first step, it leaves out each new constant whose elements are in `old_contents`: such a constant counts as
  /// unchanged, since rewrites move, duplicate and transpose constants.
  std::map<analysis::StorageId, analysis::StorageId> pair_heuristically(const MethodMatch& match,
                                                                        ContentIndex& old_contents,
                                                                        ContentIndex& new_contents) && {
    pair_by_key([](const Tensor& tensor) { return tensor.name; });
    std::erase_if(unpaired_new_, [&](analysis::StorageId id) {
      return old_contents.contains_equal_elements(get_stored_tensor(after_, id));
    });
    for (const analysis::StorageId id : std::set(unpaired_new_)) {
      if (const auto old_id = match.new_to_old.storages[id]) add_pair(*old_id, id);
    }
    if (unpaired_new_.empty()) return std::move(pairs_);
    std::erase_if(unpaired_old_, [&](analysis::StorageId id) {
      return new_contents.contains_equal_elements(get_stored_tensor(before_, id));
    });
    pair_by_key([](const Tensor& tensor) { return describe_tensor(tensor); });
    return std::move(pairs_);
  }

 private:
  void add_pair(analysis::StorageId old_id, analysis::StorageId new_id) {
    if (unpaired_old_.erase(old_id) == 0) return;
    unpaired_new_.erase(new_id);
    pairs_[new_id] = old_id;
  }

  /// Pairs constants with equal `get_key` results, in storage order. Constants with an empty key are not paired.
  void pair_by_key(std::string (*get_key)(const Tensor&)) {
    std::multimap<std::string, analysis::StorageId> old_by_key;
    for (const analysis::StorageId id : unpaired_old_) old_by_key.emplace(get_key(get_stored_tensor(before_, id)), id);
    old_by_key.erase("");
    for (const analysis::StorageId id : std::set(unpaired_new_)) {
      const auto [first, last] = old_by_key.equal_range(get_key(get_stored_tensor(after_, id)));
      if (first != last) add_pair(old_by_key.extract(first).mapped(), id);
    }
  }

  const analysis::MethodAnalysis& before_;
  const analysis::MethodAnalysis& after_;
  std::set<analysis::StorageId> unpaired_old_;
  std::set<analysis::StorageId> unpaired_new_;
  std::map<analysis::StorageId, analysis::StorageId> pairs_;
};

/// Compares the constants of each method pair that is passed to `compare_method`, and collects them in `changes`.
class ConstantComparison {
 public:
  ConstantComparison(const Program& before, const Program& after) : old_program_(before), new_program_(after) {}

  void compare_method(const analysis::MethodAnalysis& before, const analysis::MethodAnalysis& after,
                      const MethodMatch& match) {
    method_name_ = after.method->name;
    compare_graphs(before, after, &match, /*parents_have_same_structure=*/true);
  }

  ConstantChanges changes;

 private:
  /// Compares the constants of two graphs, and recursively those of their payloads. `match` is computed here if it is
  /// null and needed. Constants are paired by storage ID only if these graphs and all enclosing graphs
  /// (`parents_have_same_structure`) have the same structure, since the payloads of different layers are isomorphic.
  void compare_graphs(const analysis::MethodAnalysis& before, const analysis::MethodAnalysis& after,
                      const MethodMatch* match, bool parents_have_same_structure) {
    if (!visited_pairs_.emplace(&before, &after).second) return;
    const bool is_same_structure = parents_have_same_structure && has_same_structure(before, after);
    std::optional<MethodMatch> computed_match;
    if (!is_same_structure && !match) match = &computed_match.emplace(match_graphs(before, after));
    for (const auto& [new_id, old_id] :
         is_same_structure ? ConstantPairing(before, after).pair_by_storage_id()
                           : ConstantPairing(before, after).pair_heuristically(*match, old_contents_, new_contents_)) {
      compare_tensors(get_stored_tensor(before, old_id), get_stored_tensor(after, new_id),
                      after.dataflow.storages[new_id].get_defining_value());
    }
    for (const analysis::DelegateBoundary& call : after.delegate_boundaries) {
      const auto old_index =
          is_same_structure ? call.instruction_index : match->new_to_old.instructions[call.instruction_index];
      const DelegateCall* old_call = old_index ? before.method->instructions[*old_index].get_delegate_call() : nullptr;
      if (!old_call) continue;
      delegate_calls_.push_back(call.instruction_index);
      if (before.payloads[old_call->delegate] && after.payloads[call.delegate]) {
        compare_graphs(*before.payloads[old_call->delegate], *after.payloads[call.delegate], /*match=*/nullptr,
                       is_same_structure);
      } else {
        compare_opaque_payloads(before.method->delegates[old_call->delegate], after.method->delegates[call.delegate]);
      }
      delegate_calls_.pop_back();
    }
  }

  /// Records a change if the tensors differ, or counts them as missing if their values cannot be compared. `value` is
  /// the ID of `after` in its graph.
  void compare_tensors(const Tensor& before, const Tensor& after, ValueId value) {
    const bool is_missing = before.is_data_missing() || after.is_data_missing();
    const bool is_same_type = before.dtype == after.dtype && before.sizes == after.sizes;
    const bool is_same_quantization = has_equal_quantization(before.quantization.get(), after.quantization.get()) &&
                                      describe_stored_type(before) == describe_stored_type(after);
    if (is_missing && is_same_type) {
      ++changes.missing_count;
      return;
    }
    // Returns the address that identifies a tensor in `visited_data_`. For an encoded tensor it is the address of the
    // `Tensor`, since encoded tensors may share their data and differ in the parameters of their encodings.
    const auto get_identity = [](const Tensor& tensor) -> const void* {
      if (tensor.encoding) return &tensor;
      return tensor.data.data();
    };
    const bool is_same_dim_order =
        before.dim_order == after.dim_order || (before.is_contiguous() && after.is_contiguous());
    if (is_same_type && is_same_quantization &&
        !visited_data_
             .emplace(get_identity(before), before.data.size(), get_identity(after), after.data.size(),
                      is_same_dim_order)
             .second)
      return;
    if (is_same_type && is_same_quantization && is_same_dim_order &&
        decode_tensor_if_possible(before).data.as_string_view() ==
            decode_tensor_if_possible(after).data.as_string_view())
      return;
    changes.changed.push_back({method_name_, delegate_calls_, value, after.name,
                               before.dtype != after.dtype ? ConstantProperty::DataType
                               : is_same_type              ? ConstantProperty::Values
                                                           : ConstantProperty::Sizes,
                               describe_tensor(before), describe_tensor(after), after.get_size_bytes()});
  }

  /// Compares the bytes of two payloads, which may hold weights. Also compares all named data without a tensor layout,
  /// since an opaque payload may read any of it.
  void compare_opaque_payloads(const Delegate& before, const Delegate& after) {
    if (!visited_pairs_.emplace(&before, &after).second) return;
    const auto compare_bytes = [&](const std::string& name, const Blob& old_bytes, const Blob& new_bytes) {
      if (!visited_data_.emplace(old_bytes.data(), old_bytes.size(), new_bytes.data(), new_bytes.size(), true).second ||
          old_bytes.as_string_view() == new_bytes.as_string_view())
        return;
      changes.changed.push_back({method_name_, delegate_calls_, kNoValue, name, ConstantProperty::Values,
                                 fmt::format("{} bytes", old_bytes.size()), fmt::format("{} bytes", new_bytes.size()),
                                 new_bytes.size()});
    };
    compare_bytes(after.backend + " payload", before.payload, after.payload);
    for (const auto& [key, entry] : new_program_.named_data) {
      const auto old_entry = old_program_.named_data.find(key);
      if (old_entry != old_program_.named_data.end() && !entry.layout)
        compare_bytes(key, old_entry->second.data, entry.data);
    }
  }

  const Program& old_program_;
  const Program& new_program_;
  ContentIndex old_contents_{old_program_};
  ContentIndex new_contents_{new_program_};
  std::string method_name_;
  std::vector<int> delegate_calls_;  ///< The instruction indices of the delegate calls that enclose the current graph.
  std::set<std::pair<const void*, const void*>> visited_pairs_;  ///< Visited pairs of graphs and delegates.
  /// The address and size of the old data and of the new data, and whether their dim orders are equal.
  std::set<std::tuple<const void*, std::size_t, const void*, std::size_t, bool>> visited_data_;
};

}  // namespace

ConstantChanges find_constant_changes(const analysis::Analysis& before, const analysis::Analysis& after,
                                      const std::vector<MethodMatch>& methods) {
  ConstantComparison comparison(*before.program, *after.program);
  for (const MethodMatch& match : methods)
    comparison.compare_method(before.methods[match.old_method_index], after.methods[match.new_method_index], match);
  return std::move(comparison.changes);
}

std::string_view get_property_name(ConstantProperty property) {
  switch (property) {
    case ConstantProperty::DataType:
      return "dtype";
    case ConstantProperty::Sizes:
      return "shape";
    case ConstantProperty::Values:
      return "values";
  }
  std::unreachable();
}

std::string describe_constant_change(const ChangedConstant& constant) {
  const std::string name = constant.name.empty() ? fmt::format("%{}", to_index(constant.value)) : constant.name;
  const std::string type = constant.old_type == constant.new_type
                               ? constant.new_type
                               : fmt::format("from {} to {}", constant.old_type, constant.new_type);
  const std::string location =
      constant.delegate_calls.empty() ? "" : fmt::format(" in #{}", fmt::join(constant.delegate_calls, " #"));
  return fmt::format("{} ({}){}", name, type, location);
}

}  // namespace ptescope::diff
