// Compares schema/*.fbs with the schemas in the installed ExecuTorch wheel. Fields are matched by id.

#include <map>
#include <set>

#include <flatbuffers/reflection_generated.h>
#include <fmt/format.h>

#include "core/backends/mlx/node_types.h"
#include "core/support/files.h"
#include "tests/support/stock_runtime.h"

namespace ptescope::interop {
namespace {

/// Returns the name of a schema's table, field, enum or enumerator, without its namespace.
template <class Definition>
std::string get_name(const Definition* definition) {
  const std::string name = definition->name()->str();
  return name.substr(name.rfind('.') + 1);
}

/// Walks two binary schemas from their root tables, and lists each difference under upstream's names. The local schema
/// is this project's; the upstream schema is the wheel's.
class SchemaComparison {
 public:
  SchemaComparison(const Blob& local, const Blob& upstream)
      : local_(*reflection::GetSchema(local.data())), upstream_(*reflection::GetSchema(upstream.data())) {}

  std::set<std::string> find_differences(std::string_view local_root_name) {
    const auto root = std::ranges::find(*local_.objects(), local_root_name, get_name<reflection::Object>);
    const std::string identifier = local_.file_ident()->str();
    if (!identifier.empty() && identifier != upstream_.file_ident()->str())
      differences_.insert("the file identifier is " + upstream_.file_ident()->str());
    compare_tables(**root, *upstream_.root_table());
    return differences_;
  }

 private:
  /// Returns the values that ptescope's readers handle for the upstream enum `enum_name`, which schema/ stores as a
  /// plain integer. The set is empty for any other enum.
  static std::set<std::int64_t> get_handled_values(const std::string& enum_name) {
    static const std::map<std::string, std::set<std::int64_t>> values{
        {"DataLocation", {0, 1}},
        {"DeviceType", {0, 1}},
        {"ScalarType", {std::from_range, std::views::iota(0, static_cast<int>(DType::UInt64) + 1)}},
        {"TensorDataLocation", {0, 1}},
        {"TensorShapeDynamism", {0, 1, 2}},
        {"ValueType", {0, 1, 2, 3, 4, 5, 6, 7}},
        {"VkDataType", {0, 1, 2, 3, 4, 5, 6, 7, 127}},
        {"VkMemoryLayout", {0, 1, 2, 3, 4, 5, 6, 8, 9, 255}},
        {"VkStorageType", {0, 1, 2, 255}},
    };
    return values.contains(enum_name) ? values.at(enum_name) : std::set<std::int64_t>{};
  }

  void compare_tables(const reflection::Object& local, const reflection::Object& upstream) {
    if (!visited_.emplace(&local, &upstream).second) return;
    std::map<int, const reflection::Field*> local_fields;
    for (const reflection::Field* field : *local.fields()) local_fields[field->id()] = field;
    for (const reflection::Field* field : *upstream.fields()) {
      const std::string path = fmt::format("{}.{}", get_name(&upstream), get_name(field));
      if (const auto entry = local_fields.extract(field->id())) {
        compare_fields(*entry.mapped(), *field, path);
      } else {
        differences_.insert(fmt::format("{} (id {}) is missing", path, field->id()));
      }
    }
    for (const auto& [id, field] : local_fields)
      differences_.insert(fmt::format("{}.{} (id {}) is not in the wheel", get_name(&upstream), get_name(field), id));
  }

  void compare_fields(const reflection::Field& local, const reflection::Field& upstream, const std::string& path) {
    const auto describe_field = [](const reflection::Field& field) {
      const reflection::Type& type = *field.type();
      const bool is_vector = type.base_type() == reflection::Vector;
      return fmt::format("{}{} = {}", reflection::EnumNameBaseType(is_vector ? type.element() : type.base_type()),
                         is_vector ? "[]" : "", static_cast<double>(field.default_integer()) + field.default_real());
    };
    if (describe_field(local) != describe_field(upstream)) {
      differences_.insert(fmt::format("{} is {}, not {}", path, describe_field(upstream), describe_field(local)));
    } else if (upstream.type()->base_type() == reflection::Obj || upstream.type()->element() == reflection::Obj) {
      compare_referenced_tables(*local.type(), *upstream.type());
      // An index of -1 means that the type does not refer to an enum.
    } else if (upstream.type()->index() >= 0) {
      const int local_index = local.type()->index();
      compare_enums(local_index < 0 ? nullptr : local_.enums()->Get(local_index),
                    *upstream_.enums()->Get(upstream.type()->index()));
    }
  }

  void compare_referenced_tables(const reflection::Type& local, const reflection::Type& upstream) {
    compare_tables(*local_.objects()->Get(local.index()), *upstream_.objects()->Get(upstream.index()));
  }

