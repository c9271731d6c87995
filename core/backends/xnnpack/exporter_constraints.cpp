#include "core/backends/xnnpack/exporter_constraints.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/ranges.h>

#include "core/analysis/describe.h"
#include "core/check/exporter_constraints.h"

namespace ptescope::backends::xnnpack {
namespace exporter {
namespace {

using analysis::DefinitionId;
using Rejection = std::optional<check::PartitionerRejection>;

/// Reads the arguments of an undelegated call. A missing argument, or one of another kind, reads as absent.
class CallArguments {
 public:
  explicit CallArguments(const check::UndelegatedCall& call)
      : call(call), operation(call.operation), method(*call.operation.graph->method) {}

  /// Returns a tensor without axes if the argument is not a tensor.
  const Tensor& get_tensor(std::string_view parameter) const {
    static const Tensor kAbsentTensor;
    const Tensor* tensor = method.get_tensor(operation.find_argument(parameter));
    return tensor ? *tensor : kAbsentTensor;
  }
  /// Returns an Int, a Double, or a Bool as 0 or 1.
  std::optional<double> find_number(std::string_view parameter) const {
    const ValueId value = operation.find_argument(parameter);
    if (const auto* integer = method.get_if<std::int64_t>(value)) return static_cast<double>(*integer);
    if (const auto* flag = method.get_if<bool>(value)) return *flag ? 1 : 0;
    const auto* real = method.get_if<double>(value);
    return real ? std::optional(*real) : std::nullopt;
  }
  bool is_set(std::string_view parameter) const { return find_number(parameter).value_or(0) != 0; }
  Shape get_integers(std::string_view parameter) const {
    Shape integers;
    for (const ValueId item : method.get_list_items(operation.find_argument(parameter))) {
      if (const auto* integer = method.get_if<std::int64_t>(item)) integers.push_back(*integer);
    }
    return integers;
  }
  std::optional<DefinitionId> find_definition(std::string_view parameter) const {
    return operation.find_definition(operation.find_argument(parameter));
  }
  bool is_dynamic(std::string_view parameter) const { return get_tensor(parameter).dynamism != ShapeDynamism::Static; }
  /// Whether the method returns the result `parameter`, or a later instruction reads it.
  bool is_result_used(std::string_view parameter) const {
    const analysis::Dataflow& dataflow = operation.graph->dataflow;
    const auto id = dataflow.get_storage(operation.find_argument(parameter));
    return id && (dataflow.storages[*id].is_output ||
                  std::ranges::any_of(dataflow.storages[*id].accesses, &analysis::Access::is_read));
  }
  std::string format(std::string_view parameter) const {
    const ValueId value = operation.find_argument(parameter);
    return value == kNoValue ? "None" : describe_value(method, value);
  }

