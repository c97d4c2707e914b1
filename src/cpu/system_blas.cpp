#include "cpu/system_blas.hpp"

#include <atomic>
#include <filesystem>

#include "backend/shared_library.hpp"
#include "core/environment.hpp"
#include "core/lazy.hpp"
#include "core/text.hpp"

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

SystemBlas load() {
  SystemBlas blas{.status = {.name = "BLAS"}};
  try {
    const SharedLibrary library{library_names()};
    library.bind(blas.sgemm, "cblas_sgemm");
    library.bind(blas.dgemm, "cblas_dgemm");
    for (const char* symbol : {"openblas_get_num_threads", "MKL_Get_Max_Threads"}) {
      if (library.find(symbol) != nullptr) library.bind(blas.thread_count, symbol);
    }
    const auto configuration = reinterpret_cast<const char* (*)()>(library.find("openblas_get_config"));
    blas.status.detail = configuration != nullptr ? configuration() : library.name();
    blas.status.loaded = blas.status.detail.find("USE64BITINT") == std::string::npos;
    if (!blas.status.loaded) blas.status.detail = library.name() + " takes 64-bit sizes";
  } catch (const DeviceError& error) {
    blas.status.detail = error.what();
  }
  has_looked = true;
  return blas;
}

}  // namespace

const SystemBlas& SystemBlas::get() {
  return once([] { return load(); });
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
