#include "core/plan/verify/symbolic_executor.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include <fmt/format.h>

#include "core/ops/in_place.h"
#include "core/ops/naming_conventions.h"
#include "core/plan/verify/copies.h"
#include "core/plan/verify/failure_order.h"
#include "core/support/overloaded.h"
#include "core/support/step_limit.h"

namespace ptescope::plan::verify {
namespace {

/// Distinguishes the kinds of address spaces and initial terms when they are hashed.
enum class TermTag { Host = 1, Arena, Unplanned, Input, State, Unwritten };

/// The address space of the program's constant data. An offset in it is an address in this process, so constants and
/// slices that refer to the same bytes compare equal.
constexpr auto kProcessAddressSpace = Hash64(TermTag::Host);

ByteRange get_blob_range(const Blob& data) {
  return {kProcessAddressSpace, reinterpret_cast<std::uintptr_t>(data.data()), data.size()};
}

ByteRange get_constant_range(const Tensor& tensor) {
  return tensor.source == DataSource::External ? ByteRange{hash_bytes(tensor.name), 0, tensor.get_size_bytes()}
                                               : get_blob_range(tensor.data);
}

template <class T>
Hash64 hash_items(const std::vector<T>& items) {
  return hash_bytes({reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T)});
}

Hash64 hash_type_and_layout(const Tensor& tensor) {
  return combine_hashes(tensor.dtype, hash_items(tensor.sizes),
                        tensor.is_contiguous() ? 0 : hash_items(tensor.dim_order));
}

/// Returns `args` followed by `result`, with each list replaced by its items.
std::vector<ValueId> flatten_arguments(const Method& method, std::vector<ValueId> args, ValueId result) {
  args.push_back(result);
  std::vector<ValueId> items;
  for (const ValueId arg : args) items.append_range(method.get_list_items(arg));
  return items;
}

}  // namespace

std::optional<bool> get_literal_condition(const ops::SymbolicShapes& shapes, const JumpFalseCall& jump) {
  const bool* literal = shapes.get_method().get_if<bool>(jump.condition);
  return literal && !shapes.is_computed(jump.condition) ? std::optional(*literal) : std::nullopt;
}

SymbolicExecutor::SymbolicExecutor(const ops::SymbolicShapes& shapes, ReferenceTrace& trace)
    : method_(shapes.get_method()),
      shapes_(shapes),
      trace_(trace),
      is_reference_(&shapes == &trace.shapes),
      allows_operand_overlap_(!ops::forbids_operand_overlap(*trace.original.method)),
      bindings_(method_.values.size()),
      scalar_terms_(method_.values.size()),
      has_shape_(method_.values.size()) {}

void SymbolicExecutor::run() {
  initialize_inputs_and_state();
  std::map<int, const DelegatedRegion*> regions;
  for (const auto& [call_index, region] : trace_.witness.regions) {
    for (const int index : is_reference_ ? region.instructions : std::vector{call_index}) regions[index] = &region;
  }
  std::optional<FailureOrderChecker> failure_order;
  if (!is_reference_) failure_order.emplace(trace_, *this, shapes_);
  const int instruction_count = std::ssize(method_.instructions);
  // Limits the total number of executed instructions, over all loops, to 64 times `instruction_count`.
  for (StepLimit step_limit(64LL * instruction_count); instruction_index_ < instruction_count; ++instruction_index_) {
    if (!step_limit.try_consume())
      throw_mismatch(
          fmt::format("is in loops that exceed the verifier's limit of {} steps", step_limit.get_max_steps()));
    origin_ = is_reference_ ? InstructionOrigin{instruction_index_} : trace_.witness.origins[instruction_index_];
    const Instruction& instruction = method_.instructions[instruction_index_];
    const Instruction& source_instruction = trace_.original.method->instructions[origin_.instruction_index];
    const DelegatedRegion* region = regions.contains(instruction_index_) ? regions.at(instruction_index_) : nullptr;
    if (failure_order && !failure_order->check_instruction(instruction, origin_, region))
      throw_mismatch("can reject an input after state has changed that the original would leave unchanged");
    if (!region) {
      execute(instruction, source_instruction);
    } else if (!instruction.get_delegate_call() && !(is_reference_ && instruction.get_kernel_call())) {
      // A region becomes a delegate call. In the reference, it has kernel calls and the delegate calls that it merges.
      throw_mismatch("has the wrong instruction type for its partition");
    } else if (is_reference_) {
      record_region_reads(*region);
      const Hash64 effects_before = effects_hash_;
      execute(instruction, source_instruction);
      record_region_writes(*region, effects_before);
    } else {
      execute_delegated_region(*instruction.get_delegate_call(), *region);
    }
  }
}

