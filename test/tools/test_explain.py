"""`ongrain explain`: its checks, its comparison, and its page, which a real browser opens."""

import json
import shutil
from dataclasses import replace

import pytest

import ongrain
from ongrain.compiler.report.figures import Explained
from ongrain.compiler.report.lanes import draw_request
from ongrain.compiler.report.page import render_page
from ongrain.compiler.report.roofline import Profile, Roofline
from ongrain.compiler.simulator import Request
from ongrain.tools.cli import main
from ongrain.tools.samples import sample_inputs

ADD = """\
func.func @main(%a: tensor<512x384xf32>, %b: tensor<384x512xf32>) -> tensor<512x384xf32> {
  %t = stablehlo.transpose %b, dims = [1, 0] : (tensor<384x512xf32>) -> tensor<512x384xf32>
  %s = stablehlo.add %a, %t : tensor<512x384xf32>
  %c = stablehlo.cosine %s : tensor<512x384xf32>
  return %c : tensor<512x384xf32>
}
"""
SKIPPING = """\
func.func @main(%a: tensor<1024x1024xf32>) -> tensor<1024x256xf32> {
  %s = stablehlo.slice %a [0:1024, 0:1024:4] : (tensor<1024x1024xf32>) -> tensor<1024x256xf32>
  return %s : tensor<1024x256xf32>
}
"""
JOIN = """\
func.func @main(%a: tensor<8x24xf32>) -> tensor<8x48xf32> {
  %n = stablehlo.negate %a : tensor<8x24xf32>
  %c = stablehlo.concatenate %n, %a, dim = 1 : (tensor<8x24xf32>, tensor<8x24xf32>)
    -> tensor<8x48xf32>
  return %c : tensor<8x48xf32>
}
"""
MARKUP = "</pre></svg><b id=bold>&amp;'\""


@pytest.fixture
def explain(invoke, tmp_path):
    def run(source, *flags):
        (path := tmp_path / "graph.mlir").write_text(source)
        return invoke(main, "explain", str(path), *map(str, flags))

    return run


def test_two_modes_side_by_side(explain):
    status, out, _ = explain(ADD, "--compare", "blind")
    rows = {" ".join(words[:-2]): words[-2:] for words in map(str.split, out.splitlines())}
    assert (status, rows["fusion"], rows["kernels off grain"]) == (
        0,
        ["tiled", "blind"],
        ["0", "1"],
    )
    reports = json.loads(explain(ADD, "--compare", "off", "--json")[1])
    assert [len(reports[mode]["kernels"]) > 1 for mode in ("tiled", "off")] == [False, True]


def test_a_kernel_that_is_off_grain_is_named_unasked(explain):
    status, out, _ = explain(ADD, "--fusion", "blind")
    assert (status, "kernel_0_cosine_add (transpose, add, cosine), is off grain" in out) == (
        0,
        True,
    )
    assert "is off grain" not in explain(ADD)[1]


def test_require_on_grain(explain):
    assert explain(ADD, "--require-on-grain")[::2] == (0, "")
    status, out, err = explain(ADD, "--require-on-grain", "--fusion", "blind", "--json")
    assert (status, len(json.loads(out)["kernels"])) == (1, 1)
    assert (
        "kernel_0_cosine_add (transpose, add, cosine), is off grain: load efficiency is 0." in err
    )


@pytest.mark.parametrize("source", [SKIPPING, ADD.replace("512", "64")], ids=["skips", "small"])
def test_what_the_guarantee_leaves_out_passes(explain, source):
    status, out, _ = explain(source, "--require-on-grain", "--fusion", "blind")
    assert status == 0 and " no\n" in out


def test_max_kernels(explain):
    assert explain(ADD, "--max-kernels", 1, "--target", "cpu")[::2] == (0, "")
    status, _, err = explain(JOIN, "--max-kernels", 1, "--fusion", "off")
    assert status == 1
    assert "allows 1, and the graph takes 2\nnote: kernel_0_negate ends here: fusion is off" in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--compare tiled", "needs a mode other than"),
        ("--compare fast", "fusion"),
        ("--max-kernels -1", "cannot be -1"),
        ("--require-on-grain --target cpu", "use --target cuda"),
        ("--concats --max-kernels 3", "only lists concats"),
        ("--html {}/absent/page.html", "there is no folder"),
        ("--html {}/graph.mlir", "would overwrite the input"),
    ],
)
def test_wrong_flags(explain, tmp_path, flags, message):
    status, out, err = explain(JOIN, *flags.format(tmp_path).split())
    assert (status, out, message in err, "internal" in err) == (1, "", True, False)


def test_tensors_link_the_kernels():
    report = ongrain.compile(JOIN, "cuda", input_layouts=[(0, 1)], fusion="off").report
    source = report.tensors[report.kernels[0].reads[0]]
    assert (source.name, source.role, source.layout, source.bytes) == (
        "a",
        "argument",
        "{0,1}",
        768,
    )
    known = {n for n, tensor in enumerate(report.tensors) if tensor.role == "argument"}
    for kernel in report.kernels:
        known |= {n for n, t in enumerate(report.tensors) if t.sources and known >= {*t.sources}}
        assert known >= {*kernel.reads}
        known.update(kernel.writes)


