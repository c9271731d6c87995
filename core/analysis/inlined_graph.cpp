#include "core/analysis/inlined_graph.h"

#include <algorithm>
#include <map>

#include "core/support/step_limit.h"

namespace ptescope::analysis {

/// Fills an `InlinedGraph`.
class GraphInliner {
 public:
  GraphInliner(const MethodAnalysis& analysis, InlinedGraph& graph) : analysis_(analysis), graph_(graph) {
    for (int state_index = 0; state_index < std::ssize(analysis.state); ++state_index)
      state_indices_by_delegate_[analysis.state[state_index].delegate].push_back(state_index);
  }

  void inline_method() {
    graph_.state_versions.resize(analysis_.state.size());
    const std::size_t instruction_count = analysis_.costs.size();
    graph_.operations.reserve(instruction_count);
    graph_.definitions.reserve(instruction_count + analysis_.dataflow.storages.size());
    graph_.uses_.reserve(3 * instruction_count);
    graph_.results_.reserve(instruction_count);
    end_offsets_.reserve(instruction_count);
    Scope scope{analysis_, {analysis_.dataflow.storages.size(), std::nullopt}};
    for (int input_index = 0; input_index < std::ssize(analysis_.method->inputs); ++input_index) {
      if (const auto storage = analysis_.dataflow.get_storage(analysis_.method->inputs[input_index]))
        graph_.definitions[get_definition(scope, *storage)].input_index = input_index;
    }
    load_state(scope, std::nullopt);
    inline_instructions(scope, std::nullopt);
    store_state(scope, std::nullopt);
    // The spans are set last, since the vectors that they point into have stopped growing only now.
    std::size_t first_use = 0, first_result = 0;
    for (std::size_t index = 0; index < end_offsets_.size(); ++index) {
      const auto [end_use, end_result] = end_offsets_[index];
      graph_.operations[index].uses = std::span(graph_.uses_).subspan(first_use, end_use - first_use);
      graph_.operations[index].results = std::span(graph_.results_).subspan(first_result, end_result - first_result);
      first_use = end_use;
      first_result = end_result;
    }
  }

 private:
  /// The outermost method, or one call of a payload.
  struct Scope {
    const MethodAnalysis& analysis;
    IdVector<StorageId, std::optional<DefinitionId>> current_definitions;
  };

  /// Returns the current definition of `id`. Creates one for its initial contents if it has none.
  DefinitionId get_definition(Scope& scope, StorageId id) {
    std::optional<DefinitionId>& definition = scope.current_definitions[id];
    if (!definition) {
      const Storage& storage = scope.analysis.dataflow.storages[id];
      definition =
          graph_.definitions.add({.tensor = scope.analysis.method->get_tensor(storage.get_defining_value()),
                                  .is_constant = storage.kind == StorageKind::Constant && !storage.is_written(),
                                  .is_in_payload = &scope.analysis != &analysis_});
    }
    return *definition;
  }

  /// Defines the state buffers of `delegate`, or of the method itself if `delegate` is nullopt, in `scope`.
  void load_state(Scope& scope, std::optional<DelegateId> delegate) {
    for (const int state_index : state_indices_by_delegate_[delegate]) {
      const StorageId storage = analysis_.state[state_index].storage;
      std::optional<InlinedGraph::StateVersions>& versions = graph_.state_versions[state_index];
      if (!versions) {
        const DefinitionId initial = get_definition(scope, storage);
        graph_.definitions[initial].state_index = state_index;
        versions = {initial, initial};
      }
      scope.current_definitions[storage] = versions->final;
    }
  }

  void store_state(Scope& scope, std::optional<DelegateId> delegate) {
    for (const int state_index : state_indices_by_delegate_[delegate]) {
      const StateBuffer& buffer = analysis_.state[state_index];
      // The new value of caller-owned state may be an output instead of the input itself.
      const auto output = !delegate && buffer.output_index
                              ? analysis_.dataflow.get_storage(analysis_.method->outputs[*buffer.output_index])
                              : std::nullopt;
      graph_.state_versions[state_index]->final = get_definition(scope, output.value_or(buffer.storage));
    }
  }

