#include "core/format/save.h"

#include <algorithm>
#include <bit>
#include <set>

#include <schema/pte_generated.h>

#include "core/format/segment_layout.h"
#include "core/program/backend_traits.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/overloaded.h"

namespace ptescope::format {
namespace {

using flatbuffers::Offset;

/// The exporter's default alignments, in bytes, of the data of a tensor and of a segment.
constexpr std::uint64_t kTensorAlignment = 16;
constexpr std::uint64_t kSegmentAlignment = 128;

/// Returns the largest power of two that divides the offset of `bytes` in the source .pte, clamped to between
/// `kTensorAlignment` and `kMaxPageBytes`. Returns `fallback` if `bytes` is not from the source file. The format itself
/// does not record alignment.
std::uint64_t infer_original_alignment(const Program& program, const Blob& bytes, std::uint64_t fallback) {
  constexpr std::uint64_t kMaxPageBytes = 16384;
  if (!program.file.bytes.contains_slice(bytes) || !program.file.bytes.contains_slice(program.flatbuffer))
    return fallback;
  const std::uint64_t offset = bytes.data() - program.flatbuffer.data();
  return std::max(kTensorAlignment, std::uint64_t{1} << std::countr_zero(offset | kMaxPageBytes));
}

class PteWriter {
 public:
  explicit PteWriter(const Program& program)
      : program_(program),
        constants_(build_subsegments(/*is_mutable=*/false)),
        initial_data_(build_subsegments(/*is_mutable=*/true)) {}

  std::vector<Blob> write() && {
    const auto constants = write_subsegments(constants_, /*is_mutable=*/false);
    std::vector<Offset<pte::SubsegmentOffsets>> initial_data;
    if (initial_data_.offsets.size() > 1) initial_data.push_back(write_subsegments(initial_data_, /*is_mutable=*/true));
    const auto methods = write_vector(program_.methods, [&](const Method& method) { return write_method(method); });
    std::vector<Offset<pte::NamedData>> named_data;
    for (const auto& [key, entry] : program_.named_data) {
      if (entry.is_external) continue;
      const std::uint32_t segment_index = get_or_add_segment(entry.data, copied_keys_.contains(key));
      named_data.push_back(pte::CreateNamedData(builder_, builder_.CreateString(key), segment_index));
    }
    const auto empty_constant_buffer = builder_.CreateVector(std::vector<Offset<pte::Buffer>>());
    const auto empty_delegate_data = builder_.CreateVector(std::vector<Offset<pte::BackendDelegateInlineData>>());
    const auto segments = builder_.CreateVector(segments_);
    const auto mutable_data_segments = builder_.CreateVector(initial_data);
    const auto named_data_vector = builder_.CreateVector(named_data);
    pte::FinishProgramBuffer(
        builder_, pte::CreateProgram(builder_, /*version=*/0, methods, empty_constant_buffer, empty_delegate_data,
                                     segments, constants, mutable_data_segments, named_data_vector));
    return assemble_file();
  }

 private:
  /// Returns the data of the embedded tensors: the initial values if `is_mutable`, and otherwise the constants.
  std::vector<Blob> collect_tensor_data(bool is_mutable) const {
    std::vector<Blob> blobs;
    for (const Method& method : program_.methods) {
      for (const Value& value : method.values) {
        const auto* tensor = std::get_if<Tensor>(&value);
        if (!tensor || tensor->source != DataSource::Embedded || tensor->placement.has_value() != is_mutable) continue;
        if (tensor->is_data_missing()) throw_rejected("the data of a {} tensor is missing", describe_tensor(*tensor));
        blobs.push_back(tensor->data);
      }
    }
    return blobs;
  }

  /// Returns the largest alignment that all of `blobs` had in the source file, ignoring those from elsewhere. Returns
  /// `kTensorAlignment` if none is from the source file.
  std::uint64_t infer_tensor_alignment(const std::vector<Blob>& blobs) const {
    std::uint64_t alignment = 0;
    for (const Blob& blob : blobs) alignment |= infer_original_alignment(program_, blob, /*fallback=*/0);
    return alignment ? alignment & -alignment : kTensorAlignment;  // The lowest set bit is the minimum.
  }

