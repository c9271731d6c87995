find_package(CLI11 REQUIRED)

# An object library, since commands register themselves in static initializers and no symbol refers to them.
add_library(ptescope_app OBJECT)
ptescope_define_layer(ptescope_app)
target_link_libraries(ptescope_app PUBLIC ptescope_core PRIVATE CLI11::CLI11)
target_compile_options(ptescope_app PRIVATE $<$<CONFIG:Release>:-O1>)
target_compile_definitions(ptescope_app PRIVATE PTESCOPE_VERSION="${PROJECT_VERSION}")

# window/ and no_gui/ are the two implementations of commands/gui.h.
get_target_property(sources ptescope_app SOURCES)
list(FILTER sources EXCLUDE REGEX "/app/main\\.cpp$")
if(PTESCOPE_GUI)
  list(FILTER sources EXCLUDE REGEX "/app/no_gui/[^/]+$")
  set_target_properties(ptescope_app PROPERTIES SOURCES "${sources}" AUTOMOC ON AUTOGEN_ORIGIN_DEPENDS OFF)
  target_link_libraries(ptescope_app PUBLIC ptescope_views)
  # Views register themselves too, so all of their objects must be linked.
  target_sources(ptescope_app INTERFACE $<TARGET_OBJECTS:ptescope_views>)
  ptescope_reuse_headers(ptescope_app ptescope_views)
  include(${PROJECT_SOURCE_DIR}/resources/resources.cmake)
else()
  list(FILTER sources EXCLUDE REGEX "/app/window/[^/]+$")
  set_target_properties(ptescope_app PROPERTIES SOURCES "${sources}")
  ptescope_precompile_headers(ptescope_app)
endif()

add_executable(ptescope main.cpp)
target_link_libraries(ptescope PRIVATE ptescope_app)
set_target_properties(ptescope PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
