// Edits a graph of copies and fills, and looks at it before and after it is built.
#include <baton/baton.hpp>
#include <iostream>

int main() try {
  baton::Graph graph{"staging", baton::Device::best(), {.memory_limit = 1 << 20}};
  const baton::Buffer source{graph.device(), 64};
  const baton::Buffer destination{graph.device(), 64};

  const std::string fill = graph.add_fill(source, 7, 64);
  const std::string mistake = graph.add_fill(source, 9, 8);
  const std::string barrier = graph.add_barrier({fill});
  for (int offset = 0; offset < 64; offset += 16) graph.add_copy({source, offset}, {destination, offset}, 16);
  if (graph.find_node(mistake)) graph.remove_node(mistake);
  graph.add_dependency(graph.nodes().back().id, barrier);

  std::cout << graph.name() << " (" << graph.id() << ") has " << graph.node_count() << " nodes, and needs "
            << graph.estimated_memory_footprint() << " of " << *graph.options().memory_limit << " bytes.\n"
            << to_string(graph.analyze()) << graph.to_dot();
  graph.build();
  for (const std::string& id : graph.execution_order()) std::cout << id << '\n';
  graph.run_async().wait();
  const bool was_coalesced = graph.is_built() && graph.is_optimized() && graph.statistics().launches == 2;
  std::cout << to_dot(graph.explain()) << "Made "
            << (std::chrono::system_clock::now() - graph.created_at()) / std::chrono::milliseconds{1} << " ms ago.\n";

  graph.clear();
  return was_coalesced && graph.is_empty() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
