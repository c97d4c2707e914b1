include(${PROJECT_SOURCE_DIR}/cmake/EmbedFiles.cmake)

if(BATON_PORTABLE AND NOT APPLE)
  target_sources(baton PRIVATE absent.cpp)
  return()
endif()

# It needs no header or library of Apple's, so every system can build it, and test it on the double.
target_sources(baton PRIVATE metal.cpp)
baton_add_folders(baton runtime routes vendor)
baton_embed_files(baton metal_kernels.inc ${CMAKE_CURRENT_SOURCE_DIR}/kernels)
