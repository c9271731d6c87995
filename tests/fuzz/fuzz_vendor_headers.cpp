// Fuzzes the small payload readers. Byte 0 selects the backend, and byte 1 is the length of the next part, in units of
// 4 bytes. That part is both the backend's compile spec and its named data. The remaining bytes are the payload.

#include <array>

#include "tests/fuzz/fuzzing.h"

using namespace ptescope;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  // Each entry is a backend and the key under which it receives the compile spec. The readers of EspNNBackend and
  // CoreAIBackend read no compile spec, so their keys have no effect.
  constexpr auto kBackends = std::to_array<std::pair<const char*, const char*>>({
      {"QnnBackend", "qnn_compile_spec"},
      {"CudaBackend", "method_name"},
      {"MetalBackend", "method_name"},
      {"NeutronBackend", "fetch_constants_to_sram"},
      {"NeuropilotBackend", "ExtractSharedBlobKey"},
      {"EnnBackend", "enn_compile_options"},
      {"EspNNBackend", "espnn_format"},
      {"CoreAIBackend", "unused"},
  });
  if (size < 2) return 0;
  const auto& [backend, spec_key] = kBackends[data[0] % kBackends.size()];
  const std::size_t spec_byte_count = std::min(std::size_t{4} * data[1], size - 2);
  const Blob spec = copy_fuzz_input(data + 2, spec_byte_count);
  Program program;
  // "so_blob" is the default named data key of the shared library that a CUDA or Metal payload refers to.
  program.named_data["so_blob"] = {spec};
  fuzz_payload(backend, copy_fuzz_input(data + 2 + spec_byte_count, size - 2 - spec_byte_count), {{spec_key, spec}},
               std::move(program));
  return 0;
}
