# baton_internal: what any code that sees the library's inside is compiled with.

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_library(baton_internal INTERFACE)
target_compile_features(baton_internal INTERFACE cxx_std_20)
target_include_directories(baton_internal INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(baton_internal INTERFACE baton_fmt Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(baton_internal INTERFACE BATON_VERSION="${PROJECT_VERSION}")

# Options are structs whose fields default, and signed extents index containers throughout.
target_compile_options(baton_internal INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare
  $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition -Wno-restrict>  # GCC 12 warns of "a" + std::string.
  $<$<BOOL:${BATON_WARNINGS_AS_ERRORS}>:-Werror>)

# Adds the .cpp files of the folders given, and of the folders in them, to `target`.
function(baton_add_folders target)
  list(TRANSFORM ARGN APPEND "/*.cpp")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  target_sources(${target} PRIVATE ${sources})
endfunction()
