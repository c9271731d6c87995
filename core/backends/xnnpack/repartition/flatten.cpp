#include <algorithm>
#include <bit>
#include <map>

#include "core/analysis/live_range.h"
#include "core/analysis/shape_inference.h"
#include "core/backends/xnnpack/memory.h"
#include "core/backends/xnnpack/reader.h"
#include "core/backends/xnnpack/repartition/flat_graph.h"
#include "core/backends/xnnpack/round_trip.h"
#include "core/backends/xnnpack/runtime_graph.h"
#include "core/backends/xnnpack/surgery.h"
#include "core/ops/copy_rules.h"
#include "core/plan/buffer_graph/buffer_graph.h"
#include "core/support/overloaded.h"

namespace ptescope::backends::xnnpack::repartition {
namespace {

/// The size that stands for an axis without a known upper bound.
constexpr std::int64_t kNoBound = ops::kOpenSliceEnd;
/// A call is not inlined if one of its nodes would have more attached nodes than this.
constexpr int kMaxAttachedCount = 16;

/// Returns the upper bounds of `dims`, each limited by its item of `declared_sizes` if that list is not empty.
FlatShape make_flat_shape(const ops::SymbolicShapes& shapes, const ops::SymbolicDims& dims,
                          const Shape& declared_sizes = {}) {
  FlatShape shape;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    const double limit = declared_sizes.empty() ? kNoBound : declared_sizes[axis];
    shape.sizes.push_back(std::int64_t(std::clamp(shapes.get_range(dims[axis]).max, 0.0, limit)));
    if (!dims[axis].is_fixed()) shape.dynamic_axes |= 1U << axis;
  }
  return shape;
}

/// Whether `view` always has as many elements as `base`, and either shape can be derived from that count.
bool are_views(const ops::SymbolicShapes& shapes, const FlatOperand& base, const FlatOperand& view) {
  return std::popcount(base.shape.dynamic_axes) <= 1 && std::popcount(view.shape.dynamic_axes) <= 1 &&
         get_element_count(base.shape.sizes) == get_element_count(view.shape.sizes) &&
         ops::multiply_dims(shapes.get_shape(base.value)) == ops::multiply_dims(shapes.get_shape(view.value));
}

Hash64 hash_literal(const Value& value) {
  const auto hash_number = [](auto number) { return std::bit_cast<Hash64>(double(number)); };
  const auto hash_list = [&](const auto& numbers) {
    Hash64 hash = numbers.size();
    for (const auto number : numbers) hash = mix_hash(hash, hash_number(number));
    return hash;
  };
  return mix_hash(value.index(), std::visit(Overloaded{
                                                [](std::int64_t integer) { return Hash64(integer); },
                                                [&](double real) { return hash_number(real); },
                                                [&](bool flag) { return hash_number(flag); },
                                                [](const std::string& text) { return hash_bytes(text); },
                                                [&](const std::vector<double>& list) { return hash_list(list); },
                                                [&](const std::vector<bool>& list) { return hash_list(list); },
                                                [](const auto&) { return Hash64{0}; },
                                            },
                                            value));
}

/// Hashes the operator and the arguments of `call`. `hash_operand` hashes a tensor or a computed scalar.
template <class HashOperand>
Hash64 hash_call(const ops::SymbolicShapes& shapes, const KernelCall& call, HashOperand hash_operand) {
  const Method& method = shapes.get_method();
  const ops::OperatorDef& def = ops::get_def(method, call);
  Hash64 hash =
      mix_hash(hash_bytes(method.operators[call.op].get_full_name()), call.backend_flags & ~kTransientIndirectionFlag);
  for (std::size_t index = 0; index < call.args.size(); ++index) {
    // The sizes of a slice are the shape of its result, which differs in a tile.
    if (def.copy_kind == ops::CopyKind::MultiAxisSlice && def.parameters[index].name == "sizes") continue;
    hash = combine_hashes(hash, method.values[call.args[index]].index());
    const auto* tensors = method.get_if<TensorList>(call.args[index]);
    for (const ValueId item : tensors ? tensors->items : method.get_list_items(call.args[index])) {
      const bool is_operand = item != kNoValue && (method.get_tensor(item) || shapes.is_computed(item));
      hash = mix_hash(hash, item == kNoValue ? 0 : is_operand ? hash_operand(item) : hash_literal(method.values[item]));
    }
  }
  return hash;
}

class MethodFlattener {
 public:
  MethodFlattener(const analysis::MethodAnalysis& analysis, GraphTerms& terms, bool should_elide_copies)
      : analysis_(analysis),
        method_(*analysis.method),
        dataflow_(analysis.dataflow),
        terms_(terms),
        should_elide_copies_(should_elide_copies),
        shapes_(add_shapes(analysis::infer_shapes(method_))),
        storage_buffers_(dataflow_.storages.size(), kNoFlatBuffer) {
    graph_.value_buffers.assign(method_.values.size(), kNoFlatBuffer);
  }

