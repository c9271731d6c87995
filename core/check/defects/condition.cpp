#include "core/check/defects/condition.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <span>

#include "core/support/error.h"

namespace ptescope::check::defects {
namespace {

/// Returns nullopt, which stands for unknown, unless `term` is a Bool or a Bool literal.
std::optional<bool> get_truth(const MatchContext& context, const Term& term) {
  const Term resolved = context.resolve(term);
  const bool* truth = resolved.get_if<bool>();
  return truth ? std::optional(*truth) : std::nullopt;
}

/// Accumulates `and` or `or` in three-valued logic.
struct Junction {
  bool deciding_value;  ///< The operand that decides the result: false for `and`, true for `or`.
  bool is_decided = false;
  bool has_unknown = false;

  /// Returns whether the result is decided.
  bool add(std::optional<bool> operand) {
    has_unknown |= !operand;
    return is_decided |= operand == deciding_value;
  }
  Term get_result() const { return is_decided ? Term{deciding_value} : has_unknown ? Term{} : Term{!deciding_value}; }
};

Term negate(std::optional<bool> truth) { return truth ? Term{!*truth} : Term{}; }

/// Compares numbers, strings, Bools and lists of them. Any other pair is unknown.
Term compare_equal(const MatchContext& context, const Term& left_term, const Term& right_term) {
  const Term left = context.resolve(left_term), right = context.resolve(right_term);
  if (left.value.index() != right.value.index()) return {};
  if (const auto* number = left.get_if<double>()) return {*number == *right.get_if<double>()};
  if (const auto* text = left.get_if<std::string_view>()) return {*text == *right.get_if<std::string_view>()};
  if (const auto* flag = left.get_if<bool>()) return {*flag == *right.get_if<bool>()};
  if (!left.get_if<TermList>()) return {};
  const std::vector<Term>&left_items = **left.get_if<TermList>(), &right_items = **right.get_if<TermList>();
  if (left_items.size() != right_items.size()) return {false};
  Junction all_equal{/*deciding_value=*/false};
  for (std::size_t index = 0; index < left_items.size() && !all_equal.is_decided; ++index)
    all_equal.add(get_truth(context, compare_equal(context, left_items[index], right_items[index])));
  return all_equal.get_result();
}

/// Whether `predicate` is true for an item of `list`.
Term test_any_item(const MatchContext& context, const Term& list, const std::function<Term(const Term&)>& predicate) {
  const Term resolved = context.resolve(list);
  if (!resolved.get_if<TermList>()) return {};
  Junction any_true{/*deciding_value=*/true};
  for (const Term& item : **resolved.get_if<TermList>()) {
    if (any_true.add(get_truth(context, predicate(item)))) break;
  }
  return any_true.get_result();
}

Term compare_unequal(const MatchContext& context, const Term& left, const Term& right) {
  return negate(get_truth(context, compare_equal(context, left, right)));
}

/// Whether `part` is an item of the list `whole`, or a substring of the string `whole`.
Term test_membership(const MatchContext& context, const Term& part, const Term& whole) {
  if (const auto *text = whole.get_if<std::string_view>(), *substring = part.get_if<std::string_view>();
      text && substring)
    return {text->contains(*substring)};
  return test_any_item(context, whole, [&](const Term& item) { return compare_equal(context, part, item); });
}

/// Returns an item of `list`. A negative index counts from the end.
Term get_item(const MatchContext& context, const Term& list_term, const Term& index_term) {
  const Term list = context.resolve(list_term), index = context.resolve(index_term);
  if (!list.get_if<TermList>() || !index.get_if<double>()) return {};
  const std::vector<Term>& items = **list.get_if<TermList>();
  const auto count = static_cast<double>(items.size());
  const double offset = *index.get_if<double>() + (*index.get_if<double>() < 0 ? count : 0);
  return offset >= 0 && offset < count ? items[static_cast<std::size_t>(offset)] : Term{};
}

/// Applies `apply` to two numbers. The result is unknown if either operand is not a number.
template <auto apply>
Term apply_to_numbers(const MatchContext& context, const Term& left_term, const Term& right_term) {
  const Term left = context.resolve(left_term), right = context.resolve(right_term);
  return left.get_if<double>() && right.get_if<double>() ? Term{apply(*left.get_if<double>(), *right.get_if<double>())}
                                                         : Term{};
}

double compute_remainder(double dividend, double divisor) { return std::fmod(dividend, divisor); }

using BinaryFunction = Term(const MatchContext&, const Term&, const Term&);
struct BinaryOperator {
  std::string_view token;
  BinaryFunction* function;
};
// A token precedes those that are its prefixes.
constexpr BinaryOperator kComparisonOperators[] = {
    {"==", compare_equal},
    {"!=", compare_unequal},
    {"<=", apply_to_numbers<std::less_equal{}>},
    {">=", apply_to_numbers<std::greater_equal{}>},
    {"<", apply_to_numbers<std::less{}>},
    {">", apply_to_numbers<std::greater{}>},
    {"in", test_membership},
};
constexpr BinaryOperator kSumOperators[] = {{"+", apply_to_numbers<std::plus{}>},
                                            {"-", apply_to_numbers<std::minus{}>}};
constexpr BinaryOperator kProductOperators[] = {
    {"*", apply_to_numbers<std::multiplies{}>},
    {"/", apply_to_numbers<std::divides{}>},
    {"%", apply_to_numbers<compute_remainder>},
};
/// In order of increasing precedence.
constexpr std::span<const BinaryOperator> kOperatorLevels[] = {kComparisonOperators, kSumOperators, kProductOperators};

Expression make_constant(Term term) {
  return [term = std::move(term)](const Scope&) { return term; };
}

Expression make_binary(BinaryFunction* function, Expression left, Expression right) {
  return [function, left = std::move(left), right = std::move(right)](const Scope& scope) {
    return function(scope.context, left(scope), right(scope));
  };
}

/// Returns the argument for `parameter` if `subject` is a kernel call that has it, or else the result of `property`,
/// which may be null.
Term get_member(MatchContext& context, const Term& subject, std::string_view parameter, PropertyFunction* property) {
  if (const auto* instruction = subject.get_if<InstructionRef>()) {
    const KernelCall* call = context.method.instructions[instruction->instruction_index].get_kernel_call();
    const ValueId argument = call ? context.method.find_argument(*call, parameter) : kNoValue;
    if (argument != kNoValue) return {Operand{argument, instruction->instruction_index}};
  }
  return property ? property(context, subject) : Term{};
}

/// A recursive-descent parser. Each `parse_` function consumes one production from the start of `remaining_`.
class ConditionParser {
 public:
  ConditionParser(std::string_view text, const OperatorSpec* spec) : text_(text), remaining_(text), spec_(spec) {}

