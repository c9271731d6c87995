// The transformation has two steps. The first gives the floating-point tensors at the boundary the quantized dtype,
// which turns each conversion into a copy. The second removes those copies, and the verifier checks it.

#include "core/plan/quantized_io.h"

#include <algorithm>
#include <expected>
#include <map>
#include <set>

#include "core/analysis/liveness.h"
#include "core/ops/axes.h"
#include "core/ops/operator_def.h"
#include "core/plan/buffer_graph/buffer_graph.h"
#include "core/plan/replan.h"
#include "core/plan/verify/verify.h"
#include "core/program/operands.h"
#include "core/support/error.h"

namespace ptescope::plan {
namespace {

/// A call that quantizes or dequantizes with a literal scale and zero point.
struct Conversion {
  int instruction_index = 0;
  ValueId real_value = kNoValue;  ///< The floating-point operand.
  ValueId quantized_value = kNoValue;
  QuantizedTensor parameters;  ///< Only the dtype and the members after it are set.
};

/// The floating-point storages between a method input or output and the conversions that can be removed with them.
struct FloatBoundary {
  std::vector<analysis::StorageId> storages;
  std::vector<Conversion> conversions;
};

/// Finds the `FloatBoundary` of an input or output. A failure is a clause that states why there is none.
class BoundaryFinder {
 public:
  explicit BoundaryFinder(const analysis::MethodAnalysis& analysis)
      : method_(*analysis.method), dataflow_(analysis.dataflow) {}

  std::expected<FloatBoundary, std::string> find_boundary(ValueId value, bool is_input) const {
    if (analysis::has_jumps(method_)) return std::unexpected("the method has control flow");
    FloatBoundary boundary;
    std::vector<ValueId> worklist{value};
    // For an output: the copy that reads the current storage, and through which the search reached it.
    int reader_index = -1;
    while (!worklist.empty()) {
      const auto ids = dataflow_.get_storages(worklist.back());
      worklist.pop_back();
      if (ids.size() != 1 || !has_only_whole_views(dataflow_.storages[ids[0]]))
        return std::unexpected("it shares memory with another tensor");
      const analysis::Storage& storage = dataflow_.storages[ids[0]];
      const bool is_first = boundary.storages.empty();
      const auto expected_kind =
          is_input && is_first ? analysis::StorageKind::Input : analysis::StorageKind::Activation;
      if (storage.kind != expected_kind || storage.writers.size() != (is_input && is_first ? 0 : 1) ||
          storage.is_output != (!is_input && is_first)) {
        return std::unexpected("it is also used as another input, an output or state");
      }
      boundary.storages.push_back(ids[0]);
      for (const analysis::Access& access : storage.accesses) {
        const int index = access.instruction_index;
        if (access.kind == AccessKind::ShapeOnly || (is_input ? access.is_write() : index == reader_index)) continue;
        // Whether the instruction is the search's next step: a reader from an input, or the writer from an output.
        const bool leads_away = is_input || access.is_write();
        if (const auto conversion = leads_away ? match_conversion(index, is_input) : std::nullopt) {
          boundary.conversions.push_back(*conversion);
        } else if (const auto copy = leads_away ? match_element_copy(index) : std::nullopt) {
          worklist.push_back(is_input ? copy->second : copy->first);
        } else {
          const Instruction& instruction = method_.instructions[index];
          return std::unexpected(fmt::format(
              "{} {} it{}", get_instruction_name(method_, instruction), access.is_write() ? "computes" : "reads",
              instruction.get_delegate_call() ? ", and no conversion inside a payload is removed" : ""));
        }
      }
      if (!is_input) reader_index = storage.writers[0];
    }
    if (const auto reason = find_unremovable_reason(boundary)) return std::unexpected(*reason);
    return boundary;
  }

 private:
  /// Whether each value of `storage` covers all of it, so that it still does with a narrower dtype.
  bool has_only_whole_views(const analysis::Storage& storage) const {
    const auto is_whole = [&](ValueId value) {
      const Tensor* tensor = method_.get_tensor(value);
      return tensor && dataflow_.get_storages(value).size() == 1 && is_floating_point(tensor->dtype) &&
             tensor->get_size_bytes() == storage.bytes &&
             (!tensor->placement || tensor->placement == storage.placement);
    };
    return std::ranges::all_of(storage.values, is_whole) &&
           std::ranges::all_of(storage.accesses, is_whole, &analysis::Access::value);
  }