  FlatGraph flatten() && {
    classify_storages();
    for (int index = 0; index < std::ssize(method_.instructions); ++index) {
      const DelegateCall* call = method_.instructions[index].get_delegate_call();
      if (!call || !try_inline_call(index, *call)) add_instruction(index);
    }
    for (const ValueId output : method_.outputs) {
      for (const ValueId item : method_.get_list_items(output)) {
        if (dataflow_.get_storage(item)) graph_.outputs.push_back(make_operand(item));
      }
    }
    // Values that no node references need a buffer too, so that the emitter relocates or removes them.
    for (const ValueId value : method_.values.get_ids()) {
      if (dataflow_.get_storage(value)) get_buffer(value);
    }
    remove_dead_nodes();
    mark_fused_buffers();
    return std::move(graph_);
  }

 private:
  /// The state of the inlining of one delegate call. The vectors are indexed by the values of its payload.
  struct InlinedCall {
    const ops::SymbolicShapes& shapes;
    IdVector<ValueId, FlatOperand> operands;
    IdVector<ValueId, ValueId> arguments;       ///< The call's argument, or kNoValue for an internal value.
    IdVector<ValueId, int> attached_producers;  ///< The index of the attached node that writes the value, or -1.
  };

  const ops::SymbolicShapes& add_shapes(ops::SymbolicShapes shapes) {
    return *graph_.shapes.emplace_back(std::make_shared<const ops::SymbolicShapes>(std::move(shapes)));
  }

  FlatShape get_flat_shape(ValueId value) const {
    const Tensor* tensor = method_.get_tensor(value);
    return tensor ? make_flat_shape(shapes_, shapes_.get_shape(value), tensor->sizes) : FlatShape{};
  }
  FlatShape get_memory_order_shape(ValueId value) const {
    const Tensor* tensor = method_.get_tensor(value);
    const FlatShape logical_shape = get_flat_shape(value);
    FlatShape shape;
    for (std::size_t axis = 0; tensor && axis < tensor->dim_order.size(); ++axis) {
      shape.sizes.push_back(logical_shape.sizes[tensor->dim_order[axis]]);
      if (logical_shape.is_dynamic(tensor->dim_order[axis])) shape.dynamic_axes |= 1U << axis;
    }
    return shape;
  }

  /// Whether `value` is a contiguous tensor that covers `storage` exactly.
  bool is_whole_view(const analysis::Storage& storage, ValueId value) const {
    const ValueId base = storage.get_defining_value();
    const Tensor* tensor = method_.get_tensor(value);
    if (!tensor || !method_.get_tensor(base) || tensor->dtype != method_.get_tensor(base)->dtype ||
        !std::ranges::is_sorted(tensor->dim_order) || tensor->dynamism == ShapeDynamism::Unbounded ||
        tensor->device != Device{} || get_element_count(get_flat_shape(value).sizes) == 0)
      return false;
    return value == base || ((!tensor->placement || tensor->placement == storage.placement) &&
                             are_views(shapes_, {{}, get_flat_shape(base), base}, {{}, get_flat_shape(value), value}));
  }

  /// Whether the operator table or an XNNPACK graph states all effects of `instruction`.
  bool has_known_effects(const Instruction& instruction) const {
    if (const KernelCall* call = instruction.get_kernel_call()) return method_.operators[call->op].spec != nullptr;
    const Delegate& delegate = method_.delegates[instruction.get_delegate_call()->delegate];
    return delegate.backend == kBackendId && delegate.graph;
  }

