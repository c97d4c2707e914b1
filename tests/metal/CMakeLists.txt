# Prints the back end's table of Apple's API, for scripts/check_metal_api.py.
add_executable(metal_api_table api_table.cpp)
target_link_libraries(metal_api_table PRIVATE baton_internal baton_json)

# The double has x86-64 assembly, and builds shaders with GCC's instrumentation. On a Mac, `baton check` and the unit
# tests meet the real thing.
if(NOT (CMAKE_SYSTEM_NAME STREQUAL Linux AND CMAKE_SYSTEM_PROCESSOR MATCHES x86_64 AND CMAKE_CXX_COMPILER_ID STREQUAL GNU))
  message(STATUS "Tests on the Metal double: left out, because they need GCC on x86-64 Linux")
  return()
endif()

find_program(BATON_CLANG NAMES clang-19 clang-18 clang-20)
add_library(metal_double SHARED)
baton_add_folders(metal_double double)
target_include_directories(metal_double PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(metal_double PRIVATE baton_internal)
target_compile_options(metal_double PRIVATE -O1 -fno-sanitize=all -fvisibility=hidden)
set_source_files_properties(double/threads.cpp PROPERTIES COMPILE_OPTIONS -O3)

# One empty library for each of Apple's, named by that one's path, through which the double's symbols are found.
set(stubs)
file(CONFIGURE OUTPUT stub.cpp CONTENT "")
foreach(name objc Foundation CoreGraphics Metal MetalPerformanceShaders MetalPerformanceShadersGraph)
  set(path /System/Library/Frameworks/${name}.framework/${name})
  if(name STREQUAL objc)
    set(path /usr/lib/libobjc.A.dylib)
  endif()
  add_library(stub_${name} MODULE ${CMAKE_CURRENT_BINARY_DIR}/stub.cpp)
  target_link_options(stub_${name} PRIVATE LINKER:-soname,${path} LINKER:--no-as-needed)
  target_link_libraries(stub_${name} PRIVATE metal_double)
  list(APPEND stub_targets stub_${name})
  list(APPEND stubs ${CMAKE_CURRENT_BINARY_DIR}/libstub_${name}.so)
endforeach()
list(JOIN stubs ":" stubs)
target_compile_definitions(metal_double PRIVATE
  METAL_DOUBLE_STUBS="${stubs}"
  METAL_DOUBLE_COMPILER="${CMAKE_CXX_COMPILER}"
  METAL_DOUBLE_INCLUDE="${CMAKE_CURRENT_SOURCE_DIR}/double/include"
  METAL_DOUBLE_CACHE="${CMAKE_CURRENT_BINARY_DIR}/shaders"
  PUBLIC METAL_DOUBLE_CLANG="$<$<BOOL:${BATON_CLANG}>:${BATON_CLANG}>")

add_executable(metal_tests ../main.cpp)
baton_add_folders(metal_tests suite)
target_compile_options(metal_tests PRIVATE -O0)
target_link_libraries(metal_tests PRIVATE test_support metal_double)
add_dependencies(metal_tests ${stub_targets})
gtest_discover_tests(metal_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 900)

# The tests that run on each device, with the double loaded so that there is a Metal one.
add_test(NAME MetalOnTheDouble.UnitTests COMMAND unit_tests --gtest_filter=*/metal*)
set_tests_properties(MetalOnTheDouble.UnitTests PROPERTIES
  ENVIRONMENT "LD_PRELOAD=$<TARGET_FILE:metal_double>;ASAN_OPTIONS=verify_asan_link_order=0"
  FAIL_REGULAR_EXPRESSION "there is no metal device"
  TIMEOUT 900)
