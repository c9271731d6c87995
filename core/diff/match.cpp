#include "core/diff/match.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include <fmt/format.h>

#include "core/analysis/describe.h"
#include "core/support/hash.h"

namespace ptescope::diff {
namespace {

/// Four hashes per instruction, from least to most specific: each member also covers what the previous member hashes.
/// None depends on value IDs or offsets.
struct InstructionHashes {
  explicit InstructionHashes(const analysis::MethodAnalysis& analysis) {
    const Method& method = *analysis.method;
    const analysis::Dataflow& dataflow = analysis.dataflow;
    IdVector<analysis::StorageId, Hash64> content_hashes(dataflow.storages.size());
    IdVector<analysis::StorageId, Hash64> ancestry_hashes(dataflow.storages.size());
    for (const analysis::StorageId id : dataflow.storages.get_ids()) {
      const Tensor* tensor = method.get_tensor(dataflow.storages[id].get_defining_value());
      if (!tensor || dataflow.storages[id].kind != analysis::StorageKind::Constant) continue;
      const std::string_view bytes = tensor->data.as_string_view();
      // Samples up to 256 bytes from the middle of the data, at a 4-byte boundary. Missing data is hashed by name.
      content_hashes[id] = combine_hashes(bytes.size(), hash_bytes(bytes.substr(bytes.size() / 8 * 4, 256)),
                                          hash_bytes(bytes.empty() ? tensor->name : ""));
    }
    for (std::size_t input_index = 0; input_index < method.inputs.size(); ++input_index) {
      if (const auto id = dataflow.get_storage(method.inputs[input_index]))
        content_hashes[*id] = combine_hashes(input_index);
    }
    for (int instruction_index = 0; instruction_index < std::ssize(method.instructions); ++instruction_index) {
      Hash64 shape_hash =
          operators.emplace_back(hash_bytes(get_instruction_name(method, method.instructions[instruction_index])));
      Hash64 content_hash = 0, ancestry_hash = 0;
      for (const analysis::Access& access : dataflow.get_accesses(instruction_index)) {
        if (const Tensor* tensor = method.get_tensor(access.value))
          shape_hash = combine_hashes(shape_hash, tensor->dtype, get_element_count(tensor->sizes));
        content_hash = combine_hashes(content_hash, content_hashes[access.storage]);
        if (access.is_read()) ancestry_hash = combine_hashes(ancestry_hash, ancestry_hashes[access.storage]);
      }
      if (const KernelCall* call = method.instructions[instruction_index].get_kernel_call()) {
        for (const ValueId arg : call->args) {
          if (const auto* literal = method.get_if<std::int64_t>(arg))
            content_hash = combine_hashes(content_hash, *literal);
        }
      }
      shapes.push_back(shape_hash);
      operands.push_back(combine_hashes(shape_hash, content_hash));
      ancestries.push_back(combine_hashes(operands.back(), ancestry_hash));
      for (const analysis::Access& access : dataflow.get_accesses(instruction_index)) {
        if (access.is_write()) ancestry_hashes[access.storage] = ancestries.back();
      }
    }
  }

  std::vector<Hash64> operators;   ///< Hashes the operator name.
  std::vector<Hash64> shapes;      ///< Also hashes the dtype and element count of each tensor.
  std::vector<Hash64> operands;    ///< Also hashes the weights, method inputs and integer arguments.
  std::vector<Hash64> ancestries;  ///< Also hashes every upstream instruction.
};

/// Pairs instructions with unique hashes, propagates the pairs along dataflow edges, and pairs the rest in order.
class MethodMatcher {
 public:
  MethodMatcher(const analysis::MethodAnalysis& before, const analysis::MethodAnalysis& after, MethodMatch& match)
      : old_(before), new_(after), old_hashes_(before), new_hashes_(after), match_(match) {
    match.old_to_new = {
        std::vector<std::optional<int>>(before.costs.size()),
        IdVector<analysis::StorageId, std::optional<analysis::StorageId>>(before.dataflow.storages.size())};
    match.new_to_old = {
        std::vector<std::optional<int>>(after.costs.size()),
        IdVector<analysis::StorageId, std::optional<analysis::StorageId>>(after.dataflow.storages.size())};
    match.state_old_to_new.resize(before.state.size());
  }

