"""Draw the manual's pictures. Run from the repository root: python docs/images/make.py"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import askwood

HERE = Path(__file__).parent

friends = askwood.read_table("examples/friends.csv")
answers, vibe = friends.drop("vibe"), friends["vibe"]

tree = askwood.TreeClassifier(max_depth=3, min_samples_leaf=5).fit(answers, vibe)
askwood.draw(askwood.simplify(tree), HERE / "tree.svg", title="Will we get along?")

small = askwood.TreeClassifier(max_depth=2).fit(answers, vibe)
askwood.draw(small, HERE / "detailed.svg", data=friends, row=answers[0])

signups = askwood.read_table("examples/signups.csv")
plans = askwood.TreeClassifier(criterion="entropy", categories="one")
plans.fit(signups.drop("plan"), signups["plan"])
askwood.draw(plans, HERE / "signups.svg")
askwood.draw(askwood.prune(plans, min_gain=0.9), HERE / "signups-pruned.svg", title="min_gain=0.9")

with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
    askwood.learn("examples/friends.csv", "vibe", wordings="examples/friends.toml").save(folder)
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(
        viewport={"width": 600, "height": 500}, device_scale_factor=2, reduced_motion="reduce"
    )
    page.goto(Path(folder, "quiz.html").as_uri())
    page.click("#start")
    for digit in "7486":
        page.keyboard.press(digit)
    page.locator("main").screenshot(path=HERE / "quiz.png")

    command = [sys.executable, "-m", "askwood", "app", "--no-browser"]
    environment = os.environ | {"ASKWOOD_DATA_DIR": folder}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            page = browser.new_page(viewport={"width": 1000, "height": 700})
            page.set_default_timeout(600_000)
            page.goto(server.stdout.readline().strip())
            page.get_by_role("button", name="Will we get along?").click()
            page.get_by_role("link", name="Learn", exact=True).click()
            page.get_by_role("button", name="Learn").click()
            page.get_by_role("link", name="Next: try it").click()
            page.locator(".reasons").wait_for()
            page.screenshot(path=HERE / "app.png")
        finally:
            server.terminate()
