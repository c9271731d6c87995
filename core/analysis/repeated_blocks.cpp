#include "core/analysis/repeated_blocks.h"

#include <algorithm>
#include <bitset>
#include <map>
#include <unordered_map>

#include "core/analysis/live_range.h"
#include "core/ops/operator_def.h"
#include "core/support/hash.h"
#include "core/support/step_limit.h"

/// Finds layers as periodic runs in the sequence of a method's anchors. An anchor is a matmul, convolution, attention,
/// softmax, norm or residual add, or a delegate call that is opaque or contains one. Other operators are ignored,
/// because the exporter shares some between layers, so the first layer differs from the rest.
namespace ptescope::analysis {
namespace {

/// A hash of the anchors in one instruction, payload or range, and the operator kinds that it contains.
struct OpSignature {
  std::uint64_t hash = 0;     ///< 0 if there is no anchor.
  std::bitset<32> kinds;      ///< Indexed by `OperatorKind`.
  bool has_residual = false;  ///< Whether it adds two non-constant floating-point tensors of the same shape.

  bool has_kind(OperatorKind kind) const { return kinds[to_index(kind)]; }
  bool has_attention() const {
    return has_kind(OperatorKind::Attention) || (has_kind(OperatorKind::Softmax) && has_kind(OperatorKind::MatMul));
  }
  /// Mixes `value` into `hash`. Sets the top bit, so that `hash` is never 0, which means "no anchor".
  void combine_hash(std::uint64_t value) { hash = mix_hash(hash, value) | 1ULL << 63; }
  void append(const OpSignature& other) {
    if (other.hash != 0) combine_hash(other.hash);
    kinds |= other.kinds;
    has_residual |= other.has_residual;
  }
};

/// Computes the signature of each instruction, caching the combined signature of each delegate payload.
class SignatureBuilder {
 public:
  std::vector<OpSignature> compute_signatures(const Method& method) {
    std::vector<OpSignature> signatures(method.instructions.size());
    for (std::size_t index = 0; index < signatures.size(); ++index) {
      if (const KernelCall* call = method.instructions[index].get_kernel_call())
        signatures[index] = compute_signature(method, *call);
      if (const DelegateCall* call = method.instructions[index].get_delegate_call())
        signatures[index] = compute_signature(method, *call);
    }
    return signatures;
  }

 private:
  static OpSignature compute_signature(const Method& method, const KernelCall& call) {
    using enum OperatorKind;
    const Operator& op = method.operators[call.op];
    const OperatorKind kind = op.get_kind();
    OpSignature signature;
    signature.kinds.set(to_index(kind));
    if (ops::get_def(op).has(ops::Trait::Addition)) {
      const Tensor* lhs = method.get_tensor(call.args[0]);
      const Tensor* rhs = method.get_tensor(call.args[1]);
      signature.has_residual = lhs && rhs && lhs->sizes == rhs->sizes && is_floating_point(lhs->dtype) &&
                               !lhs->has_data() && !rhs->has_data();
    }
    if (!signature.has_residual && kind != MatMul && kind != Convolution && kind != Attention && kind != Softmax &&
        kind != Norm) {
      return signature;
    }
    signature.combine_hash(to_index(kind));
    hash_element_counts(signature, method, call.args);
    return signature;
  }

  OpSignature compute_signature(const Method& method, const DelegateCall& call) {
    const Method* graph = method.delegates[call.delegate].graph.get();
    OpSignature combined;
    if (!graph) {
      hash_element_counts(combined, method, call.args);
    } else if (payload_cache_.contains(graph)) {
      combined = payload_cache_[graph];
    } else {
      for (const OpSignature& signature : compute_signatures(*graph)) combined.append(signature);
      payload_cache_[graph] = combined;
    }
    return combined;
  }

  static void hash_element_counts(OpSignature& signature, const Method& method, const std::vector<ValueId>& args) {
    for (const ValueId arg : args) {
      if (const Tensor* tensor = method.get_tensor(arg)) signature.combine_hash(get_element_count(tensor->sizes));
    }
  }

  std::unordered_map<const Method*, OpSignature> payload_cache_;
};

class OutlineFinder {
 public:
  OutlineFinder(const Method& method, const Dataflow& dataflow)
      : signatures_(SignatureBuilder().compute_signatures(method)) {
    for (int index = 0; index < std::ssize(signatures_); ++index) {
      if (signatures_[index].hash == 0) continue;
      anchor_instruction_indices_.push_back(index);
      anchor_hashes_.push_back(signatures_[index].hash);
    }
    LiveBytesSweep sweep(signatures_.size() + 1);
    for (const Storage& storage : dataflow.storages) {
      if (storage.kind == StorageKind::Activation && !storage.live_intervals.empty())
        sweep.add_range({storage.get_lifetime().first + 1, storage.get_lifetime().last}, storage.bytes);
    }
    live_bytes_ = std::move(sweep).compute_live_bytes();
  }

