#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>
#include <unordered_map>

#include <fmt/format.h>

#include "core/backends/xnnpack/batch_norm.h"
#include "core/backends/xnnpack/dynamic_quantization.h"
#include "core/backends/xnnpack/element_types.h"
#include "core/backends/xnnpack/limitations.h"
#include "core/backends/xnnpack/verify/evaluators.h"
#include "core/ops/axes.h"
#include "core/ops/copy_rules.h"
#include "core/ops/operator_def.h"

namespace ptescope::backends::xnnpack::verify {
namespace {

Term make_constant(Shape sizes, std::vector<float> elements) {
  return {.constant = partition::make_float_constant(std::move(sizes), std::move(elements))};
}

Term make_filled_constant(const Shape& sizes, double value) {
  return make_constant(sizes, std::vector(get_element_count(sizes), static_cast<float>(value)));
}

/// Evaluates the ATen instructions of a partition to terms.
class AtenEvaluator {
 public:
  AtenEvaluator(TermBuilder& terms, const partition::PartitionContext& context, const partition::Partition& partition,
                const std::vector<Term>& inputs)
      : terms_(terms),
        context_(context),
        method_(context.method),
        terms_by_value_(std::from_range, std::views::zip(partition.inputs, inputs)) {}

  /// Records the term of each result of the instruction. Throws PayloadMismatch if it has no XNNPACK equivalent.
  void evaluate(int instruction_index) {
    instruction_index_ = instruction_index;
    call_ = method_.instructions[instruction_index].get_kernel_call();
    if (!call_) return evaluate_delegate_call(*method_.instructions[instruction_index].get_delegate_call());
    const ops::OperatorDef& def = ops::get_def(method_, *call_);
    const std::vector<ValueId> results = context_.get_results(instruction_index);
    result_ = results.at(0);
    require(
        !may_have_empty_operand(context_, instruction_index) && !mishandles_empty_input(context_, instruction_index),
        "has an operand that may be empty");
    require(!partition::ignores_dim_order(method_, *call_), "ignores the dim order of an operand");
    require(!computes_with_int8(context_, instruction_index), "has an int8 operand");
    if (def.kind == OperatorKind::Quantize) return evaluate_conversion(def);
    if (def.copy_kind == ops::CopyKind::Split) return evaluate_split(results);
    const ops::CopyKind copy_kind = def.kind == OperatorKind::View ? ops::CopyKind::Reshape : def.copy_kind;
    define_value(result_, copy_kind == ops::CopyKind::None ? evaluate_by_name(def.name) : evaluate_copy(copy_kind));
  }

  /// Returns the term of `value`. For a view that no instruction creates, builds and caches a reshape of its base.
  Term get_value(ValueId value) {
    if (const Tensor* constant = context_.find_constant(value)) return {.constant = *constant};
    if (const auto term = terms_by_value_.find(value); term != terms_by_value_.end()) return term->second;
    require(method_.get_tensor(value) && terms_by_value_.contains(context_.get_view_base(value)),
            "reads a tensor that is not in the payload");
    return define_value(value, reshape_like(terms_by_value_.at(context_.get_view_base(value)), value));
  }

  /// Returns the term of `value` as a graph receives or returns it.
  Term get_stored_value(ValueId value) {
    return round_to_type(convert_to_memory_order(get_value(value), *method_.get_tensor(value)), value);
  }

 private:
  /// A convolution that a later batch norm may be folded into.
  struct Convolution {
    std::string_view operation;
    Term image;
    ConvolutionConstants constants;
    std::vector<double> parameters;  ///< Stride, padding, dilation, output padding and groups.
    bool is_one_dimensional;
  };

  /// Throws PayloadMismatch unless `condition` holds. `failure` completes a sentence about the current instruction.
  void require(bool condition, std::string_view failure) const {
    if (condition) return;
    throw PayloadMismatch{fmt::format("instruction {} ({}) {}", instruction_index_,
                                      get_instruction_name(method_, method_.instructions[instruction_index_]),
                                      failure)};
  }
  void require_supported(bool condition) const {
    require(condition, "has no equivalent in XNNPACK with these arguments");
  }

