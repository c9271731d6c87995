// Chooses the chains to tile. It estimates every chain at several tile counts, and then, for a series of memory limits,
// finds the cheapest disjoint chains that keep every operation within the limit.

#include <algorithm>
#include <array>
#include <limits>
#include <ranges>

#include "core/plan/split/estimate.h"
#include "core/plan/split/halo_chain.h"
#include "core/support/step_limit.h"

namespace ptescope::plan::splitting {
namespace {

constexpr int kMaxChainLength = 32;
constexpr std::array kChainTileCounts{2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64};
/// The limit on the total number of `TileStep`s that are estimated.
constexpr std::int64_t kMaxEstimatedSteps = 4'000'000;
/// The default limit on the slowdown of a method that calls a vendor's kernels, and so runs on a microcontroller.
constexpr double kMicrocontrollerMaxSlowdown = 0.15;

/// The approximate bytes that one kernel call and one static tensor occupy.
struct ObjectBytes {
  std::int64_t call_bytes;
  std::int64_t tensor_bytes;
};
/// In the memory of a loaded method, with a 32-bit bump allocator and with a 64-bit `malloc`; see
/// core/analysis/method_metadata.h.
constexpr ObjectBytes kMicrocontrollerMetadata{72, 64}, kHostMetadata{600, 144};
constexpr ObjectBytes kSerializedObjects{kCallFileBytes, kTensorFileBytes};

/// What tiling adds to a method.
struct TilingCost {
  double work = 0;  ///< Recomputed FLOPs plus copied bytes.
  std::int64_t call_count = 0;
  std::int64_t tensor_count = 0;

  TilingCost operator+(const TilingCost& other) const {
    return {work + other.work, call_count + other.call_count, tensor_count + other.tensor_count};
  }
  std::int64_t get_bytes(ObjectBytes sizes) const {
    return call_count * sizes.call_bytes + tensor_count * sizes.tensor_bytes;
  }
};

/// A chain at one tile count.
struct ChainOption {
  int first_index = 0;
  int axis_index = 0;  ///< The index of the last operation's entry in the result of `list_windowed_ops`.
  int tile_count = 0;
  std::int64_t peak_bytes = 0;
  TilingCost cost = {};
};

/// Simulates the live bytes of the operations that `emit_chain_tiles` would return, and sums their cost.
class ChainSimulator {
 public:
  ChainSimulator(const SplitContext& context, const HaloChain& chain, const HaloLimits& limits,
                 std::int64_t initial_bytes)
      : context_(context),
        chain_(chain),
        limits_(limits),
        initial_bytes_(initial_bytes),
        released_input_bytes_(chain.operations.size()) {
    for (int index = chain.first_index; index <= chain.get_last_index(); ++index) {
      const std::vector<BufferId>& reads = context.graph.operations[index].reads;
      for (auto buffer = reads.begin(); buffer != reads.end(); ++buffer) {
        const analysis::Interval range = *context.live_ranges[*buffer];
        if (range.first < chain.first_index && range.last == index &&
            std::find(reads.begin(), buffer, *buffer) == buffer)
          released_input_bytes_[index - chain.first_index] += context.graph.get_working_bytes(*buffer);
      }
    }
  }

