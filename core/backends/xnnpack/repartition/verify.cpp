#include "core/plan/verify/verify.h"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/format.h>

#include "core/backends/xnnpack/repartition/flat_graph.h"
#include "core/backends/xnnpack/repartition/repartition.h"
#include "core/ops/copy_rules.h"

namespace ptescope::backends::xnnpack::repartition {
namespace {

/// The rows of an original tensor that a buffer of the rewritten method holds. A row is one index of the tiled axis.
struct TileRows {
  AxisKey axis_key;          ///< The tiled axis, in the tile's own sizes.
  std::int64_t full_length;  ///< The size of that axis in the original tensor.
  /// On a dynamic axis, the tile ends earlier if the tensor does, and an end of `ops::kOpenSliceEnd` is no limit.
  ops::IndexRange range;
  ops::IndexRange valid_range;  ///< The part of `range` whose elements equal those of the original tensor.
};

/// What a buffer holds.
struct Content {
  Hash64 term = 0;  ///< Identifies a tensor or scalar of the original method by how it is computed. 0 if undefined.
  std::optional<TileRows> tile = std::nullopt;  ///< Nullopt if the buffer holds all of it.
};

Hash64 hash_shape(Hash64 hash, const FlatShape& shape) {
  return std::ranges::fold_left(shape.sizes, combine_hashes(hash, shape.sizes.size(), shape.dynamic_axes), mix_hash);
}

/// Whether `tile` is `whole` with another length along `axis`.
bool is_tile_shape(const FlatShape& tile, const FlatShape& whole, int axis) {
  return tile.sizes.size() == whole.sizes.size() && tile.resize_axis(axis, whole.sizes[axis]) == whole;
}

/// The contents of the buffers of one graph, while its nodes are evaluated in order.
class GraphState {
 public:
  explicit GraphState(const FlatGraph& graph) : graph_(graph), contents_(graph.buffers.size()) {
    const Method& method = graph.get_method();
    for (std::size_t index = 0; index < method.inputs.size(); ++index) {
      for (Hash64 term = mix_hash(1, index); const ValueId item : method.get_list_items(method.inputs[index])) {
        if (graph.value_buffers[item] != kNoFlatBuffer)
          contents_[graph.value_buffers[item]].term = term = mix_hash(term, 0);
      }
    }
  }

  /// The term of a pinned buffer is a hash of its `ValueId`, its address and `get_epoch()`, since only barriers write
  /// it.
  Content get_content(FlatBufferId id) const {
    const FlatBuffer& buffer = graph_.buffers[id];
    if (buffer.kind != BufferKind::Pinned) return contents_[id];
    const Tensor* tensor = graph_.get_method().get_tensor(buffer.value);
    const Placement placement = tensor ? tensor->placement.value_or(Placement{}) : Placement{};
    const auto address = reinterpret_cast<std::uintptr_t>(tensor ? tensor->data.data() : nullptr);
    return {combine_hashes(epoch_, buffer.value, placement.arena, placement.offset, address)};
  }
  void set_content(FlatBufferId id, const Content& content) { contents_[id] = content; }

  /// Returns a hash of the barriers so far, and of their arguments.
  Hash64 get_epoch() const { return epoch_; }

  /// Returns a hash of what `node` computes, without its shapes, so that it is the same for each tile of the node.
  Hash64 hash_node(const FlatNode& node) const {
    Hash64 hash = combine_hashes(node.signature, node.kind, epoch_, node.inputs.size(), node.results.size());
    for (const FlatOperand& input : node.inputs) hash = mix_hash(hash, get_content(input.buffer).term);
    for (const FlatOperand& result : node.results) {
      if (graph_.buffers[result.buffer].kind == BufferKind::Pinned)
        hash = mix_hash(hash, get_content(result.buffer).term);
    }
    return hash;
  }

  /// Sets the results of `node` to those of the original node whose term is `term`. `tiles` is empty or has one item
  /// per result.
  void write_results(const FlatNode& node, Hash64 term, const std::vector<TileRows>& tiles = {}) {
    for (std::size_t index = 0; index < node.results.size(); ++index) {
      set_content(node.results[index].buffer,
                  {mix_hash(term, index), tiles.empty() ? std::nullopt : std::optional(tiles[index])});
    }
    if (node.kind == NodeKind::Barrier) epoch_ = term;
  }

