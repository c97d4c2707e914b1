// Plain f32 products so small that a function call counts. The kernel is chosen when the route is prepared.
#include "core/text.hpp"
#include "cpu/routes/operand_a.hpp"
#include "cpu/routes/operand_b.hpp"
#include "problem/cost.hpp"

namespace baton::cpu {
namespace {

constexpr std::string_view tiny_family = "cpu.tiny";
constexpr int64_t longest_side = 32;

class TinyLauncher final : public Launcher {
 public:
  TinyLauncher(const Machine& machine, const Problem& problem, int threads)
      : threads_(machine.budget(threads)),
        batch_(product_size(problem).batch),
        slots_{*plain_input(problem.as<Matmul>()->a), *plain_input(problem.as<Matmul>()->b),
               static_cast<int>(problem.inputs.size())},
        layouts_{problem.inputs[slots_[0]], problem.inputs[slots_[1]], problem.outputs.front().operand} {
    const auto [batch, m, n, k] = product_size(problem);
    const auto pitch = [&](int operand) { return layouts_[operand].strides[problem.shape.size() - 2]; };
    b_ = {nullptr, pitch(1), layouts_[1].strides.back()};
    if (b_.column_stride != 1 && n > 1) copy_ = machine.kernels->reader(DType::f32);
    shape_ = {{m, n}, k, pitch(0), copy_ != nullptr ? longest_side : pitch(1), pitch(2)};
    multiply_ = machine.kernels->tiny(shape_.extent);
  }

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    const auto data = [&](int operand) {
      return reinterpret_cast<float*>(arguments.operands[slots_[operand]].pointer());
    };
    if (batch_ > 1) return multiply_batch({data(0), data(1), data(2)});
    multiply(data(0), data(1), data(2));
  }

 private:
  void multiply(float* a, float* b, float* out) const {
    copy_ == nullptr ? multiply_(shape_, a, b, out) : copy_and_multiply(a, b, out);
  }

  // These two stay out of line, so that the usual launch needs no stack frame.

  [[gnu::noinline]] void copy_and_multiply(const float* a, float* b, float* out) const {
    alignas(cache_line) std::array<float, longest_side * longest_side> rows;
    copy_({reinterpret_cast<std::byte*>(b), b_.row_stride, b_.column_stride},
          {reinterpret_cast<std::byte*>(rows.data()), longest_side}, {shape_.depth, shape_.extent.columns});
    multiply_(shape_, a, rows.data(), out);
  }

  [[gnu::noinline]] void multiply_batch(std::array<float*, 3> data) const {
    parallel_for(threads_, batch_, [&](int64_t batch) {
      const auto matrix = [&](int operand) { return data[operand] + batch_offset(layouts_[operand], batch); };
      multiply(matrix(0), matrix(1), matrix(2));
    });
  }

  ThreadBudget threads_;
  int64_t batch_;
  std::array<int, 3> slots_;
  TinyShape shape_{};
  TinyGemmKernel multiply_ = nullptr;
  CopyKernel copy_ = nullptr;  ///< Null if B's rows are contiguous.
  Strided b_;
  std::array<Layout, 3> layouts_;
};

}  // namespace

void offer_tiny(const OfferContext& context) {
  const Machine& machine = context.machine;
  const Problem& problem = *context.problem;
  const Matmul& matmul = *problem.as<Matmul>();
  const ProductSize size = product_size(problem);
  const int64_t lanes = machine.kernels->lanes(DType::f32);
  if (std::max(size.m, size.k) > longest_side || machine.kernels->tiny({size.m, size.n}) == nullptr) {
    return context.refuse(tiny_family, formatted("takes up to {0}x{1}x{0}", longest_side, 2 * lanes));
  }
  const Operand& output = problem.outputs.front().operand;
  if (!input_in_place(problem, matmul.a, DType::f32) || !plain_input(matmul.b) || !has_plain_output(problem) ||
      output.dtype != DType::f32 || (output.strides.back() != 1 && size.n > 1)) {
    return context.refuse(tiny_family, "needs f32, contiguous rows of a and of the output, and no epilogue");
  }
  if (requires_packed_b(context.machine, problem)) return context.refuse(tiny_family, needs_second_copy);
  const double vectors = 2 * size.n <= lanes ? 0.6 : static_cast<double>(ceil_div(size.n, lanes));
  const double word = std::max(static_cast<double>(size.m) * vectors / machine.multiply_adds_per_cycle, 2.0);
  const double copying =
      input_in_place(problem, matmul.b, DType::f32) ? 0 : 50 + 0.45 * static_cast<double>(size.n * size.k);
  const double each = 40 + copying + 1.1 * word * static_cast<double>(size.k + 2);
  const double bytes = cost_of(problem).bytes;
  context.add(
      tiny_family, "",
      [&](int threads) {
        return std::max(static_cast<double>(ceil_div(size.batch, threads)) * each,
                        size.batch > 1 ? traffic_cycles(machine, bytes, threads) : 0);
      },
      [](const Machine& described, const Problem& product, int threads) {
        return Prepared{std::make_shared<TinyLauncher>(described, product, threads)};
      });
}

}  // namespace baton::cpu
