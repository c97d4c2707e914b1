# The plugin execution provider for ONNX Runtime. Its objects go into the shared library and the Python extension, so
# either file is the plugin. It needs only headers: ONNX Runtime hands over its functions when it loads the file.
if(NOT BATON_INSTALL AND NOT BATON_BUILD_PYTHON)
  return()
endif()

find_path(BATON_onnxruntime_INCLUDE_DIR onnxruntime_ep_c_api.h
          PATHS ${PROJECT_SOURCE_DIR}/build/onnxruntime/include $ENV{CONDA_PREFIX}/include
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
if(NOT BATON_onnxruntime_INCLUDE_DIR)
  message(STATUS "ONNX Runtime provider: left out, because the headers of ONNX Runtime 1.23 or later were not found. "
                 "conda-forge's onnxruntime-cpp has them")
  return()
endif()
message(STATUS "ONNX Runtime provider: headers in ${BATON_onnxruntime_INCLUDE_DIR}")

add_library(baton_provider OBJECT)
baton_add_folders(baton_provider ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(baton_provider PRIVATE baton_internal)
target_compile_options(baton_provider PRIVATE ${BATON_OPTIMISE_FOR_SIZE})
target_include_directories(baton_provider SYSTEM PRIVATE ${BATON_onnxruntime_INCLUDE_DIR})
