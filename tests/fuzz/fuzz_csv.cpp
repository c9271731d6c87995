#include "core/plan/pack/pack_csv.h"
#include "tests/fuzz/fuzzing.h"

using namespace ptescope;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    const plan::PackTable table = plan::read_pack_table(write_fuzz_input_file(data, size));
    plan::serialize_pack_table(table, plan::pack_items(table.items, {.effort = 10'000}));
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