void SymbolicExecutor::execute(const Instruction& instruction, const Instruction& source_instruction) {
  const Method& old_method = *trace_.original.method;
  if (!origin_.is_inserted && source_instruction.call.index() != instruction.call.index())
    throw_mismatch(fmt::format("has a different type from source instruction {}", origin_.instruction_index));
  if (!is_reference_ && !origin_.is_inserted && !origin_.slice) check_shapes(instruction, source_instruction);
  std::visit(
      Overloaded{
          [&](const KernelCall& call) {
            const Operator& op = method_.operators[call.op];
            if (op.spec) return op.get_kind() == OperatorKind::View ? execute_view(call) : execute_kernel(call);
            if (origin_.is_inserted) throw_mismatch("is an added instruction that calls an unknown operator");
            const KernelCall& old_call = *source_instruction.get_kernel_call();
            execute_opaque_call(hash_bytes(op.get_full_name()), flatten_arguments(method_, call.args, call.result),
                                flatten_arguments(old_method, old_call.args, old_call.result), /*scratch=*/{});
            if (ops::is_in_place(op) && !call.args.empty()) bind_alias(call.args[0], call.result);
          },
          [&](const DelegateCall& call) {
            if (origin_.is_inserted) throw_mismatch("is an added instruction that calls a delegate");
            execute_opaque_call(combine_hashes(get_blob_range(method_.delegates[call.delegate].payload).offset),
                                flatten_arguments(method_, call.args, kNoValue),
                                flatten_arguments(old_method, source_instruction.get_delegate_call()->args, kNoValue),
                                call.scratch);
          },
          [&](const MoveCall& move) { bind_alias(move.from, move.to); },
          [&](const JumpFalseCall& jump) {
            // `run` increments `instruction_index_` after each instruction.
            instruction_index_ = execute_jump(jump) ? jump.target - 1 : instruction_index_;
          },
          [](const FreeCall&) {},
      },
      instruction.call);
}

/// Checks that each argument has the same symbolic shape, as a function of the input sizes, as in `source_instruction`.
/// Comparing terms is not enough, since a term includes only the upper bound of a shape.
void SymbolicExecutor::check_shapes(const Instruction& instruction, const Instruction& source_instruction) const {
  if (!instruction.get_kernel_call() && !instruction.get_delegate_call()) return;
  const auto get_arguments = [](const Instruction& call) -> const std::vector<ValueId>& {
    return call.get_kernel_call() ? call.get_kernel_call()->args : call.get_delegate_call()->args;
  };
  for (const auto [argument, old_argument] :
       std::views::zip(get_arguments(instruction), get_arguments(source_instruction))) {
    if (!has_same_shapes(trace_, old_argument, shapes_, argument))
      throw_mismatch("has an operand whose shape is not the original's at every input size");
  }
}

bool has_same_shapes(const ReferenceTrace& trace, ValueId old_value, const ops::SymbolicShapes& shapes, ValueId value) {
  const Method& old_method = trace.shapes.get_method();
  const Method& method = shapes.get_method();
  if (const auto* list = method.get_if<TensorList>(value); list && old_method.get_if<TensorList>(old_value)) {
    return std::ranges::equal(old_method.get_if<TensorList>(old_value)->items, list->items,
                              [&](ValueId a, ValueId b) { return has_same_shapes(trace, a, shapes, b); });
  }
  const Tensor* old_tensor = old_method.get_tensor(old_value);
  const Tensor* new_tensor = method.get_tensor(value);
  if (!old_tensor || !new_tensor) return true;
  return (old_tensor->dynamism == ShapeDynamism::Static && new_tensor->dynamism == ShapeDynamism::Static) ||
         trace.shapes.get_shape(old_value) == shapes.get_shape(value);
}

