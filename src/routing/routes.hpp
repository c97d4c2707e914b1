// All the routes of a Problem: those that the back end offers, and composite ones that are built from those.
#pragma once

#include "backend/backend.hpp"

namespace baton {

/// Which routes a caller needs. Asking for fewer is much cheaper.
struct RouteQuery {
  /// If not empty, only the route of this name is built, and none if it can't run the problem. Its name then lacks
  /// "+stage" or "+split" where these sizes don't need them, and its prediction may be 0.
  std::string_view name;
  bool is_general_only = false;  ///< Specialised routes may be left out.
};

/// Simplifies `problem`, and lists its routes with the best predicted first. Every prediction is finite. Beside the
/// back end's own routes there are composite ones, whose steps are launched and timed as one route:
///
/// - "NAME+stage" first copies each source that is not contiguous and aligned into the workspace, with a Map. A
///   constant source is copied once, as a packing.
/// - "NAME+split" stages likewise, runs the core without its epilogue, and then runs the epilogue as a Map. Only a
///   family that takes neither the problem nor its staged form gets these.
/// - "NAME+patches" gathers each window of a Conv into one pixel, and runs a 1x1 Conv. See `patches_of`.
/// - "NAME+separable" runs a Pool along the lines, and then down the columns.
/// - "NAME+apart" runs a Chain as its leader and then its follower.
/// - "pieces/FIRST;SECOND" runs an Attention as a product, a softmax and a product.
///
/// On a GPU, a few kinds of Conv are rewritten for all routes alike (composite/convolution_forms.hpp).
///
/// A constant that is `shared_by_shapes` must have one resident form, whichever route each shape takes. So it is staged
/// for every route or for none, which their names don't show. Likewise, if a filter is such a constant and can be
/// gathered into patches, every route gathers it.
Offers routes_for(const Backend& backend, const Problem& problem, RouteQuery query = {});

/// "cuda.mma" for "cuda.mma/128x64x32+stage".
std::string_view family_of(std::string_view route);

}  // namespace baton
