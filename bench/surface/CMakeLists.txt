add_executable(surface_bench)
baton_add_folders(surface_bench .)
set_target_properties(surface_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(surface_bench PRIVATE baton baton_internal)
