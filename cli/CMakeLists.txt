baton_require_headers(cli11 CLI/CLI.hpp libcli11-dev cli11 cli11)
baton_require_headers(zlib zlib.h zlib1g-dev zlib zlib)

# The command is a function, which the executable and the Python package both call.
add_library(baton_command OBJECT)
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
baton_add_sources(baton_command command_line.cpp ${sources})
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP cli_parts)  # They are small, and share their headers.
target_include_directories(baton_command PUBLIC .)
target_link_libraries(baton_command PRIVATE baton baton_internal baton_cli11 baton_json baton_zlib)
target_compile_options(baton_command PRIVATE ${BATON_OPTIMISE_FOR_SIZE})

add_executable(baton_cli main.cpp)
target_link_libraries(baton_cli PRIVATE baton_command baton)

# The command looks for its MPI library beside itself, and where that is installed.
set(origin $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/baton)
set_target_properties(baton_cli PROPERTIES
  OUTPUT_NAME baton RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
  INSTALL_RPATH "${origin};${origin}/${libraries}" BUILD_WITH_INSTALL_RPATH ON)
if(BATON_INSTALL)
  install(TARGETS baton_cli)
endif()

set(MPI_CXX_SKIP_MPICXX ON)
if(BATON_PORTABLE)
  message(STATUS "MPI: left out, because it must match the launcher on the machine that runs it")
  return()
endif()
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  message(STATUS "MPI: left out, because it was not found")
  return()
endif()
add_library(baton_mpi MODULE ranks/mpi/mpi_ranks.cpp)
target_link_libraries(baton_mpi PRIVATE baton_internal MPI::MPI_CXX)
set_target_properties(baton_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin INSTALL_RPATH_USE_LINK_PATH ON)
add_dependencies(baton_cli baton_mpi)
if(BATON_INSTALL)
  install(TARGETS baton_mpi DESTINATION ${CMAKE_INSTALL_LIBDIR}/baton)
endif()