  SubsegmentTable build_subsegments(bool is_mutable) const {
    const std::vector<Blob> blobs = collect_tensor_data(is_mutable);
    // Initial values are copied out of the file, so only constants need their alignment.
    return {blobs, is_mutable ? 1 : infer_tensor_alignment(blobs)};
  }

  /// Appends a segment with `content`, and returns its index.
  std::uint32_t add_segment(const ChunkList& content, std::uint64_t alignment) {
    if (content.size_bytes == 0) alignment = 1;
    base_alignment_ = std::max(base_alignment_, alignment);
    segments_.push_back(
        pte::CreateDataSegment(builder_, segment_data_.pad_to_alignment(alignment), content.size_bytes));
    segment_data_.append(content);
    return segments_.size() - 1;
  }

  /// Returns the index of the segment for `bytes`, adding one if necessary. It keeps the alignment that `bytes` had in
  /// the source file, but at most `kSegmentAlignment` if `is_copied_at_load` (the backend copies the data at load).
  std::uint32_t get_or_add_segment(const Blob& bytes, bool is_copied_at_load) {
    const auto [it, is_new] = segment_indices_.try_emplace({bytes.data(), bytes.size()});
    const std::uint64_t original_alignment = infer_original_alignment(
        program_, bytes, bytes.size() < kSegmentAlignment ? kTensorAlignment : kSegmentAlignment);
    if (is_new)
      it->second =
          add_segment({{bytes}, bytes.size()},
                      is_copied_at_load ? std::min(original_alignment, kSegmentAlignment) : original_alignment);
    return it->second;
  }

  /// Adds the segment of `subsegments` and writes its offset table. `is_mutable` is true for the initial values, and
  /// false for the constants.
  Offset<pte::SubsegmentOffsets> write_subsegments(const SubsegmentTable& subsegments, bool is_mutable) {
    const std::uint32_t segment_index = add_segment(
        subsegments.segment, std::max(kSegmentAlignment, infer_tensor_alignment(collect_tensor_data(is_mutable))));
    return pte::CreateSubsegmentOffsets(builder_, segment_index, builder_.CreateVector(subsegments.offsets));
  }

  template <class Items, class Write>
  auto write_vector(const Items& items, Write write_item)
      -> Offset<flatbuffers::Vector<decltype(write_item(*items.begin()))>> {
    std::vector<decltype(write_item(*items.begin()))> offsets;
    offsets.reserve(items.size());
    for (const auto& item : items) offsets.push_back(write_item(item));
    return builder_.CreateVector(offsets);
  }

  template <class To, class From>
  Offset<flatbuffers::Vector<To>> write_scalar_vector(const std::vector<From>& items) {
    return write_vector(items, [](const From& item) { return static_cast<To>(item); });
  }

  Offset<pte::AllocationDetails> write_allocation(Placement placement) {
    return pte::CreateAllocationDetails(builder_, placement.arena, static_cast<std::uint32_t>(placement.offset),
                                        static_cast<std::uint32_t>(placement.offset >> 32));
  }

