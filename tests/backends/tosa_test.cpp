// Reads and runs TOSA and VGF payloads. tests/fixtures/export/tosa_*.py describe the fixtures and how their expected
// outputs are computed.

#include <schema/tosa_generated.h>
#include <schema/vgf_generated.h>

#include "core/analysis/weights.h"
#include "core/backends/flatbuffer_payload.h"
#include "core/backends/tosa/graph_builder.h"
#include "core/backends/vgf/container.h"
#include "core/check/check.h"
#include "core/format/flatbuffer_reader.h"
#include "core/format/load.h"
#include "core/format/npy.h"
#include "core/format/save.h"
#include "core/format/zip_archive.h"
#include "core/program/tensor_encoding.h"
#include "core/support/files.h"
#include "tests/runtime/runtime_helpers.h"

namespace ptescope::backends::tosa {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr runtime::Tolerance kExact{.relative = 0, .absolute = 0}, kFloatRounding{.relative = 1e-5, .absolute = 1e-6};

struct RecordedCall {
  std::vector<Array> inputs;
  std::vector<Array> expected_outputs;
};

Blob map_tosa_fixture(const std::string& name) { return map_file(get_fixture_path("tosa/" + name)); }

std::vector<RecordedCall> read_recorded_calls(const std::string& fixture) {
  format::ZipArchive archive = format::ZipArchive::open(map_tosa_fixture(fixture + "/arrays.npz")).value();
  const TemporaryDirectory directory;
  const auto read_arrays = [&](std::string_view role, std::size_t call_index) {
    std::vector<Array> arrays;
    while (const auto entry = archive.read_entry(fmt::format("{}_{}_{}.npy", role, call_index, arrays.size()))) {
      write_file(directory / "array.npy", *entry);
      arrays.push_back(format::read_npy(directory / "array.npy"));
    }
    return arrays;
  };
  std::vector<RecordedCall> calls;
  while (archive.has_entry(fmt::format("input_{}_0.npy", calls.size())))
    calls.push_back({read_arrays("input", calls.size()), read_arrays("expected", calls.size())});
  return calls;
}

Program reload_program(const Program& program) {
  return format::read_program({{}, format::serialize_to_blob(program)});
}

/// Returns a program with one delegate call, whose arguments have the shapes and dtypes of the arrays of `call`.
Program wrap_payload(std::string backend, Blob payload, const RecordedCall& call = {}) {
  MethodBuilder builder;
  DelegateCall delegate_call{builder.method.delegates.add({std::move(backend), std::move(payload)})};
  for (const Array& input : call.inputs) delegate_call.args.push_back(builder.add_input(input.sizes, input.dtype));
  std::vector<ValueId> outputs;
  for (const Array& output : call.expected_outputs) outputs.push_back(builder.add_tensor(output.sizes, output.dtype));
  delegate_call.args.append_range(outputs);
  builder.method.instructions.push_back({std::move(delegate_call)});
  return reload_program(builder.build_program(std::move(outputs)));
}

Program wrap_graph_fixture(const std::string& name, const RecordedCall& call = {}) {
  return wrap_payload(name.ends_with(".vgf") ? "VgfBackend" : "TOSABackend", map_tosa_fixture(name), call);
}

const Delegate& get_first_delegate(const Program& program) { return program.methods.at(0).delegates[DelegateId{}]; }

/// Returns the names of the operators in the first delegate's graph, or only `opaque_reason` if there is no graph.
std::vector<std::string> list_payload_operators(const Program& program) {
  const Delegate& delegate = get_first_delegate(program);
  if (!delegate.graph) return {delegate.opaque_reason};
  std::vector<std::string> names;
  for (const Instruction& instruction : delegate.graph->instructions)
    names.push_back(delegate.graph->operators[instruction.get_kernel_call()->op].get_full_name());
  return names;
}

void expect_recorded_outputs(const std::shared_ptr<const analysis::Analysis>& analysis,
                             const std::vector<RecordedCall>& calls, const runtime::Tolerance& tolerance) {
  ASSERT_THAT(calls, testing::Not(IsEmpty()));
  runtime::Runtime runtime(analysis, runtime::make_validation_options());
  for (const RecordedCall& call : calls) {
    runtime::expect_near(run_first_method(runtime, {std::from_range, call.inputs}),
                         {std::from_range, call.expected_outputs}, tolerance);
  }
}

void expect_graph_outputs(const std::string& fixture, const std::string& file, const runtime::Tolerance& tolerance) {
  SCOPED_TRACE(file);
  const std::vector<RecordedCall> calls = read_recorded_calls(fixture);
  expect_recorded_outputs(analyze_program(wrap_graph_fixture(fixture + '/' + file, calls.at(0))), calls, tolerance);
}

void expect_model_outputs(const std::string& fixture, const runtime::Tolerance& tolerance) {
  const auto analysis = load_and_analyze("tosa/" + fixture + "/model.pte");
  expect_recorded_outputs(analysis, read_recorded_calls(fixture), tolerance);
  for (const check::Finding& finding : check::run_checks(*analysis))
    EXPECT_NE(finding.severity, check::Severity::Error) << finding.message;
}

/// Returns a TOSA graph whose input `x` and output `y` are int8[2], and whose only operator is `opcode`.
Blob build_unary_graph(std::uint32_t opcode, const std::vector<std::string>& operator_inputs = {"x"},
                       // `version` is {major, minor}, and `features` is the bit mask of required format features.
                       std::pair<int, int> version = {1, 0}, std::uint64_t features = 0) {
  constexpr std::uint32_t kInt8 = 3;
  flatbuffers::FlatBufferBuilder builder;
  const std::vector<std::int32_t> shape{2};
  const std::vector tensors{tosa_fb::CreateTosaTensorDirect(builder, "x", &shape, kInt8),
                            tosa_fb::CreateTosaTensorDirect(builder, "y", &shape, kInt8)};
  const auto inputs = builder.CreateVectorOfStrings(std::vector<std::string>{"x"});
  const auto outputs = builder.CreateVectorOfStrings(std::vector<std::string>{"y"});
  const auto operands = builder.CreateVectorOfStrings(operator_inputs);
  const auto operators = builder.CreateVector(
      {tosa_fb::CreateTosaOperator(builder, opcode, tosa_fb::Attribute::NONE, 0, operands, outputs)});
  const std::vector blocks{
      tosa_fb::CreateTosaBasicBlock(builder, 0, operators, builder.CreateVector(tensors), inputs, outputs)};
  const std::vector regions{tosa_fb::CreateTosaRegionDirect(builder, "main", &blocks)};
  const auto compatibility = tosa_fb::CreateSerializationCompatibility(builder, 0, features);
  const auto version_table = tosa_fb::CreateVersion(builder, version.first, version.second, 0, false);
  builder.Finish(tosa_fb::CreateTosaGraphDirect(builder, version_table, &regions, 0, compatibility), "TOSA");
  return Blob::from_vector(std::vector(builder.GetBufferPointer(), builder.GetBufferPointer() + builder.GetSize()));
}

std::vector<std::string> list_tosa_operators(const Blob& payload) {
  return list_payload_operators(wrap_payload("TOSABackend", payload));
}

constexpr std::uint32_t kAbsOpcode = 32;

TEST(TosaRuntime, IntegerOperatorsEqualTheReferenceModel) {
  for (const char* file : {"graph.tosa", "graph.vgf"}) expect_graph_outputs("integer-operators", file, kExact);
  expect_graph_outputs("version-1.1-operators", "graph.tosa", kExact);
}

TEST(TosaRuntime, FloatOperatorsMatchTheReferenceModel) {
  for (const char* file : {"graph.tosa", "graph.vgf"}) expect_graph_outputs("float-operators", file, kFloatRounding);
}

TEST(TosaRuntime, QuantizedMobileNetEqualsTheReferenceModel) { expect_model_outputs("mobilenet-v3", kExact); }

TEST(TosaRuntime, QuantizedVitEqualsTheReferenceModel) { expect_model_outputs("vit", kExact); }

TEST(TosaRuntime, PassesChannelsLastArgumentsInMemoryOrder) { expect_model_outputs("channels-last", kExact); }

TEST(TosaRuntime, EvaluatesShapeOperators) { expect_model_outputs("dynamic", kFloatRounding); }

TEST(TosaRuntime, RejectsAnArgumentWithOtherAxes) {
  RecordedCall call = read_recorded_calls("version-1.1-operators").at(0);
  call.inputs[0].sizes = {1, 3, 5, 7};
  runtime::Runtime runtime(analyze_program(wrap_graph_fixture("version-1.1-operators/graph.tosa", call)), {});
  EXPECT_THAT(get_error_message([&] { run_first_method(runtime, {call.inputs[0]}); }),
              HasSubstr("declared as int8[1, 5, 7, 3], but has the shape [1, 3, 5, 7]"));
}

TEST(TosaState, VariableStartsAtItsInitialValueAndPersists) {
  const auto make_vector = [](std::vector<std::int32_t> values) {
    return Array{DType::Int32, {3}, Blob::from_vector(std::move(values))};
  };
  const std::vector<RecordedCall> calls{{{make_vector({1, 2, 3})}, {make_vector({11, 22, 33})}},
                                        {{make_vector({100, 0, -3})}, {make_vector({111, 22, 30})}}};
  const auto analysis = analyze_program(wrap_graph_fixture("variable/graph.tosa", calls[0]));
  ASSERT_EQ(analysis->methods[0].state.size(), 1);
  const analysis::StateBuffer& state = analysis->methods[0].state[0];
  EXPECT_EQ(state.name, "total");
  EXPECT_EQ(state.owner, analysis::StateOwner::Delegate);
  EXPECT_EQ(state.initial, analysis::InitialValue::Saved);
  EXPECT_TRUE(state.is_written());
  expect_recorded_outputs(analysis, calls, kExact);
}

TEST(TosaState, DetectsACacheWhoseRowsAreWrittenToARequantizedCopy) {
  GraphBuilder builder("forward");
  const auto add_literal = [&](Value value) { return builder.method.values.add(std::move(value)); };
  const auto add_input = [&](const TensorType& type) {
    const ValueId input = builder.add_tensor(type);
    builder.add_input(input);
    return input;
  };
  const auto add_call = [&](Node node, Shape output_sizes) {
    node.outputs = {builder.add_tensor({DType::Int8, std::move(output_sizes)})};
    builder.add_node(node);
    return node.outputs[0];
  };
  const ValueId zero = add_literal(std::int64_t{0}), one = add_literal(std::int64_t{1}),
                is_unsigned = add_literal(false);
  const ValueId new_row = add_input({DType::Int8, {1, 1, 4}});
  const ValueId position = add_input({DType::Int32, {1, 1}});
  const Shape cache_sizes{1, 16, 4};
  const auto add_updated_cache = [&] {
    const ValueId cache = builder.add_tensor({DType::Int8, cache_sizes});
    builder.mark_as_variable(cache);
    const ValueId requantized =
        add_call({"rescale",
                  {cache, one, one, zero, zero},
                  {{"rounding_mode", one}, {"input_unsigned", is_unsigned}, {"output_unsigned", is_unsigned}}},
                 cache_sizes);
    const ValueId updated = add_call({"scatter", {requantized, position, new_row}}, cache_sizes);
    builder.add_node({.name = "variable_write", .inputs = {updated}, .outputs = {cache}});
    return updated;
  };
  const ValueId keys = add_updated_cache(), values = add_updated_cache();
  const ValueId transposed_keys =
      add_call({"transpose", {keys}, {{"dims", add_int_list(builder.method, {0, 2, 1})}}}, {1, 4, 16});
  const ValueId scores = add_call({"matmul", {new_row, transposed_keys, zero, zero}}, {1, 1, 16});
  const ValueId score_sum = add_call({"reduce_sum", {scores}, {{"dim", add_literal(std::int64_t{2})}}}, {1, 1, 1});
  const ValueId weights = add_call({"intdiv", {scores, score_sum}}, {1, 1, 16});
  builder.add_output(add_call({"matmul", {weights, values, zero, zero}}, {1, 1, 4}));

  Program program;
  program.methods.push_back(std::move(builder).finish());
  const auto analysis = analyze_program(std::move(program));
  ASSERT_TRUE(analysis->cache);
  EXPECT_EQ(analysis->cache->layout, analysis::CacheLayout::Direct);
  EXPECT_EQ(analysis->cache->context_length, 16);
  EXPECT_THAT(analysis->cache->position_inputs, ElementsAre(1));
}

TEST(VgfState, MutableBufferPairsAreDelegateState) {
  const auto analysis = load_and_analyze("tosa/vgf-state/model.pte");
  ASSERT_EQ(analysis->methods[0].state.size(), 2);
  for (const analysis::StateBuffer& state : analysis->methods[0].state) {
    EXPECT_EQ(state.owner, analysis::StateOwner::Delegate);
    EXPECT_EQ(describe_tensor(state.tensor), "float32[2, 3]");
    EXPECT_EQ(state.initial, analysis::InitialValue::Zeros);
    EXPECT_TRUE(state.is_written());
  }
  expect_model_outputs("vgf-state", kFloatRounding);
}

TEST(VgfState, InvalidPairsMakeThePayloadOpaque) {
  for (const char* pairs : {"0:0", "0:0:x", "0:0:0,", "0:9:0", "0:0:9", "0:0:0,1:0:1", "0:0:0,1:1:0"}) {
    Program program = format::load_program(get_fixture_path("tosa/vgf-state/model.pte"));
    for (CompileSpec& spec : program.methods[0].delegates[DelegateId{}].compile_specs) {
      if (spec.key == "mutable_buffer_pairs") spec.value = Blob::from_string(pairs);
    }
    EXPECT_THAT(get_first_delegate(reload_program(program)).opaque_reason, HasSubstr("mutable_buffer_pairs")) << pairs;
  }
}

TEST(TosaReader, KeepsPackedWeightsEncoded) {
  const Program program = wrap_graph_fixture("integer-operators/graph.tosa");
  std::vector<std::string> encoded_tensors;
  for (const Value& value : get_first_delegate(program).graph->values) {
    const auto* tensor = std::get_if<Tensor>(&value);
    if (!tensor || !tensor->encoding) continue;
    EXPECT_TRUE(get_first_delegate(program).payload.contains_slice(tensor->data));
    encoded_tensors.push_back(fmt::format("{}, {} bytes", describe_tensor(*tensor), tensor->get_size_bytes()));
  }
  EXPECT_THAT(encoded_tensors,
              testing::UnorderedElementsAre("int8[3, 1, 1, 3] as int4, 5 bytes", "int64[4] as int48, 24 bytes"));
}

TEST(TosaReader, CountsTheConstantsOfNestedRegionsOnce) {
  constexpr std::uint32_t kInt8 = 3;
  flatbuffers::FlatBufferBuilder builder;
  // Each region has a constant with the region's name, and one control flow operator.
  const auto add_region = [&](const char* name, tosa_fb::Attribute attribute_type,
                              flatbuffers::Offset<void> attribute) {
    const std::vector<std::int32_t> shape{2};
    const std::vector<std::uint8_t> data{1, 2};
    const std::vector tensors{tosa_fb::CreateTosaTensorDirect(builder, name, &shape, kInt8, &data)};
    const std::vector operators{
        tosa_fb::CreateTosaOperator(builder, to_index(attribute_type), attribute_type, attribute)};
    const std::vector blocks{tosa_fb::CreateTosaBasicBlockDirect(builder, name, &operators, &tensors)};
    return tosa_fb::CreateTosaRegionDirect(builder, name, &blocks);
  };
  const auto branch = tosa_fb::CreateCondIfAttributeDirect(builder, "then", "else").Union();
  const auto loop = tosa_fb::CreateWhileLoopAttributeDirect(builder, "condition", "body").Union();
  using enum tosa_fb::Attribute;
  // "else" and "body" form cycles, and the region "condition" is missing.
  const std::vector regions{add_region("main", CondIfAttribute, branch), add_region("then", WhileLoopAttribute, loop),
                            add_region("else", CondIfAttribute, branch), add_region("body", WhileLoopAttribute, loop),
                            add_region("unused", CondIfAttribute, branch)};
  const auto version = tosa_fb::CreateVersion(builder, /*_major=*/1, /*_minor=*/0, /*_patch=*/0);
  builder.Finish(tosa_fb::CreateTosaGraphDirect(builder, version, &regions), "TOSA");
  const Program program = wrap_payload(
      "TOSABackend",
      Blob::from_vector(std::vector(builder.GetBufferPointer(), builder.GetBufferPointer() + builder.GetSize())));
  EXPECT_THAT(list_payload_operators(program), ElementsAre("tosa::cond_if"));
  std::vector<std::string> weight_names;
  for (const analysis::Weight& weight : analysis::collect_weights(program)) weight_names.push_back(weight.tensor->name);
  EXPECT_THAT(weight_names, ElementsAre("then", "else", "body"));
}

TEST(TosaReader, InfersDynamicSizesFromTheCall) {
  const auto analysis = load_and_analyze("tosa/dynamic/model.pte");
  const Method& graph = *get_first_delegate(*analysis->program).graph;
  EXPECT_EQ(describe_value(graph, graph.inputs.at(0)), "float32[1, 8, 4]≤");
  EXPECT_EQ(describe_value(graph, graph.outputs.at(0)), "float32[1, 16, 3]≤");
}

TEST(TosaReader, AnUnknownOperatorIsOneOpaqueInstruction) {
  EXPECT_THAT(list_tosa_operators(build_unary_graph(kAbsOpcode)), ElementsAre("tosa::abs"));
  EXPECT_THAT(list_tosa_operators(build_unary_graph(200)), ElementsAre("tosa::opcode_200"));
  EXPECT_THAT(list_tosa_operators(build_unary_graph(kAbsOpcode, {"x", "x"})), ElementsAre("tosa::abs.unknown_form"));
  EXPECT_THAT(list_payload_operators(wrap_graph_fixture("shader/graph.tosa")),
              ElementsAre("tosa::add", "tosa::custom.warp", "tosa::sub"));
}

TEST(TosaReader, StatesWhyAPayloadIsOpaque) {
  const auto get_reason = [](const Blob& payload) {
    return get_first_delegate(wrap_payload("TOSABackend", payload)).opaque_reason;
  };
  EXPECT_THAT(get_reason(build_unary_graph(kAbsOpcode, {"x"}, {0, 80})), HasSubstr("version 0.80.0 is not supported"));
  EXPECT_THAT(get_reason(build_unary_graph(kAbsOpcode, {"x"}, {1, 2})), HasSubstr("version 1.2.0 is not supported"));
  EXPECT_THAT(get_reason(build_unary_graph(kAbsOpcode, {"x"}, {1, 1}, 0xc)), HasSubstr("features 0x8"));
  EXPECT_THAT(get_reason(build_unary_graph(kAbsOpcode, {"y"})), HasSubstr("y is read before it is written"));
  EXPECT_THAT(get_reason(build_unary_graph(kAbsOpcode, {"z"})), HasSubstr("no tensor or shape named z"));
}

TEST(VgfReader, ConnectsSegmentsThroughAComputeShader) {
  const Program program = wrap_graph_fixture("shader/graph.vgf");
  ASSERT_THAT(list_payload_operators(program), ElementsAre("tosa::add", "vgf::compute_shader", "tosa::sub"));
  const std::vector<Instruction>& instructions = get_first_delegate(program).graph->instructions;
  const KernelCall& shader = *instructions[1].get_kernel_call();
  EXPECT_THAT(shader.args, ElementsAre(instructions[0].get_kernel_call()->args.back()));
  EXPECT_THAT(instructions[2].get_kernel_call()->args, Contains(shader.result));
}

TEST(VgfReader, ReadsTheOlderIdentifierAndConstantSection) {
  const Blob original = map_tosa_fixture("integer-operators/graph.vgf");
  format::ReadLimit read_limit(original.size());
  flatbuffers::FlatBufferBuilder builder;
  std::vector<flatbuffers::Offset<vgf_fb::ConstantData>> constants;
  for (const vgf::ConstantEntry& constant : vgf::read_container(original, read_limit).constants) {
    const auto raw =
        builder.CreateVector(reinterpret_cast<const std::uint8_t*>(constant.data.data()), constant.data.size());
    constants.push_back(vgf_fb::CreateConstantData(builder, constant.resource_index, /*sparsity_dimension=*/-1, raw));
  }
  ASSERT_THAT(constants, testing::Not(IsEmpty()));
  builder.Finish(vgf_fb::CreateConstantSectionDirect(builder, &constants));

  // Writes the older file identifier, and makes the header's constant section entry, at byte 64, refer to the section
  // that is appended to the file.
  std::string file(original.as_string_view());
  const std::array<std::uint64_t, 2> section_range{file.size(), builder.GetSize()};
  file.replace(0, 4, "\xC3\xD2\xE1\xF0");
  std::memcpy(&file[64], section_range.data(), sizeof(section_range));
  file.append(reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize());
  const std::vector<RecordedCall> calls = read_recorded_calls("integer-operators");
  expect_recorded_outputs(analyze_program(wrap_payload("VgfBackend", Blob::from_string(file), calls.at(0))), calls,
                          kExact);
}

TEST(VgfReader, ANewerVersionIsOpaque) {
  std::string file(map_tosa_fixture("shader/graph.vgf").as_string_view());
  file[9] = 7;  // The minor version.
  EXPECT_THAT(get_first_delegate(wrap_payload("VgfBackend", Blob::from_string(file))).opaque_reason,
              HasSubstr("VGF version 0.7.0 is not supported"));
}

TEST(TosaAndVgfReaders, ACorruptPayloadIsImportedOrOpaque) {
  std::mt19937 generator(1);
  for (const char* fixture : {"channels-last", "dynamic", "vgf-state"}) {
    Program program = format::load_program(get_fixture_path(fmt::format("tosa/{}/model.pte", fixture)));
    const std::string original(get_first_delegate(program).payload.as_string_view());
    int opaque_count = 0;
    constexpr int kTrialCount = 200;
    for (int trial = 0; trial < kTrialCount; ++trial) {
      std::string payload = original;
      for (int edit_index = 0; edit_index < 3; ++edit_index)
        payload[generator() % payload.size()] = static_cast<char>(generator());
      program.methods[0].delegates[DelegateId{}].payload = Blob::from_string(payload);
      const auto analysis = analyze_program(reload_program(program));
      const Delegate& delegate = get_first_delegate(*analysis->program);
      EXPECT_EQ(delegate.graph == nullptr, !delegate.opaque_reason.empty());
      opaque_count += delegate.graph == nullptr;
    }
    EXPECT_GT(opaque_count, 0) << fixture;
    EXPECT_LT(opaque_count, kTrialCount) << fixture;
  }
}

}  // namespace
}  // namespace ptescope::backends::tosa
