#include "cuda/runtime/user_kernel.hpp"

#include <cstring>

#include "core/hash.hpp"
#include "core/text.hpp"
#include "cuda/runtime/queue.hpp"

namespace baton::cuda {
namespace {

// The same on every GPU that Baton supports.
constexpr Grid max_groups{std::numeric_limits<std::int32_t>::max(), 65535, 65535};
constexpr Grid max_threads{1024, 1024, 64};

bool is_within(const Grid& grid, const Grid& most) { return grid.x <= most.x && grid.y <= most.y && grid.z <= most.z; }

std::string shown(const Grid& grid) { return formatted("{}x{}x{}", grid.x, grid.y, grid.z); }

/// What the driver knows of a loaded kernel.
struct Signature {
  CUfunction function = nullptr;
  int most_threads = 0;
  std::vector<std::size_t> offsets;
  std::vector<std::size_t> sizes;
};

class UserLauncher final : public Launcher {
 public:
  UserLauncher(std::shared_ptr<const Signature> signature, KernelShape shape)
      : signature_(std::move(signature)), shape_(std::move(shape)) {}

  void launch(const Arguments& arguments, Queue& queue) const override {
    const std::vector<std::size_t>& offsets = signature_->offsets;
    thread_local std::vector<std::byte> bytes;
    bytes.resize(offsets.empty() ? 0 : offsets.back() + signature_->sizes.back());
    auto operand = arguments.operands.begin();
    auto scalar = arguments.scalars.begin();
    for (std::size_t number = 0; number < offsets.size(); ++number) {
      std::byte* const place = &bytes[offsets[number]];
      const std::optional<DType> dtype = shape_.parameters[number];
      if (!dtype) {
        const CUdeviceptr pointer = device_pointer(*operand++);
        std::memcpy(place, &pointer, sizeof pointer);
      } else if (is_floating(*dtype)) {
        store_real(*dtype, place, scalar++->real());
      } else {
        store_integer(*dtype, place, scalar++->integer());
      }
    }
    const Context::Scope scope{CudaQueue::of(queue).context()};
    CudaQueue::of(queue).launch({signature_->function, {shape_.groups, shape_.threads}, Pdl::off, bytes, offsets});
  }

 private:
  std::shared_ptr<const Signature> signature_;
  KernelShape shape_;
};

class UserKernel final : public CompiledKernel {
 public:
  explicit UserKernel(Signature signature) : signature_(std::make_shared<const Signature>(std::move(signature))) {}

  std::shared_ptr<const Launcher> launcher(const KernelShape& shape) const override {
    const auto& [function, most_threads, offsets, sizes] = *signature_;
    const Grid& threads = shape.threads;
    if (!is_within(shape.groups, max_groups)) {
      fail("{} groups are more than the {} that a launch can have", shown(shape.groups), shown(max_groups));
    }
    if (!is_within(threads, max_threads) || threads.x * threads.y * threads.z > most_threads) {
      fail("a group of {} threads is too large. It can have {} in all, within {}", shown(threads), most_threads,
           shown(max_threads));
    }
    if (shape.parameters.size() != sizes.size()) {
      fail("takes {} arguments, but was given {}", sizes.size(), shape.parameters.size());
    }
    for (std::size_t number = 0; number < sizes.size(); ++number) {
      const std::optional<DType> dtype = shape.parameters[number];
      if (sizes[number] == (dtype ? size_of(*dtype) : sizeof(CUdeviceptr))) continue;
      fail("parameter {} has {} bytes, but was given {}", number, sizes[number],
           dtype ? formatted("a number of type {}", *dtype) : "a tensor");
    }
    return std::make_shared<UserLauncher>(signature_, shape);
  }

 private:
  std::shared_ptr<const Signature> signature_;
};

}  // namespace

std::shared_ptr<const CompiledKernel> compile_user_kernel(Context& context, const std::string& source,
                                                          const std::string& entry) {
  const Context::Scope scope{context};
  const KernelSource kernel{entry, source, context.gpu().target(), false};
  Signature signature{context.module_of(hash64(entry + '\n' + source)).load(kernel, context.gpu())};
  driver().cuFuncGetAttribute(&signature.most_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, signature.function);

  // The driver tells how many parameters there are only by refusing the first that is not there.
  std::size_t offset = 0;
  std::size_t size = 0;
  while (driver().cuFuncGetParamInfo.unchecked(signature.function, signature.sizes.size(), &offset, &size) ==
         CUDA_SUCCESS) {
    signature.offsets.push_back(offset);
    signature.sizes.push_back(size);
  }
  return std::make_shared<UserKernel>(std::move(signature));
}

}  // namespace baton::cuda
