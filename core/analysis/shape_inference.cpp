#include "core/analysis/shape_inference.h"

#include <algorithm>
#include <ranges>

#include "core/analysis/liveness.h"
#include "core/ops/shape_context.h"
#include "core/support/error.h"

namespace ptescope::analysis {
namespace {

/// Inference repeats until a pass adds no constraint, up to this many passes. A further pass is needed because new
/// equations change the definitions of symbols, and so their IDs. Two or three passes usually suffice.
constexpr int kMaxShapePassCount = 4;

/// Fills in a `SymbolicShapes`, one instruction at a time.
class ShapeInference final : public ops::ShapeContext {
 public:
  /// `scope_hash` is 0 for a method. For a payload, it identifies the delegate call.
  ShapeInference(ops::SymbolicShapes& output, std::span<const int> original_indices, Hash64 scope_hash)
      : ShapeContext(output), original_indices_(original_indices), scope_hash_(scope_hash) {}

  void infer_method(const ShapeOptions& options) {
    if (std::ranges::none_of(method.values.get_ids(), [&](ValueId value) { return is_dynamic(value); })) return;
    records_constraints_ = !has_jumps(method) && !symbols.is_concrete();
    define_input_shapes(options);
    for (int pass = 0; pass < kMaxShapePassCount; ++pass) {
      const std::size_t constraint_count = symbols.get_equation_count() + narrowed_range_count_;
      output_.clear_scalars();
      infer_instructions();
      is_first_pass_ = false;
      if (symbols.get_equation_count() + narrowed_range_count_ == constraint_count) break;
    }
  }

  void infer_payload(const ops::SymbolicShapes& caller, std::span<const ValueId> arguments) {
    ignores_declared_sizes_ = method.graph_traits.is_backend_graph;
    for (const auto [parameter, argument] : std::views::zip(method.inputs, arguments)) {
      const Tensor* declared_tensor = method.get_tensor(parameter);
      if (declared_tensor && caller.get_method().get_tensor(argument)) {
        ops::SymbolicDims shape = caller.get_argument_shape(argument, method);
        if (shape.size() == declared_tensor->sizes.size() || !shape.empty())
          output_.set_shape(parameter, std::move(shape));
      } else if (const ops::SymbolicDim* scalar = caller.find_scalar(argument)) {
        output_.set_scalar(parameter, *scalar);
      }
    }
    infer_instructions();
  }

  /// Whether an instruction that rejects its concrete shapes leaves its results unset, instead of causing an Error.
  bool skips_invalid_instructions = false;

 private:
  void define_input_shapes(const ShapeOptions& options) {
    for (std::size_t input_index = 0; input_index < method.inputs.size(); ++input_index) {
      const ValueId input = method.inputs[input_index];
      if (!method.get_tensor(input) || !is_dynamic(input) || shapes.has_inferred_shape(input)) continue;
      const auto replacement = options.input_bounds.find(input);
      const Shape& bounds =
          replacement == options.input_bounds.end() ? method.get_tensor(input)->sizes : replacement->second;
      const Hash64 input_hash = combine_hashes(ops::SymbolSource::Input, input_index);
      ops::SymbolicDims shape;
      for (const std::int64_t bound : bounds) {
        shape.push_back(symbols.define_input(combine_hashes(input_hash, shape.size()),
                                             {double(std::min(options.min_input_size, bound)), double(bound)}));
      }
      output_.set_shape(input, std::move(shape));
    }
  }

  void infer_instructions() {
    for (int index = 0; index < std::ssize(method.instructions); ++index) {
      const Instruction& instruction = method.instructions[index];
      begin_instruction(index,
                        combine_hashes(scope_hash_, original_indices_.empty() ? index : original_indices_[index]));
      try {
        infer_instruction(instruction);
      } catch (const Error& error) {
        if (!skips_invalid_instructions)
          throw_error("instruction {} ({}): {}", index, get_instruction_name(method, instruction), error.what());
        results.clear();
      }
      end_instruction();
    }
  }

