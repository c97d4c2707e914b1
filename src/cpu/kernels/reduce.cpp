// Reductions of a tile. Vectors reduce the tile in its own type, and only that result joins the 64-bit Partial.
#include "cpu/kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

template <class T, Combine combine>
struct Reducing {
  using Wide = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;
  static constexpr Wide Partial::* value = std::get<Wide Partial::*>(std::pair{&Partial::real, &Partial::integer});

  struct Combined {
    template <class V>
    HWY_INLINE V operator()(V x, V y) const {
      if constexpr (combine == Combine::sum) return hn::Add(x, y);
      return combine == Combine::min ? least(x, y) : greatest(x, y);
    }
  };
  static constexpr Combined combined{};

  /// Ties go to the earlier element, and the first NaN is never beaten.
  static HWY_INLINE bool beats(Wide later, const Partial& earlier) {
    if (earlier.position < 0) return true;
    const Wide best = earlier.*value;
    return !std::isnan(best) && !(combine == Combine::min ? later >= best : later <= best);
  }

  static HWY_INLINE void include(Partial& partial, Wide element, int64_t position) {
    if constexpr (combine == Combine::sum) {
      partial.*value += element;
    } else if (beats(element, partial)) {
      partial.*value = element;
      partial.position = position;
    }
  }

  /// Reduces `count` vectors that lie `stride` apart, in four chains to hide the latency.
  template <class Edge>
  static HWY_INLINE Vector<T> of_vectors(const T* first, int64_t count, int64_t stride, Edge edge) {
    constexpr int chain_count = 4;
    Vector<T> all = edge.load(first);
    int64_t done = 1;
    if (count >= chain_count) {
      Vector<T> chains[chain_count];
      BATON_UNROLLED
      for (int chain = 0; chain < chain_count; ++chain) chains[chain] = edge.load(first + chain * stride);
      for (done = chain_count; done + chain_count <= count; done += chain_count) {
        BATON_UNROLLED
        for (int chain = 0; chain < chain_count; ++chain) {
          chains[chain] = combined(chains[chain], edge.load(first + (done + chain) * stride));
        }
      }
      all = combined(combined(chains[0], chains[1]), combined(chains[2], chains[3]));
    }
    for (; done < count; ++done) all = combined(all, edge.load(first + done * stride));
    return all;
  }

  /// Whether a vector's elements are all below `best`, or for a NaN, all numbers.
  static HWY_INLINE bool is_absent(T best, const T* run) {
    const Vector<T> values = Full<T>{}.load(run);
    return hn::AllTrue(Tag<T>{}, std::isnan(best) ? hn::Eq(values, values) : hn::Lt(values, splat(best)));
  }

  /// Includes `best`, the reduction of the whole vectors at `run`. Argmax then searches them for its position, but only
  /// if it is a new maximum.
  static HWY_INLINE void include_run(Partial& partial, T best, const T* run, int64_t position) {
    if constexpr (combine == Combine::argmax) {
      if (!beats(best, partial)) return;
      for (; is_absent(best, run); run += lanes<T>) position += lanes<T>;
      for (; *run != best && !std::isnan(*run); ++run) ++position;
    }
    include(partial, best, position);
  }

  /// The first row in which each column has its element of `best`. A tile has few enough rows to count them in T.
  static HWY_INLINE Vector<T> rows_of_best(const T* top, int64_t rows, int64_t pitch, Vector<T> best, Tail<T> edge) {
    Vector<T> found = splat<T>(0);
    Vector<T> number = splat(static_cast<T>(rows));
    for (int64_t row = rows - 1; row >= 0; --row) {
      const Vector<T> values = edge.load(top + row * pitch);
      number = hn::Sub(number, splat<T>(1));
      auto is_best = hn::Eq(values, best);
      if constexpr (std::is_floating_point_v<T>) is_best = hn::Or(is_best, hn::IsNaN(values));
      found = hn::IfThenElse(is_best, number, found);
    }
    return found;
  }

  static void across(const std::byte* tile, Extent extent, int64_t position, Partial* partials) {
    const int64_t vectors = extent.columns / lanes<T>;
    for (int64_t row = 0; row < extent.rows; ++row) {
      const T* run = as<T>(tile) + row * extent.columns;
      Partial partial = partials[row];
      if (vectors > 0) {
        include_run(partial, reduce_lanes(Tag<T>{}, of_vectors(run, vectors, lanes<T>, Full<T>{}), combined), run,
                    position);
      }
      for (int64_t column = vectors * lanes<T>; column < extent.columns; ++column) {
        include(partial, run[column], position + column);
      }
      partials[row] = partial;
    }
  }

  static void down(const Rows& tile, Extent extent, int64_t position, Partial* partials) {
    for (int64_t column = 0; column < extent.columns; column += lanes<T>) {
      const T* top = element<T>(tile, 0, column);
      const int64_t width = std::min<int64_t>(lanes<T>, extent.columns - column);
      const Vector<T> best = width == lanes<T> ? of_vectors(top, extent.rows, tile.pitch, Full<T>{})
                                               : of_vectors(top, extent.rows, tile.pitch, Tail<T>{width});
      T reduced[lanes<T>];
      T rows[lanes<T>]{};
      Full<T>{}.store(best, reduced);
      if constexpr (combine == Combine::argmax)
        Full<T>{}.store(rows_of_best(top, extent.rows, tile.pitch, best, {width}), rows);
      for (int64_t lane = 0; lane < width; ++lane)
        include(partials[column + lane], reduced[lane], position + static_cast<int64_t>(rows[lane]));
    }
  }

  static void whole_columns(const Rows& tile, Extent extent, std::byte* results) {
    for (int64_t column = 0; column < extent.columns; column += lanes<T>) {
      const Tail<T> edge{std::min<int64_t>(lanes<T>, extent.columns - column)};
      const T* const top = element<T>(tile, 0, column);
      const Vector<T> reduced = edge.count == lanes<T> ? of_vectors(top, extent.rows, tile.pitch, Full<T>{})
                                                       : of_vectors(top, extent.rows, tile.pitch, edge);
      // A sum starts from +0, which decides the sign of a sum of negative zeros.
      edge.store(combine == Combine::sum ? hn::Add(reduced, splat<T>(0)) : reduced, as<T>(results) + column);
    }
  }

  static void merge(Partial& earlier, const Partial& later) { include(earlier, later.*value, later.position); }

  static void finish(const Partial* partials, int64_t count, std::byte* results) {
    for (int64_t place = 0; place < count; ++place) {
      if constexpr (combine == Combine::argmax) {
        as<int64_t>(results)[place] = partials[place].position;
      } else {
        as<T>(results)[place] = static_cast<T>(partials[place].*value);
      }
    }
  }

  static constexpr Reducer table{across, down, combine == Combine::argmax ? nullptr : whole_columns, merge, finish};
};

template <class T>
struct Reducers {
  static Reducer get(Combine combine) {
    static constexpr std::array all{Reducing<T, Combine::sum>::table, Reducing<T, Combine::max>::table,
                                    Reducing<T, Combine::min>::table, Reducing<T, Combine::argmax>::table};
    return all[static_cast<int>(combine)];
  }
};

}  // namespace

Reducer reducer(Combine combine, DType type) { return for_held_type<Reducers>(type, combine); }

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();
