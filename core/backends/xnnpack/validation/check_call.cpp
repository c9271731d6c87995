#include <algorithm>

#include <fmt/ranges.h>

#include "core/backends/xnnpack/node_types.h"
#include "core/backends/xnnpack/validation/subgraph.h"
#include "core/ops/operator_def.h"

namespace ptescope::backends::xnnpack::validation {
namespace {

/// Returns the sizes of `tensor` from the outermost dimension in memory to the innermost, as the runtime passes them.
Dims get_memory_order_sizes(const Tensor& tensor) {
  Dims sizes;
  for (const std::uint8_t axis : tensor.dim_order) sizes.push_back(tensor.sizes[axis]);
  return sizes;
}

/// Returns the datatypes whose elements are stored like those of `dtype`.
DatatypeSet get_compatible_datatypes(DType dtype, bool is_output) {
  switch (dtype) {
    case DType::Float32:
      return kFp32;
    case DType::Float16:
      return kFp16;
    case DType::BFloat16:
      return kBf16;
    case DType::Int8:
    case DType::QInt8:
      return kQint8 | kQcint8;
    case DType::UInt8:
    case DType::QUInt8:
      return kQuint8;
    case DType::Int32:
    case DType::QInt32:
      return kInt32 | kQint32 | kQcint32;
    case DType::Int64:  // The runtime widens an int32 output.
      return is_output ? kInt32 : 0;
    default:
      return 0;
  }
}

/// Whether the node's result does not depend on the order of the dimensions, if all operands have the same order.
bool is_elementwise_node(const SubgraphNode& node) {
  const OperatorKind kind = ops::make_operator(get_node_type(node.get_type()).operator_name).get_kind();
  return kind == OperatorKind::Elementwise || kind == OperatorKind::Quantize ||
         node.get_type() == xnn::XNodeUnion::XNNCopy;
}

/// A violation, and what violates the condition.
struct LocatedViolation {
  std::string sentence_subject;
  Violation violation;
};

class CallChecker {
 public:
  CallChecker(Subgraph& subgraph, const Method& caller, const DelegateCall& call)
      : subgraph_(subgraph),
        caller_(caller),
        call_(call),
        arguments_(subgraph.values.size()),
        is_index_result_(subgraph.values.size()),
        is_transpose_operand_(subgraph.values.size()) {
    for (const SubgraphNode* node : subgraph.schedule) {
      if (node->outputs.size() == 2) is_index_result_[subgraph.get_index(node->outputs[1])] = true;
      if (node->get_type() != xnn::XNodeUnion::XNNStaticTranspose) continue;
      is_transpose_operand_[subgraph.get_index(node->inputs[0])] = true;
      is_transpose_operand_[subgraph.get_index(node->outputs[0])] = true;
    }
  }

  void run_checks() {
    if (!bind_arguments()) return;
    check_dynamic_quantization();
    if (const std::optional<LocatedViolation> failure = propagate_shapes(/*uses_example_shapes=*/false)) {
      report_shape_failure(*failure);
    } else {
      check_dim_orders();
    }
  }

 private:
  const Tensor* get_argument(const SubgraphValue& value) const { return arguments_[subgraph_.get_index(&value)]; }

  /// Sets `arguments_`. Returns false if an input or an output has no argument that the runtime accepts.
  bool bind_arguments() {
    bool is_complete = true;
    for (const SubgraphValue& value : subgraph_.values) {
      if (!value.is_input && !value.is_output) continue;
      try {
        bind_argument(value);
      } catch (const Violation& violation) {
        subgraph_.report(fmt::format("argument {}", value.external_id), violation);
      }
      is_complete &= get_argument(value) != nullptr;
    }
    return is_complete;
  }

  void bind_argument(const SubgraphValue& value) {
    if (value.external_id >= call_.args.size()) fail(Problem::Argument, FailsToRun, "is missing");
    const Tensor* tensor = caller_.get_tensor(call_.args[value.external_id]);
    if (!tensor) fail(Problem::Argument, FailsToRun, "is not a tensor");
    if (tensor->sizes.size() > kMaxRank)
      fail(Problem::Rank, FailsToRun, "has {} dimensions, but the limit is {}", tensor->sizes.size(), kMaxRank);
    const std::size_t index = subgraph_.get_index(&value);
    arguments_[index] = tensor;
    if (value.is_input && tensor->dynamism != ShapeDynamism::Static) {
      ++dynamic_input_count_;
      declares_upper_bounds_ &= value.dims == get_memory_order_sizes(*tensor);
    }
    // Argmax pooling writes int32 indices, whatever datatype they are declared with.
    const Datatype datatype = is_index_result_[index] ? Datatype::xnn_datatype_int32 : value.datatype;
    if (!(make_datatype_set(datatype) & get_compatible_datatypes(tensor->dtype, value.is_output))) {
      fail(Problem::Argument, WrongValues, "is {}, but the payload {} it as {}", describe_tensor(*tensor),
           value.is_output ? "writes" : "reads", get_datatype_name(datatype));
    }
    if (value.is_output && tensor->is_constant()) fail(Problem::Argument, WrongValues, "is a constant, but is written");
  }

