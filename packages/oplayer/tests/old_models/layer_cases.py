"""Keras 2 models made of layers. One named `custom_*` has a test of its own."""

import numpy as np
import tensorflow as tf
import tf_keras as k2
from tf_keras import layers as L
from tf_keras.src.layers.rnn.cudnn_gru import CuDNNGRU
from tf_keras.src.layers.rnn.cudnn_lstm import CuDNNLSTM


def block(width, name=None):
    x = k2.Input((width,))
    y = L.Dense(width)(tf.tanh(L.BatchNormalization()(L.Dense(width)(x))))
    return k2.Model(x, y + x, name=name)


def case_nested_and_shared(feed):
    inner, dense = block(4), L.Dense(4, name="a/b")
    x = k2.Input((4,))
    middle = k2.Model(x, [inner(inner(x)), block(4)(x)])
    deferred = k2.Sequential([L.Dense(4), L.BatchNormalization(), L.Dense(4, name="a_b")])
    shaped = k2.Sequential([L.Dense(4, input_shape=(4,))])
    a, b = middle(dense(feed(4)))
    c = shaped(deferred(dense(shaped(deferred(a)))))
    return [middle(c * b)[1], L.Dense(1, name="a_b")(c)]


def case_shared_across_models(feed):
    dense = L.Dense(3)
    x, y = k2.Input((3,)), k2.Input((3,))
    left, right = k2.Model(x, L.Dense(3)(dense(x))), k2.Model(y, dense(y * 2))
    return k2.Sequential([left, right])(feed(3))


def case_frozen(feed):
    whole, partly, thawed = block(3), block(3), block(3)
    whole.trainable = thawed.trainable = partly.layers[1].trainable = False
    thawed.layers[2].trainable = True
    outer = k2.Sequential([whole, partly, thawed, L.Dense(3)])
    return L.BatchNormalization(trainable=False)(outer(feed(3)), training=False)


def case_dicts(feed):
    a, b = k2.Input((2,)), k2.Input((3,))
    inner = k2.Model({"q": a, "p": b}, {"z": L.Dense(2)(b) * a, "y": a + 1})
    first, second = feed(3), feed(2)
    got = inner({"p": first, "q": second})
    return k2.Model({"b": second, "a": first}, {"v": got["y"], "u": [got["z"], first * 2]})


def case_add_loss(feed):
    x, labels = feed(3), feed(2)
    y = L.Dense(2)(x)
    model = k2.Model([x, labels], y)
    model.add_loss(tf.reduce_mean((y - labels) ** 2 + tf.random.normal(tf.shape(y))))
    model.add_metric(tf.reduce_mean(y), name="level")
    return model


def case_sequential(feed):
    feed.data(5, dtype="int32")
    chain = [L.Embedding(7, 3, input_length=5), L.Conv1D(2, 2, padding="causal"), L.Flatten()]
    model = k2.Sequential([*chain, L.Dropout(0.5), L.Dense(2, "softmax")])
    model.compile("adam", "mse")
    return model


def case_sequential_built_late(feed):
    model = k2.Sequential([L.Dense(3, "hard_sigmoid"), L.Activation("hard_sigmoid"), block(3)])
    model.build((None, *feed.data(4).shape[1:]))
    return model


def case_recurrent(feed):
    x = feed(5, 3, declared=(None, 3))
    y, h, c = L.LSTM(
        4, recurrent_activation="hard_sigmoid", return_sequences=True, return_state=True
    )(x)
    y = L.GRU(4, reset_after=False, go_backwards=True, return_sequences=True)(y, initial_state=h)
    y = L.LSTM(4, return_sequences=True, implementation=1, dropout=0.5)(y, initial_state=[c, h])
    return [L.SimpleRNN(2, "relu")(y), L.GRU(2, use_bias=False)(y)]