  Term round_to_type(const Term& term, ValueId value) {
    const auto type = find_element_type(context_, value);
    require(type.has_value(), "has an operand that is not float32, float16 or quantized int8");
    return terms_.round(term, *type);
  }
  /// Records `term`, rounded to the element type of `value`, as the term of `value`, and returns the rounded term.
  Term define_value(ValueId value, const Term& term) { return terms_by_value_[value] = round_to_type(term, value); }

  void evaluate_delegate_call(const DelegateCall& call) {
    const Method& callee = *method_.delegates[call.delegate].graph;
    require(has_matching_arguments(context_, call), "has an argument that its graph declares differently");
    std::vector<Term> inputs;
    for (const auto [parameter, argument] : std::views::zip(callee.inputs, call.args)) {
      if (callee.get_tensor(parameter)) inputs.push_back(get_stored_value(argument));
    }
    const std::vector<Term> outputs = terms_.apply_call(callee, inputs);
    for (const auto [argument, output] : std::views::zip(call.args | std::views::drop(callee.inputs.size()), outputs)) {
      // Logical axis `dim_order[i]` is axis `i` of the callee's output.
      const DimOrder& dim_order = method_.get_tensor(argument)->dim_order;
      Shape inverse_order(dim_order.size());
      for (std::size_t axis = 0; axis < dim_order.size(); ++axis) inverse_order[dim_order[axis]] = std::int64_t(axis);
      terms_by_value_[argument] = permute_term(output, inverse_order);
    }
  }

  /// The term of an int8 tensor is that of its real values. A dynamic quantization takes effect at its consumers.
  void evaluate_conversion(const ops::OperatorDef& def) {
    const std::vector<int> indices = find_dynamic_quantization(context_, instruction_index_);
    if (indices.empty()) {
      require_supported(is_static_conversion(context_, *call_));
      define_value(result_, get_operand("input"));
    } else if (def.has(ops::Trait::Dequantizes)) {
      define_value(result_,
                   get_value(method_.find_argument(*method_.instructions[indices.front()].get_kernel_call(), "input")));
    }
  }

  /// If the current call consumes a dynamic quantization, returns `input` rounded to int8 with one scale and zero point
  /// for the elements of the last `token_dim_count` axes. Otherwise returns `input`.
  Term quantize_dynamically(const Term& input, int token_dim_count = 1) {
    return find_dynamic_quantization(context_, instruction_index_).empty()
               ? input
               : terms_.round(input, make_dynamic_element_type(token_dim_count));
  }

  ValueId get_argument(std::string_view parameter) const { return method_.find_argument(*call_, parameter); }
  bool is_absent(std::string_view parameter) const {
    return get_argument(parameter) == kNoValue || method_.get_if<Null>(get_argument(parameter));
  }
  Term get_operand(std::string_view parameter) { return get_value(get_argument(parameter)); }
  ops::SymbolicDims get_shape(std::string_view parameter) const {
    require_supported(method_.get_tensor(get_argument(parameter)) != nullptr);
    return context_.shapes.get_shape(get_argument(parameter));
  }

  double get_scalar(std::string_view parameter, std::optional<double> fallback = std::nullopt) const {
    const auto scalar =
        is_absent(parameter) ? fallback : partition::get_scalar_literal(context_, get_argument(parameter));
    require_supported(scalar.has_value());
    return *scalar;
  }
  /// Returns the scalar argument `parameter` rounded to float32, the precision in which a payload stores it.
  double get_float(std::string_view parameter) const { return static_cast<float>(get_scalar(parameter)); }

  /// Returns the literal list `parameter`. A single item is repeated `length` times.
  Shape get_integers(std::string_view parameter, std::size_t length = 0) const {
    std::optional<Shape> integers = context_.shapes.get_literals(get_argument(parameter));
    require_supported(integers.has_value());
    if (integers->size() == 1 && length > 1) integers->resize(length, integers->front());
    return *integers;
  }

  int get_axis(std::string_view parameter, std::size_t rank) const {
    const auto axis = context_.shapes.get_axis(*call_, parameter, rank);
    require_supported(axis.has_value());
    return *axis;
  }

  /// Encodes each dynamic size as 0, which tells XNNPACK to take it from the operand.
  static Shape encode_sizes(const ops::SymbolicDims& shape) {
    return {std::from_range, shape | std::views::transform([](const ops::SymbolicDim& size) {
                               return size.is_fixed() ? size.factor : 0;
                             })};
  }