  const check::UndelegatedCall& call;
  const analysis::InlinedOperation& operation;
  const Method& method;
};

Rejection reject_dynamic_shape(const CallArguments& arguments, std::string_view parameter) {
  if (!arguments.is_dynamic(parameter)) return std::nullopt;
  return {{"dynamic shape",
           fmt::format("{} has the dynamic shape {}, and only a static one is accepted", parameter,
                       arguments.format(parameter)),
           "Export with static shapes.", /*is_inherent=*/true}};
}

Rejection check_static_input(const CallArguments& arguments) { return reject_dynamic_shape(arguments, "self"); }

Rejection check_alpha(const CallArguments& arguments) {
  if (arguments.find_number("alpha").value_or(1) == 1) return std::nullopt;
  return {{"alpha", fmt::format("alpha is {}, and only 1 is accepted", arguments.format("alpha")),
           "Drop alpha, and multiply the second operand by it instead."}};
}

Rejection check_average_pool(const CallArguments& arguments) {
  if (arguments.is_set("ceil_mode")) {
    return {{"ceil_mode", "ceil_mode is True",
             "Pass ceil_mode=False, which drops a partial window at the end of an axis, if there is one."}};
  }
  const Shape padding = arguments.get_integers("padding"), window = arguments.get_integers("kernel_size");
  if (arguments.is_set("count_include_pad") && std::ranges::count(padding, 0) < std::ssize(padding)) {
    return {{"count_include_pad", fmt::format("count_include_pad is True with padding {}", arguments.format("padding")),
             "Pass count_include_pad=False, which changes the averages at the border. To keep them, pad with F.pad "
             "and pool with padding=0."}};
  }
  const std::optional<double> divisor = arguments.find_number("divisor_override");
  if (!divisor || window.empty() ||
      *divisor == static_cast<double>(window.front()) * static_cast<double>(window.back()))
    return std::nullopt;
  return {{"divisor_override", fmt::format("divisor_override is {}, which is not the window's size", *divisor),
           "Drop divisor_override, and multiply the result by the window's size divided by it."}};
}

Rejection check_max_pool(const CallArguments& arguments) {
  if (arguments.is_result_used("indices"))
    return {{"return_indices", "its indices are used", "Pass return_indices=False if the indices are not needed."}};
  if (arguments.is_set("ceil_mode") && arguments.is_dynamic("out")) {
    return {
        {"ceil_mode", "ceil_mode is True with a dynamic shape", "Pass ceil_mode=False, or export with static shapes."}};
  }
  const Shape stride = arguments.get_integers("stride"), window = arguments.get_integers("kernel_size");
  if (stride.empty() || window.empty() || (stride.front() <= window.front() && stride.back() <= window.back()))
    return std::nullopt;
  return {{"stride",
           fmt::format("stride {} exceeds kernel_size {}", arguments.format("stride"), arguments.format("kernel_size")),
           "Use a kernel_size that is at least the stride, which changes the result."}};
}

Rejection check_softmax(const CallArguments& arguments) {
  const double dim = arguments.find_number("dim").value_or(-1);
  if (dim == -1 || dim + 1 == static_cast<double>(arguments.get_tensor("self").sizes.size())) return std::nullopt;
  return {{"dim", fmt::format("dim is {} for {}, and only the last axis is accepted", dim, arguments.format("self")),
           fmt::format("Write it as x.transpose({0}, -1).softmax(-1).transpose({0}, -1).", dim)}};
}

Rejection check_elu(const CallArguments& arguments) {
  if (arguments.find_number("scale").value_or(1) != 1 || arguments.find_number("input_scale").value_or(1) != 1) {
    return {{"scale",
             fmt::format("scale is {} and input_scale is {}, as for SELU, and only 1 is accepted",
                         arguments.format("scale"), arguments.format("input_scale")),
             "Write it as scale * F.elu(x * input_scale, alpha)."}};
  }
  if (arguments.find_number("alpha").value_or(1) > 0) return std::nullopt;
  return {{"alpha",
           fmt::format("alpha is {}, and only a positive one is accepted", arguments.format("alpha")),
           {},
           /*is_inherent=*/true}};
}

Rejection check_power(const CallArguments& arguments) {
  const auto* integer_exponent = arguments.method.get_if<std::int64_t>(arguments.operation.find_argument("exponent"));
  if (integer_exponent && *integer_exponent == 2) return std::nullopt;
  const double exponent = arguments.find_number("exponent").value_or(0);
  const std::string_view replacement = exponent == 2      ? "x ** 2"
                                       : exponent == 3    ? "x * x * x"
                                       : exponent == 0.5  ? "x.sqrt()"
                                       : exponent == -0.5 ? "x.rsqrt()"
                                                          : "";
  return {{replacement.empty() ? "exponent" : replacement,
           fmt::format("exponent is {}{}, and only the integer 2 is accepted", exponent, exponent == 2 ? ".0" : ""),
           replacement.empty() ? "" : fmt::format("Write it as {}.", replacement), replacement.empty()}};
}

Rejection check_mean(const CallArguments& arguments) {
  if (!arguments.find_number("dtype")) return std::nullopt;
  return {{"dtype argument", "it has a dtype argument", "Drop the dtype argument, and cast the input instead."}};
}

Rejection check_maximum_along_axis(const CallArguments& arguments) {
  if (arguments.is_result_used("max_values")) return {{"indices", "its indices are used", {}, /*is_inherent=*/true}};
  if (arguments.get_tensor("self").sizes.size() == 4) return std::nullopt;
  return {{"rank", fmt::format("its input is {}, and only rank 4 is accepted", arguments.format("self")),
           "Reshape the input to rank 4."}};
}

Rejection check_padding(const CallArguments& arguments) {
  if (std::ranges::none_of(arguments.get_integers("pad"), [](std::int64_t size) { return size < 0; }))
    return std::nullopt;
  return {{"negative padding", fmt::format("pad is {}, and a negative entry is not accepted", arguments.format("pad")),
           "Crop with a slice instead."}};
}

Rejection check_slice(const CallArguments& arguments) {
  if (arguments.find_number("step").value_or(1) != 1) {
    return {{"step", fmt::format("step is {}, and only 1 is accepted", arguments.format("step")),
             "Split the axis into [size / step, step] with a reshape, and slice the new axis.", /*is_inherent=*/true}};
  }
  const Rejection rejection = reject_dynamic_shape(arguments, "self");
  return rejection ? rejection : reject_dynamic_shape(arguments, "out");
}

Rejection check_unsqueeze(const CallArguments& arguments) {
  const double dim = arguments.find_number("dim").value_or(-1);
  if (dim == -1 || dim == static_cast<double>(arguments.get_tensor("self").sizes.size())) return std::nullopt;
  return {{"dim", fmt::format("dim is {}, and only a new last axis is accepted", dim),
           "Add the axis with a reshape instead.", /*is_inherent=*/true}};
}

Rejection check_concatenation(const CallArguments& arguments) {
  if (arguments.method.get_list_items(arguments.operation.find_argument("tensors")).size() >= 2) return std::nullopt;
  return {{"one tensor", "it has only one tensor", "Use that tensor directly."}};
}

Rejection check_clone(const CallArguments& arguments) {
  if (arguments.get_tensor("self").dim_order == arguments.get_tensor("out").dim_order) return std::nullopt;
  return {{"dim order", "it changes the dim order", {}, /*is_inherent=*/true}};
}

Rejection check_cast(const CallArguments& arguments) {
  const DType source = arguments.get_tensor("self").dtype, target = arguments.get_tensor("out").dtype;
  if (source == target) return std::nullopt;
  if (source == DType::Float32 || target == DType::Float32) return check_clone(arguments);
  return {{"cast",
           fmt::format("it casts {} to {}", get_dtype_name(source), get_dtype_name(target)),
           {},
           /*is_inherent=*/true}};
}

Rejection check_batch_norm(const CallArguments& arguments) {
  if (arguments.get_tensor("input").sizes.size() <= 4) return std::nullopt;
  return {{"rank", fmt::format("its input is {}, and at most rank 4 is accepted", arguments.format("input")),
           "Flatten the spatial axes around the normalization."}};
}

/// Returns the argument `scale_factors` of an upsampling operator, which is empty if the call has an output size.
std::vector<double> get_scale_factors(const CallArguments& arguments) {
  const auto* factors =
      arguments.method.get_if<std::vector<double>>(arguments.operation.find_argument("scale_factors"));
  return factors ? *factors : std::vector<double>();
}

Rejection check_bilinear_upsampling(const CallArguments& arguments) {
  if (const Rejection rejection = reject_dynamic_shape(arguments, "out")) return rejection;
  const Shape& sizes = arguments.get_tensor("input").sizes;
  const std::vector<double> factors = get_scale_factors(arguments);
  for (std::size_t axis = 0; axis < 2 && sizes.size() == 4 && factors.size() == 2; ++axis) {
    const double size = static_cast<double>(sizes[axis + 2]) * factors[axis];
    if (arguments.is_set("align_corners") || std::abs(size - std::floor(size + 1e-6)) <= 1e-6) continue;
    return {{"scale_factor", fmt::format("scale_factor {} gives the fractional size {:.6g}", factors[axis], size),
             "Pass size= instead of scale_factor=, which shifts the sampled positions slightly."}};
  }
  return std::nullopt;
}

Rejection check_nearest_upsampling(const CallArguments& arguments) {
  if (const Rejection rejection = reject_dynamic_shape(arguments, "out")) return rejection;
  const Shape &input = arguments.get_tensor("input").sizes, &output = arguments.get_tensor("out").sizes;
  const std::vector<double> factors = get_scale_factors(arguments);
  if (input.size() == 4 && output.size() == 4 && output[2] == 2 * input[2] && output[3] == 2 * input[3] &&
      std::ranges::count(factors, 2.0) == std::ssize(factors))
    return std::nullopt;
  return {{"scale_factor",
           fmt::format("it scales {} to {}, and only a factor of exactly 2 is accepted", arguments.format("input"),
                       arguments.format("out")),
           "Repeat scale_factor=2 for a power of two. Otherwise use mode='bilinear', which changes the result."}};
}

/// Returns the last operation on the path to `id` that is not a layout operator, or null if there is none. Follows at
/// most the few operators that the decomposition of a linear layer adds.
const analysis::InlinedOperation* find_arithmetic_producer(const analysis::InlinedGraph& graph, DefinitionId id) {
  const analysis::InlinedOperation* producer = graph.find_producer(id);
  for (int step = 0; step < 8 && producer && producer->def->kind == OperatorKind::Layout && !producer->uses.empty();
       ++step)
    producer = graph.find_producer(producer->uses.front().definition);
  return producer;
}

/// Checks a matmul or a convolution whose weight `weight` is a dequantized constant.
check::PartitionerRejection explain_quantized_contraction(const CallArguments& arguments, DefinitionId weight) {
  const analysis::InlinedGraph& graph = arguments.call.graph;
  const auto input = arguments.operation.find_definition(find_activation_operand(arguments.operation));
  if (!input || !find_quantized_source(graph, *input)) {
    return {"weight-only quantization", "its weight is quantized but its input is not",
            "Quantize the activations too, with get_symmetric_quantization_config or "
            "Int8DynamicActivationIntxWeightConfig."};
  }
  // Returns the definition of the scale of the dequantization that produces `id`, if that scale is a tensor.
  const auto find_scale = [&](DefinitionId id) -> std::optional<DefinitionId> {
    const analysis::InlinedOperation* producer = find_arithmetic_producer(graph, id);
    if (!producer || producer->uses.size() < 2) return std::nullopt;
    return producer->uses[1].definition;
  };
  const std::optional<DefinitionId> input_scale = find_scale(*input);
  const bool is_dynamic = input_scale && !arguments.call.source_constants[*input_scale];
  if (is_dynamic && !find_scale(weight)) {
    return {"per-tensor weight", "its input is quantized dynamically and its weight has one scale per tensor",
            "Pass is_per_channel=True to get_symmetric_quantization_config."};
  }
  return {
      "quantization pattern", "its quantization pattern was not matched, for a reason that the file does not show",
      "Set the level of the logger executorch.backends.xnnpack to DEBUG during the export, which prints the reason."};
}

/// Checks that `value`, the weight or the bias of a matmul or a convolution as `role` says, is a stored constant.
Rejection check_constant_operand(const CallArguments& arguments, std::string_view role, ValueId value) {
  const analysis::InlinedGraph& graph = arguments.call.graph;
  const std::optional<DefinitionId> id = arguments.operation.find_definition(value);
  if (!id) return std::nullopt;
  const std::string operand = analysis::describe_operand(*arguments.operation.graph, value);
  const std::optional<DefinitionId> constant = arguments.call.source_constants[*id];
  if (!constant) {
    const bool is_matmul = arguments.operation.def->kind == OperatorKind::MatMul;
    return {
        {"variable weight", fmt::format("its {} {} is not a constant", role, operand),
         is_matmul ? "Pass force_non_static_weights_for_f32_linear=True to XnnpackPartitioner, or use torch.bmm." : "",
         /*is_inherent=*/!is_matmul}};
  }
  if (find_quantized_source(graph, *id))
    return role == "weight" ? Rejection(explain_quantized_contraction(arguments, *id)) : std::nullopt;
  const analysis::InlinedOperation* producer = find_arithmetic_producer(graph, *id);
  if (!producer) return std::nullopt;
  const Tensor& source = *graph.definitions[*constant].tensor;
  return {
      {"computed weight",
       fmt::format("its {} is computed in every call, at #{}, from the constant {}", role, producer->outer_index,
                   source.name.empty() ? describe_tensor(source) : source.name),
       fmt::format("Store the computed {} {} as a parameter before export: for weight normalization, call "
                   "torch.nn.utils.parametrize.remove_parametrizations. ExecuTorch 1.7 folds it unless it is shared "
                   "or larger than its sources.",
                   role, operand)}};
}

Rejection check_weights(const CallArguments& arguments) {
  const Rejection rejection = check_constant_operand(arguments, "weight", find_weight_operand(arguments.operation));
  return rejection ? rejection : check_constant_operand(arguments, "bias", arguments.operation.find_argument("bias"));
}

Rejection check_addmm(const CallArguments& arguments) {
  if (arguments.find_number("alpha").value_or(1) != 1 || arguments.find_number("beta").value_or(1) != 1) {
    return {{"alpha",
             fmt::format("alpha is {} and beta is {}, and only 1 is accepted", arguments.format("alpha"),
                         arguments.format("beta")),
             "Write it as a matmul followed by multiplications and an addition."}};
  }
  const Shape &bias = arguments.get_tensor("self").sizes, &output = arguments.get_tensor("out").sizes;
  if (!output.empty() &&
      (std::cmp_not_equal(get_element_count(bias), output.back()) || (!bias.empty() && bias.back() != output.back()))) {
    return {{"bias shape", fmt::format("its bias {} is not one value per output channel", arguments.format("self")),
             "Write it as a matmul followed by an addition."}};
  }
  const Rejection rejection = check_weights(arguments);
  return rejection ? rejection : check_constant_operand(arguments, "bias", arguments.operation.find_argument("self"));
}

Rejection check_convolution(const CallArguments& arguments) {
  const Shape &input = arguments.get_tensor("input").sizes, &weight = arguments.get_tensor("weight").sizes;
  if (weight.size() == 5) {
    const Shape padding = arguments.get_integers("padding");
    if (input.size() != 5 || !std::equal(input.begin() + 1, input.end(), weight.begin() + 1) ||
        arguments.is_set("transposed") || std::ranges::count(padding, 0) < std::ssize(padding)) {
      return {{"3-D convolution",
               "a 3-D convolution is accepted only if one unpadded window covers its whole input",
               {},
               /*is_inherent=*/true}};
    }
  }
  return check_weights(arguments);
}

/// An operator for which the partitioner has a configuration, by the name of its out variant.
struct PartitionerConfig {
  std::string_view operator_name;
  Rejection (*check_arguments)(const CallArguments& arguments) = nullptr;
  bool accepts_bfloat16 = true;
};

// A `max_pool2d` that is not delegated is decomposed into `max_pool2d_with_indices`, and a `view_copy` becomes
// `et_view`.
// clang-format off
constexpr auto kPartitionerConfigs = std::to_array<PartitionerConfig>({
  {"aten::_native_batch_norm_legit_no_training.out", check_batch_norm, /*accepts_bfloat16=*/false},
  {"aten::_softmax.out", check_softmax}, {"aten::_to_copy.out", check_cast}, {"aten::abs.out"},
  {"aten::add.out", check_alpha}, {"aten::addmm.out", check_addmm},
  {"aten::avg_pool2d.out", check_average_pool, /*accepts_bfloat16=*/false}, {"aten::bmm.out"},
  {"aten::cat.out", check_concatenation}, {"aten::ceil.out"}, {"aten::clamp.out"}, {"aten::clone.out", check_clone},
  {"aten::constant_pad_nd.out", check_padding}, {"aten::convolution.out", check_convolution}, {"aten::cos.out"},
  {"aten::div.out"}, {"aten::elu.out", check_elu}, {"aten::exp.out"}, {"aten::floor.out"}, {"aten::gelu.out"},
  {"aten::hardtanh.out"}, {"aten::leaky_relu.out"}, {"aten::linear.out", check_weights}, {"aten::log.out"},
  {"aten::max.dim_max", check_maximum_along_axis, /*accepts_bfloat16=*/false},
  {"aten::max_pool2d_with_indices.out", check_max_pool, /*accepts_bfloat16=*/false}, {"aten::maximum.out"},
  {"aten::mean.out", check_mean}, {"aten::minimum.out"}, {"aten::mm.out", check_weights}, {"aten::mul.out"},
  {"aten::neg.out"}, {"aten::permute_copy.out"}, {"aten::pow.Tensor_Scalar_out", check_power}, {"aten::relu.out"},
  {"aten::rsqrt.out"}, {"aten::sigmoid.out"}, {"aten::sin.out"}, {"aten::slice_copy.Tensor_out", check_slice},
  {"aten::split_with_sizes_copy.out", check_static_input}, {"aten::sqrt.out"},
  {"aten::squeeze_copy.dims_out", check_static_input}, {"aten::sub.out", check_alpha}, {"aten::tanh.out"},
  {"aten::unsqueeze_copy.out", check_unsqueeze},
  {"aten::upsample_bilinear2d.vec_out", check_bilinear_upsampling, /*accepts_bfloat16=*/false},
  {"aten::upsample_nearest2d.vec_out", check_nearest_upsampling}, {"aten::view_copy.out"},
  {"dim_order_ops::_clone_dim_order.out", check_clone}, {"dim_order_ops::_to_dim_order_copy.out", check_cast},
  {"executorch_prim::et_view.default"},
});
// clang-format on

/// Operators without a configuration, each with an equivalent that the partitioner accepts.
constexpr auto kOperatorReplacements = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"aten::_adaptive_avg_pool2d.out", "Use avg_pool2d, with an input size that is a multiple of the output size."},
    {"aten::expand_copy.out",
     "If it comes from a matmul, pass transform_passes=get_transform_passes() from "
     "executorch.backends.xnnpack.utils.configs, which removes an expand that changes nothing."},
    {"aten::mul.Scalar_out", "Add ReplaceScalarWithTensorArgPass to transform_passes."},
    {"aten::native_layer_norm.out", "Write the normalization with mean, rsqrt and elementwise arithmetic."},
    {"aten::select_copy.int_out", "With static shapes, write it as x.narrow(dim, index, 1).squeeze(dim)."},
    {"aten::sum.IntList_out", "Write it as x.mean(dim) multiplied by the number of summed elements."},
});