  Expression parse_condition() {
    Expression expression = parse_junction(/*is_or=*/true);
    skip_spaces();
    if (!remaining_.empty()) throw_syntax_error("an operator");
    return expression;
  }

 private:
  [[noreturn]] void throw_syntax_error(std::string_view expected) const {
    throw_error("expected {} at column {} of \"{}\"", expected, text_.size() - remaining_.size() + 1, text_);
  }

  void skip_spaces() { remaining_.remove_prefix(std::min(remaining_.find_first_not_of(' '), remaining_.size())); }

  /// Returns the identifier that follows any spaces, without consuming it. It is empty if there is none.
  std::string_view peek_name() {
    skip_spaces();
    const auto is_name_character = [](unsigned char character) { return std::isalnum(character) || character == '_'; };
    return {remaining_.begin(), std::ranges::find_if_not(remaining_, is_name_character)};
  }

  /// Consumes `token` and returns true if it is next. A keyword does not match the start of a longer name.
  bool accept(std::string_view token) {
    const std::string_view name = peek_name();
    if (name.empty() ? !remaining_.starts_with(token) : name != token) return false;
    remaining_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) throw_syntax_error(token);
  }

  Expression parse_junction(bool is_or) {
    std::vector<Expression> operands;
    do {
      operands.push_back(is_or ? parse_junction(/*is_or=*/false) : parse_negation());
    } while (accept(is_or ? "or" : "and"));
    if (operands.size() == 1) return std::move(operands.front());
    return [is_or, operands = std::move(operands)](const Scope& scope) {
      Junction junction{is_or};
      for (const Expression& operand : operands) {
        if (junction.add(get_truth(scope.context, operand(scope)))) break;
      }
      return junction.get_result();
    };
  }

  Expression parse_negation() {
    if (!accept("not")) return parse_binary(0);
    return
        [operand = parse_negation()](const Scope& scope) { return negate(get_truth(scope.context, operand(scope))); };
  }

