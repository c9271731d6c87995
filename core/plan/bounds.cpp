#include "core/plan/bounds.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <ranges>

#include "core/analysis/shape_inference.h"
#include "core/ops/shapes.h"
#include "core/plan/verify/bounds_check.h"
#include "core/support/error.h"
#include "core/support/text.h"

namespace ptescope::plan {
namespace {

constexpr std::string_view kMaxSeqLenMethod = "get_max_seq_len";
constexpr std::string_view kMaxContextLenMethod = "get_max_context_len";
constexpr std::string_view kIsRingOnlyMethod = "get_is_ring_only";

/// The new upper bounds of input shapes, keyed by method index and then by the input's value ID.
using RequestedBounds = std::map<int, std::map<ValueId, Shape>>;

const Tensor* get_dynamic_tensor(const Method& method, ValueId value) {
  const Tensor* tensor = method.get_tensor(value);
  return tensor && tensor->dynamism != ShapeDynamism::Static ? tensor : nullptr;
}

/// Returns the upper bound of the sequence axis: the last size of the first dynamic token or position input (an integer
/// tensor of rank 1 or 2). Returns nullopt if `method` has no such input.
std::optional<std::int64_t> get_sequence_bound(const Method& method) {
  for (const ValueId input : method.inputs) {
    const Tensor* tensor = get_dynamic_tensor(method, input);
    if (tensor && is_integer(tensor->dtype) && !tensor->sizes.empty() && tensor->sizes.size() <= 2)
      return tensor->sizes.back();
  }
  return std::nullopt;
}

/// Parses --max-shape requests, whose syntax `reduce_shape_bounds` describes, into `requested_bounds`.
class MaxShapeParser {
 public:
  explicit MaxShapeParser(const Program& program) : program_(program) {}

  void parse_request(std::string_view request) {
    request_ = request;
    const std::size_t equals_index = request.rfind('=');
    if (equals_index == std::string_view::npos) return limit_sequence_length(parse_integer(request, /*min_value=*/1));
    const std::size_t colon_index = request.rfind(':', equals_index);
    const std::string_view method_name = colon_index == std::string_view::npos ? "" : request.substr(0, colon_index);
    const std::size_t input_index =
        parse_integer(request.substr(colon_index + 1, equals_index - colon_index - 1), /*min_value=*/0);
    Shape sizes;
    for (std::size_t begin = equals_index + 1; begin <= request.size();) {
      const std::size_t end = std::min(request.find('x', begin), request.size());
      sizes.push_back(parse_integer(request.substr(begin, end - begin), /*min_value=*/1));
      begin = end + 1;
    }
    bool has_match = false;
    for (int method_index = 0; method_index < std::ssize(program_.methods); ++method_index) {
      const Method& method = program_.methods[method_index];
      const Tensor* tensor =
          input_index < method.inputs.size() ? get_dynamic_tensor(method, method.inputs[input_index]) : nullptr;
      if (!tensor || (!method_name.empty() && method_name != method.name)) continue;
      if (!std::ranges::equal(sizes, tensor->sizes, std::less_equal())) {
        throw_error("--max-shape {} does not reduce the bounds of input {} of {}, which is {}", request, input_index,
                    method.name, describe_tensor(*tensor));
      }
      requested_bounds[method_index][method.inputs[input_index]] = sizes;
      has_match = true;
    }
    if (!has_match) throw_error("--max-shape {} matches no dynamic input", request);
  }

  RequestedBounds requested_bounds;

 private:
  std::int64_t parse_integer(std::string_view text, std::int64_t min_value) const {
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error == std::errc() && end == text.data() + text.size() && value >= min_value) return value;
    throw_error("--max-shape: expected a token count or [METHOD:]INPUT=SIZES such as 0=1x128, got \"{}\"", request_);
  }

