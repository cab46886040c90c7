"""`tapedge adapt`. PyTorch is imported only for the paper's method, or to read the authors' checkpoints."""

from pathlib import Path
from tempfile import TemporaryDirectory

from tapedge.card.file import with_card
from tapedge.errors import SettingsError
from tapedge.files import check_output
from tapedge.graph.modelfile import find_model
from tapedge.taps.dataset import Data
from tapedge_export.network import writer_for
from tapedge_training.adapt.head import adapt_head
from tapedge_training.adapt.start import AdaptOptions, load_start
from tapedge_training.authors.checkpoint import is_checkpoint
from tapedge_training.job import Outcome, float_path


def adapt_model(model: Path, source: Data, target: Data, out: Path, options: AdaptOptions) -> Outcome:
    """Writes `out`, from a model, the labelled taps that it knows, and taps of a new material."""
    writer_for(out)
    if options.steps and options.method == "head":
        raise SettingsError("--method head takes no steps; --steps is for --method paper.")
    model = find_model(model)
    inputs = model, float_path(model), *(data for data in (source, target) if isinstance(data, Path))
    for written in (out, float_path(out)) if options.method == "paper" else (out,):
        check_output(written, *inputs)
    with TemporaryDirectory() as folder:
        readable = _as_onnx(model, Path(folder)) if is_checkpoint(model) else model
        start = load_start(readable, model.name, source, target, options)
        if options.method == "head":
            return adapt_head(start, out, options.seed)

        from tapedge_training.adapt.paper import adapt_network

        return adapt_network(start, out, options.steps, options.seed)


def _as_onnx(checkpoint: Path, folder: Path) -> Path:
    from tapedge_export.onnx import to_onnx
    from tapedge_training.authors.densenet import authors_card, load_authors_densenet
    from tapedge_training.networks.to_graph import to_graph

    path = folder / f"{checkpoint.stem}.onnx"
    path.write_bytes(with_card(to_onnx(to_graph(load_authors_densenet(checkpoint))), authors_card()))
    return path
