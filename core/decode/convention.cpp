#include "core/decode/convention.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>
#include <utility>

#include <fmt/ranges.h>

#include "core/analysis/runner_cache.h"
#include "core/ops/naming_conventions.h"
#include "core/support/error.h"

namespace ptescope::decode {
namespace {

/// Returns the first value of the first metadata method in `method_names` that exists and whose value is not negative.
std::optional<std::int64_t> find_metadata_value(const Program& program,
                                                std::initializer_list<std::string_view> method_names) {
  for (const std::string_view name : method_names) {
    if (const auto values = program.get_metadata(name); !values.empty() && values.front() >= 0) return values.front();
  }
  return std::nullopt;
}

/// Adds to `row_counts` the row count of each table that a gather or embedding operator reads, in `method` or in the
/// payload graphs of its delegates.
void collect_embedding_row_counts(const Method& method, std::set<std::int64_t>& row_counts) {
  for (const Instruction& instruction : method.instructions) {
    const KernelCall* call = instruction.get_kernel_call();
    if (!call || call->args.empty()) continue;
    const Operator& op = method.operators[call->op];
    if (op.get_kind() != OperatorKind::Gather && !ops::guess_trait(op, ops::Trait::EmbeddingLookup)) continue;
    if (const Tensor* table = method.get_tensor(call->args.front()); table && !table->sizes.empty()) {
      // In the TOSA format, a table has shape [1, rows, columns].
      row_counts.insert(table->sizes[table->sizes.size() == 3 && table->sizes[0] == 1 ? 1 : 0]);
    }
  }
  for (const Delegate& delegate : method.delegates) {
    if (delegate.graph) collect_embedding_row_counts(*delegate.graph, row_counts);
  }
}

/// Infers the role of each input of one method.
class InputRoleInference {
 public:
  InputRoleInference(const analysis::Analysis& analysis, int method_index, std::span<const RoleAssignment> assignments)
      : analysis_(analysis), method_analysis_(analysis.methods[method_index]), method_(*method_analysis_.method) {
    entry_.method = method_index;
    entry_.roles.resize(method_.inputs.size());
    for (const analysis::StateBuffer& state : method_analysis_.state) {
      if (state.input_index) entry_.roles[*state.input_index] = InputRole::State;
    }
    for (const RoleAssignment& assignment : assignments) {
      if ((assignment.method.empty() || assignment.method == method_.name) &&
          assignment.input_index < std::ssize(entry_.roles)) {
        entry_.roles[assignment.input_index] = assignment.role;
      }
    }
  }

  /// Returns nullopt if the method has no usable token or embedding input, or no float output. If `encoder` is set, an
  /// input that matches the encoder's output gets the role Embeddings or EncoderOutput.
  std::optional<EntryPoint> infer_entry_point(const std::optional<EntryPoint>& encoder) {
    if (encoder) assign_encoder_role(*encoder);
    // The tokens are the first integer input of rank 2 or, if there is none, of rank 1.
    if (!entry_.has_role(InputRole::Embeddings))
      assign_role(InputRole::Tokens, get_first(find_unassigned_integer_inputs(/*min_rank=*/2, /*max_rank=*/2)));
    if (!entry_.has_role(InputRole::Embeddings))
      assign_role(InputRole::Tokens, get_first(find_unassigned_integer_inputs(/*min_rank=*/1, /*max_rank=*/1)));
    if (!read_token_shape() || !select_logits_output()) return std::nullopt;
    assign_position_roles();
    for (int input_index = 0; input_index < std::ssize(entry_.roles); ++input_index) {
      if (entry_.roles[input_index] == InputRole::Unknown && !is_input_read(input_index))
        entry_.roles[input_index] = InputRole::Zeros;
    }
    const bool has_position_input = entry_.has_role(InputRole::StartPosition) || entry_.has_role(InputRole::Positions);
    const bool is_prefill_method = entry_.has_role(InputRole::Lengths) || method_.name.contains("prefill");
    entry_.requires_position_zero =
        !may_have_state() || (!has_position_input && entry_.max_token_count > 1 && is_prefill_method);
    return entry_;
  }

 private:
  static std::optional<int> get_first(const std::vector<int>& input_indices) {
    return input_indices.empty() ? std::nullopt : std::optional(input_indices.front());
  }
  const Tensor* get_input_tensor(int input_index) const { return method_.get_tensor(method_.inputs[input_index]); }

