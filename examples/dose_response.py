"""Dose-response curves for 2,000 simulated compounds from one long table. A fifth of them do nothing.

Each compound has its own number of wells, and some wells have a dose of 0.
"""

import warnings

import numpy as np
import pandas as pd

import jaxlm


def hill(dose, top, bottom, ec50, slope):
    return bottom + (top - bottom) / (1 + (dose / ec50) ** slope)


def constant(dose, level):
    return level


def simulate(compounds, rng):
    doses = np.tile(np.r_[0, np.geomspace(1e-3, 1e2, 9)], 3)
    truth = pd.DataFrame({"compound": [f"C{i:04}" for i in range(compounds)], "top": 100.0})
    truth["bottom"] = np.where(np.arange(compounds) % 5 == 4, 100, rng.uniform(0, 30, compounds))
    truth["ec50"], truth["slope"] = 10 ** rng.uniform(-1.5, 0.5, compounds), rng.uniform(0.7, 1.5, compounds)
    wells = truth.merge(pd.DataFrame({"dose": doses}), how="cross").sample(frac=0.9, random_state=rng)
    mean = wells.bottom + (wells.top - wells.bottom) / (1 + (wells.dose / wells.ec50) ** wells.slope)
    return wells[["compound", "dose"]].assign(response=rng.normal(mean, 5)), truth


def main(compounds=2000):
    wells, truth = simulate(compounds, np.random.default_rng(0))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxlm.FitWarning)  # a flat curve has no EC50, as its status says
        curves = jaxlm.fit_curve(
            hill,
            wells.dose,
            wells.response,
            {"top": 100, "bottom": 10, "ec50": 0.3, "slope": 1},
            by=wells.compound,
            links={"ec50": "log"},
            bounds={"bottom": (-50, 150), "ec50": (1e-4, 1e3), "slope": (0.3, 5)},
        )
    flat = jaxlm.fit_curve(constant, wells.dose, wells.response, {"level": 100}, by=wells.compound)
    # A flat curve leaves ec50 and slope open, so this test is only a rough one. Ask much of it.
    active = curves.lr_test(flat).pvalue < 1e-5

    low, high = curves[active].confint(method="profile", names="ec50")[:, 0].T
    coverage = np.mean((low < truth.ec50[active]) & (truth.ec50[active] < high))
    print(curves, curves[active].tidy(terms="ec50").head(), sep="\n\n")
    print(f"\n{active.sum():,} compounds are active. The 95% limits hold the true EC50 for {coverage:.1%}.")
    return wells, curves, active


if __name__ == "__main__":
    main()
