#include "fixture.hpp"

#include <cmath>
#include <random>

#include "core/text.hpp"

namespace baton::bench {
namespace {

constexpr int64_t arena_bytes = int64_t{4} << 30;
constexpr int64_t random_elements = 250'003;  // A prime, so that no rows repeat.
constexpr int64_t rotated_bytes = int64_t{160} << 20;
constexpr int least_launches = 4;
constexpr int most_launches = 512;

int64_t bytes_of(const Operand& operand) {
  return round_up(reach_of(operand).last * size_of(operand.dtype), allocation_alignment);
}

/// The sum of the squared differences of two arrays, as a share of the sum of the second's squares.
Prepared prepare_comparison(const Backend& backend, const Operand& output) {
  const Operand flat{{{1, element_count(output.shape)}, {0, 1}}, output.dtype};
  const Expr x = cast(Expr::read(0, flat.dtype), DType::f32);
  const Expr y = cast(Expr::read(1, flat.dtype), DType::f32);
  const Problem problem{Reduce{1, {{Combine::sum, (x - y) * (x - y)}, {Combine::sum, y * y}}},
                        flat.shape,
                        {flat, flat},
                        {{Expr::result(0, DType::f32) / Expr::result(1, DType::f32), {{{1, 1}, {0, 0}}}}}};
  Offers offers;
  backend.offer(problem, offers);
  return offers.routes.front().prepare();
}

}  // namespace

Arena::Arena(Backend& backend)
    : backend_(backend),
      queue_(backend.make_queue()),
      memory_(backend.allocate(arena_bytes, StorageMode::device_private)) {}

Address Arena::take(int64_t bytes) {
  const Address taken = memory_->address() + used_;
  used_ += round_up(bytes, allocation_alignment);
  if (used_ > arena_bytes) fail<OutOfMemory>("a problem needs more than {}", format_bytes(arena_bytes));
  return taken;
}

Address Arena::take_random(DType dtype, int64_t bytes) {
  const int64_t period = random_elements * size_of(dtype);
  std::unique_ptr<Memory>& source = random_[dtype];
  if (source == nullptr) {
    source = backend_.allocate(2 * period, StorageMode::shared);
    std::mt19937 random{static_cast<unsigned>(dtype)};
    std::normal_distribution<double> normal{0, is_floating(dtype) ? 1.0 : 40.0};
    for (int64_t at = 0; at < 2 * period; at += size_of(dtype)) store_real(dtype, source->host() + at, normal(random));
  }
  const Address taken = take(bytes);
  // Each array starts at another offset in the random sequence, so that no two operands are alike.
  const int64_t start = ++arrays_ * 7919 % random_elements * size_of(dtype);
  queue_->copy(taken, source->address() + start, std::min(period, bytes));
  for (int64_t done = period; done < bytes; done *= 2) queue_->copy(taken + done, taken, std::min(done, bytes - done));
  return taken;
}

Fixture::Fixture(Arena& arena, const Problem& problem, int64_t workspace_bytes)
    : arena_(arena),
      problem_(problem),
      weight_bytes_(bytes_of(problem.inputs[1])),
      comparison_(prepare_comparison(arena.backend(), problem.outputs.front().operand)) {
  // Longer problems get fewer launches: a replay of more than a few milliseconds adds nothing.
  const double floor = floor_seconds(problem, arena.backend().description().performance);
  const auto wanted = std::min<int64_t>(ceil_div(rotated_bytes, weight_bytes_), std::llround(2e-3 / floor));
  launches_ = static_cast<int>(std::clamp<int64_t>(wanted, least_launches, most_launches));

  arena.clear();
  for (const Operand& input : problem.inputs) {
    operands_.push_back(arena.take_random(input.dtype, bytes_of(input) * (operands_.size() == 1 ? launches_ : 1)));
  }
  operands_.push_back(arena.take(bytes_of(problem.outputs.front().operand)));
  trusted_ = arena.take(bytes_of(problem.outputs.front().operand));
  workspace_ = arena.take(std::max(workspace_bytes, comparison_.workspace_bytes) + allocation_alignment);
}

std::vector<BoundStep> Fixture::bind(const Prepared& prepared, int count) {
  std::vector<BoundStep> steps(count, {prepared.launcher, operands_, {}, workspace_});
  serialize_steps(steps);
  for (int copy = 0; copy < count; ++copy) {
    std::vector<Address>& operands = steps[copy].operands;
    operands[1].offset += copy * weight_bytes_;
    for (const Packing& packing : prepared.packings) {
      const auto [packed, is_new] = packed_.try_emplace(formatted("{} {}", copy, packing.format));
      if (is_new) {
        packed->second = arena_.take(packing.bytes);
        packing.packer->launch({std::array{operands[packing.input], packed->second}}, arena_.queue());
      }
      operands[packing.input] = packed->second;
    }
  }
  return steps;
}

std::unique_ptr<Replay> Fixture::record(const Prepared& prepared) {
  return arena_.backend().record(bind(prepared, launches_));
}

double Fixture::seconds(Replay& replay) {
  Queue& queue = arena_.queue();
  replay.launch(queue);
  const auto start = queue.record(Timing::on);
  replay.launch(queue);
  const auto end = queue.record(Timing::on);
  end->wait();
  return end->seconds_since(*start) / launches_;
}

void Fixture::run_into(Address output, const Prepared& prepared) {
  BoundStep step = bind(prepared, 1).front();
  step.operands.back() = output;
  arena_.queue().fill(output, 0xFF, bytes_of(problem_.outputs.front().operand));
  step.launcher->launch(step.arguments(), arena_.queue());
}

void Fixture::trust(const Prepared& prepared) { run_into(trusted_, prepared); }

double Fixture::error_of(const Prepared& prepared) {
  run_into(operands_.back(), prepared);
  const std::array operands{operands_.back(), trusted_, workspace_};
  comparison_.launcher->launch({operands, {}, workspace_ + allocation_alignment}, arena_.queue());
  float share = 0;
  arena_.queue().download(&share, workspace_, sizeof share);
  arena_.queue().synchronize();
  return std::sqrt(share);
}

}  // namespace baton::bench
