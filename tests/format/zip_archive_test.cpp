#include "core/format/zip_archive.h"

#include "core/support/files.h"
#include "tests/support/testing.h"

namespace ptescope::format {
namespace {

ZipArchive open_fixture_archive() {
  return ZipArchive::open(map_file(get_fixture_path("xnnpack-kv-cache/model.etrecord"))).value();
}

TEST(ZipArchive, RejectsOtherFiles) {
  EXPECT_FALSE(ZipArchive::open(Blob::from_string("This is not a ZIP archive, and has no central directory.")));
}

TEST(ZipArchive, ReplacesOnlyTheNamedEntries) {
  ZipArchive original = open_fixture_archive();
  ZipArchive rewritten = ZipArchive::open(original.replace_entries({{"delegate_map", "new contents"}})).value();
  EXPECT_EQ(rewritten.read_entry("delegate_map"), "new contents");
  EXPECT_EQ(rewritten.read_entry("debug_handle_map").value(), original.read_entry("debug_handle_map").value());
  EXPECT_FALSE(rewritten.has_entry("absent"));
  EXPECT_EQ(rewritten.read_entry("absent"), std::nullopt);
}

TEST(ZipArchive, LimitsTheTotalBytesRead) {
  const std::string contents(1 << 20, 'x');
  const Blob file = open_fixture_archive().replace_entries({{"delegate_map", contents}});
  ZipArchive archive = ZipArchive::open(file).value();
  // The total bytes read from an archive are limited to 16 times its size. The loop stops just within that limit.
  for (std::uint64_t count = 16 * file.size() / contents.size(); count > 0; --count) archive.read_entry("delegate_map");
  EXPECT_THAT(get_error_message([&] { archive.read_entry("delegate_map"); }), testing::HasSubstr("exceeds the limit"));
}

}  // namespace
}  // namespace ptescope::format
