#include "core/report/formats.h"
#include "core/report/markdown.h"
#include "core/report/state_matrix.h"
#include "core/support/json.h"
#include "tests/report/markup_names.h"

namespace ptescope::report {
namespace {

using testing::HasSubstr;

std::string format_text_report(std::string_view format_name, const ReportData& report_data) {
  return format_report(find_report_format(format_name, {}), report_data);
}

TEST(Report, HasSummaryAndAllSections) {
  const Report report = build_report(collect_report_data(load_and_analyze("cache-copy/model.pte"), /*base=*/nullptr));
  EXPECT_THAT(report.summary, testing::StartsWith("1 warning and 1 note. Each call copies 256 KiB"));
  std::vector<std::string> titles;
  for (const Report::Section& section : report.sections) titles.push_back(section.title);
  EXPECT_THAT(titles, testing::ElementsAre("Findings", "Memory budget", "Arena timelines", "State ownership",
                                           "Delegate boundaries", "Graph", "Largest tensors", "Replan savings"));
  EXPECT_THAT(format_report_markdown(report), HasSubstr("state 128 KiB"));
}

TEST(Report, EscapesMarkupInNames) {
  const ReportData report_data = make_report_data_with_markup_names();
  for (const char* format_name : {"md", "json", "csv", "dot"}) {
    EXPECT_THAT(format_text_report(format_name, report_data),
                testing::Not(testing::AnyOf(HasSubstr("\x1b"), HasSubstr("secret"))))
        << format_name;
  }
  EXPECT_THAT(format_text_report("md", report_data), HasSubstr(R"(=cmd\|"x"\</svg\>\<script\>)"));
  EXPECT_THAT(format_text_report("md", report_data), HasSubstr(R"(\[a\](http:&#8203;//b) @&#8203;c \`d\`)"));
  EXPECT_THAT(format_text_report("csv", report_data), HasSubstr(R"(,"'=cmd|""x""<)"));
  EXPECT_THAT(format_text_report("dot", report_data), HasSubstr(R"(label="=cmd|\"x\"<)"));
  EXPECT_TRUE(Json::accept(format_text_report("json", report_data)));
}

TEST(Report, LifetimesUseMiniMallocFormat) {
  MethodBuilder builder;
  const auto analysis = analyze_program(builder.build_program({builder.add_same_shape_call(
      "aten::cos.out", {builder.add_same_shape_call("aten::sin.out", {builder.add_input({5})})})}));
  // Each tensor has 20 bytes, which the alignment of 16 rounds up to 32.
  EXPECT_EQ(format_text_report("lifetimes", {analysis}), "id,lower,upper,size\ns0,0,1,32\ns1,0,2,32\ns2,1,2,32\n");
}

TEST(Report, DescribesProgramWithoutMethods) {
  const ReportData report_data = collect_report_data(analyze_program({}), /*base=*/nullptr);
  EXPECT_THAT(format_text_report("md", report_data),
              testing::AllOf(HasSubstr("0 entry points"), HasSubstr("No savings")));
}

TEST(Report, SelectsFormatByExtensionInAnyCase) {
  EXPECT_EQ(find_report_format({}, "a.b.HTML").name, "html");
  EXPECT_EQ(find_report_format("lifetimes", "a.csv").name, "lifetimes");
  EXPECT_THAT(get_error_message([] { find_report_format({}, "report"); }), HasSubstr("must end in .html"));
}

TEST(Report, PictureFormatRequiresPainter) {
  EXPECT_EQ(get_error_message([] { format_text_report("png", {}); }), "the png format requires a painter");
}

TEST(StateMatrix, HasOneRowForBufferThatMethodsShare) {
  const auto analysis = load_and_analyze("../../resources/examples/opticks-paged.pte");
  const StateMatrix matrix(analysis);
  ASSERT_GT(matrix.get_stateful_method_indices().size(), 1);
  EXPECT_EQ(matrix.get_row_count(), std::ssize(analysis->methods[matrix.get_stateful_method_indices()[0]].state));
  for (const int method_index : matrix.get_stateful_method_indices()) {
    const analysis::BufferRef buffer = matrix.find_buffer(/*row_index=*/0, method_index);
    EXPECT_EQ(buffer.method_index, method_index);
    EXPECT_EQ(matrix.get_row_index(buffer), 0);
    EXPECT_FALSE(matrix.has_conflict(buffer));
    EXPECT_NE(matrix.find_cache_buffer(buffer), nullptr);
  }
}

}  // namespace
}  // namespace ptescope::report
