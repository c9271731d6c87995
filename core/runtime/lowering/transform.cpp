// Lowerings of the Fourier and Hadamard transforms, and of the quantized mixture-of-experts feed-forward layer.

#include <bit>
#include <cmath>
#include <numbers>
#include <ranges>

#include "core/runtime/lowering/common.h"
#include "core/runtime/lowering/complex.h"

namespace ptescope::runtime {
namespace {

/// Returns the first `output_count` terms of a discrete Fourier transform of length `period` along `dim`, computed as a
/// matrix product. `sign` is the sign of the exponent: -1 for the forward transform, and 1 for the inverse.
ComplexTensor compute_dft(const ComplexTensor& z, std::int64_t dim, std::int64_t period, std::int64_t output_count,
                          double sign) {
  const std::int64_t input_count = z.real.get_size(dim);
  count_elements_checked({input_count, output_count});  // Throws if the index product below would overflow.
  const auto make_twiddle_matrix = [&](std::string_view function_name) {
    const LazyTensor twiddle_factors = materialize_tensor({period}, [&](const Index& i) {
      return apply_float_function(function_name, {i[0] * (sign * 2 * std::numbers::pi / period)});
    });
    return compute_tensor({output_count, input_count},
                          [&](const Index& i) { return twiddle_factors({i[0] * i[1] % period}); });
  };
  const LazyTensor cosines = make_twiddle_matrix("cos_");
  const LazyTensor sines = make_twiddle_matrix("sin_");
  const auto multiply_along_dim = [&](const LazyTensor& x, const LazyTensor& matrix) {
    return move_dim(linear(move_dim(x, dim, -1), matrix), -1, dim);
  };
  return {multiply_along_dim(z.real, cosines) - multiply_along_dim(z.imaginary, sines),
          multiply_along_dim(z.real, sines) + multiply_along_dim(z.imaginary, cosines)};
}

/// Returns 1, 1 / sqrt(n) or 1 / n for `normalization` 0, 1 or 2, where n is the transform length.
double get_normalization_factor(const Call& call, const LazyTensor& x) {
  double length = 1;
  for (const std::int64_t dim : call.get_int_list("dim")) length *= x.get_size(dim);
  return std::pow(length, -0.5 * call.get_int("normalization"));
}

OutputTensors lower_fft_r2c(Call& call) {
  const LazyTensor x = call.get_tensor("self");
  const Shape dims = call.get_int_list("dim");
  ComplexTensor z{x * get_normalization_factor(call, x), make_filled_tensor(x.sizes, DType::Float32, 0)};
  for (const std::int64_t dim : dims | std::views::reverse) {
    const std::int64_t size = x.get_size(dim);
    z = compute_dft(z, dim, size, dim == dims.back() && call.get_bool("onesided") ? size / 2 + 1 : size, /*sign=*/-1);
  }
  return interleave_components(z);
}

OutputTensors lower_fft_c2r(Call& call) {
  ComplexTensor z = read_complex_operand(call, "self");
  const Shape dims = call.get_int_list("dim");
  const std::int64_t period = call.get_checked_int("last_dim_size");
  if (dims.empty()) throw_error("dim must not be empty");
  const int last_dim = z.real.normalize_dim(dims.back());
  for (const std::int64_t dim : std::span(dims).first(dims.size() - 1))
    z = compute_dft(z, dim, z.real.get_size(dim), z.real.get_size(dim), /*sign=*/1);
  // The input is a one-sided spectrum, so each term counts twice to account for its omitted conjugate. Terms 0 and
  // `period / 2` are their own conjugates and count once. Terms beyond `period / 2` are ignored.
  const LazyTensor multiplicities =
      broadcast_along_dim(compute_tensor({z.real.get_size(last_dim)},
                                         [&](const Index& k) {
                                           return select(equal(k[0], 0) || equal(k[0] * 2, period), 1.0,
                                                         select(k[0] * 2 < period, 2.0, 0.0));
                                         }),
                          last_dim, z.real.get_rank());
  const LazyTensor x =
      compute_dft({z.real * multiplicities, z.imaginary * multiplicities}, last_dim, period, period, /*sign=*/1).real;
  return x * get_normalization_factor(call, x);
}

/// Returns the 28x28 Hadamard matrix that ExecuTorch's `fast_hadamard_transform` uses: a Williamson array of four 7x7
/// circulant matrices.
LazyTensor make_williamson_matrix() {
  static const Blob signs = [] {
    constexpr std::array<std::string_view, 4> kFirstRows{"+------", "++----+", "+-+--+-", "+--++--"};
    // Each entry is a one-based index into `kFirstRows`. A negative entry negates that circulant matrix.
    constexpr std::array<std::array<int, 4>, 4> kBlocks{{{1, 2, 3, 4}, {-2, 1, -4, 3}, {-3, 4, 1, -2}, {-4, -3, 2, 1}}};
    std::vector<float> matrix;
    for (int index = 0; index < 28 * 28; ++index) {
      const int row = index / 28;
      const int column = index % 28;
      const int block_entry = kBlocks[row / 7][column / 7];
      matrix.push_back(
          (kFirstRows[std::abs(block_entry) - 1][(column + 28 - row) % 7] == '+') == (block_entry > 0) ? 1 : -1);
    }
    return Blob::from_vector(std::move(matrix));
  }();
  return make_constant_tensor(signs, DType::Float32, {28, 28});
}

OutputTensors lower_hadamard_transform(Call& call) {
  const LazyTensor input = call.get_tensor("mat");
  const std::int64_t block_count = input.get_size(-1) % 28 == 0 ? 28 : 1;
  const std::int64_t block_size = input.get_size(-1) / block_count;
  if (!std::has_single_bit<std::uint64_t>(block_size))
    throw_error("the last dimension must have size 2^n or 28 * 2^n, got {}", input.get_size(-1));
  LazyTensor x = reshape(input, {-1, block_count, block_size});
  if (block_count > 1) x = matmul(make_williamson_matrix(), x);
  for (std::int64_t distance = 1; distance < block_size; distance *= 2) {
    x = materialize_tensor(x.sizes, [&](const Index& i) {
      return x(replace_index(i, 2, i[2] ^ distance)) + select(i[2] & distance, -x(i), x(i));
    });
  }
  return reshape(x * (1 / std::sqrt(block_size)), input.sizes);
}

/// The weight matrices of all experts, each in torchao's universal layout. A header of `kHeaderBytes` is followed by
/// one block for every 8 rows and `group_size` columns: the quantized values in 8x8 tiles, then 8 float scales and
/// 8 int32 sums, one per row. At 4 bits, each byte holds two values whose indices within the block differ by 16.
class PackedExperts {
 public:
  PackedExperts(const Call& call, Call::Name name, std::int64_t row_count, std::int64_t column_count)
      : bytes_(require_rank(call.get_tensor(name), 2)),
        floats_(reinterpret_tensor(bytes_, DType::Float32)),
        row_count_(row_count),
        column_count_(column_count),
        group_size_(call.get_checked_int("group_size")),
        bit_width_(call.get_checked_int("weight_nbit")) {
    if (bit_width_ != 4 && bit_width_ != 8) throw_error("weight_nbit must be 4 or 8, got {}", bit_width_);
    count_elements_checked({row_count, column_count});  // Throws if the weight has too many elements.
    if (bytes_.get_dtype() != DType::UInt8 || group_size_ % 8 != 0 || column_count % group_size_ != 0 ||
        bytes_.sizes[0] != call.get_checked_int("num_experts") ||
        bytes_.sizes[1] != kHeaderBytes + (row_count + 7) / 8 * (column_count / group_size_) * get_block_bytes()) {
      throw_error("{} is not in torchao's universal layout", name);
    }
  }

