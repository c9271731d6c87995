#include "core/analysis/cache_access_pattern.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/analysis/forward_analysis.h"
#include "core/ops/axes.h"
#include "core/ops/copy_rules.h"

namespace ptescope::analysis {
namespace {

/// The method inputs that an integer value depends on. The first four members have the same meaning as those of
/// `CacheAccessPattern::Write`.
struct IndexSource {
  std::optional<int> position_input;
  std::optional<int> table_input;
  std::int64_t modulus = 0;
  bool is_input_dependent = false;
  /// For a vector with one start index per axis, the index of the last element that depends on an input.
  std::optional<int> variable_element;

  void merge(const IndexSource& other) {
    if (!position_input) position_input = other.position_input;
    if (!table_input) table_input = other.table_input;
    if (!variable_element) variable_element = other.variable_element;
    modulus = std::max(modulus, other.modulus);
    is_input_dependent |= other.is_input_dependent;
  }
};

/// The dataflow fact for one storage. `copy_source`, `content_source` and `scores_source` are indices into
/// `CacheAccessAnalysis::buffers_`, which holds the buffers of `MethodAnalysis::state` followed by the constants that
/// are analyzed as state.
struct CacheFact {
  std::optional<int> copy_source;      ///< The buffer that the storage copies or slices, possibly updated or quantized.
  std::optional<int> content_source;   ///< The buffer whose elements the storage holds, possibly permuted or rescaled.
  std::optional<int> scores_source;    ///< For attention scores, the buffer that was an operand of their matmul.
  std::optional<int> attention_index;  ///< For a softmax result, the index of its attention operation.
  std::optional<std::int64_t> constant_value;  ///< The value, if the storage holds a known integer constant.
  IndexSource index;                           ///< For an integer storage, the inputs that it depends on.
  int tensor_id = 0;         ///< Identifies the write that produced the storage's contents. Unique across payloads.
  int slice_source_id = 0;   ///< The `tensor_id` of the tensor that the storage is a slice of, or 0.
  bool is_permuted = false;  ///< Whether its axes are those of `copy_source` in another order.
  /// Whether the storage depends on a reduction over attention scores, as the result of a decomposed softmax does.
  bool is_reduced = false;
};

/// A write axis that the operator's arguments do not determine.
constexpr int kUnknownAxis = -1;

/// Returns the last axis of `sizes` that has `size` elements, excluding the final (feature) axis.
std::optional<int> find_row_axis(const Shape& sizes, std::int64_t size) {
  for (int axis = static_cast<int>(sizes.size()) - 2; axis >= 0; --axis) {
    if (sizes[axis] == size) return axis;
  }
  return std::nullopt;
}

/// Returns the only axis on which `rows` and `target` differ in size, or nullopt if there is not exactly one.
std::optional<int> find_partial_axis(const Tensor& target, const Tensor* rows) {
  std::optional<int> partial_axis;
  if (!rows || rows->sizes.size() != target.sizes.size()) return std::nullopt;
  for (int axis = 0; axis < std::ssize(target.sizes); ++axis) {
    if (rows->sizes[axis] != target.sizes[axis] && std::exchange(partial_axis, axis)) return std::nullopt;
  }
  return partial_axis;
}

/// Returns the argument for the first of `parameters` that the operator has, or `fallback`.
ValueId find_any_argument(const Method& method, const KernelCall& call,
                          std::initializer_list<std::string_view> parameters, ValueId fallback = kNoValue) {
  for (const std::string_view parameter : parameters) {
    if (const ValueId value = method.find_argument(call, parameter); value != kNoValue) return value;
  }
  return fallback;
}

class CacheAccessAnalysis : ForwardAnalysis<CacheFact> {
 public:
  explicit CacheAccessAnalysis(const MethodAnalysis& analysis) : analysis_(analysis) {
    for (const StateBuffer& buffer : analysis.state) add_buffer(buffer.tensor);
  }

