#include "render/layer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>

namespace ptescope::render {
namespace {

constexpr std::size_t kItemsPerLeaf = 16;

double get_filled_area(const SceneItem& item) { return item.fill ? item.bounds.width() * item.bounds.height() : 0; }

}  // namespace

bool SceneLayer::BoundingBox::intersects(const BoundingBox& other) const {
  return left <= other.right && other.left <= right && top <= other.bottom && other.top <= bottom;
}

void SceneLayer::BoundingBox::expand_to_include(const BoundingBox& other) {
  *this = {std::min(left, other.left), std::min(top, other.top), std::max(right, other.right),
           std::max(bottom, other.bottom)};
}

void SceneLayer::add_item(SceneItem item) {
  if (item.is_line()) item.bounds = item.points.boundingRect();
  items_.push_back(std::move(item));
}

void SceneLayer::merge_node(Node& node, const Node& child) const {
  if (child.item_count == 0) return;
  node.bounds.expand_to_include(child.bounds);
  if (node.item_count == 0 ||
      get_filled_area(items_[child.largest_index]) > get_filled_area(items_[node.largest_index])) {
    node.largest_index = child.largest_index;
  }
  node.item_count += child.item_count;
  node.area += child.area;
  node.has_straight_line = node.has_straight_line || child.has_straight_line;
}

void SceneLayer::build_index() {
  // The primary sort axis is the one along which more items would fit end to end.
  BoundingBox total_bounds;
  double width_sum = 0;
  double height_sum = 0;
  for (const SceneItem& item : items_) {
    total_bounds.expand_to_include(BoundingBox::from_rect(item.bounds));
    width_sum += item.bounds.width();
    height_sum += item.bounds.height();
  }
  if (items_.empty()) return;
  const bool is_horizontal = total_bounds.to_rect().width() * height_sum >= total_bounds.to_rect().height() * width_sum;

  // One long item would enlarge the bounding box of its neighbors, so items are first grouped by size class: the base-8
  // logarithm of their length along the primary axis. A key is (size class, primary-axis position in units of
  // 8^size_class, cross-axis position, item index).
  std::vector<std::tuple<int, double, double, int>> keys;
  keys.reserve(items_.size());
  for (const SceneItem& item : items_) {
    const QRectF& box = item.bounds;
    const int size_class = std::ilogb(std::max(is_horizontal ? box.width() : box.height(), 1.0)) / 3;
    keys.emplace_back(size_class, std::floor(std::ldexp(is_horizontal ? box.left() : box.top(), -3 * size_class)),
                      is_horizontal ? box.top() : box.left(), keys.size());
  }
  std::ranges::sort(keys);

  const std::size_t leaf_count = std::bit_ceil((items_.size() + kItemsPerLeaf - 1) / kItemsPerLeaf);
  tree_.assign(2 * leaf_count, {});
  sorted_indices_.clear();
  for (const auto& key : keys) {
    const int item_index = std::get<3>(key);
    const SceneItem& item = items_[item_index];
    merge_node(
        tree_[leaf_count + sorted_indices_.size() / kItemsPerLeaf],
        {BoundingBox::from_rect(item.bounds), item_index, 1, get_filled_area(item), item.is_line() && !item.is_curved});
    sorted_indices_.push_back(item_index);
  }
  for (std::size_t node_index = 2 * leaf_count - 1; node_index > 1; --node_index)
    merge_node(tree_[node_index / 2], tree_[node_index]);
}

SceneLayer::QueryResult SceneLayer::query_region(const QRectF& area, QSizeF min_size) const {
  QueryResult result;
  if (tree_.empty()) return result;
  const BoundingBox query_box = BoundingBox::from_rect(area);
  const std::size_t leaf_count = tree_.size() / 2;
  std::vector<std::size_t> pending_node_indices{1};
  while (!pending_node_indices.empty()) {
    const std::size_t node_index = pending_node_indices.back();
    const Node& node = tree_[node_index];
    pending_node_indices.pop_back();
    if (!node.bounds.intersects(query_box)) continue;
    const QRectF bounds = node.bounds.to_rect();
    const bool is_below_min_size = bounds.width() < min_size.width() || bounds.height() < min_size.height();
    if (node.item_count >= kItemsPerLeaf && is_below_min_size && !node.has_straight_line) {
      result.clusters.push_back(
          // The last field is the coverage. The 1e-9 prevents a division by zero.
          {bounds, node.largest_index, std::min(node.area / std::max(bounds.width() * bounds.height(), 1e-9), 1.0)});
    } else if (node_index < leaf_count) {
      pending_node_indices.insert(pending_node_indices.end(), {2 * node_index, 2 * node_index + 1});
    } else {
      for (const int item_index :
           std::span(sorted_indices_).subspan((node_index - leaf_count) * kItemsPerLeaf, node.item_count)) {
        if (BoundingBox::from_rect(items_[item_index].bounds).intersects(query_box)) result.items.push_back(item_index);
      }
    }
  }
  std::ranges::sort(result.items);
  return result;
}

}  // namespace ptescope::render
