// An ExprProgram run over every tile of a problem. Other routes use it to bring an operand into the form that they
// need.
#pragma once

#include "cpu/routes/routes.hpp"
#include "cpu/routes/tiling.hpp"

namespace baton::cpu {

class TileLauncher final : public Launcher {
 public:
  TileLauncher(ExprProgram program, const Tiling& tiling, int rank, ThreadBudget budget);

  void launch(const Arguments& arguments, Queue& /*queue*/) const override { run(arguments); }
  void run(const Arguments& arguments) const;

 private:
  ExprProgram program_;
  Tiling tiling_;
  Dims corner_;
  ThreadBudget threads_;
};

/// `problem` is a simplified Map with at least one element.
std::shared_ptr<const TileLauncher> make_map(const Machine& machine, const Problem& problem, int threads);

/// 0, 1, ... for each of the problem's outputs.
std::vector<int> all_outputs(const Problem& problem);

/// Computes a source of a problem into memory of the route's own.
class Staging {
 public:
  Staging(const Machine& machine, const std::vector<Operand>& inputs, const Source& source, const Operand& target,
          int threads);

  /// `arguments` are those of the problem.
  void run(const Arguments& arguments, std::byte* target) const;

 private:
  int input_count_;
  std::shared_ptr<const TileLauncher> map_;  ///< Null if the source is empty.
};

double staging_cycles(const Machine& machine, const Source& source, int threads);

}  // namespace baton::cpu
