// Views as functions of a layout, so that real tensors and a graph's symbolic ones share them.
#pragma once

#include <functional>
#include <optional>

#include "problem/symbolic.hpp"

namespace baton {

struct Viewed {
  SymLayout layout;
  SymInt offset = 0;  ///< Of the new element 0, in elements.
};

/// Gives nothing if the view needs a row-major copy to start from. Throws InvalidArgument.
using View = std::function<std::optional<Viewed>(const SymLayout&)>;

namespace views {

View reshape(const SymDims& shape);
View permute(const Dims& axes);
View transpose(int64_t first, int64_t second);
View slice(int64_t axis, std::optional<SymInt> start, std::optional<SymInt> stop, int64_t step);
View select(int64_t axis, SymInt index);
View unsqueeze(int64_t axis);
View broadcast_to(const SymDims& shape);
View contiguous();

}  // namespace views
}  // namespace baton
