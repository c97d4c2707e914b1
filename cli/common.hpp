// What several subcommands make of their flags, and how they print and time.
#pragma once

#include <cstdio>
#include <functional>

#include "baton/graph.hpp"
#include "commands.hpp"
#include "core/json.hpp"
#include "core/text.hpp"

namespace baton::cli {

template <class... Values>
void print(Pattern<Values...> pattern, const Values&... values) {
  const std::string text = formatted<Values...>(pattern, values...);
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

inline void print_json(const Json& json) { print("{}\n", json_text(json)); }

/// On standard error, if that is a terminal.
void draw_bar(int64_t done, int64_t total, std::string_view things);

Device device_of(const Request& request);
GraphOptions graph_options_of(const Request& request);
/// "2x3x4".
Dims parse_sizes(std::string_view text);

struct ModelInputs {
  Tensors tensors;  ///< On the host.
  std::vector<std::string> seeded;
};
/// Those of --input, and seeded ones for the rest, with the sizes of --shape. An axis that nothing fixes is an error.
ModelInputs inputs_for(const Graph& model, const Request& request);
Tensors moved_to(const Tensors& tensors, const Device& device);

/// The median wall time of `action`, over about half a second and after warming up.
double median_seconds(const std::function<void()>& action);

}  // namespace baton::cli