  /// Requests the upper bound `length` for each axis of a dynamic input whose bound equals the method's sequence bound.
  void limit_sequence_length(std::int64_t length) {
    bool has_match = false;
    for (int method_index = 0; method_index < std::ssize(program_.methods); ++method_index) {
      const Method& method = program_.methods[method_index];
      const auto sequence_bound = get_sequence_bound(method);
      if (!sequence_bound || *sequence_bound <= length) continue;
      for (const ValueId input : method.inputs) {
        const Tensor* tensor = get_dynamic_tensor(method, input);
        if (!tensor) continue;
        Shape& sizes = requested_bounds[method_index][input] = tensor->sizes;
        // Skip the batch axis (first) and the embedding axis (last).
        const bool is_embedding = is_floating_point(tensor->dtype) && sizes.size() == 3;
        std::replace(sizes.begin() + (sizes.size() > 1 ? 1 : 0), sizes.end() - (is_embedding ? 1 : 0), *sequence_bound,
                     length);
      }
      has_match = true;
    }
    if (!has_match) throw_error("--max-shape {}: no method has a dynamic sequence bound above {}", request_, length);
  }

  const Program& program_;
  std::string_view request_;
};

/// Reduces the shape bounds of the dynamic tensors in `method`, a copy of `original`, as far as shape inference proves
/// them from `input_bounds`. Returns the number of non-input tensors of variable shape that were left unreduced.
int reduce_method_bounds(const Method& original, const std::map<ValueId, Shape>& input_bounds, Method& method) {
  const ops::SymbolicShapes shapes = analysis::infer_shapes(original, {.input_bounds = input_bounds});
  int unreduced_count = 0;
  for (const ValueId value : method.values.get_ids()) {
    if (!get_dynamic_tensor(method, value) || method.get_tensor(value)->has_data()) continue;
    Shape& sizes = std::get<Tensor>(method.values[value]).sizes;
    const Shape old_sizes = sizes;
    for (const auto [size, dim] : std::views::zip(sizes, shapes.get_shape(value))) {
      // A size's upper bound is kept at 1 or more, since a tensor with no bytes has no address.
      if (const double max_size = std::max(shapes.get_range(dim).max, 1.0); max_size < double(size))
        size = std::int64_t(max_size);
    }
    if (sizes == old_sizes && !shapes.has_fixed_shape(value) && !std::ranges::contains(method.inputs, value))
      ++unreduced_count;
  }
  for (const auto& [input, sizes] : input_bounds) std::get<Tensor>(method.values[input]).sizes = sizes;
  return unreduced_count;
}

/// Infers the shapes in `original` for a call in which each input has its upper bound from `reduced`. That includes the
/// input bounds that the user did not request but that shape inference derived. Throws TransformRejected on failure.
ops::SymbolicShapes infer_shapes_at_bounds(const Method& original, const Method& reduced) try {
  std::map<ValueId, Shape> input_shapes;
  for (const ValueId input : reduced.inputs) {
    if (const Tensor* tensor = reduced.get_tensor(input)) input_shapes[input] = tensor->sizes;
  }
  return analysis::infer_concrete_shapes(original, input_shapes);
} catch (const Error& error) {
  throw_rejected("{} rejects the requested input shapes; other inputs may need reduced bounds too: {}", original.name,
                 error.what());
}

/// Checks the call in which each input has its upper-bound shape from `reduced`. Throws TransformRejected if shape
/// inference rejects that call, or if a tensor then has more elements than its reduced upper bound allows.
void check_max_input_shapes(const Method& original, const Method& reduced) {
  const ops::SymbolicShapes shapes = infer_shapes_at_bounds(original, reduced);
  for (const ValueId value : reduced.values.get_ids()) {
    const Tensor* tensor = get_dynamic_tensor(reduced, value);
    if (!tensor || tensor->sizes == original.get_tensor(value)->sizes) continue;
    const auto sizes = ops::get_fixed_sizes(shapes.get_shape(value));
    if (sizes && get_element_count(*sizes) > get_element_count(tensor->sizes)) {
      throw_rejected("the bounds of {} cannot be reduced: the verifier found that value {} does not fit in {}",
                     reduced.name, to_index(value), describe_tensor(*tensor));
    }
  }
}

/// Makes the metadata method `name` return `value`. If `program` lacks that method, it is created as a copy of
/// get_max_seq_len, which must exist.
void set_metadata(Program& program, std::string_view name, const Value& value) {
  if (!program.find_method(name)) {
    Method getter = *program.find_method(kMaxSeqLenMethod);
    getter.name = name;
    program.methods.push_back(std::move(getter));
  }
  Method& getter = *std::ranges::find(program.methods, name, &Method::name);
  getter.values[getter.get_list_items(getter.outputs[0])[0]] = value;
}

/// Reduces get_max_seq_len, which text runners use as the prefill chunk size, to `length`. ExecuTorch's text runner
/// also infers the context length, and whether the KV cache is a ring buffer, from get_max_seq_len unless
/// get_max_context_len and get_is_ring_only are defined. This function therefore sets those two methods wherever the
/// runner would otherwise use a wrong value.
void update_sequence_metadata(Program& program, std::int64_t length, std::vector<std::string>& notes) {
  const std::vector<std::int64_t> old_max_seq_len = program.get_metadata(kMaxSeqLenMethod);
  if (old_max_seq_len.size() != 1 || old_max_seq_len[0] <= length) return;
  const RunnerLimits original_limits = *get_runner_limits(program);
  set_metadata(program, kMaxSeqLenMethod, length);
  notes.push_back(fmt::format("{} changed from {} to {}.", kMaxSeqLenMethod, old_max_seq_len[0], length));
  if (!uses_kv_cache(program)) {
    if (get_runner_limits(program)->context_length > length) {
      set_metadata(program, kMaxContextLenMethod, length);
      notes.push_back(fmt::format("{} is now {}, since the program has no KV cache.", kMaxContextLenMethod, length));
    }
  } else if (get_runner_limits(program)->context_length != original_limits.context_length) {
    set_metadata(program, kMaxContextLenMethod, original_limits.context_length);
    notes.push_back(fmt::format("Added {} = {}, since the KV cache length is unchanged.", kMaxContextLenMethod,
                                original_limits.context_length));
  }
  if (get_runner_limits(program)->is_ring_only == original_limits.is_ring_only) return;
  set_metadata(program, kIsRingOnlyMethod, original_limits.is_ring_only);
  notes.push_back(
      fmt::format("Added {} = {}. The text runner needs ExecuTorch 1.7 or later to read it; an older "
                  "runner treats the cache as a ring buffer, and does not stop a chat at the context length.",
                  kIsRingOnlyMethod, original_limits.is_ring_only));
}

}  // namespace

