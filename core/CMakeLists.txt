include(dependencies.cmake)

add_library(ptescope_core STATIC)
ptescope_define_layer(ptescope_core)
set_target_properties(ptescope_core PROPERTIES EXPORT_NAME core)
target_compile_features(ptescope_core INTERFACE cxx_std_23)
target_link_libraries(ptescope_core
                      PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
                      PRIVATE $<BUILD_INTERFACE:ptescope_schema> PkgConfig::PTESCOPE_LIBRARIES)
ptescope_precompile_headers(ptescope_core)

include(runtime/runtime.cmake)
