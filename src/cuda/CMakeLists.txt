include(${PROJECT_SOURCE_DIR}/cmake/CudaHeaders.cmake)

if(NOT BATON_WHY_NO_CUDA)
  set(BATON_WHY_NO_CUDA "it has no runtime yet")
endif()
message(STATUS "CUDA back end: left out, because ${BATON_WHY_NO_CUDA}")
target_sources(baton PRIVATE absent.cpp)
target_compile_definitions(baton PRIVATE BATON_WHY_NO_CUDA="${BATON_WHY_NO_CUDA}")
