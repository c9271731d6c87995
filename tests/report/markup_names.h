#pragma once

#include "core/report/report_data.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::report {

/// Returns the report data for a program whose method, tensor and operator names contain CSV, HTML, Markdown and
/// terminal syntax. Its path has a directory named "secret", which no report may reveal. The report compares the
/// program with the fixture "cache-copy".
inline ReportData make_report_data_with_markup_names() {
  const std::string name = "=cmd|\"x\"</svg><script>document.title='owned'</script>[a](http://b) @c `d` \x1b\n";
  MethodBuilder builder(name);
  const ValueId state = builder.add_tensor({4});
  std::get<Tensor>(builder.method.values[state]).name = name;
  Program program = builder.build_program({builder.add_same_shape_call(name, {builder.add_input({4}), state})});
  program.file.path = "/home/secret/<i>.pte";
  const auto analysis = analyze_program(program);
  return collect_report_data(analysis, load_and_analyze("cache-copy/model.pte"));
}

}  // namespace ptescope::report
