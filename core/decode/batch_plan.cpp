#include "core/decode/batch_plan.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <set>

#include "core/decode/arrays.h"
#include "core/runtime/inputs.h"
#include "core/support/error.h"

namespace ptescope::decode {
namespace {

const Tensor* find_input_tensor(const analysis::Analysis& analysis, const EntryPoint& entry, InputRole role) {
  const Method& method = *analysis.methods[entry.method].method;
  const auto role_iterator = std::ranges::find(entry.roles, role);
  return role_iterator == entry.roles.end() ? nullptr
                                            : method.get_tensor(method.inputs[role_iterator - entry.roles.begin()]);
}

std::int64_t get_page_size(const analysis::Analysis& analysis) {
  if (!analysis.cache || analysis.cache->page_size.value_or(0) <= 0 || !analysis.cache->page_count) {
    throw_error("the method takes a page table, but the page size and page count are unknown");
  }
  return *analysis.cache->page_size;
}

/// Returns true if `entry` has no per-sequence position or length input, so all sequences are at the same position.
bool has_shared_position(const analysis::Analysis& analysis, const EntryPoint& entry) {
  const bool is_per_token = entry.has_role(InputRole::Positions);
  if (!is_per_token && !entry.has_role(InputRole::StartPosition)) return !entry.has_role(InputRole::Lengths);
  const Tensor* position =
      find_input_tensor(analysis, entry, is_per_token ? InputRole::Positions : InputRole::StartPosition);
  return !position ||
         get_element_count(position->sizes) < entry.batch_size * (is_per_token ? entry.max_token_count : 1);
}

/// Returns the tokens per sequence, including padding, of a call that should process `requested_count` tokens. The
/// result is at most `entry.max_token_count`.
std::int64_t compute_call_token_count(const analysis::Analysis& analysis, const EntryPoint& entry,
                                      std::int64_t requested_count) {
  if (!entry.is_dynamic) return entry.max_token_count;
  if (entry.requires_position_zero && entry.has_role(InputRole::PageTable)) {
    // Round up to full pages, and to at least two, because torch.export specializes a dynamic size of 1.
    const std::int64_t page_size = get_page_size(analysis);
    requested_count = std::max<std::int64_t>(align_up(requested_count, page_size), 2 * page_size);
  }
  return std::min(requested_count, entry.max_token_count);
}

/// Allocates the lowest free pages to each sequence for every position that the call writes, including padding.
void allocate_pages(const analysis::Analysis& analysis, std::span<const Sequence> sequences, BatchPlan& batch_plan) {
  const std::int64_t page_size = get_page_size(analysis);
  std::set<int> used_pages;
  for (const Sequence& sequence : sequences) used_pages.insert_range(sequence.pages);
  int page_index = 0;
  for (int batch_index = 0; batch_index < std::ssize(sequences); ++batch_index) {
    const std::int64_t required_page_count =
        (batch_plan.sequence_plans[batch_index].start_position + batch_plan.token_count + page_size - 1) / page_size;
    for (std::int64_t page_count = std::ssize(sequences[batch_index].pages); page_count < required_page_count;
         ++page_count) {
      while (used_pages.contains(page_index)) ++page_index;
      if (page_index >= analysis.cache->page_count)
        throw_error("all {} pages of the cache are in use", *analysis.cache->page_count);
      batch_plan.sequence_plans[batch_index].new_pages.push_back(page_index++);
    }
  }
}

/// Builds the input tensors of one call.
struct BatchInputBuilder {
  const analysis::Analysis& analysis;
  const BatchPlan& batch_plan;
  std::span<const Sequence> sequences;

  /// Returns the value of a Lengths input: the sequence length after the call, limited to the call's positions.
  std::int64_t get_length(std::int64_t batch_index) const {
    const SequencePlan& sequence_plan = batch_plan.sequence_plans[batch_index];
    return std::clamp(sequence_plan.processed_token_count, sequence_plan.start_position + 1,
                      sequence_plan.start_position + batch_plan.token_count);
  }

