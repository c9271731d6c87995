#include "views/overview/findings_list.h"

#include <fmt/format.h>

#include "core/check/check.h"
#include "core/support/text.h"
#include "render/fonts.h"
#include "views/widgets/common_widgets.h"

namespace ptescope::views {
namespace {

constexpr std::size_t kInitialFindingCount = 3;
constexpr std::size_t kFindingsPerPage = 100;

/// The name of the view that best displays `finding`, and the location to select in it. Returns nullopt if `finding`
/// names no method of the program, except that a rule about state falls back to the main method.
std::optional<std::pair<QString, render::ProgramLocation>> find_navigation_target(const analysis::Analysis& analysis,
                                                                                  const check::Finding& finding) {
  const Method* method = analysis.program->find_method(finding.method);
  if (!method && !finding.rule.contains("state")) return std::nullopt;
  render::ProgramLocation location{method ? static_cast<int>(method - analysis.program->methods.data())
                                          : analysis.get_main_method_index()};
  if (method && !finding.locations.empty()) {
    location.instruction = finding.locations.front().instruction_index;
    location.storage = finding.locations.front().storage;
  }
  const std::string_view rule = finding.rule;
  const char* view_name = "graph";
  if (rule.contains("state")) view_name = "state";
  if (rule.ends_with("arena") || rule == "overlap" || rule == "dominant-tensor" || rule == "cache-copy")
    view_name = "timeline";
  if (rule == "graph-break" || rule == "undelegated-work") view_name = "delegates";
  return std::pair(QString(view_name), location);
}

}  // namespace

FindingsList::FindingsList(Document& document) : document_(document) {
  make_column_layout(this, {});
  connect(&document, &Document::findings_ready, this, [this] { populate_list(kInitialFindingCount); });
  populate_list(kInitialFindingCount);
}

void FindingsList::populate_list(std::size_t max_count) {
  if (entries_) {
    entries_->hide();
    entries_->deleteLater();
  }
  entries_ = new QWidget;
  QBoxLayout* list_layout = make_column_layout(entries_, {}, 14);
  const auto& findings = document_.get_findings();
  const std::size_t finding_count = findings ? findings->size() : 0;
  if (finding_count == 0)
    list_layout->addWidget(make_wrapping_label(findings ? "No findings." : "Checking…", TextStyle::Dim));
  for (std::size_t index = 0; index < std::min(finding_count, max_count); ++index)
    list_layout->addWidget(make_finding_widget((*findings)[index]));
  if (finding_count > max_count) {
    const QString text = render::to_display_text(
        fmt::format("Show {} more", format_thousands(std::min(finding_count - max_count, kFindingsPerPage))));
    list_layout->addWidget(make_button(text, {}, [this, max_count] { populate_list(max_count + kFindingsPerPage); }), 0,
                           Qt::AlignLeft);
  }
  layout()->addWidget(entries_);
}

QWidget* FindingsList::make_finding_widget(const check::Finding& finding) {
  QLabel* severity_label = make_label(render::to_display_text(check::get_severity_name(finding.severity)));
  severity_label->setProperty("variant", severity_label->text());
  const auto rule = std::ranges::find(check::get_all_rules(), finding.rule, &check::Rule::name);
  QLabel* title_label = make_wrapping_label(
      render::to_display_text(rule == check::get_all_rules().end() ? finding.rule : rule->title), TextStyle::Heading);
  std::string details = fmt::format("{}, {}", finding.rule, check::get_certainty_name(finding.certainty));
  if (!finding.method.empty()) details += ", in " + finding.method;

  auto* header = new QWidget;
  QBoxLayout* header_layout = make_row_layout(header, {severity_label, title_label}, 8);
  header_layout->setStretch(1, 1);
  header_layout->setAlignment(severity_label, Qt::AlignVCenter);
  if (const auto target = find_navigation_target(*document_.get_analysis(), finding)) {
    QPushButton* show_button = make_button("Show", "In the " + target->first + " view",
                                           [this, target] { document_.navigate_to(target->first, target->second); });
    show_button->setProperty("variant", "link");
    show_button->setAccessibleName("Show " + title_label->text());
    header_layout->addWidget(show_button);
  }
  auto* container = new QWidget;
  make_column_layout(container,
                     {header, make_wrapping_label(render::to_display_text(finding.message)),
                      make_wrapping_label(render::to_display_text(fmt::format("{}{}({})", finding.fix,
                                                                              finding.fix.empty() ? "" : " ", details)),
                                          TextStyle::Dim)},
                     3);
  return container;
}

}  // namespace ptescope::views
