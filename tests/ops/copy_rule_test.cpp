// Checks `OperatorDef::copy_kind`: executing an operator must produce the bytes that its CopyKind describes.

#include "core/analysis/shape_inference.h"
#include "core/ops/axes.h"
#include "core/ops/copy_rules.h"
#include "tests/ops/execution.h"
#include "tests/ops/variants.h"

namespace ptescope::ops {
namespace {

/// Repeats `source` along each axis to fill `sizes`. The axes are matched from the last one, as in broadcasting.
Array tile_array(const Array& source, const Shape& sizes) {
  return gather_elements(source, sizes, [&](Shape index) {
    index.erase(index.begin(), index.end() - source.sizes.size());
    for (const auto [entry, size] : std::views::zip(index, source.sizes)) entry %= size;
    return index;
  });
}

/// Interleaves the bytes of `parts`, as a concatenation or a stack along `axis` does.
Blob join_bytes(std::span<const Array> parts, int axis) {
  const std::uint64_t outer_size = get_element_count(Shape(parts[0].sizes.begin(), parts[0].sizes.begin() + axis));
  std::vector<std::byte> bytes;
  for (std::uint64_t index = 0; index < outer_size; ++index) {
    for (const Array& part : parts) {
      const std::uint64_t chunk_bytes = part.data.size() / outer_size;
      bytes.append_range(part.data.slice(index * chunk_bytes, chunk_bytes).as_bytes());
    }
  }
  return Blob::from_vector(std::move(bytes));
}

void check_copy_rule(const TestGraph& graph, const std::vector<Array>& outputs) {
  const Invocation invocation = build_invocation(graph);
  const KernelCall& call = invocation.get_first_call();
  const SymbolicShapes shapes = analysis::infer_shapes(invocation.method);
  std::vector<Array> inputs;
  for (const HostValue& input : invocation.inputs) inputs.push_back(std::get<Array>(input));
  const Array &self = inputs[0], &result = outputs[0];
  const auto get_integer = [&](std::string_view parameter) {
    return shapes.get_literal(invocation.method.find_argument(call, parameter));
  };
  const auto get_integers = [&](std::string_view parameter) {
    return shapes.get_literals(invocation.method.find_argument(call, parameter)).value();
  };
  const auto get_axis = [&](const Array& array) { return shapes.get_axis(call, "dim", array.sizes.size()).value(); };
  const auto slice_self = [&](std::int64_t start, std::int64_t end, std::int64_t step) {
    const auto [first, last] = clamp_slice_range(start, end, self.sizes[get_axis(self)]);
    return slice_array(self, get_axis(self), first, (last - first + step - 1) / step, step);
  };
  const auto expect_bytes = [](const Array& actual, const Blob& expected) {
    EXPECT_TRUE(actual.data.as_string_view() == expected.as_string_view()) << "The bytes differ from the copy rule's.";
  };

  switch (graph.calls[0].def->copy_kind) {
    case CopyKind::None:
      return;
    case CopyKind::Identity:
      EXPECT_EQ(result.sizes, self.sizes);
      if (result.dtype == self.dtype) expect_bytes(result, self.data);
      return;
    case CopyKind::Assign:
      return expect_bytes(result, tile_array(inputs.at(1), self.sizes).data);
    case CopyKind::Reshape:
      return expect_bytes(result, self.data);
    case CopyKind::Expand:
    case CopyKind::Repeat:
      return expect_bytes(result, tile_array(self, result.sizes).data);
    case CopyKind::Permute:
    case CopyKind::SwapAxes:
    case CopyKind::ReverseAxes:
      return expect_bytes(result, permute_array(self, get_permutation(shapes, call).value()).data);
    case CopyKind::Slice:
      return expect_bytes(result, slice_self(get_integer("start").value_or(0),
                                             get_integer("end").value_or(kOpenSliceEnd), get_integer("step").value())
                                      .data);
    case CopyKind::MultiAxisSlice: {
      const Shape offsets = get_integers("offsets");
      return expect_bytes(result, gather_elements(self, result.sizes, [&](Shape index) {
                                    std::ranges::transform(index, offsets, index.begin(), std::plus());
                                    return index;
                                  }).data);
    }
    case CopyKind::Narrow:
      return expect_bytes(result, slice_array(slice_self(get_integer("start").value(), kOpenSliceEnd, 1),
                                              get_axis(self), 0, get_integer("length").value())
                                      .data);
    case CopyKind::Select:
      // The step `kOpenSliceEnd` is longer than any axis, so the slice has only the entry at `index`.
      return expect_bytes(result, slice_self(get_integer("index").value(), kOpenSliceEnd, kOpenSliceEnd).data);
    case CopyKind::Split:
      return expect_bytes(self, join_bytes(outputs, get_axis(self)));
    case CopyKind::Concat:
    case CopyKind::Stack:
      return expect_bytes(result, join_bytes(inputs, get_axis(result)));
  }
}

TEST_P(EveryCase, CopyRuleDescribesTheResultBytes) {
  for (const OperatorCase& test_case : cases) {
    if (test_case.get_def().copy_kind == CopyKind::None || !test_case.is_executable) continue;
    batch.add_successful(get_baseline_executor(test_case), test_case.location, build_invocation(test_case.graph),
                         [&](const std::vector<Array>& outputs) { check_copy_rule(test_case.graph, outputs); });
  }
  batch.run();
}

}  // namespace
}  // namespace ptescope::ops
