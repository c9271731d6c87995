#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/check/defects/properties.h"

namespace ptescope::check::defects {

/// The variables of an expression.
struct Scope {
  MatchContext& context;
  int instruction_index = 0;  ///< The call whose parameters the expression names.
  Term item = {};             ///< The value of `it`.
};
using Expression = std::function<Term(const Scope&)>;

/// A Boolean expression about a kernel call or a constant, in the notation of docs/known-defects.md.
class Condition {
 public:
  /// Parses a condition on the calls of `spec`, or, if it is null, on a constant named `it`. Throws an Error on a
  /// syntax error, and on a name that is neither a parameter of `spec` nor a property.
  Condition(std::string text, const OperatorSpec* spec);

  /// Returns false also if the result is unknown.
  bool is_true(const Scope& scope) const;

 private:
  std::unique_ptr<const std::string> text_;  ///< Owns the characters of the string literals in `expression_`.
  Expression expression_;
};

}  // namespace ptescope::check::defects
