#include "routing/placement.hpp"

#include <algorithm>

#include "core/log.hpp"
#include "routing/eager.hpp"
#include "routing/transfer.hpp"
#include "runtime/byte_range.hpp"

namespace baton {

/// What an op on host data costs on each side. A side that is null can't run it, or could not possibly win.
struct Placement {
  std::shared_ptr<Choice> on_cpu;
  std::shared_ptr<Choice> on_device;
  double transfer_seconds = 0;

  bool prefers_device() const {
    if (!on_device || !on_cpu) return on_device != nullptr;
    return on_device->current().seconds + transfer_seconds < on_cpu->current().seconds;
  }
};

namespace {

Lowered lower_on(const OpCall& call, Operand (*describe)(const Tensor&)) {
  std::vector<Operand> operands;
  for (const Tensor* input : call.inputs) operands.push_back(describe(*input));
  Lowered lowered = call.lower(operands);
  if (call.out != nullptr) lowered.write_into(call.name, describe(*call.out));
  return lowered;
}

double transfer_seconds(const OpCall& call, const Operand& result, const TransferTimes& times, const Device& device) {
  // Memory that is shared costs only a launch and its wait.
  if (Inside::state(device).backend().description().unified_memory) return times.seconds(Transfer::read_in_place, 0);
  double seconds = times.seconds(Transfer::download, moved_bytes(result));
  for (const Tensor* input : call.inputs)
    seconds += times.seconds(Transfer::upload, moved_bytes(moved_operand(*input)));
  return seconds;
}

std::shared_ptr<Placement> weigh(Routers& routers, const OpCall& call) {
  auto placement = std::make_shared<Placement>();
  const Lowered here = lower_on(call, operand_of);
  if (element_count(here.result.shape) == 0) return placement;
  const Preference preference{.policy = std::string{call.policy}, .tuning = call.tuning};
  const auto choose = [&](Router& router, const Problem& problem) {
    std::shared_ptr<Choice> choice = router.choice_for(problem, preference);
    if (call.tuning == Tuning::measure) choice->settle();
    return choice;
  };
  try {
    placement->on_cpu = choose(routers.cpu, here.problem);
  } catch (const Unsupported&) {
    placement->on_cpu = nullptr;  // The policy names a route of the device's.
  }

  // Work that is over before the fastest link could carry it never wakes the device.
  constexpr double fastest_link = 0.25;
  const Device& device = routers.device.device();
  const Lowered there = lower_on(call, moved_operand);
  const double least = floor_seconds(there.problem, Inside::state(device).performance()) +
                       (fastest_link * transfer_seconds(call, there.result, TransferTimes::typical(), device));
  if (placement->on_cpu && placement->on_cpu->current().seconds <= least) return placement;
  try {
    placement->on_device = choose(routers.device, there.problem);
    const auto calibrate = [&] { return TransferTimes::calibrated(device); };
    const TransferTimes times =
        call.tuning == Tuning::off ? TransferTimes::typical() : routers.transfer_times.get(calibrate);
    placement->transfer_seconds = transfer_seconds(call, there.result, times, device);
  } catch (const Error& error) {
    if (!placement->on_cpu) throw;
    log_to(routers.device.logger(), LogLevel::warning, "{}: stays on the CPU: {}", call.name, error.what());
    placement->on_device = nullptr;
  }
  return placement;
}

/// Some of the call's tensors are not on the router's device.
Tensor run_moved(Router& router, const OpCall& call) {
  const Device& device = router.device();
  const auto move = [&](const Tensor& tensor) {
    if (tensor.device() == device) return tensor;
    const std::optional<Tensor> shared = shared_with(tensor, device);
    return shared ? *shared : moved_to(tensor, device, call.stream);
  };
  const Lowered lowered = lower_on(call, moved_operand);  // Bad arguments show before anything is moved.
  std::vector<Tensor> moved;
  moved.reserve(call.inputs.size());
  std::vector<const Tensor*> inputs;
  for (const Tensor* input : call.inputs) inputs.push_back(&moved.emplace_back(move(*input)));

  OpCall there = call;
  there.inputs = inputs;
  std::optional<Tensor> out;
  bool needs_copy_back = false;
  if (call.out != nullptr && call.out->device() != device) {
    if (call.out->is_read_only()) fail("{}: out is read-only", call.name);
    // Two registrations of the same memory would hide their overlap.
    const auto overlaps = [&](const Tensor* input) { return range_of(*input).overlaps(range_of(*call.out)); };
    if (std::ranges::none_of(call.inputs, overlaps)) out = shared_with(*call.out, device);
    needs_copy_back = !out;
    const Layout layout = dense_in_order(lowered.result.shape, memory_order(lowered.result));
    const DType dtype = call.out->dtype();
    if (!out) out = Inside::tensor_over(Buffer{device, bytes_of(layout, dtype)}, dtype, layout);
    there.out = &*out;
  }
  Tensor result = run_eagerly(router, there);
  if (call.explanation != nullptr) return result;
  if (needs_copy_back) copy_anywhere(result, *call.out, call.stream);
  if (call.out != nullptr) return *call.out;
  const bool is_host_data =
      std::ranges::all_of(call.inputs, [](const Tensor* input) { return input->device() == Device::cpu(); });
  return is_host_data ? moved_to(result, Device::cpu(), call.stream) : result;
}

Tensor run_where_faster(Routers& routers, const OpCall& call) {
  const std::shared_ptr<Placement> placement =
      routers.placements.get(CallKey{call, 0}.text(), [&] { return weigh(routers, call); });
  const bool moves = placement->prefers_device();
  OpCall on_cpu = call;
  on_cpu.stream = nullptr;
  Tensor result = moves ? run_moved(routers.device, call) : run_eagerly(routers.cpu, on_cpu);
  if (call.explanation != nullptr && placement->on_cpu) {
    const std::string cpu_time = format_seconds(placement->on_cpu->current().seconds);
    const std::string reason = placement->on_device
                                   ? formatted("the CPU takes {}, and the device {} plus {} of transfers", cpu_time,
                                               format_seconds(placement->on_device->current().seconds),
                                               format_seconds(placement->transfer_seconds))
                                   : formatted("the CPU takes {}, which moving the data can't beat", cpu_time);
    call.explanation->refused.push_back({(moves ? routers.cpu : routers.device).device().id(), reason});
  }
  return result;
}

/// The one device of the call's tensors, or nothing if they are on several.
std::optional<Device> home_of(const OpCall& call) {
  const Device& first = call.out != nullptr ? call.out->device() : call.inputs.front()->device();
  const bool is_shared =
      std::ranges::all_of(call.inputs, [&](const Tensor* input) { return input->device() == first; });
  return is_shared ? std::optional{first} : std::nullopt;
}

[[noreturn]] void fail_for_mixed_devices(const OpCall& call) {
  std::vector<Device> places;
  for (const Tensor* input : call.inputs) places.push_back(input->device());
  fail("{}: the tensors are on {}{}. Move them to one device with to(), or name one in the call", call.name,
       joined(places), call.out == nullptr ? "" : ", and out is on " + call.out->device().id());
}

}  // namespace

Tensor place_and_run(OpCall& call, const CallOptions& options) {
  call.out = options.out ? &*options.out : nullptr;
  call.stream = options.stream ? &*options.stream : nullptr;
  call.explanation = options.explanation;

  const std::optional<Device> home = home_of(call);
  const bool is_automatic = options.device == "auto";
  const bool is_named = !is_automatic && !options.device.empty();
  if (!home && !is_named) fail_for_mixed_devices(call);
  const bool may_choose =
      !is_named && Inside::state(*home).is_host() && (is_automatic || options.orchestrator != nullptr);
  const Device device = is_named ? Device{options.device} : *home;
  Routers& routers = options.orchestrator != nullptr ? Inside::routers(*options.orchestrator)
                                                     : default_routers(may_choose ? Device::best() : device);
  call.policy = options.route.empty() ? routers.policy : options.route;
  call.tuning = options.tuning.value_or(routers.tuning);

  if (device != routers.device.device() && may_choose) return run_where_faster(routers, call);
  if (device != routers.device.device() && !Inside::state(device).is_host()) {
    fail("{}: the orchestrator is for {}, but the call is for {}", call.name, routers.device.device(), device);
  }
  Router& router = device == routers.device.device() ? routers.device : routers.cpu;
  return home == device ? run_eagerly(router, call) : run_moved(router, call);
}

}  // namespace baton
