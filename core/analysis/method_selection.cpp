#include "core/analysis/method_selection.h"

#include "core/analysis/describe.h"
#include "core/support/error.h"

namespace ptescope::analysis {

int get_method_index(const Program& program, std::string_view name) {
  if (const Method* method = program.find_method(name)) return method - program.methods.data();
  std::vector<std::string> method_names;
  for (const Method& method : program.methods) method_names.push_back(method.name);
  throw_error("unknown method \"{}\"; the program has {}", name,
              format_truncated_list(method_names, /*max_item_count=*/8));
}

int select_method(const Analysis& analysis, std::string_view name) {
  if (analysis.methods.empty()) throw_error("the program has no methods");
  return name.empty() ? analysis.get_main_method_index() : get_method_index(*analysis.program, name);
}

}  // namespace ptescope::analysis
