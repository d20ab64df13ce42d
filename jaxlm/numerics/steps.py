"""A jaxpr as a flat list of steps, which runs in NumPy or in JAX.

Autodiff repeats most of its work, and multiplies by many ones. What is left here, once calls are inlined and
constants folded, is quicker both to interpret and to compile.
"""

from collections.abc import Hashable, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from jaxlm.numerics import logarithm, primitives

_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call")
_NEUTRAL = {"mul": 1, "div": 1, "add": 0, "add_any": 0, "sub": 0}  # as the second operand
_NOT_BROADCASTING = ("select_n", "clamp", "add_any")
_MOST_FOLDED = 64  # entries; a larger constant is cheaper to compute than to compile in


class NeedsCompiling(Exception):
    """A traced function uses a primitive that has no rule in NumPy."""


class _Step(NamedTuple):
    equation: JaxprEqn
    operands: tuple[int, ...]  # values are known by their numbers
    results: tuple[int, ...]


class Steps:
    def __init__(self, closed: ClosedJaxpr) -> None:
        self._inputs = self._count = len(closed.jaxpr.invars)
        self._constants: dict[int, Any] = {}
        self._known: dict[Hashable, tuple[int, ...]] = {}
        self._steps: list[_Step] = []
        with np.errstate(all="ignore"):
            self._outputs = self._inline(closed, range(self._inputs))
        self._steps = _live(self._steps, self._outputs)

    @cached_property
    def work(self) -> int:
        """The number of entries that the steps compute."""
        sizes: list[list[int]] = [
            [v.aval.size for v in (*step.equation.invars, *step.equation.outvars)] for step in self._steps
        ]
        return sum(max(own, default=0) for own in sizes)

    @cached_property
    def is_scalar(self) -> bool:
        """Whether every step works on single numbers, so that arrays of them need only broadcast."""
        return all(is_elementwise(s.equation) and not s.equation.outvars[0].aval.shape for s in self._steps)

    @property
    def is_entrywise(self) -> bool:
        """Whether each entry of a result depends only on the entries of the inputs that broadcast to it."""
        equations = [step.equation for step in self._steps]
        return all(is_elementwise(e) or e.primitive.name == "broadcast_in_dim" for e in equations)

    @property
    def runs_in_numpy(self) -> bool:
        return self._plan is not None

    def in_numpy(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Run on arrays that have two batch axes after their own."""
        if self._plan is None:
            raise NeedsCompiling
        constants, plan, outputs = self._plan
        slots = [*inputs, *constants]
        for rule, operands, result in plan:
            slots[result] = rule(*[slots[i] for i in operands])
        return [np.atleast_2d(slots[i]) for i in outputs]

    def in_jax(self, inputs: Sequence[jax.Array]) -> list[jax.Array]:
        """Run on one set of inputs, or if `is_scalar`, on any that broadcast. Custom derivatives are lost."""
        values = self._constants | dict(enumerate(inputs))
        for equation, numbers, results in self._steps:
            primitive, operands = equation.primitive, [values[i] for i in numbers]
            if self.is_scalar and primitive.name in _NOT_BROADCASTING:
                shape = np.broadcast_shapes(*(a.shape for a in operands))
                operands = [a if a.shape == shape else jnp.broadcast_to(a, shape) for a in operands]
            if faster := logarithm.replacement(primitive.name, equation.outvars):
                computed = faster(*operands)
            else:
                computed = primitive.bind(*operands, **equation.params)
            values.update(zip(results, computed if primitive.multiple_results else [computed], strict=True))
        return [values[i] for i in self._outputs]

    def _inline(self, closed: ClosedJaxpr, inputs: Sequence[int]) -> list[int]:
        jaxpr = closed.jaxpr
        numbers = dict(zip(jaxpr.invars, inputs, strict=True))
        numbers.update(zip(jaxpr.constvars, map(self._constant, closed.consts), strict=True))

        def number(atom: Any) -> int:
            is_literal = isinstance(atom, Literal)
            return self._constant(np.asarray(atom.val, atom.aval.dtype)) if is_literal else numbers[atom]

        for equation in jaxpr.eqns:
            operands = tuple(map(number, equation.invars))
            if equation.primitive.name in _CALLS:
                settings = equation.params
                results = self._inline(settings.get("jaxpr") or settings["call_jaxpr"], operands)
            else:
                results = list(self._simplified(equation, operands) or self._added(equation, operands))
            numbers.update(zip(equation.outvars, results, strict=True))
        return [*map(number, jaxpr.outvars)]

    def _constant(self, value: Any) -> int:
        value = np.asarray(value) if isinstance(value.dtype, np.dtype) else value  # a random key is not
        is_number = isinstance(value, np.ndarray) and not value.ndim
        key = (value.dtype, value.tobytes()) if is_number else id(value)
        if key not in self._known:
            self._known[key] = self._new(1)
            self._constants[self._count - 1] = value
        return self._known[key][0]

    def _new(self, count: int) -> tuple[int, ...]:
        self._count += count
        return tuple(range(self._count - count, self._count))

    def _simplified(self, equation: JaxprEqn, operands: tuple[int, ...]) -> tuple[int, ...] | None:
        """Return the equation's result if it is an operand or a constant."""
        if len(equation.outvars) != 1:
            return None
        name, result = equation.primitive.name, equation.outvars[0].aval
        known = [self._constants.get(i) for i in operands]
        scalars = [a.item() if isinstance(a, np.ndarray) and not a.ndim else None for a in known]
        if name in ("stop_gradient", "copy") or (name == "integer_pow" and equation.params["y"] == 1):
            return operands
        if name == "convert_element_type" and equation.invars[0].aval.dtype == result.dtype:
            return operands
        if name == "select_n" and scalars[0] is not None:
            return (operands[1 + scalars[0]],)
        if name in _NEUTRAL and scalars[1] == _NEUTRAL[name]:
            return operands[:1]
        if name in _NEUTRAL and scalars[0] == _NEUTRAL[name] and name not in ("div", "sub"):
            return operands[1:]
        is_constant = all(isinstance(value, np.ndarray) for value in known)
        if not is_constant or equation.primitive.multiple_results or not (rule := _rule(equation)):
            return None
        if result.size > _MOST_FOLDED:
            return None
        value = np.asarray(rule(*map(_with_batch_axes, known)), result.dtype)
        return (self._constant(value.reshape(result.shape)),)

    def _added(self, equation: JaxprEqn, operands: tuple[int, ...]) -> tuple[int, ...]:
        """Return the results of a new step, or of an earlier one that is the same."""
        # Other primitives may hold whole programs, or have effects.
        same = _rule(equation) and (equation.primitive, operands, repr(equation.params))
        results = self._known.get(same) or self._new(len(equation.outvars))
        if same not in self._known:
            self._steps.append(_Step(equation, operands, results))
        if same:
            self._known[same] = results
        return results

    @cached_property
    def _plan(self) -> tuple[list[Any], list[tuple[primitives.Rule, list[int], int]], list[int]] | None:
        """Give each value a slot, and reuse those of dead values, so that few arrays are alive at once."""
        calls: list[tuple[primitives.Rule, Sequence[int], int]] = []
        for equation, operands, results in self._steps:
            if (rule := _rule(equation)) is None:
                return None
            if equation.primitive.multiple_results:
                (whole,) = self._new(1)
                calls.append((rule, operands, whole))
                calls += [(itemgetter(i), [whole], result) for i, result in enumerate(results)]
            else:
                calls.append((rule, operands, results[0]))
        last_use = {i: place for place, (_, operands, _) in enumerate(calls) for i in operands}
        slots = {i: slot for slot, i in enumerate([*range(self._inputs), *self._constants])}
        plan, free, count = [], list[int](), len(slots)
        for place, (rule, numbers, result) in enumerate(calls):
            free += {slots[i] for i in numbers if last_use[i] == place and i not in self._outputs}
            slots[result], count = (free.pop(), count) if free else (count, count + 1)
            plan.append((rule, [slots[i] for i in numbers], slots[result]))
        constants = [*map(_with_batch_axes, self._constants.values())]
        spare = [None] * (count - self._inputs - len(constants))
        return constants + spare, plan, [slots[i] for i in self._outputs]


def _rule(equation: JaxprEqn) -> primitives.Rule | None:
    types: list[Any] = [getattr(var.aval, "dtype", None) for var in (*equation.outvars, *equation.invars)]
    if not equation.outvars or not all(isinstance(one, np.dtype) and one.kind in "bif" for one in types):
        return None
    if equation.primitive.name == "bitcast_convert_type" and types[0].itemsize != types[1].itemsize:
        return None  # it would change the shape
    return primitives.rule_for(equation.primitive.name, equation.params, types[0])


def is_elementwise(equation: JaxprEqn) -> bool:
    name, settings = equation.primitive.name, equation.params
    return bool(_rule(equation) and primitives.elementwise(name, settings, equation.outvars[0].aval.dtype))


def _with_batch_axes(constant: Any) -> Any:
    return constant[..., None, None] if constant.ndim else constant


def _live(steps: list[_Step], outputs: Sequence[int]) -> list[_Step]:
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if step.equation.effects or needed.intersection(step.results):
            needed.update(step.operands)
            kept.append(step)
    return kept[::-1]
