#pragma once

#include <string>

#include "core/program/program.h"

namespace ptescope::backends::openvino {

/// Imports a model in OpenVINO's XML format. Its `Const` layers are ranges of `constants`.
Method import_graph(std::string xml, const Blob& constants);

}  // namespace ptescope::backends::openvino