  /// `outer_index` is the index of the enclosing delegate call, or nullopt if `scope` is the outermost method.
  void inline_instructions(Scope& scope, std::optional<int> outer_index) {
    const MethodAnalysis& analysis = scope.analysis;
    for (int index = 0; index < std::ssize(analysis.method->instructions); ++index) {
      const DelegateCall* call = analysis.method->instructions[index].get_delegate_call();
      const MethodAnalysis* payload = call ? analysis.payloads[call->delegate].get() : nullptr;
      if (!payload ||
          !step_limit_.try_consume(std::ssize(payload->dataflow.storages) + std::ssize(payload->costs) + 1)) {
        add_operation(scope, index, outer_index.value_or(index));
        continue;
      }
      Scope payload_scope{*payload, {payload->dataflow.storages.size(), std::nullopt}};
      const Method& payload_method = *payload->method;
      const std::size_t input_count = analysis.dataflow.delegate_input_counts[index];
      for (std::size_t i = 0; i < std::min(input_count, payload_method.inputs.size()); ++i)
        forward_definition(scope, call->args[i], payload_scope, payload_method.inputs[i]);
      if (!outer_index) load_state(payload_scope, call->delegate);
      inline_instructions(payload_scope, outer_index.value_or(index));
      if (!outer_index) store_state(payload_scope, call->delegate);
      for (std::size_t i = 0; i < std::min(call->args.size() - input_count, payload_method.outputs.size()); ++i)
        forward_definition(payload_scope, payload_method.outputs[i], scope, call->args[input_count + i]);
    }
  }

  void forward_definition(Scope& source_scope, ValueId source, Scope& target_scope, ValueId target) {
    const auto source_storage = source_scope.analysis.dataflow.get_storage(source);
    if (!source_storage) return;
    for (const StorageId storage : target_scope.analysis.dataflow.get_storages(target))
      target_scope.current_definitions[storage] = get_definition(source_scope, *source_storage);
  }

  void add_operation(Scope& scope, int instruction_index, int outer_index) {
    const Method& method = *scope.analysis.method;
    const KernelCall* call = method.instructions[instruction_index].get_kernel_call();
    const int operation_index = std::ssize(graph_.operations);
    graph_.operations.push_back({&scope.analysis, instruction_index, outer_index, call,
                                 call ? &ops::get_def(method, *call) : &ops::get_def(Operator())});
    const std::span<const Access> accesses = scope.analysis.dataflow.get_accesses(instruction_index);
    for (const Access& access : accesses) {
      if (access.is_read()) {
        graph_.uses_.push_back(
            {get_definition(scope, access.storage), access.value, access.kind == AccessKind::ShapeOnly});
      }
    }
    for (const Access& access : accesses) {
      if (!access.is_write()) continue;
      graph_.results_.push_back(graph_.definitions.add({.tensor = method.get_tensor(access.value),
                                                        .producer_index = operation_index,
                                                        .is_in_payload = &scope.analysis != &analysis_}));
      scope.current_definitions[access.storage] = graph_.results_.back();
    }
    end_offsets_.emplace_back(graph_.uses_.size(), graph_.results_.size());
  }

