// Products whose factors fit in the first-level cache, where the time goes to whatever is not multiplying. All that the
// sizes decide is decided when the route is prepared, and each matrix of the batch is one call of the kernel.
#include "cpu/routes/blocking.hpp"
#include "cpu/routes/epilogue.hpp"
#include "cpu/routes/right_factor.hpp"

namespace baton::cpu {
namespace {

constexpr int64_t most_packed_bytes = 16 << 10;
constexpr double small_launch_cycles = 80;

class SmallLauncher final : public Launcher {
 public:
  SmallLauncher(const Machine& machine, const Problem& problem, Epilogue epilogue, int threads)
      : team_(machine.team(threads)),
        size_(product_size(problem)),
        arithmetic_(widening_arithmetic(machine, result_type(problem))),
        left_slot_(*plain_input(problem.as<Matmul>()->a)),
        left_(problem.inputs[left_slot_]),
        right_(*machine.kernels, problem, arithmetic_),
        packs_(!right_.is_usable_in_place()),
        epilogue_(std::move(epilogue)) {
    for (int64_t& stride : left_.strides) stride *= arithmetic_.word_bytes();
  }

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    if (size_.batch == 1) return multiply(arguments, 0);
    for_each_task(team_, size_.batch, [&](int64_t batch) { multiply(arguments, batch); });
  }

 private:
  void multiply(const Arguments& arguments, int64_t batch) const {
    alignas(cache_line) std::array<std::byte, most_packed_bytes> packed;
    const std::byte* const right = arguments.operands[right_.slot()].pointer();
    const Panels panels = packs_ ? right_.pack(right, batch, {0, size_.k}, {0, size_.n}, packed.data())
                                 : right_.in_place(right, batch, 0, 0);
    arithmetic_.multiply({.extent = {size_.m, size_.n},
                          .depth = size_.k,
                          .a = arguments.operands[left_slot_].pointer() + batch_offset(left_, batch),
                          .a_pitch = left_.strides[left_.rank() - 2],
                          .b = panels.data,
                          .b_pitch = panels.pitch,
                          .panel_stride = panels.stride,
                          .finish = epilogue_.finish(arguments, {batch * size_.m, 0})});
  }

  Team team_;
  ProductSize size_;
  Arithmetic arithmetic_;
  int left_slot_;
  Layout left_;  ///< With strides in bytes.
  RightFactor right_;
  bool packs_;
  Epilogue epilogue_;
};

}  // namespace

void offer_small(const Offering& offering) {
  constexpr std::string_view family = "cpu.small";
  const Machine& machine = offering.machine;
  const Problem& problem = *offering.problem;
  const Matmul& matmul = *problem.as<Matmul>();
  const ProductSize size = product_size(problem);
  const Arithmetic arithmetic = widening_arithmetic(machine, matmul.a.dtype());
  if (!input_in_place(problem, matmul.a, arithmetic.a) || !plain_input(matmul.b)) {
    return offering.refuse(family, "needs factors in their compute type, and contiguous rows of a");
  }
  const RightFactor right{*machine.kernels, problem, arithmetic};
  if (right.packed_bytes({size.k, size.n}) > most_packed_bytes || size.m > 256) {
    return offering.refuse(family, "needs factors that fit in the first-level cache");
  }
  const Epilogue epilogue{*machine.kernels, problem, {}};
  if (!epilogue.is_direct()) return offering.refuse(family, "needs a linear epilogue and contiguous output rows");

  const double packing = right.is_usable_in_place() ? 0
                                                    : small_launch_cycles + right.pack_cycles_per_word() *
                                                                                static_cast<double>(size.k * size.n);
  const double each = small_launch_cycles + packing + kernel_cycles(machine, arithmetic, {size.m, size.n}, {1, size.k});
  const double bytes = cost_of(problem).bytes;
  offering.add(
      family, "",
      [&](int threads) {
        return std::max(static_cast<double>(ceil_div(size.batch, threads)) * each,
                        traffic_cycles(machine, bytes, threads));
      },
      [epilogue](const Machine& described, const Problem& product, int threads) {
        return Prepared{std::make_shared<SmallLauncher>(described, product, epilogue, threads)};
      });
}

}  // namespace baton::cpu
