#include "cpu/evaluator/affine_load.hpp"

#include <algorithm>

namespace baton::cpu {
namespace {

/// Beyond any index, and near enough that differences with it can't overflow.
constexpr int64_t far_away = int64_t{1} << 60;

/// A sum whose nodes are shared doubles in length with each level that is expanded, so expansion stops here.
constexpr std::size_t max_summands = 32;

/// The first position at which a line that starts at `start` and rises by `slope` has reached `level`.
int64_t first_reaching(int64_t start, int64_t slope, int64_t level) {
  if (start >= level) return 0;
  if (slope == 0) return far_away;
  return slope == 1 ? level - start : ceil_div(level - start, slope);
}

const Instruction& argument_of(const Listing& listing, const Instruction& node, int place) {
  return listing.instructions[node.arguments[place]];
}

bool is_uniform(const Problem& problem, const Instruction& leaf) {
  if (leaf.op != Op::read) return leaf.op == Op::constant || leaf.op == Op::scalar;
  const Dims& strides = problem.inputs[leaf.slot].strides;
  return std::ranges::count(strides, 0) == strides.size();
}

bool is_negative_test(const Listing& listing, const Instruction& test) {
  return test.op == Op::less && argument_of(listing, test, 1).op == Op::constant &&
         argument_of(listing, test, 1).value.integer() == 0;
}

}  // namespace

bool AffineLoad::AffineIndex::add(const Listing& listing, int instruction, int64_t weight, Plane plane) {
  const Instruction& node = listing.instructions[instruction];
  if (node.dtype != DType::i64 || summands.size() == max_summands) return false;
  if (node.op == Op::add || node.op == Op::subtract) {
    return add(listing, node.arguments[0], weight, plane) &&
           add(listing, node.arguments[1], node.op == Op::add ? weight : -weight, plane);
  }
  if (node.op == Op::multiply) {
    const Instruction& multiplier = listing.instructions[node.arguments[1]];
    return multiplier.op == Op::constant && !__builtin_mul_overflow(weight, multiplier.value.integer(), &weight) &&
           add(listing, node.arguments[0], weight, plane);
  }
  summands.push_back({node, weight});
  if (node.op != Op::index) return node.op == Op::constant || node.op == Op::scalar;
  if (node.slot == plane.row_axis) per_row += weight;
  if (node.slot == plane.column_axis) per_column += weight;
  if (node.slot == plane.depth_axis) per_plane += weight;
  return true;
}

int64_t AffineLoad::AffineIndex::at(const Arguments& arguments, const Dims& origin) const {
  int64_t sum = 0;
  for (const Summand& summand : summands) {
    const Scalar& number = summand.op == Op::scalar ? arguments.scalars[summand.slot] : summand.value;
    sum += summand.weight * (summand.op == Op::index ? origin[summand.slot] : number.integer());
  }
  return sum;
}

int64_t AffineLoad::Area::offset_of(const AffineIndex& index) const {
  return planes.first * index.per_plane + rows.first * index.per_row + columns.first * index.per_column;
}

void AffineLoad::Area::keep_where(const AffineIndex& index, int64_t corner, int64_t low, int64_t high) {
  // The index grows along at most one side that is longer than 1.
  const bool cuts_planes = index.per_plane != 0 && planes.size > 1;
  const bool cuts_columns = index.per_row == 0 || (index.per_column != 0 && rows.size == 1);
  Interval& side = cuts_planes ? planes : (cuts_columns ? columns : rows);
  const int64_t slope = cuts_planes ? index.per_plane : (cuts_columns ? index.per_column : index.per_row);
  const int64_t start = corner + offset_of(index) - side.first * slope;
  if (slope == 0 && start >= low && start < high) return;
  const auto crossing = [&](int64_t level) {
    return slope < 0 ? first_reaching(-start, -slope, 1 - level) : first_reaching(start, slope, level);
  };
  const int64_t first = std::clamp(crossing(slope < 0 ? high : low), side.first, side.end());
  side = {first, std::clamp(crossing(slope < 0 ? low : high), first, side.end()) - first};
}

bool AffineLoad::expand(AffineIndex& index, const Listing& listing, int instruction, Plane plane) {
  const bool is_affine = index.add(listing, instruction, 1, plane);
  is_diagonal_ |= index.per_row != 0 && index.per_column != 0;
  takes_depth_ &= index.per_plane == 0 || (index.per_row == 0 && index.per_column == 0);
  return is_affine;
}

bool AffineLoad::add_bound(const Problem& problem, const Listing& listing, const Instruction& select, Plane plane) {
  const Instruction& test = argument_of(listing, select, 0);
  if (!is_uniform(problem, argument_of(listing, select, 1)) ||
      filling_.value_or(select.arguments[1]) != select.arguments[1])
    return false;
  const Instruction& below = argument_of(listing, test, 0);
  const Instruction& above = argument_of(listing, test, 1);
  if (!is_negative_test(listing, below) || above.op != Op::less_equal || above.arguments[1] != below.arguments[0]) {
    return false;
  }
  filling_ = select.arguments[1];
  Bound& bound = bounds_.emplace_back();
  return expand(bound.index, listing, below.arguments[0], plane) &&
         expand(bound.extent, listing, above.arguments[0], plane) && bound.extent.per_row == 0 &&
         bound.extent.per_column == 0 && bound.extent.per_plane == 0;
}

std::optional<AffineLoad> AffineLoad::of(const Kernels& kernels, const Problem& problem, const Listing& listing,
                                         int instruction, Plane plane) {
  AffineLoad made;
  const Instruction* node = &listing.instructions[instruction];
  for (; node->op == Op::select && argument_of(listing, *node, 0).op == Op::logical_or;
       node = &argument_of(listing, *node, 2)) {
    if (!made.add_bound(problem, listing, *node, plane)) return std::nullopt;
  }
  for (;; node = &argument_of(listing, *node, 1)) {
    const Instruction& load = node->op == Op::select ? argument_of(listing, *node, 2) : *node;
    if (load.op != Op::load) return std::nullopt;
    made.held_bytes_ = held_size(load.dtype);
    made.read_filling_ = kernels.reader(held_type(load.dtype));
    Part& part = made.parts_.emplace_back(Part{load.slot, problem.inputs[load.slot], kernels.reader(load.dtype)});
    for (const int index : load.arguments) {
      if (!made.expand(part.indices.emplace_back(), listing, index, plane)) return std::nullopt;
    }
    if (node == &load) return made;
    const Instruction& test = argument_of(listing, *node, 0);
    if (!is_negative_test(listing, test) || !made.expand(part.border, listing, test.arguments[0], plane))
      return std::nullopt;
  }
}

void AffineLoad::fill(const Arguments& arguments, const Dims& origin, const Extent& extent, const Rows& rows,
                      Depth depth, const std::byte* filling) const {
  const Target tile{rows, depth.plane_bytes};
  const Area whole{{0, depth.planes}, {0, extent.rows}, {0, extent.columns}};
  if (!is_diagonal_) return fill_area(arguments, origin, whole, tile, filling);
  for (int64_t line = 0; line < std::min(extent.rows, extent.columns); ++line) {
    fill_area(arguments, origin,
              extent.rows < extent.columns ? Area{whole.planes, {line, 1}, whole.columns}
                                           : Area{whole.planes, whole.rows, {line, 1}},
              tile, filling);
  }
}

std::byte* AffineLoad::corner_of(const Area& area, const Target& tile) const {
  return tile.data + area.planes.first * tile.plane_bytes +
         (area.rows.first * tile.pitch + area.columns.first) * held_bytes_;
}

/// Writes the filling to all of `area` but `inside`.
void AffineLoad::fill_around(Area area, Area inside, const Target& tile, const std::byte* filling) const {
  const auto fill = [&](const Area& side) {
    std::byte* to = corner_of(side, tile);
    for (int64_t plane = 0; side.count() > 0 && plane < side.planes.size; ++plane, to += tile.plane_bytes)
      read_filling_({const_cast<std::byte*>(filling)}, {to, tile.pitch}, {side.rows.size, side.columns.size});
  };
  for (Interval Area::* const axis : {&Area::planes, &Area::rows, &Area::columns}) {
    const Interval all = area.*axis;
    const Interval inner = inside.*axis;
    for (const Interval& rest :
         {Interval{all.first, inner.first - all.first}, Interval{inner.end(), all.end() - inner.end()}}) {
      area.*axis = rest;
      fill(area);
    }
    area.*axis = inner;
  }
}

void AffineLoad::fill_area(const Arguments& arguments, const Dims& origin, Area area, const Target& tile,
                           const std::byte* filling) const {
  const Area padded = area;
  for (const auto& [index, extent] : bounds_)
    area.keep_where(index, index.at(arguments, origin), 0, extent.at(arguments, origin));
  if (area.count() < padded.count()) fill_around(padded, area, tile, filling);
  for (auto part = parts_.begin(); area.count() > 0; ++part) {
    const int64_t border = part->border.at(arguments, origin);
    Area own = area;
    own.keep_where(part->border, border, 0, far_away);
    if (own.count() > 0) copy_part(*part, arguments, origin, own, tile);
    area.keep_where(part->border, border, -far_away, 0);
  }
}

void AffineLoad::copy_part(const Part& part, const Arguments& arguments, const Dims& origin, Area area,
                           const Target& tile) const {
  Area inside = area;
  std::array<int64_t, max_rank> corners;
  for (int axis = 0; axis < part.input.rank(); ++axis) {
    corners[axis] = part.indices[axis].at(arguments, origin);
    inside.keep_where(part.indices[axis], corners[axis], 0, part.input.shape[axis]);
  }
  static constexpr int64_t zero = 0;
  if (inside.count() < area.count()) fill_around(area, inside, tile, reinterpret_cast<const std::byte*>(&zero));
  if (inside.count() == 0) return;

  Strided memory{arguments.operands[part.slot].pointer()};
  int64_t plane_bytes = 0;
  for (int axis = 0; axis < part.input.rank(); ++axis) {
    const AffineIndex& index = part.indices[axis];
    const int64_t stride = part.input.strides[axis];
    const int64_t first = corners[axis] + inside.offset_of(index);
    memory.data += first * stride * size_of(part.input.dtype);
    memory.row_stride += index.per_row * stride;
    memory.column_stride += index.per_column * stride;
    plane_bytes += index.per_plane * stride * size_of(part.input.dtype);
  }
  std::byte* to = corner_of(inside, tile);
  for (int64_t plane = 0; plane < inside.planes.size; ++plane, memory.data += plane_bytes, to += tile.plane_bytes)
    part.read(memory, {to, tile.pitch}, {inside.rows.size, inside.columns.size});
}

}  // namespace baton::cpu
