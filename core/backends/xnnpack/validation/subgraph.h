#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <fmt/format.h>
#include <schema/xnnpack_generated.h>

#include "core/check/payload_violation.h"

/// A model of how the runtime loads and calls a payload, in XNNPACK's stages: define the values, define the nodes,
/// create the operators, and reshape them. It reads the flatbuffer and not the imported graph, because the runtime also
/// uses fields that are redundant in a valid payload, and because an invalid payload may have no graph.
namespace ptescope::backends::xnnpack::validation {

using enum check::RuntimeEffect;

using Datatype = xnn::XNNDatatype;
using Dims = std::vector<std::uint64_t>;

/// A set of datatypes: bit N stands for the `Datatype` whose value is N.
using DatatypeSet = std::uint32_t;
constexpr DatatypeSet make_datatype_set(Datatype datatype) { return 1U << static_cast<int>(datatype); }
inline constexpr DatatypeSet kFp32 = make_datatype_set(Datatype::xnn_datatype_fp32),
                             kFp16 = make_datatype_set(Datatype::xnn_datatype_fp16),
                             kBf16 = make_datatype_set(Datatype::xnn_datatype_bf16),
                             kPfp32 = make_datatype_set(Datatype::xnn_datatype_pfp32),
                             kInt32 = make_datatype_set(Datatype::xnn_datatype_int32),
                             kQint8 = make_datatype_set(Datatype::xnn_datatype_qint8),
                             kQuint8 = make_datatype_set(Datatype::xnn_datatype_quint8),
                             kQint32 = make_datatype_set(Datatype::xnn_datatype_qint32),
                             kQcint2 = make_datatype_set(Datatype::xnn_datatype_qcint2),
                             kQcint4 = make_datatype_set(Datatype::xnn_datatype_qcint4),
                             kQcint8 = make_datatype_set(Datatype::xnn_datatype_qcint8),
                             kQcint32 = make_datatype_set(Datatype::xnn_datatype_qcint32),
                             kQbint4 = make_datatype_set(Datatype::xnn_datatype_qbint4),
                             kQdint8 = make_datatype_set(Datatype::xnn_datatype_qdint8);

inline constexpr std::size_t kMaxRank = 6;
/// The ID of an absent operand, and the external ID of a value that is not an argument of the call.
inline constexpr std::uint32_t kInvalidId = 0xFFFFFFFF;
/// Flags of a node.
inline constexpr std::uint32_t kTransposeWeights = 0x1, kSamePadding = 0x4, kAlignCorners = 0x8,
                               kTransientIndirection = 0x20, kKeepDims = 0x40;

/// The kind of a violation, which determines its subject and its fix.
enum class Problem {
  Corrupt,
  Rank,
  Datatype,
  Quantization,
  ScaleRange,
  BiasScale,
  BiasShape,
  DynamicQuantization,
  Parameter,
  Dataflow,
  Shape,
  Channels,
  Argument,
  DimOrder,
};

/// Thrown by `fail`. Each stage catches it per value or per node.
struct Violation {
  Problem problem{};
  check::RuntimeEffect effect{};
  std::string predicate;  ///< What is wrong, without the subject of the sentence: "has an input of rank 0".
};

template <class... Args>
[[noreturn]] void fail(Problem problem, check::RuntimeEffect effect, fmt::format_string<Args...> predicate,
                       Args&&... args) {
  throw Violation{problem, effect, fmt::format(predicate, std::forward<Args>(args)...)};
}

/// A tensor of the payload.
struct SubgraphValue {
  std::uint32_t id = 0;  ///< The ID by which nodes reference it.
  Datatype datatype{};
  Dims dims = {};  ///< As declared. The runtime infers the dims of every value but a constant again.
  std::uint32_t external_id = kInvalidId;  ///< The index of its argument, if it is an input or an output.
  bool is_input = false;
  bool is_output = false;
  bool is_constant = false;
  Blob data = {};  ///< A constant's bytes, and possibly more. Empty if they are in a .ptd that was not supplied.