  std::vector<CacheAccessPattern> find_patterns() && {
    analyze_accesses();
    return std::move(patterns_);
  }

  /// Analyzes the constants of the payloads as if they were state.
  std::vector<FrozenCacheBuffer> find_frozen_buffers() && {
    tracks_constants_ = true;
    analyze_accesses();
    std::vector<FrozenCacheBuffer> frozen_buffers;
    bool has_keys = false, has_values = false;
    for (const auto& [buffer_index, delegate] : constant_owners_) {
      const CacheAccessPattern& pattern = patterns_[buffer_index];
      if (!pattern.write || !pattern.write->is_input_dependent ||
          (pattern.key_uses.empty() && pattern.value_uses.empty()))
        continue;
      frozen_buffers.push_back({buffers_[buffer_index].tensor, delegate});
      has_keys |= !pattern.key_uses.empty();
      has_values |= !pattern.value_uses.empty();
    }
    if (!has_keys || !has_values) frozen_buffers.clear();
    return frozen_buffers;
  }

 private:
  struct Buffer {
    const Tensor* tensor = nullptr;
    std::int64_t attended_row_count = 0;  ///< The number of its rows that attention reads, or 0.
  };

  /// Appends a buffer and its empty access pattern, and returns their index.
  int add_buffer(const Tensor& tensor) {
    buffers_.push_back({&tensor});
    patterns_.emplace_back();
    return static_cast<int>(buffers_.size()) - 1;
  }

  void analyze_accesses() {
    Scope scope = make_scope(analysis_);
    for (int input_index = 0; const ValueId value : scope.get_method().inputs) {
      const Tensor* tensor = scope.get_method().get_tensor(value);
      CacheFact fact;
      fact.index.is_input_dependent = !tensor || is_integer(tensor->dtype);
      // Input 0 holds the tokens. Any other integer matrix may be a page table.
      const bool is_matrix = tensor && tensor->sizes.size() == 2 && input_index > 0;
      if (fact.index.is_input_dependent) (is_matrix ? fact.index.table_input : fact.index.position_input) = input_index;
      scope.set_fact(value, fact);
      ++input_index;
    }
    for (int state_index = 0; state_index < std::ssize(analysis_.state); ++state_index) {
      state_indices_by_delegate_[analysis_.state[state_index].delegate].push_back(state_index);
    }
    initialize_state_facts(scope, std::nullopt);
    if (scope.get_method().graph_traits.is_backend_graph) initialize_constant_facts(scope, std::nullopt);
    propagate_facts(scope);

    // If the write does not determine the position axis, it is the axis that has as many rows as attention reads.
    for (std::size_t index = 0; index < patterns_.size(); ++index) {
      if (auto& write = patterns_[index].write; write && write->axis == kUnknownAxis)
        write->axis = find_row_axis(write->shape, buffers_[index].attended_row_count).value_or(kUnknownAxis);
    }
  }

  /// Sets the initial fact of each state buffer of `delegate`, or of the method itself if `delegate` is nullopt. An
  /// int32 or int64 buffer is treated as a variable index, such as a position counter, and not as cache contents.
  void initialize_state_facts(Scope& scope, std::optional<DelegateId> delegate) {
    for (const int state_index : state_indices_by_delegate_[delegate]) {
      const StateBuffer& buffer = analysis_.state[state_index];
      CacheFact& fact = scope.facts[buffer.storage] = {state_index};
      fact.index.is_input_dependent = is_index_type(buffer.tensor.dtype);
      if (!fact.index.is_input_dependent) fact.content_source = state_index;
    }
  }

