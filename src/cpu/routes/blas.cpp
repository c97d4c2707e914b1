// Matrix products by the system's BLAS.
#include <algorithm>
#include <climits>
#include <cmath>

#include "core/text.hpp"
#include "cpu/routes/operand_a.hpp"
#include "cpu/system_blas.hpp"
#include "problem/cost.hpp"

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
  BlasLauncher(SystemBlas::Gemm<T>* gemm, const ProductSize& size, const std::array<Matrices, 3>& matrices)
      : gemm_(gemm), size_(size), matrices_(matrices) {}

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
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
};

/// Why the library can't be used, or nothing if it can. It loads the library.
std::optional<std::string> objection(int threads) {
  const SystemBlas& blas = SystemBlas::get();
  if (!blas.status.loaded) return blas.status.detail;
  if (blas.thread_count == nullptr || blas.thread_count() <= threads) return std::nullopt;
  return formatted("the library runs {} threads, and Baton may use {}. Set OPENBLAS_NUM_THREADS or MKL_NUM_THREADS",
                   blas.thread_count(), threads);
}

double predicted_seconds(const Machine& machine, const Problem& problem) {
  const ProductSize size = product_size(problem);
  const Cost cost = cost_of(problem);
  const auto [m, n, k] = std::array{round_up(size.m, 4), round_up(size.n, 8), size.k};
  const double each = static_cast<double>(m * n) * static_cast<double>(k);
  const int threads = each > 1e6 ? machine.threads : 1;
  const double multiplying = each / (0.85 * peak_products_per_cycle(machine, result_type(problem)));
  // It packs both factors and clears the result first, and its threads wait for each other between the phases.
  const double preparing = static_cast<double>(((m + n) * k) + (m * n));
  return (static_cast<double>(size.batch) *
              (600 + (multiplying + preparing) / std::pow(threads, 0.85) + 2 * fork_join_cycles(threads)) +
          2 * traffic_cycles(machine, cost.bytes, threads)) /
         machine.hertz;
}

}  // namespace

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
    return context.refuse(blas_family, "needs its factors in memory");
  const Operand& output = problem.outputs.front().operand;
  if (!has_plain_output(problem) || output.dtype != dtype) return context.refuse(blas_family, "has no epilogue");

  const auto a = as_matrices(*plain_input(matmul.a), problem.inputs[*plain_input(matmul.a)]);
  const auto b = as_matrices(*plain_input(matmul.b), problem.inputs[*plain_input(matmul.b)]);
  const auto c = as_matrices(static_cast<int>(problem.inputs.size()), output);
  if (!a || !b || !c || c->transpose != SystemBlas::as_is) {
    return context.refuse(blas_family, "needs contiguous rows or columns, and sizes that fit 32 bits");
  }
  const auto prepare = [=, matrices = std::array{*a, *b, *c}]() -> Prepared {
    if (const auto why = objection(threads)) fail<Unsupported>("{}: {}", blas_family, *why);
    if (dtype == DType::f32) return {std::make_shared<BlasLauncher<float>>(SystemBlas::get().sgemm, size, matrices)};
    return {std::make_shared<BlasLauncher<double>>(SystemBlas::get().dgemm, size, matrices)};
  };
  context.offers.add({.name = std::string{blas_family},
                      .predicted_seconds = predicted_seconds(context.machine, problem),
                      .vendor = true,
                      .is_ready = SystemBlas::was_looked_for,
                      .prepare = prepare});
}

}  // namespace baton::cpu
