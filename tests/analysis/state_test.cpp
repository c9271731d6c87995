#include "core/analysis/describe.h"
#include "core/analysis/hosts.h"
#include "tests/support/testing.h"

namespace ptescope::analysis {
namespace {

std::set<StateOwner> get_state_owners(const std::string& fixture_name) {
  std::set<StateOwner> owners;
  const auto analysis = load_and_analyze(fixture_name + "/model.pte");
  for (const MethodAnalysis& method : analysis->methods) {
    for (const StateBuffer& buffer : method.state) owners.insert(buffer.owner);
  }
  return owners;
}

TEST(State, DetectsOwner) {
  EXPECT_EQ(get_state_owners("accessors-shared-initialised"), std::set{StateOwner::Shared});
  EXPECT_EQ(get_state_owners("accessors-custom-arenas"), std::set{StateOwner::Method});
  EXPECT_EQ(get_state_owners("kv-input-output"), std::set{StateOwner::Caller});
  EXPECT_EQ(get_state_owners("vulkan-cache"), std::set{StateOwner::Delegate});
  EXPECT_EQ(get_state_owners("indirect-nested-delegate-owned"), std::set{StateOwner::Delegate});
  EXPECT_EQ(get_state_owners("portable-classifier"), std::set<StateOwner>{});
}

TEST(State, HostCompatibilityDependsOnArenaSharing) {
  const auto get_host_safety = [](const std::string& fixture_name) {
    std::vector<bool> is_safe_by_host;
    for (const HostCompatibility& compatibility :
         check_host_compatibility(*load_and_analyze(fixture_name + "/model.pte"), /*state_id=*/0))
      is_safe_by_host.push_back(compatibility.is_safe);
    return is_safe_by_host;
  };
  // The hosts are, in order: ExecuTorch's `Module` with default options, `Module` with `share_memory_arenas`, and
  // ExecuTorch's Python `Runtime`.
  EXPECT_EQ(get_host_safety("sharded-bs1"), (std::vector{false, true, true}));
  EXPECT_EQ(get_host_safety("unshared-state-conflict"), (std::vector{false, false, false}));
  EXPECT_EQ(get_host_safety("ring"), (std::vector{true, true, true}));
}

TEST(State, CountsCopiedAndChangedBytes) {
  const auto copying_analysis = load_and_analyze("cache-copy/model.pte");
  EXPECT_EQ(copying_analysis->methods[0].state.at(0).bytes_copied, 2 * 128 * 1024);
  EXPECT_EQ(copying_analysis->methods[0].state.at(0).bytes_changed, 128);
  const auto in_place_analysis = load_and_analyze("v1.0-attention-in-place/model.pte");
  EXPECT_EQ(in_place_analysis->methods[0].state.at(0).bytes_copied, 64);
  EXPECT_EQ(in_place_analysis->methods[0].state.at(0).bytes_changed, 64);
}

TEST(Cache, IsDetectedFromAccessPattern) {
  const auto describe_fixture_cache = [](const std::string& fixture_name) {
    return describe_kv_cache(load_and_analyze(fixture_name + "/model.pte")->cache.value());
  };
  EXPECT_EQ(describe_fixture_cache("sharded-bs1"),
            "sharded, 144 KiB, shared by the methods; 2 layers, 64 positions, 18 pages of 16, 2 shards");
  EXPECT_EQ(describe_fixture_cache("ring"), "ring, 6.00 KiB, owned by the method; 2 layers, 12 positions");
  EXPECT_EQ(describe_fixture_cache("quantised-int8"),
            "direct, quantized, 12.0 KiB, owned by the method; 2 layers, 64 positions");
  EXPECT_EQ(describe_fixture_cache("vulkan-cache"), "direct, 2.00 KiB, owned by a delegate; 1 layer, 16 positions");
}

TEST(Cache, StateNotReadByAttentionIsNotCache) { EXPECT_FALSE(load_and_analyze("cache-copy/model.pte")->cache); }

TEST(Cache, DistinguishesKeysFromValuesInsideDelegates) {
  const auto analysis = load_and_analyze("xnnpack-kv-cache/model.pte");
  std::map<std::string, CacheContent> contents;
  for (const CacheBuffer& buffer : analysis->cache->buffers)
    contents[analysis->methods[0].state[buffer.state_index].name] = buffer.content;
  EXPECT_EQ(contents.at("attention.k_cache"), CacheContent::Keys);
  EXPECT_EQ(contents.at("attention.v_cache"), CacheContent::Values);
  // Input 1 of method 0 is the position at which cache rows are written.
  EXPECT_EQ(analysis->cache->position_inputs[0], 1);
}

TEST(Cache, PagedCacheHasPageTableAndAxesInEveryMethod) {
  const auto analysis = load_and_analyze("sharded-bs1/model.pte");
  // For each of the two methods, the index of the input that is the page table.
  EXPECT_EQ(analysis->cache->page_table_inputs[0], 3);
  EXPECT_EQ(analysis->cache->page_table_inputs[1], 2);
  ASSERT_EQ(analysis->cache->buffers.size(), 4);
  for (const CacheBuffer& buffer : analysis->cache->buffers) {
    EXPECT_EQ(buffer.shape, (Shape{18, 2, 2, 16, 2, 8}));
    EXPECT_EQ(buffer.position_axis, 3);
    EXPECT_EQ(buffer.head_axis, 4);
  }
}

}  // namespace
}  // namespace ptescope::analysis
