// Tensors to and from DLPack capsules, both versioned (DLPack 1.x) and legacy, and from DLPack's C exchange API.
#include <bit>

#include "binding.hpp"
#include "runtime/block.hpp"
#include "runtime/byte_range.hpp"
#include "runtime/device_state.hpp"
#include "runtime/write_listener.hpp"

namespace baton::python {
namespace {

using namespace nb::literals;

// The structs and constants of dlpack.h, with its nested structs flattened.
struct DLTensor {
  void* data;
  std::int32_t device_type;
  std::int32_t device_number;
  std::int32_t rank;
  std::uint8_t code;
  std::uint8_t bits;
  std::uint16_t lanes;
  int64_t* shape;
  int64_t* strides;
  std::uint64_t byte_offset;
};

struct DLManagedTensor {
  static constexpr const char* name = "dltensor";
  static constexpr const char* used_name = "used_dltensor";

  DLTensor tensor;
  void* context;
  void (*deleter)(DLManagedTensor*);
};

struct DLManagedTensorVersioned {
  static constexpr const char* name = "dltensor_versioned";
  static constexpr const char* used_name = "used_dltensor_versioned";
  static constexpr std::uint64_t read_only = 1;
  static constexpr std::uint64_t copied = 2;

  std::uint32_t major = 1;
  std::uint32_t minor = 1;
  void* context;
  void (*deleter)(DLManagedTensorVersioned*);
  std::uint64_t flags;
  DLTensor tensor;
};

struct DLPackExchangeAPI {
  static constexpr const char* name = "dlpack_exchange_api";

  std::uint32_t major;
  std::uint32_t minor;
  const DLPackExchangeAPI* previous;
  void* managed_tensor_allocator;
  int (*managed_tensor_from_py_object_no_sync)(void* object, DLManagedTensorVersioned** out);
  void* managed_tensor_to_py_object_no_sync;
  void* dltensor_from_py_object_no_sync;
  int (*current_work_stream)(std::int32_t device_type, std::int32_t device_number, void** out);
};

constexpr int on_cpu = 1;
constexpr int on_cuda = 2;
constexpr int on_cuda_host = 3;
constexpr int on_metal = 8;
constexpr int on_cuda_managed = 13;
/// In the order of DType.
constexpr std::array<std::uint8_t, all_dtypes.size()> type_codes{2, 2, 2, 4, 10, 12, 0, 0, 0, 1, 6, 0, 1, 1, 1};

DType dtype_in(const DLTensor& given) {
  for (const DType dtype : all_dtypes) {
    if (type_codes[static_cast<int>(dtype)] == given.code && 8 * size_of(dtype) == given.bits && given.lanes == 1)
      return dtype;
  }
  const std::map<int, std::string_view> kinds{{0, "int"}, {1, "uint"}, {2, "float"}, {5, "complex"}};
  fail<InvalidType>("an array is of {}{}, but Baton takes {}",
                    kinds.contains(given.code) ? kinds.at(given.code) : "a kind of float", given.bits,
                    joined(all_dtypes));
}

/// Pinned memory counts as the CPU's, and managed memory as the GPU's.
Device device_of_dlpack(int type, int number) {
  if (type == on_cpu || type == on_cuda_host) return Device::cpu();
  if (type != on_cuda && type != on_cuda_managed && type != on_metal)
    fail("an array is on a device that Baton lacks: DLPack's type {}", type);
  return Device{formatted("{}:{}", type == on_metal ? "metal" : "cuda", number)};
}

/// The deleter of an imported array.
struct ImportedArray {
  void (*release)(void* managed);

