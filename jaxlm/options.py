"""The options of a fit, checked once and then passed around as one frozen object."""

import difflib
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from numbers import Integral, Real
from typing import Any

from jax.sharding import Mesh

from jaxlm.families import Family, find_family

COVARIANCES = ("observed", "expected", "opg", "HC0", "HC1", "HC2", "HC3", "HAC", "jackknife")


@dataclass(frozen=True, eq=False)
class Options:
    family: Family
    # Per-row inputs: arrays, scalars, or for a table the names of its columns.
    weights: Any = None
    freq_weights: Any = None
    offset: Any = None
    trials: Any = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    cluster: Any = None
    time: Any = None
    error_cov: Any = None
    # Inference.
    dispersion: str | float = 1.0
    cov: str = "observed"
    lags: int | None = None
    small_sample: bool = True
    # Estimation.
    fixed: Mapping[str, Any] = field(default_factory=dict)
    bounds: Mapping[str, Any] = field(default_factory=dict)
    start: Mapping[str, Any] = field(default_factory=dict)
    firth: bool = False
    optimizer: Any = "newton"
    on_invalid: str = "raise"
    max_iter: int | None = None
    tol: float | None = None
    progress: bool | None = None
    mesh: Any = None

    @cached_property
    def numbers(self) -> dict[str, Any]:
        """The numeric per-row inputs that were given, by name."""
        given = {name: getattr(self, name) for name in ("weights", "freq_weights", "offset", "trials")}
        return {name: value for name, value in (given | dict(self.columns)).items() if value is not None}

    @property
    def further_columns(self) -> list[str]:
        """The per-row inputs that the family is given, besides the response and the weights."""
        return [name for name in self.family.columns if name == "trials" or name in self.columns]

    @cached_property
    def ways(self) -> list[Any]:
        """The clusterings: none, one, or two given as a pair."""
        given = self.cluster
        if hasattr(given, "columns"):
            return [given[name] for name in getattr(given, "column_names", given.columns)]
        if isinstance(given, list | tuple):
            names = len(given) <= 3 and all(isinstance(way, str) for way in given)
            several = names or all(hasattr(way, "__len__") and not isinstance(way, str) for way in given)
        else:
            several = getattr(given, "ndim", 1) == 2
        return list(given) if several else [] if given is None else [given]

    @cached_property
    def labels(self) -> dict[str, Any]:
        """The per-row inputs that were given and need not be numbers, by name."""
        given = dict(zip(("cluster", "the second cluster"), self.ways, strict=False))
        return given if self.time is None else given | {"time": self.time}


NAMES = ("link", "power", *(one.name for one in fields(Options)))


def read_options(
    caller: str,
    given: Mapping[str, Any],
    refused: Collection[str] = (),
    predictors: Mapping[str, Any] | None = None,
) -> Options:
    """Check the options that `caller` was `given`. `predictors` are the further parameters with their own."""
    if predictors is None and not refused and all(type(value) is str for value in given.values()):
        return _of_words(caller, **given)
    return _read(caller, given, refused, {} if predictors is None else predictors)


@lru_cache(256)
def _of_words(caller: str, /, **given: str) -> Options:
    """The usual options, such as a family's name, take longer to check than a small fit can spare."""
    return _read(caller, given, (), {})