void SymbolicExecutor::initialize_inputs_and_state() {
  for (const auto& [old_value, new_value] : trace_.witness.state) {
    const Tensor* old_tensor = trace_.original.method->get_tensor(old_value);
    const ValueId value = is_reference_ ? old_value : new_value;
    if (!old_tensor) continue;
    if (!old_tensor->is_constant()) assign_term(value, combine_hashes(TermTag::State, old_value));
    // A constant that was promoted to state is initialized with the constant's data.
    if (old_tensor->is_constant()) store_content(value, memory_.read(get_constant_range(*old_tensor)));
  }
  for (int input_index = 0; const ValueId input : flatten_arguments(method_, method_.inputs, kNoValue)) {
    assign_term(input, combine_hashes(TermTag::Input, input_index++));
  }
}

ByteRange SymbolicExecutor::get_byte_range(ValueId value) const {
  if (bindings_[value]) return *bindings_[value];
  const Tensor& tensor = *method_.get_tensor(value);
  // `is_reference_` is hashed in because the uninitialized bytes of the two plans' arenas are unrelated.
  if (const auto& placement = tensor.placement)
    return {combine_hashes(TermTag::Arena, placement->arena, is_reference_), placement->offset,
            tensor.get_size_bytes()};

  if (!tensor.has_data()) return {combine_hashes(TermTag::Unplanned, value, is_reference_), 0, tensor.get_size_bytes()};
  const auto replacement = is_reference_ ? trace_.witness.constants.find(value) : trace_.witness.constants.end();
  return replacement == trace_.witness.constants.end() ? get_constant_range(tensor)
                                                       : get_blob_range(replacement->second);
}

Hash64 SymbolicExecutor::get_term(ValueId value) const {
  if (value == kNoValue) return 0;
  if (scalar_terms_[value] != 0) return scalar_terms_[value];
  const auto hash_list = [&](const std::vector<ValueId>& items) {
    Hash64 hash = 0;
    for (const ValueId item : items) hash = combine_hashes(hash, get_term(item));
    return hash;
  };
  const Value& stored_value = method_.values[value];
  return combine_hashes(
      stored_value.index(),
      std::visit(Overloaded{
                     [&](const Tensor& tensor) {
                       // A dynamic tensor has the shape of its upper bounds until an instruction resizes it.
                       const bool has_shape = has_shape_[value] || tensor.dynamism == ShapeDynamism::Static;
                       return combine_hashes(compute_hash(get_content(value)), hash_type_and_layout(tensor), has_shape);
                     },
                     [&](const IntList& ints) { return hash_list(ints.items); },
                     [&](const TensorList& tensors) { return hash_list(tensors.items); },
                     [](std::int64_t scalar) { return Hash64(scalar); },
                     [](double scalar) { return std::bit_cast<Hash64>(scalar); },
                     [&](const auto&) { return hash_bytes(describe_value(method_, value)); },
                 },
                 stored_value));
}

void SymbolicExecutor::assign_term(ValueId value, Hash64 term) {
  if (const Tensor* tensor = method_.get_tensor(value))
    return store_content(value, {{term, 0, tensor->get_size_bytes()}});
  scalar_terms_[value] = term;
}

void SymbolicExecutor::store_content(ValueId tensor, const SymbolicBytes& content) {
  memory_.write(get_byte_range(tensor), content);
  has_shape_[tensor] = true;
}

