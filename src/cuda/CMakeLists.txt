include(${PROJECT_SOURCE_DIR}/cmake/CudaHeaders.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/EmbedFiles.cmake)

if(NOT TARGET baton_cuda_headers)
  message(STATUS "CUDA back end: left out, because ${BATON_WHY_NO_CUDA}")
  set_property(GLOBAL PROPERTY BATON_WHY_NO_CUDA "${BATON_WHY_NO_CUDA}")
  target_sources(baton PRIVATE absent.cpp)
  set_source_files_properties(absent.cpp TARGET_DIRECTORY baton PROPERTIES
                              COMPILE_DEFINITIONS BATON_WHY_NO_CUDA="${BATON_WHY_NO_CUDA}")
  return()
endif()

target_link_libraries(baton PRIVATE baton_cuda_headers)
baton_add_sources(baton cuda.cpp vendor/cublaslt.cpp)
if(BATON_HAS_CUDNN)
  baton_add_sources(baton vendor/cudnn.cpp vendor/cudnn_graph.cpp)
else()
  baton_add_sources(baton vendor/cudnn_absent.cpp)
endif()
baton_add_folders(baton runtime routes)
baton_embed_files(baton cuda_kernels.inc ${CMAKE_CURRENT_SOURCE_DIR}/kernels)

# What the loader does not find is looked for beside the headers, which other machines lack.
set(header_folders)
if(NOT BATON_PORTABLE)
  get_target_property(header_folders baton_cuda_headers INTERFACE_INCLUDE_DIRECTORIES)
endif()
list(JOIN header_folders ":" header_folders)
set_source_files_properties(runtime/library.cpp TARGET_DIRECTORY baton PROPERTIES
                            COMPILE_DEFINITIONS BATON_CUDA_HEADER_DIRS="${header_folders}")
