"""
Zeros, counts and censoring
===========================

Real targets are seldom any number on a line. Visits to a doctor are whole numbers, and
most often none. A survival time often says only "later than this".

Both tables ship with `statsmodels`: the RAND Health Insurance Experiment, and the
Stanford heart transplants of Miller (1976).
"""

# %%
# Counts
# ------
# The estimator infers a `Support` from the targets, and every query then answers in
# possible values.

import numpy as np
import pandas as pd
from matplotlib import pyplot
from statsmodels import datasets

import kdensity as kd

people = datasets.randhie.load_pandas().data.sample(5000, random_state=0)
X, visits = people.drop(columns="mdvis"), people["mdvis"]
model = kd.MixtureDensityRegressor(random_state=0).fit(X[:4000], visits[:4000])
dist = model.predict_distribution(X[4000:])

print(model.support_)
print(
    f"No visit: {dist.mass(0).mean():.1%} predicted, "
    f"{(visits[4000:] == 0).mean():.1%} seen."
)
print("90% intervals:", np.transpose(dist[:3].interval(0.9)).tolist())

_, (left, right) = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")
kd.plots.row(dist[0], ax=left).set(title="One person", xlabel="visits in a year")
_ = kd.plots.calibration(dist, visits[4000:], right).set_title("1,000 new people")

# %%
# Censoring
# ---------
# With `censored=True`, each target is two numbers: the least and the greatest value
# that it can have had. A patient who was still alive has an open end, which
# `right_censored` writes from the time and the event.

patients = datasets.heart.load_pandas().data
ends = kd.right_censored(time=patients["survival"], event=patients["censors"])
model = kd.MixtureDensityRegressor(censored=True, random_state=0).fit(
    patients[["age"]], ends
)

grid, ages = np.linspace(1, 1800, 200), [35, 55]
alive = 1 - model.predict_distribution(pd.DataFrame({"age": ages})).cdf_grid(grid)
_, ax = pyplot.subplots(figsize=(7, 4), layout="constrained")
ax.plot(grid, alive.T, label=[f"aged {age}" for age in ages])
ax.set(xlabel="days after the transplant", ylabel="chance of being alive", ylim=(0, 1))
ax.legend(frameon=False)
pyplot.show()

# %%
# These are 69 patients, so read the curves as rough. For a head, pass `support=` to
# `MixtureHead`, and `censored=True` to `adapt` and the loss: see :doc:`/recorded`.
