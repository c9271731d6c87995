#include "render/graph/graph_model.h"

#include <algorithm>
#include <climits>
#include <functional>
#include <set>
#include <unordered_map>

#include <fmt/format.h>

#include "core/support/text.h"
#include "render/fonts.h"

namespace ptescope::render {
namespace {

using Kind = GraphModel::Kind;
using EdgeKind = GraphModel::EdgeKind;

constexpr std::size_t kMaxNestingDepth = 24;   // Of the groups within one scope.
constexpr std::size_t kMaxMovesPerValue = 24;  // The most `MoveCall` elements that are recorded as sources of a value.
constexpr std::size_t kMaxElements = 2'000'000;  // Above this, further delegate payloads are not inlined.
// The edge of a scalar operand is hidden if the element indices of its ends differ by more than this, unless it is the
// first scalar edge from its producer.
constexpr int kMaxScalarEdgeSpan = 24;
// Repeated blocks become groups only if, in some block, the instances after the first span at least this many
// instructions.
constexpr int kMinCollapsedInstructions = 20;
// A method's inputs, or its outputs, are grouped only if there are more than this many.
constexpr std::size_t kMaxUngroupedTerminals = 5;

/// A range of instructions that becomes a group element of `kind`.
struct GraphRegion {
  analysis::Interval instructions;
  Kind kind;
  QString name;
  int jump_index = -1;  ///< For a branch, the index of its conditional jump.
};

/// Returns null if `instruction_index` is not a jump, or is an unconditional jump.
const JumpFalseCall* get_conditional_jump(const analysis::MethodAnalysis& graph, int instruction_index) {
  const auto* jump = std::get_if<JumpFalseCall>(&graph.method->instructions[instruction_index].call);
  return jump && !graph.dataflow.get_storages(jump->condition).empty() ? jump : nullptr;
}

/// For a graph planned by a vendor's compiler, returns a region for each run of instructions that writes one tensor in
/// slices. If the slices of several layers are interleaved, those layers form one region.
std::vector<GraphRegion> find_slice_regions(const analysis::MethodAnalysis& graph) {
  // If a storage's writers are on average at least this many instructions apart, they are taken to be the operands of a
  // concatenation, not the slices of one layer.
  constexpr int kMaxInstructionsPerSlice = 32;
  std::map<int, const analysis::Storage*> storages_by_first_writer;
  for (const analysis::Storage& storage : graph.dataflow.storages) {
    const std::vector<int>& writers = storage.writers;
    if (writers.size() > 1 && storage.kind != analysis::StorageKind::State &&
        writers.back() - writers.front() < kMaxInstructionsPerSlice * std::ssize(writers))
      storages_by_first_writer[writers.front()] = &storage;
  }
  const auto is_constant_copy = [&](int index) {
    return graph.costs[index].flop_count == 0 &&
           std::ranges::all_of(graph.dataflow.get_accesses(index), [&](const analysis::Access& access) {
             return access.is_write() ||
                    graph.dataflow.storages[access.storage].kind == analysis::StorageKind::Constant;
           });
  };
  std::vector<GraphRegion> regions;
  int layer_count = 0;
  for (const auto& [first_writer, storage] : storages_by_first_writer) {
    const int previous_end = regions.empty() ? -1 : regions.back().instructions.last;
    if (first_writer < previous_end) {
      regions.back().instructions.last = std::max(previous_end, storage->writers.back());
      regions.back().name = to_display_text(fmt::format("cascade of {} layers", ++layer_count));
      continue;
    }
    layer_count = 1;
    // Extend the region backward over the instructions that only copy constants, such as the first slice's weights.
    int first = first_writer;
    while (first - 1 > previous_end && is_constant_copy(first - 1)) --first;
    const std::string name = get_instruction_name(*graph.method, graph.method->instructions[first_writer]);
    regions.push_back({{first, storage->writers.back()},
                       Kind::Section,
                       to_display_text(fmt::format("{} in {} slices", name, storage->writers.size()))});
  }
  return regions;
}

/// Returns the loops, branches, sections and repeats of `graph`, sorted by first instruction and then outermost first.
/// Regions may overlap without nesting.
std::vector<GraphRegion> find_regions(const analysis::MethodAnalysis& graph) {
  if (graph.method->graph_traits.has_vendor_placements) return find_slice_regions(graph);
  std::vector<GraphRegion> regions;
  const auto& instructions = graph.method->instructions;
  for (int index = 0; index < instructions.size(); ++index) {
    const JumpFalseCall* jump = get_conditional_jump(graph, index);
    if (!jump) continue;
    if (jump->target <= index) regions.push_back({{jump->target, index}, Kind::Loop, "loop"});
    if (jump->target <= index + 1) continue;
    regions.push_back({{index + 1, jump->target - 1}, Kind::Branch, "then", index});
    // A `then` branch that ends in an unconditional forward jump is followed by an `else` branch.
    const auto* jump_over_else = std::get_if<JumpFalseCall>(&instructions[jump->target - 1].call);
    if (jump_over_else && !get_conditional_jump(graph, jump->target - 1) && jump_over_else->target > jump->target) {
      regions.push_back({{jump->target, jump_over_else->target - 1}, Kind::Branch, "else", index});
    }
  }
  const auto add_sections = [&](const std::vector<analysis::OutlineSection>& sections) {
    for (const auto& [name, section_instructions] : sections) {
      if (section_instructions.last > section_instructions.first)
        regions.push_back({section_instructions, Kind::Section, to_display_text(name)});
    }
  };
  // Groups around a few short repeats would hide few nodes, and could overlap their enclosing branches.
  const auto is_worth_collapsing = [](const analysis::RepeatedBlock& repeat) {
    return repeat.instances.back().last - repeat.instances.front().last >= kMinCollapsedInstructions;
  };
  const analysis::Outline empty_outline;
  const analysis::Outline& outline =
      std::ranges::any_of(graph.outline.repeated_blocks, is_worth_collapsing) ? graph.outline : empty_outline;
  add_sections(outline.sections);
  for (const analysis::RepeatedBlock& repeat : outline.repeated_blocks) {
    regions.push_back({repeat.get_instruction_range(), Kind::Repeat,
                       to_display_text(fmt::format("{} × {}", repeat.name, repeat.instances.size()))});
    for (std::size_t instance_index = 0; instance_index < repeat.instances.size(); ++instance_index) {
      add_sections({{fmt::format("{} {}", repeat.name, instance_index), repeat.instances[instance_index]}});
      if (instance_index < repeat.instance_sections.size() && repeat.instance_sections[instance_index].size() > 1)
        add_sections(repeat.instance_sections[instance_index]);
    }
  }
  std::ranges::stable_sort(regions, {}, [](const GraphRegion& region) {
    return std::pair(region.instructions.first, -region.instructions.last);
  });
  return regions;
}

/// Finds the write-backs: the instructions that copy a new value into a state buffer or a mutated input. The exporter
/// puts them at the end of the method, but each is drawn after the instruction that produces the new value.
/// Returns a map from the producer's instruction index to the copy's instruction index.
std::multimap<int, int> find_write_backs(const analysis::MethodAnalysis& graph) {
  std::multimap<int, int> copies;
  for (const analysis::Storage& storage : graph.dataflow.storages) {
    const bool is_persistent =
        storage.kind == analysis::StorageKind::State || storage.kind == analysis::StorageKind::Input;
    if (!is_persistent || storage.writers.size() != 1 || storage.accesses.back().kind != AccessKind::Write) continue;
    const int copy_index = storage.writers.front();
    const auto accesses = graph.dataflow.get_accesses(copy_index);
    if (accesses.size() != 2 || !graph.method->instructions[copy_index].get_kernel_call()) continue;
    if (const auto producer_index = graph.dataflow.find_previous_writer(accesses.front().storage, copy_index))
      copies.emplace(*producer_index, copy_index);
  }
  return copies;
}

/// Adds the elements and edges of one scope.
class ScopeBuilder {
 public:
  ScopeBuilder(GraphModel& model, const ProgramLocation& location, const analysis::MethodAnalysis& graph,
               int group_element_index)
      : model_(model),
        scope_index_(static_cast<int>(model.scopes.size())),
        graph_(graph),
        group_stack_{group_element_index} {
    model.scopes.push_back(
        {location, &graph, group_element_index, std::vector<int>(graph.method->instructions.size(), -1)});
  }

