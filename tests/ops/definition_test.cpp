// Checks that every operator definition has a test case in tests/ops/cases and a lowering in ptescope's runtime, and
// checks its kernel library and its FLOP count.

#include <fstream>
#include <ranges>

#include "core/runtime/runtime.h"
#include "core/support/files.h"
#include "tests/ops/execution.h"

namespace ptescope::ops {
namespace {

TEST(OperatorDefs, EachHasACase) {
  std::set<std::string_view> tested_names;
  for (const OperatorCase& test_case : load_all_cases()) tested_names.insert(test_case.get_def().name);
  for (const OperatorDef& def : get_operator_table())
    EXPECT_TRUE(tested_names.contains(def.name)) << def.name << " has no case in tests/ops/cases.";
}

TEST(OperatorDefs, EachExecutableOperatorHasALowering) {
  for (const OperatorCase& test_case : load_all_cases()) {
    const auto analysis = analyze_program(build_program(std::array{build_invocation(test_case.graph)}));
    const auto unsupported = runtime::find_unsupported_instructions(analysis->methods[0]);
    if (test_case.is_executable) {
      EXPECT_TRUE(unsupported.empty()) << test_case.location << ": " << unsupported[0].reason;
    } else {
      EXPECT_FALSE(unsupported.empty()) << test_case.location << " has a lowering, so it needs expected values.";
    }
  }
}

/// The properties on which `replan` bases a rewrite are tested only by execution, so an operator that cannot be
/// executed must declare none of them.
TEST(OperatorDefs, NonExecutableKernelsEnableNoRewrite) {
  for (const OperatorCase& test_case : load_all_cases()) {
    const OperatorDef& def = test_case.get_def();
    if (test_case.is_executable || def.library == KernelLibrary::None) continue;
    EXPECT_EQ(def.in_place, InPlaceSafety::Unsafe) << test_case.location;
    EXPECT_EQ(def.copy_kind, CopyKind::None) << test_case.location;
    EXPECT_EQ(def.map_tiled_axis, nullptr) << test_case.location;
    EXPECT_EQ(def.constraints.data_rejection, DataRejection::AnyOperand) << test_case.location;
  }
}

bool calls_operator(const Method& method, const OperatorDef& def) {
  const auto is_match = [&](const Instruction& instruction) {
    if (const KernelCall* call = instruction.get_kernel_call()) return &get_def(method, *call) == &def;
    const DelegateCall* call = instruction.get_delegate_call();
    return call && method.delegates[call->delegate].graph &&
           calls_operator(*method.delegates[call->delegate].graph, def);
  };
  return std::ranges::any_of(method.instructions, is_match);
}

/// Checks only that the bundle calls the operator. The tests in tests/runtime compare the outputs of every bundle.
TEST(OperatorDefs, EachCitedBundleCallsTheOperator) {
  for (const OperatorCase& test_case : load_all_cases()) {
    if (!test_case.bundle) continue;
    const auto analysis = load_and_analyze("bundles/" + *test_case.bundle + ".bpte");
    EXPECT_TRUE(calls_operator(analysis->program->methods.at(0), test_case.get_def())) << test_case.location;
  }
}

TEST(OperatorDefs, CostRulesMatchHandCounts) {
  std::set<std::pair<OperatorKind, CostRule*>> checked_rules;
  for (const OperatorCase& test_case : load_all_cases()) {
    if (!test_case.flop_count) continue;
    const auto analysis = analyze_program(build_program(std::array{build_invocation(test_case.graph)}));
    EXPECT_EQ(analysis->methods[0].costs[0].flop_count, *test_case.flop_count) << test_case.location;
    checked_rules.emplace(test_case.get_def().kind, test_case.get_def().count_flops);
  }
  for (const OperatorDef& def : get_operator_table()) {
    EXPECT_FALSE(def.count_flops && checked_rules.emplace(def.kind, def.count_flops).second)
        << "No case has +flops for the kind and cost rule of " << def.name;
  }
}

/// Maps each operator's full name to the text of its parameters, which is empty if the source does not give it.
using Signatures = std::map<std::string, std::string>;

/// Adds `schema`, which is `NAME` or `NAME(PARAMETERS) -> RESULTS`, unless `signatures` has that name.
void add_signature(Signatures& signatures, const std::string& schema, const std::string& default_namespace) {
  const std::string name = schema.substr(0, schema.find('('));
  signatures.emplace(name.contains("::") ? name : default_namespace + name,
                     name == schema ? "" : schema.substr(name.size() + 1, schema.find(") ->") - name.size() - 1));
}

/// Returns the operators in a kernel library's YAML file, whose entries are `- op: NAME` or `- func: SCHEMA`.
Signatures read_declared_kernels(const std::filesystem::path& path) {
  Signatures signatures;
  std::ifstream stream(path);
  for (std::string line; std::getline(stream, line);) {
    std::erase(line, '"');
    if (line.starts_with("- op: ") || line.starts_with("- func: "))
      add_signature(signatures, line.substr(line.find(": ") + 2), "aten::");
  }
  return signatures;
}

/// Returns the schemas that a Python file passes to `lib.define`, each as one or more adjacent string literals.
Signatures read_python_schemas(const std::filesystem::path& path, const std::string& operator_namespace) {
  constexpr std::string_view kCallPrefix = "\nlib.define(";
  const Blob file = map_file(path);
  std::string_view text = file.as_string_view();
  Signatures signatures;
  while (text.contains(kCallPrefix)) {
    text.remove_prefix(text.find(kCallPrefix) + kCallPrefix.size());
    std::string schema;
    for (text.remove_prefix(text.find_first_not_of(" \n")); text.starts_with('"');) {
      const std::size_t end = text.find('"', 1);
      schema += text.substr(1, end - 1);
      text.remove_prefix(text.find_first_not_of(" \n", end + 1));
    }
    add_signature(signatures, schema, operator_namespace);
  }
  return signatures;
}

/// Returns the parameter names in `text`, the parameter list of a schema. A name has the suffix `=` if the schema marks
/// the argument as written, or if it ends in "scratch", since the schemas do not mark scratch tensors as written.
std::vector<std::string> parse_schema_parameters(std::string_view text) {
  std::vector<std::string> names;
  for (const auto part : std::views::split(text, ',')) {
    std::string_view declaration(part);
    declaration = declaration.substr(0, declaration.find('='));
    declaration = declaration.substr(0, declaration.find_last_not_of(' ') + 1);
    if (declaration.ends_with('*')) continue;
    const std::string name(declaration.substr(declaration.rfind(' ') + 1));
    names.push_back(declaration.contains('!') || name.ends_with("scratch") ? name + '=' : name);
  }
  return names;
}

using KernelLibraries = StockRuntime;

TEST_F(KernelLibraries, VendorSignaturesMatchThoseOfTheWheel) {
  const std::filesystem::path backends = get_wheel_directory() / "executorch/backends";
  Signatures signatures = read_declared_kernels(backends / "cortex_m/ops/operators.yaml");
  for (const char* suffix : {"", "_fusion_g3", "_hifi", "_vision"})
    signatures.merge(read_declared_kernels(backends / fmt::format("cadence/aot/functions{}.yaml", suffix)));
  ASSERT_GT(signatures.size(), 90U);
  for (const std::string& name : signatures | std::views::keys) {
    if (name.starts_with("cortex_m::") || name.starts_with("cadence::")) {
      EXPECT_TRUE(find_operator(name)) << name;
    }
  }
  // Some Cadence kernels are in no YAML file.
  signatures.merge(read_python_schemas(backends / "cadence/aot/ops_registrations.py", "cadence::"));

  for (const OperatorDef& def : get_operator_table()) {
    EXPECT_EQ(def.library == KernelLibrary::CortexM, def.name.starts_with("cortex_m::")) << def.name;
    EXPECT_EQ(def.library == KernelLibrary::Cadence, def.name.starts_with("cadence::")) << def.name;
    if (!is_vendor_library(def.library)) continue;
    std::vector<std::string> names;
    for (const auto& [name, access] : def.parameters)
      names.push_back(fmt::format("{}{}", name, access == AccessKind::Read ? "" : "="));
    EXPECT_EQ(names, parse_schema_parameters(signatures[std::string(def.name)])) << def.name;
  }
}

TEST_F(KernelLibraries, MatchThoseOfTheWheel) {
  const std::filesystem::path package = get_wheel_directory() / "executorch";
  const std::set<std::string> registered = list_kernels();
  const Signatures quantized = read_declared_kernels(package / "kernels/quantized/quantized.yaml");
  // ExecuTorch added this kernel after the release that the tests use.
  Signatures portable{{"aten::adaptive_avg_pool1d.out", ""}};
  for (const char* file_name : {"functions.yaml", "custom_ops.yaml", "et_copy_ops.yaml"})
    portable.merge(read_declared_kernels(package / "kernels/portable" / file_name));
  const Blob llm_library = map_file(package / "extension/llm/custom_ops/libcustom_ops_aot_lib.so");
  const Blob runtime_library = map_file(package / "lib/libexecutorch.so");

  for (const OperatorDef& def : get_operator_table()) {
    if (is_vendor_library(def.library)) continue;
    const std::string name(def.name);
    const auto is_named_in = [&](const Blob& library) { return library.as_string_view().contains(name + '\0'); };
    const KernelLibrary expected = portable.contains(name)        ? KernelLibrary::Portable
                                   : quantized.contains(name)     ? KernelLibrary::Quantized
                                   : is_named_in(runtime_library) ? KernelLibrary::Runtime
                                   : registered.contains(name)    ? KernelLibrary::Optimized
                                   : is_named_in(llm_library)     ? KernelLibrary::Llm
                                                                  : KernelLibrary::None;
    EXPECT_EQ(std::to_underlying(def.library), std::to_underlying(expected)) << name;
  }
}

}  // namespace
}  // namespace ptescope::ops
