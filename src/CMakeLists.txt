add_library(baton STATIC)
add_library(baton::baton ALIAS baton)
target_compile_features(baton PUBLIC cxx_std_20)
target_include_directories(baton PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(baton PRIVATE baton_internal baton_json baton_protozero baton_xxhash)

file(GLOB problem_sources CONFIGURE_DEPENDS problem/*.cpp)
baton_add_sources(baton ${problem_sources})
baton_add_folders(baton core problem/lower backend runtime routing ops graph onnx)
baton_add_numeric_library(baton_reference problem/reference check)
# GCC clears and copies a tensor's fields with string instructions, whose start-up is a large part of a small eager call.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR MATCHES x86_64)
  target_compile_options(baton PRIVATE -mtune=znver2)
endif()
# Clang 19 warns of what libstdc++ 12 itself calls in a stable sort.
target_compile_options(baton PRIVATE $<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-deprecated-declarations>)
add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(metal)
