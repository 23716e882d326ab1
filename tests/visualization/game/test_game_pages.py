"""The game's page and its report, in Chromium."""

import numpy as np
import polars as pl
import pytest
from pages import open_page

from askwood import Notice, Player, identify
from askwood.learners.identification import tree
from askwood.visualization.game import page as game_page

KEYS = {True: "yes", False: "no", None: "unsure"}
PLAY = """(games) => games.map((keys) => {
  document.getElementById("again").click();
  return keys.map((key) => {
    document.getElementById(key).click();
    return document.getElementById("question").textContent;
  });
})"""


def test_game_accepts_mouse_and_keyboard(browser, animals_directory):
    with open_page(browser, animals_directory / "game.html", width=360, scheme="dark") as session:
        page = session.page
        assert page.text_content("#question") == "water?"
        page.click("#no")
        assert page.inner_text("#count") == "9 animals still possible"
        assert page.locator("#field li:not(.out)").count() == 9
        assert not session.violations()
        page.click("#back")
        page.keyboard.press("?")
        assert page.inner_text("#count") == "16 animals still possible"
        while page.is_visible("#yes"):
            asked = page.text_content("#question")
            assert asked != "water?"
            page.keyboard.press("y" if asked in ("flies?", "fur?", "hunts?", "legs?") else "n")
        assert page.text_content("#question") == "Bat"
        assert session.overflow() <= 0


@pytest.mark.parametrize(
    ("table", "settings"),
    [
        ("elements", {"optimal": True, "time_limit": 0.1}),
        ("pokemon", {"blanks": "none", "ties": "random", "costs": {"type_2": 1.5}}),
        ("country_flags", {"numbers": "always", "frequency": "colours"}),
    ],
)
@pytest.mark.filterwarnings("ignore::askwood.Notice")
def test_page_matches_python_player(browser, shared_data, tmp_path, table, settings):
    game = identify(shared_data / "identify" / f"{table}.csv", "name", **settings)
    (tmp_path / "game.html").write_text(game_page.render_game_page(game.model))
    player, rng, games, screens = Player(game), np.random.default_rng(0), [], []
    for _ in range(40):
        player.restart()
        games.append([])
        screens.append([])
        while player.question:
            player.answer(answer := [True, False, None][rng.choice(3, p=[0.4, 0.4, 0.2])])
            games[-1].append(KEYS[answer])
            screens[-1].append(player.question or player.verdict)
    with open_page(browser, tmp_path / "game.html") as session:
        assert session.page.evaluate(PLAY, games) == screens


def test_report_contents(browser, animals_directory):
    with open_page(browser, animals_directory / "report.html", width=360) as session:
        page = session.page
        openings = page.locator("#openings tbody tr").all_inner_texts()
        assert openings[0].split() == ["water?", "asked", "first", "7", "against", "9", "56%"]
        assert openings[-1].split() == ["flies?", "3", "against", "13", "81%"]
        widths = page.eval_on_selector_all("#icicle > div", "all => all.map(e => e.offsetWidth)")
        assert np.divide(widths[:3], widths[0]) == pytest.approx([1, 7 / 16, 9 / 16], abs=0.002)
        assert page.locator("#icicle .end").count() == page.locator("#items tbody tr").count() == 16
        assert "Octopus" in page.text_content(".tree-viewer")
        assert not session.violations()
        assert session.overflow() <= 0


def test_user_text_is_escaped(browser, tmp_path):
    names, trait = ["</script><b>O'Brien", "=1+1", "größe"], 'R&D <"m">'
    (tmp_path / "words.toml").write_text('title = "<i>Who?</i>"\n')
    table = pl.DataFrame({"name": names, trait: ["<u>", "$x$", "$x$"]})
    identify(table, "name", wordings=tmp_path / "words.toml").save(tmp_path)
    with open_page(browser, tmp_path / "game.html") as session:
        assert session.page.text_content("h1") == "<i>Who?</i>"
        assert session.page.text_content("#question") == f"{trait}: $x$?"
        assert session.page.evaluate(PLAY, [["no"], ["yes"]]) == [[names[0]], ["=1+1 or größe"]]
    with open_page(browser, tmp_path / "report.html") as session:
        assert session.page.locator("#items td:first-child").all_text_contents() == names
        assert session.page.locator("u, i").count() == 0


def test_capped_game_too_large_for_a_page_gets_a_report(examples, tmp_path, monkeypatch):
    monkeypatch.setattr(game_page, "MAX_PAGE_SIZE", 10)
    monkeypatch.setattr(tree, "MAX_DEPTH", 2)
    with pytest.warns(Notice, match="too large for a game page"):
        paths = identify(examples / "animals.csv", "animal").save(tmp_path)
    assert [path.name for path in paths] == ["model.askwood", "report.html"]
    assert "chosen during play" in paths[1].read_text()
