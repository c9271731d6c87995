#include "core/ops/call_validator.h"
#include "core/ops/operator_table.h"
#include "core/ops/shape_rules.h"
#include "core/ops/tile_rules.h"

namespace ptescope::ops {

void add_executorch_operators(OperatorTable& table) {
  using enum Trait;
  // Each row is {name, parameters, properties}. See `OperatorRow` for the suffixes `=` and `!`.
  // Preconditions that several rows share. preconditions.h describes the notation.
  constexpr Requires kComparison{"a b: Scalar; return: Bool"};
  constexpr Requires kIntOperands{"a b: Int"};
  constexpr Requires kIntDivision{"a b: Int; b != 0"};
  // clang-format off
  table.add_group(OperatorKind::Layout, KernelLibrary::Portable,
                  {infer_same_shape, DimOrderSupport::Any, DataRejection::Never, Requires{"!non_blocking"}}, {
    {"dim_order_ops::_clone_dim_order.out", "self non_blocking dim_order out=",
     {tile_elementwise, CopyKind::Identity, AcceptsEmptyOperands, validate_dim_order_argument,
      Requires{"same_dtype(self, out)"}}},
    {"dim_order_ops::_to_dim_order_copy.out", "self non_blocking dim_order out=",
     {tile_elementwise, CopyKind::Identity, AcceptsEmptyOperands, validate_dim_order_argument,
      Requires{"*: real bool complex; "
               "!is_complex(self, out) || can_cast(float32, dtype(self)) && can_cast(float32, dtype(out))"}}},
    {"et_copy::_d2h_copy.out", "self out=", {Requires{"!is_on_cpu(self) && is_on_cpu(out)"}}},
    {"et_copy::_h2d_copy.out", "self out=", {Requires{"is_on_cpu(self) && !is_on_cpu(out)"}}},
  });

  table.add_group(OperatorKind::Update, KernelLibrary::Runtime,
                  {DimOrderSupport::Any, DataRejection::InvalidIndex,
                   Requires{"index: Int; index >= 0; rank(self) == rank(src) + 1; assumes same_dtype(self, src)"}}, {
    {"executorch_prim::et_copy_index.tensor", "self! src index", {NoReturnSlot, StacksLoopOutput,
      validate_stacked_rows}},
  });

  table.add_group(OperatorKind::Create, KernelLibrary::Portable,
                  {DimOrderSupport::Any, DataRejection::Never, Requires{"out: any_dtype"}}, {
    {"dim_order_ops::_empty_dim_order.out", "size dim_order out=", {infer_factory, ReturnsUninitialized}},
  });

  table.add_group(OperatorKind::Scalar, KernelLibrary::Runtime,
                  {DimOrderSupport::Any, DataRejection::Never, Requires{"a b: Int Double"}}, {
    {"executorch_prim::add.Scalar", "a b", {infer_scalar_sum}},
    {"executorch_prim::ceil.Scalar", "a", {infer_scalar_ceil, Requires{"a: Double; return: Int"}}},
    {"executorch_prim::eq.Scalar", "a b", {infer_opaque_scalar, kComparison, validate_comparable_scalars}},
    {"executorch_prim::floor.Scalar", "a", {infer_scalar_floor, Requires{"a: Scalar; return: Int"}}},
    {"executorch_prim::floordiv.Scalar", "a b", {infer_scalar_floor_quotient, Requires{"b != 0 || is_floating(a, b)"}}},
    {"executorch_prim::floordiv.int", "a b", {infer_scalar_floor_quotient, kIntDivision}},
    {"executorch_prim::ge.Scalar", "a b", {infer_opaque_scalar, kComparison, validate_comparable_scalars}},
    {"executorch_prim::gt.Scalar", "a b", {infer_opaque_scalar, kComparison, validate_comparable_scalars}},
    {"executorch_prim::le.Scalar", "a b", {infer_opaque_scalar, kComparison, validate_comparable_scalars}},
    {"executorch_prim::lt.Scalar", "a b", {infer_opaque_scalar, kComparison, validate_comparable_scalars}},
    {"executorch_prim::mod.Scalar", "a b", {infer_scalar_remainder, Modulo, kIntDivision}},
    {"executorch_prim::mod.int", "a b", {infer_scalar_remainder, Modulo, kIntDivision}},
    {"executorch_prim::mul.Scalar", "a b", {infer_scalar_product}},
    {"executorch_prim::neg.Scalar", "a", {infer_scalar_negation}},
    {"executorch_prim::pow.Scalar", "a b", {infer_opaque_scalar, Requires{"return: Int Double; a != 0 || b >= 0"}}},
    {"executorch_prim::round.Scalar", "a", {infer_scalar_round, Requires{"a: Double; return: Int"}}},
    {"executorch_prim::sub.Scalar", "a b", {infer_scalar_difference}},
    {"executorch_prim::sym_float.Scalar", "a", {infer_scalar_to_double, Requires{"a: Scalar; return: Double"}}},
    {"executorch_prim::sym_int.Scalar", "a", {infer_scalar_trunc, Requires{"a: Scalar; return: Int"}}},
    {"executorch_prim::sym_ite.Scalar", "b t f", {infer_opaque_scalar,
      Requires{"b: Bool; t f: Scalar; return: Scalar"}}},
    {"executorch_prim::sym_max.Scalar", "a b", {infer_scalar_maximum, kIntOperands}},
    {"executorch_prim::sym_min.Scalar", "a b", {infer_scalar_minimum, kIntOperands}},
    {"executorch_prim::sym_not.Scalar", "a", {infer_opaque_scalar, Requires{"a: Bool"}}},
    {"executorch_prim::truediv.Scalar", "a b", {infer_scalar_quotient, Requires{"return: Double"}}},
    {"executorch_prim::trunc.Scalar", "a", {infer_scalar_trunc, Requires{"a: Double; return: Int"}}},
  });

  table.add_group(OperatorKind::View, KernelLibrary::Runtime,
                  {DimOrderSupport::Any, DataRejection::Never, Requires{"size >= -1"}}, {
    {"executorch_prim::et_view.default", "self size", {infer_view, AcceptsEmptyOperands}},
  });
  // clang-format on
}

}  // namespace ptescope::ops
