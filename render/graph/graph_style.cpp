#include "render/graph/graph_style.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "core/analysis/describe.h"
#include "core/analysis/describe_payload.h"
#include "core/support/text.h"
#include "render/fonts.h"

namespace ptescope::render {
namespace {

constexpr float kNodeTextSize = 12;
constexpr ColorRole kHeatColor = ColorRole::Orange;

struct OperatorCategory {
  ColorRole color_role;
  QString name;
};

const OperatorCategory& get_operator_category(OperatorKind kind) {
  static const std::array<OperatorCategory, 6> categories{{{ColorRole::Blue, "matmul, convolution, attention"},
                                                           {ColorRole::Yellow, "norm, reduction, pooling"},
                                                           {ColorRole::Brown, "indexing"},
                                                           {ColorRole::Gray, "copy, view"},
                                                           {ColorRole::SkyBlue, "quantization"},
                                                           {ColorRole::Background, "elementwise, other"}}};
  switch (kind) {
    case OperatorKind::MatMul:
    case OperatorKind::Convolution:
    case OperatorKind::Attention:
      return categories[0];
    case OperatorKind::Reduction:
    case OperatorKind::Norm:
    case OperatorKind::Softmax:
    case OperatorKind::Pooling:
      return categories[1];
    case OperatorKind::Gather:
    case OperatorKind::Update:
      return categories[2];
    case OperatorKind::Layout:
    case OperatorKind::View:
      return categories[3];
    case OperatorKind::Quantize:
      return categories[4];
    default:
      return categories[5];
  }
}

/// Returns `item` with bounds that fit its title and detail lines, plus `padding` on each side.
SceneItem fit_to_text(SceneItem item, double padding) {
  constexpr double kMaxWidth = 300;
  double width = measure_text_width(item.title, item.text_size, item.bold);
  int detail_line_count = 0;
  for (const QStringView line : QStringTokenizer(item.detail, u'\n', Qt::SkipEmptyParts)) {
    width = std::max(width, measure_text_width(line, item.text_size * 0.92));
    ++detail_line_count;
  }
  item.bounds = {0, 0, 2 * std::ceil(std::clamp(width, 36.0, kMaxWidth) / 2 + 5 + padding),
                 std::ceil(item.text_size * (1.3 + 1.15 * detail_line_count) + 2 * padding)};
  return item;
}

/// Returns the name of the parameter that receives `value`, or "constant" if the name is unknown or generic.
std::string_view get_constant_parameter_name(const Method& method, const Instruction& instruction, ValueId value) {
  const KernelCall* call = instruction.get_kernel_call();
  const OperatorSpec* spec = call ? method.operators[call->op].spec : nullptr;
  const std::size_t argument_index = spec ? std::ranges::find(call->args, value) - call->args.begin() : 0;
  if (!spec || argument_index == call->args.size()) return "constant";
  const std::string_view name = spec->parameters[argument_index].name;
  return name == "self" || name == "other" || name == "input" ? "constant" : name;
}

/// Returns a line of text that names the hardware that the payload of `call` was compiled for, or an empty string if
/// the payload does not state it.
QString format_target_line(const Method& method, const DelegateCall& call) {
  const std::string target = analysis::get_payload_target(method.delegates[call.delegate]);
  return target.empty() ? QString() : "for " + to_display_text(target) + '\n';
}

/// Lists the names of the most expensive operators in `instructions`. An instruction's cost is its FLOP count plus a
/// quarter of the bytes that it writes.
std::string format_top_operators(const analysis::MethodAnalysis& graph, analysis::Interval instructions) {
  std::map<std::string, double> cost_by_operator;
  for (int index = instructions.first; index <= instructions.last; ++index) {
    const analysis::InstructionCost& cost = graph.costs[index];
    cost_by_operator[get_instruction_name(*graph.method, graph.method->instructions[index])] +=
        cost.flop_count + cost.bytes_written / 4.0;
  }
  std::vector<std::string> names;
  names.reserve(cost_by_operator.size());
  for (const auto& entry : cost_by_operator) names.push_back(entry.first);
  std::ranges::stable_sort(names, std::greater(), [&](const std::string& name) { return cost_by_operator[name]; });
  return analysis::format_truncated_list(names, /*max_item_count=*/2);
}

}  // namespace

GraphStyle::GraphStyle(const GraphModel& model, ColorBy color_by, Scene& scene)
    : model_(model), color_by_(color_by), scene_(scene) {}

void GraphStyle::apply_color(SceneItem& item, ColorRole color_role, float opacity, const QString& legend_label) {
  item.fill = {color_role, opacity};
  item.stroke = {color_role == ColorRole::Background ? ColorRole::Gray : color_role, 0.8F};
  if (!legend_label.isEmpty()) scene_.add_legend_entry(legend_label, item);
}

const QString& GraphStyle::get_shape_label(const Tensor& tensor) {
  const std::string stored_type = describe_stored_type(tensor);
  const auto key = std::tie(tensor.dtype, stored_type, tensor.dynamism, tensor.sizes);
  const auto it = shape_label_cache_.find(key);
  return (it != shape_label_cache_.end() ? it : shape_label_cache_.emplace(key, format_shape_label(tensor)).first)
      ->second;
}

SceneItem GraphStyle::make_node_item(int element_index) {
  const GraphModel::Element& element = model_.elements[element_index];
  SceneItem item{.radius = 5, .title = element.name, .text_size = kNodeTextSize, .bold = true};
  apply_color(item, ColorRole::Background, /*opacity=*/1, /*legend_label=*/{});
  if (element.kind == GraphModel::Kind::Operator) {
    style_operator(element_index, item);
    return fit_to_text(std::move(item), /*padding=*/5);
  }
  const bool is_terminal_group = element.kind == GraphModel::Kind::TerminalGroup;
  if (element.is_group() && !is_terminal_group) {
    style_group(element_index, item);
    return fit_to_text(std::move(item), /*padding=*/10);
  }
  const GraphModel::Element& terminal = model_.elements[is_terminal_group ? element_index + 1 : element_index];
  const Method& method = *model_.get_graph(element_index).method;
  const Tensor* tensor = method.get_tensor(terminal.value);
  if (is_terminal_group) item.title.prepend("▶ ");
  item.radius = 20;
  item.detail = tensor ? get_shape_label(*tensor) : to_display_text(describe_value(method, terminal.value));
  if (terminal.kind == GraphModel::Kind::State) {
    apply_color(item, kStateColor, 0.2F, "state");
  } else {
    apply_color(item, terminal.kind == GraphModel::Kind::Input ? kInputColor : kOutputColor, 0.2F, {});
  }
  item = fit_to_text(std::move(item), /*padding=*/5);
  item.bounds.setWidth(item.bounds.width() + 12);
  return item;
}

void GraphStyle::style_operator(int element_index, SceneItem& item) {
  constexpr int kMaxConstantLines = 3;
  const GraphModel::Element& element = model_.elements[element_index];
  const analysis::MethodAnalysis& graph = model_.get_graph(element_index);
  const Method& method = *graph.method;
  const int instruction_index = element.instructions.first;
  const Instruction& instruction = method.instructions[instruction_index];
  const Operator* op = instruction.get_kernel_call() ? &method.operators[instruction.get_kernel_call()->op] : nullptr;
  if (op) {
    const auto [name_entry, is_new] = name_cache_.try_emplace(op);
    if (is_new)
      name_entry->second = to_display_text(op->get_short_name()).remove("_legit_no_training").replace("_native_", "");
    item.title = name_entry->second;
    if (const OperatorCategory& category = get_operator_category(op->get_kind()); color_by_ == ColorBy::Kind) {
      apply_color(item, category.color_role, category.color_role == ColorRole::Gray ? 0.14F : 0.22F, category.name);
    }
  } else if (const auto* jump = std::get_if<JumpFalseCall>(&instruction.call)) {
    item.title = jump->target <= instruction_index ? "done?" : "if";
    item.radius = 20;
    item.stroke = ColorRole::Text;
  } else {
    item.title = to_display_text(get_instruction_name(method, instruction));
  }
  if (const DelegateCall* call = instruction.get_delegate_call()) {
    item.detail = graph.payloads[call->delegate]
                      ? ""
                      : "opaque, " + format_bytes_label(method.delegates[call->delegate].payload.size()) + '\n';
    item.detail += format_target_line(method, *call);
    if (color_by_ <= ColorBy::Backend)
      apply_color(item, get_backend_color(get_instruction_name(method, instruction)), 0.25F, item.title);
  } else if (color_by_ == ColorBy::Backend) {
    const QString& backend = model_.elements[model_.scopes[element.scope].element].name;
    apply_color(item, element.scope == 0 ? ColorRole::Background : get_backend_color(backend.toStdString()), 0.25F,
                element.scope == 0 ? "CPU" : backend);
  }

  // Consecutive constants with the same shape share one line. Each entry is (parameter name, shape label, count).
  std::vector<std::tuple<std::string_view, QString, int>> constants;
  for (const analysis::Access& access : graph.dataflow.get_accesses(instruction_index)) {
    const Tensor* tensor = method.get_tensor(access.value);
    if (!tensor || graph.dataflow.storages[access.storage].kind != analysis::StorageKind::Constant) continue;
    if (constants.empty() || get<1>(constants.back()) != get_shape_label(*tensor)) {
      constants.emplace_back(get_constant_parameter_name(method, instruction, access.value), get_shape_label(*tensor),
                             0);
    }
    ++get<2>(constants.back());
  }
  for (const auto& [parameter_name, shape, count] : constants | std::views::take(kMaxConstantLines)) {
    item.detail +=
        to_display_text(count == 1 ? std::string(parameter_name) : format_count(count, "constant") + ", each") + ' ' +
        shape + '\n';
  }
  if (constants.size() > kMaxConstantLines) item.detail += "and more constants\n";
  if (element.size_source_instruction) item.detail += "size from #" + QString::number(*element.size_source_instruction);
}

void GraphStyle::style_group(int element_index, SceneItem& item) {
  const GraphModel::Element& element = model_.elements[element_index];
  const analysis::MethodAnalysis& graph = model_.get_graph(element_index);
  const bool is_delegate = element.kind == GraphModel::Kind::Delegate;
  const analysis::MethodAnalysis& inner_graph =
      is_delegate ? *get_payload_graph(graph, element.instructions.first) : graph;
  const analysis::Interval instruction_range =
      is_delegate ? analysis::Interval{0, static_cast<int>(inner_graph.costs.size()) - 1} : element.instructions;
  analysis::InstructionCost cost;
  int delegate_call_count = 0;
  for (int instruction_index = instruction_range.first; instruction_index <= instruction_range.last;
       ++instruction_index) {
    cost.add(inner_graph.costs[instruction_index]);
    delegate_call_count += inner_graph.method->instructions[instruction_index].get_delegate_call() != nullptr;
  }
  std::string detail =
      format_count(instruction_range.last - instruction_range.first + 1, is_delegate ? "operator" : "instruction");
  if (const QString flops = format_flops_label(cost); !flops.isEmpty()) detail += ", " + flops.toStdString() + " FLOPs";
  item.title = "▶ " + element.name;
  const DelegateCall* call =
      is_delegate ? graph.method->instructions[element.instructions.first].get_delegate_call() : nullptr;
  item.detail = (call ? format_target_line(*graph.method, *call) : QString()) + to_display_text(detail) + '\n' +
                to_display_text(delegate_call_count > 0 ? format_count(delegate_call_count, "delegate call")
                                                        : format_top_operators(inner_graph, instruction_range));
  item.text_size = kNodeTextSize + 1;
  item.radius = 8;
  if (is_delegate && color_by_ <= ColorBy::Backend) {
    apply_color(item, get_backend_color(element.name.toStdString()), 0.25F, element.name);
  } else {
    item.fill = ColorRole::Panel;
    item.stroke = ColorRole::SecondaryText;
  }
}

SceneItem GraphStyle::make_state_summary_item(const std::vector<int>& element_indices) {
  if (element_indices.size() == 1) return make_node_item(element_indices.front());
  std::uint64_t bytes = 0;
  for (const int element_index : element_indices)
    bytes += model_.get_graph(element_index).dataflow.storages[*model_.elements[element_index].storage].bytes;
  SceneItem item{.radius = 20,
                 .title = to_display_text(format_count(element_indices.size(), "state buffer")),
                 .detail = format_bytes_label(bytes),
                 .text_size = kNodeTextSize,
                 .bold = true};
  apply_color(item, kStateColor, 0.2F, "state");
  return fit_to_text(std::move(item), /*padding=*/6);
}

SceneItem GraphStyle::make_region_item(int element_index) {
  const GraphModel::Element& element = model_.elements[element_index];
  SceneItem item{.fill = {ColorRole::Gray, 0.05F},
                 .stroke = {ColorRole::Gray, 0.5F},
                 .radius = 8,
                 .title = "▼ " + element.name,
                 .align = Qt::AlignLeft | Qt::AlignTop,
                 .text_size = kNodeTextSize,
                 .bold = true,
                 .text_color = ColorRole::SecondaryText};
  if (element.kind == GraphModel::Kind::Repeat) item.fill = {};
  if (element.kind == GraphModel::Kind::Delegate)
    apply_color(item, get_backend_color(element.name.toStdString()), 0.1F, element.name);
  if (element.kind == GraphModel::Kind::Branch || element.kind == GraphModel::Kind::Loop) {
    item.stroke = ColorRole::SecondaryText;
    item.pen_style = Qt::DashLine;
  }
  return item;
}

SceneItem GraphStyle::make_edge_item(GraphModel::EdgeKind edge_kind) {
  using enum GraphModel::EdgeKind;
  SceneItem item{.stroke = {ColorRole::SecondaryText, 0.85F}, .is_curved = true};
  if (edge_kind == Data) return item;
  if (edge_kind == StateRead || edge_kind == WriteBack) item.stroke = kStateColor;
  if (edge_kind == Control || edge_kind == LoopBack) item.stroke = ColorRole::Text;
  if (edge_kind != StateRead) item.pen_style = edge_kind == Scalar ? Qt::DotLine : Qt::DashLine;
  scene_.add_legend_entry(edge_kind == Scalar      ? "scalar"
                          : edge_kind == StateRead ? "state read"
                          : edge_kind == WriteBack ? "write-back"
                                                   : "control",
                          item);
  return item;
}

QString GraphStyle::get_edge_label(const GraphModel::Edge& edge) {
  const Tensor* tensor = model_.scopes[edge.scope].graph->method->get_tensor(edge.value);
  return tensor ? get_shape_label(*tensor) : QString();
}

double GraphStyle::compute_heat(int element_index) const {
  const GraphModel::Element& element = model_.elements[element_index];
  if (color_by_ <= ColorBy::Backend || (element.kind != GraphModel::Kind::Operator && !element.is_group())) return 0;
  const analysis::MethodAnalysis& graph = model_.get_graph(element_index);
  double heat = 0;
  for (int instruction_index = element.instructions.first; instruction_index <= element.instructions.last;
       ++instruction_index) {
    if (color_by_ == ColorBy::Bytes) heat += graph.costs[instruction_index].bytes_written;
    if (color_by_ == ColorBy::Arithmetic) heat += graph.costs[instruction_index].flop_count;
    if (color_by_ == ColorBy::Time) heat += graph.method->instructions[instruction_index].mean_seconds.value_or(0);
  }
  return heat;
}

void GraphStyle::set_max_heat(double max_heat) {
  max_heat_ = max_heat;
  if (max_heat <= 0) return;
  for (const double fraction : {1 / 16.0, 1 / 4.0, 1.0}) {
    const double sample_heat = max_heat * fraction;
    const QString text = color_by_ == ColorBy::Bytes
                             ? format_bytes_label(static_cast<std::uint64_t>(sample_heat)) + " written"
                         : color_by_ == ColorBy::Time ? format_seconds_label(sample_heat)
                                                      : to_display_text(format_si_number(sample_heat)) + " FLOPs";
    scene_.add_legend_entry(
        text, {.fill = {kHeatColor, static_cast<float>(0.6 * std::sqrt(fraction))}, .stroke = {ColorRole::Gray, 0.8F}});
  }
}

void GraphStyle::apply_heat(int element_index, SceneItem& item) const {
  const double heat = max_heat_ > 0 ? compute_heat(element_index) : 0;
  if (heat > 0) item.fill = {kHeatColor, static_cast<float>(0.6 * std::sqrt(heat / max_heat_))};
}

}  // namespace ptescope::render
