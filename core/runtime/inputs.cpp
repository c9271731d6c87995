#include "core/runtime/inputs.h"

#include <bit>
#include <cmath>
#include <random>

#include "core/program/constant_data.h"
#include "core/runtime/ir/expr.h"
#include "core/support/error.h"
#include "core/support/overloaded.h"
#include "core/support/text.h"

namespace ptescope::runtime {
namespace {

constexpr std::uint64_t kMaxSeededInputBytes = std::uint64_t{1} << 31;

/// Returns the bits of `value` in the floating-point `dtype`. `value` must be a multiple of 1/128 in [-1, 1), which
/// float16, bfloat16 and the wider dtypes represent exactly, so no rounding is needed.
std::uint64_t encode_float_bits(DType dtype, float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  switch (dtype) {
    case DType::Float64:
      return std::bit_cast<std::uint64_t>(double{value});
    case DType::BFloat16:
      return bits >> 16;
    case DType::Float16:
      return std::bit_cast<std::uint16_t>(static_cast<_Float16>(value));
    default:
      return bits;
  }
}

Array generate_seeded_array(const Tensor& tensor, std::mt19937_64& generator) {
  if (tensor.get_size_bytes() > kMaxSeededInputBytes)
    throw_error("cannot generate an input of {}; the limit is {}", format_bytes(tensor.get_size_bytes()),
                format_bytes(kMaxSeededInputBytes));
  const DType dtype = runtime::get_component_dtype(tensor.dtype);
  const std::uint64_t component_bytes = get_element_bytes(dtype);
  std::vector<std::byte> bytes(tensor.get_size_bytes());
  for (std::uint64_t index = 0; index * component_bytes < bytes.size(); ++index) {
    const bool is_sequential = is_integer(tensor.dtype) && tensor.sizes.size() <= 1;
    const std::uint64_t bits = is_floating_point(dtype)
                                   ? encode_float_bits(dtype, static_cast<float>(generator() % 256) / 128 - 1)
                               : is_sequential ? index
                                               : generator() % 2;
    std::memcpy(&bytes[index * component_bytes], &bits, std::min(component_bytes, sizeof(bits)));
  }
  return {tensor.dtype, tensor.sizes, Blob::from_vector(std::move(bytes))};
}

}  // namespace

HostValue to_host_value(const Value& value) {
  return std::visit(
      Overloaded{[](const Tensor& tensor) { return HostValue(read_tensor_values(tensor)); },
                 [](std::int64_t scalar) { return HostValue(scalar); }, [](bool scalar) { return HostValue(scalar); },
                 [](double scalar) { return HostValue(scalar); },
                 [](const std::string& scalar) { return HostValue(scalar); }, [](const auto&) { return HostValue(); }},
      value);
}

std::vector<HostValue> generate_seeded_inputs(const Method& method, std::uint64_t seed) {
  std::mt19937_64 generator(seed);
  std::vector<HostValue> inputs;
  for (const ValueId id : method.inputs) {
    const Tensor* tensor = method.get_tensor(id);
    inputs.push_back(tensor ? generate_seeded_array(*tensor, generator) : to_host_value(method.values[id]));
  }
  return inputs;
}

}  // namespace ptescope::runtime
