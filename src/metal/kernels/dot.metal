// Each element of a product is a dot product, which a few threads reduce as a row. This suits thin products and depthwise
// convolutions, which reuse too little to gain from tiles.
struct Element {
  Index batch;
  Index row;
  Index column;
};

// A convolution's groups lie side by side in the output, and a matmul's batches one after another.
inline Element element_at(thread const Operands& at, Index number) {
  const Index line = number / size::columns(at);
  const Index column = number - line * size::columns(at);
  if (batches_are_inner) return Element{line % size::batches(at), line / size::batches(at), column};
  return Element{line / size::rows(at), line % size::rows(at), column};
}

struct Products {
  static Value element(thread const Operands& at, Index number, Index depth, Results) {
    const Element owned = element_at(at, number);
    return math::multiply(load_a(at, owned.batch, owned.row, depth), load_b(at, owned.batch, depth, owned.column));
  }
};

inline void run(thread const Operands& at, ThreadPosition here) {
  const RowThreads threads = row_threads_of(at, here);
  const Sum<Value> sum = reduce_row<Sum<Value>, Products>(at, threads, Results{});
  const Element owned = element_at(at, threads.row);
  if (threads.has_row && threads.lane == 0) store(at, owned.batch, owned.row, owned.column, Results{sum.value});
}
