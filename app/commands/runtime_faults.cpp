#include "app/commands/runtime_faults.h"

#include <fmt/format.h>

#include "core/support/text.h"

namespace ptescope::app {

std::vector<check::Finding> warn_of_runtime_faults(const analysis::Analysis& analysis,
                                                   const std::set<std::string>& method_names) {
  std::vector<check::Finding> faults = check::find_runtime_faults(analysis);
  std::erase_if(faults, [&](const check::Finding& fault) {
    return !fault.method.empty() && !method_names.contains(fault.method);
  });
  for (const check::Finding& fault : faults)
    fmt::print(stderr, "{}", wrap_text("warning: " + check::describe_runtime_fault(fault), ""));
  return faults;
}

}  // namespace ptescope::app
