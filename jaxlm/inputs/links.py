"""The option `links`, checked against the parameters, their start and their constraints."""

from dataclasses import replace

import numpy as np

from jaxlm.fitting.task import Links, Task
from jaxlm.inputs.problem import Problem
from jaxlm.numerics.layout import Layout
from jaxlm.numerics.ranges import Range, ends_of, ranges_of
from jaxlm.objectives import Box


def with_links(problem: Problem, layout: Layout) -> Problem:
    """Return the problem with its task's links, and with the ends of their ranges as bounds."""
    task, options = problem.task, problem.options
    if not options.links:
        return problem
    shapes = dict(zip(layout.paths, layout.shapes, strict=True))
    for name, link in options.links.items():
        if name not in shapes:
            raise ValueError(
                f"links names {name!r}, which is not a parameter. They are: {', '.join(shapes)}."
            )
        shape = shapes[name]
        is_square = len(shape) > 1 and shape[-1] == shape[-2]
        if 0 in shape or (link == "simplex" and not shape) or (link == "covariance" and not is_square):
            raise ValueError(f"{name!r} has the shape {shape}, which does not suit the link {link!r}.")
    ranges = ranges_of(options.links, problem.names)
    for one in ranges:
        if one.is_joint and options.cov == "opg":
            raise ValueError(f'cov="opg" does not go with the link {options.links[one.name]!r}.')
        if one.is_joint and options.bounds.keys() & problem.names[one.span]:
            raise ValueError(f"bounds do not go with the link {options.links[one.name]!r} of {one.name!r}.")
        _check_values(one, task)
    lower, upper = ends_of(ranges, len(problem.names))
    box = Box(np.maximum(task.box.lower, lower), np.minimum(task.box.upper, upper))
    return problem._replace(task=replace(task, box=box, links=Links(ranges, task.start.clip(*box))))


def _check_values(one: Range, task: Task) -> None:
    start, lower, upper = (a[:, one.span] for a in np.broadcast_arrays(task.start, *task.box))
    held, values = one.completed(lower == upper, lower)
    is_whole = held.all(axis=1)
    if (upper < one.ends[0]).any() or (lower > one.ends[1]).any() or not one.is_met(values[is_whole]).all():
        raise ValueError(f"{one.name!r} is fixed or bounded outside its range: it must be {one.interior}.")
    is_inside = held | np.isfinite(one.free(start, held))
    if not (is_inside.all() and one.is_met(start[~is_whole]).all()):
        raise ValueError(f"The start of {one.name!r} must be {one.interior}, as its link requires.")
