// Graphviz's DOT language.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace baton {

class DotWriter {
 public:
  /// A box with these lines of text, and an arrow to it from each of `before`.
  void add(const std::vector<std::string>& lines, int number, std::span<const int> before);
  std::string text() const { return "digraph {\n  node [shape=box];\n" + body_ + "}\n"; }

 private:
  std::string body_;
};

}  // namespace baton
