# Stand-ins for NVIDIA's libraries, with their file names. stubs.hpp says how a test sets them up.
set(folder ${CMAKE_CURRENT_BINARY_DIR})
function(baton_add_cuda_stub subfolder name version source)
  set(target stub_${subfolder}_${name}_${version})
  add_library(${target} SHARED ${source})
  target_link_libraries(${target} PRIVATE baton_cuda_headers)
  target_compile_features(${target} PRIVATE cxx_std_20)
  # A stub leaves out the parameters that it ignores, which UBSan would take for a call through the wrong type.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:Clang,AppleClang>:-fno-sanitize=function>)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SUFFIX .so.${version} CXX_VISIBILITY_PRESET default
                                             LIBRARY_OUTPUT_DIRECTORY ${folder}/${subfolder})
  add_dependencies(cuda_tests ${target})
endfunction()

baton_add_cuda_stub(driver cuda 1 driver.cpp)
baton_add_cuda_stub(libraries cudnn 9 cudnn.cpp)
baton_add_cuda_stub(broken cuda 1 broken.cpp)
foreach(major 12 13)
  baton_add_cuda_stub(libraries nvrtc ${major} nvrtc.cpp)
  target_compile_definitions(stub_libraries_nvrtc_${major} PRIVATE STUB_MAJOR=${major})
  baton_add_cuda_stub(broken nvrtc ${major} broken.cpp)
endforeach()
target_compile_definitions(cuda_tests PRIVATE BATON_CUDA_STUBS="${folder}")
