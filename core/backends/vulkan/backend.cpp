#include "core/backends/backend.h"

#include "core/backends/vulkan/operators.h"
#include "core/backends/vulkan/reader.h"
#include "core/backends/vulkan/runtime_lowerings.h"
#include "core/backends/vulkan/texture_limit.h"

namespace ptescope::backends::vulkan {

constexpr char kProfileJson[] = {
#embed "profile.json"
};

extern constexpr Backend kBackend{
    .id = kBackendId,
    .profile_json = {kProfileJson, sizeof(kProfileJson)},
    .traits = {.color = BackendColor::Yellow},
    .add_operators = add_operators,
    .get_runtime_lowerings = lowerings::get_runtime_lowerings,
    .read_payload = read_payload,
    .get_rules = get_rules,
};

}  // namespace ptescope::backends::vulkan
