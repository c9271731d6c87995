#include "core/decode/attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "core/analysis/decoder_structure.h"
#include "core/decode/arrays.h"
#include "core/ops/operator_def.h"
#include "core/support/error.h"

namespace ptescope::decode {
namespace {

bool is_attention_instruction(const Method& method, const Instruction& instruction) {
  const KernelCall* call = instruction.get_kernel_call();
  if (!call) return false;
  const Operator& op = method.operators[call->op];
  if (op.get_kind() != OperatorKind::Softmax) return op.get_kind() == OperatorKind::Attention;
  // A mixture-of-experts router's softmax has no head axis, so its rank is below 3.
  const Tensor* result = method.get_tensor(method.find_argument(*call, "out"));
  return !ops::get_def(op).has(ops::Trait::LogSoftmax) && result && result->sizes.size() >= 3;
}

/// An operator's arguments, keyed by their parameter names in the operator table.
using NamedArguments = std::map<std::string_view, HostValue>;

/// Queries or keys, with shape [batch, heads, tokens, head_dim] or [batch, tokens, heads, head_dim].
struct MultiHeadTensor {
  const Array& array;
  bool is_heads_first;  ///< The heads axis precedes the tokens axis.
  const Array* scales;  ///< One per row of head_dim elements. This and `zero_points` are null if not quantized.
  const Array* zero_points;

  std::int64_t get_head_count() const { return array.sizes[is_heads_first ? 1 : 2]; }
  std::int64_t get_token_count() const { return array.sizes[is_heads_first ? 2 : 1]; }

