// `find_method_layers`: numbers the layers of a decoder by following its residual stream.

#include <algorithm>
#include <set>

#include "core/analysis/decoder_structure.h"
#include "core/analysis/inlined_graph.h"
#include "core/analysis/recurrence.h"
#include "core/analysis/weights.h"
#include "core/ops/naming_conventions.h"

namespace ptescope::analysis {
namespace {

/// What a definition depends on. A result has the highest class of its operands.
enum class DataOrigin : char {
  Invariant,  ///< Only constants, positions and integer masks.
  State,
  Context,  ///< A floating-point input other than the primary one, such as an encoder's output.
  Stream,   ///< The primary input: the tokens, or their embeddings.
};

/// How far the residual stream has come through its latest layer.
enum class LayerPhase : char {
  Mixed,      ///< Attention or state has combined the token with earlier ones.
  Projected,  ///< A matmul or a convolution has followed.
  Closed,     ///< A residual addition has followed.
};

/// What the forward pass of `LayerFinder` knows about one definition.
struct LayerFact {
  int layer_count = 0;  ///< The number of layers that have started on the paths to the definition.
  LayerPhase phase = LayerPhase::Closed;
  /// The state buffer whose elements the definition holds. For attention scores, the buffer of the keys.
  std::optional<int> state_index;
  bool has_new_rows = false;         ///< Whether rows of the residual stream were appended to those elements.
  bool is_weight = true;             ///< Whether it is computed from constants, or is a router's selection of them.
  bool is_scores = false;            ///< Whether it derives from a product of two tensors that are not weights.
  std::optional<int> softmax_index;  ///< The operation that normalized the scores.
  std::optional<int> router_index;   ///< For integers: the router that selected them.
};

/// An operation that selects experts, such as `topk`.
struct ExpertRouter {
  int layer_index = 0;
  std::int64_t token_count = 0;
  ExpertSet experts;
  std::set<DefinitionId> selected_constants;
  bool selects_matrices = false;  ///< False for the lookup in a codebook, which also follows a selection.
};

/// Returns the index of the input that holds the tokens. If there is none, returns 0: the embeddings come first.
int find_primary_input(const Method& method, const InlinedGraph& graph) {
  const bool has_embedding = std::ranges::any_of(graph.operations, [](const InlinedOperation& operation) {
    return operation.call &&
           ops::guess_trait(operation.graph->method->operators[operation.call->op], ops::Trait::EmbeddingLookup);
  });
  for (int input_index = 0; has_embedding && input_index < std::ssize(method.inputs); ++input_index) {
    const Tensor* tensor = method.get_tensor(method.inputs[input_index]);
    if (tensor && tensor->sizes.size() == 2 && is_integer(tensor->dtype)) return input_index;
  }
  return 0;
}

IdVector<DefinitionId, DataOrigin> find_data_origins(const InlinedGraph& graph, int primary_input_index) {
  IdVector<DefinitionId, DataOrigin> origins(graph.definitions.size(), DataOrigin::Invariant);
  for (const DefinitionId id : graph.definitions.get_ids()) {
    const Definition& definition = graph.definitions[id];
    if (definition.input_index == primary_input_index) {
      origins[id] = DataOrigin::Stream;
    } else if (definition.state_index) {
      origins[id] = DataOrigin::State;
    } else if (definition.input_index && definition.tensor && is_floating_point(definition.tensor->dtype)) {
      origins[id] = DataOrigin::Context;
    }
  }
  for (const InlinedOperation& operation : graph.operations) {
    DataOrigin origin = DataOrigin::Invariant;
    for (const DefinitionUse& use : operation.uses) {
      if (!use.is_shape_only) origin = std::max(origin, origins[use.definition]);
    }
    for (const DefinitionId result : operation.results) origins[result] = origin;
  }
  return origins;
}

class LayerFinder {
 public:
  LayerFinder(const MethodAnalysis& analysis, std::span<const CacheAccessPattern> patterns)
      : analysis_(analysis),
        patterns_(patterns),
        graph_(analysis),
        primary_input_index_(find_primary_input(*analysis.method, graph_)),
        origins_(find_data_origins(graph_, primary_input_index_)),
        facts_(graph_.definitions.size()) {}

