// Tests state and KV caches inside the graph of a backend, independently of any payload format.

#include "core/check/check.h"
#include "core/diff/diff.h"
#include "core/plan/share/share_state.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::analysis {
namespace {

using testing::Contains;
using testing::HasSubstr;

struct DelegatedDecoderOptions {
  bool is_frozen = false;              ///< The caches are constants, and their updates are discarded.
  bool is_softmax_decomposed = false;  ///< The softmax is computed by `exp`, `sum` and `div`.
  bool is_write_permuted = false;  ///< Rows are written to a permuted copy of the cache, whose position axis is axis 0.
  std::int64_t softmax_dim = -1;
  DType dtype = DType::Float16;
};

/// Adds a cache of shape [2 heads, 8 positions, 4 features], writes `rows` to it at `position`, and returns its new
/// contents.
ValueId add_updated_cache(MethodBuilder& graph, const std::string& name, ValueId rows, ValueId position,
                          const DelegatedDecoderOptions& options) {
  Tensor buffer = Tensor::make_contiguous(options.dtype, {2, 8, 4});
  buffer.name = name;
  if (options.is_frozen) {
    buffer.source = DataSource::Embedded;
    buffer.data = Blob::from_vector(std::vector<std::byte>(buffer.get_size_bytes()));
  }
  const ValueId cache = graph.add_value(std::move(buffer));
  const auto swap_leading_axes = [&](ValueId source) {
    const Shape sizes = graph.method.get_tensor(source)->sizes;
    return graph.add_call("aten::permute_copy.out", {source, graph.add_int_list({1, 0, 2}),
                                                     graph.add_tensor({sizes[1], sizes[0], sizes[2]}, options.dtype)});
  };
  const auto write_rows = [&](ValueId target, std::vector<ValueId> indices, ValueId values) {
    return graph.add_same_shape_call(
        "aten::index_put.out", {target, graph.add_value(TensorList{std::move(indices), /*has_optional_items=*/true}),
                                values, /*accumulate*/ graph.add_value(false)});
  };
  const ValueId updated_cache =
      options.is_write_permuted
          ? swap_leading_axes(write_rows(swap_leading_axes(cache), {position}, swap_leading_axes(rows)))
          : write_rows(cache, {kNoValue, position}, rows);
  if (!options.is_frozen)
    graph.add_call("aten::copy_", {cache, updated_cache, /*non_blocking*/ graph.add_value(false)});
  return updated_cache;
}

/// Builds a method whose one delegate is an attention layer that owns its KV cache.
Method build_delegated_decoder(const DelegatedDecoderOptions& options, const std::string& name = "forward") {
  MethodBuilder graph;
  const ValueId rows = graph.add_input({2, 1, 4}, options.dtype);
  const ValueId position = graph.add_input({1}, DType::Int32);
  const ValueId keys = add_updated_cache(graph, "keys", rows, position, options);
  const ValueId values = add_updated_cache(graph, "values", rows, position, options);
  const ValueId transposed_keys = graph.add_call(
      "aten::permute_copy.out", {keys, graph.add_int_list({0, 2, 1}), graph.add_tensor({2, 4, 8}, options.dtype)});
  ValueId attention_weights =
      graph.add_call("aten::bmm.out", {rows, transposed_keys, graph.add_tensor({2, 1, 8}, options.dtype)});
  if (options.is_softmax_decomposed) {
    attention_weights = graph.add_same_shape_call("aten::exp.out", {attention_weights});
    const ValueId row_sums =
        graph.add_call("aten::sum.IntList_out", {attention_weights, graph.add_int_list({-1}), graph.add_value(true),
                                                 graph.add_none(), graph.add_tensor({2, 1, 1}, options.dtype)});
    attention_weights = graph.add_same_shape_call("aten::div.out", {attention_weights, row_sums});
  } else {
    attention_weights = graph.add_same_shape_call(
        "aten::_softmax.out", {attention_weights, graph.add_int(options.softmax_dim), graph.add_value(false)});
  }
  graph.method.outputs = {
      graph.add_call("aten::bmm.out", {attention_weights, values, graph.add_tensor({2, 1, 4}, options.dtype)})};
  graph.method.graph_traits = {.is_backend_graph = true, .has_device_tensors = true};
  graph.method.arenas.clear();
  for (Value& value : graph.method.values) {
    if (auto* tensor = std::get_if<Tensor>(&value)) tensor->placement.reset();
  }

  MethodBuilder builder(name);
  const std::vector args{builder.add_input({2, 1, 4}), builder.add_input({1}, DType::Int64),
                         builder.add_tensor({2, 1, 4})};
  const DelegateId delegate =
      builder.method.delegates.add({.backend = "GraphBackend", .graph = std::make_shared<Method>(graph.method)});
  builder.method.instructions.push_back({DelegateCall{delegate, args}});
  builder.method.outputs = {args.back()};
  return builder.method;
}

std::shared_ptr<const Analysis> analyze_delegated_decoder(const DelegatedDecoderOptions& options) {
  return analyze_program({.methods = {build_delegated_decoder(options)}});
}

std::vector<std::string> list_finding_subjects(const Analysis& analysis) {
  std::vector<std::string> subjects;
  for (const check::Finding& finding : check::run_checks(analysis)) subjects.push_back(finding.subject);
  return subjects;
}

/// Returns the messages of a diff from the default decoder to the decoder that is built with `options`.
std::vector<std::string> list_decoder_changes(const DelegatedDecoderOptions& options) {
  std::vector<std::string> messages;
  for (const diff::DiffChange& change :
       diff::compare_programs(*analyze_delegated_decoder({}), *analyze_delegated_decoder(options)).changes)
    messages.push_back(change.message);
  return messages;
}

TEST(PayloadState, CacheIsDetectedInEachForm) {
  for (const DelegatedDecoderOptions& options :
       {DelegatedDecoderOptions{}, {.is_softmax_decomposed = true}, {.is_write_permuted = true}}) {
    const auto analysis = analyze_delegated_decoder(options);
    ASSERT_TRUE(analysis->cache);
    EXPECT_EQ(analysis->cache->owner, StateOwner::Delegate);
    EXPECT_EQ(analysis->cache->layout, CacheLayout::Direct);
    EXPECT_EQ(analysis->cache->context_length, 8);
    EXPECT_EQ(analysis->cache->layer_count, 1);
    EXPECT_EQ(analysis->cache->position_inputs[0], 1);
    EXPECT_EQ(analysis->cache->buffers.at(0).shape, Shape({2, 8, 4}));
    EXPECT_EQ(analysis->cache->buffers.at(0).position_axis, 1);
    EXPECT_THAT(list_finding_subjects(*analysis), testing::IsEmpty());
  }
}

TEST(PayloadState, ConstantCacheIsFrozenState) {
  EXPECT_THAT(list_finding_subjects(*analyze_delegated_decoder({.is_frozen = true})),
              testing::ElementsAre("constant cache"));
  EXPECT_THAT(list_decoder_changes({.is_frozen = true, .dtype = DType::Float32}),
              Contains(HasSubstr("2 buffers (keys and values): became a constant")));
}

TEST(PayloadState, DiffReportsOperatorsAndArgumentsInsidePayload) {
  EXPECT_THAT(list_decoder_changes({}), testing::IsEmpty());
  EXPECT_THAT(list_decoder_changes({.is_softmax_decomposed = true}),
              testing::ElementsAre("Operators added inside GraphBackend: div, exp and sum.",
                                   "Operators removed inside GraphBackend: _softmax."));
  EXPECT_THAT(list_decoder_changes({.softmax_dim = 0}),
              testing::ElementsAre("Arguments changed inside GraphBackend: dim of _softmax from -1 to 0."));
}

TEST(PayloadState, CopiesInTwoMethodsAreReportedAndCannotBeShared) {
  const auto analysis = analyze_program({.methods = {build_delegated_decoder({}, "prefill"),
                                                     build_delegated_decoder({.dtype = DType::Float32}, "decode")}});
  EXPECT_THAT(list_finding_subjects(*analysis), testing::ElementsAre("delegate copies"));
  std::vector<std::string> notes;
  EXPECT_THAT(
      get_error_message([&] { plan::share_state(*analysis, /*matches=*/{}, /*overrides=*/{}, notes); }),
      HasSubstr(
          "the buffer keys (float16[2, 8, 4]) in the GraphBackend payload at instruction 0 of prefill may be a copy"));
}

}  // namespace
}  // namespace ptescope::analysis
