"""Every workload by name. Each is a function from a scale, 1 at full size, to a `Workload`."""

from collections.abc import Callable
from functools import partial

from ..workload import Workload
from . import batches, custom, doses, gpu, inference, jobs, small, streams, tables

CPU: dict[str, Callable[[float], Workload]] = {
    "job-flights": jobs.flights,
    "job-pasilla": jobs.pasilla,
    "job-analysis": jobs.analysis,
    "job-mle": jobs.mle,
    "many-poisson": batches.many_poisson,
    "many-user-family": batches.many_user_family,
    "many-dirty": batches.many_dirty,
    "many-negbin": batches.many_negative_binomial,
    "many-gaussian": batches.many_gaussian,
    "stacked": batches.stacked,
    "screen": batches.screen,
    "groups-poisson": tables.groups_poisson,
    "groups-gaussian": tables.groups_gaussian,
    "tall": tables.tall,
    "factors": tables.factors,
    "custom-family": custom.family,
    "custom-mle": custom.mle,
    "curves": custom.curves,
    "small-formula": small.formula,
    "small-arrays": small.arrays,
    "ten-formulas": small.ten_formulas,
    "cold": small.cold,
    "profile": inference.profile,
    "profile-curves": doses.profiles,
    "bootstrap": inference.bootstrap,
}

# These take minutes, so they run only when named.
LONG: dict[str, Callable[[float], Workload]] = {"parquet": streams.parquet}

GPU: dict[str, Callable[[float], Workload]] = {
    f"gpu-{name}{suffix}": partial(build, name)
    for suffix, build in {"": gpu.on_device, "-host": gpu.from_host}.items()
    for name in gpu.SHAPES
}
