"""Training, on a phantom unlike the simulator: its classes differ only in how far the pulse moves them."""

from dataclasses import replace
from itertools import combinations
from typing import get_args

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.mixture import GaussianMixture
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sonograde.models.kernels.matrix import multiply
from sonograde.models.metrics import auc
from sonograde.models.rf.belief_network import BeliefNetwork, pretrain_layer
from sonograde.models.rf.classifier import TissueMixture
from sonograde.models.rf.cohort import Cohort, at_other_heart_rates, relabel, with_more_noise
from sonograde.models.rf.model import RfFeatures, model_files
from sonograde.models.rf.network import Network
from sonograde.models.rf.recipes import eigen_space, fit_classifier, keeps_its_meaning, run_em
from sonograde.models.rf.thresholds import HeldOut, choose_thresholds, hold_out, right_shares
from sonograde.models.rf.training import RfTrainingData, fit_models
from sonograde.models.rf.window import Measure
from sonograde.models.validation import SampleSet, patient_splits
from support.graphs import scikit_pipeline


def make_cohort(patients, seed):
    random, times = np.random.default_rng(seed), np.arange(100) / 20
    isup = np.array([(0, 1 + patient % 4) for patient in range(patients)]).ravel()
    spectra = []
    for group, rate_hz in zip(isup, random.uniform(0.9, 1.6, patients).repeat(2), strict=True):
        cancerous = random.integers(10, 17) * (group > 0)
        g4 = round(cancerous * (0, 0, 0.25, 0.75, 1)[group])
        pulse_rad = np.repeat([0.12, 0.3, 0.7], [g4, cancerous - g4, 20 - cancerous]) * random.lognormal(
            0, 0.1, 20
        )
        beat = 2 * np.pi * rate_hz * times + random.uniform(0, 7)
        phases = random.uniform(0, 7, (20, 16, 1)) + pulse_rad[:, None, None] * np.sin(beat)
        series = np.cos(phases) + random.normal(0, 0.03, phases.shape)
        spectra.append(abs(np.fft.rfft(series))[..., 1:].mean(axis=1))
    spectra = np.array(spectra, np.float32)
    return Cohort(spectra, isup, isup == 0, isup * np.nan, np.arange(patients).repeat(2))


@pytest.fixture(scope="module")
def cohorts():
    return make_cohort(20, seed=0), make_cohort(60, seed=1)


def aucs(training, test, paper=False):
    scores = hold_out(
        fit_classifier(training, "plain", paper=paper, seed=0).classifier, test
    ).posteriors.mean(axis=1)
    cancer = test.isup > 0
    return auc(cancer, scores[:, 2:].sum(axis=1)), auc(test.grades[cancer] == 2, scores[cancer, 3])


def test_the_default_recipe_has_under_half_the_papers_error(cohorts):
    own, papers = np.array(aucs(*cohorts)), np.array(aucs(*cohorts, paper=True))
    assert papers[0] > 0.6
    assert (own > 0.95).all()
    assert (1 - own <= (1 - papers) / 2).all()


def test_labels_that_depend_only_on_the_patient_teach_nothing(cohorts):
    random = np.random.default_rng(0)
    training, test = (replace(each, isup=random.permutation(each.isup)[each.patients]) for each in cohorts)
    assert aucs(training, test)[0] == pytest.approx(0.5, abs=0.17)


def test_a_seed_gives_the_same_files_and_unknown_rois_are_skipped(cohorts):
    cohort = cohorts[0][np.arange(10)]
    cohort.spectra[:, :2] = np.nan
    files = [
        model_files(fit_classifier(cohort, "plain", paper=False, seed=seed).classifier, cohort.spectra[0, 2:])
        for seed in (1, 1, 2)
    ]
    assert files[0] == files[1] != files[2]


def test_folds_share_their_inner_fits_and_no_model_depends_on_its_test_patients(cohorts):
    cohort, counts = cohorts[0][np.arange(20)], []
    splits = patient_splits(SampleSet(cohort.patients, cohort.grades), 5)
    features = RfFeatures(frame_rate_hz=20, signal="real", recipe="aligned")

    def run(function, tasks, label):
        counts.append(len(tasks))
        return [function(task) for task in tasks]

    def models(spectra):
        data = RfTrainingData(
            replace(cohort, spectra=spectra), [dict.fromkeys(get_args(Measure), 1.0)] * 20, features
        )
        # Only the mixture is fitted around a given network, which is quick.
        network = Network(scikit_pipeline(pipeline).SerializeToString(), own=True)
        sets = [split.training for split in splits]
        fitted = fit_models(data, sets, paper=False, seed=0, network=network, run=run)
        return [(each.files, each.settings, each.held_out) for each in fitted]

    spectra, cores = cohort.known_rois()
    pipeline = make_pipeline(StandardScaler(), MLPClassifier((4,), tol=0.1, random_state=0))
    pipeline.fit(spectra, cohort.grades[cores])
    changed = cohort.spectra.copy()
    changed[splits[0].test] *= 2
    before, after = models(cohort.spectra), models(changed)
    assert [one == other for one, other in zip(before, after, strict=True)] == [True] + [False] * 4
    assert counts == [5 + 10] * 2


