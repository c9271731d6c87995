#include "tests/support/stock_runtime.h"

namespace ptescope::interop {
namespace {

TEST_F(StockRuntime, ListsTheKernelsOfEveryLinkedLibrary) {
  const std::set<std::string> kernels = list_kernels();
  EXPECT_TRUE(kernels.contains("aten::add.out"));
  EXPECT_TRUE(kernels.contains("executorch_prim::et_view.default"));
  EXPECT_TRUE(kernels.contains("quantized_decomposed::quantize_per_tensor.out"));
}

TEST_F(StockRuntime, ExposesTheRunnerAndTheWheel) {
  EXPECT_TRUE(std::filesystem::is_regular_file(get_runner_path()));
  EXPECT_TRUE(std::filesystem::is_regular_file(get_wheel_directory() / "executorch/exir/_serialize/program.fbs"));
}

}  // namespace
}  // namespace ptescope::interop
