#include <bit>
#include <cmath>
#include <set>

#include "core/analysis/describe.h"
#include "core/ops/operator_def.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope {
namespace {

/// `scalar_type` is ExecuTorch's ScalarType: 5 is Half, 15 is BFloat16, and 23 to 26 are Float8 e5m2, e4m3fn, e5m2fnuz
/// and e4m3fnuz.
double decode_element(int scalar_type, std::uint16_t bits) {
  return read_element(decode_dtype(scalar_type), reinterpret_cast<std::byte*>(&bits));
}

TEST(DType, ReadsEightAndSixteenBitFloats) {
  EXPECT_EQ(decode_element(5, 0xC500), -5);
  EXPECT_EQ(decode_element(5, 0x0001), 0x1p-24);
  EXPECT_EQ(decode_element(5, 0x7C00), INFINITY);
  EXPECT_EQ(decode_element(15, 0x3FC0), 1.5);
  EXPECT_EQ(decode_element(23, 0x7B), 57344);
  EXPECT_EQ(decode_element(24, 0x7E), 448);
  EXPECT_TRUE(std::isnan(decode_element(24, 0xFF)));
  EXPECT_EQ(decode_element(26, 0x7F), 240);
  EXPECT_TRUE(std::isnan(decode_element(25, 0x80)));
}

TEST(DType, ReadsEveryFloat16AsIeee754DefinesIt) {
  // A float16 has a sign bit, 5 exponent bits with a bias of 15, and 10 mantissa bits; 25 is the bias plus 10.
  for (unsigned bits = 0; bits <= 0xFFFF; ++bits) {
    const int exponent = static_cast<int>(bits >> 10 & 31), mantissa = static_cast<int>(bits & 1023);
    double expected =
        exponent == 31 ? INFINITY : std::ldexp(mantissa + (exponent ? 1024 : 0), std::max(exponent, 1) - 25);
    if (bits & 0x8000) expected = -expected;
    if (exponent == 31 && mantissa != 0) expected = NAN;
    ASSERT_EQ(std::bit_cast<std::uint64_t>(decode_element(5, bits)), std::bit_cast<std::uint64_t>(expected)) << bits;
  }
}

TEST(Tensor, StridesFollowTheDimensionOrder) {
  Tensor tensor = Tensor::make_contiguous(DType::Float16, {2, 3, 4, 5});
  tensor.dim_order = {0, 2, 3, 1};
  EXPECT_EQ(compute_dense_strides(tensor.sizes, tensor.dim_order), (Shape{60, 1, 15, 3}));
  EXPECT_FALSE(tensor.is_contiguous());
  tensor.sizes[1] = 1;
  EXPECT_TRUE(tensor.is_contiguous());
  EXPECT_EQ(tensor.get_size_bytes(), 80);
}

TEST(Tensor, FourBitRowsAreByteAligned) {
  Tensor tensor = Tensor::make_contiguous(DType::UInt8, {2, 3});
  tensor.quantization =
      std::make_shared<Quantization>(Quantization{Quantization::Scheme::PerChannel, /*bits=*/4, /*scale=*/1,
                                                  /*zero_point=*/8, Blob::from_vector(std::vector{2.F, 10.F})});
  tensor.data = Blob::from_vector(std::vector<std::uint8_t>{0x09, 0x0F, 0x87, 0x0A});
  EXPECT_EQ(tensor.get_size_bytes(), 4);
  const std::array expected{2, -16, 14, -10, 0, 20};
  for (std::size_t i = 0; i < expected.size(); ++i) EXPECT_EQ(read_dequantized_element(tensor, i), expected[i]);
}

TEST(Operators, EachSchemaIsUniqueAndHasAnOutputUnlessPrimitive) {
  std::set<std::string_view> seen_operator_names;
  for (const OperatorSpec& spec : ops::get_operator_table()) {
    EXPECT_TRUE(seen_operator_names.insert(spec.name).second) << spec.name;
    const bool has_output = std::ranges::any_of(spec.parameters, [](const Parameter& parameter) {
      return parameter.access == AccessKind::Write || parameter.access == AccessKind::ReadWrite;
    });
    EXPECT_NE(has_output, spec.kind == OperatorKind::Scalar || spec.kind == OperatorKind::View) << spec.name;
  }
}

TEST(Describe, AComputedScalarIsShownByIdAndNotByItsInitialValue) {
  MethodBuilder builder;
  const ValueId x = builder.add_input({2, 3});
  const ValueId row_count = builder.add_int(0);
  builder.method.instructions.push_back(
      {KernelCall{ops::get_or_add_operator(builder.method, "aten::sym_size.int"), {x, builder.add_int(0)}, row_count}});
  const ValueId sizes = builder.add_value(IntList{{row_count, builder.add_int(3)}});
  const auto analysis = analyze_program(builder.build_program(
      {builder.add_same_shape_call("aten::expand_copy.out", {x, sizes, builder.add_value(false)})}));
  const analysis::MethodAnalysis& method = analysis->methods[0];
  EXPECT_EQ(analysis::describe_instruction(method, method.method->instructions[0]),
            "sym_size(self = %0 float32[2, 3], dim = 0) → %1");
  EXPECT_EQ(analysis::describe_operand(method, sizes), "[%1, 3]");
}

TEST(Operators, ArgumentsAreFoundByName) {
  MethodBuilder builder;
  builder.add_same_shape_call("aten::_softmax.out",
                              {builder.add_input({2, 3}), builder.add_int(-1), builder.add_value(false)});
  const Method& method = builder.method;
  EXPECT_EQ(describe_value(method, method.find_argument(*method.instructions[0].get_kernel_call(), "dim")), "-1");
  EXPECT_EQ(method.find_argument(*method.instructions[0].get_kernel_call(), "alpha"), kNoValue);
}

}  // namespace
}  // namespace ptescope
