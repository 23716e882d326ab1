"""The parameter names that docs/coming-from.md sets side by side exist."""

import inspect
import re

import pytest
from lightgbm.basic import _ConfigAliases
from sklearn.ensemble import HistGradientBoostingClassifier
from xgboost import XGBClassifier

import askwood

BOOSTERS = (askwood.BoostClassifier, askwood.BoostRegressor, askwood.ObliviousBoostClassifier)
LIGHTGBM = _ConfigAliases._get_all_param_aliases().values()
KNOWN = {
    "askwood": {name for each in BOOSTERS for name in inspect.signature(each).parameters},
    "scikit-learn (histogram)": set(HistGradientBoostingClassifier().get_params()),
    "XGBoost": set(XGBClassifier().get_params()),
    "LightGBM": {"class_weight"}.union(*LIGHTGBM),
}


@pytest.mark.parametrize("library", KNOWN)
def test_the_names_are_real(examples, library):
    page = (examples.parent / "docs" / "coming-from.md").read_text(encoding="utf-8")
    table = page[page.index("| askwood |") :].partition("\n\n")[0]
    header, *rows = (line.split("|") for line in table.split("\n"))
    column_index = [cell.strip() for cell in header].index(library)
    named = {name for row in rows[1:] for name in re.findall(r"`(\w+)`", row[column_index])}
    assert len(named) > 10
    assert not named - KNOWN[library]
