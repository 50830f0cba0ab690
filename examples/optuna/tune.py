"""Optuna tunes a shock absorber, with several trials at a time on simweb's hosts.

pip install optuna; python tune.py
"""

from concurrent.futures import FIRST_COMPLETED, wait

import optuna
import simweb

TRIALS, AT_A_TIME = 16, 4


def ride(stiffness, damping):
    """A mass on a spring, released from x = 1: how far it strays, and how hard it is shaken."""
    x, v, dt = 1.0, 0.0, 0.001
    straying = shaking = 0.0
    for _ in range(20_000):
        a = -stiffness * x - damping * v
        v += a * dt
        x += v * dt
        straying += x * x * dt
        shaking += a * a * dt
    return {"cost": straying + shaking, "straying": straying, "shaking": shaking}


study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=1, constant_liar=True))
with simweb.Client().executor() as executor:
    running = {}
    while running or len(study.trials) < TRIALS:
        while len(running) < AT_A_TIME and len(study.trials) < TRIALS:
            trial = study.ask()
            stiffness = trial.suggest_float("stiffness", 0.1, 10, log=True)
            damping = trial.suggest_float("damping", 0.1, 10, log=True)
            running[executor.submit(ride, stiffness=stiffness, damping=damping)] = trial
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            study.tell(running.pop(future), future.result()["cost"])

print(f"Best cost {study.best_value:.4f}, with {study.best_params}")
print(f"See all the trials: simweb compare --group {executor.group}")
