// A small op takes less time than lowering it and choosing its route. So the first call with given layouts does that
// and caches an EagerCall, and later ones only gather addresses and launch. The cache's key has no addresses, so
// whatever depends on them (alignment, and how `out` overlaps the inputs) must be part of the key in its own right.
#include "routing/eager/eager.hpp"

#include <algorithm>
#include <list>

#include "core/text.hpp"
#include "problem/lower/elementwise.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/narrow_scalars.hpp"
#include "problem/slots.hpp"
#include "routing/eager/transfer.hpp"
#include "runtime/byte_range.hpp"
#include "runtime/internal.hpp"

namespace baton {

/// The cached plan that all calls with one CallKey share, on any thread. Only the samplers change afterwards: a launch
/// reads `sampled` without a lock, and appends to `all_sampled` under `mutex` when the route has changed.
struct EagerCall {
  struct SampledRoute {
    const Selection* selection;
    std::shared_ptr<LaunchSampler> sampler;
  };

  Operand result;
  int64_t result_bytes = 0;
  std::vector<Scalar> shape_scalars;
  std::vector<IndexCheck> index_checks;
  NarrowScalars narrow_scalars;
  /// `out` overlaps the inputs in a way that no route allows, so the result is made elsewhere and copied.
  bool needs_temporary = false;
  std::shared_ptr<Autotuner> autotuner;  ///< Null if it needs a temporary, or its result is empty.

  std::atomic<const SampledRoute*> sampled{nullptr};
  Mutex mutex;
  std::list<SampledRoute> all_sampled;
};

namespace {

// `overlap_of` returns one of these, or an input's number if `out` covers exactly that input's bytes.
constexpr int no_overlap = -1;
constexpr int partial_overlap = -2;

bool can_overwrite(const Problem& problem, int input) {
  const Output& output = problem.outputs.front();
  if (problem.as<Reduce>() != nullptr || problem.as<Pool>() != nullptr || contains(output.value, Op::load) ||
      std::ranges::count(inputs_used_by(inner_values(problem)), input) > 0) {
    return false;
  }
  return problem.inputs[input].dtype == output.operand.dtype && same_elements(problem.inputs[input], output.operand);
}

std::shared_ptr<EagerCall> plan(Router& router, const OpCall& call, int overlap) {
  Lowered lowered = call.lower_on(operand_of);
  auto planned = std::make_shared<EagerCall>();
  planned->result = lowered.result;
  planned->result_bytes = call.out == nullptr ? bytes_of(lowered.result, lowered.result.dtype) : 0;
  planned->shape_scalars = lowered.scalars;
  planned->narrow_scalars = NarrowScalars{lowered.problem};
  planned->index_checks = lowered.index_checks;
  planned->needs_temporary = overlap == partial_overlap || (overlap >= 0 && !can_overwrite(lowered.problem, overlap));
  if (planned->needs_temporary || element_count(lowered.result.shape) == 0) return planned;
  lowered.problem.outputs.front().overwrites = overlap;
  planned->autotuner = router.autotuner_for(
      lowered.problem, {.policy = std::string{call.policy}, .tuning = call.tuning, .is_eager = true});
  return planned;
}

const std::shared_ptr<LaunchSampler>& sampler_for(const Router& router, std::string_view op, EagerCall& planned,
                                                  const Selection& selection) {
  const EagerCall::SampledRoute* sampled = planned.sampled.load(std::memory_order_acquire);
  if (sampled != nullptr && sampled->selection == &selection) return sampled->sampler;
  const auto device_group = selection.vendor ? &Metrics::vendor : &Metrics::own;
  auto sampler = std::make_shared<LaunchSampler>();
  sampler->counter =
      &router.metrics()->counter(op, selection.name, router.is_fallback() ? &Metrics::cpu : device_group);
  sampler->nanoseconds = static_cast<int64_t>(selection.seconds * 1e9);
  const std::scoped_lock lock{planned.mutex};
  sampled = &planned.all_sampled.emplace_back(EagerCall::SampledRoute{&selection, std::move(sampler)});
  planned.sampled.store(sampled, std::memory_order_release);
  return sampled->sampler;
}

/// A fixed-capacity vector for a launch's arguments. Unlike std::array, it leaves unused elements uninitialised.
template <class T, int Capacity>
class Stack {
 public:
  Stack() {}  // NOLINT(modernize-use-equals-default): that would be deleted, because of the union.
  void push(const T& item) { std::construct_at(&items_[size_++], item); }
  std::span<const T> items() const { return {items_.data(), size_}; }

