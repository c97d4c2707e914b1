// What the subcommands share: printing, interpreting flags, and timing.
#pragma once

#include <cstdio>
#include <functional>

#include "baton/graph.hpp"
#include "commands.hpp"
#include "core/json.hpp"
#include "core/text.hpp"

namespace baton::cli {

/// Throws Error, with `name`, unless all of `text` is written. `file` may be the null that a failed `fopen` returned.
void write_to(std::FILE* file, std::string_view name, std::string_view text);

template <class... Values>
void print(Pattern<Values...> pattern, const Values&... values) {
  write_to(stdout, "standard output", formatted<Values...>(pattern, values...));
}

/// A failed write is ignored, since there is nowhere left to report it.
template <class... Values>
void print_to_stderr(Pattern<Values...> pattern, const Values&... values) {
  std::fputs(formatted<Values...>(pattern, values...).c_str(), stderr);
}

inline void print_json(const Json& json) { print("{}\n", json_text(json)); }

/// As `"a.npy" and 2 more`. `names` must not be empty.
std::string first_and_more(const std::vector<std::string>& names);

/// On standard error. If that is no terminal, as under mpirun or in a log, it gets a line now and then.
void draw_progress_bar(int64_t done, int64_t total, std::string_view things);

Device device_of(const Request& request);
GraphOptions graph_options_of(const Request& request);
/// "2x3x4" or "[2, 3, 4]".
Dims parse_sizes(std::string_view text);

Tensors moved_to(const Tensors& tensors, const Device& device);

/// The median wall time of `action`, over about half a second and after warming up.
double median_seconds(const std::function<void()>& action);

}  // namespace baton::cli
