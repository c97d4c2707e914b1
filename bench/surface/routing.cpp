// How good the orchestrator's choices and the advisor's estimates are, and what a call costs.
#include <algorithm>
#include <cmath>
#include <random>

#include "check/graph_reference.hpp"
#include "core/parallel.hpp"
#include "core/text.hpp"
#include "problem/lower/product.hpp"
#include "routing/router.hpp"
#include "runtime/internal.hpp"
#include "surface.hpp"

namespace baton::bench {
namespace {

struct Product {
  Tensor a;
  Tensor b;
  Tensor c;

  Product(const Dims& mnk, DType dtype, const Device& device)
      : a(seeded_tensor({mnk[0], mnk[2]}, dtype, 1).to(device)),
        b(seeded_tensor({mnk[2], mnk[1]}, dtype, 2).to(device)),
        c(Tensor::empty({mnk[0], mnk[1]}, dtype, device)) {}

  Action with(CallOptions call) const {
    call.out = c;
    return [this, call] { matmul(a, b, {}, call); };
  }
  Explanation why(const CallOptions& settings) const {
    return explain([&](const CallOptions& call) { with(call)(); }, settings);
  }
};

/// Square products at each power of two from 4 to 4096, and random shapes in that range.
std::vector<Dims> forty_shapes() {
  std::vector<Dims> shapes;
  for (int64_t size = 4; size <= 4096; size *= 2) shapes.push_back({size, size, size});
  std::mt19937 random{1};
  const auto extent = [&] {
    const auto size = static_cast<int64_t>(std::exp2(2 + (static_cast<double>(random() % 1000) / 100)));
    return size > 32 && random() % 4 != 0 ? size / 8 * 8 : size;
  };
  while (shapes.size() < 40) shapes.push_back({extent(), extent(), extent()});
  return shapes;
}

/// Prints each shape's ratios, and at the end their geometric means.
class Ratios {
 public:
  explicit Ratios(std::string label) : label_(std::move(label)) {}

  void add(const Dims& shape, double best, double measured, double predicted, const std::string& note) {
    print_line(formatted(R"({}, "mnk": {}, "best_us": {:.2f}, "measured": {:.2f}, "predicted": {:.2f}, "note": "{}")",
                         label_, shape, best * 1e6, measured / best, predicted / best, note));
    logs_[0] += std::log(measured / best);
    logs_[1] += std::log(predicted / best);
    ++count_;
  }
  void finish() const {
    print_line(formatted(R"({}, "mean_measured": {:.3f}, "mean_predicted": {:.3f})", label_,
                         std::exp(logs_[0] / count_), std::exp(logs_[1] / count_)));
  }

