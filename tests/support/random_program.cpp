#include "tests/support/random_program.h"

#include <algorithm>
#include <array>
#include <random>

#include "tests/support/method_builder.h"

namespace ptescope::inline test_support {
namespace {

/// Generates a random program as a sequence of patterns, which are short operator sequences. The patterns are chosen so
/// that no tensor element overflows to infinity.
class ProgramGenerator {
 public:
  explicit ProgramGenerator(std::uint32_t seed)
      : random_(seed), is_dynamic_(seed % 2 == 1), row_count_(8 * (1 + draw_index(5))) {}

  RandomTestCase generate() && {
    cache_ = builder_.add_tensor({row_count_, kColumnCount});
    accumulator_ = builder_.add_tensor({1, kColumnCount});
    pool_ = {mark_dynamic(builder_.add_input({row_count_, kColumnCount})),
             mark_dynamic(builder_.add_input({row_count_, kColumnCount}))};
    row_index_ = builder_.add_input({1}, DType::Int64);
    // In half of the programs, the first input has no placement, so it stays in the caller's buffer.
    if (draw_index(2) == 0) std::get<Tensor>(builder_.method.values[pool_[0]]).placement.reset();
    for (int remaining_pattern_count = 4 + draw_index(28); remaining_pattern_count > 0; --remaining_pattern_count)
      pool_.push_back(add_random_pattern());
    // The outputs are the last result and a random one; indices 0 and 1 of `pool_` are the inputs.
    RandomTestCase result{builder_.build_program({pool_.back(), pool_[2 + draw_index(pool_.size() - 2)]})};
    for (const std::int64_t row_count :
         {row_count_, is_dynamic_ ? row_count_ / 2 + 1 : row_count_, is_dynamic_ ? 1 : row_count_}) {
      // In the second call of a dynamic program, the second input has one row, which is broadcast at run time.
      const std::int64_t second_row_count = is_dynamic_ && result.call_inputs.size() == 1 ? 1 : row_count;
      result.call_inputs.push_back(
          {Array{DType::Float32, {row_count, kColumnCount}, Blob::from_vector(draw_floats(row_count * kColumnCount))},
           Array{DType::Float32,
                 {second_row_count, kColumnCount},
                 Blob::from_vector(draw_floats(second_row_count * kColumnCount))},
           Array{DType::Int64, {1}, Blob::from_vector(std::vector<std::int64_t>{draw_index(row_count_)})}});
    }
    return result;
  }

 private:
  static constexpr std::int64_t kColumnCount = 16;

  /// Returns a random integer in [0, `limit`).
  int draw_index(std::size_t limit) { return random_() % limit; }

  /// Returns `count` random values in [-scale, scale].
  std::vector<float> draw_floats(std::size_t count, float scale = 1) {
    std::vector<float> result(count);
    std::ranges::generate(result, [&] { return scale * (draw_index(2001) - 1000) / 1000; });
    return result;
  }

  /// Makes the tensor `value` dynamic if `is_dynamic_`. Returns `value`.
  ValueId mark_dynamic(ValueId value) {
    if (is_dynamic_) std::get<Tensor>(builder_.method.values[value]).dynamism = ShapeDynamism::Bounded;
    return value;
  }
  /// Adds a [`row_count_`, `column_count`] tensor, which is dynamic if `is_dynamic_`.
  ValueId add_matrix(std::int64_t column_count) {
    return mark_dynamic(builder_.add_tensor({row_count_, column_count}));
  }
  ValueId add_int(std::int64_t value) { return builder_.add_int(value); }
  ValueId add_false() { return builder_.add_value(false); }
  ValueId add_weight(const Shape& sizes) {
    return builder_.add_constant(sizes, draw_floats(get_element_count(sizes), 0.25));
  }
  /// Returns a random tensor of `pool_` one time in three, and otherwise the newest.
  ValueId draw_operand() { return pool_[draw_index(3) == 0 ? draw_index(pool_.size()) : pool_.size() - 1]; }

