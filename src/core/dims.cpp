#include "baton/dims.hpp"

#include "core/over_limit.hpp"
#include "core/text.hpp"

namespace baton {

void detail::fail_rank(std::size_t rank) { fail<OverLimit>("{} axes are too many: the limit is {}", rank, max_rank); }

std::string to_string(const Dims& dims) { return "[" + joined(dims) + "]"; }

}  // namespace baton
