#include "core/backends/mlx/chain_importer.h"

#include "core/backends/flatbuffer_payload.h"
#include "core/backends/mlx/operators.h"
#include "core/backends/mlx/type_inference.h"
#include "core/program/constant_data.h"
#include "core/support/overloaded.h"

namespace ptescope::backends::mlx {
namespace {

std::vector<Slot> get_slots(const Node& node, std::string_view parameter) {
  std::vector<Slot> slots;
  for (const Operand& operand : node.get_operands(parameter)) {
    if (const auto* slot = std::get_if<Slot>(&operand)) slots.push_back(*slot);
  }
  return slots;
}

/// Whether the axes of a GatherNode or a ScatterNode are distinct, and each has an index tensor.
bool has_valid_indexed_axes(const Node& node) {
  constexpr std::int64_t kMaxRank = 16;
  const Shape axes = node.get_integers("axes");
  const std::set<std::int64_t> sorted_axes(axes.begin(), axes.end());
  return !axes.empty() && axes.size() == sorted_axes.size() && axes.size() == node.get_operands("indices").size() &&
         *sorted_axes.begin() >= 0 && *sorted_axes.rbegin() < kMaxRank;
}

/// Moves each index tensor to the position of its axis, as in the `indices` of ATen's operators.
void arrange_indices(TensorList& indices, const Shape& axes) {
  std::vector<ValueId> items(std::ranges::max(axes) + 1, kNoValue);
  for (const auto [index, axis] : std::views::zip(indices.items, axes)) items[axis] = index;
  indices = {std::move(items), /*has_optional_items=*/true};
}

}  // namespace

const std::vector<Node>& ChainImporter::get_chain(std::int64_t chain_index, int depth) const {
  constexpr int kMaxDepth = 64;
  if (chain_index < 0 || chain_index >= std::ssize(graph_.chains))
    throw_error("chain index {} is out of range (count: {})", chain_index, graph_.chains.size());
  if (depth > kMaxDepth) throw_error("the instruction chains are nested more than {} deep", kMaxDepth);
  // Several nodes may refer to one chain.
  read_limit_.consume_bytes(1 + graph_.chains[chain_index].size());
  return graph_.chains[chain_index];
}

/// Adds the value of a constant at the first use of its slot, so that the method has no unused weight.
SsaBuilder::Definition ChainImporter::get_or_add_definition(Slot slot) {
  const SsaBuilder::Definition definition = builder_.get_definition(slot);
  if (definition.is_defined() || !slot.is_tensor || slot.index >= graph_.constants.size()) return definition;
  builder_.define_slot(slot, {method_.values.add(graph_.constants[slot.index])});
  return builder_.get_definition(slot);
}

void ChainImporter::collect_overwritten_definitions(const Node& node, int depth, Definitions& definitions) {
  for (const std::string_view parameter : {"out", "sliced"}) {
    for (const Slot slot : get_slots(node, parameter)) {
      read_limit_.consume_bytes(1);
      if (!graph_.persistent_values.contains(slot)) definitions[slot] = get_or_add_definition(slot);
    }
  }
  for (const std::int64_t chain_index : node.get_integers("chains")) {
    for (const Node& nested_node : get_chain(chain_index, depth + 1))
      collect_overwritten_definitions(nested_node, depth + 1, definitions);
  }
}

ValueId ChainImporter::read_slot(Slot slot) {
  if (get_or_add_definition(slot).is_defined()) return builder_.read_slot(slot);
  if (unknown_node_results_ == kNoValue)
    throw_error("{} slot {} is read before it is written", slot.is_tensor ? "tensor" : "scalar", slot.index);
  const ValueId value = builder_.add_value(slot);
  std::get<TensorList>(method_.values[unknown_node_results_]).items.push_back(value);
  builder_.define_slot(slot, {value});
  return value;
}

void ChainImporter::write_slot(Slot slot, ValueId value) {
  const auto persistent = graph_.persistent_values.find(slot);
  if (persistent == graph_.persistent_values.end()) return builder_.define_slot(slot, {value});
  if (persistent->second != value) add_call("mlx::id_copy.inplace", {{"self", persistent->second}, {"src", value}});
}

ValueId ChainImporter::read_operand(const Operand& operand) {
  const auto* text = std::get_if<std::string>(&operand);
  read_limit_.consume_bytes(text ? text->size() : sizeof(ValueId));
  return std::visit(Overloaded{[&](Slot slot) { return read_slot(slot); },
                               [&](const auto& literal) { return method_.values.add(literal); }},
                    operand);
}

ValueId ChainImporter::read_argument(const Argument& argument) {
  // An empty list of axes selects all axes, as None does in ATen.
  if (argument.items.empty() && (!argument.is_list || argument.parameter == "dim")) return method_.values.add(Null());
  if (!argument.is_list) return read_operand(argument.items.front());
  std::vector<ValueId> items;
  for (const Operand& operand : argument.items) items.push_back(read_operand(operand));
  return argument.type == FieldType::TidList ? method_.values.add(TensorList{std::move(items)})
                                             : method_.values.add(IntList{std::move(items)});
}

bool ChainImporter::accesses_persistent_value(const Node& node) const {
  return std::ranges::any_of(node.arguments, [&](const Argument& argument) {
    return std::ranges::any_of(get_slots(node, argument.parameter),
                               [&](Slot slot) { return graph_.persistent_values.contains(slot); });
  });
}

OperatorId ChainImporter::get_or_add_operator(std::string_view name) {
  const auto [entry, is_new] = operator_ids_.try_emplace(name);
  if (is_new) entry->second = method_.operators.add(make_mlx_operator(name));
  return entry->second;
}

void ChainImporter::add_call(std::string_view operator_name, const NamedValues& arguments) {
  KernelCall call{get_or_add_operator(operator_name)};
  const auto find_argument = [&](std::string_view parameter) {
    const auto argument = std::ranges::find(arguments, parameter, &NamedValues::value_type::first);
    return argument == arguments.end() ? method_.values.add(Null()) : argument->second;
  };
  const OperatorSpec& spec = *method_.operators[call.op].spec;
  for (const Parameter& parameter : spec.parameters) call.args.push_back(find_argument(parameter.name));
  if (spec.kind == OperatorKind::Scalar) call.result = find_argument("out");
  builder_.add_instruction({std::move(call)});
}

ValueId ChainImporter::add_scalar_call(std::string_view operator_name, std::vector<ValueId> arguments, ValueId result) {
  if (result == kNoValue) result = builder_.add_value({.is_tensor = false});
  builder_.add_instruction({KernelCall{get_or_add_operator(operator_name), std::move(arguments), result}});
  return result;
}

void ChainImporter::import_if(const Node& node, int depth) {
  if (node.get_operands("condition").empty()) throw_error("an IfNode has no condition");
  const ValueId condition = read_operand(node.get_operands("condition").front());
  Definitions initial_definitions, phis;
  collect_overwritten_definitions(node, depth, initial_definitions);
  for (const auto& [slot, definition] : initial_definitions) phis[slot] = builder_.add_phi(slot);
  const auto import_branch = [&](std::int64_t chain_index) {
    import_chain(chain_index, depth + 1);
    for (const auto& [slot, definition] : initial_definitions) {
      builder_.add_phi_source(phis[slot], builder_.get_block_index(), get_or_add_definition(slot));
      builder_.define_slot(slot, definition);
    }
  };
  const Shape chain_indices = node.get_integers("chains");
  const int else_jump_block_index = builder_.add_jump(condition);
  import_branch(chain_indices[0]);
  const int end_jump_block_index = builder_.add_jump(method_.values.add(false));
  builder_.set_jump_target(else_jump_block_index, builder_.get_block_index());
  import_branch(chain_indices[1]);
  builder_.set_jump_target(end_jump_block_index, builder_.start_block());
  for (const auto& [slot, phi] : phis) builder_.define_slot(slot, phi);
}

void ChainImporter::import_scan(const Node& node, int depth) {
  const auto add_literal = [&](std::int64_t literal) { return method_.values.add(literal); };
  const std::vector<Slot> slice_slots = get_slots(node, "sliced"), output_slots = get_slots(node, "out");
  std::vector<ValueId> sequences, stacked_outputs;
  for (const Operand& operand : node.get_operands("originals")) sequences.push_back(read_operand(operand));
  if (sequences.empty() || sequences.size() != slice_slots.size())
    throw_error("a ScanNode has {} sequences and {} slices", sequences.size(), slice_slots.size());
  const ValueId axis = add_literal(node.get_integers("dim").front());
  const ValueId length = add_scalar_call("mlx::sym_size", {sequences.front(), axis});
  const ValueId step_index = add_scalar_call("mlx::add_int", {add_literal(0), add_literal(0)});

  // Every slot that the body writes keeps its value for the next step, whether or not `carry` lists it.
  Definitions phis;
  collect_overwritten_definitions(node, depth, phis);
  for (auto& [slot, definition] : phis) {
    const SsaBuilder::Definition phi = builder_.add_phi(slot);
    builder_.add_phi_source(phi, builder_.get_block_index(), std::exchange(definition, phi));
    builder_.define_slot(slot, phi);
  }
  const int header_block_index = builder_.start_block();
  const int exit_jump_block_index = builder_.add_jump(add_scalar_call("mlx::subtract_int", {length, step_index}));
  for (const auto [sequence, slot] : std::views::zip(sequences, slice_slots)) {
    const ValueId slice = builder_.add_value(slot);
    std::get<Tensor>(method_.values[slice]).dtype = method_.get_tensor(sequence)->dtype;
    add_call("mlx::take.scalar", {{"self", sequence}, {"dim", axis}, {"index", step_index}, {"out", slice}});
    write_slot(slot, slice);
  }
  import_chain(node.get_integers("chains").front(), depth + 1);
  for (const Slot slot : output_slots) {
    const ValueId step_output = read_slot(slot), stacked = stacked_outputs.emplace_back(builder_.add_value(slot));
    std::get<Tensor>(method_.values[stacked]).dtype = method_.get_tensor(step_output)->dtype;
    add_call("mlx::scan_output",
             {{"self", stacked}, {"src", step_output}, {"dim", axis}, {"index", step_index}, {"length", length}});
  }
  add_scalar_call("mlx::add_int", {step_index, add_literal(1)}, step_index);
  for (const auto& [slot, phi] : phis) {
    builder_.add_phi_source(phi, builder_.get_block_index(), get_or_add_definition(slot));
    builder_.define_slot(slot, phi);
  }
  builder_.set_jump_target(builder_.add_jump(method_.values.add(false)), header_block_index);
  builder_.set_jump_target(exit_jump_block_index, builder_.get_block_index());
  for (const auto [slot, stacked] : std::views::zip(output_slots, stacked_outputs)) write_slot(slot, stacked);
}

/// Imports a node of an unknown type as an opaque call. Each of its fields whose value is a valid tensor slot index is
/// assumed to refer to that slot. The node is assumed to read the slot if the slot is defined, and to write it if it is
/// an output or a temporary. The slots of constants are excluded, since their indices are small, and a small number is
/// more often an attribute. `read_slot` adds any slot that is later read without a definition to the node's results.
void ChainImporter::import_unknown_node(const Node& node) {
  std::set<Slot> slots{std::from_range, get_slots(node, "out")};
  std::erase_if(slots,
                [&](Slot slot) { return slot.index < graph_.constants.size() || slot.index >= graph_.tensor_count; });
  std::vector<ValueId> arguments, results;
  for (const Slot slot : slots) {
    if (get_or_add_definition(slot).is_defined()) arguments.push_back(read_operand(slot));
    if (slot.index >= graph_.first_output_index && !graph_.persistent_values.contains(slot))
      builder_.define_slot(slot, {results.emplace_back(builder_.add_value(slot))});
  }
  unknown_node_results_ = method_.values.add(TensorList{std::move(results)});
  builder_.add_instruction({KernelCall{get_or_add_opaque_operator(method_, fmt::format("mlx::node_{}", node.type_code)),
                                       std::move(arguments), unknown_node_results_}});
}

/// In MLX, a transposed constant is a view. If `node` transposes a constant, defines its result as a constant with
/// another dim order, which shares the data, and returns true.
bool ChainImporter::try_fold_transpose(const Node& node) {
  if (!node.is_operator("mlx::transpose") || node.has_unknown_fields) return false;
  const std::vector<Slot> sources = get_slots(node, "self"), results = get_slots(node, "out");
  if (sources.empty() || results.empty()) return false;
  const SsaBuilder::Definition definition = builder_.get_definition(sources.front());
  const bool is_unread_constant = !definition.is_defined() && sources.front().index < graph_.constants.size();
  const Tensor* source =
      is_unread_constant ? &graph_.constants[sources.front().index] : method_.get_tensor(definition.value);
  const Shape dims = node.get_integers("dims");
  if (!source || !source->is_constant() ||
      !std::ranges::is_permutation(dims, std::views::iota(std::int64_t{0}, std::ssize(source->sizes))))
    return false;
  read_limit_.consume_bytes(source->name.size());
  write_slot(results.front(), method_.values.add(permute_tensor(*source, dims)));
  return true;
}

std::string_view ChainImporter::select_operator(const Node& node) const {
  if (node.has_unknown_fields || (is_init_chain_ && accesses_persistent_value(node))) return {};
  const std::vector<Slot> results = get_slots(node, "out");
  if (graph_.persistent_values.contains(results.front()) && get_slots(node, "self") == results) {
    if (node.is_operator("mlx::slice_update")) return "mlx::slice_update.inplace";
    if (node.is_operator("mlx::index_copy")) return "mlx::index_copy.inplace";
  }
  if (node.is_operator("mlx::take") && std::ranges::none_of(get_slots(node, "index"), &Slot::is_tensor))
    return "mlx::take.scalar";
  if ((node.is_operator("mlx::gather") || node.is_operator("mlx::scatter")) && !has_valid_indexed_axes(node)) return {};
  // `width` is the element size in bytes, and the operator is defined only for uint32.
  if (node.is_operator("mlx::random_bits") && node.get_integers("width").front() != 4) return {};
  return node.type->operator_name;
}

void ChainImporter::import_operator(const Node& node) {
  const std::vector<Slot> result_slots = get_slots(node, "out");
  if (result_slots.empty()) throw_error("a {} has no result", node.type->table_name);
  const std::string_view operator_name = select_operator(node);
  NamedValues arguments;
  for (const Argument& argument : node.arguments) {
    if (argument.parameter == "out") continue;
    const ValueId value = arguments.emplace_back(argument.parameter, read_argument(argument)).second;
    if (argument.parameter == "indices" && !operator_name.empty())
      arrange_indices(std::get<TensorList>(method_.values[value]), node.get_integers("axes"));
  }
  if (operator_name.ends_with(".inplace")) return add_call(operator_name, arguments);
  const bool is_write_back = operator_name == "mlx::id_copy" && graph_.persistent_values.contains(result_slots.front());
  if (is_write_back) return write_slot(result_slots.front(), arguments.front().second);

  read_limit_.consume_bytes(result_slots.size() * sizeof(ValueId));
  std::vector<ValueId> results;
  for (const Slot slot : result_slots) results.push_back(builder_.add_value(slot));
  const bool has_result_list = std::ranges::find(node.arguments, "out", &Argument::parameter)->is_list;
  const ValueId result = has_result_list ? method_.values.add(TensorList{results}) : results.front();
  if (operator_name.empty()) {
    builder_.add_instruction({KernelCall{get_or_add_opaque_operator(method_, node.type->operator_name),
                                         {std::from_range, arguments | std::views::values},
                                         result}});
  } else {
    arguments.emplace_back("out", result);
    add_call(operator_name, arguments);
    infer_result_dtypes(method_, *builder_.blocks.back().back().get_kernel_call(), node.type->dtype_rule);
  }
  for (const auto [slot, value] : std::views::zip(result_slots, results)) write_slot(slot, value);
}

void ChainImporter::import_chain(std::int64_t chain_index, int depth) {
  for (const Node& node : get_chain(chain_index, depth)) {
    const bool is_control_flow = node.is_operator("mlx::if") || node.is_operator("mlx::scan");
    if (is_control_flow && node.has_unknown_fields)
      throw_error("a {} has a field from a newer schema", node.type->table_name);
    if (!node.type) {
      import_unknown_node(node);
    } else if (is_control_flow) {
      node.is_operator("mlx::if") ? import_if(node, depth) : import_scan(node, depth);
    } else if (!node.is_operator("mlx::noop") && !try_fold_transpose(node)) {
      import_operator(node);
    }
  }
}

void ChainImporter::import_init_chain(std::int64_t chain_index) {
  is_init_chain_ = true;
  import_chain(chain_index);
  is_init_chain_ = false;
}

}  // namespace ptescope::backends::mlx
