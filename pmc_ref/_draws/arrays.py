"""Arrays without labels: which axis is time, and refusing those that could be read two ways."""

import math
from dataclasses import replace

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._draws.sheet import Sheet
from pmc_ref.errors import PMCError, Remedy

COUNT_CHAINS = Remedy("say how many chains there are", "chains= in as_draws or read_draws")
_EMCEE = Remedy("for emcee, use np.swapaxes(sampler.get_chain(), 0, 1)")

#: A pattern counts when it is this many standard errors strong, so chance never refuses draws.
_SIGNIFICANT = 7
#: Patterns are looked for in this many columns, and in about this many rows.
_COLUMNS, _ROWS = 8, 2**14
#: More chains than this are unusual enough to be doubted, and so are chains this short.
MANY_CHAINS, SHORT_CHAIN = 64, 50


def from_array(array: Array, name: str, chains: int | None) -> Sheet:
    """Lay out ``(draws,)``, ``(draws, p)`` or ``(chains, draws, p)``."""
    if array.ndim not in (1, 2, 3):
        raise PMCError(
            f"{name} has shape {array.shape}; pass (draws,), (draws, p) or (chains, draws, p)"
        )
    if array.size == 0:
        raise PMCError(f"{name} is empty: its shape is {array.shape}")
    if array.ndim == 3:
        return two_axes(array, None, name, chains)
    rows = array.reshape(len(array), -1)
    draws, p = rows.shape
    if chains is None and draws < SHORT_CHAIN <= p and 10 * draws <= p:
        raise PMCError(
            f"{name} has shape {array.shape}, which would be {draws} draws of {p:,} parameters",
            remedies=[
                Remedy("for (chains, draws), use draws[:, :, None]"),
                Remedy("for (p, draws), use draws.T"),
                COUNT_CHAINS,
            ],
        )
    return one_axis(Sheet(name, rows, None, [draws]), chains)


def as_chains(array: Array, labels: list[str] | None, name: str) -> Sheet:
    """Lay out an array that is known to be ``(chains, draws, p)``."""
    chains, draws, p = array.shape
    return Sheet(
        name, array.reshape(chains * draws, p), labels, [draws] * chains, shape=(chains, draws)
    )


