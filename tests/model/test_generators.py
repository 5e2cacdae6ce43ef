import numpy as np
import pytest
import torch
from scipy import integrate, ndimage, stats
from torch.distributions import Normal, kl_divergence

import napari_prl
from napari_prl.model import losses, strips
from napari_prl.model.fields import FIELDS
from napari_prl.model.filters import box_sum
from napari_prl.model.generator import Batch
from napari_prl.model.grain import grain
from napari_prl.model.neighbours import Neighbours
from napari_prl.model.paper import PaperArchitecture, PaperPRL
from napari_prl.model.posterior import SEGMENTS, Posterior, merge


@pytest.mark.parametrize("size", [1, 3, 5, 33])
def test_box_sum_matches_scipy(rng, size):
    image = rng.random((20, 45))
    expected = ndimage.uniform_filter(image, size, mode="constant") * size**2
    np.testing.assert_allclose(box_sum(torch.from_numpy(image), size), expected)


def test_the_closed_forms_match_integration(rng):
    slopes = torch.tensor(rng.uniform(0.1, 3, SEGMENTS), dtype=torch.float32)
    u = np.linspace(-8, 8, 20_001)
    values = merge(slopes[:, None], torch.tensor(u, dtype=torch.float32)).numpy()
    posterior = Posterior(torch.zeros(1, 1, 1), slopes.view(1, -1, 1, 1), torch.zeros(1, 0, 1, 1))
    assert integrate.trapezoid(values * stats.norm.pdf(u), u) == pytest.approx(0, abs=1e-4)
    assert integrate.trapezoid(values**2 * stats.norm.pdf(u), u) == pytest.approx(
        posterior.variance().item(), rel=1e-3
    )
    assert posterior.offsets(torch.tensor([1.6])).item() == pytest.approx(
        np.interp(1.6, u, values), abs=1e-4
    )


@pytest.mark.parametrize("core", [np.s_[32:61, 48:80], np.s_[:17, 81:], np.s_[45:46, :]])
def test_a_core_alone_is_that_part_of_the_whole(noisy, core):
    network, image = napari_prl.load_model().network, torch.tensor(noisy[None, :99, :125] / 9)
    with torch.no_grad():
        whole, part = network(image.float()), network(image.float(), True, core)
    for name, values in vars(whole).items():
        torch.testing.assert_close(getattr(part, name), values[..., *core], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("core", [np.s_[:, :], np.s_[33:290, 5:41]])
def test_strips_give_what_one_piece_does(rng, monkeypatch, core):
    stack = torch.tensor(rng.poisson(rng.uniform(1, 9, (403, 50)), (3, 403, 50)) / 9).float()
    network = napari_prl.load_model().network
    neighbours = Neighbours.batch([Neighbours.around(stack, 1)], stack.shape[1:])
    passes, found = [], []
    network.hidden.register_forward_hook(lambda *_: passes.append(len(found)))
    for values in (2**30, 1):
        monkeypatch.setattr(strips, "STRIP_VALUES", values)
        with torch.no_grad():
            posterior = network(stack[1:2], True, core, neighbours)
            found.append((posterior.mean, posterior.variance().sqrt(), posterior.loadings))
    assert passes.count(0) == 1 < passes.count(1)
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)


def test_the_grain_tells_a_mosaic_and_a_speckle_from_plain_noise(rng):
    white = rng.normal(size=(128, 128))
    sites = np.indices(white.shape).sum(0) % 2
    mosaic = ndimage.convolve(white * sites, np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]))
    planes = torch.tensor(np.array([white, mosaic, white**2])).float()[:, None]
    plain, camera, speckle = grain(planes, torch.ones_like(planes))[1].mean((2, 3))
    assert plain.abs().max() < 0.7
    assert camera[0] > 5
    assert speckle[1:].min() > 1.5


def test_the_loss_is_least_at_the_true_width_and_correlation():
    torch.manual_seed(0)
    truth = torch.randn(8, 64, 64)
    batch = Batch(truth + 3 * torch.randn_like(truth), truth)
    windows = losses.draw_windows(truth, torch.Generator().manual_seed(0))

    def loss(sd, field):
        loadings = torch.eye(FIELDS)[field].view(1, -1, 1, 1).expand(8, -1, 64, 64)
        posterior = Posterior(0 * truth, torch.full((8, SEGMENTS, 64, 64), sd), loadings)
        return losses.posterior_loss(posterior, batch, windows)

    assert loss(1.0, 0) < min(loss(0.9, 0), loss(1.1, 0), loss(1.0, 1), loss(1.0, 7))


