// What the extension's files share. The extension is kept thin: default values, argument conversion and docstrings are
// in the Python package.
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
#include "interpreter.hpp"

namespace baton::python {

using Sizes = std::vector<int64_t>;
using Two = std::array<int64_t, 2>;
using Four = std::array<int64_t, 4>;
using Number = std::variant<bool, int64_t, double>;
using TensorOrNumber = std::variant<Tensor, bool, int64_t, double>;
using Name = std::optional<std::string>;
using Maybe = std::optional<Tensor>;
using Call = const CallOptions&;

inline Sizes sizes_of(const Dims& dims) { return {dims.begin(), dims.end()}; }
inline Pair pair_of(const Two& two) { return {two[0], two[1]}; }
inline Padding padding_of(const Four& four) { return {four[0], four[1], four[2], four[3]}; }
inline Scalar scalar_of(const Number& number) {
  return std::visit([](auto value) { return Scalar{value}; }, number);
}

inline Argument argument_of(const TensorOrNumber& given) {
  return std::visit([](const auto& value) { return Argument{value}; }, given);
}
inline Axes axes_of(const std::optional<Sizes>& axes) { return axes ? Axes{Dims{*axes}} : Axes{}; }

/// The package's `DType`.
inline nb::object python_dtype(DType dtype) {
  return nb::module_::import_("baton._dtypes").attr("DType")(to_string(dtype));
}

/// A last overload for a function that users call directly, so that they get `usage` and not a list of signatures.
inline auto refusing(const char* usage) {
  return [usage](const nb::args& /*given*/, const nb::kwargs& /*named*/) { throw InvalidType{usage}; };
}
inline nb::sig refusing_init() {
  return nb::sig{"def __init__(self, *args: typing.Never, **kwargs: typing.Never) -> None"};
}

/// A class whose objects users read, and only Baton makes.
template <class Value>
nb::class_<Value> result_class(nb::module_& module, const char* name, const auto&... doc) {
  return nb::class_<Value>{module, name, doc...}.def("__init__", refusing("only Baton makes objects of this class"),
                                                     refusing_init());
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

/// The C++ side of a Python object whose destructor waits for its tasks. Their callbacks need the GIL, so it is
/// released meanwhile. So a Holder, unless it was moved from, must be destroyed with the GIL held.
template <class Handle>
struct Holder {
  explicit Holder(Handle handle) : handle(std::make_unique<Handle>(std::move(handle))) {}
  Holder(Holder&&) noexcept = default;
  ~Holder() {
    if (has_abandoned_threads()) static_cast<void>(handle.release());  // Its worker may be one of them.
    if (!handle) return;
    const WithoutGil unlocked;
    handle.reset();
  }

  Handle* operator->() { return handle.get(); }

  std::unique_ptr<Handle> handle;
};

/// Writes to the `logging` logger of that name. Without a name it is empty.
Logger logger_named(const Name& name);

/// `__dlpack__` for NumPy, which imports only CPU arrays: it presents any memory that the host can see as the CPU's.
nb::object export_to_numpy(const Tensor& tensor, const nb::kwargs& ignored);

void bind_runtime(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_layers(nb::module_& module);
void bind_arrays(nb::module_& module);
void bind_reports(nb::module_& module);
void bind_managers(nb::module_& module);
void bind_graph(nb::module_& module);

}  // namespace baton::python
