#include "core/check/defects/database.h"

#include <algorithm>

#include "core/check/device.h"
#include "core/ops/operator_def.h"
#include "core/support/error.h"
#include "core/support/json.h"

namespace ptescope::check::defects {
namespace {

// Unsigned, because the text is UTF-8.
constexpr unsigned char kDatabaseJson[] = {
#embed "known_defects.json"
};

// The names of the enumerators in the data file, in the order of their declarations.
constexpr std::string_view kComponentNames[] = {"exporter",  "runtime", "portable", "optimized",
                                                "quantized", "llm",     "backend"};
constexpr std::string_view kConsequenceNames[] = {"load-error", "error", "crash", "wrong-values", "precision-loss"};
constexpr std::string_view kOccurrenceNames[] = {"always", "some-inputs", "rare-inputs"};

/// Returns the index of the string `name` in `names`. Throws an Error if it is not there.
template <class Names>
int get_name_index(const Names& names, const std::string& name) {
  const auto match = std::ranges::find(names, name);
  if (match == std::end(names)) throw_error("expected one of {}, got \"{}\"", fmt::join(names, ", "), name);
  return static_cast<int>(match - std::begin(names));
}

/// Parses the "when" of `pattern`, which is absent, a condition or an array of conditions.
std::vector<Condition> read_conditions(const Json& pattern, const OperatorSpec* spec) {
  std::vector<Condition> conditions;
  // Iterating over a JSON string visits the string itself.
  for (const Json& text : pattern.value("when", Json::array())) conditions.emplace_back(text.get<std::string>(), spec);
  return conditions;
}

void add_defect(const Json& entry, Database& database) {
  const auto get_index = [&](const char* key, const auto& names) {
    return get_name_index(names, entry.at(key).get<std::string>());
  };
  const std::size_t defect_index = database.defects.size();
  database.defects.push_back({
      .id = entry.at("id").get<std::string>(),
      .component = static_cast<Component>(get_index("component", kComponentNames)),
      .description = entry.at("description").get<std::string>(),
      .reference = entry.at("reference").get<std::string>(),
      .introduced = get_index("introduced", database.releases),
      .fixed = entry.contains("fixed") ? std::optional(get_index("fixed", database.releases)) : std::nullopt,
      .consequence = static_cast<Consequence>(get_index("consequence", kConsequenceNames)),
      .occurrence = static_cast<Occurrence>(get_index("occurrence", kOccurrenceNames)),
      .workaround = entry.at("workaround").get<std::string>(),
  });
  for (const Json& pattern : entry.at("patterns")) {
    if (!pattern.contains("operators"))
      database.constant_patterns.push_back({defect_index, read_conditions(pattern, nullptr)});
    for (const Json& name : pattern.value("operators", Json::array())) {
      const OperatorSpec* spec = ops::make_operator(name.get<std::string>()).spec;
      if (!spec) throw_error("the operator {} has no definition", name.dump());
      database.call_patterns[spec].push_back({defect_index, read_conditions(pattern, spec)});
    }
  }
}

Database read_database() {
  const Json json = Json::parse(std::string_view(reinterpret_cast<const char*>(kDatabaseJson), sizeof(kDatabaseJson)));
  Database database;
  json.at("releases").get_to(database.releases);
  database.oldest_current_release =
      get_name_index(database.releases, json.at("oldest_current_release").get<std::string>());
  for (const char* key : {"added_kernels", "added_payload_operators"}) {
    for (const auto& [release, names] : json.at(key).items()) {
      for (const Json& name : names)
        database.added_kernels.emplace(name.get<std::string>(), get_name_index(database.releases, release));
    }
  }
  for (const Json& entry : json.at("defects")) {
    try {
      add_defect(entry, database);
    } catch (const std::exception& error) {
      throw_error("known_defects.json: {}: {}", entry.value("id", "an entry without an id"), error.what());
    }
  }
  return database;
}

}  // namespace

ReleaseIndex Database::find_release(std::string_view version) const {
  const auto next_release =
      std::ranges::upper_bound(releases, parse_runtime_version(version), {}, parse_runtime_version);
  return std::max(static_cast<ReleaseIndex>(next_release - releases.begin()) - 1, 0);
}

const Database& get_database() {
  static const Database kDatabase = read_database();
  return kDatabase;
}

}  // namespace ptescope::check::defects