  /// If `tracks_constants_` is set, adds a buffer for each constant of `scope` that could be a KV cache: one of rank 3
  /// or more whose dtype is neither int32 nor int64.
  void initialize_constant_facts(Scope& scope, std::optional<DelegateId> delegate) {
    if (!tracks_constants_) return;
    for (const StorageId id : scope.analysis.dataflow.storages.get_ids()) {
      const Storage& storage = scope.analysis.dataflow.storages[id];
      const Tensor* tensor = scope.get_method().get_tensor(storage.get_defining_value());
      if (storage.kind != StorageKind::Constant || !tensor || tensor->sizes.size() < 3 || is_index_type(tensor->dtype))
        continue;
      const int buffer_index = add_buffer(*tensor);
      scope.facts[id] = {.copy_source = buffer_index, .content_source = buffer_index};
      constant_owners_[buffer_index] = delegate;
    }
  }

  void enter_payload(Scope& payload, DelegateId delegate) override {
    initialize_state_facts(payload, delegate);
    initialize_constant_facts(payload, delegate);
  }

  static bool is_index_type(DType dtype) { return dtype == DType::Int64 || dtype == DType::Int32; }

  /// Returns the value of an Int literal or of a one-element constant integer tensor.
  static std::optional<std::int64_t> get_constant_int(const Scope& scope, ValueId value) {
    const Tensor* tensor = scope.get_method().get_tensor(value);
    if (tensor && tensor->is_constant() && !tensor->encoding && is_index_type(tensor->dtype) &&
        tensor->data.size() == get_element_bytes(tensor->dtype)) {
      return tensor->dtype == DType::Int64 ? tensor->data.read<std::int64_t>(0) : tensor->data.read<std::int32_t>(0);
    }
    const auto* constant_value = scope.get_method().get_if<std::int64_t>(value);
    return constant_value && scope.analysis.dataflow.get_storages(value).empty() ? *constant_value
                                                                                 : scope.get_fact(value).constant_value;
  }

  /// Takes two indices into `buffers_`, in either order, and returns that of the buffer with more elements. If that
  /// buffer is an integer tensor, records that the smaller buffer holds its quantization parameters.
  std::optional<int> merge_content_sources(std::optional<int> larger_index, std::optional<int> smaller_index) {
    if (!larger_index || !smaller_index || larger_index == smaller_index)
      return larger_index ? larger_index : smaller_index;
    const auto count_elements = [&](int buffer_index) {
      return get_element_count(buffers_[buffer_index].tensor->sizes);
    };
    if (count_elements(*larger_index) < count_elements(*smaller_index)) std::swap(larger_index, smaller_index);
    if (count_elements(*larger_index) > count_elements(*smaller_index) &&
        is_integer(buffers_[*larger_index].tensor->dtype))
      patterns_[*smaller_index].quantized_buffer_index = larger_index;
    return larger_index;
  }

  /// Records a write of `rows` to `target`, if that is a state buffer or a copy of one. `indices` is keyed by axis.
  void record_write(const Scope& scope, ValueId target, ValueId rows, const std::map<int, IndexSource>& indices) {
    const auto buffer_index = scope.get_fact(target).copy_source;
    const Tensor* tensor = scope.get_method().get_tensor(target);
    if (!buffer_index || !tensor || scope.get_fact(rows).copy_source == buffer_index || indices.empty()) return;
    CacheAccessPattern::Write write{tensor->sizes, indices.rbegin()->first};
    write.slice_source_id = scope.get_fact(rows).slice_source_id;
    for (const auto& [axis, index] : indices) {
      if (axis >= std::ssize(tensor->sizes)) return;
      if (index.is_input_dependent) write.axis = axis;
      if (index.position_input) write.position_input = index.position_input;
      if (index.table_input) std::tie(write.table_input, write.table_axis) = std::pair(index.table_input, axis);
      write.modulus = std::max(write.modulus, index.modulus);
      write.is_input_dependent |= index.is_input_dependent;
    }
    // The shape of a permuted copy does not describe the buffer's memory, so the axis is identified by its size.
    const Shape& buffer_sizes = buffers_[*buffer_index].tensor->sizes;
    if (write.axis == kUnknownAxis) {
      write.shape = buffer_sizes;
    } else if (const auto axis = find_row_axis(buffer_sizes, write.shape[write.axis]);
               axis && scope.get_fact(target).is_permuted && !write.table_input) {
      write.shape = buffer_sizes;
      write.axis = *axis;
    }
    std::optional<CacheAccessPattern::Write>& recorded_write = patterns_[*buffer_index].write;
    if (!recorded_write || (write.is_input_dependent && !recorded_write->is_input_dependent))
      recorded_write = std::move(write);
  }

