#include "core/ops/cost_rules.h"

#include <algorithm>

namespace ptescope::ops {
namespace {

const Tensor* find_tensor(const CostContext& context, std::initializer_list<std::string_view> parameters) {
  return find_tensor_argument(context.method, context.call, parameters);
}

/// Whether the call has a boolean argument `parameter` that is true.
bool is_flag_set(const CostContext& context, std::string_view parameter) {
  const bool* flag = context.method.get_if<bool>(context.method.find_argument(context.call, parameter));
  return flag && *flag;
}

double count_elements(const Tensor* tensor) {
  return tensor ? static_cast<double>(get_element_count(tensor->sizes)) : 0;
}

/// Returns the size of axis `dim`, but at least 1 so that it is a valid divisor. Returns 1 if there is no such axis.
double get_dim_size(const Tensor* tensor, int dim) {
  const int rank = tensor ? std::ssize(tensor->sizes) : 0;
  if (dim < 0) dim += rank;
  return dim >= 0 && dim < rank ? std::max(1.0, static_cast<double>(tensor->sizes[dim])) : 1;
}

}  // namespace

const Tensor* find_tensor_argument(const Method& method, const KernelCall& call,
                                   std::initializer_list<std::string_view> parameters) {
  for (const std::string_view parameter : parameters) {
    if (const Tensor* tensor = method.get_tensor(method.find_argument(call, parameter))) return tensor;
  }
  return nullptr;
}

CostRule* get_default_cost_rule(OperatorKind kind) {
  switch (kind) {
    case OperatorKind::MatMul:
    case OperatorKind::Convolution:
    case OperatorKind::Attention:
      return nullptr;
    case OperatorKind::Reduction:
    case OperatorKind::Pooling:
      return [](const CostContext& context) {
        return std::max(context.read_element_count, context.written_element_count);
      };
    case OperatorKind::Norm:
    case OperatorKind::Softmax:
      // An estimate of 5 FLOPs per element.
      return [](const CostContext& context) { return 5 * context.written_element_count; };
    case OperatorKind::Elementwise:
    case OperatorKind::Quantize:
    case OperatorKind::Random:
    case OperatorKind::Other:
      return [](const CostContext& context) { return context.written_element_count; };
    case OperatorKind::Layout:
    case OperatorKind::Gather:
    case OperatorKind::Update:
    case OperatorKind::Create:
    case OperatorKind::Scalar:
    case OperatorKind::View:
      return [](const CostContext&) { return 0.0; };
  }
  std::unreachable();
}

double count_matmul_flops(const CostContext& context) {
  if (const Tensor* gradient = find_tensor(context, {"grad_output"}))
    return 2 * count_elements(gradient) * get_dim_size(find_tensor(context, {"input"}), -1);
  const Tensor* left = find_tensor(context, {"input", "mat1", "self"});
  if (!left && !context.call.args.empty()) left = context.method.get_tensor(context.call.args[0]);
  return 2 * context.written_element_count * get_dim_size(left, -1);
}

double count_convolution_flops(const CostContext& context) {
  // Every weight is used once per output position, or per input position when transposed.
  const OperatorDef& def = get_def(context.method, context.call);
  const bool is_transposed = def.has(Trait::TransposedConvolution) || is_flag_set(context, "transposed");
  const Tensor* image = is_transposed ? find_tensor(context, {"input"}) : find_tensor(context, {"out", "grad_output"});
  if (!image) return 2 * context.written_element_count;
  const bool is_channels_last = def.has(Trait::ChannelsLast) || is_flag_set(context, "channel_last");
  const double channel_count = get_dim_size(image, is_channels_last ? -1 : 1);
  return 2 * (count_elements(find_tensor(context, {"weight"})) * count_elements(image) / channel_count);
}

double count_attention_flops(const CostContext& context) {
  // Two matmuls of equal cost, queries by keys and attention weights by values, at 2 FLOPs per multiply-add.
  const bool is_heads_first =
      !get_def(context.method, context.call).has(Trait::SequenceBeforeHeads) || is_flag_set(context, "is_seq_at_dim_2");
  // The last factor is the number of keys.
  return 4 * count_elements(find_tensor(context, {"query"})) *
         get_dim_size(find_tensor(context, {"key_cache", "key"}), is_heads_first ? -2 : 1);
}

}  // namespace ptescope::ops