def one_axis(sheet: Sheet, chains: int | None) -> Sheet:
    """Split rows that do not say which chain they are from, or refuse them if they take turns."""
    rows = sheet.values if sheet.order is None else sheet.values[sheet.order]
    if chains is None:
        if period := _interleaved(rows):
            raise PMCError(
                f"the rows of {sheet.name} take turns among {period} chains, as those of emcee's "
                "get_chain(flat=True) do, which hides their autocorrelation",
                remedies=[_EMCEE, COUNT_CHAINS],
            )
        return sheet
    if len(rows) % chains:
        raise PMCError(f"the {len(rows):,} rows of {sheet.name} are not {chains} equal chains")
    order = np.arange(len(rows)) if sheet.order is None else sheet.order
    sample = _standardised(rows)
    if 1 < chains < len(rows) and _jump(sample, 0, chains).sum() < _jump(sample, 0).sum():
        order = order.reshape(-1, chains).T.ravel()  # a chain's draws are the closer ones
    return replace(sheet, lengths=[len(rows) // chains] * chains, order=order)


def two_axes(array: Array, labels: list[str] | None, name: str, chains: int | None) -> Sheet:
    """Lay out an array whose first two axes are chains and draws, in that order unless told."""
    sheet, (first, second, _) = as_chains(array, labels, name), array.shape
    if chains is None:
        if _transposed(array):
            few = ": too few draws for so many chains" if first > second else ""
            raise PMCError(
                f"{name} has shape {array.shape}{few}. It looks like (draws, chains, p), as emcee "
                "and CmdStanPy return it, but the layout must be (chains, draws, p)",
                remedies=[Remedy("use np.swapaxes(draws, 0, 1)"), COUNT_CHAINS],
            )
        return sheet
    if chains == 1:
        return replace(sheet, lengths=[first * second])
    if chains not in (first, second):
        raise PMCError(f"{name} has shape {array.shape}, so it does not hold {chains} chains")
    if chains == first and not (first == second and _transposed(array)):
        return sheet
    order = np.arange(first * second).reshape(first, second).T.ravel()
    return replace(sheet, lengths=[first] * second, order=order)


def is_time(array: Array, axis: int) -> bool:
    """Tell whether one of the first two axes is clearly the one along which chains move.

    Neighbours in time are closer than independent draws, than draws far apart in time, and than
    neighbours on the other axis. Chains that share a seed, or lie in order, fail one of these.
    """
    corner = _standardised(array[-128:, -128:])
    length, other = corner.shape[axis], corner.shape[1 - axis]
    if length < 4 or other < 2 or not corner.size:
        return False
    if axis == 0 and (np.diff(corner, axis=0) == 0).all(axis=(1, 2)).mean() > 0.25:
        return False  # copies of a chain
    # Two steps are tried on the other axis, as an antithetic chain comes back at every second one.
    across = [_jump(corner, 1 - axis, lag) for lag in range(1, min(other, 3))]
    further = np.min([*across, _jump(corner, axis, length // 2)], axis=0).clip(max=2)
    # Along a short axis, a few slow chains could fall in order by chance, so ask for more.
    margin = min(np.exp(-_SIGNIFICANT / np.sqrt(length * other)), length / 12)
    return bool((_jump(corner, axis) < margin * further).any())


def columns_alike(array: Array) -> bool:
    """Tell whether independent rows have the same mean at every place along the second axis."""
    z_scores = _standardised(array).mean(axis=0) * np.sqrt(len(array))
    return bool((np.abs(z_scores) < _SIGNIFICANT).all())


def _transposed(array: Array) -> bool:
    """Tell ``(draws, chains, p)`` from ``(chains, draws, p)``."""
    chains, draws, _ = array.shape
    if is_time(array, 0) != (usual := is_time(array, 1)):
        return not usual
    # The draws are nearly independent, or too few to tell, so go by the shape.
    return bool(chains > draws and (draws < SHORT_CHAIN or chains > SHORT_CHAIN * draws))


def _interleaved(rows: Array) -> int:
    """Return how many chains take turns in the rows, or 0.

    With W chains, the autocorrelation is flat below lag W and then has a lone peak. That of one
    chain is highest at lag 1, or at lag 2 if it is antithetic.
    """
    x = _standardised(rows[-_ROWS:])
    size = len(x)
    if size < 16 or not x.size:
        return 0
    power = np.abs(np.fft.rfft(x.T, 2 ** (size + size // 3).bit_length())) ** 2
    for column, rho in zip(x.T, np.fft.irfft(power)[:, 1 : size // 3] / size, strict=True):
        period = int(rho.argmax()) + 1
        below, height = rho[: period - 1], rho[period - 1]
        # An autocorrelation is noisier where the spread changes, as it does in nested sampling.
        error = np.sqrt(max(np.mean((column[1:] * column[:-1]) ** 2), 1) / size)
        if period < 3 or height - below.max() < _SIGNIFICANT * error:
            continue
        # Values that come round again exactly are a fault of their generator, and not chains.
        step = np.mean((column[period:] - column[:-period]) ** 2) / 2
        stuck = 0 < step < (1 - below.max()) / 5
        if stuck or (step > 0 and height - below.max() > np.ptp(below)):
            return period
    return 0


def _standardised(array: Array) -> Array:
    """Return a few columns that vary, with their tails clipped, at mean 0 and variance 1."""
    x = array[..., :: math.ceil(array.shape[-1] / _COLUMNS)]
    flat = x.reshape(-1, x.shape[-1])
    sample = np.sort(flat[:: len(flat) // 1000 * 2 + 1], axis=0)
    low, high = sample[len(sample) // 20], sample[-1 - len(sample) // 20]
    usable = (low < high) & np.isfinite(flat).all(axis=0)
    low, high = low[usable] / 2, high[usable] / 2  # halved, so that no difference overflows
    x = ((x[..., usable] / 2).clip(low, high) - low) / np.maximum(high - low, 5e-324)
    axes = tuple(range(x.ndim - 1))
    x -= x.mean(axis=axes)
    return np.asarray(x / np.sqrt(np.maximum((x**2).mean(axis=axes), 1e-300)))


def _jump(x: Array, axis: int, lag: int = 1) -> Array:
    """Return each column's mean squared change over `lag` steps along an axis."""
    x = np.moveaxis(x, axis, 0)
    return np.asarray(((x[lag:] - x[:-lag]) ** 2).mean(axis=tuple(range(x.ndim - 1))))
