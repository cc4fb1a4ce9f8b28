"""Back substitution for kernels, whose matrices are too small to repay a call of LAPACK."""

from pgmlatent.core.arrays import Floats
from pgmlatent.core.compiled import inner_kernel


@inner_kernel
def solve_transposed(root: Floats, values: Floats) -> Floats:
    """Overwrite `values` (k,) by L'^-1 values and return it, for L the lower `root[:k, :k]`."""
    for a in range(len(values) - 1, -1, -1):
        for b in range(a + 1, len(values)):
            values[a] -= root[b, a] * values[b]
        values[a] /= root[a, a]
    return values
