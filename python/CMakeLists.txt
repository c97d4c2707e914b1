find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "Baton's Python package needs nanobind. Install it with: ${Python_EXECUTABLE} -m pip install nanobind")
endif()

# The build folder holds the whole package too, so that it can be imported from there.
set(package ${CMAKE_CURRENT_BINARY_DIR}/baton)
file(MAKE_DIRECTORY ${package})
file(GLOB old_links ${package}/*.py)
file(REMOVE ${package}/py.typed ${old_links})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/baton baton/*.py baton/py.typed)
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/baton/${module} ${package}/${module} SYMBOLIC)
endforeach()

# The extension is the package's one copy of the library. It is also the command, and ONNX Runtime's provider.
nanobind_add_module(baton_python NB_SUPPRESS_WARNINGS STABLE_ABI)
baton_add_folders(baton_python src)
set_target_properties(baton_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
target_link_libraries(baton_python PRIVATE baton baton_internal baton_command $<TARGET_NAME_IF_EXISTS:baton_provider>)
if(TARGET baton_provider)
  target_compile_definitions(baton_python PRIVATE BATON_HAS_PROVIDER)
endif()
if(LINUX)
  # No symbol of Baton's or of its dependencies may meet another copy in the process.
  target_link_options(baton_python PRIVATE LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                      $<$<BOOL:${BATON_PORTABLE}>:-static-libstdc++>)
endif()
nanobind_add_stub(baton_stub MODULE _core OUTPUT ${package}/_core.pyi PYTHON_PATH ${package} DEPENDS baton_python)

set(programs baton_python)
if(TARGET baton_mpi)
  set_target_properties(baton_python PROPERTIES INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
  add_dependencies(baton_python baton_mpi)
  list(APPEND programs baton_mpi)
endif()
install(TARGETS ${programs} DESTINATION baton COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${package}/_core.pyi DESTINATION baton COMPONENT python EXCLUDE_FROM_ALL)
