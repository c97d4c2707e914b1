add_executable(cpu_bench)
baton_add_folders(cpu_bench .)
target_compile_options(cpu_bench PRIVATE -O1)
target_link_libraries(cpu_bench PRIVATE baton baton_internal baton_json)