Program reduce_shape_bounds(const analysis::Analysis& analysis, std::span<const std::string> requests,
                            std::vector<std::string>& notes) {
  Program program = *analysis.program;
  MaxShapeParser parser(*analysis.program);
  for (const std::string& request : requests) parser.parse_request(request);
  std::optional<std::int64_t> sequence_length;
  for (const auto& [method_index, input_bounds] : parser.requested_bounds) {
    Method& method = program.methods[method_index];
    const Method& original = analysis.program->methods[method_index];
    const int unreduced_count = reduce_method_bounds(original, input_bounds, method);
    if (const auto violation = find_out_of_arena_range(original))
      throw_rejected("the bounds of {} cannot be reduced: {}", method.name, *violation);
    check_max_input_shapes(original, method);
    if (const auto violation = find_unproved_bound(original, method))
      throw_rejected("the bounds of {} cannot be reduced: the verifier found that {}", method.name, *violation);
    for (const ValueId input : input_bounds | std::views::keys) {
      const auto input_index = std::ranges::find(method.inputs, input) - method.inputs.begin();
      notes.push_back(fmt::format("Input {} of {} is now {}.", input_index, method.name,
                                  describe_tensor(*method.get_tensor(input))));
    }
    if (unreduced_count > 0) {
      notes.push_back(
          fmt::format("In {}, no smaller bound could be proved for {}, so the exported bounds are unchanged.",
                      method.name, format_count(unreduced_count, "dynamic tensor")));
    }
    if (const auto bound = get_sequence_bound(method); bound < get_sequence_bound(original)) {
      sequence_length = std::min(sequence_length.value_or(*bound), *bound);
    }
  }
  if (sequence_length) update_sequence_metadata(program, *sequence_length, notes);
  if (const auto difference = find_runner_difference(*analysis.program, program))
    throw_rejected("the bounds cannot be reduced: {}", *difference);
  return program;
}

}  // namespace ptescope::plan