  void add_method() {
    const Method& method = *graph_.method;
    add_terminals(Kind::Input, method.inputs, [&](int index, int element) {
      for (const analysis::StorageId id : graph_.dataflow.get_storages(method.inputs[index]))
        get_scope().storage_elements[id] = element;
    });
    add_instructions();
    std::vector<std::vector<int>> sources;
    sources.reserve(method.outputs.size());
    for (const ValueId value : method.outputs) sources.push_back(find_sources(value, /*instruction_index=*/INT_MAX));
    add_terminals(Kind::Output, method.outputs, [&](int index, int element) {
      for (const int source : sources[index]) add_edge(source, element, EdgeKind::Data, method.outputs[index]);
    });
  }

 private:
  GraphModel::Scope& get_scope() { return model_.scopes[scope_index_]; }

  int add_element(GraphModel::Element element) {
    const int index = static_cast<int>(model_.elements.size());
    element.parent = group_stack_.back();
    element.subtree_end = index + 1;
    element.scope = scope_index_;
    model_.elements.push_back(std::move(element));
    return index;
  }

  /// Adds an element of `kind` (`Input` or `Output`) for each of `values`. If there are more than
  /// `kMaxUngroupedTerminals`, any three or more that have the same dtype and shape form a `TerminalGroup`.
  /// Calls `on_added(index into values, element index)` for each.
  void add_terminals(Kind kind, const std::vector<ValueId>& values, const std::function<void(int, int)>& on_added) {
    const char* noun = kind == Kind::Input ? "input" : "output";
    std::vector<std::vector<int>> groups;
    std::map<std::string, std::size_t> group_index_by_type;
    for (int index = 0; index < values.size(); ++index) {
      const auto [entry, is_new] = group_index_by_type.try_emplace(values.size() > kMaxUngroupedTerminals
                                                                       ? describe_value(*graph_.method, values[index])
                                                                       : std::to_string(index),
                                                                   groups.size());
      if (is_new) groups.emplace_back();
      groups[entry->second].push_back(index);
    }
    for (const std::vector<int>& group : groups) {
      const bool is_grouped = group.size() > 2;
      // A terminal group has no instructions, so its interval is empty.
      if (is_grouped) open_group({{0, -1}, Kind::TerminalGroup, to_display_text(format_count(group.size(), noun))});
      for (const int index : group) {
        on_added(index, add_element({.kind = kind,
                                     .storage = graph_.dataflow.get_storage(values[index]),
                                     .value = values[index],
                                     .name = to_display_text(fmt::format("{} {}", noun, index))}));
      }
      if (is_grouped) close_group();
    }
  }

