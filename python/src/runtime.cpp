// Devices, streams and tensors.
#include <bit>

#include "binding.hpp"
#include "runtime/internal.hpp"
#include "runtime/size_formula.hpp"

namespace baton::python {
namespace {

using namespace nb::literals;

void bind_capabilities(nb::module_& module) {
  result_class<DeviceLimits>(module, "DeviceLimits")
      .def_ro("memory_bytes", &DeviceLimits::memory_bytes)
      .def_ro("max_buffer_bytes", &DeviceLimits::max_buffer_bytes)
      .def_ro("cache_bytes", &DeviceLimits::cache_bytes)
      .def_ro("group_memory_bytes", &DeviceLimits::group_memory_bytes)
      .def_ro("max_threads_per_group", &DeviceLimits::max_threads_per_group)
      .def_ro("compute_units", &DeviceLimits::compute_units);
  result_class<TensorCoreCapabilities>(module, "TensorCoreCapabilities", "All zero and empty where a device has none.")
      .def_ro("generation", &TensorCoreCapabilities::generation)
      .def_prop_ro("dtypes",
                   [](const TensorCoreCapabilities& cores) {
                     nb::typed<nb::list, nb::any> dtypes;
                     for (const DType dtype : cores.dtypes) dtypes.append(python_dtype(dtype));
                     return dtypes;
                   })
      .def_ro("tile_shapes", &TensorCoreCapabilities::tile_shapes)
      .def_ro("peak_rate", &TensorCoreCapabilities::peak_rate, "Dense f16 operations a second.");
  result_class<Capabilities>(module, "Capabilities", "What a device can do, as a value that compares and hashes.")
      .def_ro("family", &Capabilities::family)
      .def_ro("family_version", &Capabilities::family_version)
      .def_ro("has_blas", &Capabilities::has_blas)
      .def_ro("has_cnn", &Capabilities::has_cnn)
      .def_ro("has_neural_network", &Capabilities::has_neural_network)
      .def_ro("unified_memory", &Capabilities::unified_memory)
      .def_ro("limits", &Capabilities::limits)
      .def_ro("tensor_cores", &Capabilities::tensor_cores)
      .def(
          "__eq__",
          [](const Capabilities& self, nb::handle other) {
            return nb::isinstance<Capabilities>(other) && self == nb::cast<Capabilities>(other);
          },
          "other"_a.none())
      .def("__hash__", [](const Capabilities& self) { return std::hash<Capabilities>{}(self); })
      .def("__repr__", [](const Capabilities& self) { return to_string(self); });
}

/// Another library's stream, whose `owner` is kept until Baton has let go of it.
Stream borrow_stream(const Device& device, std::uintptr_t handle, nb::handle owner) {
  struct Borrowed {
    std::shared_ptr<PyObject> owner;
    Stream stream;
  };
  std::shared_ptr<PyObject> reference = shared_reference(owner);
  const WithoutGil unlocked;
  const auto borrowed =
      std::make_shared<Borrowed>(Borrowed{std::move(reference), Stream::wrap(device, std::bit_cast<void*>(handle))});
  return Internal::handle({borrowed, &Internal::state(borrowed->stream)});
}

/// Whether `other` is this device, its name, or PyTorch's device of that name. A name without a number means the first.
bool is_named_by(const Device& device, nb::handle other) {
  if (nb::isinstance<Device>(other)) return device == nb::cast<Device>(other);
  if (!nb::isinstance<nb::str>(other) && !nb::str{other.type()}.equal(nb::str{"<class 'torch.device'>"})) return false;
  const nb::str name{other};
  const std::string& id = device.id();
  return name.equal(nb::cast(id)) || (id.ends_with(":0") && name.equal(nb::cast(id.substr(0, id.size() - 2))));
}

void bind_devices(nb::module_& module) {
  nb::class_<Device> device(
      module, "Device", "One of this machine's devices, by a name such as cpu, cuda:1 or metal, which it also equals.");
  nb::class_<Stream>(module, "Stream", "Work on one stream runs in order.")
      .def(nb::init<Device>(), "device"_a, ReleasesGil{})
      .def(
          "__init__", [](Stream* self, std::string_view on) { new (self) Stream{Device{on}}; }, "device"_a,
          ReleasesGil{})
      .def("__init__", refusing("Stream takes a device. Another library's stream needs no wrapping"), refusing_init())
      .def_static(
          "wrap",
          [](const Device& on, std::uintptr_t handle) { return Stream::wrap(on, std::bit_cast<void*>(handle)); },
          "device"_a, "handle"_a, ReleasesGil{},
          "A stream of yours, such as a torch stream's cuda_stream. It must outlive this.")
      .def_static("wrap", refusing("Stream.wrap takes a Device, and a stream's handle as an int"),
                  nb::sig{"def wrap(*args: typing.Never, **kwargs: typing.Never) -> Stream"})
      .def_prop_ro("device", &Stream::device)
      .def_prop_ro("handle", [](const Stream& self) { return std::bit_cast<std::uintptr_t>(self.native()); })
      .def("synchronize", &Stream::synchronize, ReleasesGil{});
  device.def(nb::init<std::string_view>(), "name"_a, ReleasesGil{})
      .def("__init__", refusing("Device takes a name, such as \"cpu\" or \"cuda:1\""), refusing_init())
      .def_static("best", &Device::best, ReleasesGil{})
      .def_prop_ro("hardware", &Device::hardware)
      .def_prop_ro(
          "capabilities", [](const Device& self) { return self.capabilities(); }, ReleasesGil{})
      .def_prop_ro("stream", &Device::stream, ReleasesGil{}, "Where ops go that are given no stream.")
      .def("release_cached_memory", &Device::release_cached_memory, ReleasesGil{})
      .def("__eq__", is_named_by, "other"_a.none())
      .def("__hash__", [](const Device& self) { return nb::hash(nb::cast(self.id())); })
      .def("__getstate__", &Device::id)
      .def("__setstate__", [](Device& self, std::string_view name) { new (&self) Device{name}; })
      .def("__str__", &Device::id)
      .def("__repr__", [](const Device& self) { return formatted("Device({})", in_quotes(self.id())); });
  module.def("borrow_stream", borrow_stream);
  module.def("devices", &devices, ReleasesGil{}, "This machine's devices, best first. The CPU is always the last.");
}

Tensor reinterpreted(const Tensor& tensor, DType dtype) {
  Layout layout = layout_of(tensor);
  if (tensor.is_recorded()) fail("view: a graph's tensor can't be seen as another dtype");
  if (size_of(dtype) != size_of(tensor.dtype())) {
    if (tensor.rank() == 0 || !tensor.is_contiguous() ||
        layout.shape.back() * size_of(tensor.dtype()) % size_of(dtype) != 0)
      fail("view: {} {} must be row-major, with rows that hold whole elements of {}", tensor.dtype(), layout.shape,
           dtype);
    layout.shape.back() = layout.shape.back() * size_of(tensor.dtype()) / size_of(dtype);
    layout = row_major(layout.shape);
  }
  const Tensor seen{tensor.buffer(), dtype, layout.shape, layout.strides, tensor.byte_offset()};
  return tensor.is_read_only() ? seen.read_only() : seen;
}

/// The object itself, unless its data is on another device.
nb::typed<nb::object, Tensor> on_host(nb::pointer_and_handle<Tensor> self) {
  if (self.p->device() == Device::cpu() || self.p->is_recorded()) return nb::borrow(self.h);
  return nb::cast(without_gil([&] { return self.p->to(Device::cpu()); }));
}

void bind_size(nb::module_& module) {
  nb::class_<Size>(module, "Size")
      .def(nb::init<int64_t>(), "number"_a)
      .def("add", [](const Size& self, const Size& other) { return self + other; })
      .def("subtract", [](const Size& self, const Size& other) { return self - other; })
      .def("multiply", [](const Size& self, const Size& other) { return self * other; })
      .def("floor_divide", [](const Size& self, const Size& other) { return self / other; })
      .def("remainder", [](const Size& self, const Size& other) { return self % other; })
      .def("fixed_value", &fixed_value, ReleasesGil{})
      .def("to_tensor", &to_tensor, ReleasesGil{});
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def_static(
          "empty",
          [](const Sizes& shape, std::string_view dtype, const Device& device) {
            return Tensor::empty(Dims{shape}, parse_dtype(dtype), device);
          },
          ReleasesGil{})
      .def_prop_ro("dtype", [](const Tensor& self) { return to_string(self.dtype()); })
      .def_prop_ro("shape", [](const Tensor& self) { return sizes_of(self.shape()); })
      .def_prop_ro("strides", [](const Tensor& self) { return sizes_of(self.strides()); })
      .def_prop_ro("device", [](const Tensor& self) { return self.device(); })
      .def_prop_ro("storage_mode", [](const Tensor& self) { return to_string(self.buffer().storage_mode()); })
      .def_prop_ro("is_contiguous", &Tensor::is_contiguous)
      .def_prop_ro("is_read_only", &Tensor::is_read_only)
      .def_prop_ro("is_recorded", &Tensor::is_recorded)
      .def_prop_ro("address",
                   [](const Tensor& self) { return std::bit_cast<std::uintptr_t>(Internal::address(self).pointer()); })
      .def("on_host", on_host)
      .def("__dlpack__", export_to_numpy, nb::sig{"def __dlpack__(self, **ignored: typing.Any) -> typing.Any"})
      .def("extent", &Tensor::extent)
      .def(
          "reshape", [](const Tensor& self, const std::vector<Size>& shape) { return self.reshape(std::span{shape}); },
          ReleasesGil{})
      .def(
          "permute", [](const Tensor& self, const Sizes& axes) { return self.permute(Dims{axes}); }, ReleasesGil{})
      .def(
          "broadcast_to",
          [](const Tensor& self, const std::vector<Size>& shape) { return self.broadcast_to(std::span{shape}); },
          ReleasesGil{})
      .def("transpose", &Tensor::transpose, ReleasesGil{})
      .def("slice", &Tensor::slice, "axis"_a, "start"_a.none(), "stop"_a.none(), "step"_a, ReleasesGil{})
      .def("select", &Tensor::select, ReleasesGil{})
      .def("unsqueeze", &Tensor::unsqueeze, ReleasesGil{})
      .def("read_only", &Tensor::read_only)
      .def("view", [](const Tensor& self, std::string_view dtype) { return reinterpreted(self, parse_dtype(dtype)); })
      .def("contiguous", &Tensor::contiguous, ReleasesGil{})
      .def(
          "to_dtype", [](const Tensor& self, std::string_view dtype) { return self.to(parse_dtype(dtype)); },
          ReleasesGil{})
      .def("to_device", [](const Tensor& self, const Device& device) { return self.to(device); }, ReleasesGil{});
}

}  // namespace

void bind_runtime(nb::module_& module) {
  bind_capabilities(module);
  bind_devices(module);
  bind_size(module);
  bind_tensor(module);
}

}  // namespace baton::python