@pytest.mark.parametrize(
    ("space", "width", "step", "caption"),
    [
        ("global", 4, 4, "4 sectors, the fewest"),
        ("global", 4, 16, "16 sectors, where 4 would do"),
        ("global", 4, 0, "1 sector, the fewest"),
        ("shared", 4, 132, "1 wavefront, the fewest"),
        ("shared", 4, 128, "32 wavefronts, where 1 would do"),
        ("shared", 16, 32, "8 wavefronts, where 4 would do"),
    ],
)
def test_pictures_of_requests(space, width, step, caption):
    request = Request(space, "load", "", width, tuple(lane * step for lane in range(32)))
    assert caption in draw_request(request, "x")


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, which must fetch nothing and complain of nothing."""
    page, events = browser.new_page(viewport={"width": 1280, "height": 800}), []
    path = tmp_path / "page.html"
    for kind in "request", "console", "pageerror":
        page.on(kind, lambda event: events.append(getattr(event, "url", event)))

    def open_page(text=None):
        if text:
            path.write_text(text)
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert events == [path.as_uri()]


def test_the_page_of_a_kernel(explain, show, tmp_path):
    assert explain(ADD, "--html", tmp_path / "page.html") == (0, "", "")
    page = show()
    assert "b f32[384,512] {1,0}" in page.locator("nav").text_content()
    text = page.inner_text("#k0")
    assert all(words in text for words in ("on grain", "1.00 times the 2.25 MiB", "Load of b, 16"))
    assert "stablehlo.add line 3:8" in text
    assert "Load of shared memory" in text and ".entry" not in text
    page.click("#k0 details summary")
    assert ".entry kernel_0" in page.inner_text("#k0 pre")


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_copies_and_concats(explain, show, tmp_path, target):
    explain(JOIN, "--html", tmp_path / "page.html", "--fusion", "off", "--target", target)
    page = show()
    assert "line 3:8\t2 along axis 1 of [8, 48]\t1.5 KiB" in page.inner_text("#concats")
    assert "fusion is off" in page.inner_text("#copies")


def test_a_layer_leads_to_its_kernels(show):
    program = ongrain.compile(JOIN, "cpu", fusion="off")
    paths = "blocks.0.<i>up", "blocks.0.down"
    kernels = [replace(k, layers=[x]) for k, x in zip(program.report.kernels, paths, strict=True)]
    report, seconds = replace(program.report, kernels=kernels), (1e-6, 3e-6)
    profile = Profile(
        report, Roofline.assumed("cpu"), {k.name: t for k, t in zip(kernels, seconds, strict=True)}
    )
    page = show(render_page("timed", Explained(report, profile=profile)))
    assert "blocks.0 4.0 us 100% <i>up" in " ".join(page.inner_text("#layers").split())
    assert page.inner_text("#costliest td >> nth=0") == "75%"
    page.click("#layers a >> nth=1")
    assert page.inner_text(".kernel[open] >> nth=-1 >> .time") == "3.0 us"


def test_names_stay_text(show):
    escaped = MARKUP.replace('"', r"\22")
    source = JOIN.replace(
        "xf32>) -> tensor<8x48xf32> {",
        f'xf32> {{ongrain.name = "{escaped}"}}) -> tensor<8x48xf32> {{',
    )
    program = ongrain.compile(
        source.replace("-> tensor<8x48xf32>\n", f'-> tensor<8x48xf32> loc("{escaped[6:]}":1:1)\n'),
        "cuda",
    )
    assert program.inputs[0].name == MARKUP
    counted = program.simulate(*sample_inputs(program.inputs)).kernels
    page = show(render_page(MARKUP, Explained(program.report, "cuda", program.kernels, counted)))
    assert (page.title(), page.locator("#bold").count()) == (MARKUP, 0)
    assert f"argument {MARKUP}" in page.inner_text("#k0")


def test_five_hundred_kernels(show):
    program = ongrain.compile(JOIN, "cuda", fusion="off")
    counted = program.simulate(*sample_inputs(program.inputs)).kernels * 250
    kernels = [replace(k, name=f"kernel_{n}") for n, k in enumerate(program.report.kernels * 250)]
    kernels[470] = replace(kernels[470], ops=["stablehlo.needle"], locations=[""])
    report = replace(program.report, kernels=kernels, copies=program.report.copies * 250)
    page = show(render_page("large", Explained(report, "cuda", program.kernels * 250, counted)))
    assert page.locator("nav svg").bounding_box()["width"] < 560
    page.click('a.node[href="#k499"]')
    assert 0 < page.locator("#k499 .counters").bounding_box()["y"] < 800
    page.fill("input", "NEEDLE")
    assert [each.get_attribute("id") for each in page.locator(".kernel:visible").all()] == ["k470"]


@pytest.mark.parametrize("whole", [True, False])
def test_in_a_notebook(show, whole):
    program = ongrain.compile(JOIN, "cuda", fusion="off")
    frame = (program if whole else program.report)._repr_html_()
    page = show(f"<!DOCTYPE html><p>A cell</p>{frame}")
    inside = page.frame_locator("iframe")
    inside.locator('a.node[href="#k1"]').click()
    assert "concatenate" in inside.locator(".chosen").text_content()
    assert ("Code" in inside.locator("#k1").inner_text()) == whole
    assert page.evaluate("getComputedStyle(document.body).display") == "block"


def test_kernels_inside_a_loop(explain, show, tmp_path):
    source = """\
func.func @main(%x: tensor<8x8xf32>, %n: tensor<i32>) -> tensor<8x8xf32> {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %r:2 = stablehlo.while(%i = %n, %y = %x) : tensor<i32>, tensor<8x8xf32>
  cond {
    %more = stablehlo.compare GT, %i, %one : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %j = stablehlo.subtract %i, %one : tensor<i32>
    %t = stablehlo.transpose %y, dims = [1, 0] : (tensor<8x8xf32>) -> tensor<8x8xf32>
    stablehlo.return %j, %t : tensor<i32>, tensor<8x8xf32>
  }
  return %r#1 : tensor<8x8xf32>
}"""
    assert explain(source, "--html", tmp_path / "page.html", "--fusion", "off") == (0, "", "")
    assert show().locator(".node.host").all_text_contents() == ["loop"]
