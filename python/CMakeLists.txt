find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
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

nanobind_add_module(baton_python NB_SUPPRESS_WARNINGS)
baton_add_folders(baton_python src)
set_target_properties(baton_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
target_link_libraries(baton_python PRIVATE baton baton_internal)
# No symbol of Baton's or of its dependencies may meet another copy in the process.
target_link_options(baton_python PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)
nanobind_add_stub(baton_stub MODULE _core OUTPUT ${package}/_core.pyi PYTHON_PATH ${package} DEPENDS baton_python)

set(programs baton_python baton_cli)
if(TARGET baton_mpi)
  list(APPEND programs baton_mpi)
endif()
install(TARGETS ${programs} DESTINATION baton COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${package}/_core.pyi DESTINATION baton COMPONENT python EXCLUDE_FROM_ALL)
