#include "core/analysis/weights.h"
#include "core/check/defects/database.h"
#include "core/check/rules/rules.h"
#include "core/ops/operator_def.h"

namespace ptescope::check::rules {
namespace {

using defects::Component;
using defects::Consequence;
using defects::Defect;
using defects::Occurrence;
using defects::ReleaseIndex;

/// The calls or constants of one method, including those in its payloads, that match one defect.
struct DefectMatches {
  analysis::WeightedCounter names;  ///< The name of each call's operator, or of each constant.
  std::vector<Location> locations;
};

/// Returns the first release that has the kernel of `op`. That is the oldest for an operator of no stock library.
ReleaseIndex get_first_release(const Operator& op) {
  const auto& added_kernels = defects::get_database().added_kernels;
  const auto entry = added_kernels.find(op.get_full_name());
  return entry == added_kernels.end() ? 0 : entry->second;
}

/// Returns the operators of the graph of `delegate`, except those named like a kernel, which a backend implements
/// itself.
std::vector<const Operator*> list_payload_operators(const Delegate& delegate) {
  std::vector<const Operator*> operators;
  if (!delegate.graph) return operators;
  for (const Operator& op : delegate.graph->operators) {
    if (op.spec && ops::get_def(op).library == ops::KernelLibrary::None) operators.push_back(&op);
  }
  return operators;
}

/// Returns the oldest release that has the kernels and the payload operators of every method of `program`.
ReleaseIndex get_oldest_usable_release(const Program& program) {
  ReleaseIndex release = 0;
  for (const Method& method : program.methods) {
    for (const Operator& op : method.operators) release = std::max(release, get_first_release(op));
    for (const Delegate& delegate : method.delegates) {
      for (const Operator* op : list_payload_operators(delegate)) release = std::max(release, get_first_release(*op));
    }
  }
  return release;
}

/// Returns the severity of a match of `defect`, or nullopt if it is not reported for `target`.
std::optional<Severity> get_defect_severity(const Defect& defect, const Target& target,
                                            ReleaseIndex oldest_usable_release) {
  const defects::Database& database = defects::get_database();
  const bool is_minor = defect.occurrence == Occurrence::RareInputs || defect.consequence == Consequence::PrecisionLoss;
  const Severity severity = is_minor ? Severity::Note : Severity::Warning;
  if (defect.component == Component::Exporter) return severity;
  if (defect.component == Component::Optimized && target.kernels && target.kernels->contains("portable") &&
      !target.kernels->contains("optimized"))
    return std::nullopt;
  if (target.runtime_version) {
    if (!defect.affects(database.find_release(*target.runtime_version))) return std::nullopt;
    return !is_minor && defect.occurrence == Occurrence::Always ? Severity::Error : severity;
  }
  if (defect.fixed && *defect.fixed <= oldest_usable_release) return std::nullopt;
  if (!defect.fixed) return severity;
  if (is_minor) return std::nullopt;
  return *defect.fixed > database.oldest_current_release ? Severity::Warning : Severity::Note;
}

/// Finds the matches of the reported defects in the methods of one program.
class DefectMatcher {
 public:
  DefectMatcher(const Program& program, const Target& target) {
    const ReleaseIndex oldest_usable_release = get_oldest_usable_release(program);
    for (const Defect& defect : database_.defects)
      severities_.push_back(get_defect_severity(defect, target, oldest_usable_release));
    for (const Method& method : program.methods) {
      for (const std::string_view key : analysis::collect_external_keys(method)) ++external_name_counts_[key];
    }
  }

  /// Returns the matches in `method` and its payloads, by index in `Database::defects`.
  std::map<std::size_t, DefectMatches> find_matches(const analysis::MethodAnalysis& method) {
    matches_.clear();
    match_graph(method, std::nullopt);
    return std::move(matches_);
  }

  /// Returns nullopt if the defect is not reported.
  std::optional<Severity> get_severity(std::size_t defect_index) const { return severities_[defect_index]; }

