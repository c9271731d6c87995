set(test_headers <gmock/gmock.h> <gtest/gtest.h>)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/gui_main\\.cpp$")
add_library(test_support STATIC ${sources})
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC ptescope_core GTest::gmock GTest::gtest ${RAPIDCHECK})
# The compile time of the tests far exceeds their run time.
target_compile_options(test_support PUBLIC -O0)
ptescope_precompile_headers(test_support ${test_headers} <rapidcheck.h> <nlohmann/json.hpp>)
set_target_properties(test_support PROPERTIES UNITY_BUILD_BATCH_SIZE 0)

if(PTESCOPE_GUI)
  add_library(gui_test_support STATIC gui_main.cpp)
  target_link_libraries(gui_test_support PUBLIC test_support ptescope_views Qt6::Test)
  ptescope_precompile_headers(gui_test_support ${test_headers} <QtWidgets> <QTest>)
endif()
