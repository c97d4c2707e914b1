cmake_minimum_required(VERSION 3.25)
project(baton VERSION 0.1.0 LANGUAGES CXX)

option(BATON_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(BATON_BUILD_BENCHMARKS "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(BATON_WARNINGS_AS_ERRORS "Stop at the first compiler warning" OFF)

include(cmake/Dependencies.cmake)
include(cmake/Settings.cmake)

add_subdirectory(src)
if(BATON_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(BATON_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
