#include "core/runtime/codegen/fusion.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <set>
#include <unordered_set>

#include "core/runtime/codegen/cost.h"

namespace ptescope::runtime {
namespace {

// Limits per GPU kernel. Every device can bind `kMaxKernelOperands` buffers. `kMaxKernelTerms` limits the number of
// expression terms, since shader compile time grows with it.
constexpr std::size_t kMaxKernelOperands = 12;
constexpr std::size_t kMaxKernelTerms = 260;
constexpr std::size_t kMaxDuplicatedTerms = 64;  ///< The terms that inlining one node into several uses may add.

/// One level of a kernel's loop nest. The outermost level represents the grid of invocations.
struct LoopNest {
  const LoopNest* outer = nullptr;
  std::int64_t counter_id = 0;
  double trip_count = 1;  ///< The product over this level and all outer levels.
};

/// A fusion group under construction.
struct PartialGroup {
  FusionGroup group;
  std::set<std::int64_t> operand_ids = {};
  std::unordered_set<std::uint64_t> term_hashes = {};
  double max_node_cost = 0;  ///< The total cost of the node that `group.costliest_node_id` identifies.
};

/// A read of a node by `consumer`, inside the loop `nest`.
struct NodeUse {
  PartialGroup* consumer;
  Expr read;
  const LoopNest* nest;
};

/// A node that has not been fused or materialized yet, with its uses.
struct PendingNode {
  std::shared_ptr<const TensorNode> node;
  std::vector<NodeUse> uses;
  bool must_be_stored = false;
};

/// The cost of computing one element of a node.
struct ElementCost {
  double cost = 0;
  std::size_t term_count = 0;  ///< Excludes index arithmetic.
  std::set<const TensorNode*> operands;
  bool has_loop = false;
  bool has_check = false;
  int reader_count = 0;  ///< The number of references to the node from other nodes and from pending stores.
  /// Whether the node has a reduction loop, or is the only reader of a fusible node that has this flag and the same
  /// element count.
  bool is_loop_epilogue = false;
};

ElementCost estimate_element_cost(const TensorNode& node) {
  ElementCost element_cost;
  const std::vector<Expr> terms = collect_subexpressions({&node.value, 1});
  std::unordered_map<std::int64_t, double> trip_counts;
  const auto get_trip_count = [&](std::int64_t level) { return trip_counts.contains(level) ? trip_counts[level] : 1; };
  for (auto it = terms.rbegin(); it != terms.rend(); ++it) {
    const Term& term = **it;
    if (term.op == Op::Reduce) {
      trip_counts[term.args[0]->immediate] = get_trip_count(term.loop_level) * get_extent(term.args[0]);
      element_cost.cost += trip_counts[term.args[0]->immediate];
      element_cost.has_loop = true;
    }
    if (term.op == Op::Check) element_cost.has_check = true;
    if (term.op == Op::Read) element_cost.operands.insert(term.node.get());
    if (term.op == Op::Constant || term.op == Op::Variable || term.op == Op::Sum) continue;
    element_cost.cost += get_operation_cost(term) * get_trip_count(term.loop_level);
    ++element_cost.term_count;
  }
  return element_cost;
}

/// Returns the element cost of each node that `stores` depend on, keyed by node id.
std::map<std::int64_t, ElementCost> estimate_element_costs(std::span<const PendingStore> stores) {
  std::map<std::int64_t, ElementCost> element_costs;
  std::map<std::int64_t, const TensorNode*> nodes;
  std::vector<const TensorNode*> worklist;
  const auto visit = [&](const TensorNode* node) {
    ++element_costs[node->id].reader_count;
    if (!node->address && nodes.emplace(node->id, node).second) worklist.push_back(node);
  };
  for (const PendingStore& store : stores) visit(store.tensor.node.get());
  while (!worklist.empty()) {
    const TensorNode& node = *worklist.back();
    worklist.pop_back();
    ElementCost& element_cost = element_costs[node.id];
    const int reader_count = element_cost.reader_count;
    (element_cost = estimate_element_cost(node)).reader_count = reader_count;
    for (const TensorNode* operand : element_cost.operands) visit(operand);
    for (const Expr& term : collect_subexpressions(std::array{node.offset, node.condition})) {
      if (term->op == Op::Read) visit(term->node.get());
    }
    if (node.base) visit(node.base.get());
  }
  for (const auto& entry : nodes) {
    ElementCost& element_cost = element_costs[entry.first];
    element_cost.is_loop_epilogue =
        element_cost.has_loop || std::ranges::any_of(element_cost.operands, [&](const TensorNode* operand) {
          const ElementCost& operand_cost = element_costs[operand->id];
          return operand->is_fusible && operand->element_count == entry.second->element_count &&
                 operand_cost.reader_count == 1 && operand_cost.is_loop_epilogue;
        });
  }
  return element_costs;
}

/// Visits nodes in reverse topological order, so all uses of a node are known before it is fused or materialized.
class Fuser {
 public:
  std::vector<FusionGroup> build_groups(std::span<const PendingStore> stores) {
    for (const PendingStore& store : stores) enqueue_node(store.tensor.node).must_be_stored = true;
    const std::map<std::int64_t, ElementCost> element_costs = estimate_element_costs(stores);
    while (!pending_nodes_.empty()) {
      const PendingNode pending = std::move(pending_nodes_.extract(std::prev(pending_nodes_.end())).mapped());
      if (pending.node->address) continue;
      const ElementCost& element_cost = element_costs.at(pending.node->id);
      if (should_fuse(pending, element_cost)) {
        for (const NodeUse& use : pending.uses) inline_use(use, element_cost);
      } else {
        start_group(pending.node, element_cost);
      }
    }
    std::vector<FusionGroup> groups;
    for (auto partial_group = partial_groups_.rbegin(); partial_group != partial_groups_.rend(); ++partial_group)
      groups.push_back(finalize_group(std::move(partial_group->group)));
    return groups;
  }

