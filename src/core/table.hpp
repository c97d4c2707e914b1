// Rows of text in aligned columns.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace baton {

using Row = std::vector<std::string>;

/// `alignment` has a letter for each column: 'l' or 'r'. Each line starts with `indent`, and ends with a newline.
std::string format_table(const std::vector<Row>& rows, std::string_view alignment, std::string_view indent = "  ");

}  // namespace baton
