import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from cases import CASES, fit_case, make_frame
from learned import LABELS, get_fitted_model, make_awkward_table, make_targets
from matplotlib.figure import Figure

import askwood
from askwood import AskwoodError, plot_dependence, plot_importances, plot_shap


def render_plot(plot, result, **options):
    """The axis, and every piece of text as it is finally drawn."""
    ax, picture = plot(result, Figure().subplots(), **options), io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(picture, format="svg")
    return ax, [
        entry.text for entry in ElementTree.fromstring(picture.getvalue()).findall(".//{*}text")
    ]


def test_importance_bars():
    result_values = askwood.importances(
        get_fitted_model("tree"), make_awkward_table()[0], make_targets(3)
    )
    ax, texts = render_plot(plot_importances, result_values)
    assert [bar.get_width() for bar in ax.patches] == result_values["importance"].to_list()
    assert {"$x$", 'R&D <"m">'} <= set(texts)


def test_shap_swarm_and_one_rows_bars():
    explained = askwood.shap_values(get_fitted_model("tree"), make_awkward_table()[0][:50])
    ax, texts = render_plot(plot_shap, explained, label=LABELS[0], top=1)
    values = explained.values[:, :, get_fitted_model("tree").target.classes.index(LABELS[0])]
    strongest = values[:, np.abs(values).mean(axis=0).argmax()]
    assert sorted(ax.collections[0].get_offsets()[:, 0]) == sorted(strongest)
    assert "effect on probability of O'Brien" in texts
    assert "$x$" in render_plot(plot_shap, explained)[1]
    first = askwood.reasons(get_fitted_model("tree"), make_awkward_table()[0][:1]).row(
        0, named=True
    )
    ax, texts = render_plot(plot_shap, explained, row=0)
    assert ax.patches[0].get_width() == pytest.approx(first["effect"])
    assert first["reason"] in texts
    with pytest.raises(AskwoodError, match="no row 50"):
        render_plot(plot_shap, explained, row=50)
    with pytest.raises(AskwoodError, match=r"askwood\.shap_values"):
        plot_shap(get_fitted_model("tree"))


@pytest.mark.parametrize(
    ("learner", "column", "expected_text"),
    [
        ("tree", "a[0]", "</script>"),
        ("booster", "$x$", "$x$"),
        ("oblivious", "distance, km", "typical y"),
    ],
)
def test_dependence_lines(learner, column, expected_text):
    result_values = askwood.partial_dependence(get_fitted_model(learner), column)
    ax, texts = render_plot(plot_dependence, result_values)
    plotted = ax.lines[-1].get_xdata() if result_values.feature.levels else ax.lines[-1].get_ydata()
    assert np.array_equal(plotted, result_values.average.reshape(len(plotted), -1)[:, -1])
    assert expected_text in texts


@pytest.mark.filterwarnings("ignore")
def test_the_shap_packages_plots_take_the_values():
    import shap
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    frame = make_awkward_table()[0][:20]
    two = askwood.shap_values(get_fitted_model("booster"), frame).to_shap()
    three = askwood.shap_values(get_fitted_model("tree"), frame).to_shap()
    for plot, values in (
        (shap.plots.bar, two),
        (shap.plots.beeswarm, three[:, :, "O'Brien"]),
        (shap.plots.waterfall, two[0]),
    ):
        labels = [
            entry.get_text() for entry in plot(values, show=False).figure.axes[0].get_yticklabels()
        ]
        pyplot.close("all")
        assert any("smokes" in label for label in labels)


@pytest.mark.filterwarnings("ignore")
def test_the_shap_packages_plots_show_the_rows_own_answers():
    import shap
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    hours, year = np.arange(200), np.tile(["2010", "2020"], 100)
    frame = {"hours": hours, "year": year, "same": ["k"] * 200}
    tree = askwood.TreeRegressor().fit(frame, hours + 50 * (year == "2010"))
    values = askwood.shap_values(tree, frame).to_shap()
    labels = shap.plots.bar(values[40], show=False).get_yticklabels()
    rendered_text = {" ".join(label.get_text().split()) for label in labels}
    assert rendered_text >= {"40 = hours", "2010 = year", "unused = same"}
    pyplot.close("all")
    assert len(shap.plots.scatter(values[:, "hours"], show=False).get_xticks()) < 20
    pyplot.close("all")


@pytest.mark.parametrize("case", CASES)
def test_hard_tables_draw(case):
    model, frame = fit_case("Tree", case), make_frame(CASES[case].rows)
    explained, name = askwood.shap_values(model, frame), frame.columns[-1]
    for plot, result, options in (
        (plot_shap, explained, {}),
        (plot_shap, explained, {"row": 0}),
        (plot_dependence, askwood.partial_dependence(model, name), {}),
    ):
        assert any(
            text.startswith(name) for text in render_plot(plot, result, **options)[1] if text
        )
