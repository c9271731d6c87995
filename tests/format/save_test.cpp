#include "core/format/save.h"

#include <cmath>

#include "core/format/load.h"
#include "core/report/summary.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::format {
namespace {

TEST(Save, RoundTripsEveryKindOfProgram) {
  for (const char* name : {"accessors-shared-initialised", "coreml", "delegate-scratch", "map-with-cond",
                           "stack-traces", "v0.4-cnn-xnnpack", "vulkan-cache", "xnnpack-8da4w"}) {
    SCOPED_TRACE(name);
    const auto before = load_and_analyze(std::string(name) + "/model.pte");
    const Blob bytes = serialize_to_blob(*before->program);
    const auto after = analyze_program(read_program({{}, bytes}));
    EXPECT_EQ(report::serialize_summary(*after, /*include_instructions=*/true)["methods"],
              report::serialize_summary(*before, /*include_instructions=*/true)["methods"]);
    for (std::size_t method_index = 0; method_index < before->methods.size(); ++method_index) {
      const Method& method = *before->methods[method_index].method;
      for (const ValueId id : method.values.get_ids()) {
        if (method.get_tensor(id)) {
          EXPECT_EQ(after->methods[method_index].method->get_tensor(id)->data.as_string_view(),
                    method.get_tensor(id)->data.as_string_view());
        }
      }
    }
    EXPECT_EQ(serialize_to_blob(*after->program).as_string_view(), bytes.as_string_view());
  }
}

TEST(Save, StoresSharedBytesOnceAndKeepsSlicesAligned) {
  MethodBuilder builder;
  std::vector<float> elements(1024);
  std::iota(elements.begin(), elements.end(), 0.F);
  const ValueId full_tensor = builder.add_constant({1024}, elements);
  // Adds a constant that shares the 32 bytes of 8 elements of `full_tensor`, starting at element `first_index`.
  const auto add_slice = [&](std::int64_t first_index) {
    Tensor slice_tensor = *builder.method.get_tensor(full_tensor);
    slice_tensor.sizes = {8};
    slice_tensor.data = slice_tensor.data.slice(first_index * 4, 32);
    return builder.add_value(slice_tensor);
  };
  const std::vector outputs{full_tensor, builder.add_view(full_tensor, {2, 512}), add_slice(16), add_slice(3)};
  const Blob bytes = serialize_to_blob(builder.build_program(outputs));
  EXPECT_LT(bytes.size(), 4096 + 1024);  // One copy of the 4096 data bytes, plus the flatbuffer and padding.
  const Program program = read_program({{}, bytes});
  const auto get_output_tensor = [&](int output_index) {
    return *program.methods[0].get_tensor(outputs[output_index]);
  };
  EXPECT_TRUE(get_output_tensor(0).data.contains_slice(get_output_tensor(2).data));
  EXPECT_EQ(read_dequantized_element(get_output_tensor(2), 0), 16);
  EXPECT_EQ(read_dequantized_element(get_output_tensor(3), 0), 3);
  // The slice that starts at element 3 is misaligned within `full_tensor`, but must be 16-byte aligned in the file.
  EXPECT_EQ((get_output_tensor(3).data.data() - bytes.data()) % 16, 0);
}

TEST(Save, KeepsHighOffsetsAndNegativeZero) {
  MethodBuilder builder;
  // The tensor is in arena 2, at an offset that does not fit in 32 bits.
  const ValueId high_offset_tensor = builder.add_tensor_at({2, (5ULL << 32) + 16}, {4});
  const ValueId zero = builder.add_value(-0.0);
  const Program program = read_program({{}, serialize_to_blob(builder.build_program({high_offset_tensor, zero}))});
  EXPECT_EQ(program.methods[0].get_tensor(high_offset_tensor)->placement, (Placement{2, (5ULL << 32) + 16}));
  EXPECT_TRUE(std::signbit(*program.methods[0].get_if<double>(zero)));
}

}  // namespace
}  // namespace ptescope::format
