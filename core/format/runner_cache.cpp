#include "core/format/runner_cache.h"

#include <charconv>
#include <map>

#include "core/format/flatbuffer_reader.h"
#include "core/ops/operator_def.h"
#include "core/program/tensor_encoding.h"

namespace ptescope::format {
namespace {

constexpr std::int64_t kMaxCacheLayerCount = 4096;
/// `kMaxCachePositionCount` and `kMaxCacheElementsPerPosition` exceed any real model's sizes, and keep the byte count
/// of all layers from overflowing.
constexpr std::int64_t kMaxCachePositionCount = 1 << 26;
constexpr double kMaxCacheElementsPerPosition = 1 << 18;

constexpr std::string_view kCacheNamePrefix = "kv_cache.";

std::string format_cache_name(std::int64_t layer_index, bool is_values) {
  return fmt::format("{}{}.{}", kCacheNamePrefix, layer_index, is_values ? "values" : "keys");
}

/// A quantized cache format, whose `id` the constant method `get_offgraph_kv_formats` returns. ID 0 is unquantized.
struct CacheStorageFormat {
  std::int64_t id;
  const char* name;
  std::uint64_t group_size;   ///< The number of elements that are quantized together.
  std::uint64_t group_bytes;  ///< The stored size of one group, including its quantization parameters.
};
constexpr CacheStorageFormat kCacheStorageFormats[] = {
    {1, "q4_gs32_zpf16", 32, 20}, {2, "q4_1", 32, 20}, {3, "nvfp4", 16, 9}};

/// Returns the per-layer values of the constant method `name`. A .pte stores them as one int32 tensor.
std::vector<std::int64_t> read_layer_metadata(const Program& program, std::string_view name) {
  const Method* method = program.find_method(name);
  const Tensor* tensor = method && method->outputs.size() == 1 ? method->get_tensor(method->outputs[0]) : nullptr;
  if (!tensor || tensor->dtype != DType::Int32) return program.get_metadata(name);
  std::vector<std::int64_t> values;
  for (std::uint64_t offset = 0; offset < tensor->data.size() && std::ssize(values) <= kMaxCacheLayerCount; offset += 4)
    values.push_back(tensor->data.read<std::int32_t>(offset));
  return values;
}

/// Creates cache tensors that agree with a program's metadata.
class CacheTensorFactory {
 public:
  CacheTensorFactory(const Program& program, std::optional<std::int64_t> capacity)
      : capacity_(capacity),
        context_length_(find_max_context_length(program)),
        windows_(read_layer_metadata(program, "get_windows")),
        format_ids_(read_layer_metadata(program, "get_offgraph_kv_formats")) {}

  /// Returns the number of most recent positions that the layer attends to, or 0 for all.
  std::int64_t get_window(std::int64_t layer_index) const {
    return layer_index < std::ssize(windows_)
               ? std::clamp<std::int64_t>(windows_[layer_index], 0, kMaxCachePositionCount)
               : 0;
  }

  /// `row_sizes` is the shape of the keys or values that one call appends: [batch, heads, positions, head size].
  /// Returns nullopt unless it has four positive sizes and at most `kMaxCacheElementsPerPosition` per position.
  std::optional<Tensor> make_tensor(std::int64_t layer_index, bool is_values, DType dtype, Shape row_sizes) const {
    if (row_sizes.size() != 4 || std::ranges::min(row_sizes) <= 0 ||
        1.0 * row_sizes[0] * row_sizes[1] * row_sizes[3] > kMaxCacheElementsPerPosition)
      return std::nullopt;
    std::optional<std::int64_t> max_position_count = context_length_;
    if (const std::int64_t window = get_window(layer_index); window > 0)
      max_position_count = std::min(window, max_position_count.value_or(window));
    std::int64_t& position_count = row_sizes[kRunnerCachePositionAxis];
    position_count = capacity_.value_or(max_position_count.value_or(std::min(position_count, kMaxCachePositionCount)));

    Tensor tensor = Tensor::make_contiguous(dtype, std::move(row_sizes));
    tensor.name = format_cache_name(layer_index, is_values);
    if (capacity_) return tensor;
    tensor.dynamism = max_position_count ? ShapeDynamism::Bounded : ShapeDynamism::Unbounded;
    const std::int64_t format_id = layer_index < std::ssize(format_ids_) ? format_ids_[layer_index] : 0;
    if (const auto* format = std::ranges::find(kCacheStorageFormats, format_id, &CacheStorageFormat::id);
        format != std::end(kCacheStorageFormats) && tensor.sizes.back() % format->group_size == 0) {
      tensor.encoding = std::make_shared<const TensorEncoding>(
          TensorEncoding{format->name, get_element_count(tensor.sizes) / format->group_size * format->group_bytes});
    }
    return tensor;
  }

