// The sizes in this file follow XNNPACK's src/operators at the revision that ExecuTorch 1.7.0 uses. Where they depend
// on the CPU, they are those of x86-64 with AVX-512, whose kernels pad weights more than those of Arm CPUs do.
#include "core/backends/xnnpack/memory.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/backends/xnnpack/workspace_planner.h"

namespace ptescope::backends::xnnpack {
namespace {

constexpr std::uint64_t kHostPointerBytes = 8;

/// How the matrix multiplication kernels for one operand type tile and store their weights.
struct GemmLayout {
  std::uint64_t row_tile;             ///< The rows of the result that one kernel call computes.
  std::uint64_t output_tile;          ///< The output channels are padded to a multiple of this.
  std::uint64_t input_tile;           ///< The input channels are padded to a multiple of this.
  std::uint64_t element_bits;         ///< The width of a packed weight element.
  std::uint64_t channel_extra_bytes;  ///< The bias, scales and weight sum that each output channel stores.
  std::uint64_t group_size = 0;       ///< The number of input channels that share a 2-byte scale, or 0.

  /// Returns the packed size of `output_count` channels, each with `tap_count` vectors of `input_count` elements. A tap
  /// is one position of a convolution's window; a matrix multiplication has one tap.
  std::uint64_t get_packed_bytes(std::uint64_t output_count, std::uint64_t tap_count, std::uint64_t input_count) const {
    const std::uint64_t group_scale_bytes = group_size > 0 ? input_count / group_size * 2 : 0;
    return align_up(output_count, output_tile) *
           (tap_count * align_up(input_count, input_tile) * element_bits / 8 + channel_extra_bytes + group_scale_bytes);
  }
};

/// Returns the layout for a node that multiplies an input of `input_dtype` by `weight`.
GemmLayout select_gemm_layout(DType input_dtype, bool is_dynamically_quantized, const Tensor& weight) {
  if (const Quantization* quantization = weight.quantization.get()) {
    const std::uint64_t bits = quantization->bits;
    if (quantization->scheme == Quantization::Scheme::PerGroup)
      return {3, 8, 16, bits, 8, static_cast<std::uint64_t>(quantization->group_size)};
    // With a floating-point input, the kernel converts the weights as it reads them.
    if (is_floating_point(input_dtype) && !is_dynamically_quantized) return {7, 32, 8 / bits, bits, 8};
    return {is_dynamically_quantized ? 8u : 7u, 16, 64 / bits, bits, is_dynamically_quantized ? 12u : 8u};
  }
  // A float16 node packs float16 even from float32 weights. A bfloat16 node is computed in float32.
  return input_dtype == DType::Float16 ? GemmLayout{5, 64, 1, 16, 2} : GemmLayout{7, 16, 1, 32, 4};
}

/// A convolution's or a pool's window and result. Each array is [height, width].
struct PixelWindow {
  std::array<std::uint64_t, 2> size, stride, dilation, output_size;

  std::uint64_t get_tap_count() const { return size[0] * size[1]; }
  std::uint64_t get_output_pixel_count() const { return output_size[0] * output_size[1]; }
  /// Returns the number of pointers for one output row, in a table in which adjacent windows share their common
  /// columns.
  std::uint64_t get_row_pointer_count() const {
    const std::uint64_t step_width = dilation[1] > 1 ? size[1] : std::min(stride[1], size[1]);
    return get_tap_count() + (std::max<std::uint64_t>(output_size[1], 1) - 1) * step_width * size[0];
  }
};

class XnnpackMemoryEstimator {
 public:
  explicit XnnpackMemoryEstimator(const Method& graph) : graph_(graph), runtime_graph_(build_runtime_graph(graph)) {}

