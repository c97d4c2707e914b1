// Which kernel tables this processor runs. kernels/ is compiled once for each width of vector. The optional dot-product
// instructions are inline assembly in those same objects, and a table only says which of them routes may ask for.
#include "core/lazy.hpp"
#include "core/threads/topology.hpp"
#include "cpu/machine.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

namespace baton::cpu {

#if defined(__x86_64__)
namespace avx512 {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace ssse3 {
extern const Kernels kernels;
}
#else
namespace neon {
extern const Kernels kernels;
}
#endif

namespace {

Kernels extended(Kernels kernels, std::string_view name, ByteDots byte_dots, Bf16Dots bf16_dots = Bf16Dots::none) {
  kernels.name = name;
  kernels.byte_dots = byte_dots;
  kernels.bf16_dots = bf16_dots;
  return kernels;
}

#if defined(__x86_64__)

/// Older compilers' `__builtin_cpu_supports` does not know it.
bool has_avx_vnni() {
  constexpr unsigned avx_vnni_bit = 1U << 4;
  unsigned eax = 0;
  unsigned unused = 0;
  return __get_cpuid_count(7, 1, &eax, &unused, &unused, &unused) != 0 && (eax & avx_vnni_bit) != 0;
}

std::vector<Kernels> detect_kernels() {
  __builtin_cpu_init();
  const bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512bw");
  const ByteDots evex = has_avx512 && __builtin_cpu_supports("avx512vnni") ? ByteDots::evex_vnni : ByteDots::none;
  const ByteDots narrow = has_avx2 && has_avx_vnni() ? ByteDots::vex_vnni : evex;

  std::vector<Kernels> tables;
  const Bf16Dots bf16 = __builtin_cpu_supports("avx512bf16") ? Bf16Dots::dot : Bf16Dots::none;
  if (has_avx512) tables.push_back(extended(avx512::kernels, "avx512", evex, bf16));
  if (narrow != ByteDots::none) tables.push_back(extended(avx2::kernels, "avx_vnni", narrow));
  if (evex != ByteDots::none) tables.push_back(extended(avx2::kernels, "avx512vl_vnni", evex));
  if (has_avx2) tables.push_back(avx2::kernels);
  if (__builtin_cpu_supports("ssse3")) tables.push_back(ssse3::kernels);
  return tables;
}

#else

std::vector<Kernels> detect_kernels() {
#if defined(__APPLE__)
  const bool has_sdot = system_number("hw.optional.arm.FEAT_DotProd") != 0;
  const bool has_i8mm = system_number("hw.optional.arm.FEAT_I8MM") != 0;
  const bool has_bf16 = system_number("hw.optional.arm.FEAT_BF16") != 0;
#else
  const bool has_sdot = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  const bool has_i8mm = (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
  const bool has_bf16 = (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
#endif
  std::vector<Kernels> tables;
  if (has_sdot && has_i8mm) {
    tables = {extended(neon::kernels, "neon_i8mm", ByteDots::mmla, has_bf16 ? Bf16Dots::mmla : Bf16Dots::none),
              extended(neon::kernels, "neon_usdot", ByteDots::usdot, has_bf16 ? Bf16Dots::dot : Bf16Dots::none)};
#if defined(__APPLE__)
    // Apple's cores are reported to issue a matrix instruction at half the rate of a dot product, which leaves no gain.
    std::swap(tables[0], tables[1]);
#endif
  }
  if (has_sdot) tables.push_back(extended(neon::kernels, "neon_dotprod", ByteDots::sdot));
  tables.push_back(neon::kernels);
  return tables;
}

#endif

}  // namespace

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> supported;
  for (const Kernels& kernels : once([] { return detect_kernels(); })) supported.push_back(&kernels);
  return supported;
}

}  // namespace baton::cpu
