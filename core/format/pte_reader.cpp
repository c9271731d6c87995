#include "core/format/pte_reader.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <tuple>

#include <schema/pte_generated.h>

#include "core/format/data_store.h"
#include "core/format/flatbuffer_reader.h"
#include "core/format/payload_reader.h"
#include "core/ops/operator_def.h"
#include "core/support/text.h"

namespace ptescope::format {
namespace {

/// State that the reader of a program shares with the readers of its nested programs.
struct PteContext {
  Program& program;
  const LoadOptions& options;
  ReadLimit read_limit;
  DataStore store;
  /// Imported delegates, because many delegates may share a payload. The key is the backend ID, the payload's address
  /// and size, and the keys and values of the compile specs.
  std::map<std::tuple<std::string, const std::byte*, std::uint64_t, std::vector<std::string>>, Delegate>
      delegate_cache = {};
};

/// Sets `delegate.graph`, `summary` and `named_data_keys`. If the payload cannot be parsed, sets `opaque_reason`
/// instead, so that the file still loads. `depth` is the nesting depth of the program that has the delegate.
void import_delegate(Delegate& delegate, const std::string& method_name, PteContext& context, int depth);

class PteReader {
 public:
  PteReader(const Blob& bytes, PteContext& context, int depth)
      : context_(context), read_limit_(context.read_limit), depth_(depth), file_(bytes) {
    std::uint64_t program_bytes = file_.size();
    if (has_magic(file_, /*offset=*/8, "eh00")) {
      // The extended header has its length at byte 12, the program size at 16, and the segment base offset at 24.
      if (file_.size() < 32 || file_.read<std::uint32_t>(12) < 24)
        throw_error("the extended header is corrupt or truncated");
      if (file_.read<std::uint32_t>(12) > kExtendedHeaderBytes)
        record_unknown_feature(fmt::format("bytes of the extended header after the first {}", kExtendedHeaderBytes));
      program_bytes = file_.read<std::uint64_t>(16);
      segment_base_ = file_.read<std::uint64_t>(24);
      if (program_bytes > file_.size()) {
        throw_error("the file is truncated: it has {} bytes, but its flatbuffer alone requires {}",
                    format_thousands(file_.size()), format_thousands(program_bytes));
      }
    }
    flatbuffer_ = ensure_aligned(file_.slice(0, program_bytes));
    root_ = &read_limit_.verify_root<pte::Program>(flatbuffer_, "the program flatbuffer");
    check_unknown_fields(root_, /*known_field_count=*/8, "Program");
    check_data_table_fields();
    if (root_->version() > 0) record_unknown_feature(fmt::format("format version {}", root_->version()));
    read_segments();
    check_data_layout();
  }

  const Blob& get_flatbuffer() const { return flatbuffer_; }

  void read_named_data() {
    for (const pte::NamedData& entry : iterate_tables(root_->named_data())) {
      check_unknown_fields(&entry, /*known_field_count=*/2, "NamedData");
      context_.program.named_data[read_limit_.read_string(entry.key())] = {get_complete_segment(entry.segment_index())};
    }
  }

  std::vector<Method> read_methods() {
    std::vector<Method> methods;
    for (const pte::ExecutionPlan& source : iterate_tables(root_->execution_plan())) {
      Method& method = methods.emplace_back();
      method_name_ = method.name = read_limit_.read_string(source.name());
      try {
        read_method(source, method);
      } catch (const Error& error) {
        throw_error("method '{}' is corrupt: {}", method.name, error.what());
      }
    }
    return methods;
  }

 private:
  static constexpr std::uint32_t kExtendedHeaderBytes = 32;

  /// Adds `description` to `Program::unknown_fields`, which keeps at most 100. Throws instead in a nested program.
  void record_unknown_feature(std::string description) {
    std::vector<std::string>& features = context_.program.unknown_fields;
    // A nested program is copied verbatim, so its unknown fields must not prevent rewriting the outer program.
    // `import_delegate` catches this error, and leaves the payload opaque.
    if (depth_ > 0) throw_error("the nested program contains {}, from a newer exporter", description);
    if (features.size() < 100 && !std::ranges::contains(features, description))
      features.push_back(std::move(description));
  }