  PayloadMemory estimate_total() const {
    PayloadMemory memory{.overhead_bytes = kRuntimeBytes};
    for (const RuntimeTensor& tensor : runtime_graph_.tensors) {
      if (!tensor.tensor) continue;
      memory.overhead_bytes += kTensorBytes;
      // The float32 copy of a bfloat16 constant stays allocated even if a node packs it.
      if (tensor.tensor->has_data() && tensor.tensor->dtype == DType::BFloat16)
        memory.overhead_bytes += 2 * tensor.tensor->get_size_bytes();
    }
    std::vector<std::uint64_t> scratch_bytes;
    scratch_bytes.reserve(runtime_graph_.nodes.size());
    for (const RuntimeNode& node : runtime_graph_.nodes) {
      const NodeMemory node_memory = estimate_node(node);
      scratch_bytes.push_back(node_memory.scratch_bytes);
      memory.packed_weight_bytes += node_memory.packed_bytes;
      memory.indirection_bytes += node_memory.indirection_bytes;
      // A concatenation is one copy operator per input.
      const std::uint64_t operator_count = node.kind == OperatorKind::Layout ? node.inputs.size() : 1;
      memory.overhead_bytes +=
          kNodeBytes + operator_count * kOperatorBytes + (is_contraction(node.kind) ? kContractionBytes : 0);
      const bool is_packed = has_constant_weights(node);
      if (is_packed) {
        const ValueId bias = node.inputs.size() > 2 ? get_constant(node.inputs[2]) : kNoValue;
        memory.packed_weights.push_back({get_constant(node.inputs[1]), bias, node_memory.packed_bytes});
      }
      for (const ValueId id : std::span(node.inputs).first(is_packed ? 1 : node.inputs.size())) {
        if (get_constant(id) != kNoValue) memory.unpacked_constants.push_back(get_constant(id));
      }
    }
    memory.workspace_bytes = plan_workspace(runtime_graph_, scratch_bytes);
    return memory;
  }

  std::vector<NodeMemory> estimate_by_instruction() const {
    std::vector<NodeMemory> memory(graph_.instructions.size());
    // An instruction becomes two nodes only if it is a binary operator and a clamp, and neither allocates.
    for (const RuntimeNode& node : runtime_graph_.nodes) memory[node.instruction_index] = estimate_node(node);
    return memory;
  }

 private:
  using enum xnn::XNodeUnion;
  // The sizes of XNNPACK's and ExecuTorch's structs, with the heap's headers and alignment padding.
  /// `xnn_runtime`, and `XNNExecutor` with its vectors.
  static constexpr std::uint64_t kRuntimeBytes = 800;
  /// `xnn_runtime_value`.
  static constexpr std::uint64_t kTensorBytes = 160;
  /// `xnn_operator_data`, and the timestamps of a build that can profile.
  static constexpr std::uint64_t kNodeBytes = 336;
  /// `xnn_operator` and `compute_parameters`.
  static constexpr std::uint64_t kOperatorBytes = 720;
  /// The kernel tables and contexts that a matrix multiplication or a convolution adds to its operator.
  static constexpr std::uint64_t kContractionBytes = 1500;

  const Tensor& get_tensor(ValueId id) const { return *runtime_graph_.tensors[id].tensor; }
  ValueId get_constant(ValueId id) const { return runtime_graph_.tensors[id].constant; }
  const KernelCall& get_call(const RuntimeNode& node) const {
    return *graph_.instructions[node.instruction_index].get_kernel_call();
  }
  /// Returns the size of the dimension that has `reverse_index` dimensions after it, or 1 if the rank is too small.
  std::uint64_t get_size_from_end(ValueId id, std::size_t reverse_index) const {
    const Shape& sizes = get_tensor(id).sizes;
    return reverse_index < sizes.size() ? sizes[sizes.size() - 1 - reverse_index] : 1;
  }
  /// Returns the [height, width] argument `parameter`, or ones if `node` has no such argument.
  std::array<std::uint64_t, 2> get_pair(const RuntimeNode& node, std::string_view parameter) const {
    const Shape pair = get_int_list_argument(graph_, get_call(node), parameter);
    if (pair.size() != 2) return {1, 1};
    return {std::max<std::uint64_t>(pair[0], 1), std::max<std::uint64_t>(pair[1], 1)};
  }

  PixelWindow get_window(const RuntimeNode& node) const {
    const auto get_image_size = [&](ValueId id) {
      return std::array{get_size_from_end(id, 2), get_size_from_end(id, 1)};
    };
    const auto size =
        node.kind == OperatorKind::Convolution ? get_image_size(node.inputs[1]) : get_pair(node, "kernel_size");
    return {size, node.type == XNNArgMaxPooling2d ? size : get_pair(node, "stride"), get_pair(node, "dilation"),
            get_image_size(node.outputs[0])};
  }

