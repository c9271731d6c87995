#include <algorithm>
#include <array>
#include <utility>

#include "core/backends/xnnpack/validation/subgraph.h"

namespace ptescope::backends::xnnpack::validation {
namespace {

/// The height and the width.
using Size2d = std::array<std::uint64_t, 2>;

/// The parameters of a convolution or a pooling node. `padding` is the total of both sides.
struct SlidingWindow {
  Size2d size{};
  Size2d stride{};
  Size2d dilation{1, 1};
  Size2d padding{};

  std::uint64_t get_extent(std::size_t axis) const { return (size[axis] - 1) * dilation[axis] + 1; }
};

Size2d get_total_padding(const auto& table) {
  return {std::uint64_t{table.padding_top()} + table.padding_bottom(),
          std::uint64_t{table.padding_left()} + table.padding_right()};
}

std::uint64_t subtract_saturating(std::uint64_t a, std::uint64_t b) { return a - std::min(a, b); }

/// Computes the shape of a node's outputs as XNNPACK does.
class NodeReshaper {
 public:
  NodeReshaper(const Subgraph& subgraph, const SubgraphNode& node, const std::vector<Dims>& shapes)
      : subgraph_(subgraph), node_(node), shapes_(shapes), input_(get_input(0)) {}

  Dims compute_output_shape() const {
    using enum xnn::XNodeUnion;
    if (is_binary_node(node_)) return broadcast(input_, get_input(1));
    switch (node_.get_type()) {
      case XNNFullyConnected:
        return reshape_fully_connected((node_.flags & kTransposeWeights) != 0);
      case XNNBatchMatrixMultiply:
        return reshape_batch_matmul();
      case XNNConv2d:
      case XNNDepthwiseConv2d:
      case XNNConvTranspose2d:
        return is_lowered_to_fully_connected(node_) ? reshape_fully_connected(false) : reshape_convolution();
      case XNNAvgPooling2d:
      case XNNMaxPooling2d: {
        const auto& table = node_.get_table<xnn::_XNNPooling2D>();
        const bool is_dilated = node_.get_type() == XNNMaxPooling2d;
        return apply_window({{table.pooling_height(), table.pooling_width()},
                             {table.stride_height(), table.stride_width()},
                             is_dilated ? Size2d{table.dilation_height(), table.dilation_width()} : Size2d{1, 1},
                             get_total_padding(table)});
      }
      case XNNArgMaxPooling2d: {
        const auto& table = node_.get_table<xnn::XNNArgMaxPooling2d>();
        const Size2d size{table.pooling_height(), table.pooling_width()};
        return apply_window({.size = size, .stride = size, .padding = get_total_padding(table)});
      }
      case XNNStaticResizeBilinear2D: {
        const auto& table = node_.get_table<xnn::XNNStaticResizeBilinear2D>();
        require_image();
        return {input_[0], table.new_height(), table.new_width(), input_[3]};
      }
      case XNNDepthToSpace2d:
        return reshape_depth_to_space();
      case XNNGlobalAvgPooling2d: {
        // The axes follow from the declared rank.
        const std::uint64_t rank = node_.inputs[0]->dims.size();
        return reduce(rank < 3 ? Dims{input_.size() + rank - 3, input_.size() + rank - 2} : Dims{rank - 3, rank - 2});
      }
      case XNNStaticMean:
      case XNNStaticMax:
        return reduce(to_dims(node_.get_table<xnn::_XNNStaticReduce>().reduction_axes()));
      case XNNSoftmax:
        if (input_.empty() || input_.back() == 0) fail_input("a last dimension that is not empty");
        return input_;
      case XNNStaticTranspose:
        return reshape_transpose();
      case XNNStaticReshape:
        return reshape_view();
      case XNNStaticSlice:
        return reshape_slice();
      case XNNStaticConstantPad:
        return reshape_pad();
      case XNNConcatenate2:
      case XNNConcatenate3:
      case XNNConcatenate4:
      case XNNConcatenate5:
        return reshape_concatenation();
      default:
        return input_;
    }
  }

 private:
  static Dims to_dims(const flatbuffers::Vector<std::uint32_t>* list) { return {list->begin(), list->end()}; }

  const Dims& get_input(std::size_t index) const { return shapes_[subgraph_.get_index(node_.inputs[index])]; }

  [[noreturn]] void fail_input(std::string_view requirement, Problem problem = Problem::Shape) const {
    fail(problem, FailsToRun, "needs {}, but its input is {}", requirement, format_dims(input_));
  }

  [[noreturn]] void fail_input_pair(std::size_t other_index) const {
    fail(Problem::Shape, FailsToRun, "has the incompatible input shapes {} and {}", format_dims(input_),
         format_dims(get_input(other_index)));
  }

  void require_image() const {
    if (input_.size() != 4 || input_[1] == 0 || input_[2] == 0 || input_[3] == 0)
      fail_input("a nonempty image of shape [N, H, W, C]");
  }