  /// Adds to `Program::format_violations`, for the current method, unless its last entry is about that method.
  /// Does nothing in a nested program.
  void record_violation(std::string description, FormatViolation::Kind kind = FormatViolation::Kind::Malformed) {
    std::vector<FormatViolation>& violations = context_.program.format_violations;
    if (depth_ == 0 && (violations.empty() || violations.back().method != method_name_))
      violations.push_back({kind, method_name_, std::move(description)});
  }

  /// Records a violation if `field` is null. The runtime requires such a field even if it is empty. Returns `field`.
  template <class T>
  const T* expect_field(const T* field, std::string_view name) {
    if (!field) record_violation(fmt::format("the field {} is absent", name));
    return field;
  }

  /// Records the violations that make the runtime's `Program::load` fail.
  void check_data_layout() {
    const pte::SubsegmentOffsets* constants = root_->constant_segment();
    const std::size_t offset_count = constants ? get_vector_size(constants->offsets()) : 0;
    if (offset_count == 0) record_violation("it has no constant segment", FormatViolation::Kind::InlineConstants);
    if (offset_count > 1 && get_vector_size(root_->constant_buffer()) > 0)
      record_violation("it has both a constant segment and inline constants");
    if (offset_count > 1 && constants->segment_index() >= segments_.size())
      record_violation("the index of its constant segment is out of range");
    if (root_->named_data()) expect_field(root_->segments(), "Program.segments");
    // The extended header has the total size of the segments at byte 32, if its length includes that field.
    const bool has_total_size =
        segment_base_ != 0 && file_.size() >= 40 && file_.read<std::uint32_t>(12) >= kExtendedHeaderBytes;
    if (has_total_size && !is_truncated_ &&
        file_.read<std::uint64_t>(32) > file_.size() - std::min(segment_base_, file_.size()))
      record_violation("its header declares more segment data than the file holds");
  }

  /// Calls `record_unknown_feature` if `table`, which may be null, has a field after the first `known_field_count`.
  void check_unknown_fields(const void* table, std::size_t known_field_count, std::string_view table_name) {
    if (table && has_field_at_or_after(table, known_field_count))
      record_unknown_feature(fmt::format("fields of {} after the first {}", table_name, known_field_count));
  }

  /// Checks the tables that describe constants, initial values and inline payloads for unknown fields.
  void check_data_table_fields() {
    check_unknown_fields(root_->constant_segment(), /*known_field_count=*/2, "SubsegmentOffsets");
    for (const pte::SubsegmentOffsets& list : iterate_tables(root_->mutable_data_segments()))
      check_unknown_fields(&list, /*known_field_count=*/2, "SubsegmentOffsets");
    for (const pte::Buffer& buffer : iterate_tables(root_->constant_buffer()))
      check_unknown_fields(&buffer, /*known_field_count=*/1, "Buffer");
    for (const pte::BackendDelegateInlineData& data : iterate_tables(root_->backend_delegate_data()))
      check_unknown_fields(&data, /*known_field_count=*/1, "BackendDelegateInlineData");
  }

  void read_segments() {
    std::uint64_t required_file_bytes = 0;
    for (const pte::DataSegment& segment : iterate_tables(root_->segments())) {
      check_unknown_fields(&segment, /*known_field_count=*/2, "DataSegment");
      if (segment.size() == 0) {
        segments_.emplace_back();
        continue;
      }
      if (std::max({segment_base_, segment.offset(), segment.size()}) > kMaxArenaBytes)
        throw_error("segment {} has an invalid offset or size", segments_.size());
      required_file_bytes = std::max(required_file_bytes, segment_base_ + segment.offset() + segment.size());
      const std::uint64_t start_offset = std::min(segment_base_ + segment.offset(), file_.size());
      segments_.push_back(file_.slice(start_offset, std::min(segment.size(), file_.size() - start_offset)));
    }
    is_truncated_ = required_file_bytes > file_.size();
    if (!is_truncated_) return;
    if (!context_.options.allow_truncated || depth_ > 0) {
      throw_error("the file is truncated: expected {} bytes, got {}", format_thousands(required_file_bytes),
                  format_thousands(file_.size()));
    }
    context_.program.missing_data.push_back(
        {MissingData::Cause::Truncated, {}, {}, required_file_bytes - file_.size()});
  }

