import numpy as np
import pytest

from sonograde.models.validation import SampleSet, patient_folds, patient_splits

PATIENTS = np.repeat([f"P{number}" for number in range(20)], 3)


def test_folds_keep_a_patient_whole_and_share_out_the_rare_stratum():
    rare = np.isin(np.arange(60), [0, 10, 20, 30, 40])
    folds = patient_folds(PATIENTS, rare, 5, seed=3)
    assert (folds.reshape(20, 3) == folds[::3, None]).all()
    assert sorted(folds[rare]) == [0, 1, 2, 3, 4]
    assert np.bincount(folds).tolist() == [12] * 5


@pytest.mark.parametrize(("fold_count", "expected"), [(5, 5), (None, 20), (30, 20)])
def test_each_sample_is_tested_once_and_never_beside_its_own_patient(fold_count, expected):
    splits = patient_splits(SampleSet(PATIENTS, trainable=np.arange(60) != 7), fold_count)
    assert len(splits) == expected
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(60))
    for split in splits:
        assert not set(PATIENTS[split.training]) & set(PATIENTS[split.test])
        assert {*split.training, *split.test, 7} == set(range(60)) and 7 not in split.training


def test_a_fixed_test_set_keeps_its_patients_other_samples_out_of_training():
    [split] = patient_splits(SampleSet(PATIENTS, test=np.arange(60) == 0), 5)
    assert (split.training.tolist(), split.test.tolist()) == (list(range(3, 60)), [0])