  /// Adds an edge between two element indices, unless `from` is not less than `to`. A `Data` edge from a `State`
  /// element becomes a `StateRead` edge.
  void add_edge(int from, int to, EdgeKind edge_kind, ValueId value = kNoValue) {
    if (edge_kind == EdgeKind::Data && model_.elements[from].kind == Kind::State) edge_kind = EdgeKind::StateRead;
    if (from >= to) return;
    // An edge into a payload refers to the delegate call's argument, which has the name and the dynamic shape.
    const auto outer = outer_values_.find(value);
    const bool enters_payload = outer != outer_values_.end() && model_.elements[from].scope != scope_index_;
    model_.edges.push_back({from, to, edge_kind,
                            enters_payload ? model_.elements[group_stack_.front()].scope : scope_index_,
                            enters_payload ? outer->second : value});
  }

  /// Returns the element index of an input or state storage, or nullopt for others. Creates a missing state element.
  std::optional<int> get_or_create_storage_element(analysis::StorageId id) {
    const analysis::Storage& storage = graph_.dataflow.storages[id];
    if (storage.kind == analysis::StorageKind::State && !get_scope().storage_elements.contains(id)) {
      const int element = add_element({.kind = Kind::State,
                                       .storage = id,
                                       .value = storage.get_defining_value(),
                                       .name = format_storage_label(graph_, id)});
      get_scope().storage_elements[id] = element;
    }
    const auto it = get_scope().storage_elements.find(id);
    return it == get_scope().storage_elements.end() ? std::nullopt : std::optional(it->second);
  }

