#include "core/backends/ethos_u/region_tensors.h"

#include <algorithm>
#include <cstdlib>

#include "core/format/flatbuffer_reader.h"
#include "core/program/tensor_encoding.h"

namespace ptescope::backends::ethos_u {

Tensor make_operand_tensor(const FeatureMap& map) {
  const auto [height, width, depth] = map.shape;
  const bool is_byte_range = map.dtype == DType::UInt8 && height * width == 1 && map.strides.height == 0;
  return format::make_validated_tensor(map.dtype, is_byte_range ? Shape{depth} : Shape{1, height, width, depth});
}

ValueId RegionTensors::add_write(const FeatureMap& map, Tensor slice, bool is_partial) {
  const std::vector<StridedRange> tiles = get_tile_ranges(map);
  const StridedRange bounds = get_bounding_range(tiles);
  if (bounds.get_end() > format::kMaxArenaBytes)
    throw_error("an operand ends at offset {}, above the limit of {}", bounds.get_end(), format::kMaxArenaBytes);
  end_offset_ = std::max(end_offset_, bounds.get_end());
  const std::vector<int> previous_writes = is_partial ? tracker_.add_read(tiles) : std::vector<int>();
  const int write_index = tracker_.add_write(tiles);
  if (!previous_writes.empty()) tracker_.merge_tensors(previous_writes.front(), write_index);
  slice.placement = Placement{arena_, bounds.begin};
  return slices_.emplace_back(Slice{method_.values.add(std::move(slice)), map, bounds}).value;
}

std::vector<ValueId> RegionTensors::add_read(const FeatureMap& map) {
  std::vector<ValueId> values;
  for (const int write_index : tracker_.add_read(get_tile_ranges(map))) {
    Slice& slice = slices_[write_index];
    if (!slice.first_read) slice.first_read = map;
    values.push_back(slice.value);
  }
  if (!values.empty()) return values;
  Tensor unwritten = make_operand_tensor(map);
  unwritten.name = fmt::format("uninitialized %{}", method_.values.size());
  return {add_write(map, std::move(unwritten))};
}

ValueId RegionTensors::add_output(const FeatureMap& map, Tensor output) {
  const ValueId value = add_write(map, std::move(output), /*is_partial=*/true);
  slices_.back().is_output = true;
  return value;
}

Tensor RegionTensors::make_whole_tensor(const std::vector<const Slice*>& slices, const StridedRange& bounds) {
  if (const std::optional<FeatureMap>& read = slices.front()->first_read; read && slices.size() > 1) {
    if (Tensor tensor = make_operand_tensor(*read); tensor.get_size_bytes() == bounds.run_bytes) return tensor;
  }
  const FeatureMap& map = slices.front()->map;
  const auto bytes = static_cast<std::int64_t>(bounds.run_bytes);
  const auto element_bytes = static_cast<std::int64_t>(get_element_bytes(map.dtype));
  // A transposing write has its width and height strides exchanged, so the smaller stride is taken as the column's.
  const auto [column_stride, row_stride] = std::minmax({std::abs(map.strides.width), std::abs(map.strides.height)});
  const std::int64_t brick_stride = map.strides.depth;
  const std::int64_t brick_bytes = kBrickDepth * element_bytes;
  Shape sizes{(bytes + element_bytes - 1) / element_bytes};
  if (map.is_nhcwb16 && brick_stride >= brick_bytes && row_stride > 0) {
    std::int64_t depth = 0;
    for (const Slice* slice : slices) {
      const auto offset_in_row = static_cast<std::int64_t>(slice->bounds.begin - bounds.begin) % row_stride;
      depth = std::max(depth, offset_in_row / brick_stride * kBrickDepth + slice->map.shape.depth);
    }
    sizes = {1, (bytes + row_stride - 1) / row_stride, brick_stride / brick_bytes, depth};
  } else if (column_stride > 0 && column_stride % element_bytes == 0 && row_stride % column_stride == 0 &&
             bytes % row_stride == 0) {
    sizes = {1, bytes / row_stride, row_stride / column_stride, column_stride / element_bytes};
  }
  Tensor tensor = format::make_validated_tensor(map.dtype, std::move(sizes));
  if (tensor.get_size_bytes() != bounds.run_bytes)
    tensor.encoding = std::make_shared<TensorEncoding>(map.is_nhcwb16 ? "NHCWB16" : "strided", bounds.run_bytes);
  return tensor;
}

void RegionTensors::add_whole_tensors() {
  std::vector<std::vector<const Slice*>> slices_by_first_write(slices_.size());
  for (int write_index = 0; write_index < std::ssize(slices_); ++write_index)
    slices_by_first_write[tracker_.find_first_write(write_index)].push_back(&slices_[write_index]);
  for (const std::vector<const Slice*>& slices : slices_by_first_write) {
    if (slices.empty()) continue;
    const Slice& last_slice = *slices.back();
    const std::string name = get_tensor(last_slice.is_output ? last_slice : *slices.front()).name;
    std::vector<StridedRange> slice_bounds;
    for (const Slice* slice : slices) {
      get_tensor(*slice).name = name;
      slice_bounds.push_back(slice->bounds);
    }
    const StridedRange bounds = get_bounding_range(slice_bounds);
    if (last_slice.bounds.begin == bounds.begin && get_tensor(last_slice).get_size_bytes() == bounds.run_bytes)
      continue;
    Tensor whole = make_whole_tensor(slices, bounds);
    whole.name = name;
    whole.placement = Placement{arena_, bounds.begin};
    method_.values.add(std::move(whole));
  }
}

void RegionTensors::add_whole_state(Tensor state) {
  for (const Slice& slice : slices_) get_tensor(slice).name = state.name;
  state.placement = Placement{arena_, 0};
  method_.values.add(std::move(state));
}

}  // namespace ptescope::backends::ethos_u
