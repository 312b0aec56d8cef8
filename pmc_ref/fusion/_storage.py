"""The JSON form of a summary. Every release must read every earlier version."""

import json
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._stats.mixtures import Mixture
from pmc_ref._stats.overlap import TAIL_SHARES, Cloud
from pmc_ref.errors import PMCError
from pmc_ref.fusion._basis import basis, basis_size
from pmc_ref.fusion._blocks import BLOCKS, FEWEST
from pmc_ref.fusion._tilt import Tilted
from pmc_ref.fusion._warp import Warp

FORMAT, VERSION = "pmc-ref summary", 1
MAX_BYTES = 32_000_000
MAX_DIM = 100
MAX_COMPONENTS = 64


def encode(summary: Any) -> str:
    """Write a summary's fields, nested as they are. An open end of an interval is null."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mixture):
            return {key: getattr(value, key).tolist() for key in ("weights", "means", "covs")}
        if is_dataclass(value):
            return {f.name.lstrip("_"): plain(getattr(value, f.name)) for f in fields(value)}
        if isinstance(value, np.ndarray):
            return np.where(np.isinf(value), np.array(None), value).tolist()
        return value

    document = {"format": FORMAT, "version": VERSION, **plain(summary)}
    return json.dumps(document, allow_nan=False, separators=(",", ":"))


def decode(text: str | bytes, name: str) -> tuple[Any, ...]:
    """Return a summary's fields, each checked for its type, shape and range."""
    if len(text) > MAX_BYTES:
        raise PMCError(f"{name} is larger than a summary can be, {MAX_BYTES // 10**6} MB")
    try:
        document = json.loads(text, object_pairs_hook=_unique)
    except (ValueError, RecursionError) as error:
        raise PMCError(f"{name} is not valid JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise PMCError(f'{name} is not a summary: it lacks "format": "{FORMAT}"')
    reader = _Reader(document, name)
    if (version := reader.whole("version", range(1, 1000))) > VERSION:
        raise PMCError(
            f"{name} has format version {version}, and this release reads version {VERSION}; "
            "upgrade pmc-ref"
        )
    return reader.summary()


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return result


class _Reader:
    """Fetches fields by dotted path, and names the path of a bad one."""

    def __init__(self, document: dict[str, Any], name: str) -> None:
        self.document, self.name = document, name

    def summary(self) -> tuple[Any, ...]:
        bounds = self.intervals("bounds", range(1, MAX_DIM + 1))
        p = len(bounds)
        names = self.get("names")
        named = isinstance(names, list) and all(isinstance(name, str) for name in names)
        distinct = named and len(names) == len(set(names)) == p
        self.require(names is None or distinct, "names", f"be null or {p} different strings")
        size = self.whole("size", range(1, 2**53))
        effective = self.number("effective_draws")
        self.require(1 <= effective <= size, "effective_draws", "lie between 1 and size")
        radii = self.array("cloud.radii", len(TAIL_SHARES))
        self.require((np.diff(radii, prepend=0) >= 0).all(), "cloud.radii", "rise from 0")
        mean, low, high = (self.array(f"cloud.{key}", p) for key in ("mean", "low", "high"))
        self.require((low < high).all(), "cloud.low", "lie below cloud.high")
        cloud = Cloud(mean, self.covariances("cloud.cov", p, p), radii, low, high)
        support, shapes = self.intervals("warp.support", p), self.array("warp.shapes", p, 5)
        usable = (shapes[:, 1:4] > 0).all(axis=1) | ~shapes.any(axis=1)
        self.require(
            usable.all(), "warp.shapes", "have rows of zeros, or a positive scale, a and b"
        )
        warp = Warp(support, shapes, self.mixture("warp.ellipse", p, 1), self.number("warp.df"))
        self.require(warp.df >= 0, "warp.df", "not be negative")
        run = self.whole("run", range(1, size // FEWEST + 1))
        self.require(run.bit_count() == 1, "run", "be a power of two")
        models = self.mixture("outline", p), warp, self.model("model", p), self.model("rival", p)
        floor = self.number("floor")
        return names and tuple(names), bounds, size, effective, cloud, *models, floor, run

    def model(self, path: str, p: int) -> Tilted:
        base, axes = self.mixture(f"{path}.base", p), self.array(f"{path}.axes", p, p)
        rotation = abs(axes).max() < 2 and np.allclose(axes @ axes.T, np.eye(p), atol=1e-4)
        self.require(rotation, f"{path}.axes", "be orthonormal")
        degree = self.whole(f"{path}.degree", range(4, 7))
        joint = self.whole(f"{path}.joint", range(2, degree + 1))
        small = basis_size(p, degree, joint) <= basis_size(MAX_DIM, 6, 2)
        self.require(small, f"{path}.joint", f"be lower for {p} columns")
        counts = [len(base.weights) * end for end, _ in basis(p, degree, joint).levels]
        theta = self.array(f"{path}.coefficients", range(1, counts[-1] + 1))
        self.require(len(theta) in counts, f"{path}.coefficients", f"have one of {counts} entries")
        noise = self.array(f"{path}.noise", BLOCKS, len(theta))
        return Tilted(base, axes, degree, joint, theta, self.number(f"{path}.cap"), noise)

    def mixture(self, path: str, p: int, most: int = MAX_COMPONENTS) -> Mixture:
        weights = self.array(f"{path}.weights", range(1, most + 1))
        proper = (weights > 0).all() and abs(weights.sum() - 1) < 1e-3
        self.require(proper, f"{path}.weights", "be positive and add up to 1")
        means = self.array(f"{path}.means", len(weights), p)
        return Mixture(weights, means, self.covariances(f"{path}.covs", len(weights), p, p))

    def covariances(self, path: str, *shape: int) -> Array:
        covs = self.array(path, *shape)
        try:
            np.linalg.cholesky(covs)
        except np.linalg.LinAlgError:
            self.require(False, path, "be positive definite")
        scales = np.sqrt(np.diagonal(covs, axis1=-2, axis2=-1))
        symmetric = (
            abs(covs - covs.swapaxes(-1, -2)) < 1e-6 * scales[..., None] * scales[..., None, :]
        )
        self.require(symmetric.all(), path, "be symmetric")
        return covs

    def intervals(self, path: str, count: int | range) -> Array:
        ends = self.array(path, count, 2, nulls=True)
        ends = np.where(np.isnan(ends), [-np.inf, np.inf], ends)
        self.require((ends[:, 0] < ends[:, 1]).all(), path, "have each low end below its high end")
        return ends

    def whole(self, path: str, allowed: range) -> int:
        value = self.number(path)
        span = f"be a whole number from {allowed[0]} to {allowed[-1]}"
        self.require(value.is_integer() and int(value) in allowed, path, span)
        return int(value)

    def number(self, path: str) -> float:
        return float(self.array(path))

    def array(self, path: str, *shape: int | range, nulls: bool = False) -> Array:
        spans = [n if isinstance(n, range) else range(n, n + 1) for n in shape]
        items = [self.get(path)]
        for axis, span in enumerate(spans):
            lengths = {len(item) if isinstance(item, list) else -1 for item in items}
            wanted = f"{span[0]} to {span[-1]}" if len(span) > 1 else span[0]
            fits = len(lengths) == 1 and lengths.pop() in span
            self.require(fits, path, f"hold equal lists of {wanted} entries at depth {axis + 1}")
            items = [entry for item in items for entry in item]
        finite = (
            (type(item) in (int, float) and abs(item) < 1e300) or (nulls and item is None)
            for item in items
        )
        self.require(all(finite), path, "hold only finite numbers" if shape else "be a number")
        return np.array(self.get(path), dtype=float)

    def get(self, path: str) -> Any:
        value: Any = self.document
        for key in path.split("."):
            self.require(isinstance(value, dict) and key in value, path, "be present")
            value = value[key]
        return value

    def require(self, holds: Any, path: str, rule: str) -> None:
        if not holds:
            raise PMCError(f'{self.name} is damaged: "{path}" must {rule}; summarize again')
