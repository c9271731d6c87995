#include "core/backends/coreml/call_forms.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/backends/coreml/shape_bounds.h"
#include "core/backends/flatbuffer_payload.h"
#include "core/ops/axes.h"

namespace ptescope::backends::coreml {
namespace {

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::contains(names, name);
}

/// Edits the arguments of one call. Its literal values are not shared with any other call.
class CallNormalizer {
 public:
  CallNormalizer(Method& method, const OperatorSpec& spec, KernelCall& call)
      : method_(method), spec_(spec), call_(call) {}

  /// Returns false if `spec_` does not describe the call. The result of each private member function that edits the
  /// call has the same meaning.
  bool normalize() {
    const std::string_view type = spec_.name.substr(std::string_view("mil::").size());
    const Tensor* first_operand = method_.get_tensor(call_.args.front());
    if (!has_supported_options()) return false;
    if (type == "avg_pool") return negate_flag("count_include_pad");
    if (type == "max_pool") return first_operand && first_operand->sizes.size() == 4;
    if (type == "topk") return negate_flag("largest");
    if (type == "conv_transpose") return supply_output_padding();
    if (type == "scatter_nd") return get_string("mode") == "update";
    if (type == "real_div") return supply_rounding_mode();
    if (type == "pad") return reverse_padding_pairs();
    if (type == "split") return supply_split_sizes();
    if (type == "squeeze") return supply_axes("dim", /*selects_unit_axes=*/true);
    if (type == "reverse") return supply_axes("dims", /*selects_unit_axes=*/false);
    if (type.starts_with("upsample_")) return merge_scale_factors();
    return true;
  }

 private:
  ValueId get_argument(std::string_view parameter) const {
    const auto index = spec_.find_parameter_index(parameter);
    return index ? call_.args[*index] : kNoValue;
  }
  bool is_absent(std::string_view parameter) const { return method_.get_if<Null>(get_argument(parameter)) != nullptr; }
  void set_argument(std::string_view parameter, ValueId value) {
    call_.args[*spec_.find_parameter_index(parameter)] = value;
  }
  std::string_view get_string(std::string_view parameter) const {
    const auto* text = method_.get_if<std::string>(get_argument(parameter));
    return text ? std::string_view(*text) : "";
  }
  /// Returns 0 unless the argument is a Bool, an Int or a Double.
  double get_number(std::string_view parameter) const {
    if (const auto* flag = method_.get_if<bool>(get_argument(parameter))) return *flag;
    if (const auto* integer = method_.get_if<std::int64_t>(get_argument(parameter))) return *integer;
    const auto* number = method_.get_if<double>(get_argument(parameter));
    return number ? *number : 0;
  }

  /// Whether ptescope's runtime lowerings implement the call's options: `batch_dims`, `exclusive`, `reverse` and
  /// `interleave` must be absent, 0 or false, and `pad_type` and `mode` must be absent or have a listed value.
  bool has_supported_options() const {
    for (const std::string_view parameter : {"batch_dims", "exclusive", "reverse", "interleave"}) {
      if (get_number(parameter) != 0) return false;
    }
    return is_one_of(get_string("pad_type"), {"", "valid", "custom", "same", "same_lower"}) &&
           is_one_of(get_string("mode"), {"", "EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION", "constant",
                                          "reflect", "replicate", "update", "add"});
  }

  /// MIL's `exclude_padding_from_average` and `ascending` are the opposites of the ATen parameters that they map to.
  bool negate_flag(std::string_view parameter) {
    set_argument(parameter, method_.values.add(get_number(parameter) == 0));
    return true;
  }

  /// MIL lists a (before, after) pair for each of the last axes in order. ATen starts from the last axis.
  bool reverse_padding_pairs() {
    if (!method_.get_if<IntList>(get_argument("padding"))) return false;
    std::vector<ValueId>& items = std::get<IntList>(method_.values[get_argument("padding")]).items;
    std::ranges::reverse(items);
    for (std::size_t index = 1; index < items.size(); index += 2) std::swap(items[index - 1], items[index]);
    return items.size() % 2 == 0;
  }

  /// Sets `output_padding` to 0. Core ML has no output padding, and the exporter emulates it with other operations.
  /// Returns false if `pad_type` is "same" or "same_lower".
  bool supply_output_padding() {
    set_argument("output_padding", add_int_list(method_, {0}));
    return !get_string("pad_type").starts_with("same");
  }

  /// Sets `rounding_mode` to "trunc" if the result has an integer dtype. The exporter divides dimension sizes with
  /// `real_div`, and ptescope's runtime can constant-fold the quotient if the division is an integer division.
  bool supply_rounding_mode() {
    if (is_integer(method_.get_tensor(call_.args.back())->dtype))
      set_argument("rounding_mode", method_.values.add(std::string("trunc")));
    return true;
  }

