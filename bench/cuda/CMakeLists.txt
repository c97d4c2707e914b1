if(NOT TARGET baton_cuda_headers)
  return()
endif()
find_path(BATON_cli11_INCLUDE_DIR CLI/CLI.hpp REQUIRED)

# It takes a GPU to run, so it is only built when asked for.
add_executable(cuda_bench EXCLUDE_FROM_ALL main.cpp fixture.cpp workloads.cpp)
target_include_directories(cuda_bench SYSTEM PRIVATE ${BATON_cli11_INCLUDE_DIR})
target_compile_options(cuda_bench PRIVATE -O0)
target_link_libraries(cuda_bench PRIVATE baton baton_internal baton_json baton_cuda_headers)