  ValueId add_call(std::string_view name, std::vector<ValueId> args, ValueId out) {
    args.push_back(out);
    builder_.add_call(name, std::move(args));
    return out;
  }
  /// Uses a new [`row_count_`, `kColumnCount`] tensor as the `out` argument.
  ValueId add_call(std::string_view name, std::vector<ValueId> args) {
    return add_call(name, std::move(args), add_matrix(kColumnCount));
  }

  /// Multiplies `x` by the transpose of a new random weight.
  ValueId add_matmul(ValueId x, std::int64_t inner_size, std::int64_t column_count) {
    const ValueId transposed =
        add_call("aten::permute_copy.out", {add_weight({column_count, inner_size}), builder_.add_int_list({1, 0})},
                 builder_.add_tensor({inner_size, column_count}));
    return add_call("aten::mm.out", {x, transposed}, add_matrix(column_count));
  }

  ValueId add_random_pattern() {
    const ValueId x = draw_operand();
    switch (draw_index(13)) {
      case 0:
        return add_call(
            std::array{"aten::tanh.out", "aten::sigmoid.out", "aten::neg.out", "aten::relu.out"}[draw_index(4)], {x});
      case 1:
        return add_call("aten::sub.out", {x, draw_operand(), add_int(1)});
      case 2:
        return add_call("aten::mul.out", {add_call("aten::sin.out", {draw_operand()}), x});
      case 3:
        return add_call("aten::_softmax.out", {x, add_int(draw_index(2)), add_false()});
      case 4:
        return add_call("aten::clone.out", {x, builder_.add_none()});
      case 5:
        return add_reshape_pattern(x);
      case 6:
        return add_mean_subtraction(x);
      case 7:
        return add_gated_mlp(x);
      case 8:
        return add_slice_concat(x);
      case 9:
        return add_cache_update(x);
      case 10:
        return add_accumulator_update(x);
      case 11:
        return add_layer_norm(x);
      default:
        return add_matmul(x, kColumnCount, kColumnCount);
    }
  }

  ValueId add_reshape_pattern(ValueId x) {
    const ValueId unsqueezed = add_call("aten::unsqueeze_copy.out", {x, add_int(1)},
                                        mark_dynamic(builder_.add_tensor({row_count_, 1, kColumnCount})));
    const ValueId transposed = add_call("aten::permute_copy.out", {unsqueezed, builder_.add_int_list({1, 0, 2})},
                                        mark_dynamic(builder_.add_tensor({1, row_count_, kColumnCount})));
    const ValueId view = builder_.add_view(
        add_call("aten::cos.out", {transposed}, mark_dynamic(builder_.add_tensor({1, row_count_, kColumnCount}))),
        {row_count_, kColumnCount});
    // The base is the result of `cos`, which was added immediately before `view`.
    const ValueId base{int(support::to_index(view)) - 1};
    if (is_dynamic_)
      builder_.add_call("executorch_prim::et_view.default", {base, builder_.add_int_list({-1, kColumnCount}), view});
    return view;
  }

  ValueId add_mean_subtraction(ValueId x) {
    const ValueId mean =
        add_call("aten::mean.out", {x, builder_.add_int_list({1}), builder_.add_value(true), builder_.add_none()},
                 add_matrix(1));
    return add_call("aten::sub.out", {x, mean, add_int(1)});
  }

  /// Adds an MLP with a wide hidden layer, which determines the peak memory.
  ValueId add_gated_mlp(ValueId x) {
    constexpr std::int64_t kHiddenSize = 16 * kColumnCount;
    const ValueId hidden = add_matmul(x, kColumnCount, kHiddenSize);
    const ValueId gate = add_call("aten::sigmoid.out", {hidden}, add_matrix(kHiddenSize));
    const ValueId gated = add_call("aten::mul.out", {hidden, gate}, add_matrix(kHiddenSize));
    return add_call("aten::tanh.out", {add_matmul(gated, kHiddenSize, kColumnCount)});
  }

