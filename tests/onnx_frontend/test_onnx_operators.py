"""Each operator against ONNX Runtime, in forms and opsets that ONNX's own node tests leave out."""

import itertools

import numpy as np
import pytest
from onnx_models import assert_agree, evaluated, from_onnxruntime, integers, model, normal, one_node, onnx, ops_of

import passlab as pl

f32 = np.float32
X, IMAGE, LINE = normal(2, 3, 4), normal(2, 4, 7, 6), normal(2, 4, 9)
CHANNEL, POSITIVE = normal(4), np.abs(normal(4, seed=1)) + 0.5
WHOLE = integers(-9, 10, 3, 5, dtype=np.int32)
BYTES, SIGNED = integers(0, 256, 2, 4, 5, 5, dtype=np.uint8), integers(-60, 60, 6, 2, 2, 3, dtype=np.int8)
BOXES = np.cumsum(np.abs(normal(2, 12, 2, 2)), axis=2).reshape(2, 12, 4)
GRID, WIDER_GRID = (f32(0.0213), np.uint8(120)), (f32(0.0731), np.uint8(99))
ROIS = f32([[0.3, 1.1, 5.2, 6], [-2, -3, 4, 9.5], [2, 2, 2.4, 3]])


def case(op, *inputs, opset=21, outputs=1, **attributes):
    name = "-".join([op, str(opset), *(f"{key}={value}" for key, value in attributes.items())])
    return pytest.param(op, inputs, attributes, opset, outputs, id=name.replace(" ", ""))


def recurrent(op, gates, states, **attributes):
    sides = 2 if attributes.get("direction") == "bidirectional" else 1
    weights = normal(sides, 4 * gates, 2), normal(sides, 4 * gates, 4), normal(sides, 8 * gates)
    initial = [normal(sides, 3, 4, seed=seed) for seed in range(states)] + [normal(sides, 12)] * (op == "LSTM")
    inputs = normal(5, 3, 2), *weights, np.int32([5, 2, 4]), *initial
    return case(op, *inputs, outputs=1 + states, hidden_size=4, **attributes)


