#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/program/tensor.h"

/// The container of an EthosUBackend payload: a sequence of named blocks.
namespace ptescope::backends::ethos_u {

struct Block {
  std::string_view name;  ///< Points into the payload.
  Blob data;
  bool is_reference = false;  ///< Whether `data` is the key of named data that holds the block's contents.
};

/// Returns the blocks between the start and end markers. Throws an Error if `payload` is not a complete block stream.
std::vector<Block> split_blocks(const Blob& payload);

/// Returns the last block called `name`, which is the one that ExecuTorch's runtime uses, or null.
const Block* find_block(const std::vector<Block>& blocks, std::string_view name);

/// The address and type of an input or output. The payload states only the element size, so the dtype is assumed to
/// be the signed integer of that size.
struct IoRecord {
  Tensor tensor;
  int region = 0;            ///< The number of a `Region`, from 0 to 7.
  std::uint64_t offset = 0;  ///< In bytes from the start of the region.
};

/// Whether the records in `data`, an `inputs` or `outputs` block, have four dimensions, as up to ExecuTorch 0.7.
bool has_legacy_io_records(const Blob& data);
/// Reads an `inputs` or `outputs` block, with legacy or current records. Throws an Error if `data` is corrupt.
std::vector<IoRecord> read_io_records(const Blob& data);

}  // namespace ptescope::backends::ethos_u
