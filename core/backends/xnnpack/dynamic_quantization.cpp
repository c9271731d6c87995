#include "core/backends/xnnpack/dynamic_quantization.h"

#include <algorithm>
#include <set>

#include "core/backends/xnnpack/constants.h"
#include "core/ops/operator_def.h"

namespace ptescope::backends::xnnpack {
namespace {

class DynamicQuantizationMatcher {
 public:
  explicit DynamicQuantizationMatcher(const partition::PartitionContext& context)
      : context_(context), method_(context.method) {}

  /// Follows the operands of the instruction back to a call that chooses a scale, and returns its index, if any.
  std::optional<int> find_root(int instruction_index) const {
    std::optional<int> index = instruction_index;
    if (const ValueId activation = find_activation(instruction_index); activation != kNoValue) {
      index = find_writer(activation);
      while (index && get_def(*index).copy_kind == ops::CopyKind::Reshape) {
        const std::optional<int> previous_index = find_writer(get_argument(*index, "self"));
        index = previous_index < index ? previous_index : std::nullopt;
      }
    }
    if (index && is_conversion(*index)) index = find_writer(get_argument(*index, "scale", "scales"));
    return index && ops::is_stock_library(get_def(*index).library) && get_argument(*index, "scale_out") != kNoValue
               ? index
               : std::nullopt;
  }

  /// Returns the instructions of the dynamic quantization that starts at `root_index`, or an empty list.
  std::vector<int> match(int root_index) && {
    const ValueId source = get_argument(root_index, "input"), scale = get_argument(root_index, "scale_out"),
                  zero_point = get_argument(root_index, "zero_point_out");
    const Tensor* source_tensor = method_.get_tensor(source);
    const auto conversions = find_readers(scale);
    if (!source_tensor || source_tensor->dtype != DType::Float32 || source_tensor->sizes.empty() ||
        !has_int8_range(root_index) || !conversions || conversions != find_readers(zero_point) || !is_immutable(source))
      return {};
    token_length_ = context_.shapes.get_shape(source).back();
    indices_ = {root_index};
    for (const int index : *conversions) {
      if (!is_conversion(index) || get_argument(index, "scale", "scales") != scale ||
          get_argument(index, "zero_point", "zero_points") != zero_point || get_argument(index, "axis") != kNoValue)
        return {};
      indices_.push_back(index);
      const ValueId input = get_argument(index, "input"), out = get_argument(index, "out");
      if (get_def(index).has(ops::Trait::Quantizes)) {
        const auto readers = find_readers(out);
        if (input != source || method_.get_tensor(out)->dtype != DType::Int8 || !has_int8_range(index) || !readers ||
            !std::ranges::includes(*conversions, *readers))
          return {};
      } else {
        const auto quantize_index = find_writer(input);
        if (!quantize_index || !conversions->contains(*quantize_index) ||
            get_argument(*quantize_index, "out") != input || !match_consumers(out))
          return {};
      }
    }
    return consumer_count_ > 0 ? std::move(indices_) : std::vector<int>();
  }

 private:
  /// For an instruction that is not a kernel call, returns the definition of an unknown operator.
  const ops::OperatorDef& get_def(int instruction_index) const {
    const KernelCall* call = method_.instructions[instruction_index].get_kernel_call();
    return call ? ops::get_def(method_, *call) : ops::get_def(Operator{});
  }

  /// Returns the argument `parameter` of the instruction, or else `other_parameter`, or else kNoValue.
  ValueId get_argument(int instruction_index, std::string_view parameter, std::string_view other_parameter = {}) const {
    const KernelCall* call = method_.instructions[instruction_index].get_kernel_call();
    if (!call) return kNoValue;
    const ValueId value = method_.find_argument(*call, parameter);
    return value != kNoValue || other_parameter.empty() ? value : method_.find_argument(*call, other_parameter);
  }

  bool is_conversion(int instruction_index) const {
    const ops::OperatorDef& def = get_def(instruction_index);
    return ops::is_stock_library(def.library) && (def.has(ops::Trait::Quantizes) || def.has(ops::Trait::Dequantizes));
  }

  /// A call without the parameters `quant_min` and `quant_max` always uses the range of int8.
  bool has_int8_range(int instruction_index) const {
    const ValueId min = get_argument(instruction_index, "quant_min"),
                  max = get_argument(instruction_index, "quant_max");
    return min == kNoValue || (partition::get_scalar_literal(context_, min) == -128 &&
                               partition::get_scalar_literal(context_, max) == 127);
  }

