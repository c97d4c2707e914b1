#include "core/threads/affinity.hpp"

#if defined(__linux__)
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <vector>

#include "core/environment.hpp"

namespace baton {
namespace {

bool asks_openmp_to_bind() {
  return std::ranges::any_of(std::array{"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"},
                             [](const char* name) { return environment(name).has_value(); });
}

/// The paths of the OpenMP runtimes in the process. Each Python package may bring its own, under a mangled name.
std::vector<std::string> openmp_runtimes() {
  std::vector<std::string> paths;
  const auto visit = [](dl_phdr_info* library, std::size_t /*size*/, void* found) {
    const std::string_view path = library->dlpi_name;
    const std::string_view name = path.substr(path.rfind('/') + 1);
    if (name.starts_with("libgomp") || name.starts_with("libomp") || name.starts_with("libiomp")) {
      static_cast<std::vector<std::string>*>(found)->emplace_back(path);
    }
    return 0;
  };
  dl_iterate_phdr(visit, &paths);
  return paths;
}

std::vector<cpu_set_t> places_of(const std::string& runtime) {
  const std::unique_ptr<void, int (*)(void*)> library{dlopen(runtime.c_str(), RTLD_LAZY | RTLD_NOLOAD), dlclose};
  if (!library) return {};
  const auto count_places = reinterpret_cast<int (*)()>(dlsym(library.get(), "omp_get_num_places"));
  const auto count_processors = reinterpret_cast<int (*)(int)>(dlsym(library.get(), "omp_get_place_num_procs"));
  const auto list_processors = reinterpret_cast<void (*)(int, int*)>(dlsym(library.get(), "omp_get_place_proc_ids"));
  if (count_places == nullptr || count_processors == nullptr || list_processors == nullptr) return {};

  std::vector<cpu_set_t> places(count_places());
  for (int place = 0; place < places.size(); ++place) {
    std::vector<int> processors(count_processors(place));
    list_processors(place, processors.data());
    for (const int processor : processors) CPU_SET(processor, &places[place]);
  }
  return places;
}

}  // namespace

std::optional<cpu_set_t> process_affinity() {
  cpu_set_t own;
  cpu_set_t of_main;
  if (sched_getaffinity(0, sizeof own, &own) != 0 || sched_getaffinity(getpid(), sizeof of_main, &of_main) != 0) {
    return std::nullopt;
  }
  cpu_set_t allowed;
  CPU_OR(&allowed, &own, &of_main);
  if (!asks_openmp_to_bind()) return allowed;

  for (const std::string& runtime : openmp_runtimes()) {
    const std::vector<cpu_set_t> places = places_of(runtime);
    // A mask that is none of the places was set by the program, and not by this runtime.
    const auto is_bound_to = [&](const cpu_set_t& place) {
      return CPU_EQUAL(&place, &of_main) || CPU_EQUAL(&place, &own);
    };
    if (std::ranges::none_of(places, is_bound_to)) continue;
    for (const cpu_set_t& place : places) CPU_OR(&allowed, &allowed, &place);
  }
  // LLVM's runtime binds any thread that asks it a question.
  sched_setaffinity(0, sizeof own, &own);
  return allowed;
}

}  // namespace baton
#endif
