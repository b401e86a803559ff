import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import gp_plots
from gp_model import GPRegressor
from kernels import Linear, Matern

rng = np.random.default_rng(0)
COST, SITE = r"$cost_\per$ unit", "_site"  # neither is valid mathtext or a legend label
FRAME = pd.DataFrame({COST: rng.uniform(0, 6, 460), SITE: rng.choice([r"$\a$", "_b"], 460)})
Y = (np.sin(FRAME[COST]) + (FRAME[SITE] == "_b") + 0.1 * rng.normal(size=460)).rename(r"$\y$")


@pytest.fixture(scope="module")
def model():
    return GPRegressor(Linear() + Matern()).fit(FRAME[:160], Y[:160])


@pytest.fixture(autouse=True)
def every_figure_can_be_drawn():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def test_the_fit_on_dates_reaches_into_the_future():
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=40)})
    y = np.sin(np.arange(40) / 5) + 0.05 * rng.normal(size=40)
    fitted, (_, given) = GPRegressor().fit(days[:30], y[:30]), plt.subplots()
    assert gp_plots.plot_fit(fitted, days[30:], y[30:], ax=given) is given
    curve, training, held_out = given.lines
    assert curve.get_xdata()[-1] == days["day"].iloc[-1]
    assert curve.get_ydata()[-1] == pytest.approx(fitted.predict(days[-1:])[0])
    np.testing.assert_array_equal(np.r_[training.get_ydata(), held_out.get_ydata()], y)


def test_the_fit_on_several_inputs_shows_predictions_from_refits(model):
    ax = gp_plots.plot_fit(model)
    np.testing.assert_allclose(
        ax.lines[0].get_data(), [model.check().mean(), Y[model.check().positions]]
    )
    assert ax.get_ylabel() == r"measured $\y$"


def test_relevance_bars_carry_the_names_as_typed(model):
    ax = gp_plots.plot_relevance(model)
    drawn = {
        t.get_text(): bar.get_width()
        for t, bar in zip(ax.get_yticklabels(), ax.patches, strict=True)
    }
    assert drawn == model.relevance_.to_dict()


def test_effects_follow_the_true_function(model):
    x, effect = gp_plots.plot_effect(model, COST).lines[0].get_data()
    assert np.std(effect - np.sin(x)) < 0.05
    ax = gp_plots.plot_effect(model, SITE)
    assert [label.get_text() for label in ax.get_xticklabels()] == [r"$\a$", "_b"]
    assert np.diff(ax.lines[0].get_ydata()) == pytest.approx(1, abs=0.1)
    with pytest.raises(ValueError, match="no input 'size'"):
        gp_plots.plot_effect(model, "size")


def test_calibration_is_the_coverage_of_the_intervals(model):
    above, below, _ = gp_plots.plot_calibration(model, FRAME[160:], Y[160:]).lines
    low, high = model.predict_interval(FRAME[160:], 1 - 2 * above.get_xdata()[39])
    assert above.get_ydata()[39] == pytest.approx(np.mean(Y[160:] > high))
    assert below.get_ydata()[39] == pytest.approx(np.mean(Y[160:] < low))
    with pytest.raises(ValueError, match="both X and y"):
        gp_plots.plot_calibration(model, FRAME)


def test_residuals_are_standardized_errors(model):
    mean, std = model.predict(FRAME[160:], return_std=True)
    drawn = gp_plots.plot_residuals(model, FRAME[160:], Y[160:], against=COST).lines[0].get_data()
    np.testing.assert_allclose(drawn, [FRAME[COST][160:], (Y[160:] - mean) / std], atol=0.25)


def test_components_add_up_to_the_prediction_where_the_other_inputs_are_held(model):
    axes, site = gp_plots.plot_components(model, along=COST), FRAME[SITE][:160].mode()[0]
    assert f"held at {SITE} = {site}" in axes[-1].get_xlabel()
    total = sum(ax.lines[0].get_ydata() for ax in axes) + model.intercept_
    rows = pd.DataFrame({COST: axes[0].lines[0].get_xdata(), SITE: site})
    np.testing.assert_allclose(total, model.predict(rows))


def test_the_calibration_band_is_binomial(model):
    ax = gp_plots.plot_calibration(model, FRAME[160:], Y[160:])
    x, y = ax.collections[0].get_paths()[0].vertices.T
    assert np.ptp(y[x == 0.5]) == pytest.approx(2 * 1.96 * np.sqrt(0.25 / 300), abs=0.005)


def test_outliers_are_ringed_and_long_names_and_legends_leave_the_data_alone():
    name = "how satisfied were you, all in all, with the service that you received? " * 3
    frame, y = pd.DataFrame({name: FRAME[COST][:30]}), np.sin(FRAME[COST][:30].to_numpy())
    y = y + 0.05 * rng.normal(size=30) + 9 * (np.arange(30) == 4)
    fitted = GPRegressor().fit(frame, pd.Series(y, name=name))
    assert gp_plots.plot_fit(fitted).lines[-1].get_ydata().tolist() == [y[4]]
    assert gp_plots.plot_residuals(fitted, against=name).lines[-1].get_xdata().tolist() == [
        frame[name][4]
    ]
    for plot in gp_plots.plot_fit, gp_plots.plot_relevance, gp_plots.plot_calibration:
        ax = plot(fitted)
        ax.figure.canvas.draw()
        assert min(ax.get_position().size) > 0.55
        if legend := ax.get_legend():
            box = legend.get_window_extent()
            assert not any(
                box.count_contains(ax.transData.transform(it.get_xydata())) for it in ax.lines
            )
    noise = GPRegressor().fit(frame, rng.normal(size=30))
    assert "no structure" in gp_plots.plot_relevance(noise).get_title()