  MethodLayers find_layers() && {
    initialize_facts();
    for (int index = 0; index < std::ssize(graph_.operations); ++index) visit_operation(index);
    for (const ExpertRouter& router : routers_) {
      if (router.selects_matrices) result_.layers[router.layer_index].experts = router.experts;
    }
    if (!is_decoder()) return {};
    for (std::size_t state_index = 0; state_index < patterns_.size(); ++state_index) {
      if (const std::optional<int> quantized_index = patterns_[state_index].quantized_buffer_index)
        result_.state[state_index] = result_.state[*quantized_index];
    }
    if (std::ranges::any_of(result_.layers, &DecoderLayer::has_cross_attention)) find_cross_projections();
    WeightSizeCounter weight_counter;
    for (const Definition& definition : graph_.definitions) {
      if (definition.is_constant && definition.tensor)
        result_.weight_bytes += weight_counter.add_tensor(*definition.tensor);
    }
    return std::move(result_);
  }

 private:
  /// Whether attention reads the state buffer as its keys or its values.
  bool is_attended(int state_index) const {
    return !patterns_[state_index].key_uses.empty() || !patterns_[state_index].value_uses.empty();
  }

  void initialize_facts() {
    for (const DefinitionId id : graph_.definitions.get_ids())
      facts_[id].is_weight = graph_.definitions[id].is_constant;
    result_.state.resize(analysis_.state.size());
    const std::vector<Recurrence> recurrences = classify_recurrences(graph_);
    for (int state_index = 0; state_index < std::ssize(analysis_.state); ++state_index) {
      const std::optional<InlinedGraph::StateVersions>& versions = graph_.state_versions[state_index];
      if (!versions || patterns_[state_index].quantized_buffer_index) continue;
      result_.state[state_index].is_reset_at_position_zero =
          recurrences[state_index] == Recurrence::ResetAtPositionZero;
      if (is_attended(state_index)) {
        attended_state_indices_[versions->final] = state_index;
      } else if (origins_[versions->final] != DataOrigin::Stream ||
                 !is_floating_point(analysis_.state[state_index].tensor.dtype)) {
        continue;
      }
      facts_[versions->initial].state_index = state_index;
    }
  }

  /// Whether the layers are those of a decoder, and their numbers can be trusted.
  bool is_decoder() const {
    const auto has_state = [&](LayerStateKind kind) {
      return std::ranges::contains(result_.state, kind, &LayerState::kind);
    };
    const bool has_state_layers = has_state(LayerStateKind::Convolution) || has_state(LayerStateKind::Recurrent);
    // Without residual additions, as in a stack of LSTM cells, the boundaries between layers are unknown.
    if (has_state_layers && closed_layer_count_ < std::ssize(result_.layers)) return false;
    const Tensor* primary_input = analysis_.method->get_tensor(analysis_.method->inputs[primary_input_index_]);
    return has_state(LayerStateKind::SelfAttentionCache) ||
           (primary_input && is_integer(primary_input->dtype) &&
            (has_state_layers || result_.has_experts() ||
             std::ranges::any_of(result_.layers, &DecoderLayer::has_cross_attention)));
  }

  /// Returns the fact for a result that only passes on what the operands of `operation` hold.
  LayerFact merge_operand_facts(const InlinedOperation& operation) const {
    LayerFact merged;
    for (const DefinitionUse& use : operation.uses) {
      if (use.is_shape_only) continue;
      const LayerFact& fact = facts_[use.definition];
      if (std::pair(fact.layer_count, fact.phase) > std::pair(merged.layer_count, merged.phase)) {
        merged.layer_count = fact.layer_count;
        merged.phase = fact.phase;
      }
      if (!merged.state_index) merged.state_index = fact.state_index;
      if (!merged.softmax_index) merged.softmax_index = fact.softmax_index;
      if (!merged.router_index) merged.router_index = fact.router_index;
      merged.has_new_rows |= fact.has_new_rows;
      merged.is_scores |= fact.is_scores;
      merged.is_weight &= fact.is_weight;
    }
    return merged;
  }

  /// Returns the fact for a result that keeps only the position of `fact` in the residual stream.
  static LayerFact make_stream_fact(const LayerFact& fact) {
    return {.layer_count = fact.layer_count, .phase = fact.phase, .is_weight = false};
  }

  /// Moves `fact` into a new layer if `starts_layer` is true, and returns the index of its layer.
  int enter_layer(LayerFact& fact, bool starts_layer) {
    if (starts_layer || fact.layer_count == 0) {
      ++fact.layer_count;
      fact.phase = LayerPhase::Mixed;
    }
    if (fact.layer_count > std::ssize(result_.layers)) result_.layers.resize(fact.layer_count);
    return fact.layer_count - 1;
  }

  void assign_state(std::optional<int> state_index, LayerStateKind kind, int layer_index) {
    if (!state_index) return;
    LayerState& state = result_.state[*state_index];
    if (state.kind == LayerStateKind::None) state.kind = kind;
    if (state.layer_indices.empty() || state.layer_indices.back() < layer_index)
      state.layer_indices.push_back(layer_index);
  }

