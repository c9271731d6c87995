#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/program/dtype.h"

/// Scalar expression IR. Each operator is lowered to an expression that computes one output element from its index.
namespace ptescope::runtime {

/// The types that shaders compute in, in promotion order. Narrower dtypes are widened when they are read. A Texel is
/// the four 32-bit words that a Fetch returns.
enum class ComputeType : std::uint8_t { Bool, Int, Long, Float, Double, Texel };

enum class Op : std::uint8_t {
  Constant,  ///< The value is `immediate` or `float_value`.
  Variable,  ///< An axis or a loop counter in [0, `max_value`]. `immediate` is its id.
  Sum,       ///< `immediate` plus the sum of `args[i] * factors[i]`. Int only.
  Div,       ///< A non-negative index divided by `immediate`.
  Mod,       ///< A non-negative index modulo `immediate`.
  Cast,
  Apply,  ///< `name` is an operator symbol, a GLSL built-in function, or a function of prelude.glsl.
  Read,   ///< The `dtype` element of `node` at offset `args[0]`. `immediate` is the id of `node`.
  /// Texel `args[0]` of the kernel operand with index `immediate`. `factors[0]` is the size in bytes of one texel in
  /// memory; the result has four words whatever that size is.
  Fetch,
  Reduce,  ///< Reduces `args[1]` with `name` over the variable `args[0]`, with the initial value `args[2]`.
  /// Evaluates to `args[0]` if that is in [`args[1]`, `args[2]`); otherwise evaluates to 0 and makes the call fail.
  /// `immediate` is the check's id, and `name` is the format string of the error message.
  Check,
};

struct TensorNode;
struct Term;

/// A handle to an immutable, shared `Term`. Index arithmetic is simplified on construction, so composed views have no
/// run-time cost.
class Expr {
 public:
  Expr();
  Expr(bool value);
  template <std::integral T>
  Expr(T value) : Expr(make_integer(value)) {}
  Expr(double value);
  explicit Expr(Term term);
  // Defined out of line: operator lowerings create thousands of temporary `Expr` objects, and inlining these special
  // members would dominate the C++ build time.
  Expr(const Expr&);
  Expr(Expr&&) noexcept;
  Expr& operator=(const Expr&);
  Expr& operator=(Expr&&) noexcept;
  ~Expr();

  const Term* operator->() const { return term_.get(); }
  const Term& operator*() const { return *term_; }
  /// Returns the value of an integer or boolean constant, or nullopt for any other expression.
  std::optional<std::int64_t> get_constant_value() const;

 private:
  static Expr make_integer(std::int64_t value);