  Offset<pte::Tensor> write_tensor(const Tensor& tensor) {
    if (std::ranges::any_of(tensor.sizes, [](std::int64_t size) { return size > INT32_MAX; })) {
      throw_rejected("cannot serialize a {} tensor: a dimension exceeds the int32 range", describe_tensor(tensor));
    }
    const bool is_external = tensor.source == DataSource::External;
    Offset<pte::ExtraTensorInfo> extra_info;
    if (is_external || !tensor.name.empty() || tensor.device != Device{}) {
      const auto name =
          tensor.name.empty() && !is_external ? Offset<flatbuffers::String>() : builder_.CreateString(tensor.name);
      // Location 0 is SEGMENT, and 1 is EXTERNAL.
      extra_info =
          pte::CreateExtraTensorInfo(builder_, /*mutable_data_segments_idx=*/0, name, /*location=*/is_external ? 1 : 0,
                                     tensor.device.type, tensor.device.index);
    }
    const SubsegmentTable& subsegments = tensor.placement ? initial_data_ : constants_;
    const auto sizes = write_scalar_vector<std::int32_t>(tensor.sizes);
    const auto dim_order = builder_.CreateVector(tensor.dim_order);
    const auto allocation = tensor.placement ? write_allocation(*tensor.placement) : Offset<pte::AllocationDetails>();
    return pte::CreateTensor(
        builder_, static_cast<std::int8_t>(tensor.dtype), /*storage_offset=*/0, sizes, dim_order, tensor.requires_grad,
        /*data_buffer_idx=*/tensor.source == DataSource::Embedded ? subsegments.get_index(tensor.data) : 0, allocation,
        /*layout=*/0, static_cast<std::int8_t>(tensor.dynamism), extra_info);
  }

  template <class T>
  Offset<pte::EValue> write_evalue(Offset<T> content) {
    return pte::CreateEValue(builder_, pte::KernelTypesTraits<T>::enum_value, content.Union());
  }

  Offset<pte::EValue> write_value(const Value& value) {
    return std::visit(
        Overloaded{
            [&](Null) { return write_evalue(pte::CreateNull(builder_)); },
            [&](std::int64_t integer) { return write_evalue(pte::CreateInt(builder_, integer)); },
            [&](bool bool_value) { return write_evalue(pte::CreateBool(builder_, bool_value)); },
            [&](double double_value) {
              builder_.ForceDefaults(true);  // Otherwise -0.0, which equals the default, would lose its sign.
              const auto double_offset = pte::CreateDouble(builder_, double_value);
              builder_.ForceDefaults(false);
              return write_evalue(double_offset);
            },
            [&](const Tensor& tensor) { return write_evalue(write_tensor(tensor)); },
            [&](const std::string& text) {
              return write_evalue(pte::CreateString(builder_, builder_.CreateString(text)));
            },
            [&](const IntList& list) {
              return write_evalue(pte::CreateIntList(builder_, write_scalar_vector<std::int64_t>(list.items)));
            },
            [&](const std::vector<double>& list) {
              return write_evalue(pte::CreateDoubleList(builder_, builder_.CreateVector(list)));
            },
            [&](const std::vector<bool>& list) {
              return write_evalue(pte::CreateBoolList(builder_, builder_.CreateVector(list)));
            },
            [&](const TensorList& list) {
              const auto items = write_scalar_vector<std::int32_t>(list.items);
              return list.has_optional_items ? write_evalue(pte::CreateOptionalTensorList(builder_, items))
                                             : write_evalue(pte::CreateTensorList(builder_, items));
            },
        },
        value);
  }

  Offset<pte::Instruction> write_instruction(const Instruction& instruction) {
    const auto make_instruction = [&]<class T>(Offset<T> call) {
      return pte::CreateInstruction(builder_, pte::InstructionArgumentsTraits<T>::enum_value, call.Union());
    };
    return std::visit(
        Overloaded{
            [&](const KernelCall& call) {
              std::vector<ValueId> args = call.args;
              if (call.result != kNoValue) args.push_back(call.result);
              return make_instruction(
                  pte::CreateKernelCall(builder_, to_index(call.op), write_scalar_vector<std::int32_t>(args)));
            },
            [&](const DelegateCall& call) {
              const auto args = write_scalar_vector<std::int32_t>(call.args);
              const auto write_scratch = [&](const ScratchBuffer& scratch) {
                return pte::CreateDelegateScratch(builder_, write_allocation(scratch.placement), scratch.bytes);
              };
              return make_instruction(
                  pte::CreateDelegateCall(builder_, to_index(call.delegate), args,
                                          // An offset of 0 omits the field.
                                          call.scratch.empty() ? 0 : write_vector(call.scratch, write_scratch)));
            },
            [&](const MoveCall& call) {
              return make_instruction(pte::CreateMoveCall(builder_, to_index(call.from), to_index(call.to)));
            },
            [&](const JumpFalseCall& call) {
              return make_instruction(pte::CreateJumpFalseCall(builder_, to_index(call.condition), call.target));
            },
            [&](const FreeCall& call) { return make_instruction(pte::CreateFreeCall(builder_, to_index(call.value))); },
        },
        instruction.call);
  }

