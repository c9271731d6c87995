#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "core/analysis/footprint.h"
#include "core/support/interval_map.h"

namespace ptescope::analysis {
namespace {

/// Attributes each byte of a file to one part: the first part for which `add_range` is called with that byte.
class FileSizeBreakdown {
 public:
  explicit FileSizeBreakdown(Blob file) : file_(std::move(file)) {}

  void add_range(const Blob& bytes, FilePartKind kind, const std::string& owner = {}, std::string_view dtype = {}) {
    if (!file_.contains_slice(bytes)) return;
    const std::uint64_t begin = bytes.data() - file_.data();
    std::uint64_t unassigned_byte_count = bytes.size();
    is_assigned_.for_each_range(begin, begin + bytes.size(),
                                [&](std::uint64_t overlap_begin, std::uint64_t overlap_end, bool) {
                                  unassigned_byte_count -= overlap_end - overlap_begin;
                                });
    is_assigned_.assign(begin, begin + bytes.size(), true);
    if (unassigned_byte_count > 0) bytes_by_part_[{kind, owner, std::string(dtype)}] += unassigned_byte_count;
  }

  /// Adds the tensor data and payloads of `method`. `backend` is the backend id for a delegate's graph, or else empty.
  void add_method(const Method& method, const std::string& backend) {
    if (!visited_methods_.insert(&method).second) return;
    for (const Value& value : method.values) {
      const auto* tensor = std::get_if<Tensor>(&value);
      if (!tensor || tensor->data.empty()) continue;
      const FilePartKind kind = get_file_part_kind(*tensor, !backend.empty());
      const std::string& owner = backend.empty() ? method.name : backend;
      const auto& quantization = tensor->quantization;
      add_range(tensor->data, kind, owner, describe_stored_type(*tensor));
      if (quantization) add_range(quantization->scales, kind, owner, get_dtype_name(quantization->scale_dtype));
    }
    for (const Delegate& delegate : method.delegates) {
      if (delegate.graph) add_method(*delegate.graph, delegate.backend);
      add_range(delegate.payload, FilePartKind::DelegatePayloads, delegate.backend);
    }
  }

  std::vector<FilePart> get_parts() const {
    std::vector<FilePart> parts;
    for (const auto& [key, bytes] : bytes_by_part_) parts.push_back({get<0>(key), get<1>(key), get<2>(key), bytes});
    std::ranges::stable_sort(parts, std::greater(), &FilePart::bytes);
    return parts;
  }

 private:
  Blob file_;
  IntervalMap<bool> is_assigned_;
  /// The byte count for each (kind, owner, dtype).
  std::map<std::tuple<FilePartKind, std::string, std::string>, std::uint64_t> bytes_by_part_;
  std::set<const Method*> visited_methods_;
};

}  // namespace

std::string_view get_file_part_name(FilePartKind kind) {
  switch (kind) {
    case FilePartKind::Constants:
      return "constants";
    case FilePartKind::DelegatePayloads:
      return "delegate payloads";
    case FilePartKind::DelegateWeights:
      return "delegate weights";
    case FilePartKind::InitialState:
      return "initial state";
    case FilePartKind::NamedData:
      return "named data";
    case FilePartKind::Padding:
      return "padding";
    case FilePartKind::Program:
      return "program";
    case FilePartKind::TestCases:
      return "test cases";
  }
  std::unreachable();
}

FilePartKind get_file_part_kind(const Tensor& tensor, bool is_in_payload) {
  if (is_in_payload) return FilePartKind::DelegateWeights;
  return tensor.placement ? FilePartKind::InitialState : FilePartKind::Constants;
}

std::vector<FilePart> compute_file_parts(const Program& program) {
  FileSizeBreakdown breakdown(program.file.bytes);
  for (const Method& method : program.methods) breakdown.add_method(method, {});
  for (const auto& [key, entry] : program.named_data) breakdown.add_range(entry.data, FilePartKind::NamedData);
  breakdown.add_range(program.flatbuffer, FilePartKind::Program);
  // The bytes that are still unassigned are padding, or the test cases of a bundled program.
  breakdown.add_range(program.file.bytes,
                      program.bundled_test_cases.empty() ? FilePartKind::Padding : FilePartKind::TestCases);
  return breakdown.get_parts();
}

}  // namespace ptescope::analysis
