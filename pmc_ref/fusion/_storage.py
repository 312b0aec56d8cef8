"""The JSON form of a summary. Every release must read every earlier version."""

import hashlib
import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._stats.blocks import FEWEST_BLOCKS
from pmc_ref._stats.mixtures import Mixture
from pmc_ref._stats.overlap import TAIL_SHARES, Cloud
from pmc_ref.errors import PMCError
from pmc_ref.fusion._basis import basis, basis_size
from pmc_ref.fusion._blocks import BLOCKS
from pmc_ref.fusion._fit import Fit
from pmc_ref.fusion._funnel import FunnelMap
from pmc_ref.fusion._sphere import Sphere
from pmc_ref.fusion._splines import Detail, Spline
from pmc_ref.fusion._stored import IN_WORDS
from pmc_ref.fusion._tilt import Tilted
from pmc_ref.fusion._warp import Warp

if TYPE_CHECKING:
    from pmc_ref.fusion._summary import Summary

FORMAT, VERSION = "pmc-ref summary", 5
MAX_BYTES = 32_000_000
MAX_DIM = 100
MAX_COMPONENTS = 64
MAX_KNOTS = 1000


def encode(summary: Summary) -> str:
    """Write a summary. This function is the schema: every key of the file is spelled out here."""
    cloud, fit, warp = summary._cloud, summary._fit, summary._fit.warp
    document = {
        "format": FORMAT,
        "version": VERSION,
        "names": summary.names,
        "bounds": _intervals(summary.bounds),
        "size": summary.size,
        "effective_draws": summary.effective_draws,
        "run": summary._run,
        "stored": summary.stored,
        "cloud": {
            "mean": cloud.mean,
            "cov": cloud.cov,
            "radii": cloud.radii,
            "low": cloud.low,
            "high": cloud.high,
        },
        "outline": _mixture(fit.outline),
        "warp": {
            "directions": warp.directions,
            "splines": [{"axis": j, **_spline(spline)} for j, spline in warp.splines.items()],
            "support": _intervals(warp.support),
            "shapes": warp.shapes,
            "spheres": [_sphere(sphere) for sphere in warp.spheres],
            "funnel": warp.funnel and _funnel(warp.funnel),
        },
        "model": _tilted(fit.model),
        "richer": _tilted(fit.richer),
        "details": [
            {
                "axis": detail.axis,
                "knots": detail.knots,
                "noise": detail.noise,
                "change": detail.change,
                "change_noise": detail.change_noise,
            }
            for detail in fit.details
        ],
        "remainder": fit.remainder,
        "floor": fit.floor,
    }
    text = json.dumps(
        document, default=lambda x: x.tolist(), allow_nan=False, separators=(",", ":")
    )
    return f'{text[:-1]},"checksum":"{_checksum(_parse(text))}"}}'


def _spline(spline: Spline) -> dict[str, Any]:
    return {
        "knots": spline.knots,
        "values": spline.values,
        "tail": spline.tail,
        "floor": spline.floor,
    }


def _sphere(sphere: Sphere) -> dict[str, Any]:
    return {
        "axes": sphere.axes,
        "ellipse": _mixture(sphere.ellipse),
        "df": sphere.ellipse.df,
        "profile": sphere.profile and _spline(sphere.profile),
    }


def _funnel(funnel: FunnelMap) -> dict[str, Any]:
    return {
        "origin": funnel.origin,
        "frame": funnel.frame,
        "rates": funnel.rates,
        "line_errors": funnel.line_errors,
    }


def _tilted(model: Tilted) -> dict[str, Any]:
    return {
        "base": _mixture(model.base),
        "axes": model.axes,
        "degree": model.degree,
        "joint": model.joint,
        "coefficients": model.coefficients,
        "cap": model.cap,
        "noise": model.noise,
    }


def _mixture(mixture: Mixture) -> dict[str, Array]:
    return {"weights": mixture.weights, "means": mixture.means, "covs": mixture.covs}


def _intervals(ends: Array) -> Any:
    return np.where(np.isinf(ends), np.array(None), ends)