  /// Records an attention over the values `values`. `softmax` is its softmax, or the fused operator itself.
  LayerFact record_attention(const InlinedOperation& softmax, const LayerFact& operands,
                             std::optional<int> key_state_index, DefinitionId values) {
    const LayerFact& value_fact = facts_[values];
    const DataOrigin value_origin = origins_[values] == DataOrigin::State && value_fact.state_index
                                        ? origins_[graph_.state_versions[*value_fact.state_index]->final]
                                        : origins_[values];
    // A method may also receive the queries, keys and values of self-attention as separate inputs. That attention comes
    // first in its layer, or writes its cache at the token's position.
    const std::optional<CacheAccessPattern::Write> write =
        value_fact.state_index ? patterns_[*value_fact.state_index].write : std::nullopt;
    const bool is_cross = (value_origin == DataOrigin::Context || value_origin == DataOrigin::State) &&
                          operands.layer_count > 0 && !(write && write->position_input);
    LayerFact result = make_stream_fact(operands);
    const int layer_index = enter_layer(result, !is_cross && result.phase != LayerPhase::Mixed);
    result_.attention_layers[{softmax.outer_index, softmax.graph == &analysis_ ? -1 : softmax.instruction_index}] =
        layer_index;
    DecoderLayer& layer = result_.layers[layer_index];
    (is_cross ? layer.has_cross_attention : layer.has_self_attention) = true;
    if (!is_cross && origins_[values] == DataOrigin::Stream && value_fact.layer_count < layer_index) {
      layer.cache_source_layer = value_fact.layer_count;
      return result;
    }
    for (const std::optional<int> state_index : {key_state_index, value_fact.state_index}) {
      assign_state(state_index, is_cross ? LayerStateKind::CrossAttentionCache : LayerStateKind::SelfAttentionCache,
                   layer_index);
    }
    return result;
  }

  LayerFact visit_fused_attention(const InlinedOperation& operation, const LayerFact& operands) {
    const auto find_operand = [&](std::string_view parameter) {
      return operation.find_definition(operation.find_argument(parameter));
    };
    const std::optional<DefinitionId> keys = find_operand("key"), values = find_operand("value");
    if (!keys || !values) return make_stream_fact(operands);
    const LayerFact result = record_attention(operation, operands, facts_[*keys].state_index, *values);
    for (const std::string_view parameter : {"key_cache", "value_cache"}) {
      if (const std::optional<DefinitionId> cache = find_operand(parameter))
        assign_state(facts_[*cache].state_index, LayerStateKind::SelfAttentionCache, result.layer_count - 1);
    }
    return result;
  }

  LayerFact visit_contraction(const InlinedOperation& operation, const LayerFact& operands) {
    const std::optional<DefinitionId> left = operation.find_definition(find_activation_operand(operation)),
                                      right = operation.find_definition(find_weight_operand(operation));
    LayerFact result = make_stream_fact(operands);
    if (!left || !right || facts_[*left].is_weight || facts_[*right].is_weight) {
      if (result.phase == LayerPhase::Mixed) result.phase = LayerPhase::Projected;
      return result;
    }
    if (const std::optional<int> softmax_index = facts_[*left].softmax_index)
      return record_attention(graph_.operations[*softmax_index], operands, facts_[*left].state_index, *right);
    result.is_scores = true;
    result.state_index = operands.state_index;
    return result;
  }

  /// If `operation` combines convolution or recurrent state with the residual stream, records that and returns the
  /// fact for its results.
  std::optional<LayerFact> visit_state_use(const InlinedOperation& operation, LayerFact& operands) {
    if (!operands.state_index || is_attended(*operands.state_index)) return std::nullopt;
    const bool has_stream_operand = std::ranges::any_of(operation.uses, [&](const DefinitionUse& use) {
      return !use.is_shape_only && origins_[use.definition] == DataOrigin::Stream &&
             !facts_[use.definition].state_index;
    });
    const OperatorKind kind = operation.def->kind;
    if (kind == OperatorKind::Layout || kind == OperatorKind::Update) {
      operands.has_new_rows |= has_stream_operand;
      return std::nullopt;
    }
    if (kind == OperatorKind::Elementwise && !has_stream_operand) return std::nullopt;
    LayerFact result = make_stream_fact(operands);
    const int layer_index = enter_layer(result, result.phase == LayerPhase::Closed);
    for (const DefinitionUse& use : operation.uses) {
      const LayerFact& fact = facts_[use.definition];
      if (!use.is_shape_only) {
        assign_state(fact.state_index, fact.has_new_rows ? LayerStateKind::Convolution : LayerStateKind::Recurrent,
                     layer_index);
      }
    }
    return result;
  }