  /// Sets `storage_kinds_` and `pinned_bytes_`.
  void classify_storages() {
    using enum analysis::StorageKind;
    storage_kinds_.assign(dataflow_.storages.size(), BufferKind::Viewable);
    // `BufferKind` is ordered from the least to the most restrictive kind.
    const auto restrict_kind = [&](analysis::StorageId id, BufferKind kind) {
      storage_kinds_[id] = std::max(storage_kinds_[id], kind);
    };
    IdVector<analysis::StorageId, int> value_counts(dataflow_.storages.size());
    for (const ValueId value : method_.values.get_ids()) {
      for (const analysis::StorageId id : dataflow_.get_storages(value)) {
        ++value_counts[id];
        if (dataflow_.get_storages(value).size() > 1) restrict_kind(id, BufferKind::Pinned);
        if (!is_whole_view(dataflow_.storages[id], value)) restrict_kind(id, BufferKind::Fixed);
      }
    }
    for (const analysis::Access& access : dataflow_.all_accesses) {
      if (access.kind == AccessKind::ReadWrite) restrict_kind(access.storage, BufferKind::Pinned);
      if (!has_known_effects(method_.instructions[access.instruction_index]))
        restrict_kind(access.storage, BufferKind::Fixed);
    }
    for (const analysis::StorageId id : dataflow_.storages.get_ids()) {
      const analysis::Storage& storage = dataflow_.storages[id];
      const bool is_defined_once =
          storage.kind == Input ? !storage.is_written() && !storage.is_output
                                : (storage.kind == Activation || storage.kind == Scalar) && storage.writers.size() == 1;
      if (storage.kind != Input && (!storage.placement || storage.placement->arena != 1))
        restrict_kind(id, BufferKind::Fixed);
      if (!is_defined_once || (storage_kinds_[id] == BufferKind::Fixed && value_counts[id] > 1))
        restrict_kind(id, BufferKind::Pinned);
      // The members of an alias set can be moved apart, unless one of them depends on the overlap.
      if (storage_kinds_[id] == BufferKind::Pinned) restrict_kind(storage.alias_set, BufferKind::Pinned);
    }
    analysis::LiveBytesSweep sweep(method_.instructions.size());
    for (const analysis::StorageId id : dataflow_.storages.get_ids()) {
      const analysis::Storage& storage = dataflow_.storages[id];
      if (storage_kinds_[storage.alias_set] == BufferKind::Pinned) restrict_kind(id, BufferKind::Pinned);
      if (storage_kinds_[id] == BufferKind::Pinned && plan::is_working_memory(storage) &&
          !storage.live_intervals.empty())
        sweep.add_range(storage.get_lifetime(), storage.bytes);
    }
    pinned_bytes_ = std::move(sweep).compute_live_bytes();
  }

  BufferKind get_kind(ValueId value) const { return storage_kinds_[*dataflow_.get_storage(value)]; }

  /// Returns the buffer of a value of the method, creating it if necessary. Each pinned value has its own.
  FlatBufferId get_buffer(ValueId value) {
    if (graph_.value_buffers[value] != kNoFlatBuffer) return graph_.value_buffers[value];
    const analysis::StorageId id = *dataflow_.get_storage(value);
    const analysis::Storage& storage = dataflow_.storages[id];
    FlatBuffer buffer{storage_kinds_[id]};
    if (buffer.kind != BufferKind::Pinned && storage_buffers_[id] != kNoFlatBuffer)
      return graph_.value_buffers[value] = storage_buffers_[id];
    const ValueId base = buffer.kind == BufferKind::Pinned ? value : storage.get_defining_value();
    if (const Tensor* tensor = method_.get_tensor(base)) buffer.dtype = tensor->dtype;
    buffer.shape = get_memory_order_shape(base);
    if (buffer.kind != BufferKind::Viewable || storage.kind == analysis::StorageKind::Input || storage.is_output)
      buffer.value = base;
    if (buffer.kind != BufferKind::Pinned && storage.placement)
      buffer.bytes = get_element_count(buffer.shape.sizes) * get_element_bytes(buffer.dtype);
    return graph_.value_buffers[value] = storage_buffers_[id] = graph_.buffers.add(std::move(buffer));
  }