  /// Returns the segment at `index`, or an empty blob if it is truncated.
  Blob get_complete_segment(std::uint32_t index) const {
    const std::uint64_t bytes = get_table_at(root_->segments(), index, "segment").size();
    return segments_[index].size() == bytes ? segments_[index] : Blob();
  }

  /// Returns the bytes from the start of a tensor's data to the end of its segment or buffer, or an empty blob if they
  /// are out of range. `index` is the tensor's `data_buffer_idx`. `is_mutable` selects initial values, not constants.
  Blob get_tensor_data_tail(std::uint32_t index, bool is_mutable) const {
    const pte::SubsegmentOffsets* offset_table = root_->constant_segment();
    if (is_mutable)
      offset_table =
          get_vector_size(root_->mutable_data_segments()) > 0 ? root_->mutable_data_segments()->Get(0) : nullptr;
    // Without a constant segment, constants are inline in `constant_buffer`. Entry 0 of `offsets` is reserved.
    if (!is_mutable && (!offset_table || get_vector_size(offset_table->offsets()) <= 1) &&
        index < get_vector_size(root_->constant_buffer())) {
      return get_vector_bytes(flatbuffer_, root_->constant_buffer()->Get(index)->storage());
    }
    if (!offset_table || index >= get_vector_size(offset_table->offsets()) ||
        offset_table->segment_index() >= segments_.size())
      return {};
    const Blob& segment = segments_[offset_table->segment_index()];
    const auto offset = get_vector_bytes(flatbuffer_, offset_table->offsets()).read<std::uint64_t>(8ULL * index);
    return offset <= segment.size() ? segment.slice(offset, segment.size() - offset) : Blob();
  }

  Placement read_allocation(const pte::AllocationDetails& allocation) {
    check_unknown_fields(&allocation, /*known_field_count=*/3, "AllocationDetails");
    const std::uint64_t offset = std::uint64_t{allocation.memory_offset_high()} << 32 | allocation.memory_offset_low();
    if (offset > kMaxArenaBytes) throw_error("memory offset {} exceeds the limit of {}", offset, kMaxArenaBytes);
    return {allocation.memory_id(), offset};
  }

  Tensor read_tensor(const pte::Tensor& source, const std::string& method_name) {
    check_unknown_fields(&source, /*known_field_count=*/10, "Tensor");
    check_unknown_fields(source.extra_tensor_info(), /*known_field_count=*/5, "ExtraTensorInfo");
    const bool is_newer_dtype = source.scalar_type() > static_cast<int>(DType::UInt64);
    if (is_newer_dtype) record_unknown_feature(fmt::format("scalar type {}", source.scalar_type()));
    if (source.storage_offset() != 0 || source.layout() != 0)
      record_unknown_feature("a tensor with a storage offset or a sparse layout");
    if (source.storage_offset() != 0) record_violation("a tensor has a storage offset");
    if (get_vector_size(expect_field(source.sizes(), "Tensor.sizes")) !=
        get_vector_size(expect_field(source.dim_order(), "Tensor.dim_order")))
      record_violation("a tensor's dim_order does not list its dimensions");
    // 0 is STATIC, 1 is DYNAMIC_BOUND, and 2 is DYNAMIC_UNBOUND.
    if (source.shape_dynamism() < 0 || source.shape_dynamism() > 2)
      throw_error("a tensor has invalid shape_dynamism {}", source.shape_dynamism());

    Tensor tensor = make_validated_tensor(is_newer_dtype ? DType::UInt8 : decode_dtype(source.scalar_type()),
                                          read_limit_.read_vector<std::int64_t>(source.sizes()),
                                          read_limit_.read_vector<std::uint8_t>(source.dim_order()));
    tensor.dynamism = static_cast<ShapeDynamism>(source.shape_dynamism());
    tensor.requires_grad = source.requires_grad();
    if (source.allocation_info()) tensor.placement = read_allocation(*source.allocation_info());
    const pte::ExtraTensorInfo* extra_info = source.extra_tensor_info();
    if (extra_info) {
      tensor.name = read_limit_.read_string(extra_info->fully_qualified_name());
      tensor.device = {extra_info->device_type(), extra_info->device_index()};
      // Location 0 is SEGMENT, and 1 is EXTERNAL.
      if (extra_info->location() != 0 && extra_info->location() != 1)
        record_unknown_feature(fmt::format("data location {}", extra_info->location()));
    }
    if (extra_info && extra_info->location() == 1) {
      tensor.source = DataSource::External;
      tensor.data = context_.store.resolve_tensor_data(method_name, tensor);
    } else if (source.data_buffer_idx() > 0) {
      tensor.source = DataSource::Embedded;
      const Blob data = get_tensor_data_tail(source.data_buffer_idx(), tensor.placement.has_value());
      if (data.size() >= tensor.get_size_bytes()) {
        tensor.data = data.slice(0, tensor.get_size_bytes());
      } else if (!is_truncated_) {
        const std::string description = tensor.name.empty() ? describe_tensor(tensor) : tensor.name;
        context_.program.missing_data.push_back(
            {MissingData::Cause::OutOfRange, method_name, description, tensor.get_size_bytes()});
      }
    }
    return tensor;
  }