 private:
  union {
    std::array<T, Capacity> items_;
  };
  std::size_t size_ = 0;
};

void launch(const Router& router, const OpCall& call, EagerCall& planned, const Selection& selection,
            const Tensor& result, StreamState& stream) {
  std::optional<Buffer> workspace;
  Submission submission{stream};
  Stack<Address, max_operands> operands;
  for (const Tensor* input : call.inputs) {
    submission.use(input->buffer(), Access::read);
    operands.push(Internal::address(*input));
    count_if_shared(*input);
  }
  submission.use(result.buffer(), Access::write);
  operands.push(Internal::address(result));
  count_if_shared(result);
  Stack<Scalar, max_scalars> scalars;
  for (const Scalar& scalar : call.scalars) scalars.push(scalar);
  for (const Scalar& scalar : planned.shape_scalars) scalars.push(scalar);
  Arguments arguments{.operands = operands.items(), .scalars = scalars.items()};
  if (const int64_t bytes = selection.prepared.workspace_bytes; bytes > 0) {
    workspace = submission.is_capturing() ? stream.device().workspace_for_capture(submission.queue(), bytes)
                                          : Buffer{router.device(), bytes};
    submission.use(*workspace, Access::write);
    arguments.workspace = Internal::address(*workspace);
  }

  const Launcher& launcher = *selection.prepared.launcher;
  Queue& queue = submission.queue();
  if (submission.is_capturing()) stream.device().keep_for_captured_work(selection.prepared.launcher);
  if (router.metrics() == nullptr && call.record == nullptr) return launcher.launch(arguments, queue);

  const std::shared_ptr<LaunchSampler>* sampler =
      router.metrics() == nullptr ? nullptr : &sampler_for(router, call.name, planned, selection);
  const bool is_timed = !submission.is_capturing() && (call.record != nullptr || (*sampler)->is_due_for_timing());
  Stopwatch watch;
  if (is_timed) watch.start = queue.record(Timing::on);
  launcher.launch(arguments, queue);
  if (is_timed) watch.stop = queue.record(Timing::on);
  if (sampler != nullptr && is_timed) router.metrics()->count_timed(*sampler, watch);
  if (sampler != nullptr && !is_timed) (*sampler)->count();
  if (call.record != nullptr) *call.record = {selection.name, selection.tensor_cores, std::move(watch)};
}

void launch_until_one_works(const Router& router, const OpCall& call, EagerCall& planned, const Tensor& result,
                            StreamState& stream) {
  Autotuner& autotuner = *planned.autotuner;
  if (!autotuner.is_finished() && !stream.queue().is_capturing()) autotuner.on_use(stream);
  while (true) {
    const bool has_two = &autotuner.selection_for_capture() != &autotuner.selection();
    const Selection& selection =
        has_two && stream.queue().is_capturing() ? autotuner.selection_for_capture() : autotuner.selection();
    try {
      return launch(router, call, planned, selection, result, stream);
    } catch (const DeviceError& error) {
      autotuner.drop(selection, error);
      // An in-place op can't be retried: the route may have overwritten part of its input before it failed.
      if (autotuner.problem().outputs.front().overwrites >= 0) throw;
    }
  }
}

void check_indices(const Device& device, const OpCall& call, const IndexCheck& check) {
  if (stream_on(device, call.stream, call.name).queue().is_capturing()) return;
  const lower::WorstIndex op{check.extent};
  OpCall search{"check_indices", op, call.inputs.subspan(check.operand, 1)};
  search.stream = call.stream;
  search.tuning = Tuning::off;
  Tensor worst = run_eagerly(default_routers(device).device, search);
  if (device != Device::cpu()) worst = moved_to(worst, Device::cpu(), call.stream);
  lower::check_index(call.name, *worst.data<const int64_t>(), check.extent);
}

void run_through_temporary(Router& router, const OpCall& call) {
  const Tensor aside = Tensor::empty(call.out->shape(), call.out->dtype(), router.device());
  OpCall diverted = call;
  diverted.out = &aside;
  run_eagerly(router, diverted);
  if (call.explanation != nullptr) return;
  Submission{stream_on(router.device(), call.stream, call.name)}.use_scratch(aside.buffer());
  copy_on_device(aside, *call.out, call.stream);
  if (call.record != nullptr && call.record->watch.stop) {
    call.record->watch.stop = stream_on(router.device(), call.stream, call.name).queue().record(Timing::on);
  }
}

}  // namespace

int overlap_of(const OpCall& call) {
  if (call.out == nullptr) return no_overlap;
  const ByteRange written = range_of(*call.out);
  int overlap = no_overlap;
  for (int i = 0; i < std::ssize(call.inputs); ++i) {
    const ByteRange read = range_of(*call.inputs[i]);
    if (!read.overlaps(written)) continue;
    overlap = overlap == no_overlap && read == written ? i : partial_overlap;
  }
  return overlap;
}

StreamState& stream_on(const Device& device, const Stream* stream, std::string_view op) {
  if (stream == nullptr) return Internal::state(Internal::state(device).stream());
  if (stream->device() != device) fail("{}: it runs on {}, but the stream is on {}", op, device, stream->device());
  return Internal::state(*stream);
}

std::shared_ptr<EagerCall> plan_eagerly(Router& router, const OpCall& call) {
  const int overlap = overlap_of(call);
  return router.calls().get(CallKey{call, overlap}.text(), [&] { return plan(router, call, overlap); });
}

Tensor run_eagerly(Router& router, const OpCall& call) { return run_eagerly(router, call, plan_eagerly(router, call)); }

Tensor run_eagerly(Router& router, const OpCall& call, const std::shared_ptr<EagerCall>& planned) {
  if (call.out != nullptr && call.out->is_read_only()) fail("{}: out is read-only", call.name);
  StreamState& stream = stream_on(router.device(), call.stream, call.name);
  planned->narrow_scalars.check(call.name, call.scalars);
  Tensor result = call.out != nullptr
                      ? *call.out
                      : Internal::tensor_over(allocate_for(stream.queue(), router.device(), planned->result_bytes),
                                              planned->result.dtype, planned->result);
  if (planned->needs_temporary) {
    run_through_temporary(router, call);
  } else if (call.explanation != nullptr) {
    *call.explanation = planned->autotuner ? planned->autotuner->explain()
                                           : Explanation{.problem = formatted("{} with an empty result", call.name),
                                                         .device = router.device().id()};
  } else if (planned->autotuner) {
    for (const IndexCheck& check : planned->index_checks) check_indices(router.device(), call, check);
    launch_until_one_works(router, call, *planned, result, stream);
  }
  return result;
}

void copy_on_device(const Tensor& source, const Tensor& destination, const Stream* stream) {
  const lower::Convert convert{.dtype = destination.dtype()};
  const std::array inputs{&source};
  Routers& routers = default_routers(destination.device());
  OpCall call{"copy", convert, inputs};
  call.out = &destination;
  call.stream = stream;
  call.tuning = routers.tuning;
  run_eagerly(routers.device, call);
}

}  // namespace baton
