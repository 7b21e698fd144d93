import copy

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot
from torch.testing import assert_close

from ringsight_training.dataset.class_lists import IGNORED
from ringsight_training.hardware import Hardware
from ringsight_training.segmenter.metrics import confusion, iou_by_class, mean_iou
from ringsight_training.segmenter.network import AerialPass, Edapp, NetworkShape
from ringsight_training.segmenter.training import (
    NetworkOptimizer,
    SegmenterRecipe,
    segmentation_loss,
)
from tests.tools.labelled import scene

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("width_px", [256, 512])
@torch.no_grad()
def test_a_panorama_has_no_edge(width_px):
    """Far from the ends of many turns in a row, a plain network meets no edge either."""
    network = AerialPass(NetworkShape(3, width=0.125)).double().eval()
    for pool_of_all in network.context.overall.parameters():  # it would see the row's ends
        pool_of_all.zero_()
    turn = torch.rand(1, 3, 64, width_px, dtype=torch.float64)
    row = network.coarse_logits(turn.repeat(1, 1, 1, 9), wraps=False)
    assert_close(network.coarse_logits(turn, wraps=True), row.chunk(9, dim=3)[4])
    assert not torch.allclose(network.coarse_logits(turn, wraps=False), row.chunk(9, dim=3)[4])


def test_edapp_blends_with_a_column_and_a_row():
    pyramid = Edapp(16, 8)
    kernels = [part.kernel_size for part in pyramid.modules() if hasattr(part, "kernel_size")]
    assert sorted(kernels) == [(1, 1)] * 7 + [(1, 3)] * 4 + [(3, 1)] * 4
    pyramid(torch.rand(2, 16, 5, 7), wraps=False).sum().backward()
    assert all(weights.grad.any() for weights in pyramid.parameters())


@torch.no_grad()
def test_the_encoder_gives_timms_features(monkeypatch):
    import timm

    theirs = timm.create_model("resnet18", num_classes=0, zero_init_last=False)
    for weights in theirs.parameters():
        weights *= 5 if weights.ndim == 4 else 1
    images = torch.rand(4, 3, 64, 64)
    torch.optim.swa_utils.update_bn([images], theirs)
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: copy.deepcopy(theirs))
    ours = AerialPass(NetworkShape(2)).encoder.eval()
    ours.load_imagenet()
    assert_close(ours(images, 0)[-1], theirs.eval().forward_features(images), atol=2e-3, rtol=1e-3)
    assert ours.layer3[1].conv1.weight.std() == pytest.approx((2 / 256 / 9) ** 0.5, rel=0.01)


def test_the_loss_is_weighted_cross_entropy_plus_soft_iou():
    logits, weights = torch.randn(2, 4, 8, 8), torch.tensor([1.0, 2, 5, 1])
    truth = torch.randint(3, (2, 8, 8))
    truth[0, :3] = IGNORED
    shares = logits.softmax(1).permute(0, 2, 3, 1)[truth != IGNORED][:, :3]
    true = one_hot(truth[truth != IGNORED])
    iou = (shares * true).sum(0) / (shares + true - shares * true).sum(0)
    expected = cross_entropy(logits, truth, weights, ignore_index=IGNORED) + 1 - iou.mean()
    assert_close(segmentation_loss(logits, truth.byte(), weights), expected)
    assert segmentation_loss(logits, torch.full_like(truth, IGNORED), weights) == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_each_precision_learns(dtype):
    """FP16, with its loss scaling, is what an older GPU gets."""
    pictures, labels = (torch.tensor(np.array(n)) for n in zip(*map(scene, (0, 1)), strict=True))
    recipe = SegmenterRecipe(width=0.125, learning_rate=1e-2)
    hardware = Hardware(torch.device("cpu"), dtype)
    optimizer = NetworkOptimizer(
        AerialPass(NetworkShape(3, recipe.width)), recipe, np.ones(3), hardware
    )
    losses = [optimizer.step(pictures, labels, done=0) for _ in range(10)]
    assert losses[-1] < 0.7 * losses[0]


def test_iou_by_hand():
    truth = np.uint8([0, 0, 0, 1, 1, IGNORED, 1])
    predicted = np.uint8([0, 0, 1, 1, 2, 3, IGNORED])  # what is not seen is missed
    counts = confusion(truth, predicted, 4)
    np.testing.assert_allclose(iou_by_class(counts), [2 / 3, 1 / 4, 0, np.nan])
    assert mean_iou(counts) == pytest.approx((2 / 3 + 1 / 4) / 3)
