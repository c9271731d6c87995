#pragma once

#include <span>

#include "core/decode/generate.h"
#include "core/decode/lockstep.h"
#include "core/support/json.h"

/// The output of `decode --json`: an object for one prompt, or an array of them for several.
namespace ptescope::decode {

/// If `tokenizer` is null, the "text" member of each result is null.
Json serialize_generations(std::span<const GenerationResult> results, const DecodePipeline& pipeline,
                           const Tokenizer* tokenizer);
Json serialize_comparisons(std::span<const DecodeComparison> comparisons);

}  // namespace ptescope::decode