  /// Returns whether `value` has the same elements at every read.
  bool is_immutable(ValueId value) const {
    const auto storage = context_.dataflow.get_storage(value);
    return storage && (!context_.dataflow.storages[*storage].is_written() || find_writer(value));
  }

  /// Returns the index of the only instruction that writes the storage of `value`, if it is an activation.
  std::optional<int> find_writer(ValueId value) const {
    const std::span<const analysis::StorageId> storages = context_.dataflow.get_storages(value);
    if (storages.size() != 1) return std::nullopt;
    const analysis::Storage& storage = context_.dataflow.storages[storages[0]];
    return storage.kind == analysis::StorageKind::Activation && storage.writers.size() == 1
               ? std::optional(storage.writers[0])
               : std::nullopt;
  }

  /// Returns the instructions that read the storage of `value`. Returns nullopt if the method returns that storage, or
  /// if it does not have exactly one writer.
  std::optional<std::set<int>> find_readers(ValueId value) const {
    if (!method_.get_tensor(value) || !find_writer(value)) return std::nullopt;
    const analysis::Storage& storage = context_.dataflow.storages[*context_.dataflow.get_storage(value)];
    if (storage.is_output) return std::nullopt;
    std::set<int> readers;
    for (const analysis::Access& access : storage.accesses) {
      if (access.is_read()) readers.insert(access.instruction_index);
    }
    return readers;
  }

  /// If the instruction is a linear layer, or an ungrouped 2D convolution, with a constant int8 weight and a constant
  /// bias or none, returns its input. Otherwise returns kNoValue.
  ValueId find_activation(int instruction_index) const {
    const ops::OperatorDef& def = get_def(instruction_index);
    const bool is_convolution = def.kind == OperatorKind::Convolution;
    if (!is_convolution && def.kind != OperatorKind::MatMul) return kNoValue;
    const bool has_weight = get_argument(instruction_index, "weight") != kNoValue;
    const Tensor* weight = context_.find_constant(get_argument(instruction_index, "weight", "mat2"));
    if (!weight || weight->sizes.size() != (is_convolution ? 4 : 2) ||
        !is_symmetric_int8_weight(*weight, /*output_axis=*/has_weight ? 0 : 1))
      return kNoValue;
    if (is_convolution && (partition::get_scalar_literal(context_, get_argument(instruction_index, "groups")) != 1 ||
                           partition::get_scalar_literal(context_, get_argument(instruction_index, "transposed")) != 0))
      return kNoValue;
    return has_weight ? get_argument(instruction_index, "input") : get_argument(instruction_index, "mat1", "self");
  }

  /// Appends to `indices_` the consumers of the dequantized `value`, following views and reshapes. Returns false if
  /// another instruction reads the elements, if the method returns them, or if a consumer's input has a last axis other
  /// than `token_length_`.
  bool match_consumers(ValueId value) {
    for (std::vector pending{value}; !pending.empty();) {
      const ValueId current = pending.back();
      pending.pop_back();
      if (!find_readers(current) || method_.get_tensor(current)->dtype != DType::Float32) return false;
      for (const analysis::Access& access :
           context_.dataflow.storages[*context_.dataflow.get_storage(current)].accesses) {
        const int index = access.instruction_index;
        if (access.kind != AccessKind::Read || get_def(index).kind == OperatorKind::View) continue;
        if (get_def(index).copy_kind == ops::CopyKind::Reshape && index > find_writer(current)) {
          pending.push_back(get_argument(index, "out"));
          continue;
        }
        const ops::SymbolicDims shape = context_.shapes.get_shape(access.value);
        if (find_activation(index) != access.value || shape.empty() || shape.back() != token_length_) return false;
        indices_.push_back(index);
        ++consumer_count_;
      }
    }
    return true;
  }

  const partition::PartitionContext& context_;
  const Method& method_;
  ops::SymbolicDim token_length_;  ///< The size of the last axis of the quantized tensor.
  std::vector<int> indices_;
  int consumer_count_ = 0;
};

}  // namespace

std::vector<int> find_dynamic_quantization(const partition::PartitionContext& context, int instruction_index) {
  DynamicQuantizationMatcher matcher(context);
  const std::optional<int> root_index = matcher.find_root(instruction_index);
  std::vector<int> indices = root_index ? std::move(matcher).match(*root_index) : std::vector<int>();
  return std::ranges::contains(indices, instruction_index) ? indices : std::vector<int>();
}

}  // namespace ptescope::backends::xnnpack
