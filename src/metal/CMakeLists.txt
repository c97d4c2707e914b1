include(${PROJECT_SOURCE_DIR}/cmake/EmbedFiles.cmake)

# It needs no header or library of Apple's, so every system builds it.
target_sources(baton PRIVATE metal.cpp)
baton_add_folders(baton runtime routes vendor)
baton_embed_files(baton metal_kernels.inc ${CMAKE_CURRENT_SOURCE_DIR}/kernels)
