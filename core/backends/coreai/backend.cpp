#include "core/backends/backend.h"

#include <cstdlib>

#include "core/backends/payload_fields.h"
#include "core/format/flatbuffer_reader.h"
#include "core/support/json.h"
#include "core/support/text.h"

namespace ptescope::backends::coreai {
namespace {

/// Sets `summary.target` and the minimum OS versions. A source bundle (`aimodel`) loads on iOS and macOS. A compiled
/// bundle (`aimodelc`) loads only on the manifest's `platform`, and its architectures are added as a property.
void set_target(const Json& manifest, PayloadSummary& summary) {
  constexpr long kFirstOsVersion = 27;  // The first version of iOS and macOS that has Core AI.
  const Json& stated_version = manifest.at("min_deployment_version");
  std::string version = stated_version.is_null() ? "" : stated_version.get<std::string>();
  if (std::strtol(version.c_str(), nullptr, 10) < kFirstOsVersion) version = std::to_string(kFirstOsVersion);
  const std::string packaging = manifest.at("packaging").get<std::string>();
  if (packaging == "aimodel") {
    summary.target = fmt::format("iOS {0}, macOS {0}", version);
    summary.requirements.min_os_versions = {{"iOS", version}, {"macOS", version}};
    return;
  }
  if (packaging != "aimodelc") throw_error("the manifest has the unknown packaging '{}'", packaging);
  const std::string platform = manifest.at("platform").get<std::string>();
  summary.target = platform + ' ' + version;
  summary.requirements.min_os_versions = {{platform, version}};
  std::vector<std::string> architectures;
  for (const auto& [name, path] : manifest.at("archs").items()) architectures.push_back(name);
  summary.properties.push_back({"Architectures", fmt::format("{}", fmt::join(architectures, ", "))});
}

format::PayloadContents read_manifest(const format::PayloadSource& source, const Json& manifest) {
  format::PayloadContents contents;
  PayloadSummary summary{.input_count = static_cast<int>(manifest.at("input_names").size())};
  set_target(manifest, summary);
  if (manifest.contains("function")) {
    summary.properties.push_back({"Function", manifest.at("function").get<std::string>()});
  } else {
    summary.properties.push_back({"Enumerated shapes", format_thousands(manifest.at("enumerated_functions").size())});
  }
  const std::string export_hash = manifest.at("export_hash").get<std::string>();
  std::uint64_t total_bytes = 0;
  for (const auto& [path, size] : manifest.at("files").items()) {
    if (!size.is_number_unsigned() || size.get<std::uint64_t>() > format::kMaxArenaBytes)
      throw_error("the size of {} is invalid", path);
    const std::string key = fmt::format("coreai/{}/{}", export_hash, path);
    source.read_limit.consume_bytes(key.size());
    use_named_data(source, contents, key, size.get<std::uint64_t>());
    total_bytes += size.get<std::uint64_t>();
  }
  summary.properties.push_back(
      {"Bundle", format_bytes(total_bytes) + " in " + format_count(contents.named_data_keys.size(), "file")});
  contents.summary = std::move(summary);
  return contents;
}

/// The payload is a JSON manifest. The files that it lists are named data.
format::PayloadContents read_payload(const format::PayloadSource& source) {
  // The time to parse a `Json` object is quadratic in its key count.
  constexpr std::uint64_t kMaxManifestBytes = 256 << 10;
  if (source.bytes.size() > kMaxManifestBytes) throw_error("the manifest exceeds {}", format_bytes(kMaxManifestBytes));
  source.read_limit.consume_bytes(source.bytes.size());
  try {
    return read_manifest(source, Json::parse(source.bytes.as_string_view(), [](int depth, Json::parse_event_t, Json&) {
                           constexpr int kMaxDepth = 16;
                           if (depth > kMaxDepth) throw_error("the manifest is nested more than {} deep", kMaxDepth);
                           return true;
                         }));
  } catch (const Json::exception& error) {
    throw_error("the manifest is invalid: {}", format_json_error(error));
  }
}

}  // namespace

extern const Backend kBackend{.id = "CoreAIBackend", .read_payload = read_payload};

}  // namespace ptescope::backends::coreai