  void run() {
    pair_by_hash(&InstructionHashes::ancestries, /*only_unique=*/true);
    pair_by_hash(&InstructionHashes::operands, /*only_unique=*/true);
    queue_storage_pairs_by_position(old_.method->inputs, new_.method->inputs);
    queue_storage_pairs_by_position(old_.method->outputs, new_.method->outputs);
    propagate_matches();
    for (const auto hashes :
         {&InstructionHashes::ancestries, &InstructionHashes::operands, &InstructionHashes::shapes}) {
      pair_by_hash(hashes, /*only_unique=*/false);
      propagate_matches();
    }
    pair_state();
  }

 private:
  /// Pairs two unmatched instructions of the same operator, and queues their operands' storages for pairing.
  void pair_instructions(int old_index, int new_index) {
    if (match_.old_to_new.instructions[old_index] || match_.new_to_old.instructions[new_index] ||
        old_hashes_.operators[old_index] != new_hashes_.operators[new_index])
      return;
    match_.old_to_new.instructions[old_index] = new_index;
    match_.new_to_old.instructions[new_index] = old_index;
    const auto old_accesses = old_.dataflow.get_accesses(old_index),
               new_accesses = new_.dataflow.get_accesses(new_index);
    for (std::size_t i = 0; i < old_accesses.size() && old_accesses.size() == new_accesses.size(); ++i) {
      if (old_accesses[i].is_write() == new_accesses[i].is_write())
        pending_storage_pairs_[old_accesses[i].is_write() ? 0 : 1].emplace_back(old_accesses[i].storage,
                                                                                new_accesses[i].storage);
    }
  }

  /// Queues the storages of the method inputs or outputs for pairing by position, if both lists have the same length.
  void queue_storage_pairs_by_position(const std::vector<ValueId>& old_values, const std::vector<ValueId>& new_values) {
    for (std::size_t i = 0; i < old_values.size() && old_values.size() == new_values.size(); ++i) {
      const auto old_id = old_.dataflow.get_storage(old_values[i]), new_id = new_.dataflow.get_storage(new_values[i]);
      if (old_id && new_id) pending_storage_pairs_[1].emplace_back(*old_id, *new_id);
    }
  }

  /// Pairs the queued storages, and then their writers and readers, until no pair is pending. Pairs that were found
  /// through a write go first, since they are more reliable than those found through a read.
  void propagate_matches() {
    while (!pending_storage_pairs_[0].empty() || !pending_storage_pairs_[1].empty()) {
      auto& queue = pending_storage_pairs_[pending_storage_pairs_[0].empty() ? 1 : 0];
      const auto [old_id, new_id] = queue.back();
      queue.pop_back();
      const analysis::Storage &old_storage = old_.dataflow.storages[old_id],
                              &new_storage = new_.dataflow.storages[new_id];
      if (match_.old_to_new.storages[old_id] || match_.new_to_old.storages[new_id] ||
          old_storage.kind != new_storage.kind)
        continue;
      match_.old_to_new.storages[old_id] = new_id;
      match_.new_to_old.storages[new_id] = old_id;
      if (!old_storage.writers.empty() && !new_storage.writers.empty())
        pair_instructions(old_storage.writers.front(), new_storage.writers.front());
      // With exactly two accesses, the second is normally the only reader.
      if (old_storage.accesses.size() == 2 && new_storage.accesses.size() == 2)
        pair_instructions(old_storage.accesses[1].instruction_index, new_storage.accesses[1].instruction_index);
    }
  }

  /// Pairs unmatched instructions that have equal `hashes`, in instruction order. With `only_unique`, it skips hashes
  /// that several unmatched instructions of one method have.
  void pair_by_hash(std::vector<Hash64> InstructionHashes::* hashes, bool only_unique) {
    std::unordered_map<Hash64, std::array<std::vector<int>, 2>> groups;  // [0]: old indices; [1]: new indices.
    // `costs` has one entry per instruction, so its size is the instruction count.
    for (int instruction_index = 0; instruction_index < std::ssize(old_.costs); ++instruction_index) {
      if (!match_.old_to_new.instructions[instruction_index])
        groups[(old_hashes_.*hashes)[instruction_index]][0].push_back(instruction_index);
    }
    for (int instruction_index = 0; instruction_index < std::ssize(new_.costs); ++instruction_index) {
      if (!match_.new_to_old.instructions[instruction_index])
        groups[(new_hashes_.*hashes)[instruction_index]][1].push_back(instruction_index);
    }
    for (const Hash64 hash : old_hashes_.*hashes) {
      const auto group = groups.extract(hash);
      if (!group) continue;
      const auto& [old_indices, new_indices] = group.mapped();
      if (only_unique && (old_indices.size() != 1 || new_indices.size() != 1)) continue;
      for (std::size_t i = 0; i < std::min(old_indices.size(), new_indices.size()); ++i)
        pair_instructions(old_indices[i], new_indices[i]);
    }
  }

