// Tests constants that a delegate's payload stores in a backend-specific encoding, such as a palette.

#include "core/program/tensor_encoding.h"

#include "core/check/check.h"
#include "core/diff/diff.h"
#include "core/program/constant_data.h"
#include "core/support/error.h"
#include "tests/runtime/runtime_helpers.h"

namespace ptescope::runtime {
namespace {

/// Returns a float32[4] constant with one byte per element, whose low bit is an index into `palette`. Misread as one
/// float32, the four bytes are a NaN. Each decoding of the constant increments `*decode_count`.
Tensor make_palettized_tensor(std::array<float, 2> palette, const std::shared_ptr<int>& decode_count) {
  Tensor tensor = Tensor::make_contiguous(DType::Float32, {4});
  tensor.source = DataSource::Embedded;
  tensor.data = Blob::from_vector(std::vector<std::uint8_t>{0xFE, 0xFF, 0xFE, 0xFF});
  tensor.encoding = std::make_shared<const TensorEncoding>(
      TensorEncoding{"1-bit palette", /*encoded_bytes=*/4, [palette, decode_count](const Tensor& encoded) {
                       ++*decode_count;
                       std::vector<float> elements;
                       for (const char index : encoded.data.as_string_view()) elements.push_back(palette[index & 1]);
                       return Blob::from_vector(std::move(elements));
                     }});
  return tensor;
}

/// Analyzes a program whose one delegate adds `weight` to the input.
std::shared_ptr<const analysis::Analysis> analyze_delegated_sum(const Tensor& weight) {
  MethodBuilder graph_builder;
  const ValueId input = graph_builder.add_input({4});
  graph_builder.method.outputs = {graph_builder.add_same_shape_call(
      "aten::add.out", {input, graph_builder.add_value(weight), graph_builder.add_int(1)})};
  graph_builder.method.graph_traits.is_backend_graph = true;

  MethodBuilder builder;
  const std::vector<ValueId> args{builder.add_input({4}), builder.add_tensor({4})};
  const DelegateId delegate_id = builder.method.delegates.add(
      {.backend = "PaletteBackend", .graph = std::make_shared<Method>(graph_builder.method)});
  builder.method.instructions.push_back({DelegateCall{delegate_id, args}});
  return analyze_program(builder.build_program({args[1]}));
}

TEST(TensorEncoding, RuntimeDecodesOnce) {
  const auto decode_count = std::make_shared<int>();
  Runtime runtime(analyze_delegated_sum(make_palettized_tensor({10, 20}, decode_count)), make_validation_options());
  for (int call_index = 0; call_index < 2; ++call_index) {
    runtime.begin_call(0, std::vector<HostValue>{make_float_array({4}, {1, 2, 3, 4})});
    runtime.step();
    EXPECT_THAT(to_doubles(runtime.get_outputs()[0]), testing::ElementsAre(11, 22, 13, 24));
  }
  EXPECT_EQ(*decode_count, 1);
}

TEST(TensorEncoding, EncodedBytesAreNotReadAsElements) {
  const Tensor weight = make_palettized_tensor({10, 20}, std::make_shared<int>());
  EXPECT_EQ(describe_tensor(weight), "float32[4] as 1-bit palette");
  EXPECT_THAT(to_doubles(read_tensor_values(weight)), testing::ElementsAre(10, 20, 10, 20));
  EXPECT_THAT(check::run_checks(*analyze_delegated_sum(weight)), testing::IsEmpty());
}

TEST(TensorEncoding, DiffComparesDecodedValues) {
  const auto count_changes = [](std::array<float, 2> new_palette) {
    const auto decode_count = std::make_shared<int>();
    return diff::compare_programs(*analyze_delegated_sum(make_palettized_tensor({10, 20}, decode_count)),
                                  *analyze_delegated_sum(make_palettized_tensor(new_palette, decode_count)))
        .changed_constants.size();
  };
  EXPECT_EQ(count_changes({10, 20}), 0);
  EXPECT_EQ(count_changes({10, 21}), 1);
}

TEST(TensorEncoding, WrongDecodedSizeOrNoDecoderIsAnError) {
  Tensor weight = make_palettized_tensor({10, 20}, std::make_shared<int>());
  weight.sizes = {5};
  EXPECT_THROW(read_tensor_values(weight), Error);
  weight.encoding = std::make_shared<const TensorEncoding>(TensorEncoding{"vendor codec", /*encoded_bytes=*/4});
  EXPECT_THROW(read_tensor_values(weight), Error);
  EXPECT_EQ(decode_tensor_if_possible(weight).data.size(), 4);
}

}  // namespace
}  // namespace ptescope::runtime