  /// A convolution reads one scale per image of a dynamically quantized input. XNNPACK changes the input of a
  /// convolution that it lowers to a fully connected node to one scale per pixel, also for its other readers.
  void check_dynamic_quantization() {
    std::vector<const SubgraphNode*> pointwise_readers(subgraph_.values.size());
    for (const SubgraphNode& node : subgraph_.nodes) {
      if (is_lowered_to_fully_connected(node)) pointwise_readers[subgraph_.get_index(node.inputs[0])] = &node;
    }
    for (const SubgraphNode* node : subgraph_.schedule) {
      const SubgraphValue& input = *node->inputs[0];
      if (!input.has_datatype(kQdint8) || !has_filter(*node) ||
          node->get_type() == xnn::XNodeUnion::XNNFullyConnected || is_lowered_to_fully_connected(*node))
        continue;
      if (const SubgraphNode* pointwise_reader = pointwise_readers[subgraph_.get_index(&input)]) {
        subgraph_.report(describe_node(*node),
                         {Problem::DynamicQuantization, WrongValues,
                          fmt::format("needs one scale per image, but shares its dynamically quantized input with the "
                                      "1x1 convolution at node {}, for which XNNPACK computes one per pixel",
                                      pointwise_reader->index)});
      } else if (input.nonbatch_dim_count != 3) {
        subgraph_.report(describe_node(*node),
                         {Problem::Quantization, WrongValues,
                          fmt::format("needs one scale per image, but its input has num_nonbatch_dims {} and not 3",
                                      input.nonbatch_dim_count)});
      }
    }
  }

  /// Reshapes the nodes and resizes the outputs. Returns the violation that stops either step, or else the first
  /// `Problem::BiasShape`, which stops neither. A dynamic input has its upper bounds, or, if `uses_example_shapes`, the
  /// dims that the payload declares: those of the export's example inputs.
  std::optional<LocatedViolation> propagate_shapes(bool uses_example_shapes) const {
    std::vector<Dims> shapes;
    // Several dynamic inputs need not reach their upper bounds in the same call, so an output may have a lower one.
    bool checks_capacity = dynamic_input_count_ <= 1;
    std::optional<LocatedViolation> misread_bias;
    for (const SubgraphValue& value : subgraph_.values) {
      shapes.push_back(value.is_input ? get_memory_order_sizes(*get_argument(value)) : value.dims);
      if (!uses_example_shapes || !value.is_input || get_argument(value)->dynamism == ShapeDynamism::Static ||
          shapes.back().size() != value.dims.size())
        continue;
      checks_capacity &= std::ranges::equal(value.dims, shapes.back(), std::less_equal());
      shapes.back() = value.dims;
    }
    for (const SubgraphNode* node : subgraph_.schedule) {
      try {
        reshape_node(subgraph_, *node, shapes);
      } catch (const Violation& violation) {
        if (violation.problem != Problem::BiasShape) return LocatedViolation{describe_node(*node), violation};
        if (!misread_bias) misread_bias = {describe_node(*node), violation};
      }
    }
    for (const SubgraphValue& value : subgraph_.values) {
      if (!value.is_output) continue;
      const Tensor& tensor = *get_argument(value);
      const Dims &shape = shapes[subgraph_.get_index(&value)], sizes = get_memory_order_sizes(tensor);
      const bool is_resizable = tensor.dynamism != ShapeDynamism::Static && shape.size() == sizes.size();
      const bool is_within_bounds = !checks_capacity || std::ranges::equal(shape, sizes, std::less_equal());
      if (is_resizable ? is_within_bounds : shape == sizes) continue;
      // Resizing checks only the element count, so a result that exceeds one bound may reach the next instruction.
      const bool is_resized = is_resizable && count_elements(shape) <= count_elements(sizes);
      return LocatedViolation{fmt::format("argument {}", value.external_id),
                              {Problem::Shape, is_resized ? WrongValues : FailsToRun,
                               fmt::format("is {}, but the payload's result is {}{}", describe_tensor(tensor),
                                           format_dims(shape), tensor.is_contiguous() ? "" : " in memory order")}};
    }
    return misread_bias;
  }

