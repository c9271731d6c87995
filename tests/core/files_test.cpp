#include "core/support/files.h"

#include <csignal>
#include <cstdio>
#include <fstream>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "core/support/error.h"
#include "core/support/json.h"
#include "tests/support/testing.h"

namespace ptescope {
namespace {

namespace fs = std::filesystem;

TEST(Files, AMappedFileCanBeReplacedByItself) {
  const TemporaryDirectory directory;
  write_file(directory / "a", "first");
  const Blob original = map_file(directory / "a");
  write_file(directory / "a", std::array{original, original});
  EXPECT_EQ(original.as_string_view(), "first");
  EXPECT_EQ(map_file(directory / "a").as_string_view(), "firstfirst");
  EXPECT_EQ(std::distance(fs::directory_iterator(directory.path()), {}), 1);
}

TEST(Files, WritingFollowsASymlinkAndPreservesPermissions) {
  const TemporaryDirectory directory;
  write_file(directory / "real", "old");
  fs::permissions(directory / "real", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("real", directory / "link");
  write_file(directory / "link", "new");
  EXPECT_TRUE(fs::is_symlink(directory / "link"));
  EXPECT_EQ(map_file(directory / "real").as_string_view(), "new");
  EXPECT_EQ(fs::status(directory / "real").permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST(Files, AFatalSignalDuringAWritePreservesTheOldFileAndLeavesNoTemporaryFile) {
  const TemporaryDirectory directory;
  write_file(directory / "a", "old");
  const auto exceed_file_size_limit = [&] {
    const rlimit zero_limit{0, 0}, size_limit{4096, 4096};
    setrlimit(RLIMIT_CORE, &zero_limit);
    setrlimit(RLIMIT_FSIZE, &size_limit);
    write_file(directory / "a", std::string(1 << 16, 'x'));
  };
  EXPECT_EXIT(exceed_file_size_limit(), testing::KilledBySignal(SIGXFSZ), "");
  EXPECT_EQ(map_file(directory / "a").as_string_view(), "old");
  const int anonymous_fd = open(directory.path().c_str(), O_WRONLY | O_TMPFILE, 0600);
  if (anonymous_fd < 0) GTEST_SKIP() << "this file system does not support O_TMPFILE";
  close(anonymous_fd);
  EXPECT_EQ(std::distance(fs::directory_iterator(directory.path()), {}), 1);
}

TEST(Files, AReadOnlyFileOrDirectoryIsNotWritten) {
  const TemporaryDirectory directory;
  write_file(directory / "a", "old");
  fs::create_directory(directory / "closed");
  fs::permissions(directory.path(), fs::perms::all);
  fs::permissions(directory / "a", fs::perms(0444));
  fs::permissions(directory / "closed", fs::perms(0555));
  const auto write_unprivileged = [](const fs::path& path) {
    // Root ignores permissions, so switch to the user "nobody", whose ID is 65534.
    if (geteuid() == 0 && setuid(65534) != 0) _exit(0);
    try {
      write_file(path, "new");
    } catch (const Error& error) {
      std::fputs(error.what(), stderr);
      _exit(2);
    }
  };
  for (const char* name : {"a", "closed/b"})
    EXPECT_EXIT(write_unprivileged(directory / name), testing::ExitedWithCode(2), "cannot write .*: Permission denied");
  EXPECT_EQ(map_file(directory / "a").as_string_view(), "old");
}

TEST(Files, TruncatedPagesReadAsZerosAndAreReported) {
  const TemporaryDirectory directory;
  write_file(directory / "a", std::string(1 << 18, 'x'));
  const Blob mapped = map_file(directory / "a");
  EXPECT_FALSE(has_truncated_pages(mapped));
  fs::resize_file(directory / "a", 10);
  EXPECT_THAT(get_error_message([&] { write_file(directory / "b", std::array{mapped}); }),
              testing::HasSubstr("truncated"));
  EXPECT_FALSE(fs::exists(directory / "b"));
  EXPECT_EQ(mapped.read<char>(1 << 17), 0);
  EXPECT_EQ(mapped.read<char>(0), 'x');
  EXPECT_TRUE(has_truncated_pages(mapped));
}

/// Runs each death test in a newly executed process, so that the SIGBUS handler of `map_file` is installed after the
/// test has set its own.
class SigbusChaining : public testing::Test {
 protected:
  static constexpr int kHandlerExitStatus = 42;
  static constexpr std::size_t kFileBytes = 1 << 18;

  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  /// Maps a file twice with `map_file` and once with plain `mmap`, and truncates it. Prints "read zeros" if both
  /// `map_file` mappings then read as zero. Returns the plain mapping, which raises SIGBUS when it is read.
  static const volatile char* map_and_truncate_file() {
    const rlimit zero_limit{0, 0};
    setrlimit(RLIMIT_CORE, &zero_limit);
    const TemporaryDirectory directory;
    write_file(directory / "a", std::string(kFileBytes, 'x'));
    const Blob first_mapping = map_file(directory / "a"), second_mapping = map_file(directory / "a");
    void* plain_mapping =
        mmap(nullptr, kFileBytes, PROT_READ, MAP_PRIVATE, open((directory / "a").c_str(), O_RDONLY), 0);
    fs::resize_file(directory / "a", 0);
    if (first_mapping.read<char>(0) == 0 && second_mapping.read<char>(0) == 0) std::fputs("read zeros", stderr);
    return static_cast<const char*>(plain_mapping);
  }
};

TEST_F(SigbusChaining, AFaultInAnotherMappingGoesToThePreviousHandlerWithItsAddress) {
  static const volatile char* fault_address = nullptr;
  const auto fault_with_handler = [] {
    struct sigaction action{};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int, siginfo_t* info, void*) {
      _exit(info->si_addr == fault_address ? kHandlerExitStatus : 1);
    };
    sigaction(SIGBUS, &action, nullptr);
    fault_address = map_and_truncate_file();
    _exit(*fault_address);
  };
  EXPECT_EXIT(fault_with_handler(), testing::ExitedWithCode(kHandlerExitStatus), "read zeros");
}

TEST_F(SigbusChaining, ThePreviousDispositionAppliesToFaultsAndToRaisedSignals) {
  const auto cause_sigbus = [](void (*previous_handler)(int), bool is_fault) {
    std::signal(SIGBUS, previous_handler);
    const volatile char* plain_mapping = map_and_truncate_file();
    _exit(is_fault ? *plain_mapping : std::raise(SIGBUS));
  };
  const auto exit_from_handler = [](int) { _exit(kHandlerExitStatus); };
  EXPECT_EXIT(cause_sigbus(exit_from_handler, /*is_fault=*/true), testing::ExitedWithCode(kHandlerExitStatus),
              "read zeros");
  EXPECT_EXIT(cause_sigbus(SIG_DFL, /*is_fault=*/true), testing::KilledBySignal(SIGBUS), "read zeros");
  EXPECT_EXIT(cause_sigbus(SIG_DFL, /*is_fault=*/false), testing::KilledBySignal(SIGBUS), "read zeros");
  EXPECT_EXIT(cause_sigbus(SIG_IGN, /*is_fault=*/true), testing::KilledBySignal(SIGBUS), "read zeros");
  EXPECT_EXIT(cause_sigbus(SIG_IGN, /*is_fault=*/false), testing::ExitedWithCode(0), "read zeros");
}

TEST(Files, NothingIsWrittenFromAnInputThatWasModifiedInPlace) {
  const TemporaryDirectory directory;
  for (const bool restores_mtime : {false, true}) {
    write_file(directory / "in", "abcd");
    const auto write_time = fs::last_write_time(directory / "in");
    const std::array inputs{map_file(directory / "in")};
    EXPECT_NO_THROW(require_unchanged_file(inputs[0]));
    std::fstream(directory / "in", std::ios::in | std::ios::out) << "x";
    if (restores_mtime) fs::last_write_time(directory / "in", write_time);
    EXPECT_THROW(write_file(directory / "out", "result", inputs), TransformRejected);
    EXPECT_FALSE(fs::exists(directory / "out"));
  }
}

TEST(Files, AnInputThatWasReplacedByARenameKeepsItsContents) {
  const TemporaryDirectory directory;
  write_file(directory / "in", "old");
  const std::array inputs{map_file(directory / "in")};
  write_file(directory / "in", "new");
  write_file(directory / "out", inputs, inputs);
  EXPECT_EQ(map_file(directory / "out").as_string_view(), "old");
}

TEST(Files, WritingFollowsADanglingLinkAndRejectsALoop) {
  const TemporaryDirectory directory;
  fs::create_symlink("target", directory / "link");
  write_file(directory / "link", "new");
  EXPECT_TRUE(fs::is_symlink(directory / "link"));
  EXPECT_EQ(map_file(directory / "target").as_string_view(), "new");
  fs::create_symlink("loop", directory / "loop");
  EXPECT_THAT(get_error_message([&] { write_file(directory / "loop", "x"); }), testing::HasSubstr("symbolic links"));
}

TEST(Files, ErrorMessagesNameTheCause) {
  const TemporaryDirectory directory;
  EXPECT_THAT(get_error_message([&] { map_file(directory.path()); }), testing::HasSubstr("it is a directory"));
  EXPECT_THAT(get_error_message([&] { map_file(directory / "none"); }), testing::HasSubstr("No such file"));
  EXPECT_THAT(get_error_message([&] { write_file(directory / "none/a", "x"); }), testing::HasSubstr("No such file"));
}

TEST(Files, JsonMayHaveAByteOrderMarkAndCarriageReturns) {
  const TemporaryDirectory directory;
  write_file(directory / "a.json", "\xEF\xBB\xBF\r\n{\"a\": 1}\r\n\r\n");
  EXPECT_EQ(read_json(directory / "a.json").at("a"), 1);
  write_file(directory / "a.json", "{\n\"a\": }");
  EXPECT_THAT(get_error_message([&] { read_json(directory / "a.json"); }), testing::HasSubstr("line 2"));
}

}  // namespace
}  // namespace ptescope
