"""Compiled code in a process that lives long."""

import gc

import jax
import numpy as np

from gpbo.core import compilation


def test_only_the_latest_programs_are_kept_and_the_users_are_left_alone(monkeypatch, compilations):
    def alive():
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    monkeypatch.setattr(compilation, "MAX_PROGRAMS", 3)
    ours, theirs = compilation.quick_jit(lambda x: 2 * x), jax.jit(lambda x: 3 * x)
    theirs(np.ones(1))
    before = alive()
    for size in [1, 2, 1, 3, 1, 4, 1, 5, 1, 6]:
        assert ours(np.ones(size)).tolist() == [2] * size
    assert alive() == before + 3
    theirs(np.ones(1))
    assert len(compilations) == 1 + 6  # what is in use stayed, and so did the user's
