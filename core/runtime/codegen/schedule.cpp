#include "core/runtime/codegen/schedule.h"

#include <algorithm>
#include <map>
#include <set>

namespace ptescope::runtime {
namespace {

/// A multiple of minTexelBufferOffsetAlignment on every device.
constexpr std::uint64_t kScratchAlignment = 256;

/// Allocates ranges of scratch memory. A free block is reused if it is at most 4 times the requested size.
class ScratchPool {
 public:
  struct Block {
    std::uint64_t offset = 0;
    std::uint64_t size_bytes = 0;
  };

  Block allocate(std::uint64_t bytes) {
    bytes = align_up(bytes, kScratchAlignment);
    const auto best_fit = free_blocks_.lower_bound(bytes);
    if (best_fit == free_blocks_.end() || best_fit->first > 4 * bytes)
      return {std::exchange(size_bytes_, size_bytes_ + bytes), bytes};
    const Block block{best_fit->second, best_fit->first};
    free_blocks_.erase(best_fit);
    return block;
  }
  void release(const Block& block) { free_blocks_.emplace(block.size_bytes, block.offset); }
  std::uint64_t get_size_bytes() const { return size_bytes_; }

 private:
  std::multimap<std::uint64_t, std::uint64_t> free_blocks_;  ///< Maps a block's size in bytes to its offset.
  std::uint64_t size_bytes_ = 0;
};

/// Fusion groups that write the same bytes: an initial definition, followed by its in-place updates.
struct UpdateChain {
  std::size_t first_index = 0;  ///< The index of the first fusion group of the chain.
  std::size_t last_index = 0;   ///< The index of its last fusion group.
  DeviceAddress address = {};
  std::optional<ScratchPool::Block> block = std::nullopt;  ///< nullopt if the chain writes directly to its destination.
};

/// Orders reads and writes by a logical time: fusion group N copies its `TensorNode::base` at time 2N, and runs its
/// kernel at time 2N + 1.
class Scheduler {
 public:
  explicit Scheduler(std::vector<PendingStore> stores) {
    std::erase_if(stores, [](const PendingStore& store) {
      return store.tensor.get_element_count() == 0 || store.tensor.node->address == store.address;
    });
    for (PendingStore& store : stores) {
      // A tensor that is already in memory may be overwritten by a later step. It is therefore copied by a kernel, so
      // that `record_reads` gives its read a logical time.
      if (const LazyTensor source = store.tensor; source.node->address) store.tensor = make_copy(source);
      destinations_[store.tensor.node->id].push_back(store.address);
    }
    groups_ = fuse_nodes(stores);
    schedule_.scratch = std::make_shared<MemoryRegion>(MemoryRegion{MemoryRegion::Kind::Scratch});
  }

  Schedule schedule_steps() && {
    record_reads();
    build_chains();
    std::multimap<std::size_t, ScratchPool::Block> live_blocks;  // Keyed by the logical time of the last read.
    for (std::size_t group_index = 0; group_index < groups_.size(); ++group_index) {
      const TensorNode& node = *groups_[group_index].node;
      UpdateChain& chain = chains_[chain_indices_.at(node.id)];
      if (chain.first_index == group_index) allocate_chain(chain);
      if (const std::int64_t last_node_id = groups_[chain.last_index].node->id;
          chain.first_index == group_index && chain.block && !destinations_.contains(last_node_id)) {
        live_blocks.emplace(last_read_times_[last_node_id], *chain.block);
      }
      if (node.base && get_address(*node.base) != chain.address) {
        schedule_.steps.emplace_back(
            ScheduledCopy{get_address(*node.base), chain.address, node.get_size_bytes(), node.id});
      }
      add_kernel(groups_[group_index], chain.address);
      for (; !live_blocks.empty() && live_blocks.begin()->first <= 2 * group_index + 1;
           live_blocks.erase(live_blocks.begin())) {
        pool_.release(live_blocks.begin()->second);
      }
    }
    copy_to_destinations();
    schedule_.scratch->size_bytes = pool_.get_size_bytes();
    return std::move(schedule_);
  }

