#include "core/analysis/describe.h"
#include "core/format/etdump.h"
#include "core/format/load.h"
#include "core/support/files.h"
#include "tests/support/testing.h"

namespace ptescope::format {
namespace {

TEST(ETRecord, ProvidesNodeNamesModulesAndSourceLines) {
  const Program program = load_program(get_fixture_path("xnnpack-kv-cache/model.pte"),
                                       {.etrecord = get_fixture_path("xnnpack-kv-cache/model.etrecord")});
  const Instruction& update = program.methods[0].instructions[10];
  EXPECT_THAT(update.origin->node, testing::HasSubstr("index_put"));
  EXPECT_EQ(update.origin->module, "attention");
  EXPECT_EQ(analysis::format_source_line(update), "devtools.py:53");
  EXPECT_EQ(update.origin->frames.back().code, "self.v_cache[position] = self.value(x)");
  EXPECT_EQ(program.methods[0].instructions[9].origin->module, "attention");
}

TEST(ETRecord, NamesWeights) {
  const Program program = load_program(get_fixture_path("portable-classifier/model.pte"),
                                       {.etrecord = get_fixture_path("portable-classifier/model.etrecord")});
  const Method& method = program.methods[0];
  EXPECT_THAT(method.get_tensor(method.find_argument(*method.instructions[0].get_kernel_call(), "weight"))->name,
              testing::EndsWith(".weight"));
}

TEST(ETDump, TimesAreScaledByTheTickRate) {
  const auto get_first_time = [](double ticks_per_second) {
    const LoadOptions options{.etdump = get_fixture_path("portable-classifier/model.etdump"),
                              .ticks_per_second = ticks_per_second};
    return *load_program(get_fixture_path("portable-classifier/model.pte"), options)
                .methods[0]
                .instructions[0]
                .mean_seconds;
  };
  EXPECT_DOUBLE_EQ(get_first_time(250e6), 4 * get_first_time(1e9));
  EXPECT_THAT(get_error_message([&] { get_first_time(0); }), testing::HasSubstr("tick rate must be at least 1"));
}

TEST(ETDump, ProvidesInstructionTimesAndLoggedTensors) {
  const Program program = load_program(get_fixture_path("portable-classifier/model.pte"),
                                       {.etdump = get_fixture_path("portable-classifier/model.etdump")});
  const Method& method = program.methods[0];
  // An instruction that has no recorded time counts as 1 second, and so fails the comparison.
  for (const Instruction& instruction : method.instructions) EXPECT_LT(instruction.mean_seconds.value_or(1), 0.1);
  const std::vector<TracedRun> runs =
      read_etdump(map_file(get_fixture_path("portable-classifier/model.etdump")), program);
  ASSERT_EQ(runs.size(), 2);
  EXPECT_DOUBLE_EQ(*method.instructions[0].mean_seconds,
                   (runs[0].instruction_ticks.at(0) + runs[1].instruction_ticks.at(0)) / 2e9);
  EXPECT_EQ(runs[0].logged_tensors.at(0).tensor.sizes,
            method.get_tensor(method.instructions[0].get_kernel_call()->result)->sizes);
}

TEST(Devtools, RejectsFilesFromAnotherProgram) {
  for (const auto& [program_name, other_name] :
       {std::pair("portable-classifier", "xnnpack-kv-cache"), std::pair("xnnpack-kv-cache", "portable-classifier"),
        std::pair("stack-traces", "portable-classifier")}) {
    const auto path = get_fixture_path(program_name) / "model.pte";
    const auto etrecord_path = get_fixture_path(other_name) / "model.etrecord";
    const auto etdump_path = get_fixture_path(other_name) / "model.etdump";
    EXPECT_THAT(get_error_message([&] { load_program(path, {.etrecord = etrecord_path}); }),
                testing::HasSubstr("from another export: "));
    EXPECT_THAT(get_error_message([&] { load_program(path, {.etdump = etdump_path}); }),
                testing::HasSubstr("from another program: "));
  }
}

}  // namespace
}  // namespace ptescope::format
