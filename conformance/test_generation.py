"""Generation as equations: a trained net on a cycle through its own samples."""

import numpy as np

import unspool as us
from conformance.compare import assert_same
from unspool import t

VOCABULARY, START = 7, 2


def language_model():
    embed = us.layers.Embedding(VOCABULARY, 4, dtype="float64", seed=0)
    embed.W.value = 40 * embed.W.value
    return us.Chain(embed, us.layers.GRU(6, seed=1), us.layers.Dense(VOCABULARY, seed=2))


def generator(lm, choose):
    def generate():
        token = us.state((), init=START, dtype="int")
        logits = lm(token[t - 1])
        token[t] = choose(logits)
        return token, logits

    return us.net(generate)


def test_samples_are_those_of_the_reference_and_follow_the_net(on):
    lm = language_model()
    net = generator(lm, us.random.categorical)
    model = on(us.unroll(net))
    tokens, logits = model(steps=12, batch=3, seed=5)
    assert_same((tokens, logits), us.unroll(net)(steps=12, batch=3, seed=5))
    assert_same(logits, us.unroll(lm)(np.insert(tokens[:, :-1], 0, START, axis=1)))
    assert len({tuple(row) for row in tokens}) == 3
    assert (model(steps=12, batch=3)[0] != model(steps=12, batch=3)[0]).any()

    stream = on(us.unroll1(net))
    assert_same(np.stack([stream(batch=3, seed=5)[0] for _ in range(12)], 1), tokens)


def test_greedy_decoding_equals_a_python_loop(on):
    lm = language_model()
    stream, expected = us.unroll1(lm), [START]
    for _ in range(9):
        expected.append(int(stream([expected[-1]]).argmax()))
    tokens, _ = on(us.unroll(generator(lm, us.argmax), steps=9))()
    assert tokens.tolist() == [expected[1:]]


def test_backward_reuses_the_mode_and_draws_of_the_call(on):
    model = on(us.unroll(us.net(lambda x: us.dropout(x, 0.5))))
    x = np.ones((2, 5, 9), np.float32)
    dropped = model(x, training=True)
    assert set(np.unique(dropped)) == {0, 2}
    assert_same(model.backward(x, x), (dropped,))
    assert_same((model(x), model.backward(x, x)), (x, (x,)))
