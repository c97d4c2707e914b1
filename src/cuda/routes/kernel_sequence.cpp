#include "cuda/routes/kernel_sequence.hpp"

#include <cstring>
#include <utility>

#include "core/numbers.hpp"
#include "core/parallel.hpp"

namespace baton::cuda {
namespace {

/// The most that a kernel's parameters may take on every driver.
constexpr std::size_t max_argument_bytes = 4096;

/// An own kernel takes one struct.
constexpr std::array<std::size_t, 1> one_parameter{0};

class FieldWriter {
 public:
  FieldWriter(const Arguments& arguments, std::byte* destination) : arguments_(arguments), destination_(destination) {}

  void operator()(const Location& place) const {
    const std::byte* const pointer = pointer_to(place);
    std::memcpy(destination_, static_cast<const void*>(&pointer), sizeof pointer);
  }

  void operator()(const ScalarField& field) const {
    const Scalar& scalar = arguments_.scalars[field.slot];
    if (is_floating(field.dtype)) {
      store_real(compute_type(field.dtype), destination_, round_to(field.dtype, scalar.real()));
    } else {
      store_integer(compute_type(field.dtype), destination_, wrap_to(field.dtype, scalar.integer()));
    }
  }

  void operator()(const TensorMapField& field) const {
    const CUtensorMap map = encode(field.shape, pointer_to(field.place));
    std::memcpy(destination_, &map, sizeof map);
  }

 private:
  std::byte* pointer_to(const Location& location) const { return location.address_in(arguments_).pointer(); }

  const Arguments& arguments_;
  std::byte* destination_;
};

class KernelLauncher final : public Launcher {
 public:
  KernelLauncher(Context& context, std::vector<Kernel> kernels)
      : context_(context), kernels_(std::move(kernels)), modules_(kernels_.size()), functions_(kernels_.size()) {
    bool are_loaded = true;
    for (std::size_t number = 0; number < kernels_.size(); ++number) {
      if (kernels_[number].arguments.size() > max_argument_bytes) throw Unsupported{"the operands have too many axes"};
      modules_[number] = &context.module_of(kernels_[number].key);
      functions_[number] = modules_[number]->retain_if_loaded();
      are_loaded &= functions_[number] != nullptr;
    }
    if (are_loaded) return;
    run_in_parallel(static_cast<int>(kernels_.size()), [&](int number) {
      if (functions_[number] != nullptr) return;
      const Context::Scope scope{context};
      functions_[number] = modules_[number]->load(std::exchange(kernels_[number].source, {}), context.gpu());
    });
  }

  KernelLauncher(const KernelLauncher&) = delete;
  KernelLauncher& operator=(const KernelLauncher&) = delete;

  // Only a discarded launcher unloads its code. Any other's kernels may still be queued, or be in a captured graph.
  ~KernelLauncher() override {
    if (!is_discarded_) return;
    const Release unload{&context_, [](void* module) { static_cast<Module*>(module)->unload(); }};
    std::ranges::for_each(modules_, unload);
  }

  void discard() const override { is_discarded_ = true; }

  void launch(const Arguments& arguments, Queue& queue) const override {
    const Context::Scope scope{context_};
    std::array<std::byte, max_argument_bytes> bytes;
    for (std::size_t number = 0; number < kernels_.size(); ++number) {
      const Kernel& kernel = kernels_[number];
      std::ranges::copy(kernel.arguments, bytes.begin());
      for (const Field& field : kernel.fields) std::visit(FieldWriter{arguments, &bytes[field.offset]}, field.value);
      const Pdl pdl = kernel.geometry.is_cooperative ? Pdl::off : Pdl::waits;
      CudaQueue::of(queue).launch({functions_[number], kernel.geometry, pdl,
                                   std::span{bytes}.first(kernel.arguments.size()), one_parameter,
                                   kernel.may_write_constants});
    }
  }

 private:
  Context& context_;
  std::vector<Kernel> kernels_;
  std::vector<Module*> modules_;
  std::vector<CUfunction> functions_;
  mutable std::atomic<bool> is_discarded_{false};
};

}  // namespace

Prepared prepare(Context& context, KernelSequence sequence) {
  Prepared prepared{std::make_shared<KernelLauncher>(context, std::move(sequence.kernels)), sequence.workspace.bytes};
  for (auto& [input, format, bytes, kernel] : sequence.packings) {
    auto packer = std::make_shared<KernelLauncher>(context, std::vector{std::move(kernel)});
    prepared.packings.push_back({input, std::move(format), bytes, std::move(packer)});
  }
  return prepared;
}

}  // namespace baton::cuda
