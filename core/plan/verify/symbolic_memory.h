#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/plan/transform_witness.h"
#include "core/support/hash.h"
#include "core/support/interval_map.h"

namespace ptescope::plan::verify {

/// A byte range of a term. A term is a hash that identifies the output of one computation.
struct TermRange {
  Hash64 term = 0;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  bool operator==(const TermRange&) const = default;
};

/// The symbolic contents of a tensor. Adjacent ranges of the same term are merged, so equal bytes compare equal.
using SymbolicBytes = std::vector<TermRange>;

/// Appends `term_range` unless it is empty, merging it into the last range of `content` if it continues that range.
void append_term_range(SymbolicBytes& content, const TermRange& term_range);
Hash64 compute_hash(const SymbolicBytes& content);
/// Returns bytes [offset, offset + bytes) of `content`.
SymbolicBytes get_subrange(const SymbolicBytes& content, std::uint64_t offset, std::uint64_t bytes);

/// A range of bytes in an arena, or in any other address space identified by a hash.
struct ByteRange {
  Hash64 address_space = 0;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;

  bool overlaps(const ByteRange& other) const {
    return address_space == other.address_space &&
           std::max(offset, other.offset) < std::min(offset + bytes, other.offset + other.bytes);
  }
  bool operator==(const ByteRange&) const = default;
};

/// Maps each byte to its symbolic contents. The term of a byte that was never written is its `address_space`.
class SymbolicMemory {
 public:
  SymbolicBytes read(const ByteRange& range) const;
  /// Truncates `content` to `range`. If `content` is shorter, the rest of `range` becomes unwritten.
  void write(const ByteRange& range, const SymbolicBytes& content);

 private:
  using Address = std::pair<Hash64, std::uint64_t>;  ///< An address space, and a byte offset in it.
  /// The byte at offset N of an address space is byte N + `displacement` of `term`, modulo 2^64.
  struct DisplacedTerm {
    Hash64 term;
    std::uint64_t displacement;
  };

  IntervalMap<DisplacedTerm, Address> terms_;
};

/// Slices symbolic contents, and recognizes a concatenation that reassembles the slices.
class SliceTracker {
 public:
  /// Returns the contents of the slice `slice_spec` of `tensor`, whose contents are `source`. `has_fixed_shape` means
  /// that `tensor` always has its declared shape, so a contiguous slice can be a byte range of `source`. Any other
  /// partial slice gets a new term, which is recorded for `find_concatenated_source`. With a fixed shape, a
  /// slice of such a slice equals the direct slice of its source.
  SymbolicBytes take_slice(const SymbolicBytes& source, const Tensor& tensor, bool has_fixed_shape,
                           const AxisSlice& slice_spec);
  /// Returns the contents of `tensor`, which has a fixed shape, if its slice `slice_spec` holds `content` and its other
  /// bytes are those of the new term `margin_term`. Those are the margins: the ends of a tile's result, which it
  /// computes from padding and which differ from the untiled result. `take_slice` recovers `content` between them.
  SymbolicBytes add_margins(const SymbolicBytes& content, const Tensor& tensor, const AxisSlice& slice_spec,
                            Hash64 margin_term);
  /// Returns the concatenation of `slices` along `axis` of `result`, if `take_slice` took them as consecutive slices of
  /// the same contents; otherwise nullopt.
  std::optional<SymbolicBytes> find_concatenated_source(std::span<const SymbolicBytes> slices, const Tensor& result,
                                                        int axis);

 private:
  /// Bytes [begin, end) of each row of `source`. A row is one index of the axes before the sliced axis.
  struct ColumnRange {
    SymbolicBytes source;
    std::uint64_t row_count;
    std::uint64_t begin;
    std::uint64_t end;
    std::uint64_t term_bytes = 0;  ///< The size of the term under which the range is recorded.
  };

  /// Returns the entry of `terms` for `content` if `content` is an entire term with `row_count` rows, or else null.
  static const ColumnRange* find_columns(const std::unordered_map<Hash64, ColumnRange>& terms,
                                         const SymbolicBytes& content, std::uint64_t row_count);
  /// Returns the source of `columns` if they cover it, or else a term for them, which is recorded in `slices_`.
  SymbolicBytes take_columns(ColumnRange columns);

  std::unordered_map<Hash64, ColumnRange> slices_;  ///< By the term that `take_columns` returned.
  /// By the term that `add_margins` returned. Here `source` is what bytes [begin, end) of each row of that term hold.
  std::unordered_map<Hash64, ColumnRange> contents_with_margins_;
};

}  // namespace ptescope::plan::verify
