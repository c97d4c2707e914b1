// Forward declarations of the internal types that public types hold. They are not part of the API.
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

/// Gives the library's own code access to the private members of public types.
struct Internal;

}  // namespace baton
