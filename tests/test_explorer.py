"""The explorer page, in a real browser."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import unavailable
from helpers import small_vit
from PIL import Image

from vit_backbone import ViT, load_frame, plot_vit
from vit_backbone.viz.plots import attention_distances


@pytest.fixture
def browse():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        unavailable("chromium is not installed")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page(offline=True)
        faults = []
        page.on("pageerror", lambda error: faults.append(error))

        def open_page(path):
            page.goto(Path(path).resolve().as_uri())
            page.wait_for_selector("body[data-ready]")
            return page

        yield open_page
    assert not faults


def facts(page):
    return dict(zip(page.locator("dt").all_inner_texts(), page.locator("dd").all_inner_texts()))


def click(canvas, right, down):
    box = canvas.bounding_box()
    canvas.click(position={"x": right * box["width"], "y": down * box["height"]})


def test_a_real_frame(cli, data, browse):
    result = cli("explore", data / "nuscenes-sample", "--plots", "plots")
    assert result["bytes"] < 15e6 and len(list(Path("plots").glob("*.png"))) == 3
    page, (rows, columns) = browse("explore.html"), result["grids"]["CAM_FRONT"]
    click(page.get_by_label("CAM_FRONT", exact=True), 3.5 / columns, 8.5 / rows)
    page.keyboard.press("ArrowRight")
    shown, index = facts(page), 8 * columns + 4
    assert (shown["Camera"], shown["Row, column"]) == ("CAM_FRONT", "8, 4")
    assert (shown["Index"], shown["Sequence slot"]) == (str(index), str(index + 1))

    page.get_by_role("button", name="Attention", exact=True).click()
    page.locator("#block").fill("4")
    page.locator("#head").select_option("2")
    vit, frame = (
        ViT.from_pretrained(),
        load_frame(data / "nuscenes-sample").resized((14 * rows, 14 * columns)),
    )
    wanted = vit.attention(vit.normalize(frame.select(["CAM_FRONT"]).images), [4])[0][0, 2, index + 1, 1:]
    found = page.evaluate("[...attentionOf(views[state.view], model.prefix + chosen())]")
    assert np.abs(found - (wanted / wanted.sum()).numpy()).sum() < 0.2

    pictures = set()
    for button in page.get_by_role("button").all():
        button.click()
        pictures.add(page.evaluate("views[state.view].canvas.toDataURL()"))
    assert len(pictures) == 6

    click(page.locator("#bev"), (1 - 2.25 / 24) / 2, (1 - 12.75 / 24) / 2)
    assert "x 12.75 m, y 2.25 m" in page.inner_text("#bev-note")
    pixels = frame.select(["CAM_FRONT"]).rig.project([[12.75, 2.25, 0]])[0][0, 0]
    column, row = ((pixels + 0.5) // 14).int().tolist()
    marks = page.evaluate("overlays()[0].map((layer) => layer.marks)")
    assert row * columns + column in marks[1] and not marks[4]

    page.locator("#patch").select_option("16")
    assert facts(page)["Flattened"] == "16 x 16 x 3 = 768"
    assert facts(page)["Tokens"].endswith(f"= {-(-14 * rows // 16) * -(-14 * columns // 16)}")


def test_an_image_whose_name_is_markup(cli, browse):
    name = "<img src=x onerror=document.title=1><!--<script>*data*.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (90, 40, 3), np.uint8)).save(name)
    small_vit(cls_token=False, registers=2, window=4).save_pretrained("vit")
    cli("explore", name, "--weights", "vit")
    page = browse("explore.html")
    assert page.inner_text("figcaption") == name and page.title() == "Inside the ViT"
    assert page.get_by_role("button").all_inner_texts() == ["Attention", "Similar patches", "Rollout"]
    assert page.locator("#bev").is_hidden()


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
