#include "core/backends/backend.h"

#include "core/backends/ethos_u/load_check.h"
#include "core/backends/ethos_u/operators.h"
#include "core/backends/ethos_u/reader.h"

namespace ptescope::backends::ethos_u {

constexpr char kProfileJson[] = {
#embed "profile.json"
};
constexpr char kU85ProfileJson[] = {
#embed "u85_profile.json"
};

extern constexpr Backend kBackend{
    .id = kBackendId,
    .profile_json = {kProfileJson, sizeof(kProfileJson)},
    .variant_profile_json = {kU85ProfileJson, sizeof(kU85ProfileJson)},
    .traits = {.shares_workspace = true, .reads_weights_in_place = true, .runs_on_microcontroller = true},
    .add_operators = add_operators,
    .read_payload = read_payload,
    .get_rules = get_rules,
};

}  // namespace ptescope::backends::ethos_u