  /// Records the write of an Update operator, and returns its target.
  ValueId record_update(const Scope& scope, const KernelCall& call) {
    const Method& method = scope.get_method();
    const ValueId target = find_any_argument(method, call, {"cache", "self"}, call.args.front());
    const ValueId rows = find_any_argument(method, call, {"values", "src", "value", "source"});
    const ValueId index_argument = find_any_argument(method, call, {"indices", "start_pos", "index", "start", "begin"});
    const Tensor* tensor = method.get_tensor(target);
    if (!tensor) return target;
    std::map<int, IndexSource> indices;
    const std::vector<ValueId>* items = find_list_items(method, index_argument);
    const auto is_variable = [&](ValueId item) { return scope.get_fact(item).index.is_input_dependent; };
    // Constant start offsets do not tell which axis holds the rows.
    if (items && (method.get_if<TensorList>(index_argument) || std::ranges::any_of(*items, is_variable))) {
      // The list has an item for each leading axis, unless `axes` names the axis of each item.
      const std::vector<ValueId>* axes = find_list_items(method, find_any_argument(method, call, {"axes", "dims"}));
      // At most 16 items are read, which is ExecuTorch's limit on the rank of a tensor.
      for (int item_index = 0; item_index < std::min<int>(std::ssize(*items), 16); ++item_index) {
        const std::int64_t dim = axes && item_index < std::ssize(*axes)
                                     ? get_constant_int(scope, (*axes)[item_index]).value_or(item_index)
                                     : item_index;
        if ((*items)[item_index] != kNoValue)
          indices[ops::wrap_axis(dim, tensor->sizes.size()).value_or(kUnknownAxis)] =
              scope.get_fact((*items)[item_index]).index;
      }
    } else {
      const IndexSource index = scope.get_fact(index_argument).index;
      std::optional<int> axis;
      if (const auto dim = get_constant_int(scope, find_any_argument(method, call, {"dim", "axis"}))) {
        axis = ops::wrap_axis(*dim, tensor->sizes.size());
      } else if (method.find_argument(call, "cache") != kNoValue) {
        axis = 1;  // The caches of ExecuTorch's LLM kernels are [batch, position, head, feature].
      } else if (const Tensor* starts = method.get_tensor(index_argument);
                 starts && starts->sizes == Shape{std::ssize(tensor->sizes)}) {
        axis = index.variable_element;
      }
      if (!axis) axis = find_partial_axis(*tensor, method.get_tensor(rows));
      indices[axis.value_or(kUnknownAxis)] = index;
    }
    record_write(scope, target, rows, indices);
    return target;
  }

  /// Returns null unless `value` is a list of tensors or integers.
  static const std::vector<ValueId>* find_list_items(const Method& method, ValueId value) {
    if (const auto* tensors = method.get_if<TensorList>(value)) return &tensors->items;
    const auto* integers = method.get_if<IntList>(value);
    return integers ? &integers->items : nullptr;
  }

  /// Sets the `attended_row_count` of the buffer `buffer_index` to the size of `tensor` along `axis`, which may be
  /// negative. Does nothing if the buffer, the tensor or the axis does not exist.
  void record_attended_rows(std::optional<int> buffer_index, const Tensor* tensor, int axis) {
    if (const auto wrapped_axis = tensor ? ops::wrap_axis(axis, tensor->sizes.size()) : std::nullopt;
        buffer_index && wrapped_axis)
      buffers_[*buffer_index].attended_row_count = tensor->sizes[*wrapped_axis];
  }

