#include "tests/ops/variants.h"

#include <algorithm>

#include <fmt/format.h>

namespace ptescope::ops {

Array gather_elements(const Array& source, const Shape& sizes, const std::function<Shape(Shape)>& get_source_index) {
  const std::uint64_t element_bytes = get_element_bytes(source.dtype);
  std::vector<std::byte> bytes;
  Shape index(sizes.size());
  for (std::uint64_t remaining = get_element_count(sizes); remaining > 0; --remaining) {
    const Shape source_index = get_source_index(index);
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < source.sizes.size(); ++axis)
      offset = offset * source.sizes[axis] + source_index.at(axis);
    bytes.append_range(source.data.slice(offset * element_bytes, element_bytes).as_bytes());
    for (std::size_t axis = sizes.size(); axis-- > 0;) {
      if (++index[axis] != sizes[axis]) break;
      index[axis] = 0;
    }
  }
  return {source.dtype, sizes, Blob::from_vector(std::move(bytes))};
}

Array slice_array(const Array& source, int axis, std::int64_t start, std::int64_t length, std::int64_t step) {
  Shape sizes = source.sizes;
  sizes.at(axis) = length;
  return gather_elements(source, sizes, [&](Shape index) {
    index[axis] = start + index[axis] * step;
    return index;
  });
}

Array permute_array(const Array& source, const std::vector<int>& permutation) {
  Shape sizes;
  for (const int axis : permutation) sizes.push_back(source.sizes.at(axis));
  return gather_elements(source, sizes, [&](const Shape& index) {
    Shape source_index(index.size());
    for (std::size_t axis = 0; axis < index.size(); ++axis) source_index[permutation[axis]] = index[axis];
    return source_index;
  });
}

Array get_channels_last_bytes(const Array& source) {
  return {source.dtype, source.sizes, permute_array(source, {0, 2, 3, 1}).data};
}

std::vector<DynamicVariant> make_dynamic_variants(const OperatorCase& test_case) {
  TestGraph dynamic_graph = test_case.graph;
  std::set<std::int64_t> bounds;
  for (TestTensor& tensor : dynamic_graph.tensors) {
    if (tensor.role != TestTensor::Role::Constant && !tensor.is_channels_last) tensor.bounds = tensor.value.sizes;
    if (tensor.role == TestTensor::Role::Input) bounds.insert_range(tensor.value.sizes);
  }
  std::vector<DynamicVariant> variants{{dynamic_graph, test_case.location + ", dynamic"}};
  for (const std::int64_t bound : bounds) {
    if (bound <= 1 || test_case.fixed_sizes.contains(bound)) continue;
    for (const std::int64_t size : std::set<std::int64_t, std::greater<>>{bound - 1, bound / 2, 0}) {
      TestGraph graph = dynamic_graph;
      for (TestTensor& tensor : graph.tensors) {
        if (tensor.role != TestTensor::Role::Input) continue;
        Shape sizes = tensor.value.sizes;
        std::ranges::replace(sizes, bound, size);
        tensor.generate(tensor.value.dtype, std::move(sizes));
      }
      variants.push_back(
          {std::move(graph), fmt::format("{}, size {} reduced to {}", test_case.location, bound, size), bound, size});
    }
  }
  return variants;
}

}  // namespace ptescope::ops