  GemmLayout get_gemm_layout(const RuntimeNode& node) const {
    const Tensor& input = get_tensor(node.inputs[0]);
    const bool is_dynamically_quantized =
        node.quantizes_input || (input.quantization && input.quantization->scheme == Quantization::Scheme::PerToken);
    return select_gemm_layout(input.dtype, is_dynamically_quantized, get_tensor(node.inputs[1]));
  }

  /// Whether `node` is a contraction whose weight and bias are constants, which it packs once, at load.
  bool has_constant_weights(const RuntimeNode& node) const {
    return is_contraction(node.kind) && std::ranges::none_of(std::span(node.inputs).subspan(1),
                                                             [&](ValueId id) { return get_constant(id) == kNoValue; });
  }

  NodeMemory estimate_node(const RuntimeNode& node) const {
    NodeMemory memory;
    if (node.kind == OperatorKind::Reduction || node.type == XNNGlobalAvgPooling2d) {
      // A result that is not float32 needs a separate 32-bit accumulator per element.
      const Tensor& output = get_tensor(node.outputs[0]);
      if (output.dtype != DType::Float32) memory.scratch_bytes = 4 * get_element_count(output.sizes);
    } else if (node.kind == OperatorKind::Pooling) {
      memory.indirection_bytes = get_pool_indirection_bytes(node);
    } else if (is_contraction(node.kind)) {
      memory =
          node.kind == OperatorKind::MatMul ? NodeMemory{get_packed_matrix_bytes(node)} : estimate_convolution(node);
      memory.packed_bytes = align_up(memory.packed_bytes, kAllocationAlignment);
      memory.scratch_bytes = get_input_scratch_bytes(node, memory.packed_bytes);
      // A weight or bias that is not a constant is packed into the workspace on each call.
      if (!has_constant_weights(node)) memory.scratch_bytes += std::exchange(memory.packed_bytes, 0);
    }
    const bool can_be_transient = node.kind == OperatorKind::Convolution || node.type == XNNStaticResizeBilinear2D;
    if (can_be_transient && (get_call(node).backend_flags & kTransientIndirectionFlag) != 0)
      memory.scratch_bytes += std::exchange(memory.indirection_bytes, 0);
    return memory;
  }

  std::uint64_t get_packed_matrix_bytes(const RuntimeNode& node) const {
    GemmLayout layout = get_gemm_layout(node);
    std::uint64_t matrix_count = 1;
    if (node.type == XNNBatchMatrixMultiply) {
      // Only fully connected nodes and convolutions have a second, narrower float32 kernel.
      if (layout.element_bits == 32) layout.output_tile *= 2;
      for (std::size_t index = 2; index < get_tensor(node.inputs[1]).sizes.size(); ++index)
        matrix_count *= get_size_from_end(node.inputs[1], index);
    }
    // The weight may be transposed, so the result tells which of its axes holds the output channels.
    const std::uint64_t output_count = std::max<std::uint64_t>(get_size_from_end(node.outputs[0], 0), 1);
    const std::uint64_t element_count = get_element_count(get_tensor(node.inputs[1]).sizes);
    const std::uint64_t input_count = element_count / std::max<std::uint64_t>(matrix_count, 1) / output_count;
    return matrix_count * layout.get_packed_bytes(output_count, /*tap_count=*/1, input_count);
  }

  /// Returns the scratch memory that holds a converted copy of the first input of the contraction `node`.
  std::uint64_t get_input_scratch_bytes(const RuntimeNode& node, std::uint64_t packed_bytes) const {
    // The L2 cache size of a typical core, and the scale and zero point of a quantized row.
    constexpr std::uint64_t kCacheBytes = 1 << 20, kRowParameterBytes = 8;
    const Tensor& input = get_tensor(node.inputs[0]);
    const std::uint64_t element_count = get_element_count(input.sizes);
    if (input.dtype == DType::BFloat16 && !node.quantizes_input)
      return sizeof(float) * (element_count + get_element_count(get_tensor(node.outputs[0]).sizes));
    if (!node.quantizes_input) return 0;
    // If the weights fit in the cache, each tile of rows is quantized just before its use. Otherwise all rows are
    // quantized before the multiplication starts.
    const std::uint64_t column_count = std::max<std::uint64_t>(get_size_from_end(node.inputs[0], 0), 1);
    const std::uint64_t row_tile = get_gemm_layout(node).row_tile;
    const std::uint64_t row_count = align_up(element_count / column_count, row_tile);
    return (packed_bytes <= kCacheBytes ? row_tile : row_count) * (column_count + kRowParameterBytes);
  }

