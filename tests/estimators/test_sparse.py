import numpy as np
import pandas as pd
import pytest

from gp_model import GPRegressor
from gpbo.estimators.fitting import large_tables, methods
from kernels import Linear, Matern

rng = np.random.default_rng(0)
NOISE = 0.1


def truth(X):
    return np.sin(X[:, 0]) * np.cos(X[:, 1]) + 0.3 * X[:, 0]


def table(n):
    X = rng.uniform(-3, 3, (n, 2))
    return X, truth(X) + NOISE * rng.normal(size=n)


X, Y = table(100)
X_TEST, Y_TEST = table(2000)


def test_with_inducing_points_at_the_data_it_is_the_exact_gp():
    options = {"noise_variance": 0.01, "fixed_noise": True}
    exact, sparse = (GPRegressor(n_inducing=m, **options).fit(X, Y) for m in (None, 100))
    assert (exact.method_, sparse.method_, sparse.n_inducing_) == ("exact", "sparse", 100)
    assert sparse.log_marginal_likelihood_ == pytest.approx(
        exact.log_marginal_likelihood_, abs=1e-4
    )
    for ours, expected in zip(
        *(m.predict(X_TEST[:50], return_cov=True) for m in (sparse, exact)), strict=True
    ):
        np.testing.assert_allclose(ours, expected, atol=1e-6)
    with pytest.warns(UserWarning, match="approximate"):
        np.testing.assert_allclose(sparse.loo(), exact.loo(), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"noise_variance": 0, "fixed_noise": True}])
def test_noise_free_data_is_interpolated(options):
    model = GPRegressor(method="sparse", **options).fit(X, truth(X))
    np.testing.assert_allclose(model.predict(X), truth(X), atol=1e-3)


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(methods, "MAX_EXACT_ROWS", 256)
    monkeypatch.setattr(methods, "MAX_SUBSET_ROWS", 1000)
    monkeypatch.setattr(methods, "SPARSE_SAMPLE_ROWS", 256)


def assert_good(model):
    low, high = model.predict_interval(X_TEST)
    assert np.std(model.predict(X_TEST) - Y_TEST) < 1.1 * NOISE
    assert 0.92 < np.mean((low < Y_TEST) & (high > Y_TEST)) < 0.98


@pytest.mark.parametrize(
    ("n", "method", "note"),
    [(1000, "subset", "fitted to 256 of the 1,000 rows"), (1001, "sparse", "lower bound")],
)
def test_the_method_follows_the_size_and_is_reported(small_limits, n, method, note):
    model = GPRegressor().fit(*table(n))
    assert model.method_ == method
    assert note in model.summary().loc["log_marginal_likelihood", "note"]
    assert_good(model)


@pytest.mark.parametrize("layout", ["shuffled", "sorted", "repeated", "mostly one row"])
def test_the_order_and_repetition_of_rows_do_not_matter(small_limits, layout):
    rows = table(12_000)[0]
    if layout == "sorted":
        rows = rows[np.argsort(rows[:, 0])]
    elif layout == "repeated":
        rows = np.repeat(rows[:400], 30, axis=0)
    elif layout == "mostly one row":
        rows[:11_000] = rows[0]
    y = truth(rows) + NOISE * rng.normal(size=len(rows))
    assert_good(GPRegressor(n_inducing=96).fit(rows, y))


def test_too_few_inducing_points_widen_the_intervals_honestly(small_limits):
    low, high = GPRegressor(n_inducing=10).fit(*table(3000)).predict_interval(X_TEST)
    assert 0.92 < np.mean((low < Y_TEST) & (high > Y_TEST)) < 0.99


def test_frames_and_kernel_algebra_work_and_the_saved_file_does_not_grow(small_limits, tmp_path):
    sizes = []
    for n in 2000, 20_000:
        rows, y = table(n)
        frame = pd.DataFrame(rows, columns=["a", "b"]).assign(site=rng.choice(["p", "q"], n))
        model = GPRegressor(Linear() + Matern(), n_inducing=96).fit(frame, y + (frame.site == "p"))
        model.save(tmp_path / "model.npz")
        sizes.append((tmp_path / "model.npz").stat().st_size)
    assert sizes[1] < 1.05 * sizes[0]
    loaded = GPRegressor.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.sample_y(frame[:5]), model.sample_y(frame[:5]))
    pd.testing.assert_series_equal(loaded.relevance_, model.relevance_)
    total = loaded.predict_components(frame[:5]).sum(axis=1) + loaded.intercept_
    np.testing.assert_allclose(total, model.predict(frame[:5]), atol=1e-6)
    with pytest.raises(ValueError, match="rows, which are gone"):
        loaded.loo()


