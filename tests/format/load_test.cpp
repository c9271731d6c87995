#include "core/format/load.h"

#include <random>

#include <schema/pte_generated.h>

#include "core/analysis/statistics.h"
#include "core/check/check.h"
#include "core/format/save.h"
#include "core/program/constant_data.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

namespace ptescope::format {
namespace {

using testing::HasSubstr;

std::string get_load_error(const Blob& bytes) {
  return get_error_message([&] { read_program({"x.pte", bytes}); });
}

/// Finishes `builder` as a program whose only method is `method`, and returns a copy of its bytes.
Blob finish_program(flatbuffers::FlatBufferBuilder& builder, flatbuffers::Offset<pte::ExecutionPlan> method) {
  pte::FinishProgramBuffer(builder, pte::CreateProgram(builder, /*version=*/0, builder.CreateVector(&method, 1)));
  return Blob::from_string({reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()});
}

TEST(Load, IdentifiesUnsupportedFormats) {
  EXPECT_THAT(get_load_error({}), HasSubstr("cannot read x.pte: the file is empty"));
  EXPECT_THAT(get_load_error(Blob::from_string("version https://git-lfs.github.com/spec/v1\n")),
              HasSubstr("Git LFS pointer"));
  EXPECT_THAT(get_load_error(Blob::from_string("PK\3\4....program.ptg")), HasSubstr("the file is a .ptn"));
  EXPECT_THAT(get_load_error(Blob::from_string("....ET13........")), HasSubstr("version is ET13"));
  EXPECT_THAT(get_load_error(map_file(get_fixture_path("portable-classifier/model.etrecord"))),
              HasSubstr("--etrecord"));
  EXPECT_THAT(get_load_error(map_file(get_fixture_path("v1.4-external/_default_external_constant.ptd"))),
              HasSubstr("--data"));
}

TEST(Load, RejectsTruncatedFiles) {
  const Blob file_bytes = map_file(get_fixture_path("portable-classifier/model.pte"));
  for (std::uint64_t size = 8; size < file_bytes.size(); size += 7) {
    ASSERT_THAT(get_load_error(Blob::from_string(file_bytes.as_string_view().substr(0, size))), HasSubstr("truncated"))
        << size;
  }
}

TEST(Load, HandlesCorruptBytesWithoutCrashing) {
  std::mt19937 generator(1);
  int loaded_count = 0;
  for (const char* name : {"xnnpack-kv-cache", "vulkan-cache", "map-with-cond"}) {
    const std::string original(map_file(get_fixture_path(name) / "model.pte").as_string_view());
    for (int iteration = 0; iteration < 500; ++iteration) {
      std::string bytes = original;
      bytes[generator() % bytes.size()] = static_cast<char>(generator());
      loaded_count += get_error_message([&] {
                        check::run_checks(*analyze_program(read_program({{}, Blob::from_string(bytes)})));
                      }) == "no error"
                          ? 1
                          : 0;
    }
  }
  // Of the 1500 mutants, many must load and some must be rejected.
  EXPECT_GT(loaded_count, 300);
  EXPECT_LT(loaded_count, 1400);
}

TEST(Load, RejectsFileThatExceedsReadLimit) {
  flatbuffers::FlatBufferBuilder builder;
  // 4000 values share one vector of 4000 doubles, so a small file decodes to 128 MB.
  const auto items = builder.CreateVector(std::vector<double>(4000));
  std::vector<flatbuffers::Offset<pte::EValue>> values(4000);
  for (auto& value : values)
    value = pte::CreateEValue(builder, pte::KernelTypes::DoubleList, pte::CreateDoubleList(builder, items).Union());
  EXPECT_THAT(get_load_error(finish_program(builder, pte::CreateExecutionPlanDirect(builder, "forward", 0, &values))),
              HasSubstr("decoded content exceeds the limit"));
}

TEST(Load, LoadsButDoesNotRewriteFileWithUnknownFields) {
  flatbuffers::FlatBufferBuilder builder;
  const auto name = builder.CreateString("forward");
  pte::ExecutionPlanBuilder method(builder);
  method.add_name(name);
  // Add a field after the last known one. Vtable entries are 2 bytes apart; 7 is the value and 0 the default.
  builder.AddElement<std::int32_t>(pte::ExecutionPlan::VT_NON_CONST_BUFFER_DEVICE + 2, 7, 0);
  const Program program = read_program({{}, finish_program(builder, method.Finish())});
  EXPECT_THAT(program.unknown_fields, testing::ElementsAre(HasSubstr("ExecutionPlan")));
  EXPECT_THROW(serialize_program(program), TransformRejected);
}

TEST(Load, RecordsUnknownFieldsOfInstructionsAndFrames) {
  flatbuffers::FlatBufferBuilder builder;
  // Returns a table whose only field is the int32 7 (with the default 0), at the vtable offset `field`.
  const auto create_table_with_field = [&](flatbuffers::voffset_t field) {
    const flatbuffers::uoffset_t start = builder.StartTable();
    builder.AddElement<std::int32_t>(field, 7, 0);
    return builder.EndTable(start);
  };
  // Vtable entries are 2 bytes apart, so `+ 2` selects the field after the last known one.
  const std::vector instructions{pte::CreateInstruction(builder, pte::InstructionArguments::FreeCall,
                                                        create_table_with_field(pte::FreeCall::VT_VALUE_INDEX + 2))};
  const std::vector<flatbuffers::Offset<pte::Frame>> frames{create_table_with_field(pte::Frame::VT_CONTEXT + 2)};
  const std::vector traces{pte::CreateFrameListDirect(builder, &frames)};
  const std::vector chains{pte::CreateChainDirect(builder, nullptr, nullptr, &instructions, &traces)};
  const std::vector values{pte::CreateEValue(builder)};
  const auto method = pte::CreateExecutionPlanDirect(builder, "forward", 0, &values, nullptr, nullptr, &chains);
  EXPECT_THAT(read_program({{}, finish_program(builder, method)}).unknown_fields,
              testing::ElementsAre(HasSubstr("FreeCall"), HasSubstr("Frame")));
}

TEST(Load, RejectsOutOfRangeValueIndex) {
  MethodBuilder builder;
  builder.add_same_shape_call("aten::relu.out", {builder.add_input({2})});
  EXPECT_THAT(get_load_error(serialize_to_blob(builder.build_program({ValueId{9}}))),
              HasSubstr("'forward' is corrupt: value index 9 is out of range"));
}

TEST(Load, KernelWithUnexpectedArgumentCountIsOpaque) {
  MethodBuilder builder;
  const ValueId output = builder.add_same_shape_call("aten::relu.out", {builder.add_input({2})});
  std::get<KernelCall>(builder.method.instructions[0].call).args.push_back(builder.add_none());
  EXPECT_EQ(read_program({{}, serialize_to_blob(builder.build_program({output}))}).methods[0].operators.front().spec,
            nullptr);
}

TEST(Load, FindsDataFilesOfBothLayoutsInProgramDirectory) {
  for (const char* name : {"v0.6-external", "v1.4-external"}) {
    const Program program = load_program(get_fixture_path(name) / "model.pte");
    EXPECT_EQ(program.data_files.size(), 1) << name;
    EXPECT_TRUE(program.missing_data.empty()) << name;
    EXPECT_FALSE(std::get<Tensor>(program.methods[0].values.front()).data.empty()) << name;
  }
}

TEST(Load, IgnoresAmbiguousDataFiles) {
  const TemporaryDirectory directory;
  std::filesystem::copy(get_fixture_path("v1.4-external/model.pte"), directory / "model.pte");
  const auto add_data_file = [&](const char* name) {
    std::filesystem::copy(get_fixture_path("v1.4-external/_default_external_constant.ptd"), directory / name);
  };
  add_data_file("a.ptd");
  add_data_file("b.ptd");
  EXPECT_EQ(load_program(directory / "model.pte").missing_data.at(0).cause, MissingData::Cause::NotSupplied);
  add_data_file("model.ptd");
  EXPECT_EQ(load_program(directory / "model.pte").data_files.at(0).path, directory / "model.ptd");
}

TEST(Load, ReadsBundledTestCases) {
  const Program program = load_program(get_fixture_path("portable-classifier/model.bpte"));
  ASSERT_EQ(program.bundled_test_cases.size(), 2);
  const Method& method = *program.find_method(program.bundled_test_cases[0].method);
  EXPECT_EQ(std::get<Tensor>(program.bundled_test_cases[0].expected_outputs.at(0)).sizes,
            method.get_tensor(method.outputs[0])->sizes);
}

TEST(Payload, XnnpackWeightsKeepQuantizationParameters) {
  const Program program = load_program(get_fixture_path("xnnpack-8da4w/model.pte"));
  const Method& graph = *program.methods[0].delegates.front().graph;
  EXPECT_EQ(get_instruction_name(graph, graph.instructions.at(0)), "convert");
  const Tensor& weight = *graph.get_tensor(graph.find_argument(*graph.instructions.at(1).get_kernel_call(), "weight"));
  EXPECT_EQ(weight.quantization->bits, 4);
  EXPECT_EQ(weight.quantization->group_size, 32);
  EXPECT_EQ(weight.quantization->scale_dtype, DType::BFloat16);
  const analysis::Statistics statistics = analysis::compute_statistics(read_tensor_values(weight));
  EXPECT_NEAR(statistics.mean, 0, 0.02);
  EXPECT_GT(statistics.standard_deviation, 0.02);
  EXPECT_LT(statistics.standard_deviation, 0.3);
}

TEST(Payload, VulkanCallsResolveToOperatorSchemas) {
  const Program program = load_program(get_fixture_path("vulkan-cache/model.pte"));
  const Method& graph = *program.methods[0].delegates.front().graph;
  EXPECT_TRUE(std::ranges::all_of(graph.operators, [](const Operator& op) { return op.spec != nullptr; }));
  EXPECT_EQ(std::ranges::count(graph.operators, "llama::sdpa_with_kv_cache", &Operator::name), 1);
}

TEST(Payload, CorruptPayloadIsOpaqueAndOthersLoad) {
  Program program = load_program(get_fixture_path("xnnpack-kv-cache/model.pte"));
  Blob& payload = program.methods[0].delegates.front().payload;
  payload = payload.slice(0, 60);
  const Program reloaded = read_program({{}, serialize_to_blob(program)});
  EXPECT_EQ(reloaded.methods[0].delegates.front().graph, nullptr);
  EXPECT_NE(reloaded.methods[0].delegates.front().opaque_reason, "");
  EXPECT_NE(reloaded.methods[0].delegates.back().graph, nullptr);
}

TEST(Payload, NestingDepthIsLimited) {
  Blob payload;
  for (int depth = 0; depth < 20; ++depth) {
    MethodBuilder builder;
    builder.method.instructions.push_back({DelegateCall{builder.method.delegates.add({"ExecutorBackend", payload})}});
    payload = serialize_to_blob(builder.build_program({}));
  }
  const Program program = read_program({{}, payload});
  const Delegate* delegate = &program.methods[0].delegates.front();
  while (delegate->graph) delegate = &delegate->graph->delegates.front();
  EXPECT_THAT(delegate->opaque_reason, HasSubstr("nested more than 8 deep"));
}

}  // namespace
}  // namespace ptescope::format
