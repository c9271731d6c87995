#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "render/program_location.h"

namespace ptescope::render {

/// The fully expanded graph of a method: a tree of elements in preorder, and the edges between them.
struct GraphModel {
  /// `Section` and all later kinds are groups, which contain other elements. A terminal is an input or output of the
  /// method; a `TerminalGroup` contains terminals with the same dtype and shape. A `Repeat` contains all instances of a
  /// repeated block. An `Operator` is any single instruction, except a delegate call whose payload graph is shown: that
  /// call is a `Delegate`.
  enum class Kind : std::uint8_t {
    Operator,
    Input,
    Output,
    State,
    Section,
    Repeat,
    Delegate,
    Branch,
    Loop,
    TerminalGroup
  };

  struct Element {
    Kind kind = Kind::Operator;
    int parent = -1;                       ///< The index of the enclosing group, or -1 for the root.
    int subtree_end = 0;                   ///< One past the index of its last descendant.
    int scope = 0;                         ///< An index into `scopes`.
    analysis::Interval instructions = {};  ///< The range of instruction indices, in the graph of `scope`.
    std::optional<analysis::StorageId> storage = std::nullopt;  ///< Set for Input, Output and State elements.
    ValueId value = kNoValue;                                   ///< Set for Input, Output and State elements.
    QString name = {};                                          ///< Empty for an operator.
    /// The index of the instruction that produces a scalar operand, if that operand's edge is hidden as too long.
    std::optional<int> size_source_instruction = std::nullopt;

    bool is_group() const { return kind >= Kind::Section; }
  };

  enum class EdgeKind : std::uint8_t {
    Data,       ///< A tensor operand.
    Scalar,     ///< An operand that is not a tensor.
    StateRead,  ///< A tensor operand that is read from the `State` element `from`.
    Control,    ///< Leads from a conditional jump to one of its branches.
    WriteBack,  ///< The instruction `to` writes the state or input `from`. The arrow points from `to` back to `from`.
    LoopBack,   ///< The instruction `to` jumps back to `from`. The arrow points from `to` back to `from`.
    Hidden,     ///< Not drawn, but followed by `trace_relations`.
  };

  /// `from` and `to` are element indices, and `from` is always less than `to`.
  struct Edge {
    int from = 0;
    int to = 0;
    EdgeKind kind = EdgeKind::Data;
    int scope = 0;  ///< The index of the scope that `value` belongs to.
    ValueId value = kNoValue;

    bool is_back_edge() const { return kind == EdgeKind::WriteBack || kind == EdgeKind::LoopBack; }
  };

  /// The method, or the delegate payload of one call site.
  struct Scope {
    ProgramLocation location;
    const analysis::MethodAnalysis* graph = nullptr;
    int element = 0;                                           ///< The index of the group that contains the scope.
    std::vector<int> instruction_elements = {};                ///< The element index of each instruction.
    std::map<analysis::StorageId, int> storage_elements = {};  ///< The element index of each input and state storage.
  };

  GraphModel(std::shared_ptr<const analysis::Analysis> analysis, int method_index);

  const analysis::MethodAnalysis& get_graph(int element_index) const {
    return *scopes[elements[element_index].scope].graph;
  }
  ProgramLocation get_location(int element_index) const;
  /// Returns the element index for `location`. A storage maps to its input or state element if it has one, or else to
  /// its last writer at or before `location.instruction`. Otherwise the result is the element of that instruction.
  std::optional<int> find_element(const ProgramLocation& location) const;

  std::shared_ptr<const analysis::Analysis> analysis;
  std::vector<Element> elements;  ///< Element 0 is the root group, which represents the whole method.
  std::vector<Edge> edges;        ///< Sorted by `to`, except for `Control` and `LoopBack` edges.
  std::vector<Scope> scopes;
};

/// Per element, whether it is expanded.
using ExpansionState = std::vector<bool>;

/// Returns a state in which the root is expanded, and so is every group of a small graph. In a larger graph, only
/// branches, loops and a delegate that contains over half the elements are. Terminal groups are always collapsed.
ExpansionState get_initial_expansion(const GraphModel& model);
/// Expands every group that contains `element_index`. Returns false if all were already expanded.
bool expand_ancestors(const GraphModel& model, int element_index, ExpansionState& expanded);

/// How an element relates to the selected element, which is the `element_index` argument of `trace_relations`.
enum class DataflowRelation : std::uint8_t { None, Producer, Consumer, Selected };

/// Returns the relation of each element to `element_index`: its direct producers and consumers, and also the indirect
/// ones if `is_transitive`. A group gets the highest `DataflowRelation` value among itself and its descendants.
std::vector<DataflowRelation> trace_relations(const GraphModel& model, int element_index, bool is_transitive);

/// Returns the indices of the elements that match every space-separated term of `query`. A term matches part of an
/// element's name, operator, module, tensor names or output type, ignoring case. "#12" matches instruction 12.
std::vector<int> search_graph(const GraphModel& model, const QString& query);

}  // namespace ptescope::render
