"""nutpie's NUTS, on the compiled density itself, so that PyTensor has nothing to compile."""

import math
from typing import Any

import numpy as np
import nutpie
from numba import types
from numba.np.numpy_support import carray
from nutpie.compile_pymc import CompiledPyMCModel

from pgmlatent.core.arrays import Floats
from pgmlatent.core.closures import DOUBLES, Closure, c_function, call_closure
from pgmlatent.core.progress import is_watched
from pgmlatent.inference.density import CompiledDensity
from pgmlatent.inference.likelihood import Likelihood
from pgmlatent.inference.sampling import Chain, SamplingOptions
from pgmlatent.priors.block import PriorBlock

_BAD_GRADIENT, _BAD_VALUE = 3, 4


def nuts(
    likelihood: Likelihood, prior: PriorBlock, starts: Floats, options: SamplingOptions
) -> Chain:
    """Run NUTS from these points, and return the stacked chains of flat parameters."""
    thin = options.thin or 1
    model = _nutpie_model(CompiledDensity.of(likelihood, prior).closure(), starts)
    trace = nutpie.sample(
        model,
        draws=options.draws * thin,
        tune=max(options.tune, 1),
        chains=options.chains,
        cores=options.workers.most_cores,
        seed=int(options.seed.spawn(1)[0].generate_state(1)[0]),
        target_accept=options.target_accept,
        save_warmup=False,
        progress_bar=options.workers.progressbar and is_watched(),
    )
    # nutpie answers Ctrl-C by returning what it has, padded with NaN.
    points = np.asarray(trace["posterior"].get("point", np.empty((0, 0))))
    if points.shape[1] < options.draws * thin or np.isnan(points).any():
        raise KeyboardInterrupt
    kept = slice(thin - 1, None, thin)
    statistics = {
        str(name): values.values[:, kept]
        for name, values in trace["sample_stats"].data_vars.items()
        if values.ndim == 2 and values.dtype.kind in "biuf"
    }
    return Chain(prior.parameters(points[:, kept]), statistics)


def _nutpie_model(closure: Closure, starts: Floats) -> Any:
    """Return what nutpie makes of a PyMC model: two C functions, which its threads call unlocked.

    Its class for Python functions would take five times as long on a small table.
    """
    size, count = starts.shape[1], types.uint64
    of_density = types.int64(count, DOUBLES, DOUBLES, DOUBLES, types.CPointer(types.int64))
    of_draw = types.int64(count, count, DOUBLES, DOUBLES, types.voidptr)
    return CompiledPyMCModel(
        compiled_logp_func=c_function(_log_density, of_density),
        compiled_expand_func=c_function(_copy_draw, of_draw),
        # nutpie takes one rule for all its chains, so each picks a start at random.
        initial_point_func=lambda seed: np.random.default_rng(seed).choice(starts),
        user_data=np.array([closure.address, closure.record_address]),
        logp_func=closure,
        expand_func=None,
        shared_data={},
        shared_var_keys={},
        n_expanded=size,
        shape_info=(["point"], [slice(size)], [(size,)]),
        dims={},
        _n_dim=size,
        _shapes={"point": (size,)},
        _coords={},
    )


def _log_density(size: int, point: Any, gradient: Any, value: Any, addresses: Any) -> int:
    """Fill the value and the gradient. A positive result tells nutpie of a divergence."""
    value[0] = call_closure(addresses[0], addresses[1], carray(point, size), carray(gradient, size))
    for i in range(size):
        if not math.isfinite(gradient[i]):
            return _BAD_GRADIENT
    return 0 if math.isfinite(value[0]) else _BAD_VALUE


def _copy_draw(size: int, _: int, point: Any, draw: Any, addresses: Any) -> int:
    for i in range(size):
        draw[i] = point[i]
    return 0
