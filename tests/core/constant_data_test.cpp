#include "core/program/constant_data.h"

#include <algorithm>
#include <numeric>

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace ptescope {
namespace {

RC_GTEST_PROP(ConstantData, PermutedTensorReadsInLogicalOrder, ()) {
  const Shape sizes = *rc::gen::container<Shape>(*rc::gen::element<std::size_t>(0, 1, 2, 3, 4),
                                                 rc::gen::element<std::int64_t>(1, 2, 3));
  Shape dims(sizes.size());
  std::iota(dims.begin(), dims.end(), 0);
  // Choose one of the at most 4! = 24 permutations.
  for (int remaining_permutation_count = *rc::gen::resize(100, rc::gen::inRange(0, 24));
       remaining_permutation_count > 0; --remaining_permutation_count)
    std::ranges::next_permutation(dims);

  // Each element of the source is its own index.
  const bool is_int16 = *rc::gen::arbitrary<bool>();
  Tensor source = Tensor::make_contiguous(is_int16 ? DType::Int16 : DType::Int32, sizes);
  std::vector<std::int32_t> indices(get_element_count(sizes));
  std::iota(indices.begin(), indices.end(), 0);
  source.source = DataSource::Embedded;
  source.data = is_int16 ? Blob::from_vector(std::vector<std::int16_t>(indices.begin(), indices.end()))
                         : Blob::from_vector(indices);

  const Array actual = read_tensor_values(permute_tensor(source, dims));
  const Shape strides = compute_dense_strides(sizes, source.dim_order);
  for (const std::int32_t index : indices) {
    // Splits `index` into one coordinate per axis of the permuted tensor, and computes the source index from them.
    std::int64_t expected_source_index = 0;
    for (std::int64_t remainder = index, axis = std::ssize(dims) - 1; axis >= 0; remainder /= sizes[dims[axis--]])
      expected_source_index += remainder % sizes[dims[axis]] * strides[dims[axis]];
    RC_ASSERT(actual.get_element(index) == double(expected_source_index));
  }
}

}  // namespace
}  // namespace ptescope
