# Without BATON_FUZZ the targets are not built, but the lint still finds their flags.
foreach(reader npy onnx store)
  add_executable(fuzz_${reader} ${reader}.cpp)
  target_include_directories(fuzz_${reader} PRIVATE ${PROJECT_SOURCE_DIR}/cli/files)
  target_link_libraries(fuzz_${reader} PRIVATE baton baton_internal)
  if(BATON_FUZZ)
    target_compile_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer-no-link)
    target_link_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer)
  else()
    set_target_properties(fuzz_${reader} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endforeach()

if(BATON_FUZZ)
  target_sources(fuzz_npy PRIVATE ${PROJECT_SOURCE_DIR}/cli/files/npy.cpp)
  # The readers and what they feed report their coverage. The rest would only run slower for it.
  target_compile_options(baton PRIVATE -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp,stack-depth
                         -fsanitize-coverage-ignorelist=${CMAKE_CURRENT_SOURCE_DIR}/not_covered.txt)
endif()