  /// Compares two enums or unions. `local` is null if the local field is a plain integer. Member 0 of a union is NONE,
  /// which has no table to compare.
  void compare_enums(const reflection::Enum* local, const reflection::Enum& upstream) {
    const std::string name = get_name(&upstream);
    for (const reflection::EnumVal* member : *upstream.values()) {
      const reflection::EnumVal* match = local ? local->values()->LookupByKey(member->value()) : nullptr;
      if (local ? !match : !get_handled_values(name).contains(member->value())) {
        differences_.insert(fmt::format("{}.{} ({}) is missing", name, get_name(member), member->value()));
      } else if (match && upstream.is_union() && member->value() != 0) {
        compare_referenced_tables(*match->union_type(), *member->union_type());
      }
    }
    if (!local) return;
    for (const reflection::EnumVal* member : *local->values()) {
      if (!upstream.values()->LookupByKey(member->value()))
        differences_.insert(fmt::format("{}.{} ({}) is not in the wheel", name, get_name(member), member->value()));
    }
  }

  const reflection::Schema& local_;
  const reflection::Schema& upstream_;
  std::set<std::pair<const reflection::Object*, const reflection::Object*>> visited_;
  std::set<std::string> differences_;
};

/// Compiles the .fbs file at `path` with flatc, and returns the binary schema (.bfbs).
Blob compile_schema(const std::filesystem::path& path) {
  const TemporaryDirectory output_directory;
  const ProcessResult result = run_shell("flatc --binary --schema --no-warnings -o" +
                                         format_shell_argument(output_directory.path()) + format_shell_argument(path));
  EXPECT_EQ(result.exit_status, 0) << result.stdout_text << result.stderr_text;
  return Blob::from_string(map_file(output_directory / path.filename().replace_extension(".bfbs")).as_string_view());
}

/// Maps each MLX node type, as "NAME (TYPE_CODE)", to the declarations of its fields by field id.
using MlxDeclarations = std::map<std::string, std::map<int, std::string>>;

std::string format_declaration(std::string_view name, std::string_view type_name, std::optional<double> default_value) {
  return fmt::format("{}: {} = {}", name, type_name, default_value ? fmt::to_string(*default_value) : "null");
}

MlxDeclarations list_local_mlx_declarations() {
  // Indexed by FieldType.
  constexpr auto kTypeNames = std::to_array<std::string_view>(
      {"Bool", "Byte", "Int", "UInt", "ULong", "Float", "String", "Tid", "Vid", "IntOrVid", "FloatOrVid", "VidOrTid",
       "IntOrVidOrTid", "[Byte]", "[Int]", "[String]", "[Tid]", "[IntOrVid]"});
  MlxDeclarations declarations;
  // Type code 0 is the union's NONE member, so the code of a node type is its index plus 1.
  for (int type_code = 1; const auto& type : backends::mlx::get_node_types()) {
    auto& fields = declarations[fmt::format("{} ({})", type.table_name, type_code++)];
    for (int id = 0; const auto& field : type.fields)
      fields[id++] = format_declaration(field.name, kTypeNames.at(std::to_underlying(field.type)), field.default_value);
  }
  return declarations;
}

MlxDeclarations list_upstream_mlx_declarations(const reflection::Schema& schema) {
  MlxDeclarations declarations;
  const auto node_union = std::ranges::find(*schema.enums(), "OpNode", get_name<reflection::Enum>);
  for (const reflection::EnumVal* member : *node_union->values()) {
    if (member->value() == 0) continue;
    auto& fields = declarations[fmt::format("{} ({})", get_name(member), member->value())];
    for (const reflection::Field* field : *schema.objects()->Get(member->union_type()->index())->fields()) {
      const reflection::Type& type = *field->type();
      const bool is_vector = type.base_type() == reflection::Vector;
      const reflection::BaseType element = is_vector ? type.element() : type.base_type();
      const std::string type_name = element == reflection::Obj ? get_name(schema.objects()->Get(type.index()))
                                                               : reflection::EnumNameBaseType(element);
      std::optional<double> default_value = static_cast<double>(field->default_integer()) + field->default_real();
      // The base types that precede String are the scalars.
      if (type.base_type() < reflection::String && field->optional()) default_value.reset();
      fields[field->id()] =
          format_declaration(get_name(field), is_vector ? "[" + type_name + "]" : type_name, default_value);
    }
  }
  return declarations;
}

std::set<std::string> find_mlx_differences(const MlxDeclarations& local, const MlxDeclarations& upstream) {
  std::set<std::string> differences;
  const auto add_unmatched = [&](const MlxDeclarations& source, const MlxDeclarations& other,
                                 std::string_view message_suffix) {
    for (const auto& [node_name, fields] : source) {
      const auto match = other.find(node_name);
      if (match == other.end()) {
        differences.insert(fmt::format("{} {}", node_name, message_suffix));
        continue;
      }
      for (const auto& field : fields) {
        if (!std::ranges::contains(match->second, field))
          differences.insert(fmt::format("{}: {} (id {}) {}", node_name, field.second, field.first, message_suffix));
      }
    }
  };
  add_unmatched(upstream, local, "is missing");
  add_unmatched(local, upstream, "is not in the wheel");
  return differences;
}

class Schemas : public StockRuntime {
 protected:
  static std::set<std::string> compare_schemas(const std::filesystem::path& local_path, std::string_view root_name,
                                               const std::string& upstream_path) {
    const Blob local = compile_schema(local_path);
    const Blob upstream = compile_schema(get_wheel_directory() / "executorch" / upstream_path);
    return SchemaComparison(local, upstream).find_differences(root_name);
  }
};

using testing::IsEmpty;
using testing::UnorderedElementsAre;

TEST_F(Schemas, ProgramMatches) {
  EXPECT_THAT(compare_schemas("schema/pte.fbs", "Program", "schema/program.fbs"), IsEmpty());
}

TEST_F(Schemas, ExternalDataMatches) {
  EXPECT_THAT(compare_schemas("schema/ptd.fbs", "FlatTensor", "extension/flat_tensor/serialize/flat_tensor.fbs"),
              IsEmpty());
}

TEST_F(Schemas, BundledProgramMatches) {
  EXPECT_THAT(compare_schemas("schema/bpte.fbs", "BundledProgram",
                              "devtools/bundled_program/schema/bundled_program_schema.fbs"),
              IsEmpty());
}

TEST_F(Schemas, EtdumpMatches) {
  EXPECT_THAT(compare_schemas("schema/etdump.fbs", "ETDump", "devtools/etdump/etdump_schema_flatcc.fbs"), IsEmpty());
}

// The expected differences in the next two tests are upstream additions made after the wheel was released.

TEST_F(Schemas, XnnpackMatches) {
  EXPECT_THAT(compare_schemas("schema/xnnpack.fbs", "XNNGraph", "backends/xnnpack/serialization/schema.fbs"),
              UnorderedElementsAre("XNNDatatype.xnn_datatype_qcint2 (15) is not in the wheel",
                                   "XNodeUnion.XNNStaticMax (51) is not in the wheel"));
}

TEST_F(Schemas, VulkanMatches) {
  EXPECT_THAT(compare_schemas("schema/vulkan.fbs", "VkGraph", "backends/vulkan/serialization/schema.fbs"),
              UnorderedElementsAre("VkTensor.persistent (id 7) is not in the wheel"));
}

TEST_F(Schemas, NativeMatchesExceptForUnreadFields) {
  EXPECT_THAT(compare_schemas("schema/native.fbs", "Program", "backends/native/serialization/native_graph.fbs"),
              UnorderedElementsAre("GraphArg.graph (id 1) is missing", "Node.metadata (id 5) is missing"));
}

TEST_F(Schemas, MlxMatches) {
  const std::string upstream_path = "backends/mlx/serialization/schema.fbs";
  // The local schema declares the union `Instruction.op` as its two underlying fields, which gives these differences.
  // The union's members are compared with `get_node_types()` below.
  EXPECT_THAT(compare_schemas("schema/mlx.fbs", "MLXGraph", upstream_path),
              UnorderedElementsAre("Instruction.op_type is UType = 0, not UByte = 0",
                                   "Instruction.op is Union = 0, not Obj = 0"));
  const Blob schema = compile_schema(get_wheel_directory() / "executorch" / upstream_path);
  const MlxDeclarations upstream = list_upstream_mlx_declarations(*reflection::GetSchema(schema.data()));
  // Upstream added this node type after the wheel was released.
  EXPECT_THAT(find_mlx_differences(list_local_mlx_declarations(), upstream),
              UnorderedElementsAre("HelionLinearKernelsEnabledNode (140) is not in the wheel"));

  MlxDeclarations edited = upstream;
  edited.erase("NoopNode (1)");
  edited.at("IdCopyNode (2)").at(1) = "out: Vid = 0";
  EXPECT_THAT(find_mlx_differences(edited, upstream),
              UnorderedElementsAre("NoopNode (1) is missing", "IdCopyNode (2): out: Tid = 0 (id 1) is missing",
                                   "IdCopyNode (2): out: Vid = 0 (id 1) is not in the wheel"));
}

TEST_F(Schemas, ComparisonNamesEachKindOfDifference) {
  std::string text(map_file("schema/pte.fbs").as_string_view());
  for (const auto& [original, replacement] :
       std::map<std::string, std::string>{{" context: string;", ""},
                                          {"offset_high: uint", "offset_high: ulong"},
                                          {", JumpFalseCall, FreeCall }", ", JumpFalseCall }"}}) {
    text.replace(text.find(original), original.size(), replacement);
  }
  const TemporaryDirectory directory;
  write_file(directory / "edited.fbs", text);
  EXPECT_THAT(compare_schemas(directory / "edited.fbs", "Program", "schema/program.fbs"),
              UnorderedElementsAre("Frame.context (id 3) is missing",
                                   "AllocationDetails.memory_offset_high is UInt = 0, not ULong = 0",
                                   "InstructionArguments.FreeCall (5) is missing"));
}

}  // namespace
}  // namespace ptescope::interop
