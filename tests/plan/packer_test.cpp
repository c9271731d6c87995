#include "core/plan/pack/packer.h"

#include <numeric>
#include <random>

#include <rapidcheck.h>

#include "core/plan/pack/pack_csv.h"
#include "core/support/files.h"
#include "tests/support/testing.h"

namespace ptescope::plan {
namespace {

bool have_overlapping_lifetimes(const PackItem& lhs, const PackItem& rhs) {
  return std::max(lhs.lower, rhs.lower) < std::min(lhs.upper, rhs.upper);
}

bool is_valid_packing(const std::vector<PackItem>& items, const Packing& packing) {
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (items[i].lower < items[i].upper && packing.offsets[i] + items[i].bytes > packing.height) return false;
    for (std::size_t j = 0; j < i; ++j) {
      const std::uint64_t overlap_begin = std::max(packing.offsets[i], packing.offsets[j]);
      if (have_overlapping_lifetimes(items[i], items[j]) &&
          overlap_begin < std::min(packing.offsets[i] + items[i].bytes, packing.offsets[j] + items[j].bytes))
        return false;
    }
  }
  return true;
}

/// Returns the minimum height, which is the arena size in bytes. Tries every order of `items`, placing each item at the
/// largest end offset of the earlier items whose lifetimes overlap its own. Some order produces an optimal packing.
std::uint64_t find_min_height_by_brute_force(const std::vector<PackItem>& items) {
  std::vector<int> order(items.size());
  std::ranges::iota(order, 0);
  std::uint64_t min_height = -1;  // Wraps around to the largest uint64_t.
  do {
    std::vector<std::uint64_t> end_offsets(items.size());
    for (std::size_t i = 0; i < order.size(); ++i) {
      for (std::size_t j = 0; j < i; ++j)
        end_offsets[i] =
            std::max(end_offsets[i], have_overlapping_lifetimes(items[order[i]], items[order[j]]) ? end_offsets[j] : 0);
      end_offsets[i] += items[order[i]].bytes;
    }
    min_height = std::min(min_height, std::ranges::max(end_offsets));
  } while (std::ranges::next_permutation(order).found);
  return min_height;
}

std::vector<PackItem> make_random_items(std::uint32_t seed, int item_count, int duration) {
  std::mt19937 random(seed);
  std::vector<PackItem> items(item_count);
  for (PackItem& item : items) {
    item.lower = random() % duration;
    item.upper = item.lower + 1 + random() % (duration / 2);
    item.bytes = 1 + random() % 9;
  }
  return items;
}

/// Tiles a `duration` by `height` rectangle at random, so that a perfect packing exists but greedy orders miss it.
std::vector<PackItem> make_perfectly_packable_items(std::uint32_t seed, int duration, std::uint64_t height) {
  std::mt19937 random(seed);
  std::vector<PackItem> items;
  // `skyline` holds, for each time step, the number of bytes that the items created so far occupy.
  for (std::vector<std::uint64_t> skyline(duration); std::ranges::min(skyline) < height;) {
    const auto lowest_point = std::ranges::min_element(skyline);
    const auto max_length =
        std::find_if(lowest_point, skyline.end(), [&](std::uint64_t level) { return level != *lowest_point; }) -
        lowest_point;
    const std::int64_t length = 1 + random() % max_length;
    const std::uint64_t bytes = std::min<std::uint64_t>(height - *lowest_point, 4 * (1 + random() % 6));
    items.push_back({lowest_point - skyline.begin(), lowest_point - skyline.begin() + length, bytes});
    std::fill_n(lowest_point, length, *lowest_point + bytes);
  }
  std::ranges::shuffle(items, random);
  return items;
}

TEST(Packer, SmallProblemsArePackedOptimally) {
  EXPECT_TRUE(rc::check([](std::uint32_t seed) {
    const std::vector<PackItem> items = make_random_items(seed, /*item_count=*/7, /*duration=*/6);
    const Packing packing = pack_items(items);
    RC_ASSERT(is_valid_packing(items, packing));
    RC_ASSERT(packing.height == find_min_height_by_brute_force(items));
    RC_ASSERT(packing.proved_lower_bound == packing.height);
  }));
}

TEST(Packer, SearchFindsPerfectPackingsThatGreedyMisses) {
  int greedy_miss_count = 0;
  for (std::uint32_t seed = 0; seed < 40; ++seed) {
    const std::vector<PackItem> items = make_perfectly_packable_items(seed, /*duration=*/12, /*height=*/100);
    greedy_miss_count += pack_items(items, {.effort = 0}).height > 100 ? 1 : 0;
    const Packing packing = pack_items(items);
    EXPECT_TRUE(is_valid_packing(items, packing));
    EXPECT_EQ(format_packing_status(packing.get_status()), "at the bound") << seed;
    EXPECT_EQ(pack_items(items).offsets, packing.offsets);
  }
  EXPECT_GT(greedy_miss_count, 10);
}

// "The bound" is `Packing::lower_bound`: the largest number of bytes that are live at one time.
TEST(Packer, ProvesThatTheBoundCannotBeMet) {
  // Each item is {lower, upper, bytes}. Exactly 4 bytes are live at every time, but no packing has a height of 4.
  const std::vector<PackItem> items{{0, 1, 2}, {0, 2, 2}, {1, 3, 1}, {1, 4, 1},
                                    {2, 3, 1}, {2, 4, 1}, {3, 5, 2}, {4, 5, 2}};
  const Packing packing = pack_items(items);
  EXPECT_EQ(packing.lower_bound, 4);
  EXPECT_EQ(packing.height, find_min_height_by_brute_force(items));
  EXPECT_EQ(format_packing_status(packing.get_status()), "proved optimal");
  EXPECT_GT(pack_items(items, {.capacity = 4}).proved_lower_bound, 4);
}

TEST(Packer, LargeProblemsAreValidAndReportTheirOptimalityGap) {
  const std::vector<PackItem> items = make_random_items(/*seed=*/1, /*item_count=*/4000, /*duration=*/3000);
  const Packing greedy = pack_items(items, {.effort = 0});
  const Packing searched = pack_items(items);
  EXPECT_TRUE(is_valid_packing(items, greedy));
  EXPECT_TRUE(is_valid_packing(items, searched));
  EXPECT_LT(searched.height, greedy.height);
  EXPECT_THAT(format_packing_status(greedy.get_status()), testing::EndsWith("% above the bound"));
}

TEST(Packer, EmptyItemsUseNoMemory) {
  EXPECT_EQ(pack_items({}).height, 0);
  EXPECT_EQ(pack_items(std::vector<PackItem>{{0, 5, 0}, {2, 2, 100}, {0, 5, 8}, {5, 6, 8}}).height, 8);
}

std::string pack_csv_or_get_error(std::string_view text) {
  const TemporaryDirectory directory;
  write_file(directory / "in.csv", text);
  std::string result;
  const std::string error = get_error_message([&] {
    const PackTable table = read_pack_table(directory / "in.csv");
    result = serialize_pack_table(table, pack_items(table.items));
  });
  return result.empty() ? error : result;
}

TEST(PackTable, AnEmptyFileIsReportedAsEmpty) {
  EXPECT_THAT(pack_csv_or_get_error(""), testing::HasSubstr("is empty"));
}

TEST(PackTable, ReadsCommonCsvDialects) {
  const std::string expected = "id,lower,upper,size,offset\n\"a,1\",0,2,8,0\nb,2,3,4,0\n";
  EXPECT_EQ(pack_csv_or_get_error("id,lower,upper,size\n\"a,1\",0,2,8\nb,2,3,4"), expected);
  EXPECT_EQ(pack_csv_or_get_error("\xEF\xBB\xBFsize, id ,lower,end\r\n\r\n8,\"a,1\",0,1\r\n,,,\r\n4, b, 2, 2\r\n"),
            expected);
  EXPECT_EQ(pack_csv_or_get_error("id,lower,upper,size\r\"a,1\",0,2,8\rb,2,3,4\r"), expected);
  EXPECT_EQ(pack_csv_or_get_error("ID;Lower;Upper;Size\n\"a,1\";0;2;8\nb;2;3;4\n"), expected);
  EXPECT_EQ(pack_csv_or_get_error("id\tlower\tupper\tsize\n\"a,1\"\t0\t2\t8\nb\t2\t3\t4\n"), expected);
}

TEST(PackTable, ATotalRowIsNotABuffer) {
  const std::string rows = "id,lower,upper,size\na,1,2,8\nb,2,3,4\nc,3,4,4\n", expected = pack_csv_or_get_error(rows);
  for (const char* total : {"Total,6,9,16", "TOTAL:,,,16", ",,,16", ",6,9,16", "Grand Total,6,9,16", "Summe,,,16"})
    EXPECT_EQ(pack_csv_or_get_error(rows + total), expected) << total;
  for (const char* ambiguous : {"Total,1,4,16", "Total,6,9,12", "Summe,6,9,16"})
    EXPECT_THAT(pack_csv_or_get_error(rows + ambiguous), testing::HasSubstr("may be a total")) << ambiguous;
  EXPECT_THAT(pack_csv_or_get_error(rows + "sum,4,5,8"), testing::EndsWith("sum,4,5,8,0\n"));
  EXPECT_THAT(pack_csv_or_get_error(rows + "cat,4,5,16"), testing::EndsWith("cat,4,5,16,0\n"));
}

TEST(PackTable, IdsAreNotFormulasAndRoundTrip) {
  const PackTable table{{"=1+1", "@a", "+b", "-c", " =d", "'=e", "'f", "-7"}, std::vector<PackItem>(8)};
  const std::string text = serialize_pack_table(table, pack_items(table.items));
  for (const char* cell : {"\n'=1+1,", "\n'@a,", "\n'+b,", "\n'-c,", "\n' =d,", "\n''=e,", "\n'f,", "\n-7,"})
    EXPECT_THAT(text, testing::HasSubstr(cell));
  const TemporaryDirectory directory;
  write_file(directory / "out.csv", text);
  EXPECT_EQ(read_pack_table(directory / "out.csv").ids, table.ids);
}

TEST(PackTable, ErrorMessagesNameTheColumnAndLine) {
  EXPECT_THAT(pack_csv_or_get_error("name,lower,upper,size\n"), testing::HasSubstr("no column \"id\""));
  EXPECT_THAT(pack_csv_or_get_error("id,lower,upper,size\na,0,2,1.5\n"),
              testing::HasSubstr("line 2: size must be an integer"));
  EXPECT_THAT(pack_csv_or_get_error("id,lower,upper,size\na,3,2,1\n"),
              testing::HasSubstr("upper must be an integer from 3"));
  EXPECT_THAT(pack_csv_or_get_error("id,lower,upper,size,alignment\na,0,2,1,64\n"),
              testing::HasSubstr("alignments are not supported"));
  EXPECT_THAT(pack_csv_or_get_error("id,lower,upper,size\na,0,2\n"), testing::HasSubstr("Too few columns in line 2"));
}

}  // namespace
}  // namespace ptescope::plan
