#include "core/ops/axis_signature.h"

#include <cctype>
#include <map>
#include <ranges>

#include "core/support/error.h"

namespace ptescope::ops {
namespace {

/// Binds the letters of a signature to sizes, one term at a time.
class AxisMatcher {
 public:
  explicit AxisMatcher(ShapeContext& context) : context_(context) {}

  void apply_term(std::string_view parameter, std::string_view axis_labels) {
    const ValueId value = context_.get_argument(parameter);
    const Tensor* declared_tensor = context_.method.get_tensor(value);
    const char prefix = axis_labels.starts_with('*') || axis_labels.starts_with('.') ? axis_labels[0] : '\0';
    if (prefix) axis_labels.remove_prefix(1);
    if (!declared_tensor || declared_tensor->sizes.size() < axis_labels.size() ||
        (!prefix && declared_tensor->sizes.size() > axis_labels.size()))
      return;
    const auto result = std::ranges::find(context_.results, value);
    if (result != context_.results.end())
      return set_result(result - context_.results.begin(), axis_labels, prefix == '*');

    const auto sizes = get_fixed_sizes(context_.get_shape(value));
    if (!sizes || sizes->size() != declared_tensor->sizes.size()) return;
    const std::size_t leading_count = sizes->size() - axis_labels.size();
    if (prefix == '*') match_leading_sizes(parameter, Shape(sizes->begin(), sizes->begin() + leading_count));
    for (std::size_t axis = leading_count; axis < sizes->size(); ++axis) {
      const char label = axis_labels[axis - leading_count];
      if (std::isalpha(label)) sizes_by_letter_.emplace(label, (*sizes)[axis]);
      const std::int64_t expected_size = find_size(label, declared_tensor->sizes[axis]).value_or((*sizes)[axis]);
      if ((*sizes)[axis] != expected_size)
        throw_error("axis {} of {} must have size {}, got {}", axis, parameter, expected_size, (*sizes)[axis]);
    }
  }

 private:
  void match_leading_sizes(std::string_view parameter, const Shape& sizes) {
    if (!leading_sizes_) leading_sizes_ = sizes;
    if (sizes.size() == leading_sizes_->size() && sizes != *leading_sizes_)
      throw_error("the leading sizes of {} must be [{}], got [{}]", parameter, fmt::join(*leading_sizes_, ", "),
                  fmt::join(sizes, ", "));
  }

  /// Returns the size that `label` requires, or nullopt for `_` and for a letter that has no size yet.
  std::optional<std::int64_t> find_size(char label, std::int64_t declared_size) const {
    if (label == '=') return declared_size;
    if (std::isdigit(label)) return label - '0';
    const auto it = sizes_by_letter_.find(label);
    return it == sizes_by_letter_.end() ? std::nullopt : std::optional(it->second);
  }

  /// Sets the shape of a result from its labels. An axis whose label has no size gets an opaque size.
  void set_result(std::size_t result_index, std::string_view axis_labels, bool has_leading_axes) {
    const Shape& declared_sizes = context_.get_declared_result(result_index).sizes;
    if (has_leading_axes && (!leading_sizes_ || leading_sizes_->size() + axis_labels.size() != declared_sizes.size()))
      return;
    SymbolicDims shape;
    for (const std::int64_t size : has_leading_axes ? *leading_sizes_ : Shape()) shape.push_back({size});
    for (const char label : axis_labels) {
      const auto size = find_size(label, declared_sizes[shape.size()]);
      shape.push_back(size ? SymbolicDim{*size} : context_.define_opaque_size(result_index, shape.size()));
    }
    context_.set_result(std::move(shape), result_index);
  }

  ShapeContext& context_;
  std::map<char, std::int64_t> sizes_by_letter_;
  std::optional<Shape> leading_sizes_;  ///< The sizes that `*` stands for.
};

}  // namespace

void apply_axis_signature(ShapeContext& context, std::string_view signature) {
  if (!context.symbols.is_concrete()) return;
  AxisMatcher matcher(context);
  for (const auto part : std::views::split(signature, ' ')) {
    const std::string_view term(part);
    matcher.apply_term(term.substr(0, term.find(':')), term.substr(term.find(':') + 1));
  }
}

}  // namespace ptescope::ops
