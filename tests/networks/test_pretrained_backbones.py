import importlib.util
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from qpanalysis import backbones
from qpanalysis.backbones import SMALL_BACKBONE, Backbone
from qpanalysis.errors import AnalysisError

torch, timm = pytest.importorskip("torch"), pytest.importorskip("timm")

import huggingface_hub as hub  # noqa: E402
import safetensors.torch  # noqa: E402

from qpanalysis.networks.winograd import Winograd  # noqa: E402

TILES = np.random.default_rng(0).integers(256, size=(3, 72, 88, 3), dtype=np.uint8)


def plainly(model, tiles):
    config = timm.data.resolve_model_data_config(model)
    pixels = torch.tensor((tiles / 255 - config["mean"]) / config["std"]).float().permute(0, 3, 1, 2)
    with torch.no_grad():
        return model.eval().forward_head(model.forward_features(pixels), pre_logits=True).numpy()


def assert_alike(ours, theirs):
    error = np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)
    assert error.max() < (0.063 if backbones.has_bfloat16() else 1e-3)  # 0.063 is a cosine of 0.998


def saved(name, path, **options):
    torch.manual_seed(0)
    model = timm.create_model(name, **options)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for values in layer.weight.data, layer.bias.data, layer.running_mean, layer.running_var:
                values.uniform_(0.3, 1)
    (safetensors.torch.save_file if path.suffix == ".safetensors" else torch.save)(model.state_dict(), path)
    return model, Backbone(name=name, weights=path)


@pytest.fixture
def offline(monkeypatch, tmp_path):
    """Empty caches, and a hub that cannot be reached. Gives the requests that were tried."""
    requests = []

    def fail(*place, **_):
        requests.append(place)
        raise ConnectionError

    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(hub, "hf_hub_download", fail)
    monkeypatch.setattr(timm.models._hub, "download_url_to_file", fail)
    backbones._download.cache_clear()
    yield requests
    backbones._download.cache_clear()


@pytest.mark.parametrize("shape", [(1, 32, 16, 16), (3, 40, 13, 22), (2, 32, 50, 47), (1, 32, 3, 3)])
@pytest.mark.parametrize("bias", [True, False])
def test_winograds_convolution_is_the_plain_one(shape, bias):
    torch.manual_seed(0)
    plain, x = (
        torch.nn.Conv2d(shape[1], 33, 3, padding=1, bias=bias).requires_grad_(False),
        torch.randn(shape),
    )
    assert Winograd.suits(plain)
    torch.testing.assert_close(Winograd(plain)(x), plain(x), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "file"),
    [(SMALL_BACKBONE, "a.safetensors"), ("test_efficientnet", "a.pth"), ("test_convnext", "a.bin")],
)
def test_local_weights_give_timms_features(tmp_path, offline, name, file):
    model, backbone = saved(name, tmp_path / file)
    assert_alike(backbone.embed(iter(TILES)), expected := plainly(model, TILES))
    assert backbone.embed([]).shape == (0, expected.shape[1])
    assert not offline


def test_a_backbone_of_a_fixed_size_gets_resized_tiles(tmp_path):
    model, backbone = saved("test_vit", tmp_path / "a.safetensors")
    flat = np.broadcast_to(TILES[:, :1, :1], (3, 160, 160, 3))
    assert_alike(backbone.embed(flat[:, :50, :50]), plainly(model, flat))


def test_pretrained_resnet18_gives_timms_features():
    try:
        backbone = Backbone(name="resnet18.a1_in1k").fetch()
    except AnalysisError as error:
        pytest.skip(str(error))
    model = timm.create_model("resnet18.a1_in1k", checkpoint_path=str(backbone.weights))
    assert_alike(backbone.embed(TILES), plainly(model, TILES))


class Touches:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pytorch_file_runs_no_code(tmp_path):
    torch.save({"state_dict": Touches(tmp_path / "ran")}, tmp_path / "a.pth")
    with pytest.raises(AnalysisError, match="does not hold weights"):
        Backbone(name=SMALL_BACKBONE, weights=tmp_path / "a.pth").embed(TILES)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: {"other": torch.ones(1)}, "lacks conv1"),
        (lambda weights: weights | {"bn1.bias": torch.ones(1)}, "does not hold weights"),
        (lambda weights: weights | {"layer1.1.conv1.weight": torch.ones(1)}, r"has layer1\.1"),
        (lambda weights: weights | {"bn1.bias": weights["bn1.bias"] * np.nan}, "not numbers"),
    ],
)
def test_wrong_weights_are_refused(tmp_path, change, message):
    torch.save(change(timm.create_model(SMALL_BACKBONE).state_dict()), tmp_path / "a.pth")
    with pytest.raises(AnalysisError, match=message):
        Backbone(name=SMALL_BACKBONE, weights=tmp_path / "a.pth").embed(TILES)


def test_what_cannot_be_found_is_explained(tmp_path, offline):
    with pytest.raises(AnalysisError, match="do not exist"):
        Backbone(name="resnet18", weights=tmp_path / "none.pth").fetch()
    for name in "no_such_model", "resnet18.no_such_tag":
        with pytest.raises(AnalysisError, match="no pretrained model"):
            Backbone(name=name).fetch()
    assert not offline
    for name in "resnet18", "legacy_xception":
        with pytest.raises(AnalysisError, match=r"could not be fetched \(ConnectionError\).*local file"):
            Backbone(name=name).fetch()


@pytest.mark.parametrize("name", ["resnet18", "resnet18.a1_in1k"])
def test_cached_weights_need_no_request(tmp_path, offline, name):
    folder = tmp_path / "models--timm--resnet18.a1_in1k"
    kept = folder / "snapshots" / "abc" / "model.safetensors"
    for path in folder / "refs" / "main", kept:
        path.parent.mkdir(parents=True)
        path.write_text("abc")
    assert Backbone(name=name).fetch().weights == kept
    assert not offline


def test_the_install_command_names_this_python_and_the_extras_packages(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "timm")
    with pytest.raises(AnalysisError) as raised:
        backbones.require_deep("xu2019")
    command = shlex.split(str(raised.value).partition("with: ")[2], posix=False)
    assert [word.strip('"') for word in command] == [sys.executable, "-m", "pip", "install", *backbones.DEEP]
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    assert [n.partition(">")[0] for n in backbones.DEEP] == [
        n.partition(">")[0] for n in project["optional-dependencies"]["deep"]
    ]


def test_settings_load_without_pytorch():
    code = "import sys, qpanalysis.networks, qpanalysis.patches; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