  const MethodAnalysis& analysis_;
  InlinedGraph& graph_;
  std::map<std::optional<DelegateId>, std::vector<int>> state_indices_by_delegate_;
  /// Per operation: the offsets at which its uses and its results end.
  std::vector<std::pair<std::size_t, std::size_t>> end_offsets_;
  StepLimit step_limit_{2'000'000};
};

ValueId InlinedOperation::find_argument(std::string_view parameter) const {
  return call ? graph->method->find_argument(*call, parameter) : kNoValue;
}

std::optional<DefinitionId> InlinedOperation::find_definition(ValueId value) const {
  for (const DefinitionUse& use : uses) {
    if (use.value == value && value != kNoValue && !use.is_shape_only) return use.definition;
  }
  return std::nullopt;
}

InlinedGraph::InlinedGraph(const MethodAnalysis& analysis) { GraphInliner(analysis, *this).inline_method(); }

const InlinedOperation* InlinedGraph::find_producer(DefinitionId id) const {
  return definitions[id].producer_index ? &operations[*definitions[id].producer_index] : nullptr;
}

const InlinedOperation& InlinedGraph::get_operation(int outer_index) const {
  return *std::ranges::lower_bound(operations, outer_index, {}, &InlinedOperation::outer_index);
}

std::vector<bool> find_control_flow_instructions(const Method& method) {
  // The change of the nesting depth at each instruction. A jump encloses the instructions between it and its target.
  std::vector<int> depth_changes(method.instructions.size() + 1);
  for (int index = 0; index < std::ssize(method.instructions); ++index) {
    if (const auto* jump = std::get_if<JumpFalseCall>(&method.instructions[index].call)) {
      ++depth_changes[std::min(index, jump->target)];
      --depth_changes[std::max(index, jump->target)];
    }
  }
  std::vector<bool> is_in_control_flow(method.instructions.size());
  for (int index = 0, depth = 0; index < std::ssize(is_in_control_flow); ++index) {
    depth += depth_changes[index];
    is_in_control_flow[index] = depth > 0;
  }
  return is_in_control_flow;
}

ValueId find_activation_operand(const InlinedOperation& operation) {
  if (!is_contraction(operation.def->kind) || operation.call->args.empty()) return kNoValue;
  for (const std::string_view parameter : {"input", "mat1"}) {
    if (const ValueId value = operation.find_argument(parameter); value != kNoValue) return value;
  }
  return operation.call->args.front();
}

ValueId find_weight_operand(const InlinedOperation& operation) {
  if (!is_contraction(operation.def->kind) || operation.call->args.size() < 2) return kNoValue;
  for (const std::string_view parameter : {"weight", "mat2"}) {
    if (const ValueId value = operation.find_argument(parameter); value != kNoValue) return value;
  }
  return operation.call->args[1];
}

IdVector<DefinitionId, std::optional<DefinitionId>> find_source_constants(const InlinedGraph& graph) {
  IdVector<DefinitionId, std::optional<DefinitionId>> source_constants(graph.definitions.size());
  IdVector<DefinitionId, bool> is_invariant(graph.definitions.size());
  for (const DefinitionId id : graph.definitions.get_ids()) {
    if (!graph.definitions[id].is_constant || !graph.definitions[id].tensor) continue;
    source_constants[id] = id;
    is_invariant[id] = true;
  }
  const auto count_elements = [&](DefinitionId id) { return get_element_count(graph.definitions[id].tensor->sizes); };
  for (const InlinedOperation& operation : graph.operations) {
    bool has_invariant_results = !operation.def->name.empty() && operation.def->kind != OperatorKind::Random;
    std::optional<DefinitionId> largest_constant;
    for (const DefinitionUse& use : operation.uses) {
      has_invariant_results = has_invariant_results && is_invariant[use.definition];
      const std::optional<DefinitionId> constant = source_constants[use.definition];
      if (constant && (!largest_constant || count_elements(*constant) > count_elements(*largest_constant)))
        largest_constant = constant;
    }
    if (!has_invariant_results) continue;
    for (const DefinitionId result : operation.results) {
      source_constants[result] = largest_constant;
      is_invariant[result] = true;
    }
  }
  return source_constants;
}

std::optional<DefinitionId> find_quantized_source(const InlinedGraph& graph, DefinitionId id) {
  // A decomposed dequantization and the layout operators around it are a chain of at most this many operations.
  constexpr int kMaxChainLength = 8;
  // Arithmetic after a dequantize operator is not a part of the dequantization, whereas arithmetic after a cast is.
  bool has_arithmetic = false;
  for (int length = 0; length < kMaxChainLength; ++length) {
    const Tensor* tensor = graph.definitions[id].tensor;
    if (!tensor) return std::nullopt;
    if (tensor->quantization || (is_integer(tensor->dtype) && get_element_bytes(tensor->dtype) <= 2)) return id;
    const InlinedOperation* producer = graph.find_producer(id);
    if (!producer || producer->uses.empty()) return std::nullopt;
    const OperatorKind kind = producer->def->kind;
    if (kind == OperatorKind::Elementwise && producer->uses.size() > 1) {
      has_arithmetic = true;
    } else if (kind != OperatorKind::Layout && (kind != OperatorKind::Quantize || has_arithmetic)) {
      return std::nullopt;
    }
    id = producer->uses.front().definition;
  }
  return std::nullopt;
}

}  // namespace ptescope::analysis
