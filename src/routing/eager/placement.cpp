// An op on host data may be faster on the GPU, even with the transfers. Each kind of call compares the two once, and
// caches the answer. Asking the GPU is itself slow the first time (a context, libraries, a compilation), so under
// `automatic` the CPU answers while the background thread does that, and the comparison is made at a later call.
#include "routing/eager/placement.hpp"

#include <algorithm>

#include "core/background.hpp"
#include "core/log.hpp"
#include "routing/eager/eager.hpp"
#include "routing/eager/transfer.hpp"
#include "runtime/byte_range.hpp"

namespace baton {

/// What an op on host data costs on the CPU and on the device. An autotuner is null if that side can't run it or can't
/// win.
///
/// Any thread may read it. The first call that estimates the device's side does so under `mutex`, and then sets
/// `is_estimated`.
struct Placement {
  std::shared_ptr<Autotuner> on_cpu;
  std::shared_ptr<EagerCall> cpu_call;
  std::optional<Problem> moved;  ///< What the device would compute, if it might win.
  Operand moved_result;

  Mutex mutex;
  std::atomic<bool> is_estimated{false};  ///< Once it is set, the next two members never change.
  std::shared_ptr<Autotuner> on_device;
  double transfer_seconds = 0;
  std::atomic<bool> has_failed{false};

