#include "core/backends/backend.h"

#include "core/backends/coreml/operators.h"
#include "core/backends/coreml/reader.h"
#include "core/backends/coreml/rejected_forms.h"
#include "core/backends/coreml/runtime_lowerings.h"

namespace ptescope::backends::coreml {

constexpr char kProfileJson[] = {
#embed "profile.json"
};

extern constexpr Backend kBackend{
    .id = "CoreMLBackend",
    .profile_json = {kProfileJson, sizeof(kProfileJson)},
    .add_operators = add_operators,
    .get_runtime_lowerings = lowerings::get_runtime_lowerings,
    .read_payload = read_payload,
    .writer = &kPayloadWriter,
};

}  // namespace ptescope::backends::coreml
