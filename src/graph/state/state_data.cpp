#include "graph/state/state_data.hpp"

#include <algorithm>
#include <ranges>

#include "core/text.hpp"
#include "graph/state/first_run.hpp"
#include "graph/state/growth.hpp"
#include "routing/eager/transfer.hpp"

namespace baton {
namespace {

/// "past_key_values.0.key" and "present.0.key" both give ".0.key". Nothing if the name lacks the prefix.
std::optional<std::string_view> cache_suffix(std::string_view name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return std::nullopt;
  name.remove_prefix(prefix.size());
  for (const std::string_view part : {"_key_values", "_key_value"}) {
    if (name.starts_with(part)) name.remove_prefix(part.size());
  }
  return name;
}

std::map<std::string, std::string> usual_links(std::span<const Port> inputs, std::span<const Port> outputs) {
  std::map<std::string, std::string> links;
  for (const Port& output : outputs) {
    const std::optional<std::string_view> suffix = cache_suffix(output.name, "present");
    const auto input =
        std::ranges::find(inputs, suffix, [](const Port& port) { return cache_suffix(port.name, "past"); });
    if (suffix && input != inputs.end()) links.emplace(output.name, input->name);
  }
  if (links.empty())
    fail("state: no output present* matches an input past*. Say which outputs feed which inputs. The outputs are {}",
         joined(outputs, "; "));
  return links;
}

int number_of(std::span<const Port> ports, std::string_view kind, const std::string& name, int hint = 0) {
  if (hint < std::ssize(ports) && ports[hint].name == name) return hint;
  const auto port = std::ranges::find(ports, name, &Port::name);
  if (port == ports.end())
    fail("state: there is no {} {}. The graph has {}", kind, in_quotes(name), joined(ports, "; "));
  return static_cast<int>(port - ports.begin());
}

/// A merged decoder from Optimum gives a constant [0, heads, 1, size] in place of a cache that it has not changed.
bool is_placeholder(const StateSlot& slot, const Tensor& result) {
  if (!slot.value || slot.value->size() == 0 || result.rank() < 2 || slot.varying_axis == 0) return false;
  return result.shape()[0] == 0 && std::ranges::count(result.shape(), 1) > 0;
}

/// Adds the zeros of each guess to `inputs` in turn, until `attempt` succeeds with one and returns true.
void try_guesses(const FirstRun& first, std::size_t most_guesses, Tensors& inputs, const Device& device,
                 const std::function<bool(const FirstRun::Guess&)>& attempt) {
  std::string first_error;
  for (const FirstRun::Guess& guess : first.guesses() | std::views::take(most_guesses)) {
    first.add_zeros(guess, inputs, device);
    try {
      if (attempt(guess)) return;
    } catch (const InvalidType&) {
      throw;
    } catch (const AmbiguousStart&) {
      throw;
    } catch (const InvalidArgument& error) {
      if (first.guesses().size() == 1) throw;
      if (first_error.empty()) first_error = error.what();
    }
  }
  fail("{}. If the inputs are right, set the state's first values, whose shapes the graph leaves open",
       first_error.empty() ? "state: the outputs don't fit the inputs that they feed" : first_error);
}

}  // namespace

StateData::StateData(const Graph& graph, const std::map<std::string, std::string>& links)
    : graph_id_(graph.id()), device_(graph.device()), ports_(graph.inputs()) {
  const std::vector<Port> outputs = graph.outputs();
  for (const auto& [output_name, input_name] : links.empty() ? usual_links(ports_, outputs) : links) {
    const int output_number = number_of(outputs, "output", output_name);
    const int input_number = number_of(ports_, "input", input_name);
    const Port& output = outputs[output_number];
    const Port& input = ports_[input_number];
    if (output.dtype != input.dtype) fail<InvalidType>("state: the output {} can't feed the input {}", output, input);
    if (!slots_
             .emplace(
                 input_name,
                 StateSlot{.port = input, .output = output, .input_hint = input_number, .output_hint = output_number})
             .second)
      fail("state: two outputs feed the input {}", in_quotes(input_name));
  }
  std::vector<Port> others = ports_;
  std::erase_if(others, [&](const Port& port) { return slots_.contains(port.name); });
  for (auto& [name, slot] : slots_) {
    slot.varying_axis = likely_varying_axis(slot, others);
    slot.grows = grows_by_name(slot);
  }
}

StateData::StateData(const StateData& other)
    : graph_id_(other.graph_id_),
      device_(other.device_),
      ports_(other.ports_),
      slots_(other.slots_),
      has_ragged_rows_(other.has_ragged_rows_) {}

std::vector<std::string> StateData::with_linked_outputs(std::vector<std::string> chosen) {
  const std::scoped_lock lock{mutex_};
  for (const auto& [name, slot] : slots_) {
    if (!slot.output) continue;
    if (std::ranges::count(chosen, slot.output->name) > 0) {
      fail("output {} is linked to an input, so it stays in the state. Read it there, as {}",
           in_quotes(slot.output->name), in_quotes(name));
    }
    chosen.push_back(slot.output->name);
  }
  return chosen;
}

void StateData::note_task(const std::shared_ptr<TaskState>& task) {
  const std::scoped_lock lock{mutex_};
  latest_task_ = task;
}

void StateData::wait_for_tasks() {
  std::unique_lock lock{mutex_};
  const std::shared_ptr<TaskState> task = latest_task_.lock();
  lock.unlock();
  try {
    if (task) task->handle().wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the task's own waiters get its error.
  }
}

std::unique_lock<LongMutex> StateData::take_turn() {
  wait_for_tasks();
  return std::unique_lock{turn_};
}

StateLinks StateData::links_in(std::uint64_t graph_id, const RecordedGraph& graph, const Tensors& given) const {
  if (graph_id != graph_id_) fail("graph {}: the state belongs to another graph", in_quotes(graph.name));
  std::vector<Link> links;
  links.reserve(slots_.size());
  for (const auto& [name, slot] : slots_) {
    if (given.contains(name))
      fail("graph {}: the state holds the input {}. Leave it out, or set it there", in_quotes(graph.name),
           in_quotes(name));
    links.push_back({number_of(graph.inputs, "input", name, slot.input_hint),
                     slot.output ? number_of(graph.outputs, "output", slot.output->name, slot.output_hint) : -1});
  }
  return {std::move(links), !has_ragged_rows_ && !graph.is_tied_to_its_device()};
}

std::vector<const StateSlot*> StateData::add_values(Tensors& inputs) const {
  std::vector<const StateSlot*> unset;
  auto hint = inputs.begin();
  for (const auto& [name, slot] : slots_) {
    if (slot.value) hint = std::next(inputs.emplace_hint(hint, name, *slot.value));
    if (!slot.value && !slot.port.is_optional) unset.push_back(&slot);
  }
  return unset;
}

Tensors StateData::advance(std::uint64_t graph_id, Executable& graph, const Tensors& given, const RunOptions& options,
                           const std::optional<CancelToken>& cancel) {
  const std::scoped_lock lock{turn_};
  const RecordedGraph& recorded = graph.graph();
  StateLinks links = links_in(graph_id, recorded, given);
  for (const auto& [name, slot] : slots_) {
    if (slot.output && options.out.contains(slot.output->name))
      fail("graph {}: out {} is linked to an input, so it stays in the state", in_quotes(recorded.name),
           in_quotes(slot.output->name));
  }
  Tensors inputs = given;
  const std::vector<const StateSlot*> unset = add_values(inputs);
  const auto run = [&](const RunOptions& with) {
    try {
      return graph.run(inputs, with, links, cancel);
    } catch (const WrongAssumption&) {
      has_ragged_rows_ = true;
      links.speculates = false;
      return graph.run(inputs, with, links, cancel);
    }
  };
  Tensors results;
  bool has_run = false;
  if (!unset.empty()) {
    const FirstRun first{unset, recorded.inputs, inputs};
    // A wrong guess must write nothing of the caller's. So a graph that can gets one guess, and `out` waits for the
    // last.
    const std::size_t most_guesses = recorded.is_tied_to_its_device() ? 1 : first.guesses().size();
    RunOptions trial = options;
    // Nor may it change the values that are set, as a run that updates a cache in place would.
    for (const auto& [name, slot] : slots_) {
      if (!slot.value || !slot.output) continue;
      copy_anywhere(*slot.value, inputs.at(name) = Tensor::empty(slot.value->shape(), slot.port.dtype, device_));
    }
    if (most_guesses > 1) trial.out.clear();
    try_guesses(first, most_guesses, inputs, device_, [&](const FirstRun::Guess& guess) {
      results = run(trial);
      Tensors all = results;
      for (const StateSlot* slot : unset) all.try_emplace(slot->output->name, inputs.at(slot->port.name));
      return first.is_confirmed(guess, all);
    });
    has_run = trial.out.size() == options.out.size();
  }
  if (!has_run) results = run(options);
  const std::scoped_lock changing{mutex_};
  keep_results(given, inputs, results);
  // What a run on an empty input leaves empty says nothing of its shape, so for that the next run is a first one again.
  if (!unset.empty() && std::ranges::any_of(given, [](const auto& input) { return input.second.size() == 0; })) {
    for (const StateSlot* slot : unset) {
      if (slot->value->size() == 0) slots_.at(slot->port.name).value.reset();
    }
  }
  return results;
}

void StateData::inspect(std::uint64_t graph_id, const RecordedGraph& graph, const Tensors& given, const Look& look) {
  const std::unique_lock turn = take_turn();
  const StateLinks links = links_in(graph_id, graph, given);
  Tensors inputs = given;
  const std::vector<const StateSlot*> unset = add_values(inputs);
  const FirstRun first{unset, graph.inputs, inputs};
  try_guesses(first, first.guesses().size(), inputs, device_, [&](const FirstRun::Guess& /*guess*/) {
    look(inputs, links);
    return true;
  });
}

void StateData::keep_results(const Tensors& given, const Tensors& inputs, Tensors& results) {
  std::vector<SlotChange> changes;
  changes.reserve(slots_.size());
  std::vector<OtherInput> others;
  for (const auto& [name, input] : given) {
    if (const auto port = std::ranges::find(ports_, name, &Port::name); port != ports_.end())
      others.push_back({&*port, &input});
  }
  for (auto& [name, slot] : slots_) {
    if (!slot.output) {
      if (slot.value) others.push_back({&slot.port, &*slot.value});
      continue;
    }
    const auto result = results.find(slot.output->name);
    const bool is_changed = result != results.end() && !is_placeholder(slot, result->second);
    // A placeholder stands for a cross-attention cache, which the first run filled from no token.
    if (result != results.end() && !is_changed) slot.overwritten_at.reset();
    if (!slot.value && inputs.contains(name)) slot.value = inputs.at(name);
    changes.push_back({&slot, slot.value ? &*slot.value : nullptr, is_changed ? &result->second : nullptr});
  }
  note_changes(changes, others);
  for (const auto& [slot, before, after] : changes) {
    if (after != nullptr) slot->value = *after;
    results.erase(slot->output->name);
  }
}

}  // namespace baton