 private:
  std::optional<std::int64_t> capacity_;
  std::optional<std::int64_t> context_length_;
  std::vector<std::int64_t> windows_;     ///< The attention window of each layer, in positions.
  std::vector<std::int64_t> format_ids_;  ///< The `CacheStorageFormat::id` of each layer.
};

bool is_runner_cache_operator(const Operator& op) { return ops::get_def(op).has(ops::Trait::UsesRunnerCache); }

/// Sets the arguments `window`, `key_cache` and `value_cache` of each call in `graph` that uses the runner's cache. The
/// cache arguments of a call with invalid operands stay None, so that the call fails when it runs.
void bind_graph_calls(Method& graph, const CacheTensorFactory& factory) {
  std::map<std::string, ValueId> caches_by_name;
  for (Instruction& instruction : graph.instructions) {
    auto* call = std::get_if<KernelCall>(&instruction.call);
    if (!call || !is_runner_cache_operator(graph.operators[call->op])) continue;
    const auto get_argument = [&](std::string_view parameter) -> ValueId& {
      return call->args[*graph.operators[call->op].spec->find_parameter_index(parameter)];
    };
    const auto* layer_id = graph.get_if<std::int64_t>(get_argument("layer_id"));
    const std::int64_t layer_index = layer_id ? *layer_id : -1;
    if (layer_index < 0 || layer_index >= kMaxCacheLayerCount) continue;
    get_argument("window") = graph.values.add(factory.get_window(layer_index));
    for (const bool is_values : {false, true}) {
      const Tensor* rows = graph.get_tensor(get_argument(is_values ? "value" : "key"));
      auto cache = rows ? factory.make_tensor(layer_index, is_values, rows->dtype, rows->sizes) : std::nullopt;
      if (!cache) continue;
      // Several model layers may share one cache layer.
      const auto [entry, is_new] = caches_by_name.try_emplace(cache->name);
      if (is_new) entry->second = graph.values.add(*std::move(cache));
      get_argument(is_values ? "value_cache" : "key_cache") = entry->second;
    }
  }
}

}  // namespace

std::optional<RunnerCacheRole> parse_runner_cache_name(std::string_view name) {
  if (!name.starts_with(kCacheNamePrefix)) return std::nullopt;
  RunnerCacheRole role{.is_values = name.ends_with("values")};
  std::from_chars(name.data() + kCacheNamePrefix.size(), name.data() + name.size(), role.layer_index);
  if (role.layer_index < 0 || name != format_cache_name(role.layer_index, role.is_values)) return std::nullopt;
  return role;
}

std::optional<std::int64_t> find_max_context_length(const Program& program) {
  const std::vector<std::int64_t> values = program.get_metadata("get_max_context_len");
  if (values.size() != 1 || values[0] <= 0 || values[0] > kMaxCachePositionCount) return std::nullopt;
  return values[0];
}

std::vector<Tensor> make_declared_cache_tensors(const Program& program) {
  const std::vector<std::int64_t> head_counts = read_layer_metadata(program, "get_kv_heads");
  const std::vector<std::int64_t> head_sizes = read_layer_metadata(program, "get_head_dims");
  const std::int64_t layer_count = std::ssize(head_counts);
  if (program.get_metadata("get_n_caches") != std::vector{layer_count} || std::ssize(head_sizes) != layer_count ||
      layer_count > kMaxCacheLayerCount)
    return {};
  // The exporter's unquantized format is bfloat16, unless it declares another activation dtype.
  DType dtype = DType::BFloat16;
  for (const DType candidate : {DType::Float16, DType::Float32}) {
    if (std::ranges::contains(program.get_metadata("get_activation_dtype"), std::to_underlying(candidate)))
      dtype = candidate;
  }
  const CacheTensorFactory factory(program, /*capacity=*/std::nullopt);
  std::vector<Tensor> tensors;
  for (std::int64_t layer_index = 0; layer_index < layer_count; ++layer_index) {
    for (const bool is_values : {false, true}) {
      auto tensor =
          factory.make_tensor(layer_index, is_values, dtype, {1, head_counts[layer_index], 1, head_sizes[layer_index]});
      if (!tensor) return {};
      tensors.push_back(*std::move(tensor));
    }
  }
  return tensors;
}

void bind_runner_cache(Program& program, std::optional<std::int64_t> capacity) {
  const CacheTensorFactory factory(program, capacity);
  // Maps each original graph to its replacement, since several delegates may share one graph. The keys keep the
  // original graphs alive, so their addresses stay distinct.
  std::map<std::shared_ptr<const Method>, std::shared_ptr<const Method>> replacement_graphs;
  for (Method& method : program.methods) {
    if (method.graph_traits.is_backend_graph) bind_graph_calls(method, factory);
    for (Delegate& delegate : method.delegates) {
      if (!delegate.graph) continue;
      const auto [entry, is_new] = replacement_graphs.try_emplace(delegate.graph, delegate.graph);
      if (is_new && std::ranges::any_of(delegate.graph->operators, is_runner_cache_operator)) {
        Method graph = *delegate.graph;
        bind_graph_calls(graph, factory);
        entry->second = std::make_shared<const Method>(std::move(graph));
      }
      delegate.graph = entry->second;
    }
  }
}

}  // namespace ptescope::format
