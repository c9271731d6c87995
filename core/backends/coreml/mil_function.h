#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "core/backends/coreml/mil_constant.h"
#include "core/backends/coreml/protobuf_message.h"

/// A function of Core ML's Model Intermediate Language (MIL). Its strings are views of the model file.
namespace ptescope::backends::coreml {

struct MilVariable {
  std::string_view name;
  std::optional<TensorType> type;  ///< Nullopt for a string, a list, a tuple, a dictionary or an unknown dtype.
  bool is_state = false;
};

/// A reference to a variable, a tensor literal or a string literal. For a literal of another type, no member is set.
struct MilOperand {
  std::string_view variable_name = {};
  std::shared_ptr<const MilConstant> constant = nullptr;
  std::optional<std::string_view> text = std::nullopt;
};

struct MilArgument {
  std::string_view parameter;
  std::vector<MilOperand> operands;  ///< Only a variadic parameter, such as `values` of `concat`, has several.
};

struct MilOperation {
  std::string_view type;
  /// Sorted by parameter. Includes the attributes of `const` and `constexpr_*`, and the operands of nested blocks.
  std::vector<MilArgument> arguments;
  std::vector<MilVariable> results;
};

struct MilFunction {
  std::vector<MilVariable> inputs;
  std::vector<MilOperation> operations;
};

/// The pseudo-parameter for the operands of the operations in nested blocks. Some name variables local to the block.
inline constexpr std::string_view kBlocksParameter = "(blocks)";

/// Returns the dtype that MIL's text format calls `name`, such as "fp16".
std::optional<DType> find_mil_dtype(std::string_view name);

/// Parses the message `Function`, which is a part of `model_file`.
MilFunction parse_mil_function(const ProtobufMessage& function, const Blob& model_file, const Blob& weight_file);

}  // namespace ptescope::backends::coreml
