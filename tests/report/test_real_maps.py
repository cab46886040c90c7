from itertools import product

import numpy as np

from support.recordings import RATE, knock, stream, write_wav
from tapedge_bench.instrument.real_maps import main


def test_a_specimen_is_mapped_by_a_model_of_the_others(tmp_path, capsys):
    rng, rows = np.random.default_rng(0), ["file,label,specimen,x_mm,y_mm"]
    for specimen, x, y in product("abcd", range(4), range(3)):
        label, name = "cracked" if x < 2 else "sound", f"{specimen}{x}{y}.wav"
        write_wav(tmp_path / name, stream([knock(rng, label)], [0.1], 0.3), RATE)
        rows.append(f"{name},{label},{specimen},{10 * x},{10 * y}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    main(tmp_path / "labels.csv", only="d")
    assert capsys.readouterr().out.splitlines()[-1].startswith("d | 1 | +0% |")
