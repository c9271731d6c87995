#pragma once

#include <algorithm>

#include "core/analysis/analysis.h"
#include "core/support/step_limit.h"

namespace ptescope::analysis {

/// Propagates one fact per storage forward through a method. A delegate call whose payload was imported as a graph is
/// visited as if that graph were inlined.
template <class Fact>
class ForwardAnalysis {
 public:
  /// The facts for one method or one call of a payload.
  struct Scope {
    const MethodAnalysis& analysis;
    IdVector<StorageId, Fact> facts;

    const Method& get_method() const { return *analysis.method; }
    /// Returns the fact of the storage of `value`, or a default-constructed fact if it has none, as for a literal.
    Fact get_fact(ValueId value) const {
      const auto storage = analysis.dataflow.get_storage(value);
      return storage ? facts[*storage] : Fact();
    }
    void set_fact(ValueId value, const Fact& fact) {
      if (const auto storage = analysis.dataflow.get_storage(value)) facts[*storage] = fact;
    }
  };

  virtual ~ForwardAnalysis() = default;

 protected:
  static Scope make_scope(const MethodAnalysis& analysis) {
    return {analysis, IdVector<StorageId, Fact>(analysis.dataflow.storages.size())};
  }

  /// Visits the instructions of `scope` in order, and those of each payload that they call. Stops with partial results
  /// if the payloads' storages and instructions exceed `step_limit_`, which does not happen for real exports.
  /// `is_outermost` is false in the recursive calls, whose `scope` is that of a payload.
  void propagate_facts(Scope& scope, bool is_outermost = true) {
    for (int index = 0; index < std::ssize(scope.get_method().instructions); ++index) {
      const DelegateCall* call = scope.get_method().instructions[index].get_delegate_call();
      const MethodAnalysis* payload = call ? scope.analysis.payloads[call->delegate].get() : nullptr;
      if (!payload) {
        visit_instruction(scope, index);
        continue;
      }
      if (!step_limit_.try_consume(std::ssize(payload->dataflow.storages) + std::ssize(payload->costs) + 1)) return;
      Scope payload_scope = make_scope(*payload);
      const std::size_t input_count = scope.analysis.dataflow.delegate_input_counts[index];
      for (std::size_t i = 0; i < input_count; ++i)
        payload_scope.set_fact(payload_scope.get_method().inputs[i], scope.get_fact(call->args[i]));
      if (is_outermost) enter_payload(payload_scope, call->delegate);
      propagate_facts(payload_scope, /*is_outermost=*/false);
      for (std::size_t i = 0; i < std::min(call->args.size() - input_count, payload_scope.get_method().outputs.size());
           ++i) {
        scope.set_fact(call->args[input_count + i], payload_scope.get_fact(payload_scope.get_method().outputs[i]));
      }
    }
  }

  /// Called before a payload of the outermost method is visited.
  virtual void enter_payload(Scope& payload, DelegateId delegate) = 0;
  /// Called for every instruction except a call of an imported payload.
  virtual void visit_instruction(Scope& scope, int instruction_index) = 0;

 private:
  StepLimit step_limit_{2'000'000};
};

}  // namespace ptescope::analysis