void SymbolicExecutor::bind_alias(ValueId from, ValueId to) {
  if (to == kNoValue || from == to) return;
  if (!method_.get_tensor(from) || !method_.get_tensor(to)) {
    scalar_terms_[to] = get_term(from);
    return;
  }
  ByteRange aliased_range = get_byte_range(from);
  aliased_range.bytes = std::min(aliased_range.bytes, method_.get_tensor(to)->get_size_bytes());
  bindings_[to] = aliased_range;
  has_shape_[to] = has_shape_[from] || method_.get_tensor(from)->dynamism == ShapeDynamism::Static;
}

void SymbolicExecutor::execute_view(const KernelCall& call) {
  bind_alias(call.args[0], call.result);
  if (!origin_.is_inserted) return;
  const Tensor* view = method_.get_tensor(call.result);
  const std::vector<ValueId> sizes = method_.get_list_items(call.args[1]);
  const auto is_valid_size = [&](ValueId item, std::int64_t bound) {
    // A size of -1 is inferred by the kernel. A size that is computed at run time is accepted in the same way.
    const std::int64_t size = shapes_.get_literal(item).value_or(-1);
    return size == -1 || size == bound || (size < bound && view->dynamism != ShapeDynamism::Static);
  };
  if (!view || !std::ranges::equal(sizes, view->sizes, is_valid_size))
    throw_mismatch("has sizes that do not match the declared shape of its view");
}

void SymbolicExecutor::execute_kernel(const KernelCall& call) {
  const Operator& op = method_.operators[call.op];
  const std::vector<ops::Operand> operands = ops::get_tensor_operands(method_, call);
  check_overlaps(&call, operands, /*scratch=*/{});
  // A loop stacks its results in an uninitialized tensor, which is not read until every row has been written.
  if (ops::get_def(op).has(ops::Trait::StacksLoopOutput) && !has_shape_[call.args[0]])
    assign_term(call.args[0], combine_hashes(TermTag::Unwritten));
  const bool is_split = is_reference_ && trace_.unsplit_calls.contains(instruction_index_);
  std::vector<SymbolicBytes> contents;
  if (op.get_kind() == OperatorKind::Layout || is_split || origin_.slice) {
    for (const ops::Operand& operand : operands) {
      const bool is_read = operand.access_kind != AccessKind::Write;
      if (is_read && !is_reference_ && !has_shape_[operand.value] && !shapes_.has_fixed_shape(operand.value)) {
        throw_mismatch(fmt::format("reads dynamic tensor %{} before its shape is set", to_index(operand.value)));
      }
      contents.push_back(is_read ? get_content(operand.value) : SymbolicBytes{});
    }
  }
  if (origin_.slice) return execute_tile(call, operands, contents);

  if (const auto copies = get_copied_contents(shapes_, call, operands, contents, trace_.slice_tracker)) {
    for (auto copy = copies->begin(); const ops::Operand& operand : operands) {
      if (operand.access_kind == AccessKind::Write && copy != copies->end()) store_content(operand.value, *copy++);
    }
  } else if (!try_use_folded_constant(call, contents)) {
    Hash64 result_term = hash_bytes(op.spec->name);
    if (op.get_kind() == OperatorKind::Random) result_term = effects_hash_ = combine_hashes(effects_hash_, result_term);
    for (std::size_t i = 0; i < call.args.size(); ++i) {
      if (op.spec->parameters[i].access != AccessKind::Write)
        result_term = combine_hashes(result_term, get_term(call.args[i]));
    }
    write_results(result_term, operands);
    if (op.get_kind() == OperatorKind::Scalar && call.result != kNoValue) assign_term(call.result, result_term);
  }
  if (ops::is_in_place(op)) bind_alias(call.args[0], call.result);

  if (!is_split) return;
  ReferenceTrace::UnsplitCall& unsplit = trace_.unsplit_calls[instruction_index_] = {std::move(contents)};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].access_kind == AccessKind::Write) unsplit.contents[i] = get_content(operands[i].value);
  }
  for (const ValueId arg : call.args) unsplit.argument_terms.push_back(get_term(arg));
}

