#pragma once

#include <algorithm>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include <flatbuffers/flatbuffers.h>

#include "core/program/program.h"
#include "core/support/error.h"

/// Utilities shared by the FlatBuffers readers.
namespace ptescope::format {

/// The limit on arena sizes and offsets. It is larger than any physical memory, and small enough that sums of sizes and
/// offsets do not overflow.
inline constexpr std::uint64_t kMaxArenaBytes = std::uint64_t{1} << 48;

/// Returns true if `bytes` contains `magic` at `offset`.
bool has_magic(const Blob& bytes, std::uint64_t offset, std::string_view magic);

/// Returns `bytes` at an 8-byte-aligned address, as FlatBuffers requires. Copies them only if they are misaligned.
Blob ensure_aligned(const Blob& bytes);

/// Limits the bytes copied out of a file to 8 times its size, plus 1 MiB. A flatbuffer may reference one vector many
/// times, so a small file could otherwise expand without bound. Every member function counts against the limit.
class ReadLimit {
 public:
  explicit ReadLimit(std::uint64_t file_bytes) : remaining_bytes_(8 * file_bytes + (1 << 20)) {}

  /// Subtracts `bytes` from the limit. Throws if the limit is exceeded.
  void consume_bytes(std::uint64_t bytes);

  /// Verifies the aligned flatbuffer in `bytes` and returns its root table. `description` names it in errors.
  template <class Root>
  const Root& verify_root(const Blob& bytes, std::string_view description) {
    const std::size_t size = std::min<std::uint64_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1);
    const auto* start = reinterpret_cast<const std::uint8_t*>(bytes.data());
    consume_bytes(size);
    flatbuffers::Verifier verifier(start, size, /*max_depth=*/16,
                                   /*max_tables=*/static_cast<flatbuffers::uoffset_t>(size / 4));
    if (size < 8 || !verifier.VerifyBuffer<Root>(/*identifier=*/nullptr))
      throw_error("{} is corrupt or truncated", description);
    return *flatbuffers::GetRoot<Root>(start);
  }

  /// Returns a copy of `string`, or an empty string if it is null.
  std::string read_string(const flatbuffers::String* string);

  /// Returns a copy of `vector` with its items converted to `To`, or an empty vector if it is null.
  template <class To, class From>
  std::vector<To> read_vector(const flatbuffers::Vector<From>* vector) {
    std::vector<To> items(vector ? vector->size() : 0);
    consume_bytes(items.size() * sizeof(From));
    for (std::size_t i = 0; i < items.size(); ++i) {
      From item;  // The verifier allows 8-byte items at 4-byte addresses.
      std::memcpy(&item, vector->Data() + i * sizeof(From), sizeof(From));
      items[i] = static_cast<To>(item);
    }
    return items;
  }

 private:
  std::uint64_t remaining_bytes_;
};

template <class T>
std::size_t get_vector_size(const flatbuffers::Vector<T>* vector) {
  return vector ? vector->size() : 0;
}

/// Returns a range over the tables of `vector`, which may be null.
template <class T>
auto iterate_tables(const flatbuffers::Vector<flatbuffers::Offset<T>>* vector) {
  return std::views::iota(std::size_t{0}, get_vector_size(vector)) |
         std::views::transform([vector](std::size_t i) -> const T& { return *vector->Get(i); });
}

/// Returns the table at `index`. Throws if `index` is out of range; `description` names the table in the error.
template <class T>
const T& get_table_at(const flatbuffers::Vector<flatbuffers::Offset<T>>* vector, std::uint64_t index,
                      std::string_view description) {
  if (index >= get_vector_size(vector))
    throw_error("{} index {} is out of range (count: {})", description, index, get_vector_size(vector));
  return *vector->Get(index);
}

/// Returns `*table`. Throws if `table` is null; `description` names the table in the error.
template <class T>
const T& require_table(const T* table, std::string_view description) {
  if (!table) throw_error("{} is missing", description);
  return *table;
}

/// Returns the slice of `buffer` that the elements of `vector` occupy.
template <class T>
Blob get_vector_bytes(const Blob& buffer, const flatbuffers::Vector<T>* vector) {
  if (!vector) return {};
  return buffer.slice(reinterpret_cast<const std::byte*>(vector->Data()) - buffer.data(), vector->size() * sizeof(T));
}

/// Returns true if the verified `table` has a field with index `field_index` or higher. Also returns true, without
/// checking, if its vtable has room for about 100 or more such fields.
bool has_field_at_or_after(const void* table, std::size_t field_index);

/// Creates a tensor after validating its rank, `sizes` and dim `order`. An empty `order` means contiguous.
Tensor make_validated_tensor(DType dtype, Shape sizes, DimOrder order = {});

/// Throws if `method` has an out-of-range value, delegate or jump index, or a list item that is not a tensor or scalar.
void validate_references(const Method& method);

}  // namespace ptescope::format