  /// Multiplies `x`, which is [tokens, active experts or 1, columns], by the transposed weight of each active expert.
  /// `expert_indices` is [tokens, active experts], and the result is [tokens, active experts, rows].
  LazyTensor multiply(const LazyTensor& x, const LazyTensor& expert_indices) const {
    return compute_tensor({expert_indices.sizes[0], expert_indices.sizes[1], row_count_}, [&](const Index& i) {
      return sum_over(column_count_ / group_size_, [&](const Expr& group_index) {
        const Expr block_offset = expert_indices({i[0], i[1]}) * bytes_.sizes[1] + kHeaderBytes +
                                  (i[2] / 8 * (column_count_ / group_size_) + group_index) * get_block_bytes();
        const Expr group_sum = sum_over(group_size_, [&](const Expr& k) {
          return x.read_broadcast({i[0], i[1], group_index * group_size_ + k}) *
                 read_quantized_value(block_offset, k / 8 * 64 + i[2] % 8 * 8 + k % 8);
        });
        return group_sum * floats_.read_flat((block_offset + group_size_ * bit_width_) / 4 + i[2] % 8);
      });
    });
  }

 private:
  static constexpr std::int64_t kHeaderBytes = 64;

  /// 8 rows of `group_size_` values take `group_size_ * bit_width_` bytes. Their scales and sums take 64 bytes.
  std::int64_t get_block_bytes() const { return group_size_ * bit_width_ + 64; }
  /// Returns signed value `index` of the block that starts at byte `block_offset`.
  Expr read_quantized_value(const Expr& block_offset, const Expr& index) const {
    if (bit_width_ == 8) return convert(bytes_.read_flat(block_offset + index), DType::Int8);
    return (bytes_.read_flat(block_offset + index / 32 * 16 + index % 16) >> index / 16 % 2 * 4 & 15) - 8;
  }

