#include "core/format/npy.h"
#include "tests/fuzz/fuzzing.h"

using namespace ptescope;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    const Array array = format::read_npy(write_fuzz_input_file(data, size));
    if (!array.data.empty()) array.get_element(get_element_count(array.sizes) - 1);
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