  Outline find_outline() && {
    find_repeated_blocks(0, std::ssize(anchor_instruction_indices_));
    if (outline_.repeated_blocks.empty()) return {};
    int next_instruction_index = 0;
    for (const RepeatedBlock& block : outline_.repeated_blocks) {
      add_section({next_instruction_index, block.get_instruction_range().first - 1});
      next_instruction_index = block.get_instruction_range().last + 1;
    }
    add_section({next_instruction_index, static_cast<int>(signatures_.size()) - 1});
    return std::move(outline_);
  }

 private:
  /// A range of anchors whose hashes repeat with `period`. `start` is an anchor index; `length` and `period` are
  /// numbers of anchors.
  struct PeriodicRun {
    int start = 0;
    int length = 0;
    int period = 1;
    /// Returns `length` rounded down to whole periods.
    int get_covered_length() const { return length / period * period; }
  };

  /// Returns the periodic run that covers the most of the anchors [first, end), or a run of `length` 0 if none repeats.
  /// Tries no longer period once a run covers over 90% of the anchors, or `step_limit_` is exceeded.
  PeriodicRun find_longest_run(int first, int end) {
    PeriodicRun longest_run;
    for (int period = 1; period <= std::min((end - first) / 2, kMaxPeriod); ++period) {
      if (!step_limit_.try_consume(end - first) || longest_run.get_covered_length() > (end - first) * 0.9) break;
      for (int start = first, index = first; index + period <= end; ++index) {
        if (index + period < end && anchor_hashes_[index] == anchor_hashes_[index + period]) continue;
        const PeriodicRun run{start, index - start + period, period};
        // At least 4 anchors are required, so that the query, key and value projections are not counted as a run.
        if (run.length >= std::max(2 * period, 4) && run.get_covered_length() > longest_run.get_covered_length())
          longest_run = run;
        start = index + 1;
      }
    }
    return longest_run;
  }

  /// Returns the index of the instruction at which a block that starts with the anchor `anchor_index` begins: the first
  /// instruction with the fewest live bytes after the previous anchor, up to and including this anchor.
  int find_cut_before(int anchor_index) const {
    const int first = anchor_index == 0 ? 0 : anchor_instruction_indices_[anchor_index - 1] + 1;
    const int last = anchor_index == std::ssize(anchor_instruction_indices_)
                         ? std::ssize(signatures_)
                         : anchor_instruction_indices_[anchor_index];
    return std::min_element(live_bytes_.begin() + first, live_bytes_.begin() + last + 1) - live_bytes_.begin();
  }

  /// Records the longest periodic run in the anchors [first, end), and recurses on both sides of it.
  void find_repeated_blocks(int first, int end) {
    PeriodicRun run = find_longest_run(first, end);
    if (run.length == 0) return;
    // If the run ends in a partial period, its start can shift. Choose the boundaries with the fewest live bytes.
    const int max_start = run.start + run.length % run.period;
    for (int start = run.start; start <= max_start; ++start) {
      if (live_bytes_[find_cut_before(start + run.period)] < live_bytes_[find_cut_before(run.start + run.period)])
        run.start = start;
    }
    find_repeated_blocks(first, run.start);

    RepeatedBlock block;
    for (int anchor_index = run.start; anchor_index < run.start + run.get_covered_length();
         anchor_index += run.period) {
      block.instances.push_back({find_cut_before(anchor_index), find_cut_before(anchor_index + run.period) - 1});
    }
    // Some of the instructions before the first anchor are setup that all instances share. The first instance takes
    // only as many of them as the second instance has before its own first anchor.
    const int prefix_length = anchor_instruction_indices_[run.start + run.period] - block.instances[1].first;
    const int min_first_instruction = std::max(
        run.start == 0 ? 0 : anchor_instruction_indices_[run.start - 1] + 1,
        outline_.repeated_blocks.empty() ? 0 : outline_.repeated_blocks.back().get_instruction_range().last + 1);
    block.instances.front().first =
        std::max(min_first_instruction, anchor_instruction_indices_[run.start] - prefix_length);
    // Likewise, the last instance extends past its last anchor by as many instructions as the previous instance does.
    const int last_anchor_index = run.start + run.get_covered_length() - 1;
    const int suffix_length =
        block.instances.end()[-2].last - anchor_instruction_indices_[last_anchor_index - run.period];
    block.instances.back().last = std::min(anchor_instruction_indices_[last_anchor_index] + suffix_length,
                                           last_anchor_index + 1 < std::ssize(anchor_instruction_indices_)
                                               ? anchor_instruction_indices_[last_anchor_index + 1] - 1
                                               : static_cast<int>(signatures_.size()) - 1);
    const OpSignature combined = combine_signatures(block.instances.front());
    block.name = combined.has_attention() ? "layer" : get_section_name(combined) + " block";
    for (const Interval& instance : block.instances)
      block.instance_sections.push_back(combined.has_attention() ? split_layer(instance)
                                                                 : std::vector<OutlineSection>());
    outline_.repeated_blocks.push_back(std::move(block));
    find_repeated_blocks(run.start + run.get_covered_length(), end);
  }

