file(GLOB runtime_sources CONFIGURE_DEPENDS *.cpp evaluator/*.cpp routes/*.cpp)
baton_add_sources(baton ${runtime_sources})
target_link_libraries(baton PRIVATE baton_highway)

# Compiles kernels/ into the namespace baton::cpu::NAME. The instruction set is switched on by Highway's pragma and not
# by a flag, because a flag would also reach the standard library's inline functions, and the linker could then hand
# those copies to a processor that can't run them.
function(baton_add_instruction_set name)
  baton_add_numeric_library(baton_cpu_${name} kernels)
  target_link_libraries(baton_cpu_${name} PRIVATE baton_highway)
  target_compile_definitions(baton_cpu_${name} PRIVATE BATON_ISA=${name} HWY_COMPILE_ONLY_STATIC ${ARGN})
  # GCC's SLP vectoriser loads the fields of a kernel's arguments in pairs. Such a load can't be forwarded from the
  # caller's stores, so it waits until all the output of the call before has reached the cache.
  target_compile_options(baton_cpu_${name} PRIVATE
    -fwrapv -fno-strict-aliasing -fno-math-errno -fno-trapping-math -fopenmp-simd
    $<$<CXX_COMPILER_ID:GNU>:-fno-tree-slp-vectorize> $<IF:$<CXX_COMPILER_ID:GNU>,-fpeel-loops,-Wno-pass-failed>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  baton_add_instruction_set(avx512 HWY_BASELINE_TARGETS=HWY_AVX3)
  baton_add_instruction_set(avx2 HWY_BASELINE_TARGETS=HWY_AVX2)
  baton_add_instruction_set(ssse3 HWY_BASELINE_TARGETS=HWY_SSSE3)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  baton_add_instruction_set(neon "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
else()
  message(FATAL_ERROR "Baton runs on x86-64 and AArch64, and this is ${CMAKE_SYSTEM_PROCESSOR}")
endif()
