// What a user does to a State between runs.
#include "baton/state.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "graph/state/batch_axes.hpp"
#include "graph/state/growth.hpp"
#include "graph/state/state_data.hpp"
#include "routing/eager/transfer.hpp"

namespace baton {
namespace {

/// Room for a new value of `slot`, with the capacity that its present one has.
Tensor allocate_for(const StateSlot& slot, const Dims& shape, const Device& device) {
  const bool may_grow = slot.growing_axis() && slot.value && !slot.value->is_contiguous();
  const std::optional<Capacity> capacity = may_grow ? capacity_of(*slot.value, *slot.growing_axis()) : std::nullopt;
  return capacity ? allocate_with_capacity(shape, slot.port.dtype, *capacity, device)
                  : Tensor::empty(shape, slot.port.dtype, device);
}

Tensor copied_into(Tensor destination, const Tensor& source) {
  copy_anywhere(source, destination);
  return destination;
}

Tensor selected_rows(const StateSlot& slot, int axis, const std::vector<int64_t>& rows, const Device& device) {
  Dims shape = slot.value->shape();
  const int64_t count = std::exchange(shape[axis], std::ssize(rows));
  Tensor selected = allocate_for(slot, shape, device);
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    if (rows[i] < 0 || rows[i] >= count)
      fail("select: row {} is out of range: {} has {} rows", rows[i], in_quotes(slot.port.name), count);
    copy_anywhere(slot.value->select(axis, rows[i]), selected.select(axis, i));
  }
  return selected;
}

}  // namespace

std::vector<std::string> State::names() const {
  const std::unique_lock turn = data_->take_turn();
  std::vector<std::string> names;
  for (const auto& [name, slot] : data_->slots_) {
    if (slot.value) names.push_back(name);
  }
  return names;
}

Tensor State::get(const std::string& name) const {
  const std::unique_lock turn = data_->take_turn();
  const auto slot = data_->slots_.find(name);
  if (slot == data_->slots_.end()) fail("state: it holds no input {}", in_quotes(name));
  const std::optional<Tensor>& value = slot->second.value;
  if (!value) fail("state: {} has no value until it is set, or until the first run", in_quotes(name));
  return copied_into(Tensor::empty(value->shape(), value->dtype(), data_->device_), *value);
}

void State::set(const std::string& name, const Tensor& tensor) {
  const auto port = std::ranges::find(data_->ports_, name, &Port::name);
  if (port == data_->ports_.end())
    fail("state: there is no input {}. The graph has {}", in_quotes(name), joined(data_->ports_, "; "));
  if (tensor.is_recorded()) fail("state: the value for {} belongs to a graph, and has no data", in_quotes(name));
  if (tensor.dtype() != port->dtype) fail<InvalidType>("state: the input is {}, but got {}", *port, tensor.dtype());
  const auto fits = [](const Extent& extent, int64_t size) { return extent.size < 0 || extent.size == size; };
  if (port->has_rank && !std::ranges::equal(port->shape, tensor.shape(), fits))
    fail("state: the input is {}, but got {}", *port, tensor.shape());
  Tensor value = copied_into(Tensor::empty(tensor.shape(), tensor.dtype(), data_->device_), tensor);
  // The caller may change its tensor as soon as this returns.
  if (tensor.device() == data_->device_) data_->device_.stream().synchronize();
  const std::unique_lock turn = data_->take_turn();
  const std::scoped_lock changing{data_->mutex_};
  StateSlot& slot = data_->slots_.try_emplace(name, StateSlot{*port}).first->second;
  slot.value = std::move(value);
  slot.overwritten_at.reset();
}

void State::reset() {
  const std::unique_lock turn = data_->take_turn();
  const std::scoped_lock changing{data_->mutex_};
  std::erase_if(data_->slots_, [](const auto& entry) { return !entry.second.output; });
  for (auto& [name, slot] : data_->slots_) {
    slot.value.reset();
    // A cache that was preallocated, or a window that was full, starts to grow again.
    if (std::exchange(slot.overwritten_at, std::nullopt)) slot.grows |= slot.has_grown || grows_by_name(slot);
  }
  data_->has_ragged_rows_ = false;
}

State State::copy() const {
  const std::unique_lock turn = data_->take_turn();
  std::shared_ptr<StateData> other{new StateData{*data_}};
  for (auto& [name, slot] : other->slots_) {
    // A run only writes into a linked tensor, so the others can be shared.
    if (slot.value && slot.output)
      slot.value = copied_into(allocate_for(slot, slot.value->shape(), other->device_), *slot.value);
  }
  return State{std::move(other)};
}

int64_t State::length() const {
  const std::unique_lock turn = data_->take_turn();
  int64_t length = 0;
  for (const auto& [name, slot] : data_->slots_) {
    if (slot.value && slot.growing_axis()) length = std::max(length, slot.value->shape()[*slot.growing_axis()]);
  }
  return length;
}

void State::truncate(int64_t length) {
  const std::unique_lock turn = data_->take_turn();
  std::vector<StateSlot*> growing;
  std::optional<int64_t> common;
  for (auto& [name, slot] : data_->slots_) {
    if (!slot.growing_axis()) continue;
    const int64_t held = slot.value ? slot.value->shape()[*slot.growing_axis()] : 0;
    if (length < 0 || length > held) fail("truncate: the length is {}, but {} holds {}", length, in_quotes(name), held);
    if (common.value_or(held) != held)
      fail("truncate: {} holds {} positions and {} holds {}, so they are no single cache",
           in_quotes(growing.back()->port.name), *common, in_quotes(name), held);
    common = held;
    growing.push_back(&slot);
  }
  if (growing.empty()) fail("truncate: no tensor of this state grows. Keep a copy of the state to go back to");
  for (const auto& [name, slot] : data_->slots_) {
    if (length < std::min(slot.overwritten_at.value_or(0), *common))
      fail(
          "truncate: the model overwrites {}, so it can't go back beyond a length of {}. Keep a copy of the state "
          "instead",
          in_quotes(name), *slot.overwritten_at);
  }
  const std::scoped_lock changing{data_->mutex_};
  for (StateSlot* slot : growing) {
    if (slot->value) slot->value = slot->value->slice(*slot->growing_axis(), 0, length);
  }
}

void State::select(const std::vector<int64_t>& rows) {
  if (rows.empty()) fail("select: there must be at least one row");
  const std::unique_lock turn = data_->take_turn();
  std::vector<const StateSlot*> slots;
  for (const auto& [name, slot] : data_->slots_) {
    if (slot.value) slots.push_back(&slot);
  }
  const std::vector<std::optional<int>> axes = batch_axes_of(slots, data_->ports_, std::ssize(rows));
  Tensors selected;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (axes[i]) selected.emplace(slots[i]->port.name, selected_rows(*slots[i], *axes[i], rows, data_->device_));
  }
  const std::scoped_lock changing{data_->mutex_};
  for (auto& [name, tensor] : selected) data_->slots_.at(name).value = std::move(tensor);
}

}  // namespace baton
