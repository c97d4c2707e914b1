
#include <utility>

#include "core/text.hpp"
#include "cpu/cpu.hpp"
#include "cpu/routes/arithmetic.hpp"
#include "cpu/routes/routes.hpp"
#include "cpu/runtime.hpp"
#include "cpu/system_blas.hpp"

namespace baton::cpu {
namespace {

template <class Core>
bool is_kind(const Problem& problem) {
  return problem.as<Core>() != nullptr;
}

struct Family {
  std::string_view name;
  bool (*takes)(const Problem& problem);
  void (*offer)(const OfferContext& context);
};

constexpr auto families = std::to_array<Family>({
    {"cpu.map", is_kind<Map>, offer_map},
    {"cpu.requantise", is_kind<Map>, offer_requantising_map},
    {"cpu.reduce", is_kind<Reduce>, offer_reduce},
    {"cpu.matmul", is_kind<Matmul>, offer_gemm},
    {"cpu.matmul", is_kind<Matmul>, offer_swapped_gemm},
    {"cpu.tiny", is_kind<Matmul>, offer_tiny},
    {"cpu.small", is_kind<Matmul>, offer_small},
    {"cpu.dot", is_kind<Matmul>, offer_gemv},
    {"cpu.dot", is_kind<Matmul>, offer_swapped_gemv},
    {"cpu.block_quantised", is_kind<Matmul>, offer_block_quantised},
    {"cpu.blas", is_kind<Matmul>, offer_blas},
    {"cpu.conv", is_kind<Conv>, offer_gemm},
    {"cpu.conv", is_kind<Conv>, offer_col2im},
    {"cpu.blas", is_kind<Conv>, offer_blas_convolution},
    {"cpu.winograd", is_kind<Conv>, offer_winograd},
    {"cpu.depthwise", is_kind<Conv>, offer_depthwise},
    {"cpu.planar", is_kind<Conv>, offer_planar},
    {"cpu.pool", is_kind<Pool>, offer_pool},
    {"cpu.pool", is_kind<Pool>, offer_byte_pool},
    {"cpu.attention", is_kind<Attention>, offer_attention},
    {"cpu.scan", is_kind<PrefixScan>, offer_scan},
    {"cpu.sort", is_kind<Sort>, offer_sort},
    {"cpu.scatter", is_kind<Scatter>, offer_scatter},
    {"cpu.recurrence", is_kind<Recurrence>, offer_recurrence},
});

Performance performance_of(const Machine& machine) {
  const double cycles = machine.hertz * machine.threads;
  Performance performance{.bandwidth = machine.hertz * memory_bytes_per_cycle(machine.threads),
                          .scalar_rate = cycles * static_cast<double>(machine.kernels->lanes(DType::f32)),
                          .launch_seconds = 10e-9};
  for (const DType dtype : all_dtypes) {
    performance.product_rates[static_cast<int>(dtype)] = 2 * cycles * peak_products_per_cycle(machine, dtype);
  }
  performance.tf32_rate = performance.product_rate(DType::f32);
  return performance;
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const Machine& machine)
      : machine_(machine),
        description_{.id = "cpu",
                     .hardware = processor_name(),
                     .is_host = true,
                     .performance = performance_of(machine),
                     .unified_memory = true,
                     .activation_codes = activation_codes(*machine.kernels)} {}

  const Description& description() const override { return description_; }

  Capabilities capabilities() const override {
    return {.family = std::string{machine_.kernels->name},
            .family_version = 8 * machine_.kernels->vector_bytes,
            .has_blas = SystemBlas::get().status.loaded,
            .unified_memory = true,
            .limits = {.memory_bytes = memory_bytes(),
                       .max_buffer_bytes = memory_bytes(),
                       .cache_bytes = machine_.l3_bytes,
                       .max_threads_per_group = 1024,
                       .compute_units = machine_.threads}};
  }

  std::vector<LibraryStatus> libraries() const override { return {SystemBlas::get().status}; }

  std::string fingerprint() const override {
    return formatted("baton {}; {}; {}; {} threads; caches {} and {}; {}", BATON_VERSION, description_.hardware,
                     machine_.kernels->name, machine_.threads, machine_.l2_bytes, machine_.l3_bytes,
                     SystemBlas::installed());
  }

  std::unique_ptr<Memory> allocate(int64_t bytes, StorageMode /*mode*/) override { return allocate_memory(bytes); }
  std::unique_ptr<Memory> register_host(void* data, int64_t /*bytes*/) override { return borrow_memory(data); }
  std::unique_ptr<Queue> make_queue() override { return cpu::make_queue(); }
  std::unique_ptr<Queue> wrap_queue(void* /*native*/) override { return cpu::make_queue(); }
  std::unique_ptr<Replay> record(std::vector<BoundStep> steps) override {
    return make_replay(machine_.budget(machine_.threads), std::move(steps));
  }

  void parallel_for(int64_t count, const std::function<void(int64_t)>& body) override {
    baton::parallel_for(machine_.budget(machine_.threads), count, body);
  }

  void offer(const Problem& problem, Offers& offers) const override {
    const OfferContext context{machine_, std::make_shared<const Problem>(problem), offers};
    for (const Family& family : families) {
      if (family.takes(problem) && offers.wants(family.name)) family.offer(context);
    }
  }

  void offer_chained(const Problem& chain, Offers& offers) const override {
    offer_attention_chain({machine_, std::make_shared<const Problem>(chain), offers});
  }

 private:
  Machine machine_;
  Description description_;
};

}  // namespace

std::shared_ptr<Backend> make_backend(const Machine& machine) { return std::make_shared<CpuBackend>(machine); }

std::shared_ptr<Backend> make_backend_with_threads(int threads) {
  Machine machine = detect_machine();
  machine.process_threads = std::exchange(machine.threads, threads);
  machine.matrix_units = std::min(machine.matrix_units, threads);
  return make_backend(machine);
}

Discovery discover() {
  const Machine machine = detect_machine();
  if (machine.kernels == nullptr) return {.why_none = "this processor lacks SSSE3"};
  return {.devices = {make_backend(machine)}};
}

}  // namespace baton::cpu
