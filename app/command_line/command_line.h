#pragma once

namespace ptescope::app {

/// Parses the arguments, runs the command and reports any failure. Returns the process's exit status.
int run_command_line(int argc, char** argv);

}  // namespace ptescope::app
