"""Learn a Kalman filter's noise levels from the Nile's yearly flow: python kalman.py"""

import keras
import matplotlib.pyplot as plt
import numpy as np
import statsmodels.api as sm

import unspool as us
from unspool import t

UNKNOWN = 1e10  # The variance of the level before the first observation.


class LocalLevel(us.Net):
    """Forecasts a level that drifts at random and is measured with noise: a mean and a variance."""

    def __init__(self, noise, drift):
        self.log_variances = us.Param(np.log([noise, drift]), dtype="float64")

    def forward(self, y):
        noise, drift = us.exp(self.log_variances)
        level, P = us.state(()), us.state((), init=UNKNOWN)
        gain = P[t - 1] / (P[t - 1] + noise)
        level[t] = level[t - 1] + gain * (y - level[t - 1])
        P[t] = gain * noise + drift
        return level[t - 1], P[t - 1] + noise


def surprise(forecast, y):
    """The negative log-likelihood of an observation."""
    mean, variance = forecast
    return (us.log(2 * np.pi * variance) + (y - mean) ** 2 / variance) / 2


def main(updates=300):
    nile = sm.datasets.nile.load().data
    years, flow = nile["year"].to_numpy(), nile["volume"].to_numpy()
    record = us.Batch(flow[None], flow[None], weight=[years > years[0]])  # The first has no past.

    model = us.tf(us.unroll(LocalLevel(noise=flow.var(), drift=flow.var())))
    optimizer = keras.optimizers.Adam(0.1, beta_1=0.8)
    us.fit(model, record, surprise, optimizer, epochs=updates, progress=False)
    likelihood = -us.evaluate(model, record, surprise)["loss"] * (len(flow) - 1)
    ours = [*np.exp(model.net.log_variances.value), likelihood]

    peer = sm.tsa.UnobservedComponents(flow, "local level")
    peer.ssm.initialize_approximate_diffuse(UNKNOWN)
    fitted = peer.fit(method="nm", xtol=1e-6, ftol=1e-12, maxiter=500, disp=False)
    theirs = [*fitted.params, fitted.llf]
    for name, found in (("unspool", ours), ("statsmodels", theirs)):
        print("{:12} noise {:.1f}, drift {:.1f}, log-likelihood {:.6f}".format(name, *found))

    mean, variance = (part[1:] for part in model.single(flow))
    _, axes = plt.subplots(figsize=(9, 3.5), layout="constrained")
    axes.plot(years, flow, "k.", label="observed")
    axes.plot(years[1:], mean, label="forecast, with two standard deviations")
    axes.fill_between(years[1:], mean - 2 * variance**0.5, mean + 2 * variance**0.5, alpha=0.2)
    axes.set(xlabel="year", ylabel="flow at Aswan, $10^8$ m³")
    axes.legend()
    plt.savefig("kalman.png")
    return ours, theirs


if __name__ == "__main__":
    main()