@pytest.fixture
def paper():
    torch.manual_seed(0)
    return PaperPRL(PaperArchitecture(scale=4, shift=0.5, samples=20)).eval()


def test_the_paper_generator_has_the_published_layers(paper):
    def layers(net, kind):
        return [layer for layer in net if isinstance(layer, kind)]

    assert [c.out_channels for c in layers(paper.D, torch.nn.Conv2d)] == [64] * 16 + [1]
    assert len(layers(paper.D, torch.nn.BatchNorm2d)) == 15
    widths = np.repeat([32, 64, 128, 192, 192, 192, 192], 3).tolist()
    for net in (paper.S, paper.Q):
        assert [c.out_channels for c in layers(net, torch.nn.Conv2d)] == widths
    assert [c.weight.shape for c in layers(paper.R, torch.nn.Linear)] == [
        (32, 7),
        *[(32, 32)] * 4,
        (1, 32),
    ]


@torch.no_grad()
def test_the_paper_loss_by_hand(paper):
    clean = 4 * torch.rand(2, 12, 12)
    noisy = torch.poisson(clean)
    normal, expected = torch.randn(2, 6, generator=torch.Generator().manual_seed(5)), []
    for x, y, draw in zip(noisy / 4 - 0.5, clean / 4 - 0.5, normal, strict=True):
        s, q = paper.S(x[None, None])[0], paper.Q(torch.stack([x, y])[None])[0]
        prior, posterior = Normal(s[:6], s[6:].exp()), Normal(q[:6], q[6:].exp())
        z, d = posterior.loc + posterior.scale * draw, paper.D(x[None, None])[0, 0]
        squares = sum(
            (y[i, j] - (x[i, j] - paper.R(torch.cat([d[i, j, None], z])))) ** 2
            for i, j in np.ndindex(12, 12)
        )
        expected.append(float(squares / 2 + 0.1 * kl_divergence(posterior, prior).sum()))
    found = paper.loss(Batch(noisy, clean), torch.Generator().manual_seed(5))
    assert float(found) == pytest.approx(np.mean(expected), rel=1e-4)


@torch.no_grad()
def test_the_paper_moments_are_those_of_its_samples(paper):
    image = torch.poisson(torch.full((1, 20, 20), 2.0))
    paper.spread = torch.tensor([1.0, 0.0])
    samples, posterior = torch.stack(list(paper.published_samples(image, 20))), paper(image)
    torch.testing.assert_close(posterior.mean, samples.mean(0), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(posterior.variance(), samples.var(0), atol=1e-4, rtol=1e-3)


@torch.no_grad()
def test_the_paper_prior_does_not_drift_with_the_size_of_the_image(paper):
    patch = torch.rand(1, 1, 40, 40)
    small, large = paper._prior(patch)[0], patch.tile(1, 1, 4, 3)
    assert (paper._prior(large)[0] - small).abs().max() > 1e-3
    paper.architecture = paper.architecture.model_copy(update={"patch": 40})
    torch.testing.assert_close(paper._prior(large)[0], small, atol=1e-4, rtol=1e-3)


def test_a_calibrated_paper_model_covers_and_works_everywhere(paper, rng, tmp_path):
    paper.R[-1].weight.data *= 0.01  # nearly the identity, which is easy to calibrate
    clean = torch.full((4, 48, 48), 4.0)
    paper.calibrate(Batch(torch.poisson(clean), clean))
    path = napari_prl.Model(paper, "paper").save(tmp_path / "paper.safetensors")
    result = napari_prl.run(rng.poisson(4, (64, 64)), model=path)
    assert 0.92 < np.mean((result.lower <= 4) & (result.upper >= 4)) < 0.99
    assert result.sample(2).shape == (2, 64, 64)
    assert np.isfinite(result.profile([(5, 5), (5, 50)], 3)["upper"]).all()
    truth = 2 + 10 * ndimage.gaussian_filter(rng.random((96, 96)) < 0.01, 3, output=float) * 30
    tuned = napari_prl.finetune(rng.poisson(truth), truth, steps=2, model=path)
    assert tuned.report.after.psnr >= tuned.report.before.psnr