  /// Returns the dequantized head_dim elements of one head for one token.
  std::vector<float> read_row(int batch_index, std::int64_t head_index, std::int64_t token_index) const {
    const std::int64_t row_index =
        batch_index * get_head_count() * get_token_count() +
        (is_heads_first ? head_index * get_token_count() + token_index : token_index * get_head_count() + head_index);
    std::vector<float> values = read_floats(array, row_index * array.sizes[3], array.sizes[3]);
    const float scale = scales ? read_floats(*scales, row_index, 1)[0] : 1;
    const float zero_point = zero_points ? read_floats(*zero_points, row_index, 1)[0] : 0;
    for (float& value : values) value = (value - zero_point) * scale;
    return values;
  }
};

/// Reads the element at `index` of the non-empty `array`, broadcast to rank 4.
float read_broadcast_element(const Array& array, const std::array<std::int64_t, 4>& index) {
  std::int64_t offset = 0;
  for (std::size_t count = std::min(array.sizes.size(), index.size()); count > 0; --count) {
    const std::int64_t size = array.sizes[array.sizes.size() - count];
    offset = offset * size + index[index.size() - count] % size;
  }
  return read_floats(array, offset, 1)[0];
}

void apply_softmax(std::span<float> scores) {
  const float max_score = std::ranges::max(scores);
  double exponential_sum = 0;
  for (float& score : scores) exponential_sum += score = std::exp(score - max_score);
  for (float& score : scores) score = static_cast<float>(score / exponential_sum);
}

/// Recomputes the attention weights of the query at `token_index` in the call from a fused operator's arguments.
AttentionWeights compute_fused_weights(const Operator& op, NamedArguments& arguments, int batch_index,
                                       std::int64_t token_index) {
  const auto find_array = [&](std::string_view name) { return std::get_if<Array>(&arguments[name]); };
  const auto is_flag_set = [&](std::string_view name) {
    const bool* flag = std::get_if<bool>(&arguments[name]);
    return flag && *flag;
  };
  const Array *query = find_array("query"),
              *key = find_array("key_cache") ? find_array("key_cache") : find_array("key");
  if (!query || !key || query->sizes.size() != 4 || key->sizes.size() != 4 || query->sizes[3] != key->sizes[3] ||
      query->data.empty() || key->data.empty()) {
    throw_error("{}: expected non-empty rank-4 query and key tensors with the same head dimension", op.get_full_name());
  }
  const bool is_heads_first = !ops::get_def(op).has(ops::Trait::SequenceBeforeHeads) || is_flag_set("is_seq_at_dim_2");
  const MultiHeadTensor queries{*query, is_heads_first, find_array("q_scales"), find_array("q_zero_points")};
  const MultiHeadTensor keys{*key, is_heads_first, find_array("k_scales"), find_array("k_zero_points")};
  const double* explicit_scale = std::get_if<double>(&arguments["scale"]);
  const double scale = explicit_scale ? *explicit_scale : 1 / std::sqrt(query->sizes[3]);
  const std::int64_t* scalar_start_position = std::get_if<std::int64_t>(&arguments["start_pos"]);
  const Array* position_tensor = find_array("position") ? find_array("position") : find_array("start_pos");
  const std::int64_t* filled_key_count = std::get_if<std::int64_t>(&arguments["key_count"]);
  const std::int64_t key_count = std::min(filled_key_count ? *filled_key_count : INT64_MAX, keys.get_token_count());
  const std::int64_t start_position = scalar_start_position ? *scalar_start_position
                                      : position_tensor
                                          ? static_cast<std::int64_t>(read_floats(*position_tensor, 0, 1)[0])
                                      : filled_key_count ? key_count - queries.get_token_count()
                                                         : 0;
  const bool is_causal = is_flag_set("is_causal") || ops::get_def(op).has(ops::Trait::UsesRunnerCache);
  const std::int64_t* window_size = std::get_if<std::int64_t>(&arguments["window"]);
  const Array* mask = find_array("attn_mask");
  const std::int64_t visible_key_count = std::min(is_causal ? start_position + token_index + 1 : key_count, key_count);
  const std::int64_t first_key_index =
      window_size && *window_size > 0 ? std::max<std::int64_t>(visible_key_count - *window_size, 0) : 0;

  AttentionWeights result{.head_count = queries.get_head_count(), .key_count = keys.get_token_count()};
  result.weights.assign(result.head_count * result.key_count, -INFINITY);
  for (std::int64_t head_index = 0; head_index < result.head_count; ++head_index) {
    std::vector<float> query_row = queries.read_row(batch_index, head_index, token_index);
    // In XNNPACK, the argument "scale" is a tensor with one factor per query channel. It replaces the scalar `scale`,
    // so dividing by `scale` here cancels the multiplication below.
    if (const Array* channel_scales = find_array("scale")) {
      std::ranges::transform(
          query_row, read_floats(*channel_scales, 0, query_row.size()), query_row.begin(),
          [&](float query_value, float channel_scale) { return query_value * channel_scale / scale; });
    }
    const std::span<float> scores = std::span(result.weights).subspan(head_index * result.key_count, result.key_count);
    for (std::int64_t key_index = first_key_index; key_index < visible_key_count; ++key_index) {
      // With grouped-query attention, consecutive query heads share one key head.
      const std::vector<float> key_row =
          keys.read_row(batch_index, head_index * keys.get_head_count() / result.head_count, key_index);
      scores[key_index] =
          static_cast<float>(std::inner_product(query_row.begin(), query_row.end(), key_row.begin(), 0.0) * scale);
      if (mask && !mask->data.empty()) {
        const float mask_value = read_broadcast_element(*mask, {batch_index, head_index, token_index, key_index});
        scores[key_index] += mask->dtype != DType::Bool ? mask_value : mask_value != 0 ? 0 : -INFINITY;
      }
    }
    apply_softmax(scores);
  }
  return result;
}

/// Returns the weights of the last token of sequence `batch_index` from `softmax_output`, whose shape is
/// [batch, heads, tokens, keys]. Any of the first three axes may be merged.
AttentionWeights extract_softmax_weights(const Array& softmax_output, const BatchPlan& batch_plan, int batch_index) {
  AttentionWeights attention{.key_count = softmax_output.sizes.back()};
  const std::int64_t head_stride = batch_plan.token_count * attention.key_count,
                     batch_elements_per_head = std::ssize(batch_plan.sequence_plans) * head_stride;
  const auto total_element_count = static_cast<std::int64_t>(get_element_count(softmax_output.sizes));
  if (total_element_count == 0 || total_element_count % batch_elements_per_head != 0)
    throw_error("the softmax output has {} elements; expected a positive multiple of {} (one row per token)",
                total_element_count, batch_elements_per_head);
  attention.head_count = total_element_count / batch_elements_per_head;
  for (std::int64_t head_index = 0; head_index < attention.head_count; ++head_index) {
    const std::int64_t offset = (batch_index * attention.head_count + head_index) * head_stride +
                                batch_plan.get_last_token_index(batch_index) * attention.key_count;
    attention.weights.append_range(read_floats(softmax_output, offset, attention.key_count));
  }
  return attention;
}

}  // namespace

std::vector<AttentionSite> find_attention_sites(const analysis::Analysis& analysis, int method_index) {
  std::vector<AttentionSite> sites;
  const Method& outer_method = *analysis.methods[method_index].method;
  for (int instruction_index = 0; instruction_index < std::ssize(outer_method.instructions); ++instruction_index) {
    if (is_attention_instruction(outer_method, outer_method.instructions[instruction_index]))
      sites.push_back({.call_site = {method_index, instruction_index}});
    const DelegateCall* call = outer_method.instructions[instruction_index].get_delegate_call();
    const Method* graph = call ? outer_method.delegates[call->delegate].graph.get() : nullptr;
    for (int inner_index = 0; graph && inner_index < std::ssize(graph->instructions); ++inner_index) {
      if (is_attention_instruction(*graph, graph->instructions[inner_index]))
        sites.push_back({.call_site = {method_index, instruction_index}, .inner_instruction = inner_index});
    }
  }
  const int site_count = static_cast<int>(sites.size());
  const int layer_count = analysis.cache ? analysis.cache->layer_count.value_or(0) : 0;
  // If the sites divide evenly among the cache's layers, consecutive sites share a layer. Otherwise each is a layer.
  const int sites_per_layer = layer_count > 0 && site_count % layer_count == 0 ? site_count / layer_count : 1;
  for (int index = 0; index < site_count; ++index) sites[index].layer = index / sites_per_layer;
  // The decoder's own layer numbers take precedence: in a hybrid model, they also count the layers without attention.
  if (analysis.decoder && !analysis.decoder->methods[method_index].attention_layers.empty()) {
    const auto& attention_layers = analysis.decoder->methods[method_index].attention_layers;
    const auto find_layer = [&](const AttentionSite& site) {
      return attention_layers.find({site.call_site.instruction, site.inner_instruction.value_or(-1)});
    };
    if (std::ranges::none_of(sites,
                             [&](const AttentionSite& site) { return find_layer(site) == attention_layers.end(); })) {
      for (AttentionSite& site : sites) site.layer = find_layer(site)->second;
    }
  }
  std::map<int, int> site_counts, named_site_counts;  // By layer.
  for (const AttentionSite& site : sites) ++site_counts[site.layer];
  for (AttentionSite& site : sites) {
    site.name = site_counts[site.layer] == 1
                    ? fmt::format("Layer {}", site.layer)
                    : fmt::format("Layer {}, part {}", site.layer, ++named_site_counts[site.layer]);
  }
  return sites;
}

AttentionWeights read_attention_weights(DecodeSession& session, const AttentionSite& site, int batch_index) {
  const MethodCall* current_call = session.get_current_call();
  if (!current_call || !current_call->batch_plan) throw_error("no token has been processed yet");
  const BatchPlan batch_plan = *current_call->batch_plan;
  if (batch_plan.get_last_token_index(batch_index) < 0 ||
      batch_plan.get_last_token_index(batch_index) >= batch_plan.token_count)
    throw_error("sequence {} was inactive in the last call", batch_index);

  const Method& outer_method = *session.get_analysis().methods[site.call_site.method].method;
  const Instruction& outer_instruction = outer_method.instructions[site.call_site.instruction];
  const Method& method = site.inner_instruction
                             ? *outer_method.delegates[outer_instruction.get_delegate_call()->delegate].graph
                             : outer_method;
  const KernelCall& call =
      *(site.inner_instruction ? method.instructions[*site.inner_instruction] : outer_instruction).get_kernel_call();
  const Operator& op = method.operators[call.op];
  const bool is_fused = op.get_kind() == OperatorKind::Attention;
  std::vector<std::string_view> parameter_names = {"out"};
  if (is_fused) {
    parameter_names = {"query",    "key",      "key_cache",     "start_pos", "attn_mask",     "is_causal",
                       "scale",    "q_scales", "q_zero_points", "k_scales",  "k_zero_points", "is_seq_at_dim_2",
                       "position", "window",   "key_count"};
  }
  Probe probe{site.call_site, site.inner_instruction};
  for (const std::string_view name : parameter_names) probe.values.push_back(method.find_argument(call, name));
  NamedArguments arguments;
  for (std::size_t index = 0; HostValue& value : session.read_probe(probe))
    arguments[parameter_names[index++]] = std::move(value);

  if (!is_fused && !std::holds_alternative<Array>(arguments["out"]))
    throw_error("the softmax output is not a readable tensor");
  AttentionWeights result =
      is_fused ? compute_fused_weights(op, arguments, batch_index, batch_plan.get_last_token_index(batch_index))
               : extract_softmax_weights(std::get<Array>(arguments["out"]), batch_plan, batch_index);
  result.position = batch_plan.sequence_plans[batch_index].processed_token_count - 1;
  return result;
}

}  // namespace ptescope::decode