  bool is_input_read(int input_index) const {
    const auto storage = method_analysis_.dataflow.get_storage(method_.inputs[input_index]);
    return storage && !method_analysis_.dataflow.storages[*storage].accesses.empty();
  }

  /// Returns true if the method writes state, or has several inputs and an opaque delegate, which may hide a cache.
  bool may_have_state() const {
    const bool has_opaque_delegate =
        std::ranges::any_of(method_.delegates, [](const Delegate& delegate) { return !delegate.graph; });
    return std::ranges::any_of(method_analysis_.state, &analysis::StateBuffer::is_written) ||
           (has_opaque_delegate && method_.inputs.size() > 1);
  }

  /// Returns the indices of the integer inputs with no role and a rank in [min_rank, max_rank]. An Int has rank 0.
  std::vector<int> find_unassigned_integer_inputs(std::size_t min_rank, std::size_t max_rank) const {
    std::vector<int> input_indices;
    for (int input_index = 0; input_index < std::ssize(entry_.roles); ++input_index) {
      const Tensor* input_tensor = get_input_tensor(input_index);
      const std::size_t rank = input_tensor ? input_tensor->sizes.size() : 0;
      const bool is_integer_input = input_tensor ? is_integer(input_tensor->dtype)
                                                 : method_.get_if<std::int64_t>(method_.inputs[input_index]) != nullptr;
      if (entry_.roles[input_index] == InputRole::Unknown && is_integer_input && rank >= min_rank && rank <= max_rank) {
        input_indices.push_back(input_index);
      }
    }
    return input_indices;
  }

  /// Does nothing if `input_index` is nullopt or already has a role, or if another input has `role`.
  void assign_role(InputRole role, std::optional<int> input_index) {
    if (input_index && entry_.roles[*input_index] == InputRole::Unknown && !entry_.has_role(role))
      entry_.roles[*input_index] = role;
  }

  /// Assigns Embeddings or EncoderOutput to the first rank-3 input with the dtype and width of the encoder's output.
  void assign_encoder_role(const EntryPoint& encoder) {
    const Method& encoder_method = *analysis_.methods[encoder.method].method;
    const Tensor& encoder_output = *encoder_method.get_tensor(encoder_method.outputs[encoder.output_index]);
    const bool is_embedding_method = encoder_method.name.contains("embed");
    for (int input_index = 0; input_index < std::ssize(entry_.roles); ++input_index) {
      const Tensor* input_tensor = get_input_tensor(input_index);
      if (input_tensor && input_tensor->dtype == encoder_output.dtype && input_tensor->sizes.size() == 3 &&
          input_tensor->sizes[2] == encoder_output.sizes.back()) {
        assign_role(is_embedding_method ? InputRole::Embeddings : InputRole::EncoderOutput, input_index);
      }
    }
  }

  /// Sets the batch size and token count from the Tokens or Embeddings input. Returns false if that input is unusable.
  bool read_token_shape() {
    const InputRole role = entry_.has_role(InputRole::Embeddings) ? InputRole::Embeddings : InputRole::Tokens;
    const Tensor* tokens = entry_.has_role(role)
                               ? get_input_tensor(std::ranges::find(entry_.roles, role) - entry_.roles.begin())
                               : nullptr;
    if (!tokens || tokens->sizes.empty() || get_element_count(tokens->sizes) == 0) return false;
    const bool is_batched = tokens->sizes.size() > 1;
    constexpr std::int64_t kMaxBatchSize = 4096;
    if (is_batched && tokens->sizes[0] > kMaxBatchSize) return false;
    entry_.batch_size = is_batched ? static_cast<int>(tokens->sizes[0]) : 1;
    entry_.max_token_count = tokens->sizes[is_batched ? 1 : 0];
    entry_.is_dynamic = tokens->dynamism != ShapeDynamism::Static;
    return true;
  }

  /// Sets `output_index` to the non-state float output with the largest last dimension, and sets `returns_all_logits`.
  /// Returns false if there is no such output.
  bool select_logits_output() {
    const Tensor* widest_output = nullptr;
    for (int output_index = 0; output_index < std::ssize(method_.outputs); ++output_index) {
      const Tensor* output_tensor = method_.get_tensor(method_.outputs[output_index]);
      const bool is_state = std::ranges::contains(method_analysis_.state, std::optional(output_index),
                                                  &analysis::StateBuffer::output_index);
      if (!output_tensor || is_state || !is_floating_point(output_tensor->dtype) || output_tensor->sizes.empty() ||
          output_tensor->get_size_bytes() == 0)
        continue;
      if (widest_output && widest_output->sizes.back() >= output_tensor->sizes.back()) continue;
      widest_output = output_tensor;
      entry_.output_index = output_index;
    }
    entry_.returns_all_logits =
        widest_output && get_element_count(widest_output->sizes) / widest_output->sizes.back() ==
                             entry_.batch_size * entry_.max_token_count;
    return widest_output != nullptr;
  }

