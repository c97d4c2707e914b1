# baton_internal: the compile settings for any code that includes the library's internal headers.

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

# Two warnings are off: option structs leave fields to their defaults, and signed extents index containers throughout.
target_compile_options(baton_internal INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare
  $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition -Wno-restrict>  # GCC 12 warns of "a" + std::string.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>  # GCC treats a unity build's sources as headers.
  $<$<BOOL:${BATON_WARNINGS_AS_ERRORS}>:-Werror>)

# For code whose speed nobody sees, which this makes a third smaller. Clang's builds are small enough without it.
set(BATON_OPTIMISE_FOR_SIZE $<$<AND:$<CXX_COMPILER_ID:GNU>,$<CONFIG:Release>>:-Os>)

# Adds the given .cpp files to `target`. A unity build compiles each folder as one translation unit, in a quarter of the
# time, so file-local names must be unique within a folder.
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

# As `baton_add_sources`, for every .cpp file under the given folders.
function(baton_add_folders target)
  list(TRANSFORM ARGN APPEND "/*.cpp")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  baton_add_sources(${target} ${sources})
endfunction()

# A part of the library that loops over elements, from the given folders. A build that only runs tests can leave the rest
# unoptimised, which halves the time to compile it.
function(baton_add_numeric_library target)
  add_library(${target} OBJECT)
  baton_add_folders(${target} ${ARGN})
  target_link_libraries(${target} PRIVATE baton_internal)
  target_compile_options(${target} PRIVATE ${BATON_NUMERIC_FLAGS})
  target_sources(baton PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()
