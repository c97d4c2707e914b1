// How planar_window.cpp lays out a band, how it cuts the output into tiles, and how long it then takes.
#pragma once

#include "cpu/routes/axis_windows.hpp"
#include "cpu/routes/routes.hpp"

namespace baton::cpu {

/// Along one axis, output `step * phases + phase` reads the pixels `step * stride + shift`, with a shift for each tap.
/// Only a transposed convolution has several phases, and each of its taps belongs to one of them.
///
/// A band holds the pixels apart by their *residue* modulo the stride, so the next step reads the next entry.
struct PlanarAxis : AxisWindows {
  PlanarAxis(const Problem& problem, int axis);

  /// Nothing if the tap does not belong to the phase.
  std::optional<int64_t> shift_of(int64_t phase, int64_t tap) const;

  /// Of the `steps.size + halo` entries that some steps read in one residue, those that are not padding.
  Interval entries_inside(Interval some_steps, int64_t residue) const;
  int64_t pixel_at(int64_t entry, int64_t residue) const { return entry * stride + residue + least_shift; }

  int64_t pixels;
  int64_t outputs;
  int64_t steps;
  int64_t least_shift;
  int64_t residues;
  int64_t halo;  ///< How many entries past its own a step reads.
};

/// A task is one tile of steps, for some groups of one image. Its band is [channel, line's residue, column's residue,
/// line, column].
struct PlanarTiling {
  PlanarTiling(const Machine& machine, const Problem& problem, int threads);

  int64_t group_parts() const { return ceil_div(groups, task_groups); }
  int64_t phases() const { return down.phases * across.phases; }
  int64_t tasks() const { return images * tiles.count() * group_parts(); }
  int64_t channel_stride() const { return down.residues * across.residues * plane; }
  int64_t band_floats() const { return task_groups * channels * channel_stride(); }

  /// The length of the run that holds so many steps, with the unwanted ones between its lines.
  int64_t run_of(Extent steps) const { return (steps.rows - 1) * pitch + steps.columns; }

  PlanarAxis down;
  PlanarAxis across;
  int64_t images;
  int64_t groups;
  int64_t channels;  ///< In a group, as are the next two.
  int64_t filters;
  int64_t block_filters;  ///< So many go through the kernel and the epilogue together.
  bool reads_planes;      ///< The image is f32, and its lines are its closest axis.
  bool writes_planes;

  /// A transposed convolution's windows neither overlap nor leave gaps, so each tap is one more filter of 1×1.
  bool has_taps_as_filters = false;

  int64_t task_groups = 1;
  Extent tiles;
  Extent tile;  ///< The largest.
  int64_t pitch = 0;
  int64_t plane = 0;
};

double planar_window_cycles(const Machine& machine, const Problem& problem, int threads);

}  // namespace baton::cpu