  /// Returns the input and the result of a kernel call that has no other tensor operand.
  std::optional<std::pair<ValueId, ValueId>> match_unary_call(int instruction_index) const {
    const KernelCall* call = method_.instructions[instruction_index].get_kernel_call();
    if (!call || !method_.operators[call->op].spec) return std::nullopt;
    const std::vector<ops::Operand> operands = ops::get_tensor_operands(method_, *call);
    if (operands.size() != 2 || operands[0].access_kind != AccessKind::Read ||
        operands[1].access_kind != AccessKind::Write)
      return std::nullopt;
    return std::pair(operands[0].value, operands[1].value);
  }

  /// Like `match_unary_call`, for a call that only moves elements, and so commutes with per-tensor quantization.
  std::optional<std::pair<ValueId, ValueId>> match_element_copy(int instruction_index) const {
    const auto operands = match_unary_call(instruction_index);
    if (!operands) return std::nullopt;
    const ops::OperatorDef& def = ops::get_def(method_, *method_.instructions[instruction_index].get_kernel_call());
    return def.copy_kind != ops::CopyKind::None && ops::is_stock_library(def.library) &&
                   method_.get_tensor(operands->first)->dtype == method_.get_tensor(operands->second)->dtype
               ? operands
               : std::nullopt;
  }

  std::optional<Conversion> match_conversion(int instruction_index, bool is_quantize) const {
    const auto operands = match_unary_call(instruction_index);
    if (!operands) return std::nullopt;
    const KernelCall& call = *method_.instructions[instruction_index].get_kernel_call();
    const ops::OperatorDef& def = ops::get_def(method_, call);
    // Without a shape rule, the kernel's arithmetic has not been tested either.
    if (!def.has(is_quantize ? ops::Trait::Quantizes : ops::Trait::Dequantizes) || !def.infer_shape)
      return std::nullopt;
    const auto find_literal = [&](std::string_view parameter) {
      const ValueId value = method_.find_argument(call, parameter);
      return dataflow_.get_storages(value).empty() ? value : kNoValue;
    };
    const auto* scale = method_.get_if<double>(find_literal("scale"));
    const auto* zero_point = method_.get_if<std::int64_t>(find_literal("zero_point"));
    const auto* quant_min = method_.get_if<std::int64_t>(find_literal("quant_min"));
    const auto* quant_max = method_.get_if<std::int64_t>(find_literal("quant_max"));
    if (!scale || !zero_point || !quant_min || !quant_max) return std::nullopt;
    const auto [real_value, quantized_value] = is_quantize ? *operands : std::pair(operands->second, operands->first);
    return Conversion{instruction_index,
                      real_value,
                      quantized_value,
                      {.dtype = method_.get_tensor(quantized_value)->dtype,
                       .scale = *scale,
                       .zero_point = *zero_point,
                       .quant_min = *quant_min,
                       .quant_max = *quant_max}};
  }

  std::optional<std::string> find_unremovable_reason(const FloatBoundary& boundary) const {
    if (boundary.conversions.empty()) return "no instruction quantizes it";
    const auto get_key = [](const QuantizedTensor& tensor) {
      return std::tuple(tensor.dtype, tensor.scale, tensor.zero_point, tensor.quant_min, tensor.quant_max);
    };
    for (const Conversion& conversion : boundary.conversions) {
      if (get_key(conversion.parameters) != get_key(boundary.conversions[0].parameters))
        return "it is quantized with several scales or zero points";
      const Tensor& real = *method_.get_tensor(conversion.real_value);
      const Tensor& quantized = *method_.get_tensor(conversion.quantized_value);
      if (real.sizes != quantized.sizes || real.dim_order != quantized.dim_order ||
          real.dynamism != quantized.dynamism || get_element_bytes(quantized.dtype) > get_element_bytes(real.dtype))
        return "its conversion changes the shape or the dim order, or widens the elements";
      const auto id = dataflow_.get_storage(conversion.quantized_value);
      if (!id || dataflow_.storages[*id].kind != analysis::StorageKind::Activation)
        return "its quantized form is an input, a constant or state";
      // Both tensors get one address. If the caller provides that memory, the quantized one can have no other view.
      const bool is_planned = dataflow_.storages[*dataflow_.get_storage(conversion.real_value)].placement.has_value();
      const analysis::Storage& storage = dataflow_.storages[*id];
      if (is_planned ? !quantized.placement : storage.values.size() > 1 || storage.is_output)
        return "only one of it and its quantized form can be in an arena";
    }
    return std::nullopt;
  }

