#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/analysis/analysis.h"

namespace ptescope::plan {

/// A method input that the host must quantize, or an output that it must dequantize.
struct QuantizedTensor {
  std::string method;
  bool is_input = false;
  int index = 0;  ///< In the method's inputs or outputs.
  DType dtype = DType::Int8;
  /// The real value is `(stored - zero_point) * scale`, and the stored one is within [`quant_min`, `quant_max`].
  double scale = 1;
  std::int64_t zero_point = 0;
  std::int64_t quant_min = 0;
  std::int64_t quant_max = 0;
};

struct QuantizedIo {
  std::shared_ptr<const analysis::Analysis> analysis;  ///< Of the new program, which has the original's value IDs.
  std::vector<QuantizedTensor> tensors;
  /// Per method and new instruction: the index of that instruction in the original.
  std::vector<std::vector<int>> original_indices;
  std::vector<std::string> notes;  ///< A user-facing sentence for each input or output that stays floating-point.
};

/// Removes the per-tensor quantization of the methods' inputs and the dequantization of their outputs, which then have
/// the quantized dtype. Reshapes, permutations and slices between such a call and the input or output move quantized
/// elements instead. Throws TransformRejected if there is no such call, or if the result cannot be verified.
QuantizedIo quantize_io(const analysis::Analysis& analysis);

/// Returns a sentence that tells the host how to convert `tensor`.
std::string describe_conversion(const QuantizedTensor& tensor);

}  // namespace ptescope::plan