  Offset<pte::Chain> write_chain(const Method& method) {
    const auto write_stack_trace = [&](const Instruction& instruction) {
      const auto write_frame = [&](const SourceFrame& frame) {
        return pte::CreateFrameDirect(builder_, frame.file.c_str(), frame.line, frame.function.c_str(),
                                      frame.code.c_str());
      };
      return pte::CreateFrameList(
          builder_,
          write_vector(instruction.origin ? instruction.origin->frames : std::vector<SourceFrame>(), write_frame));
    };
    const auto empty_vector = builder_.CreateVector(std::vector<std::int32_t>());
    const auto instructions = write_vector(
        method.instructions, [&](const Instruction& instruction) { return write_instruction(instruction); });
    // The chain's inputs and outputs are empty. A stack trace offset of 0 omits the field.
    return pte::CreateChain(builder_, empty_vector, empty_vector, instructions,
                            method.has_stack_traces ? write_vector(method.instructions, write_stack_trace) : 0);
  }

  Offset<pte::BackendDelegate> write_delegate(const Delegate& delegate) {
    const auto backend = builder_.CreateString(delegate.backend);
    const bool is_copied_at_load = delegate.graph && !get_backend_traits(delegate.backend).reads_weights_in_place;
    // Location 1 is SEGMENT.
    const auto payload = pte::CreateBackendDelegateDataReference(
        builder_, /*location=*/1, get_or_add_segment(delegate.payload, is_copied_at_load));
    if (is_copied_at_load) copied_keys_.insert_range(delegate.named_data_keys);
    return pte::CreateBackendDelegate(
        builder_, backend, payload, write_vector(delegate.compile_specs, [&](const CompileSpec& spec) {
          const auto key = builder_.CreateString(spec.key);
          return pte::CreateCompileSpec(
              builder_, key,
              builder_.CreateVector(reinterpret_cast<const std::uint8_t*>(spec.value.data()), spec.value.size()));
        }));
  }

  Offset<pte::ExecutionPlan> write_method(const Method& method) {
    std::vector<std::int64_t> arena_bytes{0};  // Entry 0 is reserved: arena ids start at 1.
    std::vector<Offset<pte::NonConstBufferDevice>> devices;
    for (const Arena& arena : method.arenas) {
      if (arena.device != Device{}) {
        devices.push_back(
            pte::CreateNonConstBufferDevice(builder_, arena_bytes.size(), arena.device.type, arena.device.index));
      }
      arena_bytes.push_back(arena.bytes);
    }
    const auto name = builder_.CreateString(method.name);
    const auto container_metadata =
        pte::CreateContainerMetadataDirect(builder_, method.input_tree.c_str(), method.output_tree.c_str());
    const auto values = write_vector(method.values, [&](const Value& value) { return write_value(value); });
    const auto inputs = write_scalar_vector<std::int32_t>(method.inputs);
    const auto outputs = write_scalar_vector<std::int32_t>(method.outputs);
    const auto chains = builder_.CreateVector(std::vector{write_chain(method)});
    const auto operators = write_vector(method.operators, [&](const Operator& op) {
      return pte::CreateOperatorDirect(builder_, op.name.c_str(), op.overload.c_str());
    });
    const auto delegates =
        write_vector(method.delegates, [&](const Delegate& delegate) { return write_delegate(delegate); });
    const auto arenas = builder_.CreateVector(arena_bytes);
    return pte::CreateExecutionPlan(builder_, name, container_metadata, values, inputs, outputs, chains, operators,
                                    delegates, arenas, devices.empty() ? 0 : builder_.CreateVector(devices));
  }

