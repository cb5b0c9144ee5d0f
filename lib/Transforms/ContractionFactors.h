// The step of `simplify` that needs to count uses, and so a walk of its own.

#pragma once

#include "tcc/IR/Graph.h"

namespace tcc {

/// Turns `(x * 2) @ y` into `(x @ y) * 2` in a simplified graph. Answers whether anything moved.
bool moveFactorsPastContractions(Graph &graph);

/// Adds `contraction * factor`.
NodeId addScaled(Graph &graph, Node contraction, double factor);

} // namespace tcc
