#include "core/report/report_data.h"

#include <future>

#include "core/check/check.h"
#include "core/support/error.h"

namespace ptescope::report {

ReportData collect_report_data(std::shared_ptr<const analysis::Analysis> analysis,
                               std::shared_ptr<const analysis::Analysis> base, const std::stop_token& stop_token) {
  ReportData report_data{std::move(analysis), std::move(base)};
  auto savings = std::async(std::launch::async,
                            [&] { return plan::replan(*report_data.analysis, {.stop_token = stop_token}).methods; });
  report_data.findings = check::run_checks(*report_data.analysis);
  if (report_data.base) report_data.diff = diff::compare_programs(*report_data.base, *report_data.analysis);
  try {
    report_data.savings = savings.get();
  } catch (const Error& error) {
    report_data.savings = std::unexpected(error.what());
  }
  return report_data;
}

}  // namespace ptescope::report
