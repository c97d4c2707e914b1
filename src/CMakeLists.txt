add_library(baton STATIC)
add_library(baton::baton ALIAS baton)
target_compile_features(baton PUBLIC cxx_std_20)
target_include_directories(baton PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(baton PRIVATE baton_internal baton_json baton_protozero baton_xxhash)

baton_add_folders(baton core problem backend runtime routing ops graph onnx check)
add_subdirectory(cpu)
add_subdirectory(cuda)
