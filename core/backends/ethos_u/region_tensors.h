#pragma once

#include <optional>
#include <vector>

#include "core/backends/ethos_u/write_tracker.h"
#include "core/program/program.h"

namespace ptescope::backends::ethos_u {

/// Returns a tensor with the dtype and shape of `map`. A range of bytes has rank 1, and any other map is [1, H, W, C].
Tensor make_operand_tensor(const FeatureMap& map);

/// Creates the values of one writable region of a graph that `has_vendor_placements`. Each write is a value, called a
/// slice. When all accesses are known, the writes of one tensor get its name, which makes them slices of one storage.
class RegionTensors {
 public:
  /// `arena` is the region's arena id, as in a Placement.
  RegionTensors(Method& method, std::uint32_t arena) : method_(method), arena_(arena) {}

  /// Adds `slice` as the value of a write to `map`. The first write of a tensor provides its name. If `is_partial` is
  /// set, the write preserves some bytes of `map`, so it joins the tensor whose writes last stored those bytes.
  ValueId add_write(const FeatureMap& map, Tensor slice, bool is_partial = false);
  /// Returns the values whose bytes a read of `map` observes. If nothing has written them, adds a value for them.
  std::vector<ValueId> add_read(const FeatureMap& map);
  /// Adds `output`, whose bytes are `map`, as a value that no instruction writes. The tensor that it is a slice of
  /// takes the name of `output`.
  ValueId add_output(const FeatureMap& map, Tensor output);

  /// Gives the slices of each tensor one name, and adds a value for the whole tensor unless its last slice covers it.
  void add_whole_tensors();
  /// Adds `state`, which covers the whole region, and gives every slice its name, so that they are slices of it.
  void add_whole_state(Tensor state);

  /// Returns the offset after the last byte of any slice.
  std::uint64_t get_end_offset() const { return end_offset_; }

 private:
  struct Slice {
    ValueId value;
    FeatureMap map;
    StridedRange bounds;  ///< The smallest contiguous range that contains `map`.
    bool is_output = false;
    std::optional<FeatureMap> first_read = std::nullopt;  ///< The operand of the first read that observes this slice.
  };

  Tensor& get_tensor(const Slice& slice) { return std::get<Tensor>(method_.values[slice.value]); }
  /// Infers the shape of the tensor in `bounds` from a read of all of it, or else from the strides of its `slices`.
  static Tensor make_whole_tensor(const std::vector<const Slice*>& slices, const StridedRange& bounds);

  Method& method_;
  std::uint32_t arena_;
  WriteTracker tracker_;
  std::vector<Slice> slices_;  ///< Indexed by the write indices of `tracker_`.
  std::uint64_t end_offset_ = 0;
};

}  // namespace ptescope::backends::ethos_u
