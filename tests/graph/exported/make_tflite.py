"""Made the TFLite files in this folder, with TensorFlow 2.22: tiny random networks, each with other habits.

PYTHONPATH=bench /tmp/tf/bin/python tests/graph/exported/make_tflite.py
"""

from pathlib import Path

import numpy as np
import tensorflow as tf

from tapedge_bench.engine.zoo_keras import convert, layers, normalised

rng = np.random.default_rng(0)
ops = tf.keras.ops


def conv(outputs, width, **options):
    return layers.Conv1D(outputs, width, bias_initializer="random_normal", **options)


def flatten(x):
    x = layers.Normalization(mean=[0.1, -0.2, 0.3], variance=[1.0, 2.0, 0.5])(x)
    x = layers.MaxPooling1D(3, 2, "same")(conv(5, 4, strides=2, padding="same", activation="relu6")(x))
    x = layers.Flatten()(layers.ReLU()(normalised(x, rng)))
    return layers.Dense(4, "softmax")(normalised(layers.Dense(6, "relu")(x), rng))


def dilated(x):
    x = conv(4, 3, dilation_rate=3, padding="causal", activation="relu")(x)
    x = layers.Add()([x, normalised(conv(4, 2, dilation_rate=5, padding="same")(x), rng)])
    x = layers.SeparableConv1D(6, 3, dilation_rate=2, depth_multiplier=2)(x)
    return layers.Dense(4)(layers.Concatenate()([layers.GlobalMaxPooling1D()(x), x[:, -1]]))


def time_on_height(x):
    x = layers.Conv2D(4, (5, 1), strides=(2, 1), activation="relu")(layers.Reshape((-1, 1, 3))(x))
    x = layers.AveragePooling2D((3, 1), (2, 1), "same")(layers.DepthwiseConv2D((3, 1), padding="same")(x))
    features = layers.GlobalAveragePooling2D()(x)
    return [features, layers.Dense(3)(features)]


def moves(x):
    x = layers.Cropping1D((1, 2))(layers.ZeroPadding1D((4, 1))(layers.Rescaling(0.5, 0.1)(x)))
    x = layers.LeakyReLU(0.2)(conv(6, 3)(x))
    left, right = ops.split(x, 2, axis=-1)
    x = layers.Concatenate(axis=1)([left - right, 1 - right[:, ::3]])
    x = layers.PReLU("random_uniform", shared_axes=[1])(layers.Dense(4)(x))
    x = conv(3, 2)(layers.Permute((2, 1))(x))
    return layers.Dense(4)(layers.Flatten()(x))


def gated(x):
    x = conv(4, 3, activation="gelu")(conv(4, 3, activation="silu")(x))
    gate = layers.Dense(4, "sigmoid")(layers.GlobalAveragePooling1D(keepdims=True)(x))
    x = layers.Dense(5, "hard_swish")(layers.GlobalMaxPooling1D()(x * gate))
    return layers.Dense(1, "sigmoid")(x)


def picture(x):
    x = layers.Conv2D(4, 3, dilation_rate=(2, 3), padding="same", activation="relu")(
        layers.Reshape((10, 6, 2))(x)
    )
    x = layers.DepthwiseConv2D(3, 2, depth_multiplier=2)(layers.ZeroPadding2D(((0, 1), (2, 1)))(x))
    mixed = layers.Conv2D(4, (3, 2), padding="same", groups=2)(x)
    x = layers.MaxPooling2D(2, padding="same")(
        layers.Concatenate()([mixed, layers.AveragePooling2D(3, 1, "same")(x)])
    )
    return layers.Dense(4)(layers.Flatten()(x))


def spectrogram(x):
    def log_mel(samples):
        bands = tf.signal.linear_to_mel_weight_matrix(6, 17, 8000, 100, 3900)
        return tf.math.log(tf.tensordot(tf.abs(tf.signal.stft(samples, 24, 8)), bands, 1) + 1e-3)

    x = layers.Reshape((13, 6, 1))(layers.Lambda(log_mel, (13, 6))(layers.Flatten()(x)))
    return layers.Dense(4)(layers.GlobalMaxPooling2D()(layers.Conv2D(4, 3)(x)))


def recurrent(x):
    x = layers.LayerNormalization()(conv(4, 8, strides=8)(x))
    x = layers.GRU(4, return_sequences=True, go_backwards=True, bias_initializer="random_normal")(x)
    return layers.Dense(4)(layers.LSTM(3)(x))


def attention(x):
    x = conv(4, 3)(x)
    x = layers.Dot(1)([x, x])
    return layers.Dense(3, "softmax")(layers.GlobalAveragePooling1D()(x))


def save(name, network, int8=False, batch_size=None, **settings):
    tf.keras.utils.set_random_seed(0)
    rng.bit_generator.state = np.random.PCG64(0).state
    source = tf.keras.Input((40, 3), batch_size)
    calibration = np.random.default_rng(0).standard_normal((64, 40, 3), np.float32) if int8 else None
    content = convert(tf.keras.Model(source, network(source)), calibration, **settings)
    (Path(__file__).parent / f"{name}.tflite").write_bytes(content)


for network in (flatten, dilated, time_on_height, moves, gated, picture):
    save(f"{network.__name__}-float", network)
    save(f"{network.__name__}-int8", network, int8=True)
save("spectrogram-float", spectrogram)
save("recurrent-float", recurrent, batch_size=1)
save("flatten-uint8-ends", flatten, True, inference_input_type=tf.uint8, inference_output_type=tf.uint8)
save("dilated-int8-ends", dilated, True, inference_input_type=tf.int8, inference_output_type=tf.int8)
half = tf.lite.TargetSpec(supported_types=[tf.float16])
save("dilated-float16", dilated, optimizations=[tf.lite.Optimize.DEFAULT], target_spec=half)
save("uncovered", attention, True, inference_input_type=tf.int8, inference_output_type=tf.uint8)
