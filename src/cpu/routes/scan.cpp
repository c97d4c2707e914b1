// Prefix scans. A thread takes whole rows, in one pass each. Where the rows of a sum are interleaved in memory, it adds
// them side by side in vectors instead.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "cpu/routes/dense_core.hpp"
#include "problem/accumulation.hpp"

namespace baton::cpu {
namespace {

/// The latency of an addition, on which each next one waits.
constexpr double scan_cycles_per_element = 3;

struct LogAddExp {
  double operator()(double x, double y) const {
    return x == y ? x + std::numbers::ln2 : std::max(x, y) + std::log1p(std::exp(-std::abs(x - y)));
  }
};

template <class T>
class ScanLauncher final : public Launcher {
 public:
  ScanLauncher(const Machine& machine, const Problem& problem, int threads, WorkspaceLayout& workspace)
      : scan_(std::get<PrefixScan>(problem.kind)),
        length_(problem.shape.back()),
        rows_(element_count(problem.shape) / length_),
        values_(machine, problem, scan_.values, threads, workspace),
        result_(machine, problem, threads, workspace),
        threads_(machine.budget(threads)) {}

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    const auto* const values = reinterpret_cast<const T*>(values_.fetch(arguments));
    auto* const result = reinterpret_cast<T*>(result_.data(arguments));
    parallel_for(threads_, rows_, [&](int64_t row) { scan_row(values + (row * length_), result + (row * length_)); });
    result_.finish(arguments);
  }

 private:
  // Unsigned integers wrap. A sum in f64 stays accurate however long it is, but a product must overflow as T does.
  using Sum = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;
  using Product = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

  void scan_row(const T* values, T* result) const {
    switch (scan_.accumulation) {
      case Accumulation::sum: return accumulate<Sum>(values, result, std::plus{});
      case Accumulation::product: return accumulate<Product>(values, result, std::multiplies{});
      case Accumulation::log_sum_exp: return accumulate<double>(values, result, LogAddExp{});
    }
  }

  template <class Total, class Function>
  void accumulate(const T* values, T* result, Function function) const {
    auto total = static_cast<Total>(identity_of(scan_.accumulation));
    const int64_t step = scan_.reverse ? -1 : 1;
    const bool exclusive = scan_.exclusive;
    for (int64_t left = length_, i = scan_.reverse ? length_ - 1 : 0; left > 0; --left, i += step) {
      const Total next = function(total, static_cast<Total>(values[i]));
      result[i] = static_cast<T>(exclusive ? total : next);
      total = next;
    }
  }

  PrefixScan scan_;
  int64_t length_;
  int64_t rows_;
  DenseSource values_;
  DenseResult result_;
  ThreadBudget threads_;
};

/// How many rows lie side by side in the output's memory order.
int64_t interleaved_rows(const Problem& problem) {
  const Layout dense = dense_in_order(problem.shape, memory_order(problem.outputs.front().operand));
  return std::max<int64_t>(dense.strides.back(), 1);
}

/// It sees the arrays as [matrix, position in the scan, interleaved row].
class InterleavedSumLauncher final : public Launcher {
 public:
  InterleavedSumLauncher(const Machine& machine, const Problem& problem, int threads, WorkspaceLayout& workspace)
      : scan_(std::get<PrefixScan>(problem.kind)),
        length_(problem.shape.back()),
        width_(interleaved_rows(problem)),
        matrices_(element_count(problem.shape) / length_ / width_),
        parts_(ceil_div(threads, matrices_)),
        size_(held_size(result_type(problem))),
        values_(machine, problem, scan_.values, threads, workspace, memory_order(problem.outputs.front().operand)),
        result_(machine, problem, threads, workspace, memory_order(problem.outputs.front().operand)),
        add_(machine.kernels->accumulate(held_type(result_type(problem)))),
        add_rows_(machine.kernels->function(Op::add, held_type(result_type(problem)))),
        threads_(machine.budget(threads)) {}

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    const std::byte* const values = values_.fetch(arguments);
    std::byte* const result = result_.data(arguments);
    const int64_t step = (scan_.reverse ? -width_ : width_) * size_;
    parallel_for(threads_, matrices_ * parts_, [&](int64_t task) {
      const Interval own = part_of(width_, parts_, task % parts_);
      const int64_t bytes = own.size * size_;
      int64_t at = ((((task / parts_ * length_) + (scan_.reverse ? length_ - 1 : 0)) * width_) + own.first) * size_;
      scan_.exclusive ? std::fill_n(result + at, bytes, std::byte{}) : std::copy_n(values + at, bytes, result + at);
      // The kernel takes its rows in order, so each can add to the one before. It only takes whole chunks.
      const int64_t whole = own.size / chunk * chunk;
      const int64_t later = scan_.exclusive ? 0 : step;
      add_rows_({Op::add,
                 {{{result + at, -1, step}, {values + at + later, -1, step}}},
                 result + at + step,
                 step,
                 length_ - 1,
                 whole});
      at += whole * size_;
      for (int64_t i = 1; i < length_ && whole < own.size; ++i, at += step) {
        std::copy_n(values + at + later, (own.size - whole) * size_, result + at + step);
        add_({result + at, width_}, {result + at + step, width_}, {1, own.size - whole});
      }
    });
    result_.finish(arguments);
  }

 private:
  PrefixScan scan_;
  int64_t length_;
  int64_t width_;
  int64_t matrices_;
  int64_t parts_;  ///< Of each matrix's width.
  int64_t size_;   ///< Of an element.
  DenseSource values_;
  DenseResult result_;
  AccumulateKernel add_;
  ElementwiseKernel add_rows_;
  ThreadBudget threads_;
};

}  // namespace

void offer_scan(const OfferContext& context) {
  const Dims& shape = context.problem->shape;
  const int64_t rows = element_count(shape) / shape.back();
  context.add(
      "cpu.scan", "",
      [&](int threads) { return scan_cycles_per_element * real(ceil_div(rows, threads) * shape.back()); },
      [](const Machine& machine, const Problem& problem, int threads) {
        return with_held_type(result_type(problem),
                              [&]<class T>(T) { return prepare_core<ScanLauncher<T>>(machine, problem, threads); });
      });

  const Problem& problem = *context.problem;
  if (problem.as<PrefixScan>()->accumulation != Accumulation::sum) return;
  if (interleaved_rows(problem) < chunk && !context.is_binding()) return;
  constexpr double cycles_per_line = 30;
  const double bytes = 2 * real(element_count(shape) * held_size(result_type(problem)));
  const double lines = real(element_count(shape) / interleaved_rows(problem));
  context.add(
      "cpu.scan", "interleaved",
      [&](int threads) { return (cycles_per_line * lines) + traffic_cycles(context.machine, bytes, threads); },
      prepare_core<InterleavedSumLauncher>);
}

}  // namespace baton::cpu
