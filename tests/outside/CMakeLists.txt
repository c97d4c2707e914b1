# A user's project. It takes Baton from BATON_SOURCE if that is set, and else from where it was installed.
cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES CXX)

if(BATON_SOURCE)
  add_subdirectory(${BATON_SOURCE} baton)
else()
  find_package(baton 0.1 REQUIRED)
endif()

# Between them, the examples use every public class.
file(GLOB sources ../../examples/*.cpp)
foreach(source main.cpp ${sources})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE baton::baton)
endforeach()