 private:
  std::string label_;
  std::array<double, 2> logs_{};
  int count_ = 0;
};

void choices_in(DType dtype, const Device& device) {
  Ratios ratios{formatted(R"("bench": "choices", "dtype": "{}")", dtype)};
  for (const Dims& shape : forty_shapes()) {
    const Product product{shape, dtype, device};
    std::vector<Candidate> candidates = product.why({.tuning = Tuning::off}).candidates;
    run_in_parallel(static_cast<int>(candidates.size()), [&](int i) {
      try {
        product.why({.route = candidates[i].name, .tuning = Tuning::off});
      } catch (const DeviceError&) {
        candidates[i].name.clear();  // One of the vendor's algorithms that does not exist.
      }
    });
    std::erase_if(candidates, [](const Candidate& candidate) { return candidate.name.empty(); });
    std::vector<Action> actions{product.with({.tuning = Tuning::measure}), product.with({.tuning = Tuning::off})};
    for (const Candidate& candidate : candidates)
      actions.push_back(product.with({.route = candidate.name, .tuning = Tuning::off}));
    const std::vector<double> seconds = interleaved_seconds(device, actions);
    const auto best = std::min_element(seconds.begin() + 2, seconds.end());
    ratios.add(shape, *best, seconds[0], seconds[1],
               formatted("{} | {} | {}", candidates[best - seconds.begin() - 2].name,
                         product.why({.tuning = Tuning::measure}).chosen, product.why({.tuning = Tuning::off}).chosen));
  }
  ratios.finish();
}

}  // namespace

void choices(const Device& device) { choices_in(device == Device::cpu() ? DType::f32 : DType::f16, device); }

void placement(const Device& device) {
  Ratios ratios{R"("bench": "placement")"};
  for (const Dims& shape : forty_shapes()) {
    const Product product{shape, DType::f32, Device::cpu()};
    const std::vector<double> seconds =
        interleaved_seconds(device, {product.with({.tuning = Tuning::measure, .device = "auto"}),
                                     product.with({.tuning = Tuning::off, .device = "auto"}),
                                     product.with({.tuning = Tuning::measure, .device = "cpu"}),
                                     product.with({.tuning = Tuning::measure, .device = device.id()})});
    ratios.add(shape, std::min(seconds[2], seconds[3]), seconds[0], seconds[1],
               formatted("device over cpu {:.2f} | {} | {}", seconds[3] / seconds[2],
                         product.why({.tuning = Tuning::measure, .device = "auto"}).chosen,
                         product.why({.tuning = Tuning::off, .device = "auto"}).chosen));
  }
  ratios.finish();
}

void gain(const Device& device) {
  const MemoryAdvisor advisor{device};
  Queue& queue = Internal::state(device.stream()).queue();
  for (const int64_t bytes : {4 << 10, 256 << 10, 4 << 20, 256 << 20}) {
    const std::vector<float> ordinary(bytes / 4, 1);
    const Tensor advised{advisor.allocate(bytes, UsagePattern::streaming), DType::f32, {bytes / 4}};
    std::ranges::copy(ordinary, advised.data<float>());
    const Tensor copied = Tensor::empty({bytes / 4}, DType::f32, device);
    const CallOptions call{.out = Tensor::empty({bytes / 4}, DType::f32, device), .tuning = Tuning::off};
    const auto use = [&](const Tensor& data) {
      relu(data, call);
      queue.synchronize();
    };
    const auto copy_and_use = [&] {
      queue.upload(Internal::address(copied), ordinary.data(), bytes);
      use(copied);
    };
    const std::vector<double> seconds = interleaved_seconds(device, {copy_and_use, [&] { use(advised); }});
    print_line(formatted(R"("bench": "gain", "bytes": {}, "estimated": {:.2f}, "measured": {:.2f})", bytes,
                         advisor.estimate_gain(bytes, UsagePattern::streaming), seconds[0] / seconds[1]));
  }
}

void overhead(const Device& device) {
  const Product product{{8, 8, 8}, DType::f32, device};
  const std::array operands{operand_of(product.a), operand_of(product.b)};
  const auto autotuner = default_routers(device).device.autotuner_for(lower_fixed(lower::Product{}, operands).problem,
                                                                      {.policy = "own", .tuning = Tuning::off});
  const std::array addresses{Internal::address(product.a), Internal::address(product.b), Internal::address(product.c)};
  const Buffer workspace{device, autotuner->selection().prepared.workspace_bytes};
  const Launcher& launcher = *autotuner->selection().prepared.launcher;
  Queue& queue = Internal::state(device.stream()).queue();
  const Orchestrator counting{device, {.tuning = Tuning::off, .route = "own"}};
  const CallOptions fresh{.route = "own", .tuning = Tuning::off};
  const std::vector<double> seconds = interleaved_seconds(
      device,
      {[&] { launcher.launch({addresses, {}, Internal::address(workspace)}, queue); }, product.with(fresh),
       [&] { matmul(product.a, product.b, {}, fresh); }, product.with({.orchestrator = &counting})},
      31);
  const auto above = [&](int i) { return (seconds[i] - seconds[0]) * 1e9; };
  print_line(formatted(
      R"("bench": "overhead", "bare_ns": {:.0f}, "with_out_ns": {:.0f}, "new_result_ns": {:.0f}, "with_metrics_ns": {:.0f})",
      seconds[0] * 1e9, above(1), above(2), above(3)));
}

}  // namespace baton::bench