  void infer_instruction(const Instruction& instruction) {
    if (call) {
      infer_kernel(method.operators[call->op]);
    } else if (const DelegateCall* delegate = instruction.get_delegate_call()) {
      infer_delegate(*delegate);
    } else if (const auto* move = std::get_if<MoveCall>(&instruction.call); move && method.get_tensor(move->to)) {
      // Each arm of a branch moves a different tensor into `move->to`, so it does not take this source's shape.
      results = {move->to};
    }
  }

  void infer_kernel(const Operator& op) {
    if (op.get_kind() == OperatorKind::Scalar) return apply_scalar_rule();
    bool has_dynamic_argument = false;
    const auto visit_argument = [&](ValueId argument) {
      for (const ValueId item : method.get_list_items(argument)) has_dynamic_argument |= is_dynamic(item);
    };
    std::ranges::for_each(call->args, visit_argument);
    visit_argument(call->result);
    if (!has_dynamic_argument) return;

    collect_operands();
    if (skips_invalid_instructions) define_initial_shapes_of_reused_results();
    apply_tensor_rule();
  }

  /// A result that the call also reads, and that no earlier instruction has resized, has its declared sizes.
  void define_initial_shapes_of_reused_results() {
    for (const ops::Operand& operand : operands) {
      if (operand.access_kind != AccessKind::Read || shapes.has_inferred_shape(operand.value) ||
          !std::ranges::contains(results, operand.value))
        continue;
      ops::SymbolicDims shape;
      for (const std::int64_t size : method.get_tensor(operand.value)->sizes) shape.push_back({size});
      output_.set_shape(operand.value, std::move(shape));
    }
  }

  void infer_delegate(const DelegateCall& delegate) {
    if (std::ranges::none_of(delegate.args, [&](ValueId value) { return is_dynamic(value); })) return;
    const Method* graph = method.delegates[delegate.delegate].graph.get();
    if (!graph || graph->inputs.size() + graph->outputs.size() != delegate.args.size()) {
      for (const ValueId argument : delegate.args) {
        if (method.get_tensor(argument) && !shapes.has_inferred_shape(argument)) results.push_back(argument);
      }
      return mark_may_reject();
    }
    const ops::SymbolicShapes payload_shapes = infer_payload_shapes(*graph, shapes, delegate.args, instruction_hash_);
    for (int index = 0; index < std::ssize(graph->instructions); ++index) {
      if (payload_shapes.may_reject_shapes(index)) mark_may_reject();
    }

    for (const auto [output, argument] :
         std::views::zip(graph->outputs, delegate.args | std::views::drop(graph->inputs.size()))) {
      const Tensor* declared_tensor = method.get_tensor(argument);
      if (!declared_tensor) {
        const ops::SymbolicDim* scalar = payload_shapes.find_scalar(output);
        if (scalar && is_concrete(*scalar)) output_.set_scalar(argument, *scalar);
        continue;
      }
      results.push_back(argument);
      const ops::SymbolicDims payload_output_shape =
          graph->get_tensor(output) ? payload_shapes.get_shape(output) : ops::SymbolicDims();
      if (!graph->get_tensor(output) || payload_output_shape.size() != declared_tensor->sizes.size()) continue;
      ops::SymbolicDims shape = payload_output_shape;
      // If the graph lists its output axes in memory order, permute them back to logical order.
      for (std::size_t axis = 0; graph->graph_traits.uses_memory_order && axis < shape.size(); ++axis)
        shape[declared_tensor->dim_order[axis]] = payload_output_shape[axis];
      set_result(std::move(shape), results.size() - 1);
    }
  }

  bool is_dynamic(ValueId value) const {
    const Tensor* tensor = method.get_tensor(value);
    if (!tensor) return shapes.is_computed(value);
    return tensor->dynamism != ShapeDynamism::Static || (ignores_declared_sizes_ && shapes.has_inferred_shape(value));
  }