/// If `call` was constant-folded, checks the folded bytes, stores them as the reference's result and returns true.
bool SymbolicExecutor::try_use_folded_constant(const KernelCall& call, const std::vector<SymbolicBytes>& contents) {
  const auto folded =
      is_reference_ && !contents.empty() ? trace_.witness.constants.find(call.result) : trace_.witness.constants.end();
  if (folded == trace_.witness.constants.end()) return false;
  const SymbolicBytes& source = contents[0];
  const bool is_constant_data = source.size() == 1 && source[0].term == kProcessAddressSpace;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): an offset in this space is an address.
  const auto* bytes = is_constant_data ? reinterpret_cast<const std::byte*>(source[0].offset) : nullptr;
  if (!bytes || !is_permuted(shapes_, call, {bytes, source[0].bytes}, folded->second))
    throw_mismatch("does not produce the bytes of its folded constant");
  store_content(call.result, memory_.read(get_blob_range(folded->second)));
  return true;
}

void SymbolicExecutor::write_results(Hash64 term, const std::vector<ops::Operand>& operands) {
  if (is_reference_) trace_.computed_terms.insert(term);
  if (!is_reference_ && !origin_.is_inserted && !trace_.computed_terms.contains(term))
    throw_mismatch("receives different values than in the original");
  for (int operand_index = 0; const ops::Operand& operand : operands) {
    const Tensor* tensor = method_.get_tensor(operand.value);
    const bool is_written = operand.access_kind == AccessKind::Write || operand.access_kind == AccessKind::ReadWrite;
    if (is_written)
      assign_term(operand.value, combine_hashes(term, operand_index, tensor ? hash_type_and_layout(*tensor) : 0));
    ++operand_index;
  }
}

/// Executes a call of a delegate or of an unknown operator. Each of `args` has the access kind that the analysis
/// assigned to the corresponding item of `old_args`, the arguments of the same call in the reference.
void SymbolicExecutor::execute_opaque_call(Hash64 callee_hash, const std::vector<ValueId>& args,
                                           const std::vector<ValueId>& old_args,
                                           const std::vector<ScratchBuffer>& scratch) {
  if (args.size() != old_args.size())
    throw_mismatch(fmt::format("has {} arguments; expected {}", args.size(), old_args.size()));
  std::map<ValueId, AccessKind> access_kinds;
  for (const analysis::Access& access : trace_.original.dataflow.get_accesses(origin_.instruction_index)) {
    const auto [entry, is_new] = access_kinds.try_emplace(access.value, access.kind);
    if (!is_new && entry->second != access.kind) entry->second = AccessKind::ReadWrite;
  }
  std::vector<ops::Operand> operands;
  effects_hash_ = combine_hashes(effects_hash_, callee_hash);
  for (std::size_t i = 0; i < args.size(); ++i) {
    const auto entry = access_kinds.find(old_args[i]);
    const bool is_return_slot = i + 1 == args.size() && entry == access_kinds.end() && method_.get_tensor(args[i]);
    if (is_return_slot) continue;
    operands.push_back({args[i], entry == access_kinds.end() ? AccessKind::Read : entry->second});
    if (operands.back().access_kind != AccessKind::Write)
      effects_hash_ = combine_hashes(effects_hash_, get_term(args[i]));
  }
  check_overlaps(/*call=*/nullptr, operands, scratch);
  // The results are written last, since they may be inside a scratch buffer.
  for (const ScratchBuffer& range : scratch) {
    const ByteRange clobbered{combine_hashes(TermTag::Arena, range.placement.arena, is_reference_),
                              range.placement.offset, range.bytes};
    memory_.write(clobbered, {});
  }
  write_results(effects_hash_, operands);
}