 private:
  const FlatGraph& graph_;
  IdVector<FlatBufferId, Content> contents_;
  Hash64 epoch_ = 0;
};

class RepartitionVerifier {
 public:
  RepartitionVerifier(const FlatGraph& original, const FlatGraph& rewritten,
                      std::span<const plan::InstructionOrigin> origins)
      : original_(original), rewritten_(rewritten), origins_(origins), original_state_(original), state_(rewritten) {}

  std::optional<std::string> find_difference() {
    evaluate_original();
    for (const FlatNode& node : rewritten_.nodes) {
      if (is_size_check(node) || evaluate_node(node)) continue;
      const Instruction& instruction = node.get_method().instructions[node.instruction_index];
      return fmt::format("{} in instruction {} does not compute a part of the original method",
                         get_instruction_name(node.get_method(), instruction), node.origin_index);
    }
    if (state_.get_epoch() != original_state_.get_epoch()) return "the instructions with side effects differ";
    if (!unmatched_kernel_terms_.empty()) return "a kernel call, which might reject an input, is missing";
    if (rewritten_.outputs.size() != original_.outputs.size()) return "the number of outputs differs";
    for (std::size_t index = 0; index < original_.outputs.size(); ++index) {
      const Content content = state_.get_content(rewritten_.outputs[index].buffer);
      if (content.tile || content.term != original_state_.get_content(original_.outputs[index].buffer).term ||
          rewritten_.outputs[index].shape != original_.outputs[index].shape)
        return fmt::format("output {} differs from the original", index);
    }
    return std::nullopt;
  }

 private:
  struct OriginalNode {
    const FlatNode* node;
    Hash64 term;  ///< `GraphState::hash_node`, extended by the node's shapes.
  };

  /// `flatten_method` keeps a view as a `Kernel` node only if the view checks a size. Such a node has no result.
  static bool is_size_check(const FlatNode& node) {
    return node.kind == NodeKind::Kernel && node.get_def().kind == OperatorKind::View;
  }

  void evaluate_original() {
    for (const FlatNode& node : original_.nodes) {
      if (is_size_check(node)) continue;
      if (node.is_identity) {
        original_state_.set_content(node.results[0].buffer, original_state_.get_content(node.inputs[0].buffer));
        continue;
      }
      const Hash64 hash = original_state_.hash_node(node);
      Hash64 term = hash;
      for (const FlatOperand& input : node.inputs) term = hash_shape(term, input.shape);
      for (const FlatOperand& result : node.results) term = hash_shape(term, result.shape);
      original_nodes_.insert({hash, {&node, term}});
      if (node.kind == NodeKind::Kernel) unmatched_kernel_terms_.insert(term);
      original_state_.write_results(node, term);
    }
  }

  /// Sets the contents of the results of `node`. Returns false if they are not parts of original tensors.
  bool evaluate_node(const FlatNode& node) {
    if (node.kind == NodeKind::Kernel && origins_[node.origin_index].is_inserted) {
      const ops::CopyKind kind = node.get_def().copy_kind;
      return kind == ops::CopyKind::Slice ? evaluate_slice(node)
                                          : kind == ops::CopyKind::Concat && evaluate_concat(node);
    }
    const auto [first, last] = original_nodes_.equal_range(state_.hash_node(node));
    for (auto entry = first; entry != last; ++entry) {
      const auto tiles = match_node(node, *entry->second.node);
      if (!tiles) continue;
      unmatched_kernel_terms_.erase(entry->second.term);
      state_.write_results(node, entry->second.term, *tiles);
      return true;
    }
    if (node.is_identity) state_.set_content(node.results[0].buffer, state_.get_content(node.inputs[0].buffer));
    return node.is_identity;
  }

  /// Returns the argument `dim` of a copy between tensors of one dtype and of the default dim order, or else nullopt.
  static std::optional<int> get_copy_axis(const FlatNode& node) {
    if (node.inputs.empty() || node.results.size() != 1) return std::nullopt;
    const Tensor* result = node.get_method().get_tensor(node.results[0].value);
    if (!result || !std::ranges::is_sorted(result->dim_order)) return std::nullopt;
    const auto axis = node.shapes->get_axis(node.get_call(), "dim", result->sizes.size());
    const auto is_compatible = [&](const FlatOperand& input) {
      const Tensor* tensor = node.get_method().get_tensor(input.value);
      return tensor && tensor->dtype == result->dtype && tensor->dim_order == result->dim_order &&
             is_tile_shape(input.shape, node.results[0].shape, *axis);
    };
    return axis && std::ranges::all_of(node.inputs, is_compatible) ? axis : std::nullopt;
  }