  /// Returns the peak and the cost, or nullopt if `HaloChain::plan_tile` fails or a forbidden kernel is needed.
  std::optional<ChainOption> simulate(int tile_count) {
    option_ = {.first_index = chain_.first_index, .tile_count = tile_count};
    live_bytes_ = initial_bytes_;
    needs_slice_ = false;
    for (int tile_index = 0; tile_index < tile_count; ++tile_index) {
      if (!chain_.plan_tile(context_, tile_index, tile_count, steps_)) return std::nullopt;
      released_tile_bytes_.assign(steps_.size(), 0);
      for (std::size_t step_index = 0; step_index < steps_.size(); ++step_index) {
        simulate_step(step_index, /*is_first_tile=*/tile_index == 0);
        if (tile_index + 1 == tile_count) live_bytes_ -= released_input_bytes_[step_index];
      }
    }
    for (std::size_t step_index = 0; step_index < steps_.size(); ++step_index) {
      const WindowedOp& op = *chain_.operations[step_index];
      // Subtract the untiled call. Then add a concatenation if there is a full result whose tiles are not byte ranges.
      option_.cost = option_.cost + TilingCost{-op.work_per_row * op.window.result_size, -1, -op.written_tensor_count};
      if (steps_[step_index].owned_rows.get_length() == 0 || op.result_layout.outer_size == 1) continue;
      if (!limits_.can_concatenate) return std::nullopt;
      const std::int64_t bytes = op.result_layout.get_bytes(op.window.result_size);
      record_peak(bytes);
      option_.cost = option_.cost + TilingCost{double(bytes), 1, 1};
    }
    return needs_slice_ && !limits_.can_slice ? std::nullopt : std::optional(option_);
  }

 private:
  std::int64_t get_aligned_bytes(const RowLayout& layout, ops::IndexRange rows) const {
    return align_up(layout.get_bytes(rows.get_length()), context_.graph.alignment);
  }
  void record_peak(std::int64_t temporary_bytes) {
    option_.peak_bytes = std::max(option_.peak_bytes, live_bytes_ + temporary_bytes);
  }
  /// Adds the cost of a slice and its result. If `is_permuted`, each operand also needs an alias in memory order.
  void record_slice(std::int64_t bytes, bool is_permuted) {
    option_.cost = option_.cost + TilingCost{double(bytes), 1, is_permuted ? 3 : 1};
    needs_slice_ = true;
  }

  void simulate_step(std::size_t step_index, bool is_first_tile) {
    const int operation_index = chain_.first_index + step_index;
    const WindowedOp& op = *chain_.operations[step_index];
    const TileStep& step = steps_[step_index];
    const std::int64_t row_count = step.tile.result.get_length();
    option_.cost = option_.cost + TilingCost{op.work_per_row * row_count, 1, op.written_tensor_count};

    std::int64_t temporary_bytes = op.scratch_bytes + op.unread_bytes_per_row * row_count;
    bool is_in_place = false;
    for (const WindowedOp::Input& input : op.inputs) {
      const bool is_copied = chain_.needs_copy(input, steps_, step.tile.input, context_.graph.alignment);
      const bool is_whole = step.tile.input == chain_.get_available_rows(input, steps_);
      if (is_copied) {
        temporary_bytes += get_aligned_bytes(input.layout, step.tile.input);
        record_slice(input.layout.get_bytes(step.tile.input.get_length()), input.is_permuted);
      } else if (!is_whole) {
        ++option_.cost.tensor_count;
      }
      const bool is_last_use = chain_.is_internal(input) && context_.live_ranges[input.buffer]->last == operation_index;
      is_in_place |=
          (is_copied || (is_whole && is_last_use)) && !step.writes_full_result &&
          std::ranges::contains(context_.graph.operations[operation_index].in_place_candidates, input.buffer);
    }

    const bool is_result = step.owned_rows.get_length() > 0;
    const bool is_assembled_in_place = is_result && op.result_layout.outer_size == 1;
    const std::int64_t tile_bytes = step.writes_full_result ? 0 : get_aligned_bytes(op.result_layout, step.tile.result);
    if (is_assembled_in_place && is_first_tile) live_bytes_ += context_.graph.get_working_bytes(op.result_buffer);
    live_bytes_ += tile_bytes;
    record_peak(temporary_bytes - (is_in_place ? tile_bytes : 0));

    // A tile that is an input of the final concatenation stays live until then.
    if (step.owned_rows != step.tile.result) {
      const auto readers = context_.uses[op.result_buffer].get_reads({operation_index, chain_.get_last_index()});
      released_tile_bytes_[(readers.empty() ? operation_index : readers.back()) - chain_.first_index] += tile_bytes;
    }
    if (is_result && step.owned_rows != step.tile.result) {
      if (!is_assembled_in_place) live_bytes_ += get_aligned_bytes(op.result_layout, step.owned_rows);
      record_peak(0);
      const Tensor& result = context_.graph.get_tensor(op.operands[op.result_index].value);
      record_slice(op.result_layout.get_bytes(step.owned_rows.get_length()), !std::ranges::is_sorted(result.dim_order));
    }
    live_bytes_ -= released_tile_bytes_[step_index];
  }

