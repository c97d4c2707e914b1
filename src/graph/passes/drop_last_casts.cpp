// While steps are being fused, a cast at the end of one may yet come to lie inside another, where it has to round.
// After that it only hides the epilogue's form from the routes.
#include "graph/passes/fusing.hpp"
#include "graph/passes/passes.hpp"

namespace baton {

int drop_last_casts(Program& program) {
  int count = 0;
  for (Step& step : program.steps) {
    if (step.command) continue;
    for (SymOutput& output : step.problem.outputs) {
      const Expr bare = before_storing(output);
      count += bare.identity() == output.value.identity() ? 0 : 1;
      output.value = bare;
    }
  }
  return count;
}

}  // namespace baton
