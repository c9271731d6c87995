#include "core/analysis/inlined_graph.h"
#include "core/check/measured_time.h"
#include "core/check/rules/rules.h"

namespace ptescope::check::rules {
namespace {

/// What a definition is computed from. The source of an operation's results is the greatest among its operands.
enum class ValueSource : char {
  Literal,
  /// Constants of a payload, without leaving that payload. The backend may fold such a value when it loads the payload.
  PayloadConstants,
  Weights,  ///< Embedded constants and literals.
  NonConstant,
};

/// Finds the operations of one method that compute the same values from constants in every call.
class RecomputationFinder {
 public:
  explicit RecomputationFinder(const analysis::MethodAnalysis& method)
      : graph(method), sources_(graph.definitions.size(), ValueSource::NonConstant) {
    for (const analysis::DefinitionId id : graph.definitions.get_ids()) {
      const analysis::Definition& definition = graph.definitions[id];
      if (definition.is_constant && definition.tensor && definition.tensor->source == DataSource::Embedded)
        sources_[id] = definition.is_in_payload ? ValueSource::PayloadConstants : ValueSource::Weights;
    }
    is_recomputed.resize(graph.operations.size());
    for (std::size_t index = 0; index < graph.operations.size(); ++index) visit_operation(index);
  }

  const analysis::InlinedGraph graph;
  std::vector<bool> is_recomputed;  ///< Indexed by operation.
  /// Whether a contraction with a non-constant operand, or an opaque delegate, reads a recomputed tensor. A mask or a
  /// position table is also computed from constants, but is not such an operand.
  bool feeds_contraction = false;

 private:
  void visit_operation(std::size_t index) {
    const analysis::InlinedOperation& operation = graph.operations[index];
    const bool is_deterministic = !operation.def->name.empty() && operation.def->kind != OperatorKind::Random;
    ValueSource source = is_deterministic ? ValueSource::Literal : ValueSource::NonConstant;
    bool reads_recomputed_tensor = false;
    for (const analysis::DefinitionUse& use : operation.uses) {
      const analysis::InlinedOperation* producer = graph.find_producer(use.definition);
      ValueSource operand_source = sources_[use.definition];
      if (operand_source == ValueSource::PayloadConstants && producer &&
          producer->outer_index != operation.outer_index) {
        operand_source = ValueSource::Weights;
        is_recomputed[*graph.definitions[use.definition].producer_index] = true;
      }
      source = std::max(source, operand_source);
      reads_recomputed_tensor |= producer && operand_source == ValueSource::Weights;
    }
    const bool is_opaque_delegate =
        operation.graph->method->instructions[operation.instruction_index].get_delegate_call() != nullptr;
    feeds_contraction |= source == ValueSource::NonConstant && reads_recomputed_tensor &&
                         (is_opaque_delegate || is_contraction(operation.def->kind));
    is_recomputed[index] = source == ValueSource::Weights;
    // A result that another instruction also writes, as in a branch or a loop, is not known to be constant.
    const analysis::Dataflow& dataflow = operation.graph->dataflow;
    for (const analysis::Access& access : dataflow.get_accesses(operation.instruction_index)) {
      const analysis::Storage& storage = dataflow.storages[access.storage];
      if (access.is_write() && (storage.kind == analysis::StorageKind::State || storage.writers.size() > 1)) return;
    }
    for (const analysis::DefinitionId result : operation.results) sources_[result] = source;
  }

  IdVector<analysis::DefinitionId, ValueSource> sources_;
};

/// Whether the method has a constant or a delegate call. If not, its graph need not be built.
bool may_recompute_constants(const analysis::MethodAnalysis& method) {
  return !method.delegate_boundaries.empty() ||
         std::ranges::contains(method.dataflow.storages, analysis::StorageKind::Constant, &analysis::Storage::kind);
}

}  // namespace

void check_recomputed_weights(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    if (!may_recompute_constants(method)) continue;
    const RecomputationFinder finder(method);
    Finding finding{.severity = finder.feeds_contraction ? Severity::Warning : Severity::Note,
                    .certainty = Certainty::Proved,
                    .method = method.method->name};
    std::vector<const analysis::InlinedOperation*> operations;
    const auto get_cost = [](const analysis::InlinedOperation* operation) -> const analysis::InstructionCost& {
      return operation->graph->costs[operation->instruction_index];
    };
    for (std::size_t index = 0; index < finder.is_recomputed.size(); ++index) {
      const analysis::InlinedOperation* operation = &finder.graph.operations[index];
      if (!finder.is_recomputed[index] || get_cost(operation).bytes_written == 0) continue;
      finding.bytes += get_cost(operation).bytes_written;
      finding.flop_count += get_cost(operation).flop_count;
      operations.push_back(operation);
    }
    if (finding.bytes < 32 * kKiB) continue;
    analysis::WeightedCounter operators;
    std::uint64_t foldable_bytes = 0;
    bool is_in_delegate = false;
    for (const analysis::InlinedOperation* operation : operations) {
      if (finding.locations.empty() || finding.locations.back().instruction_index != operation->outer_index)
        finding.locations.push_back({operation->outer_index});
      // The message omits an operator that writes less than 1% of the mean, such as position ids next to a large
      // transpose.
      const std::uint64_t bytes = get_cost(operation).bytes_written;
      if (bytes < finding.bytes / operations.size() / 100) continue;
      operators.add(std::string(operation->graph->method->operators[operation->call->op].get_short_name()), bytes);
      is_in_delegate |= operation->graph != &method;
      if (operation->def->kind == OperatorKind::Layout && operation->graph == &method) foldable_bytes += bytes;
    }
    // A delegate call also does other work, so its time says nothing about the recomputation.
    if (!is_in_delegate) finding.time_fraction = MeasuredTime(*method.method).compute_fraction(finding.locations);
    finding.message =
        fmt::format("Every call computes the same {} from constants, in {}{}{}.", format_bytes(finding.bytes),
                    operators.format_summary(), is_in_delegate ? ", including work inside delegates" : "",
                    finder.feeds_contraction ? ", and uses the results as weights" : "");
    finding.fix =
        2 * foldable_bytes > finding.bytes
            ? "`ptescope replan` folds them wherever the file does not grow, and computes a large tied weight in "
              "slices."
            : "Fold them before partitioning with constant_prop_pass. Folding a dequantization makes the file larger.";
    findings.push_back(std::move(finding));
  }
}

}  // namespace ptescope::check::rules
