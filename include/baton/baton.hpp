// All of Baton.
#pragma once

#include "baton/array_ops.hpp"
#include "baton/elementwise.hpp"
#include "baton/error.hpp"
#include "baton/graph.hpp"
#include "baton/kernel.hpp"
#include "baton/layers.hpp"
#include "baton/map.hpp"
#include "baton/memory_advisor.hpp"
#include "baton/ops.hpp"
#include "baton/orchestrator.hpp"
#include "baton/tensor_cores.hpp"
