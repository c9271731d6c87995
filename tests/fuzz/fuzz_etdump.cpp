#include "core/format/etdump.h"
#include "tests/fuzz/fuzzing.h"

using namespace ptescope;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const Program original = format::load_program("tests/fixtures/xnnpack-kv-cache/model.pte");
  Program program = original;
  try {
    format::apply_etdump(copy_fuzz_input(data, size), program, /*ticks_per_second=*/1e9);
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