  FlatOperand make_operand(ValueId value) { return {get_buffer(value), get_flat_shape(value), value}; }

  /// Whether `node`, whose operands are set, copies all elements of its first input without reordering them.
  static bool is_identity(const FlatNode& node) {
    const KernelCall& call = node.get_call();
    if (node.results.size() != 1 || node.inputs.empty() || node.inputs[0].value != call.args[0] ||
        node.get_def().copy_kind == ops::CopyKind::Assign)
      return false;
    const Tensor* source = node.get_method().get_tensor(call.args[0]);
    const Tensor* result = node.get_method().get_tensor(node.results[0].value);
    return source && result && have_same_element_type(*source, *result) && std::ranges::is_sorted(source->dim_order) &&
           std::ranges::is_sorted(result->dim_order) &&
           ops::preserves_element_order(*node.shapes, call, call.args[0]) &&
           are_views(*node.shapes, node.inputs[0], node.results[0]);
  }

  /// If the identity `node` can be removed, makes its result a view of its input. `argument` is the value of the method
  /// that holds the result, or kNoValue.
  bool try_elide_copy(const FlatNode& node, ValueId argument) {
    const FlatBufferId source = node.inputs[0].buffer;
    const FlatBuffer& result = graph_.buffers[node.results[0].buffer];
    if (!should_elide_copies_ || graph_.buffers[source].kind != BufferKind::Viewable || result.value != kNoValue)
      return false;
    if (argument != kNoValue)
      graph_.value_buffers[argument] = storage_buffers_[*dataflow_.get_storage(argument)] = source;
    return true;
  }

  /// Completes `node.cost`, whose `packed_bytes` must be set, and appends the node. `compute_time` excludes reading and
  /// writing the operands, which takes `time_per_byte` for each byte that is not in a pinned buffer.
  void append_node(FlatNode node, double compute_time, double time_per_byte) {
    double min_shape_fraction = 1;
    for (const auto* operands : {&node.inputs, &node.results}) {
      for (const FlatOperand& operand : *operands) {
        if (graph_.buffers[operand.buffer].kind == BufferKind::Pinned) continue;
        compute_time += time_per_byte * graph_.get_operand_bytes(operand);
        double fraction = 1;
        for (int axis = 0; axis < std::ssize(operand.shape.sizes); ++axis)
          fraction /= operand.shape.is_dynamic(axis) ? std::max<double>(operand.shape.sizes[axis], 1) : 1;
        min_shape_fraction = std::min(min_shape_fraction, fraction);
      }
    }
    const double fixed_time = kNodeTime + kStreamTimePerByte * node.cost.packed_bytes;
    node.cost.time = fixed_time + compute_time;
    node.cost.min_shape_time = fixed_time + compute_time * min_shape_fraction;
    node.cost.pinned_bytes = pinned_bytes_[node.origin_index];
    graph_.nodes.push_back(std::move(node));
  }

