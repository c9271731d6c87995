#include "core/check/defects/properties.h"

#include <algorithm>
#include <cmath>

#include "core/analysis/shape_inference.h"
#include "core/ops/operator_def.h"

namespace ptescope::check::defects {
namespace {

template <class Number>
Term make_number(Number number) {
  return {static_cast<double>(number)};
}

template <class Numbers>
Term make_number_list(const Numbers& numbers) {
  std::vector<Term> items;
  items.reserve(numbers.size());
  for (const auto number : numbers) items.push_back(make_number(number));
  return make_list(std::move(items));
}

const Tensor* find_tensor(const MatchContext& context, const Term& subject) {
  const Operand* operand = subject.get_if<Operand>();
  return operand ? context.method.get_tensor(operand->value) : nullptr;
}

const analysis::Storage* find_storage(const MatchContext& context, const Term& subject) {
  const Operand* operand = subject.get_if<Operand>();
  const auto id = operand && operand->value != kNoValue ? context.dataflow.get_storage(operand->value) : std::nullopt;
  return id ? &context.dataflow.storages[*id] : nullptr;
}

/// Adapts `get`, a function of a `Tensor`, to a property.
template <auto get>
Term get_tensor_property(MatchContext& context, const Term& subject) {
  const Tensor* tensor = find_tensor(context, subject);
  return tensor ? Term{get(*tensor)} : Term{};
}

/// Returns the largest integer up to which adding 1 is exact, for the two 16-bit floating-point dtypes only.
Term get_max_exact_integer(const Tensor& tensor) {
  return tensor.dtype == DType::BFloat16 ? Term{256.0} : tensor.dtype == DType::Float16 ? Term{2048.0} : Term{};
}

/// Summarizes a number, a computed scalar or the elements of a constant.
std::optional<MatchContext::ElementSummary> summarize_values(MatchContext& context, const Term& subject) {
  const Term resolved = context.resolve(subject);
  if (const double* number = resolved.get_if<double>()) return {{{*number, *number}, *number == std::floor(*number)}};
  const Operand* operand = resolved.get_if<Operand>();
  if (!operand) return std::nullopt;
  if (context.method.get_if<std::int64_t>(operand->value)) return {{context.infer_range(operand->value)}};
  const std::optional<ValueId> constant = context.find_constant(*operand);
  return constant ? context.summarize_elements(*constant) : std::nullopt;
}

template <double ops::ValueRange::* bound>
Term get_bound(MatchContext& context, const Term& subject) {
  const auto summary = summarize_values(context, subject);
  return summary && std::isfinite(summary->range.*bound) ? Term{summary->range.*bound} : Term{};
}

Term is_whole(MatchContext& context, const Term& subject) {
  const auto summary = summarize_values(context, subject);
  return summary ? Term{summary->is_whole} : Term{};
}

Term is_constant(MatchContext& context, const Term& subject) {
  const Term resolved = context.resolve(subject);
  const Operand* operand = resolved.get_if<Operand>();
  return resolved.get_if<Unknown>() ? Term{} : Term{!operand || context.find_constant(*operand).has_value()};
}

Term is_none(MatchContext& context, const Term& subject) {
  const Operand* operand = subject.get_if<Operand>();
  return operand ? Term{operand->value == kNoValue || context.method.get_if<Null>(operand->value) != nullptr} : Term{};
}

Term is_input(MatchContext& context, const Term& subject) {
  const analysis::Storage* storage = find_storage(context, subject);
  return storage ? Term{storage->kind == analysis::StorageKind::Input} : Term{};
}

Term is_output(MatchContext& context, const Term& subject) {
  const analysis::Storage* storage = find_storage(context, subject);
  return storage ? Term{storage->is_output} : Term{};
}

Term count_items(MatchContext& context, const Term& subject) {
  const Term resolved = context.resolve(subject);
  const TermList* list = resolved.get_if<TermList>();
  return list ? make_number((*list)->size()) : Term{};
}

/// Counts the items of a list that are tensors, and not None.
Term count_tensors(MatchContext& context, const Term& subject) {
  const Term resolved = context.resolve(subject);
  const TermList* list = resolved.get_if<TermList>();
  if (!list) return {};
  return make_number(std::ranges::count_if(**list, [&](const Term& item) { return find_tensor(context, item); }));
}

/// Counts the methods that have an external tensor with the name of `subject`.
Term count_methods(MatchContext& context, const Term& subject) {
  const Tensor* tensor = find_tensor(context, subject);
  if (!tensor) return {};
  const auto entry = context.external_name_counts.find(tensor->name);
  return make_number(entry == context.external_name_counts.end() ? 0 : entry->second);
}

Term get_producer(MatchContext& context, const Term& subject) {
  const Operand* operand = subject.get_if<Operand>();
  const std::optional<int> producer = operand ? context.find_producer(*operand) : std::nullopt;
  return producer ? Term{InstructionRef{*producer}} : Term{};
}

/// Returns the instructions that read an operand's storage. Only the first 64 are listed, to keep matching linear.
Term get_readers(MatchContext& context, const Term& subject) {
  constexpr std::size_t kMaxReaderCount = 64;
  const Operand* operand = subject.get_if<Operand>();
  const auto storage =
      operand && operand->value != kNoValue ? context.dataflow.get_storage(operand->value) : std::nullopt;
  if (!storage) return {};
  std::vector<Term> readers;
  for (const analysis::Access& access : context.dataflow.storages[*storage].accesses) {
    if (readers.size() == kMaxReaderCount) break;
    if (access.is_read()) readers.push_back({InstructionRef{access.instruction_index}});
  }
  return make_list(std::move(readers));
}

/// Returns the full name of a kernel call's operator. It is empty for an unknown operator and any other instruction.
Term get_operator_name(MatchContext& context, const Term& subject) {
  const auto* instruction = subject.get_if<InstructionRef>();
  if (!instruction) return {};
  const KernelCall* call = context.method.instructions[instruction->instruction_index].get_kernel_call();
  const OperatorSpec* spec = call ? context.method.operators[call->op].spec : nullptr;
  return {spec ? spec->name : std::string_view()};
}

/// Whether the optimized library broadcasts a call's `self` and `other` with its vectorized loops. It does if they have
/// the dtype of `out`, that dtype is not 16-bit floating-point, and, without their leading sizes of 1, either they are
/// a matrix and a row of its width, or they have equal ranks and a size of 1 in exactly one axis.
Term has_vectorized_broadcast(MatchContext& context, const Term& subject) {
  const auto* instruction = subject.get_if<InstructionRef>();
  const Method& method = context.method;
  const KernelCall* call =
      instruction ? method.instructions[instruction->instruction_index].get_kernel_call() : nullptr;
  if (!call) return {};
  const auto find_argument = [&](std::string_view name) {
    return method.get_tensor(method.find_argument(*call, name));
  };
  const Tensor *left = find_argument("self"), *right = find_argument("other"), *out = find_argument("out");
  if (!left || !right || !out) return {};
  if (left->dtype != out->dtype || right->dtype != out->dtype || out->dtype == DType::Float16 ||
      out->dtype == DType::BFloat16)
    return {false};
  const auto drop_leading_ones = [](const Shape& sizes) {
    return Shape(std::ranges::find_if(sizes, [](std::int64_t size) { return size != 1; }), sizes.end());
  };
  const Shape left_sizes = drop_leading_ones(left->sizes), right_sizes = drop_leading_ones(right->sizes);
  if (left_sizes.size() != right_sizes.size()) {
    return {left_sizes.size() * right_sizes.size() == 2 && left_sizes.back() == right_sizes.back()};
  }
  int unit_axis_count = 0;
  for (std::size_t axis = 0; axis < left_sizes.size(); ++axis)
    unit_axis_count += left_sizes[axis] == 1 || right_sizes[axis] == 1 ? 1 : 0;
  return {unit_axis_count == 1 && left_sizes != right_sizes};
}

struct NamedProperty {
  std::string_view name;
  PropertyFunction* function;
};

// clang-format off
constexpr NamedProperty kProperties[] = {
    {"dtype", get_tensor_property<[](const Tensor& tensor) { return get_dtype_name(tensor.dtype); }>},
    {"is_integer", get_tensor_property<[](const Tensor& tensor) { return is_integer(tensor.dtype); }>},
    {"is_floating_point", get_tensor_property<[](const Tensor& tensor) { return is_floating_point(tensor.dtype); }>},
    {"is_complex", get_tensor_property<[](const Tensor& tensor) {
       return tensor.dtype >= DType::Complex32 && tensor.dtype <= DType::Complex128;
     }>},
    {"element_size", get_tensor_property<[](const Tensor& tensor) {
       return make_number(get_element_bytes(tensor.dtype));
     }>},
    {"max_exact_integer", get_tensor_property<get_max_exact_integer>},
    {"rank", get_tensor_property<[](const Tensor& tensor) { return make_number(tensor.sizes.size()); }>},
    {"sizes", get_tensor_property<[](const Tensor& tensor) { return make_number_list(tensor.sizes); }>},
    {"numel", get_tensor_property<[](const Tensor& tensor) { return make_number(get_element_count(tensor.sizes)); }>},
    {"dim_order", get_tensor_property<[](const Tensor& tensor) { return make_number_list(tensor.dim_order); }>},
    {"is_contiguous", get_tensor_property<[](const Tensor& tensor) { return tensor.is_contiguous(); }>},
    {"name", get_tensor_property<[](const Tensor& tensor) { return std::string_view(tensor.name); }>},
    {"is_external", get_tensor_property<[](const Tensor& tensor) { return tensor.source == DataSource::External; }>},
    {"method_count", count_methods},
    {"is_input", is_input},
    {"is_output", is_output},
    {"is_none", is_none},
    {"is_constant", is_constant},
    {"min", get_bound<&ops::ValueRange::min>},
    {"max", get_bound<&ops::ValueRange::max>},
    {"is_whole", is_whole},
    {"length", count_items},
    {"tensor_count", count_tensors},
    {"producer", get_producer},
    {"readers", get_readers},
    {"operator", get_operator_name},
    {"has_vectorized_broadcast", has_vectorized_broadcast},
};
// clang-format on

}  // namespace

Term make_list(std::vector<Term> items) { return {std::make_shared<const std::vector<Term>>(std::move(items))}; }

Term MatchContext::resolve(const Term& term) const {
  const Operand* operand = term.get_if<Operand>();
  // A tensor has a storage, and so has a scalar that is an input or is computed.
  if (!operand || operand->value == kNoValue || dataflow.get_storage(operand->value)) return term;
  const ValueId id = operand->value;
  if (const auto* integer = method.get_if<std::int64_t>(id)) return make_number(*integer);
  if (const auto* number = method.get_if<double>(id)) return {*number};
  if (const auto* flag = method.get_if<bool>(id)) return {*flag};
  if (const auto* text = method.get_if<std::string>(id)) return {std::string_view(*text)};
  if (const auto* numbers = method.get_if<std::vector<double>>(id)) return make_number_list(*numbers);
  const auto* integers = method.get_if<IntList>(id);
  const auto* tensors = method.get_if<TensorList>(id);
  if (!integers && !tensors) return term;
  std::vector<Term> items;
  for (const ValueId item : integers ? integers->items : tensors->items)
    items.push_back({Operand{item, operand->instruction_index}});
  return make_list(std::move(items));
}

std::optional<int> MatchContext::find_producer(Operand operand) const {
  const auto storage = operand.value == kNoValue ? std::nullopt : dataflow.get_storage(operand.value);
  return storage ? dataflow.find_previous_writer(*storage, operand.instruction_index) : std::nullopt;
}

std::optional<ValueId> MatchContext::find_constant(Operand operand) const {
  ValueId source = operand.value;
  if (const std::optional<int> producer = find_producer(operand)) {
    const KernelCall* call = method.instructions[*producer].get_kernel_call();
    if (!call || ops::get_def(method, *call).copy_kind != ops::CopyKind::Identity) return std::nullopt;
    source = method.find_argument(*call, "self");
  }
  const Tensor* tensor = method.get_tensor(source);
  return tensor && tensor->is_constant() ? std::optional(source) : std::nullopt;
}

const std::optional<MatchContext::ElementSummary>& MatchContext::summarize_elements(ValueId constant) {
  const auto [entry, is_new] = element_summaries_.try_emplace(constant);
  std::optional<ElementSummary>& summary = entry->second;
  const Tensor& tensor = *method.get_tensor(constant);
  if (!is_new || tensor.is_data_missing() || tensor.encoding || tensor.quantization ||
      !(is_integer(tensor.dtype) || is_floating_point(tensor.dtype)))
    return summary;
  for (std::uint64_t offset = 0; offset < tensor.data.size(); offset += get_element_bytes(tensor.dtype)) {
    const double element = read_element(tensor.dtype, tensor.data.data() + offset);
    if (!summary) summary = {.range = {element, element}};
    summary->range = {std::min(summary->range.min, element), std::max(summary->range.max, element)};
    summary->is_whole &= element == std::floor(element);
  }
  return summary;
}

ops::ValueRange MatchContext::infer_range(ValueId scalar) {
  if (!shapes_) shapes_.emplace(analysis::infer_shapes(method, {.min_input_size = 1}));
  const ops::SymbolicDim* value = shapes_->find_scalar(scalar);
  return value ? shapes_->get_range(*value) : ops::ValueRange();
}

PropertyFunction* find_property(std::string_view name) {
  const auto* property = std::ranges::find(kProperties, name, &NamedProperty::name);
  return property == std::end(kProperties) ? nullptr : property->function;
}

}  // namespace ptescope::check::defects
