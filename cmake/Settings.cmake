# baton_internal: what any code that sees the library's inside is compiled with.

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Only the public headers make what they declare visible.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

add_library(baton_internal INTERFACE)
target_compile_features(baton_internal INTERFACE cxx_std_20)
target_include_directories(baton_internal INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(baton_internal INTERFACE baton_fmt Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(baton_internal INTERFACE BATON_VERSION="${PROJECT_VERSION}")

# Options are structs whose fields default, and signed extents index containers throughout.
target_compile_options(baton_internal INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare
  $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition -Wno-restrict>  # GCC 12 warns of "a" + std::string.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>  # It takes the files of a unity build for headers.
  $<$<BOOL:${BATON_WARNINGS_AS_ERRORS}>:-Werror>)

# Adds the .cpp files given to `target`. Those of one folder compile as one, in a quarter of the time, so the names that
# are local to a file must differ from those of its neighbours.
function(baton_add_sources target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${BATON_UNITY} UNITY_BUILD_MODE GROUP)
  foreach(source ${ARGN})
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    target_sources(${target} PRIVATE ${source})
    set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# The same for all in the folders given, and in the folders in them.
function(baton_add_folders target)
  list(TRANSFORM ARGN APPEND "/*.cpp")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  baton_add_sources(${target} ${sources})
endfunction()
