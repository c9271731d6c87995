#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/check/finding.h"
#include "core/diff/constant_changes.h"
#include "core/diff/match.h"

namespace ptescope::diff {

/// A quantity measured in both the old and the new file.
struct DiffMetric {
  enum class Unit { Bytes, Count, Fraction };
  std::string method;  ///< The method name. Empty if the metric applies to the whole file.
  std::string name;
  Unit unit = Unit::Bytes;
  double before = 0;
  double after = 0;
  bool is_always_shown = false;  ///< Whether the metric is shown even if it is unchanged.

  bool is_shown() const { return is_always_shown || before != after; }
  std::string format_value(double value) const;
  /// Returns, for example, "+1.20 KiB (+5%)", or "same" if `before == after`.
  std::string format_change() const;
};

std::string_view get_unit_name(DiffMetric::Unit unit);

/// One difference between the two programs, described in a sentence.
struct DiffChange {
  enum class Kind {
    Method,
    Signature,
    Metadata,
    State,
    Cache,
    Instructions,
    Constants,
    Requirements,
    Finding,
    Budget,
    Delegation,
    Precision
  };
  Kind kind{};
  check::Severity severity = check::Severity::Note;
  std::string method;  ///< The method name. Empty if the change applies to the whole file.
  std::string message;
};

std::string_view get_change_kind_name(DiffChange::Kind kind);

struct Diff {
  std::vector<MethodMatch> method_matches;  ///< Sorted by `new_method_index`.
  std::vector<DiffMetric> metrics;
  std::vector<DiffChange> changes;  ///< Sorted by severity, errors first.
  std::vector<ChangedConstant> changed_constants = {};

  /// Returns null if the method at index `new_method_index` has no counterpart in the old file.
  const MethodMatch* find_method_match(int new_method_index) const;
};

struct DiffBudgets {
  /// The maximum relative growth of the file size, the total memory and each method's arenas; 0.05 is 5%.
  std::optional<double> max_growth = std::nullopt;
  bool allows_lost_delegation = false;  ///< Whether lost delegation is a warning instead of an error.
};

Diff compare_programs(const analysis::Analysis& before, const analysis::Analysis& after,
                      const DiffBudgets& budgets = {});

}  // namespace ptescope::diff
