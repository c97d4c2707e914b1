#include "common.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <ranges>

#include "check/graph_reference.hpp"
#include "core/clock.hpp"
#include "files/npy.hpp"

namespace baton::cli {
namespace {

/// Splits NAME=VALUE. Both may hold '=', so the longest known name wins.
std::pair<std::string, std::string> split_at_name(std::string_view flag, const std::string& text,
                                                  const std::vector<std::string>& names) {
  const std::string* best = nullptr;
  for (const std::string& name : names) {
    if (text.starts_with(name + "=") && (best == nullptr || name.size() > best->size())) best = &name;
  }
  if (best == nullptr) {
    std::vector<std::string> shown;
    std::ranges::transform(names, std::back_inserter(shown), in_quotes);
    fail("{} {}: expected NAME=..., where the name is one of {}", flag, in_quotes(text), joined(shown));
  }
  return {*best, text.substr(best->size() + 1)};
}

Dims shape_for(const Port& port, const std::map<std::string, int64_t>& axes) {
  Dims shape;
  for (const Extent& extent : port.shape) {
    const auto named = axes.find(extent.name);
    if (extent.size < 0 && named == axes.end()) break;
    shape.push_back(extent.size >= 0 ? extent.size : named->second);
  }
  if (!port.has_rank || shape.size() < std::ssize(port.shape)) {
    std::vector<std::string> sizes(port.has_rank ? 0 : 2, "N");
    for (const Extent& extent : port.shape) sizes.push_back(extent.size < 0 ? "N" : std::to_string(extent.size));
    fail("input {} has a size that is not fixed. Give it with --shape {}={}", port, escaped(port.name),
         joined(sizes, "x"));
  }
  return shape;
}

}  // namespace

void write_to(std::FILE* file, std::string_view name, std::string_view text) {
  if (file == nullptr || std::fwrite(text.data(), 1, text.size(), file) != text.size() || std::fflush(file) != 0)
    fail<Error>("can't write {}: {}", name, std::generic_category().message(errno));
}

int status_for(const std::exception& error) {
  return dynamic_cast<const InvalidArgument*>(&error) != nullptr ? bad_usage : failed;
}

int report_failure(const std::exception& error, const std::string& speaker) {
  print_to_stderr("{}: {}\n", speaker, error.what());
  return status_for(error);
}

std::string first_and_more(const std::vector<std::string>& names) {
  return in_quotes(names.front()) + (names.size() > 1 ? formatted(" and {} more", names.size() - 1) : "");
}

void draw_progress_bar(int64_t done, int64_t total, std::string_view things) {
  constexpr int width = 40;
  constexpr double seconds_between_lines = 10;
  if (isatty(STDERR_FILENO) == 0) {
    static double last_line = now_seconds();
    if (now_seconds() < last_line + seconds_between_lines) return;
    last_line = now_seconds();
    print_to_stderr("baton: {} of {} {}\n", done, total, things);
    return;
  }
  const int64_t filled = width * done / total;
  print_to_stderr("\r[{}{}] {} of {} {}{}", std::string(filled, '#'), std::string(width - filled, ' '), done, total,
                  things, done == total ? "\n" : "");
}

Device device_of(const Request& request) { return request.device.empty() ? Device::best() : Device{request.device}; }

GraphOptions graph_options_of(const Request& request) {
  GraphOptions options{.route = request.route};
  if (request.memory_limit >= 0) options.memory_limit = request.memory_limit;
  if (request.timeout > 0) options.timeout = std::chrono::duration<double>{request.timeout};
  if (!request.precision.empty()) options.precision = parse_precision(request.precision);
  if (!request.tuning.empty()) options.tuning = parse_tuning(request.tuning);
  return options;
}

Dims parse_sizes(std::string_view text) {
  Dims sizes;
  for (const auto part : std::views::split(text, 'x')) {
    const std::string_view digits{part.begin(), part.end()};
    int64_t size = -1;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), size).ptr != digits.data() + digits.size() ||
        size < 0) {
      fail("{} is not a list of sizes, such as 1x3x224x224", in_quotes(text));
    }
    sizes.push_back(size);
  }
  return sizes;
}

ModelInputs inputs_for(const Graph& model, const Request& request) {
  const std::vector<Port> ports = model.inputs();
  std::vector<std::string> names;
  std::ranges::transform(ports, std::back_inserter(names), &Port::name);
  ModelInputs inputs;
  std::map<std::string, Dims> shapes;
  for (const std::string& text : request.inputs) {
    const auto [name, path] = split_at_name("--input", text, names);
    if (!inputs.tensors.emplace(name, read_input(path, ports, name)).second)
      fail("--input names {} twice", in_quotes(name));
    inputs.files.push_back(path);
    shapes[name] = inputs.tensors.at(name).shape();
  }

  for (const Port& port : ports) {
    for (const Extent& extent : port.shape) {
      if (!extent.name.empty() && std::ranges::count(names, extent.name) == 0) names.push_back(extent.name);
    }
  }
  std::map<std::string, int64_t> axes;
  for (const std::string& text : request.shapes) {
    const auto [name, value] = split_at_name("--shape", text, names);
    const Dims sizes = parse_sizes(value);
    if (std::ranges::count(ports, name, &Port::name) == 0) {
      if (sizes.size() != 1) fail("--shape {}: an axis has one size", in_quotes(text));
      if (axes.try_emplace(name, sizes[0]).first->second != sizes[0])
        fail("--shape {}: that axis is already {}", in_quotes(text), axes.at(name));
    } else if (shapes.try_emplace(name, sizes).first->second != sizes) {
      fail("--shape {}: that input is already {}", in_quotes(text), shapes.at(name));
    }
  }
  for (const Port& port : ports) {
    const auto given = shapes.find(port.name);
    for (int axis = 0; given != shapes.end() && axis < std::min<int>(given->second.size(), port.shape.size()); ++axis) {
      const std::string& name = port.shape[axis].name;
      if (name.empty() || axes.try_emplace(name, given->second[axis]).first->second == given->second[axis]) continue;
      fail("axis {} is {}, but input {} is {}", in_quotes(name), axes.at(name), in_quotes(port.name), given->second);
    }
  }

  for (const Port& port : ports) {
    if (port.is_optional || inputs.tensors.contains(port.name)) continue;
    const Dims shape = shapes.contains(port.name) ? shapes.at(port.name) : shape_for(port, axes);
    // 0 and 1 are good token ids, masks and segment numbers alike.
    const auto [low, high] = is_floating(port.dtype) ? std::pair{-1, 1} : std::pair{0, 2};
    inputs.tensors.emplace(port.name, seeded_tensor(shape, port.dtype, inputs.seeded.size() + 1, low, high));
    inputs.seeded.push_back(port.name);
  }
  return inputs;
}

Tensors moved_to(const Tensors& tensors, const Device& device) {
  Tensors moved;
  for (const auto& [name, tensor] : tensors) moved.emplace(name, tensor.to(device));
  return moved;
}

double median_seconds(const std::function<void()>& action) {
  constexpr double budget = 0.5;
  constexpr std::size_t fewest = 3;
  constexpr std::size_t most = 2000;
  action();
  std::vector<double> times;
  for (const double end = now_seconds() + budget;
       times.size() < fewest || (times.size() < most && now_seconds() < end);) {
    const double start = now_seconds();
    action();
    times.push_back(now_seconds() - start);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace baton::cli
