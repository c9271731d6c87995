#include "core/runtime/method_calls.h"

#include <ranges>

#include "core/analysis/method_selection.h"
#include "core/format/npy.h"
#include "core/runtime/inputs.h"
#include "core/support/error.h"
#include "core/support/json.h"

namespace ptescope::runtime {
namespace {

bool is_string_input(const Method& method, std::size_t input_index) {
  return input_index < method.inputs.size() && method.get_if<std::string>(method.inputs[input_index]);
}

/// A JSON string is a string value if `is_string`, and otherwise the path of a .npy file relative to `base_directory`.
HostValue parse_json_input(const Json& item, bool is_string, const std::filesystem::path& base_directory) {
  if (item.is_string())
    return is_string ? HostValue(item.get<std::string>()) : format::read_npy(base_directory / item.get<std::string>());
  if (item.is_boolean()) return item.get<bool>();
  if (item.is_number_float()) return item.get<double>();
  if (item.is_number()) return item.get<std::int64_t>();
  if (!item.is_null())
    throw_error("an input must be a .npy file name, a number, a boolean or null, got {}", item.type_name());
  return {};
}

MethodCall parse_json_call(const Program& program, int method_index, const Json& inputs,
                           const std::filesystem::path& base_directory) {
  MethodCall call{method_index};
  for (const Json& item : inputs)
    call.inputs.push_back(
        parse_json_input(item, is_string_input(program.methods[method_index], call.inputs.size()), base_directory));
  return call;
}

std::vector<HostValue> to_host_values(const std::vector<Value>& values) {
  return {std::from_range, std::views::transform(values, to_host_value)};
}

}  // namespace

MethodCall parse_call_arguments(const Program& program, int method_index, std::span<const std::string> arguments) {
  Json inputs = Json::array();
  for (const std::string& argument : arguments) {
    const Json literal = Json::parse(argument, /*cb=*/nullptr, /*allow_exceptions=*/false);
    inputs.push_back(literal.is_discarded() || is_string_input(program.methods[method_index], inputs.size())
                         ? Json(argument)
                         : literal);
  }
  return parse_json_call(program, method_index, inputs, /*base_directory=*/{});
}

std::vector<MethodCall> read_calls_file(const Program& program, const std::filesystem::path& path) {
  const Json json_calls = read_json(path);
  if (!json_calls.is_array()) throw_error("{} must contain a JSON array of calls", path.string());
  std::vector<MethodCall> calls;
  for (const Json& call : json_calls) {
    if (!call.is_object() || !call.value("method", Json()).is_string() ||
        !call.value("inputs", Json::array()).is_array()) {
      throw_error(R"(call {} in {} is not of the form {{"method": "forward", "inputs": ["x.npy", 3]}})", calls.size(),
                  path.string());
    }
    const int method_index = analysis::get_method_index(program, call["method"].get<std::string>());
    calls.push_back(parse_json_call(program, method_index, call.value("inputs", Json::array()), path.parent_path()));
  }
  return calls;
}

std::vector<MethodCall> get_bundled_calls(const Program& program) {
  std::vector<MethodCall> calls;
  for (const BundledTestCase& test_case : program.bundled_test_cases) {
    calls.push_back({analysis::get_method_index(program, test_case.method), to_host_values(test_case.inputs)});
    if (!test_case.expected_outputs.empty()) calls.back().expected = to_host_values(test_case.expected_outputs);
  }
  return calls;
}

}  // namespace ptescope::runtime
