#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/format/load.h"
#include "core/format/save.h"
#include "core/program/payload_summary.h"
#include "tests/support/method_builder.h"
#include "tests/support/testing.h"

/// Builds programs around hand-assembled payloads.
namespace ptescope::backends::vendor_testing {

using StringMap = std::map<std::string, std::string>;

/// Returns the bytes of `fields`, in order and with no padding.
template <class... Fields>
std::string pack_fields(const Fields&... fields) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&fields), sizeof(fields)), ...);
  return bytes;
}

/// The description of a program in which every method calls one delegate with `payload`.
struct PayloadProgram {
  std::string backend;
  std::string payload;
  StringMap compile_specs = {};
  StringMap named_data = {};
  std::vector<std::string> method_names = {"forward"};

  /// Serializes and reads a program whose methods each pass one input and two other tensors to the delegate.
  Program load() const {
    Program program;
    Delegate delegate{backend, Blob::from_string(payload)};
    for (const auto& [key, value] : compile_specs) delegate.compile_specs.push_back({key, Blob::from_string(value)});
    for (const auto& [key, value] : named_data) program.named_data[key] = {Blob::from_string(value)};
    for (const std::string& name : method_names) {
      MethodBuilder builder(name);
      const std::vector args{builder.add_input({4}), builder.add_tensor({4}), builder.add_tensor({4})};
      builder.method.instructions.push_back({DelegateCall{builder.method.delegates.add(delegate), args}});
      program.methods.push_back(builder.build_program({args.back()}).methods[0]);
    }
    return format::read_program({{}, format::serialize_to_blob(program)});
  }
};

inline const Delegate& get_first_delegate(const Program& program, int method_index = 0) {
  return program.methods.at(method_index).delegates[DelegateId{0}];
}

/// Returns the payload summary of the method's first delegate. Throws with `opaque_reason` if there is none.
inline PayloadSummary get_first_summary(const Program& program, int method_index = 0) {
  const Delegate& delegate = get_first_delegate(program, method_index);
  if (!delegate.summary) throw std::runtime_error("the payload has no summary: " + delegate.opaque_reason);
  return *delegate.summary;
}

inline StringMap get_properties(const PayloadSummary& summary) {
  StringMap properties;
  for (const auto& [name, value] : summary.properties) properties[name] = value;
  return properties;
}

inline std::string read_fixture_payload(const std::string& fixture) {
  return std::string(get_first_delegate(format::load_program(get_fixture_path(fixture))).payload.as_string_view());
}

/// Truncates the payload or changes one of its bytes, in 100 pseudorandom ways. Expects that every resulting program
/// can be loaded and analyzed, and that the payload reader rejects at least one, which sets `Delegate::opaque_reason`.
inline void expect_corruption_is_contained(const PayloadProgram& original) {
  std::uint64_t generator_state = 1;
  // Returns a value in [0, `limit`) from a linear congruential generator.
  const auto draw_below = [&](std::uint64_t limit) {
    generator_state = generator_state * 6364136223846793005U + 1442695040888963407U;
    return (generator_state >> 33) % limit;
  };
  int rejected_count = 0;
  for (int trial = 0; trial < 100; ++trial) {
    PayloadProgram corrupt = original;
    if (trial % 4 == 0) {
      corrupt.payload.resize(draw_below(corrupt.payload.size()));
    } else {
      corrupt.payload[draw_below(corrupt.payload.size())] = static_cast<char>(draw_below(256));
    }
    const auto analysis = analyze_program(corrupt.load());
    rejected_count += !get_first_delegate(*analysis->program).opaque_reason.empty();
  }
  EXPECT_GT(rejected_count, 0) << original.backend;
}

}  // namespace ptescope::backends::vendor_testing