  Term reshape(const Term& source, const ops::SymbolicDims& shape) {
    const Shape sizes = shape.empty() ? Shape{1} : encode_sizes(shape);
    require_supported(std::ranges::count(sizes, 0) <= 1);
    return terms_.reshape(source, sizes);
  }
  Term reshape_like(const Term& source, ValueId value) {
    require_supported(method_.get_tensor(value)->is_contiguous());
    return reshape(source, context_.shapes.get_shape(value));
  }

  Term slice(const Term& source, const ops::SymbolicDims& shape, int axis, std::int64_t start, std::int64_t length) {
    require_supported(shape[axis].is_fixed() && start >= 0 && length > 0 && start + length <= shape[axis].factor);
    if (length == shape[axis].factor) return source;
    Shape offsets(shape.size()), sizes = encode_sizes(shape);
    offsets[axis] = start;
    sizes[axis] = length;
    return terms_.apply("xnnpack::slice", {source}, concatenate_parameters({offsets, sizes}));
  }

  Term evaluate_by_name(std::string_view full_name) {
    struct Rule {
      Term (AtenEvaluator::*evaluate)();
      std::string_view operation = {};  ///< The XNNPACK operator, if several ATen operators share `evaluate`.
    };
    static const std::unordered_map<std::string_view, Rule> kRules{
        {"aten::_native_batch_norm_legit_no_training.out", {&AtenEvaluator::evaluate_batch_norm}},
        {"aten::_softmax.out", {&AtenEvaluator::evaluate_softmax}},
        {"aten::abs.out", {&AtenEvaluator::evaluate_unary, "xnnpack::abs"}},
        {"aten::add.Scalar_out", {&AtenEvaluator::evaluate_binary, "xnnpack::add"}},
        {"aten::add.out", {&AtenEvaluator::evaluate_binary, "xnnpack::add"}},
        {"aten::addmm.out", {&AtenEvaluator::evaluate_addmm}},
        {"aten::avg_pool2d.out", {&AtenEvaluator::evaluate_average_pool}},
        {"aten::bmm.out", {&AtenEvaluator::evaluate_matmul}},
        {"aten::ceil.out", {&AtenEvaluator::evaluate_unary, "xnnpack::ceil"}},
        {"aten::clamp.out", {&AtenEvaluator::evaluate_clamp}},
        {"aten::constant_pad_nd.out", {&AtenEvaluator::evaluate_pad}},
        {"aten::convolution.out", {&AtenEvaluator::evaluate_convolution}},
        {"aten::cos.out", {&AtenEvaluator::evaluate_unary, "xnnpack::cos"}},
        {"aten::div.Scalar_out", {&AtenEvaluator::evaluate_binary, "xnnpack::div"}},
        {"aten::div.out", {&AtenEvaluator::evaluate_binary, "xnnpack::div"}},
        {"aten::elu.out", {&AtenEvaluator::evaluate_elu}},
        {"aten::exp.out", {&AtenEvaluator::evaluate_unary, "xnnpack::exp"}},
        {"aten::floor.out", {&AtenEvaluator::evaluate_unary, "xnnpack::floor"}},
        {"aten::gelu.out", {&AtenEvaluator::evaluate_gelu}},
        {"aten::hardtanh.out", {&AtenEvaluator::evaluate_hardtanh}},
        {"aten::leaky_relu.out", {&AtenEvaluator::evaluate_leaky_relu}},
        {"aten::linear.out", {&AtenEvaluator::evaluate_linear}},
        {"aten::log.out", {&AtenEvaluator::evaluate_unary, "xnnpack::log"}},
        {"aten::max_pool2d_with_indices.out", {&AtenEvaluator::evaluate_max_pool}},
        {"aten::maximum.out", {&AtenEvaluator::evaluate_binary, "xnnpack::maximum"}},
        {"aten::mean.out", {&AtenEvaluator::evaluate_mean}},
        {"aten::minimum.out", {&AtenEvaluator::evaluate_binary, "xnnpack::minimum"}},
        {"aten::mm.out", {&AtenEvaluator::evaluate_matmul}},
        {"aten::mul.Scalar_out", {&AtenEvaluator::evaluate_binary, "xnnpack::mul"}},
        {"aten::mul.out", {&AtenEvaluator::evaluate_binary, "xnnpack::mul"}},
        {"aten::native_layer_norm.out", {&AtenEvaluator::evaluate_layer_norm}},
        {"aten::neg.out", {&AtenEvaluator::evaluate_unary, "xnnpack::neg"}},
        {"aten::pow.Tensor_Scalar_out", {&AtenEvaluator::evaluate_pow}},
        {"aten::relu.out", {&AtenEvaluator::evaluate_relu}},
        {"aten::rsqrt.out", {&AtenEvaluator::evaluate_rsqrt}},
        {"aten::sigmoid.out", {&AtenEvaluator::evaluate_unary, "xnnpack::sigmoid"}},
        {"aten::sin.out", {&AtenEvaluator::evaluate_unary, "xnnpack::sin"}},
        {"aten::sqrt.out", {&AtenEvaluator::evaluate_unary, "xnnpack::sqrt"}},
        {"aten::sub.Scalar_out", {&AtenEvaluator::evaluate_binary, "xnnpack::sub"}},
        {"aten::sub.out", {&AtenEvaluator::evaluate_binary, "xnnpack::sub"}},
        {"aten::tanh.out", {&AtenEvaluator::evaluate_unary, "xnnpack::tanh"}},
        {"aten::upsample_bilinear2d.vec_out", {&AtenEvaluator::evaluate_resize}},
        {"aten::upsample_nearest2d.vec_out", {&AtenEvaluator::evaluate_nearest_upsampling}},
    };
    const auto rule = kRules.find(full_name);
    require_supported(rule != kRules.end());
    operation_ = rule->second.operation;
    return (this->*rule->second.evaluate)();
  }

