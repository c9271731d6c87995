#include "core/format/ptd.h"

#include <schema/ptd_generated.h>

#include "core/format/flatbuffer_reader.h"

namespace ptescope::format {

NamedDataMap read_ptd(const Blob& file) {
  constexpr std::uint64_t kHeaderBytes = 48;
  if (!has_magic(file, /*offset=*/4, "FT01") || !has_magic(file, /*offset=*/8, "FH01") || file.size() < kHeaderBytes) {
    throw_error("the file is not an ExecuTorch data file");
  }
  // The header has the flatbuffer's offset at byte 16, its size at byte 24, and the segment base offset at byte 32.
  const std::uint64_t flatbuffer_end_offset = file.read<std::uint64_t>(16) + file.read<std::uint64_t>(24);
  const Blob flatbuffer = ensure_aligned(file.slice(0, std::min(flatbuffer_end_offset, file.size())));
  const auto segment_base_offset = file.read<std::uint64_t>(32);
  ReadLimit read_limit(flatbuffer.size());
  NamedDataMap entries;

  const auto read_segment = [&](const auto& root, std::uint32_t segment_index) {
    const ptd::DataSegment& segment = get_table_at(root.segments(), segment_index, "segment");
    if (segment.size() == 0) return Blob();
    if (!file.has_range(segment_base_offset, segment.offset()) ||
        !file.has_range(segment_base_offset + segment.offset(), segment.size())) {
      throw_error("the file is truncated at {} bytes", file.size());
    }
    return file.slice(segment_base_offset + segment.offset(), segment.size());
  };
  const auto read_layout = [&](const auto& source) {
    return make_validated_tensor(decode_dtype(source.scalar_type()),
                                 read_limit.read_vector<std::int64_t>(source.sizes()),
                                 read_limit.read_vector<std::uint8_t>(source.dim_order()));
  };
  const auto add_named_data = [&](const auto& root) {
    for (const ptd::NamedData& entry : iterate_tables(root.named_data())) {
      entries[read_limit.read_string(entry.key())] = {
          read_segment(root, entry.segment_index()),
          entry.tensor_layout() ? std::optional(read_layout(*entry.tensor_layout())) : std::nullopt,
          /*is_external=*/true};
    }
  };

  // Only the root table of the legacy format has the field `LegacyFlatTensor::VT_SEGMENTS`, which selects the schema.
  // In the error messages, "the tensor index" is the flatbuffer, which lists the entries of the file.
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(flatbuffer.data()),
                                 std::min<std::uint64_t>(flatbuffer.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1));
  if (flatbuffer.size() < kHeaderBytes || !verifier.VerifyOffset(0))
    throw_error("the tensor index is corrupt or truncated");
  const auto* root = flatbuffers::GetRoot<flatbuffers::Table>(flatbuffer.data());
  if (!root->VerifyTableStart(verifier)) throw_error("the tensor index is corrupt or truncated");

  if (!root->CheckField(ptd::LegacyFlatTensor::VT_SEGMENTS)) {
    add_named_data(read_limit.verify_root<ptd::FlatTensor>(flatbuffer, "the tensor index"));
    return entries;
  }
  const auto& legacy = read_limit.verify_root<ptd::LegacyFlatTensor>(flatbuffer, "the tensor index");
  add_named_data(legacy);
  for (const ptd::TensorMetadata& tensor : iterate_tables(legacy.tensors())) {
    const Tensor layout = read_layout(tensor);
    entries[read_limit.read_string(tensor.fully_qualified_name())] = {
        read_segment(legacy, tensor.segment_index()).slice(tensor.offset(), layout.get_size_bytes()), layout,
        /*is_external=*/true};
  }
  return entries;
}

}  // namespace ptescope::format