  /// Parses a left-associative chain of the operators in `kOperatorLevels[level]`.
  Expression parse_binary(std::size_t level) {
    if (level == std::size(kOperatorLevels)) return parse_postfix();
    Expression left = parse_binary(level + 1);
    for (const std::span<const BinaryOperator> operators = kOperatorLevels[level];;) {
      const auto next = std::ranges::find_if(operators, [&](const BinaryOperator& op) { return accept(op.token); });
      if (next == operators.end()) return left;
      left = make_binary(next->function, std::move(left), parse_binary(level + 1));
    }
  }

  Expression parse_postfix() {
    Expression subject = parse_primary();
    while (true) {
      if (accept("[")) {
        subject = make_binary(get_item, std::move(subject), parse_junction(/*is_or=*/true));
        expect("]");
      } else if (accept(".")) {
        // The name may be a parameter of any operator, so only the evaluation can reject it.
        const std::string_view name = peek_name();
        if (name.empty() || !accept(name)) throw_syntax_error("a name");
        subject = [name, property = find_property(name), subject = std::move(subject)](const Scope& scope) {
          return get_member(scope.context, subject(scope), name, property);
        };
      } else {
        return subject;
      }
    }
  }

  Expression parse_primary() {
    if (accept("(")) {
      Expression expression = parse_junction(/*is_or=*/true);
      expect(")");
      return expression;
    }
    if (accept("[")) return parse_list();
    if (accept("any")) return parse_any();
    if (accept("it")) return [](const Scope& scope) { return scope.item; };
    if (accept("'")) {
      const std::string_view literal = remaining_.substr(0, remaining_.find('\''));
      remaining_.remove_prefix(literal.size());
      expect("'");
      return make_constant({literal});
    }
    std::int64_t integer = 0;
    const auto [end, error] = std::from_chars(remaining_.data(), remaining_.data() + remaining_.size(), integer);
    if (error != std::errc()) return parse_name();
    remaining_.remove_prefix(end - remaining_.data());
    return make_constant({static_cast<double>(integer)});
  }

  /// Parses the items and the closing bracket of a list.
  Expression parse_list() {
    std::vector<Expression> items;
    do {
      items.push_back(parse_junction(/*is_or=*/true));
    } while (accept(","));
    expect("]");
    return [items = std::move(items)](const Scope& scope) {
      std::vector<Term> terms;
      terms.reserve(items.size());
      for (const Expression& item : items) terms.push_back(item(scope));
      return make_list(std::move(terms));
    };
  }

  /// Parses the arguments of `any(LIST, CONDITION)`.
  Expression parse_any() {
    expect("(");
    Expression list = parse_junction(/*is_or=*/true);
    expect(",");
    Expression predicate = parse_junction(/*is_or=*/true);
    expect(")");
    return [list = std::move(list), predicate = std::move(predicate)](const Scope& scope) {
      return test_any_item(scope.context, list(scope),
                           [&](const Term& item) { return predicate({scope.context, scope.instruction_index, item}); });
    };
  }

  /// Parses a parameter of the matched call, or a property of that call.
  Expression parse_name() {
    const std::string_view name = peek_name();
    const std::optional<std::size_t> index = spec_ ? spec_->find_parameter_index(name) : std::nullopt;
    PropertyFunction* const property = spec_ ? find_property(name) : nullptr;
    if (!index && !property) throw_syntax_error(spec_ ? fmt::format("a parameter of {}", spec_->name) : "it");
    remaining_.remove_prefix(name.size());
    return [index, property](const Scope& scope) {
      if (!index) return property(scope.context, {InstructionRef{scope.instruction_index}});
      const KernelCall& call = *scope.context.method.instructions[scope.instruction_index].get_kernel_call();
      return Term{Operand{call.args[*index], scope.instruction_index}};
    };
  }

  std::string_view text_;
  std::string_view remaining_;
  const OperatorSpec* spec_;
};

}  // namespace

Condition::Condition(std::string text, const OperatorSpec* spec)
    : text_(std::make_unique<const std::string>(std::move(text))),
      expression_(ConditionParser(*text_, spec).parse_condition()) {}

bool Condition::is_true(const Scope& scope) const { return get_truth(scope.context, expression_(scope)) == true; }

}  // namespace ptescope::check::defects