def case_cells(feed):
    x, h, c, g = feed(3, 2), feed(3), feed(3), feed(2)
    cells = [L.LSTMCell(3, recurrent_activation="hard_sigmoid"), L.GRUCell(2)]
    stacked = L.RNN(cells, return_sequences=True, return_state=True, unroll=True)
    y, (_, last_c), last_g = stacked(x, initial_state=[[h, c], g])
    return [L.RNN(L.SimpleRNNCell(2), unroll=True)(y), last_c, last_g]


def case_time_major(feed):
    x = L.Masking()(feed(3, 2, declared=(3, 2), batch=4, padded=True))
    y, h = L.GRU(2, time_major=True, return_sequences=True, return_state=True)(x)
    both = L.Bidirectional(L.SimpleRNN(2, time_major=True, return_sequences=True))(y)
    return [both, L.SimpleRNN(2, time_major=True)(y, initial_state=h)]


def case_stateful(feed):
    x = feed(3, 2, batch=2)
    y = L.LSTM(3, stateful=True, return_sequences=True, unroll=True)(x)
    y = L.Bidirectional(L.GRU(2, stateful=True, return_sequences=True, unroll=True))(y)
    return L.SimpleRNN(2, stateful=True, time_major=True, unroll=True)(y)


def case_masks(feed):
    embed = L.Embedding(7, 3, mask_zero=True)
    a, b = (embed(feed(5, dtype="int32", padded=True)) for _ in range(2))
    plain = feed(5, 3)
    _, h, c = L.LSTM(2, return_state=True, unroll=True)(a)
    decoded = L.LSTM(2, return_sequences=True, unroll=True)(b, initial_state=[h, c])
    merged = [L.Add()([a, b]), L.Multiply()([a, plain]), L.Concatenate()([a, plain, b])]
    merged += [L.Concatenate(axis=1)([a, b]), L.Maximum()([a, b]), a * 2]
    return [decoded, *merged, *map(L.GlobalAveragePooling1D(), [decoded, *merged])]


def case_masks_through_layers(feed):
    x = L.Masking()(feed(5, 3, padded=True))
    inner = k2.Sequential([L.Dense(3), L.GRU(3, return_sequences=True, unroll=True)])
    through = [L.LayerNormalization(), L.BatchNormalization(), L.Conv1D(2, 1), L.PReLU(), inner]
    through += [L.TimeDistributed(L.Dense(2)), L.GRU(2, return_sequences=True), L.LeakyReLU()]
    through += [L.ThresholdedReLU(0.1), L.UnitNormalization(), L.Rescaling(2.0)]
    return [L.GlobalAveragePooling1D()(layer(x)) for layer in through]


def case_bidirectional(feed):
    x = L.Masking()(feed(4, 2, padded=True))
    lstm = L.LSTM(2, return_sequences=True, return_state=True, unroll=True)
    y, *states = L.Bidirectional(lstm)(x)
    z = L.Bidirectional(L.LSTM(2, unroll=True), "sum")(y, initial_state=states)
    reverse = L.SimpleRNN(2, go_backwards=True, return_sequences=True, unroll=True)
    left, right = L.Bidirectional(reverse, merge_mode=None)(y)
    other = L.RNN(L.SimpleRNNCell(2), go_backwards=True, unroll=True)
    mixed = L.Bidirectional(L.RNN(L.GRUCell(2), unroll=True), backward_layer=other)(right)
    return [z, left, mixed]


def case_conv_lstm(feed):
    x = feed(2, 4, 4, 1)
    y, h, c = L.ConvLSTM2D(2, 2, padding="same", return_sequences=True, return_state=True)(x)
    z = L.ConvLSTM2D(2, 3, padding="same", go_backwards=True)(y, initial_state=[h, c])
    return [z, L.ConvLSTM1D(2, 2, strides=2)(x[:, :, 0])]