  /// The producer's deleter usually drops a Python reference.
  void operator()(void* managed) const { release_with_gil(release, managed); }
};

/// The stream on which the array's own library may still have work for it.
struct Producer {
  void* stream = nullptr;
  bool may_block = false;
};

/// Has all later work on `buffer` follow the producer's. Without a `producer`, the device's own stream already does.
void order_after(std::optional<Producer> producer, const Buffer& buffer) {
  StreamState& own = Internal::state(Internal::state(buffer.device()).stream());
  if (producer) {
    const std::unique_ptr<Queue> theirs = own.device().backend().wrap_queue(producer->stream);
    // A caller that will wait for its op anyway waits here too. For an idle stream that costs far less than an event.
    if (producer->may_block && !theirs->is_capturing()) return theirs->synchronize();
    own.queue().wait_for(*theirs->record(Timing::off));
  }
  Submission{own}.use(buffer, Access::write);
}

/// Takes over `managed`.
template <class Managed>
Tensor import_managed(Managed* managed, const Name& seen_as, bool must_share, const std::optional<Callable>& on_write,
                      std::optional<Producer> producer = std::nullopt) {
  const auto release = [](void* done) {
    auto* const array = static_cast<Managed*>(done);
    if (array->deleter != nullptr) array->deleter(array);
  };
  std::shared_ptr<void> owner{static_cast<void*>(managed), ImportedArray{release}};
  bool is_read_only = false;
  if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) {
    if (managed->major != 1) fail<Unsupported>("DLPack version {}", managed->major);
    if (must_share && (managed->flags & Managed::copied) != 0)
      fail("an array that is written must share its memory, but its __dlpack__ gave a copy");
    is_read_only = (managed->flags & Managed::read_only) != 0;
  }
  if (on_write) owner = with_write_listener(std::move(owner), PythonFunction{*on_write});
  const DLTensor& given = managed->tensor;
  std::optional<WithoutGil> unlocked;
  if (given.device_type != on_cpu) unlocked.emplace();
  const Device device = device_of_dlpack(given.device_type, given.device_number);
  const DType dtype = seen_as ? parse_dtype(*seen_as) : dtype_in(given);
  Layout layout = row_major(Dims{std::span<const int64_t>{given.shape, static_cast<std::size_t>(given.rank)}});
  if (given.strides != nullptr) std::copy_n(given.strides, given.rank, layout.strides.begin());

  // On Metal `data` is a buffer object and no pointer, so it can't be advanced to the first byte that is used.
  const auto origin = static_cast<int64_t>(given.byte_offset);
  const ByteRange range = range_of(origin, layout.shape, layout.strides, dtype);
  const int64_t first = given.device_type == on_metal ? 0 : range.first;
  const Buffer buffer =
      Buffer::wrap(device, static_cast<std::byte*>(given.data) + first, range.last - first, std::move(owner));
  const Tensor tensor{buffer, dtype, layout.shape, layout.strides, range.last == range.first ? 0 : origin - first};
  if (device != Device::cpu()) order_after(producer, buffer);
  return is_read_only ? tensor.read_only() : tensor;
}

template <class Managed>
Managed* consume(nb::handle capsule) {
  auto* const managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::name));
  PyCapsule_SetName(capsule.ptr(), Managed::used_name);
  return managed;
}

Tensor from_capsule(nb::handle capsule, const Name& seen_as, bool must_share, const std::optional<Callable>& on_write) {
  if (PyCapsule_IsValid(capsule.ptr(), DLManagedTensorVersioned::name) != 0)
    return import_managed(consume<DLManagedTensorVersioned>(capsule), seen_as, must_share, on_write);
  if (PyCapsule_IsValid(capsule.ptr(), DLManagedTensor::name) == 0)
    fail<InvalidType>("__dlpack__ gave no unused DLPack capsule");
  return import_managed(consume<DLManagedTensor>(capsule), seen_as, must_share, on_write);
}

/// Nothing if the API can't export the array, or it lies where Baton can't order the producer's work. `__dlpack__` then
/// does that, or says what is wrong.
std::optional<Tensor> from_exchange_api(nb::handle capsule, nb::handle array, bool must_share, bool may_block,
                                        const std::optional<Callable>& on_write) {
  if (PyCapsule_IsValid(capsule.ptr(), DLPackExchangeAPI::name) == 0) return std::nullopt;
  const auto* api = static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), DLPackExchangeAPI::name));
  while (api != nullptr && api->major != 1) api = api->previous;
  DLManagedTensorVersioned* managed = nullptr;
  if (api != nullptr && api->managed_tensor_from_py_object_no_sync(array.ptr(), &managed) == 0) {
    const DLTensor& given = managed->tensor;
    void* stream = nullptr;
    if (given.device_type == on_cpu) return import_managed(managed, {}, must_share, on_write);
    if (given.device_type == on_cuda && api->current_work_stream(on_cuda, given.device_number, &stream) == 0)
      return import_managed(managed, {}, must_share, on_write, Producer{stream, may_block});
    if (managed->deleter != nullptr) managed->deleter(managed);
  }
  PyErr_Clear();
  return std::nullopt;
}

