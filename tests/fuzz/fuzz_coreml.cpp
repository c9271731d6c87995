#include "core/program/tensor_encoding.h"
#include "tests/fuzz/fuzzing.h"

using namespace ptescope;

namespace {

/// Decodes every tensor of the Core ML `payload`, since compressed weights are validated only when they are decoded.
void decode_constants(const Blob& payload) try {
  Program program;
  Method method{"forward"};
  const DelegateId delegate = method.delegates.add({"CoreMLBackend", payload});
  format::import_payloads(method, program);
  if (!method.delegates[delegate].graph) return;
  for (const Value& value : method.delegates[delegate].graph->values) {
    if (const auto* tensor = std::get_if<Tensor>(&value)) decode_tensor(*tensor);
  }
} catch (const Error&) {
  return;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const Blob payload = copy_fuzz_input(data, size);
  fuzz_payload("CoreMLBackend", payload);
  decode_constants(payload);
  return 0;
}