  /// The term of a unary operator always has one parameter, which is 0 if the operator needs none.
  Term apply_unary(std::string_view operation, double parameter = 0) {
    return terms_.apply(operation, {get_operand("self")}, {parameter});
  }

  Term evaluate_unary() { return apply_unary(operation_); }

  Term evaluate_binary() {
    require_supported(get_scalar("alpha", /*fallback=*/1) == 1);
    const bool is_tensor = method_.get_tensor(get_argument("other")) != nullptr;
    return terms_.apply(operation_, {get_operand("self"), is_tensor ? get_operand("other")
                                                                    : make_filled_constant({1}, get_scalar("other"))});
  }

  Term evaluate_rsqrt() {
    return terms_.apply("xnnpack::div", {make_filled_constant({1}, 1), apply_unary("xnnpack::sqrt")});
  }

  Term evaluate_relu() { return terms_.clamp(get_operand("self"), 0, INFINITY); }

  Term evaluate_hardtanh() { return terms_.clamp(get_operand("self"), get_scalar("min_val"), get_scalar("max_val")); }

  Term evaluate_clamp() {
    return terms_.clamp(get_operand("self"), get_scalar("min", -INFINITY), get_scalar("max", INFINITY));
  }

  Term evaluate_leaky_relu() { return apply_unary("xnnpack::leaky_relu", get_float("negative_slope")); }

  Term evaluate_gelu() {
    const auto* approximation = method_.get_if<std::string>(get_argument("approximate"));
    return apply_unary(approximation && *approximation == "tanh" ? "xnnpack::approx_gelu" : "xnnpack::gelu");
  }

  Term evaluate_elu() {
    require_supported(get_scalar("scale") == 1 && get_scalar("input_scale") == 1);
    return apply_unary("xnnpack::elu", get_float("alpha"));
  }

  Term evaluate_pow() {
    require_supported(get_scalar("exponent") == 2);
    return apply_unary("xnnpack::square");
  }

