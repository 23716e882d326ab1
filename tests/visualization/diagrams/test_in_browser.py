import base64
import io
import json
from dataclasses import replace
from pathlib import Path

import font_roboto
import numpy as np
import polars as pl
import pytest
from PIL import Image, ImageFilter

import askwood
from askwood import draw

FIND_LAYOUT_ERRORS = Path(__file__).with_name("layout_errors.js").read_text()
PHRASES = [
    "あなたは週末に家で本を読むよりも友達と外へ出かけるほうが好きですか",
    "Насколько вы удовлетворены ШИРОЧАЙШИМ выбором щедрых жареных шашлыков?",
    "هل تفضل قضاء عطلة نهاية الأسبوع في المنزل مع العائلة؟",
    "האם אתה מעדיף לבלות את סוף השבוע בבית?",
    "ΠΟΣΟ ΣΥΧΝΑ ΤΑΞΙΔΕΥΕΤΕ ΜΕ ΑΕΡΟΠΛΑΝΟ",
    "주말에 집에서 책을 읽는 것을 좋아하십니까",
    "Bạn có thường xuyên đi du lịch nước ngoài không",
    "🐈🐕🦜 👩‍👩‍👧‍👦 🇯🇵 ❤️ pets",
    "Donaudampfschifffahrtsgesellschaftskapitänswitwenrentenauszahlungsstelle",
    "W" * 60,
    "very long " * 80,
]


@pytest.fixture(scope="module")
def find_layout_errors(browser):
    with browser.new_context(offline=True) as context:
        page = context.new_page()

        def check(*pictures):
            page.set_content("".join(picture.svg for picture in pictures))
            return page.evaluate(FIND_LAYOUT_ERRORS)

        yield check


def test_the_check_sees_text_that_is_too_big(find_layout_errors):
    picture = draw(askwood.TreeClassifier().fit([[0], [1]], ["first", "second"]))
    enlarged_svg = replace(picture, svg=picture.svg.replace('font-size="11"', 'font-size="40"'))
    assert {error.split(":")[0] for error in find_layout_errors(enlarged_svg)} >= {
        "spills",
        "overlaps",
    }


def test_no_text_overlaps_on_any_public_table(find_layout_errors, shared_data):
    for entry in json.loads((shared_data / "tables" / "manifest.json").read_text()):
        frame = pl.read_parquet(shared_data / "tables" / entry["file"])
        frame = frame.sample(min(len(frame), 3000), seed=0)
        kind = askwood.TreeRegressor if entry["task"] == "regression" else askwood.TreeClassifier
        tree = kind(max_depth=6).fit(frame.drop(entry["target"]), frame[entry["target"]])
        down, right = (
            draw(tree, direction="down"),
            draw(tree, max_depth=3, data=frame, direction="right"),
        )
        assert find_layout_errors(down, right) == [], entry["file"]


def test_no_text_overlaps_in_any_script(find_layout_errors):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({phrase: rng.choice(PHRASES, 300) for phrase in PHRASES})
    y = pl.Series(PHRASES[0], rng.choice(PHRASES, 300))
    tree = askwood.TreeClassifier(max_depth=5).fit(frame, y)
    forest = askwood.ForestClassifier(n_estimators=8, max_depth=2).fit(frame, y)
    table = askwood.ObliviousBoostClassifier(n_estimators=2, max_depth=3, early_stopping=False)
    assert find_layout_errors(draw(table.fit(frame, y.replace(PHRASES[3:], PHRASES[0])))) == []
    assert (
        find_layout_errors(draw(tree), draw(tree, data=frame, y=y, max_depth=3), draw(forest)) == []
    )


def test_a_png_looks_as_its_svg_does_in_a_browser(browser, examples):
    def seen(png):
        image = Image.open(io.BytesIO(png)).convert("RGB").filter(ImageFilter.BoxBlur(5))
        return np.asarray(image, int)

    table = askwood.read_table(examples / "signups.csv")
    X, y = table.drop("plan"), table["plan"]
    pictures = [
        draw(askwood.TreeClassifier().fit(X, y), data=table, row=X[0], max_depth=2),
        draw(askwood.ForestRegressor(n_estimators=2).fit(X, np.arange(16)), direction="right"),
        draw(askwood.ObliviousBoostClassifier(n_estimators=2, max_depth=2).fit(X, y)),
    ]
    fonts = "".join(
        f"@font-face {{ font-family: Helvetica; font-weight: {weight}; "
        f"src: url(data:font/ttf;base64,{base64.b64encode(Path(file).read_bytes()).decode()}) }}"
        for weight, file in ((400, font_roboto.Roboto), (700, font_roboto.RobotoBold))
    )
    with browser.new_context(offline=True, device_scale_factor=2) as context:
        page = context.new_page()
        for picture in pictures:
            page.set_content(f"<style>{fonts}</style>{picture.svg}")
            gap = abs(seen(page.locator("svg").screenshot()) - seen(picture.png(2)))
            assert gap.max() < 80  # of 255; letters may sit a pixel apart
