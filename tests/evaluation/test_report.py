"""`report.html` in a real browser."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from support import random_sessions, write_log

BROWSER, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
pytestmark = pytest.mark.skipif(not (BROWSER and DRIVER), reason="needs chromium and chromedriver")


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = BROWSER
    quiet = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    for flag in ["--headless", "--window-size=1100,900", *quiet, *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as chrome:
        yield chrome


def sections(browser, run):
    browser.get((run.path / "report.html").as_uri())
    assert browser.get_log("browser") == [] and not browser.find_elements(By.CSS_SELECTOR, "script, [src], [href]")
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    return {section.get_attribute("id"): section for section in browser.find_elements(By.TAG_NAME, "section")}


def test_a_tuned_run_shows_every_part_with_the_figures_of_its_metrics(browser, tuned):
    shown, test = sections(browser, tuned), tuned.metrics["test"]
    assert list(shown) == [
        "why",
        "figures",
        "reranker",
        "slices",
        "coverage",
        "tuning",
        "learning",
        "samples",
        "data",
        "timing",
    ]
    for system, figures in test["systems"].items():
        low, high = test["intervals"][system]["hr@20"]
        assert f"{system} {100 * figures['hr@20']:.2f} {100 * low:.2f} to {100 * high:.2f}" in shown["figures"].text
    gain = test["systems"]["two_stage"]["hr@20"] - test["systems"]["first_stage"]["hr@20"]
    assert f"On test {100 * gain:+.2f}" in shown["reranker"].text
    assert all(word in shown["slices"].text for word in ("Up to 5 clicks", "already in the session", "top fifth"))
    _, depth, _ = shown["tuning"].find_elements(By.TAG_NAME, "svg")
    marks = depth.find_elements(By.TAG_NAME, "circle")
    assert "Depth" in depth.text and len(marks) == 8
    winner, default = (depth.find_element(By.CSS_SELECTOR, f".{kind} circle").rect for kind in ("winner", "default"))
    assert winner["y"] < default["y"] and default["x"] == min(mark.rect["x"] for mark in marks)


def test_the_other_tasks_have_reports(browser, coca, run_job, lists_file):
    for run in (coca, run_job("task=rerank", f"data.path={lists_file}")):
        shown = sections(browser, run)
        assert {"figures", "reranker", "samples", "data", "timing"} <= set(shown)
        assert f"final {100 * run.metrics['test']['systems']['final']['ndcg@10']:.2f}" in shown["figures"].text


def test_markup_in_an_item_id_stays_text(browser, run_job, tmp_path):
    ids = ["<script>alert(1)</script>", "<img/src=x>", "</table><h1>{{7*7}}&amp;"]
    log = write_log(tmp_path / "<i>.csv", [[ids[item] for item in row] for row in random_sessions(0, 60, 3)])
    shown = sections(browser, run_job(f"data.path={log}", "model.name=repeat", "rerank.name=none"))
    assert all(item in shown["samples"].text for item in ids)
    assert len(browser.find_elements(By.CSS_SELECTOR, "h1, img, i")) == 1