  /// Returns the fact for the result of a matrix product, and records the key and value uses if the product completes a
  /// decomposed attention: matmul(softmax(matmul(query, keys)), values), where the softmax may itself be decomposed.
  CacheFact record_matmul(const Scope& scope, const KernelCall& call, const CacheFact& input_fact) {
    const std::optional<int> value_buffer_index = input_fact.content_source,
                             key_buffer_index = input_fact.scores_source;
    std::optional<int> attention_index = input_fact.attention_index;
    const Tensor* left_operand = scope.get_method().get_tensor(call.args.front());
    if (!attention_index && input_fact.is_reduced && key_buffer_index && value_buffer_index &&
        patterns_[*key_buffer_index].write && patterns_[*value_buffer_index].write) {
      attention_index = attention_count_++;
      patterns_[*key_buffer_index].key_uses.push_back(*attention_index);
      record_attended_rows(key_buffer_index, left_operand, /*axis=*/-1);
    }
    if (!attention_index) return {.scores_source = value_buffer_index};
    if (value_buffer_index) patterns_[*value_buffer_index].value_uses.push_back(*attention_index);
    record_attended_rows(value_buffer_index, left_operand, /*axis=*/-1);
    return {};
  }

  void record_attention(const Scope& scope, const KernelCall& call) {
    const auto get_argument = [&](std::string_view name) { return scope.get_method().find_argument(call, name); };
    const bool updates_cache = get_argument("key_cache") != kNoValue;
    const auto key_buffer_index = scope.get_fact(get_argument(updates_cache ? "key_cache" : "key")).content_source;
    const auto value_buffer_index =
        scope.get_fact(get_argument(updates_cache ? "value_cache" : "value")).content_source;
    if (updates_cache) {
      // The caches are [batch, position, head, feature] with `SequenceBeforeHeads`, and otherwise have the position and
      // head axes swapped.
      const int position_axis = ops::get_def(scope.get_method(), call).has(ops::Trait::SequenceBeforeHeads) ? 1 : 2;
      const ValueId position = get_argument(get_argument("position") != kNoValue ? "position" : "start_pos");
      const std::map<int, IndexSource> indices{{position_axis, scope.get_fact(position).index}};
      record_write(scope, get_argument("key_cache"), get_argument("key"), indices);
      record_write(scope, get_argument("value_cache"), get_argument("value"), indices);
    }
    for (const char* name : {"k_scales", "k_zero_points"})
      merge_content_sources(key_buffer_index, scope.get_fact(get_argument(name)).content_source);
    for (const char* name : {"v_scales", "v_zero_points"})
      merge_content_sources(value_buffer_index, scope.get_fact(get_argument(name)).content_source);
    const int key_axis = ops::get_def(scope.get_method(), call).has(ops::Trait::SequenceBeforeHeads) ? 1 : -2;
    for (const std::optional<int> buffer_index : {key_buffer_index, value_buffer_index})
      record_attended_rows(buffer_index, scope.get_method().get_tensor(get_argument("key")), key_axis);
    if (key_buffer_index) patterns_[*key_buffer_index].key_uses.push_back(attention_count_);
    if (value_buffer_index) patterns_[*value_buffer_index].value_uses.push_back(attention_count_);
    if (key_buffer_index || value_buffer_index) ++attention_count_;
  }

