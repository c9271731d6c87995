#include "core/plan/instruction_map.h"

#include <array>
#include <map>

#include "core/format/zip_archive.h"
#include "core/support/error.h"
#include "core/support/json.h"

namespace ptescope::plan {
namespace {

/// The ETRecord entries that are keyed by method name and instruction index.
constexpr std::array kInstructionIndexedEntries{"debug_handle_map", "delegate_map", "instruction_id_to_num_outs_map"};

/// Returns `table`, an ETRecord entry keyed by method name and then by instruction index, with the new indices of
/// `replan`. Removed and inserted instructions have no entry in the result.
nlohmann::json renumber_table(nlohmann::json table, const Replan& replan) {
  for (const MethodReplan& method : replan.methods) {
    if (!table.is_object() || !table.contains(method.name)) continue;
    const nlohmann::json old_entries = std::exchange(table[method.name], nlohmann::json::object());
    for (int new_instruction_index = 0; const InstructionOrigin& origin : method.origins) {
      const auto entry =
          origin.is_inserted ? old_entries.end() : old_entries.find(std::to_string(origin.instruction_index));
      if (entry != old_entries.end()) table[method.name][std::to_string(new_instruction_index)] = *entry;
      ++new_instruction_index;
    }
  }
  return table;
}

}  // namespace

std::string serialize_instruction_map(const Program& original, const Replan& replan) {
  Json methods = Json::object();
  for (std::size_t method_index = 0; method_index < original.methods.size(); ++method_index) {
    Json new_to_old = Json::array();
    std::vector<std::vector<int>> old_to_new(original.methods[method_index].instructions.size());
    for (const InstructionOrigin& origin : replan.methods[method_index].origins) {
      if (!origin.is_inserted) old_to_new[origin.instruction_index].push_back(new_to_old.size());
      new_to_old.push_back(origin.is_inserted ? Json() : Json(origin.instruction_index));
    }
    methods[replan.methods[method_index].name] = {{"new_to_old", new_to_old}, {"old_to_new", old_to_new}};
  }
  return serialize_json({{"version", 1}, {"methods", methods}});
}

Blob renumber_etrecord(const Blob& etrecord, const Replan& replan) {
  std::optional<format::ZipArchive> archive = format::ZipArchive::open(etrecord);
  if (!archive) throw_error("cannot rewrite the ETRecord: it is not a ZIP archive");
  std::map<std::string, std::string> tables;
  for (const char* name : kInstructionIndexedEntries) {
    if (const auto text = archive->read_entry(name))
      tables[name] = renumber_table(nlohmann::json::parse(*text), replan).dump();
  }
  return archive->replace_entries(tables);
}

}  // namespace ptescope::plan
