#include <schema/xnnpack_generated.h>

#include "core/backends/flatbuffer_payload.h"
#include "core/backends/xnnpack/graph_terms.h"
#include "core/backends/xnnpack/node_types.h"
#include "core/backends/xnnpack/reader.h"
#include "core/backends/xnnpack/round_trip.h"
#include "core/backends/xnnpack/serializer.h"
#include "core/backends/xnnpack/surgery.h"
#include "core/format/load.h"
#include "core/ops/operator_def.h"
#include "tests/support/testing.h"

namespace ptescope::backends::xnnpack {
namespace {

constexpr std::array kXnnpackFixtures{"bundles/xnnpack-int8-block.bpte", "v0.4-cnn-xnnpack/model.pte",
                                      "xnnpack-8da4w/model.pte", "xnnpack-kv-cache/model.pte"};

/// Returns a delegate with `payload`, decoded with the named data of `program`.
Delegate import_xnnpack_payload(const Blob& payload, Program& program) {
  Method method;
  method.delegates.add({std::string(kBackendId), payload});
  format::import_payloads(method, program);
  return method.delegates.front();
}

TEST(XnnpackRoundTrip, RetainsEveryPayloadAndItsKeys) {
  for (const char* fixture_name : kXnnpackFixtures) {
    SCOPED_TRACE(fixture_name);
    Program program = load_program(get_fixture_path(fixture_name));
    ASSERT_FALSE(program.methods[0].delegates.empty());
    for (const Delegate& delegate : program.methods[0].delegates) {
      EXPECT_EQ(find_round_trip_loss(delegate), std::nullopt);
      const Delegate copy = import_xnnpack_payload(serialize_graph(*delegate.graph, program.named_data), program);
      EXPECT_TRUE(have_equal_terms(*delegate.graph, *copy.graph));
      EXPECT_THAT(copy.named_data_keys, testing::IsSupersetOf(delegate.named_data_keys));
    }
  }
}

TEST(XnnpackRoundTrip, WritesEveryNodeTypeWithItsFlagsAndDebugHandle) {
  Program program;
  for (int type = 1; type <= static_cast<int>(xnn::XNodeUnion::MAX); ++type) {
    const NodeType& node_type = get_node_type(static_cast<xnn::XNodeUnion>(type));
    SCOPED_TRACE(node_type.operator_name);
    GraphComposer composer;
    const Tensor tensor = Tensor::make_contiguous(DType::Float16, {1, 2, 2, 4});
    std::vector<ValueId> args;
    for (const Parameter& parameter : ops::find_operator(node_type.operator_name)->parameters) {
      const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
        return std::ranges::contains(names, parameter.name);
      };
      if (parameter.access == AccessKind::Write) {
        composer.add_output(args.emplace_back(composer.add_tensor(tensor)));
      } else if (parameter.name == "tensors") {
        TensorList list;
        while (list.items.size() < node_type.list_length) list.items.push_back(composer.add_input(tensor));
        args.push_back(composer.add_value(list));
      } else if (is_one_of({"transposed", "keepdim", "align_corners"})) {
        args.push_back(composer.add_value(true));
      } else if (is_one_of({"min", "max", "alpha", "negative_slope"}) ||
                 (parameter.name == "value" && args.size() == 3)) {
        args.push_back(composer.add_value(0.5 * double(args.size())));
      } else if (is_one_of({"groups", "block_size"}) || (parameter.name == "dim" && node_type.list_length > 0)) {
        args.push_back(composer.add_value(std::int64_t{1}));
      } else if (is_one_of({"padding", "dims", "size", "offsets", "sizes", "before", "after"})) {
        args.push_back(composer.add_integers({0, 2, 1, 3}));
      } else if (is_one_of({"stride", "output_padding", "kernel_size", "output_size", "dim", "dilation"})) {
        args.push_back(composer.add_integers(parameter.name == "dilation" ? Shape{1, 1} : Shape{std::ssize(args), 1}));
      } else {
        args.push_back(composer.add_input(tensor));
      }
    }
    composer.add_node(node_type.operator_name, args);
    Method graph = std::move(composer).finish();
    std::get<KernelCall>(graph.instructions[0].call).backend_flags = 0x20;
    graph.instructions[0].debug_handle = 7;

    const Delegate copy = import_xnnpack_payload(serialize_graph(graph, program.named_data), program);
    EXPECT_TRUE(have_equal_terms(graph, *copy.graph));
    EXPECT_EQ(copy.graph->instructions.at(0).get_kernel_call()->backend_flags, 0x20);
    EXPECT_EQ(copy.graph->instructions.at(0).debug_handle, 7);
    EXPECT_EQ(find_round_trip_loss(copy), std::nullopt);
  }
}

TEST(XnnpackRoundTrip, ReportsAFieldThatTheGraphDoesNotRetain) {
  Program program = load_program(get_fixture_path("v0.4-cnn-xnnpack/model.pte"));
  const Blob payload = serialize_graph(*program.methods[0].delegates.front().graph, program.named_data);
  const auto* root = xnn::GetXNNGraph(split_payload(payload, kHeaderMagic).flatbuffer.data());
  const auto convolution =
      std::ranges::find_if(root->xnodes()->begin(), root->xnodes()->end(),
                           [](const xnn::XNode* node) { return node->xnode_union_as_XNNConv2d() != nullptr; });
  // The graph has the kernel size only as the shape of the weight.
  const std::uint8_t* kernel_height = static_cast<const flatbuffers::Table*>((*convolution)->xnode_union())
                                          ->GetAddressOf(xnn::_XNNNodeConv::VT_KERNEL_HEIGHT);
  std::vector<char> bytes(std::from_range, payload.as_string_view());
  ++bytes[reinterpret_cast<const std::byte*>(kernel_height) - payload.data()];
  EXPECT_THAT(find_round_trip_loss(import_xnnpack_payload(Blob::from_vector(bytes), program)).value_or(""),
              testing::HasSubstr("does not retain"));
}

TEST(XnnpackRoundTrip, GivesReplacedDataANewKey) {
  Program program = load_program(get_fixture_path("xnnpack-8da4w/model.pte"));
  Method graph = *program.methods[0].delegates.front().graph;
  auto& weight = std::get<Tensor>(*std::ranges::find_if(graph.values, [](const Value& value) {
    return std::holds_alternative<Tensor>(value) && std::get<Tensor>(value).has_data();
  }));
  weight.data = Blob::from_string(std::string(weight.data.size(), 'x'));
  const Delegate copy = import_xnnpack_payload(serialize_graph(graph, program.named_data), program);
  EXPECT_TRUE(have_equal_terms(graph, *copy.graph));
  EXPECT_FALSE(have_equal_terms(*program.methods[0].delegates.front().graph, *copy.graph));
}

TEST(XnnpackSurgery, FlatteningACallPreservesItsTerms) {
  for (const char* fixture_name : kXnnpackFixtures) {
    const Program program = load_program(get_fixture_path(fixture_name));
    const Delegate& delegate = program.methods[0].delegates.front();
    GraphComposer composer;
    std::vector<ValueId> inputs;
    for (const ValueId input : delegate.graph->inputs)
      inputs.push_back(composer.add_input(*delegate.graph->get_tensor(input)));
    for (const ValueId output : composer.add_call(delegate, inputs)) composer.add_output(output);
    EXPECT_TRUE(have_equal_terms(*delegate.graph, flatten_graph(std::move(composer).finish()))) << fixture_name;
  }
}

TEST(XnnpackSurgery, FlatteningRemovesInverseTransposesAndCopies) {
  GraphComposer composer;
  const auto add_unary_node = [&](std::string_view name, ValueId self, const Shape& sizes, const Shape& dims = {}) {
    const ValueId out = composer.add_tensor(Tensor::make_contiguous(DType::Float32, sizes));
    composer.add_node(name,
                      dims.empty() ? std::vector{self, out} : std::vector{self, composer.add_integers(dims), out});
    return out;
  };
  ValueId value = composer.add_input(Tensor::make_contiguous(DType::Float32, {2, 3, 4}));
  value = add_unary_node("xnnpack::transpose", value, {3, 4, 2}, {1, 2, 0});
  value = add_unary_node("xnnpack::copy", value, {3, 4, 2});
  const ValueId rotated_twice = add_unary_node("xnnpack::transpose", value, {4, 2, 3}, {1, 2, 0});
  value = add_unary_node("xnnpack::transpose", value, {2, 3, 4}, {2, 0, 1});
  composer.add_output(add_unary_node("xnnpack::sin", value, {2, 3, 4}));
  Method graph = std::move(composer).finish();
  EXPECT_EQ(flatten_graph(graph).instructions.size(), 1);
  graph.outputs.push_back(rotated_twice);
  EXPECT_EQ(flatten_graph(graph).instructions.size(), 3);
}

}  // namespace
}  // namespace ptescope::backends::xnnpack
