// A matmul's positions are plain indices. convolution.metal gives the same names to a convolution's.
using Row = Index;
using Depth = Index;

enum : int { vectors_span_taps = 0 };

inline Row row_at(thread const Operands&, Index row) { return row; }
inline Depth depth_at(thread const Operands&, Index depth) { return depth; }
inline Depth advance(thread const Operands&, Depth depth, Depth step) { return depth + step; }
inline Depth next_depth(thread const Operands&, Depth depth) { return depth + 1; }
