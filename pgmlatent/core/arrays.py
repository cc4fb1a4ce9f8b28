"""Names for the array types that pass between modules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Integers = NDArray[np.integer[Any]]
type Bits = NDArray[np.uint8]
type Flags = NDArray[np.bool_]


def triangular_inverse(lower: Any, xp: Any = np) -> Any:
    """Invert lower triangular matrices. Symbolic ones give NaN, not an error, if they hold NaN."""
    if xp is np:
        return np.linalg.inv(lower)
    identity = xp.eye(lower.shape[-1])
    return xp.linalg.solve_triangular(lower, identity, lower=True, b_ndim=2, check_finite=False)
