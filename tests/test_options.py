"""The options that editors offer, that `help` explains and that a call accepts are the same."""

import dataclasses
import inspect
import re
from typing import get_args, get_type_hints

import numpy as np
import pytest

import jaxlm
from jaxlm.families import find_family
from jaxlm.options import NAMES, FamilyName, LinkName, Options

X, y = np.ones((3, 1)), np.arange(3.0)
CALLS = {
    jaxlm.fit: ("y ~ 1", {"y": y}),
    jaxlm.fit_arrays: (X, y),
    jaxlm.screen: (X, y, y[None]),
    jaxlm.fit_curve: (lambda x, a: a * x, y, y, {"a": 1.0}),
    jaxlm.mle: (lambda mu, y: -((y - mu) ** 2), 0.0, y),
    jaxlm.solve: (X, y),
    jaxlm.solve_mle: (lambda mu, y: -((y - mu) ** 2), 0.0, y),
}
each_function = pytest.mark.parametrize("function", CALLS, ids=lambda function: function.__name__)


def typed(function):
    (options,) = get_args(get_type_hints(function)["options"])
    return list(options.__annotations__)


def arguments(function):
    return list(inspect.signature(function).parameters)[:-1]


def refusal(function, **options):
    with pytest.raises(ValueError) as error:
        function(*CALLS[function], **options)
    return str(error.value)


@each_function
def test_help_explains_every_argument_and_option(function):
    explained = re.findall(r"^    (\w+): \S", function.__doc__, re.MULTILINE)
    assert explained == [*arguments(function), *typed(function)]


@each_function
def test_just_the_typed_options_are_accepted(function):
    for name in set(NAMES) - set(arguments(function)):
        message = refusal(function, **{"tol": -1, name: object()})  # so that nothing is fitted
        assert bool(re.search("does not apply|takes no link", message)) == (name not in typed(function)), name


@each_function
def test_an_unknown_option_is_answered_with_the_functions_own(function):
    known = [*arguments(function)[len(CALLS[function]) :], *typed(function)]
    assert refusal(function, zzz=1).endswith(f"The options are: {', '.join(known)}.")


def test_no_option_is_suggested_that_would_be_refused():
    assert "'weights'" not in refusal(jaxlm.mle, wieghts=y)
    assert "Did you mean 'in_axes'?" in refusal(jaxlm.mle, in_axis=0)


def test_every_option_is_kept():
    assert {field.name for field in dataclasses.fields(Options)} == set(NAMES) - {"link", "power"}


@pytest.mark.parametrize(("names", "wanted"), [(FamilyName, ("?",)), (LinkName, ("gaussian", "?"))])
def test_the_literal_names_are_those_that_exist(names, wanted):
    with pytest.raises(ValueError) as error:
        find_family(*wanted)
    assert set(str(error.value).partition("are: ")[2].rstrip(".").split(", ")) == set(get_args(names))
