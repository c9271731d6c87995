#include <QProcess>
#include <QRegularExpression>
#include <QStandardPaths>
#include <QXmlStreamReader>

#include "core/support/files.h"
#include "render/report/paint_report.h"
#include "tests/report/markup_names.h"

namespace ptescope::report {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string render_report(std::string_view format_name, const ReportData& report_data) {
  return format_report(find_report_format(format_name, {}), report_data, /*method_index=*/0, render::paint_report);
}

/// Runs `tool`, expects it to exit with status 0, and returns its standard output, or nullopt if it is not installed.
std::optional<std::string> run_tool(const QString& tool, const QStringList& arguments) {
  if (QStandardPaths::findExecutable(tool).isEmpty()) return std::nullopt;
  QProcess process;
  process.start(tool, arguments);
  EXPECT_TRUE(process.waitForFinished(/*msecs=*/120'000));
  EXPECT_EQ(process.exitCode(), 0) << process.readAllStandardError().toStdString();
  return process.readAllStandardOutput().toStdString();
}

TEST(PaintedReport, IsDeterministicAndOmitsInputPaths) {
  const auto remove_creation_date = [](const std::string& text) {
    return QString::fromLatin1(text.data(), std::ssize(text)).remove(QRegularExpression(R"(/CreationDate \(.*\))"));
  };
  const auto make_report_data = [] {
    return collect_report_data(load_and_analyze("xnnpack-kv-cache/model.pte"), load_and_analyze("ring/model.pte"));
  };
  const ReportData first_data = make_report_data(), second_data = make_report_data();
  for (const ReportFormat& format : get_report_formats()) {
    const std::string text = render_report(format.name, first_data);
    EXPECT_GT(text.size(), 100) << format.name;
    EXPECT_TRUE(remove_creation_date(text) == remove_creation_date(render_report(format.name, second_data)))
        << format.name;
    EXPECT_EQ(text.find("fixtures"), std::string::npos) << format.name;
  }
}

TEST(PaintedReport, EscapesMarkupInNames) {
  const ReportData report_data = make_report_data_with_markup_names();
  for (const char* format_name : {"html", "svg"}) {
    EXPECT_THAT(
        render_report(format_name, report_data),
        Not(testing::AnyOf(HasSubstr("\x1b"), HasSubstr("secret"), HasSubstr("<script>document"), HasSubstr("<i>"))))
        << format_name;
  }
  QXmlStreamReader svg(QByteArray::fromStdString(render_report("svg", report_data)));
  while (!svg.atEnd()) svg.readNext();
  EXPECT_FALSE(svg.hasError()) << svg.errorString().toStdString();
}

TEST(PaintedReport, JsonMatchesSchema) {
  const TemporaryDirectory directory;
  write_file(directory / "a.json",
             render_report("json", collect_report_data(load_and_analyze("xnnpack-kv-cache/model.pte"),
                                                       load_and_analyze("ring/model.pte"))));
  if (!run_tool("jsonschema", {"-i", (directory / "a.json").c_str(), "resources/report/report.schema.json"}))
    GTEST_SKIP() << "jsonschema is not installed";
}

TEST(PaintedReport, ZoomsAndShowsTooltipsInBrowser) {
  const TemporaryDirectory directory;
  write_file(directory / "a.html", render_report("html", make_report_data_with_markup_names()) + R"(<script>
    const chart = document.querySelector(".chart"), box = chart.firstElementChild.viewBox.baseVal, before = box.width;
    document.querySelector("figcaption button").click();
    chart.querySelector("[data-tooltip]").dispatchEvent(new PointerEvent("pointermove", {bubbles: true}));
    document.body.dataset.result = [before / box.width, !tooltip.hidden, document.title == "owned", document.scripts.length];
  </script>)");
  const auto page =
      run_tool("chromium", {"--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking",
                            "--disable-component-update", "--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND",
                            ("--user-data-dir=" + (directory / "profile").string()).c_str(), "--dump-dom",
                            (directory / "a.html").c_str()});
  if (!page) GTEST_SKIP() << "chromium is not installed";
  // The chart zoomed by 2, the tooltip is visible, the script in a name did not run, and the page has 2 scripts.
  EXPECT_NE(page->find(R"(data-result="2,true,false,2")"), std::string::npos);
}

}  // namespace
}  // namespace ptescope::report
