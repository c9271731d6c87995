#pragma once

#include <cerrno>
#include <string>
#include <system_error>

#include <unistd.h>

namespace ptescope::inline support {

inline std::string get_errno_message() { return std::generic_category().message(errno); }

/// Owns a POSIX file descriptor, which is negative if opening the file failed.
class FileDescriptor {
 public:
  explicit FileDescriptor(int fd) : fd_(fd) {}
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;
  ~FileDescriptor() {
    if (fd_ >= 0) close(fd_);
  }
  int get() const { return fd_; }

 private:
  int fd_;
};

}  // namespace ptescope::inline support