 private:
  PendingNode& enqueue_node(const std::shared_ptr<const TensorNode>& node) {
    return pending_nodes_.try_emplace(node->id, PendingNode{node}).first->second;
  }

  static bool should_fuse(const PendingNode& pending, const ElementCost& element_cost) {
    if (pending.must_be_stored) return false;
    // A node whose element is at most one term, such as a read, is as cheap to recompute as to fetch.
    const bool is_trivial = element_cost.term_count <= 1;
    double evaluation_count = 0;
    bool exceeds_term_limit = (pending.uses.size() - 1) * element_cost.term_count > kMaxDuplicatedTerms;
    bool has_multiple_consumers = false;
    for (const NodeUse& use : pending.uses) {
      if (!can_inline_read(use.read) || (element_cost.has_loop && use.nest->outer)) return false;
      if (!is_trivial && use.consumer->operand_ids.size() + element_cost.operands.size() - 1 > kMaxKernelOperands)
        return false;
      exceeds_term_limit |= use.consumer->term_hashes.size() + element_cost.term_count > kMaxKernelTerms;
      has_multiple_consumers |= use.consumer != pending.uses[0].consumer;
      evaluation_count += use.nest->trip_count;
    }
    const double element_count = pending.node->element_count;
    // Fuse if under 1/8 of the node's elements are read and the avoided work exceeds the cost of 8 dispatches, so that
    // a lookup of a few rows does not materialize the entire table.
    if (is_trivial || (element_count - 8 * evaluation_count) * element_cost.cost > 8 * kDispatchCost) return true;
    // Materialize a loop epilogue that several kernels read: its reduction needs a kernel anyway, which then computes
    // the epilogue once. Also materialize a node that several kernels read if it has a range check.
    if (exceeds_term_limit ||
        (has_multiple_consumers && !element_cost.has_loop && (element_cost.is_loop_epilogue || element_cost.has_check)))
      return false;
    // A fused loop is rerun for each element of its reader. Tiling amortizes that only if many elements share one
    // result, such as the mean of a row. `is_broadcast` means at least 16 per use, and raises the allowed extra cost.
    const bool is_broadcast = evaluation_count >= 16 * element_count * pending.uses.size();
    if (element_cost.has_loop)
      return (evaluation_count - element_count) * element_cost.cost <= kDispatchCost * (is_broadcast ? 20 : 0.125);
    return evaluation_count * element_cost.cost <=
           element_count * (element_cost.cost + kStoreCost) + evaluation_count * kFetchCost + kDispatchCost;
  }