  const SplitContext& context_;
  const HaloChain& chain_;
  const HaloLimits& limits_;
  std::int64_t initial_bytes_;  ///< The bytes that are live before the chain.
  /// Per operation: the size of the buffers from before the chain that it is the last to read.
  std::vector<std::int64_t> released_input_bytes_;
  /// Per operation: the size of the current tile's tensors that it is the last to access.
  std::vector<std::int64_t> released_tile_bytes_;
  std::vector<TileStep> steps_;
  ChainOption option_;
  std::int64_t live_bytes_ = 0;
  bool needs_slice_ = false;
};

/// Disjoint chains, each as the index of its last operation and its option.
struct ChainSelection {
  std::vector<std::pair<int, ChainOption>> chains;  ///< In descending order of operation index.
  std::int64_t peak_bytes = 0;
  TilingCost cost;
};

class ChainSelector {
 public:
  ChainSelector(const SplitContext& context, const HaloLimits& limits)
      : context_(context),
        graph_(context.graph),
        limits_(limits),
        footprints_(compute_footprints(graph_)),
        live_bytes_before_(compute_live_bytes_before(context)),
        windowed_ops_(graph_.operations.size()),
        options_(graph_.operations.size()) {
    for (const analysis::InstructionCost& cost : graph_.original.costs) original_work_ += cost.flop_count;
    const bool is_microcontroller = std::ranges::any_of(
        graph_.method.operators, [](const Operator& op) { return ops::is_vendor_library(ops::get_def(op).library); });
    metadata_bytes_ = is_microcontroller ? kMicrocontrollerMetadata : kHostMetadata;
    max_slowdown_ =
        limits.max_slowdown.value_or(is_microcontroller ? kMicrocontrollerMaxSlowdown : kDefaultMaxSlowdown);
    // The inputs are live before the first operation, and a smaller peak than 1/16 of the limit is not searched for.
    min_peak_bytes_ = std::max<std::int64_t>(live_bytes_before_[0], limits.max_ram_bytes / 16);
    for (int index = 0; index < std::ssize(graph_.operations); ++index) {
      windowed_ops_[index] = list_windowed_ops(context, index);
      if (windowed_ops_[index].empty()) min_peak_bytes_ = std::max<std::int64_t>(min_peak_bytes_, footprints_[index]);
    }
  }

  /// Returns the best selection within the limits, or one without chains if there is none.
  ChainSelection select_chains(const std::stop_token& stop_token) {
    if (min_peak_bytes_ >= limits_.max_ram_bytes) return {};
    for (int index = 0; index < std::ssize(options_) && !stop_token.stop_requested(); ++index) {
      for (int axis_index = 0; axis_index < std::ssize(windowed_ops_[index]); ++axis_index)
        add_options(index, axis_index);
    }
    ChainSelection best;
    double best_score = std::numeric_limits<double>::infinity();
    // The weight is the slowdown that is as costly as metadata of the limit's size. The cheapest selection at one
    // weight may exceed the budget for time, or waste memory on metadata, so several are tried.
    for (const double metadata_weight : {1.0, 0.02, 50.0}) {
      std::int64_t limit_bytes = limits_.max_ram_bytes;
      while (auto selection = find_cheapest_selection(limit_bytes, metadata_weight)) {
        const std::int64_t ram_bytes = selection->peak_bytes + selection->cost.get_bytes(metadata_bytes_);
        const double score = ram_bytes * (limits_.max_slowdown ? 1 : 1 + get_slowdown(selection->cost));
        // The next selection must have a peak that is lower by over 1/128, which bounds the number of iterations.
        limit_bytes = selection->peak_bytes - selection->peak_bytes / 128 - 1;
        if (score < best_score && ram_bytes <= limits_.max_ram_bytes && is_affordable(selection->cost)) {
          best_score = score;
          best = std::move(*selection);
        }
      }
    }
    return best;
  }

