#include "core/support/json.h"

#include "core/support/error.h"
#include "core/support/files.h"

namespace ptescope::inline support {

std::string format_json_error(const Json::exception& error) {
  const std::string_view message = error.what();
  return std::string(message.substr(message.find("] ") + 2));
}

Json read_json(const std::filesystem::path& path) {
  try {
    return Json::parse(map_file(path).as_string_view());
  } catch (const Json::exception& error) {
    throw_error("{} is not valid JSON: {}", path.string(), format_json_error(error));
  }
}

std::string serialize_json(const Json& json) {
  return json.dump(/*indent=*/1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

}  // namespace ptescope::inline support