  void require_channels(std::uint64_t channel_count) const {
    if (input_.empty() || input_.back() != channel_count || channel_count == 0)
      fail_input(fmt::format("a last dimension of size {}", channel_count), Problem::Channels);
  }

  Dims broadcast(Dims a, Dims b) const {
    if (a.size() < b.size()) std::swap(a, b);
    for (std::size_t axis = 0; axis < b.size(); ++axis) {
      std::uint64_t& size = a[a.size() - b.size() + axis];
      if (size != b[axis] && size != 1 && b[axis] != 1) fail_input_pair(1);
      if (size == 1) size = b[axis];
    }
    return a;
  }

  Dims reshape_fully_connected(bool is_transposed) const {
    const Dims& filter = get_input(1);
    if (filter.size() < 2 || count_elements(filter) == 0) fail_input_pair(1);
    require_channels(is_transposed ? filter[0] : filter.back());
    Dims output = input_;
    output.back() = filter[is_transposed ? 1 : 0];
    return output;
  }

  Dims reshape_batch_matmul() const {
    Dims other = get_input(1);
    if (input_.size() < 2 || other.size() < 2) fail_input_pair(1);
    if (node_.flags & kTransposeWeights) std::swap(other.back(), other.end()[-2]);
    const std::uint64_t row_count = input_.end()[-2], inner_size = input_.back(), column_count = other.back();
    if (inner_size != other.end()[-2] || row_count == 0 || inner_size == 0 || column_count == 0) fail_input_pair(1);
    Dims output = broadcast({input_.begin(), input_.end() - 2}, {other.begin(), other.end() - 2});
    output.insert(output.end(), {row_count, column_count});
    return output;
  }

  Dims apply_window(const SlidingWindow& window) const {
    require_image();
    Dims output = input_;
    for (const std::size_t axis : {0, 1}) {
      std::uint64_t& size = output[axis + 1];
      const std::uint64_t last_start = (node_.flags & kSamePadding)
                                           ? size - 1
                                           : subtract_saturating(size + window.padding[axis], window.get_extent(axis));
      size = last_start / window.stride[axis] + 1;
    }
    return output;
  }

  Dims reshape_convolution() const {
    const auto& table = node_.get_table<xnn::_XNNNodeConv>();
    const SlidingWindow window{{table.kernel_height(), table.kernel_width()},
                               {table.subsampling_height(), table.subsampling_width()},
                               {table.dilation_height(), table.dilation_width()},
                               get_total_padding(table)};
    // A depthwise node has one input channel per group: ExecuTorch divides `group_input_channels` and
    // `group_output_channels` by `group_input_channels`.
    const std::uint32_t divisor =
        node_.get_type() == xnn::XNodeUnion::XNNDepthwiseConv2d ? table.group_input_channels() : 1;
    require_channels(std::uint64_t{table.groups()} * (table.group_input_channels() / divisor));
    // A convolution does not check for a rank of exactly 4, and reads the first three dimensions as N, H and W.
    if (node_.get_type() != xnn::XNodeUnion::XNNConvTranspose2d && input_.size() != 4 && input_.size() >= 3)
      fail(Problem::Shape, WrongValues, "needs an input of rank 4, but its input is {}", format_dims(input_));
    Dims output = apply_window(window);
    output[3] = std::uint64_t{table.groups()} * (table.group_output_channels() / divisor);
    const Size2d adjustment{table.adjustment_height(), table.adjustment_width()};
    for (const std::size_t axis : {0, 1}) {
      const std::uint64_t size = input_[axis + 1], extent = window.get_extent(axis);
      if (node_.get_type() != xnn::XNodeUnion::XNNConvTranspose2d) {
        if (size + window.padding[axis] < extent && !(node_.flags & kSamePadding))
          fail_input(fmt::format("a padded input of at least {}x{}", window.get_extent(0), window.get_extent(1)));
        continue;
      }
      if (adjustment[axis] >= window.stride[axis]) {
        fail(Problem::Parameter, FailsToRun, "has the output padding {}, which is not below its stride {}",
             adjustment[axis], window.stride[axis]);
      }
      output[axis + 1] =
          subtract_saturating(window.stride[axis] * (size - 1) + adjustment[axis] + extent, window.padding[axis]);
      if (output[axis + 1] == 0) fail_input("an input for which its padding leaves an output");
    }
    return output;
  }

  Dims reshape_depth_to_space() const {
    const std::uint64_t block_size = node_.get_table<xnn::XNNDepthToSpace2d>().block_size();
    require_image();
    if (input_[3] % (block_size * block_size) != 0)
      fail_input(fmt::format("a multiple of {} channels", block_size * block_size), Problem::Channels);
    return {input_[0], input_[1] * block_size, input_[2] * block_size, input_[3] / (block_size * block_size)};
  }

  Dims reduce(const Dims& axes) const {
    if (std::ranges::max(axes) >= input_.size()) fail_input(fmt::format("the dimensions {}", format_dims(axes)));
    Dims output;
    for (std::size_t axis = 0; axis < input_.size(); ++axis) {
      const bool is_reduced = std::ranges::contains(axes, axis);
      if (!is_reduced || (node_.flags & kKeepDims)) output.push_back(is_reduced ? 1 : input_[axis]);
    }
    return output;
  }

