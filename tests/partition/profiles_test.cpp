#include "core/backends/xnnpack/call_lowering.h"
#include "core/partition/partition.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::partition {
namespace {

/// Whether the profile `backend_name`, with `match_exporter` set, delegates the last instruction of method 0. An
/// instruction that is not delegated has a negative partition index.
bool is_delegated_by_exporter(const Program& program, const std::string& backend_name) {
  PartitionSettings settings{find_profile(backend_name)};
  settings.match_exporter = true;
  return partition_program(*analyze_program(program), settings)[0].partition_indices.back() >= 0;
}

// The "bounds" are the `start` and `end` arguments of slice_scatter.
TEST(BuiltInProfiles, VulkanSupportsSliceScatterOnlyWithLiteralBounds) {
  for (const bool is_start_an_input : {false, true}) {
    MethodBuilder builder;
    const ValueId cache = builder.add_input({8, 4}), rows = builder.add_input({2, 4}), start = builder.add_int(6);
    if (is_start_an_input) builder.method.inputs.push_back(start);
    const ValueId result = builder.add_same_shape_call(
        "aten::slice_scatter.out", {cache, rows, builder.add_int(0), start, builder.add_int(8), builder.add_int(1)});
    EXPECT_EQ(is_delegated_by_exporter(builder.build_program({result}), "vulkan"), !is_start_an_input);
  }
}

TEST(BuiltInProfiles, XnnpackExporterSupportsSqueezeAndSplit) {
  MethodBuilder squeeze_builder;
  const ValueId squeezed = squeeze_builder.add_call(
      "aten::squeeze_copy.dims_out",
      {squeeze_builder.add_input({1, 4}), squeeze_builder.add_int_list({0}), squeeze_builder.add_tensor({4})});
  EXPECT_TRUE(is_delegated_by_exporter(squeeze_builder.build_program({squeezed}), "xnnpack"));

  MethodBuilder split_builder;
  const ValueId input = split_builder.add_input({4, 2});
  const std::vector parts{split_builder.add_tensor({1, 2}), split_builder.add_tensor({3, 2})};
  split_builder.add_call("aten::split_with_sizes_copy.out",
                         {input, split_builder.add_int_list({1, 3}), split_builder.add_int(0),
                          split_builder.add_value(TensorList{parts})});
  EXPECT_TRUE(is_delegated_by_exporter(split_builder.build_program(parts), "xnnpack"));
}

// A lowering here is the translation of an operator into XNNPACK nodes.
TEST(XnnpackProfile, ListsExactlyTheOperatorsThatHaveALowering) {
  const BackendProfile profile = find_profile("xnnpack");
  for (const ops::OperatorDef& def : ops::get_operator_table()) {
    EXPECT_EQ(profile.find_support(ops::make_operator(def.name)) != nullptr,
              backends::xnnpack::CallLowering::has_lowering(def))
        << def.name;
  }
}

}  // namespace
}  // namespace ptescope::partition
