#include "core/analysis/decoder_structure.h"

#include <fmt/format.h>
#include <rapidcheck.h>

#include "core/analysis/describe.h"
#include "core/check/check.h"
#include "core/plan/replan.h"
#include "core/report/state_matrix.h"
#include "core/report/summary.h"
#include "core/support/json.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::analysis {
namespace {

using testing::ElementsAre;

std::vector<std::string> describe_layer_groups(const Analysis& analysis) {
  std::vector<std::string> lines;
  for (const LayerGroup& group : group_decoder_layers(analysis))
    lines.push_back(fmt::format("{}: {} ({} B)", group.layer_ranges, group.description, group.state_bytes));
  return lines;
}

TEST(DecoderStructure, EachLayerHasItsOwnCacheLayout) {
  const auto analysis = load_and_analyze("decoder-sliding-window/model.pte");
  EXPECT_EQ(describe_kv_cache(*analysis->cache),
            "ring and direct, 3.00 KiB, owned by the method; 2 layers, 32 positions");
  EXPECT_THAT(describe_layer_groups(*analysis),
              ElementsAre("0: attention with a ring cache of 16 positions (1024 B)",
                          "1: attention with a direct cache of 32 positions (2048 B)"));
}

TEST(DecoderStructure, HybridCountsTheLayersWithoutACache) {
  const auto analysis = load_and_analyze("decoder-short-convolution/model.pte");
  EXPECT_THAT(describe_layer_groups(*analysis),
              ElementsAre("0, 2: convolution state, reset at position 0 (256 B)",
                          "1: attention with a direct cache of 32 positions (2048 B)"));
  const report::StateMatrix matrix(analysis);
  std::vector<std::string> contents;
  for (int row = 0; row < matrix.get_row_count(); ++row)
    contents.push_back(matrix.format_cache_content(matrix.find_buffer(row)));
  EXPECT_THAT(contents,
              testing::UnorderedElementsAre("convolution state of layer 0, reset at position 0", "keys of layer 1",
                                            "values of layer 1", "convolution state of layer 2, reset at position 0"));
}

TEST(DecoderStructure, ConvolutionAndRecurrentStateShareOneLayer) {
  const auto analysis = load_and_analyze("decoder-delta-rule/model.pte");
  const auto json = report::serialize_summary(*analysis)["decoder"]["layers"];
  ASSERT_EQ(json.size(), 2);
  EXPECT_EQ(json[0]["state"].dump(),
            R"([{"kind":"convolution state","bytes":768},{"kind":"recurrent state","bytes":512}])");
  EXPECT_EQ(json[0]["reset_at_position_zero"], true);
  EXPECT_EQ(json[1]["layout"], "direct");
}

TEST(DecoderStructure, ActiveWeightsExcludeUnselectedExperts) {
  const auto analysis = load_and_analyze("decoder-experts/model.pte");
  const MethodLayers& method_layers = analysis->decoder->get_main_layers();
  // Each of 4 experts has 3 float32 matrices of 16 × 16.
  constexpr std::uint64_t kExpertBytes = 3 * 16 * 16 * 4;
  ASSERT_EQ(method_layers.layers.size(), 2);
  for (const DecoderLayer& layer : method_layers.layers) {
    ASSERT_TRUE(layer.experts);
    EXPECT_EQ(std::tuple(layer.experts->count, layer.experts->active_count, layer.experts->bytes),
              std::tuple(4, 2, 4 * kExpertBytes));
  }
  EXPECT_EQ(method_layers.weight_bytes - method_layers.get_active_weight_bytes(), 2 * 2 * kExpertBytes);
  EXPECT_THAT(describe_outline(analysis->methods[0].outline), testing::HasSubstr("norm, experts"));
}

TEST(DecoderStructure, PlainDecodersNeedNoLayerTable) {
  for (const std::string name : {"direct-bthd", "ring", "quantised-int8", "paged-bs1-4", "sharded-bs1"}) {
    const auto analysis = load_and_analyze(name + "/model.pte");
    ASSERT_TRUE(analysis->decoder) << name;
    EXPECT_EQ(analysis->decoder->get_main_layers().layers.size(), 2) << name;
    EXPECT_THAT(describe_layer_groups(*analysis), testing::IsEmpty()) << name;
  }
  // Its queries, keys and values are separate inputs, which is not cross-attention.
  EXPECT_THAT(describe_layer_groups(*load_and_analyze("vulkan-cache/model.pte")), testing::IsEmpty());
  for (const std::string name : {"state-never-reset", "portable-classifier"})
    EXPECT_FALSE(load_and_analyze(name + "/model.pte")->decoder) << name;
}

TEST(DecoderStructure, DefaultExportsHaveNoWarningAndNoStateThatIsNeverReset) {
  for (const std::string name : {"sliding-window", "short-convolution", "delta-rule", "experts", "cross-attention"}) {
    for (const check::Finding& finding : check::run_checks(*load_and_analyze("decoder-" + name + "/model.pte"))) {
      EXPECT_EQ(finding.severity, check::Severity::Note) << name << ": " << finding.message;
      EXPECT_NE(finding.rule, "state-never-reset") << name;
    }
  }
}

TEST(DecoderStructure, CrossAttentionKeysAreReportedIfEachCallComputesThem) {
  const auto analysis = load_and_analyze("decoder-cross-attention/model.pte");
  EXPECT_THAT(describe_layer_groups(*analysis),
              ElementsAre("0–1: attention with a direct cache of 32 positions; cross-attention (8192 B)"));
  const std::vector<check::Finding> findings = check::run_checks(*analysis);
  const auto finding = std::ranges::find(findings, "recomputed-cross-attention", &check::Finding::rule);
  ASSERT_NE(finding, findings.end());
  // In each of 2 layers, 2 projections multiply 96 encoder positions by a matrix of 16 × 16.
  EXPECT_EQ(finding->flop_count, 2 * 2 * 96 * 16 * 16 * 2);
}

enum class TestLayer { Attention, SharedAttention, CrossAttention, Convolution, Recurrent };

/// Builds a decoder of one token per call. A `CrossAttention` element adds to the preceding layer, and overwrites a
/// cache in each call. A `SharedAttention` layer reads the cache of the latest `Attention` layer.
class TestDecoderBuilder {
 public:
  Program build_decoder(const std::vector<TestLayer>& layers) {
    std::vector<std::array<ValueId, 2>> state;
    for (const TestLayer layer : layers) {
      const Shape shape = layer == TestLayer::Recurrent ? Shape{1, 1, kWidth} : Shape{1, kRowCount, kWidth};
      const int buffer_count = layer == TestLayer::SharedAttention ? 0 : layer >= TestLayer::Convolution ? 1 : 2;
      std::array<ValueId, 2>& buffers = state.emplace_back();
      for (int index = 0; index < buffer_count; ++index) buffers[index] = builder_.add_tensor(shape);
    }
    const ValueId tokens = builder_.add_input({1, 1}, DType::Int64), position = builder_.add_input({1}, DType::Int64),
                  encoded = builder_.add_input({1, kRowCount, kWidth});
    const ValueId flag = builder_.add_value(false);
    ValueId x = builder_.add_call("aten::embedding.out", {make_weight({kWidth, kWidth}), tokens, builder_.add_int(-1),
                                                          flag, flag, builder_.add_tensor({1, 1, kWidth})});
    std::array<ValueId, 2> cache{};
    for (std::size_t index = 0; index < layers.size(); ++index) {
      ValueId mixed = kNoValue;
      if (layers[index] == TestLayer::Attention) {
        for (const int side : {0, 1}) cache[side] = write_rows(state[index][side], position, project(x));
      }
      if (layers[index] == TestLayer::CrossAttention) {
        const ValueId all_rows =
            builder_.add_constant({kRowCount}, std::vector<std::int64_t>{0, 1, 2, 3}, DType::Int64);
        const ValueId keys = write_rows(state[index][0], all_rows, project(encoded));
        mixed = attend(project(x), keys, write_rows(state[index][1], all_rows, project(encoded)));
      } else if (layers[index] == TestLayer::Convolution) {
        const ValueId window =
            builder_.add_call("aten::cat.out", {builder_.add_value(TensorList{{state[index][0], project(x)}}),
                                                builder_.add_int(1), builder_.add_tensor({1, kRowCount + 1, kWidth})});
        write_back(state[index][0],
                   builder_.add_call("aten::slice_copy.Tensor_out",
                                     {window, builder_.add_int(1), builder_.add_int(1), builder_.add_none(),
                                      builder_.add_int(1), builder_.add_tensor({1, kRowCount, kWidth})}));
        mixed = builder_.add_call("aten::bmm.out",
                                  {make_weight({1, 1, kRowCount + 1}), window, builder_.add_tensor({1, 1, kWidth})});
      } else if (layers[index] == TestLayer::Recurrent) {
        mixed = add(state[index][0], project(x));
        write_back(state[index][0], mixed);
      } else {
        mixed = attend(project(x), cache[0], cache[1]);
      }
      x = add(x, project(mixed));
    }
    return builder_.build_program({project(x)});
  }

