add_executable(surface_bench)
baton_add_folders(surface_bench .)
target_link_libraries(surface_bench PRIVATE baton baton_internal)
