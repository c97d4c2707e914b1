add_executable(soak main.cpp)
target_link_libraries(soak PRIVATE baton baton_internal)
