#include "core/format/load.h"

#include <schema/bpte_generated.h>

#include "core/format/etdump.h"
#include "core/format/etrecord.h"
#include "core/format/flatbuffer_reader.h"
#include "core/format/pte_reader.h"
#include "core/format/ptn_reader.h"
#include "core/format/runner_cache.h"
#include "core/support/files.h"

namespace ptescope::format {
namespace {

/// Returns an error message that identifies the format of a file that is not a supported program.
std::string describe_unsupported_format(const Blob& bytes) {
  // A ZIP archive has entry names in its first bytes and in the directory at its end.
  const std::string_view head = bytes.as_string_view().substr(0, 4096);
  const std::string_view tail =
      bytes.as_string_view().substr(bytes.size() - std::min<std::uint64_t>(bytes.size(), 1 << 16));
  const auto contains_name = [&](std::string_view name) { return head.contains(name) || tail.contains(name); };
  if (bytes.empty()) return "the file is empty";
  if (head.starts_with("version https://git-lfs"))
    return "the file is a Git LFS pointer; run `git lfs pull` to get the model";
  if (has_magic(bytes, /*offset=*/4, "FT01"))
    return "the file is a .ptd, which contains only weights; open the .pte and pass this file with --data";
  if (has_magic(bytes, /*offset=*/8, "ED00"))
    return "the file is an ETDump; open the .pte and pass this file with --etdump";
  if (has_magic(bytes, /*offset=*/4, "ET") || has_magic(bytes, /*offset=*/4, "BP")) {
    return fmt::format("the format version is {}; only ET12 and BP08 are supported", head.substr(4, 4));
  }
  if (head.starts_with("PK\3\4")) {
    if (contains_name("program.ptg")) return "the file is a .ptn, but its ZIP archive is corrupt or truncated";
    if (contains_name("ETRECORD_V0"))
      return "the file is an ETRecord; open the .pte and pass this file with --etrecord";
    return "the file is a ZIP archive (possibly a PyTorch checkpoint), not an ExecuTorch program";
  }
  if (has_magic(bytes, /*offset=*/4, "TFL3")) return "the file is a LiteRT model, not an ExecuTorch program";
  if (head.starts_with("GGUF")) return "the file is a GGUF model, not an ExecuTorch program";
  return "the file is not an ExecuTorch program: the identifier ET12 is missing";
}

Value read_bundled_value(const bpte::Value& value, const Blob& bundle, ReadLimit& read_limit) {
  if (const auto* integer = value.val_as_Int()) return integer->int_val();
  if (const auto* bool_value = value.val_as_Bool()) return bool_value->bool_val();
  if (const auto* double_value = value.val_as_Double()) return double_value->double_val();
  if (value.val_type() == bpte::ValueUnion::NONE) return Null{};
  if (value.val_type() > bpte::ValueUnion::MAX)
    throw_error("a test case has value type {}, from a newer exporter", to_index(value.val_type()));
  const bpte::Tensor& source = require_table(value.val_as_Tensor(), "a value of a test case");
  Tensor tensor =
      make_validated_tensor(decode_dtype(source.scalar_type()), read_limit.read_vector<std::int64_t>(source.sizes()),
                            read_limit.read_vector<std::uint8_t>(source.dim_order()));
  tensor.source = DataSource::Embedded;
  tensor.data = get_vector_bytes(bundle, source.data()).slice(0, tensor.get_size_bytes());
  return tensor;
}

/// Adds the test cases of a bundled program to `program`, and returns the embedded .pte.
Blob read_bundle(const Blob& bytes, Program& program) {
  ReadLimit read_limit(bytes.size());
  const auto& bundle = read_limit.verify_root<bpte::BundledProgram>(bytes, "the bundled program");
  for (const bpte::BundledMethodTestSuite& suite : iterate_tables(bundle.method_test_suites())) {
    for (const bpte::BundledMethodTestCase& source : iterate_tables(suite.test_cases())) {
      BundledTestCase& test_case =
          program.bundled_test_cases.emplace_back(BundledTestCase{read_limit.read_string(suite.method_name())});
      for (const auto& value : iterate_tables(source.inputs()))
        test_case.inputs.push_back(read_bundled_value(value, bytes, read_limit));
      for (const auto& value : iterate_tables(source.expected_outputs())) {
        test_case.expected_outputs.push_back(read_bundled_value(value, bytes, read_limit));
      }
    }
  }
  return get_vector_bytes(bytes, bundle.program());
}

}  // namespace

Program load_program(const std::filesystem::path& path, const LoadOptions& options) {
  return read_program({path, map_file(path)}, options);
}

Program read_program(const SourceFile& file, const LoadOptions& options) {
  Program program;
  program.file = {file.path, ensure_aligned(file.bytes)};
  try {
    const Blob& file_bytes = program.file.bytes;
    if (!try_read_ptn(file_bytes, options, program)) {
      const Blob pte = has_magic(file_bytes, /*offset=*/4, "BP08") ? read_bundle(file_bytes, program) : file_bytes;
      if (!has_magic(pte, /*offset=*/4, "ET12")) throw Error(describe_unsupported_format(pte));
      read_pte(pte, options, program);
    }
    if (program.methods.empty()) throw_error("the program has no methods");
    bind_runner_cache(program);
    if (has_truncated_pages(file_bytes)) throw_error("the file was truncated while it was being read");
  } catch (const Error& error) {
    throw_error("cannot read {}: {}", file.path.string(), error.what());
  }
  const auto apply_debug_file = [&](const std::filesystem::path& path, auto apply) {
    if (path.empty()) return;
    const Blob bytes = map_file(path);
    try {
      apply(bytes, program);
    } catch (const Error& error) {
      throw_error("cannot use {} with {}: {}", path.string(), file.path.filename().string(), error.what());
    }
  };
  apply_debug_file(options.etrecord, apply_etrecord);
  apply_debug_file(options.etdump, [&](const Blob& bytes, Program& traced_program) {
    apply_etdump(bytes, traced_program, options.ticks_per_second);
  });
  return program;
}

}  // namespace ptescope::format