/// Checks that each operand of the tile `call` is the slice `origin_.slice` of the unsplit call's operand, or all of it
/// if it is replicated. Stores that slice of each unsplit result as the tile's result.
void SymbolicExecutor::execute_tile(const KernelCall& call, const std::vector<ops::Operand>& operands,
                                    const std::vector<SymbolicBytes>& contents) {
  const Method& old_method = trace_.shapes.get_method();
  const KernelCall* old_call = old_method.instructions[origin_.instruction_index].get_kernel_call();
  const ReferenceTrace::UnsplitCall& unsplit = trace_.unsplit_calls.at(origin_.instruction_index);
  if (!old_call || old_method.operators[old_call->op].spec != method_.operators[call.op].spec ||
      unsplit.contents.size() != operands.size()) {
    throw_mismatch(fmt::format("is not a tile of source instruction {}", origin_.instruction_index));
  }
  const std::vector<ops::Operand> old_operands = ops::get_tensor_operands(old_method, *old_call);
  if (const auto window = ops::find_window(trace_.shapes, *old_call, old_operands, origin_.slice->axis))
    return execute_window_tile(call, operands, contents, old_operands, *window);
  const auto axes = ops::find_parallel_axes(trace_.shapes, *old_call, old_operands, origin_.slice->axis);
  if (!axes)
    throw_mismatch(
        fmt::format("is split along axis {}, which is not a parallel axis of its operator", origin_.slice->axis));
  check_tile_arguments(call, *old_call, (*axes)[0] != ops::kReplicatedAxis);

  std::optional<ops::SymbolicDim> split_axis_length;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const ValueId old_value = old_operands[i].value;
    Tensor expected = *old_method.get_tensor(old_value);
    SymbolicBytes content = unsplit.contents[i];
    if (const AxisSlice slice{(*axes)[i], origin_.slice->begin, origin_.slice->end};
        slice.axis != ops::kReplicatedAxis) {
      const ops::SymbolicDim dim = trace_.shapes.get_shape(old_value)[slice.axis];
      if (std::exchange(split_axis_length, dim).value_or(dim) != dim)
        throw_mismatch("is split along an axis that may be broadcast");
      if (!dim.is_fixed() && !ops::get_def(method_, call).has(ops::Trait::AcceptsEmptyOperands))
        throw_mismatch("receives a slice that may be empty, which its kernel does not accept");
      content = trace_.slice_tracker.take_slice(content, expected, trace_.shapes.has_fixed_shape(old_value), slice);
      expected.sizes[slice.axis] = slice.end - slice.begin;
    }
    ops::SymbolicDims old_shape = trace_.shapes.get_shape(old_value);
    const ops::SymbolicDims shape = shapes_.get_shape(operands[i].value);
    if ((*axes)[i] != ops::kReplicatedAxis && shape.size() == old_shape.size())
      old_shape[(*axes)[i]] = shape[(*axes)[i]];
    const bool is_read = operands[i].access_kind != AccessKind::Write;
    if (shape != old_shape ||
        hash_type_and_layout(expected) != hash_type_and_layout(*method_.get_tensor(operands[i].value)) ||
        (is_read && content != contents[i])) {
      throw_mismatch(fmt::format("has the wrong slice for operand {}", i));
    }
    if (!is_read) store_content(operands[i].value, content);
  }
}

void SymbolicExecutor::check_tile_arguments(const KernelCall& call, const KernelCall& old_call,
                                            bool is_first_operand_sliced) const {
  const Method& old_method = trace_.shapes.get_method();
  const auto [axis, begin, end] = *origin_.slice;
  for (std::size_t i = 0; i < call.args.size(); ++i) {
    const ValueId arg = call.args[i];
    if (method_.get_tensor(arg) || method_.get_if<TensorList>(arg)) continue;
    const std::string_view name = method_.operators[call.op].spec->parameters[i].name;
    bool is_valid = get_term(arg) == trace_.unsplit_calls.at(origin_.instruction_index).argument_terms[i];
    // Tiling the channels of a depthwise convolution changes `groups` to the tile's channel count.
    if (name == "groups" && axis == 1 && is_first_operand_sliced) is_valid = shapes_.get_literal(arg) == end - begin;
    if (name == "size") {
      const std::vector<ValueId> sizes = method_.get_list_items(arg);
      const std::vector<ValueId> old_sizes = old_method.get_list_items(old_call.args[i]);
      is_valid = sizes.size() == old_sizes.size();
      for (int dim_index = 0; is_valid && dim_index < std::ssize(sizes); ++dim_index) {
        // On the tiled axis, expects -1 (keep the input's size) for a sliced input, and otherwise the tile's length.
        const auto expected = dim_index != axis         ? trace_.shapes.get_literal(old_sizes[dim_index])
                              : is_first_operand_sliced ? -1
                                                        : end - begin;
        is_valid = shapes_.get_literal(sizes[dim_index]) == expected;
      }
    }
    if (!is_valid) throw_mismatch(fmt::format("has a different `{}` argument from the unsplit instruction", name));
  }
}

