# The shared library, and what `cmake --install` puts beside it: headers, a CMake package and a pkg-config file.
include(CMakePackageConfigHelpers)

file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(baton_shared SHARED ${PROJECT_BINARY_DIR}/empty.cpp)
target_link_libraries(baton_shared PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,baton> $<TARGET_NAME_IF_EXISTS:baton_provider>)
target_compile_features(baton_shared PUBLIC cxx_std_20)
target_include_directories(baton_shared INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Versions are source compatible, but only the patch releases of one minor version are binary compatible.
set_target_properties(baton_shared PROPERTIES
  OUTPUT_NAME baton EXPORT_NAME baton
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
if(NOT APPLE)
  # The pool's threads never end, so dlclose must not take their code away.
  target_link_options(baton_shared PRIVATE LINKER:--version-script,${CMAKE_CURRENT_LIST_DIR}/exports.map LINKER:-z,nodelete)
endif()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/baton)
install(TARGETS baton_shared EXPORT baton)
install(DIRECTORY include/baton TYPE INCLUDE)
install(EXPORT baton NAMESPACE baton:: FILE baton-config.cmake DESTINATION ${package})
write_basic_package_version_file(baton-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/baton-config-version.cmake DESTINATION ${package})
install(FILES LICENSE TYPE DOC)

# The pkg-config file's paths are relative to the file itself, so that it works under any --prefix.
file(RELATIVE_PATH headers_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/baton.pc.in baton.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/baton.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