  LazyTensor bytes_;   ///< [experts, packed bytes per expert].
  LazyTensor floats_;  ///< `bytes_` reinterpreted as float32, for reading the scales.
  std::int64_t row_count_;
  std::int64_t column_count_;
  std::int64_t group_size_;
  std::int64_t bit_width_;
};

OutputTensors lower_moe_ffn(Call& call) {
  const std::int64_t model_dim = call.get_checked_int("dim");
  const std::int64_t hidden_dim = call.get_checked_int("hidden_dim");
  const LazyTensor x = reshape(call.get_tensor("x"), {-1, model_dim});
  const bool is_sigmoid = call.get_string("score_func") == "sigmoid";
  const LazyTensor logits = linear(x, call.get_tensor("gate_weight"));
  const LazyTensor scores =
      is_sigmoid ? map_elements(logits, [](const Expr& value) { return apply_float_function("sigmoid_", {value}); })
                 : logits;
  const LazyTensor bias = call.get_tensor("expert_bias");
  const int active_expert_count = call.get_checked_int("num_activated_experts");
  if (active_expert_count > scores.sizes[1] || scores.sizes[1] != call.get_checked_int("num_experts"))
    throw_error("the gate has {} outputs, which must equal num_experts ({}) and be at least num_activated_experts ({})",
                scores.sizes[1], call.get_checked_int("num_experts"), active_expert_count);
  const LazyTensor expert_indices =
      find_top_k_indices(bias.get_element_count() > 0 ? scores + bias : scores, active_expert_count);
  const LazyTensor selected_scores =
      compute_tensor(expert_indices.sizes, [&](const Index& i) { return scores({i[0], expert_indices(i)}); });
  const LazyTensor routing_weights =
      is_sigmoid ? selected_scores / reduce_dims(ReduceOp::Sum, selected_scores, {1}) * call.get_double("route_scale")
                 : softmax(selected_scores, 1);
  const LazyTensor gate_and_up =
      PackedExperts(call, "packed_w13", 2 * hidden_dim, model_dim).multiply(unsqueeze(x, 1), expert_indices);
  const LazyTensor hidden_activations =
      map_elements(slice(gate_and_up, 2, 0, hidden_dim), silu) * slice(gate_and_up, 2, hidden_dim, hidden_dim);
  const LazyTensor expert_outputs =
      PackedExperts(call, "packed_w2", model_dim, hidden_dim).multiply(hidden_activations, expert_indices);
  return reshape(reduce_dims(ReduceOp::Sum, expert_outputs * unsqueeze(routing_weights, 2), {1}), call.get_sizes("x"));
}

}  // namespace

std::vector<Lowering> get_transform_lowerings() {
  return {
      {"aten::_fft_r2c", lower_fft_r2c, /*lower_complex=*/lower_fft_r2c},
      {"aten::_fft_c2r", lower_fft_c2r, /*lower_complex=*/lower_fft_c2r},

      {"aten::_conj_physical", [](Call& call) { return call.get_tensor("self"); },
       [](Call& call) {
         const auto [real, imaginary] = read_complex_operand(call, "self");
         return interleave_components({real, imaginary * -1.0});
       }},
      {"aten::view_as_real_copy", [](Call&) -> OutputTensors { throw_error("self must be a complex tensor"); },
       [](Call& call) { return call.frame.read_tensor(call.get_value_id("self")); }},
      {"llama::fast_hadamard_transform", lower_hadamard_transform},
      {"llama::quantized_moe_ffn", lower_moe_ffn},
  };
}

}  // namespace ptescope::runtime
