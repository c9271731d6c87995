// shrink IN.pte OUT.pte: loads, replans and saves a program with the ptescope library.
#include <iostream>
#include <memory>

#include "core/format/load.h"
#include "core/format/save.h"
#include "core/plan/replan.h"
#include "core/support/error.h"

int main(int argument_count, char** arguments) {
  if (argument_count != 3) {
    std::cerr << "Usage: shrink IN.pte OUT.pte\n";
    return 2;
  }
  try {
    const auto program = std::make_shared<const ptescope::Program>(ptescope::load_program(arguments[1]));
    const ptescope::Replan result = ptescope::replan(ptescope::analyse(program));
    ptescope::save_program(result.program, arguments[2]);
    for (const ptescope::MethodReplan& method : result.methods) {
      if (method.working_before > 0)
        std::cout << method.name << ": " << method.working_before << " to " << method.working_after << " bytes\n";
    }
    return 0;
  } catch (const ptescope::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