  Value read_value(const pte::EValue& value, const std::string& method_name) {
    check_unknown_fields(&value, /*known_field_count=*/2, "EValue");
    if (const auto* tensor = value.val_as_Tensor()) return read_tensor(*tensor, method_name);
    if (value.val_type() > pte::KernelTypes::MAX) {
      record_unknown_feature(fmt::format("value type {}", to_index(value.val_type())));
    } else if (value.val_type() != pte::KernelTypes::NONE) {
      check_unknown_fields(value.val(), /*known_field_count=*/1, "a literal");
    }
    if (const auto* integer = value.val_as_Int()) return integer->int_val();
    if (const auto* bool_value = value.val_as_Bool()) return bool_value->bool_val();
    if (const auto* double_value = value.val_as_Double()) return double_value->double_val();
    if (const auto* string_value = value.val_as_String())
      return read_limit_.read_string(expect_field(string_value->string_val(), "String.string_val"));
    if (const auto* int_list = value.val_as_IntList()) {
      IntList list;
      // Clamping keeps a 64-bit index out of range, for `validate_references`.
      for (const auto item : read_limit_.read_vector<std::int64_t>(expect_field(int_list->items(), "IntList.items")))
        list.items.push_back(static_cast<ValueId>(std::clamp<std::int64_t>(item, INT32_MIN, INT32_MAX)));
      return list;
    }
    if (const auto* double_list = value.val_as_DoubleList())
      return read_limit_.read_vector<double>(expect_field(double_list->items(), "DoubleList.items"));
    if (const auto* bool_list = value.val_as_BoolList())
      return read_limit_.read_vector<bool>(expect_field(bool_list->items(), "BoolList.items"));
    if (const auto* list = value.val_as_TensorList())
      return TensorList{read_limit_.read_vector<ValueId>(expect_field(list->items(), "TensorList.items"))};
    if (const auto* list = value.val_as_OptionalTensorList()) {
      return TensorList{read_limit_.read_vector<ValueId>(expect_field(list->items(), "TensorList.items")),
                        /*has_optional_items=*/true};
    }
    if (value.val_type() <= pte::KernelTypes::MAX && value.val_type() != pte::KernelTypes::Null)
      record_violation("a value has no type or no contents");
    return Null{};
  }

  /// Reads a kernel call. Clears the `spec` of its operator in `method` if the arguments do not match that schema.
  KernelCall read_kernel_call(const pte::KernelCall& source, Method& method) {
    check_unknown_fields(&source, /*known_field_count=*/2, "KernelCall");
    KernelCall call{static_cast<OperatorId>(source.op_index()),
                    read_limit_.read_vector<ValueId>(expect_field(source.args(), "KernelCall.args"))};
    if (to_index(call.op) >= method.operators.size())
      throw_error("operator index {} is out of range (count: {})", source.op_index(), method.operators.size());
    if (std::ranges::contains(call.args, kNoValue)) throw_error("a kernel call has invalid value index -1");
    const OperatorSpec*& spec = method.operators[call.op].spec;
    // An earlier call with other arguments may have cleared `spec`, but that does not change the calling convention.
    const Operator& op = method.operators[call.op];
    const ops::OperatorDef* def = spec ? &ops::get_def(op) : ops::find_operator(op.get_full_name());
    // The return slot is an extra last argument, which refers to the value that the operator returns.
    const bool has_return_slot = !def || !def->has(ops::Trait::NoReturnSlot);
    if (has_return_slot && !call.args.empty()) {
      call.result = call.args.back();
      call.args.pop_back();
    }
    // An operator's arguments can differ between releases. On a mismatch with its schema, treat it as opaque.
    if (spec && (spec->parameters.size() != call.args.size() || (has_return_slot && call.result == kNoValue))) {
      spec = nullptr;
    }
    return call;
  }

