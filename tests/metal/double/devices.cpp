// Devices, buffers, libraries and pipelines.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "metal/double/resources.hpp"

namespace baton::metal::imitation {
namespace {

struct CompileOptions : Object {
  bool has_safe_math = false;
  bool has_precise_functions = false;
  Uint language = 0;
};
struct Library : Object {
  std::map<std::string, Kernel> kernels;
};
struct Function : Object {
  Kernel kernel;
};
struct Reflection : Object {
  Held<Array> bindings;
};
struct BindingInfo : Object {
  Parameter parameter;
};

Id new_device(Uint number) {
  auto* device = new Device;
  device->profile = world().machine.gpus.at(number);
  device->number = number;
  return device;
}

std::span<std::byte> add_storage(Buffer& buffer, Uint bytes) {
  auto* data = static_cast<std::byte*>(std::aligned_alloc(256, (bytes + 255) / 256 * 256));
  buffer.owned.emplace_back(data, std::free);
  // Large buffers stay untouched, so that they cost nothing until they are used.
  std::fill_n(data, std::min<Uint>(bytes, 1 << 20), std::byte{0xFF});
  return {data, bytes};
}

Buffer* start_buffer(const Device& device, Uint bytes, Uint storage) {
  require(bytes > 0 && bytes <= device.profile.max_buffer_bytes, "a buffer is empty, or longer than maxBufferLength");
  require(storage == api::storage_shared || storage == api::storage_managed || storage == api::storage_private,
          "a buffer has an unknown storage mode");
  if (world().faults.failing_allocations > 0) {
    --world().faults.failing_allocations;
    return nullptr;
  }
  auto* buffer = new Buffer;
  buffer->storage = storage;
  return buffer;
}

void implement_buffers() {
  implement<Device>(api::new_buffer, [](Device& self, Uint bytes, Uint storage) {
    Buffer* buffer = start_buffer(self, bytes, storage);
    if (buffer == nullptr) return buffer;
    buffer->on_gpu = add_storage(*buffer, bytes);
    if (storage == api::storage_shared) buffer->on_host = buffer->on_gpu;
    if (storage == api::storage_managed) buffer->on_host = add_storage(*buffer, bytes);
    return buffer;
  });
  implement<Device>(api::new_buffer_over, [](Device& self, void* data, Uint bytes, Uint storage, NoBlock) {
    require((reinterpret_cast<std::uintptr_t>(data) | bytes) % sysconf(_SC_PAGESIZE) == 0,
            "a no-copy buffer is not made of whole pages");
    require(storage == api::storage_shared, "a no-copy buffer is not shared");
    Buffer* buffer = start_buffer(self, bytes, storage);
    if (buffer != nullptr) buffer->on_gpu = buffer->on_host = {static_cast<std::byte*>(data), bytes};
    return buffer;
  });
  implement<Buffer>(api::contents, [](Buffer& self) {
    require(self.storage != api::storage_private, "the host asks for the contents of a private buffer");
    return self.on_host.data();
  });
  implement<Buffer>(api::buffer_length, [](Buffer& self) { return self.on_gpu.size(); });
  implement<Buffer>(api::did_modify_range, [](Buffer& self, Range range) {
    require(self.storage == api::storage_managed, "didModifyRange: on a buffer that is not managed");
    std::copy_n(&self.on_host[range.location], range.length, self.range(range.location, range.length).begin());
  });
}

std::string with_fault(std::string source) {
  const auto& [original, replacement] = std::tie(world().faults.original, world().faults.replacement);
  if (original.empty()) return source;
  for (auto at = source.find(original); at != std::string::npos; at = source.find(original, at + replacement.size())) {
    source.replace(at, original.size(), replacement);
  }
  return source;
}

int first_macos_with(Uint language) {
  static const std::map<Uint, int> releases{{api::language_2_4, 12},
                                            {api::language_3_0, 13},
                                            {api::language_3_1, 14},
                                            {api::language_3_2, 15},
                                            {api::language_4_0, 26}};
  require(releases.contains(language),
          "a shader's language version is left to the SDK that the program was linked with");
  return releases.at(language);
}

Id new_library(Id source, Id options, Id* error) {
  const auto& settings = as<CompileOptions>(options);
  require(settings.has_safe_math && settings.has_precise_functions, "a shader is compiled with fast math");
  require(first_macos_with(settings.language) <= world().machine.macos, "a language version is newer than macOS");
  ++world().counts.compilations;
  world().last_compilation = {as<String>(source).text, settings.language};
  Compiled compiled = compile_source(with_fault(as<String>(source).text));
  *error = make_failure(compiled.errors.empty() ? 4 : 3, compiled.errors.empty() ? "only warnings" : compiled.errors);
  if (!compiled.errors.empty()) return nullptr;
  auto* library = new Library;
  library->kernels = std::move(compiled.kernels);
  return library;
}

Id reflect(const Kernel& kernel) {
  auto& reflection = temporary<Reflection>();
  reflection.bindings = &temporary<Array>();
  for (const Parameter& parameter : kernel.parameters) {
    if (parameter.attribute != "buffer" && parameter.attribute != "threadgroup") continue;
    auto& binding = temporary<BindingInfo>();
    binding.parameter = parameter;
    reflection.bindings->items.emplace_back(&binding);
  }
  return &reflection;
}

void implement_shaders() {
  implement<CompileOptions>(api::new_compile_options, [](CompileOptions&) {});
  implement<CompileOptions>(api::set_language_version,
                            [](CompileOptions& self, Uint version) { self.language = version; });
  implement<CompileOptions>(api::set_fast_math, [](CompileOptions& self, bool is_fast) {
    self.has_safe_math = self.has_precise_functions = !is_fast;
  });
  implement<CompileOptions>(api::set_math_mode,
                            [](CompileOptions& self, Int mode) { self.has_safe_math = mode == api::math_mode_safe; });
  implement<CompileOptions>(api::set_math_functions, [](CompileOptions& self, Int functions) {
    self.has_precise_functions = functions == api::math_functions_precise;
  });
  implement<Device>(api::new_library,
                    [](Device&, Id source, Id options, Id* error) { return new_library(source, options, error); });
  implement<Library>(api::new_function, [](Library& self, Id name) -> Id {
    const auto found = self.kernels.find(as<String>(name).text);
    if (found == self.kernels.end()) return nullptr;
    auto* function = new Function;
    function->kernel = found->second;
    return function;
  });
  implement<Function>(api::function_type, [](Function&) { return api::function_is_kernel; });
  implement<Device>(api::new_pipeline, [](Device& self, Id function, Uint options, Id* reflection, Id*) {
    auto* pipeline = new PipelineState;
    pipeline->kernel = as<Function>(function).kernel;
    pipeline->profile = self.profile;
    if ((options & api::reflect_bindings) != 0) *reflection = reflect(pipeline->kernel);
    return pipeline;
  });
  implement<PipelineState>(api::max_threads, [](PipelineState& self) { return self.profile.max_threads; });
  implement<PipelineState>(api::simd_width, [](PipelineState& self) { return self.profile.simd_width; });
  implement<Reflection>(api::bindings, [](Reflection& self) -> Id { return self.bindings; });
  implement<BindingInfo>(api::binding_type, [](BindingInfo& self) {
    return self.parameter.attribute == "buffer" ? api::binding_is_buffer : api::binding_is_buffer + 1;
  });
  implement<BindingInfo>(api::binding_index, [](BindingInfo& self) { return self.parameter.index; });
  implement<BindingInfo>(api::binding_access, [](BindingInfo& self) {
    return self.parameter.is_writable ? api::access_read_only + 1 : api::access_read_only;
  });
  implement<BindingInfo>(api::binding_data_size, [](BindingInfo& self) {
    require(self.parameter.attribute == "buffer", "bufferDataSize of a binding that is no buffer");
    return self.parameter.size;
  });
}

}  // namespace

std::span<std::byte> Buffer::range(Uint offset, Uint bytes) const {
  require(offset <= on_gpu.size() && bytes <= on_gpu.size() - offset, "a range lies outside its buffer");
  return on_gpu.subspan(offset, bytes);
}

void set_machine(const Machine& machine) {
  const std::scoped_lock lock{world().mutex};
  world().machine = machine;
}

Compilation last_compilation() {
  const std::scoped_lock lock{world().mutex};
  return world().last_compilation;
}

void implement_devices() {
  implement<Device>(api::device_name, [](Device& self) { return make_string(self.profile.name); });
  implement<Device>(api::registry_id, [](Device& self) { return self.number; });
  implement<Device>(api::supports_family, [](Device& self, Int family) {
    return family == api::family_mac2 || (family > 1000 && family <= 1000 + self.profile.apple_family);
  });
  implement<Device>(api::has_unified_memory, [](Device& self) { return self.profile.unified_memory; });
  implement<Device>(api::working_set_size, [](Device& self) { return 2 * self.profile.max_buffer_bytes; });
  implement<Device>(api::max_buffer_length, [](Device& self) { return self.profile.max_buffer_bytes; });
  implement<Device>(api::max_group_memory, [](Device&) { return 32768; });
  implement<Device>(api::max_group_size, [](Device&) { return Size{1024, 1024, 1024}; });
  implement_buffers();
  implement_shaders();
}

// NOLINTBEGIN(readability-identifier-naming): the names are Apple's.
METAL_DOUBLE_EXPORT Id MTLCreateSystemDefaultDevice() {
  const std::scoped_lock lock{world().mutex};
  const Machine& machine = world().machine;
  return machine.has_default_device && !machine.gpus.empty() ? new_device(0) : nullptr;
}

METAL_DOUBLE_EXPORT Id MTLCopyAllDevices() {
  const std::scoped_lock lock{world().mutex};
  auto* devices = new Array;
  for (Uint left = world().machine.lists_devices ? world().machine.gpus.size() : 0; left > 0; --left) {
    devices->items.emplace_back(autorelease(new_device(left - 1)));
  }
  return devices;
}

METAL_DOUBLE_EXPORT bool MPSSupportsMTLDevice(Id device) {
  const std::scoped_lock lock{world().mutex};
  return as<Device>(device).profile.has_mps;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace baton::metal::imitation