  const Method& method_;
  const analysis::Dataflow& dataflow_;
};

/// Gives the storages of `boundary` the quantized dtype in `method`, and replaces its conversions with copies.
void retype_boundary(Method& method, const analysis::Dataflow& dataflow, const FloatBoundary& boundary) {
  for (const ValueId value : method.values.get_ids()) {
    auto* tensor = std::get_if<Tensor>(&method.values[value]);
    const auto storage = dataflow.get_storage(value);
    if (tensor && storage && std::ranges::contains(boundary.storages, *storage))
      tensor->dtype = boundary.conversions[0].parameters.dtype;
  }
  const OperatorId copy_op = ops::get_or_add_operator(method, "aten::alias_copy.out");
  for (const Conversion& conversion : boundary.conversions) {
    auto& call = std::get<KernelCall>(method.instructions[conversion.instruction_index].call);
    call = {copy_op, {call.args.front(), call.args.back()}, call.result};
  }
}

/// Removes the copies that `retype_boundary` left in the method of `analysis`, in which no buffer is reused. The result
/// of each copy is replaced by its source. Both get the address of the quantized one, which a delegate may depend on,
/// unless the other is unplanned or was moved for an earlier conversion. `conversions` is keyed by instruction index.
/// Fills in `witness.origins`.
Method remove_copies(const analysis::MethodAnalysis& analysis, const std::map<int, Conversion>& conversions,
                     TransformWitness& witness) {
  Method method = *analysis.method;
  const analysis::Dataflow& dataflow = analysis.dataflow;
  // Moves the storage of `member`, with its views, so that `member` is at `placement`. Nullopt makes it unplanned.
  const auto move_storage = [&](ValueId member, std::optional<Placement> placement) {
    const auto old_placement = method.get_tensor(member)->placement;
    for (const ValueId value : dataflow.storages[*dataflow.get_storage(member)].values) {
      auto& current = std::get<Tensor>(method.values[value]).placement;
      if (!current || !old_placement) continue;
      current = placement.transform(
          [&](Placement base) { return Placement{base.arena, base.offset + current->offset - old_placement->offset}; });
    }
  };
  std::map<ValueId, ValueId> replacements;
  std::set<analysis::StorageId> moved_storages;
  for (const auto& [index, conversion] : conversions) {
    const analysis::StorageId id = *dataflow.get_storage(conversion.real_value);
    const ValueId real_base = dataflow.storages[id].get_defining_value();
    if (dataflow.storages[id].placement && moved_storages.insert(id).second) {
      move_storage(real_base, method.get_tensor(conversion.quantized_value)->placement);
    } else {
      move_storage(conversion.quantized_value, method.get_tensor(real_base)->placement);
    }
    const KernelCall& copy = *method.instructions[index].get_kernel_call();
    replacements[copy.args[1]] = replacements.contains(copy.args[0]) ? replacements.at(copy.args[0]) : copy.args[0];
  }

  const auto replace_value = [&](ValueId& value) {
    if (const auto entry = replacements.find(value); entry != replacements.end()) value = entry->second;
  };
  const IdVector<OperatorId, Operator> old_operators = std::exchange(method.operators, {});
  for (int index = 0; Instruction& instruction : std::exchange(method.instructions, {})) {
    if (conversions.contains(index++)) continue;
    for_each_value(instruction, replace_value);
    if (auto* call = std::get_if<KernelCall>(&instruction.call))
      call->op = ops::get_or_add_operator(method, old_operators[call->op].get_full_name());
    method.instructions.push_back(std::move(instruction));
    witness.origins.push_back({index - 1});
  }
  std::ranges::for_each(method.outputs, replace_value);
  for (const ValueId id : method.values.get_ids()) {
    if (auto* list = std::get_if<TensorList>(&method.values[id])) std::ranges::for_each(list->items, replace_value);
    if (replacements.contains(id)) method.values[id] = Null{};
  }
  return method;
}

/// Returns the boundaries of the floating-point inputs and outputs of a method, and adds each of those to
/// `result.tensors` or, if it has no boundary, to `result.notes`.
std::vector<FloatBoundary> find_method_boundaries(const analysis::MethodAnalysis& analysis, QuantizedIo& result) {
  const Method& method = *analysis.method;
  std::vector<FloatBoundary> boundaries;
  for (const bool is_input : {true, false}) {
    const std::vector<ValueId>& values = is_input ? method.inputs : method.outputs;
    for (int index = 0; index < std::ssize(values) && !method.is_constant(); ++index) {
      const Tensor* tensor = method.get_tensor(values[index]);
      if (!tensor || !is_floating_point(tensor->dtype)) continue;
      auto boundary = BoundaryFinder(analysis).find_boundary(values[index], is_input);
      if (!boundary) {
        result.notes.push_back(fmt::format("{} {} of {} stays {}, since {}.", is_input ? "Input" : "Output", index,
                                           method.name, get_dtype_name(tensor->dtype), boundary.error()));
        continue;
      }
      QuantizedTensor& quantized = result.tensors.emplace_back(boundary->conversions[0].parameters);
      quantized.method = method.name;
      quantized.is_input = is_input;
      quantized.index = index;
      boundaries.push_back(std::move(*boundary));
    }
  }
  return boundaries;
}

}  // namespace

QuantizedIo quantize_io(const analysis::Analysis& analysis) {
  QuantizedIo result;
  Program program = *analysis.program;
  program.bundled_test_cases.clear();
  std::vector<std::map<int, Conversion>> conversions(program.methods.size());
  for (std::size_t method_index = 0; method_index < program.methods.size(); ++method_index) {
    const analysis::MethodAnalysis& original = analysis.methods[method_index];
    const std::vector<FloatBoundary> boundaries = find_method_boundaries(original, result);
    if (!boundaries.empty()) program.methods[method_index] = disable_buffer_reuse(original);
    for (const FloatBoundary& boundary : boundaries) {
      retype_boundary(program.methods[method_index], original.dataflow, boundary);
      for (const Conversion& conversion : boundary.conversions)
        conversions[method_index].emplace(conversion.instruction_index, conversion);
    }
  }
  if (result.tensors.empty()) {
    throw_rejected("--quantized-io found no quantization of an input or dequantization of an output to remove. {}",
                   result.notes.empty() ? "No input or output is floating-point." : result.notes.front());
  }

  const auto retyped = analysis::make_shared_analysis(program);
  for (std::size_t method_index = 0; method_index < program.methods.size(); ++method_index) {
    const analysis::MethodAnalysis& reference = retyped->methods[method_index];
    TransformWitness witness;
    for (const ValueId value : get_persistent_values(reference)) witness.state.emplace_back(value, value);
    const Method& method = program.methods[method_index] = remove_copies(reference, conversions[method_index], witness);
    if (const auto difference = find_semantic_difference(reference, *reference.method, method, witness))
      throw_rejected("the conversions of {} cannot be removed, since the verifier found that {}", method.name,
                     *difference);
    std::vector<int>& indices = result.original_indices.emplace_back();
    for (const InstructionOrigin& origin : witness.origins) indices.push_back(origin.instruction_index);
  }
  result.analysis = analysis::make_shared_analysis(assign_offsets(std::move(program), analysis));
  return result;
}

std::string describe_conversion(const QuantizedTensor& tensor) {
  const std::string formula = tensor.is_input ? fmt::format("Pass clamp(round(x / scale) + zero_point, {}, {})",
                                                            tensor.quant_min, tensor.quant_max)
                                              : "Compute (q - zero_point) * scale";
  return fmt::format("{} {} of {} is now {}. {}, with scale {} and zero_point {}.",
                     tensor.is_input ? "Input" : "Output", tensor.index, tensor.method, get_dtype_name(tensor.dtype),
                     formula, tensor.scale, tensor.zero_point);
}

}  // namespace ptescope::plan