  /// Returns the ID of the token at `token_index` within the call, or 0 as padding past the end of the sequence.
  double get_token(std::int64_t batch_index, std::int64_t token_index) const {
    const std::int64_t position = batch_plan.sequence_plans[batch_index].start_position + token_index;
    return position < sequences[batch_index].get_length() ? sequences[batch_index].tokens[position].token : 0;
  }

  /// Returns the cache page at `entry_index` in the sequence's page table. The method reads the entries past the
  /// sequence's last page but masks their contents, so those entries repeat the sequence's first page.
  double get_page(std::int64_t batch_index, std::int64_t entry_index) const {
    const std::vector<int>&old_pages = sequences[batch_index].pages,
          &new_pages = batch_plan.sequence_plans[batch_index].new_pages;
    if (entry_index >= std::ssize(old_pages) + std::ssize(new_pages)) entry_index = 0;
    return entry_index < std::ssize(old_pages) ? old_pages[entry_index] : new_pages[entry_index - old_pages.size()];
  }

  /// Returns an array of shape `sizes` with the dtype of `tensor`. Each element is `get_element(batch index, index
  /// within that sequence's elements)`. An input with no batch dimension has `batch_size` 1.
  template <class Element>
  static Array generate_array(const Tensor& tensor, Shape sizes, std::int64_t batch_size, const Element& get_element) {
    std::vector<double> values(get_element_count(sizes));
    const std::int64_t elements_per_sequence = std::ssize(values) / batch_size;
    for (std::int64_t index = 0; index < elements_per_sequence * batch_size; ++index)
      values[index] = get_element(index / elements_per_sequence, index % elements_per_sequence);
    return make_array(tensor.dtype, std::move(sizes), values);
  }

  /// Builds a causal mask if `tensor` has a query axis, and otherwise a mask of the keys within each sequence's length.
  Array build_mask(const Tensor& tensor) const {
    Shape sizes = tensor.sizes;
    const bool has_query_axis = sizes.size() > 2 || (sizes.size() == 2 && is_floating_point(tensor.dtype));
    if (tensor.dynamism != ShapeDynamism::Static && has_query_axis) sizes[sizes.size() - 2] = batch_plan.token_count;
    if (tensor.dynamism != ShapeDynamism::Static && batch_plan.entry.requires_position_zero)
      sizes.back() = batch_plan.token_count;
    const std::int64_t key_count = sizes.back();
    const std::int64_t batch_size =
        sizes.size() > 1 + has_query_axis && sizes[0] == batch_plan.entry.batch_size ? sizes[0] : 1;
    return generate_array(tensor, sizes, batch_size, [&](std::int64_t batch_index, std::int64_t index) {
      const bool is_visible =
          index % key_count < (has_query_axis ? batch_plan.sequence_plans[batch_index].start_position +
                                                    index / key_count % batch_plan.token_count + 1
                                              : get_length(batch_index));
      if (!is_floating_point(tensor.dtype)) return is_visible ? 1.0 : 0.0;
      return is_visible ? 0.0 : -std::numeric_limits<double>::infinity();
    });
  }