  /// Returns the chain of `option`, whose last operation is `last_index`.
  HaloChain make_chain(int last_index, const ChainOption& option) const {
    HaloChain chain{last_index, {&windowed_ops_[last_index][option.axis_index]}};
    while (chain.first_index > option.first_index) chain.try_prepend(context_, windowed_ops_[chain.first_index - 1]);
    return chain;
  }

  /// Returns the added time as a fraction of the original. Each added call counts as the FLOPs that take as long.
  double get_slowdown(const TilingCost& cost) const {
    return (std::max(cost.work, 0.0) + cost.call_count * kTimePerCall / kTimePerFlop) / original_work_;
  }

 private:
  bool is_affordable(const TilingCost& cost) const {
    return get_slowdown(cost) <= max_slowdown_ && cost.get_bytes(kSerializedObjects) <= limits_.max_growth_bytes;
  }

  /// Adds the options of each chain that ends with `windowed_ops_[last_index][axis_index]`.
  void add_options(int last_index, int axis_index) {
    HaloChain chain{last_index, {&windowed_ops_[last_index][axis_index]}};
    bool has_window_rule = false;
    std::int64_t untiled_peak_bytes = 0;
    do {
      const KernelCall& call = *graph_.operations[chain.first_index].instruction.get_kernel_call();
      has_window_rule |= ops::get_def(graph_.method, call).map_window != nullptr;
      untiled_peak_bytes = std::max<std::int64_t>(untiled_peak_bytes, footprints_[chain.first_index]);
      // A chain in which no operator has a window rule needs no halo, and is left to `PeakSplitter` in split.cpp.
      // No tile count reduces the live bytes at a chain's ends.
      const std::int64_t lower_bound = std::max<std::int64_t>(
          {min_peak_bytes_, std::int64_t(live_bytes_before_[chain.first_index]),
           last_index + 1 < std::ssize(options_) ? std::int64_t(live_bytes_before_[last_index + 1]) : 0});
      if (has_window_rule && lower_bound < std::min(untiled_peak_bytes, limits_.max_ram_bytes))
        add_tile_counts(chain, axis_index, untiled_peak_bytes);
    } while (std::ssize(chain.operations) < kMaxChainLength && chain.first_index > 0 &&
             chain.try_prepend(context_, windowed_ops_[chain.first_index - 1]));
  }

  /// Adds options for `chain` with more and more tiles, until they are too costly or stop saving memory.
  void add_tile_counts(const HaloChain& chain, int axis_index, std::int64_t untiled_peak_bytes) {
    constexpr int kMaxUselessCount = 3;
    ChainSimulator simulator(context_, chain, limits_, live_bytes_before_[chain.first_index]);
    std::int64_t min_ram_bytes = std::numeric_limits<std::int64_t>::max();
    int useless_count = 0;
    for (const int tile_count : kChainTileCounts) {
      if (useless_count == kMaxUselessCount || !step_limit_.try_consume(tile_count * chain.operations.size())) return;
      auto option = simulator.simulate(tile_count);
      if (option && !is_affordable(option->cost)) return;
      const std::int64_t ram_bytes = option ? option->peak_bytes + option->cost.get_bytes(metadata_bytes_) : 0;
      if (!option || ram_bytes >= min_ram_bytes) {
        ++useless_count;
        continue;
      }
      min_ram_bytes = ram_bytes;
      useless_count = 0;
      option->axis_index = axis_index;
      if (ram_bytes < std::min(untiled_peak_bytes, limits_.max_ram_bytes))
        options_[chain.get_last_index()].push_back(*option);
      if (option->peak_bytes <= min_peak_bytes_) return;
    }
  }

