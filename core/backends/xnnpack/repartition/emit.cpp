#include <algorithm>
#include <map>
#include <set>

#include "core/backends/flatbuffer_payload.h"
#include "core/backends/xnnpack/memory.h"
#include "core/backends/xnnpack/reader.h"
#include "core/backends/xnnpack/repartition/calls.h"
#include "core/backends/xnnpack/serializer.h"
#include "core/backends/xnnpack/surgery.h"
#include "core/format/load.h"
#include "core/program/backend_traits.h"

namespace ptescope::backends::xnnpack::repartition {
namespace {

/// Returns the sizes of `shape`, with `placeholder` for its dynamic axis. The size that an operator infers from the
/// element count is written as 0 for XNNPACK's reshape, and as -1 for `et_view`.
Shape get_view_sizes(const FlatShape& shape, std::int64_t placeholder) {
  Shape sizes = shape.sizes;
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    if (shape.is_dynamic(axis)) sizes[axis] = placeholder;
  }
  return sizes;
}

/// Composes the payload of one call from delegated nodes.
class CallComposer {
 public:
  void add_node(const FlatNode& node) {
    const Method& source = node.get_method();
    ValueMap value_map;
    for (const FlatOperand& input : node.inputs)
      value_map[input.value] = get_value(input, *source.get_tensor(input.value));
    for (const int index : node.attached_indices) {
      // A dynamically quantized tensor has the shape of its source. A function of constants keeps its declared shape.
      const KernelCall& call = *source.instructions[index].get_kernel_call();
      const auto input = std::ranges::find(node.inputs, call.args.front(), &FlatOperand::value);
      if (input != node.inputs.end())
        value_map[call.args.back()] =
            composer_.add_tensor(make_tensor(*source.get_tensor(call.args.back()), input->shape));
      composer_.copy_node(source, index, value_map);
    }
    const FlatOperand& result = node.results[0];
    const ValueId result_value = composer_.add_tensor(make_tensor(*source.get_tensor(result.value), result.shape));
    value_map[result.value] = result_value;
    views_[result.buffer].push_back({result.shape, result_value});
    results_[result.buffer] = result_value;
    if (node.get_def().copy_kind == ops::CopyKind::MultiAxisSlice) {
      // The slice of a tile has the tile's length. A size of 0 selects the whole axis, whatever its length.
      Shape sizes = node.shapes->get_literals(source.find_argument(node.get_call(), "sizes")).value();
      for (int axis = 0; axis < std::ssize(sizes); ++axis) {
        if (sizes[axis] != 0 && !result.shape.is_dynamic(axis)) sizes[axis] = result.shape.sizes[axis];
      }
      value_map[source.find_argument(node.get_call(), "sizes")] = composer_.add_integers(sizes);
    }
    composer_.copy_node(source, node.instruction_index, value_map);
    if (node.cost.transient_bytes > 0) transient_indices_.push_back(composer_.get_graph().instructions.size() - 1);
  }

  void add_output(FlatBufferId buffer) { composer_.add_output(results_.at(buffer)); }

  /// Returns the operands that the call must receive, in the order of the payload's inputs.
  const std::vector<FlatOperand>& get_inputs() const { return inputs_; }

  Method finish() && {
    Method payload = std::move(composer_).finish();
    for (const std::size_t index : transient_indices_)
      std::get<KernelCall>(payload.instructions[index].call).backend_flags |= kTransientIndirectionFlag;
    // Debug handles would keep equal payloads from being shared.
    for (Instruction& instruction : payload.instructions) instruction.debug_handle = {};
    return payload;
  }

 private:
  /// Returns a tensor with the element type of `source`.
  static Tensor make_tensor(const Tensor& source, const FlatShape& shape) {
    Tensor tensor = Tensor::make_contiguous(source.dtype, shape.sizes);
    tensor.quantization = source.quantization;
    return tensor;
  }