  Term evaluate_copy(ops::CopyKind kind) {
    using enum ops::CopyKind;
    if (kind == Concat) {
      std::vector<Term> parts;
      for (const ValueId part : method_.get_list_items(get_argument("tensors"))) parts.push_back(get_value(part));
      return terms_.concatenate(parts, get_axis("dim", method_.get_tensor(result_)->sizes.size()));
    }
    const ops::SymbolicDims shape = get_shape("self");
    Term self = get_operand("self");
    if (kind == Identity) return self;
    if (kind == Reshape) {
      require_supported(method_.get_tensor(get_argument("self"))->is_contiguous());
      return reshape_like(self, result_);
    }
    if (const auto axes = ops::get_permutation(context_.shapes, *call_))
      return permute_term(self, {std::from_range, *axes});
    if (kind == Expand) return evaluate_expand(self, shape);
    require_supported(kind == Select || (kind == Slice && get_scalar("step") == 1));
    const int axis = get_axis("dim", shape.size());
    const std::int64_t size = shape[axis].factor;
    const auto get_index = [&](std::string_view parameter, std::int64_t fallback) {
      return is_absent(parameter) ? fallback : get_integers(parameter).at(0);
    };
    if (kind == Select) {
      const std::int64_t index = get_index("index", 0);
      return reshape_like(slice(self, shape, axis, index < 0 ? index + size : index, /*length=*/1), result_);
    }
    const auto [start, end] = ops::clamp_slice_range(get_index("start", 0), get_index("end", size), size);
    return slice(self, shape, axis, start, end - start);
  }

  Term evaluate_pad() {
    const std::size_t rank = get_shape("self").size();
    const Shape pad_widths = get_integers("pad");
    Shape before(rank), after(rank);
    // `pad_widths` has a (before, after) pair per axis, starting with the last axis.
    for (std::size_t index = 0; index < pad_widths.size(); ++index)
      (index % 2 == 0 ? before : after).at(rank - 1 - index / 2) = pad_widths[index];
    std::vector<double> parameters = concatenate_parameters({before, after});
    parameters.push_back(get_float("value"));
    return terms_.apply("xnnpack::pad", {get_operand("self")}, parameters);
  }

  /// Evaluates `expand_copy` as a multiplication by a tensor of ones, which broadcasts `source`.
  Term evaluate_expand(const Term& source, ops::SymbolicDims source_shape) {
    const ops::SymbolicDims shape = context_.shapes.get_shape(result_);
    if (shape == source_shape) return source;
    require_supported(source_shape.size() <= shape.size());
    // `SymbolicDim{}` is the size 1.
    source_shape.insert(source_shape.begin(), shape.size() - source_shape.size(), ops::SymbolicDim{});
    Shape repeat_counts;
    for (const auto [source_size, result_size] : std::views::zip(source_shape, shape)) {
      require_supported(source_size == result_size || (source_size == ops::SymbolicDim{} && result_size.is_fixed()));
      repeat_counts.push_back(source_size == result_size ? 1 : result_size.factor);
    }
    return terms_.apply("xnnpack::mul", {source, make_filled_constant(repeat_counts, 1)});
  }

  void evaluate_split(const std::vector<ValueId>& parts) {
    const ops::SymbolicDims shape = get_shape("self");
    const int axis = get_axis("dim", shape.size());
    std::int64_t start = 0;
    for (const ValueId part : parts) {
      require_supported(method_.get_tensor(part)->sizes.size() == shape.size());
      const ops::SymbolicDim length = context_.shapes.get_shape(part).at(axis);
      require_supported(length.is_fixed());
      define_value(part,
                   slice(get_operand("self"), shape, axis, std::exchange(start, start + length.factor), length.factor));
    }
  }

  Term evaluate_matmul() {
    return terms_.apply("matmul", {quantize_dynamically(get_operand("self")), get_operand("mat2")});
  }

  Term evaluate_addmm() {
    require_supported(get_scalar("alpha") == 1 && get_scalar("beta") == 1);
    const Term product = terms_.apply("matmul", {quantize_dynamically(get_operand("mat1")), get_operand("mat2")});
    return terms_.apply("xnnpack::add", {product, get_operand("self")});
  }

  Term evaluate_linear() {
    const Term product = terms_.apply(
        "matmul", {quantize_dynamically(get_operand("input")), permute_term(get_operand("weight"), {1, 0})});
    return is_absent("bias") ? product : terms_.apply("xnnpack::add", {product, get_operand("bias")});
  }

  Term evaluate_softmax() {
    require_supported(get_axis("dim", get_shape("self").size()) + 1 == get_shape("self").size());
    return apply_unary("xnnpack::softmax");
  }