 private:
  static constexpr std::int64_t kWidth = 8, kRowCount = 4;

  ValueId make_weight(const Shape& shape) {
    return builder_.add_constant(shape, std::vector<float>(get_element_count(shape)));
  }
  ValueId project(ValueId x) {
    return builder_.add_same_shape_call("aten::bmm.out", {x, make_weight({1, kWidth, kWidth})});
  }
  ValueId add(ValueId left, ValueId right) {
    return builder_.add_same_shape_call("aten::add.out", {left, right, builder_.add_int(1)});
  }
  void write_back(ValueId buffer, ValueId value) {
    builder_.add_call("aten::copy_", {buffer, value, builder_.add_value(false)});
  }
  ValueId write_rows(ValueId buffer, ValueId row_indices, ValueId rows) {
    const ValueId indices = builder_.add_value(TensorList{{kNoValue, row_indices}, /*has_optional_items=*/true});
    const ValueId updated =
        builder_.add_same_shape_call("aten::index_put.out", {buffer, indices, rows, builder_.add_value(false)});
    write_back(buffer, updated);
    return updated;
  }
  ValueId attend(ValueId query, ValueId keys, ValueId values) {
    const ValueId transposed =
        builder_.add_call("aten::permute_copy.out",
                          {keys, builder_.add_int_list({0, 2, 1}), builder_.add_tensor({1, kWidth, kRowCount})});
    const ValueId scores =
        builder_.add_call("aten::bmm.out", {query, transposed, builder_.add_tensor({1, 1, kRowCount})});
    const ValueId weights =
        builder_.add_same_shape_call("aten::_softmax.out", {scores, builder_.add_int(-1), builder_.add_value(false)});
    return builder_.add_call("aten::bmm.out", {weights, values, builder_.add_tensor({1, 1, kWidth})});
  }