/// Checks the constraints that all configurations share: on dtypes, ranks and arguments that are computed at run time.
Rejection check_common_constraints(const CallArguments& arguments, const PartitionerConfig& config) {
  constexpr std::size_t kMaxRank = 6;
  std::vector<const Tensor*> tensors;
  bool has_computed_scalar = false;
  for (const analysis::DefinitionUse& use : arguments.operation.uses) {
    const Tensor* tensor = arguments.method.get_tensor(use.value);
    has_computed_scalar |= !tensor;
    if (tensor) tensors.push_back(tensor);
  }
  const std::size_t input_count = tensors.size();
  // Any further result is an index tensor or a statistic, which the partitioner does not delegate.
  if (!arguments.operation.results.empty()) {
    if (const Tensor* result = arguments.call.graph.definitions[arguments.operation.results.front()].tensor)
      tensors.push_back(result);
  }
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const Tensor& tensor = *tensors[index];
    const std::string description = describe_tensor(tensor);
    if (tensor.dtype == DType::Float64) {
      return {{"float64", fmt::format("it has the operand {}", description),
               "Convert the model, its inputs and any NumPy constant to float32."}};
    }
    if (tensor.dtype == DType::BFloat16 && !config.accepts_bfloat16) {
      return {{"bfloat16 operator",
               fmt::format("it has the operand {}, and XNNPACK has no bfloat16 form of it", description),
               "Compute it in float32."}};
    }
    if (tensor.dtype != DType::Float32 && tensor.dtype != DType::Float16 && tensor.dtype != DType::BFloat16) {
      return {{"dtype",
               fmt::format("it has the operand {}, and only floating-point tensors are accepted", description),
               {},
               /*is_inherent=*/true}};
    }
    if (index < input_count && tensor.dtype != tensors.front()->dtype) {
      return {{"mixed dtypes", fmt::format("it mixes {} and {}", describe_tensor(*tensors.front()), description),
               "Cast the operands to one dtype."}};
    }
    if (tensor.sizes.size() > kMaxRank) {
      return {{"rank", fmt::format("it has the operand {}, and at most rank {} is accepted", description, kMaxRank),
               "Merge adjacent axes with a reshape."}};
    }
    if (tensor.get_size_bytes() == 0)
      return {{"empty tensor", fmt::format("it has the empty operand {}", description), {}, /*is_inherent=*/true}};
  }
  if (!has_computed_scalar) return std::nullopt;
  return {{"computed size", "one of its sizes is computed at run time",
           arguments.operation.find_argument("size") != kNoValue
               ? "Pass -1 for the dynamic axis of the reshape, and constants for the others."
               : "Export with static shapes.",
           /*is_inherent=*/true}};
}

