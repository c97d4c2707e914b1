#include <cmath>
#include <set>

#include "check/graph_reference.hpp"
#include "common.hpp"
#include "core/clock.hpp"
#include "core/files.hpp"
#include "npy.hpp"

namespace baton::cli {
namespace {

/// An output's name may hold anything, and must neither leave the folder nor take another's file.
std::map<std::string, std::filesystem::path> files_for(const Tensors& outputs, const std::filesystem::path& folder) {
  constexpr std::size_t longest = 200;
  const auto stem_of = [](const std::string& name) {
    std::string stem = name.substr(0, longest);
    for (char& letter : stem) {
      if (letter == '/' || letter == '\\' || letter == ':' || static_cast<unsigned char>(letter) < ' ') letter = '_';
    }
    return stem;
  };
  std::set<std::string> taken;
  for (const auto& [name, tensor] : outputs) {
    if (stem_of(name) == name) taken.insert(name);
  }
  std::map<std::string, std::filesystem::path> files;
  for (const auto& [name, tensor] : outputs) {
    std::string stem = stem_of(name);
    for (int n = 2; stem != name && !taken.insert(stem).second; ++n) stem = formatted("{}_{}", stem_of(name), n);
    files[name] = folder / (stem + ".npy");
  }
  return files;
}

}  // namespace

int run_model(const Request& request) {
  if (std::error_code error;
      !request.output_dir.empty() && !std::filesystem::create_directories(request.output_dir, error) && error) {
    fail("can't make the folder {}: {}", in_quotes(request.output_dir), error.message());
  }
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
  Json listed = Json::array();
  const auto files = files_for(outputs, request.output_dir);
  for (const auto& [name, tensor] : outputs) {
    Json entry{{"name", name},
               {"dtype", to_string(tensor.dtype())},
               {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())}};
    text += formatted("output {}: {} {}", escaped(name), tensor.dtype(), tensor.shape());
    if (request.check) {
      const double error = relative_error(tensor, expected.at(name));
      entry["relative_error"] = error;
      text += formatted(", relative error {:.2g}", error);
    }
    if (!request.output_dir.empty()) {
      write_npy(files.at(name), tensor);
      entry["file"] = files.at(name).string();
      text += ", written to " + escaped(files.at(name).string());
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
  return 0;
}

}  // namespace baton::cli
