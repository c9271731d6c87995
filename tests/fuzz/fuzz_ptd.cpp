#include "core/format/ptd.h"
#include "tests/fuzz/fuzzing.h"

using namespace ptescope;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    format::read_ptd(copy_fuzz_input(data, size));
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