def case_time_distributed(feed):
    words, frames = feed(2, 4, dtype="int32"), feed(2, 4, 4, 1, declared=(None, 4, 4, 1))
    feed.arrays[0][:, 1, 2:] = 0
    embedded = L.TimeDistributed(L.Embedding(7, 3, mask_zero=True))(words)
    sentences = L.TimeDistributed(L.GRU(2, unroll=True))(embedded)
    convnet = k2.Sequential([L.Conv2D(2, 2), L.BatchNormalization(), L.Flatten(), L.Dense(2)])
    features = L.TimeDistributed(convnet)(frames)
    return [
        L.GlobalAveragePooling1D()(sentences),
        L.TimeDistributed(block(2), trainable=False)(features),
    ]


def case_normalization(feed):
    x = feed(3, 4, 2)
    adapted = L.Normalization()
    adapted.adapt(feed.arrays[0] * 2 + 1)
    return [
        L.BatchNormalization(axis=1, scale=False)(x),
        L.BatchNormalization(axis=[1, 3])(x),
        L.BatchNormalization(virtual_batch_size=1)(x),
        L.LayerNormalization(axis=[1, 2])(x),
        L.LayerNormalization(center=False)(x),
        L.Normalization(mean=[1.0, 2.0], variance=[3.0, 4.0])(L.Rescaling(0.5, 1)(x)),
        adapted(x),
    ]


def case_convolutions(feed):
    x = feed(6, 6, 2)
    images = [L.Conv2D(4, 3, groups=2, dilation_rate=2, padding="same"), L.SeparableConv2D(2, 2)]
    images += [L.DepthwiseConv2D(2, 2, depth_multiplier=2), L.Conv2DTranspose(2, 3, 2, "same")]
    images += [L.Conv2DTranspose(1, 3, 2, output_padding=1), L.ZeroPadding2D(((1, 0), (0, 2)))]
    images += [L.Cropping2D(((1, 0), (0, 2))), L.UpSampling2D(interpolation="bilinear")]
    images += [L.AveragePooling2D(3, 2, "same"), L.GlobalMaxPooling2D(), L.Resizing(4, 3)]
    images += [L.LocallyConnected2D(2, (2, 3), (2, 1), activation="tanh"), L.CenterCrop(3, 4)]
    lines = [L.DepthwiseConv1D(2), L.SeparableConv1D(2, 2), L.Conv1DTranspose(2, 2, 2)]
    lines += [L.LocallyConnected1D(2, 3), L.MaxPooling1D(), L.ZeroPadding1D((1, 2))]
    volumes = [L.Conv3D(1, 2), L.Conv3DTranspose(1, 2), L.Cropping3D(((1, 0), (0, 1), (0, 0)))]
    line, volume = x[:, 0], x[..., None]
    return [f(x) for f in images] + [f(line) for f in lines] + [f(volume) for f in volumes]


def case_small_layers(feed):
    x, ids = feed(4, 3), feed(1, dtype="int64")
    chain = [L.LeakyReLU(0.1), L.PReLU(shared_axes=[1]), L.ReLU(1.0, 0.1, 0.2), L.ELU(0.5)]
    chain += [L.Softmax(axis=[1, 2]), L.Permute((2, 1)), L.Reshape((-1, 2)), L.GaussianNoise(1)]
    chain += [L.AlphaDropout(0.5), L.SpatialDropout1D(0.5), L.ActivityRegularization(0.1)]
    chain += [L.EinsumDense("abc,cd->abd", (None, 2), bias_axes="d")]
    chain += [L.Dense(2, name) for name in ("swish", "gelu", "mish", tf.nn.relu6, tf.nn.softmax)]
    chain += [lambda x: tf.cast(L.Discretization([0.0, 1.0])(x), "float32")]
    coded = L.CategoryEncoding(7, "one_hot")(ids)
    return [*(f(x) for f in chain), L.Dot((2, 2), True)([x, x + 1]), L.Hashing(5)(ids), coded]


def case_layers_as_activations(feed):
    return L.Dense(2, L.LeakyReLU(0.3))(L.Dense(3, L.PReLU())(feed(2)))


