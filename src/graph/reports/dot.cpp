#include "graph/reports/dot.hpp"

#include "core/text.hpp"

namespace baton {

void DotWriter::add(const std::vector<std::string>& lines, int number, std::span<const int> before) {
  std::string label;
  for (const std::string& line : lines) {
    for (const char letter : escaped(line)) {
      if (letter == '"' || letter == '\\') label += '\\';
      label += letter;
      if (letter == '&') label += "amp;";
    }
    label += "\\n";
  }
  body_ += formatted("  n{} [label=\"{}\"];\n", number, label);
  for (const int earlier : before) body_ += formatted("  n{} -> n{};\n", earlier, number);
}

}  // namespace baton
