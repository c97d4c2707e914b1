#include "routing/composite/separable_pool.hpp"

#include "routing/composite/splitter.hpp"

namespace baton {
namespace {

constexpr int64_t least_taps = 25;

/// `window` along one axis, and a single pixel along the other.
Window along(const Window& window, int axis) {
  Window line;
  line.size[axis] = window.size[axis];
  line.stride[axis] = window.stride[axis];
  line.dilation[axis] = window.dilation[axis];
  line.pad_before[axis] = window.pad_before[axis];
  line.pad_after[axis] = window.pad_after[axis];
  return line;
}

}  // namespace

void offer_separable_pool(const Backend& backend, const Problem& problem, RouteQuery query, Offers& offers) {
  const auto& [image, window, pooling] = std::get<Pool>(problem.kind);
  const auto [height, width] = window.size;
  if (std::min(height, width) == 1 || height * width < least_taps || element_count(image.shape) == 0) return;

  // The first pass reads the whole image. Down the columns, its loads are coalesced in any layout and at any stride.
  // A maximum is one of the image's own values, or the lowest, so it needs no wider dtype.
  const Operand lines{dense_in_order<int64_t>({image.shape[0], problem.shape[1], image.shape[2], image.shape[3]},
                                              memory_order(problem.outputs.front().operand)),
                      pooling == Pooling::max && is_16_bit(image.dtype()) ? image.dtype() : result_type(problem)};
  if (!is_floating(lines.dtype) || size_of(image.dtype()) == 1) return;
  WorkspaceLayout temporaries;
  const Location place = reserve_array(temporaries, lines);

  Subproblem first = Subproblem::whole(problem);
  Subproblem second = first;
  first.problem.kind = Pool{image, along(window, 0), pooling};
  first.problem.shape = lines.shape;
  first.problem.outputs = {{Expr::result(0, result_type(problem)), lines}};
  first.outputs = {place};
  first.compact();
  second.problem.kind = Pool{{second.add(lines, place), lines.shape}, along(window, 1), pooling};
  second.compact();

  const std::vector<Route> seconds = routes_for(backend, second.problem, query).routes;
  for (const Route& route : routes_for(backend, first.problem, query).routes) {
    const auto same = std::ranges::find(seconds, route.name, &Route::name);
    if (same == seconds.end()) continue;
    Route both = in_sequence(route, {first.run_by(route), second.run_by(*same)}, temporaries);
    both.name += "+separable";
    offers.add(std::move(both));
  }
}

}  // namespace baton
