#include <algorithm>
#include <cmath>
#include <ranges>
#include <unordered_map>

#include "core/backends/xnnpack/verify/evaluators.h"
#include "core/ops/operator_def.h"

namespace ptescope::backends::xnnpack::verify {
namespace {

/// Evaluates the nodes of an XNNPACK graph to terms.
class XnnpackEvaluator {
 public:
  XnnpackEvaluator(TermBuilder& terms, const Method& graph, const std::vector<Term>& inputs)
      : terms_(terms), graph_(graph), terms_by_value_(std::from_range, std::views::zip(graph.inputs, inputs)) {}

  /// Records the term of the node's output. `is_channels_last` is the layout that `lower_partition` chose for the node.
  void evaluate(const KernelCall& call, bool is_channels_last) {
    call_ = &call;
    const Operator& op = graph_.operators[call.op];
    if (!op.spec) throw PayloadMismatch{"a node has an unknown type"};
    const Rule rule = get_rule(op);
    const bool has_axis_parameters =
        rule == &XnnpackEvaluator::evaluate_concatenation || rule == &XnnpackEvaluator::evaluate_pad;
    permutes_operands_ = is_channels_last && (op.get_kind() == OperatorKind::Elementwise || has_axis_parameters);
    const bool is_spatial = ops::get_def(op).has(ops::Trait::ChannelsLast);
    Term result = (this->*rule)();
    if (op.spec->find_parameter_index("min"))
      result = terms_.clamp(result, get_double("min", -INFINITY), get_double("max", INFINITY));
    // A spatial node, or one whose operands were permuted, was evaluated in channels-first order. Permute its result
    // back to channels-last, the order in which the XNNPACK graph stores it.
    terms_by_value_[graph_.find_argument(call, "out")] =
        permutes_operands_ || is_spatial ? permute_term(result, kToChannelsLast) : result;
  }

  void evaluate(const DelegateCall& call) {
    const Method& callee = *graph_.delegates[call.delegate].graph;
    std::vector<Term> inputs;
    for (const auto [parameter, argument] : std::views::zip(callee.inputs, call.args)) {
      if (callee.get_tensor(parameter)) inputs.push_back(get_value(argument));
    }
    terms_by_value_.insert_range(
        std::views::zip(call.args | std::views::drop(callee.inputs.size()), terms_.apply_call(callee, inputs)));
  }

  Term get_value(ValueId value) const {
    const Tensor* tensor = graph_.get_tensor(value);
    if (tensor && tensor->has_data()) return {.constant = *tensor};
    const auto term = terms_by_value_.find(value);
    if (term == terms_by_value_.end()) throw PayloadMismatch{"a node reads a tensor that no node has written"};
    return term->second;
  }

 private:
  /// Returns the term of the current call, without its fused clamp.
  using Rule = Term (XnnpackEvaluator::*)();

  static Rule get_rule(const Operator& op) {
    static const std::unordered_map<std::string_view, Rule> kRules{
        {"xnnpack::avg_pool2d", &XnnpackEvaluator::evaluate_pool},
        {"xnnpack::batch_matmul", &XnnpackEvaluator::evaluate_batch_matmul},
        {"xnnpack::cat", &XnnpackEvaluator::evaluate_concatenation},
        {"xnnpack::clamp", &XnnpackEvaluator::evaluate_clamp},
        {"xnnpack::conv2d", &XnnpackEvaluator::evaluate_convolution},
        {"xnnpack::conv_transpose2d", &XnnpackEvaluator::evaluate_convolution},
        {"xnnpack::convert", &XnnpackEvaluator::evaluate_conversion},
        {"xnnpack::elu", &XnnpackEvaluator::evaluate_elu},
        {"xnnpack::fully_connected", &XnnpackEvaluator::evaluate_fully_connected},
        {"xnnpack::global_avg_pool2d", &XnnpackEvaluator::evaluate_global_pool},
        {"xnnpack::max_pool2d", &XnnpackEvaluator::evaluate_pool},
        {"xnnpack::pad", &XnnpackEvaluator::evaluate_pad},
        {"xnnpack::reshape", &XnnpackEvaluator::evaluate_reshape},
        {"xnnpack::resize_bilinear2d", &XnnpackEvaluator::evaluate_resize},
        {"xnnpack::slice", &XnnpackEvaluator::evaluate_slice},
        {"xnnpack::softmax", &XnnpackEvaluator::evaluate_elementwise},
        {"xnnpack::transpose", &XnnpackEvaluator::evaluate_transpose},
    };
    if (const auto rule = kRules.find(op.spec->name); rule != kRules.end()) return rule->second;
    if (op.get_kind() != OperatorKind::Elementwise) throw PayloadMismatch{"unsupported node type " + op.name};
    return &XnnpackEvaluator::evaluate_elementwise;
  }

  /// Returns the term of `value`, permuted to channels-first if `permutes_operands_` is set. A non-constant operand of
  /// rank below 4 with one element broadcasts identically in both layouts, so it is not permuted.
  Term get_operand(ValueId value) const {
    Term term = get_value(value);
    const Shape& sizes = graph_.get_tensor(value)->sizes;
    if (!permutes_operands_ || (!term.constant && sizes.size() < 4 && get_element_count(sizes) == 1)) return term;
    if (!term.constant && sizes.size() != 4)
      throw PayloadMismatch{"a channels-last node has an operand whose rank is not 4"};
    return permute_term(term, kToChannelsFirst);
  }
  Term get_operand(std::string_view parameter) const { return get_operand(graph_.find_argument(*call_, parameter)); }
  Term get_channels_first_operand(std::string_view parameter) const {
    return permute_term(get_operand(parameter), kToChannelsFirst);
  }
  bool has_tensor(std::string_view parameter) const {
    return graph_.get_tensor(graph_.find_argument(*call_, parameter));
  }
  bool get_bool(std::string_view parameter) const {
    return *graph_.get_if<bool>(graph_.find_argument(*call_, parameter));
  }

