#include "core/format/etrecord.h"

#include <algorithm>
#include <charconv>
#include <map>

#include <nlohmann/json.hpp>

#include "core/format/zip_archive.h"
#include "core/support/error.h"

namespace ptescope::format {
namespace {

using nlohmann::json;

/// Parses the entry `name`. Returns JSON null if there is no such entry.
json read_json_entry(ZipArchive& archive, const std::string& name) {
  const std::optional<std::string> text = archive.read_entry(name);
  return text ? json::parse(*text) : json();
}

/// Returns `object[key]`, or JSON null if it is absent.
const json& get_member(const json& object, std::string_view key) {
  static const json kNull;
  return object.is_object() && object.contains(key) ? object[key] : kNull;
}

std::string get_string(const json& value) { return value.is_string() ? value.get<std::string>() : std::string(); }

/// Returns the prefix of `text` before `separator`, and removes both from `text`. If `separator` does not occur, the
/// prefix is all of `text`.
std::string_view consume_until(std::string_view& text, std::string_view separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + separator.size()));
  return head;
}

/// Returns -1 if `text` does not start with an integer.
int parse_leading_int(std::string_view text) {
  int result = -1;
  std::from_chars(text.data(), text.data() + text.size(), result);
  return result;
}

/// Parses a Python traceback: lines of the form `File "x.py", line 3, in f`, each followed by a source line.
std::vector<SourceFrame> parse_traceback(std::string_view text) {
  std::vector<SourceFrame> frames;
  while (!text.empty()) {
    std::string_view line = consume_until(text, "\n");
    line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
    if (line.starts_with("File \"")) {
      line.remove_prefix(6);  // The length of `File "`.
      const std::string file(consume_until(line, "\", line "));
      const int line_number = parse_leading_int(consume_until(line, ", in "));
      frames.push_back({file, line_number, std::string(line)});
    } else if (!frames.empty() && frames.back().code.empty()) {
      frames.back().code = line;
    }
  }
  return frames;
}

/// One method's Edge dialect graph, as exported before delegation and before conversion to a .pte.
class EdgeDialectGraph {
 public:
  explicit EdgeDialectGraph(json program) : program_(std::move(program)) {
    const json& module = get_member(program_, "graph_module");
    for (const json& node : get_member(get_member(module, "graph"), "nodes")) {
      const json& metadata = get_member(node, "metadata");
      // The format is "key,path,class;key,path,class", from the outermost module to the innermost.
      std::string module_stack = get_string(get_member(metadata, "nn_module_stack"));
      std::string_view innermost_module = std::string_view(module_stack).substr(module_stack.rfind(';') + 1);
      consume_until(innermost_module, ",");
      DebugOrigin origin{get_string(get_member(node, "name")), std::string(consume_until(innermost_module, ",")),
                         parse_traceback(get_string(get_member(metadata, "stack_trace")))};
      nodes_.try_emplace(parse_leading_int(get_string(get_member(metadata, "debug_handle"))), &node,
                         std::make_shared<const DebugOrigin>(std::move(origin)));
    }
    for (const json& spec : get_member(get_member(module, "signature"), "input_specs")) {
      for (const char* kind : {"parameter", "buffer", "tensor_constant"}) {
        const json& entry = get_member(spec, kind);
        if (!entry.is_null())
          qualified_names_[get_string(get_member(get_member(entry, "arg"), "name"))] =
              get_string(get_member(entry, kind + std::string("_name")));
      }
    }
  }

  /// Sets the origin of `instruction` from the node with debug `handle`, and names its constant and buffer arguments.
  /// Returns true if that node calls the same operator; a later export pass may have replaced the operator.
  bool annotate_kernel(Method& method, Instruction& instruction, int handle) const {
    const auto it = nodes_.find(handle);
    if (it == nodes_.end()) return false;
    const auto& [node, origin] = it->second;
    instruction.origin = origin;
    const KernelCall& call = *instruction.get_kernel_call();
    const std::string target = get_string(get_member(*node, "target"));
    // `target` is the Python path of a functional overload: "executorch.exir.dialects.edge.ops.aten.addmm.default".
    std::string python_name = method.operators[call.op].name;
    if (const std::size_t separator = python_name.find("::"); separator != std::string::npos)
      python_name.replace(separator, 2, ".");
    if (!target.contains(fmt::format(".{}.", python_name))) return false;
    for (const json& input : get_member(*node, "inputs")) {
      const auto name_entry =
          qualified_names_.find(get_string(get_member(get_member(get_member(input, "arg"), "as_tensor"), "name")));
      const ValueId value = method.find_argument(call, get_string(get_member(input, "name")));
      if (name_entry == qualified_names_.end() || !method.get_tensor(value) || !method.get_tensor(value)->name.empty())
        continue;
      std::get<Tensor>(method.values[value]).name = name_entry->second;
    }
    return true;
  }

