#include "core/plan/verify/symbolic_memory.h"

#include <algorithm>

namespace ptescope::plan::verify {

void append_term_range(SymbolicBytes& content, const TermRange& term_range) {
  if (term_range.bytes == 0) return;
  TermRange* last = content.empty() ? nullptr : &content.back();
  if (last && last->term == term_range.term && last->offset + last->bytes == term_range.offset) {
    last->bytes += term_range.bytes;
  } else {
    content.push_back(term_range);
  }
}

Hash64 compute_hash(const SymbolicBytes& content) {
  return hash_bytes({reinterpret_cast<const char*>(content.data()), content.size() * sizeof(TermRange)});
}

SymbolicBytes get_subrange(const SymbolicBytes& content, std::uint64_t offset, std::uint64_t bytes) {
  SymbolicBytes result;
  std::uint64_t range_begin = 0;
  for (const TermRange& term_range : content) {
    const std::uint64_t overlap_begin = std::max(range_begin, offset);
    const std::uint64_t overlap_end = std::min(range_begin + term_range.bytes, offset + bytes);
    if (overlap_begin < overlap_end)
      append_term_range(
          result, {term_range.term, term_range.offset + overlap_begin - range_begin, overlap_end - overlap_begin});
    range_begin += term_range.bytes;
  }
  return result;
}

SymbolicBytes SymbolicMemory::read(const ByteRange& range) const {
  SymbolicBytes content;
  const std::uint64_t end = range.offset + range.bytes;
  std::uint64_t cursor = range.offset;
  const auto append_written = [&](Address written_begin, Address written_end, const DisplacedTerm& written_term) {
    const std::uint64_t offset = written_begin.second;
    append_term_range(content, {range.address_space, cursor, offset - cursor});
    append_term_range(content, {written_term.term, offset + written_term.displacement, written_end.second - offset});
    cursor = written_end.second;
  };
  terms_.for_each_range({range.address_space, range.offset}, {range.address_space, end}, append_written);
  append_term_range(content, {range.address_space, cursor, end - cursor});
  return content;
}

void SymbolicMemory::write(const ByteRange& range, const SymbolicBytes& content) {
  const std::uint64_t end = range.offset + range.bytes;
  std::uint64_t cursor = range.offset;
  const auto write_term = [&](Hash64 term, std::uint64_t term_offset, std::uint64_t bytes) {
    terms_.assign({range.address_space, cursor}, {range.address_space, cursor + bytes}, {term, term_offset - cursor});
    cursor += bytes;
  };
  for (const TermRange& term_range : content)
    write_term(term_range.term, term_range.offset, std::min(term_range.bytes, end - cursor));
  write_term(range.address_space, cursor, end - cursor);
}

SymbolicBytes SliceTracker::take_slice(const SymbolicBytes& source, const Tensor& tensor, bool has_fixed_shape,
                                       const AxisSlice& slice_spec) {
  if (tensor.get_size_bytes() == 0 || slice_spec.begin >= slice_spec.end) return {};
  if (slice_spec.end - slice_spec.begin == tensor.sizes[slice_spec.axis]) return source;
  const std::uint64_t row_count = get_outer_size(tensor, slice_spec.axis);
  const std::uint64_t stride_bytes = tensor.get_size_bytes() / row_count / tensor.sizes[slice_spec.axis];
  const std::uint64_t begin = slice_spec.begin * stride_bytes;
  const std::uint64_t end = slice_spec.end * stride_bytes;
  if (row_count == 1 && has_fixed_shape) return get_subrange(source, begin, end - begin);
  ColumnRange columns{source, row_count, begin, end};
  if (!has_fixed_shape) return take_columns(std::move(columns));
  if (const ColumnRange* inner = find_columns(contents_with_margins_, source, row_count);
      inner && inner->begin <= begin && end <= inner->end) {
    columns = {inner->source, row_count, begin - inner->begin, end - inner->begin};
  }
  if (const ColumnRange* outer = find_columns(slices_, columns.source, row_count))
    columns = {outer->source, row_count, outer->begin + columns.begin, outer->begin + columns.end};
  return take_columns(std::move(columns));
}

SymbolicBytes SliceTracker::add_margins(const SymbolicBytes& content, const Tensor& tensor, const AxisSlice& slice_spec,
                                        Hash64 margin_term) {
  if (slice_spec.end - slice_spec.begin == tensor.sizes[slice_spec.axis]) return content;
  const std::uint64_t bytes = tensor.get_size_bytes(), row_count = get_outer_size(tensor, slice_spec.axis);
  const std::uint64_t stride_bytes = bytes / row_count / tensor.sizes[slice_spec.axis];
  const std::uint64_t begin = slice_spec.begin * stride_bytes, end = slice_spec.end * stride_bytes;
  if (row_count > 1) {
    contents_with_margins_.insert_or_assign(margin_term, ColumnRange{content, row_count, begin, end, bytes});
    return {{margin_term, 0, bytes}};
  }
  SymbolicBytes result;
  append_term_range(result, {margin_term, 0, begin});
  for (const TermRange& term_range : content) append_term_range(result, term_range);
  append_term_range(result, {margin_term, end, bytes - end});
  return result;
}

std::optional<SymbolicBytes> SliceTracker::find_concatenated_source(std::span<const SymbolicBytes> slices,
                                                                    const Tensor& result, int axis) {
  std::optional<ColumnRange> joined;
  for (const SymbolicBytes& slice : slices) {
    const ColumnRange* columns = find_columns(slices_, slice, get_outer_size(result, axis));
    if (!columns || (joined && (columns->begin != joined->end || columns->source != joined->source)))
      return std::nullopt;
    if (!joined) joined = *columns;
    joined->end = columns->end;
  }
  if (!joined || joined->row_count * (joined->end - joined->begin) != result.get_size_bytes()) return std::nullopt;
  return take_columns(std::move(*joined));
}

const SliceTracker::ColumnRange* SliceTracker::find_columns(const std::unordered_map<Hash64, ColumnRange>& terms,
                                                            const SymbolicBytes& content, std::uint64_t row_count) {
  const auto entry = content.size() == 1 ? terms.find(content[0].term) : terms.end();
  return entry != terms.end() && content[0].offset == 0 && content[0].bytes == entry->second.term_bytes &&
                 entry->second.row_count == row_count
             ? &entry->second
             : nullptr;
}

SymbolicBytes SliceTracker::take_columns(ColumnRange columns) {
  const std::uint64_t bytes = columns.row_count * (columns.end - columns.begin);
  if (columns.begin == 0 && get_subrange(columns.source, 0, bytes) == columns.source) return std::move(columns.source);
  const Hash64 term = combine_hashes(compute_hash(columns.source), columns.row_count, columns.begin, columns.end);
  columns.term_bytes = bytes;
  slices_.try_emplace(term, std::move(columns));
  return {{term, 0, bytes}};
}

}  // namespace ptescope::plan::verify
