#pragma once

// Runs test graphs on the stock (unmodified) ExecuTorch runtime and on ptescope's Vulkan runtime.

#include <functional>

#include "tests/ops/operator_case.h"
#include "tests/support/stock_runtime.h"

namespace ptescope::ops {

/// A method, and the inputs of one call to it.
struct Invocation {
  Method method;
  std::vector<HostValue> inputs;
  std::vector<ValueId> tensor_ids;  ///< The id in `method` of each entry of `TestGraph::tensors`.
  decltype(Program::named_data) named_data;

  const KernelCall& get_first_call() const { return *method.instructions[0].get_kernel_call(); }
};

/// Builds the method that computes `graph`. For a channels-last tensor, the method's input or output is a contiguous
/// tensor with the same bytes, and the operator receives a channels-last view of it.
Invocation build_invocation(const TestGraph& graph);
/// Returns a program with the method of each invocation.
Program build_program(std::span<const Invocation> invocations);
/// Like `build_program`, but a method whose first call is an `xnnpack::` operator becomes one XNNPACK delegate call.
Program build_stock_program(std::span<const Invocation> invocations);

/// Collects invocations, runs them in one process or on one device, and passes each result to its callback. A scalar
/// output becomes an array of rank 0.
class Batch {
 public:
  enum class Executor { Stock, Vulkan };  ///< ExecuTorch's runtime, or ptescope's.
  using Callback = std::function<void(const CallResult&)>;

  /// Failures in `callback` mention `description`. A callback may add further invocations.
  void add(Executor executor, const std::string& description, Invocation invocation, Callback callback);
  /// Like `add`, and expects outputs that are close to `expected`.
  void add_comparison(Executor executor, const std::string& description, Invocation invocation,
                      std::vector<Array> expected);
  /// Like `add`, and expects success before it passes the outputs to `callback`.
  void add_successful(Executor executor, const std::string& description, Invocation invocation,
                      std::function<void(const std::vector<Array>&)> callback);
  /// Runs every queued invocation and its callback, including the invocations that callbacks add.
  void run();

 private:
  struct Queue {
    std::vector<std::string> descriptions;
    std::vector<Invocation> invocations;
    std::vector<Callback> callbacks;
  };

  std::map<Executor, Queue> queues_;
};

/// Returns the executor against which the operator's rules are checked: the stock runtime if it can run `test_case`,
/// and otherwise ptescope's.
inline Batch::Executor get_baseline_executor(const OperatorCase& test_case) {
  return test_case.runs_on_stock() ? Batch::Executor::Stock : Batch::Executor::Vulkan;
}

void expect_outputs_close(const std::vector<Array>& actual, const std::vector<Array>& expected);
void expect_outputs_identical(const std::vector<Array>& actual, const std::vector<Array>& expected);

/// A test that is instantiated for each file in cases/.
class EveryCase : public StockRuntime, public testing::WithParamInterface<std::string> {
 protected:
  const std::vector<OperatorCase> cases = load_cases(GetParam());
  Batch batch;
};

}  // namespace ptescope::ops
