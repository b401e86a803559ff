"""From the saved form of any earlier version to today's."""

from collections.abc import Callable

import numpy as np

from gpbo.estimators.storage.archive import CLASSIFIER, REGRESSOR, Arrays, Header

_MIXING_OVER_JOHNSON = 0.7  # between the weights of tails with about the same quantiles


def migrate(header: Header, arrays: Arrays, name: object) -> None:
    """In place. The form of a later release is refused."""
    if header["version"] > (version := current_version(header["format"])):
        raise ValueError(
            f"{name} was saved by a newer gpbo, in format version {header['version']}; this one "
            f"reads up to version {version}. Upgrade gpbo."
        )
    for step in MIGRATIONS[header["format"]][header["version"] - 1 :]:
        step(header, arrays)


def current_version(format: str) -> int:
    """The one that is written."""
    return 1 + len(MIGRATIONS[format])


def _regressor_from_1(header: Header, arrays: Arrays) -> None:
    """One set of hyperparameters, even noise, complete rows, and a plain or a log scale."""
    log, mean = header["target"]["log"], header["target"]["offset"]
    y = arrays.get("y", np.exp(mean + header["target"]["variance"] / 2) if log else mean)
    header.update(
        kernels=[header["kernel"]],
        warp={"shifts": (0.0, np.inf), "limits": (0.0, np.inf)} if log else {},
        mean=mean,
        target_mean=float(np.mean(y)),
        structure=np.inf,
        typical_y_std=0.0,
    )
    arrays.update(
        noises=[header["noise"]], donors=arrays["reference_rows"], outliers=np.empty(0, int)
    )
    if "X" in arrays:
        arrays.update(gaps=np.isnan(arrays["X"]), y_std=0 * y, own_variance=0 * y)
    if header["method"] == "sparse":
        arrays.update({name: arrays[name][None] for name in ("chol", "alpha", "inducing_chol")})


def _regressor_from_2(header: Header, arrays: Arrays) -> None:
    """Gaussian tails, values on a limit taken as they are, and zoned dates on the UTC clock."""
    if "y" in arrays:
        arrays["stand_in_shift"] = arrays["stand_in_variance"] = np.zeros(len(arrays["y"]))
    header.update(tail_weight=0.0, widening=1.0)
    header["fields"] = [field | {"zone": "UTC"} for field in header["fields"]]


def _regressor_from_3(header: Header, arrays: Arrays) -> None:
    """Other names, no classes or counts, Johnson's tails, a knee at twice the highest value."""
    warp, weight = header["warp"], _MIXING_OVER_JOHNSON * header["tail_weight"]
    knee, floor = warp.pop("knee", np.inf), warp.get("anchors", [0.0])[0]
    header |= {"sharpness": 1.0, "classes": [], "classes_dtype": "f8", "step": 0.0}
    header["tails"] = {"weight": weight, "latent_weight": weight} if weight else None
    header |= {"highest": (knee + floor) / 2 if np.isfinite(knee) else None, "doubts_limits": False}
    arrays |= {"counts": np.empty(0, int), "order": np.empty(0, int), "mean": header["mean"]}
    if "y" in arrays:
        arrays["site_inflation"] = arrays["site_offset"] = np.zeros(len(arrays["y"]))
    names = {"donors": "imputer_rows", "own_variance": "known_variance"}
    for name in list(arrays):
        new = name.replace("stand_in", "site").replace("spread", "heteroscedasticity")
        arrays[names.get(name, new)] = arrays.pop(name)


def _classifier_from_1(header: Header, arrays: Arrays) -> None:
    """A form of its own, whose sites held their values and what gaps add."""
    n = int(arrays["counts"].sum())
    header |= {"warp": {}, "search": None, "converged": True, "n_iter": 0, "n_rows": n}
    header |= dict.fromkeys(["target_mean", "noise", "typical_y_std"], 0.0)
    header |= {"widening": 1.0, "highest": None, "doubts_limits": False}
    arrays |= {"mean": arrays["means"], "imputer_rows": arrays["donors"], "noises": [0.0]}
    arrays["outliers"] = arrays["order"] = np.empty(0, int)
    if "X" in arrays:
        y = arrays["codes"].astype(float)
        value, variance = arrays.get("sites", [y, 0 * y])
        arrays |= {"y": y, "y_std": 0 * y, "known_variance": 0 * y}
        arrays |= {"site_shift": value - y, "site_variance": variance}
        arrays["site_inflation"] = arrays["site_offset"] = 0 * y


def _without_calendar(header: Header, arrays: Arrays) -> None:
    """A regressor's 4 or a classifier's 2: no blank targets, cyclic noise or later changes."""
    header |= {"time": None, "day_variation": 0.0}
    arrays["blanks"] = np.empty(0, int)
    if "heteroscedasticity_starts" in arrays:
        arrays["heteroscedasticity_periods"] = 0 * arrays["heteroscedasticity_starts"]


def _without_weights(header: Header, arrays: Arrays) -> None:
    """A regressor's 5 or a classifier's 3: every row counts once."""
    if "y" in arrays:
        arrays["weights"] = np.ones(len(arrays["y"]))


# The first changes version 1, in place, into version 2, and so on.
MIGRATIONS: dict[str, list[Callable[[Header, Arrays], None]]] = {
    REGRESSOR: [
        _regressor_from_1,
        _regressor_from_2,
        _regressor_from_3,
        _without_calendar,
        _without_weights,
    ],
    CLASSIFIER: [_classifier_from_1, _without_calendar, _without_weights],
}
