// Where a device keeps a graph's constants, so that all of its plans share them.
#pragma once

#include <mutex>

#include "backend/route.hpp"
#include "graph/constant.hpp"
#include "graph/slabs.hpp"

namespace baton {

/// The copies of constants on one device, plain or packed. Each lasts for as long as some plan holds it.
class ConstantForms {
 public:
  /// The view `operand` of `piece`, after each of `packings` in turn.
  struct Request {
    Constant::Piece piece;
    Operand operand;
    std::vector<Packing> packings;

    std::string key() const;
    int64_t bytes() const { return packings.empty() ? piece.constant->size() : packings.back().bytes; }
  };

  struct Form {
    std::shared_ptr<const HeldBytes> held;
    Address address;
  };

  explicit ConstantForms(const Device& device) : device_(device) {}

  /// One for each request. It returns finished.
  std::vector<Form> get(std::span<const Request> requests);

 private:
  /// By key. On the host there are none.
  std::map<std::string, HeldBytes> rooms_for_missing(std::span<const Request> requests);
  /// Without a `room`, a new form gets a buffer of its own.
  Form make(const Request& request, Queue& queue, const HeldBytes* room = nullptr);

  Device device_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const HeldBytes>> forms_;
  std::size_t next_sweep_ = 0;
};

}  // namespace baton
