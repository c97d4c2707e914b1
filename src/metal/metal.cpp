#include "metal/metal.hpp"

#include "core/text.hpp"
#include "metal/routes/own.hpp"
#include "metal/routes/probe.hpp"
#include "metal/runtime/foundation.hpp"
#include "metal/runtime/memory.hpp"
#include "metal/runtime/queue.hpp"
#include "metal/runtime/replay.hpp"
#include "metal/runtime/user_kernel.hpp"
#include "metal/vendor/mps.hpp"
#include "problem/chain.hpp"

namespace baton::metal {
namespace {

constexpr int oldest_macos = 13;

class MetalBackend final : public Backend {
 public:
  MetalBackend(const Ref& device, std::size_t ordinal)
      : context_(std::make_shared<Context>(device)),
        mps_(std::make_shared<Mps>(context_)),
        probes_(std::make_shared<Probes>(context_,
                                         [context = context_, mps = mps_](const Problem& problem, Offers& offers) {
                                           const bool wants_mps =
                                               offers.wants("metal.mps") || offers.wants("metal.mps_graph");
                                           if (offers.wanted.empty() || !wants_mps) offer_own(context, problem, offers);
                                           if (wants_mps) mps->offer(problem, offers);
                                         })),
        description_{.id = formatted("metal:{}", ordinal),
                     .hardware = context_->gpu.name,
                     .performance = context_->gpu.performance,
                     .unified_memory = context_->gpu.unified_memory,
                     .has_f64 = false,
                     .flushes_subnormals = true} {}

  const Description& description() const override { return description_; }

  Capabilities capabilities() const override {
    Capabilities capabilities = capabilities_of(context_->gpu);
    capabilities.has_blas = capabilities.has_cnn = capabilities.has_neural_network = mps_->obstacle().empty();
    return capabilities;
  }

  std::vector<LibraryStatus> libraries() const override {
    const std::string system = "macOS " + context_->gpu.system;
    const std::string& obstacle = mps_->obstacle();
    return {{"Metal", true, system}, {"MPS", obstacle.empty(), obstacle.empty() ? system : obstacle}};
  }

  std::string fingerprint() const override {
    const Gpu& gpu = context_->gpu;
    return formatted("{}, {} bytes; Baton {} {}; macOS {}", gpu.name, gpu.limits.memory_bytes, BATON_VERSION,
                     kernels_digest(), gpu.system);
  }

  std::unique_ptr<Memory> allocate(int64_t bytes, StorageMode mode) override {
    return metal::allocate(context_, bytes, mode);
  }

  std::unique_ptr<Memory> register_host(void* data, int64_t bytes) override {
    return metal::register_host(context_, data, bytes);
  }

  std::unique_ptr<Queue> make_queue() override { return std::make_unique<MetalQueue>(context_); }

  std::unique_ptr<Queue> wrap_queue(void* native) override {
    if (native == nullptr) fail("a Metal stream wraps an MTLCommandQueue, but got nil");
    return std::make_unique<MetalQueue>(context_, static_cast<Id>(native));
  }

  int64_t position_of(const Address& address) override { return metal::position_of(address); }

  void offer(const Problem& problem, Offers& offers) const override {
    if (uses_f64(problem)) return offers.refuse("metal", "Metal has no f64. Cast to f32, or use the CPU");
    probes_->offer_guarded(problem, offers);
  }

  void offer_chained(const Problem& chain, Offers& offers) const override {
    if (const std::optional<Problem> attention = with_computed_queries(chain)) offer(*attention, offers);
  }

  std::unique_ptr<Replay> record(std::vector<BoundStep> steps) override { return metal::record(std::move(steps)); }

  std::shared_ptr<const CompiledKernel> compile(const std::string& source, const std::string& entry) override {
    return compile_user_kernel(context_, source, entry);
  }

 private:
  SharedContext context_;
  std::shared_ptr<Mps> mps_;
  std::shared_ptr<Probes> probes_;
  Description description_;
};

// A command-line tool may have no default device, and a sandbox may list none, so both are asked.
std::vector<Ref> find_devices() {
  std::vector<Ref> devices;
  const auto add = [&](Id device) {
    const auto is_same = [&](Id known) { return api::registry_id(known) == api::registry_id(device); };
    if (device != nullptr && std::ranges::none_of(devices, is_same)) devices.push_back(Ref::retain(device));
  };
  open_framework("CoreGraphics");
  add(api::default_device());
  const Ref listed = api::all_devices();
  for (Id device : items_of(listed)) add(device);
  return devices;
}

}  // namespace

Discovery discover() {
  try {
    runtime();
  } catch (const DeviceError&) {
    return {.why_none = "Metal needs macOS"};
  }
  try {
    const AutoreleasePool pool;
    open_framework("Foundation");
    if (!is_macos_at_least(oldest_macos)) {
      return {.why_none = formatted("Baton needs macOS {} for Metal, and this is {}", oldest_macos, macos_version())};
    }
    Discovery found;
    for (const Ref& device : find_devices()) {
      found.devices.push_back(std::make_shared<MetalBackend>(device, found.devices.size()));
    }
    if (found.devices.empty()) found.why_none = "Metal shows no GPU";
    return found;
  } catch (const Error& error) {
    return {.why_none = formatted("no working Metal: {}", error.what())};
  }
}

}  // namespace baton::metal