  double get_double(std::string_view parameter, double fallback = 0) const {
    const double* double_value = graph_.get_if<double>(graph_.find_argument(*call_, parameter));
    return double_value ? *double_value : fallback;
  }

  Shape get_integers(std::string_view parameter) const {
    Shape integers;
    for (const ValueId item : graph_.get_list_items(graph_.find_argument(*call_, parameter)))
      integers.push_back(*graph_.get_if<std::int64_t>(item));
    return integers;
  }

  /// Returns the per-axis list `parameter`, reordered from NHWC to NCHW if `permutes_operands_` is set.
  Shape get_per_axis_integers(std::string_view parameter) const {
    const Shape items = get_integers(parameter);
    return permutes_operands_ ? Shape{items.at(0), items.at(3), items.at(1), items.at(2)} : items;
  }

  Term apply_operator(const std::vector<Term>& operands, const std::vector<double>& parameters = {}) {
    return terms_.apply(graph_.operators[call_->op].name, operands, parameters);
  }

  /// `evaluate` applies the arguments `min` and `max` afterwards.
  Term evaluate_clamp() { return get_operand("self"); }

  Term evaluate_conversion() { return terms_.round(get_operand("self"), *graph_.get_tensor(call_->args.back())); }

  Term evaluate_transpose() { return permute_term(get_operand("self"), get_integers("dims")); }

  Term evaluate_reshape() { return terms_.reshape(get_operand("self"), get_integers("size")); }

  Term evaluate_slice() {
    return apply_operator({get_operand("self")},
                          concatenate_parameters({get_integers("offsets"), get_integers("sizes")}));
  }

  Term evaluate_pad() {
    std::vector<double> parameters =
        concatenate_parameters({get_per_axis_integers("before"), get_per_axis_integers("after")});
    parameters.push_back(get_double("value"));
    return apply_operator({get_operand("self")}, parameters);
  }

  Term evaluate_concatenation() {
    std::vector<Term> parts;
    for (const ValueId part : graph_.get_list_items(graph_.find_argument(*call_, "tensors")))
      parts.push_back(get_operand(part));
    const std::int64_t axis = get_integers("dim").at(0);
    return terms_.concatenate(parts, permutes_operands_ ? kToChannelsLast.at(axis) : axis);
  }

  Term evaluate_fully_connected() {
    const Term weight = get_bool("transposed") ? get_operand("weight") : permute_term(get_operand("weight"), {1, 0});
    const Term product = terms_.apply("matmul", {get_operand("input"), weight});
    return has_tensor("bias") ? terms_.apply("xnnpack::add", {product, get_operand("bias")}) : product;
  }

  Term evaluate_batch_matmul() {
    if (get_bool("transposed")) throw PayloadMismatch{"a batch_matmul node has a transposed operand"};
    return terms_.apply("matmul", {get_operand("self"), get_operand("mat2")});
  }

  Term evaluate_convolution() {
    std::vector operands{get_channels_first_operand("input"), get_operand("weight")};
    if (has_tensor("bias")) operands.push_back(get_operand("bias"));
    return apply_operator(
        operands, concatenate_parameters({get_integers("stride"), get_integers("padding"), get_integers("dilation"),
                                          get_integers("output_padding"), get_integers("groups")}));
  }

  Term evaluate_pool() {
    return apply_operator({get_channels_first_operand("self")},
                          concatenate_parameters({get_integers("kernel_size"), get_integers("stride"),
                                                  get_integers("padding"), get_integers("dilation")}));
  }

  Term evaluate_global_pool() { return apply_operator({get_channels_first_operand("self")}); }

  Term evaluate_resize() {
    return apply_operator({get_channels_first_operand("self")},
                          concatenate_parameters({get_integers("output_size"), {get_bool("align_corners") ? 1 : 0}}));
  }

  Term evaluate_elu() { return apply_operator({get_operand("self")}, {get_double("alpha")}); }

  /// The term of a unary operator has one parameter, which is 0 unless the node has `negative_slope`.
  Term evaluate_elementwise() {
    if (has_tensor("other")) return apply_operator({get_operand("self"), get_operand("other")});
    return apply_operator({get_operand("self")}, {get_double("negative_slope")});
  }

  TermBuilder& terms_;
  const Method& graph_;
  std::map<ValueId, Term> terms_by_value_;
  const KernelCall* call_ = nullptr;
  bool permutes_operands_ = false;  ///< Whether operands are permuted from channels-last to channels-first.
};

}  // namespace

std::vector<Term> evaluate_xnnpack_graph(TermBuilder& terms, const Method& graph, const std::vector<Term>& inputs,
                                         const std::vector<bool>& is_channels_last) {
  if (graph.inputs.size() != inputs.size() || graph.instructions.size() != is_channels_last.size())
    throw PayloadMismatch{"the input count or node count differs from that of the partition"};
  XnnpackEvaluator evaluator(terms, graph, inputs);
  for (const auto [instruction, node_is_channels_last] : std::views::zip(graph.instructions, is_channels_last)) {
    if (const DelegateCall* call = instruction.get_delegate_call()) {
      evaluator.evaluate(*call);
    } else {
      evaluator.evaluate(*instruction.get_kernel_call(), node_is_channels_last);
    }
  }
  return {std::from_range,
          graph.outputs | std::views::transform([&](ValueId output) { return evaluator.get_value(output); })};
}

}  // namespace ptescope::backends::xnnpack::verify
