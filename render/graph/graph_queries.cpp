#include <QStringList>
#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include "render/fonts.h"
#include "render/graph/graph_model.h"

namespace ptescope::render {
namespace {

/// Returns the text that `search_graph` searches for the element at `element_index`.
std::string get_searchable_text(const GraphModel& model, int element_index) {
  const GraphModel::Element& element = model.elements[element_index];
  std::string text = element.name.toStdString();
  if (element.kind != GraphModel::Kind::Operator && element.kind != GraphModel::Kind::Delegate) return text;
  const analysis::MethodAnalysis& graph = model.get_graph(element_index);
  const Method& method = *graph.method;
  const Instruction& instruction = method.instructions[element.instructions.first];
  text += ' ' + (instruction.get_kernel_call() ? method.operators[instruction.get_kernel_call()->op].get_full_name()
                                               : get_instruction_name(method, instruction));
  if (instruction.origin) text += ' ' + instruction.origin->node + ' ' + instruction.origin->module;
  for (const analysis::Access& access : graph.dataflow.get_accesses(element.instructions.first)) {
    const Tensor* tensor = method.get_tensor(access.value);
    if (tensor) text += ' ' + tensor->name;
    if (tensor && access.is_write())
      text += fmt::format(" {} {}", get_dtype_name(tensor->dtype), fmt::join(tensor->sizes, "x"));
  }
  return text;
}

}  // namespace

ExpansionState get_initial_expansion(const GraphModel& model) {
  constexpr int kMaxFullyExpandedElements = 40;
  const int element_count = model.elements.front().subtree_end;
  ExpansionState expanded(element_count);
  for (int index = 0; index < element_count; ++index) {
    const GraphModel::Element& element = model.elements[index];
    if (element.kind == GraphModel::Kind::TerminalGroup) continue;
    expanded[index] = index == 0 || element_count <= kMaxFullyExpandedElements ||
                      element.kind == GraphModel::Kind::Branch || element.kind == GraphModel::Kind::Loop ||
                      (element.kind == GraphModel::Kind::Delegate && element.subtree_end - index > element_count / 2);
  }
  return expanded;
}

bool expand_ancestors(const GraphModel& model, int element_index, ExpansionState& expanded) {
  bool has_changed = false;
  for (int group_index = model.elements[element_index].parent; group_index >= 0;
       group_index = model.elements[group_index].parent) {
    has_changed = has_changed || !expanded[group_index];
    expanded[group_index] = true;
  }
  return has_changed;
}

std::vector<DataflowRelation> trace_relations(const GraphModel& model, int element_index, bool is_transitive) {
  std::vector<DataflowRelation> relations(model.elements.size());
  std::fill(relations.begin() + element_index, relations.begin() + model.elements[element_index].subtree_end,
            DataflowRelation::Selected);
  const auto propagate = [&](int source_index, int target_index, DataflowRelation relation) {
    const bool is_reached =
        relations[source_index] == DataflowRelation::Selected || (is_transitive && relations[source_index] == relation);
    if (is_reached && relations[target_index] == DataflowRelation::None) relations[target_index] = relation;
  };
  // Edges are sorted by `to`, so a reverse pass reaches all producers, and a forward pass reaches all consumers.
  for (const GraphModel::Edge& edge : model.edges | std::views::reverse) {
    if (!edge.is_back_edge()) propagate(edge.to, edge.from, DataflowRelation::Producer);
  }
  for (const GraphModel::Edge& edge : model.edges) {
    if (!edge.is_back_edge()) propagate(edge.from, edge.to, DataflowRelation::Consumer);
  }
  for (const GraphModel::Edge& edge : model.edges | std::views::filter(&GraphModel::Edge::is_back_edge)) {
    propagate(edge.from, edge.to, DataflowRelation::Producer);
    propagate(edge.to, edge.from, DataflowRelation::Consumer);
  }
  // Children follow their parents, so this reverse pass propagates each relation to all enclosing groups.
  for (int index = static_cast<int>(relations.size()) - 1; index > 0; --index) {
    DataflowRelation& parent_relation = relations[model.elements[index].parent];
    parent_relation = std::max(parent_relation, relations[index]);
  }
  return relations;
}

std::vector<int> search_graph(const GraphModel& model, const QString& query) {
  const QStringList terms = QString(query).replace(u'×', 'x').split(' ', Qt::SkipEmptyParts);
  std::vector<int> matching_indices;
  for (int index = 1; index < model.elements.size() && !terms.empty(); ++index) {
    const GraphModel::Element& element = model.elements[index];
    const QString text = QString::fromStdString(get_searchable_text(model, index));
    const auto matches_term = [&](const QString& term) {
      if (!term.startsWith('#')) return text.contains(term, Qt::CaseInsensitive);
      const bool is_instruction =
          element.kind == GraphModel::Kind::Operator || element.kind == GraphModel::Kind::Delegate;
      return is_instruction && term == format_interval_label(element.instructions);
    };
    if (std::ranges::all_of(terms, matches_term)) matching_indices.push_back(index);
  }
  return matching_indices;
}

}  // namespace ptescope::render
