// Writing JSON.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace baton {

using Json = nlohmann::ordered_json;

/// A name from a file need not be valid UTF-8. Such bytes become U+FFFD.
inline std::string json_text(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace); }

}  // namespace baton
