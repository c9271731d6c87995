#include "core/support/text.h"

#include <rapidcheck.h>

#include "tests/support/testing.h"

namespace ptescope {
namespace {

TEST(Text, SizesHaveThreeSignificantDigits) {
  EXPECT_EQ(format_bytes(999), "999 B");
  EXPECT_EQ(format_bytes(1536), "1.50 KiB");
  EXPECT_EQ(format_bytes(1023 * 1024), "1.00 MiB");
  EXPECT_EQ(format_bytes(47185920), "45.0 MiB");
  EXPECT_EQ(format_bytes(~0ULL), "16.0 EiB");
  EXPECT_EQ(format_count(1003005, "byte"), "1,003,005 bytes");
}

TEST(Text, PercentagesAreNeverRoundedToZeroOrOneHundred) {
  EXPECT_EQ(format_percent(0), "0%");
  EXPECT_EQ(format_percent(0.001), "<1%");
  EXPECT_EQ(format_percent(0.999), ">99%");
  EXPECT_EQ(format_percent(1), "100%");
}

TEST(Text, ParsesSizesAndFractions) {
  EXPECT_EQ(parse_bytes("4096"), 4096);
  EXPECT_EQ(parse_bytes(" 64 mib "), 64 << 20);
  EXPECT_EQ(parse_bytes("1.5MB"), 1500000);
  EXPECT_EQ(parse_bytes("256k"), 256 << 10);
  EXPECT_EQ(parse_fraction("90 %"), 0.9);
  EXPECT_EQ(parse_fraction("0.25"), 0.25);
  for (const char* text : {"", "MiB", "-1", "1,5MB", "12 parsecs", "nan", "1e30"}) {
    EXPECT_THAT(get_error_message([&] { parse_bytes(text); }), testing::HasSubstr("is not a size")) << text;
  }
  EXPECT_THAT(get_error_message([] { parse_fraction("90"); }), testing::HasSubstr("is not a fraction"));
}

TEST(Text, EscapesTerminalControlCharacters) {
  EXPECT_EQ(escape_control_characters("a\x1b[2J\n\xff\xc2\x9b 日本"), R"(a\x1b[2J\x0a\xff\u009b 日本)");
  EXPECT_TRUE(rc::check([](const std::string& text) {
    const std::string escaped = escape_control_characters(text);
    RC_ASSERT(std::ranges::none_of(escaped, [](unsigned char character) { return character < 0x20; }));
    RC_ASSERT(escape_control_characters(escaped) == escaped);
  }));
}

TEST(Text, TablesAlignByDisplayWidth) {
  EXPECT_EQ(format_table({{"日本", "1"}, {"a", "100"}}, /*alignment=*/"lr", /*indent=*/""), "日本    1\na     100\n");
  EXPECT_EQ(wrap_text("one two  three unbreakable", /*indent=*/"> ", /*width=*/10),
            "> one two\n> three\n> unbreakable\n");
}

}  // namespace
}  // namespace ptescope
