#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/program/dtype.h"
#include "core/support/blob.h"

namespace ptescope::inline program {

using Shape = std::vector<std::int64_t>;
/// Dimensions from the outermost in memory to the innermost.
using DimOrder = std::vector<std::uint8_t>;

std::uint64_t get_element_count(const Shape& sizes);
DimOrder make_contiguous_dim_order(std::size_t rank);
/// Returns the stride of each logical dimension, in elements.
Shape compute_dense_strides(const Shape& sizes, const DimOrder& order);

/// An address in planned memory. Arena IDs start at 1, as in the file.
struct Placement {
  std::uint32_t arena = 0;
  std::uint64_t offset = 0;  ///< In bytes, from the start of the arena.
  auto operator<=>(const Placement&) const = default;
};

struct Device {
  std::int8_t type = 0;   ///< 0 is the CPU, 1 is CUDA.
  std::int8_t index = 0;  ///< Which device of that type.
  bool operator==(const Device&) const = default;
};

/// ExecuTorch's `TensorShapeDynamism`: STATIC, DYNAMIC_BOUND and DYNAMIC_UNBOUND.
enum class ShapeDynamism : std::int8_t { Static, Bounded, Unbounded };

/// Where a tensor's constant or initial bytes come from.
enum class DataSource {
  None,
  Embedded,  ///< The program file.
  External,  ///< A .ptd, by name.
};

/// Affine quantization of a payload tensor: real = (stored - zero_point) * scale.
struct Quantization {
  enum class Scheme {
    PerTensor,
    PerChannel,  ///< `scales` is [channels].
    PerGroup,    ///< `scales` is [channels, columns / group_size].
    PerToken,    ///< Scale and zero point are chosen at run time, over the last `token_dim_count` dimensions.
  };
  Scheme scheme = Scheme::PerTensor;
  /// The width of a packed element if it is 2 or 4; otherwise the tensor's dtype gives the width.
  /// If 4: a byte holds two columns (the even one in the low nibble), rows are byte-aligned, and `zero_point` is 8.
  /// If 2: a byte holds four two's complement elements, from the low bits up, and rows are not byte-aligned.
  int bits = 8;
  float scale = 1;  ///< `PerChannel` and `PerGroup` use `scales` instead.
  std::int32_t zero_point = 0;
  Blob scales;  ///< Elements of `scale_dtype`. Empty if they are in a .ptd that was not supplied.
  DType scale_dtype = DType::Float32;
  int channel_dim = 0;          ///< For `PerChannel`: the dimension whose index selects the scale.
  std::int64_t group_size = 0;  ///< For `PerGroup`: how many consecutive elements share a scale.
  int token_dim_count = 1;      ///< For `PerToken`: how many trailing dimensions share a scale and a zero point.
  std::string scales_key = {};  ///< The key of the named data that holds `scales`. Empty if the payload holds them.
};

struct TensorEncoding;

/// A tensor value of a method. A constant has data and no placement; a mutable buffer with an initial value has both.
struct Tensor {
  DType dtype = DType::Float32;
  Shape sizes;  ///< In logical order. Upper bounds if the shape is dynamic.
  DimOrder dim_order;
  ShapeDynamism dynamism = ShapeDynamism::Static;
  std::optional<Placement> placement;
  DataSource source = DataSource::None;
  Blob data;  ///< Exactly `get_size_bytes()` long, or empty if the tensor has no data or the data is missing.
  std::string name;
  Device device;
  bool requires_grad = false;
  std::shared_ptr<const Quantization> quantization;  ///< Only inside a payload.
  /// Set if a backend does not store the elements as a dense array of `dtype`: for a compressed constant, a quantized
  /// KV cache, or an Ethos-U activation with a padded or strided layout.
  std::shared_ptr<const TensorEncoding> encoding;
  /// Only inside a payload: a backend-specific code for the memory layout, such as the bits of a Vulkan `GpuLayout`.
  std::uint16_t backend_layout = 0;
  /// Only inside a payload: the key of the named data that starts with `data`. Null if the payload itself holds `data`.
  /// Code that replaces `data` must reset it.
  std::shared_ptr<const std::string> data_key = nullptr;

  static Tensor make_contiguous(DType dtype, Shape sizes);

  std::uint64_t get_size_bytes() const;
  /// Whether the file specifies data for the tensor, even if that data could not be loaded into `data`.
  bool has_data() const { return source != DataSource::None; }
  bool is_constant() const { return has_data() && !placement; }
  bool is_data_missing() const { return has_data() && data.size() != get_size_bytes(); }
  /// Whether memory order equals logical order. Dimensions of size 1 are ignored.
  bool is_contiguous() const;
};

/// Returns the product of the sizes of the axes that precede `axis` in memory order. If it is 1, a slice along `axis`
/// is a contiguous byte range.
std::uint64_t get_outer_size(const Tensor& tensor, int axis);

/// How the elements are stored: the dtype ("float32"), "int4" or "int2" if packed, or the name of the encoding.
std::string describe_stored_type(const Tensor& tensor);
/// "float32[1, 8]"; "float32[1, 8]≤" if the sizes are upper bounds; "float16[8, 8] as 4-bit palette" if it is encoded.
std::string describe_tensor(const Tensor& tensor);

/// Whether a payload gives no size for an axis of `tensor`. Such a tensor is unbounded, with a size of 0 in that axis.
bool has_unknown_size(const Tensor& tensor);
/// Joins the sizes with `separator`. An unknown size is "?".
std::string format_sizes(const Tensor& tensor, std::string_view separator);

/// Returns the dequantized element at `element_index`, in memory order. `tensor.data` must be present and not encoded.
double read_dequantized_element(const Tensor& tensor, std::uint64_t element_index);

}  // namespace ptescope::inline program