  bool prefers_device() const {
    if (!is_estimated || !on_device || has_failed) return false;
    return !on_cpu || on_device->selection().seconds + transfer_seconds < on_cpu->selection().seconds;
  }
};

namespace {

double transfer_seconds(const OpCall& call, const Operand& result, const TransferTimes& times, const Device& device) {
  // With unified memory nothing is copied, and only a launch and a synchronisation are left.
  if (Internal::state(device).backend().description().unified_memory) return times.seconds(Transfer::read_in_place, 0);
  double seconds = times.seconds(Transfer::download, moved_bytes(result));
  for (const Tensor* input : call.inputs)
    seconds += times.seconds(Transfer::upload, moved_bytes(moved_operand(*input)));
  return seconds;
}

std::shared_ptr<Autotuner> choose(Router& router, const Problem& problem, const OpCall& call) {
  std::shared_ptr<Autotuner> autotuner =
      router.autotuner_for(problem, {.policy = std::string{call.policy}, .tuning = call.tuning, .is_eager = true});
  Autotuner::tune_now({&autotuner, 1});
  return autotuner;
}

std::shared_ptr<Placement> estimate_on_cpu(Routers& routers, const OpCall& call) {
  auto placement = std::make_shared<Placement>();
  const Lowered here = call.lower_on(operand_of);
  try {
    placement->cpu_call = plan_eagerly(routers.cpu, call);
    if (element_count(here.result.shape) == 0) return placement;
    placement->on_cpu = choose(routers.cpu, here.problem, call);
  } catch (const Unsupported&) {
    placement->on_cpu = nullptr;  // The policy names a route of the device's.
  }

  // If the CPU is done before even a link four times as fast as usual could move the data, the device is not
  // initialised.
  constexpr double fastest_link = 0.25;
  const Device& device = routers.device.device();
  const Lowered there = call.lower_on(moved_operand);
  const double least = floor_seconds(there.problem, Internal::state(device).performance()) +
                       (fastest_link * transfer_seconds(call, there.result, TransferTimes::typical(), device));
  if (!placement->on_cpu || placement->on_cpu->selection().seconds > least) placement->moved = there.problem;
  placement->moved_result = there.result;
  return placement;
}

/// Whether estimating the device's time now would stall a call that the CPU could answer. If so, it starts to
/// initialise the device and to compile in the background.
bool would_stall(Routers& routers, const OpCall& call, const Placement& placement) {
  // If the CPU takes as long as a quick compilation, the call may as well wait for the device.
  constexpr double compile_seconds = usual_compile_seconds / 3;
  if (call.tuning != Tuning::automatic || call.explanation != nullptr || !placement.on_cpu ||
      placement.on_cpu->selection().seconds > compile_seconds) {
    return false;
  }
  const Device& device = routers.device.device();
  if (*routers.is_device_initialised &&
      std::ranges::any_of(allowed_routes(device, *placement.moved, call.policy), is_ready))
    return false;
  if (!is_background_idle()) return true;
  submit_background([device, problem = *placement.moved, policy = std::string{call.policy},
                     is_initialised = routers.is_device_initialised, logger = routers.device.logger()] {
    const std::shared_ptr<void> on_exit{nullptr, [&](void*) { *is_initialised = true; }};
    const Autotuner compiles{device, problem, {.policy = policy, .tuning = Tuning::off, .is_eager = true}, logger};
  });
  return true;
}

void estimate_on_device(Routers& routers, const OpCall& call, Placement& placement) {
  const std::scoped_lock lock{placement.mutex};
  if (placement.is_estimated) return;
  const Device& device = routers.device.device();
  try {
    if (would_stall(routers, call, placement)) return;
    const auto recall = [&] { return TransferTimes::remembered(device).value_or(TransferTimes::typical()); };
    const TransferTimes times = call.tuning == Tuning::measure ? TransferTimes::calibrated(device)
                                : call.tuning == Tuning::off   ? TransferTimes::typical()
                                                               : routers.remembered_times.get(recall);
    placement.transfer_seconds = transfer_seconds(call, placement.moved_result, times, device);
    placement.on_device = choose(routers.device, *placement.moved, call);
    *routers.is_device_initialised = true;
  } catch (const Error& error) {
    if (!placement.on_cpu) throw;
    log_to(routers.device.logger(), LogLevel::warning, "{}: stays on the CPU: {}", call.name, error.what());
  }
  placement.is_estimated = true;
}

/// Runs a call of which some tensors must first move to the router's device. It sets `overwrote_inputs` just before it
/// writes over an input, after which the call can't be retried elsewhere.
Tensor run_moved(Router& router, const OpCall& call, bool& overwrote_inputs) {
  const Device& device = router.device();
  const auto move = [&](const Tensor& tensor) {
    if (tensor.device() == device) return tensor;
    if (call.explanation != nullptr) return allocate_like(moved_operand(tensor), device);
    const std::optional<Tensor> shared = shared_with(tensor, device);
    return shared ? *shared : moved_to(tensor, device, call.stream);
  };
  const Lowered lowered = call.lower_on(moved_operand);  // This throws for bad arguments, before any copy.
  std::vector<Tensor> moved;
  moved.reserve(call.inputs.size());
  std::vector<const Tensor*> inputs;
  for (const Tensor* input : call.inputs) inputs.push_back(&moved.emplace_back(move(*input)));

  OpCall there = call;
  there.inputs = inputs;
  std::optional<Tensor> out;
  bool needs_copy_back = false;
  bool is_in_place = false;
  if (call.out != nullptr && call.out->device() != device) {
    if (call.out->is_read_only()) fail("{}: out is read-only", call.name);
    // If the same host memory were registered twice, the device would not see that the two overlap.
    const auto overlaps = [&](const Tensor* input) { return range_of(*input).overlaps(range_of(*call.out)); };
    is_in_place = std::ranges::any_of(call.inputs, overlaps);
    if (!is_in_place && call.explanation == nullptr) out = shared_with(*call.out, device);
    needs_copy_back = !out;
    const Layout layout = dense_in_order(lowered.result.shape, memory_order(lowered.result));
    const DType dtype = call.out->dtype();
    if (!out) out = Internal::tensor_over(Buffer{device, bytes_of(layout, dtype)}, dtype, layout);
    there.out = &*out;
  }
  Tensor result = run_eagerly(router, there);
  if (call.explanation != nullptr) return result;
  if (is_in_place) stream_on(device, call.stream, call.name).synchronize();
  overwrote_inputs = is_in_place;
  if (needs_copy_back) copy_anywhere(result, *call.out, call.stream);
  if (call.out != nullptr) return *call.out;
  const bool is_host_data =
      std::ranges::all_of(call.inputs, [](const Tensor* input) { return input->device() == Device::cpu(); });
  return is_host_data ? moved_to(result, Device::cpu(), call.stream) : result;
}

/// Nothing if the device fails and the CPU can still do the work.
std::optional<Tensor> try_on_device(Router& router, const OpCall& call, Placement& placement) {
  bool overwrote_inputs = false;
  try {
    return run_moved(router, call, overwrote_inputs);
  } catch (const InvalidArgument&) {
    throw;
  } catch (const Error& error) {
    if (!placement.on_cpu || overwrote_inputs) throw;
    log_to(router.logger(), LogLevel::warning, "{}: falls back to the CPU: {}", call.name, error.what());
    placement.has_failed = dynamic_cast<const OutOfMemory*>(&error) == nullptr;
    return std::nullopt;
  }
}

std::string comparison(const Placement& placement) {
  const std::string cpu_time = format_seconds(placement.on_cpu->selection().seconds);
  if (!placement.moved) return formatted("the CPU takes {}, which moving the data can't beat", cpu_time);
  if (!placement.on_device || placement.has_failed) return "it could not run this, and the log says why";
  return formatted("the CPU takes {}, and the device {} plus {} of transfers", cpu_time,
                   format_seconds(placement.on_device->selection().seconds),
                   format_seconds(placement.transfer_seconds));
}

Tensor run_where_faster(Routers& routers, OpCall& call) {
  const std::shared_ptr<Placement> placement =
      routers.placements.get(CallKey{call, overlap_of(call)}.text(), [&] { return estimate_on_cpu(routers, call); });
  const auto pass_over = [&](const Router& router) {
    if (call.explanation != nullptr && placement->on_cpu)
      call.explanation->refused.push_back({router.device().id(), comparison(*placement)});
  };
  if (placement->moved && !placement->is_estimated) estimate_on_device(routers, call, *placement);
  if (placement->prefers_device()) {
    if (std::optional<Tensor> result = try_on_device(routers.device, call, *placement)) {
      pass_over(routers.cpu);
      return *std::move(result);
    }
  }
  call.stream = nullptr;
  Tensor result = run_eagerly(routers.cpu, call, placement->cpu_call);
  pass_over(routers.device);
  return result;
}

/// The one device of the call's tensors, or null if they are on several.
const Device* home_of(const OpCall& call) {
  const Device& first = call.out != nullptr ? call.out->device() : call.inputs.front()->device();
  const bool is_shared =
      std::ranges::all_of(call.inputs, [&](const Tensor* input) { return input->device() == first; });
  return is_shared ? &first : nullptr;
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

  const Device* home = home_of(call);
  const bool is_automatic = std::string_view{options.device} == "auto";
  const bool is_named = !is_automatic && !options.device.empty();
  if (home == nullptr && !is_named) fail_for_mixed_devices(call);
  const bool may_choose =
      !is_named && Internal::state(*home).is_host() && (is_automatic || options.orchestrator != nullptr);
  const Device device = is_named ? Device{options.device} : *home;
  Routers& routers = options.orchestrator != nullptr ? Internal::routers(*options.orchestrator)
                                                     : default_routers(may_choose ? Device::best() : device);
  call.policy = options.route.empty() ? routers.policy : options.route;
  call.tuning = options.tuning.value_or(routers.tuning);

  if (device != routers.device.device() && may_choose) return run_where_faster(routers, call);
  if (device != routers.device.device() && !Internal::state(device).is_host()) {
    fail("{}: the orchestrator is for {}, but the call is for {}", call.name, routers.device.device(), device);
  }
  Router& router = device == routers.device.device() ? routers.device : routers.cpu;
  bool overwrote_inputs = false;
  return home != nullptr && *home == device ? run_eagerly(router, call) : run_moved(router, call, overwrote_inputs);
}

}  // namespace baton
