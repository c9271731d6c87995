#include "tests/support/large_programs.h"

#include <fmt/format.h>

#include "core/partition/partition.h"
#include "tests/support/method_builder.h"

namespace ptescope::inline test_support {
namespace {

constexpr std::int64_t kFeatureCount = 16, kPositionCount = 32;
constexpr int kInstructionsPerLayer = 10;

ValueId add_weight_matrix(MethodBuilder& builder) {
  return builder.add_constant({kFeatureCount, kFeatureCount}, std::vector<float>(kFeatureCount * kFeatureCount, 0.01F));
}

ValueId add_matmul(MethodBuilder& builder, ValueId lhs, ValueId rhs) {
  return builder.add_call("aten::mm.out",
                          {lhs, rhs, builder.add_tensor({1, builder.method.get_tensor(rhs)->sizes[1]})});
}

Program make_attention_program(const std::string& method_name, int layer_count) {
  MethodBuilder builder(method_name);
  std::vector<ValueId> caches(layer_count);
  for (ValueId& cache : caches) cache = builder.add_tensor({kPositionCount, kFeatureCount});
  const ValueId weight_matrix = add_weight_matrix(builder);
  ValueId x = builder.add_input({1, kFeatureCount});
  const ValueId position =
      builder.add_value(TensorList{{builder.add_input({1}, DType::Int64)}, /*has_optional_items=*/true});
  for (const ValueId cache : caches) {
    const ValueId row = add_matmul(builder, x, weight_matrix);
    const ValueId updated_cache =
        builder.add_same_shape_call("aten::index_put.out", {cache, position, row, builder.add_value(false)});
    builder.add_call("aten::copy_", {cache, updated_cache, builder.add_value(false)});
    const ValueId transposed_keys = builder.add_call(
        "aten::permute_copy.out",
        {updated_cache, builder.add_int_list({1, 0}), builder.add_tensor({kFeatureCount, kPositionCount})});
    const ValueId scores = builder.add_same_shape_call(
        "aten::_softmax.out",
        {add_matmul(builder, row, transposed_keys), builder.add_int(1), builder.add_value(false)});
    const ValueId attention_output = builder.add_same_shape_call(
        "aten::tanh.out", {add_matmul(builder, add_matmul(builder, scores, updated_cache), weight_matrix)});
    x = builder.add_same_shape_call("aten::add.out", {x, attention_output, builder.add_int(1)});
  }
  return builder.build_program({x});
}

}  // namespace

Program make_deep_program(int instruction_count) {
  return make_attention_program("forward", instruction_count / kInstructionsPerLayer);
}

Program make_wide_program(int branch_count) {
  MethodBuilder builder;
  const ValueId x = builder.add_input({1, kFeatureCount});
  TensorList branch_outputs;
  for (int i = 0; i < branch_count; ++i)
    branch_outputs.items.push_back(builder.add_same_shape_call(
        "aten::relu.out",
        {builder.add_same_shape_call("aten::add.Scalar_out", {x, builder.add_int(i), builder.add_int(1)})}));
  return builder.build_program(
      {builder.add_call("aten::cat.out", {builder.add_value(branch_outputs), builder.add_int(0),
                                          builder.add_tensor({branch_count, kFeatureCount})})});
}

Program make_many_methods_program(int method_count) {
  Program program;
  for (int i = 0; i < method_count; ++i)
    program.methods.push_back(make_attention_program(i == 0 ? "forward" : fmt::format("step_{}", i), 1).methods[0]);
  return program;
}

Program make_many_delegates_program(int call_count) {
  MethodBuilder builder;
  const ValueId weight_matrix = add_weight_matrix(builder);
  ValueId x = builder.add_input({1, kFeatureCount});
  for (int i = 0; i < call_count; ++i)
    x = builder.add_same_shape_call("aten::erf.out", {add_matmul(builder, x, weight_matrix)});
  const analysis::Analysis analysis = analysis::analyse(std::make_shared<const Program>(builder.build_program({x})));
  const partition::PartitionSettings settings{partition::find_profile("xnnpack")};
  return partition::apply_partitions(analysis, settings, partition::partition_program(analysis, settings));
}

Program make_program_with_weights(const Blob& weights) {
  constexpr std::int64_t kMatrixDim = 8192;
  MethodBuilder builder;
  Tensor matrix = Tensor::make_contiguous(DType::Float32, {kMatrixDim, kMatrixDim});
  matrix.source = DataSource::Embedded;
  std::vector<ValueId> matrices;
  for (std::uint64_t offset = 0; offset < weights.size(); offset += matrix.get_size_bytes()) {
    matrix.data = weights.slice(offset, matrix.get_size_bytes());
    matrices.push_back(builder.add_value(matrix));
  }
  ValueId x = builder.add_input({1, kMatrixDim});
  for (const ValueId weight : matrices)
    x = builder.add_same_shape_call("aten::relu.out", {add_matmul(builder, x, weight)});
  return builder.build_program({x});
}

}  // namespace ptescope::inline test_support
