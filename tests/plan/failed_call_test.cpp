#include "core/plan/replan.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::plan {
namespace {

/// If a call fails because it rejects an input, the replanned method must not change state that the original preserves.
/// In the test names, a "check" is an instruction that can reject an index, an "update" is an index_put that computes
/// the new value of `cache`, and the "write-back" is the `copy_` that stores that value in `cache`.
class FailedCall : public testing::Test {
 protected:
  ValueId add_index_put(ValueId target, ValueId indices) {
    return builder.add_same_shape_call(
        "aten::index_put.out", {target, builder.add_value(TensorList{{indices}, /*has_optional_items=*/true}), values,
                                builder.add_value(false)});
  }
  void add_write_back(ValueId source) { builder.add_call("aten::copy_", {cache, source, builder.add_value(false)}); }

  /// Replans the method, stores its notes in `notes`, and returns its instruction names. A name ends in '!' if the
  /// instruction writes `cache`.
  std::vector<std::string> list_replanned_instructions(std::vector<ValueId> outputs) {
    const Replan result = replan(*analyze_program(builder.build_program(std::move(outputs))));
    notes = result.methods[0].notes;
    const auto analysis = analyze_program(result.program);
    const Method& method = *analysis->methods[0].method;
    std::vector<std::string> names;
    for (const Instruction& instruction : method.instructions)
      names.push_back(get_instruction_name(method, instruction));
    for (const int writer_index : analysis->methods[0].state.at(0).writers) names[writer_index] += '!';
    return names;
  }

  MethodBuilder builder;
  ValueId cache = builder.add_tensor({64, 4});          ///< The method's only state.
  ValueId row = builder.add_input({1}, DType::Int64);   ///< One row index into `cache`.
  ValueId rows = builder.add_input({2}, DType::Int64);  ///< Two row indices into `cache`.
  ValueId values = builder.add_input({1, 4});           ///< The row that each index_put writes.
  std::vector<std::string> notes;
};

// A guard is an index_put that `replan` inserts only to check the indices. It does not write `cache`, so it appears as
// "index_put", without '!'.
TEST_F(FailedCall, OneIndexNeedsNoGuard) {
  add_write_back(add_index_put(cache, row));
  EXPECT_THAT(list_replanned_instructions({values}), testing::ElementsAre("index_put!"));
}

TEST_F(FailedCall, SeveralIndicesAreCheckedOnceBeforeTheFirstUpdate) {
  add_write_back(add_index_put(add_index_put(cache, rows), rows));
  EXPECT_THAT(list_replanned_instructions({values}), testing::ElementsAre("index_put", "index_put!", "index_put!"));
}

TEST_F(FailedCall, TheIndicesOfALaterUpdateAreComputedAndCheckedFirst) {
  const ValueId first = add_index_put(cache, row);
  add_write_back(add_index_put(first, builder.add_same_shape_call("aten::neg.out", {row})));
  EXPECT_THAT(list_replanned_instructions({values}),
              testing::ElementsAre("neg", "index_put", "index_put!", "index_put!"));
}

TEST_F(FailedCall, AnIndependentCheckMovesBeforeTheUpdate) {
  const ValueId updated = add_index_put(cache, row);
  const ValueId gathered = builder.add_call(
      "aten::gather.out",
      {rows, builder.add_int(0), row, builder.add_value(false), builder.add_tensor({1}, DType::Int64)});
  add_write_back(updated);
  EXPECT_THAT(list_replanned_instructions({gathered}), testing::ElementsAre("gather", "index_put!"));
}

TEST_F(FailedCall, TheWriteBackStaysIfACheckDependsOnTheUpdate) {
  const ValueId updated = add_index_put(cache, row);
  const ValueId embedded =
      builder.add_call("aten::embedding.out", {updated, rows, builder.add_int(-1), builder.add_value(false),
                                               builder.add_value(false), builder.add_tensor({2, 4})});
  add_write_back(updated);
  EXPECT_THAT(list_replanned_instructions({embedded}), testing::ElementsAre("index_put", "embedding", "copy_!"));
  EXPECT_THAT(notes, testing::Contains(testing::HasSubstr("keeps 1 write-back")));
}

TEST_F(FailedCall, AnUnusedCheckIsNotDeadCode) {
  add_index_put(cache, rows);
  builder.add_call("aten::copy_", {cache, values, builder.add_value(false)});
  EXPECT_THAT(list_replanned_instructions({values}), testing::ElementsAre("index_put", "copy_!"));
}

}  // namespace
}  // namespace ptescope::plan
