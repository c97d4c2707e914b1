// What it costs to offer, prepare and launch small work, and to start and join the threads.
#include <atomic>

#include "core/text.hpp"
#include "routing/routes.hpp"
#include "trial.hpp"

namespace baton::bench {
namespace {

using namespace cases;

void run_overhead(const Settings& settings, const std::string& name, const Case& work) {
  if (!settings.wants(name)) return;
  Workload workload{settings.backend, work, 0};
  const Route route = workload.own_routes().front();
  const std::vector<double> seconds =
      workload.time({workload.prepare(route),
                     {"prepare", [&](int /*copy*/) { route.prepare(); }},
                     {"offer", [&](int /*copy*/) { routes_for(settings.backend, work.problem); }}});
  report(settings, name,
         {{"launch_us", rounded(seconds[0] * 1e6)},
          {"prepare_us", rounded(seconds[1] * 1e6)},
          {"offer_us", rounded(seconds[2] * 1e6)}});
}

Case chain(int64_t length) {
  const Operand array = dense(DType::f32, {length});
  const auto apply = [](std::string_view name, const Expr& x) { return function_named(name).build({&x, 1}); };
  const Expr p = Expr::read(0, DType::f32);
  const Expr q = Expr::read(1, DType::f32);
  const Expr value = apply("sigmoid", apply("relu", p * 1.5 + q) - 0.5) * p + apply("tanh", q);
  return {"chain", {Map{}, array.shape, {array, array}, {{value, array}}}};
}

}  // namespace

void run_overheads(const Settings& settings) {
  const Operand square = dense(DType::f32, {4, 4});
  const Operand large = dense(DType::f32, {256, 256});
  run_overhead(settings, "add 16", of("", lower::Elementwise{&function_named("add")}, {square, square}));
  run_overhead(settings, "chain 65536", chain(1 << 16));
  run_overhead(settings, "chain 16777216", chain(1 << 24));
  run_overhead(settings, "softmax 4x4", of("", lower::Softmax{lower::AxisList::of("softmax", {1})}, {square}));
  run_overhead(settings, "matmul 4x4x4", of("", lower::Product{}, {square, square}));
  run_overhead(settings, "matmul 256x256x256", of("", lower::Product{}, {large, large}));
  run_overhead(settings, "conv 3x3 8 16>16",
               of("", lower::Conv2d{.padding = 1},
                  {channels_last(DType::f32, {1, 16, 8, 8}), constant(dense(DType::f32, {16, 16, 3, 3}))}));

  if (!settings.wants("fork and join")) return;
  // Each task waits for all the others to start, so that every thread must really take part.
  const int threads = settings.machine.threads;
  const auto meet = [&](int /*copy*/) {
    std::atomic<int> arrived{0};
    baton::parallel_for(settings.machine.budget(threads), threads, [&](int64_t /*task*/) {
      for (++arrived; arrived < threads;) {
      }
    });
  };
  report(settings, "fork and join",
         {{"us", rounded(Workload{settings.backend, chain(1), 0}.time({{"", meet}})[0] * 1e6)}});
}

}  // namespace baton::bench
