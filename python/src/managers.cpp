// The orchestrator, the memory advisor, the tensor cores, and tasks.
#include <bit>

#include "binding.hpp"
#include "runtime/block.hpp"
#include "runtime/internal.hpp"
#include "runtime/write_listener.hpp"

namespace baton::python {
namespace {

using namespace nb::literals;

OrchestratorOptions options_of(const Name& tuning, const std::string& route, const Name& logger) {
  return {parsed(tuning, parse_tuning), route, logger_named(logger)};
}

ImageLayout layout_named(std::string_view name) {
  return named<ImageLayout>("layout", name, {"planar", "channels_last"});
}

UsagePattern pattern_named(std::string_view name) {
  return named<UsagePattern>(
      "pattern", name, {"read_only", "streaming", "frequent_transfer", "host_visible", "device_only", "temporary"});
}

/// A usage pattern, or options by their names.
using Usage = std::variant<std::string, std::map<std::string, bool>>;

template <class Action>
auto with_usage(const Usage& usage, const Action& action) {
  if (const auto* pattern = std::get_if<std::string>(&usage)) return action(pattern_named(*pattern));
  MemoryOptions options;
  const std::array flags{&options.pinned,       &options.mapped,       &options.write_combined,
                         &options.unified,      &options.coherent,     &options.cached,
                         &options.host_visible, &options.device_local, &options.zeroed};
  for (const auto& [flag, is_set] : std::get<1>(usage)) {
    *flags.at(named<int>("an option", flag,
                         {"pinned", "mapped", "write_combined", "unified", "coherent", "cached", "host_visible",
                          "device_local", "zeroed"})) = is_set;
  }
  return action(options);
}

/// Registered host memory, together with the array that owns it.
class RegisteredArray final : public AliasedMemory {
 public:
  RegisteredArray(const MemoryAdvisor& advisor, Tensor host)
      : host_(std::move(host)),
        buffer_(advisor.register_host(Internal::address(host_).pointer(), host_.size() * size_of(host_.dtype()))) {}

  Address address() const override { return Internal::address(buffer_); }
  std::byte* host() const override { return buffer_.host(); }
  const Buffer& original() const override { return host_.buffer(); }
  const Buffer& buffer() const { return buffer_; }

