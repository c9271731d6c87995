#include <algorithm>
#include <cstdlib>
#include <set>

#include "core/support/files.h"
#include "core/support/json.h"
#include "tests/backends/vendor_payloads.h"

// Compares decoded Ethos-U graphs with the listings of Vela, Arm's compiler for that NPU.
// tests/fixtures/export/vela_listings.py converts the listings to JSON.
namespace ptescope::backends::ethos_u {
namespace {

/// A payload's graph, and Vela's listing of it.
class ListingComparison {
 public:
  ListingComparison(const analysis::MethodAnalysis& graph, const Json& listing)
      : graph_(graph), method_(*graph.method), listing_(listing) {}

  void expect_equal_operations() const {
    ASSERT_EQ(method_.instructions.size(), listing_["operations"].size());
    for (std::size_t index = 0; index < method_.instructions.size(); ++index) {
      SCOPED_TRACE(fmt::format("operation {}", index));
      expect_equal_operation(*method_.instructions[index].get_kernel_call(), listing_["operations"][index]);
    }
  }

  /// Each tensor that the reader recovered from the command stream's addresses must lie within a tensor that Vela
  /// allocated, and must be an input or be written by an operation.
  void expect_tensors_within_allocations() const {
    for (const analysis::Storage& storage : graph_.dataflow.storages) {
      if (!storage.placement) continue;
      const std::string& name = method_.get_tensor(storage.get_defining_value())->name;
      EXPECT_TRUE(storage.is_written() || storage.kind == analysis::StorageKind::Input) << name;
      EXPECT_TRUE(
          is_allocated(method_.arenas[storage.placement->arena - 1].name, storage.placement->offset, storage.bytes))
          << name << " at " << storage.placement->offset << " with " << storage.bytes << " bytes";
    }
  }

  /// Each result must be read or be an output. An unused result would mean that the graph lacks a dataflow edge.
  void expect_every_result_used() const {
    std::set<ValueId> read_values;
    for (const analysis::Access& access : graph_.dataflow.all_accesses) {
      if (access.is_read()) read_values.insert(access.value);
    }
    for (const analysis::Access& access : graph_.dataflow.all_accesses) {
      EXPECT_TRUE(read_values.contains(access.value) || graph_.dataflow.storages[access.storage].is_output)
          << "the result of operation " << access.instruction_index;
    }
  }

  /// The total size of the constants must equal that of Vela's read-only tensors, apart from padding to 16 bytes.
  void expect_constants_cover_weights() const {
    std::uint64_t expected_bytes = 0;
    std::uint64_t max_padding_bytes = 0;
    for (const Json& tensor : listing_["tensors"]) {
      if (tensor["region"] != "weights") continue;
      expected_bytes += tensor["bytes"].get<std::uint64_t>();
      // Vela also allocates 16 bytes for a scalar, whose value is in the command stream.
      if (tensor["bytes"] == 16) max_padding_bytes += 16;
    }
    std::uint64_t constant_bytes = 0;
    for (const analysis::Storage& storage : graph_.dataflow.storages) {
      if (storage.kind != analysis::StorageKind::Constant) continue;
      constant_bytes += storage.bytes;
      max_padding_bytes += align_up(storage.bytes, 16) - storage.bytes;
    }
    EXPECT_LE(constant_bytes, expected_bytes);
    EXPECT_GE(constant_bytes + max_padding_bytes, expected_bytes);
  }

 private:
  bool is_allocated(const std::string& region, std::uint64_t offset, std::uint64_t bytes) const {
    return std::ranges::any_of(listing_["tensors"], [&](const Json& tensor) {
      const auto begin = tensor["offset"].get<std::uint64_t>();
      return tensor["region"] == region && begin <= offset &&
             offset + bytes <= begin + tensor["bytes"].get<std::uint64_t>();
    });
  }

  /// Returns the string argument for `parameter`, or an empty string if the argument is not a string.
  std::string get_string_argument(const KernelCall& call, std::string_view parameter) const {
    const auto* text = method_.get_if<std::string>(method_.find_argument(call, parameter));
    return text ? *text : "";
  }

  Shape get_int_list_argument(const KernelCall& call, std::string_view parameter) const {
    Shape ints;
    for (const ValueId item : method_.get_list_items(method_.find_argument(call, parameter)))
      ints.push_back(*method_.get_if<std::int64_t>(item));
    return ints;
  }

