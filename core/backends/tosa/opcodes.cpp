#include "core/backends/tosa/opcodes.h"

#include <array>
#include <string_view>

#include <fmt/format.h>

namespace ptescope::backends::tosa {

std::string get_opcode_name(std::uint64_t opcode) {
  // clang-format off
  static constexpr auto kNames = std::to_array<std::string_view>({
    /*  1 */ "argmax", "avg_pool2d", "conv2d", "conv3d", "depthwise_conv2d",
    /*  6 */ "fft2d", "matmul", "max_pool2d", "rfft2d", "transpose_conv2d",
    /* 11 */ "clamp", "erf", "sigmoid", "tanh", "add",
    /* 16 */ "arithmetic_right_shift", "bitwise_and", "bitwise_or", "bitwise_xor", "intdiv",
    /* 21 */ "logical_and", "logical_left_shift", "logical_right_shift", "logical_or", "logical_xor",
    /* 26 */ "maximum", "minimum", "mul", "pow", "sub",
    /* 31 */ "table", "abs", "bitwise_not", "ceil", "clz",
    /* 36 */ "cos", "exp", "floor", "log", "logical_not",
    /* 41 */ "negate", "reciprocal", "rsqrt", "sin", "select",
    /* 46 */ "equal", "greater", "greater_equal", "reduce_all", "reduce_any",
    /* 51 */ "reduce_max", "reduce_min", "reduce_product", "reduce_sum", "concat",
    /* 56 */ "pad", "reshape", "reverse", "slice", "tile",
    /* 61 */ "transpose", "gather", "scatter", "resize", "cast",
    /* 66 */ "rescale", "const", "identity", "custom", "cond_if",
    /* 71 */ "while_loop", "variable", "variable_write", "variable_read", "const_shape",
    /* 76 */ "matmul_t_block_scaled", "cast_from_block_scaled", "cast_to_block_scaled", "dim", "concat_shape",
    /* 81 */ "add_shape", "sub_shape", "mul_shape", "slice_shape", "exp2_shape",
    /* 86 */ "log2_ceil_shape", "log2_floor_shape", "max_shape", "min_shape", "mod_shape",
    /* 91 */ "div_ceil_shape", "div_floor_shape", "assert_equal_shape", "conv2d_block_scaled", "max_pool2d_adaptive",
    /* 96 */ "avg_pool2d_adaptive", "reshape_block_scaled", "row_gather_block_scaled", "row_gather", "matmul_t",
    /* 101 */ "argmin",
  });
  // clang-format on
  return opcode >= 1 && opcode <= kNames.size() ? std::string(kNames[opcode - 1]) : fmt::format("opcode_{}", opcode);
}

}  // namespace ptescope::backends::tosa
