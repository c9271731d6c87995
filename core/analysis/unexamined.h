#pragma once

#include <string>
#include <vector>

#include "core/program/program.h"

namespace ptescope::analysis {

/// A part of a file, in a format that ptescope reads, that this version could not interpret.
struct UnexaminedPart {
  enum class Kind {
    Field,     ///< An unknown field of the program flatbuffer.
    Operator,  ///< An unknown operator in a backend's graph. Each call of it is one opaque instruction.
    Payload,   ///< A payload of a backend that ptescope supports, but that is corrupt or in a newer format.
  };
  Kind kind = Kind::Field;
  std::string method;                  ///< The name of the method that contains the part. Empty for a field.
  std::string description;             ///< "2 calls of xnnpack::node_type_52 in XnnpackBackend". Not escaped.
  std::vector<int> instructions = {};  ///< The indices of the method's delegate calls whose payloads contain the part.
};

/// "field", "operator" or "payload".
std::string_view get_kind_name(UnexaminedPart::Kind kind);

std::vector<UnexaminedPart> find_unexamined_parts(const Program& program);

/// Whether `parts` has an unknown field or operator. An unreadable payload does not count, since it may be corrupt.
bool is_newer_than_tool(const std::vector<UnexaminedPart>& parts);

/// Two sentences: why `parts`, which is not empty, were not examined, and a list of them.
std::string describe_unexamined_parts(const std::vector<UnexaminedPart>& parts);

}  // namespace ptescope::analysis
