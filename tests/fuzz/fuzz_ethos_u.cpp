#include "tests/fuzz/fuzzing.h"

using namespace ptescope;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  fuzz_payload("EthosUBackend", copy_fuzz_input(data, size));
  return 0;
}