  /// `chain_start_index` is the index in `method.instructions` of the chain's first instruction.
  Instruction read_instruction(const pte::Instruction& source, int chain_start_index, Method& method) {
    check_unknown_fields(&source, /*known_field_count=*/2, "Instruction");
    if (const auto* kernel = source.instr_args_as_KernelCall()) return {read_kernel_call(*kernel, method)};
    if (const auto* delegate_call = source.instr_args_as_DelegateCall()) {
      check_unknown_fields(delegate_call, /*known_field_count=*/3, "DelegateCall");
      DelegateCall call{static_cast<DelegateId>(delegate_call->delegate_index()),
                        read_limit_.read_vector<ValueId>(expect_field(delegate_call->args(), "DelegateCall.args"))};
      for (const pte::DelegateScratch& scratch : iterate_tables(delegate_call->scratch())) {
        check_unknown_fields(&scratch, /*known_field_count=*/2, "DelegateScratch");
        if (scratch.size() > kMaxArenaBytes)
          throw_error("delegate scratch size {} exceeds the limit of {}", scratch.size(), kMaxArenaBytes);
        call.scratch.push_back(
            {read_allocation(require_table(scratch.allocation(), "a scratch allocation")), scratch.size()});
      }
      return {std::move(call)};
    }
    if (const auto* move = source.instr_args_as_MoveCall()) {
      check_unknown_fields(move, /*known_field_count=*/2, "MoveCall");
      return {MoveCall{static_cast<ValueId>(move->move_from()), static_cast<ValueId>(move->move_to())}};
    }
    if (const auto* jump = source.instr_args_as_JumpFalseCall()) {
      check_unknown_fields(jump, /*known_field_count=*/2, "JumpFalseCall");
      const auto target_index = static_cast<int>(std::int64_t{chain_start_index} + jump->destination_instruction());
      return {JumpFalseCall{static_cast<ValueId>(jump->cond_value_index()), target_index}};
    }
    if (const auto* free = source.instr_args_as_FreeCall()) {
      check_unknown_fields(free, /*known_field_count=*/1, "FreeCall");
      return {FreeCall{static_cast<ValueId>(free->value_index())}};
    }
    if (source.instr_args_type() <= pte::InstructionArguments::MAX)
      throw_error("instruction {} is empty", method.instructions.size());
    record_unknown_feature(fmt::format("instruction type {}", to_index(source.instr_args_type())));
    return {KernelCall{method.operators.add(ops::make_operator("unknown::instruction")), {}}};
  }

  void read_chain(const pte::Chain& chain, Method& method) {
    check_unknown_fields(&chain, /*known_field_count=*/4, "Chain");
    const int chain_start_index = std::ssize(method.instructions);
    if (chain_start_index == 0) method.instructions.reserve(get_vector_size(chain.instructions()));
    for (const pte::Instruction& instruction :
         iterate_tables(expect_field(chain.instructions(), "Chain.instructions"))) {
      method.instructions.push_back(read_instruction(instruction, chain_start_index, method));
    }
    if (get_vector_size(chain.stacktrace()) != get_vector_size(chain.instructions())) return;
    for (int index = chain_start_index; const pte::FrameList& trace : iterate_tables(chain.stacktrace())) {
      check_unknown_fields(&trace, /*known_field_count=*/1, "FrameList");
      DebugOrigin origin;
      for (const pte::Frame& frame : iterate_tables(trace.items())) {
        check_unknown_fields(&frame, /*known_field_count=*/4, "Frame");
        origin.frames.push_back({read_limit_.read_string(frame.filename()), frame.lineno(),
                                 read_limit_.read_string(frame.name()), read_limit_.read_string(frame.context())});
      }
      method.instructions[index++].origin = std::make_shared<const DebugOrigin>(std::move(origin));
      method.has_stack_traces = true;
    }
  }

