// Removes an output's final cast where the store rounds in the same way. This must run after fusion: a cast that ends
// up inside a fused step has to round there. Afterwards it would only stop routes from matching the epilogue.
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