def _checksum(document: dict[str, Any]) -> str:
    """Hash the values, so that neither layout nor the order of keys nor 1 for 1.0 matters."""
    values = {key: value for key, value in document.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _parse(text: str | bytes) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(result := dict(pairs)) < len(pairs):
            raise ValueError("an object has the same key twice")
        return result

    return json.loads(text, parse_int=float, object_pairs_hook=unique)


def decode(text: str | bytes, name: str) -> dict[str, Any]:
    """Return a summary's fields by name, each checked for its type, shape and range."""
    if len(text) > MAX_BYTES:
        raise PMCError(f"{name} is larger than a summary can be, {MAX_BYTES // 10**6} MB")
    try:
        document = _parse(text)
    except (ValueError, RecursionError) as error:
        raise PMCError(f"{name} is not valid JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise PMCError(f'{name} is not a summary: it lacks "format": "{FORMAT}"')
    reader = _Reader(document, name)
    if (version := reader.whole("version", range(1, 1000))) > VERSION:
        raise PMCError(
            f"{name} has format version {version}, and this release reads up to version "
            f"{VERSION}; upgrade pmc-ref"
        )
    fields = reader.summary(version)
    if version > 1:
        intact = reader.get("checksum") == _checksum(document)
        reader.require(intact, "checksum", "match the other values, so one of them was changed")
    else:
        reader.require(_describes(fields["_fit"], fields["_cloud"]), "model", "describe the draws")
    return fields


def _describes(fit: Fit, cloud: Cloud) -> bool:
    """Tell whether a fit has its mass where the draws were. Version 1 has no better check."""
    if not ((cloud.low <= fit.outline.means) & (fit.outline.means <= cloud.high)).all():
        return False
    low, high = fit.warp.support.T
    x = fit.outline.sample(1000, rng=np.random.default_rng(0))
    x = np.vstack([fit.outline.means, x])
    x = x[((x > low) & (x < high)).all(axis=1)]
    if not len(x):
        return False
    with np.errstate(all="ignore"):
        z = fit.warp(x)[0]
        model, richer = fit.model.log_density(z), fit.richer.log_density(z)
        return bool(np.mean((model > fit.floor) & (np.abs(richer - model) < 20)) > 0.01)


class _Reader:
    """Fetches fields by dotted path, and names the path of a bad one."""

    def __init__(self, document: dict[str, Any], name: str) -> None:
        self.document, self.name = document, name

    def summary(self, version: int) -> dict[str, Any]:
        bounds = self.intervals("bounds", range(1, MAX_DIM + 1))
        p = len(bounds)
        names = self.get("names")
        named = isinstance(names, list) and all(isinstance(name, str) for name in names)
        distinct = named and len(names) == len(set(names)) == p
        self.require(names is None or distinct, "names", f"be null or {p} different strings")
        size = self.whole("size", range(FEWEST_BLOCKS, 2**53))
        effective = self.number("effective_draws")
        self.require(1 <= effective <= size, "effective_draws", "lie between 1 and size")
        run = self.whole("run", range(1, size // FEWEST_BLOCKS + 1))
        self.require(run.bit_count() == 1, "run", "be a power of two")
        stored = self.get("stored") if version > 1 else ""
        self.require(stored in list(IN_WORDS), "stored", f"be one of {list(IN_WORDS)}")
        return {
            "stored": stored,
            "names": names and tuple(names),
            "bounds": bounds,
            "size": size,
            "effective_draws": effective,
            "_cloud": self.cloud(p),
            "_fit": self.fit(p, version),
            "_run": run,
        }

    def cloud(self, p: int) -> Cloud:
        radii = self.array("cloud.radii", len(TAIL_SHARES))
        self.require((np.diff(radii, prepend=0) >= 0).all(), "cloud.radii", "rise from 0")
        mean, low, high = (self.array(f"cloud.{key}", p) for key in ("mean", "low", "high"))
        inside = ((low < mean) & (mean < high)).all()
        self.require(inside, "cloud.mean", "lie between cloud.low and cloud.high")
        return Cloud(mean, self.covariances("cloud.cov", p, p), radii, low, high)

    def fit(self, p: int, version: int) -> Fit:
        support, shapes = self.intervals("warp.support", p), self.array("warp.shapes", p, 5)
        usable = (shapes[:, 1:4] > 0).all(axis=1) | ~shapes.any(axis=1)
        self.require(usable.all(), "warp.shapes", "have rows of zeros, or positive scale, a and b")
        warp = Warp(np.eye(p), {}, support, shapes, self.spheres(p, version))
        details: tuple[Detail, ...] = ()
        remainder = 0.0
        if version > 3 and self.get("warp.funnel") is not None:
            warp = replace(warp, funnel=self.funnel("warp.funnel", p, version))
        if version > 1:  # version 1 had none of these, and another name for "richer"
            remainder, paths = self.number("remainder"), self.items("warp.splines", p)
            splines = {self.whole(f"{path}.axis", range(p)): self.spline(path) for path in paths}
            warp = replace(warp, directions=self.array("warp.directions", p, p), splines=splines)
            axes = p + len(warp.spheres)  # each radius is one more
            details = tuple(self.detail(path, axes) for path in self.items("details", axes))
        models = self.model("model", p), self.model("richer" if version > 1 else "rival", p)
        floor, outline = self.number("floor"), self.mixture("outline", p)
        return Fit(warp, *models, details, remainder, floor, outline)

    def spheres(self, p: int, version: int) -> tuple[Sphere, ...]:
        if version < 5:  # the warp itself held any sphere, which took in all the axes
            return (self.sphere("warp", list(range(p)), version),) if self.number("warp.df") else ()
        spheres = []
        for path in self.items("warp.spheres", p):
            axes = [self.whole(axis, range(p)) for axis in self.items(f"{path}.axes", p)]
            self.require(len(set(axes)) == len(axes) > 0, f"{path}.axes", "list different axes")
            spheres.append(self.sphere(path, axes, version))
        return tuple(spheres)

    def sphere(self, path: str, axes: list[int], version: int) -> Sphere:
        ellipse, df = self.mixture(f"{path}.ellipse", len(axes), 1), self.number(f"{path}.df")
        self.require(0.1 < df <= 1e6, f"{path}.df", "lie between 0.1 and a million")
        has_profile = version > 2 and self.get(f"{path}.profile") is not None
        profile = self.spline(f"{path}.profile") if has_profile else None
        return Sphere(axes, replace(ellipse, df=df), profile)

    def funnel(self, path: str, p: int, version: int) -> FunnelMap:
        self.require(p > 1, path, "be null for one column")
        origin, frame = self.array(f"{path}.origin", p), self.array(f"{path}.frame", p, p)
        if version > 4:
            rates = self.array(f"{path}.rates", p - 1)
            errors = self.array(f"{path}.line_errors", p - 1, 2, 2)
        else:  # it had one of each, for all the axes
            rates = np.full(p - 1, self.number(f"{path}.rate"))
            errors = np.tile(self.array(f"{path}.line_error", 2, 2), (p - 1, 1, 1))
        return FunnelMap(origin, frame, rates, errors)

    def spline(self, path: str) -> Spline:
        knots = self.knots(path)
        values, tail = self.array(f"{path}.values", len(knots)), self.number(f"{path}.tail")
        self.require(0 < tail < 0.5, f"{path}.tail", "lie between 0 and 0.5")
        return Spline(knots, values, tail, self.number(f"{path}.floor"))

    def detail(self, path: str, axes: int) -> Detail:
        knots = self.knots(path)
        return Detail(
            self.whole(f"{path}.axis", range(axes)),
            knots,
            self.array(f"{path}.noise", BLOCKS, len(knots)),
            self.array(f"{path}.change", len(knots)),
            self.array(f"{path}.change_noise", BLOCKS, len(knots)),
        )

    def knots(self, path: str) -> Array:
        knots = self.array(f"{path}.knots", range(2, MAX_KNOTS + 1))
        self.require((np.diff(knots) > 0).all(), f"{path}.knots", "rise")
        return knots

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
        self.require(abs(noise).max() < 1e6, f"{path}.noise", "be smaller than a million")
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
            (type(item) is float and abs(item) < 1e300) or (nulls and item is None)
            for item in items
        )
        self.require(all(finite), path, "hold only finite numbers" if shape else "be a number")
        return np.array(self.get(path), dtype=float)

    def items(self, path: str, most: int) -> list[str]:
        """Return the paths of a list's entries."""
        value = self.get(path)
        self.require(isinstance(value, list) and len(value) <= most, path, f"list at most {most}")
        return [f"{path}.{i}" for i in range(len(value))]

    def get(self, path: str) -> Any:
        value: Any = self.document
        for key in path.split("."):
            if isinstance(value, list) and key.isdigit():
                value = value[int(key)]
                continue
            self.require(isinstance(value, dict) and key in value, path, "be present")
            value = value[key]
        return value

    def require(self, holds: Any, path: str, rule: str) -> None:
        if not holds:
            raise PMCError(f'{self.name} is damaged: "{path}" must {rule}; summarize again')
