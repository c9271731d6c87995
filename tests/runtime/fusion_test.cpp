#include "core/runtime/codegen/fusion.h"

#include "core/runtime/ir/primitives.h"
#include "tests/support/testing.h"

namespace ptescope::runtime {
namespace {

LazyTensor make_input(const Shape& sizes, DType dtype = DType::Float32) {
  return make_stored_tensor({std::make_shared<MemoryRegion>()}, dtype, sizes);
}

/// Fuses the graph of `results`, and returns the number of elements that each resulting GPU kernel stores.
std::vector<std::int64_t> get_kernel_element_counts(const std::vector<LazyTensor>& results) {
  std::vector<PendingStore> stores;
  stores.reserve(results.size());
  for (const LazyTensor& result : results) stores.push_back({result, {}});
  std::vector<std::int64_t> counts;
  for (const FusionGroup& group : fuse_nodes(stores)) counts.push_back(group.node->element_count);
  return counts;
}

TEST(Fusion, FusesWeightTransposeAndMaterializesMatmulEpilogueOnce) {
  const LazyTensor product = matmul(make_input({1, 64}), permute(make_input({32, 64}), {1, 0}));
  const LazyTensor residual = product + make_input({1, 32});
  EXPECT_THAT(get_kernel_element_counts({residual * 2.0}), testing::ElementsAre(32));
  EXPECT_THAT(
      get_kernel_element_counts({reduce_dims(ReduceOp::Max, residual, {1}), reduce_dims(ReduceOp::Sum, residual, {1})}),
      testing::ElementsAre(32, 1, 1));
}

TEST(Fusion, DoesNotMaterializeTableForSingleRowLookup) {
  const LazyTensor table = make_input({50'000, 64}, DType::Int8) * make_input({50'000, 1});
  const LazyTensor row = select_index(table, 0, check_range(make_input({}, DType::Int64)({}), 0, 50'000));
  std::vector<LazyTensor> readers(30, row);
  for (LazyTensor& reader : readers) reader = reader + make_input({64});
  EXPECT_THAT(get_kernel_element_counts(readers), testing::Each(64));
}

}  // namespace
}  // namespace ptescope::runtime