  /// Compares `actual`, an address argument of the form "start, layout, strides [...]", with the entry `expected` of
  /// Vela's listing. `height` is the number of rows that the operation accesses.
  static void expect_equal_address(const std::string& actual, const Json& expected, std::int64_t height) {
    if (expected.is_null()) {
      EXPECT_EQ(actual, "");
      return;
    }
    EXPECT_EQ(actual.substr(0, actual.find(',')), expected["start"].get<std::string>());
    // The layout of a single NHWC pixel is not shown.
    if (!expected.contains("layout") || (!actual.contains(',') && expected["layout"] == "NHWC")) return;
    std::string expected_text =
        fmt::format("{}, {}, strides [{}]", expected["start"].get<std::string>(), expected["layout"].get<std::string>(),
                    fmt::join(expected["strides"].get<Shape>(), ", "));
    // `wrap` is the first row that wraps around in a rolling buffer, and the address of that row.
    const auto wrap = expected["wrap"].get<Shape>();
    if (wrap[0] < height) expected_text += fmt::format(", row {} and column 0 at {:#x}", wrap[0], wrap[1]);
    EXPECT_EQ(actual, expected_text);
  }

  void expect_equal_operation(const KernelCall& call, const Json& expected) const {
    ASSERT_EQ(method_.operators[call.op].name, "ethos_u::" + expected["name"].get<std::string>());
    const Shape& sizes = method_.get_tensor(method_.find_argument(call, "out"))->sizes;
    for (const auto& [key, value] : expected.get_ref<const Json::object_t&>()) {
      SCOPED_TRACE(key);
      if (key == "shape") {
        EXPECT_EQ(sizes, value.get<Shape>());
      } else if (key == "run_bytes") {
        EXPECT_EQ(sizes.back(), value.get<std::int64_t>());
      } else if (key == "input_area") {
        expect_input_fills_area(call, value.get<Shape>());
      } else if (key == "out_address" || key == "indices_address") {
        expect_equal_address(get_string_argument(call, key), value, sizes.size() == 4 ? sizes[1] : 1);
      } else if (key == "input_address" || key == "other_address") {
        const std::string shape_parameter = key.substr(0, key.find('_')) + "_shape";
        expect_equal_address(get_string_argument(call, key), value,
                             value.is_null() ? 0 : get_int_list_argument(call, shape_parameter)[0]);
      } else if (value.is_array()) {
        EXPECT_EQ(get_int_list_argument(call, key), value.get<Shape>());
      } else if (key != "name") {
        EXPECT_EQ(get_string_argument(call, key), value.get<std::string>());
      }
    }
  }

  /// `area` is the input shape in Vela's listing. It may exceed `input_shape` by trailing rows and columns that the
  /// stride skips.
  void expect_input_fills_area(const KernelCall& call, const Shape& area) const {
    const Shape shape = get_int_list_argument(call, "input_shape");
    for (const int axis : {0, 1}) {
      EXPECT_LE(shape[axis], area[axis]);
      EXPECT_GT(shape[axis] + get_int_list_argument(call, "stride")[axis], area[axis]);
    }
    EXPECT_EQ(shape[2], area[2]);
  }

  const analysis::MethodAnalysis& graph_;
  const Method& method_;
  const Json& listing_;
};

TEST(EthosUListingTest, MatchesOperationsAddressesAndAllocationsOfVela) {
  const char* custom_directory = std::getenv("PTESCOPE_VELA_LISTINGS");  // NOLINT(concurrency-mt-unsafe)
  int payload_count = 0;
  for (const auto& entry :
       std::filesystem::directory_iterator(custom_directory ? custom_directory : get_fixture_path("vela-listings"))) {
    if (entry.path().extension() != ".bin") continue;
    SCOPED_TRACE(entry.path().filename().string());
    ++payload_count;
    const Json listing =
        Json::parse(map_file(std::filesystem::path(entry.path()).replace_extension(".json")).as_string_view());
    const auto analysis = analyze_program(
        vendor_testing::PayloadProgram{"EthosUBackend", std::string(map_file(entry.path()).as_string_view())}.load());
    ASSERT_EQ(vendor_testing::get_first_summary(*analysis->program).requirements.npu,
              listing["npu"].get<std::string>());
    const ListingComparison comparison(*analysis->methods[0].payloads[DelegateId{0}], listing);
    comparison.expect_equal_operations();
    comparison.expect_tensors_within_allocations();
    comparison.expect_every_result_used();
    comparison.expect_constants_cover_weights();
  }
  EXPECT_GT(payload_count, 0);
}

}  // namespace
}  // namespace ptescope::backends::ethos_u
