// How the blocks of a cooperative recurrence.cu pass state 0 to each other through global memory. A barrier over the
// grid would take three trips to L2 before the first load. So there is none: each number says by its lowest bit which
// step it is from, and a reader loads it again until that tag is right. The products see it with that bit cleared.
//
// Two buffers take turns, and the tag flips at each reuse of one. That is safe, because a block only writes step `n +
// 2` once it has read step `n + 1` from all blocks, and each of those wrote that after it had read step `n`.
#pragma once

#include "generated.cuh"

using Value = Compute<config::Element>;
using Vector = Lanes<Value, Weights::width>;

/// A vector of state 0, in a block's rows.
struct StatePlace {
  Index row, unit;
};

/// One turn of one buffer, which starts as zeros. It is [run of 16 units, row, unit in the run], so that a warp's
/// fragment fills whole cache lines.
class Exchange {
 public:
  Exchange(const Arguments& args, Value* buffer, u32 phase, Index rows)
      : args_(args), buffer_(reinterpret_cast<Bits*>(buffer)), tag_(~phase / 2 % 2), rows_(rows) {}

  void publish(StatePlace at, Value value) const {
    Bits bits;
    memcpy(&bits, &value, sizeof bits);
    *static_cast<volatile Bits*>(address(at)) = bits >> 1 << 1 | tag_;
  }

  /// Waits for the vectors at `place_of(i)`. Those that nobody publishes are 0. A whole warp calls it.
  template <int count>
  void receive(Vector (&vectors)[count], const auto& place_of) const {
    Words words[count] = {};
    bool is_pending[count];
#pragma unroll
    for (int i = 0; i < count; ++i) is_pending[i] = place_of(i).row < rows_ && place_of(i).unit < args_.units;
    for (bool waits = true; __any_sync(full_mask, waits);) {
#pragma unroll
      for (int i = 0; i < count; ++i) load_if(is_pending[i], address(place_of(i)), words[i]);
      waits = false;
#pragma unroll
      for (int i = 0; i < count; ++i) {
        is_pending[i] &= !has_tags(words[i], args_.units - place_of(i).unit);
        waits |= is_pending[i];
      }
    }
#pragma unroll
    for (int i = 0; i < count; ++i) {
#pragma unroll
      for (Bits& bits : words[i].values) bits &= ~Bits{1};
      memcpy(&vectors[i], &words[i], sizeof(Vector));
    }
  }

 private:
  using Bits = Unsigned<sizeof(Value)>;
  using Words = Lanes<Bits, Weights::width>;

  Bits* address(StatePlace at) const {
    constexpr int run = 16;
    return buffer_ + ((u32(at.unit) / run * config::rows_in_block + at.row) * run + u32(at.unit) % run);
  }

  bool has_tags(const Words& words, Index units_left) const {
    u32 differences = 0;
#pragma unroll
    for (int lane = 0; lane < Weights::width; ++lane)
      differences |= lane < Weights::lanes(units_left) ? u32(words[lane]) ^ tag_ : 0;
    return differences % 2 == 0;
  }

  /// It is predicated, since after a branch each load would wait for the one before.
  template <class Word>
  static void load_if(bool is_wanted, const Word* first, Lanes<Word, Weights::width>& x) {
    if constexpr (sizeof(Word) == 4) {
      asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
                   : "+r"(x[0]), "+r"(x[1]), "+r"(x[2]), "+r"(x[3])
                   : "l"(first), "r"(u32{is_wanted})
                   : "memory");
    } else {
#pragma unroll
      for (int lane = 0; lane < Weights::width && is_wanted; ++lane)
        x[lane] = static_cast<const volatile Word*>(first)[lane];
    }
  }

  const Arguments& args_;
  Bits* buffer_;
  u32 tag_;
  Index rows_;  ///< Those that lie in the batch.
};
