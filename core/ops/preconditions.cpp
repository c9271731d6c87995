#include "core/ops/preconditions.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <functional>
#include <mutex>
#include <variant>

#include <fmt/ranges.h>

#include "core/support/error.h"

namespace ptescope::ops {
namespace {

/// The name of each bit of a `ValueTypeSet`.
constexpr std::array<std::string_view, std::variant_size_v<Value> + 1> kValueTypeNames{
    "None", "Int", "Bool", "Double", "Tensor", "String", "Int[]", "Double[]", "Bool[]", "Tensor[]", "Tensor?[]"};

/// The usual type of a parameter, by its name.
constexpr std::string_view kUsualTypes =
    "*: Tensor;"
    "C HxW N axis depth_multiplier diagonal diff_min dim dim0 dim1 dim2 dimension group group_size groups hidden_dim k "
    "last_dim_size length normalization num_* offset output_dtype padding_idx seq_len split_size start_pos step "
    "tile_size weight_nbit mode *_mode *_factor *quant_min *quant_max *_zero_point *_offset *multiplier *shift "
    "activation_min activation_max pad_value: Int;"
    "compute_mode divisor_override dtype end memory_format out_dtype start storage_offset: Int?;"
    "alpha fill_value input_scale max_val min_val negative_slope s: Scalar; correction: Scalar?;"
    "a_scale b_scale atol dropout_p eps momentum out_scale output_scale p route_scale rtol: Double;"
    "scale scales_h scales_w: Double?;"
    "accumulate align_corners ceil_mode descending dummy_param equal_nan half_to_float implicit "
    "include_last_offset is_* keepdim largest non_blocking onesided out_int32 right scale_grad_by_freq sorted sparse "
    "sparse_grad training transposed unbiased: Bool; stable train: Bool?;"
    "approximate score_func: String; rounding_mode: String?;"
    "attn_mask bias kernel_sum per_sample_weights k_scales q_scales v_scales *_zero_points: Tensor?;"
    "dilation dims filter_shape kernel_size normalized_shape output_size pad *_pad *padding perm repeats shifts size "
    "split_sizes stride: Int[]; count_include_pad: Bool; bias_sizes dim_order: Int[]?;"
    "output_mask: Bool[]; scale_factors: Double[]?; tensors: Tensor[]";

/// Returns the nonempty parts of `text` between occurrences of `separator`.
std::vector<std::string_view> split_notation(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(part.size() + 1, text.size()));
    if (!part.empty()) parts.push_back(part);
  }
  return parts;
}

bool matches_name_pattern(std::string_view name, std::string_view pattern) {
  if (pattern.starts_with('*')) return name.ends_with(pattern.substr(1));
  return pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1)) : name == pattern;
}

/// Returns the types that `word` names, or 0 if it is not a type.
ValueTypeSet parse_value_types(std::string_view word) {
  if (word.ends_with('?')) return parse_value_types(word.substr(0, word.size() - 1)) | get_value_type(Null());
  if (word == "Scalar") return parse_value_types("Int") | parse_value_types("Double") | parse_value_types("Bool");
  const auto name = std::ranges::find(kValueTypeNames, word);
  return name == kValueTypeNames.end() ? 0 : 1 << (name - kValueTypeNames.begin());
}

/// Returns the dtypes that `word` names, or 0 if it is not a dtype or a class of dtypes.
std::uint32_t parse_dtypes(std::string_view word) {
  const auto make_set = [](std::initializer_list<DType> dtypes) {
    std::uint32_t set = 0;
    for (const DType dtype : dtypes) set |= 1U << static_cast<int>(dtype);
    return set;
  };
  using enum DType;
  if (word == "any_dtype") return ~0U;
  if (word == "integer") return make_set({UInt8, Int8, Int16, Int32, Int64});
  if (word == "floating") return make_set({Float16, BFloat16, Float32, Float64});
  if (word == "complex") return make_set({Complex32, Complex64, Complex128});
  if (word == "real") return parse_dtypes("integer") | parse_dtypes("floating");
  const std::optional<DType> dtype = find_dtype(word);
  return dtype ? make_set({*dtype}) : 0;
}

struct Declaration {
  std::vector<std::string_view> name_patterns;
  ParameterConstraint constraint = {};
  bool has_dim_order_word = false;
};

