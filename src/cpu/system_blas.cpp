#include "cpu/system_blas.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <filesystem>

#include "backend/shared_library.hpp"
#include "core/environment.hpp"
#include "core/lazy.hpp"
#include "core/text.hpp"
#include "core/threads/float_mode.hpp"

namespace baton::cpu {
namespace {

std::atomic<bool> has_looked{false};

std::vector<std::string> library_names() {
  if (const auto chosen = environment("BATON_BLAS")) return {*chosen};
#if defined(__APPLE__)
  return {"/System/Library/Frameworks/Accelerate.framework/Accelerate"};
#else
  return {"libopenblas.so.0", "libmkl_rt.so.2", "libmkl_rt.so"};
#endif
}

/// OpenBLAS's threads reserve their memory as they start, in the background. One product that they all take part in
/// waits for that, so that a limit which the program sets afterwards can't catch them at it.
void wait_for_threads(const SystemBlas& blas) {
  constexpr int64_t side = 512;
  constexpr int64_t depth = 8;
  const std::vector<float> operand(side * depth);
  std::vector<float> product(side * side);
  blas.sgemm(SystemBlas::row_major, SystemBlas::as_is, SystemBlas::as_is, side, side, depth, 1, operand.data(), depth,
             operand.data(), side, 0, product.data(), side);
}

SystemBlas load() {
  SystemBlas blas{.status = {.name = "BLAS"}};
  // The library's threads keep the floating-point mode of the thread that starts them.
  const FloatMode callers_mode = FloatMode::current();
  FloatMode{}.install();
  try {
    if (is_address_space_limited())
      throw DeviceError{"not loaded, because it can hang when the address space is limited"};
    const SharedLibrary library{library_names()};
    library.bind(blas.sgemm, "cblas_sgemm");
    library.bind(blas.dgemm, "cblas_dgemm");
    for (const char* symbol : {"openblas_get_num_threads", "MKL_Get_Max_Threads"}) {
      if (library.find(symbol) != nullptr) library.bind(blas.thread_count, symbol);
    }
    const auto configuration = reinterpret_cast<const char* (*)()>(library.find("openblas_get_config"));
    blas.status.detail = configuration != nullptr ? configuration() : library.name();
    blas.status.loaded = true;
    if (configuration != nullptr) wait_for_threads(blas);
  } catch (const DeviceError& error) {
    blas.status.detail = error.what();
  }
  callers_mode.install();
  has_looked = true;
  return blas;
}

}  // namespace

const SystemBlas& SystemBlas::get() {
  return once([] { return load(); });
}

bool is_address_space_limited() {
  return std::ranges::any_of(std::array{RLIMIT_AS, RLIMIT_DATA}, [](auto resource) {
    rlimit limit{};
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  });
}

bool SystemBlas::was_looked_for() { return has_looked; }

std::string SystemBlas::installed() {
  namespace fs = std::filesystem;
  std::string name = library_names().front();
  for (const char* folder : {"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib"}) {
    std::error_code missing;
    const fs::path file = fs::canonical(fs::path{folder} / name, missing);
    if (!missing) return formatted("{} of {} bytes", file.filename().string(), fs::file_size(file, missing));
  }
  return name;
}

}  // namespace baton::cpu
