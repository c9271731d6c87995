#pragma once

#include <random>

#include "core/runtime/compare.h"
#include "core/runtime/runtime.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::runtime {

/// Returns options that enable the Vulkan validation layers, so that any message from them fails the test.
inline RuntimeOptions make_validation_options(DeviceEmulation emulation = DeviceEmulation::None) {
  return {.validate = true, .emulation = emulation};
}

inline Array make_float_array(Shape sizes, std::vector<float> values) {
  return {DType::Float32, std::move(sizes), Blob::from_vector(std::move(values))};
}

inline Array make_int64_array(Shape sizes, std::vector<std::int64_t> values) {
  return {DType::Int64, std::move(sizes), Blob::from_vector(std::move(values))};
}

/// Returns a float32 array of random values in [-1, 1].
inline Array make_random_float_array(const Shape& sizes, std::mt19937& generator) {
  std::vector<float> values(get_element_count(sizes));
  std::ranges::generate(values, [&] { return static_cast<float>(generator() % 2001) / 1000 - 1; });
  return make_float_array(sizes, std::move(values));
}

inline std::vector<double> to_doubles(const HostValue& value) {
  const auto& array = std::get<Array>(value);
  std::vector<double> values(get_element_count(array.sizes));
  for (std::size_t index = 0; index < values.size(); ++index) values[index] = array.get_element(index);
  return values;
}

/// Runs method 0 once.
inline std::vector<HostValue> run_first_method(Runtime& runtime, const std::vector<HostValue>& inputs) {
  return runtime.run(/*method_index=*/0, inputs);
}

inline void expect_near(const std::vector<HostValue>& actual, const std::vector<HostValue>& expected,
                        const Tolerance& tolerance = {}) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t index = 0; index < actual.size(); ++index)
    EXPECT_EQ(find_value_difference(actual[index], expected[index], tolerance).value_or(""), "") << "output " << index;
}

}  // namespace ptescope::runtime
