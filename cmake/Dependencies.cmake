# Every dependency comes from the system's package manager and is used header-only, so that what is built needs
# nothing installed beside it.

function(baton_missing name apt brew conda)
  message(FATAL_ERROR "Baton needs ${name}. Install it with one of:\n"
                      "  sudo apt-get install ${apt}\n"
                      "  brew install ${brew}\n"
                      "  conda install -c conda-forge ${conda}\n")
endfunction()

# Defines the target baton_NAME, which puts `header` on the include path.
function(baton_require_headers name header apt brew conda)
  find_path(BATON_${name}_INCLUDE_DIR ${header})
  if(NOT BATON_${name}_INCLUDE_DIR)
    baton_missing(${name} ${apt} ${brew} ${conda})
  endif()
  add_library(baton_${name} INTERFACE)
  target_include_directories(baton_${name} SYSTEM INTERFACE ${BATON_${name}_INCLUDE_DIR})
endfunction()

baton_require_headers(fmt fmt/format.h libfmt-dev fmt fmt)
baton_require_headers(highway hwy/highway.h libhwy-dev highway libhwy)
baton_require_headers(json nlohmann/json.hpp nlohmann-json3-dev nlohmann-json nlohmann_json)
baton_require_headers(protozero protozero/pbf_reader.hpp libprotozero-dev protozero protozero)
baton_require_headers(xxhash xxhash.h libxxhash-dev xxhash xxhash)
target_compile_definitions(baton_fmt INTERFACE FMT_HEADER_ONLY)

find_package(Threads REQUIRED)