  /// `input_indices` selects a member of `KvCache` that holds one optional input index per method. Returns the element
  /// for this method, or nullopt if there is none or the program has no KV cache.
  std::optional<int> get_cache_input(const std::vector<std::optional<int>> analysis::KvCache::* input_indices) const {
    const auto& cache = analysis_.cache;
    return cache && entry_.method < std::ssize(*cache.*input_indices) ? (*cache.*input_indices)[entry_.method]
                                                                      : std::nullopt;
  }

  /// Gives the input at `input_index` the role Positions if it has one element per token, and otherwise StartPosition.
  /// Does nothing if `input_index` is nullopt, or if an input already has either role.
  void assign_position_role(std::optional<int> input_index) {
    if (!input_index || entry_.has_role(InputRole::StartPosition) || entry_.has_role(InputRole::Positions)) return;
    const Tensor* input_tensor = get_input_tensor(*input_index);
    const bool is_per_token = input_tensor && entry_.max_token_count > 1 &&
                              get_element_count(input_tensor->sizes) % entry_.max_token_count == 0 &&
                              input_tensor->sizes != Shape{entry_.batch_size};
    assign_role(is_per_token ? InputRole::Positions : InputRole::StartPosition, input_index);
  }

  /// Assigns the page table and position roles that the cache analysis found, and infers the rest from the signature.
  /// A page table, or an unassigned rank-2 integer input (taken to be an unused page table), implies the signatures of
  /// a paged-attention server (a "serving signature"):
  /// prefill(tokens, [start,] lengths, pages) and decode(tokens, lengths, start, pages).
  void assign_position_roles() {
    assign_role(InputRole::PageTable, get_cache_input(&analysis::KvCache::page_table_inputs));
    assign_position_role(get_cache_input(&analysis::KvCache::position_inputs));
    const bool is_serving_signature = entry_.has_role(InputRole::PageTable) ||
                                      !find_unassigned_integer_inputs(/*min_rank=*/2, /*max_rank=*/2).empty();
    std::vector<int> unassigned_inputs = find_unassigned_integer_inputs(/*min_rank=*/0, /*max_rank=*/1);
    if (is_serving_signature && unassigned_inputs.size() == 2)
      assign_position_role(unassigned_inputs[entry_.max_token_count == 1 ? 1 : 0]);
    if (!is_serving_signature && unassigned_inputs.size() == 1) assign_position_role(unassigned_inputs[0]);
    unassigned_inputs = find_unassigned_integer_inputs(/*min_rank=*/1, /*max_rank=*/1);
    if (is_serving_signature && unassigned_inputs.size() == 1) assign_role(InputRole::Lengths, unassigned_inputs[0]);
  }

