"""The options of a fit: their types and help, and one frozen object that holds them once they are checked.

An option is declared once, in a `TypedDict` below. Editors, `help` and `read_options` all read that.
"""

import difflib
import inspect
import math
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import Annotated, Any, Literal, Protocol, TypedDict, TypeVar, get_args

from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxlm.families import Family, find_family
from jaxlm.numerics.ranges import RANGES

FamilyName = Literal[
    "gaussian",
    "student_t",
    "poisson",
    "quasipoisson",
    "negative_binomial",
    "zero_inflated_poisson",
    "binomial",
    "quasibinomial",
    "beta",
    "gamma",
    "inverse_gaussian",
    "tweedie",
]
LinkName = Literal["identity", "log", "logit", "probit", "cloglog", "inverse", "inverse_squared", "sqrt"]
RangeName = Literal["log", "logit", "simplex", "covariance"]
FreeFormCov = Literal["observed", "opg", "HC0", "HC1", "HAC", "jackknife"]
Cov = Literal["observed", "expected", "opg", "HC0", "HC1", "HC2", "HC3", "HAC", "jackknife"]
PerRow = ArrayLike | None  # `(..., rows)`, a scalar, or for a table the name of a column
Bounds = tuple[ArrayLike | None, ArrayLike | None] | ArrayLike
Function = TypeVar("Function", bound=Callable[..., object])


class Optimizer(Protocol):
    """An optax `GradientTransformation`, described here so that optax need not be imported."""

    @property
    def update(self) -> Callable[..., Any]: ...


def _choices(names: object) -> str:
    return ", ".join(f'"{name}"' for name in get_args(names))


class _FamilyOptions(TypedDict, total=False):
    family: Annotated[
        FamilyName | Family,
        f"The response's distribution: {_choices(FamilyName)}, or one made by `jaxlm.family`. The default "
        'is "gaussian".',
    ]
    power: Annotated[float | None, 'The power of the mean in the variance of "tweedie", at least 1.']
    dispersion: Annotated[
        Literal["pearson", "mle"] | float | None,
        'A known number, "pearson" for X² / (n − p), or for a gaussian "mle", which is RSS / n. The '
        'default is "pearson" if the family has a dispersion, and else 1.',
    ]
    weights: Annotated[
        PerRow,
        "Prior weights `(..., rows)`, as in R: inverse variances up to scale, or a factor on each row's "
        "log-likelihood. A row of weight 0 is left out.",
    ]
    freq_weights: Annotated[PerRow, "How often each row occurs, `(..., rows)`. They count in `nobs`."]
    offset: Annotated[PerRow, "A known term `(..., rows)` that is added to the first predictor."]
    trials: Annotated[PerRow, "Binomial totals `(..., rows)`. The response is then the successes."]
    columns: Annotated[
        Mapping[str, ArrayLike] | None,
        "The further inputs `(..., rows)` that your own family takes, by name.",
    ]


class _LinearOptions(TypedDict, total=False):
    link: Annotated[
        LinkName | None, f"The first parameter's link, in place of the family's own: {_choices(LinkName)}."
    ]
    firth: Annotated[
        bool,
        "Whether to add Jeffreys' penalty, which keeps binomial and Poisson estimates finite.",
    ]
    start: Annotated[
        Mapping[str, ArrayLike] | None, "Starting values by coefficient. The others start from the data."
    ]


class _SearchOptions(TypedDict, total=False):
    fixed: Annotated[
        Mapping[str, ArrayLike] | None,
        'Coefficients to hold at a value, as in {"x": 1}. An array holds a value for each problem.',
    ]
    bounds: Annotated[
        Mapping[str, Bounds] | None, 'A pair (low, high) by coefficient, as in {"x": (0, None)}.'
    ]
    optimizer: Annotated[
        Literal["newton", "lbfgs"] | Optimizer, '"newton" (the default), "lbfgs" or any optax transformation.'
    ]
    max_iter: Annotated[
        int | None,
        "The most steps in one run of the optimizer. The default is 100; 2,000 for curves and `mle`; and "
        "10,000 with optax.",
    ]
    tol: Annotated[
        float | None, "The Newton decrement at which to stop. The default is ε^0.8, or 3e-13 in float64."
    ]


class _HostOptions(TypedDict, total=False):
    cluster: Annotated[
        PerRow | Sequence[ArrayLike], "Each row's cluster, `(rows,)`, or a pair of such for two-way errors."
    ]
    lags: Annotated[int | None, 'How many earlier times cov="HAC" allows a row to be correlated with.']
    time: Annotated[
        PerRow, 'Each row\'s time, `(rows,)`, for cov="HAC". The default is the order of the rows.'
    ]
    small_sample: Annotated[
        bool, "Whether tests use t and F where further parameters are estimated. The default is True."
    ]
    on_invalid: Annotated[
        Literal["raise", "status"],
        'Whether a bad value is an error ("raise", the default), or fails only its own problem ("status").',
    ]
    restarts: Annotated[
        int | None,
        "How many further starts to scatter within the bounds. Each problem keeps its best maximum. By "
        "default a problem gets 20 where they can matter, and 0 turns that off.",
    ]
    progress: Annotated[bool | None, "Whether to show a progress bar. By default only long work has one."]
    mesh: Annotated[Mesh | None, "The devices to divide the work among."]