def test_the_papers_recipe_labels_by_the_nearest_centre(cohorts):
    classifier = fit_classifier(cohorts[0][np.arange(8)], "plain", paper=True, seed=0).classifier
    spectra, _ = cohorts[1].known_rois()
    nearest = np.linalg.norm(
        classifier.eigen_points(spectra)[:, None] - classifier.mixture.means, axis=2
    ).argmin(axis=1)
    assert np.mean(classifier.posteriors(spectra, np.inf).argmax(axis=1) == nearest) > 0.999


@pytest.mark.parametrize("gaussian", [True, False])
def test_pretraining_equals_obvious_contrastive_divergence(gaussian):
    visible = np.random.default_rng(1).random((40, 7), np.float32)
    random = np.random.default_rng(0)
    weights, hidden_bias, visible_bias = random.normal(0, 0.1, (7, 5)), np.zeros(5), np.zeros(7)
    order, dice, velocities = random.permutation(40), random.random((40, 6), np.float32), [0, 0, 0]
    for data, die in zip(visible[order].reshape(8, 5, 7), dice.reshape(8, 5, 6), strict=True):
        hidden = expit(data @ weights + hidden_bias)
        again = (die[:, :5] < hidden) @ weights.T + visible_bias
        again = again if gaussian else expit(again)
        echo = expit(again @ weights + hidden_bias)
        slopes = ((data.T @ hidden - again.T @ echo) / 5, (hidden - echo).mean(0), (data - again).mean(0))
        for at, values in enumerate((weights, hidden_bias, visible_bias)):
            velocities[at] = 0.9 * velocities[at] + 0.05 * (slopes[at] - 2e-4 * values)
            values += velocities[at]
    found = pretrain_layer(
        visible, 5, gaussian=gaussian, epochs=1, batch=5, rate=0.05, random=np.random.default_rng(0)
    )
    np.testing.assert_allclose(found[0], weights, atol=1e-4)
    np.testing.assert_allclose(found[1], hidden_bias, atol=1e-4)


def test_a_step_down_the_gradient_equals_one_by_finite_differences():
    random = np.random.default_rng(0)
    belief, inputs = BeliefNetwork(3, random), random.standard_normal((33, 50), np.float32)
    wanted = np.eye(3, dtype=np.float32)[random.choice(3, 33, p=[0.7, 0.2, 0.1])]
    layers = obvious_layers(0)
    np.testing.assert_allclose(belief.probabilities(inputs), obvious_probabilities(layers, inputs), atol=1e-5)
    belief.descend(inputs, wanted, np.arange(33)[None], rate=10)
    for before, (weights, biases) in zip(layers, belief.hidden_layers(), strict=False):
        slopes = (before - np.vstack([weights, biases])) / 10 - 2e-4 * before
        for place in ((0, 0), (17, 3), (-2, -1), (-1, -1)):
            assert slopes[place] == pytest.approx(slope(layers, before, place, inputs, wanted), 1e-2, 1e-7)


def test_adam_follows_its_formula():
    random = np.random.default_rng(0)
    belief, inputs = BeliefNetwork(3, random), random.standard_normal((8, 50), np.float32)
    wanted, layers = np.eye(3, dtype=np.float32)[np.arange(8) % 3], obvious_layers(0)
    belief.adapt(inputs, wanted, np.arange(8)[None], rate=0.1, decay=0.5)
    slopes = [slope(layers, layers[2], (row, 0), inputs, wanted) for row in range(50)]
    # The first step is the rate, against the sign of the slope.
    expected = 0.95 * layers[2][:50, 0] - 0.1 * np.sign(slopes)
    np.testing.assert_allclose(belief.hidden_layers()[2][0][:, 0], expected, atol=2e-3)
    with pytest.raises(ValueError, match="do not fit"):
        belief.adapt(inputs, wanted, np.arange(9)[None], rate=0.1, decay=0.5)


def obvious_layers(seed):
    """The weights that a network of three classes starts with. The last row of each holds its biases."""
    random = np.random.default_rng(seed)
    return [random.normal(0, 0.1, shape) for shape in ((51, 100), (101, 50), (51, 6), (7, 2))]


