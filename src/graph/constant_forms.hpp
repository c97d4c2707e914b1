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
  struct Form {
    std::shared_ptr<const HeldBytes> held;
    Address address;
  };

  explicit ConstantForms(const Device& device) : device_(device), slabs_(device) {}

  /// The view `operand` of `piece`, after each of `packings` in turn. It returns finished.
  Form get(const Constant::Piece& piece, const Operand& operand, std::span<const Packing> packings);

 private:
  /// A form that is not kept is only there to be packed.
  Form make(const Constant::Piece& piece, const Operand& operand, std::span<const Packing> packings, bool is_kept);

  Device device_;
  std::mutex mutex_;
  std::optional<Stream> stream_;
  Slabs slabs_;
  std::map<std::string, std::weak_ptr<const HeldBytes>> forms_;
  std::size_t next_sweep_ = 0;
};

}  // namespace baton
