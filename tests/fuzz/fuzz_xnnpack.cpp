#include "tests/fuzz/fuzzing.h"

using namespace ptescope;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  open_fuzzed_payload("XnnpackBackend", fuzzed_bytes(data, size));
  return 0;
}
