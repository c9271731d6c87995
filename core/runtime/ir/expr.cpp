#include "core/runtime/ir/expr.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <limits>
#include <unordered_set>
#include <utility>

#include "core/support/hash.h"
#include "core/support/id_vector.h"

namespace ptescope::runtime {
namespace {

Expr make_constant(ComputeType type, std::int64_t value) {
  if (type == ComputeType::Int) value = static_cast<std::int32_t>(value);
  return Expr(Term{.type = type, .immediate = value, .min_value = value, .max_value = value});
}

bool equals_constant(const Expr& expr, int value) {
  return expr->op == Op::Constant &&
         (is_float_type(expr->type) ? expr->float_value == value : expr->immediate == value);
}

std::vector<Expr> promote_arguments(std::vector<Expr> args) {
  ComputeType type = ComputeType::Bool;
  for (const Expr& arg : args) type = std::max(type, arg->type);
  for (Expr& arg : args) arg = cast(arg, type);
  return args;
}

/// Returns true if `a` and `b` promote to Int.
bool are_ints(const Expr& a, const Expr& b) { return std::max(a->type, b->type) == ComputeType::Int; }

/// Returns `a + b * factor` as an Int.
Expr add_scaled_ints(const Expr& a, const Expr& b, std::int64_t factor) {
  return make_weighted_sum(std::array{cast(a, ComputeType::Int), cast(b, ComputeType::Int)},
                           std::array<std::int64_t, 2>{1, factor});
}

/// Returns the largest variable id below `counter_id` that `body` depends on, or 0.
std::int64_t find_outer_loop_level(const Expr& body, std::int64_t counter_id,
                                   std::unordered_set<std::uint64_t>& visited) {
  if (body->loop_level < counter_id) return body->loop_level;
  std::int64_t level = 0;
  if (!visited.insert(body->hash).second) return level;
  for (const Expr& arg : body->args) level = std::max(level, find_outer_loop_level(arg, counter_id, visited));
  return level;
}

void append_subexpressions(const Expr& expr, std::unordered_set<std::uint64_t>& visited, std::vector<Expr>& result) {
  if (!visited.insert(expr->hash).second) return;
  for (const Expr& arg : expr->args) append_subexpressions(arg, visited, result);
  result.push_back(expr);
}

/// Simplifies a select, a logical operator or a binary Int operation, from constant or equal arguments and from value
/// bounds. Returns nullopt if it cannot.
std::optional<Expr> simplify_call(std::string_view name, const std::vector<Expr>& args) {
  const Expr& a = args.front();
  const Expr& b = args.back();
  if (name == "?") {
    if (a.get_constant_value()) return *a.get_constant_value() ? args[1] : b;
    if (args[1]->hash == b->hash) return b;
  } else if (name == "!") {
    if (a.get_constant_value()) return !*a.get_constant_value();
  } else if (name == "&&" || name == "||") {
    if (a.get_constant_value()) return *a.get_constant_value() == (name == "&&") ? b : a;
    if (b.get_constant_value()) return *b.get_constant_value() == (name == "&&") ? a : b;
  } else if (a->type == ComputeType::Int && args.size() == 2) {
    if (name == "<" && (a->max_value < b->min_value || a->min_value >= b->max_value))
      return a->max_value < b->min_value;
    if (name == "==" && (a->max_value < b->min_value || a->min_value > b->max_value)) return false;
    if (name == "==" && a->hash == b->hash) return true;
    if (name == "min" && (a->max_value <= b->min_value || b->max_value <= a->min_value))
      return a->max_value <= b->min_value ? a : b;
    if (name == "max" && (a->max_value <= b->min_value || b->max_value <= a->min_value))
      return a->max_value <= b->min_value ? b : a;
    if ((name == ">>" || name == "<<") && b.get_constant_value() == 0) return a;
  }
  return std::nullopt;
}

/// Returns the GLSL operator or function that combines two elements.
std::string_view get_reduce_op_name(ReduceOp reduce_op, bool is_float) {
  switch (reduce_op) {
    case ReduceOp::Sum:
      return "+";
    case ReduceOp::Product:
      return "*";
    case ReduceOp::Max:
      return is_float ? "maximum" : "max";
    case ReduceOp::Min:
      return is_float ? "minimum" : "min";
  }
  std::unreachable();
}

}  // namespace

Expr::Expr() : Expr(0) {}
Expr::Expr(bool value) : Expr(make_constant(ComputeType::Bool, value)) {}
Expr::Expr(double value) : Expr(Term{.type = ComputeType::Float, .float_value = value}) {}
Expr::Expr(const Expr&) = default;
Expr::Expr(Expr&&) noexcept = default;
Expr& Expr::operator=(const Expr&) = default;
Expr& Expr::operator=(Expr&&) noexcept = default;
Expr::~Expr() = default;

Expr::Expr(Term term) {
  std::uint64_t hash =
      mix_hash(to_index(term.op) << 16 | to_index(term.type) << 8 | to_index(term.dtype), term.immediate);
  hash = mix_hash(mix_hash(hash, std::bit_cast<std::uint64_t>(term.float_value)), term.max_value);
  if (!term.name.empty()) hash = mix_hash(hash, std::hash<std::string_view>{}(term.name));
  for (const std::int64_t factor : term.factors) hash = mix_hash(hash, factor);
  term.loop_level = term.op == Op::Variable ? term.immediate : 0;
  for (const Expr& arg : term.args) {
    hash = mix_hash(hash, arg->hash);
    term.loop_level = std::max(term.loop_level, arg->loop_level);
  }
  if (term.op == Op::Reduce) {
    std::unordered_set<std::uint64_t> visited;
    term.loop_level = find_outer_loop_level(term.args[1], term.args[0]->immediate, visited);
  }
  term.hash = hash;
  term_ = std::make_shared<const Term>(std::move(term));
}

Expr Expr::make_integer(std::int64_t value) {
  return make_constant(value == static_cast<std::int32_t>(value) ? ComputeType::Int : ComputeType::Long, value);
}

std::optional<std::int64_t> Expr::get_constant_value() const {
  if (term_->op != Op::Constant || is_float_type(term_->type)) return std::nullopt;
  return term_->immediate;
}

std::int64_t allocate_id() {
  static std::atomic<std::int64_t> last_id = 1 << 20;  // Smaller ids are reserved for the renumbering in `make_kernel`.
  return ++last_id;
}

ComputeType get_compute_type(DType dtype) {
  if (dtype == DType::Bool) return ComputeType::Bool;
  if (is_floating_point(dtype)) return dtype == DType::Float64 ? ComputeType::Double : ComputeType::Float;
  return get_element_bytes(dtype) == 8 || dtype == DType::UInt32 ? ComputeType::Long : ComputeType::Int;
}

DType get_exact_dtype(ComputeType type) {
  return std::array{DType::Bool, DType::Int32, DType::Int64, DType::Float32, DType::Float64}.at(to_index(type));
}

DType get_component_dtype(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return std::array{DType::Float16, DType::Float32, DType::Float64}[to_index(dtype) - to_index(DType::Complex32)];
}

Expr make_variable(std::int64_t extent, std::int64_t id) {
  if (extent == 1) return 0;
  return Expr(Term{.op = Op::Variable, .immediate = id, .min_value = 0, .max_value = extent - 1});
}

Expr cast(const Expr& value, ComputeType type) {
  if (value->type == type) return value;
  if (value->op == Op::Constant) {
    const bool is_float = is_float_type(value->type);
    if (is_float_type(type))
      return Expr(
          Term{.type = type, .float_value = is_float ? value->float_value : static_cast<double>(value->immediate)});
    if (type == ComputeType::Bool) return !equals_constant(value, 0);
    if (!is_float) return make_constant(type, value->immediate);
    if (std::abs(value->float_value) < 0x1p63)
      return make_constant(type, static_cast<std::int64_t>(value->float_value));
  }
  if (value->op == Op::Cast && value->type == ComputeType::Long && value->args[0]->type == ComputeType::Int) {
    return cast(value->args[0], type);
  }
  if (type == ComputeType::Bool) return !equal(value, 0);
  Term term{.op = Op::Cast, .type = type, .args = {value}};
  if (value->type == ComputeType::Bool) term.min_value = 0, term.max_value = 1;
  return Expr(std::move(term));
}

Expr convert(const Expr& value, DType dtype) {
  if (value->op == Op::Read && value->dtype == dtype) return value;
  Expr widened = cast(value, get_compute_type(dtype));
  switch (dtype) {
    case DType::UInt8:
      return widened & 0xff;
    case DType::UInt16:
      return widened & 0xffff;
    case DType::UInt32:
      return widened & 0xffffffff;
    case DType::Int8:
      return widened << 24 >> 24;
    case DType::Int16:
      return widened << 16 >> 16;
    case DType::Float16:
      return apply_op("round_half", {widened});
    case DType::BFloat16:
      return apply_op("round_bfloat", {widened});
    default:
      return widened;
  }
}

Expr make_call(std::string_view name, ComputeType type, std::vector<Expr> args) {
  if (auto simplified = simplify_call(name, args)) return *simplified;
  Term term{.op = Op::Apply, .type = type, .args = std::move(args), .name = name};
  if (type == ComputeType::Int && term.args.size() > 1) {
    const Term& a = *term.args[term.args.size() - 2];
    const Term& b = *term.args.back();
    if (name == "min")
      term.min_value = std::min(a.min_value, b.min_value), term.max_value = std::min(a.max_value, b.max_value);
    if (name == "max")
      term.min_value = std::max(a.min_value, b.min_value), term.max_value = std::max(a.max_value, b.max_value);
    if (name == "?")
      term.min_value = std::min(a.min_value, b.min_value), term.max_value = std::max(a.max_value, b.max_value);
    if (name == "&" && b.min_value >= 0) term.min_value = 0, term.max_value = b.max_value;
  }
  return Expr(std::move(term));
}

Expr apply_op(std::string_view name, std::vector<Expr> args) {
  args = promote_arguments(std::move(args));
  if (args[0]->type == ComputeType::Bool) {
    for (Expr& arg : args) arg = cast(arg, ComputeType::Int);
  }
  const ComputeType type = args[0]->type;
  return make_call(name, type, std::move(args));
}

Expr apply_float_function(std::string_view name, std::vector<Expr> args) {
  ComputeType type = ComputeType::Float;
  for (Expr& arg : args) {
    type = std::max(type, arg->type);
    arg = cast(arg, ComputeType::Float);
  }
  return cast(make_call(name, ComputeType::Float, std::move(args)), type);
}

Expr operator+(const Expr& a, const Expr& b) {
  if (are_ints(a, b)) return add_scaled_ints(a, b, 1);
  return b.get_constant_value() == 0 && b->type <= a->type ? a : apply_op("+", {a, b});
}

Expr operator-(const Expr& a, const Expr& b) {
  if (are_ints(a, b)) return add_scaled_ints(a, b, -1);
  return b.get_constant_value() == 0 && b->type <= a->type ? a : apply_op("-", {a, b});
}

Expr operator-(const Expr& a) { return is_float_type(a->type) ? apply_op("-", {a}) : 0 - a; }

Expr operator*(const Expr& a, const Expr& b) {
  if (equals_constant(a, 1) || equals_constant(b, 1))
    return cast(equals_constant(b, 1) ? a : b, std::max(a->type, b->type));
  if (are_ints(a, b) && (a.get_constant_value() || b.get_constant_value())) {
    return b.get_constant_value() ? add_scaled_ints(0, a, *b.get_constant_value())
                                  : add_scaled_ints(0, b, *a.get_constant_value());
  }
  return apply_op("*", {a, b});
}

Expr operator&(const Expr& a, const Expr& b) { return apply_op("&", {a, b}); }
Expr operator|(const Expr& a, const Expr& b) { return apply_op("|", {a, b}); }
Expr operator^(const Expr& a, const Expr& b) { return apply_op("^", {a, b}); }
Expr operator<<(const Expr& a, const Expr& b) { return apply_op("<<", {a, b}); }
Expr operator>>(const Expr& a, const Expr& b) { return apply_op(">>", {a, b}); }

Expr operator<(const Expr& a, const Expr& b) {
  return make_call("<", ComputeType::Bool, promote_arguments({a, cast(b, std::max(b->type, ComputeType::Int))}));
}
Expr operator<=(const Expr& a, const Expr& b) {
  return is_float_type(std::max(a->type, b->type)) ? make_call("<=", ComputeType::Bool, promote_arguments({a, b}))
                                                   : !(b < a);
}
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
Expr equal(const Expr& a, const Expr& b) { return make_call("==", ComputeType::Bool, promote_arguments({a, b})); }
Expr is_nan(const Expr& a) { return is_float_type(a->type) ? make_call("isnan", ComputeType::Bool, {a}) : Expr(false); }

Expr operator&&(const Expr& a, const Expr& b) {
  return make_call("&&", ComputeType::Bool, {cast(a, ComputeType::Bool), cast(b, ComputeType::Bool)});
}
Expr operator||(const Expr& a, const Expr& b) {
  return make_call("||", ComputeType::Bool, {cast(a, ComputeType::Bool), cast(b, ComputeType::Bool)});
}
Expr operator!(const Expr& a) { return make_call("!", ComputeType::Bool, {cast(a, ComputeType::Bool)}); }

Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  const ComputeType type = std::max(a->type, b->type);
  return make_call("?", type, {cast(condition, ComputeType::Bool), cast(a, type), cast(b, type)});
}