  bool evaluate_slice(const FlatNode& node) {
    const auto get_literal = [&](std::string_view parameter) {
      return node.shapes->get_literal(node.get_method().find_argument(node.get_call(), parameter)).value_or(-1);
    };
    const std::int64_t begin = get_literal("start"), end = get_literal("end");
    const auto axis = get_copy_axis(node);
    if (!axis || get_literal("step") != 1 || begin < 0 || end <= begin) return false;
    const AxisKey source_key = node.inputs[0].shape.get_axis_key(*axis);
    const AxisKey result_key = node.results[0].shape.get_axis_key(*axis);
    const Content source = state_.get_content(node.inputs[0].buffer);
    TileRows tile{result_key, source_key.length, {begin, end}, {begin, end}};
    if (source_key.is_dynamic ? source.tile || result_key.length < std::min(end, source_key.length) - begin
                              : end > source_key.length || result_key.length != end - begin)
      return false;
    if (source.tile) {
      if (source.tile->axis_key != source_key) return false;
      tile.full_length = source.tile->full_length;
      tile.range = {source.tile->range.begin + begin, source.tile->range.begin + end};
      tile.valid_range = intersect_ranges(tile.range, source.tile->valid_range);
    }
    state_.set_content(node.results[0].buffer, {source.term, tile});
    return true;
  }

  bool evaluate_concat(const FlatNode& node) {
    const auto axis = get_copy_axis(node);
    if (!axis) return false;
    const AxisKey result_key = node.results[0].shape.get_axis_key(*axis);
    const Hash64 term = state_.get_content(node.inputs[0].buffer).term;
    std::int64_t end = 0;
    for (const FlatOperand& input : node.inputs) {
      const Content piece = state_.get_content(input.buffer);
      if (piece.term != term || !piece.tile || piece.tile->axis_key != input.shape.get_axis_key(*axis) ||
          piece.tile->full_length != result_key.length || piece.tile->range.begin != end ||
          piece.tile->valid_range != piece.tile->range)
        return false;
      end = piece.tile->range.end;
    }
    state_.set_content(node.results[0].buffer, {term});
    return end == (result_key.is_dynamic ? ops::kOpenSliceEnd : result_key.length);
  }

  static ops::IndexRange intersect_ranges(ops::IndexRange first, ops::IndexRange second) {
    return {std::max(first.begin, second.begin), std::min(first.end, second.end)};
  }

  /// `node` has the signature and the input terms of `original`. Returns an empty list if it computes the whole results
  /// of `original`, the rows of each result if it computes a tile, and nullopt otherwise.
  std::optional<std::vector<TileRows>> match_node(const FlatNode& node, const FlatNode& original) const {
    const auto is_tile = [&](const FlatOperand& input) { return state_.get_content(input.buffer).tile.has_value(); };
    if (std::ranges::none_of(node.inputs, is_tile)) {
      const bool has_equal_shapes =
          std::ranges::equal(node.inputs, original.inputs, {}, &FlatOperand::shape, &FlatOperand::shape) &&
          std::ranges::equal(node.results, original.results, {}, &FlatOperand::shape, &FlatOperand::shape);
      return has_equal_shapes ? std::optional(std::vector<TileRows>()) : std::nullopt;
    }
    for (int axis = 0; !original.results.empty() && axis < std::ssize(original.results[0].shape.sizes); ++axis) {
      const std::optional<AxisRule> rule = find_axis_rule(original_, original, axis);
      if (auto tiles = rule ? match_tile(node, original, *rule) : std::nullopt) return tiles;
    }
    return std::nullopt;
  }