  std::shared_ptr<const Term> term_;
};

/// A tensor index: one expression per dimension.
using Index = std::vector<Expr>;

/// One operation of an expression. `Op` documents which fields each operation uses.
struct Term {
  Op op = Op::Constant;
  ComputeType type = ComputeType::Int;
  std::vector<Expr> args = {};
  std::int64_t immediate = 0;
  std::string_view name = {};
  double float_value = 0;
  std::vector<std::int64_t> factors = {};
  std::shared_ptr<const TensorNode> node = nullptr;
  DType dtype = DType::Float32;
  /// Inclusive bounds on the value of an Int.
  std::int64_t min_value = INT32_MIN;
  std::int64_t max_value = INT32_MAX;
  /// The largest id of any free variable of the term, or 0. A loop counter has a larger id than every variable that its
  /// loop depends on, so this identifies the innermost loop that must contain the term.
  std::int64_t loop_level = 0;
  std::uint64_t hash = 0;  ///< A structural hash. Expressions are compared by this hash alone.
};

/// Returns a unique, increasing id for a variable, check or node. Thread-safe.
std::int64_t allocate_id();

ComputeType get_compute_type(DType dtype);
/// Returns the dtype that represents every value of `type` exactly.
DType get_exact_dtype(ComputeType type);
inline bool is_complex(DType dtype) { return dtype >= DType::Complex32 && dtype <= DType::Complex128; }
/// The dtype of the real and imaginary parts of a complex dtype. Any other dtype is returned unchanged.
DType get_component_dtype(DType dtype);
inline bool is_float_type(ComputeType type) { return type == ComputeType::Float || type == ComputeType::Double; }

/// Returns a variable in [0, `extent`), or the constant 0 if `extent` is 1.
Expr make_variable(std::int64_t extent, std::int64_t id = allocate_id());
inline std::int64_t get_extent(const Expr& variable) { return variable->max_value + 1; }
/// Returns `constant` plus the sum of `terms[i] * factors[i]`. All `terms` must be Int.
Expr make_weighted_sum(std::span<const Expr> terms, std::span<const std::int64_t> factors, std::int64_t constant = 0);

Expr cast(const Expr& value, ComputeType type);
/// Casts, then wraps or rounds as a store to `dtype` would.
Expr convert(const Expr& value, DType dtype);
/// Calls the operator or function `name`, with the result type `type`. `args` are not converted.
Expr make_call(std::string_view name, ComputeType type, std::vector<Expr> args);
/// Calls `name` with `args` promoted to their common type, which is also the result type.
Expr apply_op(std::string_view name, std::vector<Expr> args);
/// Calls a function that has only a Float overload. A Double argument yields a Double result with Float precision.
Expr apply_float_function(std::string_view name, std::vector<Expr> args);

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator*(const Expr& a, const Expr& b);
/// For integers, / and % are index arithmetic: they require `a` >= 0 and `b` > 0.
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
Expr operator&(const Expr& a, const Expr& b);
Expr operator|(const Expr& a, const Expr& b);
Expr operator^(const Expr& a, const Expr& b);
Expr operator<<(const Expr& a, const Expr& b);
Expr operator>>(const Expr& a, const Expr& b);
Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator>(const Expr& a, const Expr& b);
Expr operator>=(const Expr& a, const Expr& b);
Expr operator&&(const Expr& a, const Expr& b);
Expr operator||(const Expr& a, const Expr& b);
Expr operator!(const Expr& a);
Expr equal(const Expr& a, const Expr& b);
Expr is_nan(const Expr& a);
/// Both `a` and `b` are always evaluated, so reads in both must be in bounds.
Expr select(const Expr& condition, const Expr& a, const Expr& b);
/// `minimum`, `maximum` and `clamp` propagate NaN.
Expr minimum(const Expr& a, const Expr& b);
Expr maximum(const Expr& a, const Expr& b);
Expr clamp(const Expr& value, const Expr& low, const Expr& high);

/// Returns `value` as an Int. Execution fails if it is outside [`low`, `end`), with the format string `message`, in
/// which {0} is `value`, {1} is `low` and {2} is `end`.
Expr check_range(const Expr& value, std::int64_t low, std::int64_t end,
                 std::string_view message = "index {0} is out of range for a dimension of size {2}");

enum class ReduceOp { Sum, Product, Max, Min };
/// Returns the identity element of `reduce_op`, which is the result of an empty reduction.
Expr get_reduce_identity(ReduceOp reduce_op, ComputeType type);
/// Reduces `body(i)` over i in [0, `extent`).
Expr reduce(ReduceOp reduce_op, std::int64_t extent, const std::function<Expr(const Expr&)>& body);
inline Expr sum_over(std::int64_t extent, const std::function<Expr(const Expr&)>& body) {
  return reduce(ReduceOp::Sum, extent, body);
}

/// Returns the operation of `term` applied to `args`, simplified again.
Expr rebuild_term(const Term& term, std::vector<Expr> args);

/// Rewrites expressions from the root down, visiting each distinct one once.
class Rewriter {
 public:
  /// Returns a replacement, or nullopt to keep the operation and rewrite its arguments.
  using Rule = std::function<std::optional<Expr>(const Expr&, Rewriter&)>;

  explicit Rewriter(Rule rule = nullptr) : rule_(std::move(rule)) {}
  /// Makes every later rewrite replace `from` with `to`.
  void replace(const Expr& from, const Expr& to) { cache_.insert_or_assign(from->hash, to); }
  Expr operator()(const Expr& expr);
  std::vector<Expr> operator()(std::span<const Expr> exprs);

 private:
  Rule rule_;
  std::unordered_map<std::uint64_t, Expr> cache_;
};

/// Returns each distinct subexpression of `roots` in post-order (arguments first).
std::vector<Expr> collect_subexpressions(std::span<const Expr> roots);

}  // namespace ptescope::runtime
