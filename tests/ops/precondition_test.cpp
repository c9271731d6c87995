// Checks that the preconditions parse and accept every case. tests/interop/mutation_test.cpp checks what they reject.

#include "core/analysis/shape_inference.h"
#include "core/ops/call_validator.h"
#include "core/ops/dim_order_faults.h"
#include "tests/ops/execution.h"

namespace ptescope::ops {
namespace {

TEST(Preconditions, EachStockOrCortexMKernelHasThem) {
  for (const OperatorDef& def : get_operator_table()) {
    if (is_stock_library(def.library) || def.library == KernelLibrary::CortexM) {
      EXPECT_NE(find_preconditions(def), nullptr) << def.name;
    }
  }
}

TEST(Preconditions, AcceptEveryCase) {
  for (const OperatorCase& test_case : load_all_cases()) {
    // These cases copy between tensors of one device.
    if (!find_preconditions(test_case.get_def()) || test_case.get_def().name.starts_with("et_copy::")) continue;
    const Invocation invocation = build_invocation(test_case.graph);
    SymbolicShapes shapes = analysis::infer_max_shapes(invocation.method);
    const std::optional<Violation> violation = CallValidator(shapes).validate(/*instruction_index=*/0);
    EXPECT_FALSE(violation) << test_case.location << ": " << violation->description;
    EXPECT_FALSE(find_unsupported_dtype(invocation.method, invocation.get_first_call())) << test_case.location;
    EXPECT_FALSE(find_dim_order_fault(invocation.method, invocation.get_first_call())) << test_case.location;
  }
}

TEST(Preconditions, AConditionOmitsTheParametersThatItsOperatorLacks) {
  const OperatorDef& def = *find_operator("aten::mul.out");
  const Condition condition =
      parse_condition("assumes same_dtype(input, self, bias, out, values) || -1 < rank(self)", def);
  EXPECT_EQ(condition.text, "same_dtype(self, out) || -1 < rank(self)");
  EXPECT_EQ(condition.enforcement, Enforcement::None);
  EXPECT_THAT(get_error_message([&] { parse_condition("rank(self, out)", def); }), testing::HasSubstr("syntax error"));
}

}  // namespace
}  // namespace ptescope::ops
