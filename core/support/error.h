#pragma once

#include <stdexcept>
#include <utility>

#include <fmt/format.h>

namespace ptescope::inline support {

/// Invalid input or a failed operation. The message is one sentence for the user.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A well-formed transformation request that was rejected because its result would not be safe.
class TransformRejected : public Error {
 public:
  using Error::Error;
};

template <class... Args>
[[noreturn]] void throw_error(fmt::format_string<Args...> format_string, Args&&... args) {
  throw Error(fmt::format(format_string, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void throw_rejected(fmt::format_string<Args...> format_string, Args&&... args) {
  throw TransformRejected(fmt::format(format_string, std::forward<Args>(args)...));
}

}  // namespace ptescope::inline support
