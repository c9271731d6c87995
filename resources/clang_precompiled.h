// Additions to Clang's precompiled headers. Clang stores template instantiations in a precompiled header. GCC repeats
// them in every translation unit, so for GCC this file would increase the build time.
#pragma once

#include <charconv>
#include <chrono>
#include <cstdint>
#include <deque>
#include <expected>
#include <filesystem>
#include <map>
#include <random>
#include <set>
#include <span>
#include <stop_token>
#include <string>
#include <unordered_set>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

/// Never called. Instantiates the templates that most translation units use.
inline std::string instantiate_common_templates(std::vector<std::int64_t> sizes, std::vector<std::string> names,
                                                std::span<const std::int64_t> span, std::span<const std::byte> bytes) {
  auto json = nlohmann::ordered_json::parse(names.at(0));
  json["key"] = {{"int", 1}, {"size", bytes.size()}, {"double", 1.0}, {"sizes", sizes}, {"names", names}};
  json.push_back(json.value("key", true));
  for (const auto& item : json.items()) names.push_back(item.value().get<std::string>());
  sizes.append_range(span);
  sizes.resize(sizes.size() + 1);
  sizes.push_back(json.get<std::int64_t>());
  return fmt::format("{}{}{}{}{}{}{}{}{}{}", 1, 1U, sizes[0], sizes.size(), 1.0, "", json.dump(), std::string_view(),
                     fmt::join(sizes, ""), fmt::join(names, ""));
}
