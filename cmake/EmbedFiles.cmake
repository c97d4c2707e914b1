# Puts text files into a program, for kernels that are compiled at run time.

if(CMAKE_SCRIPT_MODE_FILE)
  set(entries "")
  foreach(path ${FILES})
    cmake_path(GET path FILENAME name)
    file(READ ${path} text)
    string(APPEND entries "{\"${name}\", R\"embedded(${text})embedded\"},\n")
  endforeach()
  file(WRITE ${OUTPUT} "${entries}")
  return()
endif()

# Lets the sources of `target` include `name`, which lists the files in `folder` as initialisers: {"name", "text"},
function(baton_embed_files target name folder)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/embedded/${name})
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} "-DFILES=${files}" -DOUTPUT=${output} -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${files} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    COMMENT "Embedding ${name}"
    VERBATIM)
  string(MAKE_C_IDENTIFIER embed_${name} step)
  add_custom_target(${step} DEPENDS ${output})
  add_dependencies(${target} ${step})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
endfunction()
