"""The explorer page, in a real browser."""

import copy
import re
import shutil
import socket
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import unavailable
from helpers import small_vit
from PIL import Image

from vit_backbone import load_frame, load_model, plot_vit
from vit_backbone.vit.model import DEFAULT_WEIGHTS
from vit_backbone.viz.explorer import content as explore
from vit_backbone.viz.plots import attention_distances

ROWS, COLUMNS = 8, 15


def program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def browse(browser):
    page, faults = browser.new_page(offline=True, viewport=dict(width=1280, height=720)), []
    page.on("pageerror", lambda error: faults.append(error))

    def open_page(path):
        page.goto(Path(path).resolve().as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_page
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def explored(tmp_path_factory, scenes):
    """A page of three cameras, its model, and the model's input in the page's order of cameras."""
    folder = tmp_path_factory.mktemp("explored")
    torch.manual_seed(0)
    (vit := small_vit(registers=2)).save_pretrained(folder)
    frame = load_frame(scenes).select(["CAM_FRONT_LEFT", "CAM_FRONT", "CAM_BACK"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(explore, "_WEIGHTS_STORED", 12 * 120**2)
        grids = explore.explore(frame, "scene", str(folder), folder / "page.html", None)["grids"]
    assert grids == dict.fromkeys(frame.rig.names, (ROWS, COLUMNS))
    return (
        folder / "page.html",
        vit.requires_grad_(False),
        vit.normalize(frame.resized((8 * ROWS, 8 * COLUMNS)).images),
    )


def numbers(page, column=0):
    """The table's column for the model, or with 1 that for the what-if patch size."""
    rows = [text.split("\t") for text in page.locator("#numbers tbody tr").all_inner_texts()]
    return {row[0]: row[1 + column] for row in rows if len(row) == 3}


def click(canvas, right, down, action="click"):
    box = canvas.bounding_box()
    getattr(canvas, action)(position={"x": right * box["width"], "y": down * box["height"]})


def show(page, mode):
    page.get_by_role("button", name=mode, exact=True).click()
    return page.evaluate("shown.layers")


def test_the_maps_are_the_models(explored, browse):
    path, vit, images = explored
    page, index = browse(path), 2 * COLUMNS + 5
    back = page.get_by_role("img", name="CAM_BACK", exact=True)
    click(back, 5.5 / COLUMNS, 2.5 / ROWS)

    tokens = F.normalize(vit(images).patches, dim=-1)
    cosines = tokens @ tokens[2, index]
    layers = show(page, "Similar patches")
    np.testing.assert_allclose([layer["values"] for layer in layers], cosines, atol=0.01)
    cosines[2, index] = -1
    for own, layer, listed in zip(cosines, layers, page.locator("#matches > div").all(), strict=True):
        rows = np.array(re.findall(r"(\S+) at (\d+), (\d+)", listed.inner_text()), float)
        patches = (rows[:, 1] * COLUMNS + rows[:, 2]).astype(int).tolist()
        np.testing.assert_allclose([rows[:, 0], own[patches]], [own.topk(3).values] * 2, atol=0.015)
        assert [outline["patches"][0] for outline in layer["outlines"]] == patches

    def assert_weights(layer, wanted, levels):
        """The square roots are stored, to half a step."""
        found, peak = np.sqrt(layer["values"]), float(wanted.max().sqrt())
        np.testing.assert_allclose(found, wanted.sqrt(), atol=0.51 * peak / levels + 2e-5)

    first, last = (block[2] for block in vit.attention(images, (0, 1)))
    flow = torch.linalg.multi_dot([(a.mean(0) + torch.eye(a.shape[-1])) / 2 for a in (last, first)])
    assert_weights(show(page, "Rollout")[2], flow[3 + index, 3:], 255)
    assert_weights(show(page, "CLS rollout")[2], flow[0, 3:], 255)
    assert_weights(show(page, "CLS attention")[2], last[:, 0, 3:].mean(0), 20)
    page.locator("#block").fill("0")
    page.locator("#head").select_option("1")
    wanted = first[1, 3 + index, 3:]
    assert_weights(show(page, "Attention")[2], wanted, 31)
    row, column = divmod(int(wanted.argmax()), COLUMNS)
    click(back, (column + 0.5) / COLUMNS, (row + 0.5) / ROWS, "hover")
    assert page.inner_text("#pointed") == f"Row {row}, column {column}: about {100 * wanted.max():.2g}%"


def test_merged_groups_are_the_models_and_share_no_colour(explored, browse):
    path, vit, images = explored
    (fast := copy.deepcopy(vit)).speed = "fast"
    page = browse(path)
    layers = show(page, "Merged by fast mode")
    for groups, layer in zip(torch.no_grad()(fast)(images[None]).groups[0], layers, strict=True):
        members = [(groups == group).nonzero().flatten().tolist() for group in groups.unique()]
        assert sorted(fill["patches"] for fill in layer["fills"]) == sorted(m for m in members if len(m) > 1)
    colours = Counter(fill["colour"] for layer in layers for fill in layer["fills"])
    del colours[page.evaluate("SMALL_GROUP")]
    assert list(colours.values()) == [1] * 8 and page.inner_text("#key").count("patches") == 8


def test_the_table_keeps_the_model_apart_from_what_if(explored, browse):
    path, vit, images = explored
    page = browse(path)
    assert numbers(page)["Row, column"] == "4, 7"
    page.keyboard.press("ArrowUp")  # with no click before it
    own = numbers(page)
    assert (own["Row, column"], own["Index"], own["Sequence slot"]) == ("3, 7", "52", "55")
    page.locator("#patch").select_option("16")
    assert numbers(page) == own and numbers(page, 1)["Row, column"] == "1, 3"
    for column, model in enumerate([vit, small_vit(registers=2, patch=16)]):
        shown, maps = numbers(page, column), model.attention(images[:1], (0, 1))
        assert shown["Embedded"] == " x ".join(map(str, model(images[:1]).patches.shape[1:]))
        assert shown["Attention"] == " x ".join(map(str, maps[0].shape[1:]))
        flops = sum(2 * 2 * 16 * own.numel() for own in maps)  # two products, over a head's 16 channels
        assert float(shown["Attention cost"].split()[0]) == pytest.approx(flops / 1e9, rel=0.005)


def test_keys_plain_view_and_zoom(explored, browse):
    page = browse(explored[0])
    front, pictures = page.get_by_role("img", name="CAM_FRONT", exact=True), set()
    for mode in page.locator("#modes button").all_inner_texts():
        layers = show(page, mode)
        pictures.add(front.evaluate("(canvas) => canvas.toDataURL()"))
        assert (page.inner_text("#key") != "chosen patch") == any(layers) == (mode != "Image")
    assert len(pictures) == 8
    show(page, "Image")
    marked = front.evaluate("(canvas) => canvas.toDataURL()")
    page.keyboard.press("ArrowLeft")
    assert front.evaluate("(canvas) => canvas.toDataURL()") != marked
    page.keyboard.press("ArrowRight")
    small = front.bounding_box()["width"]
    for _ in range(3):
        page.keyboard.press("+")
    assert front.bounding_box()["width"] > 8 * small and page.locator("#views canvas:visible").count() == 1
    for _ in range(7):
        page.keyboard.press("ArrowRight")
    box = page.locator("#views").bounding_box()
    page.mouse.click(box["x"] + box["width"] - 30, box["y"] + box["height"] / 2)
    assert numbers(page)["Row, column"] == f"4, {COLUMNS - 1}"  # the view has followed the patch


def test_the_weight_on_cls_and_registers_is_stated(explored, browse):
    path, vit, images = explored
    page = browse(path)
    (last,) = vit.attention(images, (1,))
    for mode, slot in (("Attention", 3 + 4 * COLUMNS + 7), ("CLS attention", 0)):
        show(page, mode)
        stated = re.match(r"(\S+)% of the weight is on CLS and 2 registers", page.inner_text("#legend"))
        assert float(stated[1]) == pytest.approx(100 * last[1, :, slot, :3].sum(-1).mean().item(), abs=0.06)
    faint = "weightScale([{ values: range(100).map((i) => 4e-7 * i) }]).position(4e-5)"  # 0.2% in all
    assert page.evaluate(faint) < 0.05


def test_the_page_says_what_the_keys_move_and_keeps_still(explored, browse):
    page = browse(explored[0])
    front, top = (
        page.get_by_role("img", name="CAM_FRONT", exact=True),
        page.locator("#matches").bounding_box()["y"],
    )
    click(front, 2.5 / COLUMNS, 1.5 / ROWS)
    assert page.inner_text("#pointed") == "Row 1, column 2: 1.00"
    page.keyboard.press("ArrowDown")
    assert re.fullmatch(r"Row 1, column 2: -?0\.\d\d", page.inner_text("#pointed"))
    assert page.locator("#matches").bounding_box()["y"] == top and "chosen patch" in page.inner_text(
        "#arrows"
    )
    page.locator("#zoom").focus()
    assert "“Zoom”" in page.inner_text("#arrows")
    show(page, "BEV cell")
    assert "chosen cell" in page.inner_text("#arrows")
    assert "192 numbers" in page.inner_text("#glossary") and "This one has 2" in page.inner_text("#glossary")


def test_a_zoomed_view_goes_to_the_camera_that_a_cell_reads(explored, browse):
    page = browse(explored[0])
    page.keyboard.press("+")
    click(page.locator("#bev"), 0.49, 0.99)
    assert page.locator("#views figcaption:visible").inner_text() == "CAM_BACK"
    assert re.search(r"lands on (1 patch|[2-4] patches) of CAM_BACK\. Cross", page.inner_text("#legend"))
    click(page.locator("#bev"), 0.99, 0.51)
    assert page.inner_text("#legend").startswith("No camera sees")
    click(page.get_by_role("img", name="CAM_BACK", exact=True), 0.5, 0.01)
    assert re.match(r"No cell reads|Blue: the (1 cell |[1-9]\d* cells)", page.inner_text("#bev-note"))


@pytest.mark.slow
def test_firefox_shows_what_chromium_shows(explored, browse, tmp_path):
    from marionette_driver import By, Wait
    from marionette_driver.keys import Keys
    from marionette_driver.marionette import Marionette

    page = browse(explored[0])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    firefox = Marionette(
        port=port, app="fxdesktop", bin=program("firefox"), headless=True, gecko_log=str(tmp_path / "log")
    )
    texts = "[...document.querySelectorAll('#legend, #matches, aside, #arrows')].map((x) => x.textContent)"
    colours = """((canvas) => {
        const pen = new OffscreenCanvas(15, 8).getContext("2d");
        for (let i = 0; i < 120; i++) {
            const [x, y] = [i % 15, Math.floor(i / 15)], side = canvas.width / 15;
            pen.drawImage(canvas, (x + 0.5) * side, (y + 0.5) * side, 1, 1, x, y, 1, 1);
        }
        return [...pen.getImageData(0, 0, 15, 8).data];
    })(document.querySelectorAll("#views canvas")[1])"""
    try:
        firefox.start_session()
        firefox.set_window_rect(width=1280, height=800)
        firefox.navigate(explored[0].as_uri())
        Wait(firefox, 30).until(lambda _: firefox.find_elements(By.CSS_SELECTOR, "body[data-ready]"))
        for button in firefox.find_elements(By.CSS_SELECTOR, "#modes button"):
            button.click()
            show(page, button.text)
            firefox.actions.sequence("key", "keys").key_down(Keys.ARROW_LEFT).key_up(
                Keys.ARROW_LEFT
            ).perform()
            page.keyboard.press("ArrowLeft")
            assert firefox.execute_script(f"return {texts}") == page.evaluate(texts)
            apart = np.subtract(firefox.execute_script(f"return {colours}"), page.evaluate(colours))
            assert np.abs(apart).mean() < 5, button.text
    finally:
        firefox.cleanup()


@pytest.fixture(scope="module")
def real_page(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("real")
    detector = load_model("real_vit-s")
    frame, page = load_frame(data / "nuscenes-sample"), folder / "page.html"
    result = explore.explore(frame, "sample", DEFAULT_WEIGHTS, page, folder / "plots", detector)
    assert result["bytes"] < 15e6 and len(list(folder.glob("plots/*.png"))) == 3
    return page, result["grids"]["CAM_FRONT"]


@pytest.mark.slow
def test_a_real_frame(real_page, data, browse):
    page, (rows, columns) = browse(real_page[0]), real_page[1]
    for part in ("#views", "#key", "#matches", "#numbers", "#bev"):
        box = page.locator(part).bounding_box()
        assert box["y"] + box["height"] <= 720 and box["x"] + box["width"] <= 1280, part
    assert page.locator("#matches button").count() == 18 and page.locator("#plots figcaption").count() == 3

    click(page.locator("#bev"), (1 - 2.25 / 24) / 2, (1 - 11.25 / 24) / 2)
    page.keyboard.press("ArrowUp")
    assert "x 12.75 m, y 2.25 m" in page.inner_text("#bev-note")
    frame = load_frame(data / "nuscenes-sample").select(["CAM_FRONT"]).resized((14 * rows, 14 * columns))
    column, row = ((frame.rig.project([[12.75, 2.25, 0]])[0][0, 0] + 0.5) // 14).int().tolist()
    marks = [layer["fills"][0]["patches"] for layer in page.evaluate("shown.layers")]
    assert row * columns + column in marks[1] and not marks[4]

    shares = np.array([layer["values"] for layer in show(page, "Read by a box")])
    camera, patch = np.unravel_index(shares.argmax(), shares.shape)
    name, centre = page.evaluate(f"[views[{camera}].name, bev.boxes[0].box.slice(0, 3)]")
    frame = load_frame(data / "nuscenes-sample").select([name]).resized((14 * rows, 14 * columns))
    at = frame.rig.project([centre])[0][0, 0].flip(0).numpy() / 14
    assert shares.sum() == pytest.approx(1, abs=0.01) and abs(at - 0.5 - divmod(patch, columns)).max() < 2


def test_an_image_whose_name_is_markup(cli, browse):
    name = "<img src=x onerror=document.title=1><!--<script>*data*.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (90, 40, 3), np.uint8)).save(name)
    small_vit(cls_token=False, registers=2, window=4).save_pretrained("vit")
    cli("explore", name, "--weights", "vit")
    page = browse("explore.html")
    assert page.inner_text("#views figcaption") == page.inner_text("#matches h2") == name
    assert page.title() == "Inside the ViT" and page.locator("#bev").is_hidden()
    assert page.locator("#modes button").all_inner_texts() == [
        "Image",
        "Similar patches",
        "Attention",
        "Rollout",
    ]


def test_attention_distance_and_the_plots():
    to_neighbour = torch.eye(5)[[0, 2, 1, 4, 3]]
    attention = torch.stack([torch.eye(5), to_neighbour])[None]
    assert attention_distances(attention, (2, 2), 8).tolist() == [0, 8]
    images = torch.randn(1, 3, 30, 50)
    assert list(plot_vit(small_vit(), images)) == ["attention_distance", "positions", "filters"]
    assert list(plot_vit(small_vit(stem="resnet18", positions="rotary"), images)) == [
        "attention_distance",
        "filters",
    ]
