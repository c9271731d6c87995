#include "core/plan/verify/verify.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/analysis/shape_inference.h"
#include "core/plan/verify/bounds_check.h"
#include "core/plan/verify/symbolic_executor.h"

namespace ptescope::plan::verify {
namespace {

template <class... Args>
void require_condition(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) throw VerifierMismatch{fmt::format(message, std::forward<Args>(args)...)};
}

void check_witness(const Method& reference, const Method& result, const TransformWitness& witness) {
  const auto is_valid_origin = [&](const InstructionOrigin& origin) {
    return std::size_t(origin.instruction_index) < reference.instructions.size();
  };
  require_condition(
      witness.origins.size() == result.instructions.size() && std::ranges::all_of(witness.origins, is_valid_origin),
      "some of the {} instructions have no valid source instruction", result.instructions.size());
  for (const auto& [value, data] : witness.constants) {
    const Tensor* tensor = reference.get_tensor(value);
    require_condition(tensor && (!tensor->is_constant() || tensor->data.as_string_view() == data.as_string_view()),
                      "constant %{} differs from the constant that it was merged with", to_index(value));
  }
}

/// Executes both methods along the current path, and compares their outputs, their inputs that are not memory-planned,
/// their state and their side effects. Throws VerifierMismatch on a difference.
void compare_path(ReferenceTrace& trace, const ops::SymbolicShapes& new_shapes) {
  // Creates an empty entry for each instruction that was split, so that the reference's execution fills it in.
  for (const InstructionOrigin& origin : trace.witness.origins) {
    if (origin.slice) trace.unsplit_calls[origin.instruction_index];
  }
  SymbolicExecutor reference_executor(trace.shapes, trace);
  SymbolicExecutor result_executor(new_shapes, trace);
  reference_executor.run();
  result_executor.run();
  const std::vector<ValueId>& old_outputs = trace.shapes.get_method().outputs;
  for (std::size_t i = 0; i < old_outputs.size(); ++i) {
    require_condition(
        reference_executor.get_term(old_outputs[i]) == result_executor.get_term(new_shapes.get_method().outputs[i]),
        "output {} differs from the original", i);
    require_condition(has_same_shapes(trace, old_outputs[i], new_shapes, new_shapes.get_method().outputs[i]),
                      "output {} does not have the original's shape at every input size", i);
  }
  for (std::size_t i = 0; i < trace.shapes.get_method().inputs.size(); ++i) {
    const ValueId input = trace.shapes.get_method().inputs[i];
    const Tensor* tensor = trace.shapes.get_method().get_tensor(input);
    require_condition(
        !tensor || tensor->placement ||
            reference_executor.get_content(input) == result_executor.get_content(new_shapes.get_method().inputs[i]),
        "caller-owned input {} differs from the original after the call", i);
  }
  for (const auto& [old_value, new_value] : trace.witness.state) {
    require_condition(reference_executor.get_term(old_value) == result_executor.get_term(new_value),
                      "state {} differs from the original after the call",
                      describe_value(new_shapes.get_method(), new_value));
  }
  require_condition(reference_executor.get_effects_hash() == result_executor.get_effects_hash(),
                    "an opaque call or a branch condition receives different values");
  require_condition(std::ranges::all_of(trace.region_calls, [](const auto& entry) { return entry.second.empty(); }),
                    "a partition is never called");
}

/// Checks that `witness.state` lists every state buffer, since only the listed buffers are compared. A buffer that
/// moved into the payload of the only partition that accesses it is exempt.
void check_state(const analysis::MethodAnalysis& original, const TransformWitness& witness) {
  const std::map<ValueId, ValueId> declared_state(witness.state.begin(), witness.state.end());
  std::map<analysis::StorageId, const DelegatedRegion*> owners;
  for (const auto& [call_index, region] : witness.regions) {
    for (const analysis::StorageId id : region.state) owners[id] = &region;
  }
  for (const analysis::StorageId id : original.dataflow.storages.get_ids()) {
    const analysis::Storage& storage = original.dataflow.storages[id];
    const auto is_in_owner = [&](const analysis::Access& access) {
      return std::ranges::binary_search(owners.at(id)->instructions, access.instruction_index);
    };
    const bool is_delegated =
        owners.contains(id) && !storage.is_output && std::ranges::all_of(storage.accesses, is_in_owner);
    require_condition(storage.kind != analysis::StorageKind::State ||
                          declared_state.contains(storage.get_defining_value()) || is_delegated,
                      "state value %{} is missing from the rewritten method", to_index(storage.get_defining_value()));
  }
}

std::vector<int> get_original_indices(const TransformWitness& witness) {
  std::vector<int> indices;
  indices.reserve(witness.origins.size());
  for (const InstructionOrigin& origin : witness.origins) indices.push_back(origin.instruction_index);
  return indices;
}

/// Pairs each dynamic tensor of `result` with the tensor of `reference` that has the same declared sizes and the same
/// position in the outputs or in the source instruction. Every other value gets an ID that `reference` does not use.
IdVector<ValueId, ValueId> match_dynamic_tensors(const Method& reference, const Method& result,
                                                 const TransformWitness& witness) {
  IdVector<ValueId, ValueId> original_ids(result.values.size());
  for (const ValueId id : result.values.get_ids()) original_ids[id] = ValueId(reference.values.size() + to_index(id));
  const auto match_values = [&](this const auto& self, std::span<const ValueId> old_ids,
                                std::span<const ValueId> new_ids) -> void {
    for (const auto [old_id, new_id] : std::views::zip(old_ids, new_ids)) {
      const auto* old_list = reference.get_if<TensorList>(old_id);
      const auto* new_list = result.get_if<TensorList>(new_id);
      if (old_list && new_list) self(old_list->items, new_list->items);
      const Tensor* old_tensor = reference.get_tensor(old_id);
      const Tensor* new_tensor = result.get_tensor(new_id);
      if (old_tensor && new_tensor && old_tensor->dynamism != ShapeDynamism::Static &&
          old_tensor->sizes == new_tensor->sizes)
        original_ids[new_id] = old_id;
    }
  };
  match_values(reference.outputs, result.outputs);
  for (const auto [instruction, origin] : std::views::zip(result.instructions, witness.origins)) {
    if (origin.is_inserted) continue;
    const Instruction& source = reference.instructions[origin.instruction_index];
    if (instruction.get_kernel_call() && source.get_kernel_call())
      match_values(source.get_kernel_call()->args, instruction.get_kernel_call()->args);
    if (instruction.get_delegate_call() && source.get_delegate_call())
      match_values(source.get_delegate_call()->args, instruction.get_delegate_call()->args);
  }
  return original_ids;
}

}  // namespace
}  // namespace ptescope::plan::verify

