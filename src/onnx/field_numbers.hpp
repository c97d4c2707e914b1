// The numbers of the fields that Baton reads, under their names in onnx.proto.
#pragma once

#include <cstdint>

namespace baton::onnx {

struct ModelProto {
  enum Field : std::uint32_t { ir_version = 1, graph = 7, opset_import = 8, metadata_props = 14, functions = 25 };
};

struct FunctionProto {
  enum Field : std::uint32_t {
    name = 1,
    input = 4,
    output = 5,
    node = 7,
    opset_import = 9,
    domain = 10,
    attribute_proto = 11,
    overload = 13,
  };
};

struct OperatorSetIdProto {
  enum Field : std::uint32_t { domain = 1, version = 2 };
};

struct GraphProto {
  enum Field : std::uint32_t { node = 1, initializer = 5, input = 11, output = 12, sparse_initializer = 15 };
};

struct NodeProto {
  enum Field : std::uint32_t { input = 1, output = 2, name = 3, op_type = 4, attribute = 5, domain = 7, overload = 8 };
};

struct AttributeProto {
  enum Field : std::uint32_t {
    name = 1,
    f = 2,
    i = 3,
    s = 4,
    t = 5,
    g = 6,
    floats = 7,
    ints = 8,
    strings = 9,
    type = 20,
    ref_attr_name = 21
  };
  enum Type : std::int64_t { float_type = 1, int_type = 2, string_type = 3 };
};

struct ValueInfoProto {
  enum Field : std::uint32_t { name = 1, type = 2 };
};

struct TypeProto {
  enum Field : std::uint32_t { tensor_type = 1 };

  struct Tensor {
    enum Field : std::uint32_t { elem_type = 1, shape = 2 };
  };
};

struct TensorShapeProto {
  enum Field : std::uint32_t { dim = 1 };

  struct Dimension {
    enum Field : std::uint32_t { dim_value = 1, dim_param = 2 };
  };
};

struct TensorProto {
  enum Field : std::uint32_t {
    dims = 1,
    data_type = 2,
    float_data = 4,
    int32_data = 5,
    int64_data = 7,
    name = 8,
    raw_data = 9,
    double_data = 10,
    uint64_data = 11,
    external_data = 13,
    data_location = 14,
  };
  enum DataLocation : std::int64_t { external = 1 };
};

struct SparseTensorProto {
  enum Field : std::uint32_t { values = 1 };
};

struct StringStringEntryProto {
  enum Field : std::uint32_t { key = 1, value = 2 };
};

}  // namespace baton::onnx