 private:
  /// If `graph` is a payload, `delegate_call_index` is the method's instruction that calls it.
  void match_graph(const analysis::MethodAnalysis& graph, std::optional<int> delegate_call_index) {
    const Method& method = *graph.method;
    defects::MatchContext context(graph, external_name_counts_);
    for (int index = 0; index < std::ssize(method.instructions); ++index) {
      const KernelCall* call = method.instructions[index].get_kernel_call();
      if (!call) continue;
      const Operator& op = method.operators[call->op];
      const auto patterns = database_.call_patterns.find(op.spec);
      if (patterns != database_.call_patterns.end())
        match_patterns(patterns->second, {context, index}, op.get_short_name(), {delegate_call_index.value_or(index)});
    }
    for (const analysis::StorageId id : graph.dataflow.storages.get_ids()) {
      const analysis::Storage& storage = graph.dataflow.storages[id];
      if (storage.kind != analysis::StorageKind::Constant) continue;
      const ValueId constant = storage.get_defining_value();
      const Tensor* tensor = method.get_tensor(constant);
      if (!tensor) continue;
      const Location location{delegate_call_index, delegate_call_index ? std::nullopt : std::optional(id)};
      match_patterns(database_.constant_patterns, {context, 0, {defects::Operand{constant}}}, tensor->name, location);
    }
    for (const auto& [payload, call_index] : get_called_payloads(graph))
      match_graph(*payload, delegate_call_index.value_or(call_index));
  }

  /// Records a match called `name` at `location` for each of `patterns` that matches in `scope`.
  void match_patterns(const std::vector<defects::Pattern>& patterns, const defects::Scope& scope, std::string_view name,
                      const Location& location) {
    for (const defects::Pattern& pattern : patterns) {
      const Component component = database_.defects[pattern.defect_index].component;
      // A backend has its own implementation of an operator whose name it shares with a kernel.
      const bool is_bypassed = scope.context.method.graph_traits.is_backend_graph && component != Component::Backend &&
                               component != Component::Exporter;
      const auto is_true = [&](const defects::Condition& condition) { return condition.is_true(scope); };
      if (is_bypassed || !severities_[pattern.defect_index] || !std::ranges::all_of(pattern.conditions, is_true))
        continue;
      DefectMatches& matches = matches_[pattern.defect_index];
      matches.names.add(std::string(name));
      // The matches in one payload share a location.
      if (matches.locations.empty() || location.storage ||
          matches.locations.back().instruction_index != location.instruction_index)
        matches.locations.push_back(location);
    }
  }

