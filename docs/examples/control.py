"""Train a recurrent policy by PPO, in mazes that need memory: python control.py"""

import keras
import matplotlib.pyplot as plt
import numpy as np

import unspool as us

MAZES, ROLLOUT, UNITS, DISCOUNT = 64, 32, 32, 0.95


class Mazes:
    """A sign at the entrance says which way to turn at a fork, 4 to 10 steps on (Bakker 2002)."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.sign, self.length, self.position = np.zeros((3, MAZES), int)
        self.restart(np.ones(MAZES, bool))

    def restart(self, done):
        self.sign[done] = self.random.integers(2, size=done.sum())
        self.length[done] = self.random.integers(4, 11, size=done.sum())
        self.position[done] = 0

    @property
    def fresh(self):
        return self.position == 0

    def view(self):
        return np.stack([self.fresh * (2.0 * self.sign - 1), self.position == self.length], -1)

    def step(self, turn):
        done = self.position == self.length
        reward = done * np.where(turn == self.sign, 1.0, -1.0)
        self.position += 1
        self.restart(done)
        return reward, done


class Policy(us.Net):
    def __init__(self, core):
        self.core = core
        self.actor, self.critic = us.layers.Dense(2, seed=1), us.layers.Dense(1, seed=2)

    def forward(self, view):
        h = self.core(view)
        log_p = us.log_softmax(self.actor(h))
        return us.random.categorical(log_p), log_p, self.critic(h)[0]


def ppo(output, experience):
    """The clipped objective (Schulman et al. 2017), the critic's error and an entropy bonus."""
    (_, log_p, value), (turn, old_log_p, advantage, outcome) = output, experience
    ratio = us.exp(log_p[turn] - old_log_p[turn])
    gain = us.minimum(ratio * advantage, us.clip(ratio, 0.8, 1.2) * advantage)
    return -gain + 0.5 * (value - outcome) ** 2 + 0.01 * us.exp(log_p) @ log_p


def outcomes(reward, done, following):
    """The discounted reward from each step on, given the value that follows the last."""
    total = np.empty_like(reward)
    for k in reversed(range(ROLLOUT)):
        following = total[:, k] = reward[:, k] + DISCOUNT * ~done[:, k] * following
    return total


def train(core, rollouts):
    policy, mazes, successes = Policy(core), Mazes(), []
    actor = us.tf(us.unroll1(policy))
    trainer = us.Trainer(us.tf(us.unroll(policy)), ppo, keras.optimizers.Adam(0.01))
    for _ in range(rollouts):
        start, steps = actor.state, []
        for _ in range(ROLLOUT):
            view, fresh = mazes.view(), mazes.fresh
            turn, log_p, value = actor(view, reset=fresh)
            steps.append((view, fresh, turn, log_p, value, *mazes.step(turn)))
        view, fresh, turn, log_p, value, reward, done = (np.stack(x, 1) for x in zip(*steps))
        _, (_, _, following) = actor.apply(actor.state, mazes.view())  # Looks without moving on.
        outcome = outcomes(reward, done, following)
        for _ in range(4):
            trainer.step(view, (turn, log_p, outcome - value, outcome), reset=fresh, state=start)
        successes.append(np.mean(reward[done] > 0))
    return successes


def main(rollouts=40):
    keras.utils.set_random_seed(0)
    cores = {
        "GRU": us.layers.GRU(UNITS, seed=0),
        "no memory": us.layers.Dense(UNITS, activation="tanh", seed=0),
    }
    scores = {}
    for name, core in cores.items():
        successes = train(core, rollouts)
        scores[name] = np.mean(successes[-5:])
        print(f"{name}: {scores[name]:.1%} of the turns in the last five rollouts were correct")
        plt.plot(successes, label=name)
    plt.gca().set(xlabel="rollout", ylabel="share of correct turns")
    plt.legend()
    plt.savefig("control.png")
    return scores


if __name__ == "__main__":
    main()