  /// Adds a kernel call, or a delegate call that is not inlined.
  void add_instruction(int index) {
    constexpr double kTimePerFlop = 0.05, kTimePerByte = 0.5;
    const Instruction& instruction = method_.instructions[index];
    const KernelCall* call = instruction.get_kernel_call();
    FlatNode node{NodeKind::Kernel, index, &shapes_, index};
    bool is_barrier = !call || !has_known_effects(instruction) || node.get_def().kind == OperatorKind::Random;
    for (const analysis::Access& access : dataflow_.get_accesses(index)) {
      if (access.value == kNoValue) continue;
      (access.is_write() ? node.results : node.inputs).push_back(make_operand(access.value));
      is_barrier |= access.is_write() && get_kind(access.value) == BufferKind::Pinned;
    }
    if (call && node.get_def().kind == OperatorKind::View) {
      // The emitter recreates the views of a viewable buffer. One that also checks a size remains, without a result.
      is_barrier |= !dataflow_.get_storage(call->args[0]) || get_kind(call->args[0]) != BufferKind::Viewable;
      if (!is_barrier && !shapes_.is_assertion(index)) return;
    }
    if (is_barrier) node.kind = NodeKind::Barrier;
    if (call) {
      node.signature = hash_call(shapes_, *call, [&](ValueId operand) {
        const Tensor* tensor = method_.get_tensor(operand);
        return tensor ? std::ranges::fold_left(tensor->dim_order, Hash64(tensor->dtype), mix_hash) : 0;
      });
      node.is_identity = !is_barrier && !shapes_.may_reject_shapes(index) && is_identity(node);
      if (node.is_identity && try_elide_copy(node, node.results[0].value)) return;
      node.can_run_in_place =
          !is_barrier && !node.results.empty() && node.get_def().in_place != ops::InPlaceSafety::Unsafe;
    } else {
      const Delegate& delegate = method_.delegates[instruction.get_delegate_call()->delegate];
      node.signature = mix_hash(hash_bytes(delegate.backend), terms_.intern_data(delegate.payload, {}));
      const auto boundary = std::ranges::lower_bound(analysis_.delegate_boundaries, index, {},
                                                     &analysis::DelegateBoundary::instruction_index);
      if (delegate.backend == kBackendId) node.cost.scratch_bytes = boundary->workspace_bytes.value_or(0);
    }
    append_node(std::move(node), kTimePerFlop * analysis_.costs[index].flop_count, kTimePerByte);
  }

  /// Whether the payload of `id` can be taken apart and serialized again. One that holds its own constants is not,
  /// since the new payloads would use named data, which ExecuTorch before 0.6 cannot load.
  bool is_rewritable(DelegateId id) {
    const auto [entry, is_new] = is_rewritable_.try_emplace(id);
    const Delegate& delegate = method_.delegates[id];
    if (is_new && delegate.backend == kBackendId && delegate.graph) {
      const auto is_inline_constant = [](const Value& value) {
        const auto* tensor = std::get_if<Tensor>(&value);
        return tensor && tensor->has_data() && !tensor->data_key;
      };
      entry->second = std::ranges::none_of(delegate.graph->values, is_inline_constant) &&
                      std::ranges::all_of(delegate.graph->operators, [](const Operator& op) { return op.spec; }) &&
                      !find_round_trip_loss(delegate);
    }
    return entry->second;
  }

  /// Sets `inlined.arguments`, and the shapes of the payload's inputs and outputs. Returns false if an argument does
  /// not match its parameter, or if the call writes a pinned buffer.
  bool bind_arguments(const DelegateCall& call, InlinedCall& inlined) const {
    const Method& payload = inlined.shapes.get_method();
    for (std::size_t index = 0; index < call.args.size(); ++index) {
      const bool is_input = index < payload.inputs.size();
      const ValueId parameter = is_input ? payload.inputs[index] : payload.outputs[index - payload.inputs.size()];
      const ValueId argument = call.args[index];
      const Tensor* declared = payload.get_tensor(parameter);
      if (!declared && is_input) continue;
      const Tensor* tensor = method_.get_tensor(argument);
      if (!declared || !tensor || declared->dtype != tensor->dtype || find_uncuttable_reason(payload, parameter) ||
          inlined.arguments[parameter] != kNoValue || (!is_input && get_kind(argument) == BufferKind::Pinned))
        return false;
      inlined.arguments[parameter] = argument;
      FlatShape& shape = inlined.operands[parameter].shape = get_memory_order_shape(argument);
      // A payload declares a tensor of rank 0 with the shape [1], but computes with the rank of the argument.
      if (shape.sizes.empty() && is_input && declared->sizes == Shape{1}) shape.sizes = {1};
      // A new payload would declare the argument's shape, and so hide a mismatch from `check`.
      if (shape.sizes.size() != declared->sizes.size() ||
          (tensor->dynamism == ShapeDynamism::Static && shape.sizes != declared->sizes))
        return false;
    }
    return true;
  }

