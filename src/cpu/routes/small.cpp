// Products whose operands fit in L1, where loop overhead matters more than multiplying. Everything that depends on the
// sizes is decided when the route is prepared, and each matrix of the batch is one call of the GEMM kernel.
#include "cpu/routes/blocking.hpp"
#include "cpu/routes/epilogue.hpp"
#include "cpu/routes/operand_b.hpp"

namespace baton::cpu {
namespace {

constexpr int64_t most_packed_bytes = 16 << 10;
constexpr double small_launch_cycles = 80;

class SmallLauncher final : public Launcher {
 public:
  SmallLauncher(const Machine& machine, const Problem& problem, Epilogue epilogue, int threads)
      : threads_(machine.budget(threads)),
        size_(product_size(problem)),
        arithmetic_(widening_arithmetic(machine, result_type(problem))),
        a_slot_(*plain_input(problem.as<Matmul>()->a)),
        a_(problem.inputs[a_slot_]),
        b_(*machine.kernels, problem, arithmetic_),
        packs_(!b_.is_usable_in_place()),
        epilogue_(std::move(epilogue)) {
    for (int64_t& stride : a_.strides) stride *= arithmetic_.word_bytes();
  }

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    if (size_.batch == 1) return multiply(arguments, 0);
    parallel_for(threads_, size_.batch, [&](int64_t batch) { multiply(arguments, batch); });
  }

 private:
  void multiply(const Arguments& arguments, int64_t batch) const {
    alignas(cache_line) std::array<std::byte, most_packed_bytes> packed;
    const std::byte* const b = arguments.operands[b_.slot()].pointer();
    const Panels panels =
        packs_ ? b_.pack(b, batch, {0, size_.k}, {0, size_.n}, packed.data()) : b_.in_place(b, batch, 0, 0);
    arithmetic_.multiply({.extent = {size_.m, size_.n},
                          .depth = size_.k,
                          .a = arguments.operands[a_slot_].pointer() + batch_offset(a_, batch),
                          .a_pitch = a_.strides[a_.rank() - 2],
                          .b = panels.data,
                          .b_pitch = panels.pitch,
                          .panel_stride = panels.stride,
                          .post_ops = epilogue_.post_ops(arguments, {batch * size_.m, 0})});
  }

  ThreadBudget threads_;
  ProductSize size_;
  Arithmetic arithmetic_;
  int a_slot_;
  Layout a_;  ///< With strides in bytes.
  OperandB b_;
  bool packs_;
  Epilogue epilogue_;
};

}  // namespace

void offer_small(const OfferContext& context) {
  constexpr std::string_view family = "cpu.small";
  const Machine& machine = context.machine;
  const Problem& problem = *context.problem;
  const Matmul& matmul = *problem.as<Matmul>();
  const ProductSize size = product_size(problem);
  const Arithmetic arithmetic = widening_arithmetic(machine, matmul.a.dtype());
  if (!input_in_place(problem, matmul.a, arithmetic.a) || !plain_input(matmul.b)) {
    return context.refuse(family, "needs operands in their compute type, and contiguous rows of a");
  }
  if (requires_packed_b(context.machine, problem)) return context.refuse(family, needs_second_copy);
  const OperandB b{*machine.kernels, problem, arithmetic};
  if (b.packed_bytes({size.k, size.n}) > most_packed_bytes || (size.m > 256 && !context.is_binding())) {
    return context.refuse(family, "needs operands that fit in the first-level cache");
  }
  const Epilogue epilogue{*machine.kernels, problem, {}};
  if (!epilogue.is_direct()) return context.refuse(family, "needs a linear epilogue and contiguous output rows");

  const double packing = b.is_usable_in_place()
                             ? 0
                             : small_launch_cycles + b.pack_cycles_per_word() * static_cast<double>(size.k * size.n);
  const double each = small_launch_cycles + packing + kernel_cycles(machine, arithmetic, {size.m, size.n}, {1, size.k});
  const double bytes = cost_of(problem).bytes;
  context.add(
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