  OpSignature combine_signatures(Interval instructions) const {
    OpSignature combined;
    for (int index = instructions.first; index <= instructions.last; ++index) combined.append(signatures_[index]);
    return combined;
  }

  static std::string get_section_name(const OpSignature& combined) {
    if (combined.has_attention()) return "attention";
    if (combined.has_kind(OperatorKind::Convolution)) return "convolution";
    if (combined.has_kind(OperatorKind::MatMul)) return "MLP";
    if (combined.has_kind(OperatorKind::Norm) || combined.has_kind(OperatorKind::Reduction)) return "norm";
    if (combined.has_kind(OperatorKind::Pooling)) return "pooling";
    return combined.hash != 0 && combined.kinds.none() ? "delegate" : "elementwise";
  }

  /// Splits `layer` into sublayers, each of which ends in a residual add and may start with a norm.
  std::vector<OutlineSection> split_layer(Interval layer) const {
    std::vector<OutlineSection> sections;
    OpSignature sublayer;
    int start = layer.first;
    std::optional<int> first_matmul_index;
    for (int index = layer.first; index <= layer.last; ++index) {
      sublayer.append(signatures_[index]);
      if (!first_matmul_index && signatures_[index].has_kind(OperatorKind::MatMul)) first_matmul_index = index;
      // Rotary embeddings also add tensors, before the attention, so those adds must not end the first sublayer.
      const bool is_sublayer_end =
          first_matmul_index && signatures_[index].has_residual && (sublayer.has_attention() || !sections.empty());
      if (!is_sublayer_end && index < layer.last) continue;
      if (first_matmul_index > start &&
          get_section_name(combine_signatures({start, *first_matmul_index - 1})) == "norm") {
        sections.push_back({"norm", {std::exchange(start, *first_matmul_index), *first_matmul_index - 1}});
      }
      // The softmax of a router looks like attention, but only a mixture of experts gathers after the attention.
      const bool has_experts = sublayer.has_kind(OperatorKind::Gather) && sublayer.has_kind(OperatorKind::MatMul) &&
                               std::ranges::contains(sections, "attention", &OutlineSection::name) &&
                               !sublayer.has_kind(OperatorKind::Update) && !sublayer.has_kind(OperatorKind::Attention);
      const std::string name = has_experts ? "experts" : get_section_name(sublayer);
      if (!sections.empty() && (name == "elementwise" || name == sections.back().name)) {
        sections.back().instructions.last = index;
      } else {
        sections.push_back({name, {start, index}});
      }
      start = index + 1;
      sublayer = {};
      first_matmul_index.reset();
    }
    return sections.size() > 1 ? sections : std::vector<OutlineSection>();
  }

  /// Adds a section for `instructions`, a range outside every repeated block, unless it is empty. The range that starts
  /// the method is named "embedding" if it has a gather and "stem" otherwise; the range that ends it is named "head".
  void add_section(Interval instructions) {
    if (instructions.first > instructions.last) return;
    const OpSignature combined = combine_signatures(instructions);
    const bool is_last = instructions.last + 1 == std::ssize(signatures_);
    outline_.sections.push_back({instructions.first == 0
                                     ? (combined.has_kind(OperatorKind::Gather) ? "embedding" : "stem")
                                 : is_last ? "head"
                                           : get_section_name(combined),
                                 instructions});
  }

  static constexpr int kMaxPeriod = 1024;  ///< The largest number of anchors in one block instance.

  std::vector<OpSignature> signatures_;
  std::vector<std::uint64_t> live_bytes_;        ///< Bytes of activations live just before each instruction.
  std::vector<int> anchor_instruction_indices_;  ///< The instruction index of each anchor.
  std::vector<std::uint64_t> anchor_hashes_;
  StepLimit step_limit_{1000 + 2048 * std::min<std::int64_t>(std::ssize(signatures_), 20'000)};
  Outline outline_;
};

}  // namespace

Outline find_outline(const Method& method, const Dataflow& dataflow) {
  return OutlineFinder(method, dataflow).find_outline();
}

}  // namespace ptescope::analysis