  /// Sets `inlined.attached_producers`, and the shapes of the payload's internal values. Returns false if a value that
  /// is not attached could not be an argument of a call, if its rank or size cannot be inferred or contradicts its
  /// declaration, or if a reduction could overflow its workspace in another payload.
  bool classify_payload_values(InlinedCall& inlined, bool has_dynamic_argument) const {
    const Method& payload = inlined.shapes.get_method();
    IdVector<ValueId, int> attached_counts(payload.values.size());
    IdVector<ValueId, bool> is_constant(payload.values.size()), is_defined(payload.values.size());
    for (const ValueId id : payload.values.get_ids())
      is_defined[id] = is_constant[id] = payload.get_tensor(id) && payload.get_tensor(id)->has_data();
    for (const ValueId input : payload.inputs) is_defined[input] = true;
    for (int index = 0; index < std::ssize(payload.instructions); ++index) {
      const KernelCall& call = *payload.instructions[index].get_kernel_call();
      const ValueId result = call.args.back();
      bool reads_only_constants = true, has_known_rank = false;
      for (const ops::Operand& operand : ops::get_tensor_operands(payload, call)) {
        if (operand.access_kind == AccessKind::Write ? operand.value != result || is_defined[result]
                                                     : !is_defined[operand.value])
          return false;
        if (operand.value == result) continue;
        reads_only_constants &= is_constant[operand.value];
        attached_counts[result] += attached_counts[operand.value];
        // Only a viewable argument of rank 0 is passed with the shape [1].
        const ValueId argument = inlined.arguments[operand.value];
        has_known_rank |= argument == kNoValue || !method_.get_tensor(argument)->sizes.empty() ||
                          get_kind(argument) == BufferKind::Viewable;
      }
      is_defined[result] = true;
      is_constant[result] = reads_only_constants;
      const Tensor& declared = *payload.get_tensor(result);
      const bool is_output = inlined.arguments[result] != kNoValue;
      if (!has_known_rank || attached_counts[result] > kMaxAttachedCount) return false;
      if (reads_only_constants ||
          (declared.quantization && declared.quantization->scheme == Quantization::Scheme::PerToken)) {
        if (is_output || (!reads_only_constants && attached_counts[result] > 0)) return false;
        inlined.attached_producers[result] = index;
        ++attached_counts[result];
        continue;
      }
      attached_counts[result] = 0;
      const FlatShape shape = make_flat_shape(inlined.shapes, inlined.shapes.get_shape(result));
      const bool matches_declaration =
          shape.dynamic_axes == 0 && get_element_count(shape.sizes) == get_element_count(declared.sizes);
      if (find_uncuttable_reason(payload, result) || !(has_dynamic_argument || matches_declaration)) return false;
      // XNNPACK does not enlarge the accumulators of a reduction that is not float32 when its dynamic result grows. In
      // the original payload, another node or unused workspace may hide the overflow.
      const bool is_reduction = ops::get_def(payload, call).kind == OperatorKind::Reduction ||
                                get_node_type(payload, call).type == xnn::XNodeUnion::XNNGlobalAvgPooling2d;
      if (is_reduction && declared.dtype != DType::Float32 && shape.dynamic_axes != 0) return false;
      if (is_output) continue;
      double element_count = 1;
      for (const std::int64_t size : shape.sizes) element_count *= double(size);
      if (element_count == 0 || element_count >= kNoBound) return false;
      inlined.operands[result].shape = shape;
    }
    return std::ranges::all_of(payload.outputs, [&](ValueId output) { return is_defined[output]; });
  }

  /// Returns the signature of the payload's node `index`, and adds its inputs and its attached nodes to `node`.
  Hash64 collect_inputs(const InlinedCall& inlined, int index, FlatNode& node) {
    const Method& payload = inlined.shapes.get_method();
    const KernelCall& call = *payload.instructions[index].get_kernel_call();
    return hash_call(inlined.shapes, call, [&](ValueId operand) {
      const Tensor* tensor = payload.get_tensor(operand);
      const Hash64 type_hash = terms_.hash_element_type(*tensor);
      if (operand == call.args.back()) return type_hash;
      if (tensor->has_data()) {
        const Hash64 data_hash = terms_.intern_data(tensor->data, tensor->data_key ? *tensor->data_key : "");
        return std::ranges::fold_left(tensor->sizes, mix_hash(type_hash, data_hash), mix_hash);
      }
      if (const int producer_index = inlined.attached_producers[operand]; producer_index >= 0) {
        const Hash64 producer_hash = collect_inputs(inlined, producer_index, node);
        if (!std::ranges::contains(node.attached_indices, producer_index))
          node.attached_indices.push_back(producer_index);
        return mix_hash(type_hash, producer_hash);
      }
      const FlatOperand& input = node.inputs.emplace_back(inlined.operands[operand]);
      // The producer and the consumer of a buffer may declare different quantization parameters for it if they are in
      // different calls. A tensor of one payload has only one set, so such nodes must stay in different calls.
      const auto written = written_tensors_.find(input.buffer);
      node.begins_call |= written != written_tensors_.end() && !have_same_element_type(*written->second, *tensor);
      return type_hash;
    });
  }