  /// Returns the payload's value for `operand`, with the element type of `source`. Adds a reshape of an earlier node's
  /// result, or an input, if there is none.
  ValueId get_value(const FlatOperand& operand, const Tensor& source) {
    auto& views = views_[operand.buffer];
    for (const auto& [shape, value] : views) {
      if (shape == operand.shape && have_same_element_type(*composer_.get_graph().get_tensor(value), source))
        return value;
    }
    const Tensor tensor = make_tensor(source, operand.shape);
    const auto result = results_.find(operand.buffer);
    const ValueId value = result == results_.end() ? composer_.add_input(tensor) : composer_.add_tensor(tensor);
    if (result == results_.end()) {
      inputs_.push_back(operand);
    } else {
      composer_.add_node("xnnpack::reshape",
                         {result->second, composer_.add_integers(get_view_sizes(operand.shape, 0)), value});
    }
    views.push_back({operand.shape, value});
    return value;
  }

  GraphComposer composer_;
  std::vector<FlatOperand> inputs_;
  std::map<FlatBufferId, ValueId> results_;
  std::map<FlatBufferId, std::vector<std::pair<FlatShape, ValueId>>> views_;
  std::vector<std::size_t> transient_indices_;  ///< The nodes that get `kTransientIndirectionFlag`.
};

class FlatGraphEmitter {
 public:
  FlatGraphEmitter(const FlatGraph& graph, Program& program)
      : graph_(graph),
        original_(graph.get_method()),
        liveness_(graph),
        program_(program),
        result_{original_},
        method_(result_.method),
        views_(graph.buffers.size()) {}

  plan::RepartitionedMethod emit_method() && {
    method_.instructions.clear();
    method_.delegates.clear();
    if (method_.arenas.empty()) method_.arenas.emplace_back();
    prepare_values();
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const FlatNode& node = graph_.nodes[index];
      origin_index_ = node.origin_index;
      if (node.kind == NodeKind::Delegated) {
        index = emit_call(index) - 1;
      } else if (node.shapes) {
        emit_instruction(node);
      } else {
        emit_tile_copy(node);
      }
    }
    for (const FlatOperand& output : graph_.outputs) {
      const FlatBuffer& buffer = graph_.buffers[output.buffer];
      if (buffer.kind == BufferKind::Viewable && buffer.value != output.value &&
          defined_outputs_.insert(output.value).second)
        emit_view(buffer.value, output.shape, output.value);
    }
    format::import_payloads(method_, program_);
    return std::move(result_);
  }

 private:
  /// Gives `value` a range of its own at the end of `arena_id`, followed by the padding that XNNPACK may read.
  void allocate_tensor(ValueId value, std::uint32_t arena_id) {
    // `replan` assigns the final offsets, so this only has to be a multiple of every alignment that it may infer.
    constexpr std::uint64_t kAlignment = 4096;
    auto& tensor = std::get<Tensor>(method_.values[value]);
    std::uint64_t& arena_bytes = method_.arenas.at(arena_id - 1).bytes;
    tensor.placement = {arena_id, align_up(arena_bytes, kAlignment)};
    arena_bytes = align_up(tensor.placement->offset + tensor.get_size_bytes(), kAlignment) +
                  get_backend_traits(kBackendId).overread_bytes;
  }

  /// Gives each `FlatBuffer::value` that is in an arena and not pinned a range of its own. Replaces the other tensors
  /// of viewable buffers, and the lists that contain them, with None, except for the method's outputs.
  void prepare_values() {
    IdVector<ValueId, bool> is_retained(original_.values.size());
    for (const FlatOperand& output : graph_.outputs) is_retained[output.value] = true;
    for (const FlatBufferId id : graph_.buffers.get_ids()) {
      const FlatBuffer& buffer = graph_.buffers[id];
      if (buffer.value == kNoValue) continue;
      is_retained[buffer.value] = true;
      views_[id].push_back({buffer.shape, buffer.value});
      const Tensor* tensor = original_.get_tensor(buffer.value);
      if (buffer.kind != BufferKind::Pinned && tensor && tensor->placement)
        allocate_tensor(buffer.value, tensor->placement->arena);
    }
    const auto is_replaced = [&](ValueId value) {
      return graph_.value_buffers[value] != kNoFlatBuffer && !is_retained[value] &&
             graph_.buffers[graph_.value_buffers[value]].kind == BufferKind::Viewable;
    };
    for (const ValueId value : original_.values.get_ids()) {
      if (std::ranges::any_of(original_.get_list_items(value), is_replaced)) method_.values[value] = Null{};
    }
  }

