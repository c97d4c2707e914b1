// Views as functions of a layout, so that a graph can take them again when its sizes change.
#pragma once

#include <functional>
#include <optional>

#include "core/layout.hpp"

namespace baton {

struct Viewed {
  Layout layout;
  int64_t offset = 0;  ///< Of the new element 0, in elements.
};

/// Gives nothing if the view needs a row-major copy to start from. Throws InvalidArgument.
using View = std::function<std::optional<Viewed>(const Layout&)>;

namespace views {

View reshape(const Dims& shape);
View permute(const Dims& axes);
View transpose(int64_t first, int64_t second);
View slice(int64_t axis, std::optional<int64_t> start, std::optional<int64_t> stop, int64_t step);
View select(int64_t axis, int64_t index);
View unsqueeze(int64_t axis);
View broadcast_to(const Dims& shape);
View contiguous();

}  // namespace views
}  // namespace baton