  /// In a graph with vendor placements, each slice of a tensor is a separate value. Returns the index of the element
  /// that wrote the slice `value`. No instruction writes a graph output's own value, so at the end of the method
  /// (`instruction_index` is INT_MAX) this returns the elements of all writers of the storage of `value`.
  std::vector<int> find_slice_writers(ValueId value, int instruction_index) {
    if (const auto entry = slice_writers_.find(value); entry != slice_writers_.end()) return {entry->second};
    std::vector<int> sources;
    if (const auto id = graph_.dataflow.get_storage(value); id && instruction_index == INT_MAX) {
      for (const int writer : graph_.dataflow.storages[*id].writers)
        sources.push_back(get_scope().instruction_elements[writer]);
    }
    return sources;
  }

  /// Returns the indices of the elements that define `value` at `instruction_index`, where INT_MAX denotes the end of
  /// the method. May create a state element.
  std::vector<int> find_sources(ValueId value, int instruction_index) {
    std::vector<int> sources;
    if (graph_.method->graph_traits.has_vendor_placements) {
      if (std::vector<int> writers = find_slice_writers(value, instruction_index); !writers.empty()) return writers;
      instruction_index = 0;  // The value is an input or state, as it was on entry.
    }
    const auto alias_entry = alias_elements_.find(value);
    for (const analysis::StorageId id : graph_.dataflow.get_storages(value)) {
      const std::optional<int> writer = graph_.dataflow.find_previous_writer(id, instruction_index);
      const int element = writer ? get_scope().instruction_elements[*writer] : -1;
      if (alias_entry != alias_elements_.end() && alias_entry->second.back() > element) return alias_entry->second;
      const auto boundary_entry = boundary_sources_.find({writer.value_or(-1), id});
      if (boundary_entry != boundary_sources_.end()) {
        sources.append_range(boundary_entry->second);
      } else if (element >= 0) {
        sources.push_back(element);
      } else if (const auto storage_element = get_or_create_storage_element(id)) {
        sources.push_back(*storage_element);
      }
    }
    return sources;
  }

  void add_instructions() {
    const std::vector<GraphRegion> regions = find_regions(graph_);
    const auto is_control_flow = [](const GraphRegion& region) {
      return region.kind == Kind::Branch || region.kind == Kind::Loop;
    };
    const bool keeps_order =
        graph_.method->graph_traits.has_vendor_placements || std::ranges::any_of(regions, is_control_flow);
    const auto write_backs = keeps_order ? std::multimap<int, int>() : find_write_backs(graph_);
    auto region = regions.begin();
    for (int index = 0; index < graph_.method->instructions.size(); ++index) {
      for (; region != regions.end() && region->instructions.first == index; ++region) open_group(*region);
      if (get_scope().instruction_elements[index] < 0) add_instruction(index);
      for (auto [copy, end] = write_backs.equal_range(index); copy != end; ++copy) add_instruction(copy->second);
      while (group_stack_.size() > 1 && model_.elements[group_stack_.back()].instructions.last == index) close_group();
    }
  }

  /// Starts a group for `region`, unless the region extends past the enclosing group or is nested too deeply.
  void open_group(const GraphRegion& region) {
    const bool exceeds_parent =
        group_stack_.size() > 1 && region.instructions.last > model_.elements[group_stack_.back()].instructions.last;
    if (exceeds_parent || group_stack_.size() > kMaxNestingDepth) return;
    group_stack_.push_back(
        add_element({.kind = region.kind, .instructions = region.instructions, .name = region.name}));
    if (region.jump_index >= 0)
      add_edge(get_scope().instruction_elements[region.jump_index], group_stack_.back(), EdgeKind::Control);
  }

  void close_group() {
    const int group = group_stack_.back();
    group_stack_.pop_back();
    model_.elements[group].subtree_end = static_cast<int>(model_.elements.size());
    // Remove an empty section. It may have contained only write-backs, which are drawn elsewhere.
    if (model_.elements[group].subtree_end == group + 1 && model_.elements[group].kind == Kind::Section) {
      model_.elements.pop_back();
    }
  }

