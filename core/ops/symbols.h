#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "core/support/hash.h"

namespace ptescope::ops {

/// A run-time size: `factor` times a product of symbols. Two dims that compare equal have the same value in every
/// method call; two that do not may or may not. `SymbolicDim{n}` is the constant n, and `SymbolicDim{}` is 1.
struct SymbolicDim {
  std::int64_t factor = 1;
  std::vector<Hash64> symbols = {};  ///< The symbol IDs, sorted. A repeated ID is a power of that symbol.

  static SymbolicDim from_symbol(Hash64 symbol_id) { return {1, {symbol_id}}; }
  /// Whether this is a constant, whose value is `factor`.
  bool is_fixed() const { return symbols.empty(); }
  Hash64 get_hash() const;
  /// If `factor` overflows or the product has too many symbols, returns a new symbol with an unbounded range.
  SymbolicDim operator*(const SymbolicDim& other) const;
  bool operator==(const SymbolicDim&) const = default;
};
using SymbolicDims = std::vector<SymbolicDim>;

/// Returns the product of the first `count` of `dims`. The default, -1, converts to SIZE_MAX and selects all of them.
SymbolicDim multiply_dims(const SymbolicDims& dims, std::size_t count = -1);
/// Returns nullopt unless every dim is fixed.
std::optional<std::vector<std::int64_t>> get_fixed_sizes(const SymbolicDims& dims);
/// Returns `dividend / divisor`, if `divisor.factor` is positive and the division is exact for all symbol values.
std::optional<SymbolicDim> divide_exactly(const SymbolicDim& dividend, const SymbolicDim& divisor);

/// A closed interval, unbounded by default. Doubles hold every tensor size exactly, and saturate at infinity.
struct ValueRange {
  double min = -std::numeric_limits<double>::infinity();
  double max = std::numeric_limits<double>::infinity();

  bool contains(double value) const { return min <= value && value <= max; }
  ValueRange operator+(const ValueRange& other) const { return {min + other.min, max + other.max}; }
  ValueRange operator*(const ValueRange& other) const;
};

/// Integer arithmetic on symbolic dims. A result that is not a product becomes a symbol whose ID is a hash of its
/// definition, so equal expressions give equal dims, even across methods. Each symbol has a range that contains every
/// value that the symbol can have.
class SymbolTable {
 public:
  /// A table with `is_concrete` describes one method call, whose input shapes are known. Its symbols stand only for
  /// values that depend on data, on control flow or on an operator without a shape rule.
  explicit SymbolTable(bool is_concrete = false) : is_concrete_(is_concrete) {}
  bool is_concrete() const { return is_concrete_; }

  /// Defines a symbol for a size of a method input.
  SymbolicDim define_input(Hash64 symbol_id, ValueRange range);
  /// Defines a symbol whose value is not a known function of other dims.
  SymbolicDim define_opaque(Hash64 symbol_id, ValueRange range);
  /// Defines a symbol that `operands` determine. `operation` is a hash that distinguishes different functions of the
  /// same operands.
  SymbolicDim define_function(Hash64 operation, const SymbolicDims& operands, ValueRange range);

  ValueRange get_range(const SymbolicDim& dim) const;
  /// Records that `dim` lies in `range`. It has no effect unless `dim` is a single symbol with a factor of 1, and
  /// `range` overlaps the symbol's current range.
  void narrow_range(const SymbolicDim& dim, ValueRange range);

  /// Substitutes the symbols that `equate` has eliminated.
  SymbolicDim resolve(const SymbolicDim& dim) const;
  /// Records `a == b` by solving for one symbol, if that is possible. `a` and `b` must be results of `resolve`.
  void equate(const SymbolicDim& a, const SymbolicDim& b);
  /// Returns the number of symbols that `equate` has eliminated.
  std::size_t get_equation_count() const { return solutions_.size(); }

  SymbolicDim add(const SymbolicDim& a, const SymbolicDim& b);
  SymbolicDim subtract(const SymbolicDim& a, const SymbolicDim& b) { return add(a, b * SymbolicDim{-1}); }
  SymbolicDim floor_divide(const SymbolicDim& dividend, const SymbolicDim& divisor);
  /// The result has the sign of `divisor`, as in Python.
  SymbolicDim modulo(const SymbolicDim& dividend, const SymbolicDim& divisor);
  SymbolicDim minimum(const SymbolicDim& a, const SymbolicDim& b);
  SymbolicDim maximum(const SymbolicDim& a, const SymbolicDim& b);
  /// Like `minimum`, but defines a symbol for the result even if the ranges of `a` and `b` show which is smaller.
  SymbolicDim define_minimum_symbol(const SymbolicDim& a, const SymbolicDim& b);
  /// The size of the result when two axes are broadcast.
  SymbolicDim broadcast(const SymbolicDim& a, const SymbolicDim& b);

 private:
  /// A sum of products: maps each list of symbols to its coefficient. The empty list is the constant term.
  using Polynomial = std::map<std::vector<Hash64>, std::int64_t>;

  struct SymbolInfo {
    /// `depth` is 0 for a size of a method input, and very large for an opaque symbol.
    ValueRange range;
    int depth = 0;  ///< Exceeds the depth of each symbol in this one's definition. `equate` eliminates the deepest.
    Polynomial sum_terms = {};             ///< Its terms, if the symbol stands for a sum.
    SymbolicDims broadcast_operands = {};  ///< Its operands, if the symbol stands for a broadcast.
  };

  /// Adds the symbol unless it exists, narrows it to `range`, and returns it as `resolve` does. A concrete table
  /// returns a constant instead if `range` is a single integer.
  SymbolicDim define_symbol(Hash64 symbol_id, ValueRange range, int depth);
  /// Returns null unless `dim` has exactly one symbol and this table defines it. Ignores `dim.factor`.
  const SymbolInfo* find_single_symbol(const SymbolicDim& dim) const;
  /// Returns the greatest depth among the symbols of `dim`, or 0 for a constant. An undefined symbol counts as opaque.
  int get_depth(const SymbolicDim& dim) const;
  Polynomial to_polynomial(const SymbolicDim& dim) const;

  bool is_concrete_;
  std::unordered_map<Hash64, SymbolInfo> symbols_;
  std::unordered_map<Hash64, SymbolicDim> solutions_;  ///< The value of each symbol that `equate` has eliminated.
};

}  // namespace ptescope::ops