  MethodBuilder builder_;
};

TEST(DecoderStructure, OverwrittenCrossAttentionCacheIsNeitherALayerNorAFault) {
  const auto analysis =
      analyze_program(TestDecoderBuilder().build_decoder({TestLayer::Attention, TestLayer::CrossAttention}));
  EXPECT_EQ(analysis->cache->layer_count, 1);
  EXPECT_EQ(analysis->cache->buffers.size(), 2);
  std::vector<std::string> findings;
  for (const check::Finding& finding : check::run_checks(*analysis))
    findings.push_back(fmt::format("{} {} {}", finding.rule, finding.subject, finding.locations.size()));
  EXPECT_THAT(findings, testing::UnorderedElementsAre("uninitialised-state read 2", "recomputed-cross-attention  2"));
  // The same holds once `replan` has made the updates in place.
  for (const check::Finding& finding : check::run_checks(*analyze_program(plan::replan(*analysis).program)))
    EXPECT_NE(finding.rule, "state-never-reset");
}

TEST(DecoderStructure, RecoversAnySequenceOfLayers) {
  EXPECT_TRUE(rc::check([] {
    std::vector<TestLayer> layers{TestLayer::Attention};
    for (const int kind :
         *rc::gen::resize(8, rc::gen::container<std::vector<int>>(rc::gen::resize(100, rc::gen::inRange(0, 5)))))
      layers.push_back(static_cast<TestLayer>(kind));
    const auto analysis = analyze_program(TestDecoderBuilder().build_decoder(layers));
    const std::vector<DecoderLayer>& actual = analysis->decoder->get_main_layers().layers;
    RC_ASSERT(std::ssize(actual) == std::ssize(layers) - std::ranges::count(layers, TestLayer::CrossAttention));
    int layer_index = -1, cache_layer_index = 0;
    for (const TestLayer layer : layers) {
      if (layer == TestLayer::CrossAttention) {
        RC_ASSERT(actual[layer_index].state_bytes.contains(LayerStateKind::CrossAttentionCache));
        continue;
      }
      const DecoderLayer& actual_layer = actual[++layer_index];
      if (layer == TestLayer::Attention) cache_layer_index = layer_index;
      RC_ASSERT(actual_layer.cache_layout.has_value() == (layer == TestLayer::Attention));
      RC_ASSERT(actual_layer.cache_source_layer.value_or(-1) ==
                (layer == TestLayer::SharedAttention ? cache_layer_index : -1));
      RC_ASSERT(actual_layer.state_bytes.contains(LayerStateKind::Convolution) == (layer == TestLayer::Convolution));
      RC_ASSERT(actual_layer.state_bytes.contains(LayerStateKind::Recurrent) == (layer == TestLayer::Recurrent));
    }
  }));
}

}  // namespace
}  // namespace ptescope::analysis