def test_the_search_works_on_a_large_table(small_limits, monkeypatch):
    x = rng.uniform(0, 40, (5000, 1))
    y = np.sin(2 * np.pi * x[:, 0] / 1.7) + 0.1 * x[:, 0] + NOISE * rng.normal(size=5000)
    model = GPRegressor("auto", search_budget=6).fit(x, y)
    assert model.method_ == "along time" and "cycle of 1.70" in model.description_
    assert model.noise_variance_ == pytest.approx(NOISE**2, rel=0.1)


def test_a_rare_category_is_learned(small_limits):
    rows, y = table(20_000)
    frame = pd.DataFrame(rows, columns=["a", "b"]).assign(site=rng.choice(["p", "q"], len(y)))
    frame.loc[:9, "site"] = "rare"
    y += frame["site"].map({"p": 0, "q": 1, "rare": -2})
    model = GPRegressor(Matern(inputs=["a", "b"]) + Matern(inputs=["site"]), n_inducing=96)
    np.testing.assert_allclose(model.fit(frame, y).predict(frame[:10]), y[:10], atol=4 * NOISE)


@pytest.mark.parametrize("n", [1000, 3000], ids=["subset", "sparse"])
def test_outliers_gaps_and_uneven_noise_are_handled_on_all_rows(small_limits, n, tmp_path):
    draws = np.random.default_rng(0)
    rows = draws.uniform(-3, 3, (n + 2000, 2))
    y = truth(rows) + np.where(rows[:, 1] > 0, 0.3, 0.05) * draws.normal(size=len(rows))
    y[:n:100] += 20
    rows[5:n:20, 0] = np.nan
    GPRegressor().fit(rows[:n], y[:n]).save(tmp_path / "model")
    model = GPRegressor.load(tmp_path / "model")
    assert {*range(0, n, 100)} <= {*model.outliers_} and len(model.outliers_) <= n / 100 + 2
    low, high = model.predict_interval(rows[n:])
    assert 0.92 < np.mean((low < y[n:]) & (y[n:] < high)) < 0.985
    calm, wild = model.predict([[0, -2], [0, 2]], return_std=True)[1]
    assert (calm, wild) == pytest.approx((0.05, 0.3), rel=0.5)
    assert model.predict([[np.nan, -2]], return_std=True)[1] > 3 * calm


def test_there_are_inducing_points_for_every_one_of_many_categories(small_limits, monkeypatch):
    monkeypatch.setattr(methods, "DEFAULT_INDUCING", 64)
    draws = np.random.default_rng(0)
    shop = draws.integers(0, 300, 2000)
    frame = pd.DataFrame({"shop": pd.Categorical(shop), "x": draws.normal(size=2000)})
    y = draws.normal(size=300)[shop] + 0.5 * frame["x"] + NOISE * draws.normal(size=2000)
    model = GPRegressor().fit(frame[:1500], y[:1500])
    assert model.method_ == "sparse" and model.score(frame[1500:], y[1500:]) > 0.95
    assert np.sqrt(model.noise_variance_) == pytest.approx(NOISE, rel=0.2)


def test_inducing_points_are_added_until_they_hold_fine_detail(small_limits, monkeypatch):
    monkeypatch.setattr(methods, "DEFAULT_INDUCING", 16)
    monkeypatch.setattr(large_tables, "_MORE_POINTS", (32, 128, 512))
    model = GPRegressor(Matern(), method="sparse").fit(*table(2000))
    assert model.n_inducing_ == 128
    assert_good(model)


def test_values_on_a_floor_do_not_shrink_the_noise(small_limits):
    draws = np.random.default_rng(0)
    rows = draws.uniform(-3, 3, (1200, 2))
    y = np.maximum(truth(rows) + 0.2 * draws.normal(size=1200), 0)
    model = GPRegressor(n_inducing=96, target_transform=None, target_range=(0, None)).fit(rows, y)
    assert model.noise_variance_**0.5 == pytest.approx(0.2, rel=0.12)