  Dims reshape_transpose() const {
    Dims output = to_dims(node_.get_table<xnn::XNNStaticTranspose>().perm());
    if (output.size() != input_.size()) fail_input(fmt::format("an input of rank {}", output.size()));
    for (std::uint64_t& item : output) item = input_[item];
    return output;
  }

  /// One size of 0 in `new_shape` is inferred from the element count.
  Dims reshape_view() const {
    const Dims new_shape = to_dims(node_.get_table<xnn::XNNStaticReshape>().new_shape());
    Dims output = new_shape;
    const auto inferred_count = std::ranges::count(output, 0);
    if (const auto inferred = std::ranges::find(output, 0); inferred_count == 1) {
      *inferred = 1;
      *inferred = static_cast<std::uint64_t>(count_elements(input_) / count_elements(output));
    }
    if (inferred_count <= 1 && count_elements(output) == count_elements(input_)) return output;
    // XNNPACK's optimizer removes a reshape of a constant, and merges consecutive reshapes, without this check.
    const bool may_be_removed =
        node_.inputs[0]->is_constant || std::ranges::any_of(subgraph_.nodes, [&](const SubgraphNode& other) {
          return other.get_type() == node_.get_type() &&
                 (other.inputs == node_.outputs || other.outputs == node_.inputs);
        });
    fail(Problem::Shape, may_be_removed ? WrongValues : FailsToRun, "cannot reshape {} to {}", format_dims(input_),
         format_dims(new_shape));
  }

  /// XNNPACK clamps the slice to the input. An offset and a size of 0 select the whole axis.
  Dims reshape_slice() const {
    const auto& table = node_.get_table<xnn::XNNStaticSlice>();
    const Dims offsets = to_dims(table.offsets()), sizes = to_dims(table.sizes());
    if (input_.empty()) fail_input("at least one dimension");
    Dims output = input_;
    for (std::size_t axis = 0; axis < std::min(input_.size(), offsets.size()); ++axis) {
      if (offsets[axis] + sizes[axis] != 0)
        output[axis] = std::min(sizes[axis], subtract_saturating(input_[axis], offsets[axis]));
    }
    return output;
  }

  /// The runtime reads one item of each list per declared dimension of the input, and does not pad any others.
  Dims reshape_pad() const {
    const auto& table = node_.get_table<xnn::XNNStaticConstantPad>();
    const std::size_t declared_rank = node_.inputs[0]->dims.size();
    if (std::min(table.pre_paddings()->size(), table.post_paddings()->size()) < declared_rank)
      fail(Problem::Parameter, WrongValues, "has fewer paddings than the {} dimensions of its input", declared_rank);
    Dims output = input_;
    for (std::size_t axis = 0; axis < std::min(input_.size(), declared_rank); ++axis)
      output[axis] += std::uint64_t{table.pre_paddings()->Get(axis)} + table.post_paddings()->Get(axis);
    return output;
  }

  Dims reshape_concatenation() const {
    const auto signed_axis = static_cast<std::int32_t>(node_.get_table<xnn::_XNNCat>().axis());
    const std::size_t axis = signed_axis < 0 ? signed_axis + std::ssize(input_) : signed_axis;
    if (axis >= input_.size()) fail_input(fmt::format("the dimension {}", signed_axis));
    Dims output = input_;
    for (std::size_t index = 1; index < node_.inputs.size(); ++index) {
      Dims other = get_input(index);
      if (other.size() == input_.size()) output[axis] += std::exchange(other[axis], input_[axis]);
      if (other != input_) fail_input_pair(index);
    }
    return output;
  }

  const Subgraph& subgraph_;
  const SubgraphNode& node_;
  const std::vector<Dims>& shapes_;
  const Dims& input_;  ///< The shape of the first input.
};

}  // namespace

void reshape_node(const Subgraph& subgraph, const SubgraphNode& node, std::vector<Dims>& shapes) {
  constexpr double kMaxElementCount = 0x1p40;
  const Dims shape = NodeReshaper(subgraph, node, shapes).compute_output_shape();
  if (count_elements(shape) > kMaxElementCount)
    fail(Problem::Shape, FailsToRun, "has an output of shape {}, which cannot be allocated", format_dims(shape));
  for (const SubgraphValue* output : node.outputs) shapes[subgraph.get_index(output)] = shape;
  if (!has_filter(node) || node.inputs.size() < 3) return;
  // XNNPACK reads one element of the bias per output channel, whatever its shape.
  const Dims& bias = shapes[subgraph.get_index(node.inputs[2])];
  if (count_elements(bias) != double(shape.back()) || (!bias.empty() && bias.back() != shape.back())) {
    fail(Problem::BiasShape, WrongValues, "has a bias of shape {}, but reads it as one element per channel, [{}]",
         format_dims(bias), shape.back());
  }
}

}  // namespace ptescope::backends::xnnpack::validation
