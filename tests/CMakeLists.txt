find_package(GTest REQUIRED)
if(PTESCOPE_GUI)
  find_package(Qt6 REQUIRED COMPONENTS Test)
  # Qt6::Test also defines per-directory macros, which would prevent sharing a precompiled header.
  set_property(TARGET Qt6::Test PROPERTY INTERFACE_COMPILE_DEFINITIONS QT_TESTLIB_LIB)
endif()
find_library(RAPIDCHECK rapidcheck REQUIRED)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_subdirectory(support)

# Executables are compiled as PIE by default, which would not match the precompiled header of `library`.
function(ptescope_reuse_library_headers executable library)
  ptescope_reuse_headers(${executable} ${library})
  set_target_properties(${executable} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${executable} PRIVATE -fPIC)
endfunction()

# Each test directory is one executable, which is placed next to ptescope and runs in the repository root.
# `ptescope_tests` builds them all.
add_custom_target(ptescope_tests)
function(ptescope_add_test directory support_library)
  file(GLOB sources CONFIGURE_DEPENDS ${directory}/*.cpp)
  if(NOT sources)
    return()
  endif()
  set(target ${directory}_tests)
  add_executable(${target} ${sources})
  target_link_libraries(${target} PRIVATE ${support_library} ${ARGN})
  ptescope_reuse_library_headers(${target} ${support_library})
  set_target_properties(${target} PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
  add_dependencies(ptescope_tests ${target})
  add_test(NAME ${directory} COMMAND ${target} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${directory} PROPERTIES TIMEOUT 900 ENVIRONMENT QT_QPA_PLATFORM=offscreen
                       # RapidCheck uses the last value of a key, so the caller's RC_PARAMS can override the seed.
                       ENVIRONMENT_MODIFICATION "RC_PARAMS=string_prepend:seed=1 ")
endfunction()

foreach(directory IN ITEMS format ops backends interop)
  ptescope_add_test(${directory} test_support GTest::gtest_main ptescope_schema)
endforeach()
foreach(directory IN ITEMS core analysis check diff report plan partition runtime decode)
  ptescope_add_test(${directory} test_support GTest::gtest_main)
endforeach()
ptescope_add_test(commands test_support GTest::gtest_main)
add_dependencies(commands_tests ptescope)
target_compile_definitions(commands_tests PRIVATE PTESCOPE_GUI=$<BOOL:${PTESCOPE_GUI}>)
if(PTESCOPE_GUI)
  set_source_files_properties(commands/no_gui_test.cpp PROPERTIES HEADER_FILE_ONLY ON)
  foreach(directory IN ITEMS render window)
    ptescope_add_test(${directory} gui_test_support ptescope_app)
  endforeach()
else()
  set_source_files_properties(commands/window_test.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()
add_test(NAME structure COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/structure/structure_test.py $<TARGET_FILE:ptescope_core>
                                $<$<BOOL:${PTESCOPE_GUI}>:$<TARGET_FILE:ptescope_render>> COMMAND_EXPAND_LISTS)
add_test(
  NAME differential
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/differential/run.sh --bin $<TARGET_FILE:ptescope> --seed 0 --count 10
          --cache ${PROJECT_BINARY_DIR}/differential/cache --out ${PROJECT_BINARY_DIR}/differential/findings)
add_test(NAME cortex_m_reference COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/interop/cortex_m_reference.sh
                                         $<TARGET_FILE:ptescope>)
# The first run installs PyTorch.
set_tests_properties(differential cortex_m_reference PROPERTIES TIMEOUT 1800 SKIP_RETURN_CODE 77)
add_test(NAME package COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/install_test.sh ${PROJECT_BINARY_DIR}
                              $<BOOL:${PTESCOPE_GUI}>)
# The package test builds this separately. The target puts it in the compile commands for clang-tidy.
add_executable(shrink EXCLUDE_FROM_ALL package/shrink.cpp)
target_link_libraries(shrink PRIVATE ptescope_core)

# Each file in bench/ is an executable: `cmake --build build/release --target NAME`.
find_package(benchmark QUIET)
file(GLOB benchmarks CONFIGURE_DEPENDS bench/*.cpp)
if(NOT PTESCOPE_GUI)
  list(FILTER benchmarks EXCLUDE REGEX "/(commands|decode|window)_bench\\.cpp$") # These need Qt.
endif()
foreach(source IN LISTS benchmarks)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PRIVATE ptescope_app test_support benchmark::benchmark ${MIMALLOC})
endforeach()

file(GLOB fuzzers CONFIGURE_DEPENDS fuzz/*.cpp)
foreach(source IN LISTS fuzzers)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PRIVATE ptescope_core)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  ptescope_reuse_library_headers(${name} ptescope_core)
endforeach()
