#include <cmath>

#include "check/graph_reference.hpp"
#include "common.hpp"
#include "core/clock.hpp"
#include "core/files.hpp"
#include "port_files.hpp"

namespace baton::cli {
namespace {

/// As a relative norm. Rounding stays well below it, even through a deep model.
double most_error(const Graph& model, const Tensors& outputs) {
  const auto is_narrow = [](const auto& output) { return size_of(output.second.dtype()) < size_of(DType::f32); };
  return model.options().precision == Precision::f32 && std::ranges::none_of(outputs, is_narrow) ? 1e-2 : 0.2;
}

}  // namespace

int run_model(const Request& request) {
  if (!request.input_folder.empty()) return score_folder(request);
  if (!request.output_dir.empty()) make_folder(request.output_dir);
  const Device device = device_of(request);
  const double start = now_seconds();
  const Graph model = load(request.subject.front(), device, graph_options_of(request));
  const ModelInputs inputs = inputs_for(model, request);
  const Tensors resident = moved_to(inputs.tensors, device);
  const Tensors outputs = model.run(resident);
  const double first_answer = now_seconds() - start;
  const double seconds = request.once ? std::nan("") : median_seconds([&] { model.run(resident); });
  const Tensors expected = request.check ? reference_outputs(model, inputs.tensors) : Tensors{};

  std::string text = formatted("{} on {} ({})\n", escaped(model.name()), device, device.hardware());
  const GraphProfile profile = request.steps || !request.trace.empty() ? model.profile(resident) : GraphProfile{};
  if (!request.trace.empty()) write_file(request.trace, std::array<std::string_view, 1>{to_chrome_trace(profile)});
  if (request.steps) text += to_string(profile);
  for (const std::string& name : inputs.seeded) {
    text += formatted("input {} is seeded: {}\n", escaped(name), inputs.tensors.at(name).shape());
  }
  bool is_right = true;
  Json listed = Json::array();
  const auto files = file_names_for(model.outputs());
  if (!request.output_dir.empty()) write_outputs(outputs, files, request.output_dir);
  for (const auto& [name, tensor] : outputs) {
    Json entry{{"name", name},
               {"dtype", to_string(tensor.dtype())},
               {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())}};
    text += formatted("output {}: {} {}", escaped(name), tensor.dtype(), tensor.shape());
    if (request.check) {
      const double error = relative_error(tensor, expected.at(name));
      is_right &= error <= most_error(model, outputs);
      entry["relative_error"] = error;
      text += formatted(", relative error {:.2g}", error);
    }
    if (!request.output_dir.empty()) {
      const std::string file = std::filesystem::path{request.output_dir} / files.at(name);
      entry["file"] = file;
      text += ", written to " + escaped(file);
    }
    listed.push_back(std::move(entry));
    text += '\n';
  }
  if (request.json) {
    print_json({{"model", model.name()},
                {"device", device.id()},
                {"seeded_inputs", inputs.seeded},
                {"outputs", listed},
                {"profile", Json::parse(to_chrome_trace(profile))["traceEvents"]},
                {"first_answer_microseconds", first_answer * 1e6},
                {"run_microseconds", seconds * 1e6}});
  } else {
    print("{}The first answer took {}{}.\n", text, format_seconds(first_answer),
          request.once ? "" : ", and a run takes " + format_seconds(seconds));
  }
  if (!is_right) fail<Error>("an output is further from the reference than {:g}", most_error(model, outputs));
  return 0;
}

}  // namespace baton::cli
