// Checks that the properties on which transformations rely are never inferred from an operator's name or OperatorKind.

#include "core/ops/operator_table.h"

#include <gtest/gtest.h>

#include "core/ops/naming_conventions.h"

namespace ptescope::ops {
namespace {

/// Expects `def` to declare none of the properties that permit a transformation.
void expect_no_semantics(const OperatorDef& def) {
  EXPECT_EQ(def.in_place, InPlaceSafety::Unsafe) << def.name;
  EXPECT_EQ(def.copy_kind, CopyKind::None) << def.name;
  EXPECT_EQ(def.constraints.data_rejection, DataRejection::AnyOperand) << def.name;
  EXPECT_EQ(def.constraints.dim_orders, DimOrderSupport::ContiguousOnly) << def.name;
  EXPECT_FALSE(def.infer_shape || def.map_tiled_axis) << def.name;
  EXPECT_TRUE(def.traits.none()) << def.name;
}

// In a row's parameter list, the suffix `=` marks an argument that is written, `!` marks one that is read and written,
// and `#` marks one of which only the shape is used.
TEST(OperatorTable, ANewDialectGetsNoSemanticsFromAtenNames) {
  OperatorTable table;
  table.add_group(OperatorKind::Elementwise, KernelLibrary::None, {}, {{"new::add.out", "self other alpha out="}});
  table.add_group(OperatorKind::Layout, KernelLibrary::None, {}, {{"new::clone.out", "self memory_format out="}});
  table.add_group(OperatorKind::MatMul, KernelLibrary::None, {}, {{"new::linear.out", "input weight bias out="}});
  const std::vector<OperatorDef> definitions = std::move(table).take_definitions();
  ASSERT_EQ(definitions.size(), 3U);
  for (const OperatorDef& def : definitions) expect_no_semantics(def);
  EXPECT_EQ(definitions[2].count_flops, nullptr);
}

TEST(OperatorTable, ARowOverridesTheFieldsOfItsGroupAndAddsToItsTraits) {
  OperatorTable table;
  table.add_group(
      OperatorKind::Update, KernelLibrary::None, {InPlaceSafety::Safe, Trait::AcceptsEmptyOperands},
      {{"new::first", "self! shape# out=", {InPlaceSafety::Unsafe, Trait::UpdatesSelf}}, {"new::second", "self out="}});
  const std::vector<OperatorDef> definitions = std::move(table).take_definitions();
  const OperatorDef &first = definitions.at(0), &second = definitions.at(1);
  EXPECT_EQ(first.in_place, InPlaceSafety::Unsafe);
  EXPECT_TRUE(first.has(Trait::AcceptsEmptyOperands) && first.has(Trait::UpdatesSelf));
  EXPECT_EQ(first.parameters.at(0).access, AccessKind::ReadWrite);
  EXPECT_EQ(first.parameters.at(1).access, AccessKind::ShapeOnly);
  EXPECT_EQ(first.find_parameter_index("out"), 2U);
  EXPECT_EQ(second.in_place, InPlaceSafety::Safe);
  EXPECT_FALSE(second.has(Trait::UpdatesSelf));
}

TEST(OperatorTable, OnlyAFullNameFindsADefinition) {
  EXPECT_EQ(get_def(make_operator("aten::add.out")).name, "aten::add.out");
  for (const char* name : {"add", "add.out", "aten::add", "aten::add.Tensor", "cadence::add.out"}) {
    const Operator op = make_operator(name);
    EXPECT_EQ(op.spec, nullptr) << name;
    EXPECT_EQ(get_def(op).library, KernelLibrary::None) << name;
    expect_no_semantics(get_def(op));
  }
}

TEST(NamingConventions, ATraitIsGuessedOnlyForAnUnknownOperator) {
  EXPECT_TRUE(guess_trait(make_operator("custom::quantize_per_tensor.out"), Trait::Quantizes));
  EXPECT_FALSE(guess_trait(make_operator("llama::quantized_moe_ffn.out"), Trait::Quantizes));
  EXPECT_TRUE(guess_trait(make_operator("torchao::_embedding_4bit.out"), Trait::EmbeddingLookup));
  EXPECT_FALSE(guess_trait(make_operator("aten::_embedding_bag.out"), Trait::EmbeddingLookup));
}

}  // namespace
}  // namespace ptescope::ops
