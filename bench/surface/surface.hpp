// Benchmarks of the device-independent layers: routing, graphs and the cost of a call. Each prints lines of JSON.
#pragma once

#include <functional>
#include <vector>

#include "baton/baton.hpp"

namespace baton::bench {

using Action = std::function<void()>;

/// The median wall time of one call of each action. The actions are interleaved, in bursts that each end by
/// synchronising `device`.
std::vector<double> interleaved_seconds(const Device& device, const std::vector<Action>& actions, int rounds = 5);
void print_line(const std::string& json);

void choices(const Device& device);
void placement(const Device& device);
void gain(const Device& device);
void overhead(const Device& device);

void chain(const Device& device);
void tiny_nodes(const Device& device);
void building(const Device& device);

}  // namespace baton::bench