  /// The transfer function: returns the fact for the result of `call`, and records the call's accesses in `patterns_`.
  /// `input_fact` is the merge of the facts of the call's operands.
  CacheFact compute_result_fact(const Scope& scope, const KernelCall& call, const CacheFact& input_fact) {
    const Method& method = scope.get_method();
    const ops::OperatorDef& def = ops::get_def(method, call);
    const auto get_argument = [&](std::string_view parameter) { return method.find_argument(call, parameter); };
    CacheFact result{.index = input_fact.index};
    switch (def.kind) {
      case OperatorKind::Update:
        result = scope.get_fact(record_update(scope, call));
        result.index.merge(input_fact.index);
        return result;
      case OperatorKind::Layout: {
        const auto* concat_inputs = method.get_if<TensorList>(get_argument("tensors"));
        const ValueId source =
            concat_inputs && !concat_inputs->items.empty()
                ? concat_inputs->items[0]
                : find_any_argument(method, call, {ops::get_source_parameter(def)}, call.args.front());
        const Tensor* source_tensor = method.get_tensor(source);
        const Tensor* out = method.get_tensor(get_argument("out"));
        result = input_fact;
        result.copy_source = scope.get_fact(source).copy_source;
        result.constant_value = get_constant_int(scope, source);
        result.slice_source_id = scope.get_fact(source).slice_source_id;
        result.is_permuted = scope.get_fact(source).is_permuted || def.copy_kind == ops::CopyKind::Permute ||
                             def.copy_kind == ops::CopyKind::SwapAxes;
        if (concat_inputs && out && out->sizes == Shape{std::ssize(concat_inputs->items)}) {
          for (int element_index = 0; element_index < std::ssize(concat_inputs->items); ++element_index) {
            if (scope.get_fact(concat_inputs->items[element_index]).index.is_input_dependent)
              result.index.variable_element = element_index;
          }
        }
        const bool is_slice = def.copy_kind == ops::CopyKind::Slice || def.copy_kind == ops::CopyKind::MultiAxisSlice;
        if (is_slice && source_tensor && out && out->get_size_bytes() < source_tensor->get_size_bytes())
          result.slice_source_id = scope.get_fact(source).tensor_id;
        if (concat_inputs && concat_inputs->items.size() == 2 && source_tensor) {
          // Concatenating a buffer with new rows counts as a write whose index depends on no input.
          const std::int64_t dim = get_constant_int(scope, get_argument("dim")).value_or(0);
          record_write(scope, source, concat_inputs->items[1],
                       {{ops::wrap_axis(dim, source_tensor->sizes.size()).value_or(kUnknownAxis), {}}});
        }
        return result;
      }
      case OperatorKind::Gather: {
        const ValueId source = find_any_argument(method, call, {"self", "weight"}, call.args.front());
        result.content_source = scope.get_fact(source).content_source;
        if (result.content_source && input_fact.index.table_input)
          patterns_[*result.content_source].read_table_inputs.push_back(*input_fact.index.table_input);
        return result;
      }
      case OperatorKind::Create:
        result.constant_value = get_constant_int(scope, find_any_argument(method, call, {"s", "fill_value"}));
        return result;
      case OperatorKind::Quantize:
        // A quantized graph may write its new rows to a quantized copy of a floating-point buffer.
        result = input_fact;
        result.copy_source = scope.get_fact(call.args.front()).copy_source;
        result.is_permuted = scope.get_fact(call.args.front()).is_permuted;
        return result;
      case OperatorKind::Scalar:
      case OperatorKind::Elementwise:
        result = input_fact;
        if (def.has(ops::Trait::Modulo)) {
          result.index.modulus = get_constant_int(scope, call.args[1]).value_or(0);
        }
        return result;
      case OperatorKind::MatMul:
        return record_matmul(scope, call, input_fact);
      case OperatorKind::Softmax:
        if (!input_fact.scores_source) return {};
        patterns_[*input_fact.scores_source].key_uses.push_back(attention_count_);
        record_attended_rows(input_fact.scores_source, method.get_tensor(call.args.front()), /*axis=*/-1);
        return {.attention_index = attention_count_++};
      case OperatorKind::Reduction:
        result.is_reduced = input_fact.scores_source.has_value();
        return result;
      case OperatorKind::Attention:
        record_attention(scope, call);
        return {};
      default:
        return result;
    }
  }