  ValueId add_tensor(DType dtype, const FlatShape& shape) {
    Tensor tensor = Tensor::make_contiguous(dtype, shape.sizes);
    if (shape.dynamic_axes != 0) tensor.dynamism = ShapeDynamism::Bounded;
    return method_.values.add(std::move(tensor));
  }

  ValueId intern_integer(std::int64_t integer) {
    const auto [entry, is_new] = integers_.try_emplace(integer);
    if (is_new) entry->second = method_.values.add(integer);
    return entry->second;
  }

  void append_instruction(Instruction instruction, bool is_inserted) {
    method_.instructions.push_back(std::move(instruction));
    result_.origins.push_back({origin_index_, is_inserted});
  }

  void append_inserted_call(std::string_view name, std::vector<ValueId> args, ValueId result) {
    append_instruction({KernelCall{ops::get_or_add_operator(method_, name), std::move(args), result}},
                       /*is_inserted=*/true);
  }

  void emit_view(ValueId base, const FlatShape& shape, ValueId view) {
    std::get<Tensor>(method_.values[view]).placement = method_.get_tensor(base)->placement;
    const auto [entry, is_new] = size_lists_.try_emplace(get_view_sizes(shape, -1));
    if (is_new) entry->second = add_int_list(method_, entry->first);
    append_inserted_call("executorch_prim::et_view.default", {base, entry->second}, view);
  }

  /// Returns the value that a node reads for `operand`, after emitting a view if necessary.
  ValueId get_argument(const FlatOperand& operand) {
    const FlatBuffer& buffer = graph_.buffers[operand.buffer];
    if (buffer.kind != BufferKind::Viewable) return buffer.value;
    auto& views = views_[operand.buffer];
    for (const auto& [shape, value] : views) {
      if (shape == operand.shape) return value;
    }
    const ValueId view = add_tensor(buffer.dtype, operand.shape);
    emit_view(views.at(0).second, operand.shape, view);
    views.push_back({operand.shape, view});
    return view;
  }

  /// Returns the value that a node writes for `operand`, which is a new tensor unless the buffer has one.
  ValueId define_result(const FlatOperand& operand) {
    const FlatBuffer& buffer = graph_.buffers[operand.buffer];
    if (buffer.value != kNoValue) return buffer.value;
    const ValueId value = add_tensor(buffer.dtype, operand.shape);
    allocate_tensor(value, 1);
    views_[operand.buffer].push_back({operand.shape, value});
    return value;
  }

  /// Copies an instruction of the original method, with new operands.
  void emit_instruction(const FlatNode& node) {
    ValueMap value_map;
    for (const FlatOperand& input : node.inputs) value_map[input.value] = get_argument(input);
    TensorList results;
    bool has_new_result = false;
    for (const FlatOperand& result : node.results) {
      results.items.push_back(value_map[result.value] = define_result(result));
      has_new_result |= results.items.back() != result.value;
    }
    const auto replace_argument = [&](ValueId& argument) {
      const auto* list = original_.get_if<TensorList>(argument);
      if (list && !value_map.contains(argument)) {
        TensorList new_list = *list;
        for (ValueId& item : new_list.items) item = value_map.contains(item) ? value_map[item] : item;
        value_map[argument] = new_list.items == list->items ? argument : method_.values.add(std::move(new_list));
      }
      if (value_map.contains(argument)) argument = value_map[argument];
    };
    Instruction instruction = original_.instructions[node.instruction_index];
    if (auto* call = std::get_if<DelegateCall>(&instruction.call)) {
      std::ranges::for_each(call->args, replace_argument);
      const auto [entry, is_new] = retained_delegates_.try_emplace(call->delegate);
      if (is_new) entry->second = method_.delegates.add(original_.delegates[call->delegate]);
      call->delegate = entry->second;
      return append_instruction(std::move(instruction), /*is_inserted=*/false);
    }
    auto& call = std::get<KernelCall>(instruction.call);
    std::ranges::for_each(call.args, replace_argument);
    if (node.kind == NodeKind::Kernel && node.get_def().kind == OperatorKind::View) {
      // This view only checks a size, so nothing reads its result.
      Tensor view = *original_.get_tensor(call.result);
      view.placement = method_.get_tensor(call.args[0])->placement;
      call.result = method_.values.add(std::move(view));
    } else if (value_map.contains(call.result) || !has_new_result) {
      replace_argument(call.result);
    } else if (call.result != kNoValue) {
      call.result = original_.get_if<TensorList>(call.result) ? method_.values.add(results) : results.items[0];
    }
    append_instruction(std::move(instruction), /*is_inserted=*/false);
  }