  /// Returns the selection of the lowest weighted cost whose peak is at most `limit_bytes`, or nullopt if there is
  /// none. This is a shortest path over operation indices, in which each edge is an untiled operation or an option.
  std::optional<ChainSelection> find_cheapest_selection(std::int64_t limit_bytes, double metadata_weight) const {
    if (limit_bytes < min_peak_bytes_) return std::nullopt;
    constexpr double kInfeasible = std::numeric_limits<double>::infinity();
    const int operation_count = std::ssize(options_);
    // Entry `i` is for the first `i` operations.
    std::vector<double> min_costs{0};
    std::vector<const ChainOption*> last_options(operation_count);
    for (int index = 0; index < operation_count; ++index) {
      double min_cost = std::int64_t(footprints_[index]) <= limit_bytes ? min_costs[index] : kInfeasible;
      for (const ChainOption& option : options_[index]) {
        if (option.peak_bytes > limit_bytes) continue;
        const double cost = min_costs[option.first_index] + get_slowdown(option.cost) +
                            metadata_weight * option.cost.get_bytes(metadata_bytes_) / limit_bytes;
        if (cost >= min_cost) continue;
        min_cost = cost;
        last_options[index] = &option;
      }
      min_costs.push_back(min_cost);
    }
    if (min_costs.back() == kInfeasible) return std::nullopt;
    ChainSelection selection{.peak_bytes = min_peak_bytes_};
    for (int index = operation_count - 1; index >= 0; --index) {
      const ChainOption* option = last_options[index];
      selection.peak_bytes =
          std::max(selection.peak_bytes, option ? option->peak_bytes : std::int64_t(footprints_[index]));
      if (!option) continue;
      selection.chains.emplace_back(index, *option);
      selection.cost = selection.cost + option->cost;
      index = option->first_index;
    }
    return selection;
  }

  const SplitContext& context_;
  const BufferGraph& graph_;
  const HaloLimits& limits_;
  std::vector<std::uint64_t> footprints_;
  std::vector<std::uint64_t> live_bytes_before_;
  std::vector<std::vector<WindowedOp>> windowed_ops_;  ///< Per operation.
  std::vector<std::vector<ChainOption>> options_;      ///< Per operation: the options whose chain ends with it.
  double original_work_ = 1;                           ///< The method's FLOPs plus 1, so that it is a valid divisor.
  ObjectBytes metadata_bytes_{};
  double max_slowdown_ = 0;
  std::int64_t min_peak_bytes_ = 0;  ///< The search treats any lower peak as this one.
  StepLimit step_limit_{kMaxEstimatedSteps};
};

}  // namespace

SplitResult tile_with_halos(BufferGraph& graph, const SplitContext& context, const HaloLimits& limits,
                            const std::stop_token& stop_token) {
  const auto has_window_rule = [](const Operator& op) {
    return ops::get_def(op).map_window && op.get_kind() != OperatorKind::Layout;
  };
  if (std::ranges::none_of(graph.method.operators, has_window_rule)) return {};
  ChainSelector selector(context, limits);
  const ChainSelection selection = selector.select_chains(stop_token);
  if (selection.chains.empty()) return {};
  std::vector<Operation> operations;
  int next_index = 0;
  for (const auto& [last_index, option] : selection.chains | std::views::reverse) {
    operations.insert(operations.end(), graph.operations.begin() + next_index,
                      graph.operations.begin() + option.first_index);
    operations.append_range(std::views::as_rvalue(
        emit_chain_tiles(graph, context, selector.make_chain(last_index, option), option.tile_count)));
    next_index = last_index + 1;
  }
  operations.insert(operations.end(), graph.operations.begin() + next_index, graph.operations.end());
  graph.operations = std::move(operations);
  return {int(selection.chains.size()), selector.get_slowdown(selection.cost)};
}

}  // namespace ptescope::plan::splitting
