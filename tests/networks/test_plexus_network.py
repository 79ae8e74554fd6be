import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from qpanalysis import networks
from qpanalysis.errors import AnalysisError
from qpanalysis.networks import Plexus, Tiles, Training

torch = pytest.importorskip("torch")

from qpanalysis.networks import plexus, plexus_blocks, scoring  # noqa: E402

BLOCKS = list(plexus_blocks.BLOCKS)


def test_the_preset_has_the_published_size():
    network = scoring.build(Plexus())
    assert network[0].channels == 20
    assert sum(p.numel() for p in network.parameters() if p.requires_grad) == 23_654


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize(("pooling", "transformer"), [("average", True), ("maximum", False)])
def test_every_kind_fits_a_batch(block, pooling, transformer):
    torch.manual_seed(0)
    plan = Plexus(block=block, depth=2, pathways=3, junctions=3, pooling=pooling, transformer=transformer)
    network, classes = scoring.build(plan).cpu(), torch.arange(8) % 2
    pixels = torch.rand(8, 3, 12, 12) ** (1 + 3 * classes.view(8, 1, 1, 1))
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(8):
        optimiser.zero_grad()
        (loss := torch.nn.functional.cross_entropy(network(pixels), classes)).backward()
        optimiser.step()
    assert loss < 0.45
    assert network[0].mixes.grad.abs().min() > 0
    assert network[0].angles.grad[1] != 0


def test_junctions_are_distinct_and_fixed_by_the_seed():
    drawn = [plexus.PlexusNet(Plexus(depth=3, pathways=3, junctions=3, seed=n)).junctions for n in (0, 0, 1)]
    assert drawn[0] == drawn[1] != drawn[2]
    assert len(set(drawn[0])) == 3
    assert plexus.PlexusNet(Plexus(depth=2, junctions=0))(torch.rand(2, 3, 9, 11)).shape == (2, 8)


def test_the_contrast_curve_and_its_gradient_are_those_of_the_formula():
    torch.manual_seed(0)
    network = plexus.PlexusNet(Plexus(depth=1)).double()
    x, weights = torch.rand(3, 3, 8, 6).double(), torch.randn(3, 32, 4, 3)
    network.angles.data = torch.tensor([0.7, 2.1]).double()
    curved = -2 * torch.exp(-2 * x**2) * (network.angles[0].cos() + x * network.angles[1].sin())
    low, high = curved.amin((1, 2, 3), keepdim=True), curved.amax((1, 2, 3), keepdim=True)
    results = [
        (y, torch.autograd.grad((y * weights).sum(), network.angles)[0])
        for y in (network._stem(x), network.stem(2 * (curved - low) / (high - low) - 1))
    ]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_reading_the_stem_once_changes_nothing():
    torch.manual_seed(0)
    blocks = [plexus_blocks.BLOCKS["vgg"](inputs, 4)[0] for inputs in (32, 35)]
    stem, joined = torch.randn(2, 32, 6, 5), torch.randn(2, 3, 6, 5)
    plain, with_junction = plexus_blocks.reading(stem, blocks)
    whole = torch.cat([stem, joined], 1)
    torch.testing.assert_close(plain(None), blocks[0](stem), atol=1e-4, rtol=0)
    torch.testing.assert_close(with_junction(joined), blocks[1](whole), atol=1e-4, rtol=0)
    torch.testing.assert_close(
        blocks[1][0](whole), torch.conv2d(whole, blocks[1][0].weight, blocks[1][0].bias)
    )


def test_the_transformer_is_pytorchs():
    ours = plexus._Transformer(20).eval()
    theirs = torch.nn.TransformerEncoderLayer(20, 4, 20, batch_first=True).eval()
    for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        other.data = own.data
    x = torch.randn(2, 9, 20)
    torch.testing.assert_close(ours(x), theirs(x))


def test_blank_tiles_are_scored_and_small_ones_refused():
    network = plexus.PlexusNet(Plexus())
    assert network(torch.ones(2, 3, 64, 64)).isfinite().all()
    with pytest.raises(AnalysisError, match="64 px or more"):
        network(torch.ones(2, 3, 32, 32))


@pytest.mark.data
def test_the_preset_tells_real_cellular_tissue_from_stroma_and_debris(data):
    arrays, positive = [], []
    for name in ("tumour", "lympho", "stroma", "debris"):
        for path in sorted((data / "tiles" / "kather2016" / name).iterdir()):
            image = np.asarray(Image.open(path).convert("RGB").resize((128, 128), Image.Resampling.BOX))
            arrays.append(image.reshape(2, 64, 2, 64, 3).swapaxes(1, 2).reshape(4, 64, 64, 3))
            positive.append(name in ("tumour", "lympho"))
    tiles = Tiles(arrays[::2], positive[::2], [str(n) for n in range(len(arrays[::2]))])
    trained = networks.train(Plexus(), tiles, Training(epochs=12, batch=16, rate=3e-3, schedule="one_cycle"))
    scores = [own.mean() for own in networks.score_tiles(Plexus(), trained.weights, arrays[1::2])]
    assert roc_auc_score(positive[1::2], scores) > 0.8