  /// Adds the nodes of the payload that instruction `call_index` calls. Returns false, and adds none, if it cannot.
  bool try_inline_call(int call_index, const DelegateCall& call) {
    if (!is_rewritable(call.delegate) || !call.scratch.empty()) return false;
    const Method& payload = *method_.delegates[call.delegate].graph;
    if (call.args.size() != payload.inputs.size() + payload.outputs.size()) return false;
    const std::size_t value_count = payload.values.size();
    InlinedCall inlined{
        add_shapes(analysis::infer_payload_shapes(payload, shapes_, call.args, combine_hashes(0, call_index))),
        IdVector<ValueId, FlatOperand>(value_count), IdVector<ValueId, ValueId>(value_count, kNoValue),
        IdVector<ValueId, int>(value_count, -1)};
    const bool has_dynamic_argument = std::ranges::any_of(call.args, [&](ValueId argument) {
      return method_.get_tensor(argument) && method_.get_tensor(argument)->dynamism != ShapeDynamism::Static;
    });
    if (!bind_arguments(call, inlined) || !classify_payload_values(inlined, has_dynamic_argument)) return false;
    for (const ValueId id : payload.values.get_ids()) inlined.operands[id].value = id;
    for (const ValueId input : payload.inputs) {
      if (inlined.arguments[input] != kNoValue) inlined.operands[input].buffer = get_buffer(inlined.arguments[input]);
    }
    add_payload_nodes(call_index, inlined, *analysis_.payloads[call.delegate]);
    ++graph_.inlined_call_count;
    return true;
  }

  void add_payload_nodes(int call_index, InlinedCall& inlined, const analysis::MethodAnalysis& payload_analysis) {
    constexpr double kTimePerFloatFlop = 0.015, kTimePerQuantizedFlop = 0.012, kTimePerByte = 0.1,
                     kMaxPaddingFactor = 4;
    const Method& payload = inlined.shapes.get_method();
    const std::vector<NodeMemory> node_memory = estimate_node_memory(payload);
    const RuntimeGraph runtime_graph = build_runtime_graph(payload);
    for (int index = 0; index < std::ssize(payload.instructions); ++index) {
      const ValueId result = payload.instructions[index].get_kernel_call()->args.back();
      if (inlined.attached_producers[result] >= 0) continue;
      FlatNode node{NodeKind::Delegated, call_index, &inlined.shapes, index};
      node.signature = collect_inputs(inlined, index, node);
      const Tensor& tensor = *payload.get_tensor(result);
      const ValueId argument = inlined.arguments[result];
      FlatOperand& operand = inlined.operands[result];
      operand.buffer = argument != kNoValue ? get_buffer(argument)
                                            : graph_.buffers.add({BufferKind::Viewable, tensor.dtype, operand.shape});
      if (argument == kNoValue) graph_.buffers[operand.buffer].bytes = graph_.get_operand_bytes(operand);
      node.results = {operand};
      node.is_identity = is_identity(node);
      if (node.is_identity && !node.begins_call && try_elide_copy(node, argument)) {
        operand.buffer = node.inputs[0].buffer;
        continue;
      }
      written_tensors_[operand.buffer] = &tensor;
      const ops::OperatorDef& def = node.get_def();
      if (runtime_graph.tensors[result].producer_index < 0 && def.copy_kind != ops::CopyKind::Permute)
        unmaterialized_buffers_.push_back(operand.buffer);
      node.can_run_in_place = def.kind == OperatorKind::Elementwise || def.kind == OperatorKind::Softmax;
      node.cost = {.packed_bytes = node_memory[index].packed_bytes,
                   .indirection_bytes = node_memory[index].indirection_bytes,
                   .scratch_bytes = node_memory[index].scratch_bytes};
      const Tensor* weight = payload.get_tensor(payload.find_argument(node.get_call(), "weight"));
      double time_per_flop = weight && weight->quantization ? kTimePerQuantizedFlop : kTimePerFloatFlop;
      // The kernel also multiplies the padding of its packed weights, which is large if there are few channels.
      if (weight)
        time_per_flop *= std::clamp(node.cost.packed_bytes / (1.0 + weight->get_size_bytes()), 1.0, kMaxPaddingFactor);
      append_node(std::move(node), time_per_flop * payload_analysis.costs[index].flop_count, kTimePerByte);
    }
  }

