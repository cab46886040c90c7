"""Winograd's algorithm: four outputs of a width-3 filter from 6 products, not 12, or two from 4, not 6.

At each of the `Points` the layer is an ordinary convolution over runs of samples. Values there outgrow a
byte, so it serves floats, and int8 on CPUs that multiply in 16 bits anyway, where it is exact.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tapedge.engine.compiler.code import F32, I16, I32, Code, Element, Pointer, Value, interleave, join
from tapedge.engine.compiler.dots import Dot
from tapedge.engine.compiler.elementwise import Constants, Elementwise
from tapedge.engine.compiler.pack import Pack, Packer, copy
from tapedge.engine.compiler.plan import Address, Plan, View, pad_to, round_up
from tapedge.engine.compiler.points import Points
from tapedge.engine.compiler.products import Convolution, Feed, plan_products
from tapedge.engine.compiler.schedule import Schedule, schedule_planes
from tapedge.engine.compiler.target import Target
from tapedge.engine.compiler.transforms import divided, mix
from tapedge.graph.form import Window

RUNS = (2, 4)


@dataclass(frozen=True)
class ToPoints(Pack):
    """Packs runs into a plane for each point.

    `ragged` is a row's length if its last run is short; that run is then filled up with the `zero` point.
    """

    points: Points
    zero: int
    ragged: int | None

    @property
    def planes(self) -> int:
        return self.points.count

    def paddings(self, fill: Value) -> list[Value]:
        return [fill * gain for gain in self.points.powers(self.points.run).sum(axis=1).tolist()]

    def words(self, rows: list[Pointer], at: Value, constants: dict[str, Value]) -> list[Value]:
        run = self.points.run
        if self.source == F32:
            samples = self.prologue.apply((rows[0] + at).load(F32, self.lanes * run), constants).unzip(run)
        else:
            # A shift and a mask part the two samples in an int16, and leave each in a high byte.
            pairs, samples = join([(row + at).load(I16, self.lanes * run // 2) for row in rows]), []
            for first in range(run // 2):
                pair = pairs.pick(
                    np.arange(len(pairs)).reshape(len(rows), -1)[:, first :: run // 2].T.ravel()
                )
                samples += [self.prologue.widen(high, constants) for high in (pair << 8, pair & -256)]
        if self.ragged is not None:
            whole_runs, rest = divmod(self.ragged, run)
            left = (at.match(whole_runs * self.step) - at).minimum(self.lanes * self.step)
            starts = np.arange(self.lanes).repeat(self.group) * self.step
            whole = I32 if self.source == F32 else I16
            inside = at.code.constant(starts.tolist(), whole, len(starts)).compare("<", left.to(whole))
            samples[rest:] = [each.where(inside, self.zero) for each in samples[rest:]]
        return mix(self.points.powers(run), samples)


@dataclass(frozen=True)
class FromPoints:
    """Reads `runs` products of each point; any before or after those are zero.

    The output has `overhang` runs more than that.
    """

    points: Points
    element: Element
    lanes: int
    overhang: int
    epilogue: Elementwise
    pool: int

    def emit(self, code: Code, *arguments: Any) -> None:
        products, row_bytes, plane_bytes, runs, biases, table, out, pitch, channels, chunks = arguments
        factors, lanes = self.points.outputs, code.constant(range(self.lanes), I32, self.lanes)
        may_be_outside = {later for _, later in factors if later < 0 or later + self.overhang > 0}
        with code.loop(chunks) as chunk:
            near = {later: lanes + (chunk * self.lanes + later).to(I32) for later in sorted(may_be_outside)}
            inside = {n: run.compare(">=", 0) & run.compare("<", runs.to(I32)) for n, run in near.items()}
            with code.loop(channels) as channel:
                first, terms = products + channel * row_bytes + chunk * (self.lanes * 4), []
                for point, later in factors:
                    term = (first + plane_bytes * point + later * 4).load(self.element, self.lanes)
                    terms.append(term.where(inside[later], 0) if later in inside else term)
                samples = [divided(self.points, x) for x in mix(np.transpose(list(factors.values())), terms)]
                if self.pool == 2:
                    samples = list(map(Value.maximum, samples[::2], samples[1::2]))
                sums = join(samples) + (biases + channel * 4).load(self.element)
                result = self.epilogue.apply(sums, self.epilogue.load(table, channel))
                # Put in order last, when bytes fill a quarter of the vectors that their sums did.
                result = interleave(result.split(self.lanes))
                (out + channel * pitch + chunk * (len(result) * result.element.itemsize)).store(result)


def choose_points(target: Target, dot: Dot, view: View, conv: Convolution) -> tuple[Points, Schedule] | None:
    """The quickest way through points, if there is one."""
    window, width = conv.window, conv.window.width
    if dot.element not in (F32, I16) or window.stride * window.dilation > 1 or max(*window.pad, 2) >= width:
        return None
    candidates = (Points(run, width, window.pad[0]) for run in RUNS)
    options = [
        (points, _schedule(target, dot, view, conv, points))
        for points in candidates
        if dot.element == F32 or points.is_exact(conv.weights)
    ]
    return min(options, key=lambda option: option[1].cycles, default=None)


def _schedule(target: Target, dot: Dot, view: View, conv: Convolution, points: Points) -> Schedule:
    """With the transforms in its cycles, from a rough count of their operations."""
    (outputs, inputs, _), runs = conv.weights.shape, -(-view.length // points.run) + points.rounds - 1
    schedule = schedule_planes(target, dot, points.count, points.rounds, inputs, outputs, runs)
    vectors, passes = -(-runs // schedule.tile.lanes), 1 + _needs_copy(view, conv)
    # Opposite points share a third of their sums, and words of two bytes fill only half a vector.
    transform = np.count_nonzero(points.powers(points.run)) * 2 / 3 + 4 * points.run * passes
    to_points = vectors * transform * dot.word_bytes / 4 + 8 * passes
    from_points = vectors * 2 * (np.count_nonzero(list(points.outputs.values())) + points.run) + 10
    operations = -(-inputs // dot.group) * to_points + outputs * from_points
    return replace(schedule, cycles=schedule.cycles + float(operations) * dot.cycles)


def _needs_copy(view: View, conv: Convolution) -> bool:
    """`ToPoints` reads dense rows, and of int8 prologues it applies only those in 16 bits."""
    return not (view.dense and (conv.weights.dtype == F32 or conv.prologue.op.widens))


def plan_winograd(
    plan: Plan, view: View, conv: Convolution, dot: Dot, points: Points, schedule: Schedule
) -> View:
    # A core that runs in order needs two vectors, to have other work while it waits.
    outputs, lanes = len(conv.weights), schedule.tile.lanes * (1 + plan.target.in_order)
    length = (view.length + sum(conv.window.pad) - points.width + 1) // conv.pool
    chunks = -(-length * conv.pool // (points.run * lanes))
    feed, rows = _feed(plan, view, conv, dot, points), round_up(outputs, schedule.tile.outputs)
    runs = feed.packer.length + feed.lead
    # `FromPoints` loads a little before and after a row, so there is a spare one at each end.
    room = round_up(max(runs, chunks * lanes), lanes)
    products, row_bytes = plan.tensor(points.count * rows + 2, runs, dot.sum, room)
    products = replace(products, rows=products.rows[1:-1])
    plan_products(plan, feed, _at_points(conv, dot, points, rows), dot, schedule, products, row_bytes)

    element = conv.epilogue.op.result(dot.sum)
    result, pitch = plan.tensor(outputs, length, element, chunks * lanes * points.run // conv.pool)
    overhang = -(-length * conv.pool // points.run) - runs
    kernel = FromPoints(points, dot.sum, lanes, overhang, conv.epilogue.op, conv.pool)
    sources = Address(int(products.rows[0])), row_bytes, rows * row_bytes, runs
    operands = conv.bias, conv.epilogue.table(), Address(int(result.rows[0])), pitch
    plan.call(kernel, *sources, *operands, outputs, chunks)
    return result


def _feed(plan: Plan, view: View, conv: Convolution, dot: Dot, points: Points) -> Feed:
    prologue = conv.prologue
    if _needs_copy(view, conv):
        view, prologue = copy(plan, view, prologue), Constants.of(None, len(view.rows))
    runs = View(view.rows, -(-view.length // points.run), view.element, view.step * points.run)
    lanes = max(plan.target.vector_bytes // 4, 16 if plan.target.in_order else 8)
    packer = Packer.of(plan, runs, prologue, conv.zero, dot.element, dot.group, lanes=lanes)
    ragged = view.length if view.length % points.run else None
    kernel = ToPoints(**vars(packer.kernel), points=points, zero=conv.zero, ragged=ragged)
    return Feed(replace(packer, kernel=kernel), points.rounds - 1)


def _at_points(conv: Convolution, dot: Dot, points: Points, rows: int) -> Convolution:
    """The bare convolution over runs, with `rows` outputs for each point."""
    weights = points.weights(pad_to(conv.weights, rows)) / (points.divisor if dot.element == F32 else 1)
    weights = weights.reshape(points.count * rows, -1, points.rounds).astype(dot.element)
    # The planes keep the zero point, so what it adds to each sum comes off the bias.
    zeros = conv.zero * points.powers(points.run).sum(axis=1).repeat(rows)
    plain, bias = Constants.of(None, len(weights)), (-zeros * weights.sum(axis=(1, 2))).astype(dot.sum)
    return Convolution(weights, bias, Window(points.rounds), 0, plain, plain, 1)
