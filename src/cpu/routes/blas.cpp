// Matrix products by the system's BLAS. Its threads don't follow the caller's floating-point mode, and it can hang
// under a limit on the address space. A program may change either at any time, so each launch checks both, and falls
// back to Baton's own GEMM.
#include <algorithm>
#include <climits>
#include <cmath>

#include "core/critical_section.hpp"
#include "core/text.hpp"
#include "core/threads/float_mode.hpp"
#include "cpu/routes/operand_a.hpp"
#include "cpu/routes/operand_b.hpp"
#include "cpu/system_blas.hpp"
#include "problem/cost.hpp"
#include "problem/simplify.hpp"

namespace baton::cpu {
namespace {

constexpr std::string_view blas_family = "cpu.blas";

/// An operand as CBLAS takes it.
struct Matrices {
  int slot;
  Operand operand;
  int transpose;
  int pitch;
};

std::optional<Matrices> as_matrices(int slot, const Operand& operand) {
  const int last = operand.rank() - 1;
  for (const int inner : {last, last - 1}) {
    const int outer = 2 * last - 1 - inner;
    const int64_t pitch = operand.shape[outer] == 1 ? operand.shape[inner] : operand.strides[outer];
    if ((operand.strides[inner] == 1 || operand.shape[inner] == 1) && pitch >= operand.shape[inner] &&
        std::max(pitch, operand.shape[outer]) <= INT_MAX) {
      return Matrices{slot, operand, inner == last ? SystemBlas::as_is : SystemBlas::transposed,
                      static_cast<int>(pitch)};
    }
  }
  return std::nullopt;
}

/// `c = a @ b`. BLAS skips the product where alpha is 0, and so would lose its NaNs: scaling is left to a Map.
template <class T>
class BlasLauncher final : public Launcher {
 public:
  BlasLauncher(SystemBlas::Gemm<T>* gemm, const ProductSize& size, const std::array<Matrices, 3>& matrices,
               std::shared_ptr<const Launcher> fallback)
      : gemm_(gemm), size_(size), matrices_(matrices), fallback_(std::move(fallback)) {}

  void launch(const Arguments& arguments, Queue& queue) const override {
    if (FloatMode::current() != FloatMode{} || is_address_space_limited()) return fallback_->launch(arguments, queue);
    // OpenBLAS stops its threads at a fork or at exit, which must therefore wait for this call.
    const CriticalSection section;
    const auto& [a, b, c] = matrices_;
    for (int64_t batch = 0; batch < size_.batch; ++batch) {
      const auto data = [&](const Matrices& all) {
        return reinterpret_cast<T*>(arguments.operands[all.slot].pointer()) + batch_offset(all.operand, batch);
      };
      gemm_(SystemBlas::row_major, a.transpose, b.transpose, size_.m, size_.n, size_.k, 1, data(a), a.pitch, data(b),
            b.pitch, 0, data(c), c.pitch);
    }
  }