  /// Removes the delegated nodes whose results are not used, as XNNPACK does.
  void remove_dead_nodes() {
    IdVector<FlatBufferId, bool> is_used(graph_.buffers.size());
    for (const FlatOperand& output : graph_.outputs) is_used[output.buffer] = true;
    const auto is_dead = [&](const FlatNode& node) {
      return node.kind == NodeKind::Delegated && !is_used[node.results[0].buffer];
    };
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      if (is_dead(*node)) continue;
      for (const FlatOperand& input : node->inputs) is_used[input.buffer] = true;
    }
    std::erase_if(graph_.nodes, is_dead);
  }

  /// Sets `is_fused` on each buffer that XNNPACK never stores, and on each whose producer it may merge into the
  /// arithmetic of the consumer: a square before a reduction, and a dequantization before a matrix multiplication.
  void mark_fused_buffers() {
    const FlatLiveness liveness(graph_);
    for (const FlatBufferId id : graph_.buffers.get_ids()) {
      if (liveness.producer_indices[id] < 0 || liveness.use_counts[id] != 1 ||
          liveness.last_use_indices[id] == std::ssize(graph_.nodes))
        continue;
      const FlatNode& producer = graph_.nodes[liveness.producer_indices[id]];
      const FlatNode& consumer = graph_.nodes[liveness.last_use_indices[id]];
      if (producer.kind != NodeKind::Delegated || producer.shapes != consumer.shapes ||
          !std::ranges::contains(consumer.inputs, producer.results[0].value, &FlatOperand::value))
        continue;
      const bool is_unmaterialized = std::ranges::binary_search(unmaterialized_buffers_, id);
      const OperatorKind first = producer.get_def().kind, second = consumer.get_def().kind;
      graph_.buffers[id].is_fused =
          is_unmaterialized || (first == OperatorKind::Elementwise && second == OperatorKind::Reduction) ||
          (first == OperatorKind::Quantize && second == OperatorKind::MatMul && consumer.inputs[0].buffer != id);
      if (is_unmaterialized) graph_.buffers[id].bytes = 0;
    }
  }

  const analysis::MethodAnalysis& analysis_;
  const Method& method_;
  const analysis::Dataflow& dataflow_;
  GraphTerms& terms_;
  bool should_elide_copies_;
  FlatGraph graph_;
  const ops::SymbolicShapes& shapes_;  ///< Of `method_`.
  IdVector<analysis::StorageId, BufferKind> storage_kinds_;
  IdVector<analysis::StorageId, FlatBufferId> storage_buffers_;
  std::vector<std::uint64_t> pinned_bytes_;  ///< Per instruction: `NodeCost::pinned_bytes`.
  std::map<DelegateId, bool> is_rewritable_;
  std::map<FlatBufferId, const Tensor*> written_tensors_;  ///< The result of each delegated node, in its payload.
  std::vector<FlatBufferId> unmaterialized_buffers_;       ///< The results that XNNPACK's rewrites remove, ascending.
};

}  // namespace

FlatGraph flatten_method(const analysis::MethodAnalysis& analysis, GraphTerms& terms, bool should_elide_copies) {
  return MethodFlattener(analysis, terms, should_elide_copies).flatten();
}

}  // namespace ptescope::backends::xnnpack::repartition
