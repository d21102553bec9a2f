"""Reports in headless Chromium: what is drawn, what is loaded, and what stays text."""

import json
import os
import shutil

import numpy as np
import pytest
from matplotlib import colormaps
from report_cases import HOSTILE, front, gas, hostile_model, hostile_network, stored, uneven_plane
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait

import netwright

pytestmark = pytest.mark.long

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage"
)


def chromium():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        (pytest.fail if "CI" in os.environ else pytest.skip)("chromium or chromedriver is missing")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in FLAGS.split() + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


@pytest.fixture(scope="module")
def browser():
    with chromium() as driver:
        size = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False}
        driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        yield driver


@pytest.fixture
def show(browser, tmp_path):
    """Open a subject's page at a phone's width. It must fit, log nothing and load nothing."""
    path = tmp_path / "page.html"

    def opened(subject, timeout=0):
        netwright.report(subject, path, timeout=timeout)
        browser.get("about:blank")
        browser.get_log("performance")
        browser.get(path.as_uri())
        WebDriverWait(browser, 60, 0.05).until(
            lambda _: all(each.get_attribute("aria-valuetext") for each in find(browser, "input"))
        )
        return browser

    yield opened
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = [e["params"]["request"]["url"] for e in events if e["method"].endswith("WillBeSent")]
    assert [url for url in urls if not url.startswith("data:")] == [path.as_uri()]
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    for image in find(browser, "img"):
        assert image.get_property("naturalWidth") > 0
        assert image.accessible_name


def find(page, selector):
    return page.find_elements("css selector", selector)


def wander(page, model):
    """Move each slider by the keyboard, giving the parameters that the page then displays."""
    sliders, row = find(page, "input[type=range]"), model.ranges[:, 0].copy()
    moves = [(slider, Keys.END + Keys.LEFT) for slider in sliders]
    moves += [(sliders[-1], Keys.HOME), (sliders[0], Keys.HOME + Keys.RIGHT * 4)]
    moves += [(sliders[0], Keys.END), (sliders[-1], Keys.END)]
    for slider, keys in moves:
        slider.send_keys(keys)
        shown = page.execute_script(
            "return [...document.querySelectorAll('output')].map(each => each.value)"
        )
        row[np.ptp(model.ranges, axis=1) > 0] = list(map(float, shown))
        yield row.copy()


def scale(page, figure, selector, axis):
    """The line from a share of the picture to a value, as a reader gets it from the ticks."""
    ticks = page.execute_script(
        "return [...arguments[0].querySelectorAll(arguments[1])]"
        ".map(each => [each.getAttribute(arguments[2]), each.textContent])",
        figure,
        selector,
        axis,
    )
    places = [float(place[:-1]) / 100 for place, _ in ticks]
    return np.poly1d(np.polyfit(places, [float(text.replace("−", "-")) for _, text in ticks], 1))


def curves(page):
    for figure in find(page, "figure"):
        text = find(figure, "polyline")[0].get_dom_attribute("points")
        x, u = np.array([pair.split(",") for pair in text.split()], float).T / 1000
        across = scale(page, figure, ".across line + text", "x")
        upward = scale(page, figure, ".upward text", "y")
        yield across(x), upward(u), abs(upward[1])


@pytest.mark.parametrize(
    "name", ["gas", "mesh", "still", "conserved", "shock_forms", "struck_wave"]
)
def test_curves_are_the_models_own_at_the_values_shown(show, name):
    model = gas() if name == "gas" else stored(name)
    page, seen = show(model), set()

    for row in wander(page, model):
        u = model(row[None])
        fields = np.reshape(list(u.values()) if isinstance(u, dict) else u, (-1, len(model.x)))
        for (x, drawn, span), field in zip(curves(page), fields, strict=True):
            np.testing.assert_allclose(x, model.x, atol=1e-4 * np.ptp(model.x))
            np.testing.assert_allclose(drawn, field, rtol=0, atol=span / 4095)
        seen.add(fields.tobytes())
    assert len(seen) >= 3


@pytest.mark.parametrize(("parameters", "is_joint"), [(3, True), (8, False)])
def test_a_front_stays_sharp_and_in_its_exact_place(show, parameters, is_joint):
    model = front(parameters)
    page = show(model)

    assert [slider.accessible_name for slider in find(page, "input")] == list(model.param_names)
    moved = []
    for t, *mu in wander(page, model):
        ((x, drawn, _),) = curves(page)
        place = 0.1 + t * (1 + np.arange(1, parameters + 1) @ mu / 100)
        is_clear = abs(x - place) > 2e-4
        np.testing.assert_allclose(drawn[is_clear], 1.0 * (x < place)[is_clear], atol=1e-3)
        moved.append(np.count_nonzero(mu))
    assert max(moved) == (parameters if is_joint else 1)
    assert ("to their middles" in find(page, "main")[0].text) != is_joint


@pytest.mark.parametrize("make", [lambda: stored("sheet"), uneven_plane], ids=["sheet", "uneven"])
def test_the_pixels_of_a_plane_have_the_colours_of_the_models_values(show, make):
    model = make()
    page, colours = show(model), colormaps["viridis"](np.arange(256), bytes=True).astype(int)
    x, y = (axis.ravel() for axis in np.meshgrid(*model.x, indexing="ij"))

    for row in wander(page, model):
        u = model(row[None])
        fields = [*u.values()] if isinstance(u, dict) else u.reshape(len(x), -1).T
        for figure, field in zip(find(page, "figure"), fields, strict=True):
            across = scale(page, figure, "canvas + svg line + text", "x")
            upward = scale(page, figure, ".upward text", "y")
            bar = scale(page, figure, ".colours + svg line + text", "x")
            shares = np.column_stack([(x - across[0]) / across[1], (y - upward[0]) / upward[1]])
            pixels = page.execute_script(
                "const [canvas, shares] = arguments, {width, height} = canvas;"
                "const copy = new OffscreenCanvas(width, height).getContext('2d');"
                "copy.drawImage(canvas, 0, 0);"
                "const all = copy.getImageData(0, 0, width, height).data;"
                "return shares.map(([x, y]) => 4 * ((y * height | 0) * width + (x * width | 0)))"
                ".map(start => [...all.subarray(start, start + 4)])",
                find(figure, "canvas")[0],
                shares.clip(0, 0.9999).tolist(),
            )
            levels = abs(np.array(pixels)[:, None] - colours).sum(2).argmin(1)
            # Some neighbouring levels share a colour.
            np.testing.assert_allclose(bar(levels / 255), field.ravel(), atol=1.6 * bar[1] / 255)


def test_a_network_page_displays_every_picture(show):
    page = show(netwright.compile("x^2", {"x": (0, 1)}, 1e-2), timeout=300)

    assert (len(find(page, "#error img")), len(find(page, "#frontier img"))) == (2, 1)
    assert not find(page, "script")


@pytest.mark.parametrize("make", [hostile_network, hostile_model])
def test_names_stay_text(show, make):
    page = show(make())

    text = find(page, "main")[0].text
    assert HOSTILE[0] in text
    assert "$\\no$ {{7*7}}<!--" in text
    assert not find(page, "b, #in, [onerror]")
    assert find(page, "footer")[0].is_displayed()
