// Draws small problems, and checks them on this machine and on one whose tiny caches make them cross every block's
// edge.
#pragma once

#include <random>
#include <set>

#include "cpu/support.hpp"
#include "routing/routes.hpp"

namespace baton::cpu {

class RandomRoutes : public EachInstructionSet {
 protected:
  /// Its caches hold next to nothing, and it multiplies so slowly that three threads always pay.
  static Machine cramped() {
    Machine described = machine();
    described.threads = 3;
    described.l2_bytes = 32 << 10;
    described.multiply_adds_per_cycle = described.bf16_dots_per_cycle = 0.01;
    return described;
  }

  void check(const Case& test_case, const RouteFilter& filter = {}) {
    for (Backend* backend : {real_.get(), cramped_.get()}) {
      const std::vector<std::string> routes = expect_right(*backend, test_case, filter);
      EXPECT_TRUE(!filter || !routes.empty()) << test_case.name << " has no such route";
      for (const std::string& route : routes) families_.emplace(family_of(route));
    }
  }

  int64_t between(int64_t least, int64_t most) { return least + static_cast<int64_t>(random_() % (most - least + 1)); }
  bool one_in(int64_t count) { return between(1, count) == 1; }

  /// Small sizes are as likely as large ones.
  int64_t size_up_to(int64_t most) { return between(1, std::max<int64_t>(most >> between(0, 4), 1)); }

  DType some_floating() {
    using enum DType;
    return std::array{f32, f32, f32, bf16, bf16, f16, f64}[between(0, 6)];
  }
  Operand maybe_constant(const Operand& operand) { return one_in(2) ? cases::constant(operand) : operand; }

  Operand some_matrices(DType dtype, int64_t batch, int64_t rows, int64_t columns) {
    const int64_t gap = one_in(3) ? between(1, 5) : 0;
    const int64_t apart = (rows + gap) * (columns + gap);
    const Dims strides = one_in(2) ? Dims{apart, columns + gap, 1} : Dims{apart, 1, rows + gap};
    const Operand operand = cases::strided(dtype, {batch, rows, columns}, strides);
    return one_in(3) ? cases::unaligned(operand) : operand;
  }

  Case with_some_epilogue(Case base) {
    if (one_in(3)) return base;
    const bool has_residual = one_in(2);
    base = cases::with_epilogue(base, one_in(3) ? "tanh" : "relu", has_residual);
    return has_residual && one_in(2) ? cases::in_place(base) : base;
  }

  std::set<std::string> families_;

 private:
  std::mt19937_64 random_{1};
  std::shared_ptr<Backend> real_ = make_backend(machine());
  std::shared_ptr<Backend> cramped_ = make_backend(cramped());
};

}  // namespace baton::cpu