  /// Inserts the extended header after the file identifier, and appends the segments.
  std::vector<Blob> assemble_file() {
    const Blob flatbuffer =
        Blob::from_string({reinterpret_cast<const char*>(builder_.GetBufferPointer()), builder_.GetSize()});
    if (segment_data_.size_bytes == 0) return {flatbuffer};
    constexpr std::uint64_t kHeaderBytes = 32;
    const std::uint64_t program_bytes = flatbuffer.size() + kHeaderBytes;
    ChunkList file;
    // The first four bytes are the offset of the root table, which moves by the size of the header.
    file.append(
        Blob::from_vector(std::vector<std::uint32_t>{flatbuffer.read<std::uint32_t>(0) + std::uint32_t{kHeaderBytes}}));
    file.append(Blob::from_string("ET12eh00"));
    file.append(Blob::from_vector(std::vector<std::uint32_t>{kHeaderBytes}));
    // The header continues with the program size, the segment base offset and the segment data size.
    file.append(Blob::from_vector(
        std::vector{program_bytes, align_up(program_bytes, base_alignment_), segment_data_.size_bytes}));
    // The flatbuffer's first 8 bytes, the root offset and the identifier "ET12", were written above.
    file.append(flatbuffer.slice(8, flatbuffer.size() - 8));
    file.pad_to_alignment(base_alignment_);
    file.append(segment_data_);
    return file.chunks;
  }

  const Program& program_;
  SubsegmentTable constants_;
  SubsegmentTable initial_data_;  ///< The initial values of mutable tensors.
  flatbuffers::FlatBufferBuilder builder_;
  ChunkList segment_data_;
  std::set<std::string> copied_keys_;                ///< The keys of the named data that backends copy at load.
  std::uint64_t base_alignment_ = kTensorAlignment;  ///< The alignment of the segment base offset.
  std::vector<Offset<pte::DataSegment>> segments_;
  /// The index in `segments_` of each blob that `get_or_add_segment` added, by address and size.
  std::map<std::pair<const std::byte*, std::uint64_t>, std::uint32_t> segment_indices_;
};

}  // namespace

void require_pte(const Program& program) {
  if (program.is_ptn()) {
    throw_rejected(
        "the file is a .ptn, whose engine lowers each graph and plans its memory at load; only a .pte can be "
        "replanned, partitioned or rewritten");
  }
}

std::vector<Blob> serialize_program(const Program& program) {
  require_pte(program);
  if (!program.unknown_fields.empty()) {
    throw_rejected("the program comes from a newer exporter, and rewriting it would lose {}",
                   fmt::join(program.unknown_fields, "; "));
  }
  const auto is_truncation = [](const MissingData& missing) { return missing.cause == MissingData::Cause::Truncated; };
  if (std::ranges::any_of(program.missing_data, is_truncation) || has_truncated_pages(program.file.bytes)) {
    throw_rejected("the program is truncated, so it cannot be rewritten");
  }
  return PteWriter(program).write();
}

void require_not_source(const Program& program, const std::filesystem::path& output) {
  require_distinct_files(program.file.path, output);
  for (const SourceFile& data_file : program.data_files) require_distinct_files(data_file.path, output);
}

std::vector<Blob> list_source_bytes(const Program& program) {
  std::vector<Blob> sources{program.file.bytes};
  for (const SourceFile& data_file : program.data_files) sources.push_back(data_file.bytes);
  return sources;
}

void save_program(const Program& program, const std::filesystem::path& path) {
  require_not_source(program, path);
  write_file(path, serialize_program(program), list_source_bytes(program));
}

Blob serialize_to_blob(const Program& program) {
  std::vector<std::byte> bytes;
  for (const Blob& chunk : serialize_program(program)) bytes.append_range(chunk.as_bytes());
  return Blob::from_vector(std::move(bytes));
}

}  // namespace ptescope::format
