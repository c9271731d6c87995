// Implements the functions of files.h that map input files and detect their modification.

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "core/support/error.h"
#include "core/support/file_descriptor.h"
#include "core/support/files.h"
#include "core/support/truncation_guard.h"

namespace ptescope::inline support {
namespace {

std::chrono::nanoseconds to_duration(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// An open file, and its status when it was mapped.
struct MappedFile {
  std::filesystem::path path;
  std::shared_ptr<const FileDescriptor> descriptor;
  struct stat status;

  /// Compares ctime too, to detect a writer that restores mtime. A ctime change is ignored if the link count changed,
  /// since replacing the file by a rename updates both.
  bool is_modified() const {
    struct stat current_status{};
    return fstat(descriptor->get(), &current_status) != 0 || current_status.st_size != status.st_size ||
           to_duration(current_status.st_mtim) != to_duration(status.st_mtim) ||
           (to_duration(current_status.st_ctim) != to_duration(status.st_ctim) &&
            current_status.st_nlink == status.st_nlink);
  }
};

struct InputRegistry {
  std::mutex mutex;
  std::map<const GuardedRange*, MappedFile> mapped_files;
  bool is_tracking_enabled = false;
  std::vector<std::pair<dev_t, ino_t>> tracked_inodes;          ///< Of every file mapped while tracking is enabled.
  std::optional<std::filesystem::path> modified_unmapped_file;  ///< A file found modified when it was unmapped.
};

/// The registry is never destroyed, since the destructor of a static Blob may use it at exit.
InputRegistry& get_input_registry() {
  static auto* const registry = new InputRegistry;
  return *registry;
}

[[noreturn]] void throw_modified_file(const std::filesystem::path& path) {
  throw_rejected("{} was modified or truncated while it was being read; try again when its writer has finished",
                 path.string());
}

/// Waits until the clock has passed the file's ctime. Timestamps have clock-tick resolution, so a write in the same
/// tick as the previous one would go undetected. Does not wait if the ctime is more than `kMaxTick` in the future.
void wait_for_next_tick(const struct stat& status) {
  constexpr std::chrono::milliseconds kMaxTick(20);
#ifdef CLOCK_REALTIME_COARSE
  constexpr clockid_t kFileClock = CLOCK_REALTIME_COARSE;
#else
  constexpr clockid_t kFileClock = CLOCK_REALTIME;
#endif
  for (timespec now{}; clock_gettime(kFileClock, &now) == 0;
       std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    const auto time_until_ctime = to_duration(status.st_ctim) - to_duration(now);
    if (time_until_ctime.count() < 0 || time_until_ctime > kMaxTick) return;
  }
}

/// Registers the mapping of `file` at `begin`, and guards it against SIGBUS (see truncation_guard.h). Destroying the
/// last copy of the returned blob unmaps it.
Blob register_mapping(std::byte* begin, MappedFile file) {
  const std::size_t size = file.status.st_size;
  InputRegistry& registry = get_input_registry();
  const std::scoped_lock lock(registry.mutex);
  GuardedRange* const range = guard_range({begin, size});
  if (!range) {
    munmap(begin, size);
    throw_error("the number of mapped files exceeds the limit of {}", kMaxGuardedRanges);
  }
  if (registry.is_tracking_enabled) registry.tracked_inodes.emplace_back(file.status.st_dev, file.status.st_ino);
  registry.mapped_files.emplace(range, std::move(file));
  const auto unmap = [&registry, range, size](std::byte* address) {
    const std::scoped_lock unmap_lock(registry.mutex);
    const auto entry = registry.mapped_files.extract(range);
    if (registry.is_tracking_enabled && entry.mapped().is_modified())
      registry.modified_unmapped_file = entry.mapped().path;
    range->release();
    munmap(address, size);
  };
  return {std::shared_ptr<std::byte>(begin, unmap), {begin, size}};
}

Blob read_stream(int fd, const std::filesystem::path& path) {
  constexpr std::size_t kChunkBytes = 1 << 16;
  std::vector<std::byte> bytes;
  for (ssize_t read_bytes = -1; read_bytes != 0;) {
    const std::size_t size = bytes.size();
    bytes.resize(size + kChunkBytes);
    read_bytes = read(fd, &bytes[size], kChunkBytes);
    if (read_bytes < 0 && errno != EINTR && errno != EAGAIN)
      throw_error("cannot read {}: {}", path.string(), get_errno_message());
    if (pollfd poll_request{fd, POLLIN}; read_bytes < 0) poll(&poll_request, /*nfds=*/1, /*timeout=*/-1);
    bytes.resize(size + std::max<ssize_t>(read_bytes, 0));
  }
  return Blob::from_vector(std::move(bytes));
}

/// Takes ownership of `fd`, which is negative if opening failed. Maps a regular file, and reads a pipe or a socket.
Blob map_descriptor(int fd, const std::filesystem::path& path) {
  MappedFile file{path, std::make_shared<const FileDescriptor>(fd), {}};
  if (fd < 0 || fstat(fd, &file.status) != 0) throw_error("cannot open {}: {}", path.string(), get_errno_message());
  const mode_t mode = file.status.st_mode;
  if (S_ISFIFO(mode) || S_ISSOCK(mode)) {
    // A named pipe reads as empty until its writer opens it.
    constexpr int kWriterTimeoutMilliseconds = 2000;
    pollfd poll_request{fd, POLLIN};
    poll(&poll_request, 1, kWriterTimeoutMilliseconds);
    return read_stream(fd, path);
  }
  if (!S_ISREG(mode))
    throw_error("cannot open {}: it is {}", path.string(),
                S_ISDIR(mode) ? "a directory" : "not a regular file or a pipe");
  if (file.status.st_size == 0) return {};
  wait_for_next_tick(file.status);
  void* address = mmap(nullptr, file.status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
  if (address == MAP_FAILED) throw_error("cannot map {}: {}", path.string(), get_errno_message());
  return register_mapping(static_cast<std::byte*>(address), std::move(file));
}

}  // namespace

Blob map_file(const std::filesystem::path& path) {
  if (path != "-") return map_descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path);
  // Standard input can be read only once, so its contents are cached. The duplicate descriptor is at least 3, above the
  // standard streams.
  static const Blob kStandardInput = map_descriptor(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3), "standard input");
  return kStandardInput;
}

bool has_truncated_pages(const Blob& bytes) {
  const GuardedRange* range = find_guarded_range(bytes.data());
  return range && range->is_truncated;
}

void require_unchanged_file(const Blob& bytes) {
  InputRegistry& registry = get_input_registry();
  const std::scoped_lock lock(registry.mutex);
  const auto entry = registry.mapped_files.find(find_guarded_range(bytes.data()));
  if (entry != registry.mapped_files.end() && (entry->first->is_truncated || entry->second.is_modified()))
    throw_modified_file(entry->second.path);
}

void enable_input_tracking() {
  const std::scoped_lock lock(get_input_registry().mutex);
  get_input_registry().is_tracking_enabled = true;
}

void require_unchanged_inputs() {
  InputRegistry& registry = get_input_registry();
  const std::scoped_lock lock(registry.mutex);
  if (!registry.is_tracking_enabled) return;
  if (registry.modified_unmapped_file) throw_modified_file(*registry.modified_unmapped_file);
  for (const auto& [range, file] : registry.mapped_files) {
    if (range->is_truncated || file.is_modified()) throw_modified_file(file.path);
  }
}

void require_not_input(const std::filesystem::path& output) {
  InputRegistry& registry = get_input_registry();
  const std::scoped_lock lock(registry.mutex);
  struct stat status{};
  if (stat(output.c_str(), &status) == 0 &&
      std::ranges::contains(registry.tracked_inodes, std::pair(status.st_dev, status.st_ino)))
    throw_error("writing {} would replace an input; choose another name", output.string());
}

}  // namespace ptescope::inline support
