// The ops. Each takes its arguments in the order of its C++ options, and then a Call.
#include "binding.hpp"
#include "runtime/write_listener.hpp"

namespace baton::python {
namespace {

using namespace nb::literals;

Tensor apply_function(std::string_view name, const std::vector<TensorOrNumber>& given, Call call) {
  const auto at = [&](int i) { return argument_of(given.at(i)); };
  if (given.size() == 1) return elementwise(name, {at(0)}, call);
  return given.size() == 2 ? elementwise(name, {at(0), at(1)}, call) : elementwise(name, {at(0), at(1), at(2)}, call);
}

void bind_products(nb::module_& module) {
  module.def(
      "matmul",
      [](const Tensor& a, const Tensor& b, bool transpose_a, bool transpose_b, double alpha, double beta,
         const Name& dtype, const Name& precision, Call call) {
        return matmul(
            a, b,
            {transpose_a, transpose_b, alpha, beta, parsed(dtype, parse_dtype), parsed(precision, parse_precision)},
            call);
      },
      ReleasesGil{});
  module.def(
      "linear",
      [](const Tensor& x, const Tensor& weight, const Maybe& bias, const Name& precision, Call call) {
        return linear(x, weight, bias, {parsed(precision, parse_precision)}, call);
      },
      ReleasesGil{});
  module.def(
      "attention",
      [](const Tensor& query, const Tensor& key, const Tensor& value, const Maybe& mask, bool is_causal,
         std::optional<double> scale, bool enable_gqa,
         Call call) { return attention(query, key, value, {mask, is_causal, scale, enable_gqa}, call); },
      ReleasesGil{});
}

void bind_reductions(nb::module_& module) {
  module.def("softmax", &softmax, ReleasesGil{});
  module.def("log_softmax", &log_softmax, ReleasesGil{});
  using Reduction = std::pair<const char*, Tensor (*)(const Tensor&, const ReduceOptions&, Call)>;
  for (const auto& [name, reduction] :
       {Reduction{"sum", sum}, {"mean", mean}, {"max", max}, {"min", min}, {"argmax", argmax}, {"argmin", argmin}}) {
    module.def(
        name,
        [op = reduction](const Tensor& x, const std::optional<Sizes>& axes, bool keepdims, Call call) {
          return op(x, {axes_of(axes), keepdims}, call);
        },
        ReleasesGil{});
  }
  for (const auto& [name, spread] : {std::pair{"var", &var}, std::pair{"std", &stddev}}) {
    module.def(
        name,
        [op = spread](const Tensor& x, const std::optional<Sizes>& axes, bool keepdims, double correction, Call call) {
          return op(x, {axes_of(axes), keepdims, correction}, call);
        },
        ReleasesGil{});
  }
}

void bind_kernels(nb::module_& module) {
  nb::class_<Element>(module, "Element")
      .def_static("of_number", [](const Number& number) { return detail::Elements::number(scalar_of(number)); })
      .def_static("of_input", &detail::Elements::input)
      .def_static("of_call", &detail::Elements::call);
  module.def(
      "map",
      [](const Element& result, const std::vector<Tensor>& inputs, Call call) {
        return detail::Elements::map(result, inputs, call);
      },
      ReleasesGil{});

  const nb::class_<KernelArgument> opaque_argument(module, "KernelArgument");
  module.def("tensor_argument",
             [](const Tensor& tensor, bool is_written) { return is_written ? writes(tensor) : reads(tensor); });
  module.def("number_argument", [](const Number& number, std::string_view dtype, const Name& name) {
    KernelArgument argument;
    argument.number = scalar_of(number);
    argument.dtype = parse_dtype(dtype);
    return name ? parameter(*name, argument) : argument;
  });
  using Three = std::array<int64_t, 3>;
  nb::class_<Kernel>(module, "Kernel")
      .def(nb::init<Device, std::string, std::string>(), ReleasesGil{})
      .def("device", [](const Kernel& self) { return self.device(); })
      .def_static("of_function",
                  [](std::string name, int argument_count, const Callable& body) {
                    return Kernel{std::move(name), argument_count,
                                  [function = PythonFunction{body}](const KernelGroup& group) {
                                    const auto three = [](const Grid& grid) { return Three{grid.x, grid.y, grid.z}; };
                                    std::vector<std::uintptr_t> addresses;
                                    for (void* argument : group.arguments)
                                      addresses.push_back(reinterpret_cast<std::uintptr_t>(argument));
                                    function(three(group.index), three(group.count), three(group.threads), addresses);
                                  }};
                  })
      .def(
          "launch",
          [](const Kernel& self, Three groups, Three threads, const std::vector<KernelArgument>& arguments,
             const std::optional<Stream>& stream) {
            // One argument may serve many launches.
            for (const KernelArgument& argument : arguments) {
              if (argument.is_written) note_write(argument.tensor->buffer());
            }
            self.launch(std::make_from_tuple<Grid>(groups), std::make_from_tuple<Grid>(threads), arguments, stream);
          },
          ReleasesGil{});
}

}  // namespace

void bind_ops(nb::module_& module) {
  nb::class_<CallOptions>(module, "Call")
      .def(
          "__init__",
          [](CallOptions* self, const Maybe& out, std::string route, const std::optional<Stream>& stream,
             const Name& tuning, std::string device, Holder<Orchestrator>* orchestrator, Explanation* explanation) {
            new (self) CallOptions{out,
                                   std::move(route),
                                   stream,
                                   parsed(tuning, parse_tuning),
                                   std::move(device),
                                   orchestrator == nullptr ? nullptr : orchestrator->handle.get(),
                                   explanation};
          },
          "out"_a.none(), "route"_a, "stream"_a.none(), "tuning"_a.none(), "device"_a, "orchestrator"_a.none(),
          "explanation"_a.none(), nb::keep_alive<1, 7>{}, nb::keep_alive<1, 8>{});
  module.def("elementwise", apply_function, ReleasesGil{});
  module.def(
      "cast", [](const Tensor& x, std::string_view dtype, Call call) { return cast(x, parse_dtype(dtype), call); },
      ReleasesGil{});
  module.def("copy", &copy, ReleasesGil{});
  bind_products(module);
  bind_reductions(module);
  bind_kernels(module);
}

}  // namespace baton::python