  /// If MIL gives only `num_splits`, takes `split_sizes` from the declared results, which must be static along `dim`.
  bool supply_split_sizes() {
    if (!is_absent("split_sizes")) return true;
    const auto* dim = method_.get_if<std::int64_t>(get_argument("dim"));
    Shape lengths;
    for (const ValueId result : method_.get_list_items(call_.args.back())) {
      const Shape& sizes = method_.get_tensor(result)->sizes;
      const auto axis = dim ? ops::wrap_axis(*dim, sizes.size()) : std::nullopt;
      if (!axis || sizes[*axis] == kPendingBound) return false;
      lengths.push_back(sizes[*axis]);
    }
    set_argument("split_sizes", add_int_list(method_, lengths));
    return true;
  }

  /// If `parameter` is absent, sets it to all axes of `self`, or to the axes of size 1 if `selects_unit_axes`.
  bool supply_axes(std::string_view parameter, bool selects_unit_axes) {
    const Tensor* self = method_.get_tensor(get_argument("self"));
    if (!self) return false;
    if (!is_absent(parameter)) return true;
    Shape axes;
    for (std::size_t axis = 0; axis < self->sizes.size(); ++axis) {
      if (!selects_unit_axes || self->sizes[axis] == 1) axes.push_back(axis);
    }
    set_argument(parameter, add_int_list(method_, axes));
    return true;
  }

  /// Sets `scale_factors` from the factors for height and width. Core ML and PyTorch sample at the same positions only
  /// if both factors are positive integers, and `half_pixel_centers` is absent or the opposite of `align_corners`.
  /// Returns false otherwise.
  bool merge_scale_factors() {
    const std::vector factors{get_number("scale_factor_height"), get_number("scale_factor_width")};
    set_argument("scale_factors", method_.values.add(factors));
    const bool* half_pixel_centers = method_.get_if<bool>(get_argument("half_pixel_centers"));
    return std::ranges::all_of(factors, [](double factor) { return factor >= 1 && factor == std::floor(factor); }) &&
           (!half_pixel_centers || *half_pixel_centers == (get_number("align_corners") == 0));
  }

  Method& method_;
  const OperatorSpec& spec_;
  KernelCall& call_;
};

}  // namespace

ParameterForm get_parameter_form(std::string_view parameter) {
  if (is_one_of(parameter,
                {"self", "input", "weight", "bias", "mat2", "tensors", "indices", "index", "src", "condition", "query",
                 "key", "value", "attn_mask", "running_mean", "running_var", "scale", "zero_point"}))
    return ParameterForm::Tensor;
  if (is_one_of(parameter, {"other", "exponent", "fill_value"})) return ParameterForm::TensorOrScalar;
  return is_one_of(parameter, {"size", "repeats", "start", "end", "step"}) ? ParameterForm::TensorOrLiteral
                                                                           : ParameterForm::Literal;
}

std::optional<std::size_t> find_mil_parameter(const OperatorSpec& spec, std::string_view mil_parameter) {
  // An operator has at most one of the names that a MIL parameter maps to.
  static const std::multimap<std::string_view, std::string_view> aten_names{
      {"a", "self"},
      {"alpha", "min"},
      {"alpha", "negative_slope"},
      {"alpha", "weight"},
      {"ascending", "largest"},
      {"axes", "dim"},
      {"axes", "dims"},
      {"axis", "dim"},
      {"b", "other"},
      {"begin", "start"},
      {"beta", "bias"},
      {"beta", "max"},
      {"cond", "condition"},
      {"constant_val", "fill_value"},
      {"data", "self"},
      {"dilations", "dilation"},
      {"epsilon", "eps"},
      {"exclude_padding_from_average", "count_include_pad"},
      {"gamma", "weight"},
      {"indices", "index"},
      {"input", "self"},
      {"keep_dims", "keepdim"},
      {"kernel_sizes", "kernel_size"},
      {"mean", "running_mean"},
      {"pad", "padding"},
      {"perm", "dims"},
      {"ref_tensor", "self"},
      {"reps", "repeats"},
      {"shape", "size"},
      {"strides", "stride"},
      {"update", "src"},
      {"updates", "src"},
      {"value", "fill_value"},
      {"values", "tensors"},
      {"variance", "running_var"},
      {"x", "input"},
      {"x", "self"},
      {"y", "exponent"},
      {"y", "mat2"},
      {"y", "other"},
  };
  std::optional<std::size_t> index = spec.find_parameter_index(mil_parameter);
  for (auto [it, end] = aten_names.equal_range(mil_parameter); it != end && !index; ++it)
    index = spec.find_parameter_index(it->second);
  return index && spec.parameters[*index].access != AccessKind::Write ? index : std::nullopt;
}

bool is_redundant_parameter(std::string_view mil_parameter) {
  return is_one_of(mil_parameter, {"dtype", "num_splits", "output_dtype", "output_indices_dtype", "return_indices",
                                   "sort", "validate_indices"});
}

bool normalize_call(Method& method, const OperatorSpec& spec, KernelCall& call) {
  return CallNormalizer(method, spec, call).normalize();
}

}  // namespace ptescope::backends::coreml
