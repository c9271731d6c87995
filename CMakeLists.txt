cmake_minimum_required(VERSION 4.4)
project(ptescope VERSION 0.1.0 DESCRIPTION "A workbench for ExecuTorch programs" LANGUAGES CXX)

option(PTESCOPE_GUI "Build the window and the picture formats, which need Qt" ON)
option(PTESCOPE_TESTS "Define the test and benchmark targets" OFF)

if(NOT ((CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 16) OR
        (CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 22)))
  message(FATAL_ERROR "ptescope needs GCC 16 or later, and ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_ID} "
                      "${CMAKE_CXX_COMPILER_VERSION}. Delete ${PROJECT_BINARY_DIR} and see docs/install.md.")
endif()

# Clang uses the libstdc++ of the g++ in PATH, since the distribution's default version may be too old.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  execute_process(COMMAND g++ -print-libgcc-file-name OUTPUT_VARIABLE libgcc COMMAND_ERROR_IS_FATAL ANY)
  cmake_path(GET libgcc PARENT_PATH gcc_directory)
  cmake_path(NORMAL_PATH gcc_directory)
  string(APPEND CMAKE_CXX_FLAGS " --gcc-install-dir=${gcc_directory}")
endif()

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare
                    # -Wmaybe-uninitialized has false positives on the inactive alternatives of a moved std::variant.
                    "$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized;-fno-semantic-interposition>"
                    # A larger heap reduces the compile time that GCC spends on garbage collection.
                    "$<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=786432>"
                    # #embed is an extension before C++26. ccache requires precompiled headers without timestamps.
                    "$<$<CXX_COMPILER_ID:Clang>:-Wno-c23-extensions;SHELL:-Xclang -fno-pch-timestamp>")

find_program(CCACHE ccache)
if(CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # Only in depend mode does ccache detect a change to a file that is read by #embed.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_DEPEND=1
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${CCACHE})
endif()

set(PTESCOPE_STANDARD_HEADERS
    <algorithm> <array> <cmath> <filesystem> <functional> <map> <memory> <numeric> <optional> <ranges> <set> <span>
    <string> <unordered_map> <variant> <vector> <fmt/format.h>)
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  list(APPEND PTESCOPE_STANDARD_HEADERS ${PROJECT_SOURCE_DIR}/resources/clang_precompiled.h)
endif()

# Adds every source under the current directory to `target`. A unity build compiles each layer as one unit, because
# every unit instantiates and optimizes the same library templates again. The two largest backends are separate units.
function(ptescope_add_sources target)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.h)
  target_sources(${target} PRIVATE ${sources})
  foreach(source IN LISTS sources)
    file(RELATIVE_PATH relative_path ${PROJECT_SOURCE_DIR} ${source})
    string(REGEX MATCH "^(core/backends/(vulkan|xnnpack)|core/[a-z]+|[a-z]+)" directory ${relative_path})
    string(MAKE_C_IDENTIFIER ${directory} unity_group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${unity_group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
endfunction()

# Builds `target` from the current directory, whose headers become visible only to the targets that link `target`:
# the include directory contains nothing but a symbolic link to the current directory.
function(ptescope_define_layer target)
  get_filename_component(layer ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  set(include_directory ${PROJECT_BINARY_DIR}/layers/${layer})
  file(MAKE_DIRECTORY ${include_directory})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_directory}/${layer} SYMBOLIC)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${include_directory}>)
  ptescope_add_sources(${target})
endfunction()

# Precompiles PTESCOPE_STANDARD_HEADERS and the headers in ARGN for `target`.
function(ptescope_precompile_headers target)
  target_precompile_headers(${target} PRIVATE ${PTESCOPE_STANDARD_HEADERS} ${ARGN})
  if(CMAKE_CXX_FLAGS MATCHES -fpch-codegen)
    # The sanitizer build compiles each file separately, and would spend a third of its time parsing these headers.
    target_precompile_headers(${target} PRIVATE <core/analysis/analysis.h> <core/ops/operator_def.h>
                              <core/ops/shapes.h> <core/support/error.h> <core/support/text.h>)
    # With this Clang option, the inline functions of the precompiled header are compiled once, into this object.
    set(source ${CMAKE_CURRENT_BINARY_DIR}/${target}_pch_object.cpp)
    file(CONFIGURE OUTPUT ${source} CONTENT "")
    target_sources(${target} PRIVATE ${source})
    set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "-Xclang;-building-pch-with-obj")
  endif()
endfunction()

# Makes `target` use the precompiled header of `source_target`.
function(ptescope_reuse_headers target source_target)
  if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_precompile_headers(${target} REUSE_FROM ${source_target})
  endif()
endfunction()

# Generates the headers that sources include, for tools that parse the sources without building them.
add_custom_target(generated_sources)

add_subdirectory(schema)
add_subdirectory(core)
if(PTESCOPE_GUI)
  find_package(Qt6 6.4 REQUIRED COMPONENTS Gui Widgets Svg)
  add_subdirectory(render)
  add_subdirectory(views)
endif()
add_subdirectory(app)
# Loading and analyzing a large program is dominated by small allocations. Sanitizers replace the allocator.
find_library(MIMALLOC mimalloc REQUIRED)
if(NOT "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_RELEASE}" MATCHES "-fsanitize")
  target_link_libraries(ptescope PRIVATE ${MIMALLOC})
endif()
include(resources/install/install.cmake)
if(PTESCOPE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