  /// Returns the mean over the last axis, as a matmul with a column whose elements are 1 / (row length).
  Term compute_row_means(const Term& rows, const ops::SymbolicDims& shape) {
    require_supported(!shape.empty() && shape.back().is_fixed());
    const std::int64_t length = shape.back().factor;
    return terms_.apply("matmul", {rows, make_filled_constant({length, 1}, 1.F / static_cast<float>(length))});
  }

  Term evaluate_mean() {
    const ops::SymbolicDims shape = get_shape("self");
    std::set<int> axes;
    // -1 marks an invalid axis, which is rejected below.
    for (const std::int64_t dim : get_integers("dim")) axes.insert(ops::wrap_axis(dim, shape.size()).value_or(-1));
    const bool keeps_dims = get_scalar("keepdim") != 0;
    if (shape.size() == 4 && axes == std::set{2, 3}) {
      const Term pooled = terms_.apply("xnnpack::global_avg_pool2d", {get_operand("self")});
      return keeps_dims ? pooled : reshape_like(permute_term(pooled, kToChannelsLast), result_);
    }
    require_supported(!axes.empty() && !axes.contains(-1));
    if (shape.size() == 1 || axes != std::set{int(shape.size()) - 1}) {
      // The reduced axes become the columns of a matrix.
      Shape permutation;
      ops::SymbolicDims kept_shape, reduced_shape;
      for (int axis = 0; axis < std::ssize(shape); ++axis) {
        (axes.contains(axis) ? reduced_shape : kept_shape).push_back(shape[axis]);
        if (!axes.contains(axis)) permutation.push_back(axis);
      }
      permutation.append_range(axes);
      const ops::SymbolicDims matrix_shape{ops::multiply_dims(kept_shape), ops::multiply_dims(reduced_shape)};
      const Term matrix = reshape(permute_term(get_operand("self"), permutation), matrix_shape);
      return reshape_like(compute_row_means(matrix, matrix_shape), result_);
    }
    const Term mean = compute_row_means(get_operand("self"), shape);
    return keeps_dims ? mean : reshape_like(mean, result_);
  }

  /// Subtracts the first element of each row from that row before computing the mean, so that the rounding error is
  /// proportional to the differences between the row's elements and not to their magnitude.
  Term evaluate_layer_norm() {
    const ops::SymbolicDims shape = get_shape("input");
    require_supported(get_integers("normalized_shape").size() == 1 && !shape.empty());
    const Term input = get_operand("input");
    const Term shifted =
        terms_.apply("xnnpack::sub", {input, slice(input, shape, shape.size() - 1, /*start=*/0, /*length=*/1)});
    const Term centered = terms_.apply("xnnpack::sub", {shifted, compute_row_means(shifted, shape)});
    const Term variance = compute_row_means(terms_.apply("xnnpack::square", {centered}, /*parameters=*/{0}), shape);
    const Term standard_deviation = terms_.apply(
        "xnnpack::sqrt", {terms_.apply("xnnpack::add", {variance, make_filled_constant({1}, get_scalar("eps"))})},
        /*parameters=*/{0});
    Term result = terms_.apply("xnnpack::div", {centered, standard_deviation});
    if (!is_absent("weight")) result = terms_.apply("xnnpack::mul", {result, get_operand("weight")});
    return is_absent("bias") ? result : terms_.apply("xnnpack::add", {result, get_operand("bias")});
  }

  Term evaluate_batch_norm() {
    const Shape& sizes = method_.get_tensor(result_)->sizes;
    const auto parameters = get_batch_norm_parameters(context_, *call_, sizes.at(1));
    require_supported(parameters.has_value());
    Shape per_channel_shape(sizes.size() - 1, 1);
    per_channel_shape[0] = sizes[1];
    const auto producer = convolutions_.find(get_argument("input"));
    // Fold the batch norm into the convolution that produces its input. Folding loses no accuracy, because the
    // convolution's rounding error is already proportional to the magnitude of its result.
    if (producer != convolutions_.end()) {
      Convolution folded = producer->second;
      folded.constants = fold_batch_norm(folded.constants, *parameters);
      return apply_convolution(folded, result_);
    }
    const Term centered =
        terms_.apply("xnnpack::sub", {get_operand("input"), make_constant(per_channel_shape, parameters->means)});
    const Term scaled = terms_.apply("xnnpack::mul", {centered, make_constant(per_channel_shape, parameters->scales)});
    return terms_.apply("xnnpack::add", {scaled, make_constant(per_channel_shape, parameters->biases)});
  }