  /// Splits `x` in half, negates the second half, and concatenates the halves in reverse order.
  ValueId add_slice_concat(ValueId x) {
    const int axis = is_dynamic_ ? 1 : draw_index(2);
    Shape sizes{row_count_, kColumnCount};
    const std::int64_t half_size = sizes[axis] /= 2;
    const auto add_slice = [&](std::int64_t start) {
      return add_call("aten::slice_copy.Tensor_out",
                      {x, add_int(axis), add_int(start), add_int(start + half_size), add_int(1)},
                      mark_dynamic(builder_.add_tensor(sizes)));
    };
    const ValueId first_half = add_slice(0);
    const ValueId negated_second_half =
        add_call("aten::neg.out", {add_slice(half_size)}, mark_dynamic(builder_.add_tensor(sizes)));
    return add_call("aten::cat.out",
                    {builder_.add_value(TensorList{{negated_second_half, first_half}}), add_int(axis)});
  }

  ValueId add_column_mean(ValueId x) {
    return add_call("aten::mean.out", {x, builder_.add_int_list({0}), builder_.add_value(true), builder_.add_none()},
                    builder_.add_tensor({1, kColumnCount}));
  }

  /// Writes row `row_index_` of a copy of `cache_` once or twice, and copies the result back to `cache_`. Returns `x`
  /// plus a column mean, taken from the old or new contents before that write-back, or from the new contents after it.
  ValueId add_cache_update(ValueId x) {
    ValueId updated_cache = cache_;
    for (int remaining_write_count = 1 + draw_index(2); remaining_write_count > 0; --remaining_write_count) {
      updated_cache =
          add_call("aten::index_put.out",
                   {updated_cache, builder_.add_value(TensorList{{row_index_}, /*has_optional_items=*/true}),
                    add_column_mean(remaining_write_count == 1 ? x : draw_operand()), add_false()},
                   builder_.add_tensor({row_count_, kColumnCount}));
    }
    std::optional<ValueId> mean_before_write_back;
    if (draw_index(2) == 0) mean_before_write_back = add_column_mean(draw_index(2) == 0 ? cache_ : updated_cache);
    builder_.add_call("aten::copy_", {cache_, updated_cache, add_false()});
    return add_call("aten::add.out",
                    {x, mean_before_write_back ? *mean_before_write_back : add_column_mean(updated_cache), add_int(1)});
  }

  ValueId add_accumulator_update(ValueId x) {
    const ValueId old_value =
        add_call("aten::clone.out", {accumulator_, builder_.add_none()}, builder_.add_tensor({1, kColumnCount}));
    const ValueId sum = add_call("aten::add.out", {accumulator_, add_column_mean(x), add_int(1)},
                                 builder_.add_tensor({1, kColumnCount}));
    builder_.add_call(
        "aten::copy_",
        {accumulator_, add_call("aten::tanh.out", {sum}, builder_.add_tensor({1, kColumnCount})), add_false()});
    return add_call("aten::add.out", {x, draw_index(2) == 0 ? old_value : sum, add_int(1)});
  }

  ValueId add_layer_norm(ValueId x) {
    const ValueId out = add_matrix(kColumnCount);
    builder_.add_call("aten::native_layer_norm.out",
                      {x, builder_.add_int_list({kColumnCount}), add_weight({kColumnCount}), add_weight({kColumnCount}),
                       /*eps=*/builder_.add_value(0.5), out, /*mean=*/add_matrix(1), /*rstd=*/add_matrix(1)});
    return out;
  }

  std::mt19937 random_;
  bool is_dynamic_;
  std::int64_t row_count_;  ///< The upper bound if `is_dynamic_`.
  MethodBuilder builder_;
  std::vector<ValueId> pool_;  ///< The candidate operands: the inputs and each pattern's result, all [rows, columns].
  ValueId cache_{};            ///< A [rows, columns] state tensor.
  ValueId accumulator_{};      ///< A [1, columns] state tensor.
  ValueId row_index_{};        ///< The int64[1] input that selects the row of `cache_` to write.
};

}  // namespace

RandomTestCase generate_random_test_case(std::uint32_t seed) { return ProgramGenerator(seed).generate(); }

}  // namespace ptescope::inline test_support