def case_attention(feed):
    q, v = feed(3, 4), feed(5, 4)
    allowed = tf.matmul(q, v, transpose_b=True) > -1
    heads = L.MultiHeadAttention(2, 3, value_dim=2, output_shape=5)
    return [
        *heads(q, v, v * 2, attention_mask=allowed, return_attention_scores=True),
        L.MultiHeadAttention(2, 2)(query=q, value=q, use_causal_mask=True),
        L.Attention(use_scale=True)([q, q], use_causal_mask=True),
        L.AdditiveAttention()([q, v]),
    ]


def case_masked_attention(feed):
    q, v = (L.Masking()(feed(5, 4, padded=True)) for _ in range(2))
    heads = L.MultiHeadAttention(2, 2, dropout=0.1)(q, v)
    scores = L.Softmax()(L.Dot(2)([q, v]), mask=v[:, :, :1] * q[:, None, :, 0] > 0)
    return [scores, heads, L.GlobalAveragePooling1D()(heads)]


def case_masked_dot_attention(feed):
    attended = L.Attention()([L.Masking()(feed(5, 4, padded=True)) for _ in range(2)])
    return [attended, L.GlobalAveragePooling1D()(attended)]


def case_mixed_precision(feed):
    k2.mixed_precision.set_global_policy("mixed_float16")
    y = L.Dense(4)(feed(3))
    z = (1 - L.Add()([y, L.BatchNormalization()(y)])) * y
    z = tf.concat([L.Concatenate()([y, z]), L.Flatten()(L.Activation("tanh")(y))], -1)
    outputs = L.Activation("linear", dtype="float32")(z)
    k2.mixed_precision.set_global_policy("float32")
    return outputs


def case_integer_merge(feed):
    x, a, b = feed(20), feed(2, dtype="int32"), feed(2, dtype="int32")
    index = L.Concatenate()([L.Add()([a, b]), L.Reshape((2,))(a)])
    return tf.gather(x, index, batch_dims=1)


class Clip(k2.constraints.Constraint):
    def get_config(self):
        return {"limit": 1}


class Spread(k2.initializers.Initializer):
    def __call__(self, shape, dtype=None):
        return tf.ones(shape, dtype)


def own_penalty(weights):
    return tf.reduce_sum(weights)


def case_training_objects(feed):
    unknown = L.Dense(3, None, True, Spread(), "ones", own_penalty, kernel_constraint=Clip())
    known = L.Dense(
        2,
        kernel_initializer=k2.initializers.Constant(np.ones((3, 2))),
        bias_initializer=tf.compat.v1.keras.initializers.RandomNormal(dtype=tf.float32),
        kernel_regularizer=k2.regularizers.L1L2(0.25, 0.5),
        activity_regularizer="l1",
        bias_constraint=k2.constraints.MaxNorm(3),
        name="known",
    )
    return known(unknown(feed(2)))


class Scale(L.Layer):
    def __init__(self, power, **kwargs):
        super().__init__(**kwargs)
        self.power = power

    def build(self, shape):
        self.shift = self.add_weight("shift", shape[-1:], trainable=False)
        self.scale = self.add_weight("scale", shape[-1:])

    def call(self, x):
        return x**self.power * self.scale + self.shift

    def get_config(self):
        return {**super().get_config(), "power": self.power}


def cube(x):
    return x**3


def custom_layer(feed):
    return Scale(2)(L.Dense(3, cube)(feed(2)))


def custom_lambda(feed):
    offset = 0.5
    shift = L.Lambda(lambda x, by: tf.tanh(x) * by + offset, arguments={"by": 3}, name="shift")
    return L.Dense(2)(shift(feed(3)))


def custom_random(feed):
    x = feed(3)
    return x + tf.random.normal(tf.shape(x), stddev=0.0)


def custom_cudnn(feed):
    """There are no CuDNN kernels on a CPU, so `save` has Keras 2 convert the weights."""
    return CuDNNGRU(2)(CuDNNLSTM(4, return_sequences=True)(feed(4, 3)))
