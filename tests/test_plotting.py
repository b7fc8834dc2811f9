import numpy as np
import pytest
from helpers import assert_close, small_map
from matplotlib import pyplot

from qml_adaptive_lo import AdaptiveInterferometer
from qml_adaptive_lo.plotting import plot_distribution, plot_gram


@pytest.fixture
def ax():
    figure, axes = pyplot.subplots()
    yield axes
    figure.canvas.draw()  # fails on a label that cannot be typeset
    pyplot.close(figure)


def texts(ax):
    return [text.get_text() for text in ax.texts]


def arrows(ax):
    return sum(hasattr(text, "arrow_patch") for text in ax.texts)


def test_a_feature_map_shows_its_data_outcome_and_feed_forward(ax):
    assert small_map(outcome=(1, 0, 2)).draw(ax=ax) is ax
    assert {"$U_{0}(x)$", "$U_{2}(x, p_1, p_2)$", "$p_{3}=2$"} <= set(texts(ax))
    assert arrows(ax) == 6


def test_fixed_stages_have_no_wires_and_identities_no_box(ax):
    AdaptiveInterferometer([np.eye(3), None, np.eye(1), None], (2, 0, 1), (2, 0, 1)).draw(ax)
    assert [text for text in texts(ax) if "U" in text] == ["$U_{0}$", "$U_{2}$"]
    assert arrows(ax) == 0


def test_the_gram_matrix_is_ordered_by_class_and_labels_stay_text(ax):
    matrix = np.array([[1, 0.1, 0.9], [0.1, 1, 0.2], [0.9, 0.2, 1]])
    plot_gram(matrix, ["$b^$", "a", "$b^$"], ax)
    assert_close(ax.images[0].get_array(), [[1, 0.9, 0.1], [0.9, 1, 0.2], [0.1, 0.2, 1]])


def test_a_distribution_shows_its_likeliest_patterns(ax):
    plot_distribution({(0, 1): 0.5, (1, 0): 0.1, (2, 0): 0.4}, ax, most=2)
    assert [bar.get_height() for bar in ax.patches] == [0.5, 0.4]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0,1", "2,0"]