  void add_instruction(int instruction_index) {
    const Instruction& instruction = graph_.method->instructions[instruction_index];
    const JumpFalseCall* jump = get_conditional_jump(graph_, instruction_index);
    // An unconditional jump inside a branch has no node; the branch's group represents it.
    if (!jump && std::holds_alternative<JumpFalseCall>(instruction.call) &&
        model_.elements[group_stack_.back()].kind == Kind::Branch) {
      get_scope().instruction_elements[instruction_index] = group_stack_.back();
      return;
    }
    const KernelCall* kernel = instruction.get_kernel_call();
    const OperatorKind kind = kernel ? graph_.method->operators[kernel->op].get_kind() : OperatorKind::Other;
    std::vector<std::tuple<int, EdgeKind, ValueId>> incoming_edges;
    ValueId last_read = kNoValue;
    for (const analysis::Access& access : graph_.dataflow.get_accesses(instruction_index)) {
      const bool needs_edge =
          access.is_read() && (access.kind != AccessKind::ShapeOnly || kind != OperatorKind::Layout);
      if (needs_edge && std::exchange(last_read, access.value) != access.value) {
        const EdgeKind edge_kind = graph_.method->get_tensor(access.value) ? EdgeKind::Data : EdgeKind::Scalar;
        // An edge that reads one slice of a tensor gets the storage's defining value, which is the whole tensor, as its
        // `Edge::value`. The caption of a collapsed group of slices then shows the shape of the whole tensor.
        const analysis::Storage& storage = graph_.dataflow.storages[access.storage];
        const bool is_slice = graph_.method->graph_traits.has_vendor_placements && storage.writers.size() > 1;
        for (const int source : find_sources(access.value, instruction_index))
          incoming_edges.emplace_back(source, edge_kind, is_slice ? storage.get_defining_value() : access.value);
      }
      if (const auto storage_element =
              access.is_write() ? get_or_create_storage_element(access.storage) : std::nullopt) {
        incoming_edges.emplace_back(*storage_element, EdgeKind::WriteBack, access.value);
      }
    }

    const analysis::MethodAnalysis* payload = get_payload_graph(graph_, instruction_index);
    if (payload && (payload->method->instructions.empty() || model_.elements.size() > kMaxElements)) payload = nullptr;
    const int element = add_element(
        {.kind = payload ? Kind::Delegate : Kind::Operator, .instructions = {instruction_index, instruction_index}});
    for (auto [source, edge_kind, value] : incoming_edges) {
      if (payload && edge_kind != EdgeKind::WriteBack) continue;
      const GraphModel::Element& from = model_.elements[source];
      // One scalar, such as a dynamic size, may be an operand of every view operator. Its long edges are hidden,
      // because they would obscure the tensor edges.
      if (edge_kind == EdgeKind::Scalar && from.kind == Kind::Operator && !used_scalars_.insert(source).second &&
          element - source > kMaxScalarEdgeSpan) {
        model_.elements[element].size_source_instruction = from.instructions.first;
        edge_kind = EdgeKind::Hidden;
      }
      add_edge(source, element, edge_kind, value);
    }
    if (payload) add_payload(instruction_index, *payload, element);
    get_scope().instruction_elements[instruction_index] = element;

    for (const analysis::Access& access : graph_.dataflow.get_accesses(instruction_index)) {
      if (access.is_write() && graph_.method->graph_traits.has_vendor_placements)
        slice_writers_[access.value] = element;
    }
    if (kind == OperatorKind::View) alias_elements_[kernel->result] = {element};
    if (const auto* move = std::get_if<MoveCall>(&instruction.call)) {
      std::vector<int>& moves = alias_elements_[move->to];
      if (moves.size() == kMaxMovesPerValue) moves.erase(moves.begin());
      moves.push_back(element);
    }
    if (jump && jump->target < instruction_index)
      add_edge(get_scope().instruction_elements[jump->target], element, EdgeKind::LoopBack);
  }

