#include <algorithm>
#include <array>
#include <cctype>
#include <string>

#include "core/ops/conditions.h"
#include "core/support/error.h"

namespace ptescope::ops {
namespace {

/// A recursive-descent parser for the notation in conditions.h.
class ConditionParser {
 public:
  ConditionParser(std::string_view text, const OperatorSpec& spec) : remaining_text_(text), spec_(spec) {}

  Condition parse() && {
    if (consume("portable ")) condition_.enforcement = Enforcement::PortableKernel;
    if (consume("optimized ")) condition_.enforcement = Enforcement::OptimizedKernel;
    if (consume("assumes ")) condition_.enforcement = Enforcement::None;
    condition_.text.clear();
    condition_.expression = parse_binary(/*min_precedence=*/0);
    if (!remaining_text_.empty()) throw_syntax_error();
    return std::move(condition_);
  }

 private:
  using enum Expression::Kind;

  struct BinaryOperator {
    std::string_view token;
    int precedence;
    Expression::Kind kind;
  };
  struct Function {
    std::string_view name;
    Expression::Kind kind;
    std::size_t operand_count;  ///< 0 for any number.
    bool is_about_dtypes = false;
  };

  // A token precedes the tokens that are its prefixes.
  static constexpr std::array<BinaryOperator, 13> kBinaryOperators{{{"||", 0, Or},
                                                                    {"&&", 1, And},
                                                                    {"==", 2, Equal},
                                                                    {"!=", 2, NotEqual},
                                                                    {"<=", 2, LessEqual},
                                                                    {">=", 2, GreaterEqual},
                                                                    {"<", 2, Less},
                                                                    {">", 2, Greater},
                                                                    {"+", 3, Add},
                                                                    {"-", 3, Subtract},
                                                                    {"*", 4, Multiply},
                                                                    {"/", 4, Divide},
                                                                    {"%", 4, Remainder}}};

  [[noreturn]] void throw_syntax_error() const {
    throw_error("a condition of {} has a syntax error between '{}' and '{}'", spec_.name, condition_.text,
                remaining_text_);
  }

  void skip_spaces() {
    for (; remaining_text_.starts_with(' '); remaining_text_.remove_prefix(1)) {
      if (!condition_.text.empty() && !condition_.text.ends_with('(')) condition_.text += ' ';
    }
  }

  bool consume(std::string_view token) {
    skip_spaces();
    if (!remaining_text_.starts_with(token)) return false;
    remaining_text_.remove_prefix(token.size());
    condition_.text += token;
    return true;
  }

  /// Like `consume(",")`, but does not add the comma to the text if no function argument precedes it there.
  bool consume_comma() {
    if (!consume(",")) return false;
    if (condition_.text.ends_with("(,")) condition_.text.pop_back();
    return true;
  }

  Expression parse_binary(int min_precedence) {
    Expression left = parse_operand();
    while (true) {
      skip_spaces();
      const auto op = std::ranges::find_if(kBinaryOperators, [&](const BinaryOperator& candidate) {
        return remaining_text_.starts_with(candidate.token);
      });
      if (op == kBinaryOperators.end() || op->precedence < min_precedence) return left;
      consume(op->token);
      Expression combined{op->kind};
      combined.operands.push_back(std::move(left));
      combined.operands.push_back(parse_binary(op->precedence + 1));
      left = std::move(combined);
    }
  }

  Expression parse_operand() {
    if (consume("!")) return {.kind = Not, .operands = {parse_operand()}};
    if (consume("-")) return {.kind = Subtract, .operands = {Expression(), parse_operand()}};
    if (consume("(")) {
      Expression inner = parse_binary(/*min_precedence=*/0);
      if (!consume(")")) throw_syntax_error();
      return inner;
    }
    const auto is_word_character = [](unsigned char character) { return std::isalnum(character) || character == '_'; };
    const std::string_view word(remaining_text_.begin(), std::ranges::find_if_not(remaining_text_, is_word_character));
    if (word.empty()) throw_syntax_error();
    consume(word);
    if (std::isdigit(word.front())) return {Constant, std::stod(std::string(word))};
    if (consume("(")) return parse_function(word);
    const auto parameter_index = spec_.find_parameter_index(word);
    if (const auto dtype = parameter_index ? std::nullopt : find_dtype(word))
      return {Constant, static_cast<double>(*dtype)};
    if (parameter_index && !std::ranges::contains(condition_.parameter_indices, *parameter_index))
      condition_.parameter_indices.push_back(*parameter_index);
    return {.kind = Parameter, .parameter_index = parameter_index};
  }

  /// Parses the operands and the closing parenthesis of a call of the function `name`.
  Expression parse_function(std::string_view name) {
    static constexpr std::array<Function, 23> kFunctions{{{"given", Given, 1},
                                                          {"rank", Rank, 1},
                                                          {"numel", Numel, 1},
                                                          {"size", Size, 2},
                                                          {"sizes", Sizes, 1},
                                                          {"len", Length, 1},
                                                          {"item", Item, 2},
                                                          {"is_on_cpu", IsOnCpu, 1},
                                                          {"is_contiguous", IsContiguous, 1},
                                                          {"is_channels_last", IsChannelsLast, 1},
                                                          {"is_axis", IsAxis, 2},
                                                          {"distinct_axes", DistinctAxes, 2},
                                                          {"same_shape", SameShape, 0},
                                                          {"dtype_min", DTypeMin, 1},
                                                          {"dtype_max", DTypeMax, 1},
                                                          {"fits", Fits, 2},
                                                          {"is_finite", IsFinite, 1},
                                                          {"dtype", DTypeOf, 1, true},
                                                          {"same_dtype", SameDType, 0, true},
                                                          {"promote", Promote, 0, true},
                                                          {"can_cast", CanCast, 2, true},
                                                          {"is_floating", IsFloating, 0, true},
                                                          {"is_complex", IsComplex, 0, true}}};
    const auto function = std::ranges::find(kFunctions, name, &Function::name);
    if (function == kFunctions.end()) throw_syntax_error();
    condition_.is_about_dtypes |= function->is_about_dtypes;
    Expression call{function->kind};
    do {
      const std::size_t text_length = condition_.text.size();
      const Expression& operand = call.operands.emplace_back(parse_binary(/*min_precedence=*/0));
      if (function->operand_count == 0 && !operand.parameter_index) condition_.text.resize(text_length);
      if (condition_.text.ends_with(',')) condition_.text.pop_back();
    } while (consume_comma());
    if (!consume(")") || (function->operand_count != 0 && call.operands.size() != function->operand_count))
      throw_syntax_error();
    return call;
  }

  std::string_view remaining_text_;
  const OperatorSpec& spec_;
  Condition condition_;
};

}  // namespace

Condition parse_condition(std::string_view text, const OperatorSpec& spec) {
  return ConditionParser(text, spec).parse();
}

std::optional<DType> find_dtype(std::string_view name) {
  for (int code = 0; code <= static_cast<int>(DType::UInt64); ++code) {
    if (get_dtype_name(static_cast<DType>(code)) == name) return static_cast<DType>(code);
  }
  return std::nullopt;
}

}  // namespace ptescope::ops