template <class Managed>
nb::capsule export_capsule(const Tensor& tensor, std::pair<int, int> place, bool is_copy) {
  if (tensor.is_recorded()) fail("a graph's tensor has no data. Make it an output, and run the graph");
  struct Export {
    Managed managed;
    Tensor tensor;
    Layout layout;
  };
  auto* const all = new Export{{}, tensor, layout_of(tensor)};
  const Address address =
      place.first == on_cpu ? Address{tensor.buffer().host(), tensor.byte_offset()} : Internal::address(tensor);
  const bool is_handle = place.first == on_metal;
  all->managed.tensor = {is_handle ? address.base : address.pointer(),
                         place.first,
                         place.second,
                         tensor.rank(),
                         type_codes[static_cast<int>(tensor.dtype())],
                         static_cast<std::uint8_t>(8 * size_of(tensor.dtype())),
                         1,
                         all->layout.shape.begin(),
                         all->layout.strides.begin(),
                         is_handle ? static_cast<std::uint64_t>(address.offset) : 0};
  all->managed.context = all;
  all->managed.deleter = [](Managed* done) { delete static_cast<Export*>(done->context); };
  if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>)
    all->managed.flags = (tensor.is_read_only() ? DLManagedTensorVersioned::read_only : 0) |
                         (is_copy ? DLManagedTensorVersioned::copied : 0);
  return nb::steal<nb::capsule>(PyCapsule_New(&all->managed, Managed::name, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, Managed::name) == 0) return;
    auto* const unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::name));
    unused->deleter(unused);
  }));
}

/// Makes a consumer's stream, or else the host, wait for Baton's work on the tensor.
void synchronize_for_consumer(const Tensor& tensor, std::optional<std::uintptr_t> stream) {
  if (stream) {
    const Stream theirs = Stream::wrap(tensor.device(), std::bit_cast<void*>(*stream));
    Submission{Internal::state(theirs)}.use(tensor.buffer(), Access::write);
  } else if (Block* block = Internal::block(tensor.buffer())) {
    block->wait_until_idle();
  }
}

}  // namespace

nb::object export_to_numpy(const Tensor& tensor, const nb::kwargs& /*ignored*/) {
  if (tensor.device() != Device::cpu() && !tensor.is_recorded()) {
    if (tensor.buffer().host() == nullptr)
      fail<InvalidType>("the tensor is on {}. Move it with to(\"cpu\") first", tensor.device());
    without_gil([&] { synchronize_for_consumer(tensor, std::nullopt); });
  }
  return export_capsule<DLManagedTensorVersioned>(tensor, {on_cpu, 0}, false);
}

void bind_dlpack(nb::module_& module) {
  module.def("from_capsule", from_capsule, "capsule"_a, "seen_as"_a.none(), "must_share"_a, "on_write"_a.none());
  module.def("from_exchange_api", from_exchange_api, "api"_a, "array"_a, "must_share"_a, "may_block"_a,
             "on_write"_a.none());
  module.def("device_of_dlpack", device_of_dlpack, ReleasesGil{});
  module.def("note_write", [](const Tensor& tensor) { note_write(tensor.buffer()); });
  module.def("to_capsule",
             [](const Tensor& tensor, std::pair<int, int> place, bool is_versioned, bool is_copy) -> nb::object {
               return is_versioned ? export_capsule<DLManagedTensorVersioned>(tensor, place, is_copy)
                                   : export_capsule<DLManagedTensor>(tensor, place, is_copy);
             });
  module.def("synchronize_for_consumer", synchronize_for_consumer, "tensor"_a, "stream"_a.none(), ReleasesGil{});
}

}  // namespace baton::python
