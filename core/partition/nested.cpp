#include "core/partition/nested.h"

#include <map>

#include "core/format/save.h"
#include "core/ops/naming_conventions.h"
#include "core/plan/replan.h"

namespace ptescope::partition {
namespace {

/// Copies the instructions of a partition, and the values that they use, into a new method.
class NestedMethodBuilder {
 public:
  NestedMethodBuilder(const PartitionContext& context, const Method& disjoint_method)
      : context_(context), outer_method_(disjoint_method) {
    method_.name = "forward";
    method_.arenas.resize(1);
  }

  Method build(const Partition& partition) && {
    for (const analysis::StorageId state : partition.owned_state)
      copy_value(context_.dataflow.storages[state].get_defining_value());
    for (const ValueId input : partition.inputs) {
      // ExecuTorch copies each input into the nested method's arena, so two views of one tensor become two tensors.
      const ValueId id = value_map_[input] = method_.values.add(outer_method_.values[input]);
      method_.inputs.push_back(id);
      if (auto* tensor = std::get_if<Tensor>(&method_.values[id])) {
        tensor->source = DataSource::None;
        tensor->data = {};
        tensor->name.clear();
        allocate_at_arena_end(method_, id);
      }
    }
    for (const int instruction_index : partition.instructions)
      add_call(*outer_method_.instructions[instruction_index].get_kernel_call());
    for (const ValueId output : partition.outputs) method_.outputs.push_back(copy_value(output));
    return std::move(method_);
  }

 private:
  void add_call(const KernelCall& outer_call) {
    const Operator& op = outer_method_.operators[outer_call.op];
    KernelCall call{ops::get_or_add_operator(method_, op.get_full_name())};
    for (const ValueId arg : outer_call.args) call.args.push_back(copy_value(arg));
    call.result = copy_value(outer_call.result);
    if (op.get_kind() == OperatorKind::View || ops::is_in_place(op)) {
      std::get<Tensor>(method_.values[call.result]).placement = method_.get_tensor(call.args[0])->placement;
    }
    method_.instructions.push_back({std::move(call)});
  }

  /// Returns the id in `method_` of the value `outer_id` of `outer_method_`. Copies the value on the first call.
  ValueId copy_value(ValueId outer_id) {
    if (outer_id == kNoValue) return kNoValue;
    if (const auto it = value_map_.find(outer_id); it != value_map_.end()) return it->second;
    // A value that the partitioner constant-folded is a constant only in `context_`, and is stored contiguously.
    const Tensor* constant = context_.find_constant(outer_id);
    const Tensor* original = outer_method_.get_tensor(outer_id);
    Value value = !constant                 ? outer_method_.values[outer_id]
                  : original->is_constant() ? *constant
                                            : make_contiguous(*constant);
    const auto copy_items = [&](std::vector<ValueId>& items) {
      for (ValueId& item : items) item = copy_value(item);
    };
    if (auto* list = std::get_if<IntList>(&value)) copy_items(list->items);
    if (auto* list = std::get_if<TensorList>(&value)) copy_items(list->items);
    const ValueId id = value_map_[outer_id] = method_.values.add(std::move(value));
    if (original && !constant && !context_.get_aliasing_instruction(outer_id)) assign_placement(outer_id, id);
    return id;
  }

  /// Allocates `nested_id`, the copy of `outer_id`. A view that the memory plan encodes only as an overlapping
  /// placement, with no view instruction, keeps its offset from its base.
  void assign_placement(ValueId outer_id, ValueId nested_id) {
    const ValueId base = context_.get_view_base(outer_id);
    if (base == outer_id || !value_map_.contains(base) || !outer_method_.get_tensor(outer_id)->placement)
      return allocate_at_arena_end(method_, nested_id);
    Placement placement = *method_.get_tensor(value_map_.at(base))->placement;
    placement.offset +=
        outer_method_.get_tensor(outer_id)->placement->offset - outer_method_.get_tensor(base)->placement->offset;
    std::get<Tensor>(method_.values[nested_id]).placement = placement;
  }

  const PartitionContext& context_;
  const Method& outer_method_;
  Method method_;
  std::map<ValueId, ValueId> value_map_;  ///< From `outer_method_` to `method_`.
};

WrittenPayload write_nested_payload(const PayloadRequest& request) {
  Program program;
  program.methods.push_back(NestedMethodBuilder(request.context, request.disjoint_method).build(request.partition));
  return {format::serialize_to_blob(plan::assign_offsets(program, *analysis::make_shared_analysis(program))),
          [&context = request.context, &partition = request.partition](const Method& graph) {
            return find_nested_difference(context, partition, graph);
          }};
}

}  // namespace

void allocate_at_arena_end(Method& method, ValueId value) {
  constexpr std::uint64_t kAlignment = 16;
  if (method.arenas.empty()) method.arenas.emplace_back();
  auto& tensor = std::get<Tensor>(method.values[value]);
  tensor.placement = Placement{1, align_up(method.arenas[0].bytes, kAlignment)};
  method.arenas[0].bytes = tensor.placement->offset + align_up(tensor.get_size_bytes(), kAlignment);
}

constexpr PayloadWriter kNestedProgramWriter{
    .format_name = "nested", .backend_id = "ExecutorBackend", .write_payload = write_nested_payload};

}  // namespace ptescope::partition