  Delegate read_delegate(const pte::BackendDelegate& source, const std::string& method_name) {
    check_unknown_fields(&source, /*known_field_count=*/3, "BackendDelegate");
    const pte::BackendDelegateDataReference& reference = require_table(source.processed(), "a delegate's payload");
    check_unknown_fields(&reference, /*known_field_count=*/2, "BackendDelegateDataReference");
    // Location 0 is INLINE, and 1 is SEGMENT.
    if (reference.location() != 0 && reference.location() != 1)
      record_unknown_feature(fmt::format("payload location {}", reference.location()));
    const Blob payload =
        reference.location()
            ? get_complete_segment(reference.index())
            : get_vector_bytes(flatbuffer_,
                               get_table_at(root_->backend_delegate_data(), reference.index(), "payload").data());
    const std::string backend = read_limit_.read_string(source.id());
    std::vector<CompileSpec> compile_specs;
    std::vector<std::string> compile_spec_texts;
    for (const pte::CompileSpec& spec : iterate_tables(source.compile_specs())) {
      check_unknown_fields(&spec, /*known_field_count=*/2, "CompileSpec");
      compile_specs.push_back({read_limit_.read_string(expect_field(spec.key(), "CompileSpec.key")),
                               get_vector_bytes(flatbuffer_, expect_field(spec.value(), "CompileSpec.value"))});
      read_limit_.consume_bytes(compile_specs.back().value.size());
      compile_spec_texts.push_back(compile_specs.back().key);
      compile_spec_texts.emplace_back(compile_specs.back().value.as_string_view());
    }
    const auto [it, is_new] =
        context_.delegate_cache.try_emplace({backend, payload.data(), payload.size(), std::move(compile_spec_texts)});
    // A payload with several graphs selects one by `method_name`, so its summary is specific to the method.
    if (is_new || (it->second.summary && it->second.summary->signatures.size() > 1)) {
      Delegate imported{backend, payload, compile_specs};
      import_delegate(imported, method_name, context_, depth_);
      it->second = std::move(imported);
    }
    Delegate delegate = it->second;
    // Copying `named_data_keys` from the cache is charged to the limit at one byte per key.
    read_limit_.consume_bytes(delegate.named_data_keys.size());
    delegate.compile_specs = std::move(compile_specs);
    return delegate;
  }

  void read_arenas(const pte::ExecutionPlan& source, Method& method) {
    const auto sizes = read_limit_.read_vector<std::uint64_t>(
        expect_field(source.non_const_buffer_sizes(), "ExecutionPlan.non_const_buffer_sizes"));
    // Entry 0 is reserved: arena ids start at 1.
    for (const std::uint64_t bytes : sizes | std::views::drop(1)) {
      if (bytes > kMaxArenaBytes) throw_error("an arena has invalid size {}", static_cast<std::int64_t>(bytes));
      method.arenas.push_back({bytes});
    }
    for (const pte::NonConstBufferDevice& device : iterate_tables(source.non_const_buffer_device())) {
      check_unknown_fields(&device, /*known_field_count=*/3, "NonConstBufferDevice");
      if (device.buffer_idx() < 0 || device.buffer_idx() > std::ssize(method.arenas))
        throw_error("non_const_buffer_device references undefined arena {}", device.buffer_idx());
      if (device.buffer_idx() > 0)
        method.arenas[device.buffer_idx() - 1].device = {device.device_type(), device.device_index()};
    }
  }