check::PartitionerRejection explain_rejection(const check::UndelegatedCall& call) {
  const CallArguments arguments(call);
  const std::string name = arguments.method.operators[call.operation.call->op].get_full_name();
  const auto config = std::ranges::find(kPartitionerConfigs, name, &PartitionerConfig::operator_name);
  if (config == kPartitionerConfigs.end()) {
    const auto replacement =
        std::ranges::find(kOperatorReplacements, name, &decltype(kOperatorReplacements)::value_type::first);
    const bool has_replacement = replacement != kOperatorReplacements.end() && !call.operation.uses.empty() &&
                                 !check_common_constraints(arguments, {});
    return {"operator", fmt::format("the partitioner does not accept {}", name),
            std::string(has_replacement ? replacement->second : ""), /*is_inherent=*/true};
  }
  if (const Rejection rejection = check_common_constraints(arguments, *config)) return *rejection;
  if (const Rejection rejection = config->check_arguments ? config->check_arguments(arguments) : std::nullopt)
    return *rejection;
  if (call.is_in_control_flow) {
    return {"control flow",
            "it is in a branch or a loop, whose operators the partitioner does not visit",
            {},
            /*is_inherent=*/true};
  }
  const auto has_operand = [&](bool (*predicate)(const Tensor&)) {
    return std::ranges::any_of(call.operation.uses, [&](const analysis::DefinitionUse& use) {
      return predicate(*arguments.method.get_tensor(use.value));
    });
  };
  if (has_operand([](const Tensor& tensor) { return tensor.dtype == DType::BFloat16; }) ||
      arguments.get_tensor("out").dtype == DType::BFloat16)
    return {"bfloat16", "it has a bfloat16 operand", "Pass enable_bf16=True to XnnpackPartitioner."};
  // The file does not record whether a dynamic size depends on tensor data, which the partitioner rejects.
  const bool is_dynamic = has_operand([](const Tensor& tensor) { return tensor.dynamism != ShapeDynamism::Static; });
  return {"partitioner options",
          fmt::format("the default partitioner of ExecuTorch 1.7 accepts it{}",
                      is_dynamic ? ", unless one of its sizes depends on tensor data" : ""),
          "Export with ExecuTorch 1.7, to_edge_transform_and_lower and XnnpackPartitioner() without configs or "
          "config_precisions; in export_llm, set backend.xnnpack.extended_ops."};
}

}  // namespace
}  // namespace exporter

extern constexpr check::ExporterConstraints kExporterConstraints{exporter::explain_rejection};

}  // namespace ptescope::backends::xnnpack
