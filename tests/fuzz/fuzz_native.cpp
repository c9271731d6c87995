#include "core/format/flatbuffer_reader.h"
#include "tests/fuzz/fuzzing.h"

using namespace ptescope;

/// The input is a .ptn package if it starts like a ZIP archive, and otherwise a native graph.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const Blob input = copy_fuzz_input(data, size);
  format::has_magic(input, 0, "PK") ? fuzz_program(input) : fuzz_payload("NativeBackend", input);
  return 0;
}
