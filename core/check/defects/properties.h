#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "core/analysis/analysis.h"
#include "core/ops/shapes.h"

/// What the condition of a known defect can ask of a program. docs/known-defects.md lists the properties.
namespace ptescope::check::defects {

/// The result of a property that does not apply to its subject, or that the file does not determine.
using Unknown = std::monostate;
/// A value of the method, as the instruction at `instruction_index` uses it.
struct Operand {
  ValueId value = kNoValue;
  int instruction_index = 0;
};
struct InstructionRef {
  int instruction_index = 0;
};
struct Term;
using TermList = std::shared_ptr<const std::vector<Term>>;

/// The result of an expression. A string refers to the program or to the text of the condition.
struct Term {
  std::variant<Unknown, bool, double, std::string_view, Operand, InstructionRef, TermList> value;

  template <class T>
  const T* get_if() const {
    return std::get_if<T>(&value);
  }
};

Term make_list(std::vector<Term> items);

/// A method or a payload's graph, and the facts about it that are computed on first use.
class MatchContext {
 public:
  /// The extremes of a constant's elements, and whether all of them are whole numbers.
  struct ElementSummary {
    ops::ValueRange range;
    bool is_whole = true;
  };

  /// `external_name_counts` has the number of methods that use each external tensor's name. Keeps both references.
  MatchContext(const analysis::MethodAnalysis& analysis, const std::map<std::string_view, int>& external_name_counts)
      : method(*analysis.method), dataflow(analysis.dataflow), external_name_counts(external_name_counts) {}

  /// Replaces an operand that is a literal with its value, and one that is a list with its items. Returns any other
  /// term unchanged.
  Term resolve(const Term& term) const;
  /// Returns the index of the last instruction that writes `operand` before its use.
  std::optional<int> find_producer(Operand operand) const;
  /// Returns `operand` if it is a constant tensor. If it is a copy of one, to any dtype, returns that constant.
  std::optional<ValueId> find_constant(Operand operand) const;
  /// Returns nullopt if `constant` is empty or its data is missing, packed or not made of real numbers.
  const std::optional<ElementSummary>& summarize_elements(ValueId constant);
  /// Returns the range of a computed scalar, if each dynamic size of the inputs is between 1 and its upper bound.
  ops::ValueRange infer_range(ValueId scalar);

  const Method& method;
  const analysis::Dataflow& dataflow;
  const std::map<std::string_view, int>& external_name_counts;

 private:
  std::map<ValueId, std::optional<ElementSummary>> element_summaries_;
  std::optional<ops::SymbolicShapes> shapes_;
};

/// Returns `Unknown` if the property does not apply to `subject`.
using PropertyFunction = Term(MatchContext& context, const Term& subject);
/// Returns null if no property has that name.
PropertyFunction* find_property(std::string_view name);

}  // namespace ptescope::check::defects
