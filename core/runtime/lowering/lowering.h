#pragma once

#include "core/runtime/lowering/call.h"

/// The table that maps each operator to its lowering: the function that expresses a call's results as `LazyTensor`s.
namespace ptescope::runtime {

using LoweringFunction = std::function<OutputTensors(Call&)>;

struct Lowering {
  /// The operators that `lower` implements, separated by spaces, each with its namespace. A name without an overload,
  /// such as "aten::max", covers every overload that has no entry of its own, as "aten::max.dim_max" does.
  std::string_view operator_names;
  LoweringFunction lower;
  /// Replaces `lower` for a call that has a complex operand. See `lower_complex_call` for the default.
  LoweringFunction lower_complex = nullptr;

  std::vector<std::string_view> split_operator_names() const;
};

/// Returns null if ptescope's runtime has no lowering for `op`.
const Lowering* find_lowering(const Operator& op);

/// Returns the lowerings of the stock operators, for which ExecuTorch ships kernels: all the families declared below.
std::span<const Lowering> get_stock_lowerings();
/// Returns the lowerings of the operators that occur only in delegate payloads. The backend registry defines this
/// function, so that ptescope's runtime library does not depend on any backend.
std::vector<Lowering> get_backend_lowerings();
/// Returns a lowering for a backend's `operator_names` that shares the `lower` function of the stock operator
/// `stock_name`, but not its `lower_complex`. The operators must have the same parameter names.
Lowering reuse_stock_lowering(std::string_view operator_names, std::string_view stock_name);

// Each operator family has its own source file.
std::vector<Lowering> get_attention_lowerings();
std::vector<Lowering> get_convolution_lowerings();
std::vector<Lowering> get_creation_lowerings();
std::vector<Lowering> get_elementwise_lowerings();
std::vector<Lowering> get_indexing_lowerings();
std::vector<Lowering> get_layout_lowerings();
std::vector<Lowering> get_matrix_lowerings();
std::vector<Lowering> get_norm_lowerings();
std::vector<Lowering> get_pooling_lowerings();
std::vector<Lowering> get_quantization_lowerings();
std::vector<Lowering> get_reduction_lowerings();
std::vector<Lowering> get_resampling_lowerings();
std::vector<Lowering> get_scalar_lowerings();
std::vector<Lowering> get_transform_lowerings();

}  // namespace ptescope::runtime