  const defects::Database& database_ = defects::get_database();
  std::vector<std::optional<Severity>> severities_;       ///< Indexed like `Database::defects`.
  std::map<std::string_view, int> external_name_counts_;  ///< See `MatchContext`.
  std::map<std::size_t, DefectMatches> matches_;
};

/// "the optimized kernels of ExecuTorch 1.3.1 to 1.6.0"
std::string describe_affected_code(const Defect& defect) {
  // In the order of `Component`.
  static constexpr std::string_view kComponentPhrases[] = {
      "exporter", "runtime", "portable kernels", "optimized kernels", "quantized kernels", "LLM kernels", "delegate"};
  const std::vector<std::string>& releases = defects::get_database().releases;
  const std::string& first = releases[defect.introduced];
  const std::string& last = defect.fixed ? releases[*defect.fixed - 1] : releases.back();
  return fmt::format("the {} of ExecuTorch {}{}", kComponentPhrases[std::to_underlying(defect.component)], first,
                     first == last ? "" : " to " + last);
}

Finding make_defect_finding(const Defect& defect, Severity severity, const Method& method, DefectMatches matches) {
  // In the order of `Consequence`.
  static constexpr std::pair<std::string_view, RuntimeEffect> kConsequences[] = {
      {"the method fails to load", RuntimeEffect::FailsToLoad},
      {"the method returns an error", RuntimeEffect::FailsToRun},
      {"the process crashes", RuntimeEffect::FailsToRun},
      {"the results are wrong, with no error", RuntimeEffect::WrongValues},
      {"the results lose precision", RuntimeEffect::WrongValues},
  };
  // In the order of `Occurrence`.
  static constexpr std::string_view kOccurrencePhrases[] = {"so", "so in some cases", "so in rare cases"};
  const auto [consequence, effect] = kConsequences[std::to_underlying(defect.consequence)];
  const bool is_in_file = defect.component == Component::Exporter;
  const std::vector<std::string>& releases = defects::get_database().releases;
  const std::string upgrade = defect.fixed ? fmt::format("Or {} ExecuTorch {} or later.",
                                                         is_in_file ? "export with" : "run on", releases[*defect.fixed])
                                           : fmt::format("No release up to {} has a fix.", releases.back());
  return {
      .severity = severity,
      .certainty = !is_in_file                               ? Certainty::TargetDependent
                   : defect.occurrence == Occurrence::Always ? Certainty::Proved
                                                             : Certainty::Inferred,
      .method = method.name,
      .subject = defect.id,
      .message = fmt::format("A defect in {} affects {}, {} {}. {} See {}", describe_affected_code(defect),
                             matches.names.format_summary(), kOccurrencePhrases[std::to_underlying(defect.occurrence)],
                             consequence, defect.description, defect.reference),
      .fix = fmt::format("{} {}", defect.workaround, upgrade),
      .locations = std::move(matches.locations),
      .effect = severity == Severity::Note ? RuntimeEffect::None : effect};
}

/// Reports the kernels and the payload operators that `method` calls and that were added after the release `version`.
void report_newer_kernels(const Method& method, const std::string& version, Findings& findings) {
  const defects::Database& database = defects::get_database();
  const ReleaseIndex release = database.find_release(version);
  ReleaseIndex required_release = release;
  DefectMatches matches;
  const auto match_operator = [&](const Operator& op, int instruction_index) {
    const ReleaseIndex first_release = get_first_release(op);
    if (first_release <= release) return;
    required_release = std::max(required_release, first_release);
    matches.names.add(op.get_full_name());
    if (matches.locations.empty() || matches.locations.back().instruction_index != instruction_index)
      matches.locations.push_back({instruction_index});
  };
  for (int index = 0; index < std::ssize(method.instructions); ++index) {
    const Instruction& instruction = method.instructions[index];
    if (const KernelCall* call = instruction.get_kernel_call()) match_operator(method.operators[call->op], index);
    if (const DelegateCall* call = instruction.get_delegate_call()) {
      for (const Operator* op : list_payload_operators(method.delegates[call->delegate])) match_operator(*op, index);
    }
  }
  if (matches.names.empty()) return;
  findings.push_back({.severity = Severity::Error,
                      .certainty = Certainty::TargetDependent,
                      .method = method.name,
                      .subject = "newer-kernels",
                      .message = fmt::format("ExecuTorch {} has no kernel for {}, so the method fails to load.",
                                             version, matches.names.format_summary()),
                      .fix = fmt::format("Run on ExecuTorch {} or later.", database.releases[required_release]),
                      .locations = std::move(matches.locations),
                      .effect = RuntimeEffect::FailsToLoad});
}

}  // namespace

void check_known_defect(const analysis::Analysis& analysis, const Target& target, Findings& findings) {
  DefectMatcher matcher(*analysis.program, target);
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    for (auto& [defect_index, matches] : matcher.find_matches(method)) {
      findings.push_back(make_defect_finding(defects::get_database().defects[defect_index],
                                             *matcher.get_severity(defect_index), *method.method, std::move(matches)));
    }
    if (target.runtime_version && !analysis.program->is_ptn())
      report_newer_kernels(*method.method, *target.runtime_version, findings);
  }
}

}  // namespace ptescope::check::rules
