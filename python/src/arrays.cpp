// The ops of baton/array_ops.hpp, and what subscripts need besides.
#include "binding.hpp"
#include "graph/recording/graph_editor.hpp"

namespace baton::python {
namespace {

using SizeVector = std::vector<Size>;
using End = const std::optional<Size>&;

void bind_creation(nb::module_& module) {
  module.def(
      "full",
      [](const SizeVector& shape, const Number& value, std::string_view dtype, const Device& device) {
        return full(shape, scalar_of(value), parse_dtype(dtype), device);
      },
      ReleasesGil{});
  module.def(
      "full_like",
      [](const Tensor& like, const Number& value, const Name& dtype) {
        return full_like(like, scalar_of(value), parsed(dtype, parse_dtype));
      },
      ReleasesGil{});
  module.def(
      "arange",
      [](const Bound& start, const Bound& stop, const Number& step, const Name& dtype, const Device& device) {
        return arange(start, stop, scalar_of(step), parsed(dtype, parse_dtype), device);
      },
      ReleasesGil{});
}

void bind_rearranging(nb::module_& module) {
  module.def("concat", &concat, ReleasesGil{});
  module.def("stack", &stack, ReleasesGil{});
  module.def(
      "split", [](const Tensor& x, const SizeVector& sizes, int64_t axis) { return split(x, sizes, axis); },
      ReleasesGil{});
  module.def("split_evenly", nb::overload_cast<const Tensor&, int64_t, int64_t>(&split), ReleasesGil{});
  module.def("chunk", &chunk, ReleasesGil{});
  module.def("flatten", nb::overload_cast<const Tensor&, int64_t, int64_t>(&flatten), ReleasesGil{});
  module.def(
      "squeeze", [](const Tensor& x, const std::optional<Sizes>& axes) { return squeeze(x, axes_of(axes)); },
      ReleasesGil{});
  module.def(
      "pad",
      [](const Tensor& x, const SizeVector& amounts, std::string_view mode, const Number& value, Call call) {
        const auto kind = named<PadMode>("mode", mode, {"constant", "replicate", "reflect", "circular"});
        return pad(x, amounts, {kind, scalar_of(value)}, call);
      },
      ReleasesGil{});
  module.def("tril", &tril, ReleasesGil{});
  module.def("triu", &triu, ReleasesGil{});
  module.def(
      "einsum",
      [](std::string_view equation, const std::vector<Tensor>& operands, const Name& precision, Call call) {
        return einsum(equation, operands, {parsed(precision, parse_precision)}, call);
      },
      ReleasesGil{});
}

void bind_ordering(nb::module_& module) {
  module.def("cumsum", &cumsum, ReleasesGil{});
  module.def(
      "sort",
      [](const Tensor& x, int64_t axis, bool descending, Call call) {
        const Sorted sorted = sort(x, {axis, descending}, call);
        return std::pair{sorted.values, sorted.indices};
      },
      ReleasesGil{});
  module.def(
      "topk",
      [](const Tensor& x, const Size& k, int64_t axis, bool largest, Call call) {
        const Sorted sorted = topk(x, k, {axis, largest}, call);
        return std::pair{sorted.values, sorted.indices};
      },
      ReleasesGil{});
  module.def(
      "argsort",
      [](const Tensor& x, int64_t axis, bool descending, Call call) { return argsort(x, {axis, descending}, call); },
      ReleasesGil{});
}

void bind_indexing(nb::module_& module) {
  module.def("gather", &gather, ReleasesGil{});
  module.def("embedding", &embedding, ReleasesGil{});
  module.def("take_along_axis", &take_along_axis, ReleasesGil{});
  module.def(
      "index", [](const Tensor& x, const std::vector<Tensor>& indices) { return baton::index(x, indices); },
      ReleasesGil{});
  module.def(
      "index_put",
      [](const Tensor& x, const std::vector<Tensor>& indices, const TensorOrNumber& values) {
        return index_put(x, indices, argument_of(values));
      },
      ReleasesGil{});
  module.def(
      "scatter",
      [](const Tensor& x, int64_t axis, const Tensor& indices, const TensorOrNumber& source, std::string_view reduce,
         Call call) {
        const auto kind = named<ScatterReduce>("reduce", reduce, {"replace", "sum", "prod", "max", "min", "mean"});
        return scatter(x, axis, indices, argument_of(source), kind, call);
      },
      ReleasesGil{});
  module.def(
      "slice_scatter",
      [](const Tensor& x, const TensorOrNumber& source, int64_t axis, End start, End stop, int64_t step) {
        return slice_scatter(x, argument_of(source), axis, start, stop, step);
      },
      ReleasesGil{});
  module.def(
      "select_scatter",
      [](const Tensor& x, const TensorOrNumber& source, int64_t axis, const Size& position) {
        return select_scatter(x, argument_of(source), axis, position);
      },
      ReleasesGil{});
  module.def(
      "is_writable",
      [](const Tensor& x) { return x.is_recorded() ? GraphEditor::of(x)->is_writable(x) : !x.is_read_only(); },
      ReleasesGil{});
  module.def(
      "constant_beside",
      [](const Tensor& recorded, const Tensor& real) { return GraphEditor::of(recorded)->add_constant(real); },
      ReleasesGil{});
}

}  // namespace

void bind_arrays(nb::module_& module) {
  bind_creation(module);
  bind_rearranging(module);
  bind_ordering(module);
  bind_indexing(module);
}

}  // namespace baton::python
