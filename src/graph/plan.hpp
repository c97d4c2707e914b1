// A program with its routes chosen, its constants packed and its memory laid out. It is immutable, and any number of
// threads may launch it: each leases a context, which is an arena and a replay.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "graph/program.hpp"
#include "routing/choice.hpp"

namespace baton {

class Plan : public std::enable_shared_from_this<Plan> {
 public:
  /// `choices` has one for each of the program's steps, or null where a step has nothing to write. It takes their
  /// current routes.
  Plan(const Device& device, const Program& program, std::vector<std::shared_ptr<Choice>> choices, int input_count,
       ConstantForms& forms);

  /// `ends` are the inputs, with null for those left out, and then the outputs.
  void launch(std::span<const Tensor* const> ends, StreamState& stream);

  /// Whether some choice has since moved to another route.
  bool is_stale() const;
  int64_t arena_bytes() const { return arena_bytes_; }
  int64_t live_bytes() const { return live_bytes_; }
  int64_t constant_bytes() const;

 private:
  static constexpr int fixed = -1;
  static constexpr int in_arena = -2;

  /// `address` itself, or its offset from the arena or from one of a launch's ends.
  struct Place {
    int base = fixed;
    Address address;
  };
  struct Launch {
    std::shared_ptr<Choice> choice;
    const Selection* selection;
    std::vector<Place> operands;
    std::vector<Scalar> scalars;
    int64_t workspace = 0;
    std::vector<int> after;
  };
  struct Context {
    std::unique_ptr<Replay> replay;
    std::vector<Address> ends;
    const Queue* last_queue = nullptr;
    Buffer arena;  ///< It goes first, and waits for the work that uses it.
  };

  Place place_of(const Program& program, const Ref& ref, const Launch& launch, int slot, ConstantForms& forms);
  void lay_out_arena(const Program& program, const std::vector<const Step*>& steps);
  void order_launches(const std::vector<const Step*>& steps);
  static void resolve(const Launch& launch, const Context& context, std::vector<Address>& operands);
  std::unique_ptr<Context> make_context(std::span<const Address> ends) const;
  std::unique_ptr<Context> lease(const Queue& queue, std::span<const Address> ends);

  Device device_;
  int input_count_;
  std::vector<Launch> launches_;
  std::vector<int> rebinding_;  ///< The launches that touch an input or an output.
  std::vector<std::shared_ptr<const Buffer>> constants_;
  std::vector<std::pair<std::shared_ptr<const Buffer>, Access>> externals_;
  int64_t arena_bytes_ = 0;
  int64_t live_bytes_ = 0;

  std::mutex mutex_;
  std::vector<std::unique_ptr<Context>> idle_;
};

}  // namespace baton