  void inline_use(const NodeUse& use, const ElementCost& element_cost) {
    const Expr value = inlined_reads_.try_emplace(use.read->hash, inline_read(use.read)).first->second;
    use.consumer->operand_ids.erase(use.read->immediate);
    update_costliest_node(*use.consumer, use.read->immediate, element_cost.cost * use.nest->trip_count);
    record_reads(*use.consumer, value, use.nest);
  }

  void start_group(const std::shared_ptr<const TensorNode>& node, const ElementCost& element_cost) {
    PartialGroup& partial_group =
        partial_groups_.emplace_back(PartialGroup{{node, node->offset, node->value, node->condition, {}, node->id}});
    LoopNest& outer_nest = nests_.emplace_back();
    for (const Expr& axis : node->axes) outer_nest.trip_count *= get_extent(axis);
    update_costliest_node(partial_group, node->id, element_cost.cost * outer_nest.trip_count);
    for (const Expr& root : {node->offset, node->value, node->condition})
      record_reads(partial_group, root, &outer_nest);
    if (node->base) enqueue_node(node->base).must_be_stored = true;
  }

  static void update_costliest_node(PartialGroup& consumer, std::int64_t node_id, double cost) {
    if (cost <= consumer.max_node_cost) return;
    consumer.max_node_cost = cost;
    consumer.group.costliest_node_id = node_id;
  }

  /// Records each Read in `expr` as a use by `consumer` at its loop depth, and enqueues the node that it reads.
  void record_reads(PartialGroup& consumer, const Expr& expr, const LoopNest* nest) {
    if (expr->args.empty() || !consumer.term_hashes.insert(expr->hash).second) return;
    while (nest->outer && expr->loop_level < nest->counter_id) nest = nest->outer;
    if (expr->op == Op::Reduce) {
      nest =
          &nests_.emplace_back(LoopNest{nest, expr->args[0]->immediate, nest->trip_count * get_extent(expr->args[0])});
    } else if (expr->op == Op::Read) {
      enqueue_node(expr->node).uses.push_back({&consumer, expr, nest});
      consumer.operand_ids.insert(expr->immediate);
    }
    for (const Expr& arg : expr->args) record_reads(consumer, arg, nest);
  }

  FusionGroup finalize_group(FusionGroup group) const {
    Rewriter resolve([&](const Expr& expr, Rewriter& rewriter) -> std::optional<Expr> {
      const auto it = expr->op == Op::Read ? inlined_reads_.find(expr->hash) : inlined_reads_.end();
      return it == inlined_reads_.end() ? std::nullopt : std::optional(rewriter(it->second));
    });
    for (Expr* root : {&group.offset, &group.value, &group.condition}) *root = resolve(*root);
    std::map<std::int64_t, std::shared_ptr<const TensorNode>> operands;
    for (const Expr& term : collect_subexpressions(std::array{group.offset, group.value, group.condition})) {
      if (term->op == Op::Read) operands[term->immediate] = term->node;
    }
    for (auto& [id, node] : operands) group.operands.push_back(std::move(node));
    return group;
  }

  std::map<std::int64_t, PendingNode> pending_nodes_;
  std::deque<PartialGroup> partial_groups_;
  std::deque<LoopNest> nests_;
  std::unordered_map<std::uint64_t, Expr> inlined_reads_;  ///< The replacement for each read of a fused node, by hash.
};

}  // namespace

std::vector<FusionGroup> fuse_nodes(std::span<const PendingStore> stores) { return Fuser().build_groups(stores); }

}  // namespace ptescope::runtime
