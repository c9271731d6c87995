// Each file in tests/fixtures/bundles is an exported program with reference outputs from upstream ExecuTorch's runtime
// or from PyTorch. These tests run the programs on ptescope's runtime.

#include "core/runtime/inputs.h"
#include "tests/runtime/runtime_helpers.h"

namespace ptescope::runtime {
namespace {

std::vector<std::string> list_bundle_names() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(get_fixture_path("bundles")))
    names.push_back(entry.path().stem());
  std::ranges::sort(names);
  return names;
}

void expect_bundle_outputs_match(const std::string& name, DeviceEmulation emulation) {
  const auto analysis = load_and_analyze("bundles/" + name + ".bpte");
  const Program& program = *analysis->program;
  // In "xnnpack-dynamic-int4", an activation is midway between two quantization levels, and may round to either.
  const Tolerance tolerance = name == "xnnpack-dynamic-int4" ? Tolerance{.absolute = 0.02} : Tolerance{};
  Runtime runtime(analysis, make_validation_options(emulation));
  ASSERT_FALSE(program.bundled_test_cases.empty());
  for (const BundledTestCase& test_case : program.bundled_test_cases) {
    SCOPED_TRACE(test_case.method);
    const int method_index = program.find_method(test_case.method) - program.methods.data();
    std::vector<HostValue> inputs, expected;
    std::ranges::transform(test_case.inputs, std::back_inserter(inputs), to_host_value);
    std::ranges::transform(test_case.expected_outputs, std::back_inserter(expected), to_host_value);
    expect_near(runtime.run(method_index, inputs), expected, tolerance);
  }
}

using EveryBundle = testing::TestWithParam<std::string>;

TEST_P(EveryBundle, MatchesExpectedOutputs) { expect_bundle_outputs_match(GetParam(), DeviceEmulation::None); }

INSTANTIATE_TEST_SUITE_P(Runtime, EveryBundle, testing::ValuesIn(list_bundle_names()));

TEST(Bundles, MatchExpectedOutputsUnderGpuEmulation) {
  for (const char* name : {"custom-sdpa", "scan-state", "vulkan-8da4w", "vulkan-cache"}) {
    SCOPED_TRACE(name);
    expect_bundle_outputs_match(name, DeviceEmulation::Gpu);
  }
}

}  // namespace
}  // namespace ptescope::runtime