  const analysis::Analysis& analysis_;
  const analysis::MethodAnalysis& method_analysis_;
  const Method& method_;
  EntryPoint entry_;
};

/// Returns the first method that has "encode" or "embed" in its name, takes tokens and returns a float tensor.
std::optional<EntryPoint> find_encoder(const analysis::Analysis& analysis,
                                       std::span<const RoleAssignment> assignments) {
  for (int method_index = 0; method_index < std::ssize(analysis.methods); ++method_index) {
    const Method& method = *analysis.methods[method_index].method;
    if (!method.name.contains("encode") && !method.name.contains("embed")) continue;
    std::optional<EntryPoint> entry =
        InputRoleInference(analysis, method_index, assignments).infer_entry_point(std::nullopt);
    if (entry) return entry;
  }
  return std::nullopt;
}

std::optional<std::int64_t> find_context_length(const analysis::Analysis& analysis) {
  const auto declared_length = find_metadata_value(*analysis.program, {"get_max_context_len"});
  const auto& cache = analysis.cache;
  if (cache && cache->owner == analysis::StateOwner::Runner) return analysis::get_allocated_position_count(*cache);
  if (cache && cache->context_length && cache->layout != analysis::CacheLayout::Ring) {
    return std::min(*cache->context_length, declared_length.value_or(*cache->context_length));
  }
  return declared_length ? declared_length : find_metadata_value(*analysis.program, {"get_max_seq_len"});
}

}  // namespace

std::string_view get_role_name(InputRole role) {
  switch (role) {
    case InputRole::Unknown:
      return "unknown";
    case InputRole::Tokens:
      return "tokens";
    case InputRole::StartPosition:
      return "start";
    case InputRole::Positions:
      return "positions";
    case InputRole::Lengths:
      return "lengths";
    case InputRole::PageTable:
      return "pages";
    case InputRole::Mask:
      return "mask";
    case InputRole::EncoderOutput:
      return "encoded";
    case InputRole::Embeddings:
      return "embeddings";
    case InputRole::State:
      return "state";
    case InputRole::Zeros:
      return "zeros";
  }
  std::unreachable();
}

RoleAssignment parse_role_assignment(std::string_view text) {
  const std::size_t equals_offset = std::min(text.rfind('='), text.size());
  const std::size_t index_offset = text.substr(0, equals_offset).rfind(':') + 1;
  RoleAssignment assignment{.method = std::string(text.substr(0, index_offset > 0 ? index_offset - 1 : 0)),
                            .input_index = -1};
  const char* end =
      std::from_chars(text.data() + index_offset, text.data() + equals_offset, assignment.input_index).ptr;
  std::vector<std::string_view> role_names;
  for (int index = 0; index < kInputRoleCount; ++index)
    role_names.push_back(get_role_name(static_cast<InputRole>(index)));
  const auto role = std::ranges::find(role_names, text.substr(std::min(equals_offset + 1, text.size())));
  if (end != text.data() + equals_offset || assignment.input_index < 0 || role == role_names.end()) {
    throw_error("'{}' is not [METHOD:]INDEX=ROLE; the roles are {}", text,
                fmt::join(role_names.begin() + 1, role_names.end(), ", "));
  }
  assignment.role = static_cast<InputRole>(role - role_names.begin());
  return assignment;
}

bool EntryPoint::has_role(InputRole role) const { return std::ranges::contains(roles, role); }

CallingConvention infer_calling_convention(const analysis::Analysis& analysis,
                                           std::span<const RoleAssignment> assignments) {
  const Program& program = *analysis.program;
  for (const RoleAssignment& assignment : assignments) {
    const auto has_input = [&](const Method& method) {
      return (assignment.method.empty() || assignment.method == method.name) &&
             assignment.input_index < std::ssize(method.inputs);
    };
    if (std::ranges::none_of(program.methods, has_input)) {
      throw_error("no method{} has an input with index {}",
                  assignment.method.empty() ? "" : " named " + assignment.method, assignment.input_index);
    }
  }
  CallingConvention convention{.encoder = find_encoder(analysis, assignments),
                               .context_length = find_context_length(analysis)};
  std::set<std::int64_t> embedding_row_counts;
  for (const Method& method : program.methods) collect_embedding_row_counts(method, embedding_row_counts);
  // A decoder's output width must equal the row count of an embedding table. That excludes an encoder such as BERT,
  // which also maps tokens to floats. The check is skipped if an opaque delegate may hide the table, if the user
  // assigned roles, or if the metadata declares a vocabulary size.
  const bool skip_vocab_check =
      analysis.has_opaque_delegate() || !assignments.empty() || find_metadata_value(program, {"get_vocab_size"});
  for (int method_index = 0; method_index < std::ssize(analysis.methods); ++method_index) {
    if (convention.encoder && convention.encoder->method == method_index) continue;
    const auto entry = InputRoleInference(analysis, method_index, assignments).infer_entry_point(convention.encoder);
    if (!entry) continue;
    const Method& method = program.methods[method_index];
    const std::int64_t logit_count = method.get_tensor(method.outputs[entry->output_index])->sizes.back();
    if (!skip_vocab_check && !embedding_row_counts.contains(logit_count)) continue;
    convention.decoders.push_back(*entry);
    convention.vocab_size = std::max(convention.vocab_size, logit_count);
  }
  convention.bos = find_metadata_value(program, {"get_bos_id"});
  convention.decoder_start_token =
      find_metadata_value(program, {"decoder_start_token_id", "get_decoder_start_token_id"}).value_or(0);
  for (const char* name : {"get_eos_ids", "get_eos_id"}) {
    for (const std::int64_t token : program.get_metadata(name))
      convention.eos_tokens.push_back(static_cast<Token>(token));
  }
  return convention;
}

}  // namespace ptescope::decode
