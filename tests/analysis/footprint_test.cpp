#include "core/analysis/describe.h"
#include "core/analysis/statistics.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::analysis {
namespace {

TEST(Footprint, PartSizesSumToFileSize) {
  for (const char* fixture_name :
       {"v0.4-cnn-xnnpack/model.pte", "xnnpack-8da4w/model.pte", "portable-classifier/model.bpte",
        "indirect-nested-delegate-owned/model.pte", "coreml/model.pte"}) {
    const auto analysis = load_and_analyze(fixture_name);
    std::uint64_t total_bytes = 0;
    for (const FilePart& part : analysis->file_parts) total_bytes += part.bytes;
    EXPECT_EQ(total_bytes, std::filesystem::file_size(get_fixture_path(fixture_name))) << fixture_name;
  }
  EXPECT_EQ(load_and_analyze("xnnpack-8da4w/model.pte")->memory.get_accuracy(), Accuracy::Estimated);
  EXPECT_EQ(load_and_analyze("delegate-scratch/model.pte")->memory.get_accuracy(), Accuracy::Unknown);
}

TEST(Footprint, SharedArenasAndWeightsCountOnce) {
  const auto analysis = load_and_analyze("sharded-bs1/model.pte");
  // Items 0, 1 and 2 are the activations, the state and the weights.
  EXPECT_EQ(analysis->memory.items.at(0).bytes, 246816);
  EXPECT_EQ(analysis->memory.items.at(1).bytes, 147456);
  EXPECT_LT(analysis->memory.items.at(2).bytes, analysis->program->file.bytes.size());
  EXPECT_EQ(analysis->memory.items.at(0).accuracy, Accuracy::Exact);
}

TEST(Footprint, SelectiveBuildListExcludesPrimitives) {
  MethodBuilder builder;
  const ValueId x = builder.add_input({4});
  builder.add_call("aten::sym_size.int", {x, builder.add_int(0), builder.add_int(0)});
  const auto analysis = analyze_program(builder.build_program(
      {builder.add_same_shape_call("aten::cos.out", {builder.add_same_shape_call("aten::sin.out", {x})})}));
  EXPECT_EQ(format_selective_build_list(analysis->manifest), "aten::cos.out,aten::sin.out");
}

/// An "operation" in this test's name is a FLOP.
TEST(Cost, CountsTwoOperationsPerMultiplyAdd) {
  MethodBuilder builder;
  const ValueId image = builder.add_input({1, 4, 8, 8});
  const ValueId ones = builder.add_int_list({1, 1});
  const ValueId weight = builder.add_constant({6, 2, 3, 3}, std::vector<float>(108));
  // The arguments are input, weight, bias, stride, padding, dilation, transposed, output_padding, groups and out.
  builder.add_call("aten::convolution.out",
                   {image, weight, builder.add_none(), ones, ones, ones, builder.add_value(false), ones,
                    builder.add_int(2), builder.add_tensor({1, 6, 8, 8})});
  const auto analysis = analyze_program(builder.build_program(
      {builder.add_call("aten::mm.out", {builder.add_view(image, {16, 16}), builder.add_view(image, {16, 16}),
                                         builder.add_tensor({16, 16})})}));
  // 2 FLOPs × 6 output channels × 64 positions × 2 input channels per group × 9 elements of the 3 × 3 window.
  EXPECT_EQ(analysis->methods[0].costs[0].flop_count, 2 * 6 * 64 * 2 * 9);
  // 4 bytes × (256 image elements + 108 weight elements).
  EXPECT_EQ(analysis->methods[0].costs[0].bytes_read, 4 * (256 + 108));
  EXPECT_EQ(analysis->methods[0].costs[1].flop_count, 2 * 16 * 16 * 16);
}

TEST(Outline, FindsLayersAndNamesTheirSections) {
  const auto analysis = load_and_analyze("ring/model.pte");
  const MethodAnalysis& method = analysis->methods[analysis->get_main_method_index()];
  EXPECT_EQ(describe_outline(method.outline), "embedding, layer × 2 (norm, attention, norm, MLP), head");
  const RepeatedBlock& layers = method.outline.repeated_blocks.at(0);
  EXPECT_EQ(method.outline.sections[0].instructions.last + 1, layers.instances[0].first);
  EXPECT_EQ(layers.instances[0].last + 1, layers.instances[1].first);
  EXPECT_EQ(get_instruction_name(*method.method, method.method->instructions[layers.instances[0].last]), "add");
}

TEST(Statistics, ExcludesNonFiniteElements) {
  const Statistics statistics =
      compute_statistics({DType::Float32, {5}, Blob::from_vector(std::vector{0.F, 1.F, 5.F, NAN, INFINITY})},
                         /*bin_count=*/2);
  EXPECT_EQ(std::tuple(statistics.min, statistics.max, statistics.mean), std::tuple(0, 5, 2));
  EXPECT_EQ(std::tuple(statistics.zero_count, statistics.nan_count, statistics.infinity_count), std::tuple(1, 1, 1));
  EXPECT_THAT(statistics.histogram, testing::ElementsAre(2, 1));
}

}  // namespace
}  // namespace ptescope::analysis