  /// Returns a hash that is equal for tensors with the same contents, or nullopt if the contents are not identified.
  /// A decoder reads its position input again in each layer, and the hash gives all of those reads one symbol.
  std::optional<Hash64> find_content_hash(ValueId tensor) override {
    if (scope_hash_ != 0) return std::nullopt;
    if (!dataflow_) dataflow_ = analyze_aliases(method);
    const auto storages = dataflow_->get_storages(tensor);
    if (storages.size() != 1) return std::nullopt;
    const Storage& storage = dataflow_->storages[storages[0]];
    const Tensor* base = method.get_tensor(storage.get_defining_value());
    if (!base || base->dtype != method.get_tensor(tensor)->dtype ||
        storage.bytes != method.get_tensor(tensor)->get_size_bytes())
      return std::nullopt;
    if (storage.kind == StorageKind::Input && !storage.is_written())
      return combine_hashes(ops::SymbolSource::Input,
                            std::ranges::find(method.inputs, storage.get_defining_value()) - method.inputs.begin());

    // Otherwise the tensor has a hash only if it is the result of a `select` from an input.
    const bool is_computed_once = storage.kind == StorageKind::Activation && storage.writers.size() == 1;
    const KernelCall* writer_call =
        is_computed_once ? method.instructions[storage.writers[0]].get_kernel_call() : nullptr;
    if (!writer_call || ops::get_def(method, *writer_call).copy_kind != ops::CopyKind::Select) return std::nullopt;
    const ValueId source = method.find_argument(*writer_call, "self");
    if (!std::ranges::contains(method.inputs, source) || !method.get_tensor(source)) return std::nullopt;
    const auto source_hash = find_content_hash(source);
    // A default `SymbolicDim` is 1: selecting from a one-element tensor yields the same contents.
    if (ops::multiply_dims(shapes.get_shape(source)) == ops::SymbolicDim{}) return source_hash;
    // A rewrite may turn a `select` from a fixed-shape tensor into a view, which would get no hash. Such a `select`
    // gets no hash either, so that the original and the rewritten method have the same symbols.
    const auto dim = shapes.get_literal(method.find_argument(*writer_call, "dim"));
    const auto index = shapes.get_literal(method.find_argument(*writer_call, "index"));
    if (!source_hash || !dim || !index || shapes.has_fixed_shape(source)) return std::nullopt;
    return combine_hashes(*source_hash, *dim, *index);
  }

  std::span<const int> original_indices_;
  Hash64 scope_hash_;
  std::optional<Dataflow> dataflow_;  ///< Computed on first use.
};

}  // namespace

ops::SymbolicShapes infer_shapes(const Method& method, const ShapeOptions& options) {
  ops::SymbolicShapes shapes(method, std::make_shared<ops::SymbolTable>());
  shapes.set_original_ids(options.original_ids);
  ShapeInference(shapes, options.original_indices, /*scope_hash=*/0).infer_method(options);
  return shapes;
}

ops::SymbolicShapes infer_concrete_shapes(const Method& method, const std::map<ValueId, Shape>& input_shapes) {
  ops::SymbolicShapes shapes(method, std::make_shared<ops::SymbolTable>(/*is_concrete=*/true));
  // `min_input_size` is clamped to each bound, so INT64_MAX fixes every input size at its bound.
  ShapeInference(shapes, /*original_indices=*/{}, /*scope_hash=*/0)
      .infer_method({.min_input_size = INT64_MAX, .input_bounds = input_shapes});
  return shapes;
}

ops::SymbolicShapes infer_max_shapes(const Method& method) {
  ops::SymbolicShapes shapes(method, std::make_shared<ops::SymbolTable>(/*is_concrete=*/true));
  ShapeInference inference(shapes, /*original_indices=*/{}, /*scope_hash=*/0);
  inference.skips_invalid_instructions = true;
  inference.infer_method({.min_input_size = INT64_MAX});
  return shapes;
}

ops::SymbolicShapes infer_payload_shapes(const Method& graph, const ops::SymbolicShapes& caller,
                                         std::span<const ValueId> arguments, Hash64 call_hash) {
  ops::SymbolicShapes shapes(graph, caller.get_symbol_table());
  ShapeInference(shapes, /*original_indices=*/{}, call_hash).infer_payload(caller, arguments);
  return shapes;
}

}  // namespace ptescope::analysis
