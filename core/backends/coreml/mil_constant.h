#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "core/program/tensor.h"

namespace ptescope::backends::coreml {

/// The size of an axis that is known only at run time.
inline constexpr std::int64_t kUnknownSize = -1;

struct TensorType {
  DType dtype = DType::Float32;
  /// For a sub-byte integer type, whose `dtype` is Int8 or UInt8: its width in bits. Otherwise 0.
  /// Elements are packed from the low bits up.
  int packed_bit_count = 0;
  Shape sizes = {};

  /// Requires known sizes.
  std::uint64_t get_size_bytes() const;
};

/// A constant tensor: either stored data, or one result of a `constexpr_*` operation on other constants.
struct MilConstant {
  TensorType type;
  Blob data = {};              ///< Exactly `type.get_size_bytes()` long if `operation` is empty.
  std::string operation = {};  ///< Such as "constexpr_lut_to_dense". Empty for stored data.
  std::map<std::string, std::shared_ptr<const MilConstant>, std::less<>> operands = {};  ///< By parameter name.
  int result_index = 0;  ///< Which result of `operation` this is. A sparse result has the mask at 0 and the data at 1.
  int depth = 0;         ///< The length of the longest chain of operations that ends here; 0 for stored data.

  /// Whether `data` holds the elements in `type.dtype`.
  bool is_plain() const { return operation.empty() && type.packed_bit_count == 0; }
};

/// Whether `import_constant` can decode the results of `operation`.
bool is_known_compression(std::string_view operation);

/// Returns a tensor that references the stored data of `constant`, with a `TensorEncoding` unless it is plain.
/// `weight_file` contains the data of the operands that are not stored in the program itself.
Tensor import_constant(const std::shared_ptr<const MilConstant>& constant, const Blob& weight_file);

}  // namespace ptescope::backends::coreml