_COV = 'The covariance that errors, tests and intervals follow: {}. The default is "observed".'


class _NonlinearOptions(TypedDict, total=False):
    links: Annotated[
        Mapping[str, RangeName] | None,
        f'The range of a parameter, as in {{"sd": "log"}}: {_choices(RangeName)}. The function, `start` and '
        "all results stay on the natural scale.",
    ]


class _ResponseOptions(_FamilyOptions, _SearchOptions, _HostOptions, total=False):
    cov: Annotated[Cov, _COV.format(_choices(Cov))]


class CurveOptions(_ResponseOptions, _NonlinearOptions, total=False):
    """The options of `fit_curve`."""


class RegressionOptions(_ResponseOptions, _LinearOptions, total=False):
    """The options of `fit`, `fit_arrays` and `screen`."""

    error_cov: Annotated[
        ArrayLike | None,
        "The covariance `(..., rows, rows)` of gaussian errors, up to scale, for generalized least squares.",
    ]


class MleOptions(_SearchOptions, _HostOptions, _NonlinearOptions, total=False):
    """The options of `mle`."""

    cov: Annotated[FreeFormCov, _COV.format(_choices(FreeFormCov))]


class SolveOptions(_FamilyOptions, _LinearOptions, _SearchOptions, total=False):
    """The options of `solve`."""


class SolveMleOptions(_SearchOptions, total=False):
    """The options of `solve_mle`."""


NAMES = tuple(RegressionOptions.__annotations__ | CurveOptions.__annotations__)
_TAKES: dict[str, type] = {
    **dict.fromkeys(("fit", "fit_arrays", "screen"), RegressionOptions),
    "fit_curve": CurveOptions,
    "mle": MleOptions,
    "solve": SolveOptions,
    "solve_mle": SolveMleOptions,
}
_OWN_KEYWORDS: dict[str, list[str]] = {}  # of each entry point's signature


def with_options_help(function: Function) -> Function:
    """Append to an entry point's docstring the help for each option that it takes."""
    parameters = inspect.signature(function).parameters.values()
    _OWN_KEYWORDS[function.__name__] = [one.name for one in parameters if one.kind is one.KEYWORD_ONLY]
    entries = [
        textwrap.fill(
            f"{name}: {hint.__metadata__[0]}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8
        )
        for name, hint in _TAKES[function.__name__].__annotations__.items()
    ]
    function.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), "", "Options:", *entries])
    return function


PENALTIES = {"firth": "Firth's penalty"}  # the options that ask for one, and what a summary calls it


@dataclass(frozen=True, eq=False)
class Options:
    """The checked options of a fit. Per-row inputs are still as the caller gave them."""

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
    links: Mapping[str, str] = field(default_factory=dict)
    firth: bool = False
    optimizer: Any = "newton"
    on_invalid: str = "raise"
    max_iter: int | None = None
    tol: float | None = None
    restarts: int | None = None
    progress: bool | None = None
    mesh: Mesh | None = None

    @cached_property
    def numbers(self) -> dict[str, Any]:
        """The numeric per-row inputs that were given, by name."""
        given = {name: getattr(self, name) for name in ("weights", "freq_weights", "offset", "trials")}
        return {name: value for name, value in (given | dict(self.columns)).items() if value is not None}

    @property
    def penalties(self) -> dict[str, Any]:
        """The options that ask for a penalty, if any does."""
        return {name: getattr(self, name) for name in PENALTIES if getattr(self, name)}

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


def read_options(
    caller: str,
    given: Mapping[str, object],
    predictors: Mapping[str, object] | None = None,
    **implied: object,
) -> Options:
    """Check the options that the entry point `caller` was `given`, and fill in the defaults.

    `predictors` names the further parameters that have their own. `implied` options are set by `caller`.
    """
    predictors, takes = {} if predictors is None else predictors, _TAKES[caller].__annotations__
    if not isinstance(predictors, Mapping):
        what = "formulas" if caller == "fit" else "designs"
        raise ValueError(f"{what} must be a dict by further parameter, as in {what}={{'sigma': ...}}.")
    for name in given:
        if name not in NAMES:
            known = [*_OWN_KEYWORDS[caller], *takes]
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The options are: {', '.join(known)}."
            raise ValueError(f"{caller} has no option {name!r}. {hint}")
    chosen: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    chosen |= implied
    if misplaced := [name for name in chosen if name not in takes and name not in implied]:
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


def _is_positive(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def _check_values(options: Options) -> None:
    def require(name: str, valid: bool, expected: str) -> None:
        if not valid:
            raise ValueError(f"{name} must be {expected}, not {getattr(options, name)!r}.")

    def among(value: object, choices: Collection[str]) -> bool:
        return isinstance(value, str) and value in choices

    require("cov", among(options.cov, get_args(Cov)), f"one of {', '.join(get_args(Cov))}")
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
    whole = isinstance(options.restarts, Integral) and not isinstance(options.restarts, bool)
    allowed = options.restarts is None or (whole and 0 <= options.restarts <= 10_000)
    require("restarts", allowed, "an integer from 0 to 10,000")
    for name in ("columns", "fixed", "bounds", "start", "links"):
        require(name, isinstance(getattr(options, name), Mapping), "a dict with names as its keys")
    known = all(among(link, RANGES) for link in options.links.values())
    require("links", known, f"a dict whose values are among {_choices(RangeName)}")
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