 private:
  static LazyTensor make_copy(const LazyTensor& source) {
    return scatter(make_uninitialized_tensor(source.sizes, source.get_dtype()), source.sizes,
                   [&](const Index& i) { return ScatterWrite{i, source(i)}; });
  }

  void record_reads() {
    const auto record_read = [&](const TensorNode& node, std::size_t time) {
      last_read_times_[node.id] = time;
      if (!node.address || node.address->memory->kind != MemoryRegion::Kind::Arena) return;
      arena_read_times_[node.address->memory].assign(node.address->offset, node.address->offset + node.get_size_bytes(),
                                                     time);
    };
    for (std::size_t group_index = 0; group_index < groups_.size(); ++group_index) {
      if (groups_[group_index].node->base) record_read(*groups_[group_index].node->base, 2 * group_index);
      for (const auto& operand : groups_[group_index].operands) record_read(*operand, 2 * group_index + 1);
    }
  }

  void build_chains() {
    for (std::size_t group_index = 0; group_index < groups_.size(); ++group_index) {
      const TensorNode* base = groups_[group_index].node->base.get();
      const bool is_in_place =
          base && !base->address && last_read_times_[base->id] == 2 * group_index && !destinations_.contains(base->id);
      if (!is_in_place) chains_.push_back({group_index});
      const std::size_t chain_index = is_in_place ? chain_indices_.at(base->id) : chains_.size() - 1;
      chain_indices_[groups_[group_index].node->id] = chain_index;
      chains_[chain_index].last_index = group_index;
    }
  }

  /// Places `chain` at its destination if all reads of those bytes precede its first write, or else in scratch memory.
  void allocate_chain(UpdateChain& chain) {
    const TensorNode& first_node = *groups_[chain.first_index].node;
    if (const auto destination = destinations_.find(groups_[chain.last_index].node->id);
        destination != destinations_.end()) {
      chain.address = destination->second.front();
      const bool copies_base = first_node.base && first_node.base->address != chain.address;
      const std::size_t first_write_time = 2 * chain.first_index + (copies_base ? 0 : 1);
      const auto reads = arena_read_times_[chain.address.memory].find_ranges(
          chain.address.offset, chain.address.offset + first_node.get_size_bytes());
      if (std::ranges::all_of(reads, [&](const auto& read) { return read.value < first_write_time; })) return;
    }
    chain.block = pool_.allocate(first_node.get_size_bytes());
    chain.address = {schedule_.scratch, chain.block->offset};
  }

  DeviceAddress get_address(const TensorNode& node) const {
    return node.address ? *node.address : chains_[chain_indices_.at(node.id)].address;
  }

  void add_kernel(const FusionGroup& group, const DeviceAddress& result) {
    if (group.condition.get_constant_value() == 0) return;
    ScheduledKernel scheduled{group, {}, result};
    for (const auto& operand : group.operands) scheduled.operands.push_back(get_address(*operand));
    schedule_.steps.emplace_back(std::move(scheduled));
  }

  void copy_to_destinations() {
    for (const FusionGroup& group : groups_) {
      const auto it = destinations_.find(group.node->id);
      if (it == destinations_.end()) continue;
      for (const DeviceAddress& destination : it->second) {
        const DeviceAddress source = get_address(*group.node);
        if (source != destination)
          schedule_.steps.emplace_back(
              ScheduledCopy{source, destination, group.node->get_size_bytes(), group.node->id});
      }
    }
  }

  std::vector<FusionGroup> groups_;
  std::vector<UpdateChain> chains_;
  // The next three maps are keyed by node id.
  std::unordered_map<std::int64_t, std::vector<DeviceAddress>> destinations_;
  std::unordered_map<std::int64_t, std::size_t> last_read_times_;
  std::unordered_map<std::int64_t, std::size_t> chain_indices_;
  /// Per arena, the logical time of the last read of each byte range.
  std::map<std::shared_ptr<MemoryRegion>, IntervalMap<std::size_t>> arena_read_times_;
  ScratchPool pool_;
  Schedule schedule_;
};

}  // namespace

Schedule build_schedule(std::vector<PendingStore> stores) { return Scheduler(std::move(stores)).schedule_steps(); }

}  // namespace ptescope::runtime