  void visit_instruction(Scope& scope, int instruction_index) override {
    const Method& method = scope.get_method();
    const KernelCall* call = method.instructions[instruction_index].get_kernel_call();
    const bool is_opaque = !call || !method.operators[call->op].spec;
    const auto accesses = scope.analysis.dataflow.get_accesses(instruction_index);
    CacheFact input_fact;
    for (const Access& access : accesses) {
      const CacheFact& fact = scope.facts[access.storage];
      if (is_opaque && access.is_read() && fact.content_source)
        patterns_[*fact.content_source].has_opaque_reader = true;
      if (access.kind != AccessKind::Read) continue;
      const bool is_rescale = call && (method.operators[call->op].get_kind() == OperatorKind::Elementwise ||
                                       method.operators[call->op].get_kind() == OperatorKind::Quantize);
      input_fact.content_source = is_rescale || !input_fact.content_source
                                      ? merge_content_sources(input_fact.content_source, fact.content_source)
                                      : input_fact.content_source;
      if (!input_fact.scores_source) input_fact.scores_source = fact.scores_source;
      if (!input_fact.attention_index) input_fact.attention_index = fact.attention_index;
      input_fact.is_reduced |= fact.is_reduced;
      input_fact.index.merge(fact.index);
    }
    const CacheFact result = is_opaque || call->args.empty() ? CacheFact{.index = input_fact.index}
                                                             : compute_result_fact(scope, *call, input_fact);
    for (const Access& access : accesses) {
      // A write to state does not replace the state's own fact.
      if (access.kind != AccessKind::Write ||
          scope.analysis.dataflow.storages[access.storage].kind == StorageKind::State)
        continue;
      CacheFact& fact = scope.facts[access.storage] = result;
      const Tensor* tensor = method.get_tensor(access.value);
      // Only an integer tensor of at least 16 bits can hold an index. Core ML narrows indices to 16 bits.
      if (tensor && (!is_integer(tensor->dtype) || get_element_bytes(tensor->dtype) < 2)) fact.index = {};
      fact.tensor_id = ++last_tensor_id_;
    }
  }

  const MethodAnalysis& analysis_;
  bool tracks_constants_ = false;  ///< Whether constants of backend graphs are analyzed as if they were state.
  std::vector<Buffer> buffers_;    ///< The state of `analysis_`, and then the tracked constants.
  std::vector<CacheAccessPattern> patterns_;  ///< Parallel to `buffers_`.
  /// Maps the index in `buffers_` of each constant to its delegate, or to nullopt if it is in the method itself.
  std::map<int, std::optional<DelegateId>> constant_owners_;
  std::map<std::optional<DelegateId>, std::vector<int>> state_indices_by_delegate_;
  int attention_count_ = 0;
  int last_tensor_id_ = 0;  ///< The last `CacheFact::tensor_id` that was assigned.
};

}  // namespace

std::vector<CacheAccessPattern> find_cache_access_patterns(const MethodAnalysis& analysis) {
  return analysis.state.empty() ? std::vector<CacheAccessPattern>() : CacheAccessAnalysis(analysis).find_patterns();
}

std::vector<FrozenCacheBuffer> find_frozen_cache_buffers(const MethodAnalysis& analysis) {
  const auto has_update = [](const Method* graph) {
    return graph && std::ranges::contains(graph->operators, OperatorKind::Update, &Operator::get_kind);
  };
  const Method& method = *analysis.method;
  const bool may_update_constant =
      (method.graph_traits.is_backend_graph && has_update(&method)) ||
      std::ranges::any_of(method.delegates, [&](const Delegate& delegate) { return has_update(delegate.graph.get()); });
  return may_update_constant ? CacheAccessAnalysis(analysis).find_frozen_buffers() : std::vector<FrozenCacheBuffer>();
}

}  // namespace ptescope::analysis