CASES = [
    *(case(op, X) for op in ("Relu", "Elu", "Selu", "Celu", "Softsign", "Softplus", "Mish", "HardSwish")),
    *(case(op, X) for op in ("HardSigmoid", "Erf", "Round", "Sign")),
    *(case(op, X, opset=11) for op in ("Softmax", "LogSoftmax", "Hardmax")),
    case("Gelu", X, approximate="tanh"),
    case("PRelu", X, normal(3, 1)),
    case("Div", WHOLE, np.int32([2, -2, 3, -7, 1])),
    case("Mod", WHOLE, np.int32([2, -2, 3, -7, 1])),
    case("Mod", X, f32(-0.7), fmod=1),
    case("Pow", WHOLE, np.int64(3)),
    case("Pow", X, np.int64([2, 3, -1, 0])),
    case("Clip", X, opset=7, min=-0.5, max=0.25),
    case("Clip", X, f32(1), f32(-1)),
    case("Clip", WHOLE, None, np.int32(3)),
    case("Mean", X, normal(4), normal(3, 1)),
    case("IsInf", f32([np.inf, -np.inf, np.nan, 1]), detect_positive=0),
    case("Reshape", X, [0, -1, 2]),
    case("Flatten", X, axis=3),
    case("Squeeze", normal(1, 3, 1), opset=11, axes=[-1]),
    case("Unsqueeze", X, [-1, 0]),
    case("Expand", normal(3, 1), [2, 1, 4]),
    case("Tile", X, [2, 0, 1]),
    case("Split", LINE, outputs=2, axis=-1, num_outputs=2),
    case("Split", X, opset=11, outputs=2, axis=1, split=[1, 2]),
    case("Slice", X, opset=9, starts=[1, -3], ends=[9, -1], axes=[1, 2]),
    case("Slice", X, [-1, 2], [-(2**63), 0], [2, 1], [-2, -1]),
    case("Slice", X, [-100], [-200], [2], [-1]),
    case("Pad", X, opset=7, pads=[0, 1, 0, 0, 0, 2], value=1.5),
    *(case("Pad", LINE, [2, -1], None, [-1], mode=mode) for mode in ("constant", "reflect", "edge", "wrap")),
    case("Trilu", X, np.int64(-1), upper=0),
    case("DepthToSpace", normal(1, 12, 2, 3), blocksize=2, mode="CRD"),
    case("SpaceToDepth", normal(1, 3, 4, 6), blocksize=2),
    case("Gather", X, integers(-4, 4, 2, 2), axis=-1),
    case("GatherElements", X, integers(-3, 3, 1, 5, 2), axis=1),
    case("GatherND", X, integers(-3, 3, 2, 5, 1), batch_dims=1),
    case("ScatterElements", X, integers(-3, 3, 2, 5, 2), normal(2, 5, 2), axis=1, reduction="add"),
    case("ScatterND", X, integers(-2, 2, 5, 2), normal(5, 4), reduction="max"),
    case("ReverseSequence", X, np.int64([2, 3]), batch_axis=0, time_axis=1),
    case("OneHot", integers(-7, 7, 2, 3), np.int64(5), f32([-1, 3]), axis=1),
    case("Range", f32(1), f32(-2), f32(-0.7)),
    case("Range", np.int32(900), np.int32(-2), np.int32(-3)),
    case("EyeLike", normal(3, 4), k=1),
    *(
        case(f"Reduce{op}", X, opset=11, axes=[-1, 0])
        for op in ["Sum", "Max", "Min", "Prod", "L1", "L2", "LogSumExp", "SumSquare"]
    ),
    *(case(f"Reduce{op}", WHOLE, [1], keepdims=0) for op in ("Sum", "Mean", "Max", "L2")),
    case("ReduceMax", normal(2, 0), [1]),
    case("ArgMin", WHOLE // 4, axis=1, select_last_index=1),
    case("CumSum", WHOLE, np.int64(-1), exclusive=1, reverse=1),
    case("TopK", X, opset=9, outputs=2, k=2, axis=1),
    case("Gemm", normal(3, 2), normal(4, 3), normal(2, 1), alpha=0.5, beta=-2.0, transA=1, transB=1),
    case("MatMul", normal(3), X),
    case("Einsum", X, normal(2, 4, 4), equation="...ij, ...jj -> ...i"),
    case("Det", normal(3, 4, 4)),
    case("Conv", IMAGE, normal(6, 2, 3, 2), normal(6), group=2, strides=[2, 1], dilations=[1, 2], pads=[0, 1, 2, 1]),
    case("Conv", LINE, normal(4, 1, 4), group=4, strides=[2], auto_pad="SAME_LOWER"),
    case("Conv", normal(1, 2, 4, 4, 5), normal(3, 2, 2, 3, 2), auto_pad="SAME_UPPER"),
    case("ConvTranspose", IMAGE, normal(4, 3, 3, 2), normal(6), group=2, strides=[2, 3], output_padding=[1, 2]),
    case("ConvTranspose", LINE, normal(4, 2, 3), strides=[2], auto_pad="SAME_LOWER"),
    case("ConvTranspose", LINE, normal(4, 2, 4), strides=[3], dilations=[2], pads=[4, 1]),
    case("ConvTranspose", LINE, normal(4, 2, 4), strides=[2], output_shape=[17]),
    case("Col2Im", normal(2, 8, 10), [4, 5], [2, 2], strides=[2, 1], pads=[1, 0, 0, 1]),
    case("MaxPool", IMAGE, outputs=2, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1], ceil_mode=1),
    case("MaxPool", IMAGE, outputs=2, kernel_shape=[2, 2], dilations=[2, 1], storage_order=1),
    case("MaxPool", BYTES, kernel_shape=[2, 3], auto_pad="SAME_LOWER"),
    case("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1),
    case("AveragePool", LINE, kernel_shape=[4], strides=[3], pads=[1, 1], ceil_mode=1, count_include_pad=1),
    case("LpPool", LINE, kernel_shape=[3], strides=[2], pads=[1, 0], p=3),
    case("GlobalLpPool", IMAGE),
    case("BatchNormalization", IMAGE, CHANNEL, CHANNEL, CHANNEL, POSITIVE, opset=9, epsilon=0.1),
    case("BatchNormalization", LINE, CHANNEL, CHANNEL, CHANNEL, POSITIVE, outputs=3, training_mode=1),
    case("InstanceNormalization", IMAGE, CHANNEL, POSITIVE),
    case("GroupNormalization", IMAGE, CHANNEL, POSITIVE, num_groups=2),
    case("LayerNormalization", X, normal(3, 4), outputs=3, axis=1),
    case("LpNormalization", X, axis=1, p=1),
    case("LRN", IMAGE, size=3, alpha=0.5),
    recurrent("RNN", 1, 1, direction="reverse", activations=["LeakyRelu"], activation_alpha=[0.3]),
    recurrent("GRU", 3, 1, direction="bidirectional", linear_before_reset=1),
    recurrent("GRU", 3, 1, clip=0.8),
    recurrent("LSTM", 4, 2, direction="bidirectional"),
    recurrent("LSTM", 4, 2, input_forget=1, clip=1.5),
    case("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 1.5], mode="linear"),
    case("Resize", IMAGE, f32([1, 1, 0.6, 2.5]), opset=10),
    *(
        case("Resize", IMAGE, None, None, [2, 4, 4, 13], mode=mode, coordinate_transformation_mode=transformation)
        for mode, transformation in itertools.product(
            ("nearest", "linear", "cubic"), ("half_pixel", "align_corners", "asymmetric")
        )
    ),
    case("Resize", IMAGE, None, f32([1, 1, 0.4, 0.7]), mode="linear", antialias=1, exclude_outside=1),
    *(
        case("GridSample", IMAGE, normal(2, 3, 5, 2), mode=mode, padding_mode=padding, align_corners=corners)
        for mode, padding, corners in zip(
            ("linear", "cubic", "nearest") * 2,
            ("zeros", "reflection", "border", "reflection", "zeros", "border"),
            (0, 0, 0, 1, 1, 1),
            strict=True,
        )
    ),
    case("RoiAlign", IMAGE, ROIS, np.int64([1, 0, 1]), output_height=2, output_width=3),
    case("RoiAlign", IMAGE, ROIS, np.int64([1, 0, 1]), opset=10, output_height=2, sampling_ratio=2, spatial_scale=0.8),
    case("DFT", normal(2, 6, 3, 2), np.int64(8), np.int64(1), inverse=1),
    case("STFT", normal(2, 30, 1), np.int64(4), normal(8)),
    case("QuantizeLinear", 100 * X, f32([0.5, 1, 2]), np.int8([-3, 0, 100])),
    case("DequantizeLinear", BYTES, POSITIVE, np.uint8([0, 9, 128, 255])),
    case("DequantizeLinear", SIGNED[:, :, 0, 0], normal(2, 2), axis=0, block_size=4),
    case("DynamicQuantizeLinear", X, outputs=3),
    case("DynamicQuantizeLinear", 0 * X, outputs=3),
    case("MatMulInteger", BYTES, BYTES[0, 0], np.uint8(7), BYTES[1, 0, 0]),
    case("ConvInteger", BYTES, SIGNED.view(np.uint8), np.uint8(9), np.uint8(3), group=2, pads=[1, 1, 0, 1]),
    case(
        "QLinearConv",
        BYTES,
        f32(0.03),
        np.uint8(120),
        SIGNED,
        np.abs(normal(6)) / 50,
        np.zeros(6, np.int8),
        f32(0.11),
        np.uint8(99),
        integers(-900, 900, 6, dtype=np.int32),
        group=2,
        pads=[1, 1, 1, 1],
    ),
    *(case(f"com.microsoft.QLinear{op}", BYTES, *GRID, BYTES[0], *GRID, *WIDER_GRID) for op in ("Add", "Mul")),
    case("com.microsoft.QLinearSigmoid", BYTES, *GRID, f32(1 / 256), None),
    case("com.microsoft.QLinearWhere", BYTES % 3 == 0, BYTES, *GRID, BYTES[0], *WIDER_GRID, *WIDER_GRID),
    case("com.microsoft.QLinearLeakyRelu", BYTES, *GRID, *WIDER_GRID, alpha=0.3),
    case("com.microsoft.QLinearAveragePool", BYTES, *GRID, *WIDER_GRID, kernel_shape=[2, 3]),
    case("com.microsoft.QLinearGlobalAveragePool", BYTES, *GRID, *WIDER_GRID, channels_last=1),
    case("com.microsoft.QLinearConcat", *WIDER_GRID, BYTES, *GRID, BYTES, *WIDER_GRID, axis=1),
    case("com.microsoft.QGemm", BYTES[0, 0], *GRID, BYTES[1, 0], *GRID, WHOLE[0], *WIDER_GRID, transB=1),
    case("NonZero", WHOLE // 5),
    case("Compress", X, np.array([True, False, True]), axis=1),
    case("Unique", (WHOLE // 3).astype(f32), outputs=4, sorted=0),
    case("NonMaxSuppression", BOXES, normal(2, 3, 12), [4], f32([0.1]), f32([-0.5])),
    case("Attention", normal(2, 4, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 6), opset=23, is_causal=1),
]


@pytest.mark.filterwarnings("ignore:.* decide a shape")
@pytest.mark.parametrize(("op", "inputs", "attributes", "opset", "outputs"), CASES)
def test_agrees_with_onnxruntime(op, inputs, attributes, opset, outputs):
    proto, feed = one_node(op, inputs, attributes, opset, outputs)
    assert_agree(evaluated(proto, *feed.values()), from_onnxruntime(proto, *feed.values()))


@pytest.mark.parametrize("length", [7, 600, 1031])
def test_long_transforms_agree_with_numpy(length):
    signal = normal(2, length, 2).astype(np.float64)
    (got,) = evaluated(one_node("DFT", [signal], {})[0], signal)
    np.testing.assert_allclose(got @ [1, 1j], np.fft.fft(signal @ [1, 1j]), atol=1e-11)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log_softmax_keeps_a_confident_class_s_small_loss(dtype):
    x = np.array([[0, -40, -41], [3, 3, -np.inf]], dtype)
    (got,) = evaluated(one_node("LogSoftmax", [x], {})[0], x)
    np.testing.assert_allclose(got[:, 0], [-np.exp(-40) - np.exp(-41), -np.log(2)], rtol=1e-6)


@pytest.mark.parametrize(("data", "statistics"), [(np.float32, np.float16), (np.float16, np.float32)])
def test_batch_norm_s_results_have_the_types_of_their_own_inputs(data, statistics):
    inputs = [IMAGE.astype(data), *(each.astype(statistics) for each in (CHANNEL, CHANNEL, CHANNEL, POSITIVE))]
    got = evaluated(one_node("BatchNormalization", inputs, {"training_mode": 1}, outputs=3)[0], *inputs)
    assert [each.dtype for each in got] == [data, statistics, statistics]


def test_a_float16_grid_does_not_narrow_the_image():
    grid = normal(2, 3, 3, 2).astype(np.float16)
    got, want = (evaluated(one_node("GridSample", [IMAGE, each], {})[0], IMAGE, each) for each in (grid, f32(grid)))
    assert_agree(got, want)


def test_a_float16_softmax_may_sum_past_the_largest_float16():
    x = np.zeros(2**17, np.float16)
    assert (evaluated(one_node("Softmax", [x], {})[0], x)[0] == 2.0**-17).all()


def test_a_crop_may_reach_into_the_padding():
    proto, _ = one_node("Pad", [CHANNEL, [-5, 3], f32(7)], {})
    assert_agree(evaluated(proto, CHANNEL, f32(7)), [f32([7, 7])])


@pytest.mark.parametrize(("dilation", "want"), [(1, [1.5, 4.5, 7]), (2, [2, 5, 3.5])])
def test_an_average_counts_the_overhang_of_a_dilated_window_only(dilation, want):
    x = f32([[[1, 2, 3, 4, 5, 6, 7]]])
    window = {"kernel_shape": [2], "dilations": [dilation], "strides": [3], "ceil_mode": 1, "count_include_pad": 1}
    assert_agree(evaluated(one_node("AveragePool", [x], window)[0], x), [f32([[want]])])


@pytest.mark.parametrize("opset", [11, 13])
def test_a_quantised_softmax_follows_the_opset_that_its_attribute_names(opset):
    inputs = BYTES, *GRID, f32(1 / 256), np.uint8(0)
    proto, _ = one_node("com.microsoft.QLinearSoftmax", inputs, {"axis": 1, "opset": opset})
    assert_agree(evaluated(proto, *inputs), from_onnxruntime(proto, *inputs))


def test_four_bit_weights_dequantize():
    proto = model("(float s) => (float[3] y) { y = DequantizeLinear(w, s) }")
    proto.graph.initializer.append(onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [3], [-8, 0, 7]))
    assert_agree(evaluated(proto, f32(0.5)), [f32([-4, 0, 3.5])])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "node"),
    [
        ("Softmax", [X], {}, "softmax"),
        ("LayerNormalization", [X, CHANNEL], {}, "layer_norm"),
        ("MaxPool", [LINE], {"kernel_shape": [2]}, "max_pool"),
        ("Conv", [LINE, normal(2, 4, 3)], {}, "conv"),
        ("Gemm", [normal(2, 3), normal(3, 4)], {}, "matmul"),
        ("MatMulInteger", [BYTES, BYTES], {}, "integer_matmul"),
        ("ConvInteger", [BYTES, BYTES], {}, "integer_conv"),
    ],
)
def test_large_operators_stay_one_node(op, inputs, attributes, node):
    proto, feed = one_node(op, inputs, attributes)
    assert ops_of(pl.trace(proto, *feed.values())).count(node) == 1


def test_random_draws_have_their_distribution_and_only_seeded_ones_repeat():
    draw = pl.jit(
        model("""() => (float[4000] a, float[4000] b, float[4000] c) {
            a = RandomNormal<shape = [4000], mean = 3.0, scale = 2.0>()
            b = RandomUniform<shape = [4000], low = 1.0, high = 2.0, seed = 5.0>()
            chance = Sub(b, one)
            c = Bernoulli<seed = 6.0>(chance)
        }""", one=f32(1))
    )  # fmt: skip
    (a, b, c), (next_a, next_b, _) = draw(), draw()
    np.testing.assert_allclose([a.mean(), a.std(), b.mean(), c[b > 1.5].mean()], [3, 2, 1.5, 0.75], rtol=0.1)
    assert not np.array_equal(a, next_a)
    np.testing.assert_array_equal(b, next_b)
