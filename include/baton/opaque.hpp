// The library's own types, which the public ones hold. They are no part of its interface.
#pragma once

namespace baton {

class Block;
class CompiledKernel;
class DeviceState;
class GraphEditor;
class StreamState;
class TaskState;
struct GraphValue;
struct SizeFormula;
struct Routers;

/// Reaches into the public types from inside the library.
struct Internal;

}  // namespace baton