  Array build_input(InputRole role, const Tensor& tensor) const {
    Shape sizes = tensor.sizes;
    const std::int64_t batch_size = !sizes.empty() && sizes[0] == batch_plan.entry.batch_size ? sizes[0] : 1;
    const bool is_per_token = role == InputRole::Tokens || role == InputRole::Positions;
    if (tensor.dynamism != ShapeDynamism::Static && !sizes.empty()) {
      if (is_per_token) sizes.back() = batch_plan.token_count;
      if (role == InputRole::PageTable && batch_plan.entry.requires_position_zero)
        sizes.back() = batch_plan.token_count / get_page_size(analysis);
    }
    if (role == InputRole::Zeros || get_element_count(sizes) == 0) return make_zero_array(tensor.dtype, sizes);
    if (role == InputRole::Mask && !sizes.empty()) return build_mask(tensor);
    return generate_array(tensor, sizes, is_per_token && sizes.size() < 2 ? 1 : batch_size,
                          [&](std::int64_t batch_index, std::int64_t index) -> double {
                            switch (role) {
                              case InputRole::Tokens:
                                return get_token(batch_index, index);
                              case InputRole::StartPosition:
                                return batch_plan.sequence_plans[batch_index].start_position;
                              case InputRole::Positions:
                                return batch_plan.sequence_plans[batch_index].start_position + index;
                              case InputRole::Lengths:
                                return get_length(batch_index);
                              case InputRole::PageTable:
                                return get_page(batch_index, index);
                              // The remaining inputs, such as a rank-0 mask, are filled with ones.
                              default:
                                return 1;
                            }
                          });
  }
};

}  // namespace

std::vector<float> BatchPlan::extract_logits(std::span<const HostValue> outputs, int batch_index) const {
  const Array& logits_tensor = std::get<Array>(outputs[entry.output_index]);
  const std::uint64_t row_index =
      entry.returns_all_logits ? batch_index * token_count + get_last_token_index(batch_index) : batch_index;
  return read_floats(logits_tensor, row_index * logits_tensor.sizes.back(), logits_tensor.sizes.back());
}

BatchPlan plan_batch(const analysis::Analysis& analysis, const DecodePipeline& pipeline,
                     std::span<const Sequence> sequences, const std::vector<bool>& is_active) {
  const Sequence* limiting_sequence = nullptr;  // The active sequence with the fewest unprocessed (pending) tokens.
  std::int64_t max_length = 0;
  const auto count_pending_tokens = [](const Sequence& sequence) {
    return sequence.get_length() - sequence.processed_token_count;
  };
  for (int batch_index = 0; batch_index < std::ssize(sequences); ++batch_index) {
    if (!is_active[batch_index]) continue;
    if (!limiting_sequence || count_pending_tokens(sequences[batch_index]) < count_pending_tokens(*limiting_sequence))
      limiting_sequence = &sequences[batch_index];
    max_length = std::max(max_length, sequences[batch_index].get_length());
  }
  // Padding comes after the last real token. The logits of that token are then available only if the method returns
  // logits for every token, or selects the token by a Lengths input.
  const auto allows_padding = [](const EntryPoint& entry) {
    return entry.returns_all_logits || entry.has_role(InputRole::Lengths);
  };
  const auto can_use_prefill = [&](const EntryPoint& prefill) {
    if (prefill.requires_position_zero && limiting_sequence->processed_token_count > 0) return false;
    if (prefill.requires_position_zero && allows_padding(prefill)) return true;
    return count_pending_tokens(*limiting_sequence) >= (prefill.is_dynamic ? 2 : prefill.max_token_count);
  };
  BatchPlan batch_plan{.entry = pipeline.prefill && can_use_prefill(*pipeline.prefill) ? *pipeline.prefill
                                                                                       : pipeline.decoder};
  const EntryPoint& entry = batch_plan.entry;
  // In a ragged call, sequences of different lengths are each processed completely. Otherwise every active sequence
  // advances by the same `advance_count` tokens.
  const bool is_ragged = entry.requires_position_zero && allows_padding(entry) && !pipeline.stepwise;
  const std::int64_t advance_count =
      is_ragged ? entry.max_token_count
                : std::min(count_pending_tokens(*limiting_sequence), pipeline.stepwise ? 1 : entry.max_token_count);
  std::int64_t requested_count = !entry.requires_position_zero ? advance_count
                                 : is_ragged ? max_length
                                             : limiting_sequence->processed_token_count + advance_count;
  // A decoder without a KV cache reprocesses the whole sequence, so each call is longer than the last. Round the token
  // count up to a power of two, because ptescope's runtime compiles new GPU kernels for each new shape.
  if (pipeline.decoder.requires_position_zero && allows_padding(entry))
    requested_count = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(requested_count));
  batch_plan.token_count = compute_call_token_count(analysis, entry, requested_count);
  if (batch_plan.token_count > requested_count && !allows_padding(entry)) {
    throw_error("{} takes exactly {} tokens and returns logits only for the last, so {} tokens cannot be padded",
                analysis.methods[entry.method].method->name, batch_plan.token_count, requested_count);
  }

