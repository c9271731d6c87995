#include "core/ops/symbols.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <span>

namespace ptescope::ops {
namespace {

/// Seeds the hash of a symbol that stands for the result of one of these functions.
enum class SymbolicFunction { Sum = 1, Quotient, Remainder, Minimum, Maximum, Broadcast };

/// The depth of an opaque symbol. It exceeds that of any symbol derived from the inputs, so `equate` eliminates it.
constexpr int kOpaqueDepth = 1 << 20;
/// A sum or broadcast with more operands than this is not expanded into its operands when it is used in another one.
constexpr std::size_t kMaxTermCount = 40;
/// A sum is not expanded into its terms if a coefficient, or the factor that multiplies the sum, has a larger magnitude
/// than this, so that their product cannot overflow.
constexpr std::int64_t kMaxTermFactor = std::int64_t{1} << 30;

SymbolicDims sort_by_hash(SymbolicDims dims) {
  std::ranges::sort(dims, {}, &SymbolicDim::get_hash);
  return dims;
}

}  // namespace

Hash64 SymbolicDim::get_hash() const {
  return std::ranges::fold_left(symbols, combine_hashes(factor), combine_hashes<Hash64, Hash64>);
}

SymbolicDim SymbolicDim::operator*(const SymbolicDim& other) const {
  constexpr std::size_t kMaxSymbolCount = 32;
  SymbolicDim result;
  if (__builtin_mul_overflow(factor, other.factor, &result.factor) ||
      symbols.size() + other.symbols.size() > kMaxSymbolCount) {
    return from_symbol(combine_hashes(get_hash(), other.get_hash()));
  }
  if (result.factor != 0) std::ranges::merge(symbols, other.symbols, std::back_inserter(result.symbols));
  return result;
}

SymbolicDim multiply_dims(const SymbolicDims& dims, std::size_t count) {
  return std::ranges::fold_left(std::span(dims).first(std::min(count, dims.size())), SymbolicDim{}, std::multiplies());
}

std::optional<std::vector<std::int64_t>> get_fixed_sizes(const SymbolicDims& dims) {
  std::vector<std::int64_t> sizes;
  for (const SymbolicDim& dim : dims) {
    if (!dim.is_fixed()) return std::nullopt;
    sizes.push_back(dim.factor);
  }
  return sizes;
}

std::optional<SymbolicDim> divide_exactly(const SymbolicDim& dividend, const SymbolicDim& divisor) {
  if (divisor.factor <= 0 || dividend.factor % divisor.factor != 0) return std::nullopt;
  if (!std::ranges::includes(dividend.symbols, divisor.symbols)) return std::nullopt;
  SymbolicDim quotient{dividend.factor / divisor.factor};
  std::ranges::set_difference(dividend.symbols, divisor.symbols, std::back_inserter(quotient.symbols));
  return quotient;
}

ValueRange ValueRange::operator*(const ValueRange& other) const {
  // Defines 0 times infinity as 0, instead of NaN.
  const auto multiply = [](double a, double b) { return a == 0 || b == 0 ? 0 : a * b; };
  const auto [lowest, highest] = std::minmax(
      {multiply(min, other.min), multiply(min, other.max), multiply(max, other.min), multiply(max, other.max)});
  return {lowest, highest};
}

SymbolicDim SymbolTable::define_symbol(Hash64 symbol_id, ValueRange range, int depth) {
  // In a concrete table, a range of one integer is a constant. Below 2^52, a double holds that integer exactly.
  if (is_concrete_ && range.min == range.max && std::abs(range.min) < 0x1p52 && range.min == std::floor(range.min))
    return {std::int64_t(range.min)};
  symbols_.try_emplace(symbol_id, SymbolInfo{{}, depth});
  SymbolicDim dim = resolve(SymbolicDim::from_symbol(symbol_id));
  narrow_range(dim, range);
  return dim;
}

SymbolicDim SymbolTable::define_input(Hash64 symbol_id, ValueRange range) {
  return define_symbol(symbol_id, range, /*depth=*/0);
}

SymbolicDim SymbolTable::define_opaque(Hash64 symbol_id, ValueRange range) {
  return define_symbol(symbol_id, range, kOpaqueDepth);
}

SymbolicDim SymbolTable::define_function(Hash64 operation, const SymbolicDims& operands, ValueRange range) {
  int depth = 0;
  for (const SymbolicDim& operand : operands) {
    operation = combine_hashes(operation, operand.get_hash());
    depth = std::max(depth, get_depth(operand));
  }
  return define_symbol(operation, range, depth + 1);
}

ValueRange SymbolTable::get_range(const SymbolicDim& dim) const {
  ValueRange range{double(dim.factor), double(dim.factor)};
  for (const Hash64 symbol_id : dim.symbols) {
    const auto symbol = symbols_.find(symbol_id);
    range = range * (symbol == symbols_.end() ? ValueRange{} : symbol->second.range);
  }
  return range;
}

void SymbolTable::narrow_range(const SymbolicDim& dim, ValueRange range) {
  if (dim.factor != 1 || !find_single_symbol(dim)) return;
  ValueRange& current_range = symbols_.at(dim.symbols[0]).range;
  // `fmax` and `fmin` ignore NaN, which results from infinity minus infinity.
  const ValueRange narrowed_range{std::fmax(current_range.min, range.min), std::fmin(current_range.max, range.max)};
  if (narrowed_range.min <= narrowed_range.max) current_range = narrowed_range;
}

const SymbolTable::SymbolInfo* SymbolTable::find_single_symbol(const SymbolicDim& dim) const {
  const auto symbol = dim.symbols.size() == 1 ? symbols_.find(dim.symbols[0]) : symbols_.end();
  return symbol == symbols_.end() ? nullptr : &symbol->second;
}

int SymbolTable::get_depth(const SymbolicDim& dim) const {
  int depth = 0;
  for (const Hash64 symbol_id : dim.symbols) {
    const auto symbol = symbols_.find(symbol_id);
    depth = std::max(depth, symbol == symbols_.end() ? kOpaqueDepth : symbol->second.depth);
  }
  return depth;
}

SymbolicDim SymbolTable::resolve(const SymbolicDim& dim) const {
  if (std::ranges::none_of(dim.symbols, [&](Hash64 symbol_id) { return solutions_.contains(symbol_id); })) return dim;
  SymbolicDim result{dim.factor};
  for (const Hash64 symbol_id : dim.symbols) {
    const auto solution = solutions_.find(symbol_id);
    result = result * (solution == solutions_.end() ? SymbolicDim::from_symbol(symbol_id) : resolve(solution->second));
  }
  return result;
}

void SymbolTable::equate(const SymbolicDim& a, const SymbolicDim& b) {
  // A symbol may be replaced only by symbols that precede it in this order, so that `resolve` terminates.
  const auto get_elimination_key = [&](Hash64 symbol_id) {
    return std::pair(get_depth(SymbolicDim::from_symbol(symbol_id)), symbol_id);
  };
  for (const auto& [left, right] : {std::tie(a, b), std::tie(b, a)}) {
    for (const Hash64 symbol_id : left.symbols) {
      const SymbolicDim symbol = SymbolicDim::from_symbol(symbol_id);
      const auto solution = divide_exactly(right, *divide_exactly(left, symbol));
      const auto precedes = [&](Hash64 other) { return get_elimination_key(other) < get_elimination_key(symbol_id); };
      if (!solution || !std::ranges::all_of(solution->symbols, precedes)) continue;
      narrow_range(*solution, get_range(symbol));
      solutions_.emplace(symbol_id, *solution);
      return;
    }
  }
}

SymbolTable::Polynomial SymbolTable::to_polynomial(const SymbolicDim& dim) const {
  const SymbolInfo* symbol = find_single_symbol(dim);
  if (!symbol || symbol->sum_terms.empty() || dim.factor > kMaxTermFactor || dim.factor < -kMaxTermFactor)
    return {{dim.symbols, dim.factor}};
  Polynomial terms = symbol->sum_terms;
  for (auto& [symbol_ids, factor] : terms) factor *= dim.factor;
  return terms;
}

SymbolicDim SymbolTable::add(const SymbolicDim& a, const SymbolicDim& b) {
  const ValueRange sum_range = get_range(a) + get_range(b);
  Polynomial terms = to_polynomial(a);
  for (const auto& [symbol_ids, factor] : to_polynomial(b)) {
    // On overflow, the sum is an unbounded symbol. The extra 0 makes its hash differ from that of a normalized sum.
    if (__builtin_add_overflow(terms[symbol_ids], factor, &terms[symbol_ids]))
      return define_function(combine_hashes(SymbolicFunction::Sum, 0), {a, b}, {});
  }
  std::erase_if(terms, [](const auto& term) { return term.second == 0; });
  SymbolicDims operands;
  ValueRange range{0, 0};
  for (const auto& [symbol_ids, factor] : terms) range = range + get_range(operands.emplace_back(factor, symbol_ids));
  if (operands.size() <= 1) return operands.empty() ? SymbolicDim{0} : resolve(operands[0]);

  SymbolicDim sum = define_function(combine_hashes(SymbolicFunction::Sum), operands, range);
  narrow_range(sum, sum_range);
  const auto has_small_factor = [](const SymbolicDim& term) {
    return -kMaxTermFactor <= term.factor && term.factor <= kMaxTermFactor;
  };
  // If an equation has eliminated the new symbol, `sum` is a symbol of smaller depth, whose definition must be kept.
  const bool is_new_symbol =
      std::ranges::all_of(operands, [&](const SymbolicDim& term) { return get_depth(term) < get_depth(sum); });
  if (is_new_symbol && sum.factor == 1 && find_single_symbol(sum) && terms.size() <= kMaxTermCount &&
      std::ranges::all_of(operands, has_small_factor)) {
    symbols_.at(sum.symbols[0]).sum_terms = std::move(terms);
  }
  return sum;
}

SymbolicDim SymbolTable::floor_divide(const SymbolicDim& dividend, const SymbolicDim& divisor) {
  if (auto quotient = divide_exactly(dividend, divisor)) return *quotient;
  const ValueRange dividend_range = get_range(dividend), divisor_range = get_range(divisor);
  ValueRange range;
  if (divisor_range.min >= 0 && divisor_range.max >= 1) {
    // A division by zero makes the method call fail, so every result comes from a divisor of at least 1.
    const double min_divisor = std::max(divisor_range.min, 1.0);
    range = {std::floor(dividend_range.min / (dividend_range.min < 0 ? min_divisor : divisor_range.max)),
             std::floor(dividend_range.max / (dividend_range.max < 0 ? divisor_range.max : min_divisor))};
  }
  // For two constants, `range` is one integer, which a double holds exactly below 2^52.
  if (dividend.is_fixed() && divisor.is_fixed() && std::abs(range.min) < 0x1p52) return {std::int64_t(range.min)};
  return define_function(combine_hashes(SymbolicFunction::Quotient), {dividend, divisor}, range);
}

SymbolicDim SymbolTable::modulo(const SymbolicDim& dividend, const SymbolicDim& divisor) {
  if (divide_exactly(dividend, divisor)) return {0};
  if (is_concrete_ && dividend.is_fixed() && divisor.is_fixed() && divisor.factor > 0) {
    const std::int64_t remainder = dividend.factor % divisor.factor;
    return {remainder < 0 ? remainder + divisor.factor : remainder};
  }
  const ValueRange dividend_range = get_range(dividend), divisor_range = get_range(divisor);
  ValueRange range;
  if (divisor_range.min >= 0) range = {0, divisor_range.max - 1};
  if (divisor_range.min >= 0 && dividend_range.min >= 0) range.max = std::min(range.max, dividend_range.max);
  return define_function(combine_hashes(SymbolicFunction::Remainder), {dividend, divisor}, range);
}

SymbolicDim SymbolTable::define_minimum_symbol(const SymbolicDim& a, const SymbolicDim& b) {
  const ValueRange a_range = get_range(a), b_range = get_range(b);
  return define_function(combine_hashes(SymbolicFunction::Minimum), sort_by_hash({a, b}),
                         {std::min(a_range.min, b_range.min), std::min(a_range.max, b_range.max)});
}

SymbolicDim SymbolTable::minimum(const SymbolicDim& a, const SymbolicDim& b) {
  const ValueRange difference_range = get_range(subtract(a, b));
  return difference_range.max <= 0 ? a : difference_range.min >= 0 ? b : define_minimum_symbol(a, b);
}

SymbolicDim SymbolTable::maximum(const SymbolicDim& a, const SymbolicDim& b) {
  const ValueRange difference_range = get_range(subtract(a, b));
  if (difference_range.max <= 0 || difference_range.min >= 0) return difference_range.min >= 0 ? a : b;
  const ValueRange a_range = get_range(a), b_range = get_range(b);
  return define_function(combine_hashes(SymbolicFunction::Maximum), sort_by_hash({a, b}),
                         {std::max(a_range.min, b_range.min), std::max(a_range.max, b_range.max)});
}

SymbolicDim SymbolTable::broadcast(const SymbolicDim& a, const SymbolicDim& b) {
  // `SymbolicDim{}` is size 1. Any other fixed size determines the result.
  if (a == b || b == SymbolicDim{}) return a;
  if (a == SymbolicDim{} || b.is_fixed()) return b;
  if (a.is_fixed()) return a;
  // Broadcasting is associative and idempotent, so the result depends only on the set of operands.
  SymbolicDims operands;
  for (const SymbolicDim* dim : {&a, &b}) {
    const SymbolInfo* symbol = dim->factor == 1 ? find_single_symbol(*dim) : nullptr;
    operands.append_range(symbol && !symbol->broadcast_operands.empty() ? symbol->broadcast_operands
                                                                        : SymbolicDims{*dim});
  }
  operands = sort_by_hash(std::move(operands));
  operands.erase(std::ranges::unique(operands).begin(), operands.end());
  const ValueRange a_range = get_range(a), b_range = get_range(b);
  // The result is 0 only if one size is 0 and the other is 0 or 1.
  const bool is_nonempty = std::min(a_range.min, b_range.min) >= 1 || std::max(a_range.min, b_range.min) >= 2;
  SymbolicDim result =
      define_function(combine_hashes(SymbolicFunction::Broadcast), operands,
                      {is_nonempty ? std::max(a_range.min, b_range.min) : 0, std::max(a_range.max, b_range.max)});
  if (get_range(result).min >= 1) {
    for (const SymbolicDim& operand : operands) narrow_range(operand, {1});  // At least 1.
  }
  // If an equation has eliminated the new symbol, `result` is a symbol of smaller depth, whose definition must be kept.
  const auto is_shallower = [&](const SymbolicDim& operand) { return get_depth(operand) < get_depth(result); };
  if (result.factor == 1 && find_single_symbol(result) && operands.size() <= kMaxTermCount &&
      std::ranges::all_of(operands, is_shallower)) {
    symbols_.at(result.symbols[0]).broadcast_operands = std::move(operands);
  }
  return result;
}

}  // namespace ptescope::ops