 private:
  Tensor host_;
  Buffer buffer_;
};

Tensor registered(const MemoryAdvisor& advisor, const Tensor& host) {
  if (host.device() != Device::cpu() || host.is_recorded() || !host.is_contiguous())
    fail("register_host: needs a row-major array on the host");
  auto memory = std::make_unique<RegisteredArray>(advisor, host);
  const Buffer plain = memory->buffer();
  const auto block = std::make_shared<Block>(std::move(memory), plain.size(), plain.storage_mode());
  const Tensor tensor{Internal::buffer_over(plain.device(), block, plain.size()), host.dtype(), host.shape()};
  return host.is_read_only() ? tensor.read_only() : tensor;
}

void bind_tasks(nb::module_& module) {
  nb::class_<CancelToken>(module, "CancelToken", "Cancelling drops the calls that have not yet reached the device.")
      .def(nb::init())
      .def("__init__", refusing("CancelToken takes no arguments"), refusing_init())
      .def("cancel", &CancelToken::cancel)
      .def_prop_ro("is_cancelled", &CancelToken::is_cancelled);
  nb::class_<TaskResult>(module, "TaskResult")
      .def_ro("cancelled", &TaskResult::cancelled)
      .def_ro("captured", &TaskResult::captured)
      .def_ro("microseconds", &TaskResult::microseconds)
      .def_ro("operations_per_second", &TaskResult::operations_per_second)
      .def_ro("share_of_peak", &TaskResult::share_of_peak)
      .def_ro("route", &TaskResult::route)
      .def_ro("tensor_cores", &TaskResult::tensor_cores)
      .def_prop_ro("outputs", [](const TaskResult& self) { return self.outputs; });
  nb::class_<Task>(module, "Task")
      .def("wait", &Task::wait, ReleasesGil{})
      .def(
          "wait_for",
          [](const Task& self, double seconds) { return self.wait_for(std::chrono::duration<double>{seconds}); },
          ReleasesGil{})
      .def("on_done", [](const Task& self, const Callable& callback) {
        const PythonFunction function{callback};
        const WithoutGil unlocked;
        self.on_done([function](const Task&) { function.call_unless_exiting(); });
      });
}

void bind_tensor_cores(nb::module_& module) {
  using Self = Holder<TensorCores>;
  using Pointers = std::array<std::uintptr_t, 3>;
  using Names = std::array<std::string, 2>;
  using Scales = std::array<double, 2>;
  nb::class_<Self>(module, "TensorCores")
      .def(
          "__init__",
          [](Self* self, const Device& device, const Name& tuning, const std::string& route, const Name& logger) {
            new (self) Self{TensorCores{device, options_of(tuning, route, logger)}};
          },
          ReleasesGil{})
      .def(
          "dtype_pairs",
          [](Self& self) {
            std::vector<std::pair<std::string_view, std::string_view>> pairs;
            for (const auto& [input, output] : self->dtype_pairs())
              pairs.emplace_back(to_string(input), to_string(output));
            return pairs;
          },
          ReleasesGil{})
      .def(
          "statistics", [](Self& self) { return self->statistics(); }, ReleasesGil{})
      .def(
          "matmul_async",
          [](Self& self, Pointers at, std::array<int64_t, 3> mnk, const Names& dtypes,
             const std::array<std::string, 3>& orders, Scales factors, Scales scales, const Name& input_b,
             std::string_view precision, const std::optional<Stream>& stream,
             const std::optional<CancelToken>& cancel) {
            const auto order = [&](int i) {
              return named<MatrixOrder>("an order", orders.at(i), {"row_major", "column_major"});
            };
            return self->matmul_async(std::bit_cast<void*>(at[0]), std::bit_cast<void*>(at[1]),
                                      std::bit_cast<void*>(at[2]),
                                      {mnk[0], mnk[1], mnk[2], parse_dtype(dtypes[0]), parse_dtype(dtypes[1]), order(0),
                                       order(1), order(2), factors[0], factors[1], scales[0], scales[1],
                                       parsed(input_b, parse_dtype), parse_precision(precision)},
                                      {stream, cancel});
          },
          ReleasesGil{})
      .def(
          "conv2d_async",
          [](Self& self, Pointers at, Four image, int64_t filters, Two size, Two stride, Four padding, Two dilation,
             int64_t groups, std::string_view layout, const Names& dtypes, Scales scales, std::string_view precision,
             const std::optional<Stream>& stream, const std::optional<CancelToken>& cancel) {
            return self->conv2d_async(
                std::bit_cast<void*>(at[0]), std::bit_cast<void*>(at[1]), std::bit_cast<void*>(at[2]),
                {image[0], image[1], image[2], image[3], filters, pair_of(size), pair_of(stride), padding_of(padding),
                 pair_of(dilation), groups, layout_named(layout), parse_dtype(dtypes[0]), parse_dtype(dtypes[1]),
                 scales[0], scales[1], parse_precision(precision)},
                {stream, cancel});
          },
          ReleasesGil{});
}

}  // namespace

void bind_managers(nb::module_& module) {
  bind_tasks(module);
  bind_tensor_cores(module);
  using Self = Holder<Orchestrator>;
  nb::class_<Self>(module, "Orchestrator")
      .def(
          "__init__",
          [](Self* self, const Device& device, const Name& tuning, const std::string& route, const Name& logger) {
            new (self) Self{Orchestrator{device, options_of(tuning, route, logger)}};
          },
          ReleasesGil{})
      .def(
          "metrics", [](Self& self) { return self->metrics(); }, ReleasesGil{})
      .def("reset_metrics", [](Self& self) { self->reset_metrics(); }, ReleasesGil{});

  nb::class_<MemoryAdvisor>(module, "MemoryAdvisor")
      .def("__init__", [](MemoryAdvisor* self, const Device& device,
                          const Name& logger) { new (self) MemoryAdvisor{device, logger_named(logger)}; })
      .def("device_info", &MemoryAdvisor::device_info, ReleasesGil{})
      .def("is_apple_silicon", &MemoryAdvisor::is_apple_silicon)
      .def("is_unified_memory", &MemoryAdvisor::is_unified_memory)
      .def("best_mode",
           [](const MemoryAdvisor& self, const Usage& usage) {
             return to_string(with_usage(usage, [&](auto use) { return self.best_mode(use); }));
           })
      .def(
          "allocate",
          [](const MemoryAdvisor& self, int64_t bytes, const Usage& usage) {
            return Tensor{with_usage(usage, [&](auto use) { return self.allocate(bytes, use); }), DType::u8, {bytes}};
          },
          ReleasesGil{})
      .def("register_host", registered, ReleasesGil{})
      .def(
          "estimate_gain",
          [](const MemoryAdvisor& self, int64_t bytes, std::string_view pattern) {
            return self.estimate_gain(bytes, pattern_named(pattern));
          },
          ReleasesGil{})
      .def("track_zero_copy", &MemoryAdvisor::track_zero_copy)
      .def("statistics", &MemoryAdvisor::statistics, ReleasesGil{});
}

}  // namespace baton::python