def obvious_probabilities(layers, inputs):
    for layer in layers[:-1]:
        inputs = expit(inputs @ layer[:-1] + layer[-1])
    return softmax(np.pad(inputs @ layers[-1][:-1] + layers[-1][-1], ((0, 0), (1, 0))), axis=1)


def slope(layers, layer, place, inputs, wanted):
    """The slope of the mean cross-entropy by one weight."""
    losses, weight = [], layer[place]
    for layer[place] in (weight - 1e-4, weight + 1e-4):
        losses.append(-(wanted * np.log(obvious_probabilities(layers, inputs))).sum(axis=1).mean())
    layer[place] = weight
    return (losses[1] - losses[0]) / 2e-4


@pytest.mark.parametrize("shape", [(1, 1, 16), (5, 51, 101), (13, 7, 17), (101, 128, 51)])
def test_the_small_matrix_product_equals_numpys_and_writes_nothing_else(shape):
    (rows, inner, columns), random = shape, np.random.default_rng(0)
    left, right = random.random((rows, inner), np.float32), random.random((inner, columns), np.float32)
    for given in (left, np.asfortranarray(left)):
        out = np.zeros((rows + 2, columns), np.float32)
        multiply(given, right, out[1:-1])
        np.testing.assert_allclose(out, np.pad(left @ right, ((1, 1), (0, 0))), rtol=1e-5)
    with pytest.raises(ValueError, match="do not fit"):
        multiply(left, right, out)


def test_relabelling_stays_within_the_pathology_and_keeps_some_cancer():
    probabilities = np.repeat([[0.1, 0.2, 0.7], [0.1, 0.2, 0.7], [0.3, 0.6, 0.1]], 20, axis=0)
    probabilities[57:, 2] = 0.11
    labels = relabel(probabilities, np.arange(3).repeat(20), np.array([0, 1, 4]), np.full(3, np.nan))
    assert labels.tolist() == [0] * 20 + [1] * 20 + [0] * 17 + [2] * 3


@pytest.mark.parametrize(("cancer_mm", "likely", "labelled"), [(1, 20, 4), (1, 0, 1), (4, 7, 7), (15, 3, 16)])
def test_the_length_of_cancer_bounds_how_many_rois_are_labelled_as_it(cancer_mm, likely, labelled):
    cancer = np.where(np.arange(20) < likely, 0.9, 0.3) - np.arange(20) / 100
    probabilities = np.c_[1 - cancer, 0.2 * cancer, 0.8 * cancer]
    labels = relabel(probabilities, np.zeros(20, int), np.array([2]), np.array([cancer_mm], float))
    assert (labels > 0).tolist() == [True] * labelled + [False] * (20 - labelled)
    assert (labels == 1).sum() == (labelled + 1) // 2, "half of a 3+4 keeps pattern 3"


def test_another_heart_rate_moves_a_peak_and_keeps_its_power_and_more_noise_raises_the_floor():
    spectra, random = np.full((200, 50), 0.01, np.float32), np.random.default_rng(0)
    spectra[:, 7] = 3
    stretched, noisy = at_other_heart_rates(spectra, random), with_more_noise(spectra, random)
    assert {*stretched.argmax(axis=1)} == {5, 6, 7, 8, 9}
    np.testing.assert_allclose(np.square(stretched).sum(axis=1), 9, rtol=0.01)
    np.testing.assert_allclose(noisy[:, 7], 3, rtol=0.05)
    floors = np.sqrt(np.square(noisy[:, 10:]).mean(axis=1)) / 0.01
    assert np.percentile(floors, [2, 98]) == pytest.approx([1, 4], rel=0.15)


def test_the_line_between_the_gleason_grades_is_where_held_out_cores_part():
    """The network sees G4 in most of a 3+4, and in all of a 4+4."""
    held = held_out(12, lambda grade: np.eye(4)[[0, 3, 3][grade]])
    held.posteriors[1::3, 11:] = np.eye(4)[2]
    thresholds = choose_thresholds([held], paper=False)
    assert [core.grade for core in held.graded(thresholds)[:3]] == ["benign", "GS<=3+4", "GS>=4+3"]


@pytest.fixture
def clusters():
    """Latent features in four clusters, the grade of each ROI's core, and a rough mixture."""
    random, owners = np.random.default_rng(0), np.repeat(np.arange(4), 300)
    corners = np.array([[0, 0], [0, 2], [4, 0], [5, 3]])
    latent = (corners[owners] + random.normal(0, 0.4, (1200, 2))) @ random.normal(size=(2, 6))
    centre, axes = eigen_space(latent)
    means = (latent[::300] - centre) @ axes
    start = TissueMixture(centre, axes, np.full(4, 0.25), means, np.tile(0.3 * np.eye(2), (4, 1, 1)))
    return latent.astype(np.float32), np.maximum(owners - 1, 0), start