def _read(
    caller: str, given: Mapping[str, Any], refused: Collection[str], predictors: Mapping[str, Any]
) -> Options:
    if not isinstance(predictors, Mapping):
        what = "formulas" if caller == "fit" else "designs"
        raise ValueError(f"{what} must be a dict by further parameter, as in {what}={{'sigma': ...}}.")
    for name in given:
        if name not in NAMES:
            close = difflib.get_close_matches(name, NAMES, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The options are: {', '.join(NAMES)}."
            raise ValueError(f"{caller} has no option {name!r}. {hint}")
    chosen = {name: value for name, value in given.items() if value is not None}
    if misplaced := [name for name in chosen if name in refused]:
        raise ValueError(f"The option {misplaced[0]!r} does not apply to {caller}.")
    link, power = chosen.pop("link", None), chosen.pop("power", None)
    if power is not None and not _is_positive(power):
        raise ValueError(f"power must be a number of at least 1, not {power!r}.")
    if not isinstance(link, str | None):
        raise ValueError(f'link must be a name such as "log", not {link!r}.')
    family = find_family(chosen.pop("family", "gaussian"), link, power, "sigma" in predictors)
    chosen.setdefault("dispersion", "pearson" if family.has_dispersion else 1.0)
    options = Options(family, **chosen)
    _check_values(options)
    _check_family(options, predictors)
    _check_covariance(options, predictors)
    return options


def _is_positive(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def _check_values(options: Options) -> None:
    def require(name: str, valid: bool, expected: str) -> None:
        if not valid:
            raise ValueError(f"{name} must be {expected}, not {getattr(options, name)!r}.")

    def among(value: Any, choices: Collection[str]) -> bool:
        return isinstance(value, str) and value in choices

    require("cov", among(options.cov, COVARIANCES), f"one of {', '.join(COVARIANCES)}")
    require("on_invalid", among(options.on_invalid, ("raise", "status")), '"raise" or "status"')
    known = among(options.dispersion, ("pearson", "mle")) or _is_positive(options.dispersion)
    require("dispersion", known, '"pearson", "mle" or a positive number')
    known = among(options.optimizer, ("newton", "lbfgs")) or hasattr(options.optimizer, "update")
    require("optimizer", known, '"newton", "lbfgs" or an optax GradientTransformation')
    whole = isinstance(options.max_iter, Integral) and 0 < options.max_iter < 2**31
    require("max_iter", options.max_iter is None or whole, "a positive integer")
    require("tol", options.tol is None or _is_positive(options.tol), "a positive number")
    whole = isinstance(options.lags, Integral) and not isinstance(options.lags, bool) and options.lags >= 0
    require("lags", options.lags is None or whole, "an integer of at least 0")
    for name in ("columns", "fixed", "bounds", "start"):
        require(name, isinstance(getattr(options, name), Mapping), "a dict with names as its keys")
    require("progress", options.progress in (None, True, False), "True, False or None")
    require("mesh", options.mesh is None or isinstance(options.mesh, Mesh), "a jax.sharding.Mesh")
    for name in ("firth", "small_sample"):
        require(name, getattr(options, name) in (True, False), "True or False")


def _check_family(options: Options, predictors: Collection[str]) -> None:
    family = options.family
    further = family.parameters[1:]
    for name in predictors:
        if name not in further:
            has = f"Its further parameters are: {', '.join(further)}." if further else "It has only one."
            raise ValueError(f"The family {family.name} has no further parameter {name!r}. {has}")
    if taken := sorted(options.columns.keys() & {"weights", "freq_weights", "offset", "dispersion"}):
        raise ValueError(
            f"{taken[0]!r} is an option, and cannot be among columns=. Pass it as {taken[0]}=..., "
            "or give the family's argument another name."
        )
    supplied = {*options.columns, *(["trials"] if options.trials is not None else [])}
    if unused := sorted(supplied - set(family.columns)):
        raise ValueError(f"The family {family.name} does not take {unused[0]!r}.")
    for name, required in family.columns.items():
        if required and name not in (*supplied, "trials"):
            raise ValueError(
                f"The family {family.name} takes {name!r}, which is none of its parameters. "
                f"Pass it for each row, as columns={{{name!r}: ...}}."
            )
    if options.dispersion == "mle" and not family.is_gaussian:
        raise ValueError('dispersion="mle" is for the gaussian family alone.')
    if (options.dispersion == "pearson" or family.has_dispersion) and not (family.mean and family.variance):
        raise ValueError(
            f"To estimate a dispersion, the family {family.name} needs with_(mean=..., variance=...)."
        )
    if options.firth and not family.allows_firth:
        raise ValueError(f"firth=True is for the binomial and poisson families, not {family.name}.")


def _check_covariance(options: Options, predictors: Collection[str]) -> None:
    cov, ways, family = options.cov, len(options.ways), options.family
    if options.cluster is not None and ways not in (1, 2):
        raise ValueError("cluster takes one label for each row, or a pair of such for two-way clusters.")
    if ways and cov not in ("observed", "HC0", "HC1", "jackknife"):
        raise ValueError(f'cluster goes with cov="HC0", "HC1" or "jackknife", or with none, but not {cov!r}.')
    if cov == "jackknife" and ways != 1:
        raise ValueError('cov="jackknife" needs one cluster= column. To leave out single rows, number them.')
    if cov == "HAC" and options.lags is None:
        raise ValueError('cov="HAC" needs lags, as in lags=4.')
    if cov != "HAC" and (options.lags is not None or options.time is not None):
        raise ValueError('lags and time go with cov="HAC".')
    if cov == "HAC" and options.freq_weights is not None:
        raise ValueError('cov="HAC" needs a row for each time, not freq_weights.')
    if cov == "expected" and predictors:
        raise ValueError(
            f'cov="expected" is not known for a {family.name} with predictors of further parameters.'
        )
    if options.error_cov is None:
        return
    if not family.is_gaussian:
        raise ValueError("error_cov is for the gaussian family alone, without a predictor for sigma.")
    if family.links["mu"].name != "identity":
        raise ValueError("error_cov needs the identity link.")
    for name in ("weights", "freq_weights", "cluster", "lags"):
        if getattr(options, name) is not None:
            raise ValueError(f"error_cov describes the errors in full, so it does not go with {name}.")
