#include "core/runtime/ir/lazy_tensor.h"

#include <algorithm>

#include "core/ops/axes.h"
#include "core/support/error.h"

namespace ptescope::runtime {
namespace {

Index make_axes(const Shape& sizes) {
  Index axes;
  for (const std::int64_t size : sizes) axes.push_back(make_variable(std::max<std::int64_t>(size, 1)));
  return axes;
}

std::shared_ptr<TensorNode> make_node(DType dtype, const Shape& sizes) {
  auto node = std::make_shared<TensorNode>();
  node->id = allocate_id();
  node->dtype = dtype;
  node->element_count = count_elements_checked(sizes);
  return node;
}

Expr read_node(const std::shared_ptr<const TensorNode>& node, DType dtype, const Expr& offset) {
  if (node->element_count == 0) return cast(0, get_compute_type(dtype));
  return Expr(Term{.op = Op::Read,
                   .type = get_compute_type(dtype),
                   .args = {cast(offset, ComputeType::Int)},
                   .immediate = node->id,
                   .node = node,
                   .dtype = dtype});
}

LazyTensor define_tensor(const Shape& sizes, std::optional<DType> dtype, const ElementFunction& element,
                         bool is_fusible) {
  const std::int64_t element_count = count_elements_checked(sizes);
  Index axes = make_axes(sizes);
  const Expr value = element(axes);
  const Expr offset = element_count == 0 ? 0 : flatten_index(axes, sizes);
  const DType result_dtype = dtype.value_or(get_exact_dtype(value->type));
  if (value->op == Op::Read && value->dtype == result_dtype && value->node->dtype == result_dtype &&
      value->node->element_count == element_count && value->args[0]->hash == offset->hash) {
    return {value->node, sizes};
  }
  const auto node = make_node(result_dtype, sizes);
  node->axes = std::move(axes);
  node->offset = offset;
  node->value = convert(value, result_dtype);
  node->is_fusible = is_fusible;
  return {node, sizes};
}

}  // namespace

/// A node chain can be as long as the program, so nodes are released iteratively to avoid a stack overflow.
TensorNode::~TensorNode() {
  struct NodeReferences {
    Expr offset, value, condition;
    std::shared_ptr<const TensorNode> base;
  };
  thread_local std::vector<NodeReferences>* active_queue = nullptr;
  NodeReferences references{std::move(offset), std::move(value), std::move(condition), std::move(base)};
  if (active_queue) {
    active_queue->push_back(std::move(references));
    return;
  }
  std::vector<NodeReferences> queue;
  queue.push_back(std::move(references));
  for (active_queue = &queue; !queue.empty();) {
    const NodeReferences released_references = std::move(queue.back());
    queue.pop_back();
  }
  active_queue = nullptr;
}

LazyTensor::LazyTensor(std::shared_ptr<const TensorNode> node, Shape sizes)
    : node(std::move(node)), sizes(std::move(sizes)) {}
LazyTensor::LazyTensor(const LazyTensor&) = default;
LazyTensor::LazyTensor(LazyTensor&&) noexcept = default;
LazyTensor& LazyTensor::operator=(const LazyTensor&) = default;
LazyTensor& LazyTensor::operator=(LazyTensor&&) noexcept = default;
LazyTensor::~LazyTensor() = default;

int LazyTensor::normalize_dim(std::int64_t dimension) const { return wrap_dim(dimension, get_rank()); }

std::int64_t LazyTensor::get_size(std::int64_t dimension) const {
  const int dim_index = normalize_dim(dimension);
  return sizes.empty() ? 1 : sizes[dim_index];
}

Expr LazyTensor::operator()(const Index& index) const {
  if (index.size() != sizes.size()) throw_error("expected a tensor of rank {}, got rank {}", index.size(), get_rank());
  return read_flat(flatten_index(index, sizes));
}

Expr LazyTensor::read_flat(const Expr& offset) const { return read_node(node, get_dtype(), offset); }

Expr LazyTensor::read_broadcast(const Index& index) const {
  Index aligned_index(sizes.size());
  for (std::size_t reverse_dim = 1; reverse_dim <= std::min(aligned_index.size(), index.size()); ++reverse_dim) {
    if (sizes[aligned_index.size() - reverse_dim] != 1)
      aligned_index[aligned_index.size() - reverse_dim] = index[index.size() - reverse_dim];
  }
  return (*this)(aligned_index);
}

int wrap_dim(std::int64_t dimension, int rank) {
  const std::optional<int> axis = ops::wrap_axis(dimension, std::max(rank, 1));
  if (!axis) throw_error("dimension {} is out of range for a tensor of rank {}", dimension, rank);
  return *axis;
}

std::int64_t count_elements_checked(const Shape& sizes) {
  double count = 1;
  for (const std::int64_t size : sizes) {
    if (size < 0) throw_error("the shape [{}] has a negative size", fmt::join(sizes, ", "));
    count *= std::max<std::int64_t>(size, 1);
  }
  if (count > INT32_MAX) throw_error("the shape [{}] has more than 2^31 elements", fmt::join(sizes, ", "));
  return std::ranges::contains(sizes, 0) ? 0 : count;
}

Expr flatten_index(const Index& index, const Shape& sizes) {
  return make_weighted_sum(index, compute_dense_strides(sizes, make_contiguous_dim_order(sizes.size())));
}

Index unflatten_offset(const Expr& offset, const Shape& sizes) {
  Index index(sizes.size());
  std::int64_t stride = 1;
  const std::int64_t element_count = get_element_count(sizes);
  for (std::size_t dim = sizes.size(); dim-- > 0; stride *= sizes[dim]) {
    if (sizes[dim] <= 1 || element_count == 0) continue;
    index[dim] = stride * sizes[dim] == element_count ? offset / stride : offset / stride % sizes[dim];
  }
  return index;
}

Index replace_index(Index index, int dim, const Expr& coordinate) {
  if (!index.empty()) index[wrap_dim(dim, index.size())] = coordinate;
  return index;
}

Shape replace_size(Shape sizes, int dim, std::int64_t size) {
  if (!sizes.empty()) sizes[wrap_dim(dim, sizes.size())] = size;
  return sizes;
}

LazyTensor make_stored_tensor(const DeviceAddress& address, DType dtype, const Shape& sizes) {
  const auto node = make_node(dtype, sizes);
  node->address = address;
  return {node, sizes};
}

LazyTensor make_constant_tensor(const Blob& data, DType dtype, const Shape& sizes) {
  const std::uint64_t bytes = count_elements_checked(sizes) * get_element_bytes(dtype);
  if (data.size() < bytes) throw_error("constant data is too short: expected {} bytes, got {}", bytes, data.size());
  // A single float becomes a constant expression, which needs no buffer binding.
  if (bytes == 4 && dtype == DType::Float32) return make_filled_tensor(sizes, dtype, data.read<float>(0));
  return make_stored_tensor(
      {std::make_shared<MemoryRegion>(MemoryRegion{MemoryRegion::Kind::Constant, data.size(), data})}, dtype, sizes);
}

LazyTensor compute_tensor(const Shape& sizes, DType dtype, const ElementFunction& element) {
  return define_tensor(sizes, dtype, element, /*is_fusible=*/true);
}
LazyTensor compute_tensor(const Shape& sizes, const ElementFunction& element) {
  return define_tensor(sizes, std::nullopt, element, /*is_fusible=*/true);
}
LazyTensor materialize_tensor(const Shape& sizes, const ElementFunction& element) {
  return define_tensor(sizes, std::nullopt, element, /*is_fusible=*/false);
}

LazyTensor make_filled_tensor(const Shape& sizes, DType dtype, const Expr& value) {
  return compute_tensor(sizes, dtype, [&](const Index&) { return value; });
}

LazyTensor reinterpret_tensor(const LazyTensor& tensor, DType dtype) {
  const Shape sizes{static_cast<std::int64_t>(tensor.node->get_size_bytes() / get_element_bytes(dtype))};
  return compute_tensor(sizes, dtype, [&](const Index& i) { return read_node(tensor.node, dtype, i[0]); });
}

LazyTensor scatter(const LazyTensor& base, const Shape& domain, const std::function<ScatterWrite(const Index&)>& write,
                   bool accumulates) {
  if (count_elements_checked(domain) == 0) return base;
  if (base.get_element_count() == 0)
    throw_error("cannot scatter {} elements into an empty tensor", count_elements_checked(domain));
  Index axes = make_axes(domain);
  const ScatterWrite element_write = write(axes);
  if (element_write.target.size() != base.sizes.size())
    throw_error("scatter index has rank {}, but the target tensor has rank {}", element_write.target.size(),
                base.get_rank());
  const auto node = make_node(base.get_dtype(), base.sizes);
  node->axes = std::move(axes);
  node->offset = flatten_index(element_write.target, base.sizes);
  node->value = convert(element_write.value, base.get_dtype());
  node->condition = element_write.condition;
  node->accumulates = accumulates;
  // An uninitialized tensor, whose condition is constant false, has no elements to preserve.
  if (base.node->address || base.node->condition.get_constant_value() != 0) node->base = base.node;
  return {node, base.sizes};
}

LazyTensor make_uninitialized_tensor(const Shape& sizes, DType dtype) {
  const auto node = make_node(dtype, sizes);
  node->value = convert(0, dtype);
  node->condition = false;
  return {node, sizes};
}

bool can_inline_read(const Expr& read) {
  return read->op == Op::Read && read->node->is_fusible && read->dtype == read->node->dtype;
}

Expr inline_read(const Expr& read) {
  const TensorNode& node = *read->node;
  Shape sizes;
  for (const Expr& axis : node.axes) sizes.push_back(get_extent(axis));
  const Index index = unflatten_offset(read->args[0], sizes);
  // Variable IDs increase with loop nesting, so each reduction gets a new counter whose ID exceeds those in `index`.
  Rewriter substitute([](const Expr& expr, Rewriter& rewriter) -> std::optional<Expr> {
    if (expr->op == Op::Reduce) rewriter.replace(expr->args[0], make_variable(get_extent(expr->args[0])));
    return std::nullopt;
  });
  for (std::size_t dim = 0; dim < sizes.size(); ++dim) substitute.replace(node.axes[dim], index[dim]);
  return substitute(node.value);
}

}  // namespace ptescope::runtime
