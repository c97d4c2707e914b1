#include <cmath>

#include "check/graph_reference.hpp"
#include "common.hpp"
#include "core/clock.hpp"
#include "core/files.hpp"
#include "files/folders.hpp"
#include "files/port_files.hpp"
#include "model_inputs.hpp"

namespace baton::cli {
namespace {

/// The largest relative error, in norm, that --check accepts. Rounding stays well below it, even through a deep model.
double most_error(const Graph& model, const Tensor& output) {
  return model.options().precision == Precision::f32 && size_of(output.dtype()) >= size_of(DType::f32) ? 1e-2 : 0.2;
}

/// A link, a pipe or a device is written through, and not replaced.
void write_trace(const std::string& path, std::string_view text) {
  namespace fs = std::filesystem;
  const fs::file_status status = fs::symlink_status(path);
  if (!fs::exists(status) || fs::is_regular_file(status)) return write_file(path, std::array{text});
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file{std::fopen(path.c_str(), "w"), std::fclose};
  write_to(file.get(), in_quotes(path), text);
}

void protect_sources(const Request& request, const ModelInputs& inputs,
                     const std::map<std::string, std::string>& output_files) {
  if (request.output_dir.empty() && request.trace.empty()) return;
  std::vector<std::string> sources = files_of_model(request.subject.front());
  sources.insert(sources.end(), inputs.files.begin(), inputs.files.end());
  if (!request.output_dir.empty()) refuse_to_overwrite(sources, output_files, request.output_dir);
  if (!request.trace.empty()) refuse_to_overwrite(sources, request.trace, "the trace", "--trace");
}

Json listed_steps(const GraphProfile& profile) {
  Json steps = Json::array();
  for (const auto& [name, ops, route, microseconds, floor] : profile.steps) {
    steps.push_back({{"name", name},
                     {"ops", ops},
                     {"route", route},
                     {"microseconds", microseconds},
                     {"floor_microseconds", floor}});
  }
  return steps;
}

}  // namespace

int run_model(const Request& request) {
  if (!request.input_folder.empty()) return score_folder(request);
  if (!request.output_dir.empty()) make_folder(request.output_dir);
  const Device device = device_of(request);
  const double start = now_seconds();
  const Graph model = load(request.subject.front(), device, graph_options_of(request));
  const ModelInputs inputs = inputs_for(model, request);
  const auto files = file_names_for(model.outputs());
  const Tensors resident = moved_to(inputs.tensors, device);
  const Tensors outputs = model.run(resident);
  const double first_answer = now_seconds() - start;
  protect_sources(request, inputs, files);
  const double seconds = request.once ? std::nan("") : median_seconds([&] { model.run(resident); });
  const Tensors expected = request.check ? reference_outputs(model, inputs.tensors) : Tensors{};

  std::string text = formatted("{} on {} ({})\n", escaped(model.name()), device, device.hardware());
  const GraphProfile profile = request.steps || !request.trace.empty() ? model.profile(resident) : GraphProfile{};
  if (!request.trace.empty()) write_trace(request.trace, to_chrome_trace(profile));
  if (request.steps) text += to_string(profile);
  for (const std::string& name : inputs.seeded) {
    text += formatted("input {} is seeded: {}\n", escaped(name), inputs.tensors.at(name).shape());
  }
  Json converted = Json::object();
  for (const auto& [name, dtype] : inputs.converted) {
    text += formatted("input {} is converted from {} to {}\n", escaped(name), dtype, inputs.tensors.at(name).dtype());
    converted[name] = to_string(dtype);
  }
  std::string complaint;
  Json listed = Json::array();
  if (!request.output_dir.empty()) write_outputs(outputs, files, request.output_dir);
  for (const auto& [name, tensor] : outputs) {
    Json entry{{"name", name},
               {"dtype", to_string(tensor.dtype())},
               {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())}};
    text += formatted("output {}: {} {}", escaped(name), tensor.dtype(), tensor.shape());
    if (request.check) {
      const double error = relative_error(tensor, expected.at(name));
      if (const double most = most_error(model, tensor); !(error <= most))
        complaint = formatted("output {} is further from the reference than {:g}", in_quotes(name), most);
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
                {"converted_inputs", converted},
                {"outputs", listed},
                {"profile", listed_steps(profile)},
                {"first_answer_microseconds", first_answer * 1e6},
                {"run_microseconds", seconds * 1e6}});
  } else {
    print("{}The first answer took {}{}.\n", text, format_seconds(first_answer),
          request.once ? "" : ", and a run takes " + format_seconds(seconds));
  }
  if (!complaint.empty()) throw Error{complaint};
  return 0;
}

}  // namespace baton::cli
