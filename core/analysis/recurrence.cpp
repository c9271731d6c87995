#include "core/analysis/recurrence.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/analysis/inlined_graph.h"
#include "core/ops/naming_conventions.h"

namespace ptescope::analysis {
namespace {

/// What a definition is computed from. A result has the highest class of its operands, except that an embedding
/// lookup gives `Data`, and a comparison of a `Position` with 0 gives `PositionIsZero`.
enum class GateClass : char {
  Constant,
  Position,        ///< Depends on a scalar input, or an integer input of rank 0 or 1.
  PositionIsZero,  ///< Depends on an elementwise comparison of a `Position` value with 0.
  Control,         ///< Depends on any other integer or boolean input, such as a mask.
  Data,            ///< Depends on a floating-point input, on state, or on an embedding lookup.
};

/// Whether the operand `other` of `operation` is the literal 0 or a constant whose only element is 0.
bool compares_with_zero(const InlinedGraph& graph, const InlinedOperation& operation) {
  const ValueId other = operation.find_argument("other");
  if (const auto definition = operation.find_definition(other)) {
    const Tensor* tensor = graph.definitions[*definition].tensor;
    return graph.definitions[*definition].is_constant && tensor && !tensor->encoding &&
           tensor->data.size() == get_element_bytes(tensor->dtype) &&
           read_element(tensor->dtype, tensor->data.data()) == 0;
  }
  const auto* literal = operation.graph->method->get_if<std::int64_t>(other);
  return literal && *literal == 0;
}

IdVector<DefinitionId, GateClass> classify_gates(const InlinedGraph& graph) {
  IdVector<DefinitionId, GateClass> classes(graph.definitions.size(), GateClass::Constant);
  for (const DefinitionId id : graph.definitions.get_ids()) {
    const Definition& definition = graph.definitions[id];
    const Tensor* tensor = definition.tensor;
    if (definition.input_index) {
      const bool is_position = !tensor || (is_integer(tensor->dtype) && tensor->sizes.size() <= 1);
      classes[id] = is_position                        ? GateClass::Position
                    : is_floating_point(tensor->dtype) ? GateClass::Data
                                                       : GateClass::Control;
    } else if (definition.state_index) {
      classes[id] = GateClass::Data;
    }
  }
  for (const InlinedOperation& operation : graph.operations) {
    const bool is_embedding = operation.call && ops::guess_trait(operation.graph->method->operators[operation.call->op],
                                                                 ops::Trait::EmbeddingLookup);
    GateClass result_class = is_embedding ? GateClass::Data : GateClass::Constant;
    for (const DefinitionUse& use : operation.uses) {
      if (!use.is_shape_only) result_class = std::max(result_class, classes[use.definition]);
    }
    for (const DefinitionId result : operation.results) {
      const Tensor* tensor = graph.definitions[result].tensor;
      const bool is_zero_test = result_class == GateClass::Position && tensor && tensor->dtype == DType::Bool &&
                                operation.def->kind == OperatorKind::Elementwise &&
                                compares_with_zero(graph, operation);
      classes[result] = is_zero_test ? GateClass::PositionIsZero : result_class;
    }
  }
  return classes;
}

/// If `operation` is an update that replaces as many elements as its target has, returns that target, whose old
/// contents then do not reach the result. Otherwise returns kNoValue. `is_gated` is whether an input selects the
/// elements, in which case dynamic sizes at their upper bounds do not show that all of them are replaced.
ValueId find_overwritten_operand(const InlinedOperation& operation, bool is_gated) {
  if (operation.def->kind != OperatorKind::Update) return kNoValue;
  const auto* accumulates = operation.graph->method->get_if<bool>(operation.find_argument("accumulate"));
  const ValueId target = operation.find_argument("self");
  // An update with an `index` tensor, such as a scatter, may add to its target or repeat an index.
  if ((accumulates && *accumulates) || operation.get_tensor(operation.find_argument("index"))) return kNoValue;
  const ValueId source = operation.find_argument(accumulates ? "values" : "src");
  const Tensor* rows = source == target ? nullptr : operation.get_tensor(source);
  const Tensor* tensor = operation.get_tensor(target);
  const bool is_overwritten = tensor && rows && get_element_count(rows->sizes) == get_element_count(tensor->sizes) &&
                              (!is_gated || rows->dynamism == ShapeDynamism::Static);
  return is_overwritten ? target : kNoValue;
}

/// Returns the indices of the operations that `id` depends on, down to `min_operation_index`, in ascending order.
std::set<int> collect_backward_slice(const InlinedGraph& graph, DefinitionId id, int min_operation_index) {
  constexpr std::size_t kMaxBackwardSliceLength = 1024;
  std::set<int> backward_slice;
  std::vector<int> queue;
  const auto add_producer = [&](DefinitionId definition) {
    const std::optional<int> index = graph.definitions[definition].producer_index;
    if (index && *index >= min_operation_index && backward_slice.insert(*index).second) queue.push_back(*index);
  };
  add_producer(id);
  for (std::size_t queue_index = 0; queue_index < std::min(queue.size(), kMaxBackwardSliceLength); ++queue_index) {
    for (const DefinitionUse& use : graph.operations[queue[queue_index]].uses) {
      if (!use.is_shape_only) add_producer(use.definition);
    }
  }
  return backward_slice;
}

/// `first_reader_index` is the index of the first operation that reads the elements of `versions.initial`.
Recurrence classify_recurrence(const InlinedGraph& graph, InlinedGraph::StateVersions versions, int first_reader_index,
                               const IdVector<DefinitionId, GateClass>& gate_classes) {
  std::map<DefinitionId, Recurrence> recurrences{{versions.initial, Recurrence::Accumulated}};
  for (const int index : collect_backward_slice(graph, versions.final, first_reader_index)) {
    const InlinedOperation& operation = graph.operations[index];
    // The strongest dependence that the control operands of the operation let through.
    Recurrence limit = Recurrence::Accumulated;
    for (const DefinitionUse& use : operation.uses) {
      const GateClass gate_class = gate_classes[use.definition];
      if (use.is_shape_only || gate_class == GateClass::Constant || gate_class == GateClass::Data) continue;
      const bool is_reset = gate_class == GateClass::PositionIsZero && operation.def->kind == OperatorKind::Elementwise;
      limit = std::min(limit, is_reset ? Recurrence::ResetAtPositionZero : Recurrence::InputGated);
    }
    const ValueId overwritten_operand = find_overwritten_operand(operation, limit != Recurrence::Accumulated);
    Recurrence result = Recurrence::None;
    for (const DefinitionUse& use : operation.uses) {
      // An update whose `out` has the address of its target reads the old contents through `out` too.
      const bool is_overwritten = overwritten_operand != kNoValue &&
                                  (use.value == overwritten_operand || use.value == operation.find_argument("out"));
      const auto entry = recurrences.find(use.definition);
      if (entry != recurrences.end() && !use.is_shape_only && !is_overwritten) result = std::max(result, entry->second);
    }
    for (const DefinitionId definition : operation.results) recurrences[definition] = std::min(result, limit);
  }
  return recurrences[versions.final];
}

}  // namespace

std::vector<Recurrence> classify_recurrences(const InlinedGraph& graph) {
  std::vector<std::optional<int>> first_reader_indices(graph.state_versions.size());
  for (int index = std::ssize(graph.operations); index-- > 0;) {
    for (const DefinitionUse& use : graph.operations[index].uses) {
      const std::optional<int> state_index = graph.definitions[use.definition].state_index;
      if (state_index && !use.is_shape_only) first_reader_indices[*state_index] = index;
    }
  }
  const IdVector<DefinitionId, GateClass> gate_classes = classify_gates(graph);
  std::vector<Recurrence> recurrences(graph.state_versions.size(), Recurrence::None);
  for (std::size_t state_index = 0; state_index < recurrences.size(); ++state_index) {
    const std::optional<InlinedGraph::StateVersions>& versions = graph.state_versions[state_index];
    if (first_reader_indices[state_index] && versions->final != versions->initial)
      recurrences[state_index] =
          classify_recurrence(graph, *versions, *first_reader_indices[state_index], gate_classes);
  }
  return recurrences;
}

std::vector<Recurrence> find_recurrences(const MethodAnalysis& analysis) {
  return analysis.state.empty() ? std::vector<Recurrence>() : classify_recurrences(InlinedGraph(analysis));
}

}  // namespace ptescope::analysis