  /// Emits a node of kind `Slice` or `Concat`.
  void emit_tile_copy(const FlatNode& node) {
    TensorList inputs;
    for (const FlatOperand& input : node.inputs) inputs.items.push_back(get_argument(input));
    const ValueId axis = intern_integer(node.slice.axis), result = define_result(node.results[0]);
    if (node.kind == NodeKind::Concat)
      return append_inserted_call(plan::kConcatKernel, {method_.values.add(std::move(inputs)), axis, result}, result);
    append_inserted_call(plan::kSliceKernel,
                         {inputs.items[0], axis, intern_integer(node.slice.begin), intern_integer(node.slice.end),
                          intern_integer(1), result},
                         result);
  }

  /// Emits the call that begins at node `first_index`, and returns the index after its last node.
  int emit_call(int first_index) {
    int end_index = first_index + 1;
    while (end_index < std::ssize(graph_.nodes) && graph_.nodes[end_index].kind == NodeKind::Delegated &&
           !graph_.nodes[end_index].begins_call)
      ++end_index;
    const auto nodes = std::span(graph_.nodes).subspan(first_index, end_index - first_index);
    CallComposer composer;
    for (const FlatNode& node : nodes) composer.add_node(node);
    DelegateCall call;
    for (const FlatOperand& input : composer.get_inputs()) call.args.push_back(get_argument(input));
    for (const FlatNode& node : nodes) {
      if (liveness_.last_use_indices[node.results[0].buffer] < end_index) continue;
      composer.add_output(node.results[0].buffer);
      call.args.push_back(define_result(node.results[0]));
    }
    const Instruction& source = original_.instructions[origin_index_];
    const Blob payload = serialize_graph(std::move(composer).finish(), program_.named_data);
    const auto [entry, is_new] = new_delegates_.try_emplace(payload.as_string_view());
    if (is_new) {
      entry->second = method_.delegates.add(
          {std::string(kBackendId), payload, original_.delegates[source.get_delegate_call()->delegate].compile_specs});
    }
    call.delegate = entry->second;
    append_instruction({std::move(call), source.origin}, /*is_inserted=*/false);
    ++result_.new_call_count;
    return end_index;
  }

  const FlatGraph& graph_;
  const Method& original_;
  FlatLiveness liveness_;
  Program& program_;
  plan::RepartitionedMethod result_;
  Method& method_;
  int origin_index_ = 0;  ///< The origin of the instructions that are being emitted.
  /// Per buffer: the value that holds it, then its views so far.
  IdVector<FlatBufferId, std::vector<std::pair<FlatShape, ValueId>>> views_;
  std::set<ValueId> defined_outputs_;
  std::map<std::int64_t, ValueId> integers_;
  std::map<Shape, ValueId> size_lists_;
  std::map<DelegateId, DelegateId> retained_delegates_;   ///< From the original method to the new one.
  std::map<std::string_view, DelegateId> new_delegates_;  ///< By the bytes of the payload.
};

}  // namespace

plan::RepartitionedMethod emit_flat_graph(const FlatGraph& graph, Program& program) {
  return FlatGraphEmitter(graph, program).emit_method();
}

}  // namespace ptescope::backends::xnnpack::repartition