  float scale = 0;  ///< 0 unless it is quantized per tensor.
  std::int32_t zero_point = 0;
  Blob channel_scales = {};  ///< One float per channel. Empty if it has none, or if they were not supplied.
  int channel_dim = 0;
  std::int64_t group_size = 0;
  int nonbatch_dim_count = 0;  ///< For dynamic quantization: how many trailing dimensions share a scale.

  bool has_datatype(DatatypeSet datatypes) const { return (make_datatype_set(datatype) & datatypes) != 0; }
  /// Returns the scale of the output channel `channel`, or nullopt if it is not known.
  std::optional<float> get_scale(std::uint64_t channel) const;
};

struct SubgraphNode {
  int index = 0;
  const xnn::XNode* source = nullptr;
  std::vector<const SubgraphValue*> inputs = {};  ///< For a node with weights: input, filter and any bias.
  std::vector<const SubgraphValue*> outputs = {};
  std::uint32_t flags = 0;

  xnn::XNodeUnion get_type() const { return source->xnode_union_type(); }
  /// Returns the parameters. `Table` must be the table of the node's type.
  template <class Table>
  const Table& get_table() const {
    return *static_cast<const Table*>(source->xnode_union());
  }
};

struct Subgraph {
  Blob flatbuffer = {};
  const xnn::XNNGraph* source = nullptr;
  std::vector<SubgraphValue> values = {};
  std::vector<SubgraphNode> nodes = {};
  /// The nodes on which an output depends, in topological order. XNNPACK removes the others once it has defined them.
  std::vector<const SubgraphNode*> schedule = {};
  std::vector<check::PayloadViolation> violations = {};
  /// How many more scales may be read. Many nodes can share one constant, so this keeps the time linear in the payload.
  std::uint64_t remaining_scale_count = 0;

  std::size_t get_index(const SubgraphValue* value) const { return value - values.data(); }
  /// Returns how many of `count` scales may be read, and subtracts that from `remaining_scale_count`.
  std::uint64_t reserve_scale_reads(std::uint64_t count);
  /// Appends to `violations`. `sentence_subject` is what violates the condition, such as "value 3".
  void report(std::string_view sentence_subject, const Violation& violation);
};

/// "fp32", "qcint8".
std::string_view get_datatype_name(Datatype datatype);
/// "[1, 8]".
std::string format_dims(const Dims& dims);
/// "node 2 (fully_connected)".
std::string describe_node(const SubgraphNode& node);
/// Returns the product of `dims`, which does not overflow but is rounded above 2^53.
double count_elements(const Dims& dims);

/// Whether the node is an elementwise operator with two inputs.
bool is_binary_node(const SubgraphNode& node);
/// Whether the node is a fully connected node or a convolution of any kind.
bool has_filter(const SubgraphNode& node);
/// Whether XNNPACK replaces the node, a pointwise convolution, with a fully connected node.
bool is_lowered_to_fully_connected(const SubgraphNode& node);

// The stages, in order. Each requires that the previous ones reported no failure and no undefined behavior.

/// Verifies the container and defines the values. Returns nullopt if the payload is newer than ptescope.
std::optional<Subgraph> define_values(const Program& program, const Blob& payload);
/// Resolves the operands of each node, and checks their datatypes and the node's parameters.
void define_nodes(Subgraph& subgraph);
/// Sets `subgraph.schedule`. Reports a value that has no source or several, and a cycle.
void schedule_nodes(Subgraph& subgraph);
/// Checks the weights and the scales of each scheduled node.
void create_operators(Subgraph& subgraph);
/// Checks the arguments of `call`, and propagates their shapes through the scheduled nodes.
void check_call(Subgraph& subgraph, const Method& caller, const DelegateCall& call);

/// Sets the dims of the outputs of `node` from those of its inputs. `shapes` is indexed like `subgraph.values`. Throws
/// a Violation if XNNPACK rejects or misreads the inputs, and then leaves `shapes` unchanged unless the problem is
/// `Problem::BiasShape`.
void reshape_node(const Subgraph& subgraph, const SubgraphNode& node, std::vector<Dims>& shapes);

}  // namespace ptescope::backends::xnnpack::validation
