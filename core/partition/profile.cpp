#include "core/partition/profile.h"

#include <algorithm>
#include <filesystem>

#include "core/ops/operator_def.h"
#include "core/partition/nested.h"
#include "core/program/dtype.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/id_vector.h"
#include "core/support/json.h"

namespace ptescope::partition {
namespace {

/// Returns `name` qualified with its namespace, as in the operator table. Throws if the operator is unknown.
std::string resolve_operator_name(const std::string& name) {
  for (const std::string& prefix :
       {std::string(), std::string("aten::"), std::string("llama::"), std::string("executorch_prim::")}) {
    std::string qualified_name = prefix + name;
    const auto matches = [&](const OperatorSpec& spec) {
      return spec.name == qualified_name || spec.name.starts_with(qualified_name + '.');
    };
    if (std::ranges::any_of(ops::get_operator_table(), matches)) return qualified_name;
  }
  throw_error(
      "'{}' is not an operator that ptescope knows; `ptescope info --operators` lists the operators of a program",
      name);
}

std::set<std::string> read_dtype_names(const Json& list) {
  std::set<std::string_view> valid_names;
  for (std::size_t code = 0; code <= to_index(DType::UInt64); ++code)
    valid_names.insert(get_dtype_name(decode_dtype(code)));
  auto names = list.get<std::set<std::string>>();
  for (const std::string& name : names) {
    if (!valid_names.contains(name)) throw_error("'{}' is not a dtype such as float32", name);
  }
  return names;
}

void require_known_keys(const Json& object, std::initializer_list<std::string_view> keys) {
  for (const auto& entry : object.get_ref<const Json::object_t&>()) {
    if (!std::ranges::contains(keys, entry.first))
      throw_error("unknown key '{}'; expected one of {}", entry.first, fmt::join(keys, ", "));
  }
}

void read_operator(const Json& entry, BackendProfile& profile) {
  if (entry.is_string()) {
    profile.operators[resolve_operator_name(entry.get<std::string>())] = {};
    return;
  }
  require_known_keys(entry, {"name", "dtypes", "constants", "arguments", "beyond_exporter"});
  OperatorSupport& support = profile.operators[resolve_operator_name(entry.at("name").get<std::string>())];
  if (entry.contains("dtypes")) support.dtypes = read_dtype_names(entry["dtypes"]);
  support.constant_parameters = entry.value("constants", support.constant_parameters);
  support.allowed_literals = entry.value("arguments", support.allowed_literals);
  support.beyond_exporter = entry.value("beyond_exporter", false);
}

/// `base_sources` holds the JSON text of the profiles that `extends` may name.
BackendProfile read_profile(const Json& json, std::vector<std::string_view> base_sources) {
  require_known_keys(json, {"version", "extends", "name", "backend", "checked", "partitioner", "dtypes", "max_rank",
                            "dynamic_shapes", "quantized", "owns_state", "mutates_state", "operators"});
  if (json.value("version", 1) != 1) throw_error("unsupported version {}; expected 1", json.value("version", 1));
  BackendProfile profile;
  if (json.contains("extends")) {
    const auto base_name = json["extends"].get<std::string>();
    const auto base = std::ranges::find_if(
        base_sources, [&](std::string_view source) { return Json::parse(source).at("name") == base_name; });
    if (base == base_sources.end()) throw_error("'extends' names '{}', which is not a built-in profile", base_name);
    const Json base_json = Json::parse(*base);
    base_sources.erase(base);  // Each base is used once, so a cycle of `extends` keys ends with the error above.
    profile = read_profile(base_json, std::move(base_sources));
  }
  profile.name = json.at("name").get<std::string>();
  profile.backend = json.value("backend", profile.backend.empty() ? profile.name : profile.backend);
  profile.checked_against = json.value("checked", Json()).is_null() ? "" : json["checked"].get<std::string>();
  profile.partitioner = json.value("partitioner", profile.partitioner);
  if (json.contains("dtypes") || profile.dtypes.empty()) profile.dtypes = read_dtype_names(json.at("dtypes"));
  profile.max_rank = json.value("max_rank", profile.max_rank);
  profile.supports_dynamic_shapes = json.value("dynamic_shapes", profile.supports_dynamic_shapes);
  profile.requires_quantization = json.value("quantized", profile.requires_quantization);
  profile.can_own_state = json.value("owns_state", profile.can_own_state);
  profile.can_mutate_state = json.value("mutates_state", profile.can_mutate_state);
  if (profile.can_own_state && !profile.get_writer().supports_state)
    throw_error("'owns_state' is true, but {} cannot own state", profile.backend);
  const Json operators = json.value("operators", Json::array());
  for (const Json& entry : operators.get_ref<const Json::array_t&>()) read_operator(entry, profile);
  return profile;
}

}  // namespace

bool BackendProfile::has_own_writer() const { return get_writer().format_name != kNestedProgramWriter.format_name; }

const PayloadWriter& BackendProfile::get_writer() const {
  const PayloadWriter* writer = find_payload_writer(backend);
  return writer ? *writer : kNestedProgramWriter;
}

bool BackendProfile::exceeds_exporter() const {
  return std::ranges::any_of(operators, [](const auto& entry) { return entry.second.beyond_exporter; });
}

const OperatorSupport* BackendProfile::find_support(const Operator& op) const {
  static const OperatorSupport kForced{.is_forced = true};
  // A name with an overload is more specific, so it takes precedence.
  for (const std::string& key : {op.get_full_name(), op.name}) {
    if (denied_operators.contains(key)) return nullptr;
    if (allowed_operators.contains(key)) return &kForced;
  }
  for (const std::string& key : {op.get_full_name(), op.name}) {
    if (const auto it = operators.find(key); it != operators.end()) return &it->second;
  }
  return nullptr;
}

void BackendProfile::allow_operator(const std::string& name) {
  denied_operators.erase(resolve_operator_name(name));
  allowed_operators.insert(resolve_operator_name(name));
}

void BackendProfile::deny_operator(const std::string& name) {
  allowed_operators.erase(resolve_operator_name(name));
  denied_operators.insert(resolve_operator_name(name));
}

void BackendProfile::set_supported(const std::string& name, bool supported) {
  if ((supported ? denied_operators : allowed_operators).erase(name) == 0)
    supported ? allow_operator(name) : deny_operator(name);
}

const std::vector<BackendProfile>& get_builtin_profiles() {
  static const auto profiles = [] {
    std::vector<BackendProfile> parsed;
    for (const std::string_view source : get_builtin_profile_sources()) parsed.push_back(parse_profile(source));
    return parsed;
  }();
  return profiles;
}

BackendProfile parse_profile(std::string_view json, std::vector<std::string_view> base_sources) {
  try {
    return read_profile(Json::parse(json), std::move(base_sources));
  } catch (const Json::exception& error) {
    throw Error(format_json_error(error));
  }
}

BackendProfile find_profile(const std::string& name_or_path) {
  std::vector<std::string> builtin_names;
  for (const BackendProfile& profile : get_builtin_profiles()) {
    if (profile.name == name_or_path) return profile;
    builtin_names.push_back(profile.name);
  }
  if (std::error_code ignored; !std::filesystem::exists(name_or_path, ignored)) {
    throw_error("'{}' is neither a profile file nor one of {}", name_or_path, fmt::join(builtin_names, ", "));
  }
  const Blob file = map_file(name_or_path);
  try {
    return parse_profile(file.as_string_view());
  } catch (const Error& error) {
    throw_error("{} is not a backend profile: {}", name_or_path, error.what());
  }
}

}  // namespace ptescope::partition
