#pragma once

// The operator cases in cases/*.txt. README.md describes their notation.

#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "core/ops/operator_def.h"
#include "core/program/array.h"
#include "core/support/hash.h"

namespace ptescope::ops {

/// The elements of a generated tensor: `values` repeated, or else seeded samples from `range`.
struct Distribution {
  std::vector<double> values = {};
  std::optional<std::pair<double, double>> range = {};  ///< Inclusive. The default depends on the dtype.
  unsigned seed = 0;
};

struct TestTensor {
  enum class Role { Input, Constant, Result };

  Role role = Role::Input;
  Array value;  ///< A result has no data.
  Distribution distribution = {};
  std::string_view parameter = {};   ///< The name of the operator parameter that receives the tensor.
  std::optional<Shape> bounds = {};  ///< If set, the tensor is dynamic, and these are its maximum sizes.
  bool is_channels_last = false;
  /// For a result: the index in `TestGraph::tensors` of the input at whose address the result is placed.
  std::optional<int> aliased_tensor_index = {};
  std::uint64_t alias_offset = 0;  ///< A byte offset that is added to the address of that input.

  /// Sets the dtype and sizes of `value`, and generates its data unless the tensor is a result.
  void generate(DType dtype, Shape sizes);
};

/// A tensor argument, as an index into `TestGraph::tensors`.
struct TensorArgument {
  int index = 0;
};
/// A list of tensors, as indices into `TestGraph::tensors`. A nullopt entry is `none`.
struct TensorListArgument {
  std::vector<std::optional<int>> indices;
  bool has_optional_items = false;  ///< Whether the list is serialized as an OptionalTensorList.
};
/// A literal, a list of integers (Shape), a tensor or a list of tensors.
using TestArgument = std::variant<Value, Shape, TensorArgument, TensorListArgument>;

struct TestCall {
  const OperatorDef* def = nullptr;
  std::vector<TestArgument> arguments;  ///< One per parameter, then the return slot of a scalar operator or a view.

  /// Returns null if the operator has no such parameter.
  TestArgument* find_argument(std::string_view parameter);
};

struct TestGraph {
  std::vector<TestTensor> tensors;
  std::vector<TestCall> calls;
  std::vector<int> outputs;  ///< Tensor indices: updated operands, then results. Empty for a scalar operator.

  /// The index of the first tensor that is a result, or the tensor count if there is none.
  int get_first_result_index() const;
};

struct OperatorCase {
  std::string location;  ///< The file, line and operator, such as "tests/ops/cases/layout.txt:12: aten::clone.out".
  TestGraph graph;       ///< Has exactly one call: that of the operator under test.
  /// The axis sizes that dynamic variants do not reduce: those marked `!`, or of a constant or channels-last tensor.
  std::set<std::int64_t> fixed_sizes;
  std::optional<TestGraph> reference;   ///< Stock operators that compute the same outputs.
  std::optional<std::string> bundle;    ///< A bundle that has reference outputs for the operator.
  std::optional<Hash64> output_hash;    ///< See `hash_outputs`. It was recorded from the vendor's implementation.
  std::optional<double> flop_count;     ///< The expected FLOP count, derived by hand.
  bool has_unspecified_values = false;  ///< The result is random or uninitialized.
  bool has_inexact_shape = false;       ///< The symbolic shape rule gives only a range for a size of the first result.
  bool is_executable = true;            ///< False if neither the stock runtime nor ptescope's can execute the operator.

  const OperatorDef& get_def() const { return *graph.calls[0].def; }
  /// Whether the stock runner executes the operator itself, as a kernel or as an XNNPACK node.
  bool runs_on_stock() const { return is_executable && !reference && !bundle && !output_hash && !lists_results(); }
  /// Whether the case lists the expected elements of its results.
  bool lists_results() const {
    return !graph.outputs.empty() && graph.tensors[graph.outputs.back()].role == TestTensor::Role::Result &&
           !graph.tensors[graph.outputs.back()].distribution.values.empty();
  }
  /// Whether the stock runner executes the operator as a kernel of a library, rather than as an XNNPACK node.
  bool has_stock_kernel() const { return runs_on_stock() && get_def().library != KernelLibrary::None; }
};

/// Hashes the concatenated bytes of `outputs`.
Hash64 hash_outputs(const std::vector<Array>& outputs);

/// The names of the files in cases/, without their extension.
std::vector<std::string> list_case_files();
/// Parses the file `file_name` in cases/. Throws an Error with the line number if a case is malformed.
std::vector<OperatorCase> load_cases(const std::string& file_name);
std::vector<OperatorCase> load_all_cases();

}  // namespace ptescope::ops
