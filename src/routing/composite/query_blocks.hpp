// Cuts a long Attention into blocks of its queries, so that a route which stores scores holds only one block's.
#pragma once

#include "routing/composite/sequence.hpp"

namespace baton {

/// The blocks differ only in their addresses, so one set of kernels serves them all. To that end the last block may
/// overlap the one before it, and the queries' positions are read from a table.
struct QueryBlocks {
  std::vector<Subproblem> blocks;
  std::optional<Subproblem> positions;  ///< The Map that fills that table. It runs first.
};

/// A short problem is its own one block.
QueryBlocks query_blocks_of(const Problem& problem, WorkspaceLayout& temporaries);

}  // namespace baton