Declaration parse_declaration(std::string_view text) {
  Declaration declaration{split_notation(text.substr(0, text.find(':')), ' ')};
  ParameterConstraint& constraint = declaration.constraint;
  for (const std::string_view word : split_notation(text.substr(text.find(':') + 1), ' ')) {
    if (const ValueTypeSet types = parse_value_types(word)) {
      constraint.types |= types;
    } else if (word.starts_with('\'')) {
      constraint.strings.push_back(word.substr(1, word.size() - 2));
    } else if (word.size() == 2 && std::isdigit(word[0]) && word[1] == 'd') {
      constraint.ranks |= 1U << (word[0] - '0');
    } else if (const std::uint32_t dtypes = parse_dtypes(word)) {
      constraint.dtypes |= dtypes;
    } else {
      declaration.has_dim_order_word = true;
      if (word == "contiguous") {
        constraint.dim_orders.has_contiguous = true;
      } else if (word == "channels_last") {
        constraint.dim_orders.has_channels_last = true;
      } else if (word == "nhwc") {
        constraint.dim_orders.has_nhwc = true;
      } else if (word == "same_order" || word == "portable_same_order") {
        constraint.same_order = word == "same_order" ? Enforcement::AllKernels : Enforcement::PortableKernel;
      } else if (word != "any_order") {
        throw_error("the declaration '{}' has the unknown word '{}'", text, word);
      }
    }
  }
  return declaration;
}

void apply_declaration(const Declaration& declaration, const OperatorDef& def, Preconditions& preconditions) {
  const ParameterConstraint& source = declaration.constraint;
  if (declaration.name_patterns.front() == "return") preconditions.result_types = source.types;
  for (std::size_t index = 0; index < def.parameters.size(); ++index) {
    const auto matches = std::bind_front(matches_name_pattern, def.parameters[index].name);
    if (std::ranges::none_of(declaration.name_patterns, matches)) continue;
    ParameterConstraint& target = preconditions.parameters[index];
    if (source.types) target.types = source.types;
    if (source.dtypes) target.dtypes = source.dtypes;
    if (source.ranks) target.ranks = source.ranks;
    if (!source.strings.empty()) target.strings = source.strings;
    if (!declaration.has_dim_order_word) continue;
    target.dim_orders = source.dim_orders;
    target.same_order = source.same_order;
  }
}

}  // namespace

ValueTypeSet get_value_type(const Value& value) {
  const auto* list = std::get_if<TensorList>(&value);
  return 1 << (value.index() + (list && list->has_optional_items ? 1 : 0));
}

std::string describe_value_types(ValueTypeSet types) {
  std::vector<std::string_view> names;
  // Bit 0, None, is listed last.
  for (std::size_t index = 1; index <= kValueTypeNames.size(); ++index) {
    if (types >> index % kValueTypeNames.size() & 1) names.push_back(kValueTypeNames[index % kValueTypeNames.size()]);
  }
  const std::string text = fmt::format("{}", fmt::join(names, " or "));
  return (text == "None" ? "" : text.starts_with('I') ? "an " : "a ") + text;
}

Preconditions parse_preconditions(const OperatorDef& def) {
  static const std::vector<Declaration> kUsualDeclarations = [] {
    std::vector<Declaration> declarations;
    for (const std::string_view clause : split_notation(kUsualTypes, ';'))
      declarations.push_back(parse_declaration(clause));
    return declarations;
  }();
  Preconditions preconditions;
  preconditions.parameters.resize(def.parameters.size());
  for (const Declaration& declaration : kUsualDeclarations) apply_declaration(declaration, def, preconditions);
  for (const Requires& requirement : def.preconditions) {
    for (const std::string_view clause : split_notation(requirement.text, ';')) {
      if (clause.contains(':')) {
        apply_declaration(parse_declaration(clause), def, preconditions);
      } else {
        preconditions.conditions.push_back(parse_condition(clause, def));
      }
    }
  }
  return preconditions;
}

const Preconditions* find_preconditions(const OperatorDef& def) {
  struct CacheEntry {
    std::once_flag once;
    Preconditions preconditions;
  };
  static const std::span<const OperatorDef> table = get_operator_table();
  static std::vector<CacheEntry> cache(table.size());
  if (def.preconditions.empty() || std::less()(&def, table.data()) || std::less()(&table.back(), &def)) return nullptr;
  CacheEntry& entry = cache[&def - table.data()];
  std::call_once(entry.once, [&] { entry.preconditions = parse_preconditions(def); });
  return &entry.preconditions;
}

}  // namespace ptescope::ops