  /// If `operation` reads the experts that a router selected, records their sizes and returns true.
  bool record_expert_reads(const InlinedOperation& operation, ExpertRouter& router) {
    if (source_constants_.empty()) source_constants_ = find_source_constants(graph_);
    bool reads_experts = false;
    std::uint64_t selection_count = 0;
    for (const DefinitionUse& use : operation.uses) {
      const Tensor* tensor = operation.get_tensor(use.value);
      if (!tensor || use.is_shape_only) continue;
      if (facts_[use.definition].router_index) selection_count = get_element_count(tensor->sizes);
      const std::optional<DefinitionId> constant = source_constants_[use.definition];
      if (!constant || tensor->sizes.size() < 2 || tensor->sizes[0] != router.experts.count) continue;
      reads_experts = true;
      router.selects_matrices |= tensor->sizes.size() >= 3;
      if (router.selected_constants.insert(*constant).second)
        router.experts.bytes += graph_.definitions[*constant].tensor->get_size_bytes();
    }
    if (reads_experts) {
      router.experts.active_count =
          std::clamp<std::int64_t>(selection_count / router.token_count, 1, router.experts.count);
    }
    return reads_experts;
  }

  /// Records a kernel that contains both the router and the experts, if `operation` is one.
  void record_fused_experts(const InlinedOperation& operation, int layer_index) {
    const Method& method = *operation.graph->method;
    const auto* count = method.get_if<std::int64_t>(operation.find_argument("num_experts"));
    const auto* active_count = method.get_if<std::int64_t>(operation.find_argument("num_activated_experts"));
    if (!count || !active_count || *active_count < 1 || *active_count > *count) return;
    ExpertSet experts{*count, *active_count};
    for (const std::string_view parameter : {"packed_w13", "packed_w2"}) {
      if (const Tensor* tensor = operation.get_tensor(operation.find_argument(parameter)))
        experts.bytes += tensor->get_size_bytes();
    }
    result_.layers[layer_index].experts = experts;
  }

  /// Adds a router if `operation` computes integers from floating-point scores, and returns its index.
  std::optional<int> add_router(const InlinedOperation& operation, int layer_index) {
    const OperatorKind kind = operation.def->kind;
    const Tensor* scores = operation.uses.empty() ? nullptr : operation.get_tensor(operation.uses.front().value);
    if (kind == OperatorKind::Layout || kind == OperatorKind::Quantize || kind == OperatorKind::Elementwise ||
        !scores || !is_floating_point(scores->dtype) || scores->sizes.empty() || get_element_count(scores->sizes) == 0)
      return std::nullopt;
    const std::int64_t expert_count = scores->sizes.back();
    routers_.push_back({layer_index, static_cast<std::int64_t>(get_element_count(scores->sizes)) / expert_count,
                        ExpertSet{expert_count}});
    return std::ssize(routers_) - 1;
  }

  /// Whether `operation` adds the projected output of a layer to a tensor from before that layer.
  bool is_residual_addition(const InlinedOperation& operation, const LayerFact& operands) const {
    return operands.phase == LayerPhase::Projected && operation.def->has(ops::Trait::Addition) &&
           std::ranges::any_of(operation.uses, [&](const DefinitionUse& use) {
             return origins_[use.definition] == DataOrigin::Stream &&
                    facts_[use.definition].layer_count < operands.layer_count;
           });
  }

  /// The transfer function for an operation that depends on the residual stream.
  LayerFact compute_stream_fact(int operation_index, LayerFact operands) {
    const InlinedOperation& operation = graph_.operations[operation_index];
    const OperatorKind kind = operation.def->kind;
    if (const std::optional<LayerFact> result = visit_state_use(operation, operands)) return *result;
    if (operands.router_index && (kind == OperatorKind::Gather || kind == OperatorKind::MatMul) &&
        record_expert_reads(operation, routers_[*operands.router_index]) && kind == OperatorKind::Gather) {
      return {};
    }
    if (kind == OperatorKind::Attention) return visit_fused_attention(operation, operands);
    if (is_contraction(kind)) return visit_contraction(operation, operands);
    if (kind == OperatorKind::Other && operands.layer_count > 0)
      record_fused_experts(operation, operands.layer_count - 1);
    // A reduction over scores is part of a decomposed softmax. That is assumed only if the keys are in a cache.
    const bool is_decomposed_softmax =
        kind == OperatorKind::Reduction && operands.state_index && !operands.softmax_index;
    if (operands.is_scores && (kind == OperatorKind::Softmax || is_decomposed_softmax))
      operands.softmax_index = operation_index;
    if (is_residual_addition(operation, operands)) {
      operands = make_stream_fact(operands);
      operands.phase = LayerPhase::Closed;
      closed_layer_count_ = std::max(closed_layer_count_, operands.layer_count);
    }
    return operands;
  }

