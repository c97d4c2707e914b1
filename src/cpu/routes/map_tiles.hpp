// Chooses which axes a Map's tiles span, and how large they are.
#pragma once

#include "cpu/routes/tiling.hpp"

namespace baton::cpu {

struct TileForm {
  Plane plane;
  bool transposes = false;  ///< An input or the output is contiguous down a tile's columns.
  bool loads_runs = false;  ///< Each row is a run that a load takes from a computed place.
};

TileForm tile_form_for(const Kernels& kernels, const Problem& map);

/// `program` was compiled for the form's plane.
Tiling tiling_for(const Problem& map, const TileForm& form, const ExprProgram& program, int threads);

}  // namespace baton::cpu
