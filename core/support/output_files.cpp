// Implements the functions of files.h that write output files.

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cstdio>
#include <optional>
#include <random>

#include <fcntl.h>
#include <sys/stat.h>

#include "core/support/error.h"
#include "core/support/file_descriptor.h"
#include "core/support/files.h"

namespace ptescope::inline support {
namespace {

/// Returns N if `resolved_path`, whose directory is canonical, is /dev/fd/N of this process; otherwise nullopt.
std::optional<int> get_named_descriptor(const std::filesystem::path& resolved_path) {
  std::error_code ignored_error;
  if (resolved_path.parent_path() != std::filesystem::canonical("/dev/fd", ignored_error)) return std::nullopt;
  const std::string name = resolved_path.filename();
  int fd = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), fd);
  return error == std::errc() && *end == '\0' ? std::optional(fd) : std::nullopt;
}

/// The file descriptor of the original standard output, which `reserve_standard_output` duplicates.
std::atomic<int> standard_output_fd = STDOUT_FILENO;

bool write_all_chunks(int fd, std::span<const Blob> chunks) {
  for (const Blob& chunk : chunks) {
    for (auto remaining = chunk.as_bytes(); !remaining.empty();) {
      const ssize_t written_bytes = write(fd, remaining.data(), remaining.size());
      if (written_bytes < 0 && errno != EINTR) return false;
      remaining = remaining.subspan(std::max<ssize_t>(written_bytes, 0));
    }
  }
  return true;
}

/// An output file being written. With O_TMPFILE it has no name until complete, so a killed process leaves no file.
class TemporaryOutputFile {
 public:
  explicit TemporaryOutputFile(const std::filesystem::path& directory)
      : temporary_path_(directory / fmt::format(".{:08x}.part", std::random_device()())),
        anonymous_file_(open_anonymous_file(directory)),
        named_file_(anonymous_file_.get() < 0
                        ? open(temporary_path_.c_str(), O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, 0666)
                        : -1) {}
  ~TemporaryOutputFile() {
    if (get_fd() >= 0) unlink(temporary_path_.c_str());
  }

  int get_fd() const { return std::max(anonymous_file_.get(), named_file_.get()); }

  /// Flushes the file to disk and moves it to `target`. Returns false, with `errno` set, on failure.
  bool rename_to(const std::filesystem::path& target) {
    const std::string proc_fd_path = fmt::format("{}/{}", kProcFdDirectory, get_fd());
    return fsync(get_fd()) == 0 &&
           (named_file_.get() >= 0 ||
            linkat(AT_FDCWD, proc_fd_path.c_str(), AT_FDCWD, temporary_path_.c_str(), AT_SYMLINK_FOLLOW) == 0) &&
           rename(temporary_path_.c_str(), target.c_str()) == 0;
  }

 private:
  static constexpr const char* kProcFdDirectory = "/proc/self/fd";

  /// Returns the descriptor of a new unnamed file in `directory`, or -1 if one cannot be created.
  static int open_anonymous_file([[maybe_unused]] const std::filesystem::path& directory) {
#ifdef O_TMPFILE
    if (access(kProcFdDirectory, X_OK) == 0) return open(directory.c_str(), O_WRONLY | O_CLOEXEC | O_TMPFILE, 0666);
#endif
    return -1;
  }

  std::filesystem::path temporary_path_;
  FileDescriptor anonymous_file_;
  FileDescriptor named_file_;  ///< The fallback at `temporary_path_`; opened only if `anonymous_file_` is not open.
};

}  // namespace

void require_distinct_files(const std::filesystem::path& input, const std::filesystem::path& output) {
  std::error_code ignored_error;
  if (std::filesystem::equivalent(input == "-" ? "/dev/stdin" : input, output == "-" ? "/dev/stdout" : output,
                                  ignored_error))
    throw_error("writing {} would replace an input; choose another name", output.string());
}

std::filesystem::path resolve_output_path(const std::filesystem::path& path) {
  constexpr int kMaxLinkCount = 40;
  std::error_code error;
  std::filesystem::path current_path = absolute(path == "-" ? "/dev/fd/1" : path, error);
  for (int link_count = 0; link_count < kMaxLinkCount; ++link_count) {
    if (const auto directory = canonical(current_path.parent_path(), error); !error)
      current_path = directory / current_path.filename();
    if (get_named_descriptor(current_path) || !is_symlink(current_path, error)) return current_path;
    current_path = current_path.parent_path() / read_symlink(current_path, error);
  }
  throw_error("cannot write {}: {}", path.string(), std::generic_category().message(ELOOP));
}

void reserve_standard_output(const std::filesystem::path& output) {
  if (output.empty() || get_named_descriptor(resolve_output_path(output)) != STDOUT_FILENO) return;
  if (standard_output_fd != STDOUT_FILENO)
    throw_error("standard output is named for two outputs; choose a file for one");
  std::fflush(stdout);
  const int duplicate_fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);  // 3 is above the standard streams.
  if (duplicate_fd < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
    throw_error("cannot write {}: {}", output.string(), get_errno_message());
  standard_output_fd = duplicate_fd;
}

void write_file(const std::filesystem::path& path, std::span<const Blob> chunks, std::span<const Blob> inputs) {
  const auto check_inputs = [&] {
    std::ranges::for_each(inputs, require_unchanged_file);
    require_unchanged_inputs();
  };
  const auto throw_write_error = [&] {
    const std::string cause = errno == EFAULT ? "an input was truncated during the write" : get_errno_message();
    check_inputs();
    throw_error("cannot write {}: {}", path.string(), cause);
  };
  const auto write_chunks = [&](int fd) {
    check_inputs();
    if (!write_all_chunks(fd, chunks)) throw_write_error();
    check_inputs();
  };
  // Renaming over a symbolic link would replace it, and reopening a descriptor would lose its offset and append mode.
  const std::filesystem::path target = resolve_output_path(path);
  if (const auto fd = get_named_descriptor(target))
    return write_chunks(*fd == STDOUT_FILENO ? standard_output_fd.load() : *fd);
  // Renaming over a device or a pipe would replace it.
  if (std::error_code ignored_error; std::filesystem::is_other(target, ignored_error)) {
    const FileDescriptor stream(open(target.c_str(), O_WRONLY | O_CLOEXEC));
    if (stream.get() < 0) throw_write_error();
    return write_chunks(stream.get());
  }
  // Renaming would ignore that a file is read-only.
  struct stat old_status{};
  const bool exists = stat(target.c_str(), &old_status) == 0;
  if (exists && access(target.c_str(), W_OK) != 0) throw_write_error();
  TemporaryOutputFile temporary_file(target.parent_path());
  if (temporary_file.get_fd() < 0) throw_write_error();
  if (exists) fchmod(temporary_file.get_fd(), old_status.st_mode);
  write_chunks(temporary_file.get_fd());
  if (!temporary_file.rename_to(target)) throw_write_error();
}

void write_file(const std::filesystem::path& path, std::string_view text, std::span<const Blob> inputs) {
  write_file(path, std::array{Blob(nullptr, std::as_bytes(std::span(text)))}, inputs);
}

}  // namespace ptescope::inline support