Expr minimum(const Expr& a, const Expr& b) {
  return apply_op(is_float_type(std::max(a->type, b->type)) ? "minimum" : "min", {a, b});
}
Expr maximum(const Expr& a, const Expr& b) {
  return apply_op(is_float_type(std::max(a->type, b->type)) ? "maximum" : "max", {a, b});
}
Expr clamp(const Expr& value, const Expr& low, const Expr& high) { return minimum(maximum(value, low), high); }

Expr check_range(const Expr& value, std::int64_t low, std::int64_t end, std::string_view message) {
  const Expr widened = cast(value, value->type == ComputeType::Long ? ComputeType::Long : ComputeType::Int);
  return Expr(Term{.op = Op::Check,
                   .args = {widened, low, end},
                   .immediate = allocate_id(),
                   .name = message,
                   .min_value = std::min<std::int64_t>(low, 0),
                   .max_value = std::max<std::int64_t>(end - 1, 0)});
}

Expr get_reduce_identity(ReduceOp reduce_op, ComputeType type) {
  if (reduce_op == ReduceOp::Sum || reduce_op == ReduceOp::Product) return cast(reduce_op == ReduceOp::Product, type);
  if (is_float_type(type))
    return cast(std::numeric_limits<double>::infinity() * (reduce_op == ReduceOp::Min ? 1 : -1), type);
  const std::int64_t max_value = type == ComputeType::Long ? INT64_MAX : INT32_MAX;
  return make_constant(type, reduce_op == ReduceOp::Min ? max_value : -max_value - 1);
}

