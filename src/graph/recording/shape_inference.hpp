// Finds the shapes of a node's results while a graph is recorded, when named axes have no sizes yet.
//
// The node is traced on symbolic inputs. Where it asks something that names can't decide, such as whether `n` is a
// multiple of 64, both answers are tried. Paths that end in an error stand for sizes that a run will refuse. An extent
// on which the other paths agree is known, and any other becomes a new symbol. So `x[:2]` shows no size: it is 1 when
// `x` has one element.
#pragma once

#include "baton/graph.hpp"
#include "core/symbolic/shape_env.hpp"

#include "graph/ir/builder.hpp"

namespace baton {

/// One thread uses it at a time.
class ShapeInference {
 public:
  /// Row-major. Axes of one name get one symbol.
  SymOperand operand_of(const Port& port);

  /// `trace` adds the node to a new Builder, and gives its results. Throws if no sizes suit it.
  std::vector<SymOperand> results_of(const std::function<std::vector<Value>(Builder&)>& trace);

  /// Runs `trace` on sizes that suit it, as far as those can be found. It may run several times, until it returns.
  void run_on_example(const std::function<void(const ShapeEnv&)>& trace);

 private:
  SymInt new_symbol(const std::string& name);

  ShapeEnv env_{ShapeEnv::Mode::record};
  std::map<std::string, SymInt> named_;
};

/// With -1 for each extent that is not fixed, as a graph's tensor shows it.
Layout shown_layout(const SymLayout& layout);

}  // namespace baton