  /// Returns the packed weights and the indirection buffer of the convolution `node`.
  NodeMemory estimate_convolution(const RuntimeNode& node) const {
    // The depthwise kernels process this many taps at once. A larger window uses the general kernels.
    constexpr std::array<std::uint64_t, 4> kDepthwiseTapCounts{3, 4, 9, 25};
    const PixelWindow window = get_window(node);
    const auto* groups = graph_.get_if<std::int64_t>(graph_.find_argument(get_call(node), "groups"));
    const std::uint64_t group_count = std::max<std::int64_t>(groups ? *groups : 1, 1);
    // The channel counts are per group. They come from the weight, because XNNPACK ignores the sizes that a payload
    // declares for an intermediate tensor, and the exporter declares some in the wrong dim order.
    const bool is_depthwise = node.type == XNNDepthwiseConv2d;
    const std::uint64_t input_count = is_depthwise ? 1 : get_size_from_end(node.inputs[1], 0);
    const std::uint64_t output_count = get_size_from_end(node.inputs[1], is_depthwise ? 0 : 3) / group_count;
    GemmLayout layout = get_gemm_layout(node);
    const auto depthwise_tap_count = std::ranges::lower_bound(kDepthwiseTapCounts, window.get_tap_count());
    if (node.type != XNNConvTranspose2d && input_count == 1 && output_count == 1 &&
        depthwise_tap_count != kDepthwiseTapCounts.end()) {
      layout.input_tile = 1;
      layout.output_tile = layout.element_bits == 32 ? 16 : 32;
      return {layout.get_packed_bytes(group_count, *depthwise_tap_count, /*input_count=*/1),
              kHostPointerBytes * window.output_size[0] * window.get_row_pointer_count()};
    }
    // A strided transposed convolution is one convolution per output phase, each with a part of the window.
    const bool has_phases = node.type == XNNConvTranspose2d && window.dilation[0] * window.dilation[1] == 1 &&
                            window.stride[0] <= window.size[0] && window.stride[1] <= window.size[1];
    const std::uint64_t phase_count = has_phases ? std::max<std::uint64_t>(window.stride[0] * window.stride[1], 1) : 1;
    layout.channel_extra_bytes *= phase_count;
    if (layout.element_bits == 32 && output_count >= 2 * layout.output_tile) layout.output_tile *= 2;
    const std::uint64_t pixel_count = align_up(window.get_output_pixel_count() / phase_count, layout.row_tile);
    return {group_count * layout.get_packed_bytes(output_count, window.get_tap_count(), input_count),
            kHostPointerBytes * window.get_tap_count() * pixel_count};
  }

  /// `node` is a pool or a resize.
  std::uint64_t get_pool_indirection_bytes(const RuntimeNode& node) const {
    const PixelWindow window = get_window(node);
    if (node.type == XNNStaticResizeBilinear2D) {
      // Each output pixel has four pointers and two interpolation weights.
      const std::uint64_t weight_bytes = get_tensor(node.outputs[0]).dtype == DType::Float32 ? 4 : 2;
      return window.get_output_pixel_count() * (4 * kHostPointerBytes + 2 * weight_bytes);
    }
    std::uint64_t row_count = window.output_size[0];
    if (const Shape padding = get_int_list_argument(graph_, get_call(node), "padding");
        node.type == XNNAvgPooling2d && padding.size() == 4) {
      // The output rows that read no padding share one row of pointers.
      const auto count_padded_rows = [&](std::int64_t rows) {
        return align_up(rows, window.stride[0]) / window.stride[0];
      };
      row_count = std::min(row_count, count_padded_rows(padding[0]) + count_padded_rows(padding[2]) + 1);
    }
    return kHostPointerBytes * row_count * window.get_row_pointer_count();
  }

  const Method& graph_;
  const RuntimeGraph runtime_graph_;
};

}  // namespace

PayloadMemory estimate_memory(const Method& graph) { return XnnpackMemoryEstimator(graph).estimate_total(); }

std::vector<NodeMemory> estimate_node_memory(const Method& graph) {
  return XnnpackMemoryEstimator(graph).estimate_by_instruction();
}

}  // namespace ptescope::backends::xnnpack