namespace ptescope::plan {

std::optional<std::string> find_signature_difference(const Method& reference, const Method& result) {
  const auto is_unchanged = [&](ValueId old_value, ValueId new_value) {
    const Tensor* old_tensor = reference.get_tensor(old_value);
    const Tensor* new_tensor = result.get_tensor(new_value);
    if (!old_tensor || !new_tensor) return reference.values[old_value].index() == result.values[new_value].index();
    return old_tensor->dtype == new_tensor->dtype && old_tensor->sizes == new_tensor->sizes &&
           old_tensor->dim_order == new_tensor->dim_order && old_tensor->dynamism == new_tensor->dynamism &&
           (old_tensor->placement.has_value() == new_tensor->placement.has_value() || old_tensor->is_constant());
  };
  if (!std::ranges::equal(reference.inputs, result.inputs, is_unchanged)) return "the input signature has changed";
  if (!std::ranges::equal(reference.outputs, result.outputs, is_unchanged)) return "the output signature has changed";
  return std::nullopt;
}

std::optional<std::string> find_semantic_difference(const analysis::MethodAnalysis& original, const Method& reference,
                                                    const Method& result, const TransformWitness& witness) {
  if (auto violation = find_out_of_arena_range(result)) return violation;
  if (auto difference = find_signature_difference(reference, result)) return difference;
  try {
    verify::check_witness(reference, result, witness);
    verify::check_state(original, witness);
    const ops::SymbolicShapes old_shapes = analysis::infer_shapes(reference);
    // A payload checks fewer sizes than ExecuTorch's kernels, so shape inference would prove less about a partitioned
    // method. Such a method reuses the shapes of the reference.
    const ops::SymbolicShapes new_shapes =
        witness.regions.empty()
            ? analysis::infer_shapes(result,
                                     {.original_indices = verify::get_original_indices(witness),
                                      .original_ids = verify::match_dynamic_tensors(reference, result, witness)})
            : ops::SymbolicShapes(result, old_shapes);
    for (verify::PathEnumerator paths(reference); paths.start_next_path();) {
      verify::ReferenceTrace trace{original, old_shapes, witness, paths};
      verify::compare_path(trace, new_shapes);
    }
  } catch (const verify::VerifierMismatch& mismatch) {
    return mismatch.message;
  }
  return std::nullopt;
}

}  // namespace ptescope::plan