 private:
  SystemBlas::Gemm<T>* gemm_;
  ProductSize size_;
  std::array<Matrices, 3> matrices_;
  std::shared_ptr<const Launcher> fallback_;
};

/// Why the library can't be used, or nothing if it can. It loads the library.
std::optional<std::string> objection(int threads) {
  const SystemBlas& blas = SystemBlas::get();
  if (!blas.status.loaded) return blas.status.detail;
  if (blas.thread_count == nullptr || blas.thread_count() <= threads) return std::nullopt;
  return formatted("the library runs {} threads, and Baton may use {}. Set OPENBLAS_NUM_THREADS or MKL_NUM_THREADS",
                   blas.thread_count(), threads);
}

/// Accelerate on Apple's matrix units. The rate is an estimate from published timings, about 650 GFLOP/s of f32 for one
/// unit of an M1 at 3.2 GHz (arXiv 2606.25426). An outer product of f64 has a quarter of the elements.
double matrix_unit_seconds(const Machine& machine, const Problem& problem) {
  constexpr double f32_products_per_cycle = 100;
  constexpr int64_t tile_side = 16;
  constexpr double call_cycles = 1000;
  const ProductSize size = product_size(problem);
  const double rate = f32_products_per_cycle / (result_type(problem) == DType::f64 ? 4 : 1);
  const double each = real(round_up(size.m, tile_side)) * real(round_up(size.n, tile_side)) * real(size.k);
  const int units = each > 1e6 ? machine.matrix_units : 1;
  return (real(size.batch) * (call_cycles + each / (rate * units)) +
          traffic_cycles(machine, cost_of(problem).bytes, units)) /
         machine.hertz;
}

double predicted_seconds(const Machine& machine, const Problem& problem) {
  if (machine.matrix_units > 0) return matrix_unit_seconds(machine, problem);
  const ProductSize size = product_size(problem);
  const Cost cost = cost_of(problem);
  const auto [m, n, k] = std::array{round_up(size.m, 4), round_up(size.n, 8), size.k};
  const double each = static_cast<double>(m * n) * static_cast<double>(k);
  const int threads = each > 1e6 ? machine.threads : 1;
  const double multiplying = each / (0.85 * peak_products_per_cycle(machine, result_type(problem)));
  // It packs both operands and clears the result first, and its threads wait for each other between the phases.
  const double preparing = static_cast<double>(((m + n) * k) + (m * n));
  return (static_cast<double>(size.batch) *
              (600 + (multiplying + preparing) / std::pow(threads, 0.85) + 2 * fork_join_cycles(threads)) +
          2 * traffic_cycles(machine, cost.bytes, threads)) /
         machine.hertz;
}

/// An operand [n, h, w, c] as [n, h * w, c], if its strides allow that.
std::optional<Operand> with_pixels_as_rows(const Operand& image) {
  const std::optional<Layout> rows =
      reshaped<int64_t>(image, {image.shape[0], image.shape[1] * image.shape[2], image.shape[3]});
  return rows ? std::optional{viewed(image, *rows)} : std::nullopt;
}

/// A 1x1 convolution of plain operands, without an epilogue, as a Matmul on the same addresses.
std::optional<Problem> as_matmul(const Problem& problem) {
  const Conv& conv = *problem.as<Conv>();
  const std::optional<int> image = plain_input(conv.image);
  const std::optional<int> filter = plain_input(conv.filter);
  if (!image || !filter || image == filter || problem.inputs.size() != 2 || !has_plain_output(problem))
    return std::nullopt;
  const std::optional<Operand> a = with_pixels_as_rows(problem.inputs[*image]);
  const std::optional<Operand> c = with_pixels_as_rows(problem.outputs.front().operand);
  if (!a || !c) return std::nullopt;

  Problem product = problem;
  Operand b = with_axes(problem.inputs[*filter], {-1, 3, 0});
  b.shape[0] = a->shape[0];
  product.kind = Matmul{{conv.image.value, a->shape}, {conv.filter.value, b.shape}};
  product.shape = c->shape;
  product.inputs[*image] = *a;
  product.inputs[*filter] = b;
  product.outputs.front().operand = *c;
  return simplify(product);
}

}  // namespace

// Without matrix units, Baton's own kernels have the same peak as the library, and fuse the epilogue as well.
void offer_blas_convolution(const OfferContext& context) {
  if (context.machine.matrix_units == 0 || !is_plain_product(*context.problem->as<Conv>())) return;
  const std::optional<Problem> product = as_matmul(*context.problem);
  if (!product) return context.refuse(blas_family, "needs evenly spaced pixels in memory, and has no epilogue");
  offer_blas({context.machine, std::make_shared<const Problem>(*product), context.offers, context.name_suffix});
}

void offer_blas(const OfferContext& context) {
  const Problem& problem = *context.problem;
  const Matmul& matmul = *problem.as<Matmul>();
  const DType dtype = matmul.a.dtype();
  const ProductSize size = product_size(problem);
  const int threads = context.machine.threads;
  if (dtype != DType::f32 && dtype != DType::f64) return context.refuse(blas_family, "needs f32 or f64 inputs");
  if (size.k == 0) return context.refuse(blas_family, "needs an inner size above 0");
  if (const auto why = SystemBlas::was_looked_for() ? objection(threads) : std::nullopt) {
    return context.refuse(blas_family, *why);
  }
  if (!plain_input(matmul.a) || !plain_input(matmul.b))
    return context.refuse(blas_family, "needs its operands in memory");
  if (requires_packed_b(context.machine, problem)) return context.refuse(blas_family, needs_second_copy);
  const Operand& output = problem.outputs.front().operand;
  if (!has_plain_output(problem) || output.dtype != dtype) return context.refuse(blas_family, "has no epilogue");

  const auto a = as_matrices(*plain_input(matmul.a), problem.inputs[*plain_input(matmul.a)]);
  const auto b = as_matrices(*plain_input(matmul.b), problem.inputs[*plain_input(matmul.b)]);
  const auto c = as_matrices(static_cast<int>(problem.inputs.size()), output);
  if (!a || !b || !c || c->transpose != SystemBlas::as_is) {
    return context.refuse(blas_family, "needs contiguous rows or columns, and sizes that fit 32 bits");
  }
  const auto prepare = [=, machine = context.machine, product = context.problem, matrices = std::array{*a, *b, *c}] {
    if (const auto why = objection(threads)) fail<Unsupported>("{}: {}", blas_family, *why);
    Prepared prepared = prepare_plain_gemm(machine, *product);
    const auto launcher_of = [&]<class T>(SystemBlas::Gemm<T>* gemm) -> std::shared_ptr<const Launcher> {
      return std::make_shared<BlasLauncher<T>>(gemm, size, matrices, prepared.launcher);
    };
    prepared.launcher =
        dtype == DType::f32 ? launcher_of(SystemBlas::get().sgemm) : launcher_of(SystemBlas::get().dgemm);
    return prepared;
  };
  context.offers.add({.name = std::string{blas_family},
                      .predicted_seconds = predicted_seconds(context.machine, problem),
                      .vendor = true,
                      // It plans nothing for a size. Elsewhere, varied sizes gain too little to load the library for.
                      .standby = context.machine.matrix_units > 0,
                      .is_ready = SystemBlas::was_looked_for,
                      .prepare = prepare});
}

}  // namespace baton::cpu
