#include "core/backends/xnnpack/verify/terms.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>
#include <utility>

#include "core/backends/xnnpack/constants.h"
#include "core/partition/partition_context.h"

namespace ptescope::backends::xnnpack::verify {
namespace {

/// Returns the strides of the axes whose size is not 1.
Shape get_effective_strides(const Tensor& tensor) {
  Shape strides;
  for (const auto [size, stride] :
       std::views::zip(tensor.sizes, compute_dense_strides(tensor.sizes, tensor.dim_order))) {
    if (size != 1) strides.push_back(stride);
  }
  return strides;
}

bool have_equal_elements(const Tensor& a, const Tensor& b) {
  if (a.dtype != b.dtype || a.quantization || b.quantization || get_effective_strides(a) != get_effective_strides(b))
    return convert_to_float32(a).data.as_string_view() == convert_to_float32(b).data.as_string_view();
  return a.data.data() == b.data.data() || a.data.as_string_view() == b.data.as_string_view();
}

}  // namespace

Term permute_term(Term term, const Shape& dims) {
  const auto axes = std::views::iota(std::int64_t{0}, std::ssize(dims));
  const std::size_t rank = term.constant ? term.constant->sizes.size() : term.permutation.size();
  if (!std::ranges::is_permutation(dims, axes) || rank > dims.size() ||
      (!term.constant && rank > 0 && rank < dims.size()))
    throw PayloadMismatch{"a permutation does not match the rank of its operand"};
  if (term.constant) return {.constant = permute_tensor(add_leading_axes(*term.constant, dims.size()), dims)};
  Shape composed = dims;
  for (std::int64_t& axis : composed) axis = term.permutation.empty() ? axis : term.permutation[axis];
  term.permutation = std::ranges::is_sorted(composed) ? Shape() : composed;
  return term;
}

Term convert_to_memory_order(const Term& term, const Tensor& declared_tensor) {
  return std::ranges::is_sorted(declared_tensor.dim_order)
             ? term
             : permute_term(term, {std::from_range, declared_tensor.dim_order});
}

Hash64 TermBuilder::intern_constant(const Tensor& tensor) {
  if (tensor.get_size_bytes() == 0 || tensor.is_data_missing() ||
      !(tensor.dtype == DType::Float32 || tensor.dtype == DType::Float16 || tensor.quantization))
    throw PayloadMismatch{"a constant is empty, or is not float32, float16 or quantized"};
  // The first and last elements are the same in every dimension order.
  const auto hash_element = [&](std::uint64_t index) {
    return std::bit_cast<std::uint32_t>(static_cast<float>(read_dequantized_element(tensor, index)));
  };
  Hash64 key = combine_hashes(hash_element(0), hash_element(get_element_count(tensor.sizes) - 1));
  for (const std::int64_t size : tensor.sizes | std::views::drop_while([](std::int64_t size) { return size == 1; }))
    key = combine_hashes(key, size);
  std::vector<Tensor>& candidates = constants_[key];
  const auto match =
      std::ranges::find_if(candidates, [&](const Tensor& other) { return have_equal_elements(tensor, other); });
  const std::size_t index = match - candidates.begin();
  if (index == candidates.size()) candidates.push_back(tensor);
  return combine_hashes(key, index);
}

Hash64 TermBuilder::compute_hash(const Term& term) {
  if (term.constant) return intern_constant(*term.constant);
  return std::ranges::fold_left(term.permutation, term.base_hash, combine_hashes<Hash64, std::int64_t>);
}

Term TermBuilder::apply(std::string_view operation, const std::vector<Term>& operands,
                        const std::vector<double>& parameters) {
  Hash64 base_hash = hash_bytes(operation);
  for (const Term& operand : operands) base_hash = combine_hashes(base_hash, compute_hash(operand));
  for (const double parameter : parameters)
    base_hash = combine_hashes(base_hash, std::bit_cast<std::uint64_t>(parameter));
  return {base_hash};
}

Term TermBuilder::reshape(const Term& source, const Shape& sizes) {
  const bool is_source_reshape = source.reshape_source && source.permutation.empty();
  const auto operand = is_source_reshape ? source.reshape_source : std::make_shared<const Term>(source);
  Term result = apply("reshape", {*operand}, concatenate_parameters({sizes}));
  result.reshape_source = operand;
  return result;
}

Term TermBuilder::clamp(const Term& source, double min, double max) {
  const auto lower = static_cast<float>(min), upper = static_cast<float>(max);
  return lower == -INFINITY && upper == INFINITY ? source : apply("clamp", {source}, {lower, upper});
}

Term TermBuilder::round(Term source, const Tensor& type) {
  if (type.dtype == DType::Float32) return source;
  const Quantization quantization = type.quantization ? *type.quantization : Quantization{};
  // Rounding commutes with a permutation, unless the scale depends on the elements along some axes.
  const bool is_dynamic = quantization.scheme == Quantization::Scheme::PerToken;
  Shape permutation = is_dynamic ? Shape() : std::exchange(source.permutation, {});
  Term result = apply("round", {source},
                      {double(to_index(type.dtype)), quantization.scale, double(quantization.zero_point),
                       is_dynamic ? double(quantization.token_dim_count) : 0});
  result.permutation = std::move(permutation);
  return result;
}

std::vector<Term> TermBuilder::apply_call(const Method& callee, const std::vector<Term>& inputs) {
  const Hash64 call_hash = combine_hashes(apply("call", inputs).base_hash, std::bit_cast<std::uintptr_t>(&callee));
  std::vector<Term> outputs;
  while (outputs.size() < callee.outputs.size()) outputs.push_back({combine_hashes(call_hash, outputs.size())});
  return outputs;
}

/// Concatenates pairwise from the left, so one long concatenation equals the same parts concatenated in stages.
Term TermBuilder::concatenate(const std::vector<Term>& parts, std::int64_t axis) {
  Term result = parts.at(0);
  for (const Term& part : parts | std::views::drop(1)) result = apply("cat", {result, part}, {double(axis)});
  return result;
}

std::vector<double> concatenate_parameters(std::initializer_list<Shape> lists) {
  return {std::from_range, lists | std::views::join};
}

}  // namespace ptescope::backends::xnnpack::verify