  /// Names a delegate call after its first node, and assigns it the innermost module that contains all of its nodes.
  void annotate_delegate(Instruction& instruction, const json& handles) const {
    std::optional<DebugOrigin> origin;
    for (const json& handle : handles) {
      const auto it = handle.is_number_integer() ? nodes_.find(handle.get<int>()) : nodes_.end();
      if (it == nodes_.end()) continue;
      if (!origin) origin = *it->second.second;
      std::string& module = origin->module;
      while (!module.empty() && !(it->second.second->module + '.').starts_with(module + '.')) {
        module.erase(module.rfind('.') == std::string::npos ? 0 : module.rfind('.'));
      }
    }
    if (!origin) return;
    if (handles.size() > 1) origin->node += fmt::format(" and {} more", handles.size() - 1);
    instruction.origin = std::make_shared<const DebugOrigin>(std::move(*origin));
  }

 private:
  json program_;  ///< The serialized `ExportedProgram`, which `nodes_` points into.
  /// Each node's JSON and origin, by debug handle.
  std::map<int, std::pair<const json*, std::shared_ptr<const DebugOrigin>>> nodes_;
  std::map<std::string, std::string> qualified_names_;  ///< Fully qualified names, by graph input name.
};

/// Annotates the instructions of `method`. `debug_handle_map` and `delegate_map` are the method's entries in the
/// ETRecord's maps of those names, and their keys are instruction indices. Throws if they do not match `method`.
void annotate_method(Method& method, const json& debug_handle_map, const json& delegate_map,
                     const EdgeDialectGraph& graph) {
  const auto delegate_call_count = std::ranges::count_if(
      method.instructions, [](const Instruction& candidate) { return candidate.get_delegate_call(); });
  if (std::ssize(delegate_map) > delegate_call_count) {
    throw_error("the ETRecord is from another export: its method '{}' has {} delegate calls, but the program has {}",
                method.name, delegate_map.size(), delegate_call_count);
  }
  int kernel_call_count = 0;
  int match_count = 0;
  for (const auto& [key, handle] : debug_handle_map.items()) {
    const int instruction_index = parse_leading_int(key);
    if (instruction_index < 0 || instruction_index >= std::ssize(method.instructions)) {
      throw_error(
          "the ETRecord is from another export: it describes instruction {} of method '{}', which has {} instructions",
          key, method.name, method.instructions.size());
    }
    Instruction& instruction = method.instructions[instruction_index];
    const DelegateCall* call = instruction.get_delegate_call();
    const std::string backend = get_string(get_member(get_member(delegate_map, key), "name"));
    if (backend != (call ? method.delegates[call->delegate].backend : "")) {
      throw_error(
          "the ETRecord is from another export: it has {} as instruction {} of method '{}', but the program has {}",
          backend.empty() ? "a kernel" : backend, instruction_index, method.name,
          get_instruction_name(method, instruction));
    }
    if (call) graph.annotate_delegate(instruction, handle);
    if (!instruction.get_kernel_call() || !handle.is_number_integer()) continue;
    const bool matches = graph.annotate_kernel(method, instruction, handle.get<int>());
    const OperatorKind kind = method.operators[instruction.get_kernel_call()->op].get_kind();
    if (is_primitive(kind) || kind == OperatorKind::Layout) continue;
    ++kernel_call_count;
    match_count += matches ? 1 : 0;
  }
  // Export passes replace some operators, so the ETRecord is accepted if at least half of the kernel calls match.
  if (2 * match_count < kernel_call_count) {
    throw_error("the ETRecord is from another export: only {} of its {} operators in method '{}' match the program",
                match_count, kernel_call_count, method.name);
  }
}

}  // namespace

void apply_etrecord(const Blob& file, Program& program) {
  std::optional<ZipArchive> archive = ZipArchive::open(file);
  if (!archive || !archive->has_entry("ETRECORD_V0")) throw_error("the file is not an ETRecord");
  try {
    const json handles = read_json_entry(*archive, "debug_handle_map");
    const json delegates = read_json_entry(*archive, "delegate_map");
    if (!handles.is_object() || handles.empty()) throw_error("the ETRecord has no debug_handle_map");
    for (const auto& [name, method_handles] : handles.items()) {
      const auto method = std::ranges::find(program.methods, name, &Method::name);
      if (method == program.methods.end())
        throw_error("the ETRecord is from another export: the program has no method '{}'", name);
      json graph = read_json_entry(*archive, "edge_dialect_exported_program/" + name);
      if (graph.is_null() && (name == "forward" || handles.size() == 1))
        graph = read_json_entry(*archive, "edge_dialect_exported_program");
      if (!graph.is_null())
        annotate_method(*method, method_handles, get_member(delegates, name), EdgeDialectGraph(std::move(graph)));
    }
  } catch (const json::exception&) {
    throw_error("the ETRecord contains malformed JSON");
  }
}

}  // namespace ptescope::format
