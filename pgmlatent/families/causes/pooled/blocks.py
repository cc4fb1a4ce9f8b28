"""Moves that replace up to three causes at once, with their activations summed out.

A split adds a cause, a merge removes one, and a rewrite keeps their number. The new causes share
out the signs of the old. Each sign in turn takes a pattern, with a bit for each new cause, in
proportion to how well it is then predicted from the signs before it. The cases are taken in tiles,
which fit the processor's cache, and one random tile guides that choice.

Half of the moves are anchored: all their causes, old and new, are linked to one random sign.
"""

import math
from typing import NamedTuple

import numpy as np

from pgmlatent.core.arrays import Floats, Integers
from pgmlatent.core.compiled import inner_kernel, kernel
from pgmlatent.families.causes.pooled.state import ACTIVITY, ALPHA, STEP, CausesState, SweepSettings
from pgmlatent.families.causes.signs import ABSENT, BLANK, PRESENT

_LARGEST_BLOCK = 3
_BIT_COUNTS = np.array([pattern.bit_count() for pattern in range(2**_LARGEST_BLOCK)])
_MOVES = np.array([(1, 2), (2, 1), (2, 2)] * 2 + [(2, 3), (3, 2), (3, 3)])
"""The numbers of causes that a move removes and adds. Each move is as frequent as its reverse."""

_GIVEN, _REPLAYED, _DRAWN = range(3)
"""Patterns are taken as given, taken as given with their proposal probability, or drawn."""
_MOST_DRIFT = 400.0
"""How far the log of a case's weights may move before they are normalised."""
_WIDEST_TILE = 1000
"""The product of so many fractions, each below 2, cannot overflow."""
_FRACTION = 2**52 - 1
_ONE = 1023 << 52


class CauseBlock(NamedTuple):
    """The causes that a move replaces, with their signs."""

    causes: Integers
    signs: Integers
    """The signs of any of the causes, in random order but for the anchor, which is first."""
    patterns: Integers
    """For each sign, a number with a bit set for each cause that is linked to it."""
    cells: Integers
    """The cells without these causes, of shape (signs, tiles, width) and padded with blanks."""
    is_anchored: bool
    guiding_tile: int


@kernel
def move_blocks(state: CausesState, settings: SweepSettings, rng: np.random.Generator) -> bool:
    """Try `settings.moves` Metropolis moves, and return False if more slots are needed.

    A block's weight is L / q times the prior of its causes, where L is the likelihood and q the
    probability of proposing it. Among K candidates, B causes are picked with probability
    (K - B)! / K!.
    """
    n_tiles, width = _tiling(state.cells.shape[1])
    for _ in range(settings.moves):
        n_old, n_new = _MOVES[int(rng.random() * len(_MOVES))]
        anchor = int(rng.random() * len(state.cells)) if rng.random() < 0.5 else -1
        candidates = _candidates(state, anchor)
        if len(candidates) < n_old:
            continue
        block = _pick_block(state, candidates, n_old, anchor, rng)
        old = np.empty((n_tiles, 1 << n_old, width))
        new = np.empty((n_tiles, 1 << n_new, width))
        patterns = block.patterns.copy()
        others = len(candidates) - n_old
        margin = rng.standard_exponential() + _log_weight(state, block, patterns, new, _DRAWN, rng)
        margin += math.lgamma(others + n_old + 1) - math.lgamma(others + n_new + 1)
        # As q is at most 1, most moves fail before the old block's q is needed.
        if margin == -np.inf:
            continue
        if margin < _log_weight(state, block, block.patterns, old, _GIVEN, rng):
            continue
        if margin < _log_weight(state, block, block.patterns, old, _REPLAYED, rng):
            continue
        if state.in_use.sum() + n_new - n_old > len(state.in_use):
            return False
        _install(state, block, patterns, new, rng)
    return True


@kernel
def redraw_blocks(state: CausesState, settings: SweepSettings, rng: np.random.Generator) -> bool:
    """Draw jointly the activations of causes that share a sign, `settings.moves` times."""
    n_tiles, width = _tiling(state.cells.shape[1])
    for _ in range(settings.moves):
        anchor = int(rng.random() * len(state.cells))
        candidates = _candidates(state, anchor)
        if len(candidates) > 1:
            size = min(len(candidates), _LARGEST_BLOCK)
            block = _pick_block(state, candidates, size, anchor, rng)
            weights = np.empty((n_tiles, 1 << len(block.causes), width))
            _log_weight(state, block, block.patterns, weights, _GIVEN, rng)
            _install(state, block, block.patterns, weights, rng)
    return True


