#include <set>

#include "core/ops/operator_def.h"
#include "core/runtime/lowering/lowering.h"
#include "tests/support/testing.h"

namespace ptescope::runtime {
namespace {

// A `Lowering` implements the operators in its `operator_names` on ptescope's runtime. A listed name either includes
// the overload, or omits it and then applies to each overload that is not listed separately.
TEST(LoweringTable, EachNameIsListedOnceAndSelectsADefinedOperator) {
  std::set<std::string> defined_names;
  for (const ops::OperatorDef& def : ops::get_operator_table())
    defined_names.insert({std::string(def.name), ops::make_operator(def.name).name});
  std::vector<Lowering> lowerings = get_backend_lowerings();
  lowerings.append_range(get_stock_lowerings());
  std::set<std::string_view> listed_names;
  for (const Lowering& lowering : lowerings) {
    for (const std::string_view name : lowering.split_operator_names()) {
      EXPECT_TRUE(defined_names.contains(std::string(name))) << name << " is not a defined operator";
      EXPECT_TRUE(listed_names.insert(name).second) << name << " has two lowerings";
    }
  }
}

TEST(LoweringTable, AListedOverloadTakesPrecedence) {
  const auto get_lowering_operator_names = [](std::string_view name) {
    return find_lowering(ops::make_operator(name))->operator_names;
  };
  EXPECT_EQ(get_lowering_operator_names("aten::max.dim_max"), "aten::max.dim_max");
  EXPECT_EQ(get_lowering_operator_names("aten::max.unary_out"), "aten::amax aten::max");
}

TEST(LoweringTable, AnotherNamespaceDoesNotGetTheAtenLowering) {
  ops::OperatorDef def = *ops::find_operator("aten::linear.out");
  def.name = "cadence::linear.out";
  EXPECT_EQ(find_lowering({"cadence::linear", "out", &def}), nullptr);
}

}  // namespace
}  // namespace ptescope::runtime