  /// Pairs state buffers by name, then by matched storage, then in order by dtype and size, then by rank.
  void pair_state() {
    std::vector<bool> is_matched(new_.state.size());
    const auto pair_by_key = [&](auto get_key) {
      std::multimap<std::string, int> new_by_key;
      for (int new_index = 0; new_index < std::ssize(new_.state); ++new_index) {
        if (!is_matched[new_index]) new_by_key.emplace(get_key(new_.state[new_index], /*is_old=*/false), new_index);
      }
      new_by_key.erase("");
      for (int old_index = 0; old_index < std::ssize(old_.state); ++old_index) {
        const std::string key = get_key(old_.state[old_index], /*is_old=*/true);
        const auto iterator = new_by_key.lower_bound(key);
        if (match_.state_old_to_new[old_index] || iterator == new_by_key.end() || iterator->first != key) continue;
        match_.state_old_to_new[old_index] = iterator->second;
        is_matched[iterator->second] = true;
        new_by_key.erase(iterator);
      }
    };
    pair_by_key([](const analysis::StateBuffer& buffer, bool) { return buffer.name; });
    pair_by_key([&](const analysis::StateBuffer& buffer, bool is_old) {
      const auto storage = buffer.delegate ? std::nullopt
                           : is_old        ? match_.old_to_new.storages[buffer.storage]
                                           : buffer.storage;
      return storage ? std::to_string(to_index(*storage)) : std::string();
    });
    pair_by_key([](const analysis::StateBuffer& buffer, bool) {
      return fmt::format("{} {}", get_dtype_name(buffer.tensor.dtype), buffer.tensor.get_size_bytes());
    });
    pair_by_key(
        [](const analysis::StateBuffer& buffer, bool) { return fmt::format("rank {}", buffer.tensor.sizes.size()); });
  }

  const analysis::MethodAnalysis& old_;
  const analysis::MethodAnalysis& new_;
  InstructionHashes old_hashes_;
  InstructionHashes new_hashes_;
  MethodMatch& match_;
  std::array<std::vector<std::pair<analysis::StorageId, analysis::StorageId>>, 2>
      pending_storage_pairs_;  ///< Old and new IDs. [0]: from writes; [1]: from reads, method inputs and outputs.
};

}  // namespace

MethodMatch match_graphs(const analysis::MethodAnalysis& before, const analysis::MethodAnalysis& after) {
  MethodMatch match;
  MethodMatcher(before, after, match).run();
  return match;
}

std::vector<MethodMatch> match_methods(const analysis::Analysis& before, const analysis::Analysis& after) {
  std::vector<MethodMatch> matches;
  // Side 0 is `before`, and side 1 is `after`.
  std::array is_paired{std::vector<bool>(before.methods.size()), std::vector<bool>(after.methods.size())};
  const auto pair_by_key = [&](auto get_key) {
    std::map<std::string, std::array<std::vector<int>, 2>> groups;
    for (const int side : {0, 1}) {
      const std::vector<analysis::MethodAnalysis>& methods = (side == 0 ? before : after).methods;
      for (int index = 0; index < std::ssize(methods); ++index) {
        if (!is_paired[side][index]) groups[get_key(*methods[index].method)][side].push_back(index);
      }
    }
    for (const auto& [key, sides] : groups) {
      if (sides[0].size() != 1 || sides[1].size() != 1) continue;
      is_paired[0][sides[0][0]] = is_paired[1][sides[1][0]] = true;
      matches.push_back({sides[0][0], sides[1][0]});
    }
  };
  pair_by_key([](const Method& method) { return method.name; });
  pair_by_key([](const Method& method) {
    return method.is_constant()
               ? method.name
               : analysis::describe_values(method, method.inputs) + analysis::describe_values(method, method.outputs);
  });
  std::ranges::sort(matches, {}, &MethodMatch::new_method_index);
  for (MethodMatch& match : matches)
    MethodMatcher(before.methods[match.old_method_index], after.methods[match.new_method_index], match).run();
  return matches;
}

}  // namespace ptescope::diff