  /// Returns the rows of each result if `node` is a tile of `original` along the axes of `rule`.
  std::optional<std::vector<TileRows>> match_tile(const FlatNode& node, const FlatNode& original,
                                                  const AxisRule& rule) const {
    std::optional<TileRows> rows;
    for (std::size_t index = 0; index < node.inputs.size(); ++index) {
      const FlatShape &shape = node.inputs[index].shape, &whole_shape = original.inputs[index].shape;
      const std::optional<TileRows> tile = state_.get_content(node.inputs[index].buffer).tile;
      const int axis = rule.input_axes[index];
      if (axis == ops::kReplicatedAxis) {
        if (tile || shape != whole_shape) return std::nullopt;
        continue;
      }
      if (!tile || !is_tile_shape(shape, whole_shape, axis) || tile->axis_key != shape.get_axis_key(axis) ||
          tile->full_length != whole_shape.sizes[axis] || (rows && rows->range != tile->range))
        return std::nullopt;
      if (!rows) rows = tile;
      rows->valid_range = intersect_ranges(rows->valid_range, tile->valid_range);
    }
    std::vector<TileRows> tiles;
    for (std::size_t index = 0; index < node.results.size(); ++index) {
      const FlatShape &shape = node.results[index].shape, &whole_shape = original.results[index].shape;
      const int axis = rule.result_axes[index];
      if (!is_tile_shape(shape, whole_shape, axis)) return std::nullopt;
      TileRows tile{shape.get_axis_key(axis), whole_shape.sizes[axis], rows->range, rows->valid_range};
      if (rule.window ? !apply_window(*rule.window, tile) : tile.axis_key.length != rows->axis_key.length)
        return std::nullopt;
      tiles.push_back(tile);
    }
    return tiles;
  }

  /// Replaces the ranges of `tile`, which are those of the input, with those of the result. Returns false if the tile's
  /// windows are not those of the untiled node.
  static bool apply_window(const ops::Window& window, TileRows& tile) {
    const ops::IndexRange input_range = tile.range, valid_input = tile.valid_range;
    tile.range.begin /= window.stride;
    tile.range.end = tile.range.begin + tile.axis_key.length;
    const auto valid_range =
        ops::find_valid_range(window, {input_range, tile.range, window.before.amount, window.after.amount});
    if (!valid_range) return false;
    const auto reads_valid_rows = [&](std::int64_t row) {
      const std::int64_t begin = row * window.stride - window.before.amount;
      const ops::IndexRange read_rows = intersect_ranges({begin, begin + window.extent}, {0, window.input_size});
      return read_rows.get_length() <= 0 || intersect_ranges(read_rows, valid_input) == read_rows;
    };
    // The valid rows are the first consecutive ones that read no invalid row.
    tile.valid_range = {valid_range->begin, valid_range->begin};
    while (tile.valid_range.begin < valid_range->end && !reads_valid_rows(tile.valid_range.begin))
      ++tile.valid_range.begin;
    tile.valid_range.end = tile.valid_range.begin;
    while (tile.valid_range.end < valid_range->end && reads_valid_rows(tile.valid_range.end)) ++tile.valid_range.end;
    return true;
  }

  const FlatGraph& original_;
  const FlatGraph& rewritten_;
  std::span<const plan::InstructionOrigin> origins_;
  GraphState original_state_;
  GraphState state_;                                    ///< Of `rewritten_`.
  std::multimap<Hash64, OriginalNode> original_nodes_;  ///< By `GraphState::hash_node`.
  std::set<Hash64> unmatched_kernel_terms_;
};

}  // namespace

std::optional<std::string> find_repartition_difference(const analysis::MethodAnalysis& original,
                                                       const analysis::MethodAnalysis& rewritten,
                                                       std::span<const plan::InstructionOrigin> origins) {
  if (origins.size() != rewritten.method->instructions.size()) return "some instructions have no origin";
  if (!rewritten.hazards.empty()) return "a tensor is overwritten while it is live";
  if (auto difference = plan::find_signature_difference(*original.method, *rewritten.method)) return difference;
  GraphTerms terms;
  const FlatGraph original_graph = flatten_method(original, terms, /*should_elide_copies=*/true);
  // A tile of one row can turn a transpose into an identity, so the copies of the rewritten method remain nodes.
  const FlatGraph rewritten_graph = flatten_method(rewritten, terms, /*should_elide_copies=*/false);
  return RepartitionVerifier(original_graph, rewritten_graph, origins).find_difference();
}

}  // namespace ptescope::backends::xnnpack::repartition
