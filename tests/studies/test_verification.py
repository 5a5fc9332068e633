"""Resuming reruns a little saved work: it refuses stale results, and never valid ones."""

import json
import time
import types

import numpy as np
import pandas as pd
import pytest

import posterity as po
from posterity.core import streams
from posterity.studies import tasks

MEAN = po.Model(lambda mu, sd: po.Normal(mu, 1), mu=lambda sd: po.Normal(0, sd))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def source(tmp_path):
    (path := tmp_path / "input.txt").write_text("2")
    return path


@pytest.fixture
def upgrade(monkeypatch):
    """Call it to become other software, whose fits have other draws."""

    def change():
        child = streams.Stream.child
        renamed = lambda self, *purpose: child(self, *purpose, *["v2"][: purpose[0] == "fit"])  # noqa: E731
        monkeypatch.setattr(streams.Stream, "child", renamed)
        monkeypatch.setattr(tasks, "software", lambda: "another")

    return change


def reading(path):
    def number():
        return int(path.read_text())

    return {
        "number": lambda arm, rng: {"x": rng.normal() + number()},
        "block": lambda arm, replicates, rng: {"x": rng.random(replicates) < 1 / number()},
        "text": lambda arm, rng: {"why": path.read_text()},
        "one condition": lambda arm, rng: {"x": arm == 2 and path.read_text() == "2"},
        "beside a timing": lambda arm, rng: {"x": number(), "t": time.time()},
        "now failing": lambda arm, rng: {"x": 1 / (3 - number())},
    }


@pytest.mark.parametrize("kind", reading(None))
def test_a_changed_input_file_is_refused_and_the_folder_left_untouched(kind, source, tmp_path):
    def run():
        trial, folder = reading(source)[kind], tmp_path / "saved"
        return po.study(trial, {"arm": range(5)}, replicates=20, rng=1, checkpoint=folder).results

    saved, before = run(), contents(tmp_path / "saved")
    pd.testing.assert_frame_equal(run(), saved)
    source.write_text("3")
    with pytest.raises(po.InputError, match=r"no longer gives at arm=\d: replicate \d+ gave"):
        run()
    assert contents(tmp_path / "saved") == before

    manifest = tmp_path / "saved" / "study.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "verify": False}))
    pd.testing.assert_frame_equal(run(), saved)


def test_a_changed_opaque_value_is_refused(tmp_path):
    def run(n):
        values = types.MappingProxyType({"n": n})
        return po.study(lambda rng: {"x": values["n"]}, replicates=5, checkpoint=tmp_path)

    run(10)
    with pytest.raises(po.InputError, match="gave 'x' as 10, and now it is 99"):
        run(99)


def sampled_study(source, folder, draws=None):
    def trial(replicates, rng):
        y, sd = po.each(rng.normal(3, size=replicates)), float(source.read_text())
        mu = MEAN.fit(y, sd=sd, draws=draws, rng=rng)["mu"]
        return {"estimate": mu.mean(), "borderline": mu.mean() > y.values * 0.8}

    return po.study(trial, replicates=24, block_size=12, rng=1, checkpoint=folder).results


def test_the_same_software_must_repeat_even_a_sampled_fit(source, tmp_path):
    sampled_study(source, tmp_path / "saved")
    source.write_text("2.001")
    with pytest.raises(po.InputError, match="no longer gives"):
        sampled_study(source, tmp_path / "saved")


def test_other_software_resumes_sampled_fits_unless_they_differ_beyond_their_noise(
    source, tmp_path, upgrade
):
    saved = sampled_study(source, folder := tmp_path / "saved")
    (folder / "0-12-12.npz").unlink()
    upgrade()
    resumed = sampled_study(source, folder)
    pd.testing.assert_frame_equal(resumed[:12], saved[:12])
    assert 0 < abs(resumed["estimate"] - saved["estimate"]).max() < 0.1
    source.write_text("1.5")
    with pytest.raises(po.InputError, match="gave 'estimate'"):
        sampled_study(source, folder)


def test_other_software_resumes_a_sum_over_sampled_fits(tmp_path, upgrade):
    def run():
        model = po.Model(lambda p: po.Binomial(6, p), p=po.Beta(1, 1))
        decide = lambda post: (post["p"] > 0.5).mean() > 0.93  # noqa: E731
        options = {"estimand": lambda p: p, "draws": 200, "rng": 1, "checkpoint": tmp_path}
        return po.performance(model, {"p": [0.3, 0.7]}, decide=decide, **options)

    saved = run()
    upgrade()
    pd.testing.assert_frame_equal(run(), saved)


def test_a_trial_that_its_seed_does_not_decide_still_resumes(tmp_path):
    def trial(rng):
        return {"x": np.random.default_rng().normal(), "unseeded": MEAN.fit(1, sd=1)["mu"].mean()}

    saved = po.study(trial, replicates=6, checkpoint=tmp_path).results
    pd.testing.assert_frame_equal(po.study(trial, replicates=6, checkpoint=tmp_path).results, saved)


def test_stray_files_are_ignored(tmp_path):
    for name in (".DS_Store", "Thumbs.db", "desktop.ini", "._0-0-1.npz"):
        (tmp_path / name).touch()
    for _ in range(2):
        done = po.study(lambda rng: {"x": 1}, replicates=2, checkpoint=tmp_path)
        assert list(done.results["x"]) == [1, 1]
        (tmp_path / "notes.txt").touch()
