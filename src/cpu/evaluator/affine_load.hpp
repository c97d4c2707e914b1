// Loads whose indices are affine in the position, as those of Concat and a constant Pad are. A tile of such a load is a
// few rectangles, each of which is one strided copy, so no index is computed for any element.
#pragma once

#include <optional>
#include <vector>

#include "backend/route.hpp"
#include "core/threads/thread_pool.hpp"
#include "cpu/evaluator/plane.hpp"
#include "cpu/kernels/kernels.hpp"

namespace baton::cpu {

/// A tile's planes along its depth axis.
struct Depth {
  int64_t planes = 1;
  int64_t plane_bytes = 0;  ///< From one to the next, in the tile.
};

class AffineLoad {
 public:
  /// For such a load, or Concat's chain of `select(index < 0, earlier, load)` that ends in one. Either may lie within a
  /// Pad's chain of `select(index < 0 || extent <= index, filling, inner)`.
  static std::optional<AffineLoad> of(const Kernels& kernels, const Problem& problem, const Listing& listing,
                                      int instruction, Plane plane);

  /// The instruction that a Pad fills with, which is the same for all elements.
  std::optional<int> filling() const { return filling_; }

  /// Whether a tile may be several planes deep, which it can't if an index grows both in depth and within a plane.
  bool takes_depth() const { return takes_depth_; }

  /// Writes the tile that starts at `origin`. `filling` points to that instruction's held value.
  void fill(const Arguments& arguments, const Dims& origin, const Extent& extent, const Rows& rows, Depth depth,
            const std::byte* filling) const;

 private:
  /// A sum of multiples of positions, scalars and constants.
  struct AffineIndex {
    struct Summand : Term {
      int64_t weight;
    };

    bool add(const Listing& listing, int instruction, int64_t weight, Plane plane);
    int64_t at(const Arguments& arguments, const Dims& origin) const;

    std::vector<Summand> summands;
    int64_t per_row = 0;
    int64_t per_column = 0;
    int64_t per_plane = 0;
  };

  struct Part {
    int slot;
    Operand input;
    CopyKernel read;
    std::vector<AffineIndex> indices;
    AffineIndex border;  ///< Where it is negative, the next part of the concatenation applies instead.
  };

  /// Outside `0 <= index < extent` the result is the filling.
  struct Bound {
    AffineIndex index;
    AffineIndex extent;
  };

  struct Target : Rows {
    int64_t plane_bytes;
  };

  struct Area {
    /// Shrinks it to where `low <= index < high`. `corner` is the index's value at the tile's corner.
    void keep_where(const AffineIndex& index, int64_t corner, int64_t low, int64_t high);
    /// How much the index grows from the tile's corner to this one.
    int64_t offset_of(const AffineIndex& index) const;
    int64_t count() const { return planes.size * rows.size * columns.size; }

    Interval planes;
    Interval rows;
    Interval columns;
  };

  bool expand(AffineIndex& index, const Listing& listing, int instruction, Plane plane);
  bool add_bound(const Problem& problem, const Listing& listing, const Instruction& select, Plane plane);

  std::byte* corner_of(const Area& area, const Target& tile) const;
  void fill_area(const Arguments& arguments, const Dims& origin, Area area, const Target& tile,
                 const std::byte* filling) const;
  void fill_around(Area area, Area inside, const Target& tile, const std::byte* filling) const;
  void copy_part(const Part& part, const Arguments& arguments, const Dims& origin, Area area, const Target& tile) const;

  std::vector<Part> parts_;
  std::vector<Bound> bounds_;
  std::optional<int> filling_;
  CopyKernel read_filling_ = nullptr;
  int64_t held_bytes_ = 0;
  bool takes_depth_ = true;
  bool is_diagonal_ = false;  ///< An index grows along rows and columns, so a tile is cut up one line at a time.
};

}  // namespace baton::cpu