  /// Inlines the graph `payload` as the children of a delegate call's element. Edges connect directly to its operators.
  void add_payload(int call_index, const analysis::MethodAnalysis& payload, int element_index) {
    const DelegateCall& call = *graph_.method->instructions[call_index].get_delegate_call();
    model_.elements[element_index].name = to_display_text(graph_.method->delegates[call.delegate].backend);
    ScopeBuilder payload_builder(model_, get_scope().location.enter_delegate(call_index), payload, element_index);
    const std::size_t input_count = graph_.dataflow.delegate_input_counts[call_index];
    for (std::size_t input_index = 0; input_index < input_count; ++input_index) {
      const auto id = payload.dataflow.get_storage(payload.method->inputs[input_index]);
      std::vector<int> sources = find_sources(call.args[input_index], call_index);
      if (id && !payload.dataflow.storages[*id].accesses.empty()) {
        payload_builder.boundary_sources_[{-1, *id}] = std::move(sources);
        payload_builder.outer_values_[payload.method->inputs[input_index]] = call.args[input_index];
      } else {
        for (const int source : sources) add_edge(source, element_index, EdgeKind::Data, call.args[input_index]);
      }
    }
    payload_builder.add_instructions();
    for (std::size_t output_index = 0;
         output_index < payload.method->outputs.size() && input_count + output_index < call.args.size();
         ++output_index) {
      const auto id = graph_.dataflow.get_storage(call.args[input_count + output_index]);
      std::vector<int> sources =
          payload_builder.find_sources(payload.method->outputs[output_index], /*instruction_index=*/INT_MAX);
      if (id && !sources.empty()) boundary_sources_[{call_index, *id}] = std::move(sources);
    }
    model_.elements[element_index].subtree_end = static_cast<int>(model_.elements.size());
  }

  GraphModel& model_;
  int scope_index_;
  const analysis::MethodAnalysis& graph_;
  std::vector<int> group_stack_;  ///< The element indices of the open groups, outermost first.
  /// For each value that a view operator or a `MoveCall` defines: the element index of that view operator, or the
  /// element indices of the most recent `MoveCall` instructions that assign to the value.
  std::unordered_map<ValueId, std::vector<int>> alias_elements_;
  std::unordered_map<ValueId, int> slice_writers_;  ///< The index of the element that wrote each slice.
  /// The source element indices of each storage that crosses a payload boundary. The key is a pair: the instruction
  /// index of the delegate call that writes the storage (-1 for an input of this payload), and the storage.
  std::map<std::pair<int, analysis::StorageId>, std::vector<int>> boundary_sources_;
  std::map<ValueId, ValueId> outer_values_;  ///< Maps each payload input to the argument of the delegate call.
  std::set<int> used_scalars_;               ///< The operator elements that already have an outgoing scalar edge.
};

}  // namespace

GraphModel::GraphModel(std::shared_ptr<const analysis::Analysis> program_analysis, int method_index)
    : analysis(std::move(program_analysis)) {
  const analysis::MethodAnalysis& graph = analysis->methods[method_index];
  elements.reserve(graph.method->instructions.size() * 9 / 8 + 16);
  elements.push_back({.kind = Kind::Section});
  ScopeBuilder(*this, ProgramLocation{method_index}, graph, /*group_element_index=*/0).add_method();
  elements.front().subtree_end = static_cast<int>(elements.size());
}

ProgramLocation GraphModel::get_location(int element_index) const {
  const Element& element = elements[element_index];
  const ProgramLocation& graph_location = scopes[element.scope].location;
  if (element.kind == Kind::TerminalGroup) return get_location(element_index + 1);
  if (element.kind == Kind::Operator || element.is_group())
    return graph_location.with_instruction(element.instructions.first);
  return element.storage ? graph_location.with_storage(*element.storage) : graph_location;
}

std::optional<int> GraphModel::find_element(const ProgramLocation& location) const {
  const auto scope = std::ranges::find_if(
      scopes, [&](const Scope& candidate) { return candidate.location.is_in_same_graph(location); });
  if (scope == scopes.end()) return std::nullopt;
  std::optional<int> instruction_index = location.instruction;
  if (location.storage) {
    const auto storage_element = scope->storage_elements.find(*location.storage);
    if (storage_element != scope->storage_elements.end()) return storage_element->second;
    const auto writer = scope->graph->dataflow.find_previous_writer(
        *location.storage, instruction_index ? *instruction_index + 1 : INT_MAX);
    if (writer) instruction_index = writer;
  }
  return instruction_index ? std::optional(scope->instruction_elements[*instruction_index]) : std::nullopt;
}

}  // namespace ptescope::render
