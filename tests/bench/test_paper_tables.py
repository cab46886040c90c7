import numpy as np

from support.recordings import knock
from tapedge.taps.collection import add_recordings
from tapedge.taps.dataset import Recording, choose_framing, load_taps
from tapedge_bench.learning import transfer
from tapedge_bench.learning.domains import Task


def specimens(taps=8):
    """Two, each with `taps` of each class, two to a spot."""
    rng = np.random.default_rng(0)
    return [
        Recording(f"{name}-{label}-{tap}", label, name, spot=f"area {tap // 2}", samples=knock(rng, label))
        for name in "AB"
        for label in ("sound", "cracked")
        for tap in range(taps)
    ]


def test_labels_never_come_from_the_tested_area():
    target = load_taps(specimens()[:16], choose_framing(specimens()))
    tested = [Task("A", [], []).tested_rows(target, seed) for seed in range(4)]
    assert (np.sum(tested, axis=0) == 1).all()
    for mask in tested:
        labels = transfer.some_labels(target.targets(target.classes), mask, 0.5, seed=0)
        assert np.bincount(labels + 1).tolist() == [10, 3, 3]
        assert not set(target.spots[mask]) & set(target.spots[labels >= 0])


def test_table_iv_has_every_method(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(transfer, "SHARES", (0, 0.1))
    monkeypatch.setattr("tapedge_training.adapt.weights.BATCH", 4)
    transfer.main(
        [add_recordings(tmp_path / "taps", specimens(10))],
        seeds=1,
        steps=1,
        source_steps=2,
        cache=tmp_path / "models",
    )
    mean = capsys.readouterr().out.split("\n\n")[0]
    assert all(name in mean for name in ("SVM", "TCA", "JDA", "CORAL", "MMD + pseudo-labels", "all three"))
    assert "| SVM, no transfer | 100.0 ± 0.0 | 100.0 ± 0.0 |" in mean
