#pragma once

#include "core/decode/generate.h"
#include "tests/support/testing.h"

namespace ptescope::decode {

/// The fixtures of tests/fixtures/export/decoders.py all export the same decoder. `kContinuation` is what it generates
/// greedily from `kPrompt`, in PyTorch with no KV cache.
inline const Tokens kPrompt = {1, 49, 46, 45, 22, 10, 53, 46, 30, 59, 54, 3, 23};
inline const Tokens kContinuation = {3,  42, 46, 54, 39, 48, 42, 21, 35, 50, 51,
                                     57, 50, 51, 57, 6,  51, 57, 50, 51, 57, 6};

inline std::shared_ptr<const analysis::Analysis> load_decoder(const std::string& fixture_name) {
  return load_and_analyze(fixture_name + "/model.pte");
}

inline DecodePipeline select_test_pipeline(const analysis::Analysis& analysis, int sequence_count = 1,
                                           const DecodePipelineOptions& options = {}) {
  return select_decode_pipeline(analysis, infer_calling_convention(analysis), sequence_count, options);
}

/// A session that has been started with one prompt.
struct SessionFixture : DecodeSession {
  explicit SessionFixture(std::shared_ptr<const analysis::Analysis> analysis, const Tokens& prompt = kPrompt,
                          RecordingMode recording = RecordingMode::Auto)
      : DecodeSession(std::move(analysis), recording) {
    start(select_test_pipeline(this->get_analysis()), {&prompt, 1});
  }

  /// Generates `token_count` more tokens and returns all tokens generated so far.
  Tokens advance_tokens(int token_count) {
    while (token_count-- > 0) advance();
    return get_sequences()[0].get_token_ids(get_sequences()[0].prompt_length);
  }
  std::vector<float> get_logits() const {
    return get_current_call()->batch_plan->extract_logits(get_outputs(), /*batch_index=*/0);
  }
  /// Returns the concatenated bytes of all state buffers. They are read from ptescope's runtime, bypassing the
  /// session's history, except that a buffer that the caller passes as an input is read from the `StateMirror`.
  std::string read_state_bytes() {
    std::string bytes;
    for (const StateMirror::Buffer& buffer : get_state_mirror().get_buffers()) {
      const Blob contents = buffer.is_caller_owned
                                ? Blob::from_vector(buffer.bytes)
                                : get_runtime().read_state(buffer.references[0], /*offset=*/0, buffer.bytes.size());
      bytes += contents.as_string_view();
    }
    return bytes;
  }
};

}  // namespace ptescope::decode
