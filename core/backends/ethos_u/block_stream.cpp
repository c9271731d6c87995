#include "core/backends/ethos_u/block_stream.h"

#include <algorithm>

#include "core/format/flatbuffer_reader.h"

namespace ptescope::backends::ethos_u {
namespace {

constexpr std::uint64_t kBlockNameBytes = 16;
constexpr std::uint64_t kBlockHeaderBytes = 32;
constexpr std::uint64_t kBlockAlignment = 16;
constexpr std::uint64_t kReferenceKeyBytes = 64;

constexpr std::uint64_t kIoRank = 6;
constexpr std::uint64_t kLegacyIoRank = 4;
/// The dimensions are followed by the element size, the offset and the region. Each field has 4 bytes.
constexpr std::uint64_t get_io_record_bytes(std::uint64_t rank) { return 4 * (rank + 3); }

DType get_io_dtype(std::uint32_t element_bytes) {
  for (const DType dtype : {DType::Int8, DType::Int16, DType::Int32, DType::Int64}) {
    if (get_element_bytes(dtype) == element_bytes) return dtype;
  }
  throw_error("an input or output has the unknown element size {}", element_bytes);
}

}  // namespace

std::vector<Block> split_blocks(const Blob& payload) {
  if (!format::has_magic(payload, 0, "vela_bin_stream"))
    throw_error("the payload does not start with the block vela_bin_stream");
  std::vector<Block> blocks;
  for (std::uint64_t offset = 0; payload.has_range(offset, kBlockHeaderBytes);) {
    std::string_view name = payload.as_string_view().substr(offset, kBlockNameBytes);
    name = name.substr(0, name.find('\0'));
    if (name == "vela_end_stream") return blocks;
    const std::uint64_t data_bytes = payload.read<std::uint32_t>(offset + kBlockNameBytes);
    // The header has the name, the 4-byte size of the data, and then a byte that is 1 for a named-data reference.
    const bool is_reference = payload.read<std::uint8_t>(offset + kBlockNameBytes + 4) == 1;
    if (!payload.has_range(offset + kBlockHeaderBytes, data_bytes))
      throw_error("the block '{}' has {} bytes, which extend past the end of the payload", name, data_bytes);
    if (is_reference && data_bytes != kReferenceKeyBytes)
      throw_error("the key of the block '{}' has {} bytes; expected {}", name, data_bytes, kReferenceKeyBytes);
    if (offset > 0) blocks.push_back({name, payload.slice(offset + kBlockHeaderBytes, data_bytes), is_reference});
    offset += kBlockHeaderBytes + align_up(data_bytes, kBlockAlignment);
  }
  throw_error("the payload does not end with the block vela_end_stream");
}

const Block* find_block(const std::vector<Block>& blocks, std::string_view name) {
  const auto block = std::ranges::find(blocks.rbegin(), blocks.rend(), name, &Block::name);
  return block == blocks.rend() ? nullptr : &*block;
}

bool has_legacy_io_records(const Blob& data) {
  // The block is a 4-byte record count, followed by the records.
  return data.size() > 4 && data.size() == 4 + data.read<std::uint32_t>(0) * get_io_record_bytes(kLegacyIoRank);
}

std::vector<IoRecord> read_io_records(const Blob& data) {
  const bool is_legacy = has_legacy_io_records(data);
  const std::uint64_t rank = is_legacy ? kLegacyIoRank : kIoRank;
  const std::uint64_t record_count = data.read<std::uint32_t>(0);
  if (!data.has_range(4, record_count * get_io_record_bytes(rank)))
    throw_error("a block of {} bytes cannot hold {} inputs or outputs", data.size(), record_count);
  std::vector<IoRecord> records;
  for (std::uint64_t index = 0; index < record_count; ++index) {
    const auto read_field = [&](std::uint64_t field_index) {
      return data.read<std::uint32_t>(4 + index * get_io_record_bytes(rank) + 4 * field_index);
    };
    // A legacy record pads its shape with trailing sizes of 0, and a current record with leading sizes of 1. A size of
    // 1 in the last four dimensions is kept, since it cannot be distinguished from the tensor's own sizes.
    Shape sizes;
    for (std::uint64_t dim = 0; dim < rank; ++dim) {
      const bool is_padding = read_field(dim) == 0 || (read_field(dim) == 1 && sizes.empty() && dim + 4 < rank);
      if (!is_padding) sizes.push_back(read_field(dim));
    }
    const std::uint32_t region = read_field(rank + 2);
    if (region > 7) throw_error("an input or output is in region {}; expected 0 to 7", region);
    records.push_back({format::make_validated_tensor(get_io_dtype(read_field(rank)), std::move(sizes)),
                       static_cast<int>(region), read_field(rank + 1)});
  }
  return records;
}

}  // namespace ptescope::backends::ethos_u