def test_the_eigen_space_is_white_and_does_not_turn_with_the_order_of_the_rows(clusters):
    latent, _, start = clusters
    np.testing.assert_allclose(np.cov(start.project(latent).T), np.eye(2), atol=1e-5)
    np.testing.assert_allclose(
        eigen_space(np.random.default_rng(0).permutation(latent))[1], start.axes, atol=1e-5
    )


def test_em_agrees_with_scikit_learn_and_swapped_components_lose_their_meaning(clusters):
    latent, grades, start = clusters
    mixture = run_em(start, latent, np.ones((len(latent), 4), bool), variance_floor=1e-6)
    theirs = GaussianMixture(4, means_init=start.means, tol=1e-8, random_state=0).fit(start.project(latent))
    np.testing.assert_allclose(mixture.means, theirs.means_, atol=2e-3)
    np.testing.assert_allclose(mixture.covariances, theirs.covariances_, atol=2e-3)
    assert keeps_its_meaning(mixture, latent, grades)
    for order in ([0, 1, 3, 2], [0, 2, 1, 3]):
        assert not keeps_its_meaning(replace(mixture, means=mixture.means[order]), latent, grades)


def test_thresholds_part_the_held_out_cores_and_admit_what_is_usual_for_cancer_but_no_outlier(cohorts):
    cores = cohorts[0]
    cancerous = np.where(cores.isup > 0, 7, 2)
    posteriors = np.eye(4)[2 * (np.arange(20) < cancerous[:, None])]
    distances = 1 + posteriors[..., 2] * (cores.isup == 4)[:, None]
    distances[1, -1] = 50
    held = HeldOut(cores, posteriors, distances)
    thresholds = choose_thresholds([held], paper=False)
    assert thresholds.least_count == 5
    assert 2 < thresholds.max_distance < 5
    assert right_shares(held.graded(thresholds), cores.isup > 0) == (1, 1)
    assert choose_thresholds([held], paper=True).least_count == 1


def held_out(patients, shown):
    """Each patient has a benign, a 3+3 and a 4+4 core. `shown` gives a core's posteriors from its grade."""
    isup, distances = np.tile([0, 1, 4], patients), np.ones((3 * patients, 20))
    posteriors = np.array([shown(grade) for grade in (0, 1, 2) * patients])[:, None].repeat(20, axis=1)
    cores = Cohort(distances, isup, isup == 0, isup * np.nan, np.arange(patients).repeat(3))
    return HeldOut(cores, posteriors, distances)


def test_a_model_may_say_only_what_it_told_apart_in_held_out_patients():
    random, classes = np.random.default_rng(0), np.eye(4)[[0, 2, 3]]

    def tells(patients, shown):
        return choose_thresholds([held_out(patients, shown)], paper=False).tells

    def guessed(grade):
        return classes[random.integers(1, 3) if grade else 0]

    assert tells(4, lambda grade: classes[grade]) == "grades"
    assert choose_thresholds([held_out(12, lambda _: classes[1])], paper=True).tells == "nothing"
    assert tells(2, lambda grade: classes[grade]) == "nothing", "two against two can be luck"
    assert [tells(12, guessed) for _ in range(20)].count("cancer") >= 18
    ranked_but_all_low = [classes[0], classes[1], [0, 0, 0.7, 0.3]]
    assert tells(12, ranked_but_all_low.__getitem__) == "cancer"
    assert [tells(12, lambda _: classes[random.integers(3)]) for _ in range(20)].count("nothing") >= 18


def test_many_cores_of_a_few_patients_are_no_proof():
    """Each patient's six cancerous cores look alike. Of all ways to deal out grades, 5% may pass by luck."""
    patients, distances = np.arange(8).repeat(7), np.ones((56, 20))
    cancer = np.arange(56) % 7 > 0
    g4 = np.linspace(0, 1, 56) * cancer
    posteriors = np.c_[~cancer, 0 * g4, cancer - g4, g4][:, None].repeat(20, axis=1)
    claims = []
    for high in combinations(range(8), 4):
        isup = np.where(np.isin(patients, high), 4, 1) * cancer
        held = HeldOut(Cohort(distances, isup, ~cancer, isup * np.nan, patients), posteriors, distances)
        claims.append(choose_thresholds([held], paper=False).tells == "grades")
    assert 0 < np.mean(claims) <= 0.05


def test_a_core_of_which_half_looks_cancerous_is_never_benign():
    held = held_out(4, lambda grade: np.eye(4)[2])
    held.posteriors[::3, 15:] = np.eye(4)[0]
    assert choose_thresholds([held], paper=False).least_count <= 10
