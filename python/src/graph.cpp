// Graphs and models.
#include <nanobind/stl/chrono.h>

#include "binding.hpp"
#include "onnx/load.hpp"

namespace baton::python {
namespace {

using Self = Holder<Graph>;
using Three = std::array<int64_t, 3>;
using Limit = std::optional<int>;

void make_options(GraphOptions* self, const Name& tuning, std::string_view precision, std::string route,
                  const std::map<std::string, bool>& switches, int fusion_depth, Limit steps_per_batch,
                  Limit concurrency, std::optional<int64_t> memory_limit, std::optional<double> timeout,
                  const Name& logger, const std::optional<Callable>& progress, Limit threads) {
  Passes passes;
  const std::array flags{&passes.remove_dead_nodes, &passes.fold_constants, &passes.merge_duplicates, &passes.fuse,
                         &passes.fold_batch_norm,   &passes.coalesce};
  for (const auto& [pass, is_on] : switches)
    *flags.at(named<int>(
        "a pass", pass,
        {"remove_dead_nodes", "fold_constants", "merge_duplicates", "fuse", "fold_batch_norm", "coalesce"})) = is_on;
  new (self) GraphOptions{parsed(tuning, parse_tuning),
                          parse_precision(precision),
                          std::move(route),
                          passes,
                          fusion_depth,
                          steps_per_batch,
                          concurrency,
                          memory_limit,
                          timeout ? std::optional{std::chrono::duration<double>{*timeout}} : std::nullopt,
                          logger_named(logger),
                          progress ? std::function<void(int, int)>{PythonFunction{*progress}} : nullptr,
                          threads};
}

void make_run(RunOptions* self, Tensors out, const std::optional<Stream>& stream,
              const std::map<std::string, Number>& parameters, const std::optional<State>& state,
              std::optional<std::vector<std::string>> outputs) {
  new (self) RunOptions{std::move(out), stream, {}, state, std::move(outputs)};
  for (const auto& [name, number] : parameters) self->parameters.emplace(name, scalar_of(number));
}

/// Adapts a member function of Graph to its Holder.
template <class Result, class... Values>
auto member(Result (Graph::*function)(Values...)) {
  return [function](Self& self, Values... values) -> std::remove_cvref_t<Result> {
    return (*self.handle.*function)(std::forward<Values>(values)...);
  };
}

template <class Result, class... Values>
auto member(Result (Graph::*function)(Values...) const) {
  return [function](Self& self, Values... values) -> std::remove_cvref_t<Result> {
    return (*self.handle.*function)(std::forward<Values>(values)...);
  };
}

nb::bytes bytes_from(const std::string& text) { return nb::bytes{text.data(), text.size()}; }

/// As bytes, since a file's strings need not be UTF-8.
std::vector<std::pair<nb::bytes, nb::bytes>> metadata_of(Self& self) {
  const std::map<std::string, std::string> metadata = without_gil([&] { return self->metadata(); });
  std::vector<std::pair<nb::bytes, nb::bytes>> entries;
  entries.reserve(metadata.size());
  for (const auto& [key, value] : metadata) entries.emplace_back(bytes_from(key), bytes_from(value));
  return entries;
}

std::pair<Self, std::vector<onnx::SavedFile>> load_model(const onnx::ModelSource& source, const Device& device,
                                                         const GraphOptions& options) {
  const WithoutGil unlocked;
  onnx::Loaded loaded = onnx::load(source, device, options);
  return {Self{std::move(loaded.graph)}, std::move(loaded.files)};
}

void bind_editing(nb::class_<Self>& type) {
  type.def(
          "input",
          [](Self& self, std::string name, const std::vector<std::variant<int64_t, std::string>>& shape,
             std::string_view dtype) {
            std::vector<Extent> extents;
            extents.reserve(shape.size());
            for (const auto& axis : shape)
              extents.push_back(std::visit([](const auto& value) { return Extent{value}; }, axis));
            return self->input(std::move(name), std::move(extents), parse_dtype(dtype));
          },
          ReleasesGil{})
      .def("constant", member(&Graph::constant), ReleasesGil{})
      .def("tensor", member(&Graph::tensor), ReleasesGil{})
      .def(
          "scratch",
          [](Self& self, const Sizes& shape, std::string_view dtype) {
            return self->scratch(Dims{shape}, parse_dtype(dtype));
          },
          ReleasesGil{})
      .def(
          "add_graph",
          [](Self& self, Self& part, const Tensors& inputs) { return self->add_graph(*part.handle, inputs); },
          ReleasesGil{})
      .def("output", member(&Graph::output), ReleasesGil{})
      .def(
          "add_kernel",
          [](Self& self, const Kernel& kernel, Three groups, Three threads,
             const std::vector<KernelArgument>& arguments, const NodeIds& after) {
            return self->add_kernel(kernel, std::make_from_tuple<Grid>(groups), std::make_from_tuple<Grid>(threads),
                                    arguments, after);
          },
          ReleasesGil{})
      .def(
          "add_copy",
          [](Self& self, const Tensor& from, const Tensor& to, int64_t bytes, const NodeIds& after) {
            return self->add_copy(from, to, bytes, after);
          },
          ReleasesGil{})
      .def(
          "add_fill",
          [](Self& self, const Tensor& to, std::uint8_t byte, int64_t bytes, const NodeIds& after) {
            return self->add_fill(to, byte, bytes, after);
          },
          ReleasesGil{})
      .def("add_barrier", member(&Graph::add_barrier), ReleasesGil{})
      .def("add_dependency", member(&Graph::add_dependency), ReleasesGil{})
      .def("id_of", member(&Graph::id_of), ReleasesGil{})
      .def("find_node", member(&Graph::find_node), ReleasesGil{})
      .def("remove_node", member(&Graph::remove_node), ReleasesGil{})
      .def("clear", member(&Graph::clear), ReleasesGil{});
}

}  // namespace

void bind_graph(nb::module_& module) {
  nb::class_<GraphOptions>(module, "GraphOptions").def("__init__", make_options);
  nb::class_<State>(module, "State")
      .def("names", &State::names, ReleasesGil{})
      .def("get", &State::get, ReleasesGil{})
      .def("set", &State::set, ReleasesGil{})
      .def("reset", &State::reset, ReleasesGil{})
      .def("copy", &State::copy, ReleasesGil{})
      .def("length", &State::length, ReleasesGil{})
      .def("truncate", &State::truncate, ReleasesGil{})
      .def("select", &State::select, ReleasesGil{});
  nb::class_<RunOptions>(module, "RunOptions").def("__init__", make_run);
  nb::class_<Self> type{module, "Graph"};
  bind_editing(type);
  type.def(
          "__init__",
          [](Self* self, std::string name, const Device& device, const GraphOptions& options) {
            new (self) Self{Graph{std::move(name), device, options}};
          },
          ReleasesGil{})
      .def("nodes", member(&Graph::nodes), ReleasesGil{})
      .def("node_count", member(&Graph::node_count), ReleasesGil{})
      .def("analyze", member(&Graph::analyze), ReleasesGil{})
      .def("estimated_memory_footprint", member(&Graph::estimated_memory_footprint), ReleasesGil{})
      .def("to_dot", member(&Graph::to_dot), ReleasesGil{})
      .def("build", member(&Graph::build), ReleasesGil{})
      .def("is_built", member(&Graph::is_built), ReleasesGil{})
      .def("is_optimized", member(&Graph::is_optimized), ReleasesGil{})
      .def("execution_order", member(&Graph::execution_order), ReleasesGil{})
      .def("run", member(&Graph::run), ReleasesGil{})
      .def("run_async", member(&Graph::run_async), ReleasesGil{})
      .def("explain", member(&Graph::explain), ReleasesGil{})
      .def("profile", member(&Graph::profile), ReleasesGil{})
      .def("state", member(&Graph::state), ReleasesGil{})
      .def("statistics", member(&Graph::statistics), ReleasesGil{})
      .def("inputs", member(&Graph::inputs), ReleasesGil{})
      .def("outputs", member(&Graph::outputs), ReleasesGil{})
      .def("metadata", metadata_of)
      .def("name", member(&Graph::name))
      .def("id", member(&Graph::id))
      .def("created_at", member(&Graph::created_at))
      .def("device", member(&Graph::device));
  nb::class_<onnx::SavedFile>(module, "SavedFile")
      .def("name", [](const onnx::SavedFile& self) { return bytes_from(self.name); })
      .def("read", [](const onnx::SavedFile& self) {
        const auto size = static_cast<std::size_t>(self.size());
        nb::bytes bytes{static_cast<const void*>(nullptr), size};
        self.read({reinterpret_cast<std::byte*>(PyBytes_AsString(bytes.ptr())), size});
        return bytes;
      });
  module.def("load", [](const nb::bytes& path, const Device& device, const GraphOptions& options) {
    return load_model(std::string{path.c_str(), path.size()}, device, options);
  });
  module.def("load_bytes", [](const nb::bytes& model, const nb::bytes& folder, const Device& device,
                              const GraphOptions& options) {
    return load_model(onnx::ModelBytes{{model.c_str(), model.size()}, std::string{folder.c_str(), folder.size()}},
                      device, options);
  });
}

}  // namespace baton::python
