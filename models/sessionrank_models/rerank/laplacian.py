"""The Laplacian of each list's nearest-neighbour graph (eq. 5-7 of the ELM re-ranker paper)."""

import numpy as np

from sessionrank_models.arrays import Array, insert_sorted, kernel


@kernel(fastmath=True)
def laplacian_times(offsets: Array, x: Array, h: Array, neighbours: int) -> Array:
    """(D - W) H. A row adds exp(-|xi - xj|² / 2F) / 2 to Wij and Wji for each of its nearest rows j."""
    out = np.zeros_like(h)
    nearest, closeness = np.empty(neighbours, np.int32), np.empty(neighbours, np.float32)
    for number in range(len(offsets) - 1):
        first, stop = offsets[number], offsets[number + 1]
        for i in range(first, stop):
            closeness[:] = -np.inf
            for j in range(first, stop):
                distance = np.float32(0)
                for f in range(x.shape[1]):
                    distance += (x[i, f] - x[j, f]) * (x[i, f] - x[j, f])
                if j != i:
                    insert_sorted(nearest, closeness, j, -distance)
            for n in range(min(neighbours, stop - first - 1)):
                weight, j = np.float32(np.exp(closeness[n] / (2 * x.shape[1])) / 2), nearest[n]
                for node in range(h.shape[1]):
                    flow = weight * (h[i, node] - h[j, node])
                    out[i, node] += flow
                    out[j, node] -= flow
    return out
