#include "core/runtime/run_output.h"

#include <functional>

#include "core/analysis/statistics.h"
#include "core/format/npy.h"
#include "core/support/files.h"
#include "core/support/overloaded.h"

namespace ptescope::runtime {
namespace {

Json serialize_value(const HostValue& value, const std::function<Json(const Array&)>& serialize_array) {
  return std::visit(Overloaded{[&](const Array& array) { return serialize_array(array); },
                               [](std::monostate) { return Json(); }, [](const auto& scalar) { return Json(scalar); }},
                    value);
}

Json serialize_call_result(const CallResult& call) {
  Json json{{"method", call.method_name}, {"outputs", Json::array()}};
  for (const HostValue& value : call.outputs) json["outputs"].push_back(serialize_host_value(value));
  if (call.stopped_before) json["stopped_before"] = *call.stopped_before;
  if (call.first_difference) json["first_difference"] = *call.first_difference;
  for (const CallResult::Comparison& comparison : call.comparisons) json["verdicts"].push_back(comparison.message);
  if (!call.comparisons.empty()) json["agrees"] = !call.has_mismatch();
  return json;
}

Json serialize_profile_rows(const std::vector<ProfileRow>& rows) {
  Json json_rows = Json::array();
  for (const ProfileRow& row : rows)
    json_rows.push_back({{"name", row.name}, {"dispatches", row.dispatch_count}, {"seconds", row.seconds}});
  return json_rows;
}

std::string get_output_file_name(std::size_t call_index, std::size_t output_index) {
  return fmt::format("{}_{}.npy", call_index, output_index);
}

}  // namespace

Json serialize_host_value(const HostValue& value) {
  return serialize_value(value, [](const Array& array) {
    const analysis::Statistics statistics = analysis::compute_statistics(array, /*bin_count=*/1);
    return Json{{"dtype", get_dtype_name(array.dtype)},
                {"shape", array.sizes},
                {"min", statistics.min},
                {"max", statistics.max},
                {"mean", statistics.mean},
                {"nans", statistics.nan_count},
                {"infinities", statistics.infinity_count}};
  });
}

Json serialize_run_result(const RunResult& result) {
  Json json{{"device", result.device_name}, {"calls", Json::array()}};
  for (const CallResult& call : result.calls) json["calls"].push_back(serialize_call_result(call));
  if (!result.profiles) return json;
  Json& profiles = json["profiles"] = Json::array();
  for (const MethodProfile& profile : *result.profiles) {
    profiles.push_back({{"method", profile.method_name},
                        {"call_seconds", profile.min_call_seconds},
                        {"seconds", profile.dispatches.seconds},
                        {"operators", serialize_profile_rows(profile.dispatches.operators)},
                        {"layers", serialize_profile_rows(profile.dispatches.layers)}});
  }
  return json;
}

Json serialize_differential_tests(const std::vector<DifferentialTestResult>& test_results) {
  Json json = Json::array();
  for (const DifferentialTestResult& test_result : test_results) {
    json.push_back({{"method", test_result.method_name},
                    {"inputs", test_result.input_types},
                    {"exact", test_result.is_exact},
                    {"skipped", test_result.skip_reason ? Json(*test_result.skip_reason) : Json()}});
  }
  return json;
}

void save_run_outputs(const RunResult& result, const std::filesystem::path& output_directory) {
  if (std::error_code error; std::filesystem::create_directories(output_directory, error), error)
    throw_error("cannot create directory {}: {}", output_directory.string(), error.message());
  require_not_input(output_directory / "results.json");
  for (std::size_t call_index = 0; call_index < result.calls.size(); ++call_index) {
    for (std::size_t output_index = 0; output_index < result.calls[call_index].outputs.size(); ++output_index)
      require_not_input(output_directory / get_output_file_name(call_index, output_index));
  }
  Json calls = Json::array();
  for (const CallResult& call : result.calls) {
    Json outputs = Json::array();
    for (const HostValue& value : call.outputs) {
      outputs.push_back(serialize_value(value, [&](const Array& array) {
        const std::string name = get_output_file_name(calls.size(), outputs.size());
        format::write_npy(output_directory / name, array);
        return Json(name);
      }));
    }
    calls.push_back({{"outputs", std::move(outputs)}});
  }
  write_file(output_directory / "results.json", serialize_json(calls));
}

}  // namespace ptescope::runtime
