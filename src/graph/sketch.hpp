// A graph as its user made it: nodes that can be traced again at any sizes.
#pragma once

#include <array>
#include <mutex>

#include "graph/executable.hpp"
#include "runtime/recorder.hpp"

namespace baton {

class Sketch final : public Recorder, public std::enable_shared_from_this<Sketch> {
 public:
  Sketch(std::string name, const Device& device, GraphOptions options);

  Tensor record(RecordedOp op) override;
  Tensor record_view(std::string_view name, const Tensor& base, View view) override;

  Tensor add_input(Port port);
  Tensor add_constant(const Tensor& tensor);
  void add_output(std::string name, const Tensor& tensor);
  /// Makes `definition` the whole of an empty sketch, without trying it at any size.
  void adopt(Definition definition);

  void build();
  /// Null unless it is built.
  std::shared_ptr<Executable> executable() const;
  /// Throws InvalidArgument unless it is built.
  std::shared_ptr<Executable> built(std::string_view action) const;

  const std::string& name() const { return name_; }
  const Device& device() const { return workshop_->router.device(); }
  std::vector<Port> inputs() const;
  std::vector<Port> outputs() const;

 private:
  /// A value at two sizes of the named axes. What differs between them is not fixed.
  using Preview = std::array<Operand, 2>;

  /// Values are numbered in order of making.
  struct Node {
    std::string id;
    std::vector<int> inputs;
    int first_result = 0;
    std::shared_ptr<const Trace> trace;
  };

  int value_of(const Tensor& tensor, std::string_view op);
  std::vector<Tensor> add_node(std::string_view op, std::vector<int> inputs, Trace trace);
  Tensor add_value(const Preview& preview);
  void check_new_port(const std::vector<Port>& ports, std::string_view what, const std::string& name) const;

  std::string name_;
  std::shared_ptr<Workshop> workshop_;
  mutable std::mutex mutex_;
  std::vector<Node> nodes_;
  std::deque<Preview> previews_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::vector<int> input_values_;
  std::vector<int> output_values_;
  std::shared_ptr<Executable> executable_;
};

}  // namespace baton