  void visit_operation(int operation_index) {
    const InlinedOperation& operation = graph_.operations[operation_index];
    if (operation.results.empty()) return;
    const bool is_in_stream = origins_[operation.results.front()] == DataOrigin::Stream;
    const LayerFact operands = merge_operand_facts(operation);
    const LayerFact result = is_in_stream ? compute_stream_fact(operation_index, operands) : operands;
    for (const DefinitionId id : operation.results) {
      LayerFact& fact = facts_[id] = result;
      const Tensor* tensor = graph_.definitions[id].tensor;
      if (!tensor || !is_integer(tensor->dtype)) {
        fact.router_index.reset();
      } else if (is_in_stream && !fact.router_index && fact.layer_count > 0) {
        fact.router_index = add_router(operation, fact.layer_count - 1);
      }
      if (const auto entry = attended_state_indices_.find(id); entry != attended_state_indices_.end())
        fact.state_index = entry->second;
    }
  }

  /// Sets `result_.cross_projection_flops`.
  void find_cross_projections() {
    const std::vector<bool> is_conditional = find_control_flow_instructions(*analysis_.method);
    // Whether a definition that depends only on the context reaches a matmul or an attention in the residual stream.
    IdVector<DefinitionId, bool> is_attended_context(graph_.definitions.size());
    for (int index = std::ssize(graph_.operations); index-- > 0;) {
      const InlinedOperation& operation = graph_.operations[index];
      const OperatorKind kind = operation.def->kind;
      const bool is_needed = std::ranges::any_of(operation.results, [&](DefinitionId id) -> bool {
        return is_attended_context[id] || (origins_[id] == DataOrigin::Stream &&
                                           (kind == OperatorKind::MatMul || kind == OperatorKind::Attention));
      });
      if (!is_needed) continue;
      for (const DefinitionUse& use : operation.uses) {
        if (origins_[use.definition] == DataOrigin::Context && !use.is_shape_only)
          is_attended_context[use.definition] = true;
      }
      if (is_contraction(kind) && origins_[operation.results.front()] == DataOrigin::Context &&
          !is_conditional[operation.outer_index]) {
        result_.cross_projection_flops[operation.outer_index] +=
            operation.graph->costs[operation.instruction_index].flop_count;
      }
    }
  }

  const MethodAnalysis& analysis_;
  std::span<const CacheAccessPattern> patterns_;
  const InlinedGraph graph_;
  int primary_input_index_;
  IdVector<DefinitionId, DataOrigin> origins_;
  IdVector<DefinitionId, LayerFact> facts_;
  /// The state index of each buffer that attention reads, by the definition that it has at the end of the call.
  std::map<DefinitionId, int> attended_state_indices_;
  IdVector<DefinitionId, std::optional<DefinitionId>> source_constants_;  ///< Empty until a router needs it.
  std::vector<ExpertRouter> routers_;
  int closed_layer_count_ = 0;  ///< The highest `LayerFact::layer_count` at a residual addition.
  MethodLayers result_;
};

bool has_attention_or_softmax(const MethodAnalysis& analysis) {
  return std::ranges::any_of(analysis.method->operators,
                             [](const Operator& op) {
                               return op.get_kind() == OperatorKind::Attention ||
                                      op.get_kind() == OperatorKind::Softmax;
                             }) ||
         std::ranges::any_of(analysis.payloads,
                             [](const auto& payload) { return payload && has_attention_or_softmax(*payload); });
}

}  // namespace

MethodLayers find_method_layers(const MethodAnalysis& analysis, std::span<const CacheAccessPattern> patterns) {
  const Method& method = *analysis.method;
  const auto is_integer_tensor = [&](ValueId input) {
    return method.get_tensor(input) && is_integer(method.get_tensor(input)->dtype);
  };
  const bool may_be_decoder = !analysis.state.empty() || (std::ranges::any_of(method.inputs, is_integer_tensor) &&
                                                          has_attention_or_softmax(analysis));
  const bool has_opaque_payload = std::ranges::any_of(
      analysis.delegate_boundaries, [&](const DelegateBoundary& call) { return !analysis.payloads[call.delegate]; });
  if (method.inputs.empty() || !may_be_decoder || has_opaque_payload) return {};
  return LayerFinder(analysis, patterns).find_layers();
}

}  // namespace ptescope::analysis
