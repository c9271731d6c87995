// Keeps sums, quotients and remainders of indices in a normal form. Flattening an unflattened offset yields the
// original offset, so a chain of views simplifies to a single read.

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/runtime/ir/expr.h"

namespace ptescope::runtime {
namespace {

/// A sum under construction: `constant` plus each summand's `term` times its `factor`.
struct AffineSum {
  struct Summand {
    Expr term;
    std::int64_t factor;
  };
  std::vector<Summand> summands;
  std::int64_t constant = 0;

  /// Adds `term * factor`, with 32-bit wraparound.
  void add(const Expr& term, std::int64_t factor) {
    factor = static_cast<std::int32_t>(factor);
    if (term->op == Op::Constant || term->op == Op::Sum) {
      constant = static_cast<std::int32_t>(constant + term->immediate * factor);
      for (std::size_t i = 0; i < term->args.size(); ++i) add(term->args[i], term->factors[i] * factor);
      return;
    }
    const auto existing =
        std::ranges::find_if(summands, [&](const Summand& summand) { return summand.term->hash == term->hash; });
    if (existing == summands.end()) {
      summands.push_back({term, factor});
    } else {
      existing->factor = static_cast<std::int32_t>(existing->factor + factor);
    }
  }

  /// Merges `x % d` with `x / d * d` or with `x / d % m * d`. Returns true if it found such a pair.
  bool merge_div_mod_pair() {
    for (Summand& low_part : summands) {
      if (low_part.term->op != Op::Mod || low_part.factor == 0) continue;
      for (Summand& high_part : summands) {
        if (high_part.factor != low_part.factor * low_part.term->immediate || &high_part == &low_part) continue;
        const Expr dividend = low_part.term->args[0];
        const Expr quotient = dividend / low_part.term->immediate;
        const bool is_full_quotient = high_part.term->hash == quotient->hash;
        if (!is_full_quotient &&
            (high_part.term->op != Op::Mod || high_part.term->hash != (quotient % high_part.term->immediate)->hash))
          continue;
        const Expr merged =
            is_full_quotient ? dividend : dividend % (low_part.term->immediate * high_part.term->immediate);
        high_part.factor = 0;
        add(merged, std::exchange(low_part.factor, 0));
        return true;
      }
    }
    return false;
  }

  Expr build_expr() && {
    while (merge_div_mod_pair()) {
    }
    std::erase_if(summands, [](const Summand& summand) { return summand.factor == 0; });
    if (summands.empty()) return constant;
    if (summands.size() == 1 && summands[0].factor == 1 && constant == 0) return summands[0].term;
    std::ranges::sort(summands, {},
                      [](const Summand& summand) { return std::pair(summand.term->loop_level, summand.term->hash); });
    Term sum{.op = Op::Sum, .immediate = constant};
    double min_value = constant;
    double max_value = constant;
    for (Summand& summand : summands) {
      min_value +=
          static_cast<double>(summand.factor > 0 ? summand.term->min_value : summand.term->max_value) * summand.factor;
      max_value +=
          static_cast<double>(summand.factor > 0 ? summand.term->max_value : summand.term->min_value) * summand.factor;
      sum.args.push_back(std::move(summand.term));
      sum.factors.push_back(summand.factor);
    }
    if (min_value >= sum.min_value && max_value <= sum.max_value) sum.min_value = min_value, sum.max_value = max_value;
    return Expr(std::move(sum));
  }
};

/// An index decomposed as `multiplier * divisor + remainder`.
struct SumSplit {
  Expr multiplier;
  Expr remainder;
};

SumSplit split_sum(const Expr& sum, std::int64_t divisor) {
  const std::int64_t constant_remainder = (sum->immediate % divisor + divisor) % divisor;
  AffineSum multiplier{.constant = (sum->immediate - constant_remainder) / divisor};
  AffineSum remainder{.constant = constant_remainder};
  for (std::size_t i = 0; i < sum->args.size(); ++i) {
    const std::int64_t factor = sum->factors[i];
    const bool is_divisible = factor % divisor == 0;
    (is_divisible ? multiplier : remainder).add(sum->args[i], is_divisible ? factor / divisor : factor);
  }
  return {std::move(multiplier).build_expr(), std::move(remainder).build_expr()};
}

/// Returns the simplified quotient (`op` is Div) or remainder (`op` is Mod) of `index` and the positive `divisor`.
Expr divide_index(Op op, const Expr& index, std::int64_t divisor) {
  const bool is_quotient = op == Op::Div;
  if (divisor == 1) return is_quotient ? index : 0;
  if (const auto value = index.get_constant_value()) return is_quotient ? *value / divisor : *value % divisor;
  if (index->min_value >= 0 && index->min_value / divisor == index->max_value / divisor) {
    return is_quotient ? Expr(index->min_value / divisor) : index - index->min_value / divisor * divisor;
  }
  if (index->op == Op::Div && is_quotient) return index->args[0] / (index->immediate * divisor);
  if (index->op == Op::Mod && index->immediate % divisor == 0) {
    return is_quotient ? index->args[0] / divisor % (index->immediate / divisor) : index->args[0] % divisor;
  }
  if (index->op == Op::Sum) {
    if (const auto [multiplier, remainder] = split_sum(index, divisor);
        multiplier.get_constant_value() != 0 && remainder->min_value >= 0) {
      return is_quotient ? multiplier + remainder / divisor : remainder % divisor;
    }
    for (const std::int64_t factor : index->factors) {
      const std::int64_t common_factor = std::gcd(factor, divisor);
      if (common_factor == 1 || common_factor == divisor) continue;
      const auto [multiplier, remainder] = split_sum(index, common_factor);
      if (remainder->min_value < 0 || remainder->max_value >= common_factor) continue;
      return is_quotient ? multiplier / (divisor / common_factor)
                         : multiplier % (divisor / common_factor) * common_factor + remainder;
    }
  }
  return Expr(Term{.op = op,
                   .args = {index},
                   .immediate = divisor,
                   .min_value = 0,
                   .max_value = is_quotient ? std::max<std::int64_t>(index->max_value, 0) / divisor : divisor - 1});
}

bool is_index_division(const Expr& a, const Expr& b) {
  return a->type == ComputeType::Int && b.get_constant_value() > 0;
}

}  // namespace

Expr make_weighted_sum(std::span<const Expr> terms, std::span<const std::int64_t> factors, std::int64_t constant) {
  AffineSum sum{.constant = constant};
  for (std::size_t i = 0; i < terms.size(); ++i) sum.add(terms[i], factors[i]);
  return std::move(sum).build_expr();
}

Expr operator/(const Expr& a, const Expr& b) {
  return is_index_division(a, b) ? divide_index(Op::Div, a, *b.get_constant_value()) : apply_op("/", {a, b});
}

Expr operator%(const Expr& a, const Expr& b) {
  return is_index_division(a, b) ? divide_index(Op::Mod, a, *b.get_constant_value()) : apply_op("%", {a, b});
}

}  // namespace ptescope::runtime