  Term apply_convolution(const Convolution& convolution, ValueId result) {
    std::vector<Term> operands{convolution.image, {.constant = convolution.constants.weight}};
    if (convolution.constants.bias) operands.push_back({.constant = convolution.constants.bias});
    Term image = terms_.apply(convolution.operation, operands, convolution.parameters);
    if (!convolution.is_one_dimensional) return image;
    const ops::SymbolicDims shape = context_.shapes.get_shape(result);
    return permute_term(reshape(permute_term(image, kToChannelsLast), {shape.at(0), shape.at(2), shape.at(1)}),
                        {0, 2, 1});
  }

  /// Evaluates a 1D convolution as a 2D convolution with height 1.
  Term evaluate_convolution() {
    const ops::SymbolicDims shape = get_shape("input");
    const Tensor* weight = context_.find_constant(get_argument("weight"));
    const Tensor* bias = context_.find_constant(get_argument("bias"));
    const bool is_transposed = get_scalar("transposed") != 0, is_one_dimensional = shape.size() == 3;
    require_supported(weight && (bias || is_absent("bias")) && (is_one_dimensional || shape.size() == 4) &&
                      (!is_transposed || get_scalar("groups") == 1));
    const auto get_height_and_width = [&](std::string_view parameter, std::int64_t default_height) {
      const Shape items = get_integers(parameter, shape.size() - 2);
      return is_one_dimensional ? Shape{default_height, items.at(0)} : items;
    };
    Term image = get_operand("input");
    Tensor filter = *weight;
    if (is_one_dimensional) {
      // ExecuTorch's convolution kernel accepts only this channel count, even if the input's channel axis is dynamic.
      const std::int64_t input_channel_count =
          is_transposed ? weight->sizes.at(0) : weight->sizes.at(1) * std::int64_t(get_scalar("groups"));
      // `{}` is a `SymbolicDim` of size 1: the height of the 2D image.
      image = permute_term(reshape(permute_term(image, {0, 2, 1}), {shape[0], {}, shape[2], {input_channel_count}}),
                           kToChannelsFirst);
      filter = permute_tensor(add_leading_axes(filter, 4), {1, 2, 0, 3});
    } else if (!image.constant) {
      image = permute_term(quantize_dynamically(permute_term(image, kToChannelsLast), /*token_dim_count=*/3),
                           kToChannelsFirst);
    }
    const Shape padding = get_height_and_width("padding", 0);
    const Convolution convolution{
        is_transposed ? "xnnpack::conv_transpose2d" : "xnnpack::conv2d",
        image,
        {permute_tensor(filter, is_transposed ? Shape{1, 2, 3, 0} : kToChannelsLast),
         bias ? std::optional(*bias) : std::nullopt},
        concatenate_parameters(
            {get_height_and_width("stride", 1), padding, padding, get_height_and_width("dilation", 1),
             is_transposed ? get_height_and_width("output_padding", 0) : Shape{0, 0}, get_integers("groups")}),
        is_one_dimensional};
    // `CallLowering` folds a batch norm that is the convolution's only user, so `evaluate_batch_norm` must do the same.
    if (context_.get_single_user(result_) && !weight->quantization) convolutions_.emplace(result_, convolution);
    return apply_convolution(convolution, result_);
  }

  Term evaluate_max_pool() { return evaluate_pool(/*is_max=*/true); }

  Term evaluate_average_pool() { return evaluate_pool(/*is_max=*/false); }