  void read_method(const pte::ExecutionPlan& source, Method& method) {
    check_unknown_fields(&source, /*known_field_count=*/10, "ExecutionPlan");
    if (const pte::ContainerMetadata* trees = source.container_meta_type()) {
      check_unknown_fields(trees, /*known_field_count=*/2, "ContainerMetadata");
      method.input_tree = read_limit_.read_string(trees->encoded_inp_str());
      method.output_tree = read_limit_.read_string(trees->encoded_out_str());
    }
    method.values.reserve(get_vector_size(source.values()));
    for (const pte::EValue& value : iterate_tables(expect_field(source.values(), "ExecutionPlan.values")))
      method.values.add(read_value(value, method.name));
    method.inputs = read_limit_.read_vector<ValueId>(expect_field(source.inputs(), "ExecutionPlan.inputs"));
    method.outputs = read_limit_.read_vector<ValueId>(expect_field(source.outputs(), "ExecutionPlan.outputs"));
    for (const pte::Operator& source_operator : iterate_tables(source.operators())) {
      check_unknown_fields(&source_operator, /*known_field_count=*/2, "Operator");
      Operator op{read_limit_.read_string(source_operator.name()), read_limit_.read_string(source_operator.overload())};
      op.spec = ops::find_operator(op.get_full_name());
      method.operators.add(std::move(op));
    }
    for (const pte::BackendDelegate& delegate :
         iterate_tables(expect_field(source.delegates(), "ExecutionPlan.delegates"))) {
      method.delegates.add(read_delegate(delegate, method.name));
    }
    expect_field(source.name(), "ExecutionPlan.name");
    if (get_vector_size(source.chains()) == 0) record_violation("it has no chain of instructions");
    for (const pte::Chain& chain : iterate_tables(source.chains())) read_chain(chain, method);
    read_arenas(source, method);
    validate_references(method);
    infer_payload_bounds(method, read_limit_);
  }

  PteContext& context_;
  ReadLimit& read_limit_;
  int depth_;  ///< The nesting depth: 0 for the outermost program.
  Blob file_;
  Blob flatbuffer_;
  const pte::Program* root_ = nullptr;
  std::uint64_t segment_base_ = 0;  ///< The byte offset in `file_` that the segments' offsets are relative to.
  std::vector<Blob> segments_;
  bool is_truncated_ = false;
  std::string method_name_;  ///< The name of the method that is being read. Empty before the first one.
};

/// Returns the method `forward` of the .pte in `payload`. `depth` is the nesting depth of the enclosing program.
Method import_nested_program(const Blob& payload, PteContext& context, int depth) {
  constexpr int kMaxNestingDepth = 8;
  if (depth >= kMaxNestingDepth) throw_error("programs are nested more than {} deep", kMaxNestingDepth);
  std::vector<Method> methods = PteReader(payload, context, depth + 1).read_methods();
  const auto forward = std::ranges::find(methods, "forward", &Method::name);
  if (forward == methods.end()) throw_error("the nested program has no method named forward");
  return std::move(*forward);
}

void import_delegate(Delegate& delegate, const std::string& method_name, PteContext& context, int depth) {
  try {
    if (PayloadReader* read_payload = find_payload_reader(delegate.backend)) {
      PayloadContents contents =
          read_payload({delegate.payload, method_name, context.read_limit, context.store, delegate.compile_specs});
      if (contents.graph) {
        validate_references(*contents.graph);
        delegate.graph = std::make_shared<const Method>(*std::move(contents.graph));
      }
      if (contents.summary) delegate.summary = std::make_shared<const PayloadSummary>(*std::move(contents.summary));
      delegate.named_data_keys = std::move(contents.named_data_keys);
    } else if (delegate.is_nested_program()) {
      delegate.graph = std::make_shared<const Method>(import_nested_program(delegate.payload, context, depth));
    }
  } catch (const Error& error) {
    delegate.opaque_reason = error.what();
  }
}

}  // namespace

void import_payloads(Method& method, Program& program) {
  const LoadOptions options;
  for (Delegate& delegate : method.delegates) {
    if (delegate.graph || program.file.bytes.contains_slice(delegate.payload)) continue;
    PteContext context{program, options, ReadLimit(delegate.payload.size()), DataStore(program, options)};
    import_delegate(delegate, method.name, context, /*depth=*/0);
    if (!delegate.opaque_reason.empty())
      throw_error("a new {} payload cannot be read back: {}", delegate.backend, delegate.opaque_reason);
  }
}

void read_pte(const Blob& bytes, const LoadOptions& options, Program& program) {
  PteContext context{program, options, ReadLimit(bytes.size()), DataStore(program, options)};
  PteReader reader(bytes, context, /*depth=*/0);
  program.flatbuffer = reader.get_flatbuffer();
  reader.read_named_data();
  program.methods = reader.read_methods();
  context.store.finalize_missing_data();
}

}  // namespace ptescope::format
