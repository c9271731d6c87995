#include "core/partition/partition_context.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/analysis/scratch_aliases.h"
#include "core/analysis/shape_inference.h"
#include "core/ops/copy_rules.h"
#include "core/ops/naming_conventions.h"
#include "core/ops/operator_def.h"
#include "core/partition/quantization.h"

namespace ptescope::partition {
namespace {

/// The largest element count for which a cast or a fill is folded. It covers the scalars and short vectors that
/// exporters create for literals.
constexpr std::uint64_t kMaxFoldedElements = 1024;

/// Returns, for each storage, the representative that `PartitionContext::get_alias_set` describes. Uses union-find.
IdVector<analysis::StorageId, analysis::StorageId> compute_alias_sets(const Method& method,
                                                                      const analysis::Dataflow& dataflow) {
  IdVector<analysis::StorageId, analysis::StorageId> parents(std::from_range, dataflow.storages.get_ids());
  const auto find_root = [&](analysis::StorageId id) {
    while (parents[id] != id) id = parents[id] = parents[parents[id]];
    return id;
  };
  const auto merge = [&](analysis::StorageId a, analysis::StorageId b) {
    const auto [first, second] = std::minmax({find_root(a), find_root(b)});
    parents[second] = first;
  };
  // Merges the storages that one value spans, if they have the same `Storage::alias_set`.
  for (const std::vector<analysis::StorageId>& storages : dataflow.value_storages) {
    std::map<analysis::StorageId, analysis::StorageId> first_storage_by_alias_set;
    for (const analysis::StorageId id : storages)
      merge(id, first_storage_by_alias_set.try_emplace(dataflow.storages[id].alias_set, id).first->second);
  }
  // Merges the scratch storage of each delegate call with the arguments that are placed inside it.
  for (const analysis::Access& access : dataflow.all_accesses) {
    for (const analysis::StorageId alias :
         find_scratch_aliases(method, dataflow, access.instruction_index, access.storage))
      merge(access.storage, alias);
  }
  // A write to state, or to an input that the method returns, must stay in place. All storages whose
  // `Storage::alias_set` contains such a storage are therefore merged.
  std::set<analysis::StorageId> persistent_sets;
  for (const analysis::Storage& storage : dataflow.storages) {
    if (storage.kind == analysis::StorageKind::State ||
        (storage.kind == analysis::StorageKind::Input && storage.is_output))
      persistent_sets.insert(storage.alias_set);
  }
  for (const analysis::StorageId id : dataflow.storages.get_ids()) {
    if (persistent_sets.contains(dataflow.storages[id].alias_set)) merge(id, dataflow.storages[id].alias_set);
  }
  for (const analysis::StorageId id : dataflow.storages.get_ids()) parents[id] = find_root(id);
  return parents;
}

}  // namespace

Tensor make_float_constant(Shape sizes, std::vector<float> elements) {
  Tensor tensor = Tensor::make_contiguous(DType::Float32, std::move(sizes));
  tensor.source = DataSource::Embedded;
  tensor.data = Blob::from_vector(std::move(elements));
  return tensor;
}

bool ignores_dim_order(const Method& method, const KernelCall& call) {
  const auto is_noncontiguous = [&](ValueId value) {
    return method.get_tensor(value) && !method.get_tensor(value)->is_contiguous();
  };
  const ops::OperatorDef& def = ops::get_def(method, call);
  // These ExecuTorch kernels reject operands whose dim orders differ, so they accept a non-contiguous operand only if
  // the first argument and the output are both non-contiguous.
  if (def.has(ops::Trait::RequiresSameDimOrder) ||
      def.constraints.dim_orders == ops::DimOrderSupport::SameAndContiguous)
    return is_noncontiguous(call.args.front()) && is_noncontiguous(call.args.back());
  if (def.constraints.indexing != ops::DimOrderIndexing::AllAsContiguous) return false;
  if (def.kind == OperatorKind::Elementwise ||
      (def.kind == OperatorKind::Quantize && def.constraints.dim_orders == ops::DimOrderSupport::SameForAll))
    return is_noncontiguous(call.args.front()) != is_noncontiguous(call.args.back());
  return std::ranges::any_of(call.args, is_noncontiguous);
}

std::optional<double> get_scalar_literal(const PartitionContext& context, ValueId value) {
  if (!context.dataflow.get_storages(value).empty()) return std::nullopt;
  if (const auto* double_value = context.method.get_if<double>(value)) return *double_value;
  if (const auto* bool_value = context.method.get_if<bool>(value)) return *bool_value ? 1 : 0;
  if (const auto* integer = context.method.get_if<std::int64_t>(value)) return static_cast<double>(*integer);
  return std::nullopt;
}

PartitionContext::PartitionContext(const analysis::MethodAnalysis& analysis, bool has_nonempty_inputs,
                                   bool folds_dequantization)
    : analysis(analysis),
      method(*analysis.method),
      dataflow(analysis.dataflow),
      shapes(analysis::infer_shapes(method)),
      has_nonempty_inputs(has_nonempty_inputs),
      nonempty_shapes_(analysis::infer_shapes(method, {.min_input_size = 1})),
      alias_sets_(compute_alias_sets(method, dataflow)),
      is_foldable_(method.instructions.size()),
      aliasing_instructions_(method.values.size(), -1) {
  for (int index = 0; index < std::ssize(method.instructions); ++index) {
    if (const auto* move = std::get_if<MoveCall>(&method.instructions[index].call))
      aliasing_instructions_[move->to] = index;
    const KernelCall* call = method.instructions[index].get_kernel_call();
    if (!call || !method.get_tensor(call->result)) continue;
    const Operator& op = method.operators[call->op];
    if (op.get_kind() == OperatorKind::View ||
        (ops::is_in_place(op) && !call->args.empty() && call->result != call->args[0])) {
      aliasing_instructions_[call->result] = index;
    } else if (auto tensor = op.spec ? fold_constant(*call, folds_dequantization) : std::nullopt) {
      is_foldable_[index] = true;
      const analysis::Storage& storage = dataflow.storages[*dataflow.get_storage(call->result)];
      for (const ValueId view : storage.values) {
        const Tensor& view_tensor = *method.get_tensor(view);
        // A view of a permuted constant is not folded, because it would need the bytes in permuted order. Nor is one
        // that would have no channel axis for its scales.
        const bool is_per_channel =
            tensor->quantization && tensor->quantization->scheme != Quantization::Scheme::PerTensor;
        if (view == call->result ||
            (tensor->is_contiguous() && !is_per_channel && view_tensor.get_size_bytes() == storage.bytes &&
             view_tensor.dynamism == ShapeDynamism::Static && view_tensor.is_contiguous())) {
          Tensor& entry = folded_constants_[view] = *tensor;
          if (view != call->result)
            std::tie(entry.sizes, entry.dim_order) = std::tie(view_tensor.sizes, view_tensor.dim_order);
        }
      }
    }
  }
}

std::optional<Tensor> PartitionContext::fold_constant(const KernelCall& call, bool folds_dequantization) const {
  const ops::OperatorDef& def = ops::get_def(method, call);
  const auto storage = dataflow.get_storage(call.result);
  const bool dequantizes = folds_dequantization && def.has(ops::Trait::Dequantizes);
  if ((def.kind != OperatorKind::Layout && def.kind != OperatorKind::Create && !dequantizes) || !storage ||
      call.result != call.args.back())
    return std::nullopt;
  const analysis::Storage& result = dataflow.storages[*storage];
  if (result.kind != analysis::StorageKind::Activation || result.writers.size() != 1 ||
      result.get_defining_value() != call.result)
    return std::nullopt;
  const Tensor& out = *method.get_tensor(call.result);
  if (out.dynamism != ShapeDynamism::Static || ignores_dim_order(method, call)) return std::nullopt;
  if (dequantizes) return fold_dequantization(*this, call);

  Tensor folded = Tensor::make_contiguous(out.dtype, out.sizes);
  folded.source = DataSource::Embedded;
  const std::uint64_t element_count = get_element_count(out.sizes);
  const bool can_compute = out.dtype == DType::Float32 && element_count <= kMaxFoldedElements;
  if (def.has(ops::Trait::FillsWithScalar)) {
    // The fill value is the argument `fill_value` of `aten::full`, or `s` of `aten::scalar_tensor`.
    const ValueId fill_value = method.find_argument(call, "fill_value");
    const auto fill = get_scalar_literal(*this, fill_value != kNoValue ? fill_value : method.find_argument(call, "s"));
    return fill && can_compute
               ? std::optional(make_float_constant(out.sizes, std::vector(element_count, static_cast<float>(*fill))))
               : std::nullopt;
  }
  const Tensor* input = find_constant(method.find_argument(call, "self"));
  if (!input || get_element_count(input->sizes) != element_count) return std::nullopt;
  if (def.copy_kind == ops::CopyKind::Permute || def.copy_kind == ops::CopyKind::ReverseAxes) {
    const auto axes = ops::get_permutation(shapes, call);
    if (!axes || method.get_tensor(method.find_argument(call, "self"))->dtype != out.dtype) return std::nullopt;
    return permute_tensor(*input, Shape(std::from_range, *axes));
  }
  const bool preserves_order = def.copy_kind == ops::CopyKind::Identity || def.copy_kind == ops::CopyKind::Reshape ||
                               def.copy_kind == ops::CopyKind::Expand;
  if (!preserves_order || !input->is_contiguous() || !out.is_contiguous()) return std::nullopt;
  if (input->dtype == out.dtype && !input->quantization) {
    folded.data = input->data;
    return folded;
  }
  if (!can_compute) return std::nullopt;
  std::vector<float> elements(element_count);
  for (std::uint64_t i = 0; i < element_count; ++i)
    elements[i] = static_cast<float>(read_dequantized_element(*input, i));
  return make_float_constant(out.sizes, std::move(elements));
}

const Tensor* PartitionContext::find_constant(ValueId value) const {
  const Tensor* tensor = method.get_tensor(value);
  const auto storage = dataflow.get_storage(value);
  if (!tensor || !storage) return nullptr;
  if (tensor->is_constant()) {
    return tensor->source == DataSource::Embedded && !tensor->is_data_missing() &&
                   !dataflow.storages[*storage].is_written()
               ? tensor
               : nullptr;
  }
  const auto it = folded_constants_.find(value);
  return it == folded_constants_.end() ? nullptr : &it->second;
}

std::optional<int> PartitionContext::get_aliasing_instruction(ValueId value) const {
  return value == kNoValue || aliasing_instructions_[value] < 0 ? std::nullopt
                                                                : std::optional(aliasing_instructions_[value]);
}

ValueId PartitionContext::get_view_base(ValueId value) const {
  const auto storage = dataflow.get_storage(value);
  return get_aliasing_instruction(value) || !storage ||
                 dataflow.storages[*storage].kind == analysis::StorageKind::Constant
             ? value
             : dataflow.storages[*storage].get_defining_value();
}

std::optional<int> PartitionContext::get_producer(ValueId value) const {
  if (const auto aliasing_index = get_aliasing_instruction(value)) return aliasing_index;
  const auto storage = dataflow.get_storage(value);
  if (!storage) return std::nullopt;
  const analysis::Storage& value_storage = dataflow.storages[*storage];
  const bool is_computed =
      value_storage.kind == analysis::StorageKind::Activation || value_storage.kind == analysis::StorageKind::Scalar;
  return is_computed && value_storage.writers.size() == 1 ? std::optional(value_storage.writers[0]) : std::nullopt;
}

std::vector<ValueId> PartitionContext::get_results(int instruction_index) const {
  std::vector<ValueId> values;
  for (const analysis::Access& access : dataflow.get_accesses(instruction_index)) {
    if (access.kind == AccessKind::Write && access.value != kNoValue) values.push_back(access.value);
  }
  const KernelCall* call = method.instructions[instruction_index].get_kernel_call();
  if (call && get_aliasing_instruction(call->result) == instruction_index) values.push_back(call->result);
  return values;
}

std::optional<int> PartitionContext::get_single_user(ValueId value) const {
  const analysis::Storage& storage = dataflow.storages[*dataflow.get_storage(value)];
  const bool has_single_user = !storage.is_output && storage.accesses.size() == 2 && storage.accesses[0].is_write() &&
                               storage.accesses[1].value == value && storage.get_defining_value() == value;
  return has_single_user ? std::optional(storage.accesses[1].instruction_index) : std::nullopt;
}

bool PartitionContext::is_unused(ValueId value) const {
  const auto storage = dataflow.get_storage(value);
  return !storage || (!dataflow.storages[*storage].is_output && dataflow.storages[*storage].accesses.size() <= 1);
}

}  // namespace ptescope::partition