Expr reduce(ReduceOp reduce_op, std::int64_t extent, const std::function<Expr(const Expr&)>& body) {
  const Expr counter = make_variable(std::max<std::int64_t>(extent, 1));
  Expr element = body(counter);
  const ComputeType type = std::max(element->type, ComputeType::Int);
  if (extent <= 0) return get_reduce_identity(reduce_op, type);
  if (extent == 1) return cast(element, type);
  return Expr(Term{.op = Op::Reduce,
                   .type = type,
                   .args = {counter, cast(element, type), get_reduce_identity(reduce_op, type)},
                   .name = get_reduce_op_name(reduce_op, is_float_type(type))});
}

Expr rebuild_term(const Term& term, std::vector<Expr> args) {
  switch (term.op) {
    case Op::Sum:
      return make_weighted_sum(args, term.factors, term.immediate);
    case Op::Div:
      return args[0] / term.immediate;
    case Op::Mod:
      return args[0] % term.immediate;
    case Op::Cast:
      return cast(args[0], term.type);
    case Op::Apply:
      return make_call(term.name, term.type, std::move(args));
    default:
      Term copy = term;
      copy.args = std::move(args);
      return Expr(std::move(copy));
  }
}

Expr Rewriter::operator()(const Expr& expr) {
  if (expr->op == Op::Constant) return expr;
  if (const auto it = cache_.find(expr->hash); it != cache_.end()) return it->second;
  std::optional<Expr> result = rule_ ? rule_(expr, *this) : std::nullopt;
  if (!result) {
    std::vector<Expr> args = (*this)(expr->args);
    const auto is_same = [](const Expr& a, const Expr& b) { return a->hash == b->hash; };
    result = std::ranges::equal(args, expr->args, is_same) ? expr : rebuild_term(*expr, std::move(args));
  }
  replace(expr, *result);
  return *result;
}

std::vector<Expr> Rewriter::operator()(std::span<const Expr> exprs) {
  std::vector<Expr> results;
  results.reserve(exprs.size());
  for (const Expr& expr : exprs) results.push_back((*this)(expr));
  return results;
}

std::vector<Expr> collect_subexpressions(std::span<const Expr> roots) {
  std::unordered_set<std::uint64_t> visited;
  std::vector<Expr> result;
  for (const Expr& root : roots) append_subexpressions(root, visited, result);
  return result;
}

}  // namespace ptescope::runtime
