#include "core/backends/backend.h"

namespace ptescope::backends::mps {

constexpr char kProfileJson[] = {
#embed "profile.json"
};

extern constexpr Backend kBackend{
    .id = "MPSBackend",
    .profile_json = {kProfileJson, sizeof(kProfileJson)},
};

}  // namespace ptescope::backends::mps
