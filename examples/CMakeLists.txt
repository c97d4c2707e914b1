# Each example uses the public headers alone, and is also a test.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE baton::baton)
  add_test(NAME example.${name} COMMAND example_${name})
  set_tests_properties(example.${name} PROPERTIES ENVIRONMENT BATON_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/store)
endforeach()
