"""The lessons' diagrams of mechanisms, as boxes on a grid and arrows between them."""

from itertools import pairwise
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Patch

KINDS = {"tensor": "#F2F2F2", "learned": "#BFE0F5", "fixed": "#FBE3B3"}
LEGEND = {"tensor": "data", "learned": "has trained weights", "fixed": "fixed"}
WIDTH, HEIGHT = 0.78, 0.6  # of a box, in cells


class Diagram(NamedTuple):
    """A diagram, written as text.

    `rows` are boxes between bars. A box is `KEY text`; `*` before it is learned, `#` fixed.
    `paths` lists the keys that arrows run through, with spaces between paths.
    """

    title: str
    rows: list[str]
    paths: str


DIAGRAMS = {
    "overview": Diagram(
        "The idea: describe a picture's features with a few slots, and reconstruct them",
        [
            "a picture | #b backbone | c patch features | *d slot attention | e a few slots",
            "| | #h loss: how\nfar apart? | g reconstructed\nfeatures | *f decoder",
        ],
        "abcdefgh ch",
    ),
    "metrics": Diagram(
        "Three scores from one table",
        [
            "a true objects | | #d count pairs\nof pixels | | g FG-ARI",
            "| c contingency\ntable | | #f best slot for\neach object | h mBO",
            "b predicted\nslots | | e IoU of every\nobject and slot"
            " | #i one slot for\none object"
            " | j mIoU",
        ],
        "ac bc cdg cefh eij",
    ),
    "slot attention": Diagram(
        "One iteration of slot attention",
        [
            "a slots\n[K, D] | *b queries | #c softmax\nover slots | #d weighted mean\nover patches"
            " | *e GRU, MLP",
            "| *g keys | f inputs\n[N, D] | *h values | i new slots\n[K, D]",
        ],
        "abcdei fgc fhd",
    ),
    "autoencoder": Diagram(
        "A slot autoencoder: the decoder runs once for each slot, with the same weights",
        [
            "a pixels | *b encoder | *c slot attention | d slots"
            " | *e copy to each\npixel, add place",
            "#k squared error | j reconstruction | #i softmax over\nslots, and mix"
            " | h colour, alpha\nfor each slot | *g decoder",
        ],
        "abcdeghijk ak",
    ),
    "dinosaur": Diagram(
        "DINOSAUR: features are both the input and the target",
        [
            "a picture | #b frozen vision\ntransformer | c patch features | *d projection"
            " | *e slot attention",
            "| | #h squared error | g reconstructed\nfeatures | *f MLP decoder",
        ],
        "abcdefgh ch",
    ),
    "quantizer": Diagram(
        "The quantizer: one gradient moves the slots, and another the codes",
        [
            "| *f codebook | | |",
            "a slot | #b find the\nnearest code | c code | #d straight-through:\ngradient to slot"
            " | *e rest of\nthe model",
            "#g stop gradient | | #h squared error:\ngradient to code | |",
        ],
        "abcde fb agh ch",
    ),
    "modulation": Diagram(
        "Self-modulation: a first pass tells a second what to look for, and where",
        [
            "| b slots | *c nearest code | *d MLP: channel\nfactor (what) |",
            "*a slot attention,\nfirst pass | | | #h outer product\nscales the values"
            " | *j slot attention,\nsecond pass",
            "| e attention | #f shift to\nmean 1 | g spatial factor\n(where) |",
        ],
        "abcdhj aefgh",
    ),
    "autoregressive": Diagram(
        "The inputs are the targets, moved one place to the right",
        [
            "a start | b patch 0 | c patch 1 | d patch 2 | e patch 3",
            "*f reads slots | *g reads slots and\nearlier patches"
            " | *h reads slots and\nearlier patches"
            " | *i reads slots and\nearlier patches | *j reads slots and\nearlier patches",
            "k guess of\npatch 0 | l guess of\npatch 1 | m guess of\npatch 2 | n guess of\npatch 3"
            " | o guess of\npatch 4",
        ],
        "afk bgl chm din ejo fghij",
    ),
    "tracking": Diagram(
        "Recurrent slot attention: each frame starts where the last one ended",
        [
            "| a frame 0 | | b frame 1 |",
            "c initial slots | *d corrector:\nslot attention | *e predictor"
            " | *f corrector:\nslot attention | *g predictor, and\nso on",
            "| *h decoder | | *i decoder |",
        ],
        "cdefg adh bfi",
    ),
    "similarity": Diagram(
        "The temporal similarity loss: only the target sees the later frame",
        [
            "a frame t + k | #b backbone's\nkeys | #c cosine of\neach pair"
            " | #d softmax at a\ntemperature | e target",
            "f frame t | #g backbone's\nkeys | | | #k cross-entropy",
            "| #h backbone's\nfeatures | *i slot attention | *j decoder | l prediction",
        ],
        "abcdek fgc fhijlk",
    ),
    "probe": Diagram(
        "A probe: the slot model stays frozen, and only a small readout sees labels",
        [
            "a image | #b frozen\nslot model | c slots and\nmasks | #d match masks\nwith objects"
            " | *e probe",
            "| | | f true objects | g class, place,\nsize",
        ],
        "abcdeg fd",
    ),
    "cache": Diagram(
        "The cache: what never changes is computed once",
        [
            "a every picture,\nonce | #b frozen\nbackbone | c features on\ndisk, float16 | |",
            "| | d a batch, in\nevery step | *e slot attention | *f decoder",
        ],
        "abcdef",
    ),
}


def diagram(name: str) -> Figure:
    """Draw one of the `DIAGRAMS`, such as "slot attention"."""
    title, rows, paths = DIAGRAMS[name]
    figure = Figure(figsize=(9.5, 0.8 + 0.95 * len(rows)), layout="constrained")
    figure.suptitle(title)
    axis = figure.subplots(subplot_kw={"xlim": (-0.5, 4.5), "ylim": (len(rows) - 0.5, -0.5)})
    axis.set_axis_off()
    boxes, used = {}, set()
    for y, line in enumerate(rows):
        for x, cell in enumerate(map(str.strip, line.split("|"))):
            if not cell:
                continue
            kind = {"*": "learned", "#": "fixed"}.get(cell[0], "tensor")
            key, text = cell.lstrip("*#").split(" ", 1)
            corner = (x - WIDTH / 2, y - HEIGHT / 2)
            box = FancyBboxPatch(corner, WIDTH, HEIGHT, "round,pad=0.01", fc=KINDS[kind], ec="grey")
            boxes[key] = (axis.add_patch(box), (x, y))
            axis.text(x, y, text, ha="center", va="center", size=9.5)
            used.add(kind)
    for path in paths.split():
        for (tail, start), (head, end) in pairwise(boxes[key] for key in path):
            arrow = {"arrowstyle": "-|>", "color": "black", "patchA": tail, "patchB": head}
            axis.annotate("", end, start, arrowprops=arrow)
    keys = [Patch(fc=KINDS[k], ec="grey", label=LEGEND[k]) for k in KINDS if k in used]
    figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return figure