/// Throws if a written operand or a scratch buffer overlaps another, unless the kernel is safe in place or the
/// reference has the same overlap. `call` is null for a delegate or an unknown operator.
void SymbolicExecutor::check_overlaps(const KernelCall* call, const std::vector<ops::Operand>& operands,
                                      const std::vector<ScratchBuffer>& scratch) {
  std::vector<ByteRange> ranges;
  ranges.reserve(operands.size() + scratch.size());
  for (const ops::Operand& operand : operands) {
    ranges.push_back(method_.get_tensor(operand.value) && operand.access_kind != AccessKind::ShapeOnly
                         ? get_byte_range(operand.value)
                         : ByteRange{});
  }
  for (const auto& [placement, bytes] : scratch)
    ranges.push_back({combine_hashes(TermTag::Arena, placement.arena, is_reference_), placement.offset, bytes});
  const auto first_result_index =
      std::ranges::find(operands, AccessKind::Write, &ops::Operand::access_kind) - operands.begin();
  const auto is_written = [&](std::size_t i) {
    return i >= operands.size() || operands[i].access_kind != AccessKind::Read;
  };
  for (int written_index = 0; written_index < std::ssize(ranges); ++written_index) {
    for (int other_index = 0; is_written(written_index) && other_index < std::ssize(ranges); ++other_index) {
      if (other_index == written_index || !ranges[written_index].overlaps(ranges[other_index])) continue;
      if (call && allows_operand_overlap_ && !is_written(other_index) && written_index == first_result_index &&
          ranges[written_index] == ranges[other_index] &&
          ops::may_overwrite(shapes_, *call, operands, operands[other_index])) {
        continue;
      }
      const std::tuple overlap(origin_.instruction_index, written_index, other_index,
                               std::int64_t(ranges[written_index].offset - ranges[other_index].offset));
      if (is_reference_) trace_.overlaps.insert(overlap);
      if (origin_.is_inserted || !trace_.overlaps.contains(overlap))
        throw_mismatch("overwrites one of its own operands");
    }
  }
}

/// Adds the condition to `effects_hash_`, records or replays the direction, and returns whether `jump` is taken.
bool SymbolicExecutor::execute_jump(const JumpFalseCall& jump) {
  effects_hash_ = combine_hashes(effects_hash_, get_term(jump.condition));
  // A back edge is taken on every other visit, so each loop runs twice.
  if (jump.target <= instruction_index_)
    return taken_back_edges_.erase(instruction_index_) == 0 && taken_back_edges_.insert(instruction_index_).second;
  if (const auto literal = get_literal_condition(shapes_, jump)) return !*literal;
  if (is_reference_) return trace_.jump_decisions.emplace_back(trace_.paths.decide_jump(instruction_index_));
  if (trace_.jump_decisions.empty()) throw_mismatch("is a branch that the original does not reach");
  const bool decision = trace_.jump_decisions.front();
  trace_.jump_decisions.pop_front();
  return decision;
}

void SymbolicExecutor::throw_mismatch(std::string_view reason) const {
  throw VerifierMismatch{fmt::format("instruction {} ({}) {}", instruction_index_,
                                     get_instruction_name(method_, method_.instructions[instruction_index_]), reason)};
}

}  // namespace ptescope::plan::verify
