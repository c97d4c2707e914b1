#include "metal/routes/own.hpp"

namespace baton::metal {
namespace {

constexpr int map_group_size = 256;
constexpr int elements_per_thread = 4;

Shader write_map(const Problem& problem, Extents extents) {
  const int64_t elements = element_count(problem.shape);
  ShaderWriter writer{problem, extents, map_group_size};
  writer.setting("elements_per_thread", elements_per_thread);
  writer.size("elements", elements);
  writer.store("store", problem.shape, {{"element", problem.shape.size()}});
  return writer.finish("map", {{ceil_div(elements, map_group_size * elements_per_thread)}});
}

}  // namespace

Variant map_variant(const Gpu& gpu, const Problem& problem) {
  return {"metal.map", streaming_seconds(gpu, problem, element_count(problem.shape)), write_map};
}

}  // namespace baton::metal
