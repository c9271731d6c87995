#include <algorithm>

#include <rapidcheck.h>

#include "core/backends/ethos_u/feature_map.h"
#include "core/backends/ethos_u/write_tracker.h"
#include "core/check/check.h"
#include "core/support/files.h"
#include "tests/backends/vendor_payloads.h"

namespace ptescope::backends::ethos_u {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using vendor_testing::pack_fields;

// The configuration words that identify the NPU in a COP1 header.
constexpr std::uint32_t kU55Configuration = 0x00001807;
constexpr std::uint32_t kU85Configuration = 0x20000118;

std::string encode_command(std::uint16_t opcode, std::uint16_t parameter = 0) { return pack_fields(opcode, parameter); }

/// Encodes a command that is followed by a 32-bit value, which bit 14 of the opcode indicates.
std::string encode_long_command(std::uint16_t opcode, std::uint32_t value) {
  return encode_command(0x4000 | opcode) + pack_fields(value);
}

/// Encodes the register writes for a DMA transfer (see registers.h for the opcodes), and the command that starts it.
std::string encode_dma(Region source_region, std::uint32_t source_offset, Region destination_region,
                       std::uint32_t destination_offset, std::uint32_t bytes) {
  return encode_command(0x130, std::to_underlying(source_region)) + encode_long_command(0x30, source_offset) +
         encode_command(0x131, std::to_underlying(destination_region)) + encode_long_command(0x31, destination_offset) +
         encode_long_command(0x32, bytes) + encode_command(0x10);
}

/// Wraps `commands` in Vela's driver data format COP1: a configuration action (code 1), and then a command stream
/// action (code 2), whose parameter is the length of `commands` in 32-bit words.
std::string encode_cop1(const std::string& commands, std::uint32_t configuration = kU55Configuration) {
  return "COP1" + pack_fields(1, configuration, 0) + encode_command(2, commands.size() / 4) + commands;
}

/// A payload with 64 bytes of scratch, which holds two 16-byte inputs at offsets 0 and 16, and a 16-byte output at
/// offset 48. Its only operation copies the first input to the output.
struct VelaPayload {
  vendor_testing::StringMap blocks{
      {"cmd_data", encode_cop1(encode_dma(Region::Scratch, 0, Region::Scratch, 48, 16))},
      {"weight_data", std::string(32, 'w')},
      {"scratch_size", pack_fields(64)},
      // A tensor count, and for each tensor six sizes, the element size, the offset and the region.
      {"inputs", pack_fields(2, 1, 1, 1, 1, 1, 4, 4, 0, 1) + pack_fields(1, 1, 1, 1, 1, 4, 4, 16, 1)},
      {"outputs", pack_fields(1, 1, 1, 1, 1, 1, 4, 4, 48, 1)}};

  std::shared_ptr<const analysis::Analysis> analyze() const {
    // A block is a 16-byte name, a 32-bit size, 12 reserved bytes, and the data, padded to a multiple of 16 bytes.
    const auto encode_block = [](std::string name, std::string data) {
      name.resize(16);
      name += pack_fields(static_cast<std::uint32_t>(data.size()), 0, 0, 0);
      data.resize(align_up(data.size(), 16));
      return name + data;
    };
    std::string bytes = encode_block("vela_bin_stream", "");
    for (const auto& [name, data] : blocks) bytes += encode_block(name, data);
    return analyze_program(
        vendor_testing::PayloadProgram{"EthosUBackend", bytes + encode_block("vela_end_stream", "")}.load());
  }

  std::string get_opaque_reason() const {
    return vendor_testing::get_first_delegate(*analyze()->program).opaque_reason;
  }

