#pragma once

#include <initializer_list>
#include <string_view>
#include <variant>
#include <vector>

#include "core/ops/operator_def.h"

namespace ptescope::ops {

/// Sets the field of an `OperatorDef` that has the same type, or adds a trait or preconditions.
using Property =
    std::variant<InPlaceSafety, ForbiddenOverlap, DimOrderSupport, DimOrderIndexing, DataRejection, IndexCheckKind,
                 CopyKind, Trait, ShapeRule*, TileRule*, CostRule*, Requires, ValidationRule*, WindowRule*>;

struct OperatorRow {
  std::string_view name;  ///< With its overload: "aten::add.out".
  /// Space-separated names in call order. A suffix sets the `AccessKind`: `=` Write, `!` ReadWrite, `#` ShapeOnly.
  /// A name that ends in `scratch=` is temporary memory; see `is_scratch`.
  std::string_view parameters;
  std::initializer_list<Property> properties = {};  ///< These override the properties of the row's group.
};

/// Collects the definitions of all dialects.
class OperatorTable {
 public:
  /// Defines a group of operators. `kind` sets only two defaults: `forbidden_overlap`, and `count_flops` (see
  /// `get_default_cost_rule`). Every other property must be stated in `shared_properties` or in a row.
  void add_group(OperatorKind kind, KernelLibrary library, std::initializer_list<Property> shared_properties,
                 std::initializer_list<OperatorRow> rows);

  std::vector<OperatorDef> take_definitions() && { return std::move(definitions_); }

 private:
  std::vector<OperatorDef> definitions_;
};

void add_aten_operators(OperatorTable& table);
/// Adds the operators in the namespaces `executorch_prim`, `dim_order_ops` and `et_copy`.
void add_executorch_operators(OperatorTable& table);
void add_quantized_operators(OperatorTable& table);
/// Adds the operators in the namespaces `llama`, `kvcache` and `preprocess`.
void add_llm_operators(OperatorTable& table);
/// Adds the operators of every backend. Defined by the backend registry, in core/backends/registry.cpp.
void add_backend_operators(OperatorTable& table);

}  // namespace ptescope::ops
