baton_require_headers(cli11 CLI/CLI.hpp libcli11-dev cli11 cli11)

add_executable(baton_cli)
baton_add_folders(baton_cli .)
set_target_properties(baton_cli PROPERTIES OUTPUT_NAME baton RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(baton_cli PRIVATE baton baton_internal baton_cli11 baton_json)
# Parsing flags and printing take no time, but optimising them does.
target_compile_options(baton_cli PRIVATE -O0)
set_source_files_properties(npy.cpp resnet.cpp PROPERTIES COMPILE_OPTIONS -O2)
