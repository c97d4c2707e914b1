// Runs an ExprProgram over every tile of a problem. Other routes use that to stage an operand in the form they need.
#pragma once

#include "cpu/evaluator/axis_tables.hpp"
#include "cpu/routes/routes.hpp"
#include "cpu/routes/tiling.hpp"

namespace baton::cpu {

class TileLauncher final : public Launcher {
 public:
  TileLauncher(ExprProgram program, const Tiling& tiling, int rank, ThreadBudget budget);

  void launch(const Arguments& arguments, Queue& /*queue*/) const override { run(arguments); }
  void run(const Arguments& arguments) const;

  /// Has each launch first compute these tables, which the program reads as inputs after the problem's own.
  void add_tables(const Machine& machine, const AxisTables& hoisted);

 private:
  void run_tiles(const Arguments& arguments) const;
  void run_with_tables(const Arguments& arguments) const;

  ExprProgram program_;
  Tiling tiling_;
  Dims corner_;
  ThreadBudget threads_;

  struct TableMaker {
    std::shared_ptr<const TileLauncher> map;
    int tables;
  };
  std::vector<TableMaker> table_makers_;
  std::vector<int64_t> table_offsets_;
  int64_t table_bytes_ = 0;
  int input_count_ = 0;
  int output_count_ = 0;
};

/// `given` is a simplified Map with at least one element.
std::shared_ptr<const TileLauncher> make_map(const Machine& machine, const Problem& given, int threads);

/// 0, 1, ... for each of the problem's outputs.
std::vector<int> all_outputs(const Problem& problem);

/// Computes a source of a problem into the route's workspace, in another dtype or layout: what oneDNN calls a reorder.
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
