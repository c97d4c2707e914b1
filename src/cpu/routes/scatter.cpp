// Scatters. The data is copied to the result, and the updates are then applied in order. Each thread owns a range of
// the result's rows, and skips the updates of all others, so the order holds with any number of threads.
#include <algorithm>
#include <cmath>

#include "cpu/routes/dense_core.hpp"

namespace baton::cpu {
namespace {

/// To read an update's row number and test it, which every thread does.
constexpr double cycles_per_update = 4;

template <class T>
class ScatterLauncher final : public Launcher {
 public:
  ScatterLauncher(const Machine& machine, const Problem& problem, int threads, WorkspaceLayout& workspace)
      : scatter_(std::get<Scatter>(problem.kind)),
        row_count_(element_count(problem.shape) / scatter_.slice_length),
        data_(machine, problem.inputs, {promoted(scatter_.data.value, dtype_of<T>()), problem.shape},
              {row_major(problem.shape), dtype_of<T>()}, threads),
        rows_(machine, problem, scatter_.rows, threads, workspace),
        updates_(machine, problem, scatter_.updates, threads, workspace),
        result_(machine, problem, threads, workspace),
        add_(machine.kernels->accumulate(dtype_of<T>())),
        threads_(machine.budget(threads)) {}

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    data_.run(arguments, result_.data(arguments));
    const Arrays arrays{{reinterpret_cast<const int64_t*>(rows_.fetch(arguments)),
                         static_cast<std::size_t>(element_count(scatter_.rows.shape))},
                        reinterpret_cast<const T*>(updates_.fetch(arguments)),
                        reinterpret_cast<T*>(result_.data(arguments))};
    parallel_for(threads_, threads_.size,
                 [&](int64_t part) { apply(arrays, part_of(row_count_, threads_.size, part)); });
    result_.finish(arguments);
  }

 private:
  struct Arrays {
    std::span<const int64_t> rows;
    const T* updates;
    T* result;
  };

  using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

  void apply(const Arrays& arrays, Interval own) const {
    const int64_t columns = scatter_.slice_length;
    if (columns >= chunk && scatter_.reduction == ScatterReduction::replace)
      return for_each_slice(arrays, own, [&](T* target, const T* update) { std::copy_n(update, columns, target); });
    if (columns >= chunk && scatter_.reduction == ScatterReduction::add) {
      return for_each_slice(arrays, own, [&](T* target, const T* update) {
        add_({reinterpret_cast<std::byte*>(const_cast<T*>(update)), columns},
             {reinterpret_cast<std::byte*>(target), columns}, {1, columns});
      });
    }
    const auto by_element = [&](auto function) {
      for_each_slice(arrays, own, [&](T* target, const T* update) {
        for (int64_t i = 0; i < columns; ++i) target[i] = static_cast<T>(function(target[i], update[i]));
      });
    };
    switch (scatter_.reduction) {
      case ScatterReduction::replace: return by_element([](T /*old*/, T update) { return update; });
      case ScatterReduction::add: return by_element(std::plus<Wrapping>{});
      case ScatterReduction::multiply: return by_element(std::multiplies<Wrapping>{});
      case ScatterReduction::max: return by_element([](T x, T y) { return std::isnan(y) ? y : std::max(x, y); });
      case ScatterReduction::min: return by_element([](T x, T y) { return std::isnan(y) ? y : std::min(x, y); });
    }
  }

  /// Calls `visit` with each update that goes to one of the rows `own`, and with that row.
  template <class Visit>
  void for_each_slice(const Arrays& arrays, Interval own, const Visit& visit) const {
    const int64_t columns = scatter_.slice_length;
    const T* update = arrays.updates;
    for (const int64_t row : arrays.rows) {
      if (own.contains(row)) visit(arrays.result + (row * columns), update);
      update += columns;
    }
  }

  Scatter scatter_;
  int64_t row_count_;
  Staging data_;
  DenseSource rows_;
  DenseSource updates_;
  DenseResult result_;
  AccumulateKernel add_;
  ThreadBudget threads_;
};

/// The updates are staged in the data's own dtype, so each is then a copy of bytes.
class InPlaceScatterLauncher final : public Launcher {
 public:
  InPlaceScatterLauncher(const Machine& machine, const Problem& problem, int threads, WorkspaceLayout& workspace)
      : scatter_(std::get<Scatter>(problem.kind)),
        row_count_(element_count(problem.shape) / scatter_.slice_length),
        row_bytes_(scatter_.slice_length * size_of(scatter_.data.dtype())),
        output_{static_cast<int>(problem.inputs.size())},
        staged_(workspace.reserve(element_count(scatter_.rows.shape) * row_bytes_)),
        rows_(machine, problem, scatter_.rows, threads, workspace),
        updates_(machine, problem.inputs, scatter_.updates, {row_major(scatter_.updates.shape), scatter_.data.dtype()},
                 threads) {}

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    std::byte* const updates = staged_.address_in(arguments).pointer();
    std::byte* const data = output_.address_in(arguments).pointer();
    updates_.run(arguments, updates);
    const auto* const rows = reinterpret_cast<const int64_t*>(rows_.fetch(arguments));
    for (int64_t i = 0, count = element_count(scatter_.rows.shape); i < count; ++i) {
      if (rows[i] >= 0 && rows[i] < row_count_)
        std::copy_n(updates + (i * row_bytes_), row_bytes_, data + (rows[i] * row_bytes_));
    }
  }

 private:
  Scatter scatter_;
  int64_t row_count_;
  int64_t row_bytes_;
  Location output_;
  Location staged_;
  DenseSource rows_;
  Staging updates_;
};

}  // namespace

void offer_scatter(const OfferContext& context) {
  const Scatter& scatter = *context.problem->as<Scatter>();
  if (context.problem->outputs.front().overwrites >= 0) {
    return context.add(
        "cpu.scatter", "in_place",
        [&](int threads) { return 2 * staging_cycles(context.machine, scatter.updates, threads); },
        prepare_core<InPlaceScatterLauncher>);
  }
  const auto cycles = [&](int threads) {
    return staging_cycles(context.machine, scatter.data, threads) +
           staging_cycles(context.machine, scatter.rows, threads) +
           (cycles_per_update * real(element_count(scatter.rows.shape))) +
           (real(element_count(scatter.updates.shape)) / threads);
  };
  context.add("cpu.scatter", "", cycles, [](const Machine& machine, const Problem& problem, int threads) {
    return with_held_type(result_type(problem),
                          [&]<class T>(T) { return prepare_core<ScatterLauncher<T>>(machine, problem, threads); });
  });
}

}  // namespace baton::cpu
