// What the parts of the extension share. It is the thin half of the package: defaults, conversions and documents are in
// the Python half.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "baton/baton.hpp"
#include "core/text.hpp"

namespace baton::python {

namespace nb = nanobind;

/// Lets go of the GIL for as long as it lives. A daemon thread that comes back while the interpreter ends sleeps for
/// good.
class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { take_back(thread_); }

 private:
  [[gnu::noinline]] static void take_back(PyThreadState* thread);

  PyThreadState* thread_;
};

/// For every call that may wait or take one of Baton's locks, whose holder may be waiting for the GIL to log.
using ReleasesGil = nb::call_guard<WithoutGil>;

using Sizes = std::vector<int64_t>;
using Two = std::array<int64_t, 2>;
using Four = std::array<int64_t, 4>;
using Number = std::variant<bool, int64_t, double>;
using Name = std::optional<std::string>;

inline Sizes sizes_of(const Dims& dims) { return {dims.begin(), dims.end()}; }
inline Pair pair_of(const Two& two) { return {two[0], two[1]}; }
inline Padding padding_of(const Four& four) { return {four[0], four[1], four[2], four[3]}; }
inline Scalar scalar_of(const Number& number) {
  return std::visit([](auto value) { return Scalar{value}; }, number);
}

template <class Parse>
auto parsed(const Name& name, const Parse& parse) {
  return name ? std::optional{parse(*name)} : std::nullopt;
}

/// The value of an enum whose values have these names, in order.
template <class Enum>
Enum named(std::string_view what, std::string_view name, std::initializer_list<std::string_view> names) {
  const auto* const found = std::ranges::find(names, name);
  if (found == names.end()) fail("{} is {}, but must be one of {}", what, in_quotes(name), joined(names));
  return static_cast<Enum>(found - names.begin());
}

/// A handle whose destructor may wait for a thread that needs the GIL.
template <class Handle>
struct Holder {
  explicit Holder(Handle handle) : handle(std::move(handle)) {}
  Holder(const Holder&) = default;
  Holder& operator=(const Holder&) = delete;
  ~Holder() {
    std::optional<WithoutGil> unlocked;
    if (PyGILState_Check() != 0) unlocked.emplace();
    handle.reset();
  }

  Handle* operator->() { return &*handle; }

  std::optional<Handle> handle;
};

/// Runs `action` with the GIL, on any thread, unless the interpreter is on its way out.
void with_python(const std::function<void()>& action);
/// Writes to the `logging` logger of that name. Without a name it is empty.
Logger logger_named(const Name& name);

void bind_runtime(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_reports(nb::module_& module);
void bind_managers(nb::module_& module);
void bind_graph(nb::module_& module);

}  // namespace baton::python