  Term evaluate_pool(bool is_max) {
    const ops::SymbolicDims shape = get_shape("self"), result_shape = context_.shapes.get_shape(result_);
    const Shape window_size = get_integers("kernel_size", 2), padding_before = get_integers("padding", 2);
    const Shape stride = get_integers("stride").empty() ? window_size : get_integers("stride", 2);
    const Shape dilation = is_max ? get_integers("dilation", 2) : Shape{1, 1};
    const bool is_padded = padding_before != Shape{0, 0};
    // XNNPACK's average pooling excludes the padding from the divisor, and its max pooling pads with edge elements.
    require_supported(
        shape.size() == 4 && (!is_padded || dilation == Shape{1, 1}) &&
        (is_max || ((!is_padded || get_scalar("count_include_pad") == 0) && is_absent("divisor_override"))));
    require(is_max || !may_have_partial_window(context_, *call_), "may have an input that is smaller than its window");
    Shape padding_after = padding_before;
    for (int axis = 0; get_scalar("ceil_mode") != 0 && axis < 2; ++axis) {
      require_supported(is_max && shape[axis + 2].is_fixed());
      const std::int64_t last_window_end =
          (result_shape[axis + 2].factor - 1) * stride.at(axis) + (window_size.at(axis) - 1) * dilation.at(axis) + 1;
      padding_after[axis] =
          std::max(padding_before[axis], last_window_end - padding_before[axis] - shape[axis + 2].factor);
      require_supported(padding_after[axis] == 0 || dilation == Shape{1, 1});
    }
    return terms_.apply(
        is_max ? "xnnpack::max_pool2d" : "xnnpack::avg_pool2d", {get_operand("self")},
        concatenate_parameters({window_size,
                                stride,
                                {padding_before.at(0), padding_after.at(1), padding_after.at(0), padding_before.at(1)},
                                dilation}));
  }

  /// XNNPACK derives the scale from the input and output sizes, whereas ATen uses `scale_factors` if they are given and
  /// `align_corners` is false. The call is supported only if both give the same scale.
  Term evaluate_resize() {
    const Shape input_sizes = encode_sizes(get_shape("input")),
                output_sizes = encode_sizes(context_.shapes.get_shape(result_));
    const bool aligns_corners = get_scalar("align_corners") != 0;
    const auto* scales = method_.get_if<std::vector<double>>(get_argument("scale_factors"));
    for (int axis = 2; axis < 4; ++axis) {
      require_supported(output_sizes.at(axis) > 0 &&
                        (!scales || aligns_corners ||
                         scales->at(axis - 2) * double(input_sizes.at(axis)) == double(output_sizes[axis])));
    }
    return terms_.apply("xnnpack::resize_bilinear2d", {get_operand("input")},
                        concatenate_parameters({{output_sizes[2], output_sizes[3], aligns_corners ? 1 : 0}}));
  }

  /// Repeats the channels of each pixel, and then each row, of the channels-last image.
  Term evaluate_nearest_upsampling() {
    const std::optional<Shape> factors = find_upsampling_factors(context_, *call_);
    require_supported(factors.has_value());
    const ops::SymbolicDims input_shape = get_shape("input"), shape = context_.shapes.get_shape(result_);
    const auto repeat_channels = [&](const Term& image, std::int64_t count) {
      return permute_term(terms_.concatenate(std::vector(count, image), /*axis=*/1), kToChannelsLast);
    };
    // `{}` is a `SymbolicDim` of size 1.
    const Term rows = reshape(repeat_channels(get_operand("input"), (*factors)[1]),
                              {shape[0], input_shape[2], {}, ops::multiply_dims({shape[3], shape[1]})});
    const Term image = reshape(repeat_channels(permute_term(rows, kToChannelsFirst), (*factors)[0]),
                               {shape[0], shape[2], shape[3], shape[1]});
    return permute_term(image, kToChannelsFirst);
  }

  TermBuilder& terms_;
  const partition::PartitionContext& context_;
  const Method& method_;
  std::map<ValueId, Term> terms_by_value_;
  std::map<ValueId, Convolution> convolutions_;  ///< Keyed by result value.
  const KernelCall* call_ = nullptr;
  std::string_view operation_;  ///< The `Rule::operation` of the current call.
  int instruction_index_ = 0;
  ValueId result_ = kNoValue;  ///< The first result of the current call.
};

}  // namespace

std::vector<Term> evaluate_partition(TermBuilder& terms, const partition::PartitionContext& context,
                                     const partition::Partition& partition, const std::vector<Term>& inputs) {
  AtenEvaluator evaluator(terms, context, partition, inputs);
  for (const int instruction_index : partition.instructions) evaluator.evaluate(instruction_index);
  return {std::from_range, partition.outputs | std::views::transform(
                                                   [&](ValueId output) { return evaluator.get_stored_value(output); })};
}

}  // namespace ptescope::backends::xnnpack::verify