@inner_kernel
def _tiling(n_cases: int) -> tuple[int, int]:
    """Return the number of tiles that hold the cases, and their width."""
    n_tiles = n_cases // _WIDEST_TILE + 1
    return n_tiles, -(-n_cases // n_tiles)


@inner_kernel
def _candidates(state: CausesState, anchor: int) -> Integers:
    """Return the causes that are linked to the anchor, or all of them if it is negative."""
    found = np.empty(len(state.in_use), np.int64)
    count = 0
    for cause in range(len(found)):
        found[count] = cause
        count += state.in_use[cause] and (anchor < 0 or state.links[cause, anchor] > 0)
    return found[:count]


@inner_kernel
def _shuffle(items: Integers, first: int, last: int, rng: np.random.Generator) -> None:
    """Do steps `first` to `last` of a Fisher-Yates shuffle, in place."""
    for place in range(first, last):
        other = place + int(rng.random() * (len(items) - place))
        items[place], items[other] = items[other], items[place]


@inner_kernel
def _pick_block(
    state: CausesState, candidates: Integers, size: int, anchor: int, rng: np.random.Generator
) -> CauseBlock:
    """Choose `size` of the candidates at random, and gather their signs and cells."""
    _shuffle(candidates, 0, size, rng)
    causes = candidates[:size]
    links = state.links
    n_signs, n_cases = state.cells.shape
    signs = np.empty(n_signs + 1, np.int64)
    first = int(anchor >= 0)
    signs[0] = anchor
    count = first
    for sign in range(n_signs):
        is_linked = False
        for cause in causes:
            is_linked |= links[cause, sign] > 0
        signs[count] = sign
        count += is_linked and sign != anchor
    _shuffle(signs[:count], first, count, rng)
    n_tiles, width = _tiling(n_cases)
    patterns = np.zeros(count, np.int64)
    cells = np.empty((count, n_tiles * width), np.uint16)
    cells[:, n_cases:] = BLANK
    for place in range(count):
        row = cells[place]
        source = state.cells[signs[place]]
        for case in range(n_cases):
            row[case] = source[case]
        for bit in range(size):
            if links[causes[bit], signs[place]]:
                patterns[place] += 1 << bit
                active = state.activations[causes[bit]]
                for case in range(n_cases):
                    row[case] -= STEP * active[case]
    tiled = cells.reshape(count, n_tiles, width)
    guide = int(rng.random() * n_tiles)
    return CauseBlock(causes, signs[:count], patterns, tiled, anchor >= 0, guide)


@inner_kernel
def _log_weight(
    state: CausesState,
    block: CauseBlock,
    patterns: Integers,
    weights: Floats,
    mode: int,
    rng: np.random.Generator,
) -> float:
    """Return the log weight of these patterns, drawing them first if `mode` is `_DRAWN`.

    With `_GIVEN` the weight leaves out q. `weights` (tiles, states, width) becomes the posterior of
    the block's activations. A cause with m of the N signs has the prior
    alpha (m - 1)! (N - m)! / N!.
    """
    total = 0.0
    n_signs = len(state.cells)
    for turn in range(len(weights)):
        tile = (block.guiding_tile + turn) % len(weights)
        tile_mode = _GIVEN if turn else mode
        total += _log_weight_of_tile(state, block, patterns, weights[tile], tile, tile_mode, rng)
    for bit in range(_BIT_COUNTS[weights.shape[1] - 1]):
        size = 0
        for pattern in patterns:
            size += pattern >> bit & 1
        if not size:
            return -np.inf
        total += math.log(state.values[ALPHA]) + math.lgamma(size)
        total += math.lgamma(n_signs - size + 1) - math.lgamma(n_signs + 1)
    return total


@inner_kernel
def _log_weight_of_tile(
    state: CausesState,
    block: CauseBlock,
    patterns: Integers,
    weights: Floats,
    tile: int,
    mode: int,
    rng: np.random.Generator,
) -> float:
    """Return log(L / q) for one tile, and fill `weights` (states, width) with its posterior.

    L is the product over cases of E(product over signs of f(c + n) / f(c)). The mean is over the
    block's states, and n counts the active causes in a sign's pattern.
    """
    n_states, width = weights.shape
    ratios = state.ratios
    cells = block.cells
    size = _BIT_COUNTS[n_states - 1]
    activity = state.values[ACTIVITY]
    for active in range(n_states):
        n_active = _BIT_COUNTS[active]
        weights[active] = activity**n_active * (1 - activity) ** (size - n_active)
    factors = np.ones((size + 1, width))
    sizes = np.zeros(size)
    logs = np.empty(n_states)
    log_odds = np.empty(size)
    total = 0.0
    drift = 0.0
    for place in range(len(patterns)):
        is_forced = size == 1 or (block.is_anchored and not place)
        is_guided = mode != _GIVEN and not is_forced
        if is_forced:
            patterns[place] = n_states - 1
        for ones in range(size if is_guided else _BIT_COUNTS[patterns[place]]):
            for case in range(width):
                code = np.uint16(cells[place, tile, case] + STEP * ones)
                factors[ones + 1, case] = factors[ones, case] * ratios[code]
        if is_guided:
            for bit in range(size):
                log_odds[bit] = math.log((sizes[bit] + 0.5) / (len(state.cells) - sizes[bit]))
            _log_proposal(weights, factors, log_odds, logs)
            if mode == _DRAWN:
                patterns[place] = _choose(logs, rng.random())
            total -= logs[patterns[place]]
        for active in range(1, n_states):
            ones = _BIT_COUNTS[active & patterns[place]]
            for case in range(width if ones else 0):
                weights[active, case] *= factors[ones, case]
        for bit in range(size):
            sizes[bit] += patterns[place] >> bit & 1
        drift += size * max(state.log_ratios[PRESENT], -state.log_ratios[ABSENT])
        if drift > _MOST_DRIFT or place == len(patterns) - 1:
            total = total + _normalise(weights)
            drift = 0.0
    return total


@inner_kernel
def _log_proposal(weights: Floats, factors: Floats, log_odds: Floats, logs: Floats) -> None:
    """Fill `logs` with the log probability of proposing each pattern for the next sign."""
    n_states, width = weights.shape
    largest = -np.inf
    predicted = np.empty(width)
    for pattern in range(1, n_states):
        predicted[:] = 0.0
        for active in range(n_states):
            ones = _BIT_COUNTS[active & pattern]
            for case in range(width):
                predicted[case] += weights[active, case] * factors[ones, case]
        logs[pattern] = _log_product(predicted)
        for bit in range(len(log_odds)):
            logs[pattern] += (pattern >> bit & 1) * log_odds[bit]
        largest = max(largest, logs[pattern])
    total = 0.0
    for pattern in range(1, len(weights)):
        total += math.exp(logs[pattern] - largest)
    for pattern in range(1, len(weights)):
        logs[pattern] -= largest + math.log(total)


@inner_kernel
def _choose(logs: Floats, u: float) -> int:
    """Return the u-quantile of the patterns 1, 2, ..., whose log probabilities are `logs`."""
    for pattern in range(1, len(logs) - 1):
        u -= math.exp(logs[pattern])
        if u < 0:
            return pattern
    return len(logs) - 1


@inner_kernel
def _log_product(values: Floats) -> float:
    """Return the sum of the logs of `values`, with one call of log.

    The binary fractions are multiplied, and the exponents are added.
    """
    fraction = 1.0
    exponent = np.int64(-1023 * len(values))
    for case in range(len(values)):
        bits = np.float64(values[case]).view(np.int64)
        fraction *= np.int64(bits & _FRACTION | _ONE).view(np.float64)
        exponent += bits >> 52
    return math.log(fraction) + exponent * math.log(2)


@inner_kernel
def _normalise(weights: Floats) -> float:
    """Make each case's weights sum to 1, and return the log of the product of their sums."""
    n_states, width = weights.shape
    scales = np.zeros(width)
    for active in range(n_states):
        for case in range(width):
            scales[case] += weights[active, case]
    for case in range(width):
        scales[case] = 1 / scales[case]
    for active in range(n_states):
        for case in range(width):
            weights[active, case] *= scales[case]
    return -_log_product(scales)


@inner_kernel
def _install(
    state: CausesState,
    block: CauseBlock,
    patterns: Integers,
    weights: Floats,
    rng: np.random.Generator,
) -> None:
    """Put causes with these patterns in the block's place, and draw their activations."""
    n_tiles, n_states, width = weights.shape
    n_cases = state.cells.shape[1]
    links = state.links
    drawn = np.empty(n_tiles * width, np.uint8)
    for tile in range(n_tiles):
        for case in range(width):
            u = rng.random() - weights[tile, 0, case]
            active = 0
            while u >= 0 and active < n_states - 1:
                active += 1
                u -= weights[tile, active, case]
            drawn[tile * width + case] = active
    for cause in block.causes:
        links[cause] = 0
        state.in_use[cause] = False
    for place, sign in enumerate(block.signs):
        row = state.cells[sign]
        source = block.cells[place].ravel()
        for case in range(n_cases):
            row[case] = source[case]
    for bit in range(_BIT_COUNTS[n_states - 1]):
        cause = block.causes[bit] if bit < len(block.causes) else np.argmin(state.in_use)
        state.in_use[cause] = True
        activations = state.activations[cause]
        for case in range(n_cases):
            activations[case] = drawn[case] >> bit & 1
        for place, sign in enumerate(block.signs):
            if patterns[place] >> bit & 1:
                links[cause, sign] = 1
                row = state.cells[sign]
                for case in range(n_cases):
                    row[case] += STEP * activations[case]