  // A call must not write past the context length, so near the end it starts earlier and reprocesses some tokens.
  const std::int64_t max_start_position =
      pipeline.context_length ? std::max<std::int64_t>(*pipeline.context_length - batch_plan.token_count, 0)
                              : limiting_sequence->processed_token_count + max_length;
  for (int batch_index = 0; batch_index < std::ssize(sequences); ++batch_index) {
    const Sequence& sequence = sequences[batch_index];
    SequencePlan& sequence_plan = batch_plan.sequence_plans.emplace_back(SequencePlan{
        .start_position = sequence.processed_token_count, .processed_token_count = sequence.processed_token_count});
    if (!is_active[batch_index])
      sequence_plan.start_position =
          has_shared_position(analysis, entry)
              ? limiting_sequence->processed_token_count
              : std::max<std::int64_t>(sequence.processed_token_count - batch_plan.token_count, 0);
    sequence_plan.start_position =
        entry.requires_position_zero ? 0 : std::min(sequence_plan.start_position, max_start_position);
    if (!is_active[batch_index]) continue;
    sequence_plan.processed_token_count =
        std::min({sequence.processed_token_count + advance_count, sequence.get_length(),
                  sequence_plan.start_position + batch_plan.token_count});
    sequence_plan.samples_token = sequence_plan.processed_token_count == sequence.get_length();
  }
  if (entry.has_role(InputRole::PageTable)) allocate_pages(analysis, sequences, batch_plan);
  return batch_plan;
}

BatchPlan plan_encoder_batch(const EntryPoint& encoder, std::span<const Sequence> prompts) {
  BatchPlan batch_plan{.entry = encoder};
  for (const Sequence& prompt : prompts) {
    batch_plan.sequence_plans.push_back({.processed_token_count = prompt.get_length()});
    batch_plan.token_count = std::max(batch_plan.token_count, prompt.get_length());
  }
  if (batch_plan.token_count > encoder.max_token_count)
    throw_error("the prompt has {} tokens, which exceeds the encoder's limit of {}", batch_plan.token_count,
                encoder.max_token_count);
  if (!encoder.is_dynamic) batch_plan.token_count = encoder.max_token_count;
  for (const Sequence& prompt : prompts) {
    if (prompt.get_length() > 0 && prompt.get_length() != batch_plan.token_count) {
      throw_error("expected encoder prompts of {} tokens, got {}; the decoder would attend to the padding",
                  batch_plan.token_count, prompt.get_length());
    }
  }
  return batch_plan;
}

std::vector<HostValue> build_batch_inputs(const analysis::Analysis& analysis, const BatchPlan& batch_plan,
                                          std::span<const Sequence> sequences, const HostValue& encoder_output) {
  const Method& method = *analysis.methods[batch_plan.entry.method].method;
  const BatchInputBuilder builder{analysis, batch_plan, sequences};
  std::vector<HostValue> inputs(method.inputs.size());
  for (std::size_t input_index = 0; input_index < inputs.size(); ++input_index) {
    const InputRole role = batch_plan.entry.roles[input_index];
    const Value& declared_input = method.values[method.inputs[input_index]];
    if (role == InputRole::EncoderOutput || role == InputRole::Embeddings) {
      inputs[input_index] = encoder_output;
    } else if (const auto* tensor = std::get_if<Tensor>(&declared_input)) {
      if (role != InputRole::State) inputs[input_index] = builder.build_input(role, *tensor);
    } else if (role == InputRole::StartPosition || role == InputRole::Lengths) {
      inputs[input_index] =
          role == InputRole::StartPosition ? batch_plan.sequence_plans[0].start_position : builder.get_length(0);
    } else {
      inputs[input_index] = runtime::to_host_value(declared_input);
    }
  }
  return inputs;
}

}  // namespace ptescope::decode