  /// Returns the subjects of the findings of `ethos-u-load`.
  std::vector<std::string> list_load_problems() const {
    std::vector<std::string> subjects;
    for (const check::Finding& finding : check::run_checks(*analyze())) {
      if (finding.rule == "ethos-u-load") subjects.push_back(finding.subject);
    }
    return subjects;
  }
};

const analysis::MethodAnalysis& get_npu_graph(const analysis::Analysis& analysis) {
  const auto& payload = analysis.methods[0].payloads[DelegateId{0}];
  if (!payload) throw std::runtime_error(vendor_testing::get_first_delegate(*analysis.program).opaque_reason);
  return *payload;
}

std::vector<std::string> list_arena_names(const Method& graph) {
  std::vector<std::string> names;
  names.reserve(graph.arenas.size());
  for (const Arena& arena : graph.arenas) names.push_back(arena.name);
  return names;
}

TEST(EthosUReader, ReadsTargetWorkspaceAndSignature) {
  const auto analysis = VelaPayload().analyze();
  const PayloadSummary summary = vendor_testing::get_first_summary(*analysis->program);
  EXPECT_EQ(summary.requirements.npu, "ethos-u55-128");
  EXPECT_EQ(summary.workspace_bytes, 64);
  const Method& graph = *get_npu_graph(*analysis).method;
  EXPECT_EQ(graph.inputs.size(), 2);
  EXPECT_EQ(describe_value(graph, graph.outputs.at(0)), "int32[1, 1, 1, 4]");
  EXPECT_EQ(graph.get_tensor(graph.outputs[0])->placement, (Placement{1, 48}));
  EXPECT_THAT(VelaPayload().list_load_problems(), IsEmpty());
}

TEST(EthosUReader, ReadsLegacyRecordsAndScratchData) {
  VelaPayload payload;
  payload.blocks.erase("scratch_size");
  payload.blocks["scratch_data"] = std::string(80, '\0');
  // The tensor count, and a legacy record: four sizes (0 for an unused one), the element size, the offset and the
  // region.
  payload.blocks["inputs"] = pack_fields(1, 2, 8, 0, 0, 1, 0, 1);
  const auto analysis = payload.analyze();
  const Method& graph = *get_npu_graph(*analysis).method;
  EXPECT_EQ(graph.arenas.at(0).bytes, 80);
  EXPECT_EQ(describe_value(graph, graph.inputs.at(0)), "int8[2, 8]");
  EXPECT_THAT(payload.list_load_problems(), ElementsAre("legacy-format"));
}

TEST(EthosUReader, ReportsPersistentRegionAsDelegateState) {
  VelaPayload payload;
  payload.blocks["persistent_size"] = pack_fields(32);
  payload.blocks["cmd_data"] = encode_cop1(encode_dma(Region::PersistentState, 16, Region::Scratch, 48, 16) +
                                           encode_dma(Region::Scratch, 0, Region::PersistentState, 16, 16));
  for (const char initial_byte : {'\0', 'i'}) {
    if (initial_byte != '\0') payload.blocks["persistent_init"] = std::string(32, initial_byte);
    const auto analysis = payload.analyze();
    EXPECT_EQ(
        std::ranges::count(analysis->methods[0].state, analysis::StateOwner::Delegate, &analysis::StateBuffer::owner),
        1);
    const analysis::StateBuffer& buffer = get_npu_graph(*analysis).state.at(0);
    EXPECT_EQ(buffer.tensor.data.as_string_view(), std::string(32, initial_byte));
    EXPECT_THAT(buffer.readers, ElementsAre(0));
    EXPECT_THAT(buffer.writers, ElementsAre(1));
    EXPECT_EQ(vendor_testing::get_first_summary(*analysis->program).workspace_bytes, 64);
    EXPECT_THAT(payload.list_load_problems(), ElementsAre("persistent-region"));
  }
  payload.blocks["persistent_init"] = std::string(16, 'i');
  EXPECT_THAT(payload.list_load_problems(), ElementsAre("persistent-init"));
}

TEST(EthosUReader, KeepsUnknownOperationAndBranchAsOpaqueInstructions) {
  VelaPayload payload;
  // 0x08 is an operation code that the reader does not know, and 0x100 is `kBranchOpcode`.
  payload.blocks["cmd_data"] = encode_cop1(
      encode_command(0x08) + encode_long_command(0x100, 0) + encode_dma(Region::Scratch, 0, Region::Scratch, 48, 16),
      kU85Configuration);
  const auto analysis = payload.analyze();
  const Method& graph = *get_npu_graph(*analysis).method;
  std::vector<std::string> names;
  for (const Instruction& instruction : graph.instructions) names.push_back(get_instruction_name(graph, instruction));
  EXPECT_THAT(names, ElementsAre("operation_0x8", "branch", "dma"));
  EXPECT_FALSE(analysis->flops.is_complete);
}

TEST(EthosUReader, KeepsScatterInTensorThatItUpdates) {
  VelaPayload payload;
  // Scatters one row of 4 bytes from offset 4 into the 4 rows at offset 48, with the index at offset 16. After a plain
  // transfer, the commands set `DmaSource`, `DmaDestinationRegion` (scratch, with indexed access), `DmaLength`,
  // `U85DmaDestinationStrides`, `U85DmaIndexRegion`, `U85DmaIndexBase` and `U85DmaMaxIndex`, and then start the DMA.
  payload.blocks["cmd_data"] =
      encode_cop1(encode_dma(Region::Scratch, 0, Region::Scratch, 48, 16) + encode_long_command(0x30, 4) +
                      encode_command(0x131, 0x801) + encode_long_command(0x32, 4) + encode_long_command(0x35, 4) +
                      encode_command(0x134, 1) + encode_long_command(0x37, 16) + encode_long_command(0x38, 3) +
                      encode_command(0x10),
                  kU85Configuration);
  const auto analysis = payload.analyze();
  const analysis::MethodAnalysis& graph = get_npu_graph(*analysis);
  const KernelCall& scatter = *graph.method->instructions.at(1).get_kernel_call();
  EXPECT_EQ(graph.method->find_argument(scatter, "indices"), graph.method->inputs[1]);
  EXPECT_THAT(graph.dataflow.storages[*graph.dataflow.get_storage(graph.method->outputs[0])].writers,
              ElementsAre(0, 1));
}

TEST(EthosUReader, LeavesInvalidPayloadOpaqueWithReason) {
  const auto get_reason = [](const std::string& driver_data) {
    VelaPayload payload;
    payload.blocks["cmd_data"] = driver_data;
    return payload.get_opaque_reason();
  };
  EXPECT_THAT(get_reason(encode_cop1("", 0x30000008)), HasSubstr("unknown NPU product 3"));
  EXPECT_THAT(get_reason(encode_cop1(encode_dma(Region::Scratch, 0, Region::Scratch, 56, 16))),
              HasSubstr("offset 72 of the scratch region, whose size is 64"));
  EXPECT_THAT(get_reason(encode_cop1(encode_dma(Region::Weights, 24, Region::Scratch, 48, 16))),
              HasSubstr("offset 40 of the weights, whose size is 32"));
  EXPECT_THAT(get_reason(encode_cop1(encode_dma(Region::Scratch, 0, Region::Weights, 0, 16))), HasSubstr("read-only"));
}

TEST(EthosUReader, ResolvesBlocksInDataFile) {
  const auto analysis = load_and_analyze("ethos-u-external-blocks/model.pte");
  const Delegate& delegate = vendor_testing::get_first_delegate(*analysis->program);
  EXPECT_EQ(delegate.named_data_keys.size(), 2);
  EXPECT_THAT(list_arena_names(*delegate.graph),
              testing::UnorderedElementsAre("scratch", "fast scratch", "inputs", "outputs"));
  EXPECT_THAT(vendor_testing::get_properties(*delegate.summary), Contains(testing::Pair("Command format", "COP2")));
  EXPECT_TRUE(analysis->flops.is_complete);
}

TEST(EthosUReader, ReportsUnknownCostWithoutDataFile) {
  const Program program = format::read_program({{}, map_file(get_fixture_path("ethos-u-external-blocks/model.pte"))});
  const auto analysis = analyze_program(program);
  EXPECT_EQ(program.missing_data.size(), 2);
  EXPECT_EQ(get_npu_graph(*analysis).method->instructions.size(), 1);
  EXPECT_EQ(vendor_testing::get_first_summary(program).requirements.npu, "ethos-u85-256");
  EXPECT_EQ(vendor_testing::get_first_summary(program).workspace_bytes, std::nullopt);
  EXPECT_FALSE(analysis->flops.is_complete);
}

TEST(EthosUReader, ContainsCorruption) {
  for (const char* name : {"vela-listings/indexing-0-u85-dedicated.bin", "vela-listings/u-net-0-u55.bin"}) {
    vendor_testing::expect_corruption_is_contained(
        {"EthosUBackend", std::string(map_file(get_fixture_path(name)).as_string_view())});
  }
}

TEST(EthosULoadRule, ReportsUnknownBlockAndCommandFormat) {
  VelaPayload payload;
  payload.blocks["future_block"] = "data";
  EXPECT_THAT(payload.list_load_problems(), ElementsAre("unknown-block"));
  EXPECT_EQ(payload.get_opaque_reason(), "");
  payload = {};
  // Changes the magic "COP1" to "COP3".
  payload.blocks["cmd_data"][3] = '3';
  EXPECT_THAT(payload.list_load_problems(), ElementsAre("command-format"));
}

/// Returns the byte ranges of a slice of an NHWC int8[H, 4, 8] tensor at offset 0. The slice has `height` rows from
/// `first_row`, all columns, and `depth` channels from `first_channel`.
std::vector<StridedRange> get_slice_ranges(std::int64_t first_row, std::int64_t height, std::int64_t first_channel = 0,
                                           std::int64_t depth = 8) {
  return get_tile_ranges({.shape = {height, 4, depth},
                          .strides = {32, 8, 1},
                          .tile_offsets = {static_cast<std::uint64_t>(32 * first_row + first_channel)}});
}

TEST(EthosUWriteTracker, GroupsInterleavedSlicesInAnyOrder) {
  WriteTracker tracker;
  for (const int first_channel : {2, 0, 4, 6}) tracker.add_write(get_slice_ranges(0, 4, first_channel, 2));
  EXPECT_THAT(tracker.add_read(get_slice_ranges(0, 4, 0, 4)), ElementsAre(0, 1));
  EXPECT_EQ(tracker.find_first_write(3), 0);
  // Writes 0 to 3 cover all 8 channels, so another write of the same slice starts a new tensor at that address.
  EXPECT_EQ(tracker.find_first_write(tracker.add_write(get_slice_ranges(0, 4, 0, 2))), 4);
}

TEST(EthosUWriteTracker, ContinuingAGroupKeepsALaterWriteInsideItsBounds) {
  WriteTracker tracker;
  const StridedRange even_slices{.begin = 0, .run_bytes = 10, .period = 20, .run_count = 5, .accessed_bytes = 50};
  const StridedRange odd_slices{.begin = 10, .run_bytes = 10, .period = 20, .run_count = 2, .accessed_bytes = 20};
  const StridedRange contiguous_range{.begin = 40, .run_bytes = 20};
  tracker.add_write({even_slices});
  tracker.add_read({even_slices});
  const int contiguous_write_index = tracker.add_write({contiguous_range});
  tracker.add_write({odd_slices});
  EXPECT_THAT(tracker.add_read({contiguous_range}), ElementsAre(contiguous_write_index));
}

TEST(EthosUWriteTracker, ReadsOnlyCurrentRowsOfRollingBuffer) {
  WriteTracker tracker;
  for (const int row : {0, 1, 2}) tracker.add_write(get_slice_ranges(row, 1));
  EXPECT_THAT(tracker.add_read(get_slice_ranges(0, 3)), ElementsAre(0, 1, 2));
  tracker.add_write(get_slice_ranges(0, 1));
  EXPECT_THAT(tracker.add_read({get_slice_ranges(1, 2)[0], get_slice_ranges(0, 1)[0]}), ElementsAre(1, 2, 3));
  EXPECT_EQ(tracker.find_first_write(3), 0);
}

TEST(EthosUWriteTracker, ReturnsManyDependenciesOnlyOnce) {
  WriteTracker tracker;
  constexpr int kRowCount = WriteTracker::kMaxRepeatedDependencies + 1;
  for (int row = 0; row < kRowCount; ++row) tracker.add_write(get_slice_ranges(row, 1));
  EXPECT_EQ(tracker.add_read(get_slice_ranges(0, kRowCount)).size(), kRowCount);
  EXPECT_THAT(tracker.add_read(get_slice_ranges(0, kRowCount)), ElementsAre(kRowCount - 1));
}

TEST(EthosUFeatureMap, RangesContainEveryElementAddress) {
  EXPECT_TRUE(rc::check([] {
    const auto draw_int = [](std::int64_t min, std::int64_t max) {
      return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(min, max + 1));
    };
    FeatureMap map{.dtype = DType::Int16,
                   .shape = {draw_int(1, 4), draw_int(1, 4), draw_int(1, 40)},
                   .strides = {draw_int(-300, 300), draw_int(-90, 90), draw_int(0, 200)},
                   .is_nhcwb16 = draw_int(0, 1) == 1,
                   .tile_offsets = {2000, 4000, 6000, 8000},
                   .left_tile_width = draw_int(1, 4),
                   .top_tile_heights = {draw_int(1, 4), draw_int(1, 4)}};
    const std::vector<StridedRange> ranges = get_tile_ranges(map);
    std::int64_t row = draw_int(0, map.shape.height - 1);
    std::int64_t column = draw_int(0, map.shape.width - 1);
    const std::int64_t channel = draw_int(0, map.shape.depth - 1);
    const int tile_column = column >= map.left_tile_width ? 1 : 0;
    const int tile_row = row >= map.top_tile_heights[tile_column] ? 1 : 0;
    column -= tile_column * map.left_tile_width;
    row -= tile_row * map.top_tile_heights[tile_column];
    // An element has 2 bytes. NHCWB16 stores the channels in groups of 16, which take 32 bytes per column.
    const std::uint64_t address = map.tile_offsets[2 * tile_row + tile_column] + row * map.strides.height +
                                  (map.is_nhcwb16 ? 32 * column + channel / 16 * map.strides.depth + channel % 16 * 2
                                                  : column * map.strides.width + channel * 2);
    RC_ASSERT(
        std::ranges::any_of(ranges, [&](const StridedRange& range) { return range.may_intersect({address, 1}); }));
  }));
}

}  // namespace
}  // namespace ptescope::backends::ethos_u
