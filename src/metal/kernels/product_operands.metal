// The two operands of a product, seen alike: each is a set of *lines* (A's rows, or B's columns) that run along k
// (`depth`). A vector is four neighbours in memory, so it runs either along depth or across lines.
struct OperandA {
  using Position = Row;
  enum : int { runs_along_depth = a_runs_along_depth };

  static Index line_count(thread const Operands& at) { return size::rows(at); }
  static Row position(thread const Operands& at, Index line) { return row_at(at, line); }
  static Value element(thread const Operands& at, Batch batch, Row row, Depth depth) {
    return load_a(at, batch, row, depth);
  }
  static Vector vector(thread const Operands& at, Batch batch, Row row, Depth depth) {
    return load_a_vector(at, batch, row, depth);
  }
};

struct OperandB {
  using Position = Index;
  enum : int { runs_along_depth = b_runs_along_depth };

  static Index line_count(thread const Operands& at) { return size::columns(at); }
  static Index position(thread const Operands&, Index line) { return line; }
  static Value element(thread const Operands& at, Batch batch, Index column, Depth depth) {
    return load_b(at, batch, depth, column);
  }
  static Vector vector(thread const Operands& at, Batch batch, Index column, Depth depth) {
    return load_b_vector(at, batch, depth, column);
  }
};

template <class Operand>
struct Line {
  Index number;
  typename Operand::Position position;
};

// A line past the last repeats the last. What is computed from it is never stored.
template <class Operand>
inline Line<Operand> line_at(thread const Operands& at, Index number) {
  const Index clamped = smaller(number, Operand::line_count(at) - 1);
  return Line<Operand>{clamped, Operand::position(at, clamped)};
}

// Whether the vectors of the lines before `end` need no check but that of depth.
template <class Operand>
inline bool has_whole_vectors(thread const Operands& at, Index end) {
  return Operand::runs_along_depth != 0 || end <= Operand::line_count(at);
}

// Without `is_checked`, the caller knows that the whole vector lies inside the operand. With it, the elements from
// `depth_left` steps on are zeros.
template <class Operand, bool is_checked>
inline Vector load_vector(thread const Operands& at, Batch batch, Line<Operand> line, Depth depth, Index depth_left) {
  const bool along_depth = Operand::runs_along_depth != 0;
  const bool is_whole = !is_checked || (depth_left >= (along_depth ? int(vector_size) : 1) &&
                                        has_whole_vectors<Operand>(at, line.number + vector_size));
  if (is_whole && !vectors_span_taps) return Operand::vector(at, batch, line.position, depth);

  Vector vector = zero_vector();
  UNROLL for (int i = 0; i < vector_size; ++i) {
    if (!is_checked || depth_left > 0) {
      vector[i] = ElementFormat::store(Operand::element(at, batch, line.position, depth));
    }
    if (along_depth) {
      depth = next_depth(at, depth);
      --depth_left;
    } else {
      line = line_at<Operand>(at, line.number + 1);
    }
  }
  return vector;
}
