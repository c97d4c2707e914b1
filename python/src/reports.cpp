// What Baton says about its choices, its memory and its graphs: values that are read and printed.
#include "binding.hpp"

namespace baton::python {
namespace {

/// It prints as its table if it has one, and else as its fields.
template <class Value>
nb::class_<Value> report(nb::module_& module, const char* name) {
  nb::class_<Value> type = result_class<Value>(module, name);
  if constexpr (requires(const Value& value) { to_string(value); }) {
    type.def("__repr__", [](const Value& self) { return to_string(self); });
  } else {
    type.def("__repr__", [name](nb::handle self) {
      std::vector<std::string> fields;
      for (const nb::handle field : self.type().attr("__dict__")) {
        const nb::str label{field};
        if (*label.c_str() != '_' && PyCallable_Check(self.attr(field).ptr()) == 0)
          fields.push_back(formatted("{}={}", label.c_str(), nb::repr(self.attr(field)).c_str()));
      }
      return formatted("{}({})", name, joined(fields));
    });
  }
  if constexpr (requires(const Value& value) { to_json(value); })
    type.def("to_json", [](const Value& self) { return to_json(self); });
  return type;
}

void bind_choices(nb::module_& module) {
  report<Candidate>(module, "Candidate")
      .def_ro("name", &Candidate::name)
      .def_ro("vendor", &Candidate::vendor)
      .def_ro("microseconds", &Candidate::microseconds)
      .def_ro("measured", &Candidate::measured);
  report<Refused>(module, "Refused").def_ro("name", &Refused::name).def_ro("reason", &Refused::reason);
  report<Explanation>(module, "Explanation")
      .def_ro("problem", &Explanation::problem)
      .def_ro("device", &Explanation::device)
      .def_ro("chosen", &Explanation::chosen)
      .def_ro("candidates", &Explanation::candidates)
      .def_ro("refused", &Explanation::refused)
      .def_ro("floor_microseconds", &Explanation::floor_microseconds);
  module.def("blank_explanation", [] { return Explanation{}; });
  report<Tally>(module, "Tally")
      .def_ro("calls", &Tally::calls)
      .def_ro("total_microseconds", &Tally::total_microseconds)
      .def_prop_ro("mean_microseconds", &Tally::mean_microseconds);
  report<Metrics>(module, "Metrics")
      .def_ro("by_op", &Metrics::by_op)
      .def_ro("by_route", &Metrics::by_route)
      .def_ro("vendor", &Metrics::vendor)
      .def_ro("own", &Metrics::own)
      .def_ro("cpu", &Metrics::cpu);
}

void bind_counts(nb::module_& module) {
  report<DeviceInfo>(module, "DeviceInfo")
      .def_ro("id", &DeviceInfo::id)
      .def_ro("hardware", &DeviceInfo::hardware)
      .def_ro("capabilities", &DeviceInfo::capabilities);
  report<MemoryStatistics>(module, "MemoryStatistics")
      .def_ro("zero_copy_operations", &MemoryStatistics::zero_copy_operations)
      .def_ro("zero_copy_bytes", &MemoryStatistics::zero_copy_bytes)
      .def_ro("mean_zero_copy_bytes", &MemoryStatistics::mean_zero_copy_bytes)
      .def_ro("copied_bytes", &MemoryStatistics::copied_bytes)
      .def_ro("saved_microseconds", &MemoryStatistics::saved_microseconds);
  report<TensorCoreStatistics>(module, "TensorCoreStatistics")
      .def_ro("calls", &TensorCoreStatistics::calls)
      .def_ro("cancelled", &TensorCoreStatistics::cancelled)
      .def_ro("total_microseconds", &TensorCoreStatistics::total_microseconds)
      .def_ro("mean_operations_per_second", &TensorCoreStatistics::mean_operations_per_second)
      .def_ro("peak_operations_per_second", &TensorCoreStatistics::peak_operations_per_second)
      .def_ro("cached_kernels", &TensorCoreStatistics::cached_kernels);
  report<GraphStatistics>(module, "GraphStatistics")
      .def_ro("runs", &GraphStatistics::runs)
      .def_ro("failures", &GraphStatistics::failures)
      .def_ro("launches", &GraphStatistics::launches)
      .def_ro("bytes_moved", &GraphStatistics::bytes_moved)
      .def_ro("timed_runs", &GraphStatistics::timed_runs)
      .def_ro("last_microseconds", &GraphStatistics::last_microseconds)
      .def_ro("mean_microseconds", &GraphStatistics::mean_microseconds)
      .def_ro("least_microseconds", &GraphStatistics::least_microseconds)
      .def_ro("most_microseconds", &GraphStatistics::most_microseconds)
      .def_ro("compilations", &GraphStatistics::compilations)
      .def_ro("binds", &GraphStatistics::binds)
      .def_ro("mean_bind_microseconds", &GraphStatistics::mean_bind_microseconds)
      .def_ro("passes", &GraphStatistics::passes);
}

void bind_structure(nb::module_& module) {
  report<Port>(module, "Port")
      .def_ro("name", &Port::name)
      .def_prop_ro("dtype", [](const Port& self) { return python_dtype(self.dtype); })
      .def_prop_ro(
          "shape",
          [](const Port& self) {
            using Axis = std::optional<std::variant<int64_t, std::string>>;
            std::vector<Axis> axes;
            axes.reserve(self.shape.size());
            for (const auto& [size, name] : self.shape)
              axes.push_back(size >= 0 ? Axis{size} : (name.empty() ? Axis{} : Axis{name}));
            return self.has_rank ? std::optional{axes} : std::nullopt;
          },
          "For each axis its size, its name, or None. It is None itself if even the rank is open.")
      .def_ro("is_optional", &Port::is_optional);
  report<GraphNode>(module, "GraphNode")
      .def_ro("id", &GraphNode::id)
      .def_prop_ro("kind",
                   [](const GraphNode& self) {
                     return std::array{"input", "constant", "tensor", "op",   "view",
                                       "graph", "kernel",   "copy",   "fill", "barrier"}
                         .at(static_cast<int>(self.kind));
                   })
      .def_ro("dependencies", &GraphNode::dependencies);
  report<Opportunity>(module, "Opportunity")
      .def_ro("nodes", &Opportunity::nodes)
      .def_ro("blocker", &Opportunity::blocker);
  report<GraphAnalysis>(module, "GraphAnalysis")
      .def_ro("critical_path", &GraphAnalysis::critical_path)
      .def_ro("width", &GraphAnalysis::width)
      .def_ro("fusions", &GraphAnalysis::fusions)
      .def_ro("coalescings", &GraphAnalysis::coalescings)
      .def_ro("batches", &GraphAnalysis::batches)
      .def_ro("near_misses", &GraphAnalysis::near_misses)
      .def_ro("passes", &GraphAnalysis::passes)
      .def_ro("launches", &GraphAnalysis::launches);
}

void bind_plans(nb::module_& module) {
  report<StepExplanation>(module, "StepExplanation")
      .def_ro("name", &StepExplanation::name)
      .def_ro("ops", &StepExplanation::ops)
      .def_ro("route", &StepExplanation::route)
      .def_ro("after", &StepExplanation::after);
  report<GraphExplanation>(module, "GraphExplanation")
      .def_ro("steps", &GraphExplanation::steps)
      .def_ro("passes", &GraphExplanation::passes)
      .def_ro("arena_bytes", &GraphExplanation::arena_bytes)
      .def_ro("largest_live_bytes", &GraphExplanation::largest_live_bytes)
      .def_ro("constant_bytes", &GraphExplanation::constant_bytes)
      .def("to_dot", &to_dot);
  report<StepTime>(module, "StepTime")
      .def_ro("name", &StepTime::name)
      .def_ro("ops", &StepTime::ops)
      .def_ro("route", &StepTime::route)
      .def_ro("microseconds", &StepTime::microseconds)
      .def_ro("floor_microseconds", &StepTime::floor_microseconds);
  report<GraphProfile>(module, "GraphProfile")
      .def_ro("steps", &GraphProfile::steps)
      .def("to_chrome_trace", &to_chrome_trace);
}

}  // namespace

void bind_reports(nb::module_& module) {
  bind_choices(module);
  bind_counts(module);
  bind_structure(module);
  bind_plans(module);
}

}  // namespace baton::python