  void report_shape_failure(const LocatedViolation& failure) {
    for (const SubgraphValue& value : subgraph_.values) {
      if (!ignores_dim_order(value) || failure.violation.effect != FailsToRun) continue;
      return report_dim_order(value, FailsToRun,
                              fmt::format("{} {}", failure.sentence_subject, failure.violation.predicate));
    }
    // Several dynamic sizes need not be valid together at their upper bounds, so a shape failure is only a warning if
    // the example sizes pass. It is also a warning if several dynamic inputs are all declared with their upper bounds,
    // since the example sizes are then unknown. `Problem::Channels` is never downgraded, because a dynamic size cannot
    // be the channel count of a constant filter.
    const bool lacks_example = dynamic_input_count_ > 1 && declares_upper_bounds_;
    const bool depends_on_input_shapes = failure.violation.problem == Problem::Shape &&
                                         (lacks_example || !propagate_shapes(/*uses_example_shapes=*/true));
    subgraph_.report(failure.sentence_subject, failure.violation);
    if (!depends_on_input_shapes) return;
    check::PayloadViolation& violation = subgraph_.violations.back();
    violation.subject = "dynamic shape";
    violation.description += " if the dynamic inputs have their upper bounds";
    violation.severity = check::Severity::Warning;
    violation.certainty = check::Certainty::Inferred;
    violation.assumes_joint_bounds = lacks_example;
  }

  /// Whether `value` has an argument whose dim order is not the default, and the exporter built the graph for the
  /// logical order of its dimensions, although the runtime passes them in memory order.
  bool ignores_dim_order(const SubgraphValue& value) const {
    const Tensor* tensor = get_argument(value);
    if (!tensor || std::ranges::is_sorted(tensor->dim_order)) return false;
    const Dims logical_sizes(tensor->sizes.begin(), tensor->sizes.end());
    const bool has_logical_sizes = value.dims == logical_sizes;
    if (has_logical_sizes != (value.dims == get_memory_order_sizes(*tensor))) return has_logical_sizes;
    // The declared dims match both orders or neither. The exporter supports channels-last, and since 1.7 inserts a
    // transpose for any other order, so the order is ignored if no transpose reads or writes `value`.
    return !tensor->is_contiguous() && tensor->dim_order != DimOrder{0, 2, 3, 1} &&
           !is_transpose_operand_[subgraph_.get_index(&value)];
  }

  void report_dim_order(const SubgraphValue& value, check::RuntimeEffect effect, std::string_view consequence) {
    const Tensor& tensor = *get_argument(value);
    subgraph_.report(
        fmt::format("argument {}", value.external_id),
        {Problem::DimOrder, effect,
         fmt::format("is {} with the dim order ({}), but the payload was built for a contiguous tensor, so {}",
                     describe_tensor(tensor), fmt::join(tensor.dim_order, ", "), consequence)});
  }

  /// Reports an argument whose dim order is ignored, unless only elementwise nodes connect it to other arguments with
  /// the same order.
  void check_dim_orders() {
    // Per value: the input whose ignored dim order it has, or null if its elements are in the expected order.
    std::vector<const SubgraphValue*> sources(subgraph_.values.size());
    const auto is_misread = [&](const SubgraphValue& value) {
      return ignores_dim_order(value) && !get_argument(value)->is_contiguous();
    };
    const auto have_same_order = [&](const SubgraphValue* a, const SubgraphValue* b) {
      return a && b ? get_argument(*a)->dim_order == get_argument(*b)->dim_order : a == b;
    };
    for (const SubgraphValue& value : subgraph_.values) {
      if (value.is_input && is_misread(value)) sources[subgraph_.get_index(&value)] = &value;
    }
    for (const SubgraphNode* node : subgraph_.schedule) {
      const SubgraphValue*& source = sources[subgraph_.get_index(node->outputs[0])];
      for (const SubgraphValue* input : node->inputs) source = source ? source : sources[subgraph_.get_index(input)];
      const auto is_compatible = [&](const SubgraphValue* input) {
        return count_elements(input->dims) == 1 || have_same_order(source, sources[subgraph_.get_index(input)]);
      };
      if (source && !(is_elementwise_node(*node) && std::ranges::all_of(node->inputs, is_compatible)))
        return report_dim_order(*source, WrongValues,
                                describe_node(*node) + " reads its dimensions in the wrong order");
    }
    for (const SubgraphValue& value : subgraph_.values) {
      const SubgraphValue* source = sources[subgraph_.get_index(&value)];
      if (!value.is_output || have_same_order(source, is_misread(value) ? &value : nullptr)) continue;
      return report_dim_order(source ? *source : value, WrongValues,
                              fmt::format("argument {} is written in the wrong order", value.external_id));
    }
  }

  Subgraph& subgraph_;
  const Method& caller_;
  const DelegateCall& call_;
  // These are indexed like `subgraph_.values`.
  std::vector<const Tensor*> arguments_;  ///< Null for a value that is not an input or an output.
  std::vector<bool> is_index_result_;
  std::vector<bool> is_transpose_operand_;

  int dynamic_input_count_ = 0;
  bool declares_upper_bounds_ = true;  ///< Whether each dynamic input is declared with its argument's upper bounds.
};

}  // namespace

void check_call(Subgraph& subgraph, const Method& caller, const DelegateCall& call) {
  CallChecker(subgraph, caller, call).run_checks();
}

}  // namespace ptescope::backends::xnnpack::validation
