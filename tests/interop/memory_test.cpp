// Compares the memory model with what the stock runtime allocates.

#include <fmt/format.h>

#include "core/analysis/method_metadata.h"
#include "tests/support/stock_runtime.h"

namespace ptescope::interop {
namespace {

class StockMemory : public StockRuntime {
 protected:
  /// Returns the output of tests/interop/stock/memory_probe.cpp for the program of `fixture_name` and `arguments`.
  static std::uint64_t measure_bytes(const std::string& fixture_name, const std::string& arguments) {
    const ProcessResult result =
        run_shell(fmt::format("{}{} {}", format_shell_argument(get_runner_path().replace_filename("memory_probe")),
                              format_shell_argument(get_fixture_path(fixture_name + "/model.pte")), arguments));
    EXPECT_EQ(result.exit_status, 0) << fixture_name << ": " << result.stderr_text;
    return result.exit_status == 0 ? std::stoull(result.stdout_text) : 0;
  }
};

/// The tolerance covers the differences between CPUs in the padding of weights and indirection buffers.
constexpr double kMaxRelativeMemoryError = 0.05;

TEST_F(StockMemory, MethodPoolSizeIsExact) {
  for (const std::string name : {"inception-portable", "ring", "map-with-cond", "scan-carry", "update-index-put"}) {
    const analysis::AllocatorPoolSizes sizes = analysis::compute_allocator_pool_sizes(
        *load_and_analyze(name + "/model.pte")->program->find_method("forward"), analysis::PointerSize::EightBytes);
    EXPECT_EQ(measure_bytes(name, fmt::format("pool {}", sizes.temporary_bytes)), sizes.method_bytes) << name;
    // With a smaller temporary pool, kernel resolution falls back to the method allocator.
    EXPECT_GT(measure_bytes(name, fmt::format("pool {}", sizes.temporary_bytes - 1)), sizes.method_bytes) << name;
  }
}

TEST_F(StockMemory, RamMatchesHeapGrowth) {
  for (const std::string name :
       {"memory-segmenter", "memory-segmenter-int8", "memory-context-200", "repacked-weights",
        "repacked-weights-in-one-payload", "repacked-weights-across-methods", "inception-portable"}) {
    const double measured_bytes = measure_bytes(name, "heap");
    EXPECT_NEAR(load_and_analyze(name + "/model.pte")->memory.get_ram_bytes() / measured_bytes, 1,
                kMaxRelativeMemoryError)
        << name;
  }
}

TEST_F(StockMemory, WeightsCacheSavesTheRepeatedCopies) {
  for (const std::string name :
       {"repacked-weights", "repacked-weights-in-one-payload", "repacked-weights-across-methods"}) {
    const analysis::MemoryBudget budget = load_and_analyze(name + "/model.pte")->memory;
    const double saved_bytes = 1.0 * measure_bytes(name, "heap") - measure_bytes(name, "heap-with-weights-cache");
    EXPECT_NEAR((budget.get_ram_bytes() - budget.get_ram_bytes_with_weights_cache()) / saved_bytes, 1,
                kMaxRelativeMemoryError)
        << name;
  }
}

}  // namespace
}  // namespace ptescope::interop
