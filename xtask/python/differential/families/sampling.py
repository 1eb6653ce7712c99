"""One node that resizes, samples, rearranges or transforms an image or a signal."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from differential.builder import Array, Builder, Shape


def image(graph: Builder, rank: int = 2) -> Shape:
    sides = [graph.pick([1, 2, 3, 4, 5, 6, 7, 12, 19]) for _ in range(rank)]
    return [graph.pick([1, 2]), graph.pick([1, 3]), *sides]


def choices(graph: Builder, **options: list[Any]) -> dict[str, Any]:
    """Attributes, each picked from its options."""
    return {name: graph.pick(values, name) for name, values in options.items()}


def uniform(graph: Builder, low: float, high: float, shape: Shape) -> Array:
    return np.asarray(graph.random_arrays.uniform(low, high, shape), graph.dtype)


def singles(graph: Builder, values: list[float]) -> str:
    graph.notes.append(str(values))
    return graph.constant(np.array(values, np.float32))


def fed(graph: Builder, shape: Shape) -> str:
    graph.notes.append(str(shape))
    return graph.normal_input(shape)


def resize(graph: Builder) -> str:
    shape = image(graph)
    x = fed(graph, shape)
    transforms = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
    transforms += ["asymmetric", "tf_crop_and_resize"]
    mode = graph.pick(["nearest", "linear", "cubic"], "mode")
    attributes = choices(graph, coordinate_transformation_mode=transforms)
    if mode == "nearest":
        roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
        attributes |= choices(graph, nearest_mode=roundings)
    else:
        attributes |= choices(graph, antialias=[0, 0, 1])
    if mode == "cubic":
        attributes |= choices(graph, cubic_coeff_a=[-0.75, -0.5], exclude_outside=[0, 1])
    region = ""
    if attributes["coordinate_transformation_mode"] == "tf_crop_and_resize":
        starts = [graph.random.uniform(-0.3, 0.5) for _ in range(2)]
        ends = [graph.random.uniform(0.5, 1.3) for _ in range(2)]
        region = singles(graph, [0, 0, *starts, 1, 1, *ends])
        attributes["extrapolation_value"] = 7.0
    # onnxruntime, unlike ONNX's reference, does not crop a dimension whose scale is 1.
    if graph.chance(0.5):
        options = [0.3, 0.5, 0.75, 1.5, 2, 2, 2.7, 3, 4] + ([] if region else [1])
        scales = [graph.pick(options) for _ in range(2)]
        return graph.op(
            "Resize", x, region, singles(graph, [1, 1, *scales]), mode=mode, **attributes
        )
    sizes = [graph.pick([1, 2, 3, 8, 14, 2 * side, 3 * side]) for side in shape[2:]]
    if region:
        sizes = [size + (size == side) for size, side in zip(sizes, shape[2:], strict=True)]
    graph.notes.append(f"to {sizes}")
    if not region and graph.chance(0.4):
        policies = ["stretch", "not_larger", "not_smaller"]
        attributes |= choices(graph, axes=[[2, 3], [3, 2]], keep_aspect_ratio_policy=policies)
    else:
        sizes = [*shape[:2], *sizes]
    return graph.op("Resize", x, region, "", graph.ints(sizes), mode=mode, **attributes)


def old_resize(graph: Builder) -> str:
    graph.opset = graph.pick([7, 9, 10], "opset")
    x, mode = fed(graph, image(graph)), graph.pick(["nearest", "linear"], "mode")
    options = [1.0, 1.5, 2.0, 2.7, 3.0] + [0.4, 0.6] * (graph.opset == 10)
    scales = [1.0, 1.0, graph.pick(options), graph.pick(options)]
    if graph.opset == 7:
        return graph.op("Upsample", x, mode=mode, scales=scales)
    return graph.op(
        "Upsample" if graph.opset == 9 else "Resize", x, singles(graph, scales), mode=mode
    )


def grid_sample(graph: Builder) -> str:
    rank = graph.pick([2, 2, 3])
    shape = image(graph, rank)
    points = [shape[0], *(graph.random.randint(1, 5) for _ in range(rank)), rank]
    reach = graph.pick([1, 1.5, 6], "reach")
    attributes = choices(
        graph,
        mode=["linear", "nearest", "cubic"][: 5 - rank],
        padding_mode=["zeros", "border", "reflection"],
        align_corners=[0, 1],
    )
    x, grid = fed(graph, shape), graph.input(uniform(graph, -reach, reach, points))
    return graph.op("GridSample", x, grid, **attributes)


def affine_grid(graph: Builder) -> str:
    rank = graph.pick([2, 3])
    size = image(graph, rank)
    graph.notes.append(str(size))
    theta = graph.normal_input([size[0], rank, rank + 1])
    return graph.op("AffineGrid", theta, graph.ints(size), **choices(graph, align_corners=[0, 1]))


def roi_align(graph: Builder) -> str:
    shape, count = image(graph), graph.random.randint(1, 5)
    attributes = choices(
        graph,
        mode=["avg", "max"],
        coordinate_transformation_mode=["half_pixel", "output_half_pixel"],
        output_height=[1, 2, 5],
        output_width=[1, 3],
        sampling_ratio=[0, 0, 1, 2, 3],
        spatial_scale=[1.0, 0.5],
    )
    starts = uniform(graph, -3, max(shape[2:]), [count, 2])
    regions = np.concatenate([starts, starts + uniform(graph, 0, 14, [count, 2])], axis=1)
    inputs = [
        fed(graph, shape),
        graph.input(regions),
        graph.input(graph.indices(0, shape[0], [count])),
    ]
    return graph.op("RoiAlign", *inputs, **attributes)


def dft(graph: Builder) -> str:
    # The longer ones are split into factors, and 521 and 1042 have a large prime.
    length = graph.pick([1, 2, 7, 16, 60, 400, 521, 600, 1024, 1042])
    attributes = choices(graph, inverse=[0, 1], onesided=[0, 1])
    parts = 1 + attributes["inverse"] if attributes["onesided"] else graph.pick([1, 2])
    shape, axis = [2, graph.pick([1, 3]), parts], graph.pick([1, 2])
    given = ""
    if attributes["inverse"] and attributes["onesided"]:
        # onnxruntime is right only if it is given exactly the frequencies that the length has.
        given = graph.ints(length) if length % 2 or graph.chance(0.5) else ""
        length = length // 2 + 1
    elif graph.chance(0.4):
        given = graph.ints(graph.pick([max(length - 3, 1), length + 2, 2 * length], "length"))
    shape.insert(axis, length)
    if graph.chance(0.3, "opset=17"):
        graph.opset = 17
        return graph.op("DFT", fed(graph, shape), given, axis=axis, **attributes)
    return graph.op("DFT", fed(graph, shape), given, graph.ints(axis), **attributes)


def stft(graph: Builder) -> str:
    length, step = graph.pick([4, 15, 400, 640], "length"), graph.pick([1, 6, 160], "step")
    onesided = graph.pick([0, 1], "onesided")
    samples = length + graph.random.randint(0, 5 * step)
    x = fed(graph, [graph.pick([1, 2]), samples, 1 if onesided else graph.pick([1, 2])])
    window = ""
    if graph.chance(0.7):
        kind = graph.pick(["Hann", "Hamming", "Blackman"], "window") + "Window"
        window = graph.op(kind, graph.ints(length), **choices(graph, periodic=[0, 1]))
    return graph.op("STFT", x, graph.ints(step), window, graph.ints(length), onesided=onesided)


def mel_weights(graph: Builder) -> str:
    length, rate = graph.pick([16, 400, 513], "length"), graph.pick([8000, 22050], "rate")
    sizes = [graph.ints(n) for n in (graph.pick([1, 8, 80], "bands"), length, rate)]
    edges = [graph.pick([0, 60, 300], "low"), graph.pick([3000, rate / 2 - 1], "high")]
    weights = graph.op("MelWeightMatrix", *sizes, *map(graph.scalar, edges))
    return graph.op("MatMul", fed(graph, [3, length // 2 + 1]), weights)


def col_to_image(graph: Builder) -> str:
    rank = graph.random.randint(1, 3)
    block, strides, dilations = (
        [graph.random.randint(1, 3) for _ in range(rank)] for _ in range(3)
    )
    # onnxruntime gets dilations right only in two dimensions.
    dilations = dilations if rank == 2 else [1] * rank
    pads = [graph.random.randint(0, 2) for _ in range(2 * rank)]
    sides, blocks = [], 1
    for dim in range(rank):
        reach = (block[dim] - 1) * dilations[dim] + 1
        sides.append(reach + graph.random.randint(0, 4))
        blocks *= (sides[dim] + pads[dim] + pads[rank + dim] - reach) // strides[dim] + 1
    graph.notes.append(f"{sides=} {block=} {strides=} {dilations=} {pads=}")
    inputs = [fed(graph, [2, 2 * math.prod(block), blocks]), graph.ints(sides), graph.ints(block)]
    return graph.op("Col2Im", *inputs, strides=strides, dilations=dilations, pads=pads)


def rearrange(graph: Builder) -> str:
    shape, side = image(graph), graph.random.randint(1, 3)
    batch, channels, height, width = shape
    kinds = ["DepthToSpace", "SpaceToDepth", "CenterCropPad", "ReverseSequence"]
    kind = graph.pick(kinds, "kind")
    if kind == "DepthToSpace":
        x = fed(graph, [batch, channels * side * side, height, width])
        return graph.op(kind, x, blocksize=side, **choices(graph, mode=["DCR", "CRD"]))
    if kind == "SpaceToDepth":
        x = fed(graph, [batch, channels, height * side, width * side])
        return graph.op(kind, x, blocksize=side)
    if kind == "CenterCropPad":
        axes = choices(graph, axes=[[2, 3], [-1, 1]])
        return graph.op(kind, fed(graph, shape), graph.ints(image(graph)[2:]), **axes)
    shape, time = shape[::-1], graph.pick([0, 1], "time")
    lengths = graph.input(graph.indices(0, shape[time] + 1, [shape[1 - time]]))
    return graph.op(kind, fed(graph, shape), lengths, time_axis=time, batch_axis=1 - time)


def rescale(graph: Builder) -> str:
    options: dict[str, dict[str, list[Any]]] = {
        "LRN": {"size": [1, 3, 5, 7, 31], "alpha": [0.3], "beta": [0.75, 0.5], "bias": [1.0, 2.0]},
        "LpNormalization": {"axis": [0, 1, -1], "p": [1, 2]},
        "MeanVarianceNormalization": {"axes": [[0, 2, 3], [1], [1, 2, 3]]},
        "Hardmax": {"axis": [0, 1, -1]},
        "Shrink": {"bias": [0.0, 0.4], "lambd": [0.5, 1.0]},
    }
    kind, graph.opset = graph.pick(list(options), "kind"), graph.pick([11, 20], "opset")
    shape = [2, graph.pick([4, 9]), *image(graph)[2:]]
    return graph.op(kind, fed(graph, shape), **choices(graph, **options[kind]))


def dequantize(graph: Builder) -> str:
    graph.opset, shape = 21, image(graph)
    dtype = graph.pick(["int8", "uint8", "int16", "uint16"], "type")
    axis, block = graph.pick([1, 2, -1], "axis"), graph.pick([0, 0, 2, 5], "block")
    scales = graph.pick([[], [shape[axis]]])
    if block:
        scales = list(shape)
        scales[axis] = math.ceil(shape[axis] / block)
    x, zero = (graph.indices(0, 2**16, it).astype(dtype) for it in (shape, scales))
    inputs = [graph.input(x), fed(graph, scales), graph.constant(zero) if graph.chance(0.7) else ""]
    return graph.op("DequantizeLinear", *inputs, axis=axis, block_size=block)


NODES: list[Callable[[Builder], str]] = [
    *[resize] * 6,
    *[grid_sample, roi_align, dft, rearrange, rescale] * 2,
    old_resize,
    affine_grid,
    stft,
    mel_weights,
    col_to_image,
    dequantize,
]


def build(graph: Builder) -> None:
    # Coordinates in half precision are too coarse for two programs to pick the same pixels.
    graph.dtype = np.float32
    node = graph.pick(NODES)
    graph.notes = [node.__name__]
    graph.outputs.append(node(graph))
